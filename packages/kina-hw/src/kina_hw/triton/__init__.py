"""Kina's code generator for GPUs: flat core in, one Python module of Triton kernels out.

It only writes text, and so does not import Triton.
"""

from __future__ import annotations

from kina_hw.plan import steps
from kina_hw.plan.fusion import fuse
from kina_hw.plan.memory import plan_memory
from kina_hw.plan.merging import merge
from kina_hw.targets import Target
from kina_hw.triton.attention import Streaming
from kina_hw.triton.handwritten import with_grids
from kina_hw.triton.host import Host
from kina_hw.triton.module import Module, Signature, Source
from kina_hw.triton.text import UnsupportedError
from kina_types.core import ir, ops

__all__ = ["Signature", "Source", "UnsupportedError", "generate"]


def generate(flat: ir.Module, target: Target) -> Source:
    streaming, (flat, warnings) = Streaming(), with_grids(flat)
    plan = plan_memory(merge(fuse(streaming.module(flat), streaming.fused)))
    called = {
        step.statement.op.function
        for procedure in plan
        for step in steps.every_step(procedure.body.steps)
        if isinstance(step, steps.Perform) and isinstance(step.statement.op, ops.Call)
    }
    module = Module(target, streaming.visible)
    names = {procedure.function.name: f"function{n}" for n, procedure in enumerate(plan)}
    callees = [Host(module, names, each).callee() for each in plan if each.function.name in called]
    functions = [*callees, Host(module, names, plan[0]).entry()]
    try:
        compile("\n".join(functions), "", "exec")
    except SyntaxError as error:
        if "too many" not in error.msg:
            raise
        raise UnsupportedError(
            "K6420",
            "this nests loops or branches more deeply than Python, which runs them for a GPU, allows",
            plan[0].function.span,
            "use at most 20 loops inside each other, and fewer than 100 loops and branches",
        ) from None
    return module.finish(functions, warnings)
