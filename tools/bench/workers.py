"""One process for each framework. An idle one is stopped, so that its spinning threads disturb no other."""

import importlib
import multiprocessing
import os
import signal
import statistics
import time
import timeit
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from .cases import CASES

_BATCH_SECONDS = 0.002
_MIN_SAMPLES = 3


class WorkerError(Exception):
    """A framework failed, or is not installed."""


class Worker:
    """The driver's end. `ask` calls a method of `_Session` in the other process."""

    def __init__(self, framework: str, case: str) -> None:
        context = multiprocessing.get_context("spawn")
        self._framework = framework
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, framework, case))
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
    def __init__(self, framework: str, case: str) -> None:
        self._module = importlib.import_module(f".with_{framework}", __package__)
        self._name = case
        self._call: Callable[[], Any] | None = None

    def prepare(self) -> float:
        """Load the inputs, and return the time of the first call, compilation included."""
        self._call = self._module.prepare(self._case)
        return self._timer.timeit(1)

    def time(self, seconds: float) -> float:
        """The median time of a call, over a round of about this length."""
        timer = self._timer
        timer.timeit(1)
        batch = 1
        while timer.timeit(batch) < _BATCH_SECONDS:
            batch *= 2
        samples: list[float] = []
        end = time.perf_counter() + seconds
        while len(samples) < _MIN_SAMPLES or time.perf_counter() < end:
            samples.append(timer.timeit(batch) / batch)
        return statistics.median(samples)

    def result(self) -> Any:
        assert self._call is not None
        return np.array(np.asarray(self._call()))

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

    @property
    def _case(self) -> Any:
        return next(case for case in CASES if case.name == self._name)

    @property
    def _timer(self) -> timeit.Timer:
        assert self._call is not None
        return timeit.Timer(self._call)


def _serve(pipe: Connection, framework: str, case: str) -> None:
    session = None
    while True:
        method, arguments = pipe.recv()
        try:
            session = session or _Session(framework, case)
            pipe.send((None, getattr(session, method)(*arguments)))
        except Exception:
            pipe.send((traceback.format_exc(), None))
