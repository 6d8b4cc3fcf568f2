"""Devices in a grid with named axes, and how a tensor lies on them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TypeAlias

from kina_runtime.elements import Array

Region: TypeAlias = tuple[slice, ...]


@dataclass(frozen=True)
class Layout:
    """For each axis of a tensor, the mesh axes that cut it into even blocks, the slowest first.

    The tensor is the sum of what the devices along `partial` hold.
    """

    splits: tuple[tuple[str, ...], ...]
    partial: tuple[str, ...] = ()


@dataclass(frozen=True)
class Mesh:
    """Ranks count through the coordinates in row-major order, so neighbours differ on the last axis."""

    axes: tuple[str, ...]
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return ",".join(f"{axis.rpartition('.')[2]}:{size}" for axis, size in self.sizes.items())

    @cached_property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.axes, self.shape, strict=True))

    @property
    def devices(self) -> int:
        return math.prod(self.shape)

    def count(self, axes: Sequence[str]) -> int:
        """The number of devices in a group along `axes`."""
        return math.prod(self.sizes[axis] for axis in axes)

    def coordinate(self, rank: int, axis: str) -> int:
        position = self.axes.index(axis)
        return rank // math.prod(self.shape[position + 1 :]) % self.shape[position]

    def place(self, rank: int, axes: Sequence[str]) -> int:
        """A device's position in its group along `axes`, of which the first is the slowest."""
        place = 0
        for axis in axes:
            place = place * self.sizes[axis] + self.coordinate(rank, axis)
        return place

    def group(self, rank: int, axes: Sequence[str]) -> int:
        """Which of the groups along `axes` a device is in."""
        return self.place(rank, [axis for axis in self.axes if axis not in axes])

    def region(self, rank: int, layout: Layout, shape: Sequence[int]) -> Region:
        """The part of a whole tensor that a device holds."""
        blocks = zip(self.local_shape(layout, shape), layout.splits, strict=True)
        return tuple(slice(at := size * self.place(rank, axes), at + size) for size, axes in blocks)

    def block(self, rank: int, layout: Layout, whole: Array) -> Array:
        """A view of a device's region."""
        return whole[self.region(rank, layout, whole.shape)] if whole.ndim else whole

    def local_shape(self, layout: Layout, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(size // self.count(axes) for size, axes in zip(shape, layout.splits, strict=True))

    def whole_shape(self, layout: Layout, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(size * self.count(axes) for size, axes in zip(shape, layout.splits, strict=True))

    def owners(self, layout: Layout) -> list[int]:
        """The first device that holds each block."""
        cutting = [axis for axes in layout.splits for axis in axes]
        return [rank for rank in range(self.devices) if self.group(rank, cutting) == 0]


def slabs(shape: Sequence[int], most: int) -> Iterator[Region]:
    """Cuts a tensor into runs of at most `most` elements that follow each other in row-major order."""
    if 0 in shape:
        return iter(())
    cuts: list[list[slice]] = []
    for size in reversed(shape):
        step = max(1, min(most, size))
        cuts.insert(0, [slice(start, min(start + step, size)) for start in range(0, size, step)])
        most //= size
    return product(*cuts)
