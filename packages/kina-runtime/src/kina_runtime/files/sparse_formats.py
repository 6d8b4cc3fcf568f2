"""SciPy's sparse .npz, in which one tensor is several arrays. In a tree, their keys begin with its path."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

from kina_runtime.elements import Array
from kina_runtime.sparse import scipy_arrays
from kina_runtime.sparse.levels import NARROW, Entries
from kina_runtime.values import Unfit

_PARTS = ("format", "shape", "data", "indices", "indptr", "offsets", "row", "col", "coords", "_is_array")


def parts(value: Any) -> dict[str, Array]:
    """The arrays that `scipy.sparse.load_npz` reads."""
    entries = checked(value)
    found = {"shape": np.array(value.shape, np.int64), "_is_array": np.array(True)}
    if value.format in ("csr", "csc", "bsr"):
        own = {"indices": value.indices, "indptr": value.indptr, "data": value.data}
        return found | own | {"format": np.array(value.format.encode())}
    places = value.coords if value.format == "coo" else entries.indices
    own = {"row": places[0], "col": places[1]} if len(places) == 2 else {"coords": np.array(places)}
    return found | own | {"data": entries.values, "format": np.array(b"coo")}


def checked(value: Any) -> Entries:
    try:
        return scipy_arrays.entries_of(value)
    except Unfit as unfit:
        raise ValueError(f"it has {unfit}") from None


def joined(arrays: dict[str, Array]) -> Any:
    """The arrays of a .npz, with those of each sparse tensor as a SciPy array. A lone one is bare."""
    found: dict[str, object] = dict(arrays)
    for key, array in arrays.items():
        prefix = key.removesuffix("format")
        is_tag = prefix != key and prefix[-1:] in ("", ".") and array.dtype.kind in "SU" and array.size == 1
        if is_tag and f"{prefix}shape" in arrays:
            tensor = _tensor({name: arrays[prefix + name] for name in _PARTS if prefix + name in arrays})
            if not prefix:
                return tensor
            found = {name: each for name, each in found.items() if name not in [prefix + x for x in _PARTS]}
            found[prefix[:-1]] = tensor
    return found


def _tensor(own: dict[str, Array]) -> Any:
    format_, extents = str(own["format"].astype(str).item()), own["shape"]
    if format_ not in ("csr", "csc", "bsr", "coo", "dia"):
        raise ValueError(f"it has a sparse tensor in the unknown format {format_!r}")
    if extents.ndim != 1 or extents.dtype.kind not in "iu" or not extents.size or extents.min() < 0:
        raise ValueError(f"it has a sparse tensor of the impossible shape {extents.tolist()}")
    shape = tuple(extents.tolist())
    if (format_ != "coo" and len(shape) != 2 and (format_, len(shape)) != ("csr", 1)) or max(shape) >= 2**63:
        raise ValueError(f"it has a {format_} tensor of the impossible shape {list(shape)}")
    try:
        data = np.atleast_1d(own["data"])
        if format_ == "coo":
            rows = np.atleast_2d(own["coords"]) if "coords" in own else (own["row"], own["col"])
            held: dict[str, Any] = {"coords": tuple(map(np.atleast_1d, rows))}
        else:
            held = {name: own[name] for name in (("offsets",) if format_ == "dia" else ("indptr", "indices"))}
    except KeyError as missing:
        raise ValueError(f"its {format_} tensor lacks the array `{missing.args[0]}`") from None
    entries = checked(SimpleNamespace(format=format_, shape=shape, data=data, **held))
    if format_ in ("coo", "dia"):
        index = np.int32 if max(shape) < NARROW and entries.indices[0].dtype == np.int32 else np.int64
        return scipy_arrays.make(
            "coo", shape, [x.astype(index, copy=False) for x in entries.indices], entries.values
        )
    return scipy_arrays.make(format_, shape, [held["indptr"], held["indices"]], data)
