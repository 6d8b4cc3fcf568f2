"""Computations in continuation-passing style, with deep one-shot effect handlers.

A computation is a generator, so a suspended one is its own continuation. It may yield:

- another computation, to call it without using Python's stack;
- an `Effect`, which goes to the innermost handler that takes it;
- `Handle(handler, body)`, to run `body` under one more handler;
- `Handlers()`, for a list of those that it is under, innermost first;
- `Resume(continuation, value)`, in a handler, to go on with what performed the effect. The answer is the
  result of the whole handled body, so a handler can do more work after that has finished.
"""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

T = TypeVar("T")
Computation: TypeAlias = Generator[object, Any, T]


class Effect:
    """A request whose meaning is up to a handler."""

    __slots__ = ()


class Handler(Protocol):
    def clause(self, effect: Effect, continuation: Continuation) -> Computation[Any] | None:
        """What to run in place of the handled body, or None to pass the effect outwards."""


@dataclass(frozen=True, slots=True)
class _Segment:
    """The calls in progress between one handler and the next."""

    handler: Handler | None
    frames: list[Computation[Any]]


Continuation: TypeAlias = list[_Segment]


@dataclass(frozen=True, slots=True)
class Handle:
    handler: Handler
    body: Computation[Any]


@dataclass(frozen=True, slots=True)
class Handlers:
    pass


@dataclass(frozen=True, slots=True)
class Resume:
    continuation: Continuation
    value: object


def descend(computation: Computation[T]) -> Computation[T]:
    """`yield from descend(c)` is `yield from c`, except that it takes none of Python's stack."""
    result: T = yield computation
    return result


def run(computation: Computation[T]) -> T:
    """Runs a computation to its end. An exception unwinds through its callers, as in a plain call."""
    stack = [_Segment(None, [computation])]
    answer: Any = None
    error: Exception | None = None
    while stack:
        frames = stack[-1].frames
        if not frames:
            stack.pop()
            continue
        try:
            request = frames[-1].send(answer) if error is None else frames[-1].throw(error)
        except StopIteration as finished:
            frames.pop()
            answer, error = finished.value, None
            continue
        except Exception as raised:
            frames.pop()
            error = raised
            continue
        answer = error = None
        match request:
            case Effect():
                _perform(request, stack)
            case Resume(continuation, answer):
                assert continuation, "a continuation is resumed at most once"
                stack += continuation
                continuation.clear()
            case Handle(handler, body):
                stack.append(_Segment(handler, [body]))
            case Handlers():
                answer = [segment.handler for segment in reversed(stack[1:])]
            case _:
                assert isinstance(request, Generator)
                frames.append(request)
    if error is not None:
        raise error
    result: T = answer
    return result


def _perform(effect: Effect, stack: list[_Segment]) -> None:
    """Cuts the stack at the handler that takes the effect, and starts its clause outside it."""
    continuation: Continuation = []
    while (handler := stack[-1].handler) is not None:
        continuation.insert(0, stack.pop())
        if (clause := handler.clause(effect, continuation)) is not None:
            stack[-1].frames.append(clause)
            return
    raise LookupError(f"no handler takes {type(effect).__name__}")
