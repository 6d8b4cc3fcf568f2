"""Cuts the tiles of a pass down to the corner that its stores keep.

A masked load then needs no zeros, and so no copy: it is a view, which a product packs from where it lies. At
an edge of the grid nothing is computed for the overhang.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from kina_hw.kernels.forms import ONE, ZERO, is_padding, kept_axes
from kina_hw.plan.steps import shape, tensor
from kina_smt import Dim
from kina_types.core import ir, ops
from kina_types.core.types import TensorType
from kina_types.core.walk import blocks_of, nested, with_blocks

_Corner: TypeAlias = tuple[Dim, ...]


def narrowed(body: ir.Block, makers: dict[ir.Value, ir.Statement]) -> ir.Block:
    """`makers` has the statements of the whole function."""
    demand = _Demand(body, makers)
    demand.block(body, list(map(shape, body.results)))
    return _Writer(demand).block(body, list(map(shape, body.results)))


class _Demand:
    """`needed` has the corner of each value that is used, and `wanted` what each statement uses for that."""

    def __init__(self, body: ir.Block, makers: dict[ir.Value, ir.Statement]) -> None:
        self.makers = makers
        self.needed: dict[ir.Value, _Corner] = {}
        self.wanted: dict[ir.Statement, Sequence[_Corner]] = {}
        self._local = {name for each in nested(body) for name in _bound(each)}
        self._visible: dict[ir.Value, frozenset[str]] = {}
        self._survey(body, frozenset())

    def _survey(self, block: ir.Block, names: frozenset[str]) -> None:
        for statement in block.statements:
            for inner in blocks_of(statement.op):
                self._visible.update(dict.fromkeys(inner.parameters, names))
                self._survey(inner, names.union(_bound(statement)))
            self._visible.update(dict.fromkeys(statement.results, names))
            names = names.union(statement.binds)

    def _need(self, value: ir.Value, corner: _Corner) -> None:
        """Uses that differ on an axis, or that speak of a later dimension, get all of it."""
        visible = self._visible.get(value, frozenset())
        self.needed[value] = tuple(
            new if new == old and whole != ONE and new.variables & self._local <= visible else whole
            for new, old, whole in zip(corner, self.needed.get(value, corner), shape(value), strict=True)
        )

    def block(self, block: ir.Block, corners: Sequence[_Corner | None]) -> None:
        for value, corner in zip(block.results, corners, strict=True):
            if corner is not None:
                self._need(value, corner)
        for statement in reversed(block.statements):
            if isinstance(statement.op, ops.For):
                wanted = self._loop(statement, statement.op.body)
            elif isinstance(statement.op, _NARROWED) and statement.results[0] not in self.needed:
                continue
            elif (found := self._operands(statement)) is not None:
                wanted = found
            else:
                wanted = list(map(shape, statement.operands))
                self.needed.update((value, shape(value)) for value in statement.results)
                for inner in blocks_of(statement.op):
                    self.block(inner, list(map(shape, inner.results)))
                    self.needed.update((value, shape(value)) for value in inner.parameters)
            self.wanted[statement] = wanted
            for operand, corner in zip(statement.operands, wanted, strict=True):
                self._need(operand, corner)

    def _loop(self, statement: ir.Statement, body: ir.Block) -> list[_Corner]:
        """What is carried has one size, which grows until it serves the body and what follows the loop."""
        while True:
            before = [self.needed.get(value) for value in statement.results]
            self.block(body, before)
            for result, parameter in zip(statement.results, body.parameters, strict=True):
                if parameter in self.needed:
                    self._need(result, self.needed[parameter])
            if [self.needed.get(value) for value in statement.results] != before:
                continue
            if None not in before:
                corners = [self.needed[value] for value in statement.results]
                self.needed.update(zip(body.parameters, corners, strict=True))
                return corners
            self.needed.update((x, shape(x)) for x in statement.results if x not in self.needed)

    def _operands(self, statement: ir.Statement) -> list[_Corner] | None:
        """None if the statement gives all of its results or nothing."""
        if not isinstance(statement.op, _NARROWED):
            return None
        corner, wholes = self.needed[statement.results[0]], list(map(shape, statement.operands))

        def following(axes: Sequence[int | None]) -> _Corner:
            return tuple(n if axis is None else corner[axis] for axis, n in zip(axes, wholes[0], strict=True))

        match op := statement.op:
            case ops.Map() | ops.Iota():
                return [corner] * len(wholes)
            case ops.Broadcast(axes):
                return [following(axes)]
            case ops.Transpose(permutation):
                return [following([permutation.index(axis) for axis in range(len(permutation))])]
            case ops.Reshape():
                return None if (kept := kept_axes(statement)) is None else [following(kept)]
            case ops.Reduce(_, axes, keepdims):
                places = (k if keepdims else k - sum(x < k for x in axes) for k in range(len(wholes[0])))
                return [following([None if k in axes else place for k, place in enumerate(places)])]
            case ops.Slice(starts, steps):
                is_tile = statement.operands[0] in self._visible
                cuts = enumerate(zip(starts, steps, strict=True))
                return [following([k if is_tile and cut == (ZERO, ONE) else None for k, cut in cuts])]
            case ops.Contract(left, right, result):
                sizes = dict(zip(result, corner, strict=True))
                other = dict(zip(right, self._filled(statement.operands[1]), strict=True))
                for label, whole, filled in zip(
                    left, wholes[0], self._filled(statement.operands[0]), strict=True
                ):
                    # Only where both are zero: zero times an infinity is not nothing.
                    sizes.setdefault(label, filled if other.get(label) == filled else whole)
                return [tuple(sizes[label] for label in labels) for labels in (left, right)]
            case ops.Update(starts) if is_padding(statement, self.makers):
                sides = zip(starts, corner, wholes[1], wholes[0], strict=True)
                corner = tuple(n if (start, n) == (ZERO, part) else whole for start, n, part, whole in sides)
                self.needed[statement.results[0]] = corner
                return [corner, wholes[1]]
            case _:
                assert isinstance(op, ops.Update)
                return None

    def _filled(self, value: ir.Value) -> _Corner:
        """A corner outside which the value is zero."""
        maker = self.makers.get(value)
        if maker is None or not maker.operands:
            return shape(value)
        match maker.op:
            case ops.Map("cast"):
                return self._filled(maker.operands[0])
            case ops.Transpose(permutation):
                inner = self._filled(maker.operands[0])
                return tuple(inner[axis] for axis in permutation)
            case ops.Reshape() if (kept := kept_axes(maker)) is not None:
                found = dict(zip(kept, self._filled(maker.operands[0]), strict=True))
                return tuple(found.get(axis, extent) for axis, extent in enumerate(shape(value)))
            case ops.Update(starts) if is_padding(maker, self.makers):
                sides = zip(starts, shape(maker.operands[1]), shape(value), strict=True)
                return tuple(part if start == ZERO else whole for start, part, whole in sides)
            case _:
                return shape(value)


_NARROWED = (
    ops.Map
    | ops.Iota
    | ops.Broadcast
    | ops.Transpose
    | ops.Reshape
    | ops.Reduce
    | ops.Slice
    | ops.Contract
    | ops.Update
)


def _bound(statement: ir.Statement) -> tuple[str, ...]:
    return (statement.op.index,) if isinstance(statement.op, ops.For) else statement.binds


class _Writer:
    def __init__(self, demand: _Demand) -> None:
        self._demand = demand
        self._new: dict[ir.Value, ir.Value] = {}

    def _define(self, value: ir.Value) -> ir.Value:
        self._new[value] = ir.Value(value.name, TensorType(tensor(value).element, self._demand.needed[value]))
        return self._new[value]

    def block(self, block: ir.Block, corners: Sequence[_Corner]) -> ir.Block:
        statements: list[ir.Statement] = []

        def use(old: ir.Value, corner: _Corner, span: ir.Statement | None) -> ir.Value:
            value = self._new.get(old, old)
            if shape(value) == corner:
                return value
            part = ir.Value(value.name, TensorType(tensor(value).element, corner))
            view = ops.Slice((ZERO,) * len(corner), (ONE,) * len(corner))
            statements.append(ir.Statement(view, (value,), (part,), span.span if span else None))
            return part

        for statement in filter(self._demand.wanted.__contains__, block.statements):
            op, pairs = statement.op, zip(statement.operands, self._demand.wanted[statement], strict=True)
            operands = tuple(use(operand, corner, statement) for operand, corner in pairs)
            for inner in blocks_of(op):
                list(map(self._define, inner.parameters))
            results = tuple(map(self._define, statement.results))
            if isinstance(op, ops.For):
                op = replace(op, body=self.block(op.body, list(map(shape, results))))
            elif isinstance(op, ops.Slice | ops.Update | ops.Reshape) and _is_identity(
                op, operands, results[0]
            ):
                self._new[statement.results[0]] = operands[-1]
                continue
            else:
                op = with_blocks(op, lambda inner: self.block(inner, list(map(shape, inner.results))))
            statements.append(replace(statement, op=op, operands=operands, results=results))
        results = tuple(
            use(value, corner, None) for value, corner in zip(block.results, corners, strict=True)
        )
        parameters = tuple(self._new.get(value, value) for value in block.parameters)
        return replace(block, parameters=parameters, statements=tuple(statements), results=results)


def _is_identity(
    op: ops.Slice | ops.Update | ops.Reshape, operands: Sequence[ir.Value], result: ir.Value
) -> bool:
    """Whether the result is the last operand."""
    if shape(operands[-1]) != shape(result):
        return False
    return isinstance(op, ops.Reshape) or (set(op.starts) <= {ZERO} and set(op.steps) <= {ONE})
