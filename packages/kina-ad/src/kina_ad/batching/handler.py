"""Stages `vmap` as a loop, which fixes its meaning, and handles that loop by batching its body."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kina_ad.batching import axes, control, state
from kina_ad.batching.axes import INTEGER, ZERO, type_of
from kina_ad.batching.batch import Batch, like
from kina_ad.batching.variation import Variation, everything, mentioned_dims
from kina_ad.branches import settle
from kina_ad.derivatives.recomputation import with_blocks
from kina_ad.loops import for_loop
from kina_ad.machine import Computation, Continuation, Effect, Handle, Resume
from kina_ad.printing import among, may_print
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


@dataclass(frozen=True, eq=False)
class _Carried:
    """A tensor that the loop carries: before it, at each end of its body, and after it."""

    before: Value
    start: Value
    end: Value
    after: Value
    stride: Dim | None

    @property
    def is_counter(self) -> bool:
        return self.stride is not None and self.end is not self.start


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
        places = zip(loop.operands, op.body.parameters, op.body.results, loop.results, strict=True)
        carried = [_Carried(*place, state.stride(body, *place[1:3])) for place in places]
        variation = Variation([*self.inputs, *(each.start for each in carried if each.is_counter)])
        variation.spread(body.statements)
        if variation.is_ragged(body) or self._is_ordered(body, carried) or _stores(body, variation):
            yield Perform(loop)
        else:
            batch = Batch(op.stop, self.names, variation, Copier(self.names, self.inputs))
            yield from self._together(batch, self._loosened(body, variation), carried, loop.span)
        return (yield Resume(continuation, None))

    def _one_example(self, body: Block) -> Block:
        """The loop's body, without the cutting out of inputs and the writing of outputs."""
        ends = {*self.inputs, *self.outputs}
        ends |= {each.operands[-1] for each in body.statements if not ends.isdisjoint(each.results)}
        statements = tuple([each for each in body.statements if ends.isdisjoint(each.results)])
        return Block(body.parameters, statements, tuple([self.outputs.get(end, end) for end in body.results]))

    def _loosened(self, body: Block, variation: Variation) -> Block:
        """B-Placed. One example's layout does not say whether the batch lies along the axes that it leaves.

        Unless every argument is declared to have its batch whole, such a layout is left to inference.
        """
        mesh = self.context.mesh
        layouts = map(self.context.declarations.layout, self.inputs.values())
        if mesh is None or all(layout and not layout.splits[0] for layout in layouts):
            return body

        def loosened(statement: Statement) -> Statement:
            op = statement.op
            if isinstance(op, ops.Placed) and op.layout and statement.operands[0] in variation:
                return (
                    statement
                    if set(op.layout.axes) == set(mesh.dims)
                    else replace(statement, op=ops.Placed(None))
                )
            return with_blocks(statement, lambda inner: self._loosened(inner, variation))

        return replace(body, statements=tuple(map(loosened, body.statements)))

    def _is_ordered(self, body: Block, carried: Sequence[_Carried]) -> bool:
        if self.index in mentioned_dims(body.statements) or may_print(body.statements, among(self.functions)):
            return True
        return not all(
            each.end in self.outputs
            or each.end is each.start
            or each.is_counter
            or state.only_accumulates(body, each.start, each.end)
            for each in carried
        )

    def _together(
        self, batch: Batch, body: Block, carried: Sequence[_Carried], span: Span | None
    ) -> Computation[None]:
        """B-Vmap: gives the loop's results without the loop."""
        # What each example gives that is stacked: an output, or its share of a sum.
        stacked: dict[_Carried, Value] = {}
        for each in carried:
            start = each.before
            if each.is_counter:
                start = yield from _counted(each, batch.size, span)
            elif each.end in self.outputs:
                stacked[each] = self.outputs[each.end]
            elif each.end is not each.start:
                stacked[each] = each.end
                start = yield from zeros(type_of(each.start), span)
            batch.copier.values[each.start] = start
        targets = like(stacked.values())
        batch.variation.add(targets)
        work = control.run(batch, replace(body, results=tuple(stacked.values())), targets, span)
        may_fail = any(isinstance(each.op, _MAY_FAIL) for each in everything(body.statements))
        if may_fail and not self.context.evident(at_least(batch.size, 1)):
            nothing = []
            for target in targets:
                nothing.append((yield from axes.blank(type_of(target), batch.size, span)))
            work = control.unless_empty(batch.size, work, nothing, span)
        for each, whole in zip(stacked, (yield from work), strict=True):
            if each.end in self.outputs:
                yield Perform(Statement(ops.Reshape(), (whole,), (each.after,), span))
            else:
                total = yield from emit(ops.Reduce("sum", (0,), False), [whole], type_of(each.after), span)
                yield Perform(Statement(ops.Map("add"), (each.before, total), (each.after,), span))


def _stores(body: Block, variation: Variation) -> bool:
    """B-Stored: whether an example has a sparse tensor of its own. A format fits one rank only."""
    return any(
        isinstance(each.op, ops.Stored | ops.Convert) and each.op.format and variation.among(each.operands)
        for each in everything(body.statements)
    )


def _counted(counter: _Carried, size: Dim, span: Span | None) -> Computation[Value]:
    """Advances a counter past all the examples, and gives it as each of them finds it."""
    assert counter.stride is not None
    total = yield from emit(ops.Size(counter.stride * size), [], INTEGER, span)
    yield Perform(Statement(ops.Map("add"), (counter.before, total), (counter.after,), span))
    type_ = axes.batched(INTEGER, size)
    positions = yield from emit(ops.Iota(), [], TensorType(Index(size), (size,)), span)
    strides = yield from axes.repeat(
        (yield from emit(ops.Size(counter.stride), [], INTEGER, span)), size, span
    )
    offsets = yield from emit(ops.Map("multiply"), [positions, strides], type_, span)
    firsts = yield from axes.repeat(counter.before, size, span)
    return (yield from emit(ops.Map("add"), [firsts, offsets], type_, span))
