"""The typing rules of the operations that make one tensor from others."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from kina_smt import Compare, Dim
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.facts import at_least, in_range
from kina_types.core.substitute import size
from kina_types.core.types import DType, Index, Pack, Shape, TensorType
from kina_types.core.verify.elements import arithmetic, elementwise, literals
from kina_types.core.verify.scope import Rejected, Scope, count, need

Operands: TypeAlias = Sequence[TensorType]

_ZERO, _ONE = Dim.of(0), Dim.of(1)


def _constant(scope: Scope, op: ops.Constant, _: Operands, result: TensorType) -> None:
    literal = all(isinstance(axis, Dim) and axis.constant is not None for axis in result.shape)
    need(literal, f"the shape of a constant is literal, and {show(result.shape)} is not")
    count(op.values, size(result.shape).evaluate({}), "values")
    literals(scope, op.values, result.element)


def _iota(scope: Scope, _: ops.Iota, __: Operands, result: TensorType) -> None:
    length = extent_of(result.shape, 0)
    scope.subtype(TensorType(Index(length), (length,)), result)


def _blank(_: Scope, __: ops.Blank, ___: Operands, result: TensorType) -> None:
    need(not isinstance(result.element, Index), "an unspecified Index might be out of bounds")


def _map(scope: Scope, op: ops.Map, operands: Operands, result: TensorType) -> None:
    elementwise(scope, op.function, [operand.element for operand in operands], result.element)
    for operand in operands:
        scope.same_shape(operand.shape, result.shape)


def _reduce(scope: Scope, op: ops.Reduce, operands: Operands, result: TensorType) -> None:
    element, shape = operands[0].element, operands[0].shape
    _ascending(op.axes, shape)
    if op.kind in ("any", "all"):
        scope.subelement(element, DType.BOOL)
        scope.subelement(DType.BOOL, result.element)
    elif op.kind in ("argmax", "argmin"):
        count(op.axes, 1, "axes")
        need(element is not DType.BOOL, f"{op.kind} takes numbers")
        length = extent_of(shape, op.axes[0])
        scope.prove(at_least(length, 1), f"{op.kind} needs an element")
        scope.subelement(Index(length), result.element)
    else:
        arithmetic(scope, [element], result.element)
    if op.keepdims:
        for axis in op.axes:
            extent_of(shape, axis)
            shape = _replaced(shape, axis, _ONE)
    else:
        shape = tuple(extent for axis, extent in enumerate(shape) if axis not in op.axes)
    scope.same_shape(shape, result.shape)


def _contract(scope: Scope, op: ops.Contract, operands: Operands, result: TensorType) -> None:
    arithmetic(scope, [operand.element for operand in operands], result.element)
    extents: dict[int, Dim | Pack] = {}
    every = (*op.left, *op.right, *op.result)
    for labels, tensor in zip((op.left, op.right, op.result), (*operands, result), strict=True):
        count(labels, len(tensor.shape), f"labels of {show(tensor)}")
        need(len(set(labels)) == len(labels), f"two axes of {show(tensor)} have one label")
        for label, extent in zip(labels, tensor.shape, strict=True):
            need(every.count(label) > 1, f"the label {label} is used only once")
            scope.same_shape((extent,), (extents.setdefault(label, extent),))


def _reshape(scope: Scope, _: ops.Reshape, operands: Operands, result: TensorType) -> None:
    scope.subelement(operands[0].element, result.element)
    same = Compare("==", size(operands[0].shape), size(result.shape))
    scope.prove(same, f"{show(operands[0])} and {show(result)} have the same elements")


def _tiled(scope: Scope, _: ops.Tiled, operands: Operands, result: TensorType) -> None:
    scope.subtype(operands[0], result)


def _transpose(scope: Scope, op: ops.Transpose, operands: Operands, result: TensorType) -> None:
    element, shape = operands[0].element, operands[0].shape
    is_permutation = sorted(op.permutation) == list(range(len(shape)))
    need(is_permutation, f"{list(op.permutation)} is not a permutation of the axes of {show(shape)}")
    scope.subtype(TensorType(element, tuple(shape[axis] for axis in op.permutation)), result)


def _broadcast(scope: Scope, op: ops.Broadcast, operands: Operands, result: TensorType) -> None:
    _ascending([axis for axis in op.axes if axis is not None], result.shape)
    wanted = tuple(_ONE if axis is None else result.shape[axis] for axis in op.axes)
    scope.subtype(operands[0], TensorType(result.element, wanted))


def _slice(scope: Scope, op: ops.Slice, operands: Operands, result: TensorType) -> None:
    scope.subelement(operands[0].element, result.element)
    _within(scope, op, operands[0].shape, result.shape)


def _concat(scope: Scope, op: ops.Concat, operands: Operands, result: TensorType) -> None:
    need(operands, "there is nothing to join")
    whole = extent_of(result.shape, op.axis)
    total = _ZERO
    for operand in operands:
        length = extent_of(operand.shape, op.axis)
        scope.subtype(operand, TensorType(result.element, _replaced(result.shape, op.axis, length)))
        total = total + length
    scope.prove(Compare("==", total, whole), "the parts make up the result")


def _pick(scope: Scope, op: ops.Pick, operands: Operands, result: TensorType) -> None:
    need(operands, "there is nothing to pick")
    scope.dim(op.position)
    scope.prove_all(in_range(op.position, _ZERO, Dim.of(len(operands))), f"operand {op.position} is picked")
    for operand in operands:
        scope.subtype(operand, result)


def _update(scope: Scope, op: ops.Update, operands: Operands, result: TensorType) -> None:
    base, part = operands
    scope.subtype(base, result)
    scope.subelement(part.element, result.element)
    _within(scope, op, base.shape, part.shape)


def _gather(scope: Scope, op: ops.Gather, operands: Operands, result: TensorType) -> None:
    need(operands, "there is no table")
    scope.subelement(operands[0].element, result.element)
    _looks_up(scope, op.axes, operands[0].shape, operands[1:], result.shape)


def _scatter(scope: Scope, op: ops.Scatter, operands: Operands, result: TensorType) -> None:
    need(len(operands) >= 2, "there must be a base and updates")
    base, updates, *indices = operands
    scope.subtype(base, result)
    scope.subelement(updates.element, result.element)
    if op.combine == "add":
        arithmetic(scope, [], result.element)
    _looks_up(scope, op.axes, base.shape, indices, updates.shape)


def _windows(scope: Scope, op: ops.Windows, operands: Operands, result: TensorType) -> None:
    element, shape = operands[0].element, operands[0].shape
    length = extent_of(shape, op.axis)
    windows, width = extent_of(result.shape, op.axis), extent_of(result.shape, len(shape))
    scope.subtype(TensorType(element, (*_replaced(shape, op.axis, windows), width)), result)
    scope.dim(op.stride)
    scope.prove(at_least(op.stride, 1), f"{op.stride} is a stride")
    fits = Compare("<=", (windows - 1) * op.stride + width, length)
    scope.assume([at_least(windows, 1), at_least(width, 1)]).prove(
        fits, "the last window is inside the operand"
    )


def _cumulate(scope: Scope, op: ops.Cumulate, operands: Operands, result: TensorType) -> None:
    extent_of(operands[0].shape, op.axis)
    arithmetic(scope, [], result.element)
    scope.subtype(operands[0], result)


def _sort(scope: Scope, op: ops.Sort, operands: Operands, result: TensorType) -> None:
    shape = operands[0].shape
    scope.subtype(TensorType(Index(extent_of(shape, op.axis)), shape), result)


def _size(scope: Scope, op: ops.Size, _: Operands, result: TensorType) -> None:
    scope.dim(op.dim)
    scope.subtype(result, TensorType(DType.I64, ()))
    if isinstance(result.element, Index):
        scope.prove_all(
            in_range(op.dim, _ZERO, result.element.bound), f"{op.dim} is used as an {show(result)}"
        )


def _as_index(scope: Scope, _: ops.AsIndex, operands: Operands, result: TensorType) -> None:
    need(isinstance(result.element, Index), f"the result must be an Index, not {show(result)}")
    scope.subtype(operands[0], TensorType(DType.I64, result.shape))


# Each operation's rule, and its number of operands where that is fixed.
RULES: Mapping[type, tuple[Callable[[Scope, Any, Operands, TensorType], None], int | None]] = {
    ops.Constant: (_constant, 0),
    ops.Iota: (_iota, 0),
    ops.Blank: (_blank, 0),
    ops.Map: (_map, None),
    ops.Reduce: (_reduce, 1),
    ops.Contract: (_contract, 2),
    ops.Reshape: (_reshape, 1),
    ops.Tiled: (_tiled, 1),
    ops.Transpose: (_transpose, 1),
    ops.Broadcast: (_broadcast, 1),
    ops.Slice: (_slice, 1),
    ops.Concat: (_concat, None),
    ops.Update: (_update, 2),
    ops.Gather: (_gather, None),
    ops.Scatter: (_scatter, None),
    ops.Pick: (_pick, None),
    ops.Windows: (_windows, 1),
    ops.Cumulate: (_cumulate, 1),
    ops.Sort: (_sort, 1),
    ops.Size: (_size, 0),
    ops.AsIndex: (_as_index, 1),
}


def extent_of(shape: Shape, axis: int) -> Dim:
    """The extent of an axis that exists and is not a pack."""
    need(0 <= axis < len(shape), f"{show(shape)} has no axis {axis}")
    extent = shape[axis]
    if isinstance(extent, Pack):
        raise Rejected(f"axis {axis} of {show(shape)} must be one axis, not a pack")
    return extent


def _replaced(shape: Shape, axis: int, extent: Dim) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _ascending(axes: Sequence[int], shape: Shape) -> None:
    proper = list(axes) == sorted(set(axes).intersection(range(len(shape))))
    need(proper, f"{list(axes)} are not ascending axes of {show(shape)}")


def _within(scope: Scope, op: ops.Slice | ops.Update, whole: Shape, part: Shape) -> None:
    """On each axis, the first and last positions of the part are in the whole, unless it has none."""
    for things, noun in ((op.starts, "starts"), (op.steps, "steps"), (part, "axes")):
        count(things, len(whole), noun)
    for axis, (start, step) in enumerate(zip(op.starts, op.steps, strict=True)):
        if (start, step, part[axis]) == (_ZERO, _ONE, whole[axis]):
            continue
        length, taken = extent_of(whole, axis), extent_of(part, axis)
        scope.dim(start)
        scope.dim(step)
        scope.prove(Compare("!=", step, _ZERO), f"{step} is a step")
        nonempty = scope.assume([at_least(taken, 1)])
        for position in (start, start + (taken - 1) * step):
            nonempty.prove_all(
                in_range(position, _ZERO, length), f"position {position} of axis {axis} is used"
            )


def _looks_up(
    scope: Scope, axes: Sequence[int | None], table: Shape, indices: Operands, shape: Shape
) -> None:
    """Each element of `shape` names an element of the table."""
    count(axes, len(table), "axes")
    followed = [axis for axis in axes if axis is not None]
    _ascending(sorted(followed), shape)
    need(len(followed) < len(axes), "no axis is looked up")
    count(indices, len(axes) - len(followed), "indices")
    remaining = iter(indices)
    for place, axis in enumerate(axes):
        if axis is None:
            scope.subtype(next(remaining), TensorType(Index(extent_of(table, place)), shape))
        else:
            scope.same_shape((table[place],), (shape[axis],))
