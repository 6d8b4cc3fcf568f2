"""Writes the program of one device from a plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kina_shard.context import Context
from kina_shard.dispatch import Owners
from kina_shard.experts import GroupedSite, Routing
from kina_shard.graph import Use
from kina_shard.layouts import Spread, tensor
from kina_shard.local import Device
from kina_shard.merging import merged
from kina_shard.naming import names
from kina_shard.plan import Plan
from kina_shard.routes import Step
from kina_smt import Compare, Dim, Fact
from kina_types.core import ops
from kina_types.core.ir import Block, Function, Generic, Module, Statement, Value
from kina_types.core.parallel import sequential
from kina_types.core.refinements import Layout
from kina_types.core.walk import blocks_of, nested, with_blocks

# How many bytes of gathered copies may wait on a device for a later use. Older ones are gathered again.
KEPT_BYTES = 1 << 30


@dataclass(eq=False)
class _Frame:
    """A block that is being written. It `repeats` if it is the inside of a loop."""

    block: Block
    context: Context
    outer: _Frame | None = None
    repeats: bool = False
    statements: list[Statement] = field(default_factory=list)
    # What each value of the original is here, in layouts other than its own.
    copies: dict[Value, dict[Spread, Value]] = field(default_factory=dict)
    # The bytes of those that were gathered and will be used again, and of those gathered before it began.
    kept: dict[Value, float] = field(default_factory=dict)
    hoisted: dict[Value, float] = field(default_factory=dict)


class Writer:
    """`origins` has, for each value of a device, the original that it is a part of, and in what layout."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._graph, self._grid = plan, plan.graph, plan.graph.grid
        self.origins: dict[Value, tuple[Value, Layout]] = {}
        self.routing = Routing(self._grid)
        self._local: dict[Value, Value] = {}
        self._homes: dict[Value, _Frame] = {}
        self._broadcasts: dict[Value, Statement] = {}
        self._names = names(self._graph.module)
        self._used: Counter[Value] = Counter()
        self._functions = {function.name: function for function in self._graph.module.functions}
        # `Like` also gives a derivative its format, which a later pass sees to.
        self._formats = any(
            isinstance(statement.op, ops.Stored | ops.Convert | ops.Structured)
            for function in self._functions.values()
            for statement in nested(function.body)
        )

    def module(self, context: Context) -> Module:
        entry, *others = self._functions.values()
        callees = self._graph.callees
        functions = [self._function(entry, context.facts, context)]
        for function in others:
            if function.name in callees:
                facts = (*callees[function.name].facts, *function.facts)
                functions.append(self._function(function, facts, callees[function.name].context))
        return Module(tuple(functions))

    def _added(self, function: Function) -> list[str]:
        own = {generic.name for generic in function.generics}
        return [name for name in (*map(str, self._grid.dims), *self._grid.coordinates) if name not in own]

    def _function(self, function: Function, facts: Sequence[Fact], context: Context) -> Function:
        grid = self._grid
        inside = [Compare("<", Dim.var(at), dim) for at, dim in zip(grid.coordinates, grid.dims, strict=True)]
        body = self._block(_Frame(function.body, context))
        promised, uses = context.given(function.promises), self._graph.yields[function.body]
        return replace(
            function,
            generics=(*function.generics, *map(Generic, self._added(function))),
            facts=tuple(dict.fromkeys((*facts, *inside))),
            body=body,
            result_types=tuple(
                promised.local(tensor(Value("", type_)), self._plan.at(use.end))
                for type_, use in zip(function.result_types, uses, strict=True)
            ),
        )

    def _block(self, frame: _Frame) -> Block:
        block = frame.block
        parameters = tuple(map(self._fresh, block.parameters))
        self._define(block.parameters, parameters, frame)
        for statement in block.statements:
            operands = [self._fetch(use, frame) for use in self._graph.operands[statement]]
            self._define(statement.results, self._statement(statement, operands, frame), frame)
            if statement.promises:
                frame.context = frame.context.given(statement.promises)
            elif isinstance(statement.op, ops.Require) and statement.op.fact is not None:
                frame.context = frame.context.given([statement.op.fact])
        results = tuple([self._fetch(use, frame) for use in self._graph.yields[block]])
        statements = merged(frame.statements, results, frame.context)
        return Block(parameters, tuple(statements), results, block.witnesses)

    def _fresh(self, value: Value) -> Value:
        context = self._graph.sources[value].context
        return Value(value.name, context.local(tensor(value), self._plan.of(value)))

    def _define(self, values: Sequence[Value], local: Sequence[Value], frame: _Frame) -> None:
        for value, own in zip(values, local, strict=True):
            spread = self._plan.of(value)
            self._local[value], self._homes[value] = own, frame
            self.origins.setdefault(own, (value, self._grid.layout(spread)))
            # A sum is started as soon as it can be, so that its full-sized terms do not pile up.
            for use in self._graph.sources[value].uses if spread.partial else ():
                steps = self._plan.steps(use)
                sums = [n for n, step in enumerate(steps, 1) if step.sums]
                if sums and use.block is frame.block and _fit(use, steps, frame):
                    self._convert(use, steps[: sums[-1]], frame)

    def _statement(self, statement: Statement, operands: list[Value], frame: _Frame) -> Sequence[Value]:
        op = statement.op
        if isinstance(op, ops.Placed) or (isinstance(op, ops.Like) and not self._formats):
            return operands[:1]
        node = self._graph.nodes.get(statement)
        device = Device(frame.statements, self._broadcasts, frame.context, statement.span)
        if node is not None and isinstance(op, ops.Iota | ops.Reduce | ops.Gather | ops.Scatter):
            site, choice = self._graph.sites[node], self._plan.choices[node]
            spreads, cuts = site.spreads(choice), site.cuts(choice)
            if spreads and cuts and (result := device.run(statement, operands, spreads, cuts)):
                return [result]
        if isinstance(op, ops.Like):
            operands = [operands[0], self._local[statement.operands[1]]]
        elif isinstance(op, ops.Call):
            added = map(Dim.var, self._added(self._functions[op.function]))
            op = ops.Call(op.function, (*op.arguments, *added))
        elif blocks_of(op):
            op = self._control(op, frame)
        results = tuple(map(self._fresh, statement.results))
        written = Statement(op, tuple(operands), results, statement.span, statement.binds, statement.promises)
        if isinstance(op, ops.Print):
            device.once(written)
        elif owners := self._owners(node):
            self.routing.write(written, owners, frame.statements, frame)
        else:
            frame.statements.append(written)
        if isinstance(op, ops.Broadcast):
            self._broadcasts[results[0]] = written
        return results

    def _owners(self, node: int | None) -> Owners | None:
        if node is None or not isinstance(site := self._graph.sites[node], GroupedSite):
            return None
        return site.owners(self._plan.choices[node])

    def _control(self, op: ops.Op, frame: _Frame) -> ops.Op:
        contexts, repeats = self._graph.contexts, not isinstance(op, ops.If)
        # The passes of a parallel loop may now hold collectives.
        op = sequential(op) if isinstance(op, ops.Parallel) else op
        return with_blocks(op, lambda each: self._block(_Frame(each, contexts[each], frame, repeats)))

    def _fetch(self, use: Use, frame: _Frame) -> Value:
        """The value in the layout of this use. It is converted outside the loops that do not define it."""
        value, steps = use.value, self._plan.steps(use)
        self._used[value] += 1
        result = self._local[value]
        if steps:
            inner = place = frame
            while inner is not self._homes[value] and inner.outer is not None:
                if inner.repeats and _fit(use, steps, inner.outer) and _has_room(use, steps, inner):
                    place = inner.outer
                inner = inner.outer
            result = self._convert(use, steps, place)
            if self._used[value] == len(self._graph.sources[value].uses):
                place.kept.pop(value, None)
            while sum(place.kept.values()) > KEPT_BYTES:
                oldest = next(iter(place.kept))
                del place.kept[oldest], place.copies[oldest]
        return result

    def _convert(self, use: Use, steps: Sequence[Step], frame: _Frame) -> Value:
        """Takes only the steps after the last one whose result is at hand."""
        value, type_ = use.value, tensor(use.value)
        copies: dict[Spread, Value] = {}
        around: _Frame | None = frame
        while around is not None:
            copies |= around.copies.get(value, {})
            around = around.outer
        done = max((n for n, step in enumerate(steps, 1) if step.to in copies), default=0)
        result = copies[steps[done - 1].to] if done else self._local[value]
        device = Device(frame.statements, self._broadcasts, frame.context, use.span)
        for step in steps[done:]:
            result = device.step(step, result, type_, self._names.get(value) or value.name)
            frame.copies.setdefault(value, {})[step.to] = result
            self.origins[result] = value, self._grid.layout(step.to)
            if step.kind == "all_gather":
                frame.kept[value] = frame.context.bytes(tensor(result))
        return result


def _has_room(use: Use, steps: Sequence[Step], loop: _Frame) -> bool:
    """Whether a conversion may be held all through a loop. If so, the room is taken."""
    if use.value in loop.hoisted or all(step.kind != "all_gather" for step in steps):
        return True
    size = loop.context.bytes(tensor(use.value)) / loop.context.blocks(steps[-1].to)
    if sum(loop.hoisted.values()) + size > KEPT_BYTES:
        return False
    loop.hoisted[use.value] = size
    return True


def _fit(use: Use, steps: Sequence[Step], frame: _Frame) -> bool:
    return frame.context is use.router.context or all(
        frame.context.fits(tensor(use.value), step.to) for step in steps
    )
