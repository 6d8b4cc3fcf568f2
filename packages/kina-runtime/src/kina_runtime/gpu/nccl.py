"""Collectives between the GPUs of an MPI job, through NCCL as `torch.distributed` offers it.

MPI still starts the ranks, and has them agree before each exchange that none has failed.
"""

from __future__ import annotations

import atexit
import os
import platform
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import distributed

from kina_runtime.devices.collectives import Request, current
from kina_runtime.devices.mesh import Mesh
from kina_runtime.errors import RunError

if TYPE_CHECKING:
    from kina_runtime.devices.mpi.world import Rank, World

_UNUSABLE = "K8240"
_REDUCTIONS = {"prod": torch.prod, "max": torch.amax, "min": torch.amin, "any": torch.any, "all": torch.all}


def current_rank() -> Rank | None:
    """The MPI rank whose program this thread is running, if it is running one."""
    transport: Any = current()
    return transport if hasattr(transport, "world") else None


@cache
def own_gpu(world: World) -> int:
    """The ranks of a host take its GPUs in order. A rank that sees only one has been given it."""
    index: int = world.host_rank % torch.cuda.device_count()
    taken = world.share({world.rank: str(torch.cuda.get_device_properties(index).uuid)})
    if (count := len(set(taken.values()))) < world.size:
        raise RunError(
            _UNUSABLE, f"NCCL needs a GPU for each rank, and these {world.size} ranks have {count}"
        )
    return index


def perform(rank: Rank, request: Request, sources: Sequence[Any], targets: Sequence[Any]) -> None:
    """As `Transport.perform`, for row-major tensors on the device. Only a ragged exchange waits for it."""
    rank.world.ready()
    group = _group(rank.world, rank.mesh, request.axes, sources[0].device.type)
    if request.kind == "exchange":
        _exchange(group, rank.world, *sources, *targets)
        return
    for position, (source, target) in enumerate(zip(sources, targets, strict=True)):
        if not target.numel():
            continue
        match request.kind:
            case "all_reduce" if request.combine == "sum":
                total = _widened(source).clone()
                distributed.all_reduce(total, group=group.handle)
                target.copy_(total)
            case "all_reduce":
                # NCCL's own maximum and minimum need not keep a NaN.
                target.copy_(_REDUCTIONS[request.combine](_widened(group.gathered(source)), 0))
            case "all_gather":
                _blocks(target, request.joined[position], group.size).copy_(group.gathered(source))
            case "reduce_scatter" if request.combine == "sum":
                parts = _widened(group.outgoing(_blocks(source, request.cut[position], group.size)))
                total = parts.new_empty(target.numel())
                distributed.reduce_scatter_single(total, parts.view(-1), group=group.handle)
                target.copy_(total.view(target.shape))
            case "reduce_scatter":
                parts = group.swapped(_blocks(source, request.cut[position], group.size))
                target.copy_(_REDUCTIONS[request.combine](_widened(parts), 0))
            case "all_to_all":
                parts = group.swapped(_blocks(source, request.cut[position], group.size))
                _blocks(target, request.joined[position], group.size).copy_(parts)


@dataclass(frozen=True)
class _Group:
    """PyTorch orders a group by rank, and Kina by its axes. `places` has Kina's place of each member."""

    handle: Any
    places: list[int]

    @property
    def size(self) -> int:
        return len(self.places)

    @property
    def members(self) -> list[int]:
        """The inverse of `places`."""
        return sorted(range(self.size), key=self.places.__getitem__)

    def outgoing(self, parts: Any) -> Any:
        return _ordered(parts, self.places).contiguous()

    def gathered(self, own: Any) -> Any:
        parts = own.new_empty((self.size, *own.shape))
        distributed.all_gather_single(_bytes(parts), _bytes(own), group=self.handle)
        return _ordered(parts, self.members)

    def swapped(self, parts: Any) -> Any:
        """Sends part p to the member at place p, and gives what came from each."""
        sent = self.outgoing(parts)
        received = sent.new_empty(sent.shape)
        distributed.all_to_all_single(_bytes(received), _bytes(sent), group=self.handle)
        return _ordered(received, self.members)


def _exchange(group: _Group, world: World, rows: Any, send: Any, receive: Any, target: Any) -> None:
    coming = group.swapped(send).tolist()
    send, receive = send.tolist(), receive.tolist()
    with world.together():
        if coming != receive or min(send) < 0 or (sum(send), sum(receive)) != (len(rows), len(target)):
            raise RunError("K7330", "the devices do not agree on how many rows they exchange")
    width = rows.element_size() * rows.shape[1:].numel()
    runs = rows.split(send)
    sent = torch.cat([runs[place] for place in group.places])
    received = target.new_empty(target.shape)
    counts = [receive[place] for place in group.places]
    distributed.all_to_all_single(
        _bytes(received),
        _bytes(sent),
        [count * width for count in counts],
        [send[place] * width for place in group.places],
        group=group.handle,
    )
    runs = received.split(counts)
    torch.cat([runs[member] for member in group.members], out=target)


@cache
def _group(world: World, mesh: Mesh, axes: tuple[str, ...], kind: str) -> _Group:
    """Every rank takes part in making every group along the axes."""
    _join(world, kind)
    members: dict[int, list[int]] = {}
    for rank in range(mesh.devices):
        members.setdefault(mesh.group(rank, axes), []).append(rank)
    handles = {key: distributed.new_group(ranks) for key, ranks in members.items()}
    own = mesh.group(world.rank, axes)
    return _Group(handles[own], [mesh.place(rank, axes) for rank in members[own]])


def _join(world: World, kind: str) -> None:
    """The ranks of one host meet through a file. Across hosts only the user knows what they share."""
    if distributed.is_initialized():
        with world.together():
            if (distributed.get_rank(), distributed.get_world_size()) != (world.rank, world.size):
                raise RunError(
                    _UNUSABLE, "torch.distributed and MPI number the ranks of this job differently"
                )
        return
    if len(set(world.share({world.rank: platform.node()}).values())) > 1:
        raise RunError(
            _UNUSABLE, "this job spans hosts, so call torch.distributed.init_process_group('nccl') first"
        )
    with ExitStack() as stack:
        own = "" if world.rank else stack.enter_context(tempfile.NamedTemporaryFile(prefix="kina-nccl-")).name
        descriptor = os.open(world.share({world.rank: own})[0], os.O_RDWR)
        world.ready()
    # The file has no name by now, so nothing is left behind however the job ends.
    store = distributed.FileStore(f"/proc/self/fd/{descriptor}", world.size)
    backend = distributed.get_default_backend_for_device(kind)
    distributed.init_process_group(backend, store=store, rank=world.rank, world_size=world.size)
    atexit.register(distributed.destroy_process_group)


def _blocks(tensor: Any, axis: int, count: int) -> Any:
    """A view of the tensor cut evenly along `axis`, with the blocks on a new first axis."""
    return tensor.unflatten(axis, (count, tensor.shape[axis] // count)).movedim(axis, 0)


def _ordered(parts: Any, order: list[int]) -> Any:
    return parts if order == sorted(order) else torch.stack([parts[each] for each in order])


def _widened(tensor: Any) -> Any:
    """16-bit floats are rounded once, as on a CPU."""
    return tensor.float() if tensor.element_size() == 2 else tensor


def _bytes(tensor: Any) -> Any:
    return tensor.view(-1).view(torch.uint8)
