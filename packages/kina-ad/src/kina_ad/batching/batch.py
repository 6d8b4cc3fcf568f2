"""A batch in progress: what stands for each value and dimension of one example's code."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from kina_ad.batching import axes
from kina_ad.batching.axes import INTEGER, TRUTH, ZERO, type_of
from kina_ad.batching.variation import Variation, mentioned_dims
from kina_ad.machine import Computation, descend
from kina_ad.regions import Names
from kina_ad.replay import Copier
from kina_ad.residual import Close, Open, Perform, emit
from kina_smt import Dim, Fact
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.types import TensorType
from kina_types.core.walk import free_values


def closed(body: Computation[Sequence[Value]], parameters: Sequence[Value] = ()) -> Computation[Block]:
    """What a computation performs and gives, as a block."""
    yield Open()
    results = yield from descend(body)
    return Block(tuple(parameters), (yield Close()), tuple(results))


def like(values: Iterable[Value]) -> tuple[Value, ...]:
    return tuple([Value(value.name, value.type) for value in values])


@dataclass(eq=False)
class Batch:
    """A value that varies stands for a tensor with a first axis of `size`, and any other for itself.

    A dimension that varies has a vector in `vectors`. It also stands for its value in the first example, of
    which the `facts` are required, so code that does not vary keeps all that its proofs rest on.
    """

    size: Dim
    names: Names
    variation: Variation
    copier: Copier
    vectors: dict[str, Value] = field(default_factory=dict)
    facts: list[Fact] = field(default_factory=list)

    def inner(self) -> Batch:
        """For a block, whose dimensions and facts end with it."""
        return replace(self, vectors=dict(self.vectors), facts=list(self.facts))

    def one(self, value: Value) -> TensorType:
        """The type of a value in one example."""
        type_ = self.copier.dims.type(value.type)
        assert isinstance(type_, TensorType)
        return type_

    def declare(self, values: Iterable[Value]) -> tuple[Value, ...]:
        """New values to stand for these."""
        declared = {
            each: Value(each.name, axes.batched(self.one(each), self.size))
            if each in self.variation
            else Value(each.name, self.one(each))
            for each in values
        }
        self.copier.values.update(declared)
        return tuple(declared.values())

    def every(self, value: Value, span: Span | None) -> Computation[Value]:
        """A value for all examples, whether or not it varies."""
        (known,) = self.copier.use([value])
        return known if value in self.variation else (yield from axes.repeat(known, self.size, span))

    def supply(
        self, values: Sequence[Value], targets: Sequence[Value], span: Span | None
    ) -> Computation[tuple[Value, ...]]:
        """Values in the form that their targets take."""
        supplied = list(self.copier.use(values))
        for place, (value, target) in enumerate(zip(values, targets, strict=True)):
            if target in self.variation:
                supplied[place] = yield from self.every(value, span)
        return tuple(supplied)

    def measure(self, name: str, vector: Value, span: Span | None) -> Computation[None]:
        """Binds a dimension that varies."""
        self.vectors[name] = vector
        first = yield from axes.example(vector, ZERO, span)
        yield Perform(Statement(ops.Measure(), (first,), (), span, (self.copier.bind(name),)))

    def assume(self, facts: Iterable[Fact], span: Span | None) -> Computation[None]:
        """Takes in facts that hold in every example."""
        for fact in facts:
            self.facts.append(fact)
            yield Perform(Statement(ops.Require(self.copier.dims.fact(fact), str(fact)), (), (), span))

    def part(
        self,
        size: Dim,
        block: Block,
        dims: Iterable[str],
        choose: Callable[[Value], Computation[Value]],
        span: Span | None,
    ) -> Computation[Batch]:
        """Some of the examples, with as much as the block uses, and `dims` besides."""
        part = Batch(size, self.names, self.variation, Copier(self.names, {}, self.copier.dims.arguments))
        for value in free_values(block):
            (known,) = self.copier.use([value])
            part.copier.values[value] = (yield from choose(known)) if value in self.variation else known
        names, facts = self._bearing_on({*dims, *mentioned_dims(block.statements)})
        for name in names:
            yield from part.measure(name, (yield from choose(self.vectors[name])), span)
        yield from part.assume(facts, span)
        return part

    def _bearing_on(self, dims: set[str]) -> tuple[list[str], list[Fact]]:
        """The varying dimensions and the facts that are linked to some dimensions."""
        linked, before = dims & self.vectors.keys(), None
        while before != len(linked):
            before = len(linked)
            for fact in self.facts:
                if linked & fact.variables:
                    linked |= fact.variables & self.vectors.keys()
        facts = [fact for fact in self.facts if linked & fact.variables]
        return [name for name in self.vectors if name in linked], facts

    def one_by_one(
        self, block: Block, types: Sequence[TensorType], span: Span | None
    ) -> Computation[list[Value]]:
        """B-Loop: runs a block for each example in turn, and stacks its results, which are of these types."""
        index, buffers = self.names.fresh("example"), []
        for type_ in types:
            buffers.append((yield from axes.blank(type_, self.size, span)))
        carried, filled = like(buffers), like(buffers)

        def choose(whole: Value) -> Computation[Value]:
            row = yield from axes.example(whole, Dim.var(index), span)
            return (yield from axes.repeat(row, axes.ONE, span))

        def body() -> Computation[Sequence[Value]]:
            copier = (yield from self.part(axes.ONE, block, (), choose, span)).copier
            for value, known in list(copier.values.items()):
                if value in self.variation:
                    copier.values[value] = yield from axes.example(known, ZERO, span)
            for statement in block.statements:
                yield Perform(copier.statement(statement))
            passed = []
            for buffer, result in zip(carried, copier.use(block.results), strict=True):
                passed.append((yield from axes.with_example(buffer, Dim.var(index), result, span)))
            return passed

        loop = ops.For(index, ZERO, self.size, (yield from closed(body(), carried)))
        yield Perform(Statement(loop, tuple(buffers), filled, span))
        results = []
        for buffer, type_ in zip(filled, types, strict=True):
            results.append((yield from axes.narrow(buffer, type_, span)))
        return results

    def vector(self, dim: Dim, span: Span | None) -> Computation[Value]:
        """A dimension's value in each example."""
        if dim.variable is not None and dim.variable in self.vectors:
            return self.vectors[dim.variable]
        if not self.variation.among(dim.variables):
            same = yield from emit(ops.Size(self.copier.dims.dim(dim)), [], INTEGER, span)
            return (yield from axes.repeat(same, self.size, span))
        # Unlike arithmetic on tensors, that on dimensions never wraps.
        size = Value("", INTEGER)
        return (yield from self._scalars(Statement(ops.Size(dim), (), (size,), span)))

    def truths(self, fact: Fact, span: Span | None) -> Computation[Value]:
        """Whether a fact holds in each example."""

        def side(truth: bool) -> Block:
            value = Value("", TRUTH)
            return Block((), (Statement(ops.Constant((truth,)), (), (value,), span),), (value,))

        op = ops.If(fact, side(True), side(False))
        return (yield from self._scalars(Statement(op, (), (Value("", TRUTH),), span)))

    def _scalars(self, statement: Statement) -> Computation[Value]:
        block = Block((), (statement,), statement.results)
        return (yield from self.one_by_one(block, [type_of(statement.results[0])], statement.span))[0]
