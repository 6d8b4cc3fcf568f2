"""Z-Move: slices, reshapes, joins and broadcasts of sparse tensors, which move entries and add none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from kina_smt import Dim
from kina_sparse.stored.assembly import Entries, listed, require_narrow, stored_as
from kina_sparse.stored.building import Emitter, Nest, tensor, vector
from kina_sparse.stored.patterns import Pattern, Sparse, everywhere, unnamed
from kina_sparse.stored.sampling import is_squeeze, within
from kina_sparse.stored.terms import add, cast, row_major, unravel
from kina_types.core import ops
from kina_types.core.ir import Value
from kina_types.core.nests import Expr
from kina_types.core.refinements import Level
from kina_types.core.types import TensorType


def _renumbered(
    emitter: Emitter,
    entries: Entries,
    shape: Sequence[Dim],
    order: Sequence[Level],
    move: Callable[[Nest, list[Expr]], Sequence[Expr]],
) -> Entries:
    def coordinate(axis: int, nest: Nest, entry: Expr) -> Expr:
        return cast(move(nest, entries.point(nest, entry))[axis], emitter.index)

    columns = tuple(emitter.tabulate(entries.count, partial(coordinate, axis)) for axis in range(len(shape)))
    return Entries(tuple(shape), columns, entries.payloads, tuple(order))


def uncut_axes(op: ops.Slice | ops.Update, old: Sequence[Dim], new: Sequence[Dim]) -> list[int]:
    """Those that a slice between two shapes takes whole."""
    cuts = enumerate(zip(op.starts, op.steps, strict=True))
    return [axis for axis, cut in cuts if cut == (Dim.of(0), Dim.of(1)) and old[axis] == new[axis]]


def takes_entries_whole(pattern: Pattern, op: ops.Slice | ops.Update, shape: Sequence[Dim]) -> bool:
    """Whether a slice between the pattern's shape and another cuts only axes that a broadcast added."""
    return len({*pattern.added_axes, *uncut_axes(op, pattern.shape, shape)}) == len(shape)


def along_added(
    emitter: Emitter, op: ops.Slice | ops.Update, operands: Sequence[Sparse], result: Pattern
) -> Sparse:
    """Such a slice is the same slice of the values, as a dense tensor with a block for each entry."""
    axes = result.added_axes

    def blocks(pattern: Pattern) -> tuple[Dim, ...]:
        return (pattern.positions(pattern.depth), *(pattern.shape[axis] for axis in axes))

    starts, steps = (Dim.of(0), *(op.starts[n] for n in axes)), (Dim.of(1), *(op.steps[n] for n in axes))
    values = [emitter.reshape(each.values, blocks(each.pattern)) for each in operands]
    moved = emitter.emit(type(op)(starts, steps), values, TensorType(operands[0].dtype, blocks(result)))
    return Sparse(result, emitter.reshape(moved, [result.count]))


def sliced(emitter: Emitter, sparse: Sparse, op: ops.Slice, shape: Sequence[Dim]) -> Sparse:
    if takes_entries_whole(sparse.pattern, op, shape):
        return along_added(emitter, op, [sparse], sparse.pattern.resized(shape))
    entries = listed(emitter, sparse.pattern, sparse.values)

    def inside(nest: Nest, entry: Expr) -> Expr:
        return within(nest, entries.point(nest, entry), op.starts, op.steps, shape)[0]

    kept = entries.at(emitter, emitter.positions(emitter.tabulate(entries.count, inside))[0])
    ordered = all(step.natural for step in op.steps) and all(x.part == "whole" for x in entries.order)
    kept = _renumbered(
        emitter,
        kept,
        shape,
        entries.order if ordered else (),
        lambda nest, point: within(nest, point, op.starts, op.steps, shape)[1],
    )
    return stored_as(emitter, kept, sparse.pattern.format, sparse.pattern.chosen)


def joined(emitter: Emitter, parts: Sequence[Sparse], axis: int, shape: Sequence[Dim]) -> Sparse:
    require_narrow(emitter, [shape[axis]])

    def shifted(start: Dim, nest: Nest, point: list[Expr]) -> list[Expr]:
        return [add(x, nest.size(start)) if n == axis else x for n, x in enumerate(point)]

    lists, start = [], Dim.of(0)
    for part in parts:
        entries = listed(emitter, part.pattern, part.values)
        lists.append(_renumbered(emitter, entries, shape, (), partial(shifted, start)))
        start += part.pattern.shape[axis]
    count = sum((entries.count for entries in lists), Dim.of(0))

    def end_to_end(*columns: Value) -> Value:
        return emitter.emit(ops.Concat(0), columns, vector(tensor(columns[0]).dtype, count))

    *coordinates, values = map(end_to_end, *((*each.coordinates, *each.payloads) for each in lists))
    format_ = parts[0].pattern.format
    chosen = any(part.pattern.chosen or part.pattern.format != format_ for part in parts)
    return stored_as(emitter, Entries(tuple(shape), tuple(coordinates), (values,), ()), format_, chosen)


def reshaped(emitter: Emitter, sparse: Sparse, shape: Sequence[Dim]) -> Sparse:
    """To a rank of at least one."""
    old = sparse.pattern
    if tuple(shape) == old.shape:
        return sparse
    units = [level for level in old.levels if old.shape[level.axis].constant == 1]
    if is_squeeze(old.shape, shape) and all(level == Level("dense", level.axis) for level in units):
        real = (axis for axis, extent in enumerate(shape) if extent.constant != 1)
        axes = [None if extent.constant == 1 else next(real) for extent in old.shape]
        return replace(sparse, pattern=old.widened(axes, shape))
    require_narrow(emitter, shape)
    row_by_row = [replace(level, kind="dense") for level in old.levels] == list(everywhere(old.shape).levels)
    entries = _renumbered(
        emitter,
        listed(emitter, old, sparse.values),
        shape,
        everywhere(shape).levels if row_by_row else (),
        lambda nest, point: unravel(row_major(point, nest.sizes(old.shape)), nest.sizes(shape)),
    )
    fibres = unnamed([Level("compressed", axis) for axis in range(len(shape))])
    return stored_as(emitter, entries, old.format if len(shape) == len(old.shape) else fibres, chosen=True)


def stretched(emitter: Emitter, sparse: Sparse, axes: Sequence[int | None], shape: Sequence[Dim]) -> Sparse:
    """At least one axis is kept. Each entry becomes a dense block."""
    kept = [axis for axis in axes if axis is not None]
    sparse = reshaped(emitter, sparse, [shape[axis] for axis in kept])
    pattern = sparse.pattern.widened(kept, shape)
    block = [extent for axis, extent in enumerate(shape) if axis not in kept]
    copies = TensorType(sparse.dtype, (sparse.pattern.count, *block))
    return Sparse(
        pattern, emitter.reshape(emitter.emit(ops.Broadcast((0,)), [sparse.values], copies), [pattern.count])
    )
