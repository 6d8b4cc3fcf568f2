"""Evaluates typed core: does all that can be done at compile time, and performs the rest as effects."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import cache

from kina_ad import errors, handling, limits
from kina_ad.analysis import recursive_functions
from kina_ad.batching import vmap
from kina_ad.bounds import allowance_of, bounded
from kina_ad.branches import branch, settle
from kina_ad.derivatives import Derivatives
from kina_ad.grouping import grouped
from kina_ad.loops import for_loop, while_loop
from kina_ad.machine import Computation, descend
from kina_ad.packs import expand
from kina_ad.recursion import Specialiser
from kina_ad.regions import Context, Unreachable
from kina_ad.residual import Perform
from kina_ad.specialisation import Specialisation
from kina_ad.structures import leafwise, part
from kina_ad.unrolling import Unroller
from kina_ad.values import (
    Cell,
    Choice,
    Closure,
    Condition,
    Environment,
    Outcome,
    Signature,
    Static,
    tensor,
)
from kina_smt import Dim, Not, TooComplexError
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.annotations import givens, has_refinements, is_given, leaves_under, substituted
from kina_types.core.display import spell
from kina_types.core.facts import at_least, in_range
from kina_types.core.ir import Block, Function, Module, Statement, Value
from kina_types.core.substitute import Substitution
from kina_types.core.types import CellType, DType, TensorType
from kina_types.core.walk import free_values

# How many calls of one function or closure may be inlined inside each other.
MAX_INLINED = 1000

_BOOL = TensorType(DType.BOOL, ())


class Evaluator:
    def __init__(
        self,
        module: Module,
        entry: str,
        context: Context,
        unrolled: Collection[Block],
        specialisation: Specialisation,
    ) -> None:
        self._offered = specialisation.capabilities
        self._context = context
        self._functions = {function.name: function for function in module.functions}
        self.effects = {effect.name: effect for effect in module.effects}
        self._recursive = recursive_functions(module)
        self._free_values = cache(free_values)
        self._unroller = Unroller(self._functions, unrolled)
        self._inlined: Counter[Block] = Counter()
        self._unrolling: set[Hashable] = set()
        self._budget = limits.Budget(self._functions, self._recursive)
        self._givens = cache(givens)
        self._is_assuming = False
        self.specialiser = Specialiser(context, entry, self._functions, self._body)
        is_refined = has_refinements(module) or bool(specialisation.formats)
        self._derivatives = Derivatives(
            context, self._apply, self.specialiser.functions, self.specialiser.names, is_refined
        )

    def block(self, block: Block, environment: Environment) -> Computation[Outcome]:
        """Evaluates a block whose parameters are already in the environment."""
        environment = yield from self.statements(block.statements, environment)
        witnesses = tuple(map(environment.substitution.dim, block.witnesses))
        return Outcome([environment.values[result] for result in block.results], witnesses)

    def assume(self, environment: Environment) -> Computation[None]:
        """Annotates those parameters of the entry point that its caller gives, who answers for them."""
        values = dict(environment.values)
        parameters = {parameter: parameter for parameter in values}
        self._is_assuming = True
        for statement in self._givens(environment.function):
            if all(operand in values for operand in statement.operands):
                yield from self.statements([statement], replace(environment, values=values))
                if is_given(statement.op):
                    parameter = parameters[statement.results[0]] = parameters[statement.operands[0]]
                    environment.values[parameter] = values[statement.results[0]]
        self._is_assuming = False

    def _body(self, environment: Environment, call: Span | None = None) -> Computation[Outcome]:
        """Evaluates a function. To meet the annotations of its parameters is the business of the call."""
        function, body = environment.function, environment.function.body
        if opening := self._givens(function):
            yield from self.statements(opening, replace(environment, site=environment.site or call))
            body = replace(body, statements=body.statements[len(opening) :])
        allowance = allowance_of(function, environment.substitution) if self._context.mesh else None
        return (yield from bounded(allowance, self.block(body, environment)))

    def statements(
        self, statements: Sequence[Statement], environment: Environment
    ) -> Computation[Environment]:
        """Evaluates statements in order, and gives the environment after them."""
        values = environment.values
        self._budget.spend(len(statements))
        for statement in statements:
            span = environment.site or statement.span
            try:
                evaluation = self._statement(statement, environment, span)
                if allowance := statement.communicates:
                    axes = frozenset(map(environment.substitution.dim, allowance.axes))
                    evaluation = bounded(replace(allowance, axes=axes), evaluation)
                results, found = yield from descend(evaluation)
                if self._context.region.leaving:
                    yield from settle(self._context, span)
            except errors.Refusal as refusal:
                raise refusal.at(span) from None
            except errors.StageError as error:
                raise error.through(statement, span) from None
            except TooComplexError as error:
                raise errors.too_complex(str(error)).at(span) from None
            values.update(zip(statement.results, results, strict=True))
            if statement.binds or statement.promises:
                environment = environment.extend(
                    dict(zip(statement.binds, found, strict=True)), statement.promises
                )
            if isinstance(statement.op, ops.Require) and statement.op.fact is not None:
                environment = environment.extend({}, [statement.op.fact])
        return environment

    def call(
        self,
        function: Function,
        substitution: Substitution,
        arguments: Sequence[Static],
        site: Span | None,
        span: Span | None,
    ) -> Computation[Outcome]:
        values = dict(zip(function.body.parameters, arguments, strict=True))
        callee = Environment(function, values, substitution, function.facts, site)
        if function.name not in self._recursive:
            self._budget.foresee(function.name)
            return (yield from self._inline(function.body, self._body(callee, span)))
        # Recursion over lists unrolls for as long as their lengths are new.
        names = self.specialiser.static_names(function)
        lengths = [argument for name, argument in substitution.arguments.items() if name in names]
        key = (function, *lengths)
        if not lengths or key in self._unrolling:
            return (yield from self.specialiser.call(callee, {}, span))
        self._unrolling.add(key)
        try:
            return (yield from self._inline(function.body, self._body(callee, span)))
        finally:
            self._unrolling.remove(key)

    def _inline(self, body: Block, evaluation: Computation[Outcome]) -> Computation[Outcome]:
        if self._inlined[body] == MAX_INLINED:
            raise errors.endless(f"it is still unfolding after {MAX_INLINED} calls")
        self._inlined[body] += 1
        try:
            return (yield from evaluation)
        finally:
            self._inlined[body] -= 1

    def _statement(
        self, statement: Statement, environment: Environment, span: Span | None
    ) -> Computation[Outcome]:
        context, substitution = self._context, environment.substitution
        operands = [environment.values[operand] for operand in statement.operands]
        match op := statement.op:
            case ops.Call(name, arguments):
                callee = self._functions[name]
                generics = (generic.name for generic in callee.generics)
                inner = Substitution(dict(zip(generics, map(substitution.argument, arguments), strict=True)))
                limits.check_packs(inner.arguments.values())
                site = span if name.startswith("std.") else None
                return (yield from self.call(callee, inner, operands, site, span))
            case ops.Lambda(body):
                captured = {value: environment.values[value] for value in self._free_values(body)}
                inside = replace(environment, values=captured)
                return Outcome([Closure(statement.results[0].type, body, inside, context.region)])
            case ops.Apply():
                signature = self._signature(statement, environment)
                return (yield from self._apply(operands[0], operands[1:], signature, span))
            case ops.Annotated():
                return (yield from self._annotated(op, statement, operands, substitution, span))
            case ops.Placed() | ops.Stored() | ops.Structured():
                return (
                    yield from self._annotated(ops.Annotated((), op), statement, operands, substitution, span)
                )
            case ops.Build():
                return Outcome([tuple(operands)])
            case ops.Part() | ops.WithPart():
                return (yield from part(context, self._unroller, statement, operands, substitution, span))
            case ops.Leafwise(function):
                tree = substitution.type(statement.results[0].type)
                made = yield from leafwise(function, operands, tree, span)
                if function is None:
                    made = yield from context.declarations.store_like(made, operands[0])
                return Outcome([made])
            case ops.NewCell():
                return Outcome(self._cells(statement.results, operands, substitution))
            case ops.Load():
                return Outcome([context.region.load(_cell(operands[0]))])
            case ops.Store():
                context.region.store(_cell(operands[0]), operands[1])
                return Outcome()
            case ops.If():
                return (
                    yield from self._if(
                        op, operands, self._signature(statement, environment), environment, span
                    )
                )
            case ops.For() | ops.While():
                cells = self._cells(statement.results, operands, substitution)
                if isinstance(op, ops.For):
                    yield from self._for(op, cells, environment, span)
                else:
                    yield from self._while(op, cells, environment, span)
                return Outcome([context.region.load(cell) for cell in cells])
            case ops.Grouped():
                return (yield from grouped(context, self.block, statement, environment, span))
            case ops.Handle():
                return (yield from handling.handle(self, context, statement, environment, span))
            case ops.Perform():
                return (yield from handling.perform(context, statement, operands, substitution, span))
            case ops.Resume():
                raise errors.misplaced_resume()
            case ops.Vmap():
                staged = self.specialiser.functions
                return (yield from vmap(context, self._apply, staged, statement, environment, span))
            case (
                ops.Vjp()
                | ops.Jvp()
                | ops.StopGradient()
                | ops.Checkpoint()
                | ops.CustomVjp()
                | ops.CustomJvp()
            ):
                return (yield from self._derivatives.statement(statement, environment, span))
            case ops.Require():
                return (yield from self._require(op, operands, substitution, span))
            case ops.Has(capability):
                answer = ops.Constant((spell(substitution.effect(capability)) in self._offered,))
                return (yield from self._perform(replace(statement, op=answer), (), environment, span))
            case ops.Needs():
                return Outcome()
            case ops.Measure() if context.is_dimension(tensor(operands[0])):
                return Outcome((), (context.sizes[tensor(operands[0])],))
            case _:
                return (yield from self._perform(statement, operands, environment, span))

    def _annotated(
        self,
        op: ops.Annotated,
        statement: Statement,
        operands: Sequence[Static],
        substitution: Substitution,
        span: Span | None,
    ) -> Computation[Outcome]:
        leaf = next(leaves_under(statement.results[0].type, op.path), None)
        flat = substituted(op.annotation, substitution, leaf if isinstance(leaf, TensorType) else None)
        flat = replace(flat, given=self._is_assuming)
        if isinstance(flat, ops.Placed) and self._context.mesh is None:
            return Outcome(operands)
        pattern = tensor(operands[1]) if len(operands) > 1 else None
        return Outcome(
            [(yield from self._context.declarations.annotate(operands[0], op.path, flat, pattern, span))]
        )

    def _signature(self, statement: Statement, environment: Environment) -> Signature:
        declared = Signature(
            tuple([each.type for each in statement.results]), statement.binds, statement.promises
        )
        return self._context.rename(declared, environment.substitution)

    def _perform(
        self, statement: Statement, operands: Sequence[Static], environment: Environment, span: Span | None
    ) -> Computation[Outcome]:
        types, binds, promises = signature = self._signature(statement, environment)
        results = tuple(
            [Value(each.name, type_) for each, type_ in zip(statement.results, types, strict=True)]
        )
        op = expand(statement, environment.substitution, results)
        flat = Statement(op, tuple(map(tensor, operands)), results, span, binds, promises)
        yield Perform(flat)
        if binds:
            self._context.region.learn(promises)
        self._context.note_scalar(flat)
        return signature.outcome(results)

    def _apply(
        self, function: Static, arguments: Sequence[Static], signature: Signature, span: Span | None
    ) -> Computation[Outcome]:
        match function:
            case Closure(_, body, environment, _):
                values = {**environment.values, **dict(zip(body.parameters, arguments, strict=True))}
                return (yield from self._inline(body, self.block(body, replace(environment, values=values))))
            case Choice(condition, then, otherwise, _):

                def side(taken: bool) -> Computation[Outcome]:
                    return self._apply(then if taken else otherwise, arguments, signature, span)

                return (yield from branch(self._context, condition, side, signature, span))
            case _:
                raise Unreachable

    def _require(
        self, op: ops.Require, operands: Sequence[Static], substitution: Substitution, span: Span | None
    ) -> Computation[Outcome]:
        fact = op.fact and substitution.fact(op.fact)
        holds = self._context.decide(fact or tensor(operands[0]))
        if not holds:
            yield Perform(Statement(ops.Require(fact, op.text), tuple(map(tensor, operands)), (), span))
            if fact is not None:
                self._context.region.learn([fact])
                if holds is False:
                    raise Unreachable
        return Outcome()

    def _if(
        self,
        op: ops.If,
        operands: Sequence[Static],
        signature: Signature,
        environment: Environment,
        span: Span | None,
    ) -> Computation[Outcome]:
        def side(taken: bool) -> Computation[Outcome]:
            facts = [] if op.fact is None else [op.fact if taken else Not(op.fact)]
            return self.block(op.then if taken else op.otherwise, environment.extend({}, facts))

        condition: Condition = (
            tensor(operands[0]) if op.fact is None else environment.substitution.fact(op.fact)
        )
        return (yield from branch(self._context, condition, side, signature, span))

    def _cells(
        self, declared: Sequence[Value], contents: Sequence[Static], substitution: Substitution
    ) -> list[Cell]:
        """New cells, for `var`s or for what a loop of typed core carries."""
        cells = []
        for value, content in zip(declared, contents, strict=True):
            type_ = value.type.content if isinstance(value.type, CellType) else value.type
            cells.append(self._context.region.new_cell(value.name, substitution.type(type_), content))
        return cells

    def _with_cells(
        self, block: Block, cells: Sequence[Cell], environment: Environment
    ) -> Computation[Outcome]:
        environment.values.update(zip(block.parameters, map(self._context.region.load, cells), strict=True))
        return (yield from self.block(block, environment))

    def _iteration(
        self, body: Block, cells: Sequence[Cell], environment: Environment
    ) -> Computation[Outcome]:
        results, _ = yield from self._with_cells(body, cells, environment)
        for cell, result in zip(cells, results, strict=True):
            self._context.region.store(cell, result)
        return Outcome()

    def _for(
        self, op: ops.For, cells: Sequence[Cell], environment: Environment, span: Span | None
    ) -> Computation[None]:
        context, substitution = self._context, environment.substitution
        start, stop = substitution.dim(op.start), substitution.dim(op.stop)

        def iteration(index: Dim) -> Computation[Outcome]:
            inside = environment.extend({op.index: index}, in_range(Dim.var(op.index), op.start, op.stop))
            return self._iteration(op.body, cells, inside)

        def loop() -> Computation[None]:
            index = context.region.names.fresh(op.index)
            return for_loop(context, index, start, stop, iteration(Dim.var(index)), span, type(op))

        if start.constant is not None and stop.constant is not None:
            passes = stop.constant - start.constant
            if not isinstance(op, ops.Parallel) and self._unroller.walks_a_list(op, passes, substitution):
                if (yield from self._unroller.keeps(op, passes)):
                    yield from self._unroller.keeping(op, loop())
                else:
                    for position in range(start.constant, stop.constant):
                        yield from iteration(Dim.of(position))
                return
        if not context.evident(at_least(start - stop, 0)):
            yield from loop()

    def _while(
        self, op: ops.While, cells: Sequence[Cell], environment: Environment, span: Span | None
    ) -> Computation[None]:
        context = self._context
        (first,), _ = yield from self._with_cells(op.condition, cells, environment)
        flag = context.region.new_cell("again", _BOOL, first)

        def iteration() -> Computation[Outcome]:
            yield from self._iteration(op.body, cells, environment)
            (again,), _ = yield from self._with_cells(op.condition, cells, environment)
            context.region.store(flag, again)
            return Outcome()

        if context.decide(tensor(first)) is not False:
            yield from while_loop(context, flag, iteration(), span)


def _cell(static: Static) -> Cell:
    assert isinstance(static, Cell)
    return static
