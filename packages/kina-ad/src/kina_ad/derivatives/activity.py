"""Which values a derivative flows through: those that depend on its input, and that its output depends on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import product

from kina_ad.derivatives.rules import STEPS
from kina_ad.derivatives.terms import is_float
from kina_ad.marks import Argument, Ruled, Stop
from kina_types.core import ops
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.walk import nested


def sources(statement: Statement, level: int) -> tuple[Value, ...]:
    """The operands by which the float results of a statement without blocks have a derivative."""
    match op := statement.op:
        case Argument():
            return ()
        case Stop() if op.level in (None, level):
            return ()
        case ops.Map(function) if function in STEPS:
            return ()
        case ops.Stored() | ops.Like():
            return statement.operands[:1]
        case Ruled():
            return statement.operands[: op.count + len(statement.results)]
        case _:
            return statement.operands


def _links(block: Block, used: Callable[[Statement], Iterable[Value]]) -> Iterator[tuple[Value, Value]]:
    """Each pair of values, at any depth, of which the second is made from the first."""
    for statement in nested(block):
        match statement.op:
            case ops.If(_, then, otherwise):
                yield from zip(then.results + otherwise.results, statement.results * 2, strict=True)
            case ops.For(body=body) | ops.While(body=body):
                starts = statement.operands + body.results + body.parameters
                yield from zip(starts, body.parameters * 2 + statement.results, strict=True)
            case ops.Grouped(body=body):
                starts = statement.operands[1:] + body.results
                yield from zip(starts, body.parameters + statement.results, strict=True)
                yield from product(statement.operands[:1], statement.results)
            case _:
                yield from product(used(statement), statement.results)


def _flows(control: Statement, level: int) -> Iterator[tuple[Value, Value]]:
    links = _links(Block((), (control,), ()), lambda statement: sources(statement, level))
    return (pair for pair in links if is_float(pair[0]) and is_float(pair[1]))


def _reach(pairs: Iterable[tuple[Value, Value]], start: Container[Value]) -> set[Value]:
    following: defaultdict[Value, list[Value]] = defaultdict(list)
    for source, target in pairs:
        following[source].append(target)
    reached: set[Value] = set()
    pending = [value for value in following if value in start]
    while pending:
        if (value := pending.pop()) not in reached:
            reached.add(value)
            pending += following[value]
    return reached


def varied(statement: Statement, level: int, inputs: Container[Value]) -> set[Value]:
    """The values of a loop or branch that depend on any of `inputs`."""
    return _reach(_flows(statement, level), inputs)


def useful(statement: Statement, level: int, outputs: Container[Value]) -> set[Value]:
    """The values in or before a loop or branch that any of `outputs` depends on through it."""
    return _reach(((target, source) for source, target in _flows(statement, level)), outputs)


def decides_passes(block: Block) -> bool:
    """Whether a block's parameters may decide when a `while` in it stops."""
    links = list(_links(block, lambda statement: statement.operands))
    tests: list[Value] = []
    for statement in nested(block):
        if isinstance(op := statement.op, ops.While):
            links += zip(op.body.parameters, op.condition.parameters, strict=True)
            tests += op.condition.results
        elif isinstance(op, ops.If):
            links += product(statement.operands, statement.results)
    return not _reach(links, block.parameters).isdisjoint(tests)
