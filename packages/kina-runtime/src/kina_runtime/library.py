"""Loads a library that `kina build` made. Only its machine code is used: pool and heap are the process's."""

from __future__ import annotations

import _ctypes
import ctypes
import itertools
import os
import platform
import sys
import weakref
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kina_runtime import manifest
from kina_runtime.elements import element_of
from kina_runtime.errors import ArgumentError, LibraryError
from kina_runtime.function import Dispatcher, Function
from kina_runtime.manifest import Compiled, Manifest
from kina_runtime.signature import with_axes

# The numbers of the system call, since a Python built against an old glibc has no os.memfd_create.
_MEMFD_CREATE = {"x86_64": 319, "aarch64": 279}
_CLOSE_ON_EXEC = 1

_loads = itertools.count(1)


class Library:
    """A built library. Each of its functions is an attribute."""

    def __init__(self, described: Manifest, code: _Code) -> None:
        for compiled, address in zip(described.functions, code.entries, strict=True):
            vars(self)[compiled.signature.name] = _Entry(compiled, address, code)

    def __repr__(self) -> str:
        return f"<kina_runtime.Library with {', '.join(vars(self))}>"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Dispatcher: ...


def load(path: str | os.PathLike[str]) -> Library:
    """Loads the file as it is now. Raises LibraryError if it is not a whole library that can run here."""
    try:
        with Path(path).open("rb") as file:
            image = file.read(len(manifest.ELF_MAGIC))
            if image == manifest.ELF_MAGIC:  # The weights may have been passed by mistake.
                image += file.read()
        architecture, described = manifest.read(image)
        if (sys.platform, platform.machine()) != ("linux", architecture):
            raise LibraryError(
                "K7310",
                f"it was built for {described.target} Linux, and this is {platform.machine()} "
                f"{platform.system()}; build it again with another --target",
            )
        return Library(described, _Code(image, described))
    except LibraryError as error:
        code, cause = error.code, error.message
    except OSError as error:
        code, cause = "K7300", error.strerror or str(error)
    raise LibraryError(code, f"cannot load {os.fspath(path)}: {cause}")


class _Error(ctypes.Structure):
    """A `kina_error`."""

    _fields_ = (
        ("code", ctypes.c_int32),
        ("line", ctypes.c_int32),
        ("column", ctypes.c_int32),
        ("file", ctypes.c_char * 256),
        ("message", ctypes.c_char * 2048),
    )


class _Code:
    """The library in memory, for as long as this object lives."""

    def __init__(self, image: bytes, described: Manifest) -> None:
        handle = _open(image)
        # Not at exit, when other threads may still be running its code.
        weakref.finalize(self, _ctypes.dlclose, handle._handle).atexit = False
        error = _Error()
        if handle[f"kina_{described.name}_check"](manifest.ABI_VERSION, ctypes.byref(error)):
            raise LibraryError(f"K{error.code}", error.message.decode(errors="replace"))
        table = ctypes.c_size_t * len(described.functions)
        self.entries: list[int] = list(table.in_dll(handle, f"kina_{described.name}_entries"))


def _open(image: bytes) -> ctypes.CDLL:
    """Maps the very bytes that were checked, which nothing that happens to the file can change."""
    # Given a path that it has seen, dlopen returns the earlier library, so each load spells its own.
    detour = f"{next(_loads):b}".replace("0", "/").replace("1", "./")
    system_call = ctypes.CDLL(None, use_errno=True).syscall
    descriptor = system_call(_MEMFD_CREATE[platform.machine()], b"kina-library", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with os.fdopen(descriptor, "wb") as copy:
        copy.write(image)
        copy.flush()
        return ctypes.CDLL(f"/proc/self/fd/{detour}{copy.fileno()}")


class _Entry(Dispatcher):
    """Takes the keywords that the function would take from source, if they agree with how it was built."""

    def __init__(self, compiled: Compiled, address: int, code: _Code) -> None:
        signature = compiled.signature
        self.__name__ = self.__qualname__ = signature.name
        self.signature = signature
        parameters = [each.name for each in signature.parameters]
        dimensions = [each.name for each in signature.dimensions if each.keyword]
        known = [*parameters, *dimensions, *compiled.elements, *compiled.ranks]

        @lru_cache
        def function(axes: tuple[tuple[str, int], ...]) -> Function:
            return Function(with_axes(signature, dict(axes)), address, code)

        def choose(_: tuple[object, ...], keywords: dict[str, object]) -> Function:
            axes: list[tuple[str, int]] = []
            for name, value in keywords.items():
                if name not in known:
                    raise ArgumentError(
                        f"{signature.name} has no parameter or generic `{name}`; "
                        f"it has {', '.join(known) or 'none'}"
                    )
                if name in compiled.elements and _element(value) != compiled.elements[name]:
                    raise _not_built(compiled, name, compiled.elements[name], value)
                if name in compiled.ranks:
                    axes += _axes(compiled, name, value)
            return function(tuple(axes))

        super().__init__(parameters, choose)

    def __repr__(self) -> str:
        return f"<kina_runtime function {self.__name__}>"


def _element(value: Any) -> object:
    try:
        # To NumPy "f16" is a float of 16 bytes.
        return value if isinstance(value, str) and not value.count("float") else element_of(np.dtype(value))
    except (TypeError, ValueError):
        return None


def _axes(compiled: Compiled, name: str, shape: object) -> list[tuple[str, int]]:
    rank = compiled.ranks[name]
    if not (isinstance(shape, tuple | list) and len(shape) == rank and all(map(_is_size, shape))):
        raise _not_built(compiled, name, f"a shape of rank {rank}", shape)
    return [(f"{name}.{axis}", int(size)) for axis, size in enumerate(shape)]


def _is_size(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and bool(value >= 0)


def _not_built(compiled: Compiled, name: str, wanted: str, value: object) -> ArgumentError:
    return ArgumentError(
        f"argument `{name}` of {compiled.signature.name}: expected {wanted}, "
        f"which the library was built for, got {value!r}"
    )
