"""The part of a tensor that one device holds."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

import numpy as np

from kina_runtime import mapping
from kina_runtime.devices.mesh import Layout, Mesh, Region
from kina_runtime.elements import Array, element_of
from kina_runtime.values import is_sparse


@dataclass(frozen=True)
class Stream:
    """A tensor that is being saved, whose elements come a run at a time in row-major order."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    runs: Callable[[], Iterator[Array]]

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize


class Job(Protocol):
    """The ranks among which a tensor is spread. Every rank must make the same calls."""

    rank: int

    def gather(self, shard: Shard) -> Array: ...

    def save(
        self, tensors: Mapping[str, Array | Shard], store: Callable[[dict[str, Array | Stream]], None]
    ) -> None:
        """Runs `store` on the first rank."""


@dataclass(frozen=True, eq=False, repr=False)
class Shard:
    """A split result under MPI. `local` is the `region` of the whole tensor that this rank holds.

    It can be passed to a sharded function or saved with `write`, on every rank at once.
    """

    local: Array
    layout: Layout
    mesh: Mesh
    job: Job

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mesh.whole_shape(self.layout, self.local.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.local.dtype

    @property
    def region(self) -> Region:
        return self.mesh.region(self.job.rank, self.layout, self.shape)

    def whole(self) -> Array:
        """The whole tensor. Every rank must ask for it."""
        return self.job.gather(self)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("each rank holds only a part of it; use `.local`, or `.whole()` on every rank")

    def __repr__(self) -> str:
        spans = ", ".join(f"{each.start}:{each.stop}" for each in self.region)
        return f"<kina.Shard [{spans}] of {element_of(self.dtype)}{list(self.shape)}>"


class _Zeros(mmap.mmap):
    shard: Shard


def with_stand_ins(value: Any) -> Any:
    """Puts zeros of the whole shape, which take no memory, in place of each Shard, for a call's check."""
    if isinstance(value, Shard):
        size = max(1, math.prod(value.shape) * value.dtype.itemsize)
        zeros = _Zeros(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
        zeros.shard = value
        return np.ndarray(value.shape, value.dtype, zeros)
    if isinstance(value, Mapping) and not is_sparse(value):
        return {key: with_stand_ins(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(with_stand_ins, value))
    return value


def local_part(array: Array, layout: Layout, mesh: Mesh, rank: int) -> Array:
    """What a device holds of a whole row-major tensor, or of the Shard that it stands in for."""
    if isinstance(zeros := mapping.owner(array), _Zeros):
        if (zeros.shard.layout, zeros.shard.mesh) == (layout, mesh):
            return zeros.shard.local
        return local_part(zeros.shard.whole(), layout, mesh, rank).copy()
    if mesh.place(rank, layout.partial):
        return np.zeros(mesh.local_shape(layout, array.shape), array.dtype)
    return mapping.dense(mesh.block(rank, layout, array))
