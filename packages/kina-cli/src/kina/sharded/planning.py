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
    """It is right for all sizes, and cheapest for these."""
    return planned(job, lambda module: kina_shard.partition(module, hints(job, sizes)))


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
