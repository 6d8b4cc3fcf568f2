"""Elementwise operators and functions: on tensors, on trees, and on literals and dimensions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from kina_smt import Compare, Dim, TooComplexError
from kina_types.checker import conversion, facts, integers, shapes
from kina_types.checker.codes import Code
from kina_types.checker.scope import Scope
from kina_types.checker.terms import (
    Choice,
    Condition,
    Dimension,
    Literal,
    Operand,
    Term,
    Weak,
    is_flexible,
    is_float,
    is_fractional,
    is_integer,
    own_type,
)
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.ir import Value
from kina_types.core.types import DType, Element, Index, TensorType

ON_FLOATS: tuple[ops.Elementwise, ...] = (
    *("exp", "log", "log1p", "expm1"),
    *("sqrt", "rsqrt", "tanh", "erf", "sin", "cos"),
)
_LOGICAL = ("and", "or", "not")
_FOLDED: Mapping[str, Callable[..., object]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "negate": operator.neg,
}
_HIGHEST_POWER = 1024


def apply(scope: Scope, function: ops.Elementwise, operands: Sequence[Operand], role: str) -> Term:
    """T-Map. `role` is the operator or function as the user wrote it."""
    types = [own_type(operand.term) for operand in operands]
    if None in types:
        return _leafwise(scope, function, operands, role)
    are_numbers = all(is_flexible(operand.term) for operand in operands)
    if are_numbers and function not in _LOGICAL and not any(type_ and type_.shape for type_ in types):
        return _on_numbers(scope, function, operands)
    element = conversion.common_element(scope, operands, role)
    _admit(scope, function, element, operands, role)
    if function == "floor" and is_integer(element):
        return operands[0].term
    if is_integer(element) and (function == "divide" or function in ON_FLOATS):
        element = DType.F32
        operands = [_as_float(scope, operand) for operand in operands]
    result = _map(scope, function, operands, element)
    return integers.remember(scope, result, function, *(operand.term for operand in operands))


def _as_float(scope: Scope, operand: Operand) -> Operand:
    if isinstance(operand.term, Value):
        return operand.holding(conversion.cast(scope, operand.term, DType.F32))
    return operand


def _admit(
    scope: Scope, function: ops.Elementwise, element: Element, operands: Sequence[Operand], role: str
) -> None:
    """Refuses an element type that the function is not defined on."""
    firm = next((operand for operand in operands if not is_flexible(operand.term)), None)
    culprit = firm or operands[0]
    if function in _LOGICAL:
        if element is not DType.BOOL:
            scope.refuse(
                Code.ELEMENTS, f"{role} needs bool", culprit.label, f"compare: `{culprit.text} != 0`"
            )
    elif firm and function in ON_FLOATS and not is_float(element):
        scope.refuse(Code.ELEMENTS, f"{role} needs floats", firm.label, f"cast it: `f32({firm.text})`")
    elif element is DType.BOOL and function not in integers.COMPARISONS:
        scope.refuse(Code.ELEMENTS, f"{role} needs numbers", culprit.label, f"cast it: `f32({culprit.text})`")


def _map(scope: Scope, function: ops.Elementwise, operands: Sequence[Operand], element: Element) -> Value:
    shape = shapes.common_shape(scope, operands)
    values = [shapes.broadcast(scope, typed(scope, operand, element), shape) for operand in operands]
    result = DType.BOOL if function in integers.COMPARISONS else element
    return scope.emit(ops.Map(function), values, TensorType(result, shape))


def typed(scope: Scope, operand: Operand, element: Element) -> Operand:
    """The operand as a tensor, where `element` is what it and the others have in common."""
    if is_flexible(operand.term):
        return operand.holding(conversion.number(scope, operand, element))
    return operand.holding(conversion.value(scope, operand))


def _on_numbers(scope: Scope, function: ops.Elementwise, operands: Sequence[Operand]) -> Term:
    """Literals and dimensions give a dimension if they can, and otherwise a number that is as flexible."""
    dims = [operand.term.dim for operand in operands if isinstance(operand.term, Dimension)]
    if len(dims) == len(operands):
        exact = _on_dimensions(scope, function, dims, operands[-1])
        if exact is not None:
            return exact
    numbers = [number for each in operands if (number := conversion.literal_number(each.term)) is not None]
    if function in _FOLDED and len(numbers) == len(operands):
        with suppress(ArithmeticError):  # Python raises where floats give an infinity.
            folded = _FOLDED[function](*map(float, numbers))
            if isinstance(folded, float):
                return Literal(folded)
    fractional = function == "divide" or function in ON_FLOATS
    fractional |= any(is_fractional(operand.term) for operand in operands)
    if function == "power" and isinstance(exponent := operands[1].term, Dimension):
        fractional |= not scope.holds(facts.at_least(exponent.dim, 0))
    if function == "floor" and not fractional:
        return operands[0].term
    result = _map(scope, function, operands, DType.F64 if fractional else DType.I64)
    return result if function in integers.COMPARISONS else Weak(result)


def _on_dimensions(
    scope: Scope, function: ops.Elementwise, dims: Sequence[Dim], last: Operand
) -> Term | None:
    if function in integers.COMPARISONS:
        if any(dim.variables for dim in dims):
            dims = [integers.representable(scope, dim) for dim in dims]
        return Condition(Compare(integers.COMPARISONS[function], *dims))
    known = dims[-1].constant
    if function == "power" and known is not None and known >= 0:
        if known > _HIGHEST_POWER:
            raise TooComplexError
        product = facts.ONE
        for _ in range(known):
            product *= dims[0]
        return Dimension(product)
    if function in integers.DIVISIONS:
        if known is not None and known < 0:
            return Dimension(integers.ON_DIMENSIONS[function](*dims)) if not dims[0].variables else None
        integers.positive(scope, last, "a divisor")
    return Dimension(integers.ON_DIMENSIONS[function](*dims)) if function in integers.ON_DIMENSIONS else None


def _leafwise(scope: Scope, function: ops.Elementwise, operands: Sequence[Operand], role: str) -> Value:
    """T-Leafwise."""
    trees = [operand for operand in operands if own_type(operand.term) is None]
    first = trees[0]
    type_ = conversion.common_type(scope, trees) if conversion.is_data(first.term) else None
    if (
        type_ is None
        or function in (*_LOGICAL, *integers.COMPARISONS)
        or not conversion.is_tree(scope, type_)
    ):
        noun = (
            "tensors"
            if function in (*_LOGICAL, *integers.COMPARISONS)
            else "tensors, or trees of float tensors"
        )
        scope.at(first.span).refuse(Code.OPERAND, f"{role} needs {noun}", first.label)
    values = []
    for operand in operands:
        own = own_type(operand.term)
        if own is None:
            values.append(conversion.convert(scope, operand, type_, f"each operand of {role}"))
        elif not own.shape and (is_flexible(operand.term) or is_float(own.element)):
            values.append(conversion.value(scope, typed(scope, operand, DType.F64)))
        else:
            title = f"{role} combines a tree only with one of the same type, or with a float scalar"
            scope.refuse(Code.OPERAND, title, f"{first.label} and {operand.label}")
    return scope.emit(ops.Leafwise(function), values, type_)


def select(scope: Scope, condition: Operand, then: Operand, otherwise: Operand) -> Term:
    sides = (then, otherwise)
    test = conversion.elements(scope, condition, DType.BOOL, "the condition of select")
    for side in sides:
        if own_type(side.term) is None:
            conversion.tensor(scope, side, "select")
    if all(is_flexible(side.term) and not isinstance(side.term, Choice) for side in sides):
        return Choice(test, then.term, otherwise.term)
    element = conversion.common_element(scope, sides, "select")
    operands = (condition.holding(test), *(typed(scope, side, element) for side in sides))
    shape = shapes.common_shape(scope, operands)
    values = [shapes.broadcast(scope, operand, shape) for operand in operands]
    result = scope.emit(ops.Map("select"), values, TensorType(element, shape))
    origins = (
        side.term if isinstance(side.term, Dimension) else made
        for side, made in zip(sides, values[1:], strict=True)
    )
    return integers.remember(scope, result, "select", *origins)


def cast(scope: Scope, operand: Operand, element: Element) -> Value:
    """`f32(x)`."""
    if isinstance(element, Index):
        return conversion.elements(scope, operand, element, f"the argument of {show(element)}")
    term = operand.term
    if is_flexible(term):
        known = conversion.literal_number(term) is not None or isinstance(term, Choice)
        if known and is_float(element):
            return conversion.number(scope, operand, element)
        term = conversion.number(scope, operand, DType.F64 if is_fractional(term) else DType.I64)
    value = conversion.tensor(scope, operand.holding(term), f"a cast to {show(element)}")
    return conversion.cast(scope, value, element)
