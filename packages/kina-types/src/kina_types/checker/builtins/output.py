"""`print`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kina_smt import Dim
from kina_types.checker import conversion, indexing, shapes
from kina_types.checker.scope import Scope
from kina_types.checker.terms import UNIT, ListOf, Operand, Term, Text, TupleOf
from kina_types.core import ops
from kina_types.core.ir import Value
from kina_types.core.types import TupleType


def print_line(scope: Scope, *operands: Operand) -> Term:
    """T-Print: the operands on one line, with a space between each two."""
    pieces, tensors = [""], []
    for part in _separated(scope, operands, " "):
        if isinstance(part, str):
            pieces[-1] += part
        else:
            tensors.append(part)
            pieces.append("")
    scope.perform(ops.Print(tuple(pieces)), tensors)
    return UNIT


def _separated(scope: Scope, operands: Sequence[Operand], separator: str) -> Iterator[str | Value]:
    for position, operand in enumerate(operands):
        yield separator if position else ""
        match operand.term:
            case Text(text):
                yield text
            case ListOf():
                yield from ("[", *_separated(scope, shapes.items(operand), ", "), "]")
            case TupleOf():
                yield from ("(", *_separated(scope, shapes.items(operand), ", "), ")")
            case Value(_, TupleType(types)) as whole:
                members = (indexing.Member(Dim.of(place), type_) for place, type_ in enumerate(types))
                items = [operand.holding(indexing.read(scope, whole, member)) for member in members]
                yield from ("(", *_separated(scope, items, ", "), ")")
            case _:
                yield conversion.tensor(scope, operand, "print")
