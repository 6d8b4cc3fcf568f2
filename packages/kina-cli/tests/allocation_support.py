"""Watches what compiled code allocates."""

import ctypes
from dataclasses import replace

from kina import backends

# As in native/include/kina/abi.h, where `allocate` is the first field of a call.
ALLOCATE = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 5)


def count_requests(monkeypatch):
    """The size of each block that code on the back end "counting" asks for."""
    sizes = []

    def counting(*job):
        built = backends.JIT(*job)

        @ENTRY
        def entry(call, *rest):
            field = ctypes.c_void_p.from_address(call)
            address = field.value
            counted = ALLOCATE(lambda call, size: sizes.append(size) or ALLOCATE(address)(call, size))
            field.value = ctypes.cast(counted, ctypes.c_void_p).value
            status = ENTRY(built.entry)(call, *rest)
            field.value = address
            return status

        return replace(built, entry=ctypes.cast(entry, ctypes.c_void_p).value, owner=(built, entry))

    monkeypatch.setitem(backends.BACKENDS, "counting", counting)
    return sizes
