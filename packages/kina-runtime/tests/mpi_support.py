"""Starts MPI jobs that stay on this machine, and looks at what they hold and leave behind."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def installed(name):
    """A file of the mpich wheel, which is beside the modules under Bazel and otherwise in the prefix."""
    return next(path for root in (*sys.path, sys.prefix) if (path := Path(root, name)).exists())


@contextmanager
def started(*words, ranks=None, env=(), **options):
    """Python in a session of its own, with `ranks` under the form of mpiexec that opens no port."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **dict(env)}
    if sys.platform == "linux":
        environment["MPI4PY_LIBMPI"] = str(installed("lib/libmpi.so.12"))
    command = [sys.executable, *map(str, words)]
    if ranks:
        command = [str(installed("bin/mpiexec.gforker")), "-n", str(ranks), *command]
        environment["UCX_TLS"] = "self,sm"
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipes, **options) as job:
        try:
            yield job
        finally:
            for process in members(job):
                with suppress(ProcessLookupError):
                    os.kill(process, 9)


def finished(*words, **options):
    """The exit status, the output and the errors."""
    with started(*words, **options) as job:
        out, errors = job.communicate(timeout=240)
        return job.returncode, out, errors


def members(job):
    """The live processes of the job's session."""
    found = []
    for process in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
        with suppress(OSError):
            if (
                os.getsid(process) == job.pid
                and Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
            ):
                found.append(process)
    return sorted(found)


def ends(job):
    """Whether every process of the job goes. The deadline is far above any real wait, for a busy machine."""
    deadline = time.monotonic() + 60
    while members(job) and time.monotonic() < deadline:
        time.sleep(0.02)
    return not members(job)


def sockets(job):
    links = [
        str(link.readlink()) for process in members(job) for link in Path(f"/proc/{process}/fd").iterdir()
    ]
    return {link[8:-1] for link in links if link.startswith("socket:[")}


def local_sockets(job):
    """Those of the job's sockets that are in the Unix domain and accept no connection."""
    rows = [line.split() for line in Path(f"/proc/{job.pid}/net/unix").read_text().splitlines()[1:]]
    return {row[6] for row in rows if not int(row[3], 16) & 0x10000} & sockets(job)


def segments(job):
    """The files in /dev/shm that the job has mapped, by the names that they have or had."""
    maps = "".join(Path(f"/proc/{process}/maps").read_text() for process in members(job))
    return {Path(word) for word in maps.split() if word.startswith("/dev/shm/")}
