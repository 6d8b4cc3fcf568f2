"""A sharded function as a Python callable: it checks whole arguments, and runs a program on each device."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import kina_runtime
from kina.backends import Backend, signature_of
from kina.caching import specialisation_key
from kina.entry import Accepted, Entry
from kina.pipeline import Job
from kina.program import Program
from kina.sharded import planning
from kina.sharded.meshes import mesh_of
from kina.specialise import Call
from kina_runtime import ArgumentError
from kina_runtime.devices import simulation, sparse_parts
from kina_runtime.devices.mesh import Layout, Mesh
from kina_runtime.devices.shards import Shard, with_stand_ins
from kina_runtime.elements import Array
from kina_runtime.signature import Signature, with_axes
from kina_types.core import kir, refinements

if TYPE_CHECKING:
    from kina_runtime.devices.mpi.world import World
    from kina_shard import Partition


@dataclass(frozen=True)
class _DeviceProgram:
    """`coordinates` has the dimension that tells a device its place on each axis."""

    digest: str
    function: kina_runtime.Function
    dimensions: tuple[str, ...]
    coordinates: Mapping[str, str]
    parameters: tuple[Layout, ...]
    results: tuple[Layout, ...]

    def __call__(
        self, mesh: Mesh, sizes: Mapping[str, int], rank: int, parts: list[Array]
    ) -> Sequence[Array]:
        own = {**sizes, **{name: mesh.coordinate(rank, axis) for axis, name in self.coordinates.items()}}
        made: Sequence[Array] = self.function(*parts, **{name: own[name] for name in self.dimensions})
        return made


class ShardedEntry(Entry):
    """Its devices are the ranks of `world`, or without one threads of this process."""

    def __init__(self, program: Program, name: str, backend: Backend, world: World | None = None) -> None:
        super().__init__(program, name, backend)
        assert self._function.mesh is not None
        self._world = world
        self._mesh = self._function.mesh
        self._preparing = False
        self._jobs: dict[str, Job] = {}
        self._planned = lru_cache(256)(self._plan)
        self._built: dict[str, kina_runtime.Function] = {}
        self._agreed: set[Hashable] = set()

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if self._world is None:
            simulation.check_size(mesh := mesh_of(self._function, kwargs))
            return super().__call__(*args, **self._spelt_out(kwargs, mesh))
        with self._world.together():
            self._world.check_size(mesh := mesh_of(self._function, kwargs))
            return super().__call__(*with_stand_ins(args), **self._spelt_out(with_stand_ins(kwargs), mesh))

    def on(self, world: World) -> ShardedEntry:
        """Moves it, with all that it has compiled, to the ranks that this process has forked into."""
        self._world = world
        return self

    def prepare(self, /, **kwargs: object) -> None:
        """Checks and compiles a call, and runs nothing."""
        self._preparing = True
        try:
            with contextlib.suppress(Accepted):
                super().__call__(**self._spelt_out(kwargs, mesh_of(self._function, kwargs)))
        finally:
            self._preparing = False

    def _spelt_out(self, kwargs: Mapping[str, object], mesh: Mesh) -> dict[str, object]:
        return {name: value for name, value in kwargs.items() if name != self._mesh.name} | mesh.sizes

    def _compile(self, call: Call, named: Mapping[str, object]) -> kina_runtime.Function:
        """Only the check: the plan waits for the sizes of a call that has passed it."""
        job = self._job(call)
        signature = with_axes(signature_of(job, call.given), call.axes)
        key = specialisation_key(call.specialisation, ())
        self._jobs.setdefault(key, job)
        return kina_runtime.Function(signature, partial(self._run, key, signature), fresh=True)

    def _run(
        self, key: str, signature: Signature, sizes: dict[str, int], arrays: list[Array]
    ) -> Sequence[Array | Shard]:
        job, world = self._jobs[key], self._world
        mesh = Mesh(self._mesh.generics, tuple(sizes[axis] for axis in self._mesh.generics))

        request = key, tuple(planning.rough(job, sizes).items())

        def build() -> _DeviceProgram:
            with self._lock:
                return self._planned(*request)

        if world:
            sizes = world.common(f"{job.name} {key}", sizes, job.after("stage").seed)
        program = world.once_a_host(build) if world else build()
        if self._preparing:
            raise Accepted
        if world and request not in self._agreed:
            # Each rank plans for itself, and different plans would exchange the wrong tensors.
            if len(set(world.share({world.rank: program.digest}).values())) > 1:
                raise ArgumentError(
                    f"the ranks have different plans for {job.name}; they need the same source and Kina"
                )
            self._agreed.add(request)
        layouts, device = (program.parameters, program.results), partial(program, mesh, sizes)
        runner, share = (world.run, world.share) if world else (simulation.run, dict)
        return sparse_parts.run(signature, arrays, layouts, mesh, device, runner, share)

    def _plan(self, key: str, sizes: tuple[tuple[str, int], ...]) -> _DeviceProgram:
        partition = planning.plan(self._jobs[key], dict(sizes))
        dimensions = tuple(generic.name for generic in partition.module.functions[0].generics)
        # Most sizes lead to the same plan, and so share its code.
        identity = hashlib.sha256((key + kir.write(partition.module)).encode()).hexdigest()
        if identity not in self._built:
            built = self._backend(planning.device_job(self._jobs[key], partition), dimensions, lambda _: None)
            self._built[identity] = kina_runtime.Function(
                built.signature, built.entry, built.owner, fresh=built.fresh
            )
        return _device_program(identity, self._built[identity], partition)


def simulated(
    signature: Signature, partition: Partition, device: kina_runtime.Function
) -> kina_runtime.Function:
    """The function of whole arguments that runs one given plan, whatever their sizes."""
    program, axes = _device_program("", device, partition), tuple(map(str, partition.mesh))

    def run(sizes: dict[str, int], arrays: list[Array]) -> Sequence[Array | Shard]:
        mesh, layouts = Mesh(axes, tuple(sizes[axis] for axis in axes)), (program.parameters, program.results)
        return sparse_parts.run(
            signature, arrays, layouts, mesh, partial(program, mesh, sizes), simulation.run, dict
        )

    return kina_runtime.Function(signature, run, fresh=True)


def _device_program(digest: str, function: kina_runtime.Function, partition: Partition) -> _DeviceProgram:
    return _DeviceProgram(
        digest,
        function,
        tuple(generic.name for generic in partition.module.functions[0].generics),
        dict(zip(map(str, partition.mesh), partition.coordinates, strict=True)),
        tuple(map(_layout, partition.parameters)),
        tuple(map(_layout, partition.results)),
    )


def _layout(layout: refinements.Layout) -> Layout:
    return Layout(tuple(tuple(map(str, axes)) for axes in layout.splits), tuple(map(str, layout.partial)))
