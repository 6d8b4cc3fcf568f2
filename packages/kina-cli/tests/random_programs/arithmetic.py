"""Kina's arithmetic in NumPy, with a bound on how far a correct implementation may be from each element.

Floats are held as float64. Where the bound is 0, every implementation must give exactly this value. A step
that jumps (a comparison, `floor`, a sort) refuses operands with any error, so no comparison is down to luck.
"""

import math
from dataclasses import dataclass
from itertools import product

import ml_dtypes
import numpy as np
from scipy.special import erf

DTYPES = {
    "bool": np.bool_,
    "u8": np.uint8,
    "i8": np.int8,
    "i32": np.int32,
    "i64": np.int64,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
}
FLOATS = ("f16", "bf16", "f32", "f64")
INTEGERS = ("u8", "i8", "i32", "i64")
NUMBERS = INTEGERS + FLOATS
MAX_ELEMENTS = 300_000

_EPSILON = {"f16": 2.0**-10, "bf16": 2.0**-7, "f32": 2.0**-23, "f64": 2.0**-52}
_TINY = {"f16": 2.0**-24, "bf16": 1e-37, "f32": 1e-37, "f64": 1e-300}

SMOOTH = {
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "expm1": np.expm1,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "tanh": np.tanh,
    "erf": erf,
    "sin": np.sin,
    "cos": np.cos,
    "/": np.divide,
    "**": np.power,
}
RING = {"+": np.add, "-": np.subtract, "*": np.multiply}
PICKING = {"maximum": np.maximum, "minimum": np.minimum, "abs": np.abs, "negate": np.negative}
STEPPED = {"//": np.floor_divide, "%": np.remainder, "floor": np.floor}
COMPARISONS = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
LOGIC = {"and": np.logical_and, "or": np.logical_or, "not": np.logical_not}
_FUNCTIONS = SMOOTH | RING | PICKING | STEPPED | COMPARISONS | LOGIC


class UnsuitableError(Exception):
    """This step is too large, or its result is too uncertain to test anything."""


@dataclass(frozen=True)
class Data:
    value: np.ndarray
    error: np.ndarray


def exact(value, element):
    value = np.asarray(value)
    value = value.astype(np.float64 if element in FLOATS else DTYPES[element])
    return Data(value, np.broadcast_to(0.0, value.shape))


def certain(data):
    if data.error.any():
        raise UnsuitableError
    return data.value


def rearranged(function, *operands):
    """Apply a function that only moves elements about, and may add zeros."""
    return Data(*[np.asarray(function(*[getattr(x, part) for x in operands])) for part in ("value", "error")])


def elementwise(name, element, *operands):
    function = _FUNCTIONS[name]
    if name in COMPARISONS or name in LOGIC:
        return exact(function(*map(certain, operands)), "bool")
    if element not in FLOATS:
        return exact(function(*[x.value for x in operands]), element)
    value = function(*[x.value for x in operands])
    if name in STEPPED:
        if name != "floor" and not all(_coarse(certain(x)).all() for x in operands):
            raise UnsuitableError
        return _rounded(value, certain(operands[0]) * 0, element)
    error = np.zeros(np.shape(value))
    for corner in product(*[(x.value - x.error, x.value + x.error)[: 1 + x.error.any()] for x in operands]):
        moved = function(*corner)
        same = (moved == value) | (np.isnan(moved) & np.isnan(value))
        error = np.maximum(error, np.where(same, 0, np.abs(moved - value)))
    if not np.isfinite(error).all():
        raise UnsuitableError
    epsilon = _EPSILON[_accumulator(element)]
    if name in RING:
        sure = _coarse(value) & _coarse(operands[0].value) & _coarse(operands[1].value)
        error = error + np.where(sure, 0, epsilon * np.abs(value) + _TINY[element])
    elif name in SMOOTH:
        error = error + 8 * epsilon * (np.abs(value) + (name in ("sin", "cos"))) + _TINY[element]
    return _rounded(value, error, element)


def cast(data, source, target):
    if target in FLOATS:
        value = data.value if source in FLOATS else data.value.astype(DTYPES[_accumulator(target)])
        return _rounded(value.astype(np.float64), data.error, target)
    value = certain(data)
    if source in FLOATS and target != "bool":
        limits = np.iinfo(DTYPES[target])
        if target == "i64" and np.isinf(value).any():
            raise UnsuitableError
        value = np.clip(np.trunc(np.nan_to_num(value)), limits.min, limits.max)
    return exact(value, target)


def summed(add, element, *operands):
    """Apply `add`, which is linear in its operands together and has no negative weight."""
    value = add(*[x.value for x in operands])
    if element not in FLOATS:
        return exact(value, element)
    count = np.max(add(*[np.ones(x.value.shape) for x in operands]), initial=0)
    magnitude = add(*[np.abs(x.value) for x in operands])
    return _accumulated(value, add(*[x.error for x in operands]), magnitude, count, operands, element)


def contracted(multiply, element, left, right):
    """Apply a bilinear function."""
    value = multiply(left.value, right.value)
    if element not in FLOATS:
        return exact(value, element)
    if not (np.isfinite(left.value).all() and np.isfinite(right.value).all()):
        raise UnsuitableError
    sizes = np.abs(left.value), np.abs(right.value)
    error = multiply(sizes[0] + left.error, right.error + 0 * sizes[1]) + multiply(left.error, sizes[1])
    count = np.max(multiply(np.ones(left.value.shape), np.ones(right.value.shape)), initial=0)
    return _accumulated(value, error, multiply(*sizes), count, (left, right), element)


def reduced(kind, element, data, axis, keepdims):
    options = {"axis": axis, "keepdims": keepdims}
    match kind:
        case "sum":
            return summed(lambda x: np.sum(x, **options), element, data)
        case "mean":
            count = data.value.size if axis is None else np.prod(np.take(data.value.shape, axis))
            total = reduced("sum", _accumulator(element), data, axis, keepdims)
            error = total.error / max(count, 1) + 2 * _EPSILON[element] * np.abs(total.value / count)
            return _rounded(total.value / count, error + _TINY[element], element)
        case "max" | "min":
            low, high = (-np.inf, np.inf) if element in FLOATS else _range(element)
            value = getattr(np, kind)(data.value, initial=low if kind == "max" else high, **options)
            return Data(np.asarray(value), np.asarray(np.max(data.error, initial=0, **options)))
        case "argmax" | "argmin":
            return exact(getattr(np, kind)(certain(data), **options), "i64")
        case "prod" if element in FLOATS and not np.isin(data.value, (-1, 0, 1)).all():
            raise UnsuitableError
        case _:
            return exact(getattr(np, kind)(certain(data), **options), element)


def ordering(data, axis, descending):
    """The positions that sort the data, with ties in their own order."""
    value = certain(data)
    if not descending:
        return np.argsort(value, axis, kind="stable")
    return value.shape[axis] - 1 - np.flip(np.argsort(np.flip(value, axis), axis, kind="stable"), axis)


def mismatch(actual, expected, element):
    """What is wrong with a result, or None."""
    actual = np.asarray(actual)
    if (actual.dtype, actual.shape) != (DTYPES[element], expected.value.shape):
        return f"is {actual.dtype}{list(actual.shape)}, not {element}{list(expected.value.shape)}"
    found = exact(actual, element).value
    right = found == expected.value
    if element in FLOATS:
        with np.errstate(invalid="ignore"):
            right |= np.abs(found - expected.value) <= 2 * expected.error
        right |= np.isnan(found) & np.isnan(expected.value)
    if right.all():
        return None
    at = tuple(int(i) for i in np.argwhere(~right)[0])
    return (
        f"differs in {np.count_nonzero(~right)} of {right.size} elements: at {list(at)} it is {found[at]}, "
        f"not {expected.value[at]} within {2 * expected.error[at]:.2g}"
    )


def _range(element):
    return np.iinfo(DTYPES[element]).min, np.iinfo(DTYPES[element]).max


def _accumulator(element):
    return "f64" if element == "f64" else "f32"


def _coarse(value):
    """Where a number has so few digits that f32 holds it exactly."""
    return (value * 16 == np.floor(value * 16)) & (np.abs(value) < 2**19)


def _accumulated(value, error, magnitude, count, operands, element):
    if not (all(_coarse(x.value).all() for x in operands) and np.max(magnitude, initial=0) < 2**15):
        error = error + (2 + math.sqrt(count) + count / 8) * _EPSILON[_accumulator(element)] * magnitude
    return _rounded(value, error, element)


def _rounded(value, error, element):
    value = np.asarray(value)
    finite = np.isfinite(value)
    size = np.where(finite, np.abs(value), 0)
    error = np.where(finite, error, 0)
    stored = value.astype(DTYPES[_accumulator(element)]).astype(DTYPES[element]).astype(np.float64)
    error = np.where(error > 0, error + _EPSILON[element] / 2 * size + _TINY[element], 0)
    allowed = max(2e-3, 16 * _EPSILON[element]) * (1 + size)
    if not (error <= allowed).all() or np.max(size, initial=0) > (3e4 if element == "f16" else 1e7):
        raise UnsuitableError
    return Data(np.where(error > 0, value, stored), error)
