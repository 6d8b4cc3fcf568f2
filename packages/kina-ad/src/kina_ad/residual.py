"""Tensor operations as an effect, and the outermost handler, which leaves them for run time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kina_ad.machine import Computation, Continuation, Effect, Resume
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.ir import Statement, Value
from kina_types.core.types import DType, TensorType


@dataclass(frozen=True, slots=True)
class Perform(Effect):
    """Defines the results of a statement of flat core."""

    statement: Statement


@dataclass(frozen=True, slots=True)
class Open(Effect):
    """Starts a block whose execution is decided at run time: a branch, a loop's body or a function's."""


@dataclass(frozen=True, slots=True)
class Close(Effect):
    """Ends the innermost open block. The answer is its statements."""


class Residualiser:
    """Handles a tensor operation by writing it down in the innermost open block."""

    def __init__(self) -> None:
        self._blocks: list[list[Statement]] = []

    def clause(self, effect: Effect, continuation: Continuation) -> Computation[Any] | None:
        answer = None
        match effect:
            case Perform(statement):
                self._blocks[-1].append(statement)
            case Open():
                self._blocks.append([])
            case Close():
                answer = tuple(self._blocks.pop())
            case _:
                return None
        return _resume(continuation, answer)


def _resume(continuation: Continuation, answer: object) -> Computation[Any]:
    return (yield Resume(continuation, answer))


def emit(
    op: ops.Op, operands: Sequence[Value], result: TensorType, span: Span | None, name: str = ""
) -> Computation[Value]:
    """Performs an operation that has one result."""
    value = Value(name, result)
    yield Perform(Statement(op, tuple(operands), (value,), span))
    return value


def constant(values: Sequence[ops.Number], dtype: DType) -> ops.Constant:
    """A constant whose Python numbers are of the class that the element type suggests."""
    convert = float if dtype.is_float else int if dtype.is_integer else bool
    return ops.Constant(tuple(map(convert, values)))


def spread(scalar: Value, result: TensorType, span: Span | None) -> Computation[Value]:
    return (yield from emit(ops.Broadcast(()), [scalar], result, span))


def zeros(result: TensorType, span: Span | None) -> Computation[Value]:
    zero = yield from emit(constant([0], result.dtype), [], TensorType(result.element, ()), span)
    return (yield from spread(zero, result, span))
