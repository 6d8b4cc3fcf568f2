"""Lets the check of a signature, which reads NumPy arrays, judge tensors that stay on a GPU.

Each is replaced by zeros of its shape and type, which take no memory, and is found again by its path.
"""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import Any, Protocol, TypeVar

import numpy as np

from kina_runtime import table
from kina_runtime.elements import Array
from kina_runtime.signature import Signature
from kina_runtime.values import is_sparse

_PLAIN = frozenset({np.ndarray, bool, int, float, str})
_DEEPEST = 100


class Resident(Protocol):
    """A tensor on the GPU."""

    def stand_in(self) -> Array: ...

    def download(self) -> Array: ...


_Found = TypeVar("_Found", bound=Resident)


def is_inside(path: str, arguments: Collection[str]) -> bool:
    """Whether the path is that of an item of a list, which is given for one of these tensors."""
    while path := path.rpartition(".")[0]:
        if path in arguments:
            return True
    return False


def inspected(signature: Signature) -> frozenset[str]:
    """The paths of the arguments whose elements the check reads."""
    indices = (path for path, tensor in table.arguments(signature) if tensor.bound is not None)
    return frozenset({*indices, *(each.path for each in signature.structures)})


@lru_cache(1024)
def stand_in(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    zeros = mmap.mmap(-1, max(1, math.prod(shape) * dtype.itemsize), mmap.MAP_PRIVATE, mmap.PROT_READ)
    array: Array = np.ndarray(shape, dtype, zeros)
    return array


def replaced(
    arguments: Mapping[str, object],
    find: Callable[[object, str], _Found | None],
    downloaded: Collection[str],
) -> tuple[dict[str, object], dict[str, _Found]]:
    """The values with no GPU tensor in them, and those tensors. The `downloaded` have their true elements."""
    found: dict[str, _Found] = {}

    def visit(value: object, path: str, depth: int) -> object:
        if depth < _DEEPEST and isinstance(value, Mapping) and not is_sparse(value):
            return {key: visit(item, f"{path}.{key}", depth + 1) for key, item in value.items()}
        if depth < _DEEPEST and isinstance(value, list | tuple):
            items = [visit(item, f"{path}.{place}", depth + 1) for place, item in enumerate(value)]
            return items if isinstance(value, list) else tuple(items)
        resident = None if type(value) in _PLAIN else find(value, path)
        if resident is None:
            return value
        found[path] = resident
        return resident.download() if path in downloaded else resident.stand_in()

    return {name: visit(value, name, 0) for name, value in arguments.items()}, found
