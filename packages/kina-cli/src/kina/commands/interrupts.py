"""Ends a command at Ctrl-C even inside native code that does not poll, such as one huge matrix product."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED = 130

# Long enough for code that does poll to unwind in the ordinary way.
_GRACE_SECONDS = 0.5


@contextmanager
def enforced() -> Iterator[None]:
    """For work that leaves nothing to clean up."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    done = threading.Event()

    def watch() -> None:
        with os.fdopen(reader, "rb", buffering=0) as signals:
            while number := signals.read(1):
                if number[0] == signal.SIGINT and not done.wait(_GRACE_SECONDS):
                    os._exit(INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()
    previous = signal.set_wakeup_fd(writer)
    try:
        yield
    finally:
        done.set()
        signal.set_wakeup_fd(previous)
        os.close(writer)
