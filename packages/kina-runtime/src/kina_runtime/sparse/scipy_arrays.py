"""Reads SciPy's sparse arrays, and makes them.

SciPy's own conversions trust an array's indices, and can crash on wrong ones or sort them in place. So only
the attributes that hold the data are read here, and they are checked first.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from kina_runtime.elements import Array
from kina_runtime.errors import DataError
from kina_runtime.signature import Level
from kina_runtime.sparse.levels import NARROW, Entries, extent_of, unpack
from kina_runtime.values import Unfit


def scipy_sparse() -> ModuleType:
    try:
        return import_module("scipy.sparse")
    except ImportError:
        raise DataError("sparse tensors are SciPy arrays in Python: run `pip install scipy`") from None


def levels_of(format_: str, rank: int, block: Sequence[int] = (1, 1)) -> tuple[Level, ...] | None:
    """The levels of one of SciPy's formats, if it has any."""
    match format_, rank:
        case "coo", _:
            return (Level("compressed", 0), *(Level("singleton", axis) for axis in range(1, rank)))
        case "csr", 1:
            return (Level("compressed", 0),)
        case "csr", 2:
            return (Level("dense", 0), Level("compressed", 1))
        case "csc", 2:
            return (Level("dense", 1), Level("compressed", 0))
        case "bsr", 2:
            outer = (Level("dense", 0, "outer", block[0]), Level("compressed", 1, "outer", block[1]))
            return (*outer, Level("dense", 0, "inner", block[0]), Level("dense", 1, "inner", block[1]))
    return None


def format_of(levels: tuple[Level, ...], rank: int) -> str | None:
    """SciPy's name for these levels, if it has one."""
    block = [level.block for level in levels[:2]]
    names = ("coo", "csr", "csc", "bsr") if len(block) == 2 else ("coo",)
    return next((name for name in names if levels_of(name, rank, block) == levels), None)


def block_of(value: Any) -> tuple[int, ...]:
    if value.format != "bsr":
        return (1, 1)
    if np.ndim(value.data) != 3 or 0 in value.data.shape[1:]:
        raise Unfit(f"a {value.format} array whose `data` is not a list of blocks")
    return tuple(value.data.shape[1:])


def arrays_of(value: Any) -> list[Array]:
    """The unchecked arrays of a csr, csc, bsr or coo, in the order of its levels, without a copy."""
    shape = np.array(value.shape, np.int64)
    if value.format != "coo":
        return [shape, value.indptr, value.indices, value.data.reshape(-1)]
    coords = value.coords
    if len(coords) != len(shape):
        raise Unfit(f"a {value.format} array with {len(coords)} arrays of `coords` for {len(shape)} axes")
    count = len(coords[0])
    narrow = count < NARROW and coords[0].dtype == np.int32
    return [shape, np.array((0, count), np.int32 if narrow else np.int64), *coords, value.data]


def entries_of(value: Any) -> Entries:
    """The stored entries of any format. Raises Unfit, with the position, if its arrays are inconsistent."""
    try:
        match value.format:
            case "dia":
                return _diagonals(value)
            case "lil":
                return _lists(value)
            case "dok":
                keys = np.array(list(value.keys()), np.int64).reshape(-1, value.ndim)
                return _listed(
                    value.shape, "keys", tuple(keys.T), np.array(list(value.values()), value.dtype)
                )
            case "coo":
                return _listed(value.shape, "coords", tuple(arrays_of(value)[2:-1]), value.data)
        return _compressed(value)
    except _Inconsistent as cause:
        raise Unfit(f"a {value.format} array whose {cause}") from None


class _Inconsistent(Exception):
    """Says what is wrong, in words that can follow "whose"."""


def _vector(name: str, array: Any, length: int) -> None:
    if np.shape(array) != (length,):
        raise _Inconsistent(f"`{name}` has the shape {list(np.shape(array))}, where it needs [{length}]")


def _within(name: str, indices: Array, length: int, stop: int) -> None:
    _vector(name, indices, length)
    if indices.dtype.kind not in "iu":
        raise _Inconsistent(f"`{name}` holds {indices.dtype}, and not integers")
    if length and (indices.min() < 0 or indices.max() >= stop):
        position = int(np.argmax((indices < 0) | (indices >= stop)))
        raise _Inconsistent(
            f"`{name}` has {indices[position]} at position {position}; it must be at least 0 and below {stop}"
        )


def _listed(shape: tuple[int, ...], name: str, indices: tuple[Array, ...], values: Array) -> Entries:
    _vector("data", values, np.size(values))
    for axis, (each, extent) in enumerate(zip(indices, shape, strict=True)):
        _within(f"{name}[{axis}]", each, len(values), extent)
    return Entries(shape, indices, values)


def _compressed(value: Any) -> Entries:
    levels = levels_of(value.format, len(value.shape), block_of(value))
    if levels is None:
        raise _Inconsistent(f"format, {value.format}, is not one that Kina reads")
    *outer, inner = (extent_of(level, value.shape) for level in levels[:2])
    pos, count = value.indptr, len(value.data)
    if value.format != "bsr":
        _vector("data", value.data, count)
    _within("indices", value.indices, count, inner)
    _within("indptr", pos, (outer[0] if outer else 1) + 1, count + 1)
    wrong = np.concatenate(([pos[0] != 0], pos[1:] < pos[:-1]))
    wrong[-1] |= pos[-1] != count
    if wrong.any():
        position = int(np.argmax(wrong))
        raise _Inconsistent(
            f"`indptr` has {pos[position]} at position {position}; it must go from 0 to {count}, not falling"
        )
    return unpack(levels, arrays_of(value))


def _diagonals(value: Any) -> Entries:
    """As in SciPy, the zeros of a diagonal are not entries."""
    if np.ndim(value.data) != 2:
        raise _Inconsistent("`data` is not a matrix")
    _vector("offsets", value.offsets, len(value.data))
    diagonals, columns = np.nonzero(value.data[:, : value.shape[1]])
    rows = columns - value.offsets.astype(np.int64)[diagonals]
    inside = (rows >= 0) & (rows < value.shape[0])
    return Entries(value.shape, (rows[inside], columns[inside]), value.data[diagonals, columns][inside])


def _lists(value: Any) -> Entries:
    _vector("rows", value.rows, value.shape[0])
    _vector("data", value.data, value.shape[0])
    for row, (columns, values) in enumerate(zip(value.rows, value.data, strict=True)):
        if len(columns) != len(values):
            raise _Inconsistent(f"`rows` and `data` have lists of different lengths at position {row}")
    rows = np.repeat(np.arange(value.shape[0]), np.fromiter(map(len, value.rows), np.int64))
    columns = np.fromiter(itertools.chain.from_iterable(value.rows), np.int64)
    values = np.fromiter(itertools.chain.from_iterable(value.data), value.dtype)
    _within("rows", columns, len(rows), value.shape[1])
    return Entries(value.shape, (rows, columns), values)


def make(format_: str, shape: tuple[int, ...], indices: Sequence[Array], values: Array) -> Any:
    """A SciPy array over consistent arrays: `pos` and `crd`, or for coo the coordinates.

    Its constructor sees none of them, since it would check and perhaps copy them, and refuses f16 and bf16.
    """
    kind = getattr(scipy_sparse(), f"{format_}_array")
    made = kind.__new__(kind)
    vars(made).update(_blank(kind), _shape=shape, data=values)
    # SciPy's kernels need index arrays of one type, in which the extents fit.
    narrow = indices[-1].dtype == np.int32 and max(*shape, values.size) < NARROW
    alike = tuple(array.astype(np.int32 if narrow else np.int64, copy=False) for array in indices)
    if format_ == "coo":
        made.coords = alike
    else:
        made.indptr, made.indices = alike
    return made


def untyped(value: Any) -> Any:
    """Marks values that were read from text, and so take a parameter's element type as literals do."""
    vars(value)[_UNTYPED] = value.data
    return value


def is_untyped(value: Any) -> bool:
    return vars(value).get(_UNTYPED) is getattr(value, "data", False)


_UNTYPED = "_kina_untyped"
_BLANKS: dict[type, dict[str, object]] = {}


def _blank(kind: type) -> dict[str, object]:
    """The other attributes of an array of this class, whichever this version of SciPy has."""
    if kind not in _BLANKS:
        _BLANKS[kind] = {**vars(kind((1, 1)))}
        if "has_canonical_format" in _BLANKS[kind]:
            _BLANKS[kind]["has_canonical_format"] = False
    return _BLANKS[kind]
