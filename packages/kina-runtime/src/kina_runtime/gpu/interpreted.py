"""A device of NumPy arrays, whose kernels Triton's interpreter runs. It is for checking, and is very slow."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any
from warnings import catch_warnings

import numpy as np

from kina_runtime.devices.collectives import serve
from kina_runtime.elements import ELEMENTS, Array, element_of
from kina_runtime.gpu.device import Buffer, Choice, Device, Shaped, triton_name

# Triton's interpreter keeps its state in globals, and the devices of a mesh are threads.
_TURN = threading.Lock()

_LIBDEVICE: dict[str, Callable[..., Any]] = {
    "copysign": np.copysign,
    "expm1": np.expm1,
    "fmod": np.fmod,
    "log1p": np.log1p,
    "pow": np.power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "tanh": np.tanh,
}


@dataclass(eq=False)
class _Memory:
    element: str
    count: int
    dtype: Any
    array: Array

    def data_ptr(self) -> int:
        return self.array.ctypes.data


def _array(buffer: Buffer) -> Array:
    assert isinstance(buffer, _Memory)
    return buffer.array


class InterpretedDevice(Device):
    """Triton must have been imported with `TRITON_INTERPRET=1`."""

    def wrap(self, array: Array) -> Buffer:
        flat, element = np.ascontiguousarray(array).reshape(-1), element_of(array.dtype)
        assert element
        return _Memory(element, flat.size, triton_name(element), flat)

    def empty(self, element: str, count: int) -> Buffer:
        try:
            # Not zeros, so that reading what was never written shows.
            data = np.full(count * ELEMENTS[element].itemsize, 0xFF, np.uint8)
        except (ValueError, OverflowError):
            raise MemoryError(f"this needs {count} elements") from None
        return self.wrap(data.view(ELEMENTS[element]))

    def upload(self, element: str, data: bytes) -> Buffer:
        return self.wrap(np.frombuffer(data, ELEMENTS[element]).copy())

    def copy(self, source: Buffer, count: int) -> Buffer:
        return self.wrap(self.read(source, count))

    def read(self, source: Buffer, count: int) -> Array:
        return _array(source)[:count].copy()

    def launch(
        self,
        kernel: Any,
        grid: Callable[[Choice], tuple[int, ...]],
        arguments: Sequence[Buffer | int],
        choices: Sequence[Choice],
        rewritten: Sequence[Buffer] = (),
    ) -> None:
        choice = choices[0]
        if 0 not in grid(choice):
            with _TURN, np.errstate(all="ignore"), catch_warnings(action="ignore"):
                kernel[grid(choice)](*map(_argument, arguments), **choice)

    def collective(self, request: str, tensors: Sequence[Shaped]) -> None:
        serve(request, [_array(buffer)[: math.prod(shape)].reshape(shape) for buffer, shape in tensors])

    def load(self, text: str) -> ModuleType:
        """The interpreter has no libdevice, and neither rounds nor multiplies bf16 as a GPU does."""
        module, builder = super().load(text), import_module("triton.runtime.interpreter").interpreter_builder
        # Kina's integers wrap, and looking for overflow would take half the time.
        builder.options = replace(builder.options, sanitize_overflow=False)
        builder.create_splat = _splat
        library = SimpleNamespace(**{name: _lifted(function) for name, function in _LIBDEVICE.items()})
        vars(module).update(libdevice=library, widen=_widen, to_bf16=_to_bf16, dot=_dot)
        return module


def _language() -> Any:
    return import_module("triton.language")


def _tile(data: Array, scalar: Any, shape: Sequence[Any] = ()) -> Any:
    tl, handle = _language(), import_module("triton.runtime.interpreter").TensorHandle(data, scalar)
    return tl.tensor(handle, tl.block_type(scalar, list(data.shape)) if shape else scalar)


def _argument(value: Buffer | int) -> Any:
    """A pointer is made here, since the interpreter would take the buffer for a PyTorch tensor."""
    tl = _language()
    if isinstance(value, int):
        small = -(1 << 31) <= value < 1 << 31
        return _tile(np.array([value], np.int32 if small else np.int64), tl.int32 if small else tl.int64)
    return _tile(np.array([value.data_ptr()], np.uint64), tl.pointer_type(tl.dtype(value.dtype)))


def _splat(type_: Any, scalar: Any) -> Any:
    """The interpreter's own turns a comparison's result into the type of what was compared."""
    dtype = _language().int1 if scalar.data.dtype == np.bool_ else scalar.dtype.scalar
    return type(scalar)(np.full(type_.shape, scalar.data.flat[0], scalar.data.dtype), dtype)


def _lifted(function: Callable[..., Any]) -> Callable[..., Any]:
    def lifted(*tiles: Any) -> Any:
        shape = max((tile.shape for tile in tiles), key=len)
        return _tile(function(*[tile.handle.data for tile in tiles]), tiles[0].dtype, shape)

    return lifted


def _widen(x: Any) -> Any:
    tl = _language()
    if x.dtype == tl.bfloat16:
        return _tile(x.handle.data.view(ELEMENTS["bf16"]).astype(np.float32), tl.float32, x.shape)
    return x if x.dtype.primitive_bitwidth > 16 else x.to(tl.float32 if x.dtype.is_floating() else tl.int32)


def _to_bf16(x: Any) -> Any:
    return _tile(x.handle.data.astype(ELEMENTS["bf16"]).view(np.uint16), _language().bfloat16, x.shape)


def _dot(a: Any, b: Any, total: Any) -> Any:
    assert a.dtype == b.dtype
    return _tile(total.handle.data + _widen(a).handle.data @ _widen(b).handle.data, total.dtype, total.shape)
