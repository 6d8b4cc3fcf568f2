"""Room on Python's stack for walking the deepest form that can be read."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["deep_stack"]

_EXTRA_FRAMES = 6000
_lock = threading.Lock()
_users = 0


@contextmanager
def deep_stack() -> Iterator[None]:
    """Raises the recursion limit while any thread is inside. It also serves as a decorator."""
    _count(1)
    try:
        yield
    finally:
        _count(-1)


def _count(change: int) -> None:
    global _users
    with _lock:
        if 0 in (_users, _users + change):
            sys.setrecursionlimit(sys.getrecursionlimit() + change * _EXTRA_FRAMES)
        _users += change
