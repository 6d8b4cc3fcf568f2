"""Moves out of a loop over a list what no pass changes, which the passes would share if it were unrolled."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from kina_ad.replay import free_dims
from kina_types.core import ops
from kina_types.core.ir import Block, Statement
from kina_types.core.walk import blocks_of, nested


def hoisted(statement: Statement) -> Iterator[Statement]:
    """The statement, after what may come before it instead of in it."""
    op = statement.op
    if not isinstance(op, ops.For) or not _walks_a_list(op):
        yield statement
        return
    values, dims, kept = set(op.body.parameters), {op.index}, []
    # An operation may be in bounds only because of what an earlier one found out.
    learned = False
    for inner in op.body.statements:
        learned |= isinstance(inner.op, ops.Require) and inner.op.fact is not None
        learned |= bool(inner.promises)
        if (
            not learned
            and _is_pure(inner)
            and values.isdisjoint(inner.operands)
            and dims.isdisjoint(free_dims(Block((), (inner,), ())))
        ):
            yield inner
        else:
            kept.append(inner)
            values.update(inner.results)
            dims.update(inner.binds)
    yield replace(statement, op=replace(op, body=replace(op.body, statements=tuple(kept))))


def _walks_a_list(loop: ops.For) -> bool:
    """Only a loop that is sure to run counts."""
    picks = (each.op for each in nested(loop.body) if isinstance(each.op, ops.Pick))
    runs = ((loop.stop - loop.start).constant or 0) > 0
    return runs and any(loop.index in pick.position.variables for pick in picks)


def _is_pure(statement: Statement) -> bool:
    acts = isinstance(statement.op, ops.Require | ops.Print | ops.AsIndex | ops.Call)
    return not (acts or statement.binds or blocks_of(statement.op))
