"""The modules of `std`, which ship with this package. Each is parsed once in a process."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from kina_syntax import Source, ast, parse

_DIRECTORY = Path(__file__).parents[1] / "std"


@cache
def names() -> tuple[str, ...]:
    return tuple(sorted(f"std.{path.stem}" for path in _DIRECTORY.glob("*.kina")))


@cache
def module(name: str) -> ast.Module:
    """The tree of one of `names()`."""
    file = f"{name.removeprefix('std.')}.kina"
    return parse(Source(f"std/{file}", (_DIRECTORY / file).read_text(encoding="utf-8")))[0]


def path(source: Source) -> Path | None:
    """The file of a source that is std's."""
    is_own = source.name.startswith("std/") and f"std.{Path(source.name).stem}" in names()
    return _DIRECTORY.parent / source.name if is_own else None


def module_declaring(name: str) -> str | None:
    for candidate in () if name.startswith("_") else names():
        declarations = module(candidate).declarations
        operations = (
            inner for each in declarations if isinstance(each, ast.Effect) for inner in each.operations
        )
        if any(isinstance(each, ast.Named) and each.name == name for each in (*declarations, *operations)):
            return candidate
    return None
