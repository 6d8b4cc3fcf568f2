"""A process for each framework in each case. An idle one is stopped, so that its threads cannot spin.

Each is forked from a parent that has only imported the framework. So it starts at once, and yet inherits no
thread, compiled code or heap from an earlier case.
"""

import importlib
import multiprocessing
import os
import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .cases import Case
from .session import Session


class WorkerError(Exception):
    """A framework failed, or is not installed."""


def framework_of(name: str) -> str:
    return name.partition("-")[0]


class Worker:
    """The driver's end. `ask` calls a method of `Session` in the other process."""

    def __init__(self, framework: str, pipe: Connection) -> None:
        self._framework, self._pipe = framework, pipe
        self._process: int = _receive(framework, pipe)

    def ask(self, method: str, *arguments: object) -> Any:
        os.kill(self._process, signal.SIGCONT)
        self._pipe.send((method, arguments))
        answer = _receive(self._framework, self._pipe)
        os.kill(self._process, signal.SIGSTOP)
        return answer

    def close(self) -> None:
        """Waits for the pipe to close, by when the process has given back its memory."""
        if not self._pipe.closed:
            with self._pipe, suppress(EOFError, OSError):
                os.kill(self._process, signal.SIGKILL)
                while True:
                    self._pipe.recv_bytes()


class Workers:
    """Starts workers. They share an object cache and a folder for results, which `emptied` renews."""

    def __init__(self) -> None:
        self._parents: dict[str, tuple[int, Connection]] = {}
        self.folder = Path()

    @contextmanager
    def emptied(self) -> Iterator[None]:
        with TemporaryDirectory() as folder:
            self.folder = Path(folder)
            yield

    @contextmanager
    def start(self, name: str, case: Case) -> Iterator[Worker]:
        framework = framework_of(name)
        if framework not in self._parents:
            self._parents[framework] = _start_parent(framework)
        process, parent = self._parents[framework]
        ours, theirs = multiprocessing.Pipe()
        with theirs:
            send_handle(parent, theirs.fileno(), process)
        ours.send((case, self.folder / "cache"))
        worker = Worker(framework, ours)
        try:
            yield worker
        finally:
            worker.close()


def _receive(framework: str, pipe: Connection) -> Any:
    try:
        failure, answer = pipe.recv()
    except (EOFError, OSError):
        raise WorkerError(f"the process for {framework} died") from None
    if failure:
        raise WorkerError(f"{framework} failed:\n{failure}")
    return answer


def _start_parent(framework: str) -> tuple[int, Connection]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=_fork, args=(theirs, framework), daemon=True
    )
    process.start()
    theirs.close()
    assert process.pid is not None
    _receive(framework, ours)
    return process.pid, ours


def _fork(driver: Connection, framework: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The driver ends its processes itself.
    try:
        module = importlib.import_module(f".with_{framework}", __package__)
    except ImportError as error:
        driver.send((f"{error}; run `pip install . -r tools/bench/requirements.txt`", None))
        return
    driver.send((None, None))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system reaps the workers.
    with suppress(EOFError):
        while True:
            with Connection(recv_handle(driver)) as pipe:
                if os.fork() == 0:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    case, cache = pipe.recv()
                    os.environ["KINA_CACHE_DIR"] = str(cache)
                    _serve(pipe, Session(module, case))


def _serve(pipe: Connection, session: Session) -> None:
    pipe.send((None, os.getpid()))
    while True:
        method, arguments = pipe.recv()
        try:
            pipe.send((None, getattr(session, method)(*arguments)))
        except Exception:
            pipe.send((traceback.format_exc(), None))
