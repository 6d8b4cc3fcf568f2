"""The operations that only relate whole axes to each other, each written with a label for every axis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from kina_hw.plan.steps import shape
from kina_types.core import ir, ops

# None marks an axis of size 1 that is related to no other.
Labels: TypeAlias = tuple[int | None, ...]


@dataclass(frozen=True, slots=True)
class Notation:
    operands: tuple[Labels, ...]
    result: Labels


def axis_of(label: int | None, labels: Labels) -> int | None:
    return labels.index(label) if label is not None and label in labels else None


def notation(statement: ir.Statement) -> Notation | None:
    if len(statement.results) != 1:
        return None
    axes = tuple(range(len(shape(statement.results[0]))))
    match statement.op:
        case ops.Map():
            return Notation((axes,) * len(statement.operands), axes)
        case ops.Transpose(permutation):
            return Notation((axes,), permutation)
        case ops.Broadcast(targets):
            return Notation((targets,), axes)
        case ops.Contract(left, right, result):
            return Notation((left, right), result)
        case ops.Reduce(_, reduced, keepdims):
            own = tuple(range(len(shape(statement.operands[0]))))
            return Notation(
                (own,), tuple(None if n in reduced else n for n in own if keepdims or n not in reduced)
            )
        case ops.Reshape():
            old, new = statement.operands[0], statement.results[0]
            before, after = ([n for n in shape(value) if n.constant != 1] for value in (old, new))
            return Notation((_without_ones(old),), _without_ones(new)) if before == after else None
        case _:
            return None


def _without_ones(value: ir.Value) -> Labels:
    numbers = iter(range(len(shape(value))))
    return tuple(None if extent.constant == 1 else next(numbers) for extent in shape(value))
