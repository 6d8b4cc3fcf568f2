"""The builtins that make a tensor."""

from __future__ import annotations

from kina_smt import Dim
from kina_types.checker import conversion, elementwise, integers, shapes, type_forms
from kina_types.checker.builtins import join
from kina_types.checker.codes import Code
from kina_types.checker.scope import Scope
from kina_types.checker.terms import (
    Dimension,
    ListOf,
    Literal,
    Operand,
    TupleOf,
    integer,
    is_flexible,
    is_float,
    is_fractional,
    own_type,
    shape_of,
    stored,
)
from kina_types.core import ops
from kina_types.core.ir import Value
from kina_types.core.types import DType, Element, Index, Shape, TensorType


def _stretched(scope: Scope, fill: Operand, element: Element, shape: Shape) -> Value:
    """An Index is demanded of the whole tensor, because one with no elements is in any bounds."""
    small = conversion.elements(scope, fill, stored(element), "the value to fill with")
    value = shapes.broadcast(scope, fill.holding(small), shape)
    if value is not fill.term:
        integers.remember(scope, value, "select", fill.term)
    if isinstance(element, Index):
        return integers.as_indices(scope, fill.holding(value), element.bound)
    return value


def repeated(scope: Scope, number: int, element: Element, shape: Shape) -> Value:
    fill = Literal(bool(number)) if element is DType.BOOL else integer(number)
    return _stretched(scope, Operand(fill, scope.span), element, shape)


def filled(number: int, scope: Scope, shape: Operand, dtype: Operand | None) -> Value:
    if dtype and isinstance(dtype.term, Dimension):
        help = f"a shape is one list: `[{shape.code}, {dtype.code}]`"
        scope.at(dtype.span).refuse(Code.BAD_TYPE, "this is not an element type", dtype.label, help)
    element = type_forms.as_element(scope, dtype) if dtype else DType.F32
    return repeated(scope, number, element, shapes.shape_argument(scope, shape))


def _element(
    scope: Scope, leaves: list[Operand], dtype: Operand | None, hint: Element | None, role: str
) -> Element:
    """What was asked for; else what the values have; else, for literals, what the context wants."""
    for leaf in leaves:
        if own_type(leaf.term) is None:
            conversion.tensor(scope, leaf, role)
    if dtype:
        return type_forms.as_element(scope, dtype)
    follows = hint is not DType.BOOL and all(is_flexible(leaf.term) for leaf in leaves)
    if hint and follows and (is_float(hint) or not any(is_fractional(leaf.term) for leaf in leaves)):
        return stored(hint)
    return conversion.common_element(scope, leaves, role) if leaves else DType.F32


def full(
    scope: Scope, shape: Operand, fill: Operand, dtype: Operand | None, *, hint: Element | None
) -> Value:
    element = _element(scope, [fill], dtype, hint, "full")
    target = shapes.shape_argument(scope, shape)
    if isinstance(fill.term, Value) and dtype is None:
        return shapes.broadcast(scope, fill, target)
    return _stretched(scope, fill, element, target)


def zeros_like(scope: Scope, x: Operand, dtype: Operand | None) -> Value:
    type_ = conversion.natural_type(scope, x)
    if isinstance(type_, TensorType):
        return repeated(
            scope, 0, type_forms.as_element(scope, dtype) if dtype else stored(type_.element), type_.shape
        )
    if dtype or not conversion.is_tree(scope, type_):
        scope.refuse(
            Code.OPERAND, "zeros_like needs a tensor, or a tree of float tensors and no dtype", x.label
        )
    return scope.emit(ops.Leafwise(None), (conversion.value(scope, x),), type_)


def iota(scope: Scope, count: Operand, dtype: Operand | None) -> Value:
    length = integers.natural(scope, count)
    value = scope.emit(ops.Iota(), (), TensorType(Index(length), (length,)))
    return (
        elementwise.cast(scope, count.holding(value), type_forms.as_element(scope, dtype)) if dtype else value
    )


def tensor(scope: Scope, values: Operand, dtype: Operand | None, *, hint: Element | None) -> Value:
    leaves, shape = [values], []
    while any(isinstance(leaf.term, ListOf | TupleOf) for leaf in leaves):
        rows = [shapes.items(leaf) for leaf in leaves if isinstance(leaf.term, ListOf | TupleOf)]
        if len(rows) < len(leaves) or len({len(row) for row in rows}) > 1:
            scope.at(values.span).refuse(Code.SHAPES, "the rows of a tensor must all have the same length")
        shape.append(Dim.of(len(rows[0])))
        leaves = [leaf for row in rows for leaf in row]
    element = _element(scope, leaves, dtype, hint, "tensor")
    numbers = [number for leaf in leaves if (number := conversion.literal_number(leaf.term)) is not None]
    if len(numbers) == len(leaves):
        fitted = [
            conversion.fitted(scope, *pair, stored(element)) for pair in zip(leaves, numbers, strict=True)
        ]
        value = scope.emit(ops.Constant(tuple(fitted)), (), TensorType(stored(element), tuple(shape)))
        if stored(element) is DType.I64:
            ends = (min(fitted, default=0), max(fitted, default=0))
            integers.remember(scope, value, "select", *(integer(int(end)) for end in ends))
    else:
        parts = [
            leaf.holding(conversion.elements(scope, leaf, stored(element), "each value")) for leaf in leaves
        ]
        stacked = join.stacked(scope, parts, None)
        value = shapes.reshaped(scope, stacked, (*shape, *shape_of(stacked)[1:]))
        integers.remember(scope, value, "select", *(leaf.term for leaf in leaves))
    return (
        integers.as_indices(scope, values.holding(value), element.bound)
        if isinstance(element, Index)
        else value
    )
