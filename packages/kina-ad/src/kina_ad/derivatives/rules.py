"""The derivative of each tensor operation, written once for both modes.

An elementwise function scales each element by itself, so one rule serves tangents and cotangents. A linear
operation is its own derivative, and needs only its transpose. A contraction is linear in each operand.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from math import pi, sqrt
from typing import TypeAlias

from kina_ad.derivatives import refinements
from kina_ad.derivatives.cotangents import Sparse
from kina_ad.derivatives.terms import ONE, Term, Writer, put, tensor_type
from kina_ad.derivatives.transposes import TRANSPOSES
from kina_ad.marks import Guarded
from kina_smt import Dim
from kina_types.core import ops
from kina_types.core.ir import Statement
from kina_types.core.types import DType

# Given `t`, the result `y` and the operands: `t` times the derivative by one operand, or None for zero.
Partial: TypeAlias = Callable[..., Term | None]


def _shared(t: Term, wins: Term, ties: Term) -> Term:
    return wins.select(t, ties.select(t * 0.5, 0))


def _by_base(t: Term, y: Term, a: Term, b: Term) -> Term | None:
    match b.literal:
        case None:
            return t.times(b.times(a.apply("power", b - 1)))
        case 0:
            return None
        case 1:
            return t
        case exponent:
            return t.times((a if exponent == 2 else a.apply("power", exponent - 1)) * exponent)


PARTIALS: Mapping[ops.Elementwise, tuple[Partial | None, ...]] = {
    "add": (lambda t, y, a, b: t, lambda t, y, a, b: t),
    "subtract": (lambda t, y, a, b: t, lambda t, y, a, b: -t),
    "multiply": (lambda t, y, a, b: t.times(b), lambda t, y, a, b: t.times(a)),
    "divide": (lambda t, y, a, b: t.times(1 / b), lambda t, y, a, b: t.times(y * (-1 / b))),
    "remainder": (lambda t, y, a, b: t, lambda t, y, a, b: -t.times(a.apply("floor_divide", b))),
    "power": (_by_base, lambda t, y, a, b: t.times(y * a.equals(0).select(1, a).apply("log"))),
    "maximum": (
        lambda t, y, a, b: _shared(t, a > b, a.equals(b)),
        lambda t, y, a, b: _shared(t, a < b, a.equals(b)),
    ),
    "minimum": (
        lambda t, y, a, b: _shared(t, a < b, a.equals(b)),
        lambda t, y, a, b: _shared(t, a > b, a.equals(b)),
    ),
    "negate": (lambda t, y, x: -t,),
    "abs": (lambda t, y, x: (x > 0).select(t, (x < 0).select(-t, 0)),),
    "exp": (lambda t, y, x: t.times(y),),
    "log": (lambda t, y, x: t.times(1 / x),),
    "log1p": (lambda t, y, x: t.times(1 / (x + 1)),),
    "expm1": (lambda t, y, x: t.times(y + 1),),
    "sqrt": (lambda t, y, x: t.times(0.5 / y),),
    "rsqrt": (lambda t, y, x: t.times(y * y * y * -0.5),),
    "tanh": (lambda t, y, x: t.times(1 - y * y),),
    "erf": (lambda t, y, x: t.times((-x * x).apply("exp") * (2 / sqrt(pi))),),
    "sin": (lambda t, y, x: t.times(x.apply("cos")),),
    "cos": (lambda t, y, x: t.times(-x.apply("sin")),),
    "select": (None, lambda t, y, c, a, b: c.select(t, 0), lambda t, y, c, a, b: c.select(0, t)),
    "cast": (lambda t, y, x: t,),
}

# The functions from floats to floats whose derivative is zero wherever there is one.
STEPS: frozenset[ops.Elementwise] = frozenset(["floor", "floor_divide"])


def _extreme(t: Term, x: Term, op: ops.Reduce) -> Term:
    """Ties share equally. Clean-up reuses the forward result where it was found from this very `x`."""
    best = x.equals(x.reduce(op.kind, op.axes).stretch(op.axes, x.shape))
    # Half precision cannot count far.
    ties = best.cast(DType.F64 if x.dtype is DType.F64 else DType.F32).reduce("sum", op.axes)
    return best.select(t.times((1 / ties).cast(x.dtype).stretch(op.axes, x.shape)), 0)


def _product(t: Term, x: Term, op: ops.Reduce) -> Term:
    """The product of the other elements, found without dividing, so zeros are no special case."""
    for place, axis in enumerate(op.axes):
        done = op.axes[:place]
        rest = x.reduce("prod", done)
        others = _product_before(rest, axis) * _product_before(rest.flip(axis), axis).flip(axis)
        t = t.times(others.stretch(done, x.shape))
    return t


def _product_before(x: Term, axis: int) -> Term:
    def step(index: Dim, products: Term, running: Term) -> list[Term]:
        return [products.update(axis, index, running), running * x.slice(axis, index, ONE)]

    start = [x.writer.zeros(x.value), x.writer.full(1, x.dtype, put(x.shape, axis, ONE))]
    return x.writer.loop(x.shape[axis], start, step)[0]


# Any other reduction is, to first order, a weighted sum. Each rule weighs a `t` of the operand's shape.
WEIGHTS: Mapping[ops.Reduction, Callable[[Term, Term, ops.Reduce], Term]] = {
    "sum": lambda t, x, op: t,
    "prod": _product,
    "max": _extreme,
    "min": _extreme,
}


def _partial(statement: Statement, op: ops.Map, place: int, t: Term) -> Term | None:
    y, *operands = map(t.writer.term, (*statement.results, *statement.operands))
    if isinstance(op, Guarded):
        # The guard keeps a zero from meeting an infinity, and is not a branch to differentiate.
        return t.times(operands[1 - place], either=op.either or place == 1)
    rule = PARTIALS[op.function][place]
    return rule and rule(t, y, *operands)


def tangent(writer: Writer, statement: Statement, tangents: Sequence[Term | None]) -> Term | None:
    """The tangent of a statement's result, from those of its operands, of which None is zero."""
    op, operands = statement.op, list(map(writer.term, statement.operands))
    result = tensor_type(statement.results[0])
    given = [(place, t) for place, t in enumerate(tangents) if t is not None]

    def again(*replaced: tuple[int, Term]) -> Term:
        changed = dict(replaced)
        return writer.emit(
            op, [changed.get(*each) for each in enumerate(operands)], result.dtype, result.dims
        )

    match op:
        case ops.Map("select"):
            then, otherwise = (0 if t is None else t for t in tangents[1:])
            return operands[0].select(then, otherwise)
        case ops.Map():
            terms = [term for place, t in given if (term := _partial(statement, op, place, t))]
            return reduce(Term.__add__, terms).cast(result.dtype) if terms else None
        case ops.Reduce():
            return WEIGHTS[op.kind](given[0][1], operands[0], op).through(
                replace(op, kind="sum"), result.dims
            )
        case ops.Contract():
            return reduce(Term.__add__, map(again, given))
        case _ if isinstance(op, ops.Refinement):
            return tangents[0] and refinements.tangent(statement, tangents[0])
        case _:
            floats = (place for place, each in enumerate(operands) if each.dtype.is_float)
            return again(*((n, tangents[n] or writer.zeros(operands[n].value)) for n in floats))


def cotangent(statement: Statement, place: int, t: Term) -> Term | Sparse | None:
    """What the cotangent `t` of a statement's result adds to that of one of its operands."""
    operands = list(map(t.writer.term, statement.operands))
    x = operands[place]
    match op := statement.op:
        case ops.Map():
            term = _partial(statement, op, place, t)
            return term and term.cast(x.dtype)
        case ops.Reduce(kind, axes, keepdims):
            kept = [axis for axis in range(len(x.shape)) if axis not in axes]
            return WEIGHTS[kind](t.stretch(axes, x.shape) if keepdims else t.broadcast(kept, x.shape), x, op)
        case ops.Contract(left, right, result) if place == 0:
            return t.through(ops.Contract(result, right, left), x.shape, operands[1])
        case ops.Contract(left, right, result):
            return operands[0].through(ops.Contract(left, result, right), x.shape, t)
        case _ if isinstance(op, ops.Refinement):
            return None if place else refinements.cotangent(statement, t)
        case _:
            return TRANSPOSES[type(op)](op, t, operands, place)
