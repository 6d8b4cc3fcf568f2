"""Kina's element types as NumPy dtypes."""

from __future__ import annotations

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"

# In the order of `Element` in native/core/table.h.
ELEMENTS: dict[str, np.dtype[Any]] = {
    "bool": np.dtype(np.bool_),
    "u8": np.dtype(np.uint8),
    "i8": np.dtype(np.int8),
    "i32": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
}

_NAMES = {dtype: name for name, dtype in ELEMENTS.items()}


def element_of(dtype: np.dtype[Any]) -> str | None:
    """Kina's name for a dtype of either byte order, or None if it has no such element type."""
    return _NAMES.get(native_order(dtype))


def native_order(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.isnative else dtype.newbyteorder()
