"""What layouts, formats and structures do to derivatives.

An annotation is a check, not a projection: it says nothing of the directions in which its operand may move,
so it passes derivatives on as they are. Only `Keep` and `Like` zero any entry, and each is its own transpose.
"""

from __future__ import annotations

from collections.abc import Sequence

from kina_ad.derivatives.terms import Term
from kina_types.core import ops
from kina_types.core.ir import Statement
from kina_types.core.refinements import Layout, Structure


def tangent(statement: Statement, t: Term) -> Term:
    """D-Refinement, forward."""
    match statement.op:
        case ops.Placed(layout):
            return t.through(ops.Placed(layout), t.shape)
        case ops.Convert(None):
            return t.through(statement.op, t.shape)
        case _:
            return _projected(statement, t)


def cotangent(statement: Statement, t: Term) -> Term:
    """D-Refinement, reverse. Each term of a partial sum has the cotangent of the whole."""
    source = t.writer.definitions.get(statement.operands[0])
    match statement.op:
        # What was gathered on purpose has a cotangent that is better scattered as it is reduced.
        case ops.Placed(Layout(splits)) if not source or source.op != ops.Placed(None):
            return t.through(ops.Placed(Layout(splits)), t.shape)
        case _:
            return _projected(statement, t)


def _projected(statement: Statement, t: Term) -> Term:
    match statement.op:
        case ops.Keep(structure):
            return _within(structure, t, t.writer.term(statement.results[0]))
        case ops.Like():
            return t.through(statement.op, t.shape, t.writer.term(statement.operands[1]))
        case _:
            return t


def _within(structure: Structure, t: Term, x: Term) -> Term:
    """`t` where a tensor `x` of this structure may be non-zero. Under `nm` that is where it is."""
    return t.through(ops.Keep(structure), t.shape) if structure.most is None else x.equals(0).select(0, t)


def like(gradient: Term, x: Term, declared: Sequence[Structure]) -> Term:
    """D-Like: a gradient by `x` has the type of `x`."""
    for structure in declared:
        gradient = _within(structure, gradient, x)
    return gradient.through(ops.Like(), gradient.shape, x)
