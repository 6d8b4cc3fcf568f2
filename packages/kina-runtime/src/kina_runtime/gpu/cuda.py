"""A CUDA GPU as a device. Its memory and streams are PyTorch's, as they are for Triton's own driver."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import triton
from triton.runtime.errors import OutOfResources, PTXASError

from kina_runtime.devices import collectives
from kina_runtime.elements import ELEMENTS, NUMPY_NAMES, Array
from kina_runtime.errors import RunError
from kina_runtime.gpu import nccl
from kina_runtime.gpu.device import Buffer, Choice, Device, Printer, Shaped
from kina_runtime.gpu.tuning import Store, Tuner

# The types of tensors, and those of the buffers that hold them.
DTYPES = {element: getattr(torch, name) for element, name in NUMPY_NAMES.items()}
_STORED = DTYPES | {"bool": torch.uint8}
_MOST_CONSTANTS = 4096


@dataclass(slots=True)
class CudaBuffer:
    """The first `count` elements of `flat`, which has at least one so that its pointer is not null."""

    element: str
    count: int
    flat: Any
    dtype: Any

    def data_ptr(self) -> int:
        return int(self.flat.data_ptr())


def tensor_of(buffer: Buffer, shape: tuple[int, ...]) -> Any:
    """A view of the buffer's first elements."""
    strides, stride = [], 1
    for extent in reversed(shape):
        strides.append(stride)
        stride *= max(extent, 1)
    tensor = _flat(buffer).as_strided(shape, strides[::-1])
    return tensor.view(torch.bool) if buffer.element == "bool" else tensor


def _flat(buffer: Buffer) -> Any:
    assert isinstance(buffer, CudaBuffer)
    return buffer.flat


class CudaDevice(Device):
    """Work goes on the stream that is current for `place`, and must be asked for inside `selected()`."""

    trials = 7
    flushed_bytes = 256 << 20  # More than any GPU's L2 cache.

    def __init__(self, place: Any, printer: Printer, store: Store) -> None:
        super().__init__(printer)
        self.place = place
        self._tuner = Tuner(store, f"{self.name()}, Triton {triton.__version__}")
        self._constants: dict[tuple[str, bytes], Buffer] = {}
        self._lent: list[tuple[Any, Sequence[Any]]] = []

    # All that needs CUDA itself.

    def name(self) -> str:
        return str(torch.cuda.get_device_name(self.place))

    def selected(self) -> AbstractContextManager[object]:
        selection: AbstractContextManager[object] = torch.cuda.device(self.place)
        return selection

    def mark(self) -> Any:
        """An event at the present end of the stream."""
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    # Memory.

    def empty(self, element: str, count: int) -> Buffer:
        dtype = _STORED[element]
        if count * dtype.itemsize >= 1 << 63:
            raise MemoryError(f"no GPU holds {count} elements")
        return CudaBuffer(
            element, count, _allocated(torch.empty, count or 1, dtype=dtype, device=self.place), dtype
        )

    def upload(self, element: str, data: bytes) -> Buffer:
        if (buffer := self._constants.get((element, data))) is None:
            if len(self._constants) == _MOST_CONSTANTS:
                self._constants.clear()
            buffer = self.put(element, np.frombuffer(data, ELEMENTS[element]))
            self._constants[element, data] = buffer
        return buffer

    def put(self, element: str, array: Array) -> Buffer:
        """A copy of a row-major array. It is whole when this returns, and so fit for any stream."""
        buffer = self.empty(element, array.size)
        if array.size:
            # PyTorch warns of an array that is read-only, though it would only read it.
            source = torch.from_numpy(np.asarray(_Bytes(array)))
            _flat(buffer).view(torch.uint8).copy_(source)
        return buffer

    def adopt(self, element: str, tensor: Any) -> Buffer:
        """A tensor's own memory, unless it is not row-major or is an Index of fewer than 64 bits."""
        if not (count := tensor.numel()):
            return self.empty(element, 0)
        if tensor.dtype != DTYPES[element] or not tensor.is_contiguous() or tensor.is_neg():
            buffer = self.empty(element, count)
            tensor_of(buffer, tuple(tensor.shape)).copy_(tensor)
            return buffer
        flat = tensor.view(-1)
        return CudaBuffer(
            element, count, flat.view(torch.uint8) if element == "bool" else flat, _STORED[element]
        )

    def keep(self, tensors: Sequence[Any]) -> None:
        """Holds another framework's tensors until the work so far is done. It would reuse them at once."""
        if self._lent or tensors:
            self._lent = [each for each in self._lent if not each[0].query()]
            self._lent += [(self.mark(), tensors)] if tensors else []

    def copy(self, source: Buffer, count: int) -> Buffer:
        buffer = self.empty(source.element, count)
        _flat(buffer)[:count].copy_(_flat(source)[:count])
        return buffer

    def read(self, source: Buffer, count: int) -> Array:
        array = np.empty(count, ELEMENTS[source.element])
        if count:
            torch.from_numpy(array.view(np.uint8)).copy_(_flat(source)[:count].view(torch.uint8))
        return array

    # Work.

    def launch(
        self,
        kernel: Any,
        grid: Callable[[Choice], tuple[int, ...]],
        arguments: Sequence[Buffer | int],
        choices: Sequence[Choice],
        rewritten: Sequence[Buffer] = (),
    ) -> None:
        if 0 in grid(choices[0]):
            return None
        values = [each.flat if isinstance(each, CudaBuffer) else each for each in arguments]

        def start(choice: Choice) -> None:
            kernel[grid(choice)](*values, **choice)

        best = 0
        if len(choices) > 1:
            # The name of a generated module is a digest of its text.
            name = f"{kernel.fn.__module__}.{kernel.fn.__name__}"
            sizes = [each for each in arguments if isinstance(each, int)]
            best = self._tuner.best(name, sizes, choices, partial(self._trial, start, rewritten))
        # Triton compiles anew for other alignments, and what fitted when it was timed may not fit then.
        for choice in choices[best:]:
            try:
                return start(choice)
            except (OutOfResources, PTXASError) as error:
                failure = error
        raise RunError("K8230", f"the kernel {kernel.fn.__name__} does not fit {self.name()}: {failure}")

    def _trial(
        self, start: Callable[[Choice], None], rewritten: Sequence[Buffer], choice: Choice
    ) -> float | None:
        """The median of a few runs from a cold cache, after one that compiles. The inputs are restored."""
        saved = [(_flat(each), _flat(self.copy(each, len(_flat(each))))) for each in rewritten]
        flushed = self._flusher()
        events = []
        try:
            for _ in range(1 + self.trials):
                # This also keeps the GPU busy while Python starts the kernel.
                flushed.zero_()
                before = self.mark()
                start(choice)
                events.append((before, self.mark()))
                for buffer, original in saved:
                    buffer.copy_(original)
        except (OutOfResources, PTXASError):
            return None
        events[-1][1].synchronize()
        return float(statistics.median(before.elapsed_time(after) for before, after in events[1:]))

    def _flusher(self) -> Any:
        try:
            return _flat(self.empty("u8", self.flushed_bytes))
        except MemoryError:
            return _flat(self.empty("u8", 0))

    def collective(self, request: str, tensors: Sequence[Shaped]) -> None:
        """Ranks exchange through NCCL. Simulated devices, which share this GPU, do so through the host."""
        parsed = collectives.parse(request)
        first = parsed.operands(len(tensors))
        if (rank := nccl.current_rank()) is not None:
            views = [tensor_of(*each) for each in tensors]
            _allocated(nccl.perform, rank, parsed, views[:first], views[first:])
            return
        sources = [self.tensor(*each) for each in tensors[:first]]
        targets = [np.empty(shape, ELEMENTS[buffer.element]) for buffer, shape in tensors[first:]]
        collectives.serve(request, [*sources, *targets])
        for (buffer, shape), array in zip(tensors[first:], targets, strict=True):
            tensor_of(buffer, shape).copy_(tensor_of(self.put(buffer.element, array), shape))


class _Bytes:
    """Shows the memory of a row-major array to NumPy as writable bytes."""

    def __init__(self, array: Array) -> None:
        self._array = array
        data = (array.ctypes.data, False)
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (array.nbytes,), "data": data}


def _allocated(make: Callable[..., Any], *args: object, **kwargs: object) -> Any:
    try:
        return make(*args, **kwargs)
    except torch.OutOfMemoryError as error:
        raise MemoryError(str(error).partition("\n")[0]) from None
