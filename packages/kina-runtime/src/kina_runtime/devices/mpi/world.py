"""The ranks of an MPI job, as the devices of a mesh.

Before each exchange the ranks agree that none has failed. So an error on one is raised on all, and no rank
waits for a message that will never come.
"""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from types import TracebackType
from typing import TypeVar

import numpy as np
from mpi4py import MPI

from kina_runtime.devices import launcher
from kina_runtime.devices.collectives import Request, connected, moving_tensors
from kina_runtime.devices.mesh import Layout, Mesh, Region, slabs
from kina_runtime.devices.mpi import transfers
from kina_runtime.devices.mpi.transfers import raw, wait
from kina_runtime.devices.shards import Shard, Stream, local_part
from kina_runtime.elements import Array
from kina_runtime.errors import ArgumentError, DataError, RunError, report

_Result = TypeVar("_Result")

# How long a rank that has failed in a program waits for the others to notice, before it aborts the job.
_PATIENCE_SECONDS = 1.0
_SAVED_AT_ONCE = 1 << 23


def refuse_foreign_library() -> None:
    if (vendor := MPI.get_vendor()[0]) == "Open MPI":
        raise RunError(
            "K7340", f"Kina starts ranks only on MPICH, and mpi4py found {vendor}; use its mpiexec"
        )


class World:
    """`fail` ends the job at once, for ranks whose launcher is Kina's."""

    def __init__(self, fail: launcher.Fail | None = None) -> None:
        if not MPI.Is_initialized():
            MPI.Init_thread(MPI.THREAD_SERIALIZED)
            atexit.register(_finalize)
        self._all = MPI.COMM_WORLD.Dup()
        self.rank, self.size = self._all.rank, self._all.size
        if (started := launcher.outer_ranks()) and started != self.size:
            raise RunError(
                "K7340",
                f"the launcher started {started} ranks, but MPI sees {self.size}; use the mpiexec of the MPI "
                "library that mpi4py loads, or `srun --mpi=pmi2`",
            )
        self._fail = fail
        self._groups: dict[tuple[Mesh, tuple[str, ...]], MPI.Intracomm] = {}
        self._agreed: BaseException | None = None
        self._departure: RunError | None = None
        self._host = self._all.Split_type(MPI.COMM_TYPE_SHARED)
        self.host_rank = self._host.rank
        self._share_cores()
        self._agree()
        launcher.unlink_segments(os.getpid())
        if fail is None:
            atexit.register(self._leave)
            sys.excepthook = partial(self._uncaught, sys.excepthook)

    def _share_cores(self) -> None:
        own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
        rivals = sum(bool(own & theirs) for theirs in self._host.allgather(own))
        if rivals > 1:
            os.environ.setdefault("KINA_NUM_THREADS", str(max(1, len(own) // rivals)))

    # Failing together.

    def end_on_signal(self) -> None:
        """Takes over the signals of this process, so it is for commands and not for libraries."""
        launcher.end_on_signal(self.rank, dict(self._host.allgather((self.rank, os.getpid()))))

    @contextmanager
    def together(self, patience: float = float("inf")) -> Iterator[None]:
        """If the block raises on any rank, it raises on all."""
        try:
            with moving_tensors():
                yield
        except Exception as error:
            if self._fail:
                self._fail(error)
            if error is not self._agreed:
                self._agree(error, patience)
            raise
        self._agree()

    def ready(self) -> None:
        """Returns once every rank has come this far without an error."""
        self._agree()

    def _agree(self, error: Exception | None = None, patience: float = float("inf")) -> None:
        """Raises the error of the first rank that has one, unless this rank has its own."""
        if (found := self._departure) is None:
            first = np.array([self.rank if error else self.size], np.int64)
            if not wait(self._all.Iallreduce(MPI.IN_PLACE, first, MPI.MIN), patience=patience):
                assert error is not None
                print(report(self._portable(error)), file=sys.__stderr__, flush=True)
                self._all.Abort(1)
            if first[0] == self.size:
                return
            found = self._all.bcast(error and self._portable(error), int(first[0]))
            if isinstance(found, _Departure):
                self._departure = found
        self._agreed = error or found
        if error is None:
            raise found

    def _portable(self, error: Exception) -> ArgumentError | DataError | RunError:
        if isinstance(error, ArgumentError | DataError | RunError):
            return error
        return RunError("K7350", f"rank {self.rank} raised {type(error).__name__}: {error}")

    def _leave(self) -> None:
        if not MPI.Is_finalized():
            self._agree(
                _Departure("K7350", f"rank {self.rank} has ended, while others still had work for it")
            )

    def _uncaught(
        self, show: Callable[..., object], kind: type, error: BaseException, trace: TracebackType | None
    ) -> None:
        if error is not self._agreed or self.rank == 0 or self._departure:
            show(kind, error, trace)
        if error is not self._agreed:
            sys.stdout.flush()
            self._all.Abort(1)

    # Running.

    def check_size(self, mesh: Mesh) -> None:
        if mesh.devices != self.size:
            raise ArgumentError(
                f"the mesh {mesh} has {mesh.devices} device{'s' * (mesh.devices != 1)}, and the job has "
                f"{self.size} rank{'s' * (self.size != 1)}; start it with `mpiexec -n {mesh.devices}`"
            )

    def common(self, call: str, sizes: dict[str, int], seed: str | None) -> dict[str, int]:
        """The sizes of a call, which must be the same on every rank, with the first rank's seed."""
        self._agree()
        announced: tuple[str, dict[str, int]] = self._all.bcast((call, sizes))
        its_call, first = announced
        if its_call != call:
            raise ArgumentError(
                f"rank {self.rank} and rank 0 differ in the function that they call, or in its types"
            )
        for name, size in sizes.items():
            if name != seed and size != first[name]:
                raise ArgumentError(f"rank {self.rank} has {name} = {size}, and rank 0 has {first[name]}")
        return first

    def once_a_host(self, build: Callable[[], _Result]) -> _Result:
        """One rank of each host builds first, so that the others find the outcome in the cache."""
        with self.together():
            early = [build()] if self._host.rank == 0 else []
        return early[0] if early else build()

    def run(
        self,
        mesh: Mesh,
        program: Callable[[int, list[Array]], Sequence[Array]],
        arguments: Sequence[tuple[Array, Layout]],
        results: Sequence[Layout],
    ) -> list[Array | Shard]:
        """As `simulation.run`, but a result that is split stays so."""
        with self.together():
            parts = [local_part(array, layout, mesh, self.rank) for array, layout in arguments]
        device = Rank(self, mesh)
        with self.together(_PATIENCE_SECONDS), connected(device):
            made = program(self.rank, parts)
            for array, layout in zip(made, results, strict=True):
                if layout.partial:
                    device.perform(Request("all_reduce", layout.partial), [array], [array])
        return [
            Shard(array, replace(layout, partial=()), mesh, self) if any(layout.splits) else array
            for array, layout in zip(made, results, strict=True)
        ]

    def group(self, mesh: Mesh, axes: tuple[str, ...]) -> MPI.Intracomm:
        """This rank's group along `axes`, once every rank is ready for an exchange."""
        self._agree()
        if (mesh, axes) not in self._groups:
            made = self._all.Split(mesh.group(self.rank, axes), mesh.place(self.rank, axes))
            self._groups[mesh, axes] = MPI.Intracomm(made)
        return self._groups[mesh, axes]

    # Whole tensors.

    def share(self, own: dict[int, _Result]) -> dict[int, _Result]:
        """What every rank has, by rank."""
        self._agree()
        return dict(enumerate(self._all.allgather(own[self.rank])))

    def gather(self, shard: Shard) -> Array:
        array, device = shard.local, Rank(self, shard.mesh)
        with self.together():
            for axis, axes in enumerate(shard.layout.splits):
                if axes:
                    grown = np.empty(shard.shape[: axis + 1] + array.shape[axis + 1 :], array.dtype)
                    device.perform(Request("all_gather", axes, joined=(axis,)), [array], [grown])
                    array = grown
        return array

    def save(
        self, tensors: Mapping[str, Array | Shard], store: Callable[[dict[str, Array | Stream]], None]
    ) -> None:
        """The first rank asks for each split tensor in turn, and holds only a few rows at a time."""

        def announce(key: str | None) -> str | None:
            self._agree()
            announced: str | None = self._all.bcast(key)
            return announced

        def fetch(key: str, shard: Shard) -> Iterator[Array]:
            announce(key)
            return self._stream(shard)

        with self.together():
            if self.rank == 0:
                store(
                    {
                        key: Stream(x.dtype, x.shape, partial(fetch, key, x)) if isinstance(x, Shard) else x
                        for key, x in tensors.items()
                    }
                )
                announce(None)
            while self.rank and (key := announce(None)) is not None:
                if not isinstance(shard := tensors.get(key), Shard):
                    raise DataError(f"rank 0 saves a part of `{key}`, and rank {self.rank} has none")
                for _ in self._stream(shard):
                    pass

    def _stream(self, shard: Shard) -> Iterator[Array]:
        """Every rank steps through it, and the first gets the runs."""
        mesh, layout, shape = shard.mesh, shard.layout, shard.shape
        owners = [owner for owner in mesh.owners(layout) if self.rank in (0, owner)]
        regions = {owner: mesh.region(owner, layout, shape) for owner in owners}
        for slab in slabs(shape, _SAVED_AT_ONCE // shard.dtype.itemsize):
            run = np.empty([0 if self.rank else each.stop - each.start for each in slab], shard.dtype)
            self._agree()
            for owner, region in regions.items():
                place, own = run[_within(slab, region)], shard.local[_within(region, slab)]
                if self.rank and own.size:
                    wait(self._all.Isend(raw(own), 0))
                elif not self.rank and not owner:
                    place[...] = own
                elif not self.rank and place.size:
                    landing = np.empty(place.shape, place.dtype)
                    wait(self._all.Irecv(raw(landing), owner))
                    place[...] = landing
            yield run


class _Departure(RunError):
    """A rank has left the job, and will agree to nothing more."""


@dataclass(frozen=True)
class Rank:
    """This rank, as a device of a mesh."""

    world: World
    mesh: Mesh

    def perform(self, request: Request, sources: Sequence[Array], targets: Sequence[Array]) -> None:
        transfers.perform(self.world.group(self.mesh, request.axes), request, sources, targets)


def _within(frame: Region, other: Region) -> Region:
    """Where two regions overlap, counted from the corner of the first."""
    return tuple(
        slice(max(b.start - a.start, 0), max(min(a.stop, b.stop) - a.start, 0))
        for a, b in zip(frame, other, strict=True)
    )


def _finalize() -> None:
    if not MPI.Is_finalized():
        MPI.Finalize()
