"""The rules for operations that have one result and no block."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from kina_ad.batching import axes
from kina_ad.batching.axes import ONE, ZERO, shifted
from kina_ad.batching.batch import Batch
from kina_ad.machine import Computation
from kina_ad.residual import Perform, emit
from kina_types.core import ops
from kina_types.core.ir import Statement, Value
from kina_types.core.types import DType, Index, TensorType


def _next(positions: tuple[int, ...]) -> tuple[int, ...]:
    return tuple([position + 1 for position in positions])


def _same(op: ops.Op) -> ops.Op:
    return op


def _next_axis(op: ops.Concat | ops.Windows | ops.Cumulate | ops.Sort) -> ops.Op:
    return replace(op, axis=op.axis + 1)


def _whole_first_axis(op: ops.Slice | ops.Update) -> ops.Op:
    return replace(op, starts=(ZERO, *op.starts), steps=(ONE, *op.steps))


def _following(op: ops.Broadcast | ops.Gather | ops.Scatter) -> ops.Op:
    return replace(op, axes=(0, *shifted(op.axes)))


def _whole_batch(op: ops.Placed) -> ops.Op:
    return ops.Placed(op.layout and replace(op.layout, splits=((), *op.layout.splits)))


# B-Shift: what each operation becomes once all its operands have the batch as their first axis.
SHIFTS: Mapping[type, Callable[[Any], ops.Op]] = {
    **dict.fromkeys((ops.Map, ops.Reshape, ops.AsIndex, ops.Pick), _same),
    **dict.fromkeys((ops.Concat, ops.Windows, ops.Cumulate, ops.Sort), _next_axis),
    **dict.fromkeys((ops.Slice, ops.Update), _whole_first_axis),
    **dict.fromkeys((ops.Broadcast, ops.Gather, ops.Scatter), _following),
    # With an axis for the examples, it is no longer the tile that was written.
    ops.Tiled: lambda _: ops.Reshape(),
    **dict.fromkeys((ops.Convert, ops.Structured, ops.Keep, ops.Like), _same),
    ops.Placed: _whole_batch,
    ops.Reduce: lambda op: replace(op, axes=_next(op.axes)),
    ops.Transpose: lambda op: ops.Transpose((0, *_next(op.permutation))),
}


def shift(batch: Batch, statement: Statement) -> Computation[None]:
    """B-Shift. A table that does not vary is read where it is."""
    op, span = batch.copier.op(statement.op), statement.span
    operands = list(batch.copier.use(statement.operands))
    if shared := isinstance(op, ops.Gather) and statement.operands[0] not in batch.variation:
        assert isinstance(op, ops.Gather)
        op = ops.Gather(shifted(op.axes))
    else:
        op = SHIFTS[ops.Map if isinstance(op, ops.Map) else type(op)](op)
    for place in range(shared, len(operands)):
        operands[place] = yield from batch.every(statement.operands[place], span)
    yield Perform(Statement(op, tuple(operands), batch.declare(statement.results), span))


def contract(batch: Batch, statement: Statement) -> Computation[None]:
    """B-Contract: one more label, on the result and the operands that vary."""
    op = statement.op
    assert isinstance(op, ops.Contract)
    left, right = ((0,) * (operand in batch.variation) for operand in statement.operands)
    wider = ops.Contract((*left, *_next(op.left)), (*right, *_next(op.right)), (0, *_next(op.result)))
    operands = batch.copier.use(statement.operands)
    yield Perform(Statement(wider, operands, batch.declare(statement.results), statement.span))


def size(batch: Batch, statement: Statement) -> Computation[None]:
    """B-Size."""
    assert isinstance(statement.op, ops.Size)
    (result,), span = statement.results, statement.span
    vector = yield from batch.vector(statement.op.dim, span)
    batch.copier.values[result] = yield from axes.narrow(vector, batch.one(result), span)


def lookup(batch: Batch, statement: Statement) -> Computation[None]:
    """B-Lookup: a `Slice` whose starts vary is a `Gather`, and such an `Update` is a `Scatter`."""
    op, span, whole = statement.op, statement.span, statement.operands[0]
    assert isinstance(op, ops.Slice | ops.Update)
    part = statement.results[0] if isinstance(op, ops.Slice) else statement.operands[1]
    outer, inner = batch.one(whole).dims, axes.batched(batch.one(part), batch.size)
    follows: list[int | None] = []
    indices = []
    for axis, (start, step, bound) in enumerate(zip(op.starts, op.steps, outer, strict=True), 1):
        if (start, step, inner.dims[axis]) == (ZERO, ONE, bound):
            follows.append(axis)
            continue
        grid = TensorType(DType.I64, (batch.size, extent := inner.dims[axis]))
        counts = yield from emit(ops.Iota(), [], TensorType(Index(extent), (extent,)), span)
        places = yield from axes.along(counts, 1, grid, span)
        if step != ONE:
            steps = yield from axes.along((yield from batch.vector(step, span)), 0, grid, span)
            places = yield from emit(ops.Map("multiply"), [places, steps], grid, span)
        starts = yield from axes.along((yield from batch.vector(start, span)), 0, grid, span)
        places = yield from emit(ops.Map("add"), [places, starts], grid, span)
        stretched = TensorType(Index(bound), inner.shape)
        places = yield from axes.narrow(places, stretched, span)
        indices.append((yield from emit(ops.Broadcast((0, axis)), [places], stretched, span)))
        follows.append(None)
    wider: ops.Op
    operands: tuple[Value, ...]
    if isinstance(op, ops.Slice):
        wider = ops.Gather((0,) * (whole in batch.variation) + tuple(follows))
        operands = batch.copier.use([whole])
    else:
        wider = ops.Scatter((0, *follows), "replace")
        operands = ((yield from batch.every(whole, span)), (yield from batch.every(part, span)))
    yield Perform(Statement(wider, (*operands, *indices), batch.declare(statement.results), span))
