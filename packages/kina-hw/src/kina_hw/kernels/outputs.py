"""Leaves an output of a parallel loop unfilled where the passes are proved to write all of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kina_hw.kernels.forms import ONE, ZERO, grid
from kina_hw.plan.steps import shape, tensor
from kina_smt import And, Compare, Dim, Fact, Solver
from kina_types.core import ir, ops
from kina_types.core.facts import in_range
from kina_types.core.parallel import Survey
from kina_types.core.types import Index

_PLACE = Dim.var("place of an element")


def unfilled(statement: ir.Statement, facts: Sequence[Fact], solver: Solver) -> list[ir.Statement]:
    """The loop, after a `Blank` for each output whose first contents nothing can see."""
    assert isinstance(statement.op, ops.For)
    loops = grid(statement.op)
    survey, body = Survey(loops[-1]), loops[-1].body
    read = {access.output for access in survey.accesses if not access.writes}
    writes = {
        value: each for each in body.statements if isinstance(each.op, ops.Update) for value in each.results
    }
    blanks, operands = [], list(statement.operands)
    for place, (output, last) in enumerate(zip(body.parameters, body.results, strict=True)):
        if output in read or last not in writes or isinstance(tensor(output).element, Index):
            continue
        if _covers(loops, writes[last], facts, solver):
            operands[place] = ir.Value(output.name, output.type)
            blanks.append(ir.Statement(ops.Blank(), (), (operands[place],), statement.span))
    return [*blanks, replace(statement, operands=tuple(operands))]


def _covers(loops: Sequence[ops.For], write: ir.Statement, facts: Sequence[Fact], solver: Solver) -> bool:
    """Each axis of the grid steps along one of the output, and the pass `place // step` writes `place`."""
    assert isinstance(write.op, ops.Update)
    unused = {loop.index: loop for loop in loops}
    cuts = zip(write.op.starts, write.op.steps, *map(shape, write.operands), strict=True)
    for start, step, length, count in cuts:
        if (start, step, count) == (ZERO, ONE, length):
            continue
        loop = next((unused.pop(name) for name in start.variables if name in unused), None)
        stride = loop and start.substitute({loop.index: ONE}).constant
        if loop is None or not stride or stride < 0 or step != ONE or start != Dim.var(loop.index) * stride:
            return False
        index = Dim.var(loop.index)
        known = [*facts, Compare("<", _PLACE, length), *in_range(_PLACE, start, start + stride)]
        if not solver.proves(
            known, And((Compare("<", index, loop.stop), Compare("<", _PLACE, start + count)))
        ):
            return False
    return not unused
