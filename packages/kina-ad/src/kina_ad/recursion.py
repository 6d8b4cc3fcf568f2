"""Recursive functions, which stay functions in flat core: one for each specialisation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from functools import cache, partial

from kina_ad import errors
from kina_ad.abstraction import Abstraction, Undecided
from kina_ad.analysis import static_names
from kina_ad.bounds import in_force
from kina_ad.branches import branch, regain
from kina_ad.handling_recursion import Loan
from kina_ad.machine import Computation, Handlers
from kina_ad.regions import Context, Names
from kina_ad.relaxing import relax_signature
from kina_ad.residual import Perform
from kina_ad.values import (
    Cell,
    Choice,
    Environment,
    Outcome,
    Signature,
    Static,
    combine,
    fresh,
    leaves,
    tensors,
)
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.ir import Block, Function, Generic, Statement, Value
from kina_types.core.substitute import Substitution
from kina_types.core.types import TensorType, Type

# How many specialisations of one function may each wait for the next. They can double in size each time.
MAX_NESTED = 8


def signature_of(function: Function) -> Signature:
    return Signature(function.result_types, function.binds, function.promises)


class Specialiser:
    """Stages calls of recursive functions. `evaluate` runs a function's body, given its parameters."""

    def __init__(
        self,
        context: Context,
        entry: str,
        declared: Mapping[str, Function],
        evaluate: Callable[[Environment], Computation[Outcome]],
    ) -> None:
        self._context = context
        self._declared = declared
        self._evaluate = evaluate
        self.names = Names([entry])
        self._known: dict[Hashable, str] = {}
        self._open: Counter[Function] = Counter()
        self.static_names = cache(static_names)
        self.functions: list[Function] = []

    def call(
        self, callee: Environment, decided: Mapping[Choice, bool], span: Span | None
    ) -> Computation[Outcome]:
        """Calls the function of `callee`, whose values are the arguments."""
        context, function = self._context, callee.function
        view = Abstraction(
            context.region, self.static_names, decided, context.mesh.dims if context.mesh else ()
        )
        handlers = yield Handlers()
        try:
            inside = view.environment(callee)
            loan = Loan(view, function, handlers, self._declared)
        except Undecided as undecided:
            choice = undecided.choice

            def side(taken: bool) -> Computation[Outcome]:
                return self.call(callee, {**decided, choice: taken}, span)

            wanted = context.rename(signature_of(function), callee.substitution)
            return (yield from branch(context, choice.condition, side, wanted, span))

        # The cells that closures bring in are passed by value, and come back after the function's results.
        own = signature_of(function).under(
            inside.substitution, tuple(map(view.region.names.fresh, function.binds))
        )
        promised, cells = own, tuple(cell.type for cell in view.cells.values())
        if loan.exits:
            own = relax_signature(context, own, view.region)
        own = own._replace(types=(*own.types, *cells))
        key = (function, in_force(handlers), *view.key)
        if key not in self._known:
            self._known[key] = self.names.fresh(function.name)
            with loan.in_callee():
                yield from self._define(self._known[key], view, inside, own)

        signature = context.rename(own, Substitution(view.generics))
        values = [fresh(type_, "") for type_ in signature.types]
        count = len(function.result_types)
        if None in leaves(tuple(values[:count])):
            help = "return the numbers that it would capture, and make the function in the caller"
            raise errors.dynamic_function(f"{function.name} is recursive and returns a function", help)
        op = ops.Call(self._known[key], tuple(view.generics.values()))
        operands = tuple(view.parameters.values())
        yield Perform(Statement(op, operands, tensors(values), span, signature.binds, signature.promises))
        if signature.binds or signature.promises:
            context.region.learn(signature.promises)
        for cell, after in zip(view.cells, values[count:], strict=True):
            context.region.store(cell, combine(cell.type, [context.region.load(cell), after], _after_call))
        outcome = signature.outcome(values[:count])
        if not loan.exits:
            return outcome
        context.region.leaving |= dict.fromkeys(loan.exits)
        return (
            yield from regain(
                context, outcome, promised.under(Substitution(view.generics), signature.binds), span
            )
        )

    def _define(self, name: str, view: Abstraction, inside: Environment, own: Signature) -> Computation[None]:
        function, region = inside.function, view.region
        if self._open[function] == MAX_NESTED:
            raise errors.endless(f"each call of {function.name} has other types or closures than the last")
        facts = region.facts

        def body() -> Computation[Outcome]:
            before = dict(region.contents)
            results = own._replace(types=own.types[: len(function.result_types)])
            values, witnesses = yield from self._context.delimit(
                self._evaluate(inside), results, function.span
            )
            cells = [
                combine(cell.type, [before[cell], region.load(cell)], partial(_on_return, cell))
                for cell in view.cells.values()
            ]
            return Outcome([*values, *cells], witnesses)

        self._open[function] += 1
        _, statements, outcome = yield from self._context.within(region, body(), own, function.span)
        self._open[function] -= 1
        self.functions.append(
            Function(
                name,
                tuple(map(Generic, view.generics)),
                facts,
                Block(tuple(view.parameters), statements, tensors(outcome.values), outcome.witnesses),
                tuple(leaf.type for leaf in tensors(fresh(type_, "") for type_ in own.types)),
                own.binds,
                own.promises,
                span=function.span,
                mesh=self._context.mesh,
            )
        )


def _on_return(cell: Cell, type_: Type, before: Static, after: Static) -> Static:
    if not isinstance(type_, TensorType) and after is not before:
        raise errors.replaced_function("this recursive call", cell.name)
    return after


def _after_call(_: Type, before: Static, after: Static) -> Static:
    return after if isinstance(after, Value) else before
