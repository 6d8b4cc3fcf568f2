"""One process for each framework. An idle one is stopped, so that its spinning threads disturb no other."""

import importlib
import multiprocessing
import os
import signal
import statistics
import time
import timeit
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from .cases import CASES, GPT2_STEPS, Case

_BATCH_SECONDS = 0.002
_MIN_SAMPLES = 3
_TIMED_STEPS = 3


class WorkerError(Exception):
    """A framework failed, or is not installed."""


class Worker:
    """The driver's end. `ask` calls a method of `_Session` in the other process.

    `function` replaces the case's own Kina function.
    """

    def __init__(self, framework: str, case: str, function: str | None = None) -> None:
        context = multiprocessing.get_context("spawn")
        self._framework = framework
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, framework, case, function))
        self._process.start()
        theirs.close()

    def ask(self, method: str, *arguments: object) -> Any:
        assert self._process.pid is not None
        os.kill(self._process.pid, signal.SIGCONT)
        try:
            self._pipe.send((method, arguments))
            failure, answer = self._pipe.recv()
        except (EOFError, OSError):
            raise WorkerError(f"the process for {self._framework} died") from None
        os.kill(self._process.pid, signal.SIGSTOP)
        if failure:
            raise WorkerError(f"{self._framework} failed:\n{failure}")
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.join()


class _Session:
    def __init__(self, framework: str, case: str, function: str | None) -> None:
        self._module = importlib.import_module(f".with_{framework}", __package__)
        self._name, self._function = case, function
        self._batch = 1
        self._curve: Any = None

    def prepare(self) -> float:
        """Load the inputs, and return the time of the first call, compilation included."""
        call = self._call
        start = time.perf_counter()
        if self._case.trains:
            self._curve = call(GPT2_STEPS)
        else:
            call()
        return time.perf_counter() - start

    def time(self, seconds: float) -> float:
        """The median time of a call, over a round of about this length. In training, that of a step."""
        if self._case.trains:
            short, long = (timeit.timeit(partial(self._call, n), number=1) for n in (1, 1 + _TIMED_STEPS))
            return (long - short) / _TIMED_STEPS
        timer = timeit.Timer(self._call)
        while timer.timeit(self._batch) < _BATCH_SECONDS:
            self._batch *= 2
        samples: list[float] = []
        end = time.perf_counter() + seconds
        while len(samples) < _MIN_SAMPLES or time.perf_counter() < end:
            samples.append(timer.timeit(self._batch) / self._batch)
        return statistics.median(samples)

    def result(self) -> dict[str, Any]:
        """The tensors of the result by their dotted paths. In training, the losses of the first steps."""
        return _flattened(np.float32(self._curve) if self._case.trains else self._call())

    def peak_bytes(self) -> int | None:
        """The most that was ever resident, mapped weights and compiler included. Only Linux tells."""
        status = Path("/proc/self/status")
        lines = status.read_text().splitlines() if status.exists() else []
        return next((1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM:")), None)

    def kernel_count(self) -> Any:
        return self._module.kernel_count(self._case)

    def compilations_for_other_inputs(self) -> Any:
        return self._module.compilations_for_other_inputs(self._case)

    def build_seconds(self) -> Any:
        return self._module.build_seconds(self._case)

    def check_seconds(self) -> Any:
        return self._module.check_seconds()

    def heap_bytes(self) -> Any:
        return self._module.heap_bytes()

    @cached_property
    def _case(self) -> Case:
        case = next(case for case in CASES if case.name == self._name)
        return replace(case, kina_function=self._function or case.kina_function)

    @cached_property
    def _call(self) -> Callable[..., Any]:
        call: Callable[..., Any] = self._module.prepare(self._case)
        return call


def _flattened(value: Any, *path: str) -> dict[str, Any]:
    if not isinstance(value, Mapping | list | tuple):
        return {".".join(path): np.asarray(value)}
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    return {name: leaf for key, item in items for name, leaf in _flattened(item, *path, str(key)).items()}


def _serve(pipe: Connection, framework: str, case: str, function: str | None) -> None:
    session = None
    while True:
        method, arguments = pipe.recv()
        try:
            session = session or _Session(framework, case, function)
            pipe.send((None, getattr(session, method)(*arguments)))
        except Exception:
            pipe.send((traceback.format_exc(), None))
