"""Files mapped into memory, from which a device reads its own part of a tensor and nothing else."""

from __future__ import annotations

import math
import mmap
import os
import weakref
from typing import IO

import numpy as np

from kina_runtime.elements import Array
from kina_runtime.errors import DataError

# Shorter runs share their pages with the runs of other devices, and are not worth a system call each.
_SHORTEST_READ = 512


class _Mapping(mmap.mmap):
    descriptor: int
    parts: dict[tuple[object, ...], Array]


def mapped(file: IO[bytes]) -> Array:
    """The bytes of a file, read-only."""
    mapping = _Mapping(file.fileno(), 0, access=mmap.ACCESS_READ)
    mapping.descriptor, mapping.parts = os.dup(file.fileno()), {}
    weakref.finalize(mapping, os.close, mapping.descriptor)
    return np.frombuffer(mapping, np.uint8)


def owner(array: Array) -> object:
    """What holds the memory of a view, or None if NumPy does."""
    base: object = array
    while isinstance(base, np.ndarray | memoryview):
        base = base.base if isinstance(base, np.ndarray) else base.obj
    return base


def dense(view: Array) -> Array:
    """A block of a row-major array, in row-major order. That of a mapped file is read once, and kept."""
    if view.flags.c_contiguous:
        return view
    if not isinstance(mapping := owner(view), _Mapping):
        return view.copy()
    start = view.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data
    key = (start, view.shape, view.strides, view.dtype)
    if key not in mapping.parts:
        mapping.parts[key] = _read(mapping.descriptor, start, view)
    return mapping.parts[key]


def _read(descriptor: int, start: int, view: Array) -> Array:
    """Touching the mapping would bring in the pages around each run, which hold the other devices' parts."""
    outer = next(n for n in range(view.ndim + 1) if view[(0,) * n + (...,)].flags.c_contiguous)
    run = math.prod(view.shape[outer:]) * view.itemsize
    if run < _SHORTEST_READ:
        return view.copy()
    part = np.empty(view.shape, view.dtype)
    offsets = start + np.indices(view.shape[:outer]).reshape(outer, -1).T @ view.strides[:outer]
    for offset, row in zip(offsets.tolist(), part.view(np.uint8).reshape(-1, run), strict=True):
        done = 0
        while done < run:
            if not (count := os.preadv(descriptor, [row[done:].data], offset + done)):
                raise DataError("a file was truncated while its tensors were in use")
            done += count
    return part
