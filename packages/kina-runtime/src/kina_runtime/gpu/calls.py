"""Calls a generated Triton module on a GPU, with arguments that are on the host or are there already."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import triton

from kina_runtime import table
from kina_runtime.elements import Array, dtype_named
from kina_runtime.errors import ArgumentError, RunError
from kina_runtime.gpu import nccl, residents
from kina_runtime.gpu.cuda import CudaDevice, tensor_of
from kina_runtime.gpu.device import Printer
from kina_runtime.gpu.tuning import Store
from kina_runtime.signature import Signature, Sparse, leaves, tensors


@dataclass(slots=True)
class _Tensor:
    tensor: Any
    dtype: np.dtype[Any]
    is_foreign: bool

    def stand_in(self) -> Array:
        return residents.stand_in(tuple(self.tensor.shape), self.dtype)

    def download(self) -> Array:
        host = self.tensor.resolve_neg().cpu().contiguous()
        array: Array = host.view(-1).view(torch.uint8).numpy().view(self.dtype).reshape(host.shape)
        return array


@dataclass(frozen=True, slots=True)
class _Call:
    found: Mapping[str, _Tensor]
    downloaded: frozenset[str]


class _Unchecked(Exception):
    """The check has to read the elements of the tensors at these paths, and has seen zeros."""

    def __init__(self, paths: frozenset[str]) -> None:
        self.paths = paths


_NONE = _Call({}, frozenset())
_call: ContextVar[_Call] = ContextVar("call", default=_NONE)


class Gpus:
    """The GPUs of this process."""

    kind, dlpack_kind = "cuda", 2  # PyTorch's name for it, and DLPack's number.

    def __init__(self, printer: Printer, store: Store) -> None:
        self._printer, self._store = printer, store
        self._devices: dict[Any, CudaDevice] = {}
        self._lock = threading.Lock()

    def capability(self) -> tuple[int, int]:
        major, minor = torch.cuda.get_device_capability()
        return major, minor

    def default_place(self) -> Any:
        """Where a call runs that has no argument on a GPU."""
        rank = nccl.current_rank()
        return torch.device(self.kind, nccl.own_gpu(rank.world) if rank else torch.cuda.current_device())

    def open(self, place: Any) -> CudaDevice:
        return CudaDevice(place, self._printer, self._store)

    def device(self, place: Any) -> CudaDevice:
        with self._lock:
            if place not in self._devices:
                self._devices[place] = self.open(place)
            return self._devices[place]

    def _find(self, value: Any, path: str) -> _Tensor | None:
        is_foreign = not isinstance(value, torch.Tensor)
        try:
            if not is_foreign:
                if value.device.type != self.kind:
                    return None
                tensor = value.detach() if value.requires_grad else value
            elif hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == self.dlpack_kind:
                # The producer is told the current stream, and has that wait for its own work.
                tensor = torch.from_dlpack(value)
            else:
                return None
            if tensor.layout != torch.strided:
                raise ValueError(f"its layout is {tensor.layout}")
            return _Tensor(tensor, dtype_named(str(tensor.dtype).removeprefix("torch.")), is_foreign)
        except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
            what = type(value).__name__
            raise ArgumentError(f"argument `{path}`: got a {what} that cannot be read: {error}") from None

    def call(
        self,
        function: Callable[[dict[str, object]], Any],
        arguments: Mapping[str, object],
        downloaded: set[str],
    ) -> Any:
        """Gives `function` the arguments, with a stand-in for each tensor on a GPU.

        `downloaded` remembers, from call to call, the paths of those whose elements must be checked.
        """
        while True:
            known = frozenset(downloaded)
            values, found = residents.replaced(arguments, self._find, known)
            token = _call.set(_Call(found, known))
            try:
                return function(values)
            except _Unchecked as unchecked:
                downloaded |= unchecked.paths
            finally:
                _call.reset(token)


class Compiled:
    """The entry of a `Function` whose results are fresh. They stay on the GPU if any argument was there."""

    def __init__(self, gpus: Gpus, signature: Signature, text: str) -> None:
        self._gpus, self._text, self._name = gpus, text, signature.name
        self._arguments = [(path, tensor.element) for path, tensor in table.arguments(signature)]
        self._paths = frozenset(path for path, _ in self._arguments)
        self._inspected = residents.inspected(signature)
        # SciPy holds a sparse result, and so it is on the host.
        self._on_host = [
            isinstance(whole, Sparse) for _, whole in tensors(signature.result, "") for _ in leaves(whole, "")
        ]
        self._module: Any = None

    def __call__(self, dims: dict[str, int], arrays: list[Array]) -> Sequence[Any]:
        call = _call.get()
        found = call.found
        listed = (path for path in found.keys() - self._paths if residents.is_inside(path, self._paths))
        if unchecked := (self._inspected.intersection(found).union(listed)) - call.downloaded:
            raise _Unchecked(unchecked)
        used = {path: found[path] for path, _ in self._arguments if path in found}
        device = self._gpus.device(self._place(used))
        self._module = self._module or device.load(self._text)
        with device.selected():
            try:
                buffers = [
                    device.adopt(element, used[path].tensor) if path in used else device.put(element, array)
                    for (path, element), array in zip(self._arguments, arrays, strict=True)
                ]
                results = device.run(self._module, dims, buffers)
                return [
                    device.tensor(*each) if on_host or not used else tensor_of(*each)
                    for each, on_host in zip(results, self._on_host, strict=True)
                ]
            except MemoryError as error:
                raise RunError("K7210", f"out of memory: {error}") from None
            except triton.CompilationError as error:
                blame = "the fault is Kina's, not the program's"
                raise RunError(
                    "K9010", f"Triton refused a kernel of {self._name}; {blame}: {error}"
                ) from error
            finally:
                device.keep([each.tensor for each in used.values() if each.is_foreign])

    def _place(self, used: Mapping[str, _Tensor]) -> Any:
        places = {each.tensor.device: path for path, each in used.items()}
        if len(places) > 1:
            where = " and ".join(f"`{path}` is on {place}" for place, path in places.items())
            raise ArgumentError(f"the arguments of {self._name} must be on one GPU, but {where}")
        return next(iter(places)) if places else self._gpus.default_place()
