"""Starts the ranks of a job on this machine, watches them, and ends them all if one fails.

The ranks are forks, so they share what the launcher has compiled and mapped. MPICH finds its peers by the
PMI-1 line protocol, which the launcher answers over a socket pair for each rank: nothing listens.
"""

from __future__ import annotations

import ctypes
import os
import pickle
import selectors
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, TypeAlias

from kina_runtime.errors import RunError, report
from kina_runtime.resources import thread_count

MOST_RANKS = 256

# Ends the job from one of its ranks, with this error.
Fail: TypeAlias = Callable[[BaseException], NoReturn]

_SHARED_MEMORY_ONLY = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}
_SEGMENTS = ("/dev/shm/mpich_", "/dev/shm/ucx_")
_SET_DEATH_SIGNAL = 1  # PR_SET_PDEATHSIG
# Long enough for the other survivors to see that this rank was not the one that died.
_LINGER_SECONDS = 0.3
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def outer_ranks() -> int | None:
    """The size of the job, if mpiexec or srun has started this process."""
    for name in ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"):
        # A step of one task may be no more than the shell that srun was asked for.
        if (size := os.environ.get(name, "")).isdigit() and (int(size) > 1 or not name.startswith("SLURM")):
            return int(size)
    # These two do not say how many.
    return 0 if "PMIX_RANK" in os.environ or "PMI_ID" in os.environ else None


def stay_local() -> None:
    """Keeps MPI off the network."""
    os.environ.update(_SHARED_MEMORY_ONLY)


def unlink_segments(process: int) -> None:
    """Removes the names of MPI's shared memory, so that the memory goes when the last rank does."""
    with suppress(OSError):
        for line in Path(f"/proc/{process}/maps").read_text(errors="replace").splitlines():
            if (path := line.split(maxsplit=5)[-1]).startswith(_SEGMENTS):
                Path(path).unlink(missing_ok=True)


def end_on_signal(rank: int, neighbours: Mapping[int, int]) -> None:
    """For a rank under another launcher, which signals the survivors when one dies and may then exit with 0.

    `neighbours` has the process of each rank on this host. The first survivor names the one that died.
    """
    heard, told = os.pipe()

    def watch() -> None:
        os.read(heard, 1)
        dead = [each for each, process in neighbours.items() if not _exists(process)]
        if dead and rank == min(neighbours.keys() - dead, default=rank):
            error = RunError("K7350", f"rank {dead[0]} died, so the job was stopped")
            print(report(error), file=sys.__stderr__, flush=True)
        time.sleep(_LINGER_SECONDS)
        os._exit(1)

    # A handler in Python would wait for compiled code to return.
    os.set_blocking(told, False)
    signal.set_wakeup_fd(told)
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT):
        signal.signal(each, lambda *_: None)
    threading.Thread(target=watch, daemon=True).start()


def _exists(process: int) -> bool:
    try:
        os.getpgid(process)
    except OSError:
        return False
    return True


def launch(count: int, work: Callable[[Fail], None]) -> None:
    """Runs `work(fail)` in `count` processes, and raises the first error of any. Only the main thread may."""
    threads = os.environ.get("KINA_NUM_THREADS")
    shares = [threads or str(max(1, (thread_count() + count - 1 - rank) // count)) for rank in range(count)]
    sys.stdout.flush()
    sys.stderr.flush()
    ranks: list[_Rank] = []
    with _stoppable():
        try:
            for rank in range(count):
                ranks.append(_start(rank, count, shares[rank], work))
            _watch(ranks)
        finally:
            signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
            _end(ranks)


@dataclass
class _Rank:
    number: int
    process: int
    # PMI's requests and answers.
    line: socket.socket
    # The rank's outcome, as a pickle of None or an error. It closes when the rank ends.
    outcome: socket.socket
    reaped: bool = False


@contextmanager
def _stoppable() -> Iterator[None]:
    """Makes each signal to stop a KeyboardInterrupt, unless it is ignored as under nohup."""
    heeded = [each for each in _STOPS if signal.getsignal(each) != signal.SIG_IGN]
    previous = {each: signal.signal(each, signal.default_int_handler) for each in heeded}
    try:
        yield
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)


def _start(rank: int, count: int, threads: str, work: Callable[[Fail], None]) -> _Rank:
    launcher = os.getpid()
    try:
        (line, own_line), (outcome, own_outcome) = socket.socketpair(), socket.socketpair()
        process = os.fork()
    except OSError as error:
        raise RunError("K7340", f"cannot start rank {rank}: {error.strerror}") from None
    if process:
        own_line.close()
        own_outcome.close()
        return _Rank(rank, process, line, outcome)

    def finish(error: BaseException | None) -> NoReturn:
        try:
            if error and os.environ.get("KINA_TRACEBACK"):
                traceback.print_exception(error)
            with suppress(OSError):
                sys.stdout.flush()
            own_outcome.sendall(pickle.dumps(error))
        finally:
            os._exit(error is not None)

    try:
        # A terminal signals every process of the job, and it is for the launcher to end it.
        for each in (signal.SIGINT, signal.SIGHUP):
            signal.signal(each, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)
        if os.getppid() != launcher:
            finish(None)
        stay_local()
        os.environ.update(
            PMI_FD=str(own_line.fileno()), PMI_RANK=str(rank), PMI_SIZE=str(count), KINA_NUM_THREADS=threads
        )
        work(finish)
    except BaseException as error:
        finish(error)
    finish(None)


def _watch(ranks: list[_Rank]) -> None:
    directory = _Directory(ranks)
    with selectors.DefaultSelector() as selector:
        for rank in ranks:
            for end in (rank.line, rank.outcome):
                selector.register(end, selectors.EVENT_READ, (rank, bytearray()))
        while not all(rank.reaped for rank in ranks):
            for key, _ in selector.select():
                rank, received = key.data
                try:
                    fresh = os.read(key.fd, 1 << 16)
                except ConnectionError:
                    fresh = b""
                received += fresh
                if key.fileobj is rank.line:
                    *requests, received[:] = received.split(b"\n")
                    for request in requests:
                        directory.answer(rank, request.decode(errors="replace"))
                if not fresh:
                    selector.unregister(key.fileobj)
                    if key.fileobj is rank.outcome:
                        _conclude(rank, bytes(received))


def _conclude(rank: _Rank, outcome: bytes) -> None:
    status = os.waitstatus_to_exitcode(os.waitpid(rank.process, 0)[1])
    rank.reaped = True
    if status < 0 or not outcome:
        how = f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
        cause = f" ({signal.strsignal(-status)})" if status < 0 else ""
        raise RunError("K7350", f"rank {rank.number} {how}{cause}, so the job was stopped")
    if (error := pickle.loads(outcome)) is not None:
        raise error


def _end(ranks: list[_Rank]) -> None:
    living = [rank for rank in ranks if not rank.reaped]
    for rank in living:
        os.kill(rank.process, signal.SIGSTOP)
    for rank in living:
        unlink_segments(rank.process)
        os.kill(rank.process, signal.SIGKILL)
    for rank in living:
        os.waitpid(rank.process, 0)
    for rank in ranks:
        rank.line.close()
        rank.outcome.close()


class _Directory:
    """The server's side of PMI-1: a table of addresses, and a barrier."""

    def __init__(self, ranks: list[_Rank]) -> None:
        self._ranks = ranks
        self._arrived = 0
        self._table = {"PMI_process_mapping": f"(vector,(0,1,{len(ranks)}))"}
        self._fixed = {
            "init": "response_to_init pmi_version=1 pmi_subversion=1 rc=0",
            "get_maxes": "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
            "get_appnum": "appnum appnum=0",
            "get_universe_size": f"universe_size size={len(ranks)}",
            # MPICH names its shared memory after this, so two jobs must not have the same.
            "get_my_kvsname": f"my_kvsname kvsname=kina_{os.urandom(8).hex()}",
            "finalize": "finalize_ack",
        }

    def answer(self, rank: _Rank, request: str) -> None:
        match dict(word.partition("=")[::2] for word in request.split()):
            case {"cmd": "barrier_in"}:
                self._arrived += 1
                for each in self._ranks if self._arrived % len(self._ranks) == 0 else ():
                    self._send(each, "barrier_out")
            case {"cmd": "put", "key": key, "value": value}:
                self._table[key] = value
                self._send(rank, "put_result rc=0")
            case {"cmd": "get", "key": key}:
                found = f"rc=0 value={self._table[key]}" if key in self._table else "rc=-1 msg=unknown"
                self._send(rank, f"get_result {found}")
            case {"cmd": command} if command in self._fixed:
                self._send(rank, self._fixed[command])
            case _:
                raise RunError(
                    "K7350", f"MPI gave up on rank {rank.number} ({request}), so the job was stopped"
                )

    def _send(self, rank: _Rank, answer: str) -> None:
        # If the rank has died, its outcome will say so.
        with suppress(OSError):
            rank.line.sendall(f"cmd={answer}\n".encode())
