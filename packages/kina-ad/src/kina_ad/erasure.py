"""Replaces the marks that derivatives read by plain flat core, once no derivative is left to read them."""

from __future__ import annotations

from dataclasses import replace

from kina_ad.derivatives.recomputation import fence, with_blocks
from kina_ad.derivatives.terms import Term, Writer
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
                    writer.add(replace(statement, op=ops.Map("cast"), operands=(source,), results=(result,)))
            case Guarded(either=either):
                start = len(writer.statements)
                left, right = map(writer.term, statement.operands)
                zero = _is_zero(left).apply("or", _is_zero(right)) if either else _is_zero(left)
                guarded = zero.select(0, left * right).value
                writer.add(Statement(ops.Map("cast"), (guarded,), statement.results, statement.span))
                if allowance := statement.communicates:
                    written = writer.statements[start:]
                    writer.statements[start:] = [replace(each, communicates=allowance) for each in written]
            case _:
                writer.add(with_blocks(statement, erase))
    return replace(block, statements=tuple(writer.statements))


def _is_zero(term: Term) -> Term:
    """Each guard has a test of its own, as one that two kernels shared would be stored."""
    return term.writer.term(fence(term.writer, term.value)).equals(0)
