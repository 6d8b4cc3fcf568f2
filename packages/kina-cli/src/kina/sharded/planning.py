"""Takes a job to the job of one device, by way of kina-shard's plan."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import kina_shard
from kina.errors import CompileError, fault
from kina.pipeline import Job
from kina_ad import Staged
from kina_shard import Partition
from kina_types.core.ir import Module
from kina_types.core.types import TupleType


def plan(job: Job, sizes: Mapping[str, int]) -> Partition:
    """It is right for all sizes, and cheapest for sizes like these."""
    return planned(job, lambda module: kina_shard.partition(module, rough(job, sizes)))


def rough(job: Job, sizes: Mapping[str, int]) -> dict[str, int]:
    """The hints to three binary digits, so that a size which creeps up is not planned for at every call."""
    mesh = job.program.functions[job.name].mesh
    assert mesh is not None

    def rounded(size: int) -> int:
        unit = 1 << max(0, size.bit_length() - 3)
        return (size + unit // 2) // unit * unit

    return {
        name: size if name in mesh.generics else rounded(size) for name, size in hints(job, sizes).items()
    }


def hints(job: Job, sizes: Mapping[str, int]) -> dict[str, int]:
    """Those of the sizes that a plan can depend on."""
    staged = job.after("stage")
    names = (generic.name for generic in staged.module.functions[0].generics)
    return {name: sizes[name] for name in names if name in sizes and name != staged.seed}


def planned(job: Job, planner: Callable[[Module], Partition]) -> Partition:
    module = job.after("structure").module
    try:
        return planner(module)
    except kina_shard.ShardingError as error:
        raise CompileError(error.diagnostics) from None
    except Exception as error:
        raise CompileError(
            [fault(error, "planning the collectives", job.program.place_of(job.name))]
        ) from error


def device_job(job: Job, partition: Partition) -> Job:
    """Its function takes each tensor as a parameter of its own, and gives a tuple."""
    entry = partition.module.functions[0]
    parameters = tuple((f"part{n}", each.type) for n, each in enumerate(entry.body.parameters))
    return replace(job, device=Staged(partition.module, parameters, TupleType(tuple(entry.result_types))))
