"""A written `with`, as a handler that tells each tensor operation which mesh axes it may communicate over.

A derivative that is taken outside the function performs its backward pass outside this handler too.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeVar

from kina_ad.derivatives.recomputation import with_blocks
from kina_ad.machine import Computation, Continuation, Effect, Handle, Handler, Resume
from kina_ad.residual import Perform
from kina_smt import Dim
from kina_types.core.effects import COMM
from kina_types.core.ir import Block, Function, Statement
from kina_types.core.refinements import Allowance
from kina_types.core.substitute import Substitution

T = TypeVar("T")


def allowance_of(function: Function, substitution: Substitution) -> Allowance | None:
    """A bare `Comm` allows every axis. The library leaves communication to its callers' bounds."""
    if function.effects is None or COMM in function.effects or function.name.startswith("std."):
        return None
    listed = (axis for effect in function.effects if effect.name == COMM.name for axis in effect.arguments)
    axes = frozenset(substitution.dim(axis) for axis in listed if isinstance(axis, Dim))
    return Allowance(axes, function.name, function.span, frozenset([(function.name, axes)]))


def bounded(allowance: Allowance | None, body: Computation[T]) -> Computation[T]:
    if allowance is None:
        return (yield from body)
    result: T = yield Handle(Bound(allowance), body)
    return result


def in_force(handlers: Iterable[Handler]) -> Allowance | None:
    """What all the bounds among some handlers allow."""
    allowances = [handler.allowance for handler in handlers if isinstance(handler, Bound)]
    return reduce(Allowance.within, allowances) if allowances else None


@dataclass(frozen=True, eq=False)
class Bound:
    allowance: Allowance

    def clause(self, effect: Effect, continuation: Continuation) -> Computation[Any] | None:
        return self._perform(effect.statement, continuation) if isinstance(effect, Perform) else None

    def _perform(self, statement: Statement, continuation: Continuation) -> Computation[Any]:
        yield Perform(self._statement(statement))
        return (yield Resume(continuation, None))

    def _statement(self, statement: Statement) -> Statement:
        own = statement.communicates or self.allowance
        return with_blocks(replace(statement, communicates=own.within(self.allowance)), self._block)

    def _block(self, block: Block) -> Block:
        return replace(block, statements=tuple(map(self._statement, block.statements)))
