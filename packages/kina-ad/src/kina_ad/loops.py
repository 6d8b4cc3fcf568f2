"""Loops that run at run time: the cells that the body uses become the values that it carries."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from kina_ad import errors
from kina_ad.machine import Computation
from kina_ad.regions import Context, Region
from kina_ad.residual import Perform
from kina_ad.values import Cell, Outcome, Signature, Static, combine, tensor
from kina_smt import Dim
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.facts import in_range
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.types import TensorType, Type


def for_loop(
    context: Context, index: str, start: Dim, stop: Dim, body: Computation[Outcome], span: Span | None
) -> Computation[None]:
    region = context.region.inner(in_range(Dim.var(index), start, stop), repeats=True)
    yield from _loop(context, region, body, partial(ops.For, index, start, stop), span)


def while_loop(
    context: Context, flag: Cell, body: Computation[Outcome], span: Span | None
) -> Computation[None]:
    """Repeats `body` while `flag` holds true. The test is the body's last act, as it too may write cells."""
    region = context.region.inner((), repeats=True)
    region.load(flag)

    def repeat(block: Block) -> ops.While:
        # The flag was the first cell that the loop used, so it is the first value carried.
        parameters = tuple(Value(parameter.name, parameter.type) for parameter in block.parameters)
        return ops.While(Block(parameters, (), parameters[:1]), block)

    yield from _loop(context, region, body, repeat, span)


def _loop(
    context: Context,
    region: Region,
    body: Computation[Outcome],
    repeat: Callable[[Block], ops.Op],
    span: Span | None,
) -> Computation[None]:
    finished = yield from context.within(region, body, Signature(), span)
    outer = context.region
    carried = _Carried()
    for cell, entered in region.entered.items():
        stages = [outer.load(cell), entered, region.contents[cell]]
        outer.store(cell, combine(cell.type, stages, partial(carried.leaf, cell.name)))
    block = Block(tuple(carried.parameters), finished.statements, tuple(carried.passed))
    yield Perform(Statement(repeat(block), tuple(carried.operands), tuple(carried.results), span))


@dataclass(frozen=True)
class _Carried:
    """The tensors that a loop carries: before it, at each end of its body, and after it."""

    operands: list[Value] = field(default_factory=list)
    parameters: list[Value] = field(default_factory=list)
    passed: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    def leaf(self, name: str, type_: Type, before: Static, first: Static, last: Static) -> Static:
        if isinstance(type_, TensorType):
            self.operands.append(tensor(before))
            self.parameters.append(tensor(first))
            self.passed.append(tensor(last))
            self.results.append(Value(name, type_))
            return before if last is first else self.results[-1]
        if last is not first:
            raise errors.replaced_function("each pass of the loop", name)
        return before
