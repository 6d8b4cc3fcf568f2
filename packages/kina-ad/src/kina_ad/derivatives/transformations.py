"""Stages the operations of typed core that take derivatives, or tell them what to do."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import TypeAlias

from kina_ad import errors
from kina_ad.branches import regain
from kina_ad.derivatives.handlers import Forward, Reverse
from kina_ad.derivatives.refinements import like
from kina_ad.derivatives.setting import Library, Setting
from kina_ad.derivatives.terms import Term, Writer, is_float, tensor_type
from kina_ad.machine import Computation
from kina_ad.marks import Argument, Bracket, Ruled, Stop
from kina_ad.regions import Context, Names
from kina_ad.replay import Copier, free_dims, replay
from kina_ad.residual import Perform, emit
from kina_ad.values import Choice, Closure, Environment, Outcome, Signature, Static, fresh, tensors
from kina_smt import Dim
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.ir import Block, Function, Statement, Value
from kina_types.core.substitute import Substitution, free_variables
from kina_types.core.types import FunctionType, Type
from kina_types.core.walk import free_values

Apply: TypeAlias = Callable[[Static, Sequence[Static], Signature, Span | None], Computation[Outcome]]


@dataclass(frozen=True, slots=True)
class _Pull(ops.Vjp):
    """The body of a pullback: performs a finished backward pass on the tensors of its operands."""

    backward: Block


class Derivatives:
    """`apply` calls a closure. `functions` and `names` are those of the flat module, which this adds to.

    Gradients end in `Like` only if the module `is_refined`.
    """

    def __init__(
        self, context: Context, apply: Apply, functions: list[Function], names: Names, is_refined: bool
    ) -> None:
        self._is_refined = is_refined
        self._context = context
        self._apply = apply
        self._library = Library(functions, names)
        self._numbers = count()

    def statement(
        self, statement: Statement, environment: Environment, span: Span | None
    ) -> Computation[Outcome]:
        operands = [environment.values[operand] for operand in statement.operands]
        types = [environment.substitution.type(result.type) for result in statement.results]
        match op := statement.op:
            case _Pull(backward):
                dims = {n: d for n, d in environment.substitution.arguments.items() if d != Dim.var(n)}
                results, _ = yield from replay(backward, tensors(operands), self._context.region.names, dims)
                return Outcome([_refilled(fresh(types[0], ""), tensors(results))])
            case ops.Vjp():
                return (yield from self._vjp(operands[0], operands[1], types, environment, span))
            case ops.Jvp():
                return (yield from self._jvp(operands[0], operands[1], operands[2], types[0], span))
            case ops.StopGradient():
                return Outcome([(yield from _marked(operands[0], Stop(), span))])
            case ops.Checkpoint():
                return (yield from self._checkpoint(operands[0], types[0], span))
            case _:
                x_type = environment.substitution.type(statement.operands[2].type)
                reverse = isinstance(op, ops.CustomVjp)
                return (yield from self._custom(operands, x_type, types[0], reverse, span))

    def _call(
        self, function: Static, argument: Static, type_: Type, span: Span | None
    ) -> Computation[Static]:
        (result,), _ = yield from self._apply(function, [argument], Signature((type_,)), span)
        return result

    def _start(self, span: Span | None) -> tuple[Setting, Writer]:
        context = self._context
        return Setting(next(self._numbers), self._library, context.evident), Writer(
            context.region.names, span
        )

    def _renamed(self, x: Static, span: Span | None) -> Computation[Static]:
        """The input gets a name of its own, as the function may also have captured it."""
        renamed = yield from _marked(x, ops.Map("cast"), span)
        for copy, original in zip(tensors([renamed]), tensors([x]), strict=True):
            self._context.declarations.inherit(copy, original)
        return renamed

    def _vjp(
        self, function: Static, x: Static, types: Sequence[Type], environment: Environment, span: Span | None
    ) -> Computation[Outcome]:
        """E-Vjp."""
        originals = tensors([x])

        def finish(place: int, gradient: Term) -> Term:
            if not self._is_refined:
                return gradient
            declared = self._context.declarations.structures(originals[place])
            return like(gradient, gradient.writer.term(originals[place]), declared)

        x = yield from self._renamed(x, span)
        handler = Reverse(*self._start(span), tensors([x]))
        y, backward = yield from handler.run(self._call(function, x, types[0], span), finish)

        # The pullback is an ordinary closure, whose names are those of the flat function in hand.
        pullback, region = types[1], self._context.region
        assert isinstance(pullback, FunctionType)
        seed, gradient = Value("cotangent", pullback.parameters[0]), Value("gradient", pullback.result)
        captured = backward.parameters[len(tensors([y])) :]
        body = Block(
            (seed,), (Statement(_Pull(backward), (seed, *captured), (gradient,), span),), (gradient,)
        )
        names = free_dims(backward).union(
            free_variables(pullback), *(fact.variables for fact in region.facts)
        )
        dims = Substitution({name: Dim.var(name) for name in sorted(names)})
        inside = replace(
            environment, values={each: each for each in captured}, substitution=dims, facts=region.facts
        )
        return Outcome([y, Closure(pullback, body, inside, region)])

    def _jvp(
        self, function: Static, x: Static, dx: Static, type_: Type, span: Span | None
    ) -> Computation[Outcome]:
        """E-Jvp."""
        x = yield from self._renamed(x, span)
        handler = Forward(*self._start(span), tensors([x]), tensors([dx]))
        y, tangents = yield from handler.run(self._call(function, x, type_, span))
        return Outcome([y, _refilled(y, tangents)])

    def _checkpoint(self, function: Static, type_: Type, span: Span | None) -> Computation[Outcome]:
        """E-Checkpoint."""
        context, tag, signature = self._context, next(self._numbers), Signature((type_,))
        yield Perform(Statement(Bracket(tag, True), (), (), span))
        outcome = yield from context.delimit(self._apply(function, [], signature, span), signature, span)
        yield Perform(Statement(Bracket(tag, False), (), (), span))
        if context.region.leaving:
            return (yield from regain(context, outcome, signature, span))
        return outcome

    def _custom(
        self, operands: Sequence[Static], x_type: Type, y_type: Type, reverse: bool, span: Span | None
    ) -> Computation[Outcome]:
        """E-Custom. The rule is staged now, as a block that each derivative copies."""
        context, tag, (function, rule, x) = self._context, next(self._numbers), operands
        yield Perform(Statement(Bracket(tag, True), (), (), span))
        y = yield from self._call(function, (yield from _marked(x, Argument(tag=tag), span)), y_type, span)

        seed_type, result_type = (y_type, x_type) if reverse else (x_type, y_type)
        arguments = [fresh(x_type, "x"), fresh(y_type, "y"), fresh(seed_type, "seed")]
        region, signature = context.region.inner(()), Signature((result_type,))
        _, statements, outcome = yield from context.within(
            region, self._apply(rule, arguments, signature, span), signature, span
        )
        if region.leaving or any(cell.home is not region for cell in region.contents):
            raise errors.Refusal(
                "K3730",
                "this custom rule changes the state of the program",
                "its rule assigns to an outer `var`, draws random numbers, or leaves a `handle` early",
                "a rule runs once for each derivative, or never; do that before the call instead",
            )
        block = Block(tensors(arguments), statements, tensors(outcome.values))
        captured = free_values(block)
        block = replace(block, parameters=(*tensors(arguments[:2]), *captured, *tensors(arguments[2:])))
        op = Ruled(Copier(region.names).block(block), reverse, len(tensors([x])), tag)
        result = fresh(y_type, "")
        yield Perform(Statement(op, (*tensors([x, y]), *captured), tensors([result]), span))
        return Outcome([result])


def _marked(static: Static, op: ops.Map, span: Span | None) -> Computation[Static]:
    """A value with each of its floats passed through an operation that changes nothing."""
    match static:
        case Value() if is_float(static):
            return (yield from emit(op, [static], tensor_type(static), span, static.name))
        case tuple():
            parts = []
            for part in static:
                parts.append((yield from _marked(part, op, span)))
            return tuple(parts)
        case Closure(environment=inner):
            contents = yield from _marked(tuple(inner.values.values()), op, span)
            assert isinstance(contents, tuple)
            return replace(
                static, environment=replace(inner, values=dict(zip(inner.values, contents, strict=True)))
            )
        case Choice():
            then = yield from _marked(static.then, op, span)
            return replace(static, then=then, otherwise=(yield from _marked(static.otherwise, op, span)))
        case _:
            return static


def _refilled(like: Static, leaves: Iterable[Value]) -> Static:
    """A tree of the same structure, with other tensors."""
    supply = iter(leaves)

    def tree(static: Static) -> Static:
        return tuple(map(tree, static)) if isinstance(static, tuple) else next(supply)

    return tree(like)
