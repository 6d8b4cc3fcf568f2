"""Between a list of entries and the arrays of a format, for any levels. This is the path that copies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kina_runtime.elements import Array
from kina_runtime.signature import Level

NARROW = 2**31
"""Extents and counts below this fit in 32-bit indices."""


class Entries(NamedTuple):
    """One array of indices for each axis, all in range. Entries may be in any order, and may repeat."""

    shape: tuple[int, ...]
    indices: tuple[Array, ...]
    values: Array


def extent_of(level: Level, shape: Sequence[int]) -> int:
    return level.block if level.part == "inner" else -(-shape[level.axis] // _scale(level))


def _scale(level: Level) -> int:
    return level.block if level.part == "outer" else 1


def repacked(levels: Sequence[Level], arrays: Sequence[Array]) -> list[Array]:
    """New arrays in canonical order, for consistent ones that are out of order."""
    return pack(levels, unpack(levels, arrays))


def unpack(levels: Sequence[Level], arrays: Sequence[Array]) -> Entries:
    """The entries of consistent arrays: the shape, each `pos` and `crd`, and the values."""
    shape, pending, values = tuple(arrays[0].tolist()), iter(arrays[1:-1]), arrays[-1]
    indices: dict[int, Array] = {}
    count = 1
    for level in levels:
        if level.kind == "dense":
            extent = extent_of(level, shape)
            indices = {axis: np.repeat(each, extent) for axis, each in indices.items()}
            coordinates = np.tile(np.arange(extent), count)
        elif level.kind == "compressed":
            children = np.diff(next(pending))
            indices = {axis: np.repeat(each, children) for axis, each in indices.items()}
            coordinates = next(pending)
        else:
            coordinates = next(pending)
        count = len(coordinates)
        indices[level.axis] = indices.get(level.axis, 0) + coordinates.astype(np.int64) * _scale(level)
    ordered = tuple(indices[axis] for axis in range(len(shape)))
    if any(shape[level.axis] % level.block for level in levels):
        inside = np.all([each < extent for each, extent in zip(ordered, shape, strict=True)], axis=0)
        return Entries(shape, tuple(each[inside] for each in ordered), values[inside])
    return Entries(shape, ordered, values)


def pack(levels: Sequence[Level], entries: Entries) -> list[Array]:
    """The canonical arrays. Entries at one place are added, and stored zeros stay."""
    shape, values = entries.shape, entries.values
    extents = [extent_of(level, shape) for level in levels]
    keys = [_coordinates(level, entries.indices[level.axis].astype(np.int64, copy=False)) for level in levels]
    order = _order(keys, extents)
    keys, values = [key[order] for key in keys], values[order]

    arrays: list[Array] = []
    # For each entry its position in the level reached, and whether it is the first there.
    positions, count = np.zeros(len(values), np.int64), 1
    begins = np.arange(len(values)) == 0
    for depth, level in enumerate(levels):
        if level.kind == "singleton":
            continue
        run = [keys[depth]]
        while depth + len(run) < len(levels) and levels[depth + len(run)].kind == "singleton":
            run.append(keys[depth + len(run)])
        for key in run:
            begins[1:] |= key[1:] != key[:-1]
        if level.kind == "dense":
            positions, count = positions * extents[depth] + run[0], count * extents[depth]
            if count >= 2**59:
                raise MemoryError(f"the format's dense levels have {count} positions")
        else:
            pos = np.zeros(count + 1, np.int64)
            np.cumsum(np.bincount(positions[begins], minlength=count), out=pos[1:])
            arrays += [pos, *(key[begins] for key in run)]
            positions, count = np.cumsum(begins) - 1, int(pos[-1])

    stored = np.zeros(count, values.dtype)
    firsts = np.flatnonzero(begins)
    repeats = len(firsts) < len(values)
    stored[positions[firsts]] = np.add.reduceat(values, firsts, dtype=values.dtype) if repeats else values
    index = np.int32 if max(*shape, len(values)) < NARROW else np.int64
    return [np.array(shape, np.int64), *(array.astype(index) for array in arrays), stored]


def _coordinates(level: Level, indices: Array) -> Array:
    if level.part == "whole":
        return indices
    return indices // level.block if level.part == "outer" else indices % level.block


def _order(keys: list[Array], extents: list[int]) -> Array:
    """The stable order of the keys, so that repeated entries are added in the order given."""
    count = len(keys[0])
    if math.prod(extents) * count >= 2**63 or count == 0:
        return np.lexsort(keys[::-1])
    # One number holds all the keys and the position, since NumPy sorts numbers much the fastest.
    joined = np.zeros(count, np.int64)
    for key, extent in zip((*keys, np.arange(count)), (*extents, count), strict=True):
        joined *= extent
        joined += key
    joined.sort()
    return joined % count
