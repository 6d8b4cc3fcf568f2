"""The two modes of differentiation, as handlers of the effect that performs tensor operations.

Each performs operations of its own, which go to the handlers outside it. That is all there is to nesting: a
handler knows only the values that depend on its own input, so it cannot confuse them with another's.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import starmap
from typing import Any, NamedTuple

from kina_ad.derivatives.backward import Backward
from kina_ad.derivatives.recomputation import defined_by, inputs_of, with_cheap_values_inlined
from kina_ad.derivatives.residuals import Tape
from kina_ad.derivatives.setting import Setting
from kina_ad.derivatives.tangents import Tangents
from kina_ad.derivatives.terms import Term, Writer, is_float, values
from kina_ad.machine import Computation, Continuation, Effect, Handle, Resume
from kina_ad.marks import Stop
from kina_ad.residual import Close, Open, Perform
from kina_ad.values import Static, tensors
from kina_types.core.ir import Block, Statement, Value


class _Mode(ABC):
    """Meets a loop or branch as one finished statement, so what is performed inside it goes by unchanged."""

    def __init__(self, setting: Setting, writer: Writer) -> None:
        self._level = setting.level
        self._writer = writer
        self._depth = 0
        self._inside: set[Value] = set()

    @abstractmethod
    def _perform(self, statement: Statement, continuation: Continuation) -> Computation[Any]: ...

    def clause(self, effect: Effect, continuation: Continuation) -> Computation[Any] | None:
        match effect:
            case Perform(statement) if not self._depth:
                return self._perform(statement, continuation)
            case Perform(statement):
                self._inside.update(statement.results)
            case Open():
                self._depth += 1
            case Close():
                self._depth -= 1
                return self._close(continuation)
        return None

    def _close(self, continuation: Continuation) -> Computation[Any]:
        """What the clauses of outer handlers added to a block is a constant, as it is outside a block."""
        statements: list[Statement] = []
        for statement in (yield Close()):
            foreign = {
                each: Value(each.name, each.type)
                for each in statement.results
                if each not in self._inside and is_float(each)
            }
            results = tuple([foreign.get(each, each) for each in statement.results])
            statements.append(replace(statement, results=results) if foreign else statement)
            stop = Stop(level=self._level)
            statements += (Statement(stop, (new,), (old,), statement.span) for old, new in foreign.items())
        return (yield Resume(continuation, tuple(statements)))

    def _pass_on(self, start: int) -> Computation[None]:
        for statement in self._writer.statements[start:]:
            yield Perform(statement)


class Forward(_Mode):
    def __init__(
        self, setting: Setting, writer: Writer, inputs: Sequence[Value], seeds: Sequence[Value]
    ) -> None:
        super().__init__(setting, writer)
        self._tangents = Tangents(setting, writer, dict(zip(inputs, seeds, strict=True)))

    def run(self, body: Computation[Static]) -> Computation[tuple[Static, tuple[Value, ...]]]:
        """The body's result, and the tangent of each float in it."""
        result = yield Handle(self, body)
        start = len(self._writer.statements)
        tangents = self._tangents.of(list(filter(is_float, tensors([result]))))
        yield from self._pass_on(start)
        return result, tangents

    def _perform(self, statement: Statement, continuation: Continuation) -> Computation[Any]:
        start = len(self._writer.statements)
        self._tangents.record(statement)
        yield from self._pass_on(start)
        return (yield Resume(continuation, None))


class _Returned(NamedTuple):
    """What comes back from the continuation: the result, and the backward pass from there to here."""

    result: Static
    seeds: tuple[Value, ...]
    backward: Backward


class Reverse(_Mode):
    def __init__(self, setting: Setting, writer: Writer, inputs: Sequence[Value]) -> None:
        super().__init__(setting, writer)
        self._inputs = inputs
        self._tape = Tape(setting, writer, inputs)
        self._forward = writer.statements

    def run(
        self, body: Computation[Static], finish: Callable[[int, Term], Term]
    ) -> Computation[tuple[Static, Block]]:
        """The body's result, and its pullback.

        The pullback takes a cotangent for each tensor of the result, and then what it reads of the forward
        pass. `finish` makes the gradient by the input at a position from its cotangent.
        """
        span = self._writer.span
        result, seeds, backward = yield Handle(self, self._returning(body))
        cotangents = [backward.cotangents.take(each) for each in self._inputs]
        writer = self._writer
        writer.span = span
        gradients = values(list(starmap(finish, enumerate(cotangents))))
        statements = with_cheap_values_inlined(
            writer, writer.statements, gradients, defined_by(self._forward)
        )
        parameters = tuple(dict.fromkeys((*seeds, *inputs_of(statements, gradients))))
        return result, Block(parameters, tuple(statements), gradients)

    def _perform(self, statement: Statement, continuation: Continuation) -> Computation[Any]:
        start = len(self._forward)
        self._tape.record(statement)
        yield from self._pass_on(start)
        returned: _Returned = yield Resume(continuation, None)
        returned.backward.back_to(start)
        return returned

    def _returning(self, body: Computation[Static]) -> Computation[_Returned]:
        result = yield body
        writer, backward = self._writer, Backward(self._tape, self._forward)
        writer.statements = []
        seeds = [writer.fresh(each) for each in tensors([result])]
        for each, seed in zip(tensors([result]), seeds, strict=True):
            backward.add(each, seed)
        return _Returned(result, values(seeds), backward)
