"""Arithmetic on elements: storage, casts and the functions of `Map`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kina_types.core.ops import Elementwise, Number
from kina_types.core.types import DType

Array: TypeAlias = NDArray[Any]


@cache
def storage(dtype: DType) -> np.dtype[Any]:
    if dtype is DType.BF16:
        import ml_dtypes  # Importing it can take a second, which only programs with bf16 should pay.

        half: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return half
    return np.dtype("bool" if dtype is DType.BOOL else f"{dtype.value[0]}{dtype.bytes}")


def widen(array: Array) -> Array:
    """The array in the type that arithmetic on it is done in. Only f16 and bf16 take two bytes."""
    return array.astype(np.float32) if array.itemsize == 2 else array


def cast(array: Array, dtype: DType) -> Array:
    target = storage(dtype)
    if array.dtype == target:
        return array
    array = widen(array)
    if dtype.is_integer and array.dtype.kind == "f":
        return _saturate(array, target)
    if dtype.bytes == 2:
        array = array.astype(np.float32, copy=False)
    return array.astype(target, copy=False)


def constant(values: Sequence[Number], dtype: DType) -> Array:
    return cast(np.array(values, np.float64 if dtype.is_float else np.int64), dtype)


def apply(function: Elementwise, operands: Sequence[Array], dtype: DType) -> Array:
    """The function of the operands, element by element, as a `dtype`."""
    if function == "cast":
        return cast(operands[0], dtype)
    if function == "select":
        return np.where(*operands)
    return cast(np.asarray(_FUNCTIONS[function](*map(widen, operands))), dtype)


def _saturate(array: Array, target: np.dtype[Any]) -> Array:
    limits = np.iinfo(target)
    # The greatest integer may have no float of its own, but the one after it is a power of two.
    high, low = array >= float(limits.max + 1), array <= float(limits.min)
    result = np.where(high | low | np.isnan(array), 0, array).astype(target)
    result[high], result[low] = limits.max, limits.min
    return result


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind == "f":
        # For some layouts NumPy turns a power of a half into a square root, which differs at -0.0 and -inf.
        return np.power(
            np.where((exponent == 0.5) & ((base == 0) | np.isinf(base)), abs(base), base), exponent
        )
    negative = exponent < 0
    result = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (np.abs(base) != 1), 0, result)


def _erf(array: Array) -> Array:
    values = np.fromiter(map(math.erf, array.flat), np.float64, array.size)
    return values.reshape(array.shape)


_FUNCTIONS: Mapping[Elementwise, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "floor_divide": np.floor_divide,
    "remainder": np.remainder,
    "power": _power,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "negate": np.negative,
    "abs": np.abs,
    "floor": np.floor,
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "expm1": np.expm1,
    "sqrt": np.sqrt,
    "rsqrt": lambda array: np.reciprocal(np.sqrt(array)),
    "tanh": np.tanh,
    "erf": _erf,
    "sin": np.sin,
    "cos": np.cos,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
}
