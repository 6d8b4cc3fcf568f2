"""Takes one sparse argument apart into the arrays that the entry needs, and puts one result together."""

from __future__ import annotations

from typing import Any

import numpy as np

from kina_runtime.elements import ELEMENTS, Array, element_of
from kina_runtime.errors import RunError
from kina_runtime.signature import Sparse, Tensor
from kina_runtime.sparse import scipy_arrays
from kina_runtime.sparse.levels import NARROW, pack, unpack
from kina_runtime.values import Unfit, from_text, is_sparse, to_array


class Codec:
    """native/python/tree.h uses `count`, `split` and `join`. `expectation` begins a refusal."""

    def __init__(self, tree: Sparse, expectation: str) -> None:
        self.count = len(tree.arrays)
        self._levels, self._rank, self._expectation = tree.levels, len(tree.shape), expectation
        self._values = tree.arrays[-1][1]
        self._format = scipy_arrays.format_of(tree.levels, self._rank)
        self._block = tuple(level.block for level in tree.levels[:2]) if self._format == "bsr" else (1, 1)

    def split(self, value: Any) -> list[Array] | str:
        """The arrays, or else what came instead, since a dispatcher may have another function to try.

        They keep their own element types. If the format matches they are shared and unchecked.
        """
        try:
            if not is_sparse(value):
                raise Unfit(_not_sparse(value))
            if len(value.shape) != self._rank:
                raise Unfit(f"a {type(value).__name__} of shape {list(value.shape)}")
            if scipy_arrays.is_untyped(value):
                entries = scipy_arrays.entries_of(value)
                return pack(self._levels, entries._replace(values=from_text(entries.values, self._values)))
            if value.format == self._format and scipy_arrays.block_of(value) == self._block:
                return scipy_arrays.arrays_of(value)
            return pack(self._levels, scipy_arrays.entries_of(value))
        except Unfit as unfit:
            return str(unfit)
        except MemoryError as error:
            raise RunError("K7210", f"{self._expectation}, which there is no memory for: {error}") from None

    def join(self, arrays: list[Array]) -> object:
        shape, values = tuple(arrays[0].tolist()), arrays[-1]
        if self._format == "coo":
            return scipy_arrays.make("coo", shape, arrays[2:-1], values)
        if self._format in ("csr", "csc"):
            return scipy_arrays.make(self._format, shape, arrays[1:-1], values)
        if self._format == "bsr" and not (shape[0] % self._block[0] or shape[1] % self._block[1]):
            return scipy_arrays.make("bsr", shape, arrays[1:-1], values.reshape(-1, *self._block))
        entries = unpack(self._levels, arrays)
        # A matrix with few rows in use may have too many for a `pos` of them all.
        major = self._levels[0].axis
        if self._rank != 2 or shape[major] > max(64 * len(values), 2**24):
            return scipy_arrays.make("coo", shape, entries.indices, entries.values)
        nearest = ("csr", "csc")[major]
        _, *indices, values = pack(scipy_arrays.levels_of(nearest, 2) or (), entries)
        return scipy_arrays.make(nearest, shape, indices, values)


def _not_sparse(value: object) -> str:
    cure = "pass a SciPy sparse array, such as `scipy.sparse.coo_array(x)`"
    try:
        array = to_array(value)
    except Unfit:
        return f"a value of type {type(value).__name__}; {cure}"
    return f"a dense {element_of(array.dtype) or array.dtype}{list(array.shape)}; {cure}"


def has_wide_indices(value: Any) -> bool:
    """Whether a SciPy array is best served by code for 64-bit indices."""
    own = value.coords if value.format == "coo" else [getattr(value, "indices", None)]
    return max(value.shape) >= NARROW or any(getattr(each, "dtype", None) == np.int64 for each in own)


def as_indices(value: object, tensor: Tensor) -> Array:
    """An index array at the width that the code was compiled for."""
    array, dtype = to_array(value), ELEMENTS[tensor.element]
    if array.dtype.kind not in "iu":
        raise Unfit(f"an array of {array.dtype}")
    limits = np.iinfo(dtype)
    if (
        not np.can_cast(array.dtype, dtype)
        and array.size
        and not limits.min <= array.min() <= array.max() <= limits.max
    ):
        position = int(np.argmax((array < limits.min) | (array > limits.max)))
        raise Unfit(f"{array.flat[position]} at position {position}, which does not fit in {tensor.element}")
    return array.astype(dtype, order="C", copy=False).view(dtype)
