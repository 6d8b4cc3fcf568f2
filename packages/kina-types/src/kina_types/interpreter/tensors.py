"""The meaning of each operation that makes one tensor from others. No operand is ever written to."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kina_types.core import ops
from kina_types.core.types import DType
from kina_types.interpreter.elements import Array, apply, cast, constant, storage, widen
from kina_types.interpreter.masks import keep


def compute(
    op: ops.Op, operands: Sequence[Array], dims: Mapping[str, int], shape: tuple[int, ...], dtype: DType
) -> Array:
    """The result of `op`, whose type gives `shape` and `dtype`.

    It may reuse an array that only `operands` holds.
    """
    match op:
        case ops.Constant(values):
            return constant(values, dtype).reshape(shape)
        case ops.Blank():
            return np.zeros(shape, storage(dtype))
        case ops.Iota():
            return np.arange(shape[0], dtype=np.int64)
        case ops.Map(function):
            return apply(function, operands, dtype)
        case ops.Reduce():
            return cast(np.asarray(_reduce(op, widen(operands[0]))), dtype)
        case ops.Contract():
            return cast(_contract(op, widen(operands[0]), widen(operands[1])), dtype)
        case ops.Reshape():
            return operands[0].reshape(shape)
        case ops.Transpose(permutation):
            return operands[0].transpose(permutation)
        case ops.Broadcast(axes):
            kept = [extent if axis in axes else 1 for axis, extent in enumerate(shape)]
            return np.broadcast_to(operands[0].reshape(kept), shape)
        case ops.Slice():
            whole = operands[0]
            part = np.asarray(whole[_region(op, dims, shape)])
            # While a view of it lives, the whole cannot be written in place.
            return part.copy() if whole.flags.owndata and 2 * part.size <= whole.size else part
        case ops.Concat(axis):
            return np.concatenate(operands, axis)
        case ops.Update():
            result, part = _writable(operands), operands[1]
            result[_region(op, dims, part.shape)] = part
            return result
        case ops.Gather(axes):
            return np.asarray(operands[0][_positions(axes, operands[1:], shape)])
        case ops.Scatter():
            return _scatter(op, _writable(operands), operands[1], operands[2:])
        case ops.Windows(axis, stride):
            if 0 in shape:
                return np.empty(shape, storage(dtype))
            every = sliding_window_view(operands[0], shape[-1], axis)
            return every[(slice(None),) * axis + (_stepping(0, stride.evaluate(dims), shape[axis]),)]
        case ops.Cumulate(axis):
            wide = widen(operands[0])
            return cast(np.cumsum(wide, axis, wide.dtype), dtype)
        case ops.Sort():
            return _sort(op, widen(operands[0]))
        case ops.Placed() | ops.Stored() | ops.Convert() | ops.Structured() | ops.Like():
            return operands[0]
        case ops.Keep(structure):
            return keep(structure, operands[0], dims)
        case ops.Size(dim):
            return np.array(dim.evaluate(dims), np.int64)
        case _:
            raise TypeError(f"{type(op).__name__} is not an operation of flat core")


def _writable(operands: Sequence[Array]) -> Array:
    """The first operand itself if nothing but `operands` refers to it, views included, or else a copy."""
    lone = [object()]
    is_shared = sys.getrefcount(operands[0]) > sys.getrefcount(lone[0])
    flags = operands[0].flags
    return operands[0] if not is_shared and flags.owndata and flags.carray else operands[0].copy()


def _reduce(op: ops.Reduce, array: Array) -> Any:
    match op.kind:
        case "sum" | "prod":
            # NumPy adds pairwise, and so accurately, only along contiguous memory.
            kept = [axis for axis in range(array.ndim) if axis not in op.axes]
            ordered = array.transpose(*kept, *op.axes).copy()
            total = np.sum if op.kind == "sum" else np.prod
            result = total(ordered, tuple(range(len(kept), array.ndim)), array.dtype)
            return np.expand_dims(result, op.axes) if op.keepdims else result
        case "max":
            least = -math.inf if array.dtype.kind == "f" else np.iinfo(array.dtype).min
            return np.max(array, op.axes, keepdims=op.keepdims, initial=least)
        case "min":
            greatest = math.inf if array.dtype.kind == "f" else np.iinfo(array.dtype).max
            return np.min(array, op.axes, keepdims=op.keepdims, initial=greatest)
        case "any":
            return np.any(array, op.axes, keepdims=op.keepdims)
        case "all":
            return np.all(array, op.axes, keepdims=op.keepdims)
        case "argmax":
            return np.argmax(array, op.axes[0], keepdims=op.keepdims)
        case "argmin":
            return np.argmin(array, op.axes[0], keepdims=op.keepdims)


def _contract(op: ops.Contract, left: Array, right: Array) -> Array:
    """Every contraction is one batch of matrix products, once its axes are grouped."""
    extents = dict(zip((*op.left, *op.right), (*left.shape, *right.shape), strict=True))
    batch = [label for label in op.result if label in op.left and label in op.right]
    rows = [label for label in op.left if label not in op.right]
    columns = [label for label in op.right if label not in op.left]
    summed = [label for label in op.left if label not in op.result]

    def grouped(array: Array, labels: tuple[int, ...], *groups: list[int]) -> Array:
        ordered = array.transpose([labels.index(label) for group in groups for label in group])
        return ordered.reshape([math.prod(extents[label] for label in group) for group in groups])

    product: Array = grouped(left, op.left, batch, rows, summed) @ grouped(
        right, op.right, batch, summed, columns
    )
    order = batch + rows + columns
    return product.reshape([extents[label] for label in order]).transpose([*map(order.index, op.result)])


def _stepping(start: int, step: int, count: int) -> slice:
    assert not count or min(start, start + (count - 1) * step) >= 0, "NumPy would count from the end"
    stop = start + count * step
    return slice(start, stop if stop >= 0 else None, step) if count else slice(0)


def _region(op: ops.Slice | ops.Update, dims: Mapping[str, int], shape: tuple[int, ...]) -> tuple[Any, ...]:
    axes = zip(op.starts, op.steps, shape, strict=True)
    return (
        *(_stepping(start.evaluate(dims), step.evaluate(dims), count) for start, step, count in axes),
        ...,
    )


def _positions(
    axes: tuple[int | None, ...], indices: Sequence[Array], shape: tuple[int, ...]
) -> tuple[Array, ...]:
    """For each axis of a table, the position on it of each element of a `Gather` of that shape."""
    remaining = iter(indices)
    grid = np.indices(shape, sparse=True)
    return tuple(next(remaining) if axis is None else np.broadcast_to(grid[axis], shape) for axis in axes)


def _scatter(op: ops.Scatter, base: Array, updates: Array, indices: Sequence[Array]) -> Array:
    """Writes into `base`, which is in row-major order."""
    result = base.reshape(-1)
    if updates.size:
        places = np.ravel_multi_index(_positions(op.axes, indices, updates.shape), base.shape).ravel()
        if op.combine == "add":
            np.add.at(result, places, updates.ravel())
        else:
            # NumPy does not promise which of two writes to one place wins.
            distinct, last = np.unique(places[::-1], return_index=True)
            result[distinct] = updates.ravel()[::-1][last]
    return base


def _sort(op: ops.Sort, array: Array) -> Array:
    if not op.descending:
        return np.argsort(array, op.axis, kind="stable").astype(np.int64, copy=False)
    # Reversing twice keeps ties in their order, which negation could not do for NaN or the least integer.
    backwards = np.argsort(np.flip(array, op.axis), op.axis, kind="stable").astype(np.int64, copy=False)
    return np.asarray(array.shape[op.axis] - 1 - np.flip(backwards, op.axis))
