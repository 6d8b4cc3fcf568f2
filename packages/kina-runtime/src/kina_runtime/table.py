"""Writes a Signature as the table that the native core reads. native/core/table.h has the layout."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence
from graphlib import TopologicalSorter
from typing import get_args

from kina_runtime.elements import ELEMENTS
from kina_runtime.signature import (
    Dimension,
    Expression,
    Extent,
    Fresh,
    Operation,
    Operator,
    Signature,
    Tensor,
    leaves,
)

_VERSION = 1
_HEADER_BYTES = 16 * 8
_NO_EXPRESSION = -1
_OPERATORS = ("constant", "dimension", "extent", *get_args(Operator), "fresh")


def encode(signature: Signature) -> bytes:
    """Raises ValueError for a signature that is inconsistent, since the core trusts its table."""
    return _Writer(signature).table()


def arguments(signature: Signature) -> list[tuple[str, Tensor]]:
    """The tensors that the entry takes, each with its dotted path."""
    return [leaf for parameter in signature.parameters for leaf in leaves(parameter.type, parameter.name)]


def _atoms(expression: Expression | None) -> Iterator[str | Extent]:
    if isinstance(expression, Operation):
        yield from _atoms(expression.left)
        yield from _atoms(expression.right)
    elif isinstance(expression, str | Extent):
        yield expression


def _pack(words: Sequence[int]) -> bytes:
    return struct.pack(f"={len(words)}q", *words)


class _Writer:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._arguments = arguments(signature)
        self._positions = {dimension.name: index for index, dimension in enumerate(signature.dimensions)}
        self._nodes: dict[tuple[int, int, int], int] = {}
        self._body = bytearray()

    def table(self) -> bytes:
        signature = self._signature
        header = [
            _VERSION,
            self._text(signature.name),
            *self._section(self._argument(*leaf) for leaf in self._arguments),
            *self._section(self._result(*leaf) for leaf in leaves(signature.result, "result")),
            *self._section(map(self._dimension, signature.dimensions)),
            *self._section([self._positions[name]] for name in self._order()),
            *self._section([self._node(fact.condition), self._text(fact.text)] for fact in signature.facts),
            *self._section(
                [
                    *map(self._text, (failure.code, failure.message, failure.file)),
                    failure.line,
                    failure.column,
                ]
                for failure in signature.failures
            ),
            *self._section(self._nodes),
        ]
        return _pack(header) + self._body

    def _append(self, data: bytes) -> int:
        offset = _HEADER_BYTES + len(self._body)
        self._body += data + bytes(-len(data) % 8)
        return offset

    def _text(self, text: str) -> int:
        return self._append(text.encode(errors="replace") + b"\0")

    def _section(self, records: Iterable[Sequence[int]]) -> tuple[int, int]:
        packed = [_pack(record) for record in records]
        return self._append(b"".join(packed)), len(packed)

    def _argument(self, path: str, tensor: Tensor) -> list[int]:
        if None in tensor.shape:
            raise ValueError(f"the argument {path} has an unknown extent")
        if tensor.bound is not None and tensor.element != "i64":
            raise ValueError(f"the argument {path} has a bound but is not stored as i64")
        return self._tensor(path, tensor, tensor.shape, tensor.bound)

    def _result(self, path: str, tensor: Tensor) -> list[int]:
        return self._tensor(path, tensor, [None] * len(tensor.shape), None)

    def _tensor(
        self, path: str, tensor: Tensor, shape: Sequence[Expression | None], bound: Expression | None
    ) -> list[int]:
        return [
            self._text(path),
            self._text(tensor.text),
            list(ELEMENTS).index(tensor.element),
            *self._section([self._node(extent)] for extent in shape),
            self._node(bound),
        ]

    def _dimension(self, dimension: Dimension) -> list[int]:
        source, default = self._node(dimension.source), self._node(dimension.default)
        return [self._text(dimension.name), self._text(self._origin(dimension)), source, default]

    def _origin(self, dimension: Dimension) -> str:
        if dimension.source is None:
            return "by default"
        extents = [atom for atom in _atoms(dimension.source) if isinstance(atom, Extent)]
        return f"from `{self._arguments[extents[0].tensor][0]}`" if extents else "from the arguments"

    def _order(self) -> Iterable[str]:
        uses = {
            dimension.name: [
                atom
                for atom in (*_atoms(dimension.source), *_atoms(dimension.default))
                if isinstance(atom, str)
            ]
            for dimension in self._signature.dimensions
        }
        if len(uses) < len(self._signature.dimensions):
            raise ValueError("two dimensions have the same name")
        return TopologicalSorter(uses).static_order()

    def _node(self, expression: Expression | None) -> int:
        match expression:
            case None:
                return _NO_EXPRESSION
            case int() if -(2**63) <= expression < 2**63:
                return self._intern("constant", expression, 0)
            case int():
                # Written as arithmetic, so that a call that depends on it is refused for the overflow.
                return self._node(Operation("+", 2**63 - 1, 1))
            case str() if expression in self._positions:
                return self._intern("dimension", self._positions[expression], 0)
            case Extent(tensor, axis) if self._has_axis(tensor, axis):
                return self._intern("extent", tensor, axis)
            case Fresh():
                return self._intern("fresh", 0, 0)
            case Operation(operator, left, right):
                return self._intern(operator, self._node(left), self._node(right))
        raise ValueError(f"the signature has no {expression!r}")

    def _has_axis(self, tensor: int, axis: int) -> bool:
        return 0 <= tensor < len(self._arguments) and 0 <= axis < len(self._arguments[tensor][1].shape)

    def _intern(self, operator: str, left: int, right: int) -> int:
        return self._nodes.setdefault((_OPERATORS.index(operator), left, right), len(self._nodes))
