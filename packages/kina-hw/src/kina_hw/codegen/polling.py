"""Which loops ask the runtime whether to stop, as Ctrl-C makes it say, and how often."""

from __future__ import annotations

from kina_hw.plan import steps
from kina_hw.plan.steps import is_buffer
from kina_types.core import ops

_SCALAR_PERIOD, _TENSOR_PERIOD = 1024, 8


def period(loop: steps.Perform) -> int | None:
    """The passes from one poll to the next, a power of two, or None for a loop that never polls."""
    op = loop.statement.op
    inner = (each for body in loop.bodies for each in steps.every_step(body.steps))
    passes = _TENSOR_PERIOD if any(map(_may_be_long, inner)) else _SCALAR_PERIOD
    if not isinstance(op, ops.For):
        return passes
    if not op.stop.variables and op.stop.offset < passes:
        return None
    # LLVM may vectorise a loop that only moves elements between buffers, but not if it has a second exit.
    return None if passes == _SCALAR_PERIOD and all(map(is_buffer, loop.operands)) else passes


def _may_be_long(step: steps.Step) -> bool:
    if isinstance(step, steps.Perform):
        return isinstance(step.statement.op, ops.For | ops.While | ops.Call | ops.Loops | ops.Sort)
    return isinstance(step, steps.Launch)
