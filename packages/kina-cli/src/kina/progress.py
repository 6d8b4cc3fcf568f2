"""Says on a terminal what a command is doing, once it has taken long enough for anyone to wonder."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE, _REFRESH = 0.5, 0.1
_CLEAR = "\r\x1b[K"


class _Line:
    """One line of standard error, which shows the innermost of `activities` and how long they have run."""

    def __init__(self) -> None:
        self.activities: list[str] = []
        self.done = threading.Event()
        self.lock = threading.Lock()
        self._start = 0.0
        self._is_shown = False

    def enter(self, activity: str) -> None:
        with self.lock:
            if not self.activities:
                self._start = time.monotonic()
            self.activities.append(activity)

    def leave(self) -> None:
        with self.lock:
            self.activities.pop()
            if self._is_shown and not self.activities:
                self._is_shown = False
                print(_CLEAR, end="", file=sys.stderr, flush=True)

    def refresh(self) -> None:
        while not self.done.wait(_REFRESH):
            with self.lock:
                if self.activities and (seconds := time.monotonic() - self._start) >= _PATIENCE:
                    self._is_shown = True
                    # A line that wraps could not be erased.
                    text = f"{self.activities[-1]} ({seconds:.0f} s)"[: _columns() - 1]
                    print(_CLEAR, text, sep="", end="", file=sys.stderr, flush=True)


_lines: list[_Line] = []


def _columns() -> int:
    return os.get_terminal_size(sys.stderr.fileno()).columns or 80


def is_terminal() -> bool:
    """Whether standard error understands colour and cursor movement."""
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


@contextmanager
def shown() -> Iterator[None]:
    """Only commands turn it on: a Python program's standard error is its own."""
    if not is_terminal():
        yield
        return
    _lines.append(line := _Line())
    threading.Thread(target=line.refresh, daemon=True).start()
    try:
        yield
    finally:
        _lines.pop().done.set()


@contextmanager
def doing(activity: str) -> Iterator[None]:
    """Marks work that prints nothing itself."""
    if not _lines:
        yield
        return
    (line := _lines[-1]).enter(activity)
    try:
        yield
    finally:
        line.leave()
