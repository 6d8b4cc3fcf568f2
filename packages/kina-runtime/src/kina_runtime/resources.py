"""What compiled code uses of the machine."""

from __future__ import annotations

from dataclasses import dataclass

from kina_runtime import _native


@dataclass(frozen=True, slots=True)
class Memory:
    """Bytes of the runtime's heap: in use, the most that were in use at once, and free but kept for reuse."""

    live: int
    peak: int
    kept: int


def memory() -> Memory:
    return Memory(*_native.memory())


def trim() -> None:
    """Gives the kept memory back to the system, and starts the peak again from what is live."""
    _native.trim()


def thread_count() -> int:
    """How many threads share a parallel loop, the caller included."""
    return _native.thread_count()
