"""Runs `ops.Loops` an element at a time, and checks every position, as compiled code does not."""

from __future__ import annotations

import operator
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kina_types.core import nests, ops
from kina_types.core.types import DType, TensorType
from kina_types.interpreter.elements import Array, apply, constant, storage

# An i64 is a Python integer here, since positions are most of the work.
_ON_INTEGERS: Mapping[str, Callable[..., Any]] = {
    "add": lambda a, b: _wrapped(a + b),
    "subtract": lambda a, b: _wrapped(a - b),
    "multiply": lambda a, b: _wrapped(a * b),
    "minimum": min,
    "maximum": max,
    "less": operator.lt,
    "equal": operator.eq,
    "with_bit": lambda bits, n: _wrapped(bits | 1 << n),
    "lowest_bit": lambda bits: (bits & -bits).bit_length() - 1,
    "without_lowest_bit": lambda bits: _wrapped(bits & bits - 1),
}


def run_nest(
    op: ops.Loops, operands: Sequence[Array], results: Sequence[TensorType], dims: Mapping[str, int]
) -> list[Array]:
    def zeros(type_: TensorType) -> Array:
        return np.zeros([extent.evaluate(dims) for extent in type_.dims], storage(type_.dtype))

    made = list(map(zeros, results))
    spaces = {"operand": operands, "result": made, "scratch": list(map(zeros, op.scratch))}
    _Machine({space: list(map(np.ravel, arrays)) for space, arrays in spaces.items()}).steps(op.body)
    return made


def _wrapped(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _held(value: Any, dtype: DType) -> Any:
    return int(value) if dtype is DType.I64 else value


def _compute(function: Any, operands: Sequence[Any], types: Sequence[DType], dtype: DType) -> Any:
    if types[0] is DType.I64 and function in _ON_INTEGERS:
        return _ON_INTEGERS[function](*operands)
    arrays = [np.array([x], storage(type_)) for x, type_ in zip(operands, types, strict=True)]
    return _held(apply(function, arrays, dtype)[0], dtype)


class _Machine:
    def __init__(self, spaces: Mapping[str, Sequence[Array]]) -> None:
        self.spaces = spaces
        self.locals: dict[nests.Expr, Any] = {}

    def steps(self, steps: Iterable[nests.Step]) -> None:
        for step in steps:
            match step:
                case nests.Set(variable, value):
                    self.locals[variable] = self.value(value, {})
                case nests.Write(buffer, index, value):
                    array, place = self._place(buffer, self.value(index, {}))
                    array[place] = self.value(value, {})
                case nests.Prefetch(_, index):
                    self.value(index, {})
                case nests.Range(index, start, stop, _, body):
                    for position in range(self.value(start, {}), self.value(stop, {})):
                        self.locals[index] = position
                        self.steps(body)
                case nests.Repeat(condition, body):
                    while self.value(condition, {}):
                        self.steps(body)
                case nests.When(condition, body):
                    self.steps(body if self.value(condition, {}) else ())

    def _place(self, buffer: nests.Buffer, index: int) -> tuple[Array, int]:
        array = self.spaces[buffer.space][buffer.number]
        assert 0 <= index < len(array), f"position {index} is outside {buffer}"
        return array, index

    def value(self, node: nests.Expr, known: dict[nests.Expr, Any]) -> Any:
        if node not in known:
            known[node] = self.locals[node] if node in self.locals else self._value(node, known)
        return known[node]

    def _value(self, node: nests.Expr, known: dict[nests.Expr, Any]) -> Any:
        match node:
            case nests.Immediate(dtype, value):
                return int(value) if dtype is DType.I64 else constant([value], dtype)[0]
            case nests.Read(dtype, buffer, index):
                array, place = self._place(buffer, self.value(index, known) if index else 0)
                return _held(array[place], dtype)
            case nests.Compute(dtype, function, operands):
                values = [self.value(operand, known) for operand in operands]
                return _compute(function, values, [operand.dtype for operand in operands], dtype)
        assert isinstance(node, nests.Fold | nests.Search)
        indices = range(self.value(node.start, known), self.value(node.stop, known))

        def body(index: int) -> Any:
            return self.value(node.body, {**known, node.index: index})

        if isinstance(node, nests.Search):
            return indices.start + bisect_left(indices, True, key=lambda index: bool(body(index)))
        total = self.value(nests.identity(node.kind, node.dtype), {})
        for position in indices:
            total = _compute(nests.COMBINE[node.kind], (total, body(position)), [node.dtype] * 2, node.dtype)
        return total
