"""Lets a long call be stopped on a thread that gets no signals, such as that of a simulated device."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_check: ContextVar[Callable[[], None] | None] = ContextVar("check", default=None)


@contextmanager
def watched(check: Callable[[], None]) -> Iterator[None]:
    """The calls that this thread makes inside run `check` now and then, and stop with what it raises."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def look() -> bool:
    """The extension calls this during a long call. False says that nothing could ever stop it."""
    if check := _check.get():
        check()
    return check is not None or threading.current_thread() is threading.main_thread()
