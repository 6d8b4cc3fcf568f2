"""Arithmetic in a loop nest. A plain number takes the type of what it meets, or is an i64."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import TypeAlias

from kina_types.core import ops
from kina_types.core.nests import Compute, Expr, Immediate, SetFunction
from kina_types.core.types import DType

Term: TypeAlias = Expr | int

_TESTS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def term(value: Term, dtype: DType = DType.I64) -> Expr:
    return value if isinstance(value, Expr) else Immediate(dtype, value)


def compute(function: ops.Elementwise | SetFunction, *operands: Term) -> Expr:
    """Any function but `cast`."""
    typed = operands[1:] if function == "select" else operands
    dtype = next((x.dtype for x in typed if isinstance(x, Expr)), DType.I64)
    result = DType.BOOL if function in _TESTS else dtype
    return Compute(result, function, tuple(term(x, dtype) for x in operands))


def cast(value: Expr, dtype: DType) -> Expr:
    return value if value.dtype is dtype else Compute(dtype, "cast", (value,))


def _is(value: Term, number: int) -> bool:
    return (value.value if isinstance(value, Immediate) else value) == number


def add(left: Term, right: Term) -> Expr:
    """Of positions, as are the next five."""
    return term(right) if _is(left, 0) else term(left) if _is(right, 0) else compute("add", left, right)


def subtract(left: Term, right: Term) -> Expr:
    return term(left) if _is(right, 0) else compute("subtract", left, right)


def multiply(left: Term, right: Term) -> Expr:
    if _is(left, 0) or _is(right, 1):
        return term(left)
    return term(right) if _is(right, 0) or _is(left, 1) else compute("multiply", left, right)


def divide(left: Term, right: Term) -> Expr:
    return term(left) if _is(right, 1) else compute("floor_divide", left, right)


def row_major(point: Sequence[Expr], extents: Sequence[Expr]) -> Expr:
    offset = term(0)
    for coordinate, extent in zip(point, extents, strict=True):
        offset = add(multiply(offset, extent), coordinate)
    return offset


def unravel(offset: Expr, extents: Sequence[Expr]) -> list[Expr]:
    point: list[Expr] = []
    for extent in reversed(extents[1:]):
        point.insert(0, compute("remainder", offset, extent))
        offset = divide(offset, extent)
    return [offset, *point][: len(extents)]


def clamp(value: Term, least: Term, most: Term) -> Expr:
    return compute("maximum", compute("minimum", value, most), least)


def every(conditions: Sequence[Expr]) -> Expr:
    return reduce(lambda a, b: compute("and", a, b), conditions) if conditions else term(True, DType.BOOL)


def no_later(left: Sequence[Expr], right: Sequence[Expr]) -> Expr:
    """Whether `left <= right`, as tuples."""
    result = compute("less_equal", left[-1], right[-1])
    for a, b in zip(left[-2::-1], right[-2::-1], strict=True):
        result = compute("or", compute("less", a, b), compute("and", compute("equal", a, b), result))
    return result
