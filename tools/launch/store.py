"""Directories in the user's cache, each named by a hash of what it is made from and filled once."""

import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).parents[2]

Command = Sequence[str | Path]


class SetupError(Exception):
    """Something that the user must put right; the message says what."""


def entry(name: str, inputs: Iterable[Path | str]) -> Path:
    """Where the thing made from `inputs` (files, or facts about the machine) lives."""
    digest = hashlib.sha256()
    for item in inputs:
        digest.update(hashlib.sha256(item.read_bytes() if isinstance(item, Path) else item.encode()).digest())
    cache = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not cache.is_absolute():
        cache = Path.home() / ".cache"
    return cache / "kina-tools" / f"{name}-{digest.hexdigest()[:12]}"


def provide(directory: Path, doing: str, fill: Callable[[], None]) -> Path:
    """Calls `fill` to make `directory`, unless a call before this one finished it.

    A conda prefix cannot be moved, so the directory is filled in place and marked at the end. What an
    interrupted run left has no mark, and is removed.
    """
    mark = directory / ".complete"
    if mark.exists():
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
        if not mark.exists():
            say(doing)
            if directory.exists():
                shutil.rmtree(directory)
            directory.mkdir()
            fill()
            mark.touch()
    return directory


def run(command: Command, environment: Mapping[str, str] | None = None) -> str:
    """Runs one step of a setup and returns its output. Its errors are shown only if it fails."""
    import subprocess  # Not at the top: a launch that finds everything in place should be quick.

    result = subprocess.run(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        close_fds=False,
    )
    if result.returncode:
        raise SetupError(
            f"this command failed: {' '.join(map(str, command))}\n{(result.stdout + result.stderr).strip()}"
        )
    return result.stdout


def say(message: str) -> None:
    print(f"setup: {message}", file=sys.stderr, flush=True)


def launch(main: Callable[[], None]) -> NoReturn:
    """Runs a tool, turning the failures that a user can cause into messages."""
    try:
        main()
    except (SetupError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)
