"""`kina run --mpi`: one call, on ranks that Kina starts or that mpiexec or srun has started."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from kina.backends import Backend, Triton
from kina.commands import UsageError, values
from kina.program import Program
from kina.sharded.calls import ShardedEntry
from kina.sharded.meshes import mesh_of
from kina_runtime import RunError
from kina_runtime.devices import launcher, mpi
from kina_runtime.devices.shards import Shard
from kina_runtime.files import write_once
from kina_types.core.ir import Function

if TYPE_CHECKING:
    from kina_runtime.devices.mpi.world import World

# Checks the program, and gives it with the function to run and the text of each value.
Opener: TypeAlias = Callable[[], tuple[Program, Function, Mapping[str, str]]]


def run(opener: Opener, backend: Backend, output: Path | None) -> int:
    """Gives the exit status, or raises the job's error in the one process that is to report it."""
    if launcher.outer_ranks() is None:
        _launch(opener, backend, output)
        return 0
    world = mpi.join()
    world.end_on_signal()
    # Every rank meets the same warnings and errors, and the first speaks for all.
    quiet = contextlib.redirect_stderr(io.StringIO()) if world.rank else contextlib.nullcontext()
    try:
        with quiet, world.together():
            entry, _, arguments = _open(opener, backend)
            _work(entry, arguments, output, world)
    except Exception:
        if world.rank:
            return 1
        raise
    return 0


def _launch(opener: Opener, backend: Backend, output: Path | None) -> None:
    entry, devices, arguments = _open(opener, backend)
    mpi.check_launch(devices)
    # A process that has used CUDA cannot fork, so there each rank compiles for itself.
    if not isinstance(backend, Triton):
        entry.prepare(**arguments)
    try:
        mpi.launch(devices, lambda world: _work(entry, arguments, output, world))
    except KeyboardInterrupt as interrupt:
        raise RunError("K7350", "the job was interrupted, and its ranks were stopped") from interrupt


def _open(opener: Opener, backend: Backend) -> tuple[ShardedEntry, int, dict[str, object]]:
    program, function, bindings = opener()
    if function.mesh is None:
        raise UsageError(f"--mpi runs a rank for each device of a mesh, and {function.name} has no mesh")
    arguments = values.read_all(function, bindings)
    return ShardedEntry(program, function.name, backend), mesh_of(function, arguments).devices, arguments


def _work(entry: ShardedEntry, arguments: Mapping[str, object], output: Path | None, world: World) -> None:
    result = entry.on(world)(**arguments)
    if output:
        write_once(output, result, world)
        return
    for path, tensor in values.flatten(result):
        whole = tensor.whole() if isinstance(tensor, Shard) else tensor
        if world.rank == 0:
            print(*values.show(whole, path), sep="", end="", flush=True)
