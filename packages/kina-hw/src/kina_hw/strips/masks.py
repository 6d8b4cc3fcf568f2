"""Finds the columns that a mask of indices hides from a whole strip of rows.

Supposing that one comparison of a row number with a column number comes out one way, the constant that it
selects is followed through the group. If every sum then gets zeros and every maximum `-inf`, those columns
can be left out. Values that are not constants are taken to be finite, so a hidden infinity or NaN has no
effect.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kina_hw.plan.steps import tensor
from kina_hw.strips.groups import Axes, Group, Member
from kina_hw.strips.notation import notation
from kina_smt import Dim
from kina_types.core import ir, ops
from kina_types.core.types import DType

_ROW, _COLUMN = Dim.var("$row"), Dim.var("$column")
_REACH = 12
# Each comparison as `sign * (left - right) + shift >= 0`.
_AT_LEAST_ZERO = {"greater_equal": (1, 0), "greater": (1, -1), "less_equal": (-1, 0), "less": (-1, -1)}
_NEUTRAL = {"sum": 0, "max": -math.inf, "min": math.inf, "any": 0, "all": 1, "prod": 1}

Definitions = Mapping[ir.Value, ir.Statement]


@dataclass(frozen=True, slots=True)
class Bound:
    """Only columns up to `row + offset` matter, or without `upper`, only those from it on."""

    upper: bool
    offset: Dim


def visible_bounds(group: Group, definitions: Definitions) -> list[Bound]:
    found = dict.fromkeys(x for wide in group.wide_inputs() for x in _comparisons(*wide, definitions))
    bounds = []
    for difference in found:
        for visible in (difference, -1 - difference):
            for sign in (1, -1):
                offset = visible * sign - _ROW + _COLUMN
                alone = offset.variables.isdisjoint(_ROW.variables | _COLUMN.variables)
                if alone and _Hidden(group, definitions, visible).changes_nothing():
                    bounds.append(Bound(sign > 0, offset))
    return bounds


def _member(value: ir.Value, axes: Axes, definitions: Definitions) -> Member | None:
    statement = definitions.get(value)
    written = notation(statement) if statement else None
    if not statement or not written or isinstance(statement.op, ops.Reduce | ops.Contract):
        return None
    return Member(statement, written, axes.labelled(written.result))


def _comparisons(value: ir.Value, axes: Axes, definitions: Definitions, reach: int = _REACH) -> Iterator[Dim]:
    member = _member(value, axes, definitions)
    if member and (difference := _difference(member, definitions)) is not None:
        yield difference
    elif member and reach:
        for operand, own in dict.fromkeys(member.operands):
            if own.wide:
                yield from _comparisons(operand, own, definitions, reach - 1)


def _difference(member: Member, definitions: Definitions) -> Dim | None:
    """For a comparison of indices, what is at least zero exactly where it holds."""
    op = member.statement.op
    if not isinstance(op, ops.Map) or op.function not in _AT_LEAST_ZERO:
        return None
    (left, right), (sign, shift) = (
        [_index(*x, definitions) for x in member.operands],
        _AT_LEAST_ZERO[op.function],
    )
    return None if left is None or right is None else (left - right) * sign + shift


def _index(value: ir.Value, axes: Axes, definitions: Definitions, reach: int = _REACH) -> Dim | None:
    """An i64 tensor as a sum of the row number, the column number and dimensions."""
    if value not in definitions or tensor(value).dtype is not DType.I64 or not reach:
        return None
    match definitions[value].op:
        case ops.Iota():
            return _ROW if axes.row == 0 else _COLUMN if axes.column == 0 else None
        case ops.Size(dim):
            return dim
        case ops.Constant((number,)):
            return Dim.of(int(number))
        case _:
            member = _member(value, axes, definitions)
    if member is None:
        return None
    match member.statement.op, [_index(*operand, definitions, reach - 1) for operand in member.operands]:
        case ops.Map("add"), [Dim() as left, Dim() as right]:
            return left + right
        case ops.Map("subtract"), [Dim() as left, Dim() as right]:
            return left - right
        case ((ops.Map("cast") | ops.Reshape() | ops.Broadcast() | ops.Transpose()), [same]):
            return same
        case _:
            return None


class _Hidden:
    """The constants that a group's values are known to be where `visible` is negative."""

    def __init__(self, group: Group, definitions: Definitions, visible: Dim) -> None:
        self.group, self.definitions, self.visible = group, definitions, visible
        self.known: dict[tuple[ir.Value, Axes], float | None] = {}

    def changes_nothing(self) -> bool:
        for member in self.group.members.values():
            op, operands = member.statement.op, [self._value(*x) for x in member.operands]
            if member.axes.wide or not any(axes.wide for _, axes in member.operands):
                self._value(member.value, member.axes)
            elif (_NEUTRAL.get(op.kind, math.nan) if isinstance(op, ops.Reduce) else 0) not in operands:
                return False
        return True

    def _value(self, value: ir.Value, axes: Axes, reach: int = _REACH) -> float | None:
        if (value, axes) not in self.known:
            self.known[value, axes] = self._compute(value, axes, reach) if reach else None
        return self.known[value, axes]

    def _compute(self, value: ir.Value, axes: Axes, reach: int) -> float | None:
        statement, member = self.definitions.get(value), _member(value, axes, self.definitions)
        if statement and isinstance(statement.op, ops.Constant) and len(statement.op.values) == 1:
            return statement.op.values[0]
        if member is None:
            return None
        if (difference := _difference(member, self.definitions)) is not None:
            return {self.visible: 0, -1 - self.visible: 1}.get(difference)
        operands, op = [self._value(*x, reach - 1) for x in member.operands], member.statement.op
        return _apply(op.function, operands, tensor(value).dtype) if isinstance(op, ops.Map) else operands[0]


def _apply(function: ops.Elementwise, operands: Sequence[float | None], dtype: DType) -> float | None:
    """Only results that no rounding touches."""
    match function, operands:
        case "select", [0 | 1 as condition, first, second]:
            return first if condition else second
        case "select", [_, first, second] if first == second:
            return first
        case "not", [0 | 1 as truth]:
            return 1 - truth
        case ("and", [0, _] | [_, 0]) | ("negate" | "cast" | "abs", [0]) | ("add" | "subtract", [0, 0]):
            return 0
        case ("or", [1, _] | [_, 1]) | ("cast", [1]):
            return 1
        case ("multiply", [0, other] | [other, 0]) | ("divide", [0, other]):
            return (
                0 if other is None or (math.isfinite(other) and (other or function == "multiply")) else None
            )
        case "exp", [exponent] if exponent == -math.inf:
            return 0
        case _:
            return -math.inf if dtype.is_float and _stays_lowest(function, operands) else None


def _stays_lowest(function: ops.Elementwise, operands: Sequence[float | None]) -> bool:
    first, *rest = (
        reversed(operands) if function in ("add", "multiply") and operands[0] != -math.inf else operands
    )
    finite = all(x is None or math.isfinite(x) for x in rest)
    moderate = all(x is not None and 1e-4 < x < 1e4 for x in rest)  # Positive and finite in every float type.
    keeps = (
        finite if function in ("add", "subtract") else moderate and function in ("multiply", "divide", "cast")
    )
    return first == -math.inf and keeps
