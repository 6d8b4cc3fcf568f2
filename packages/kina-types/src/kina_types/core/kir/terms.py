"""Reads the small forms of `.kir`: names, numbers, dimensions, facts, element types and refinements."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar, cast, get_args

from kina_smt import And, Compare, Dim, Fact, Not, Or, TooComplexError
from kina_syntax import Span
from kina_syntax.sexpr import List, SExpr, String, Symbol
from kina_types.core.kir.grammar import ATOMS, INTEGER, NOTHING
from kina_types.core.ops import Number
from kina_types.core.refinements import Format, Layout, Level, LevelKind, Structure
from kina_types.core.types import DType, Element, ElementVariable, Index, Pack

T = TypeVar("T")

_FLOAT = re.compile(r"-?(inf|[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?)|nan")
_FOLDS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_MAX_DIGITS = 400


@dataclass
class Malformed(Exception):
    title: str
    span: Span
    code: str = "K1920"
    help: str | None = None


def expected(what: str, form: SExpr) -> Malformed:
    return Malformed(f"expected {what}", form.span)


def split(form: SExpr) -> tuple[str | None, Sequence[SExpr]]:
    """The leading symbol of a list, and the rest of it."""
    match form:
        case List([Symbol(head), *rest]):
            return head, rest
        case _:
            return None, ()


def each(read: Callable[[SExpr], T], form: SExpr) -> tuple[T, ...]:
    if not isinstance(form, List):
        raise expected("a list", form)
    return tuple(map(read, form.items))


def optional(read: Callable[[SExpr], T], form: SExpr) -> T | None:
    return None if form == Symbol(NOTHING) else read(form)


def word(choices: Collection[str], form: SExpr) -> str:
    if not isinstance(form, Symbol) or form.text not in choices:
        raise expected(f"one of: {' '.join(choices)}", form)
    return form.text


def flag(form: SExpr) -> bool:
    return word(("true", "false"), form) == "true"


def text(form: SExpr) -> str:
    if not isinstance(form, String):
        raise expected("a string", form)
    return form.value


def name(form: SExpr) -> str:
    if isinstance(form, List) or _is_integer(form):
        raise expected("a name", form)
    return form.text if isinstance(form, Symbol) else form.value


def integer(form: SExpr) -> int:
    if not isinstance(form, Symbol) or not _is_integer(form):
        raise expected("an integer", form)
    if len(form.text) > _MAX_DIGITS:
        raise Malformed("this number is too long", form.span)
    return int(form.text)


def number(form: SExpr) -> Number:
    match form:
        case Symbol("true" | "false"):
            return flag(form)
        case Symbol(digits) if _FLOAT.fullmatch(digits):
            return integer(form) if _is_integer(form) else float(digits)
        case _:
            raise expected("a number, true or false", form)


def dim(form: SExpr) -> Dim:
    try:
        match split(form):
            case _ if not isinstance(form, List):
                return Dim.of(integer(form)) if _is_integer(form) else Dim.var(name(form))
            case str(head), [_, _, *_] as operands if head in _FOLDS:
                return reduce(_FOLDS[head], map(dim, operands))
            case str(head), [left, right] if head in ATOMS:
                return ATOMS[head].build(dim(left), dim(right))
            case _:
                raise expected("a dimension, such as 3, N or (+ N 1)", form)
    except TooComplexError as error:
        raise Malformed(str(error), form.span) from None


def axis(form: SExpr) -> Dim | Pack:
    match split(form):
        case "pack", [pack]:
            return Pack(name(pack))
        case _:
            return dim(form)


def fact(form: SExpr) -> Fact:
    match split(form):
        case ("==" | "!=" | "<" | "<=" | ">" | ">=") as comparison, [left, right]:
            return Compare(comparison, dim(left), dim(right))
        case "and", parts:
            return And(tuple(map(fact, parts)))
        case "or", parts:
            return Or(tuple(map(fact, parts)))
        case "not", [inner]:
            return Not(fact(inner))
        case _:
            raise expected("a fact, such as (<= N M)", form)


def element(form: SExpr) -> Element:
    match split(form):
        case "index", [bound]:
            return Index(dim(bound))
        case "float" | "wide" as head, [variable]:
            return ElementVariable(name(variable), wide=head == "wide")
        case _ if isinstance(form, Symbol) and form.text in (dtype.value for dtype in DType):
            return DType(form.text)
        case _:
            raise expected("an element type, such as f32, (index N) or (float T)", form)


def layout(form: SExpr) -> Layout:
    match split(form):
        case "layout", [splits, partial]:
            return Layout(each(lambda axes: each(dim, axes), splits), each(dim, partial))
        case _:
            raise expected("(layout ((AXIS ...) ...) (AXIS ...))", form)


def format_(form: SExpr) -> Format:
    match split(form):
        case "format", [label, *levels]:
            return Format(text(label), tuple(map(_level, levels)))
        case _:
            raise expected('(format "NAME" LEVEL ...)', form)


def _level(form: SExpr) -> Level:
    match form:
        case List([kind, held, *blocked]):
            level = (cast("LevelKind", word(get_args(LevelKind), kind)), integer(held))
            match blocked:
                case []:
                    return Level(*level)
                case [Symbol("outer" | "inner" as part), block]:
                    return Level(*level, "outer" if part == "outer" else "inner", integer(block))
    raise expected("a level, such as (dense 0) or (compressed 1 outer 4)", form)


def structure(form: SExpr) -> Structure:
    match split(form):
        case "structure", [label, indices, where]:
            return Structure(text(label), each(name, indices), fact(where))
        case "structure", [label, indices, where, List([most, group])]:
            return Structure(text(label), each(name, indices), fact(where), (integer(most), integer(group)))
        case _:
            raise expected('(structure "NAME" (INDEX ...) FACT)', form)


def _is_integer(form: SExpr) -> bool:
    return isinstance(form, Symbol) and INTEGER.fullmatch(form.text) is not None
