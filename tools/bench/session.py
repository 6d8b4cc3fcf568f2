"""One framework's work on one case, inside its own process."""

import statistics
import time
import timeit
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from . import results
from .cases import Case

_BATCH_SECONDS = 0.002


class Session:
    def __init__(self, module: ModuleType, case: Case) -> None:
        self._module, self._case = module, case
        self._batch = 1

    def first_call(self, file: Path) -> float:
        """Loads the inputs, and saves the result. The time is that of the call, compilation included."""
        call, steps = self._call, self._case.steps
        start = time.perf_counter()
        result = np.float32(call(steps.checked)) if steps else call()
        seconds = time.perf_counter() - start
        results.save(result, file)
        return seconds

    def time(self, seconds: float) -> float:
        """The median time of a call, or of a step, over a round of about this length."""
        if steps := self._case.steps:
            short, long = (timeit.timeit(partial(self._call, n), number=1) for n in (steps.short, steps.long))
            if long <= short:
                raise RuntimeError("more steps took less time than fewer, so the machine is too busy to time")
            return (long - short) / (steps.long - steps.short)
        timer = timeit.Timer(self._call)
        samples: list[float] = []
        end = time.perf_counter() + seconds
        while not samples or time.perf_counter() < end:
            samples.append(timer.timeit(self._batch) / self._batch)
            if samples[-1] * self._batch < _BATCH_SECONDS:
                self._batch *= 2
        return statistics.median(samples)

    def peak_bytes(self) -> int | None:
        """The most that was ever resident, mapped weights and compiler included. Only Linux tells."""
        status = Path("/proc/self/status")
        lines = status.read_text().splitlines() if status.exists() else []
        return next((1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM:")), None)

    def about(self, question: str) -> Any:
        """Calls a function that only some frameworks have."""
        return getattr(self._module, question)(self._case)

    @cached_property
    def _call(self) -> Callable[..., Any]:
        call: Callable[..., Any] = self._module.prepare(self._case)
        return call
