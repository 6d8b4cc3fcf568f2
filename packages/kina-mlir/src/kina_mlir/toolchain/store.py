"""Directories in the user's cache, each named by a hash of what it is made from and filled once.

The checkout's launchers use this too, before anything is installed: it needs Python 3.10 and no library.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

MARK = ".complete"


class SetupError(Exception):
    """Something that the user must put right; the message says what."""


def platform_is_pinned() -> bool:
    """Whether the conda locks, which are for linux-64, run here."""
    return (
        sys.platform == "linux"
        and os.uname().machine == "x86_64"
        and "CS_GNU_LIBC_VERSION" in os.confstr_names
        and "musl" not in getattr(sys.implementation, "_multiarch", "")
    )


def digest(inputs: Iterable[Path | str]) -> str:
    """Of the contents of files, and of facts about the machine."""
    whole = hashlib.sha256()
    for item in inputs:
        whole.update(hashlib.sha256(item.read_bytes() if isinstance(item, Path) else item.encode()).digest())
    return whole.hexdigest()[:12]


def entry(name: str, inputs: Iterable[Path | str]) -> Path:
    """Where the thing made from `inputs` lives."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not cache.is_absolute():
        cache = Path.home() / ".cache"
    return cache / "kina-tools" / f"{name}-{digest(inputs)}"


def provide(
    directory: Path, doing: str, fill: Callable[[], None], intact: Callable[[], bool] = lambda: True
) -> Path:
    """Calls `fill` to make `directory`, unless a call before this one finished it and it is still `intact`.

    A conda prefix cannot be moved, so the directory is filled in place and marked at the end. What an
    interrupted run left has no mark, and is removed.
    """
    import fcntl  # Not at the top, so that Windows gets as far as being told that it has no toolchain.

    mark = directory / MARK
    if mark.exists() and intact():
        return directory
    directory.parent.mkdir(parents=True, exist_ok=True)
    with directory.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another process that is {doing}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        # If we are killed, an installer that outlives us must keep the next run out until it ends.
        os.set_inheritable(lock.fileno(), True)
        if not (mark.exists() and intact()):
            say(doing)
            mark.unlink(missing_ok=True)
            if directory.exists():
                shutil.rmtree(directory)
            directory.mkdir()
            fill()
            mark.touch()
            shutil.rmtree(downloads(directory), ignore_errors=True)
    return directory


def downloads(directory: Path) -> Path:
    """Where `fill` may keep what it fetches. This outlives an interruption, and goes when all is done.

    It is not conda's shared cache: a prefix's files are hard links to it, so damage would reach both.
    """
    return directory.with_suffix(".downloads")


def conda(arguments: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> str:
    """Runs conda.py, which needs py-rattler, and returns its output."""
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("conda.py"), *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        errors="replace",
        close_fds=False,
    )
    if result.returncode:
        reason = result.stdout.strip() or f"the conda client ended with status {result.returncode}"
        raise SetupError(f"fetching from conda-forge failed: {reason}")
    return result.stdout


def say(message: str) -> None:
    print(f"setup: {message}", file=sys.stderr, flush=True)
