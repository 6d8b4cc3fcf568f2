"""Branches that are taken at run time: what the two sides leave behind becomes the results of an `If`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from kina_ad import errors
from kina_ad.exits import Exit, Guard, Left
from kina_ad.machine import Computation, descend
from kina_ad.regions import Context, Finished
from kina_ad.relaxing import relax_signature, restate, restore
from kina_ad.residual import Perform, zeros
from kina_ad.values import Cell, Choice, Closure, Condition, Outcome, Signature, Static, combine, tensor
from kina_smt import Not
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.facts import natural
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.substitute import Substitution, free_variables
from kina_types.core.types import DType, TensorType, Type

# Stages the side of a branch on which the condition has the given value.
Sides: TypeAlias = Callable[[bool], Computation[Outcome]]

_HOIST = "make the function before the `if`, or call it inside the branch"


def branch(
    context: Context, condition: Condition, sides: Sides, signature: Signature, span: Span | None
) -> Computation[Outcome]:
    """Stages one side if the condition is plain at compile time, and otherwise both."""
    decided = context.decide(condition)
    if decided is not None:
        return (yield from descend(sides(decided)))
    fact, operands = (None, (condition,)) if isinstance(condition, Value) else (condition, ())
    outer = context.region
    then = yield from context.within(outer.inner([fact] if fact else []), sides(True), signature, span)
    otherwise = yield from context.within(
        outer.inner([Not(fact)] if fact else []), sides(False), signature, span
    )

    wanted = signature
    if outer.leaving:
        signature = relax_signature(context, signature)
    join = _Join(context, condition, (then, otherwise), signature.binds)
    pairs = zip(signature.types, then.outcome.values, otherwise.outcome.values, strict=True)
    values = [combine(type_, pair, join.leaf) for type_, *pair in pairs]
    for cell in {**then.region.contents, **otherwise.region.contents}:
        if cell.home not in (then.region, otherwise.region):
            outer.store(
                cell, combine(cell.type, [then.region.load(cell), otherwise.region.load(cell)], join.leaf)
            )

    given: tuple[list[Value], list[Value]] = ([], [])
    for result, sources in join.results.items():
        assert isinstance(result.type, TensorType)
        for results, source in zip(given, sources, strict=True):
            results.append(source or (yield from zeros(result.type, span)))
    blocks = (
        Block((), side.statements, tuple(results), side.outcome.witnesses)
        for side, results in zip((then, otherwise), given, strict=True)
    )
    op = ops.If(fact, *blocks)
    yield Perform(Statement(op, operands, tuple(join.results), span, signature.binds, signature.promises))
    if signature.binds or signature.promises:
        outer.learn(signature.promises)
    outcome = signature.outcome(values)
    return outcome if signature == wanted else (yield from regain(context, outcome, wanted, span))


def settle(context: Context, span: Span | None) -> Computation[None]:
    """From here on, stages only what runs if no exit has been taken."""
    exits, context.region.leaving = context.region.leaving, {}
    for exit in exits:
        if context.decide(tensor(context.region.load(exit.taken))):
            raise Left(exit)
        yield Guard(exit, partial(_guard, context, exit, span))


def _guard(
    context: Context, exit: Exit, span: Span | None, sides: Sides, signature: Signature
) -> Computation[Outcome]:
    signature = context.rename(relax_signature(context, signature), Substitution({}))
    return branch(context, tensor(context.region.load(exit.taken)), sides, signature, span)


def regain(
    context: Context, relaxed: Outcome, signature: Signature, span: Span | None
) -> Computation[Outcome]:
    """The outcome of a statement that may have been left early, with its own signature, given that it was
    not.
    """
    yield from settle(context, span)
    yield from restate(context, signature.promises, span)
    values = []
    for value, type_ in zip(relaxed.values, signature.types, strict=True):
        values.append((yield from restore(value, type_, span)))
    return signature.outcome(values)


class _Join:
    """Merges what two sides computed, gathering the tensors that must pass through the `If`."""

    def __init__(
        self, context: Context, condition: Condition, sides: tuple[Finished, Finished], binds: tuple[str, ...]
    ) -> None:
        self._context = context
        self._condition = condition
        self._sides = sides
        self._binds = frozenset(binds)
        # Each result of the `If`, and what each side gives for it: None where it will not be used.
        self.results: dict[Value, tuple[Value | None, Value | None]] = {}

    def leaf(self, type_: Type, then: Static, otherwise: Static) -> Static:
        found = self._binds and self._binds & free_variables(type_)
        if then is otherwise and not found:
            return then
        if isinstance(type_, TensorType):
            result = Value(tensor(then).name, type_)
            self.results[result] = (tensor(then), tensor(otherwise))
            return result
        if found:
            raise errors.dynamic_function(f"its type, {show(type_)}, depends on the branch taken", _HOIST)
        if then is None or otherwise is None:
            return self._export(otherwise, 1) if then is None else self._export(then, 0)
        return Choice(
            self._condition, self._export(then, 0), self._export(otherwise, 1), self._context.region
        )

    def _export(self, static: Static, place: int) -> Static:
        """A function from one side, or something that it captured, as it is known after the `If`."""
        side = self._sides[place]
        match static:
            case tuple():
                return tuple(self._export(part, place) for part in static)
            case Value() if any(static in statement.results for statement in side.statements):
                return self._export_tensor(static, place)
            case Cell() if static.home is side.region:
                raise errors.dynamic_function(
                    f"it captures {errors.spell(static.name)}, which only one branch has", _HOIST
                )
            case Closure() | Choice() if static.home is side.region and side.region.learned:
                raise errors.dynamic_function("it may depend on sizes that only one branch finds", _HOIST)
            case Closure(environment=inner) if static.home is side.region:
                captured = {value: self._export(each, place) for value, each in inner.values.items()}
                return replace(static, environment=replace(inner, values=captured), home=self._context.region)
            case Choice(condition, then, otherwise) if static.home is side.region:
                if isinstance(condition, Value):
                    condition = tensor(self._export(condition, place))
                inner_sides = (self._export(then, place), self._export(otherwise, place))
                return Choice(condition, *inner_sides, self._context.region)
            case _:
                return static

    def _export_tensor(self, value: Value, place: int) -> Value:
        # The other side gives zeros instead, so they must make sense there.
        type_ = value.type
        assert isinstance(type_, TensorType)
        sound = (fact for extent in type_.dims for fact in natural(extent))
        if not isinstance(type_.element, DType) or not self._context.evident(*sound):
            raise errors.dynamic_function(f"it captures a {show(type_)}, which only one branch has", _HOIST)
        result = Value(value.name, type_)
        self.results[result] = (None, value) if place else (value, None)
        return result
