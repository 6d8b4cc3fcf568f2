"""Simulates the devices of a mesh in this process, with a thread for each."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import TypeAlias, TypeVar

import numpy as np

from kina_runtime.devices.collectives import Request, blocks, combine, connected, moving_tensors, runs
from kina_runtime.devices.mesh import Layout, Mesh
from kina_runtime.devices.shards import local_part
from kina_runtime.elements import Array
from kina_runtime.errors import ArgumentError, RunError
from kina_runtime.interruption import watched

MOST_DEVICES = 1024

_Result = TypeVar("_Result")
# What one device brings to a collective: its sources and its targets.
_Offer: TypeAlias = tuple[Sequence[Array], Sequence[Array]]


def run(
    mesh: Mesh,
    program: Callable[[int, list[Array]], Sequence[Array]],
    arguments: Sequence[tuple[Array, Layout]],
    results: Sequence[Layout],
) -> list[Array]:
    """Cuts whole arguments up, runs `program(rank, parts)` on each device, and joins the results."""

    def device(rank: int) -> Sequence[Array]:
        return program(rank, [local_part(array, layout, mesh, rank) for array, layout in arguments])

    with moving_tensors():
        made = simulate(mesh, device)
        return [_joined(mesh, layout, [each[n] for each in made]) for n, layout in enumerate(results)]


def check_size(mesh: Mesh) -> None:
    if mesh.devices > MOST_DEVICES:
        raise ArgumentError(
            f"the mesh {mesh} has {mesh.devices} devices, and one process simulates at most {MOST_DEVICES}; "
            "`kina plan` works for any number"
        )


def simulate(mesh: Mesh, device: Callable[[int], _Result]) -> list[_Result]:
    """Runs `device(rank)` for every rank at once. If one raises, the others stop when they next look."""
    check_size(mesh)
    room = _Room(mesh)
    results: dict[int, _Result] = {}
    errors: dict[int, BaseException] = {}

    def work(rank: int) -> None:
        try:
            with connected(_Device(room, rank)), watched(room.check_open):
                results[rank] = device(rank)
        except _Abandoned:
            pass
        except BaseException as error:
            errors[rank] = error
            room.close()

    started: list[threading.Thread] = []
    try:
        for rank in range(1, mesh.devices):
            thread = threading.Thread(target=copy_context().run, args=(work, rank), daemon=True)
            try:
                thread.start()
            except RuntimeError:
                raise RunError("K7210", f"the system refused a thread for device {rank} of {mesh}") from None
            started.append(thread)
        # The device that prints is the caller, which is also the thread that Ctrl-C reaches.
        work(0)
        for thread in started:
            thread.join()
    finally:
        room.close()
        for thread in started:
            thread.join()
    if errors:
        raise errors[min(errors)]
    return [results[rank] for rank in range(mesh.devices)]


class _Abandoned(Exception):
    """Another device has failed."""


class _Meeting:
    def __init__(self) -> None:
        self.offers: dict[int, _Offer] = {}
        self.over = threading.Event()
        self.succeeded = False


class _Room:
    """Where groups meet. The last device to come does the work for all, while their buffers stand still."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        self._lock = threading.Lock()
        self._waiting: dict[tuple[tuple[str, ...], int], _Meeting] = {}
        self._closed = False

    def meet(self, rank: int, request: Request, offer: _Offer) -> None:
        axes = request.axes
        key, count = (axes, self.mesh.group(rank, axes)), self.mesh.count(axes)
        with self._lock:
            self.check_open()
            meeting = self._waiting.setdefault(key, _Meeting())
            meeting.offers[self.mesh.place(rank, axes)] = offer
            if last := len(meeting.offers) == count:
                del self._waiting[key]
        if last:
            try:
                _perform(request, [meeting.offers[place] for place in range(count)])
                meeting.succeeded = True
            finally:
                meeting.over.set()
            return
        try:
            meeting.over.wait()
        except BaseException:
            # After Ctrl-C the buffers will be freed, so no other device may still be writing to them.
            self.close()
            meeting.over.wait()
            raise
        if not meeting.succeeded:
            raise _Abandoned

    def check_open(self) -> None:
        if self._closed:
            raise _Abandoned

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for meeting in self._waiting.values():
                meeting.over.set()


class _Device:
    def __init__(self, room: _Room, rank: int) -> None:
        self._room, self._rank = room, rank

    def perform(self, request: Request, sources: Sequence[Array], targets: Sequence[Array]) -> None:
        self._room.meet(self._rank, request, (sources, targets))


def _perform(request: Request, offers: Sequence[_Offer]) -> None:
    count = len(offers)
    if request.kind == "exchange":
        sent = [runs(rows, counts) for (rows, counts, _), _ in offers]
        for place, (_, (target,)) in enumerate(offers):
            np.concatenate([each[place] for each in sent], out=target)
        return
    for n in range(len(offers[0][0])):
        sources, targets = [each[n] for each, _ in offers], [each[n] for _, each in offers]
        if request.kind in ("all_reduce", "all_gather"):
            if request.kind == "all_reduce":
                combine(request.combine, sources, targets[0])
            else:
                np.concatenate(sources, request.joined[n], out=targets[0])
            for target in targets[1:]:
                target[...] = targets[0]
            continue
        cut = [blocks(source, request.cut[n], count) for source in sources]
        for place, target in enumerate(targets):
            if request.kind == "reduce_scatter":
                combine(request.combine, [each[place] for each in cut], target)
            else:
                np.concatenate([each[place] for each in cut], request.joined[n], out=target)


def _joined(mesh: Mesh, layout: Layout, parts: Sequence[Array]) -> Array:
    owners = mesh.owners(layout)
    if len(owners) == 1 and not layout.partial:
        return parts[0]
    whole = np.empty(mesh.whole_shape(layout, parts[0].shape), parts[0].dtype)
    for owner in owners:
        group = mesh.group(owner, layout.partial)
        ranks = range(mesh.devices) if layout.partial else [owner]
        terms = [rank for rank in ranks if mesh.group(rank, layout.partial) == group]
        terms.sort(key=lambda rank: mesh.place(rank, layout.partial))
        combine("sum", [parts[rank] for rank in terms], mesh.block(owner, layout, whole))
    return whole
