"""Checks the paths of a command line before any work, whose result would otherwise be lost."""

import os
from argparse import ArgumentTypeError
from pathlib import Path


def is_directory(path: str | Path) -> bool:
    """`Path.is_dir` raises for a name that is too long, or in a directory that may not be read."""
    return os.path.isdir(path)  # noqa: PTH112


def require_place(path: Path) -> None:
    """Refuses a path at which no file could be."""
    if not is_directory(path.parent):
        raise ArgumentTypeError(f"there is no directory `{path.parent}`")
    if is_directory(path):
        raise ArgumentTypeError(f"`{path}` is a directory")
