"""Decides which loops over lists are unrolled. The others pick their items at run time.

Whether a body needs its index at compile time shows only while it is staged. Staging then starts again, with
that loop unrolled, so keeping a loop never costs a program its acceptance.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import TypeVar

from kina_ad import errors
from kina_ad.analysis import lengths_walked
from kina_ad.bounds import Bound
from kina_ad.exits import Boundary
from kina_ad.handling import UserHandler
from kina_ad.machine import Computation, Handlers
from kina_ad.residual import Residualiser
from kina_types.core import ops
from kina_types.core.ir import Block, Function
from kina_types.core.substitute import Substitution
from kina_types.core.walk import nested

T = TypeVar("T")

# Unrolled passes fuse with each other, so a loop is kept only if that saves this many statements.
LEAST_SAVED = 512
# What the call of a closure is taken to be worth, as its body is not in the text.
_CLOSURE_SIZE = 64


class _NeedsUnrolling(Exception):
    def __init__(self, body: Block) -> None:
        self.body = body


def with_unrolling(attempt: Callable[[Collection[Block]], T]) -> T:
    """Stages until it succeeds or is refused. Each attempt is given the bodies that it must unroll."""
    unrolled: set[Block] = set()
    while True:
        try:
            return attempt(unrolled)
        except _NeedsUnrolling as needs:
            unrolled.add(needs.body)


class Unroller:
    def __init__(self, functions: Mapping[str, Function], unrolled: Collection[Block]) -> None:
        self._functions = functions
        self._unrolled = unrolled
        self._lengths_walked = cache(lengths_walked)
        self._kept: list[Block] = []

    def walks_a_list(self, loop: ops.For, passes: int, substitution: Substitution) -> bool:
        lengths = (substitution.dim(each).constant or 0 for each in self._lengths_walked(loop))
        return passes <= max(lengths, default=0)

    def keeps(self, loop: ops.For, passes: int) -> Computation[bool]:
        """Under a transformation, each pass has more to store or carry in a loop than out of one."""
        if passes < 3 or loop.body in self._unrolled or not self._is_large(loop.body, passes - 1):
            return False
        handlers = yield Handlers()
        return all(isinstance(handler, Residualiser | Boundary | Bound | UserHandler) for handler in handlers)

    def _is_large(self, body: Block, copies: int) -> bool:
        size, pending = 0, [body]
        while pending and size * copies < LEAST_SAVED:
            for statement in nested(pending.pop()):
                size += _CLOSURE_SIZE if isinstance(statement.op, ops.Apply) else 1
                if isinstance(statement.op, ops.Call):
                    pending.append(self._functions[statement.op.function].body)
        return size * copies >= LEAST_SAVED

    def keeping(self, loop: ops.For, staging: Computation[None]) -> Computation[None]:
        self._kept.append(loop.body)
        try:
            yield from staging
        except (errors.Refusal, errors.StageError):
            raise _NeedsUnrolling(loop.body) from None
        finally:
            self._kept.pop()

    def prefer_literal_position(self) -> None:
        """For an operation that would take a branch for each item of a list: unrolls the loop around it."""
        if self._kept:
            raise _NeedsUnrolling(self._kept[-1])
