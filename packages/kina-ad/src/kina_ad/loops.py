"""Loops that run at run time: the cells that the body uses become the values that it carries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from kina_ad import errors
from kina_ad.machine import Computation
from kina_ad.regions import Context, Region
from kina_ad.residual import Perform, emit
from kina_ad.values import Cell, Outcome, Signature, Static, combine, tensor
from kina_smt import And, Dim
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.facts import in_range
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.types import DType, TensorType, Type

_BOOL, _COUNTER = TensorType(DType.BOOL, ()), TensorType(DType.I64, ())


def for_loop(
    context: Context,
    index: str,
    start: Dim,
    stop: Dim,
    body: Computation[Outcome],
    span: Span | None,
    kind: type[ops.For] = ops.For,
) -> Computation[None]:
    region = context.region.inner(in_range(Dim.var(index), start, stop), repeats=True)
    region.counts = (index, start, stop)
    yield from _loop(context, region, body, span, kind)


def while_loop(
    context: Context, flag: Cell, body: Computation[Outcome], span: Span | None
) -> Computation[None]:
    """Repeats `body` while `flag` holds true. The test is the body's last act, as it too may write cells."""
    region = context.region.inner((), repeats=True)
    region.load(flag)
    # The flag is the first cell that the loop uses, so it is the first value carried.
    yield from _loop(context, region, body, span)


def _loop(
    context: Context,
    region: Region,
    body: Computation[Outcome],
    span: Span | None,
    kind: type[ops.For] = ops.For,
) -> Computation[None]:
    finished = yield from context.within(region, body, Signature(), span)
    outer = context.region
    carried = _Carried()
    for cell, entered in region.entered.items():
        stages = [outer.load(cell), entered, region.contents[cell]]
        outer.store(cell, combine(cell.type, stages, partial(carried.leaf, cell.name)))
    block = Block(tuple(carried.parameters), finished.statements, tuple(carried.passed))
    taken = [carried.parameters.index(tensor(region.entered[exit.taken])) for exit in region.leaving]
    operands, results = tuple(carried.operands), tuple(carried.results)
    op: ops.Op
    if region.counts is None:
        op = ops.While(_test(block, None, taken, span), block)
    elif taken:
        # Only a `While` can stop early, so it counts for itself.
        index, start, stop = region.counts
        first = yield from emit(ops.Size(start), [], _COUNTER, span)
        block = _counting(block, index, start, stop, span)
        op = ops.While(_test(block, stop, taken, span), block)
        operands, results = (*operands, first), (*results, Value(index, _COUNTER))
    else:
        op = kind(*region.counts, block)
    yield Perform(Statement(op, operands, results, span))


@dataclass(frozen=True)
class _Scalars:
    """Scalar statements for a block that is put together here, and not staged."""

    span: Span | None
    statements: list[Statement] = field(default_factory=list)

    def add(self, op: ops.Op, type_: TensorType, *operands: Value) -> Value:
        result = Value("", type_)
        self.statements.append(Statement(op, operands, (result,), self.span))
        return result


def _counting(body: Block, index: str, start: Dim, stop: Dim, span: Span | None) -> Block:
    """The body of a `For` as that of a `While` which carries the index last."""
    counter, within = Value(index, _COUNTER), And(in_range(Dim.var(index), start, stop))
    made = _Scalars(span)
    following = made.add(ops.Map("add"), _COUNTER, counter, made.add(ops.Constant((1,)), _COUNTER))
    statements = (
        Statement(ops.Measure(), (counter,), (), span, (index,)),
        Statement(ops.Require(within, str(within)), (), (), span),
        *made.statements,
        *body.statements,
    )
    return Block((*body.parameters, counter), statements, (*body.results, following))


def _test(body: Block, stop: Dim | None, taken: Sequence[int], span: Span | None) -> Block:
    """Whether the last value is under `stop`, or without one the first is true, and none at `taken` is."""
    parameters = tuple(Value(parameter.name, parameter.type) for parameter in body.parameters)
    made, again = _Scalars(span), parameters[0]
    if stop is not None:
        again = made.add(ops.Map("less"), _BOOL, parameters[-1], made.add(ops.Size(stop), _COUNTER))
    for place in taken:
        again = made.add(ops.Map("and"), _BOOL, again, made.add(ops.Map("not"), _BOOL, parameters[place]))
    return Block(parameters, tuple(made.statements), (again,))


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
