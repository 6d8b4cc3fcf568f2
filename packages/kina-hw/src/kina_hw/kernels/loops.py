"""Prepares the parallel loops of a flat module for a back end."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from kina_hw.kernels.forms import grid, with_facts
from kina_hw.kernels.narrowing import narrowed
from kina_hw.kernels.outputs import unfilled
from kina_hw.kernels.sums import joined
from kina_hw.plan.steps import Independent
from kina_smt import Solver
from kina_types.core import ir, ops
from kina_types.core.parallel import hazard, sequential
from kina_types.core.walk import nested, with_blocks

# These use what belongs to the calling thread: its stack, its scratch memory or its peers.
_ON_CALLER = ops.Call | ops.Loops | ops.Sort


def for_threads(module: ir.Module) -> ir.Module:
    """Each grid becomes `Independent` loops, whose passes are ordinary tensor operations."""
    return prepared(module, _threaded)


def prepared(
    module: ir.Module, rewrite: Callable[[ops.For, dict[ir.Value, ir.Statement]], ops.For]
) -> ir.Module:
    """Rewrites the outermost parallel loops. One whose proof a pass before this has lost runs in order."""
    solver = Solver()

    def function(function: ir.Function) -> ir.Function:
        known = dict(with_facts(function.body, function.facts))
        makers = {value: each for each in known for value in each.results}

        def statement(each: ir.Statement) -> list[ir.Statement]:
            if not isinstance(each.op, ops.Parallel):
                return [replace(each, op=with_blocks(each.op, block))]
            inside = (x for x in (each, *nested(each.op.body)) if isinstance(x.op, ops.Parallel))
            if any(isinstance(x.op, ops.For) and hazard(solver, known[x], x.op) for x in inside):
                return [replace(each, op=with_blocks(sequential(each.op), block))]
            *blanks, loop = unfilled(each, known[each], solver)
            return [*blanks, replace(loop, op=rewrite(each.op, makers))]

        def block(whole: ir.Block) -> ir.Block:
            return replace(whole, statements=tuple(x for each in whole.statements for x in statement(each)))

        return replace(function, body=block(function.body))

    return replace(module, functions=tuple(map(function, module.functions)))


def _threaded(loop: ops.For, makers: dict[ir.Value, ir.Statement]) -> ops.For:
    *outer, innermost = grid(loop)
    kind = ops.For if any(isinstance(each.op, _ON_CALLER) for each in nested(loop.body)) else Independent
    made = kind(innermost.index, innermost.start, innermost.stop, joined(narrowed(innermost.body, makers)))
    for each in reversed(outer):
        body = replace(each.body, statements=(replace(each.body.statements[0], op=made),))
        made = kind(each.index, each.start, each.stop, body)
    return made
