"""Computes a tensor only at the entries of a pattern, from the statements that define it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from kina_smt import Dim
from kina_sparse.stored import faults
from kina_sparse.stored.assembly import by_key, convert, moved
from kina_sparse.stored.building import Emitter, Nest, tensor
from kina_sparse.stored.knowledge import Knowledge
from kina_sparse.stored.patterns import Cursor, Pattern, Sparse, at_entries, by_rows, locate
from kina_sparse.stored.terms import (
    add,
    cast,
    compute,
    divide,
    every,
    multiply,
    row_major,
    subtract,
    term,
    unravel,
)
from kina_types.core import nests, ops
from kina_types.core.ir import Statement, Value
from kina_types.core.nests import Expr, Fold, Local
from kina_types.core.types import DType, widened

Point = tuple[Expr, ...]


def wide(dtype: DType) -> DType:
    element = widened(dtype)
    assert isinstance(element, DType)
    return element


def is_squeeze(old: Sequence[Dim], new: Sequence[Dim]) -> bool:
    """Whether two shapes differ only in axes of one element."""
    return [x for x in old if x.constant != 1] == [x for x in new if x.constant != 1]


def sample(emitter: Emitter, known: Knowledge, value: Value, pattern: Pattern) -> Value:
    """Z-Sample: the value at each position of a pattern.

    Elementwise work stays a dense operation on such vectors, which the dense passes fuse and vectorise.
    """

    def make() -> Value:
        if sparse := known.sparse.get(value):
            if sparse.pattern == pattern:
                return sparse.values
            if origins := emitter.known.get(("origins", sparse.pattern, pattern)):
                return moved(emitter, sparse.values, origins)
        match None if sparse else known.definitions.get(value):
            case Statement(ops.Map(function), operands):
                vectors = [sample(emitter, known, operand, pattern) for operand in operands]
                return emitter.map(function, vectors, tensor(value).dtype)
            case Statement(ops.Transpose(permutation), (operand,)):
                inverse = [permutation.index(axis) for axis in range(len(permutation))]
                return sample(emitter, known, operand, pattern.transposed(inverse))
            case Statement(ops.Broadcast(()), (scalar,)):
                return emitter.spread(scalar, [pattern.count])
            case _:
                return at_entries(emitter, pattern, lambda nest, at: Sampler(nest, known, at).here(value))

    return emitter.once(("sample", value, pattern), make)


class Sampler:
    """Writes the expression of an element, inside loops that have come to one entry.

    What varies with two coordinates of that entry is worked out from its definition, since storing it would
    take their product. Anything smaller is read from memory. `along` is the index that runs along a vector.
    """

    def __init__(self, nest: Nest, known: Knowledge, cursor: Cursor, along: Expr | None = None) -> None:
        self.nest, self.known, self.cursor, self.along = nest, known, cursor, along
        coordinates, levels = cursor.point(), cursor.pattern.levels
        self.point = tuple(coordinates[axis] for axis in sorted(coordinates))
        axes = {level.axis for level in levels[: cursor.pattern.depth]}
        self._scattered = {coordinates[axis] for axis in (axes if len(axes) > 1 else coordinates)}
        self._written: dict[tuple[Value, Point], Expr] = {}

    def here(self, value: Value) -> Expr:
        return self.element(value, self.point)

    def element(self, value: Value, point: Point) -> Expr:
        if (value, point) not in self._written:
            statement = self.known.definitions.get(value)
            if sparse := self.known.sparse.get(value):
                found = (statement and self._unstretched(statement, sparse, point)) or self.entry(
                    sparse, point
                )
            else:
                found = (statement and self._defined(statement, point)) or self._read(value, point)
            self._written[value, point] = found
        return self._written[value, point]

    def _unstretched(self, statement: Statement, sparse: Sparse, point: Point) -> Expr | None:
        """A broadcast of the entry at hand, or a product of one, is cheaper to repeat than to store."""
        op = statement.op
        cheap = isinstance(op, ops.Broadcast | ops.Transpose) or op == ops.Map("multiply")
        cheap |= isinstance(op, ops.Contract) and set(op.left) <= set(op.result)
        if cheap and sparse.pattern.added and self._position(sparse.pattern, point):
            return self._defined(statement, point)
        return None

    def entry(self, sparse: Sparse, point: Point) -> Expr:
        if position := self._position(sparse.pattern, point):
            return self.nest.read(sparse.values, position)
        position = self.nest.local("p")
        return _if_any(
            position, *locate(self.nest, sparse.pattern, point), self.nest.read(sparse.values, position)
        )

    def _position(self, pattern: Pattern, point: Point) -> Expr | None:
        """Where a point is in a pattern, if the loops have come down the same levels to it."""
        own, depth = self.cursor.pattern, pattern.depth
        cursor: Cursor | None = self.cursor
        while cursor and len(cursor.keys) > depth:
            cursor = cursor.above
        if not cursor or len(cursor.keys) != depth or pattern.arrays[:depth] != own.arrays[:depth]:
            return None
        for its, ours in zip(pattern.levels[:depth], own.levels, strict=False):
            same = point[its.axis] is self.point[ours.axis] and replace(its, axis=ours.axis) == ours
            if not same or (its.kind == "dense" and pattern.shape[its.axis] != own.shape[ours.axis]):
                return None
        extents = self.nest.sizes([Dim.of(1), *(pattern.shape[axis] for axis in pattern.added_axes)])
        return row_major([cursor.position, *(point[axis] for axis in pattern.added_axes)], extents)

    def _read(self, value: Value, point: Point) -> Expr:
        self.known.refuse_filled([value])
        self.nest.reads.add((value, self._is_scattered(point)))
        if not point:
            return self.nest.read(value, None)
        # One transposed copy costs less than a strided read for every entry.
        order = sorted(range(len(point)), key=lambda axis: point[axis] is self.along)
        if any(tensor(value).dims[axis].constant != 1 for axis in range(order[-1] + 1, len(point))):
            value, point = self.nest.emitter.transpose(value, order), tuple(point[axis] for axis in order)
        return self.nest.read(value, row_major(point, self.nest.sizes(tensor(value).dims)))

    def _defined(self, statement: Statement, point: Point) -> Expr | None:
        """None if the value is better read."""
        if len(statement.results) != 1:
            return None
        type_, operands = tensor(statement.results[0]), statement.operands
        match statement.op:
            case ops.Constant(values) if len(values) == 1:
                return nests.Immediate(type_.dtype, values[0])
            case ops.Iota():
                return point[0]
            case ops.Broadcast(axes):
                return self.element(operands[0], tuple(term(0) if n is None else point[n] for n in axes))
            case ops.Transpose(permutation):
                return self.element(
                    operands[0], tuple(point[permutation.index(n)] for n in range(len(point)))
                )
            case ops.Reshape() if is_squeeze(old := tensor(operands[0]).dims, type_.dims):
                real = (x for x, extent in zip(point, type_.dims, strict=True) if extent.constant != 1)
                return self.element(
                    operands[0], tuple(term(0) if n.constant == 1 else next(real) for n in old)
                )
        if self._is_scattered(point) or statement.results[0] in self.known.filled:
            return self._computed(statement, point)
        return None

    def _is_scattered(self, point: Point) -> bool:
        return len(self._scattered.intersection(nests.nodes(point))) > 1

    def _computed(self, statement: Statement, point: Point) -> Expr | None:
        nest, type_, operands = self.nest, tensor(statement.results[0]), statement.operands
        match statement.op:
            case ops.Map(function):
                return nests.Compute(type_.dtype, function, tuple(self.element(x, point) for x in operands))
            case ops.Reshape():
                offset = row_major(point, nest.sizes(type_.dims))
                return self.element(operands[0], tuple(unravel(offset, nest.sizes(tensor(operands[0]).dims))))
            case ops.Slice(starts, steps):
                moves = zip(point, nest.sizes(starts), nest.sizes(steps), strict=True)
                return self.element(
                    operands[0], tuple(add(start, multiply(x, step)) for x, start, step in moves)
                )
            case ops.Gather(axes):
                return self.gathered(operands, axes, point)
            case ops.Update(starts, steps):
                inside, inner = within(nest, point, starts, steps, tensor(operands[1]).dims)
                return self._overlaid(self.element(operands[0], point), operands[1], inside, inner)
            case ops.Concat(axis):
                return self._joined(operands, axis, point)
            case ops.Scatter(axes, "add") if len(point) > 1 and (
                added := self._added(operands[1], operands[2:], axes, point, type_.dims)
            ):
                return compute("add", self.element(operands[0], point), added)
            case ops.Scatter() if self.known.is_zero(operands[0]) and len(point) > 1:
                raise faults.unsupported(statement, "this would need every entry of its shape in memory")
            case ops.Contract() as op:
                return self._contracted(op, operands, point)
            case ops.Reduce(kind, axes, keepdims) if kind in nests.COMBINE and not self._scatters(
                operands[0], axes
            ):
                old = tensor(operands[0]).dims
                kept = range(len(old)) if keepdims else [n for n in range(len(old)) if n not in axes]
                at = dict(zip(kept, point, strict=True))

                def body(bound: dict[int, Expr]) -> Expr:
                    inner = tuple((at | bound)[axis] for axis in range(len(old)))
                    return cast(self.element(operands[0], inner), wide(type_.dtype))

                return cast(self.folded(kind, {axis: old[axis] for axis in axes}, body), type_.dtype)
            case _:
                return None

    def _scatters(self, value: Value, axes: Sequence[int]) -> bool:
        """Whether a loop over these axes of a tensor would meet elements that are not stored."""
        sparse = self.known.sparse.get(value)
        return sparse is not None and not set(axes) <= set(sparse.pattern.added_axes)

    def gathered(self, operands: Sequence[Value], axes: Sequence[int | None], point: Point) -> Expr:
        found = (self.element(indices, point) for indices in operands[1:])
        return self.element(operands[0], tuple(next(found) if n is None else point[n] for n in axes))

    def _added(
        self,
        updates: Value,
        indices: Sequence[Value],
        axes: Sequence[int | None],
        point: Point,
        shape: Sequence[Dim],
    ) -> Expr | None:
        """What a scatter by vectors of indices adds at a point. The first index is sorted, to find them."""
        nest, dtype = self.nest, tensor(updates).dtype
        along = tuple(axis for axis in range(len(tensor(updates).dims)) if axis not in axes)
        match self.known.definitions.get(keys := indices[0]):
            case Statement(ops.Broadcast(kept), (vector,)) if kept == along:
                keys = vector
        if len(along) != 1 or len(tensor(keys).dims) != 1 or not self.known.is_dense(keys):
            return None
        first, *others = (axis for axis, follows in enumerate(axes) if follows is None)
        order, starts = by_key(nest.emitter, keys, shape[first])
        place = nest.local("p")
        self._scattered.add(place)
        at = {along[0]: nest.index(order, place)} | {
            n: point[axis] for axis, n in enumerate(axes) if n is not None
        }
        inner = tuple(at[axis] for axis in sorted(at))
        hits = [
            compute("equal", cast(self.element(each, inner), DType.I64), point[axis])
            for each, axis in zip(indices[1:], others, strict=True)
        ]
        body = compute("select", every(hits), cast(self.element(updates, inner), wide(dtype)), 0)
        start, stop = (nest.index(starts, each) for each in (point[first], add(point[first], 1)))
        return cast(Fold(body.dtype, "sum", place, start, stop, body), dtype)

    def _joined(self, parts: Sequence[Value], axis: int, point: Point) -> Expr:
        start, found = Dim.of(0), None
        for part in parts:
            shape = tensor(part).dims
            starts = [start if n == axis else Dim.of(0) for n in range(len(shape))]
            found = self._overlaid(
                found, part, *within(self.nest, point, starts, [Dim.of(1)] * len(shape), shape)
            )
            start += shape[axis]
        assert found
        return found

    def _overlaid(self, base: Expr | None, part: Value, inside: Expr, point: Point) -> Expr:
        value = _if_any(self.nest.local("p"), term(0), cast(inside, DType.I64), self.element(part, point))
        return compute("select", inside, value, base) if base else value

    def _contracted(self, op: ops.Contract, operands: Sequence[Value], point: Point) -> Expr | None:
        dtype, at = tensor(operands[0]).dtype, dict(zip(op.result, point, strict=True))
        sides = list(zip(operands, (op.left, op.right), strict=True))
        summed = {n: tensor(operands[0]).dims[op.left.index(n)] for n in op.left if n not in at}
        stored = [
            (value, labels)
            for value, labels in sides
            if self._scatters(value, [labels.index(label) for label in summed])
        ]
        if not stored:
            return cast(self.folded("sum", summed, lambda bound: self.product(sides, at | bound)), dtype)
        matrix, labels = stored[0]
        if len(labels) != 2 or len(summed) != 1:
            return None
        # Only the entries of one row or column count.
        kept = int(labels[0] in summed)
        rows = convert(self.nest.emitter, self.known.sparse[matrix], by_rows(kept))
        loop = Cursor(rows.pattern, at[labels[kept]], (at[labels[kept]],)).descend(self.nest)
        self._scattered.add(loop.cursor.keys[1])
        sides.remove(stored[0])
        other = self.product(sides, at | {labels[1 - kept]: loop.cursor.keys[1]})
        body = compute("multiply", cast(self.nest.read(rows.values, loop.index), other.dtype), other)
        return cast(Fold(body.dtype, "sum", loop.index, loop.start, loop.stop, body), dtype)

    def product(self, factors: Sequence[tuple[Value, Sequence[int]]], at: dict[int, Expr]) -> Expr:
        """In the type that sums are kept in."""
        first, *others = (
            cast(self.element(value, tuple(at[label] for label in labels)), wide(tensor(value).dtype))
            for value, labels in factors
        )
        for other in others:
            first = compute("multiply", first, other)
        return first

    def folded(
        self, kind: nests.FoldKind, extents: dict[int, Dim], body: Callable[[dict[int, Expr]], Expr]
    ) -> Expr:
        """Over whole dense axes."""
        indices = {label: self.nest.local("k") for label in extents}
        with self._vectors_along([*indices.values()][-1:]):
            result = body({**indices})
        for label, index in reversed(indices.items()):
            result = Fold(result.dtype, kind, index, term(0), self.nest.size(extents[label]), result)
        return result

    @contextmanager
    def _vectors_along(self, indices: Sequence[Local]) -> Iterator[None]:
        outer = self.along
        self.along = outer or next(iter(indices), None)
        yield
        self.along = outer


class Background(Sampler):
    """Writes what a tensor is where nothing is stored, and notes the `patterns` that it leaves out."""

    def __init__(self, nest: Nest, known: Knowledge, cursor: Cursor) -> None:
        super().__init__(nest, known, cursor)
        self.patterns: set[Pattern | None] = set()

    def entry(self, sparse: Sparse, point: Point) -> Expr:
        self.patterns.add(sparse.pattern if point == self.point else None)
        return term(0, sparse.dtype)


def within(
    nest: Nest, point: Sequence[Expr], starts: Sequence[Dim], steps: Sequence[Dim], shape: Sequence[Dim]
) -> tuple[Expr, Point]:
    """Whether a slice of this shape has a point, and where."""
    conditions, inner = [], []
    for x, start, step, extent in zip(point, *map(nest.sizes, (starts, steps, shape)), strict=True):
        offset = subtract(x, start)
        inner.append(place := divide(offset, step))
        conditions += [compute("less_equal", 0, place), compute("less", place, extent)]
        conditions.append(compute("equal", multiply(place, step), offset))
    return every(conditions), tuple(inner)


def _if_any(index: Local, start: Expr, stop: Expr, body: Expr) -> Expr:
    """The body at the one index of a range, or zero, with nothing read, if the range is empty."""
    return Fold(body.dtype, "any" if body.dtype is DType.BOOL else "sum", index, start, stop, body)
