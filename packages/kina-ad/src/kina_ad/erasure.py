"""Replaces the marks that derivatives read by plain flat core, once no derivative is left to read them."""

from __future__ import annotations

from dataclasses import replace

from kina_ad.derivatives.recomputation import with_blocks
from kina_ad.derivatives.terms import Writer
from kina_ad.marks import Argument, Bracket, Guarded, Ruled, Stop
from kina_ad.regions import Names
from kina_types.core import ops
from kina_types.core.ir import Block, Statement


def erase(block: Block) -> Block:
    """Leaves only `Fence`, which must outlast the sharing of equal values."""
    writer = Writer(Names())
    for statement in block.statements:
        writer.span = statement.span
        match op := statement.op:
            case Bracket():
                pass
            case Stop() | Argument():
                writer.add(replace(statement, op=ops.Map("cast")))
            case Ruled():
                for source, result in zip(statement.operands[op.count :], statement.results, strict=False):
                    writer.add(Statement(ops.Map("cast"), (source,), (result,), statement.span))
            case Guarded(either=either):
                left, right = map(writer.term, statement.operands)
                zero = left.equals(0).apply("or", right.equals(0)) if either else left.equals(0)
                guarded = zero.select(0, left * right).value
                writer.add(Statement(ops.Map("cast"), (guarded,), statement.results, statement.span))
            case _:
                writer.add(with_blocks(statement, erase))
    return replace(block, statements=tuple(writer.statements))
