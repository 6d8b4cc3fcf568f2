"""Stages `vmap` as a loop, which fixes its meaning, and handles that loop by batching its body."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kina_ad.batching import axes, control, state
from kina_ad.batching.axes import INTEGER, ZERO, type_of
from kina_ad.batching.batch import Batch
from kina_ad.batching.variation import Variation, everything, mentioned_dims
from kina_ad.branches import settle
from kina_ad.loops import for_loop
from kina_ad.machine import Computation, Continuation, Effect, Handle, Resume
from kina_ad.regions import Context, Names
from kina_ad.replay import Copier
from kina_ad.residual import Perform, emit, zeros
from kina_ad.values import Environment, Outcome, Signature, Static, fresh, tensor, tensors
from kina_smt import Dim
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.facts import at_least
from kina_types.core.ir import Block, Function, Statement, Value
from kina_types.core.types import FunctionType, Index, TensorType

_MAY_FAIL = (ops.Require, ops.AsIndex, ops.While, ops.Call, ops.Measure, ops.Positions)


def vmap(
    context: Context,
    apply: Callable[[Static, Sequence[Static], Signature, Span | None], Computation[Outcome]],
    functions: Sequence[Function],
    statement: Statement,
    environment: Environment,
    span: Span | None,
) -> Computation[Outcome]:
    """E-Vmap. `apply` calls a closure, and `functions` are the recursive ones that are staged so far."""
    op, declared, substitution = statement.op, statement.operands[0].type, environment.substitution
    assert isinstance(op, ops.Vmap)
    assert isinstance(declared, FunctionType)
    function, *arguments = (environment.values[operand] for operand in statement.operands)
    size, signature = substitution.dim(op.size), Signature((substitution.type(declared.result),))
    stacked, outer = fresh(substitution.type(statement.results[0].type), ""), context.region
    index, cells = outer.names.fresh("example"), []
    for leaf in tensors([stacked]):
        one = TensorType(type_of(leaf).element, type_of(leaf).shape[1:])
        buffer = yield from axes.blank(one, size, span)
        cells.append(outer.new_cell(leaf.name, buffer.type, buffer))
    handler = _Batching(context, outer.names, index, functions)

    def body() -> Computation[Outcome]:
        # The body may also run with no examples, so staging must not learn that there is one.
        context.region.facts = outer.facts
        examples = {}
        for whole in tensors(arguments):
            examples[whole] = yield from axes.example(whole, Dim.var(index), span)
            handler.inputs[examples[whole]] = whole
        values, _ = yield from apply(
            function, [_replaced(each, examples) for each in arguments], signature, span
        )
        for cell, value in zip(cells, tensors(values), strict=True):
            buffer = tensor(context.region.load(cell))
            filled = yield from axes.with_example(buffer, Dim.var(index), value, span)
            handler.outputs[filled] = value
            context.region.store(cell, filled)
        return Outcome()

    yield Handle(handler, for_loop(context, index, ZERO, size, body(), span))
    if context.region.leaving:
        yield from settle(context, span)
    results = {}
    for leaf, cell in zip(tensors([stacked]), cells, strict=True):
        results[leaf] = yield from axes.narrow(tensor(context.region.load(cell)), type_of(leaf), span)
    return Outcome([_replaced(stacked, results)])


def _replaced(static: Static, values: Mapping[Value, Value]) -> Static:
    if isinstance(static, tuple):
        return tuple([_replaced(part, values) for part in static])
    return values[tensor(static)]


@dataclass(eq=False)
class _Batching:
    """Takes the `Perform` of one loop, unless the order of its passes can be observed.

    `inputs` has the argument that each example's value is cut from, and `outputs` the value that is written
    into each buffer.
    """

    context: Context
    names: Names
    index: str
    functions: Sequence[Function]
    inputs: dict[Value, Value] = field(default_factory=dict)
    outputs: dict[Value, Value] = field(default_factory=dict)

    def clause(self, effect: Effect, continuation: Continuation) -> Computation[Any] | None:
        match effect:
            case Perform(Statement(ops.For(self.index) as op) as loop) if (
                self.context.region.names is self.names
            ):
                return self._instead(loop, op, continuation)
            case _:
                return None

    def _instead(self, loop: Statement, op: ops.For, continuation: Continuation) -> Computation[Any]:
        body = self._one_example(op.body)
        strides = {
            start: state.stride(body, start, end)
            for start, end in zip(body.parameters, op.body.results, strict=True)
        }
        variation = Variation(
            [*self.inputs, *(start for start, step in strides.items() if step not in (None, ZERO))]
        )
        variation.add(targets := [Value("", result.type) for result in body.results])
        variation.spread(body.statements)
        if variation.is_ragged(body) or self._is_ordered(body, op.body.results, strides):
            yield Perform(loop)
            return (yield Resume(continuation, None))

        batch = Batch(op.stop, self.names, variation, Copier(self.names, self.inputs))
        work = self._together(batch, loop, body, targets, strides)
        may_fail = any(isinstance(each.op, _MAY_FAIL) for each in everything(body.statements))
        if may_fail and not self.context.evident(at_least(op.stop, 1)):
            work = control.unless_empty(
                op.stop, work, (yield from _as_results(loop, loop.operands)), loop.span
            )
        for value, result in zip((yield from work), loop.results, strict=True):
            yield Perform(Statement(ops.Reshape(), (value,), (result,), loop.span))
        return (yield Resume(continuation, None))

    def _one_example(self, body: Block) -> Block:
        """The loop's body, without the cutting out of inputs and the writing of outputs."""
        ends = {*self.inputs, *self.outputs}
        ends |= {each.operands[-1] for each in body.statements if not ends.isdisjoint(each.results)}
        statements = tuple([each for each in body.statements if ends.isdisjoint(each.results)])
        return Block(body.parameters, statements, tuple([self.outputs.get(end, end) for end in body.results]))

    def _is_ordered(self, body: Block, ends: Sequence[Value], strides: Mapping[Value, Dim | None]) -> bool:
        if self.index in mentioned_dims(body.statements) or self._prints(body, set()):
            return True
        return not all(
            end in self.outputs
            or end is start
            or strides[start] is not None
            or state.only_accumulates(body.statements, body.results, start, end)
            for start, end in zip(body.parameters, ends, strict=True)
        )

    def _prints(self, block: Block, seen: set[str]) -> bool:
        """A function that is still being staged might."""
        for statement in everything(block.statements):
            match statement.op:
                case ops.Print():
                    return True
                case ops.Call(name) if name not in seen:
                    seen.add(name)
                    callee = next((each for each in self.functions if each.name == name), None)
                    if callee is None or self._prints(callee.body, seen):
                        return True
        return False

    def _together(
        self,
        batch: Batch,
        loop: Statement,
        body: Block,
        targets: Sequence[Value],
        strides: Mapping[Value, Dim | None],
    ) -> Computation[Sequence[Value]]:
        """B-Vmap: what the loop would leave in its buffers and in outer `var`s."""
        assert isinstance(loop.op, ops.For)
        span, carried = (
            loop.span,
            list(zip(loop.operands, body.parameters, loop.op.body.results, strict=True)),
        )
        for before, start, end in carried:
            if end is start or end in self.outputs or strides[start] == ZERO:
                batch.copier.values[start] = before
            elif (step := strides[start]) is not None:
                batch.copier.values[start] = yield from _counted(before, step, batch.size, span)
            else:
                batch.copier.values[start] = yield from zeros(type_of(start), span)
        results = list((yield from control.run(batch, body, targets, span)))
        for place, (before, start, end) in enumerate(carried):
            if end is start:
                results[place] = before
            elif end not in self.outputs:
                if (step := strides[start]) is not None:
                    added = yield from emit(ops.Size(step * batch.size), [], INTEGER, span)
                else:
                    added = yield from emit(
                        ops.Reduce("sum", (0,), False), [results[place]], type_of(start), span
                    )
                results[place] = yield from emit(ops.Map("add"), [before, added], type_of(start), span)
        return results


def _as_results(loop: Statement, values: Sequence[Value]) -> Computation[Sequence[Value]]:
    """Values of the very types of a loop's results."""
    widened = []
    for value, result in zip(values, loop.results, strict=True):
        widened.append((yield from emit(ops.Reshape(), [value], type_of(result), loop.span)))
    return widened


def _counted(first: Value, step: Dim, size: Dim, span: Span | None) -> Computation[Value]:
    """A counter as each example finds it."""
    type_ = axes.batched(INTEGER, size)
    positions = yield from emit(ops.Iota(), [], TensorType(Index(size), (size,)), span)
    steps = yield from axes.repeat((yield from emit(ops.Size(step), [], INTEGER, span)), size, span)
    offsets = yield from emit(ops.Map("multiply"), [positions, steps], type_, span)
    return (
        yield from emit(ops.Map("add"), [(yield from axes.repeat(first, size, span)), offsets], type_, span)
    )
