"""NumPy's .npy and .npz. They have no name for bf16, which NumPy and JAX store as two raw bytes."""

from __future__ import annotations

import math
import zipfile
import zlib
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from kina_runtime.devices.shards import Stream
from kina_runtime.elements import ELEMENTS, Array
from kina_runtime.mapping import mapped

_RAW_PAIR = np.dtype("V2")


def read_npy(file: IO[bytes], size: int) -> Array:
    _check(file, size)
    file.seek(0)
    return _named(npy.read_array(file, allow_pickle=False))


def map_npy(file: IO[bytes], size: int) -> Array:
    shape, by_columns, dtype = _check(file, size)
    return _named(np.ndarray(shape, dtype, mapped(file), file.tell(), order="F" if by_columns else "C"))


def _named(array: Array) -> Array:
    return array.view(ELEMENTS["bf16"]) if array.dtype == _RAW_PAIR else array


def _check(file: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    shape, by_columns, dtype = _read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, and those are never loaded")
    # Checked first, so that a damaged header cannot ask for any amount of memory.
    needed, present = math.prod(shape) * dtype.itemsize, size - file.tell()
    if needed > present:
        raise ValueError(
            f"it is truncated: {dtype}{list(shape)} needs {needed} bytes, and there are {present}"
        )
    return shape, by_columns, dtype


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if not npy.MAGIC_PREFIX.startswith(file.read(len(npy.MAGIC_PREFIX))):
        raise ValueError("it does not start as a .npy file does")
    file.seek(0)
    try:
        major, _ = npy.read_magic(file)
        shape, by_columns, dtype = (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(
            file
        )
    except (ValueError, SyntaxError, TokenError, TypeError, IndexError) as error:
        raise ValueError(f"its header is truncated or malformed ({error})") from None
    if not all(0 <= extent < 2**63 for extent in shape):
        raise ValueError(f"its header has the impossible shape {shape}")
    return shape, by_columns, dtype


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
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"`{entry.filename}` is damaged, or compressed in a way that NumPy never uses")
    with archive.open(entry) as file:
        try:
            return read_npy(file, entry.file_size)
        except ValueError as error:
            raise ValueError(f"in `{entry.filename}`, {error}") from None


def write_npy(file: IO[bytes], arrays: dict[str, Array | Stream]) -> None:
    if len(arrays) != 1:
        raise ValueError(
            f"a .npy file holds one tensor, and there are {len(arrays)}; use .npz or .safetensors"
        )
    [array] = arrays.values()
    _write_array(file, array)


def _write_array(file: IO[bytes], array: Array | Stream) -> None:
    if not isinstance(array, Stream):
        npy.write_array(file, array, allow_pickle=False)
        return
    header = {"descr": npy.dtype_to_descr(array.dtype), "fortran_order": False, "shape": array.shape}
    npy.write_array_header_1_0(file, header)
    for run in array.runs():
        file.write(run.reshape(-1).view(np.uint8).data)


def write_npz(file: IO[bytes], arrays: dict[str, Array | Stream]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as entry:
                _write_array(entry, array)
