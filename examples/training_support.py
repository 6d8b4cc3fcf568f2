"""What the training examples share: a progress display, and checks of their options."""

import argparse
import math
import shutil
import sys
import time
from pathlib import Path
from typing import Self

_BAR = 20


class Progress:
    """A bar that redraws itself on a terminal. Anywhere else, a plain line for each tenth of the work."""

    def __init__(self, unit: str, total: int) -> None:
        self._unit, self._total, self._done = unit, total, 0
        self._start = time.monotonic()
        self._redraws = sys.stderr.isatty()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._redraws and self._done:
            print(file=sys.stderr)

    def show(self, done: int, loss: float) -> None:
        before, self._done, total = self._done, done, self._total
        line = f"{self._unit} {done:>{len(str(total))}}/{total}  loss {loss:.4f}"
        line += f"  {time.monotonic() - self._start:.0f} s"
        if self._redraws:
            line = f"[{'#' * (_BAR * done // total):<{_BAR}}] {line}"
            width = shutil.get_terminal_size().columns - 1
            print(f"\r{line[:width]:<{width}}", end="", file=sys.stderr, flush=True)
        elif before == 0 or 10 * done // total > 10 * before // total:
            print(line, file=sys.stderr, flush=True)
        if not math.isfinite(loss):
            sys.exit("error: the loss is no longer finite; try a smaller --rate")


def positive(word: str) -> float:
    if not 0 < float(word) < math.inf:
        raise argparse.ArgumentTypeError(f"{word} is not a positive number")
    return float(word)


def destination(word: str) -> Path:
    """Checked before training, so that no work is lost."""
    path = Path(word)
    if path.suffix != ".safetensors" or path.is_dir():
        raise argparse.ArgumentTypeError(f"{word} is not the name of a .safetensors file")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no directory {path.parent}")
    return path
