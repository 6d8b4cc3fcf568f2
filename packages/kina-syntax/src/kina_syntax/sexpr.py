"""S-expressions with spans: the concrete syntax of `.kir`, which gives them their meaning.

A form is a symbol, a double-quoted string with JSON's escapes, or a list of forms in parentheses. A symbol
is any run of characters without space, parentheses, `"` or `;`, so numbers are symbols too. `;` starts a
comment.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import TypeAlias

from kina_syntax.diagnostic import Diagnostic
from kina_syntax.source import Source, Span
from kina_syntax.stack import deep_stack

__all__ = ["MAX_DEPTH", "List", "SExpr", "String", "Symbol", "is_symbol", "parse", "show"]

# A level of the surface language, which has 200, takes three in core.
MAX_DEPTH = 800

_NOWHERE = Span(Source("<generated>", ""), 0, 0)
_SYMBOL = re.compile(r'[^\s()";]+')
_TOKEN = re.compile(rf';[^\n]*|[()]|"(?:[^"\\\n]|\\.)*"?|{_SYMBOL.pattern}')


@dataclass(frozen=True, slots=True)
class Symbol:
    text: str
    span: Span = field(default=_NOWHERE, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class String:
    value: str
    span: Span = field(default=_NOWHERE, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class List:
    items: tuple[SExpr, ...]
    span: Span = field(default=_NOWHERE, compare=False, repr=False)


SExpr: TypeAlias = Symbol | String | List


def is_symbol(text: str) -> bool:
    """Whether `Symbol(text)` reads back as itself."""
    return _SYMBOL.fullmatch(text) is not None


def parse(source: Source) -> tuple[tuple[SExpr, ...], tuple[Diagnostic, ...]]:
    """The complete forms of a text, and its errors."""
    errors: list[Diagnostic] = []
    items: list[SExpr] = []
    outer: list[tuple[Span, list[SExpr]]] = []
    for token in _TOKEN.finditer(source.text):
        text, span = token[0], Span(source, *token.span())
        if text == "(":
            if len(outer) == MAX_DEPTH:
                title = f"lists are nested more than {MAX_DEPTH} deep"
                return tuple(outer[0][1]), (*errors, Diagnostic("error", "K1090", title, span))
            outer.append((span, items))
            items = []
        elif text == ")" and not outer:
            errors.append(Diagnostic("error", "K1050", "this `)` closes nothing", span))
        elif text == ")":
            opening, parent = outer.pop()
            parent.append(List(tuple(items), opening.to(span)))
            items = parent
        elif text[0] == '"':
            try:
                items.append(String(json.loads(text), span))
            except ValueError:
                title = "this string is not closed, or has an escape that JSON lacks"
                errors.append(Diagnostic("error", "K1030", title, span))
        elif text[0] != ";":
            items.append(Symbol(text, span))
    if outer:
        errors.append(Diagnostic("error", "K1050", "this `(` is never closed", outer[-1][0]))
        items = outer[0][1]
    return tuple(items), tuple(errors)


@deep_stack()
def show(form: SExpr, width: int = 110, indent: int = 0) -> str:
    """Text that reads back as `form`. A list that does not fit puts its items, after any leading
    symbols and strings, on lines of their own."""
    return _laid_out(form, width, indent)


def _laid_out(form: SExpr, width: int, indent: int) -> str:
    if not isinstance(form, List) or not form.items or _room_after(form, width - indent) >= 0:
        return _flat(form)
    head = 1
    while head < len(form.items) and not isinstance(form.items[head], List):
        head += 1
    lines = [" ".join(_laid_out(item, width, indent + 1) for item in form.items[:head])]
    lines += [" " * (indent + 2) + _laid_out(item, width, indent + 2) for item in form.items[head:]]
    return "(" + "\n".join(lines) + ")"


def _flat(form: SExpr) -> str:
    match form:
        case Symbol(text):
            return text
        case String(value):
            return json.dumps(value, ensure_ascii=False)
        case List(items):
            return "(" + " ".join(map(_flat, items)) + ")"


def _room_after(form: SExpr, room: int) -> int:
    """What is left of `room` after writing `form` on one line; it stops counting once that is negative."""
    if not isinstance(form, List):
        return room - len(_flat(form))
    room -= max(2, len(form.items) + 1)
    for item in form.items:
        if room < 0:
            break
        room = _room_after(item, room)
    return room
