"""What the host function of a generated Triton module asks of the device that it runs on."""

from __future__ import annotations

import hashlib
import linecache
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, NoReturn, Protocol, TypeAlias

from kina_runtime.elements import NUMPY_NAMES, Array
from kina_runtime.errors import RunError

_DEEPEST = 25_000


class Buffer(Protocol):
    """Flat memory of one element type, freed when dropped. Triton takes it as a pointer.

    `dtype` is what Triton reads the pointer's type from. For `bool` it is that of `u8`.
    """

    element: str
    count: int
    dtype: Any

    def data_ptr(self) -> int: ...


# A buffer, whose first elements are a row-major tensor, and that tensor's shape.
Shaped: TypeAlias = tuple[Buffer, tuple[int, ...]]
# The keywords of a launch: compile-time constants in capitals, and Triton's options, such as `num_warps`.
Choice: TypeAlias = Mapping[str, Any]
# Writes one line: the pieces of text, with a tensor between each two.
Printer: TypeAlias = Callable[[Sequence[str], Sequence[Array]], None]


def triton_name(element: str) -> str:
    """Triton's name for how an element lies in memory."""
    names = {"bool": "uint8", "f16": "fp16", "bf16": "bf16", "f32": "fp32", "f64": "fp64"}
    return names.get(element, NUMPY_NAMES[element])


def load(text: str) -> ModuleType:
    """Triton reads a kernel's source through `inspect`, which finds it in the line cache."""
    name = f"kina_triton_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    module, file = ModuleType(name), f"<{name}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    exec(compile(text, file, "exec"), module.__dict__)
    return module


class Device(ABC):
    """Work is done in the order asked. Only `read` and `collective` need wait for it.

    A lack of memory is a `MemoryError`.
    """

    def __init__(self, printer: Printer) -> None:
        self._printer = printer

    @abstractmethod
    def empty(self, element: str, count: int) -> Buffer:
        """The count may be 0."""

    @abstractmethod
    def upload(self, element: str, data: bytes) -> Buffer:
        """Nothing writes to the buffer, so equal requests may share one."""

    @abstractmethod
    def copy(self, source: Buffer, count: int) -> Buffer:
        """A new buffer with the first elements of the source."""

    @abstractmethod
    def read(self, source: Buffer, count: int) -> Array:
        """The first elements, on the host."""

    @abstractmethod
    def launch(
        self,
        kernel: Any,
        grid: Callable[[Choice], tuple[int, ...]],
        arguments: Sequence[Buffer | int],
        choices: Sequence[Choice],
        rewritten: Sequence[Buffer] = (),
    ) -> None:
        """Runs `kernel[grid(choice)](*arguments, **choice)` for one choice, unless the grid is empty.

        Any choice is right, though one may need more of the GPU than it has, and the last needs least.
        A device that times several must restore the `rewritten` buffers, which are both read and written.
        """

    @abstractmethod
    def collective(self, request: str, tensors: Sequence[Shaped]) -> None:
        """As `kina_runtime.devices.collectives.serve`: the operands, then the results to fill."""

    def load(self, text: str) -> ModuleType:
        return load(text)

    def run(self, module: ModuleType, dims: Mapping[str, int], arguments: Sequence[Buffer]) -> list[Shaped]:
        """Calls the entry point. A scalar is a buffer of one element. No result shares its buffer."""
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _DEEPEST))
        try:
            results: list[Shaped] = module.run(self, dims, arguments)
        except RecursionError:
            raise RunError("K7220", "this recursion went too deep; does it end?") from None
        except MemoryError as error:
            raise RunError("K7210", f"out of memory: {error}") from None
        finally:
            sys.setrecursionlimit(limit)
        return results

    def scalar(self, source: Buffer) -> Any:
        return self.read(source, 1).item()

    def tensor(self, source: Buffer, shape: tuple[int, ...]) -> Array:
        return self.read(source, math.prod(shape)).reshape(shape)

    def print(self, pieces: Sequence[str], tensors: Sequence[Shaped]) -> None:
        self._printer(pieces, [self.tensor(*each) for each in tensors])

    def fail(self, code: str, message: str, file: str = "", line: int = 0, column: int = 0) -> NoReturn:
        raise RunError(code, message, file, line, column)
