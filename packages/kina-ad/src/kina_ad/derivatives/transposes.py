"""The transpose of each linear operation: what a cotangent `t` of its result gives the operand at `place`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kina_ad.derivatives.cotangents import Gathered, Sliced, Sparse, Windowed, inverse_of
from kina_ad.derivatives.terms import ONE, ZERO, Term
from kina_types.core import ops
from kina_types.core.substitute import size
from kina_types.core.types import DType, Index


def _broadcast(op: ops.Broadcast, t: Term, operands: Sequence[Term], place: int) -> Term:
    return t.reduce("sum", [axis for axis in range(len(t.shape)) if axis not in op.axes]).reshape(
        operands[0].shape
    )


def _concat(op: ops.Concat, t: Term, operands: Sequence[Term], place: int) -> Term:
    start = sum((each.shape[op.axis] for each in operands[:place]), ZERO)
    return t.slice(op.axis, start, operands[place].shape[op.axis])


def _pick(op: ops.Pick, t: Term, operands: Sequence[Term], place: int) -> Term:
    distance = t.writer.emit(ops.Size(op.position - place), [], DType.I64, ())
    return distance.apply("equal", 0).broadcast((), t.shape).select(t, 0)


def _update(op: ops.Update, t: Term, operands: Sequence[Term], place: int) -> Term:
    if place == 0:
        return t.through(op, t.shape, t.writer.zeros(operands[1].value))
    return t.through(ops.Slice(op.starts, op.steps), operands[1].shape)


def _scatter(op: ops.Scatter, t: Term, operands: Sequence[Term], place: int) -> Term:
    _, updates, *indices = operands
    if place == 0:
        return t if op.combine == "add" else t.through(op, t.shape, t.writer.zeros(updates.value), *indices)
    read = t.through(ops.Gather(op.axes), updates.shape, *indices)
    if op.combine == "add" or all(axis in op.axes or n == ONE for axis, n in enumerate(updates.shape)):
        return read
    return _survivors(op, t, indices).select(read, 0)


def _survivors(op: ops.Scatter, base: Term, indices: Sequence[Term]) -> Term:
    """Which writes are the last to their place. Sorting finds them without a tensor the size of the base."""
    writer, shape = base.writer, indices[0].shape
    supply = iter(indices)
    places = writer.full(0, DType.I64, shape)
    for axis, extent in zip(op.axes, base.shape, strict=True):
        position = next(supply) if axis is None else writer.iota(shape[axis]).broadcast([axis], shape)
        places = places * writer.emit(ops.Size(extent), [], DType.I64, ()).broadcast((), shape) + position
    count = size(shape)
    places = places.reshape([count])
    order = writer.emit(ops.Sort(0, False), [places], Index(count), [count])
    ascending = places.through(ops.Gather((None,)), [count], order)
    padded = ascending.through(ops.Concat(0), [count + 1], writer.full(-1, DType.I64, [ONE]))
    last = ascending.apply("not_equal", padded.slice(0, ONE, count))
    return last.through(ops.Scatter((None,), "replace"), [count], last, order).reshape(shape)


TRANSPOSES: Mapping[type, Callable[[Any, Term, Sequence[Term], int], Term | Sparse]] = {
    ops.Tiled: lambda op, t, operands, place: t,
    ops.Reshape: lambda op, t, operands, place: t.reshape(operands[0].shape),
    ops.Transpose: lambda op, t, operands, place: t.transpose(inverse_of(op.permutation)),
    ops.Broadcast: _broadcast,
    ops.Slice: lambda op, t, operands, place: Sliced(op.starts, op.steps, t),
    ops.Concat: _concat,
    ops.Pick: _pick,
    ops.Update: _update,
    ops.Gather: lambda op, t, operands, place: Gathered(op.axes, tuple(operands[1:]), t),
    ops.Scatter: _scatter,
    ops.Windows: lambda op, t, operands, place: Windowed((op,), t),
    ops.Cumulate: lambda op, t, operands, place: t.flip(op.axis).through(op, t.shape).flip(op.axis),
}
