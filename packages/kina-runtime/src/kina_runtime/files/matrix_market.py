"""Matrix Market files, plain or gzipped. SciPy parses and prints them."""

from __future__ import annotations

import gzip
import io
import zlib
from collections.abc import Mapping
from importlib import import_module
from typing import IO, Any, cast

import numpy as np

from kina_runtime.files.sparse_formats import checked
from kina_runtime.sparse import scipy_arrays
from kina_runtime.values import is_sparse

_BANNER = b"%%matrixmarket"


def read(file: IO[bytes], _: int) -> Any:
    """A coo_array, or for the `array` layout a NumPy array. Its numbers have no element type of their own."""
    text = file.read()
    if text[: len(_BANNER)].lower() != _BANNER:
        raise ValueError("it does not start with %%MatrixMarket")
    scipy_arrays.scipy_sparse()
    scipy_io = import_module("scipy.io")
    try:
        rows, columns, count, layout, field, _ = scipy_io.mminfo(io.BytesIO(text))
        if field == "complex":
            raise ValueError("it holds complex numbers, which Kina has no type for")
        # Checked first, so that a damaged header cannot ask for any amount of memory.
        if count > 2 * len(text):
            raise ValueError(f"it is truncated: its header promises {count} entries, in {len(text)} bytes")
        if not text.endswith(b"\n"):
            text += b"\n"
        found = scipy_io.mmread(io.BytesIO(text)) if count else np.zeros(0)
    except (OverflowError, RuntimeError) as error:
        raise ValueError(str(error)) from None
    if layout == "array":
        return found.reshape(rows, columns)
    if not count:
        found = scipy_arrays.make("coo", (rows, columns), [np.zeros(0, np.int32)] * 2, found)
    entries = checked(found)
    return scipy_arrays.untyped(scipy_arrays.make("coo", entries.shape, entries.indices, entries.values))


def read_gzipped(file: IO[bytes], size: int) -> Any:
    try:
        text = gzip.decompress(file.read())
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"its {size} bytes are a truncated or damaged gzip stream ({error})") from None
    return read(io.BytesIO(text), len(text))


def write(file: IO[bytes], tensors: Mapping[str, Any]) -> None:
    if len(tensors) != 1:
        raise ValueError(
            f"a Matrix Market file holds one matrix, and there are {len(tensors)} tensors; use .npz"
        )
    [matrix] = tensors.values()
    if len(matrix.shape) != 2:
        raise ValueError(f"a Matrix Market file holds a matrix, and this has the shape {list(matrix.shape)}")
    scipy_arrays.scipy_sparse()
    wide = (
        np.int64 if matrix.dtype.kind in "biu" else np.float32 if matrix.dtype.itemsize <= 4 else np.float64
    )
    if is_sparse(matrix):
        entries = checked(matrix)
        matrix = scipy_arrays.make("coo", entries.shape, entries.indices, entries.values.astype(wide))
    else:
        runs = (
            [run.reshape(-1).copy() for run in matrix.runs()]
            if hasattr(matrix, "runs")
            else [matrix.reshape(-1)]
        )
        matrix = np.concatenate(runs).reshape(matrix.shape).astype(wide)
    # Printed to memory, so that a full disk is this function's error, and not one inside SciPy's threads.
    text = io.BytesIO()
    import_module("scipy.io").mmwrite(text, matrix, symmetry="general")
    file.write(text.getbuffer())


def write_gzipped(file: IO[bytes], tensors: Mapping[str, Any]) -> None:
    with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
        write(cast("IO[bytes]", packed), tensors)
