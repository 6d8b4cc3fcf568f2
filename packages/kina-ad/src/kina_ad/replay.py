"""Copies finished statements of flat core, so that they can be performed again."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kina_ad.machine import Computation
from kina_ad.marks import Ruled
from kina_ad.regions import Names
from kina_ad.residual import Perform
from kina_ad.values import Outcome
from kina_smt import Dim
from kina_types.core import ops
from kina_types.core.annotations import substituted
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.substitute import Substitution, free_variables
from kina_types.core.types import Argument
from kina_types.core.walk import blocks_of


class Copier:
    """Copies statements in order, with new values and new names for the dimensions that they bind.

    `values` and `dims` say what stands for each so far. Whatever they lack stands for itself.
    """

    def __init__(
        self,
        names: Names,
        values: Mapping[Value, Value] | None = None,
        dims: Mapping[str, Argument] | None = None,
    ) -> None:
        self._names = names
        self.values = dict(values or {})
        self.dims = Substitution(dict(dims or {}))

    def use(self, values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple([self.values.get(value, value) for value in values])

    def define(self, values: Sequence[Value]) -> tuple[Value, ...]:
        dims = self.dims
        copies = [Value(each.name, dims.type(each.type) if dims.arguments else each.type) for each in values]
        self.values.update(zip(values, copies, strict=True))
        return tuple(copies)

    def bind(self, name: str) -> str:
        fresh = self._names.fresh(name.partition(".")[0])
        self.dims = Substitution({**self.dims.arguments, name: Dim.var(fresh)})
        return fresh

    def statement(self, statement: Statement) -> Statement:
        op, operands = self.op(statement.op), self.use(statement.operands)
        binds = tuple(map(self.bind, statement.binds))
        promises = tuple(map(self.dims.fact, statement.promises))
        results = self.define(statement.results)
        return Statement(op, operands, results, statement.span, binds, promises, statement.communicates)

    def block(self, block: Block) -> Block:
        parameters = self.define(block.parameters)
        statements = tuple([self.statement(statement) for statement in block.statements])
        witnesses = tuple(map(self.dims.dim, block.witnesses))
        return Block(parameters, statements, self.use(block.results), witnesses)

    def op(self, op: ops.Op) -> ops.Op:
        dims = self.dims
        match op:
            case ops.If(fact, then, otherwise):
                return ops.If(fact and dims.fact(fact), self.block(then), self.block(otherwise))
            case ops.For(index, start, stop, body):
                return type(op)(self.bind(index), dims.dim(start), dims.dim(stop), self.block(body))
            case ops.While(condition, body):
                return ops.While(self.block(condition), self.block(body))
            case ops.Grouped(index, count, groups):
                index, count = self.bind(index), self.bind(count)
                return replace(
                    op, index=index, count=count, groups=dims.dim(groups), body=self.block(op.body)
                )
            case Ruled():
                return replace(op, rule=self.block(op.rule))
            case _ if not dims.arguments:
                return op
            case ops.Slice() | ops.Update():
                return replace(
                    op, starts=tuple(map(dims.dim, op.starts)), steps=tuple(map(dims.dim, op.steps))
                )
            case ops.Windows(axis, stride):
                return ops.Windows(axis, dims.dim(stride))
            case ops.Size(dim) | ops.Pick(dim):
                return type(op)(dims.dim(dim))
            case ops.Require(fact, text):
                return ops.Require(fact and dims.fact(fact), text)
            case ops.Call(function, arguments):
                return ops.Call(function, tuple(map(dims.argument, arguments)))
            case _:
                return substituted(op, dims) if isinstance(op, ops.Refinement) else op


def replay(
    block: Block, arguments: Sequence[Value], names: Names, dims: Mapping[str, Argument] | None = None
) -> Computation[Outcome]:
    """Performs a copy of each statement of a block. A loop or branch is one `Perform`, blocks and all."""
    copier = Copier(names, dict(zip(block.parameters, arguments, strict=True)), dims)
    for statement in block.statements:
        yield Perform(copier.statement(statement))
    return Outcome(copier.use(block.results), tuple(map(copier.dims.dim, block.witnesses)))


def free_dims(block: Block) -> frozenset[str]:
    """The dimensions that a block uses and does not bind."""
    terms: set[Argument] = set()
    used: set[str] = set()
    bound: set[str] = set()
    pending = [block]
    while pending:
        inner = pending.pop()
        terms.update(inner.witnesses, (each.type for each in inner.parameters))
        for statement in inner.statements:
            terms.update(each.type for each in statement.results)
            used.update(*(fact.variables for fact in statement.promises))
            bound.update(statement.binds)
            pending += blocks_of(statement.op)
            match statement.op:
                case ops.If(fact) | ops.Require(fact) if fact:
                    used |= fact.variables
                case ops.For(index, start, stop):
                    bound.add(index)
                    terms.update((start, stop))
                case ops.Grouped(index, count, groups):
                    bound.update((index, count))
                    terms.add(groups)
                case ops.Slice(starts, steps) | ops.Update(starts, steps):
                    terms.update(starts, steps)
                case ops.Windows(_, dim) | ops.Size(dim) | ops.Pick(dim):
                    terms.add(dim)
                case ops.Call(_, arguments):
                    terms.update(arguments)
                case ops.Structured(structure) | ops.Keep(structure):
                    used |= structure.variables
                case ops.Placed(layout) if layout:
                    terms.update(layout.axes)
                case Ruled(rule):
                    pending.append(rule)
    return (free_variables(*terms) | used) - bound
