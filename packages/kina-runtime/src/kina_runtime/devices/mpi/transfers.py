"""Collectives within one group of ranks.

MPI only moves bytes. Sums are made here, each by one rank and in rank order, so every element type works and
every rank gets the bits that the simulation gives.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence

import numpy as np
from mpi4py import MPI

from kina_runtime.devices.collectives import Request, blocks, combine, runs
from kina_runtime.devices.mesh import slabs
from kina_runtime.elements import Array

# What is staged or summed at once: it stays in the cache.
PIECE_BYTES = 1 << 21
# Before MPI 4 a count is 32 bits.
LONGEST_MESSAGE = 1 << 30
# Up to this many bytes from all ranks, one round costs less than two of half the size.
SHORT_BYTES = 1 << 16

_EAGER_SECONDS, _NAP_SECONDS = 0.002, 0.0001


def wait(*requests: MPI.Request, patience: float = float("inf")) -> bool:
    """False if `patience` seconds ran out. MPI's own wait would keep a core from the rank that is late."""
    start = time.monotonic()
    while not MPI.Request.Testall(requests):
        if (waited := time.monotonic() - start) > patience:
            return False
        if waited < _EAGER_SECONDS:
            os.sched_yield()
        else:
            time.sleep(_NAP_SECONDS)
    return True


def raw(array: Array) -> Array:
    """The bytes of an array, in its own memory if it is row-major."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def perform(
    group: MPI.Intracomm, request: Request, sources: Sequence[Array], targets: Sequence[Array]
) -> None:
    count = group.size
    match request.kind:
        case "all_reduce":
            _all_reduce_each(group, request.combine, sources, targets)
        case "all_gather":
            for source, target, axis in zip(sources, targets, request.joined, strict=True):
                _move(group, source, blocks(target, axis, count))
        case "all_to_all":
            for source, target, cut, joined in zip(
                sources, targets, request.cut, request.joined, strict=True
            ):
                _move(group, blocks(source, cut, count), blocks(target, joined, count))
        case "reduce_scatter":
            for source, target, axis in zip(sources, targets, request.cut, strict=True):
                parts = blocks(source, axis, count)
                for piece in slabs(target.shape, PIECE_BYTES // target.itemsize // count):
                    _reduce_scatter(group, request.combine, parts[(slice(None), *piece)], target[piece])
        case "exchange":
            (rows, sent, received), (target,) = sources, targets
            pending = [group.Irecv(part, peer) for peer, part in _messages(runs(target, received))]
            outgoing = list(_messages(runs(rows, sent)))
            wait(*pending, *(group.Isend(part, peer) for peer, part in outgoing))


def _messages(parts: Sequence[Array]) -> Iterator[tuple[int, Array]]:
    for peer, data in enumerate(map(raw, parts)):
        for piece in slabs(data.shape, LONGEST_MESSAGE):
            yield peer, data[piece]


def _move(group: MPI.Intracomm, source: Array, target: Array) -> None:
    """`target[r]` comes from rank r: its whole source, or this rank's block if that has one for each rank."""
    scatters = source.ndim == target.ndim
    start = group.Ialltoall if scatters else group.Iallgather
    direct = source.flags.c_contiguous and target.flags.c_contiguous
    most = (LONGEST_MESSAGE if direct and target.nbytes <= LONGEST_MESSAGE else PIECE_BYTES) // group.size
    for piece in slabs(target.shape[1:], most // target.itemsize):
        each = (slice(None), *piece)
        place = target[each]
        landing = place if place.flags.c_contiguous else np.empty(place.shape, place.dtype)
        outgoing = raw(source[each if scatters else piece])
        wait(start(outgoing, raw(landing)))
        if landing is not place:
            place[...] = landing


def _reduce_scatter(group: MPI.Intracomm, how: str, parts: Array, target: Array) -> None:
    landing = np.empty(parts.shape, parts.dtype)
    outgoing = raw(parts)
    wait(group.Ialltoall(outgoing, raw(landing)))
    combine(how, list(landing), target)


def _all_reduce_each(
    group: MPI.Intracomm, how: str, sources: Sequence[Array], targets: Sequence[Array]
) -> None:
    """Small tensors of one type travel together."""
    small: dict[object, list[tuple[Array, Array]]] = {}
    for source, target in zip(sources, targets, strict=True):
        if source.nbytes <= SHORT_BYTES:
            small.setdefault(source.dtype, []).append((source, target))
        else:
            _all_reduce(group, how, np.ravel(source), target.reshape(-1))
    for pairs in small.values():
        packed = np.concatenate([np.ravel(source) for source, _ in pairs])
        _all_reduce(group, how, packed, packed)
        start = 0
        for _, target in pairs:
            target.reshape(-1)[:] = packed[start : start + target.size]
            start += target.size


def _all_reduce(group: MPI.Intracomm, how: str, source: Array, target: Array) -> None:
    count = group.size
    even = 0 if source.nbytes * count <= SHORT_BYTES else source.size - source.size % count
    for piece in slabs([even], count * max(1, PIECE_BYTES // source.itemsize // count)):
        sums = target[piece].reshape(count, -1)
        _reduce_scatter(group, how, source[piece].reshape(count, -1), sums[group.rank])
        wait(group.Iallgather(MPI.IN_PLACE, raw(sums)))
    if even < source.size:
        rests = np.empty((count, source.size - even), source.dtype)
        _move(group, source[even:], rests)
        combine(how, list(rests), target[even:])
