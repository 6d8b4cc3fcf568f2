"""Runs a routed computation with one launch for all the groups, for each kernel of one group.

A program finds its own group, and that group's stretch of the sorted rows, so the host never learns how many
rows any group has. The grid is sized for a group that has them all, and the programs beyond a group's end
leave at once.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from kina_hw.plan import steps
from kina_hw.plan.expressions import Expr, Position, Read, rewrite
from kina_hw.plan.memory import keeps_its_buffers
from kina_hw.triton.launches import Copies, SerialError
from kina_smt import Dim
from kina_types.core import ir, ops
from kina_types.core.rows import EachGroup

if TYPE_CHECKING:
    from kina_hw.triton.host import Host


class Stretches:
    """Where each group's part of a temporary buffer begins."""

    def __init__(self, op: EachGroup, groups: Dim) -> None:
        self.op, self.groups = op, groups
        self.local = {op.index}
        self.starts: dict[ir.Value, Dim] = {}

    def _linear(self, size: Dim) -> tuple[Dim, Dim]:
        """So much for each row of the group, and so much more."""
        more = size.substitute({self.op.count: Dim.of(0)})
        each = size.substitute({self.op.count: Dim.of(1)}) - more
        if size != each * Dim.var(self.op.count) + more or not self.local.isdisjoint(
            each.variables | more.variables
        ):
            raise SerialError
        if not each.natural:
            raise SerialError
        return each, more

    def largest(self, size: Dim) -> Dim:
        each, more = self._linear(size)
        return each * self.op.rows + more

    def reserve(self, buffer: ir.Value, size: Dim) -> Dim:
        """The size for all the groups."""
        each, more = self._linear(size)
        if not more.natural:
            raise SerialError
        self.starts[buffer] = each * Dim.var(self.op.first) + more * Dim.var(self.op.index)
        return each * self.op.rows + more * self.groups

    def placed(self, step: steps.Launch) -> steps.Launch:
        def change(node: Expr) -> Expr:
            if isinstance(node, Read) and step.slots[node.slot] in self.starts:
                offset = node.position.offset + self.starts[step.slots[node.slot]]
                return Read(node.dtype, node.slot, Position(offset, node.position.lookups))
            return node

        return replace(step, kernel=step.kernel.with_expressions(rewrite(step.kernel.expressions, change)))


def together(host: Host, step: steps.Perform, op: EachGroup) -> bool:
    """False, with nothing written, if the body is more than kernels on buffers that grow with the group."""
    (body,), (found, groups) = step.bodies, host.found[str(op.stop)]
    if not keeps_its_buffers(body):
        return False
    stretches, written, formulas = Stretches(op, groups), len(host.lines), dict(host.formulas)
    host.stretches, host.copies = stretches, Copies(op.index, groups, stretches.largest, found)
    carried = list(map(host.buffer, step.operands))
    host.buffers.update(zip(body.parameters, carried, strict=True))
    changing = set(body.parameters)
    try:
        for each in body.steps:
            _step(host, each, changing)
    except SerialError:
        del host.lines[written:]
        host.formulas = formulas
        return False
    finally:
        host.stretches = host.copies = None
    host.buffers.update(zip(step.statement.results, carried, strict=True))
    return True


def _step(host: Host, step: steps.Step, changing: set[ir.Value]) -> None:
    """`changing` has the buffers that the loop writes or picks, which no scalar may read."""
    stretches, copies = host.stretches, host.copies
    assert stretches
    assert copies
    match step:
        case steps.Evaluate(result, value, inputs) if changing.isdisjoint(inputs):
            host.formulas[result] = host.formula(value, inputs)
        case steps.Perform(ir.Statement(op=ops.Measure(), binds=(name,)), (scalar,)) if (
            scalar in host.formulas
        ):
            copies.measured[name] = host.formulas[scalar]
            stretches.local.add(name)
        case steps.Perform(ir.Statement(op=ops.Require(fact))) if fact == stretches.op.inside:
            pass  # The sort sees to that.
        case steps.Perform(ir.Statement(op=ops.Pick(position), results=(result,)), items) if steps.is_buffer(
            result
        ) and changing.isdisjoint(items):
            copies.picked[result] = position, items
            changing.add(result)
        case steps.Claim(buffer, source, move=True):
            host.run(step)
            changing.add(buffer)
            if source in stretches.starts:
                stretches.starts[buffer] = stretches.starts[source]
        case steps.Allocate(buffer):
            host.run(step)
            changing.add(buffer)
        case steps.Release() | steps.Launch():
            host.run(step)
        case _:
            raise SerialError
