"""The builtins that read or write at positions found at run time."""

from __future__ import annotations

from kina_smt import Dim
from kina_types.checker import conversion, facts, indexing, integers, selection, shapes
from kina_types.checker.codes import Code
from kina_types.checker.scope import Scope
from kina_types.checker.terms import (
    Operand,
    TupleOf,
    element_of,
    is_integer,
    own_type,
    plural,
    shape_of,
    stored,
)
from kina_types.core import ops
from kina_types.core.ir import Value
from kina_types.core.types import DType, Index, Shape, TensorType


def _along(rank: int, axis: int) -> tuple[int | None, ...]:
    """The axes of a Gather or Scatter whose indices have the table's rank."""
    return tuple(None if position == axis else position for position in range(rank))


def _taken(scope: Scope, table: Value, indices: Value, axis: int) -> Value:
    shape = shape_of(indices)
    return shapes.rearranged(scope, ops.Gather(_along(len(shape), axis)), table, shape, indices)


def _indices(scope: Scope, operand: Operand, bound: Dim, role: str) -> Operand:
    value = conversion.tensor(scope, operand, role)
    if stored(element_of(value)) is not DType.I64:
        help = f"`as_index({operand.code}, {bound})` checks integers at run time"
        scope.at(operand.span).refuse(Code.NOT_INDEX, f"{role} needs an Index", operand.label, help)
    if not isinstance(operand.term, Value):
        return operand.holding(conversion.elements(scope, operand, Index(bound), "the index"))
    return operand.holding(integers.as_indices(scope, operand, bound))


def _around(shape: Shape, axis: int, inner: Shape) -> tuple[Shape, tuple[int | None, ...]]:
    """The shape and axes of a Gather that replaces one axis by those of the indices."""
    axes = (*range(axis), None, *range(axis + len(inner), len(shape) + len(inner) - 1))
    return shapes.replaced(shape, axis, *inner), axes


def take_along_axis(scope: Scope, x: Operand, indices: Operand, axis: Operand | None) -> Value:
    table = conversion.tensor(scope, x, "take_along_axis")
    shape, position = shape_of(table), shapes.axis_of(scope, x, axis, -1)
    length = shapes.length(shape, position)
    proved = _indices(scope, indices, length, "take_along_axis")
    own = shape_of(conversion.value(scope, proved))
    title, label = (
        "the indices must have the tensor's rank, and its other axes",
        f"{x.label} and {indices.label}",
    )
    if len(own) != len(shape) or shapes.has_pack(own[position : position + 1]):
        scope.refuse(Code.SHAPES, title, label, "`indices[..., None]` adds an axis")
    result = tuple(
        theirs if each == position else shapes.meet(scope, ours, theirs, Code.SHAPES, title, label)
        for each, (ours, theirs) in enumerate(zip(shape, own, strict=True))
    )
    table = shapes.broadcast(scope, x.holding(table), shapes.replaced(result, position, length))
    return _taken(scope, table, shapes.broadcast(scope, proved, result), position)


def scatter_add(scope: Scope, x: Operand, indices: Operand, updates: Operand, axis: Operand | None) -> Value:
    """T-Scatter."""
    base = conversion.tensor(scope, x, "scatter_add")
    shape, position = shape_of(base), shapes.axis_of(scope, x, axis, 0)
    element = stored(element_of(base))
    if element is DType.BOOL:
        scope.refuse(Code.ELEMENTS, "scatter_add needs numbers", x.label)
    proved = conversion.value(scope, _indices(scope, indices, shapes.length(shape, position), "scatter_add"))
    amounts = conversion.elements(scope, updates, element, "the updates")
    own = shape_of(proved)
    if len(own) == len(shape) >= len(shape_of(amounts)) and not shapes.has_pack(own[position : position + 1]):
        target, axes = shapes.replaced(shape, position, own[position]), _along(len(shape), position)
        proved = shapes.broadcast(scope, indices.holding(proved), target)
    else:
        target, axes = _around(shape, position, own)
        proved = shapes.spread(scope, proved, target, position)
    operands = (base, shapes.broadcast(scope, updates.holding(amounts), target), proved)
    return scope.emit(ops.Scatter(axes, "add"), operands, TensorType(element, shape))


def _order(scope: Scope, value: Value, axis: int, descending: bool) -> Value:
    """T-Sort."""
    shape = shape_of(value)
    return scope.emit(
        ops.Sort(axis, descending), (value,), TensorType(Index(shapes.length(shape, axis)), shape)
    )


def sort(scope: Scope, x: Operand, axis: Operand | None, descending: Operand | None) -> Value:
    value = conversion.tensor(scope, x, "sort")
    position = shapes.axis_of(scope, x, axis, -1)
    return _taken(
        scope, value, _order(scope, value, position, shapes.flag(scope, descending, "descending")), position
    )


def top_k(scope: Scope, x: Operand, k: Operand, axis: Operand | None) -> TupleOf:
    value = conversion.tensor(scope, x, "top_k")
    position = shapes.axis_of(scope, x, axis, -1)
    length, count = shapes.length(shape_of(value), position), integers.natural(scope, k, "k")
    scope.demand(
        facts.at_most(count, length),
        Code.SLICE,
        "top_k may ask for more elements than there are",
        x.label,
        lambda at: f"it asks for {at(count)} of {plural(at(length), 'element')}",
    )
    indices = shapes.sliced(scope, _order(scope, value, position, True), position, facts.ZERO, count)
    return TupleOf((_taken(scope, value, indices, position), indices))


def compress(scope: Scope, x: Operand, mask: Operand, axis: Operand | None) -> Value:
    value = conversion.tensor(scope, x, "compress")
    kept = conversion.elements(scope, mask, DType.BOOL, "the mask")
    if not shape_of(kept):
        scope.at(mask.span).refuse(Code.SHAPES, "a mask needs an axis", mask.label)
    position = shapes.axis_of(scope, x, axis, 0) if axis else 0
    return indexing.read(
        scope, value, selection.masked(scope, x.holding(value), mask.holding(kept), position)
    )


def as_index(scope: Scope, i: Operand, bound: Operand) -> Value:
    """T-AsIndex."""
    type_ = own_type(i.term)
    if type_ is None or not is_integer(type_.element):
        help = f"cast it: `i64({i.text})`" if type_ else None
        scope.at(i.span).refuse(Code.ELEMENTS, "as_index needs integers", i.label, help)
    value = conversion.value(scope, i)
    if stored(type_.element) is not DType.I64:
        value = conversion.cast(scope, value, DType.I64)
    return scope.emit(
        ops.AsIndex(), (value,), TensorType(Index(integers.natural(scope, bound, "a bound")), type_.shape)
    )
