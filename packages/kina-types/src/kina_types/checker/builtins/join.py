"""The builtins that put tensors end to end."""

from __future__ import annotations

from collections.abc import Sequence

from kina_smt import Dim
from kina_types.checker import conversion, elementwise, facts, indexing, integers, shapes
from kina_types.checker.builtins import make
from kina_types.checker.codes import Code
from kina_types.checker.scope import Scope
from kina_types.checker.terms import (
    ListOf,
    Literal,
    Operand,
    TupleOf,
    element_of,
    integer,
    own_type,
    plural,
    shape_of,
    stored,
)
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.ir import Value
from kina_types.core.types import DType, ListType, Shape, TensorType

_LONGEST_UNROLLED_LIST = 64


def _parts(scope: Scope, xs: Operand, role: str) -> list[Operand] | None:
    """The tensors of a list, with one element type. None if they are too many, or of a number unknown."""
    parts = shapes.items(xs)
    match xs.term:
        case Value(_, ListType(TensorType() as item, length)) as whole:
            if not 0 < (length.constant or 0) <= _LONGEST_UNROLLED_LIST:
                return None
            members = (indexing.Member(Dim.of(position), item) for position in range(length.offset))
            return [xs.holding(indexing.read(scope, whole, member)) for member in members]
        case ListOf((_, *_)) | TupleOf((_, *_)) if all(own_type(part.term) for part in parts):
            element = conversion.common_element(scope, parts, role)
            return [elementwise.typed(scope, part, element) for part in parts]
        case _:
            help = f"write `{role}([a, b], axis = 0)`"
            scope.at(xs.span).refuse(
                Code.OPERAND, f"{role} needs a list of one or more tensors", xs.label, help
            )


def _joined(scope: Scope, values: Sequence[Value], axis: int) -> Value:
    """T-Concat, of tensors whose other axes agree."""
    if len(values) == 1:
        return values[0]
    type_ = conversion.common_type(scope, [Operand(value, scope.span) for value in values])
    assert isinstance(type_, TensorType)
    length = sum((shapes.length(shape_of(value), axis) for value in values), facts.ZERO)
    result = scope.emit(
        ops.Concat(axis), values, TensorType(type_.element, shapes.replaced(type_.shape, axis, length))
    )
    return integers.remember(scope, result, "select", *values)


def _alike(scope: Scope, parts: Sequence[Operand], axis: int | None, title: str) -> list[Value]:
    """The tensors, which must have the same shape except along `axis`."""
    values = [conversion.value(scope, part) for part in parts]
    first = shape_of(values[0])
    for value in values[1:]:
        shape, label = shape_of(value), f"one is {show(values[0].type)} and another is {show(value.type)}"
        if len(shape) != len(first):
            scope.refuse(Code.SHAPES, title, label)
        for position, (left, right) in enumerate(zip(first, shape, strict=True)):
            if position != axis or shapes.has_pack((left, right)):
                shapes.agree(scope, left, right, Code.SHAPES, title, label)
    return values


def concat(scope: Scope, xs: Operand, axis: Operand | None) -> Value:
    parts = _parts(scope, xs, "concat")
    if parts is not None:
        position = shapes.axis_of(scope, parts[0], axis, 0)
        return _joined(
            scope, _alike(scope, parts, position, "concat needs the other axes to agree"), position
        )
    whole, item, length = _list(xs)
    position = shapes.axis_of(scope, xs.holding(Value("", item)), axis, 0)
    merged = shapes.replaced(item.shape, position, length * shapes.length(item.shape, position))
    return shapes.reshaped(scope, _stacked_list(scope, whole, position), merged)


def _new_axis(scope: Scope, part: Operand, axis: Operand | None) -> int:
    """Where in a tensor's shape a new axis goes, if `axis` is its number in the result."""
    type_ = own_type(part.term)
    assert type_ is not None
    number = shapes.constant(scope, axis, "an axis") if axis else 0
    if number >= 0:
        return number and shapes.locate(scope, type_.shape, number - 1, part.label) + 1
    return len(type_.shape) if number == -1 else shapes.locate(scope, type_.shape, number + 1, part.label)


def stacked(scope: Scope, parts: Sequence[Operand], axis: Operand | None) -> Value:
    position = _new_axis(scope, parts[0], axis)
    values = _alike(scope, parts, None, "only tensors of one shape can be stacked")
    shape = shape_of(values[0])
    widened = (*shape[:position], facts.ONE, *shape[position:])
    return _joined(scope, [shapes.reshaped(scope, value, widened) for value in values], position)


def stack(scope: Scope, xs: Operand, axis: Operand | None) -> Value:
    parts = _parts(scope, xs, "stack")
    if parts is not None:
        return stacked(scope, parts, axis)
    whole, item, _ = _list(xs)
    return _stacked_list(scope, whole, _new_axis(scope, xs.holding(Value("", item)), axis))


def _list(xs: Operand) -> tuple[Value, TensorType, Dim]:
    whole = xs.term
    assert (
        isinstance(whole, Value)
        and isinstance(whole.type, ListType)
        and isinstance(whole.type.item, TensorType)
    )
    return whole, whole.type.item, whole.type.length


def _stacked_list(scope: Scope, whole: Value, axis: int) -> Value:
    """Writes the items of a list of any length into a tensor, in a loop."""
    _, item, length = _list(Operand(whole, scope.span))
    shape = (*item.shape[:axis], length, *item.shape[axis:])
    empty = make.repeated(scope, 0, stored(item.element), shape)
    name = scope.fresh("position")
    index, carried = Dim.var(name), Value("", empty.type)
    inner = scope.nested(facts.below(index, length))
    part = indexing.read(inner, whole, indexing.Member(index, item))
    part = shapes.reshaped(inner, part, shapes.replaced(shape, axis, facts.ONE))
    starts = tuple(index if position == axis else facts.ZERO for position in range(len(shape)))
    updated = inner.emit(ops.Update(starts, (facts.ONE,) * len(shape)), (carried, part), empty.type)
    return scope.emit(
        ops.For(name, facts.ZERO, length, inner.finish([updated], [carried])), (empty,), empty.type
    )


def pad(scope: Scope, x: Operand, widths: Operand, fill: Operand | None, axis: Operand | None) -> Value:
    value = conversion.tensor(scope, x, "pad")
    element = stored(element_of(value))
    fill = fill or Operand(Literal(False) if element is DType.BOOL else integer(0), scope.span)
    filler = fill.holding(conversion.convert(scope, fill, TensorType(element, ()), "the value to pad with"))
    padded = value
    for position, pair in _pad_widths(scope, x, shape_of(value), widths, axis):
        if len(pair) not in (1, 2):
            scope.at(widths.span).refuse(Code.OPERAND, "each axis is padded by a pair `(before, after)`")
        before, after = (
            [shapes.broadcast(scope, filler, shapes.replaced(shape_of(padded), position, width))]
            * (width != facts.ZERO)
            for width in (integers.natural(scope, pair[end], "a width") for end in (0, -1))
        )
        padded = _joined(scope, [*before, padded, *after], position)
    return padded if padded is value else integers.remember(scope, padded, "select", value, fill.term)


def _pad_widths(
    scope: Scope, x: Operand, shape: Shape, widths: Operand, axis: Operand | None
) -> list[tuple[int, list[Operand]]]:
    """Each axis to pad, with its widths."""
    rows = shapes.items(widths)
    is_nested = any(isinstance(row.term, ListOf | TupleOf) for row in rows)
    pairs = [shapes.items(row) for row in rows] if is_nested else [rows]
    if axis is None and is_nested and shapes.has_pack(shape):
        axis = widths.holding(ListOf(tuple(map(integer, range(-len(pairs), 0)))))
    axes = shapes.axes_of(scope, x, axis)
    if shapes.has_pack([shape[position] for position in axes]):
        scope.refuse(
            Code.AXIS, "the axes of a pack cannot be padded", x.label, "say which to pad with `axis = -1`"
        )
    if len(pairs) not in (1, len(axes)):
        title = f"there are {plural(len(pairs), 'pair')} of widths for {plural(len(axes), 'axis', 'axes')}"
        scope.at(widths.span).refuse(Code.AXIS, title, x.label)
    return list(zip(axes, pairs * len(axes) if len(pairs) == 1 else pairs, strict=True))
