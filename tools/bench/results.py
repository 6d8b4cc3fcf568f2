"""Carries results between processes as files, and measures how far they are from the reference's."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

Tensors = dict[str, Any]
"""A result's tensors by their dotted paths. A lone tensor's path is empty."""


def save(result: Any, file: Path) -> None:
    with file.open("wb") as stream:
        pickle.dump(_flattened(result), stream, protocol=5)


def take(file: Path) -> Tensors:
    """Removes the file, before the system spends time on writing it to the disk."""
    with file.open("rb") as stream:
        tensors: Tensors = pickle.load(stream)
    file.unlink()
    return tensors


def error(actual: Tensors, expected: Tensors) -> float:
    """The greatest difference. Among several tensors, each one's is relative to its greatest element."""

    def types(tensors: Tensors) -> dict[str, Any]:
        return {key: (tensor.shape, tensor.dtype) for key, tensor in tensors.items()}

    if types(actual) != types(expected):
        return float("inf")
    scales = {key: np.max(np.abs(tensor)) if len(expected) > 1 else 1 for key, tensor in expected.items()}
    return float(np.max([np.max(np.abs(actual[key] - expected[key])) / scales[key] for key in expected]))


def _flattened(value: Any, *path: str) -> Tensors:
    if hasattr(value, "crow_indices") and value.is_sparse_csr:
        value = csr_array((value.values(), value.col_indices(), value.crow_indices()), shape=value.shape)
    if hasattr(value, "indptr"):
        # A product with a random vector does not depend on the order of entries, or on stored zeros.
        matrix = csr_array(
            tuple(map(np.asarray, (value.data, value.indices, value.indptr))), shape=value.shape
        )
        value = matrix @ np.random.default_rng(0).standard_normal(matrix.shape[1])
    if not isinstance(value, Mapping | list | tuple):
        return {".".join(path): np.asarray(value)}
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    return {name: leaf for key, item in items for name, leaf in _flattened(item, *path, str(key)).items()}
