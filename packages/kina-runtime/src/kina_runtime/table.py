"""Writes a Signature as the table that the native core reads. native/core/table.h has the layout."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence
from graphlib import TopologicalSorter
from typing import get_args

from kina_runtime.elements import ELEMENTS
from kina_runtime.signature import (
    Coordinate,
    Dimension,
    Expression,
    Extent,
    Fresh,
    Item,
    Operation,
    Operator,
    Signature,
    Sparse,
    Structure,
    Tensor,
    leaves,
    tensors,
)

_VERSION = 2
_HEADER_BYTES = 20 * 8
_MOST_LEVELS = 64
_NO_EXPRESSION = -1
_OPERATORS = ("constant", "dimension", "extent", *get_args(Operator), "fresh", "item", "coordinate")


def encode(signature: Signature) -> bytes:
    """Raises ValueError for a signature that is inconsistent, since the core trusts its table."""
    return _Writer(signature).table()


def arguments(signature: Signature) -> list[tuple[str, Tensor]]:
    """The tensors that the entry takes, each with its dotted path."""
    return [leaf for parameter in signature.parameters for leaf in leaves(parameter.type, parameter.name)]


def stored(signature: Signature) -> list[tuple[int, str, Sparse]]:
    """The sparse arguments, each with the position of its first array among `arguments`, and its path."""
    return [
        (first, path, tree) for first, path, tree in whole_arguments(signature) if isinstance(tree, Sparse)
    ]


def whole_arguments(signature: Signature) -> Iterator[tuple[int, str, Tensor | Sparse]]:
    """As `stored`, for the dense arguments too."""
    first = 0
    for parameter in signature.parameters:
        for path, tree in tensors(parameter.type, parameter.name):
            yield first, path, tree
            first += len(tree.arrays) if isinstance(tree, Sparse) else 1


def _atoms(expression: Expression | None) -> Iterator[str | Extent | Item]:
    if isinstance(expression, Operation):
        yield from _atoms(expression.left)
        yield from _atoms(expression.right)
    elif isinstance(expression, str | Extent | Item):
        yield expression


def _pack(words: Sequence[int]) -> bytes:
    return struct.pack(f"={len(words)}q", *words)


class _Writer:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._arguments = arguments(signature)
        self._whole = {path: (first, tree) for first, path, tree in whole_arguments(signature)}
        self._stored = {path: index for index, (_, path, _) in enumerate(stored(signature))}
        self._positions = {dimension.name: index for index, dimension in enumerate(signature.dimensions)}
        self._nodes: dict[tuple[int, int, int], int] = {}
        self._body = bytearray()

    def table(self) -> bytes:
        signature = self._signature
        # Before the nodes are written, since these add to them.
        refinements = [
            *self._section(self._sparse(*each) for each in stored(signature)),
            *self._section(map(self._structure, signature.structures)),
        ]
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
            *refinements,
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

    def _sparse(self, first: int, path: str, tree: Sparse) -> list[int]:
        levels, last = [], first
        for level in tree.levels:
            pos = (last := last + 1) if level.kind == "compressed" else -1
            crd = (last := last + 1) if level.kind != "dense" else -1
            scale = level.block if level.part == "outer" else 1
            levels.append([level.axis, scale, level.block if level.part == "inner" else 0, pos, crd])
        if last + 2 != first + len(tree.arrays) or len(levels) > _MOST_LEVELS:
            raise ValueError(f"the arrays of {path} do not fit its levels")
        return [
            self._text(path),
            self._text(tree.text),
            first,
            last + 1,
            *self._section([self._node(extent)] for extent in tree.shape),
            *self._section(levels),
            -1 if tree.pattern_of is None else self._stored[tree.pattern_of],
        ]

    def _structure(self, structure: Structure) -> list[int]:
        first, tree = self._whole[structure.path]
        if not 0 < len(tree.shape) <= _MOST_LEVELS:
            raise ValueError(f"{structure.path} cannot have a structure")
        return [
            *map(self._text, (structure.path, tree.text, structure.name)),
            first + len(tree.arrays) - 1 if isinstance(tree, Sparse) else first,
            self._stored.get(structure.path, -1),
            self._node(structure.condition),
            *(structure.most or (0, 0)),
        ]

    def _dimension(self, dimension: Dimension) -> list[int]:
        source, default = self._node(dimension.source), self._node(dimension.default)
        return [self._text(dimension.name), self._text(self._origin(dimension)), source, default]

    def _origin(self, dimension: Dimension) -> str:
        if dimension.source is None:
            return "by default"
        extents = [atom for atom in _atoms(dimension.source) if not isinstance(atom, str)]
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
            case Item(tensor, position) if self._has_axis(tensor, 0):
                return self._intern("item", tensor, position)
            case Coordinate(axis):
                return self._intern("coordinate", axis, 0)
            case Fresh():
                return self._intern("fresh", 0, 0)
            case Operation(operator, left, right):
                return self._intern(operator, self._node(left), self._node(right))
        raise ValueError(f"the signature has no {expression!r}")

    def _has_axis(self, tensor: int, axis: int) -> bool:
        return 0 <= tensor < len(self._arguments) and 0 <= axis < len(self._arguments[tensor][1].shape)

    def _intern(self, operator: str, left: int, right: int) -> int:
        return self._nodes.setdefault((_OPERATORS.index(operator), left, right), len(self._nodes))
