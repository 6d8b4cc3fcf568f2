"""Finds the values and dimensions that differ from one example to another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from kina_ad.marks import Ruled
from kina_types.core import ops
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.substitute import free_variables
from kina_types.core.walk import blocks_of


def everything(statements: Iterable[Statement]) -> Iterator[Statement]:
    """The statements, and those in their blocks and custom rules."""
    for statement in statements:
        yield statement
        op = statement.op
        for block in (op.rule,) if isinstance(op, Ruled) else blocks_of(op):
            yield from everything(block.statements)


def own_dims(statement: Statement) -> frozenset[str]:
    """The dimensions that an operation holds, outside its blocks."""
    match statement.op:
        case ops.Slice(starts, steps) | ops.Update(starts, steps):
            return free_variables(*starts, *steps)
        case ops.Windows(_, dim) | ops.Size(dim) | ops.Pick(dim) | ops.Grouped(groups=dim):
            return dim.variables
        case ops.Require(fact) | ops.If(fact) if fact is not None:
            return fact.variables
        case ops.For(_, start, stop):
            return free_variables(start, stop)
        case ops.Structured(structure) | ops.Keep(structure):
            return structure.variables
        case ops.Call(_, arguments):
            return free_variables(*arguments)
        case _:
            return frozenset()


def typed_dims(values: Iterable[Value]) -> frozenset[str]:
    return free_variables(*(value.type for value in values))


def promised_dims(statement: Statement) -> set[str]:
    return {name for promise in statement.promises for name in promise.variables}


def mentioned_dims(statements: Iterable[Statement]) -> set[str]:
    names: set[str] = set()
    for statement in everything(statements):
        names |= own_dims(statement) | typed_dims(statement.results) | promised_dims(statement)
        for block in blocks_of(statement.op):
            names |= free_variables(*block.witnesses)
    return names


class Variation:
    """What varies, by value and by the name of a dimension. It only ever grows."""

    def __init__(self, sources: Iterable[Value]) -> None:
        self._varying: set[Value | str] = set(sources)

    def __contains__(self, item: Value | str) -> bool:
        return item in self._varying

    def among(self, items: Iterable[Value | str]) -> bool:
        return not self._varying.isdisjoint(items)

    def add(self, items: Iterable[Value | str]) -> None:
        self._varying.update(items)

    def is_ragged(self, block: Block) -> bool:
        """Whether the very type of one of the block's own values varies, so no tensor can hold them all."""
        return any(self.among(typed_dims(statement.results)) for statement in block.statements)

    def spread(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            op, results = statement.op, statement.results
            controlled = self.among(own_dims(statement) | typed_dims(results))
            if isinstance(op, ops.For | ops.While):
                self._loop(statement, op, controlled)
                continue
            for block in blocks_of(op):
                self.spread(block.statements)
                self._follow(block.results, results)
            if statement.binds or statement.promises or isinstance(op, Ruled):
                controlled |= self.among(mentioned_dims([statement]))
            if controlled or self.among(statement.operands):
                self.add((*results, *statement.binds))

    def _loop(self, statement: Statement, op: ops.For | ops.While, controlled: bool) -> None:
        results, before = statement.results, None
        self._follow(statement.operands, results)
        while before != len(self._varying):
            before = len(self._varying)
            if controlled or (isinstance(op, ops.While) and self.among(op.condition.results)):
                self.add(results)
            for block in blocks_of(op):
                self._follow(results, block.parameters)
                self.spread(block.statements)
            self._follow(op.body.results, results)

    def _follow(self, sources: Sequence[Value], targets: Sequence[Value]) -> None:
        self.add([target for source, target in zip(sources, targets, strict=True) if source in self])
