"""Walks over the blocks and statements of core programs."""

from __future__ import annotations

from collections.abc import Iterator

from kina_types.core import ops
from kina_types.core.ir import Block, Statement, Value

__all__ = ["blocks_of", "free_values", "nested", "used_values"]


def blocks_of(op: ops.Op) -> tuple[Block, ...]:
    """The blocks that an operation holds."""
    match op:
        case ops.If(_, then, otherwise):
            return (then, otherwise)
        case ops.While(condition, body):
            return (condition, body)
        case ops.For() | ops.Lambda() | ops.Grouped():
            return (op.body,)
        case ops.Handle(body, clauses, returns):
            return (body, *(clause.body for clause in clauses), returns)
        case _:
            return ()


def nested(block: Block) -> Iterator[Statement]:
    """Every statement of a block and of the blocks in it, in the order of the text."""
    pending = list(reversed(block.statements))
    while pending:
        statement = pending.pop()
        yield statement
        for inner in reversed(blocks_of(statement.op)):
            pending.extend(reversed(inner.statements))


def used_values(statement: Statement) -> tuple[Value, ...]:
    """The operands of a statement, and what its blocks take from outside."""
    inner = (value for block in blocks_of(statement.op) for value in free_values(block))
    return (*statement.operands, *inner)


def free_values(block: Block) -> tuple[Value, ...]:
    """The values that a block uses and does not define, in order of first use."""
    used = [value for statement in block.statements for value in used_values(statement)]
    defined = {*block.parameters, *(value for statement in block.statements for value in statement.results)}
    return tuple(value for value in dict.fromkeys((*used, *block.results)) if value not in defined)
