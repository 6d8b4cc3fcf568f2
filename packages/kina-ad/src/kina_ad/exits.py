"""Leaving a `handle` early, in code that has no jumps.

A clause that does not resume sets a flag. After any statement that may have set it, the rest of the block is
staged inside `if not flag`, and a loop that may set it tests it before each pass. That rest is a continuation
on the machine, up to the end of the flat block or of the `handle`, however many calls it returns from.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kina_ad.machine import Computation, Continuation, Effect, Resume
from kina_ad.values import Cell, Outcome, Signature

if TYPE_CHECKING:
    from kina_ad.branches import Sides


class Unreachable(Exception):
    """No run gets past this point, so the rest of the region is not staged."""


@dataclass(frozen=True, slots=True, eq=False)
class Exit:
    """The way out of one `handle`: whether it has been taken, and if so with what, at a relaxed type."""

    taken: Cell
    result: Cell


class Left(Unreachable):
    """Every run that gets here has taken the exit."""

    def __init__(self, exit: Exit) -> None:
        self.exit = exit


@dataclass(frozen=True, slots=True)
class Guard(Effect):
    """Asks for what follows to be staged as one side of a branch on `exit.taken`, which `branch` makes."""

    exit: Exit
    branch: Callable[[Sides, Signature], Computation[Outcome]]


@dataclass(frozen=True, slots=True, eq=False)
class Boundary:
    """Where guards end: those of all exits or, given `only`, of that one. `leave` stages taking an exit."""

    signature: Signature
    only: Exit | None
    leave: Callable[[Exit], Computation[Outcome]]

    def clause(self, effect: Effect, continuation: Continuation) -> Computation[Any] | None:
        if not isinstance(effect, Guard) or self.only not in (None, effect.exit):
            return None

        def side(taken: bool) -> Computation[Outcome]:
            outcome: Outcome = yield self.leave(effect.exit) if taken else Resume(continuation, None)
            return outcome

        return effect.branch(side, self.signature)
