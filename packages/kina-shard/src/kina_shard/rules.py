"""The index notation of each operation, from which its layouts follow. `specs/sharding.md` has the rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from kina_shard.context import Context
from kina_shard.layouts import summable
from kina_types.core import ops
from kina_types.core.substitute import size
from kina_types.core.types import TensorType

# For each axis of a tensor its label, or None if it cannot be split.
Labels: TypeAlias = tuple[int | None, ...]
Types: TypeAlias = Sequence[TensorType]


@dataclass(frozen=True, slots=True)
class Notation:
    """A mesh axis may cut one label. A result that lacks that label is then a partial sum.

    Each of `linear` is a set of operands that may be partial sums together, and the results then are too.
    `addends` are the operands that are terms of the result, and so are partial whenever it is.
    A label in `settled` gives no partial sum: the operation itself runs that collective, on its first result.
    """

    operands: tuple[Labels, ...]
    results: tuple[Labels, ...]
    linear: tuple[tuple[int, ...], ...] = ()
    addends: tuple[int, ...] = ()
    settled: tuple[tuple[int, ops.Exchange], ...] = ()


_FIRST = ((0,),)
_LINEAR: Mapping[str, tuple[tuple[int, ...], ...]] = {
    "add": ((0, 1),),
    "subtract": ((0, 1),),
    "negate": _FIRST,
    "multiply": ((0,), (1,)),
    "divide": _FIRST,
    "select": ((1, 2),),
}


def labels(type_: TensorType, *without: int) -> Labels:
    return tuple([None if axis in without else axis for axis in range(len(type_.shape))])


def held(type_: TensorType, partial: bool) -> Notation:
    """Of a value that no operation makes: a parameter, a result, or what a loop carries."""
    return Notation((), (labels(type_),), ((),) if partial and summable(type_) else ())


def _alike(shared: Labels, operands: Types, linear: tuple[tuple[int, ...], ...] = ()) -> Notation:
    return Notation((shared,) * len(operands), (shared,), linear)


def _all(operands: Types) -> tuple[tuple[int, ...], ...]:
    return (tuple(range(len(operands))),)


def whole(_: object, operands: Types, results: Types, __: Context) -> Notation:
    """L-Whole."""
    unsplit = [(None,) * len(type_.shape) for type_ in (*operands, *results)]
    return Notation(tuple(unsplit[: len(operands)]), tuple(unsplit[len(operands) :]))


def _elementwise(_: object, operands: Types, results: Types, __: Context) -> Notation:
    """L-Iota, L-AsIndex and L-Blank."""
    return _alike(labels(results[0]), operands)


def _map(op: ops.Map, operands: Types, results: Types, _: Context) -> Notation:
    """L-Map."""
    among_floats = op.function == "cast" and operands[0].dtype.is_float and results[0].dtype.is_float
    return _alike(labels(results[0]), operands, _FIRST if among_floats else _LINEAR.get(op.function, ()))


def _same(_: object, operands: Types, results: Types, __: Context) -> Notation:
    """L-Pick, and L-Placed without a layout."""
    return _alike(labels(results[0]), operands, _all(operands))


def _reduce(op: ops.Reduce, operands: Types, _: Types, __: Context) -> Notation:
    """L-Reduce."""
    kept = labels(operands[0], *op.axes)
    result = kept if op.keepdims else tuple(label for label in kept if label is not None)
    if op.kind == "sum":
        return Notation((labels(operands[0]),), (result,), _FIRST)
    return Notation(
        (labels(operands[0]),), (result,), settled=tuple((axis, "all_reduce") for axis in op.axes)
    )


def _contract(op: ops.Contract, _: Types, __: Types, ___: Context) -> Notation:
    """L-Contract."""
    return Notation((op.left, op.right), (op.result,), ((0,), (1,)))


def _reshape(_: ops.Reshape, operands: Types, results: Types, context: Context) -> Notation:
    """L-Reshape: two axes have the same blocks if as many elements come before each."""
    before, after = operands[0].dims, results[0].dims
    linked: dict[int, int] = {}
    for source, extent in enumerate(before):
        for target in range(max(linked, default=-1) + 1, len(after)):
            if 1 in (extent.constant, after[target].constant):
                continue
            if context.equal(size(before[:source]), size(after[:target])):
                linked[target] = source
                break
    operand = tuple(axis if axis in linked.values() else None for axis in range(len(before)))
    return Notation((operand,), (tuple(map(linked.get, range(len(after)))),), _FIRST)


def _transpose(op: ops.Transpose, operands: Types, _: Types, __: Context) -> Notation:
    """L-Transpose."""
    return Notation((labels(operands[0]),), (op.permutation,), _FIRST)


def _broadcast(op: ops.Broadcast, _: Types, results: Types, __: Context) -> Notation:
    """L-Broadcast."""
    return Notation((op.axes,), (labels(results[0]),), _FIRST)


def _part(op: ops.Slice | ops.Update, operands: Types, results: Types, context: Context) -> Notation:
    """L-Slice and L-Update: only an axis that is taken whole."""
    part = results[0] if isinstance(op, ops.Slice) else operands[1]
    touched = [
        axis
        for axis, (start, step) in enumerate(zip(op.starts, op.steps, strict=True))
        if (start.constant, step.constant) != (0, 1)
        or not context.equal(part.dims[axis], operands[0].dims[axis])
    ]
    return _alike(labels(part, *touched), operands, _all(operands))


def _along(op: ops.Concat | ops.Cumulate | ops.Sort, operands: Types, results: Types, _: Context) -> Notation:
    """L-Concat, L-Cumulate and L-Sort."""
    return _alike(labels(results[0], op.axis), operands, () if isinstance(op, ops.Sort) else _all(operands))


def _windows(op: ops.Windows, operands: Types, _: Types, __: Context) -> Notation:
    """L-Windows."""
    others = labels(operands[0], op.axis)
    return Notation((others,), ((*others, None),), _FIRST)


def _table(axes: Sequence[int | None], looked: TensorType, split: bool) -> Labels:
    """An axis that is looked up has a label of its own, if it may be `split`."""
    rank = len(looked.shape)
    return tuple(
        axis if axis is not None else rank + place if split else None for place, axis in enumerate(axes)
    )


def _gather(op: ops.Gather, operands: Types, results: Types, _: Context) -> Notation:
    """L-Gather."""
    each = labels(results[0])
    table = _table(op.axes, results[0], summable(results[0]))
    return Notation((table, *[each] * (len(operands) - 1)), (each,), _FIRST)


def _scatter(op: ops.Scatter, operands: Types, _: Types, __: Context) -> Notation:
    """L-Scatter. Which of two replacements wins depends on their order, so those stay on one device."""
    adds, updates = op.combine == "add", operands[1]
    each = labels(updates) if adds else tuple(axis if axis in op.axes else None for axis in labels(updates))
    base = _table(op.axes, updates, adds)
    return Notation((base, *[each] * (len(operands) - 1)), (base,), ((0, 1),), addends=(0,))


def _stored(op: ops.Stored | ops.Convert, operands: Types, results: Types, _: Context) -> Notation:
    """L-Stored: each device stores its own block, unless that would cut through the blocks of the format."""
    blocked = [level.axis for level in (op.format.levels if op.format else ()) if level.part != "whole"]
    return _alike(labels(results[0], *blocked), operands)


def _structured(op: ops.Structured | ops.Keep, operands: Types, results: Types, _: Context) -> Notation:
    """L-Structured: the last axes are those whose positions the structure speaks of."""
    rank = len(results[0].shape)
    return _alike(labels(results[0], *range(rank - len(op.structure.indices), rank)), operands)


def _grouped(op: ops.Grouped, operands: Types, results: Types, _: Context) -> Notation:
    """L-Grouped: the axes of the assignment, and then the groups. `experts.py` has the rest."""
    rows = labels(operands[0])

    def shared(type_: TensorType, share: ops.Share) -> Labels:
        leading = {"row": rows, "group": (len(rows),), "total": ()}[share]
        return (*leading, *[None] * (len(type_.shape) - len(leading)))

    return Notation((rows, *map(shared, operands[1:], op.takes)), tuple(map(shared, results, op.gives)))


RULES: Mapping[type, Callable[[Any, Types, Types, Context], Notation]] = {
    ops.Constant: whole,
    ops.Iota: _elementwise,
    ops.Blank: _elementwise,
    ops.Map: _map,
    ops.Reduce: _reduce,
    ops.Contract: _contract,
    ops.Reshape: _reshape,
    ops.Tiled: _reshape,
    ops.Transpose: _transpose,
    ops.Broadcast: _broadcast,
    ops.Slice: _part,
    ops.Update: _part,
    ops.Concat: _along,
    ops.Cumulate: _along,
    ops.Sort: _along,
    ops.Gather: _gather,
    ops.Scatter: _scatter,
    ops.Windows: _windows,
    ops.Positions: whole,
    ops.Pick: _same,
    ops.Size: whole,
    ops.Measure: whole,
    ops.AsIndex: _elementwise,
    ops.Require: whole,
    ops.Print: whole,
    ops.Placed: _same,
    ops.Stored: _stored,
    ops.Convert: _stored,
    ops.Structured: _structured,
    ops.Keep: _structured,
    ops.Grouped: _grouped,
}

# The operations whose layouts are those of other values. `graph.py` has their rules.
JOINING = (ops.If, ops.For, ops.Parallel, ops.While, ops.Call, ops.Like)
