"""Validates one compilation. `docs/verification.md` says what each item means, and what it trusts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from kina.commands import choices
from kina.pipeline import Job
from kina.program import Program
from kina.verification import lean, passes
from kina.verification.comparison import comparing
from kina.verification.report import Item, Report
from kina_ad import Specialisation
from kina_types.core.display import show
from kina_types.core.ir import Function

if TYPE_CHECKING:
    from kina_shard import Partition

__all__ = ["Item", "Report", "verify"]


def verify(program: Program, function: Function, bindings: Mapping[str, str], target: str = "host") -> Report:
    """Raises CompileError if the function does not compile."""
    partition: Partition | None = None
    if function.mesh is None:
        job = device = Job(program, function.name, choices.specialisation(function, bindings), target)
        mesh = {}
    else:
        from kina.sharded import planning, reports

        job, sizes = reports.choose(program, function, bindings, target)
        partition = planning.plan(job, sizes)
        device = planning.device_job(job, partition)
        mesh = {axis: sizes[axis] for axis in function.mesh.generics if axis in sizes}
    device.after("requires")
    items = list(passes.check_core(job, device))
    if job.target.is_gpu:
        items.append(Item("GPU code", "not covered", "only the passes for CPUs make tile IR"))
    elif not _has_failed(items):
        items += passes.check_lowering(device)
    if not job.target.is_gpu and not _has_failed(items):
        with comparing(job, device, partition, mesh) as compared:
            items += [*passes.check_bounds(device.after("lower")), compared()]
    items += lean.check(job.after("stage").module, partition)
    return Report(function.name, job.target.name, _choices(job.specialisation), tuple(items))


def _has_failed(items: list[Item]) -> bool:
    return any(item.status == "failed" for item in items)


def _choices(chosen: Specialisation) -> dict[str, str]:
    types = {name: show(type_) for name, type_ in chosen.types.items()}
    return {name: str(x) for name, x in {**chosen.ranks, **chosen.elements, **chosen.sizes, **types}.items()}
