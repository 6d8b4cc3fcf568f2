"""Recognises what masked loads and stores, and whole grids, look like in flat core."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from kina_hw.plan.steps import shape, tensor
from kina_smt import Dim, Fact
from kina_types.core import ir, ops
from kina_types.core.parallel import facts_after, facts_inside
from kina_types.core.walk import blocks_of

ZERO, ONE = Dim.of(0), Dim.of(1)


def with_facts(block: ir.Block, facts: tuple[Fact, ...]) -> Iterator[tuple[ir.Statement, tuple[Fact, ...]]]:
    """Every statement in the order of the text, with what is known there."""
    for statement in block.statements:
        yield statement, facts
        for inner, known in zip(blocks_of(statement.op), facts_inside(statement.op), strict=True):
            yield from with_facts(inner, (*facts, *known))
        facts += facts_after(statement)


def grid(loop: ops.For) -> list[ops.For]:
    """The loop, and the parallel loops that are each the whole body of the last and as long in every pass."""
    loops = [loop]
    while len(statements := loops[-1].body.statements) == 1 and isinstance(
        op := statements[0].op, ops.Parallel
    ):
        body = loops[-1].body
        passes_on = (statements[0].operands, statements[0].results) == (body.parameters, body.results)
        if not passes_on or any(each.index in op.stop.variables for each in loops):
            break
        loops.append(op)
    return loops


def is_zeros(value: ir.Value, makers: Mapping[ir.Value, ir.Statement]) -> bool:
    """Minus zero is not zero here."""
    match makers.get(value):
        case ir.Statement(op=ops.Broadcast() | ops.Reshape(), operands=(source,)):
            return is_zeros(source, makers)
        case ir.Statement(op=ops.Constant(values)):
            return all(str(x) in ("0", "0.0", "False") for x in values)
        case ir.Statement(op=ops.Size(dim)):
            return dim == ZERO
        case _:
            return False


def is_padding(statement: ir.Statement, makers: Mapping[ir.Value, ir.Statement]) -> bool:
    """Whether it puts a part among zeros, as a masked load does."""
    op = statement.op
    return isinstance(op, ops.Update) and set(op.steps) <= {ONE} and is_zeros(statement.operands[0], makers)


def kept_axes(statement: ir.Statement) -> list[int | None] | None:
    """For a reshape that only adds and drops axes of size 1: the result's axis for each of the operand's."""
    source, result = shape(statement.operands[0]), shape(statement.results[0])
    real = [axis for axis, extent in enumerate(result) if extent != ONE]
    if [extent for extent in source if extent != ONE] != [result[axis] for axis in real]:
        return None
    remaining = iter(real)
    return [None if extent == ONE else next(remaining) for extent in source]


def widens(statement: ir.Statement) -> bool:
    """Whether it is a cast that loses nothing, and that a product reads through."""
    if statement.op != ops.Map("cast"):
        return False
    source, result = tensor(statement.operands[0]).dtype, tensor(statement.results[0]).dtype
    return source.bytes < result.bytes and source.is_float == result.is_float
