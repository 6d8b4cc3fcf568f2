"""Which element types the functions of `Map` take and give."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence

from kina_smt import Dim
from kina_types.core.display import show
from kina_types.core.facts import in_range
from kina_types.core.ops import Elementwise, Number
from kina_types.core.types import DType, Element, ElementVariable, Index
from kina_types.core.verify.scope import Scope, count, need

_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_LOGICAL = {"and", "or", "not"}
_EXTREMES = {"maximum", "minimum"}
_BINARY = {"add", "subtract", "multiply", "floor_divide", "remainder", "power"}
_UNARY_FLOAT = {"floor", "exp", "log", "log1p", "expm1", "sqrt", "rsqrt", "tanh", "erf", "sin", "cos"}
_UNARY = {"negate", "abs", "not", "cast", *_UNARY_FLOAT}

# The functions that give a float for floats.
ARITHMETIC = {"divide", "negate", "abs", *_EXTREMES, *_BINARY, *_UNARY_FLOAT}


def arity(function: Elementwise) -> int:
    return 3 if function == "select" else 1 if function in _UNARY else 2


def is_float(element: Element) -> bool:
    return isinstance(element, ElementVariable) or (isinstance(element, DType) and element.is_float)


def stored(element: Element) -> Element:
    return DType.I64 if isinstance(element, Index) else element


def arithmetic(scope: Scope, operands: Sequence[Element], result: Element) -> None:
    """The operands are numbers of the result's type. Arithmetic keeps no bound, so that is not an `Index`."""
    need(result is not DType.BOOL and not isinstance(result, Index), f"arithmetic cannot give {show(result)}")
    for operand in operands:
        scope.subelement(operand, result)


def elementwise(scope: Scope, function: Elementwise, operands: Sequence[Element], result: Element) -> None:
    count(operands, arity(function), "operands")
    if function == "cast":
        need(not isinstance(result, Index), "a cast cannot give an Index")
    elif function in _COMPARISONS:
        scope.subelement(operands[0], stored(operands[1]))
        scope.subelement(DType.BOOL, result)
    elif function in _LOGICAL:
        for element in (*operands, result):
            scope.subelement(element, DType.BOOL)
    elif function == "select" or (function in _EXTREMES and isinstance(result, Index)):
        if function == "select":
            scope.subelement(operands[0], DType.BOOL)
        for operand in operands[-2:]:
            scope.subelement(operand, result)
    else:
        if function == "divide" or function in _UNARY_FLOAT:
            need(is_float(result), f"{function} is for floats, not {show(result)}")
        arithmetic(scope, operands, result)


def literals(scope: Scope, values: Sequence[Number], element: Element) -> None:
    """Each value is one of the element type, up to the rounding of floats."""
    if is_float(element):
        wrong = [value for value in values if sys.float_info.max < abs(value) < math.inf]
    else:
        dtype = stored(element)
        assert isinstance(dtype, DType)
        span = 2 if dtype is DType.BOOL else 256**dtype.bytes
        least = 0 if dtype in (DType.BOOL, DType.U8) else -span // 2
        wrong = [value for value in values if not least <= value < least + span or value != int(value)]
    need(not wrong, f"{wrong and wrong[0]} is not a value of {show(element)}")
    if isinstance(element, Index) and values:
        for value in (min(values), max(values)):
            inside = in_range(Dim.of(int(value)), Dim.of(0), element.bound)
            scope.prove_all(inside, f"{value} is used as an {show(element)}")
