"""One process for each device, over MPI. This package loads the extra `mpi` on first use."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from kina_runtime.devices import launcher
from kina_runtime.errors import ArgumentError, RunError

if TYPE_CHECKING:
    from kina_runtime.devices.mpi.world import World


@cache
def join() -> World:
    """The job that mpiexec or srun has started this process in, or else one of this process alone."""
    if launcher.outer_ranks() is None:
        launcher.stay_local()
    _load()
    from kina_runtime.devices.mpi.world import World

    return World()


def check_launch(count: int) -> None:
    """Raises unless `launch` can start so many ranks."""
    if count > launcher.MOST_RANKS:
        raise ArgumentError(
            f"the mesh has {count} devices, and Kina starts at most {launcher.MOST_RANKS} ranks on one "
            "machine; start more with mpiexec or srun"
        )
    _load()
    from kina_runtime.devices.mpi.world import refuse_foreign_library

    refuse_foreign_library()


def launch(count: int, work: Callable[[World], None]) -> None:
    """Runs `work` on `count` new ranks, and raises the first error of any. The caller must be no rank."""
    check_launch(count)
    from kina_runtime.devices.mpi.world import World

    def rank(fail: launcher.Fail) -> None:
        world = World(fail)
        with world.together():
            work(world)

    launcher.launch(count, rank)


def _load() -> None:
    """Loads the library without starting it."""
    try:
        import mpi4py

        before, mpi4py.rc.initialize = mpi4py.rc.initialize, False
        try:
            from mpi4py import MPI  # noqa: F401
        finally:
            mpi4py.rc.initialize = before
    except (ImportError, RuntimeError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise RunError("K7340", f"MPI is not installed ({cause}); run `pip install mpi4py mpich`") from None
