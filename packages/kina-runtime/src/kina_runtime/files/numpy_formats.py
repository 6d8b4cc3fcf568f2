"""NumPy's .npy and .npz. They have no name for bf16, which NumPy and JAX store as two raw bytes."""

from __future__ import annotations

import math
import zipfile
import zlib
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from kina_runtime.elements import ELEMENTS, Array

_RAW_PAIR = np.dtype("V2")


def read_npy(file: IO[bytes], size: int) -> Array:
    shape, dtype = _read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, and those are never loaded")
    # Checked first, so that a damaged header cannot ask for any amount of memory.
    needed, present = math.prod(shape) * dtype.itemsize, size - file.tell()
    if needed > present:
        raise ValueError(
            f"it is truncated: {dtype}{list(shape)} needs {needed} bytes, and there are {present}"
        )
    file.seek(0)
    array: Array = npy.read_array(file, allow_pickle=False)
    return array.view(ELEMENTS["bf16"]) if dtype == _RAW_PAIR else array


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    if not npy.MAGIC_PREFIX.startswith(file.read(len(npy.MAGIC_PREFIX))):
        raise ValueError("it does not start as a .npy file does")
    file.seek(0)
    try:
        major, _ = npy.read_magic(file)
        shape, _, dtype = (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(file)
    except (ValueError, SyntaxError, TokenError, TypeError, IndexError) as error:
        raise ValueError(f"its header is truncated or malformed ({error})") from None
    if not all(0 <= extent < 2**63 for extent in shape):
        raise ValueError(f"its header has the impossible shape {shape}")
    return shape, dtype


def read_npz(file: IO[bytes], size: int) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(file) as archive:
            return {
                entry.filename.removesuffix(".npy"): _read_entry(archive, entry)
                for entry in archive.infolist()
            }
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"its {size} bytes are a truncated or damaged zip archive ({error})") from None


def _read_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Array:
    with archive.open(entry) as file:
        try:
            return read_npy(file, entry.file_size)
        except ValueError as error:
            raise ValueError(f"in `{entry.filename}`, {error}") from None


def write_npy(file: IO[bytes], arrays: dict[str, Array]) -> None:
    if len(arrays) != 1:
        raise ValueError(
            f"a .npy file holds one tensor, and there are {len(arrays)}; use .npz or .safetensors"
        )
    [array] = arrays.values()
    npy.write_array(file, array, allow_pickle=False)


def write_npz(file: IO[bytes], arrays: dict[str, Array]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as entry:
                npy.write_array(entry, array, allow_pickle=False)
