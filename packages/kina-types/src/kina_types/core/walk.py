"""Walks over the blocks and statements of core programs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from kina_types.core import ops
from kina_types.core.ir import Block, Statement, Value

__all__ = ["blocks_of", "callees", "free_values", "nested", "used_values", "with_blocks"]

_NESTING = (ops.If, ops.While, ops.For, ops.Lambda, ops.Grouped, ops.Handle)


def blocks_of(op: ops.Op) -> tuple[Block, ...]:
    """The blocks that an operation holds."""
    # Few hold any, and every pass asks of every statement.
    if not isinstance(op, _NESTING):
        return ()
    match op:
        case ops.If(_, then, otherwise):
            return (then, otherwise)
        case ops.While(condition, body):
            return (condition, body)
        case ops.For() | ops.Lambda() | ops.Grouped():
            return (op.body,)
        case ops.Handle(body, clauses, returns):
            return (body, *(clause.body for clause in clauses), returns)


def with_blocks(op: ops.Op, rewrite: Callable[[Block], Block]) -> ops.Op:
    """An operation of flat core, with each of its blocks rewritten."""
    match op:
        case ops.If(fact, then, otherwise):
            return ops.If(fact, rewrite(then), rewrite(otherwise))
        case ops.While(condition, body):
            return ops.While(rewrite(condition), rewrite(body))
        case ops.For() | ops.Grouped():
            return replace(op, body=rewrite(op.body))
        case _:
            return op


def nested(block: Block) -> Iterator[Statement]:
    """Every statement of a block and of the blocks in it, in the order of the text."""
    pending = list(reversed(block.statements))
    while pending:
        statement = pending.pop()
        yield statement
        for inner in reversed(blocks_of(statement.op)):
            pending.extend(reversed(inner.statements))


def callees(block: Block) -> set[str]:
    """The functions that a block calls."""
    return {each.op.function for each in nested(block) if isinstance(each.op, ops.Call)}


def used_values(statement: Statement) -> tuple[Value, ...]:
    """The operands of a statement, and what its blocks take from outside."""
    if not (blocks := blocks_of(statement.op)):
        return statement.operands
    return (*statement.operands, *(value for block in blocks for value in free_values(block)))


def free_values(block: Block) -> tuple[Value, ...]:
    """The values that a block uses and does not define, in order of first use."""
    used = [value for statement in block.statements for value in used_values(statement)]
    defined = {*block.parameters, *(value for statement in block.statements for value in statement.results)}
    return tuple(value for value in dict.fromkeys((*used, *block.results)) if value not in defined)
