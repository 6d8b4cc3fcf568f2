"""Kina's CUDA device with the CPU in the GPU's place: PyTorch's CPU tensors, and Triton's interpreter.

Only the device's name, its selection and its events are replaced. `TRITON_INTERPRET=1` must be set.
"""

from __future__ import annotations

import time
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

import numpy as np
import torch

from kina.backends import Triton
from kina.gpu import print_line
from kina_hw.cache import Cache, default_directory
from kina_runtime.gpu.calls import Gpus
from kina_runtime.gpu.cuda import CudaDevice
from kina_runtime.gpu.interpreted import InterpretedDevice

PLACE = torch.device("cpu")


class Event:
    def __init__(self) -> None:
        self._milliseconds = time.perf_counter() * 1e3

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, later: Event) -> float:
        return later._milliseconds - self._milliseconds


class RehearsedDevice(CudaDevice):
    trials, flushed_bytes = 1, 1024

    def name(self) -> str:
        return "the CPU, under Triton's interpreter"

    def selected(self) -> AbstractContextManager[object]:
        return np.errstate(all="ignore")

    def mark(self) -> Event:
        return Event()

    def load(self, text: str) -> ModuleType:
        return InterpretedDevice(self._printer).load(text)


class RehearsedGpus(Gpus):
    kind, dlpack_kind = "cpu", 1

    def capability(self) -> tuple[int, int]:
        return 9, 0

    def default_place(self) -> Any:
        return PLACE

    def open(self, place: Any) -> CudaDevice:
        return RehearsedDevice(place, self._printer, self._store)


BACKEND = Triton(RehearsedGpus(print_line, Cache(default_directory())))
