"""Kina's element types as NumPy dtypes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"

# In the order of `Element` in native/core/table.h.
NUMPY_NAMES = {
    "bool": "bool",
    "u8": "uint8",
    "i8": "int8",
    "i32": "int32",
    "i64": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
}
_KINA_NAMES = {name: element for element, name in NUMPY_NAMES.items()}


@cache
def dtype_named(name: str) -> np.dtype[Any]:
    # ml_dtypes can take a second to import, so only programs that use one of its types wait for it.
    dtype: np.dtype[Any] = np.dtype(getattr(np if hasattr(np, name) else import_module("ml_dtypes"), name))
    return dtype


class _Elements(Mapping[str, "np.dtype[Any]"]):
    def __getitem__(self, element: str) -> np.dtype[Any]:
        return dtype_named(NUMPY_NAMES[element])

    def __contains__(self, element: object) -> bool:
        return element in NUMPY_NAMES

    def __iter__(self) -> Iterator[str]:
        return iter(NUMPY_NAMES)

    def __len__(self) -> int:
        return len(NUMPY_NAMES)


ELEMENTS: Mapping[str, np.dtype[Any]] = _Elements()


@cache
def element_of(dtype: np.dtype[Any]) -> str | None:
    """Kina's name for a dtype of either byte order, or None if it has no such element type."""
    return _KINA_NAMES.get(dtype.name)
