"""safetensors: the length of a header, the header as JSON, and the tensors' bytes one after the other.

The `safetensors` package copies each tensor out of the file, where this maps it.
"""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from kina_runtime.devices.shards import Stream
from kina_runtime.elements import NUMPY_NAMES, Array, dtype_named
from kina_runtime.mapping import mapped

# Beyond Kina's own types, these let a checkpoint have spare tensors, and indices of any width.
_NUMPY_NAMES = {
    **{element.upper(): name for element, name in NUMPY_NAMES.items()},
    "I16": "int16",
    "U16": "uint16",
    "U32": "uint32",
    "U64": "uint64",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
}
_FORMAT_NAMES = {numpy_name: name for name, numpy_name in _NUMPY_NAMES.items()}
_METADATA = "__metadata__"
_LENGTH_BYTES = 8
_LONGEST_HEADER = 100_000_000
_ALIGNMENT = 64


@dataclass(frozen=True, slots=True)
class _Entry:
    key: str
    dtype: np.dtype[Any]
    shape: list[int]
    begin: int
    end: int


def read(file: BinaryIO, size: int) -> dict[str, Array]:
    entries = [_entry(key, record) for key, record in _read_header(file, size).items() if key != _METADATA]
    start = file.tell()
    _check_extents(entries, size - start)
    data = mapped(file)[start:]
    return {
        entry.key: data[entry.begin : entry.end].view(entry.dtype).reshape(entry.shape) for entry in entries
    }


def _read_header(file: BinaryIO, size: int) -> dict[str, object]:
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    if length > _LONGEST_HEADER:
        raise ValueError("it does not start as a .safetensors file does")
    if _LENGTH_BYTES + length > size:
        raise ValueError(f"it is truncated: the header ends at byte {_LENGTH_BYTES + length} of {size}")
    try:
        header = json.loads(file.read(length).decode())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its header is malformed ({error})") from None
    if not isinstance(header, dict):
        raise ValueError("its header is malformed (not a JSON object)")
    return header


def _entry(key: str, record: object) -> _Entry:
    match record:
        case {"dtype": str(name), "shape": [*shape], "data_offsets": [begin, end]} if all(
            type(number) is int and 0 <= number < 2**63 for number in (*shape, begin, end)
        ):
            if name not in _NUMPY_NAMES:
                raise ValueError(f"`{key}` has the unknown element type {name}")
            dtype = dtype_named(_NUMPY_NAMES[name])
            if (needed := math.prod(shape) * dtype.itemsize) != end - begin:
                raise ValueError(
                    f"`{key}` is {name}{shape}, which needs {needed} bytes, and has {end - begin}"
                )
            return _Entry(key, dtype, shape, begin, end)
    raise ValueError(f"the header's entry for `{key}` is malformed")


def _check_extents(entries: list[_Entry], present: int) -> None:
    covered = 0
    for entry in sorted(entries, key=lambda entry: (entry.begin, entry.end)):
        if entry.begin != covered:
            raise ValueError(
                f"`{entry.key}` starts at byte {entry.begin} of the data, and should at {covered}"
            )
        covered = entry.end
    if covered != present:
        fault = "it is truncated" if covered > present else "it is too long"
        raise ValueError(f"{fault}: the tensors need {covered} bytes, and there are {present}")


def write(file: BinaryIO, arrays: dict[str, Array | Stream]) -> None:
    if _METADATA in arrays:
        raise ValueError(f"the format reserves the key `{_METADATA}`")
    # The format allows no gaps, so only putting the widest elements first keeps every tensor aligned.
    ordered = sorted(arrays.items(), key=lambda item: -item[1].itemsize)
    header: dict[str, object] = dict.fromkeys(arrays)
    offset = 0
    for key, array in ordered:
        name = _FORMAT_NAMES.get(array.dtype.name)
        if name is None:
            raise ValueError(f"`{key}` has the element type {array.dtype}, which the format lacks")
        header[key] = {"dtype": name, "shape": array.shape, "data_offsets": [offset, offset + array.nbytes]}
        offset += array.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH_BYTES + len(text)) % _ALIGNMENT)
    file.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
    for _, array in ordered:
        for run in array.runs() if isinstance(array, Stream) else [array]:
            dense = run.astype(dtype_named(array.dtype.name), order="C", copy=False)
            file.write(dense.reshape(-1).view(np.uint8).data)
