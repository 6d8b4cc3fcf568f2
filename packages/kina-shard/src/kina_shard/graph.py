"""A flat module as choices to make: a node for each statement, parameter and carried value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial as bind
from typing import NamedTuple

from kina_shard import rules
from kina_shard.annotations import called, given_layouts, hopes, no_axis, spread_of
from kina_shard.context import Context, Expected
from kina_shard.experts import GroupedSite
from kina_shard.layouts import Allowed, Axes, Spread, tensor
from kina_shard.routes import Router
from kina_shard.scaling import inexact
from kina_shard.sites import VIEW, Orders, Site, work_of
from kina_smt import Dim, Fact, Not
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.facts import at_least, in_range
from kina_types.core.ir import Block, Function, Module, Statement, Value
from kina_types.core.refinements import Allowance, Layout
from kina_types.core.types import TensorType
from kina_types.core.walk import nested

# How often a loop is expected to run when its sizes do not say.
_PASSES = 8.0


class End(NamedTuple):
    """A slot of a node. If `summed`, its layout without the pending sum."""

    node: int
    slot: int
    summed: bool = False


@dataclass(slots=True, eq=False)
class Use:
    """`value` is needed in the layout of `end`. Uses of one value may share a conversion to that of `hub`."""

    value: Value
    end: End
    router: Router
    block: Block
    span: Span | None
    bound: Allowance | None
    statement: Statement | None
    hub: End | None = None


@dataclass(slots=True, eq=False)
class Source:
    """Where a value is defined, and how many times."""

    end: End
    context: Context
    weight: float
    uses: list[Use] = field(default_factory=list)
    # It has a format, and so cannot be converted.
    stored: bool = False


@dataclass(frozen=True)
class Wishes:
    """What is asked of the entry point beyond its annotations.

    Parameters with one label in `groups` share a layout. `returns` has, for some results, the parameter whose
    layout they take.
    """

    fixed: Mapping[Value, Spread] = field(default_factory=dict)
    groups: Mapping[Value, Hashable] = field(default_factory=dict)
    returns: Mapping[int, Value] = field(default_factory=dict)


class _Place(NamedTuple):
    """Nothing is split where it is `frozen`: there, devices may take different paths."""

    context: Context
    weight: float
    frozen: bool = False


class _Callee(NamedTuple):
    facts: tuple[Fact, ...]
    context: Context
    parameters: list[End]
    results: list[End]


class Graph:
    """`refuted` has the facts that were hoped of a recursive function and that some call does not meet."""

    def __init__(
        self, module: Module, context: Context, wishes: Wishes, refuted: set[tuple[str, Fact]]
    ) -> None:
        self.module, self.grid, self.refuted = module, context.grid, refuted
        self.sites: list[Site] = []
        self.weights: list[float] = []
        self.sources: dict[Value, Source] = {}
        self.nodes: dict[Statement, int] = {}
        self.operands: dict[Statement, list[Use]] = {}
        self.yields: dict[Block, list[Use]] = {}
        self.contexts: dict[Block, Context] = {}
        self.callees: dict[str, _Callee] = {}
        self.free: list[Value] = []
        self._orders = Orders()
        self._functions = {function.name: function for function in module.functions}
        self._shared: dict[Hashable, Site] = {}
        self._routers: dict[Hashable, Router] = {}
        self._numbers: dict[TensorType, int] = {}
        self._allowed: dict[Allowance | None, Allowed] = {None: None}
        self._constant: set[Value] = set()
        self._numbered: dict[Value, int] = {}
        statements = [statement for function in module.functions for statement in nested(function.body)]
        self._count = Counter(operand for statement in statements for operand in statement.operands)
        self._makers = {result: statement for statement in statements for result in statement.results}
        self._frozen = called(
            self._functions, [s.op.body for s in statements if isinstance(s.op, ops.Grouped)]
        )
        for statement in statements:
            if isinstance(statement.op, ops.Placed) and (layout := statement.op.layout):
                known = [
                    [self.grid.dims.index(d) for d in axes if d in self.grid.dims] for axes in layout.splits
                ]
                if known:
                    self._orders.learn(tensor(statement.results[0]), Spread(tuple(map(tuple, known))))
        self._entry(module.functions[0], context, wishes)

    # Nodes and uses.

    def node(self, site: Site, weight: float) -> int:
        self.sites.append(site)
        self.weights.append(weight)
        return len(self.sites) - 1

    def held(
        self,
        value: Value,
        context: Context,
        partial: bool,
        work: float = 0.0,
        fixed: Spread | None = None,
        stays: Axes = (),
    ) -> Site:
        """The site of a value that no operation makes."""
        key = (self._number(value), context, partial, work, fixed, stays)
        if key not in self._shared:
            type_ = tensor(value)
            work *= context.count(*type_.dims)
            notation = rules.held(type_, partial)
            self._shared[key] = Site(
                notation, (type_,), context, self._orders, work=work, fixed=fixed, stays=stays
            )
        return self._shared[key]

    def router(self, value: Value, context: Context, allowed: Allowed, summing: Allowed) -> Router:
        key = (self._number(value), context, allowed, summing)
        if key not in self._routers:
            self._routers[key] = Router(tensor(value), context, allowed, summing)
        return self._routers[key]

    def may_be_partial(self, value: Value) -> bool:
        end = self.sources[value].end
        return self.sites[end.node].may_be_partial and not end.summed

    def allowed(self, bound: Allowance | None) -> Allowed:
        if bound not in self._allowed:
            assert bound is not None
            self._allowed[bound] = frozenset(a for a in self.grid.axes if self.grid.dims[a] in bound.axes)
        return self._allowed[bound]

    def _number(self, value: Value) -> int:
        """Stands for the type, which is slow to hash."""
        number = self._numbered.get(value)
        if number is None:
            number = self._numbered[value] = self._numbers.setdefault(tensor(value), len(self._numbers))
        return number

    def _carried(self, value: Value, place: _Place, partial: bool = True, stays: Axes = ()) -> End:
        fixed = Spread.whole(len(tensor(value).shape)) if place.frozen else None
        return End(self.node(self.held(value, place.context, partial, VIEW, fixed, stays), place.weight), 0)

    def _split_on(self, value: Value) -> Axes:
        """The mesh axes that an annotation splits it on, here or before the loops that carry it."""
        site = self.sites[self.sources[value].end.node]
        return site.stays if site.fixed is None else sum(site.fixed.splits, ())

    def _state(self, loop: Statement, place: _Place) -> list[End]:
        """What a loop carries. If it starts as an annotated split, it should stay split."""
        pairs = zip(loop.operands, loop.results, strict=True)
        return [self._carried(result, place, stays=self._split_on(first)) for first, result in pairs]

    def _define(self, values: Iterable[Value], ends: Iterable[End], place: _Place) -> None:
        for value, end in zip(values, ends, strict=True):
            self.sources[value] = Source(end, place.context, place.weight)

    def _use(
        self, values: Iterable[Value], ends: Iterable[End], place: _Place, block: Block, by: Statement | None
    ) -> list[Use]:
        span, bound = (by.span, by.communicates) if by else (None, None)
        allowed, uses = self.allowed(bound), []
        for value, end in zip(values, ends, strict=False):
            summing = self.allowed(self._between(value, bound)) if bound else None
            router = self.router(value, place.context, allowed, summing)
            uses.append(Use(value, end, router, block, span, bound, by))
            self.sources[value].uses.append(uses[-1])
        return uses

    def _between(self, value: Value, bound: Allowance) -> Allowance | None:
        """L-Bound: a pending sum can be finished by the function that passes it from maker to user."""
        maker = self._makers.get(value)
        if maker is None or not self.may_be_partial(value):
            return bound
        made = maker.communicates
        # A parameter that is declared partial arrives so.
        if isinstance(maker.op, ops.Annotation) and (made is None or made.calls <= bound.calls):
            return bound
        return made and made.around(bound)

    def _whole(self, values: Iterable[Value], place: _Place) -> list[End]:
        return [self._carried(value, place._replace(frozen=True)) for value in values]

    # Functions and blocks.

    def _entry(self, function: Function, context: Context, wishes: Wishes) -> None:
        """L-Entry."""
        body, place = function.body, _Place(context, 1.0)
        fixed = {**wishes.fixed, **given_layouts(body, context)}
        shared: dict[Hashable, End] = {}
        for parameter in body.parameters:
            key = (wishes.groups.get(parameter, parameter), parameter.type, fixed.get(parameter))
            if key[1:] not in self._shared:
                # Not `held`, since a parameter stays in memory.
                type_ = tensor(parameter)
                work = VIEW * context.count(*type_.dims)
                self._shared[key[1:]] = Site(
                    rules.held(type_, False), (type_,), context, self._orders, None, work, (), True, key[2]
                )
            if key not in shared:
                shared[key] = End(self.node(self._shared[key[1:]], 0.0), 0)
            self.weights[shared[key].node] += 1
            self._define([parameter], [shared[key]], place)
            if parameter not in fixed:
                self.free.append(parameter)
        place = self._statements(body, place)
        self.yields[body] = []
        for position, result in enumerate(body.results):
            maker = self._makers.get(result)
            bound = maker.communicates if maker and isinstance(maker.op, ops.Placed) else None
            if self.sites[self.sources[result].end.node].fixed is not None:
                end = self.sources[result].end
            elif position in wishes.returns:
                end = self.sources[wishes.returns[position]].end
            else:
                end = self._carried(result, place, partial=False)
            span = maker.span if maker else function.span
            ending = Statement(ops.Placed(None), (result,), (), span, communicates=bound)
            self.yields[body] += self._use([result], [end], place, body, ending)

    def _block(
        self,
        block: Block,
        parameters: Sequence[End],
        results: Sequence[End],
        place: _Place,
        by: Statement | None,
    ) -> None:
        self.contexts[block] = place.context
        self._define(block.parameters, parameters, place)
        self.yields[block] = self._use(block.results, results, self._statements(block, place), block, by)

    def _statements(self, block: Block, place: _Place) -> _Place:
        for statement in block.statements:
            op, after = statement.op, place
            if statement.promises:
                after = place._replace(context=place.context.given(statement.promises))
            elif isinstance(op, ops.Require) and op.fact is not None:
                after = place._replace(context=place.context.given([op.fact]))
            operands, results = self._statement(statement, place, after)
            self.operands[statement] = self._use(statement.operands, operands, place, block, statement)
            self._define(statement.results, results, after)
            if isinstance(op, ops.Refinement):
                self._mark_stored(statement)
            place = after
        return place

    def _mark_stored(self, statement: Statement) -> None:
        op, operand, result = (
            statement.op,
            self.sources[statement.operands[0]],
            self.sources[statement.results[0]],
        )
        operand.stored |= isinstance(op, ops.Stored)
        result.stored = op.format is not None if isinstance(op, ops.Convert) else operand.stored

    def _statement(self, statement: Statement, place: _Place, after: _Place) -> tuple[list[End], list[End]]:
        """Where its operands go, and where its results come from."""
        context = place.context

        def inside(facts: Iterable[Fact], passes: float = 1.0) -> _Place:
            return _Place(context.given(facts), place.weight * passes, place.frozen)

        match op := statement.op:
            case ops.Placed(Layout() as layout) if not place.frozen:  # L-Placed
                fixed = spread_of(layout, statement, context)
                end = End(
                    self.node(self.held(statement.results[0], context, False, fixed=fixed), place.weight), 0
                )
                return [end], [end]
            case ops.Like() if not place.frozen:  # L-Like
                point = statement.operands[1]
                end = self.sources[point].end._replace(summed=True)
                if self.sources[point].weight < place.weight:
                    # Gradients that a loop accumulates can be summed over the devices once, after it.
                    end = self._carried(statement.results[0], place, stays=self._split_on(point))
                return [end], [end]
            case ops.If(fact, then, otherwise):  # L-If
                ends = [self._carried(result, after) for result in statement.results]
                for block, known in ((then, fact), (otherwise, fact and Not(fact))):
                    self._block(block, (), ends, inside([known] if known else []), statement)
                return self._whole(statement.operands, place), ends
            case ops.For(index, start, stop, body):  # L-Loop
                first, passes = start.evaluate(context.expected), max(2.0, context.count(stop - start))
                context.expected.setdefault(index, first + int(passes) // 2)
                # L-Kernel: its passes run at once, so none of them can wait for another device.
                place = place._replace(frozen=place.frozen or isinstance(op, ops.Parallel))
                ends = self._state(statement, inside((), passes))
                self._block(
                    body, ends, ends, inside(in_range(Dim.var(index), start, stop), passes), statement
                )
                return ends, ends
            case ops.While(condition, body):  # L-Loop
                ends = self._state(statement, inside((), _PASSES))
                self._block(
                    condition, ends, self._whole(condition.results, place), inside((), _PASSES), statement
                )
                self._block(body, ends, ends, inside((), _PASSES), statement)
                return ends, ends
            case ops.Call():
                return self._call(op, statement, place)
            case ops.Grouped():
                frozen = place._replace(frozen=True)
                parameters, results = (
                    self._whole(op.body.parameters, place),
                    self._whole(op.body.results, place),
                )
                self._block(op.body, parameters, results, frozen, statement)
        site = self._site(statement, after)
        node = self.nodes[statement] = self.node(site, place.weight)
        ends = [End(node, slot) for slot in range(len(site.slots))]
        return ends[: site.first_result], ends[site.first_result :]

    def _site(self, statement: Statement, place: _Place) -> Site:
        op, operands, context = statement.op, statement.operands, place.context
        rule = (
            rules.whole
            if place.frozen or self._made_anew(statement)
            else rules.RULES.get(type(op), rules.whole)
        )
        if self._constant.issuperset(operands) and not isinstance(op, ops.Refinement | ops.Grouped):
            self._constant.update(statement.results)
        partial = tuple(map(self.may_be_partial, operands))
        allowed = self.allowed(statement.communicates)
        alike = None if rule is rules.whole else ops.Pick if isinstance(op, ops.Pick) else op
        pending = (slot for slot, may in enumerate(partial) if may and alike and statement.results)
        risky = tuple([slot for slot in pending if inexact(statement, slot, self._makers, context)])
        key = (alike, context, allowed, partial, risky, *map(self._number, (*operands, *statement.results)))
        site = self._shared.get(key)
        if site is None:
            inputs, outputs = list(map(tensor, operands)), list(map(tensor, statement.results))
            notation = rule(op, inputs, outputs, context)
            # A mask can always wait, so a sum is put off only if an operand may bring one.
            linear = tuple(each for each in notation.linear if any(partial[slot] for slot in each))
            make: Callable[..., Site] = Site
            if isinstance(op, ops.Grouped) and rule is not rules.whole:
                make = bind(GroupedSite, op=op)
            site = self._shared[key] = make(
                replace(notation, linear=linear),
                (*inputs, *outputs),
                context,
                self._orders,
                allowed,
                work_of(op, inputs, outputs, context) if alike else 0.0,
                risky,
                resident=isinstance(op, ops.Contract),
            )
        return site

    def _made_anew(self, statement: Statement) -> bool:
        """Whether this is a broadcast that each use makes in its own layout."""
        if not isinstance(statement.op, ops.Broadcast):
            return False
        (operand,), (result,) = statement.operands, statement.results
        if not tensor(operand).shape:
            return not self.may_be_partial(operand)
        return operand in self._constant and self._count[result] > 1

    def _call(self, op: ops.Call, statement: Statement, place: _Place) -> tuple[list[End], list[End]]:
        """L-Call: a function has one layout for each parameter and result, whoever calls it."""
        function, context = self._functions[op.function], place.context
        given = {
            g.name: a for g, a in zip(function.generics, op.arguments, strict=True) if isinstance(a, Dim)
        }
        for dim in self.grid.dims:
            if given.get(str(dim), dim) != dim:
                raise no_axis(given[str(dim)], statement.span)
        if function.name not in self.callees:
            hoped = [fact for fact in hopes(self.grid, function) if (function.name, fact) not in self.refuted]
            facts = tuple(dict.fromkeys((*(at_least(dim, 1) for dim in self.grid.dims), *hoped)))
            sizes = {name: max(0, dim.evaluate(context.expected)) for name, dim in given.items()}
            expected = Expected({**context.expected, **sizes})
            known = Context(self.grid, context.solver, (*facts, *function.facts), expected)
            inside = _Place(known, place.weight * _PASSES, function.name in self._frozen)
            promised = inside._replace(context=known.given(function.promises))
            callee = self.callees[function.name] = _Callee(
                facts,
                known,
                [self._carried(parameter, inside) for parameter in function.body.parameters],
                [self._carried(Value("", type_), promised) for type_ in function.result_types],
            )
            self._block(function.body, callee.parameters, callee.results, inside, statement)
        callee = self.callees[function.name]
        for fact in callee.facts:
            if not context.solver.proves(context.facts, fact.substitute(given)):
                self.refuted.add((function.name, fact))
        return callee.parameters, callee.results
