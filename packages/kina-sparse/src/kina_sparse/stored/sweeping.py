"""Removes what nothing uses: above all, the dense form of every tensor that was only sampled."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import replace

from kina_smt import Dim
from kina_types.core import ops
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.substitute import free_variables
from kina_types.core.walk import blocks_of, nested

_EFFECTS = (ops.Require, ops.Print, ops.AsIndex, ops.Call, ops.While, ops.Collective)


def sweep(body: Block, generated: Container[Statement]) -> Block:
    """A `generated` statement may go although it binds a dimension."""
    return _Sweeper(generated).block(body)


class _Sweeper:
    def __init__(self, generated: Container[Statement]) -> None:
        self.generated = generated
        self.live: set[Value | str] = set()

    def block(self, block: Block) -> Block:
        self.live.update(block.results, free_variables(*block.witnesses))
        kept = [self._kept(each) for each in reversed(block.statements) if self._is_needed(each)]
        return replace(block, statements=tuple(reversed(kept)))

    def _is_needed(self, statement: Statement) -> bool:
        if not self.live.isdisjoint((*statement.results, *statement.binds)):
            return True
        return any(
            isinstance(each.op, _EFFECTS) or ((each.binds or each.promises) and each not in self.generated)
            for each in nested(Block((), (statement,), ()))
        )

    def _kept(self, statement: Statement) -> Statement:
        op = statement.op
        self.live.update(statement.operands, free_variables(*(x.type for x in statement.results), *_dims(op)))
        match op:
            case ops.If(fact, then, otherwise):
                return replace(statement, op=ops.If(fact, self.block(then), self.block(otherwise)))
            case ops.While(condition, body):
                return replace(statement, op=ops.While(self.block(condition), self.block(body)))
            case ops.For() | ops.Grouped():
                return replace(statement, op=replace(op, body=self.block(*blocks_of(op))))
            case _:
                return statement


def _dims(op: ops.Op) -> Iterable[Dim]:
    """Those that may count entries, and are in no operand's or result's type."""
    match op:
        case ops.Size(dim):
            return [dim]
        case ops.Call(_, arguments):
            return [argument for argument in arguments if isinstance(argument, Dim)]
        case _:
            return []
