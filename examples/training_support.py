"""What the training examples share: a progress display, checks of their options, and a way to fail."""

import argparse
import math
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

import kina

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


def run(main: Callable[[], None]) -> None:
    """A file that does not fit the model, or a model that does not fit in memory, is no cause for a
    traceback.
    """
    try:
        main()
    except (kina.ArgumentError, kina.DataError, kina.RunError) as error:
        sys.exit(f"error: {error.message}")
    except KeyboardInterrupt:
        sys.exit(130)


def natural(word: str) -> int:
    if not word.isdecimal() or int(word) >= 2**31:
        raise argparse.ArgumentTypeError(f"{word} is not a whole number from 0 to {2**31 - 1}")
    return int(word)


def count(word: str) -> int:
    if natural(word) == 0:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(word)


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
