"""What the example commands share: checks of their options, and a way to fail."""

import argparse
import os
import sys
from collections.abc import Callable

import kina


def run(main: Callable[[], None]) -> None:
    """A file that does not fit the model, or a model that does not fit in memory, is no cause for a
    traceback.
    """
    try:
        main()
    except (kina.ArgumentError, kina.DataError, kina.RunError) as error:
        sys.exit(f"error: {error.message}")
    except kina.CompileError as error:
        sys.exit(str(error))
    except BrokenPipeError:  # As after `| head`. Python would report it again when it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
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
