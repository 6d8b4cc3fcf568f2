"""The passes from flat core to the tile IR, in order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kina_hw.codegen.host import generate
from kina_hw.codegen.profiling import generate_profiled
from kina_hw.plan.fusion import fuse
from kina_hw.plan.memory import plan_memory
from kina_hw.plan.merging import merge
from kina_hw.strips import cut_into_strips
from kina_hw.targets import Target
from kina_hw.tile.ir import Program
from kina_types.core.ir import Module
from kina_types.core.tiles import has_kernels


@dataclass(frozen=True, slots=True)
class Pass:
    name: str
    summary: str
    run: Callable[[Any, Target], Any]


def _kernels(module: Module, _: Target) -> Module:
    if not has_kernels(module):
        return module
    from kina_hw.kernels.loops import for_threads

    return for_threads(module)


PASSES = (
    Pass("kernels", "Share out the passes of hand-written kernels, without their overhang.", _kernels),
    Pass("strip", "Compute a matrix between two contractions in strips.", lambda x, _: cut_into_strips(x)),
    Pass("fuse", "Gather tensor operations into kernels.", lambda module, _: fuse(module)),
    Pass("merge", "Join kernels that run over the same elements.", lambda plan, _: merge(plan)),
    Pass("plan-memory", "Reuse and release buffers.", lambda plan, _: plan_memory(plan)),
    Pass("tile", "Block, vectorise and thread each kernel for the target.", generate),
)


def lower(module: Module, target: Target, profiled: bool = False) -> Program:
    """A `profiled` program has one more result, which `codegen.profiling` describes."""
    result: Any = module
    for each in PASSES:
        run = generate_profiled if profiled and each.run is generate else each.run
        result = run(result, target)
    assert isinstance(result, Program)
    return result
