"""Text with places where it may break, and the choice of breaks that keeps its lines within a width."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf
from typing import TypeAlias

INDENT = 2


@dataclass(frozen=True, slots=True)
class Break:
    """`flat` while its group is on one line, and otherwise `broken`. Without a `flat` it always breaks."""

    flat: str | None
    broken: str = "\n"


class Remark(str):
    """A comment. It ends its line, and its length never wraps the code before it."""


@dataclass(frozen=True, slots=True)
class Run:
    """Parts in a row. `width` is theirs on one line, or infinite if they cannot be.

    The breaks directly in a group are taken together, if it does not fit. It then becomes `hugging`
    instead, if the first line of that fits.
    """

    parts: tuple[Text, ...]
    width: float
    indent: int = 0
    is_group: bool = False
    hugging: Text | None = None


Text: TypeAlias = str | Break | Run
_Pending: TypeAlias = list[tuple[Text, int]]

SPACE, NOTHING, NEWLINE = Break(" "), Break(""), Break(None)


def width(text: Text) -> float:
    if isinstance(text, Remark):
        return inf
    if isinstance(text, Break):
        return inf if text.flat is None else len(text.flat)
    return len(text) if isinstance(text, str) else text.width


def row(*parts: Text) -> Run:
    return Run(parts, sum(map(width, parts)))


def indented(*parts: Text) -> Run:
    return Run(parts, sum(map(width, parts)), INDENT)


def group(*parts: Text, hugging: Text | None = None) -> Run:
    return Run(parts, sum(map(width, parts)), 0, True, hugging)


def flat(text: Text) -> str:
    """On one line. Its width must be finite."""
    if isinstance(text, Break):
        return text.flat or ""
    return text if isinstance(text, str) else "".join(map(flat, text.parts))


def wrap(text: Text, columns: int) -> str:
    written: list[str] = []
    column = 0
    pending: _Pending = [(text, 0)]
    while pending:
        part, indent = pending.pop()
        if isinstance(part, Break):
            part = part.broken
            if part.endswith("\n"):
                written.append(part + " " * indent)
                column = indent
                continue
        if isinstance(part, str):
            written.append(part)
            column += len(part)
        elif part.is_group and _fits(pending, columns - column - part.width):
            pending.append((flat(part), indent))
        elif part.hugging and _fits([*pending, (part.hugging, indent)], columns - column):
            pending.append((part.hugging, indent))
        else:
            pending += ((each, indent + part.indent) for each in reversed(part.parts))
    return "".join(written)


def _fits(pending: _Pending, room: float) -> bool:
    """Whether there is room for what is pending, up to the first place where it may break."""
    for text, _ in reversed(pending):
        parts = [text]
        while parts and room >= 0:
            part = parts.pop()
            if isinstance(part, Run):
                parts += reversed(part.parts)
            elif isinstance(part, Remark) or (isinstance(part, Break) and "\n" in part.broken):
                return True
            else:
                room -= len(part if isinstance(part, str) else part.broken)
        if room < 0:
            break
    return room >= 0
