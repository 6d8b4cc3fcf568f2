"""Z-Turns: a loop as a recursive function, whose turns can each have arrays of other lengths."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kina_smt import Compare, Dim, Fact, Not
from kina_sparse.stored.building import tensor
from kina_sparse.stored.knowledge import Knowledge
from kina_types.core import ops
from kina_types.core.facts import in_range
from kina_types.core.ir import Block, Function, Generic, Statement, Value
from kina_types.core.walk import blocks_of, free_values, nested

_SAMPLED = (ops.Map, ops.Broadcast, ops.Transpose, ops.Reshape, ops.Contract)


def as_call(
    loop: Statement,
    start: Sequence[Value],
    within: Function,
    name: str,
    known: Knowledge,
) -> tuple[Function, Statement]:
    """The function, and its first call on the values that the loop should `start` from."""
    op = loop.op
    assert isinstance(op, ops.For | ops.While)
    body = op.body
    names, facts = _scope(within.body, loop, [each.name for each in within.generics], [*within.facts])
    arguments = tuple(map(Dim.var, names))

    earlier = list(nested(within.body))
    needed, repeated = {x for block in blocks_of(op) for x in free_values(block)}, list[Statement]()
    for each in reversed(earlier[: earlier.index(loop)]):
        if not needed.isdisjoint(each.results) and _is_repeated(each, known):
            repeated.insert(0, each)
            needed.update(each.operands)
    head = (*repeated, *(op.condition.statements if isinstance(op, ops.While) else ()))

    if isinstance(op, ops.For):
        index = Dim.var(op.index)
        names, facts = [*names, op.index], [*facts, Compare("<=", op.start, index)]
        first, following = (*arguments, op.start), (*arguments, index + 1)
        fact, tested = Compare("<", index, op.stop), tuple[Value, ...]()
        copies = tuple[Value, ...]()
    else:
        first = following = arguments
        # The condition has parameters of its own, so each carried value is passed twice.
        fact, tested, copies = None, op.condition.results, op.condition.parameters
    parameters = (*body.parameters, *copies)
    outer = free_values(Block(parameters, (*head, *body.statements), (*tested, *body.results)))

    def call(dims: tuple[Dim, ...], carried: Sequence[Value], results: Sequence[Value]) -> Statement:
        operands = (*carried, *carried[: len(copies)], *outer)
        return Statement(ops.Call(name, dims), operands, tuple(results), loop.span)

    later, results = (tuple(map(replace, loop.results)) for _ in range(2))
    again = Block((), (*body.statements, call(following, body.results, later)), later)
    choice = Statement(ops.If(fact, again, Block((), (), body.parameters)), tested, results, loop.span)
    function = Function(
        name,
        tuple(map(Generic, names)),
        tuple(facts),
        Block((*parameters, *outer), (*head, choice), results),
        tuple(each.type for each in results),
        span=loop.span,
    )
    return function, call(first, start, loop.results)


def _is_repeated(statement: Statement, known: Knowledge) -> bool:
    """Whether the function needs its own copy: an argument is stored, even if it is constant or sampled."""
    result = statement.results[0]
    if result in known.sparse or blocks_of(statement.op) or isinstance(statement.op, ops.Call):
        return False
    is_large = any(tensor(result).shape == sparse.pattern.shape for sparse in known.sparse.values())
    return (
        (is_large and isinstance(statement.op, _SAMPLED)) or result in known.filled or result in known.fills
    )


def _scope(
    block: Block, goal: Statement, names: list[str], facts: list[Fact]
) -> tuple[list[str], list[Fact]]:
    """The dimensions and facts at a statement, given those at the start of a block that holds it."""
    for each in block.statements:
        if each is goal:
            break
        for inner in (x for x in blocks_of(each.op) if goal in nested(x)):
            match each.op:
                case ops.For(index, start, stop):
                    names, facts = [*names, index], [*facts, *in_range(Dim.var(index), start, stop)]
                case ops.Grouped(index, count, groups):
                    names, facts = [*names, index, count], [*facts, Compare("<", Dim.var(index), groups)]
                case ops.If(fact, then) if fact:
                    facts = [*facts, fact if inner is then else Not(fact)]
            return _scope(inner, goal, names, facts)
        names, facts = [*names, *each.binds], [*facts, *each.promises]
        facts += [each.op.fact] if isinstance(each.op, ops.Require) and each.op.fact else []
    return names, facts
