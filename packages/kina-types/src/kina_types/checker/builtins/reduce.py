"""The builtins that combine elements along axes."""

from __future__ import annotations

from collections.abc import Sequence

from kina_types.checker import conversion, facts, integers, shapes
from kina_types.checker.codes import Code
from kina_types.checker.scope import Scope
from kina_types.checker.terms import Dimension, Operand, element_of, is_float, shape_of, stored
from kina_types.core import ops
from kina_types.core.ir import Value
from kina_types.core.substitute import extent, size
from kina_types.core.types import DType, Element, Index, TensorType, widened

_ON_BOOLS: dict[ops.Reduction, ops.Reduction] = {"max": "any", "min": "all"}


def reduced(
    scope: Scope, kind: ops.Reduction, value: Value, axes: Sequence[int], keepdims: bool, element: Element
) -> Value:
    """T-Reduce."""
    if not axes:
        return value
    shape = tuple(
        facts.ONE if position in axes else axis
        for position, axis in enumerate(shape_of(value))
        if keepdims or position not in axes
    )
    return scope.emit(ops.Reduce(kind, tuple(sorted(axes)), keepdims), (value,), TensorType(element, shape))


def _arguments(
    scope: Scope, name: str, x: Operand, axis: Operand | None, keepdims: Operand | None
) -> tuple[Value, list[int], bool]:
    value = conversion.tensor(scope, x, name)
    if name in ("max", "min") and axis and not _may_be_axes(value, axis):
        help = f"`{name}imum(a, b)` compares two values"
        scope.at(axis.span).refuse(Code.AXIS, f"the second argument of {name} is an axis", axis.label, help)
    axes = shapes.axes_of(scope, x, axis)
    keep = shapes.flag(scope, keepdims, "keepdims")
    if keep and shapes.has_pack([shape_of(value)[position] for position in axes]):
        help = "leave keepdims out: a scalar broadcasts to any shape"
        scope.refuse(Code.AXIS, "keepdims cannot keep the axes of a pack", x.label, help)
    return value, axes, keep


def _may_be_axes(value: Value, axis: Operand) -> bool:
    constants = (
        isinstance(item.term, Dimension) and not item.term.dim.variables for item in shapes.items(axis)
    )
    return bool(shape_of(value)) and all(constants)


def _counted(scope: Scope, value: Value) -> Value:
    """Bools are counted as i64."""
    return conversion.cast(scope, value, DType.I64) if element_of(value) is DType.BOOL else value


def total(
    kind: ops.Reduction, scope: Scope, x: Operand, axis: Operand | None, keepdims: Operand | None
) -> Value:
    value, axes, keep = _arguments(scope, kind, x, axis, keepdims)
    if element_of(value) is DType.BOOL:
        kind = _ON_BOOLS.get(kind, kind)
    elif kind in ("any", "all"):
        scope.refuse(Code.ELEMENTS, f"{kind} needs bool", x.label, f"compare: `{x.text} != 0`")
    if kind in ("sum", "prod"):
        value = _counted(scope, value)
    result = reduced(scope, kind, value, axes, keep, stored(element_of(value)))
    picks = kind in ("max", "min") and axes and element_of(result) is DType.I64
    if picks and all(scope.evident(facts.at_least(extent(shape_of(value)[each]), 1)) for each in axes):
        integers.remember(scope, result, "select", value)
    return result


def mean(scope: Scope, x: Operand, axis: Operand | None, keepdims: Operand | None) -> Value:
    value, axes, keep = _arguments(scope, "mean", x, axis, keepdims)
    element = element_of(value) if is_float(element_of(value)) else DType.F32
    # Neither the sum nor the count need fit in half precision.
    wide = widened(element)
    summed = reduced(scope, "sum", conversion.cast(scope, value, wide), axes, keep, wide)
    count = Dimension(size(tuple(shape_of(value)[position] for position in axes)))
    divisor = x.holding(conversion.number(scope, x.holding(count), wide))
    operands = (summed, shapes.broadcast(scope, divisor, shape_of(summed)))
    return conversion.cast(scope, scope.emit(ops.Map("divide"), operands, summed.type), element)


def search(
    kind: ops.Reduction, scope: Scope, x: Operand, axis: Operand | None, keepdims: Operand | None
) -> Value:
    value, axes, keep = _arguments(scope, kind, x, axis, keepdims)
    value, shape = _counted(scope, value), shape_of(value)
    if axis is None:
        value, position = shapes.reshaped(scope, value, (size(shape),)), 0
    else:
        position = shapes.axis_of(scope, x, axis, 0)
    length = shapes.length(shape_of(value), position)
    title = f"{kind} needs an axis that is not empty"
    for factor in map(extent, (shape[each] for each in axes)):
        scope.demand(
            facts.at_least(factor, 1), Code.EMPTY, title, x.label, lambda _: "there is nothing to choose"
        )
    found = reduced(scope, kind, value, [position], keep and axis is not None, Index(length))
    return shapes.reshaped(scope, found, (facts.ONE,) * len(shape)) if keep and axis is None else found


def cumsum(scope: Scope, x: Operand, axis: Operand | None) -> Value:
    value = _counted(scope, conversion.tensor(scope, x, "cumsum"))
    if axis is None:
        value = shapes.reshaped(scope, value, (size(shape_of(value)),))
    position = shapes.axis_of(scope, x.holding(value), axis, 0)
    return scope.emit(
        ops.Cumulate(position), (value,), TensorType(stored(element_of(value)), shape_of(value))
    )
