"""Rewrites a tensor operation for known ranks: the one axis of a pack becomes as many as it has."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from kina_ad.residual import constant
from kina_smt import Dim
from kina_types.core import ops
from kina_types.core.annotations import substituted
from kina_types.core.ir import Statement, Value
from kina_types.core.substitute import Substitution
from kina_types.core.types import Pack, TensorType


def expand(statement: Statement, substitution: Substitution, results: Sequence[Value]) -> ops.Op:
    """The flat operation for a statement whose flat results are given."""

    def axes_of(value: Value) -> list[range]:
        """For each axis of a value in typed core, its axes in flat core."""
        assert isinstance(value.type, TensorType)
        ranks = (
            len(substitution.shape((axis,))) if isinstance(axis, Pack) else 1 for axis in value.type.shape
        )
        return [range(*ends) for ends in pairwise(accumulate(ranks, initial=0))]

    def first(axes: Iterable[int]) -> tuple[int, ...]:
        groups = axes_of(statement.operands[0])
        return tuple(flat for axis in axes for flat in groups[axis])

    def follow(axes: Iterable[int | None], target: Value) -> tuple[int | None, ...]:
        groups = axes_of(target)
        return tuple(flat for axis in axes for flat in ((None,) if axis is None else groups[axis]))

    def repeat(dims: Sequence[Dim]) -> tuple[Dim, ...]:
        groups = axes_of(statement.operands[0])
        return tuple(substitution.dim(dim) for dim, group in zip(dims, groups, strict=True) for _ in group)

    match op := statement.op:
        case ops.Constant(values):
            assert isinstance(results[0].type, TensorType)
            return constant(values, results[0].type.dtype)
        case ops.Reduce():
            return replace(op, axes=first(op.axes))
        case ops.Contract():
            groups = [*axes_of(statement.operands[0]), *axes_of(statement.operands[1])]
            ranks = dict(zip((*op.left, *op.right), map(len, groups), strict=True))
            starts = dict(zip(ranks, accumulate(ranks.values(), initial=0), strict=False))
            left, right, result = (
                tuple(starts[label] + place for label in labels for place in range(ranks[label]))
                for labels in (op.left, op.right, op.result)
            )
            return ops.Contract(left, right, result)
        case ops.Transpose(permutation):
            return ops.Transpose(first(permutation))
        case ops.Broadcast() | ops.Gather():
            return replace(op, axes=follow(op.axes, statement.results[0]))
        case ops.Scatter():
            return replace(op, axes=follow(op.axes, statement.operands[1]))
        case ops.Slice() | ops.Update():
            return replace(op, starts=repeat(op.starts), steps=repeat(op.steps))
        case ops.Concat() | ops.Cumulate() | ops.Sort():
            return replace(op, axis=first([op.axis])[0])
        case ops.Windows(axis, stride):
            return ops.Windows(first([axis])[0], substitution.dim(stride))
        case ops.Pick(position):
            return ops.Pick(substitution.dim(position))
        case ops.Size(dim):
            return ops.Size(substitution.dim(dim))
        case _ if isinstance(op, ops.Refinement):
            return substituted(op, substitution)
        case _:
            return op
