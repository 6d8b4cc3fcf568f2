"""Views a DLPack tensor as a NumPy array. NumPy does this itself for every element type but bf16."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from kina_runtime.elements import ELEMENTS, Array

_CPU = 1
_PINNED_CPU = (3, 11)
_UNSIGNED = 1
_BFLOAT = 4


class _Tensor(ctypes.Structure):
    """The leading fields of a DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


_tensor_in = ctypes.PYFUNCTYPE(ctypes.POINTER(_Tensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Bits:
    """Exports a bf16 tensor as u16, which NumPy takes. The description belongs to whoever consumes it."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self.was_bfloat = False

    def __dlpack__(self, **_: object) -> Any:
        capsule = self._value.__dlpack__()
        tensor = _tensor_in(capsule, b"dltensor").contents
        if (tensor.code, tensor.bits) == (_BFLOAT, 16):
            tensor.code = _UNSIGNED
            self.was_bfloat = True
        return capsule


def view(value: Any) -> Array:
    """Raises BufferError or RuntimeError, with the producer's or NumPy's reason, if that cannot be done."""
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] not in (_CPU, *_PINNED_CPU):
        raise BufferError("it is not in the CPU's memory")
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError):
        bits = _Bits(value)
        array = np.from_dlpack(bits)
        return array.view(ELEMENTS["bf16"]) if bits.was_bfloat else array
