"""Turns whatever Python callers pass into dense arrays, without ever changing a value silently."""

from __future__ import annotations

import math
import reprlib
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from kina_runtime import dlpack
from kina_runtime.elements import ELEMENTS, Array, element_of
from kina_runtime.errors import ArgumentError
from kina_runtime.signature import Tensor

_LITERALS = (bool, int, float, list, tuple, range)
_FLOATS = ("f16", "bf16", "f32", "f64")


class Unfit(Exception):
    """Says what came in place of a tensor, in words that can follow "got"."""


class Table(list[list[float]]):
    """The rows of a CSV file. One with a single row or column also does for a vector."""

    def __init__(self, header: tuple[str, ...], width: int) -> None:
        self.header, self.width = header, width

    def columns(self) -> dict[str, object]:
        """Each column whose name in the header is its alone."""
        named = [(at, name) for at, name in enumerate(self.header) if self.header.count(name) == 1]
        return {name: [row[at] for row in self] for at, name in named}

    def at_rank(self, rank: int) -> object:
        if rank == 0 and (len(self), self.width) == (1, 1):
            return self[0][0]
        return [cell for row in self for cell in row] if rank == 1 and 1 in (len(self), self.width) else self


def members(value: object) -> dict[str, object] | None:
    """One level of a struct, list or tuple, or None if the value is none of them.

    Items have the keys "0", "1" and so on. Dotted keys are grouped: `{"a.b": x}` gives `{"a": {"b": x}}`.
    """
    if isinstance(value, list | tuple):
        return {str(position): item for position, item in enumerate(value)}
    if not isinstance(value, Mapping) or is_sparse(value):  # SciPy's dok is a dict.
        return None
    whole: dict[str, object] = {}
    groups: dict[str, dict[str, object]] = {}
    for key, item in value.items():
        head, dot, rest = str(key).partition(".")
        if dot:
            groups.setdefault(head, {})[rest] = item
        else:
            whole[head] = item
    for head, group in groups.items():
        nested = whole.get(head, {})
        # Keys that continue past a tensor are spare.
        if (inner := nested if isinstance(nested, Mapping) else members(nested)) is not None:
            whole[head] = {**inner, **group}
    return whole


def as_array(value: object, name: str) -> Array:
    """The argument `name` as an array of its own element type, without a copy where there is one to share."""
    try:
        return to_array(value)
    except Unfit as unfit:
        raise ArgumentError(f"argument `{name}`: expected a tensor, got {unfit}") from None


def is_sparse(value: object) -> bool:
    """Whether it is one of SciPy's sparse arrays or matrices. Whoever has one has imported SciPy."""
    scipy = sys.modules.get("scipy.sparse")
    return scipy is not None and bool(scipy.issparse(value))


def to_array(value: object) -> Array:
    if isinstance(value, np.ndarray | np.generic):
        if hasattr(value, "mask"):
            raise Unfit("a masked array; say what is under the mask with `.filled(value)`")
        return np.asarray(value)
    if isinstance(value, _LITERALS):
        return _literal(value)
    if is_sparse(value):
        raise Unfit(
            f"a {type(value).__name__}; nothing densifies silently, so declare a format such as `is csr`, "
            "or pass `.toarray()`"
        )
    try:
        if hasattr(value, "__dlpack__"):
            return dlpack.view(value)
        if hasattr(value, "__array__"):
            return np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Unfit(f"a {type(value).__name__} that cannot be read: {error}") from None
    raise Unfit(f"a value of type {type(value).__name__}")


def convert(value: object, tensor: Tensor) -> Array:
    """A row-major array of the tensor's element type. It is a copy only if the layout or the type differs."""
    if isinstance(value, Table):
        value = value.at_rank(len(tensor.shape))
    array = to_array(value)
    if isinstance(value, _LITERALS):
        array = _to_floats(array, tensor) if tensor.element in _FLOATS else _to_integers(value, array, tensor)
    elif tensor.bound is not None and array.dtype.kind in "iu":
        if array.dtype.kind == "u":
            _require(array <= np.iinfo(np.int64).max, array, tensor)
    elif element_of(array.dtype) != tensor.element:
        raise Unfit(_mismatch(array, tensor))
    dtype = ELEMENTS[tensor.element]
    # The view gives the very dtype object that the native code compares with.
    return array.astype(dtype, order="C", copy=False).view(dtype)


def from_text(array: Array, tensor: Tensor) -> Array:
    """Numbers that had no element type, as the tensor's. Like literals, they may only be rounded."""
    fitted = _to_floats(array, tensor) if tensor.element in _FLOATS else _to_integers(array, array, tensor)
    return fitted.astype(ELEMENTS[tensor.element])


def _mismatch(array: Array, tensor: Tensor) -> str:
    found = f"{element_of(array.dtype) or array.dtype}{list(array.shape) if array.ndim else ''}"
    module = "ml_dtypes" if tensor.element == "bf16" else "np"
    cure = f".astype({module}.{ELEMENTS[tensor.element].name})"
    return f"{found}; element types never convert silently, so write `{cure}`"


def _literal(value: object) -> Array:
    try:
        array = np.asarray(value)
    except ValueError as error:
        if "maximum number of dimension" in str(error):
            raise Unfit("lists nested more deeply than a tensor may have axes") from None
        raise Unfit("nested lists that are not all of the same length") from None
    except (RuntimeError, TypeError) as error:
        raise Unfit(f"a list whose items cannot be read: {error}") from None
    if array.dtype.kind not in "biuf" and not element_of(array.dtype):
        # NumPy also holds integers as objects when they need more than 64 bits.
        for item in np.asarray(value, object).flat:
            if not isinstance(item, int | float | np.integer | np.floating):
                raise Unfit(f"a list that holds {reprlib.repr(item)}")
    return array.reshape(len(value), value.width) if isinstance(value, Table) else array


def _to_floats(array: Array, tensor: Tensor) -> Array:
    """Rounds, but does not let a finite number become infinite."""
    try:
        wide = array.astype(np.float64)
    except OverflowError:
        raise Unfit(f"an integer that does not fit in {tensor.element}") from None
    with np.errstate(over="ignore"):
        rounded: Array = wide.astype(ELEMENTS[tensor.element])
    _require(np.isfinite(rounded) | ~np.isfinite(wide), array, tensor)
    return rounded


def _to_integers(value: object, array: Array, tensor: Tensor) -> Array:
    dtype = ELEMENTS[tensor.element]
    least, most = (0, 1) if tensor.element == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if array.dtype.kind in "iu":
        _require((array >= least) & (array <= most), array, tensor)
    elif array.dtype.kind != "b":
        # Going back to the Python numbers is exact, where NumPy would have rounded large integers to floats.
        array = np.asarray(value, object)
        fits = [least <= item <= most and item == math.floor(item) for item in array.flat]
        _require(np.reshape(fits, array.shape), array, tensor)
    return array


def _require(fits: Any, array: Array, tensor: Tensor) -> None:
    if not np.all(fits):
        position = [int(index) for index in np.unravel_index(np.argmin(fits), array.shape)]
        place = f" at position {position}" if position else ""
        raise Unfit(f"{reprlib.repr(array.item(*position))}{place}, which does not fit in {tensor.element}")
