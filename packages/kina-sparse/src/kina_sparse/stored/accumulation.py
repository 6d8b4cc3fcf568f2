"""Loops from a sparse tensor to a dense one: products with dense tensors, reductions and `dense`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import prod

from kina_smt import Dim, maximum, minimum
from kina_sparse.stored.building import GRAIN, Emitter, Nest, Parts, tensor
from kina_sparse.stored.knowledge import Contraction, Knowledge
from kina_sparse.stored.patterns import (
    Cursor,
    Loop,
    Pattern,
    Sparse,
    at_entries,
    opened,
    shared,
    threaded,
    with_dense_top,
)
from kina_sparse.stored.sampling import Sampler, wide
from kina_sparse.stored.terms import add, cast, compute, divide, multiply, row_major, subtract, term
from kina_types.core import nests, ops
from kina_types.core.ir import Value
from kina_types.core.nests import COMBINE, Buffer, Expr, Fold, FoldKind
from kina_types.core.types import DType, TensorType

# Where entries scatter over the result, threads share its columns instead, in stretches of whole cache lines.
_COLUMNS = 32
# Where it has no columns, each task has a result of its own, given this many entries for each element.
_ENTRIES_PER_COPY = 4
_MOST_COPIES = 16
# Short rows go in batches of this many, if their terms fit a buffer that stays in the L1 cache.
_BATCH_ROWS, _BATCH_TERMS = 128, 4096


def accumulate(emitter: Emitter, known: Knowledge, contraction: Contraction) -> Value:
    """Over the stored entries alone."""
    dtype, pattern = contraction.sparse.dtype, contraction.sparse.pattern
    if contraction.result or pattern.padded:
        return emitter.cast(_Accumulator(emitter, known, contraction).emit(), dtype)
    # The dense reduction is threaded, and more accurate than one running sum.
    terms = contraction.sparse.values
    if contraction.factors:
        terms = at_entries(
            emitter, pattern, lambda nest, at: _term(Sampler(nest, known, at), contraction, {})
        )
    total = emitter.emit(
        ops.Reduce(contraction.kind, (0,), False), [terms], TensorType(tensor(terms).dtype, ())
    )
    return emitter.cast(total, dtype)


def plain(sparse: Sparse, without: Sequence[int] = (), kind: FoldKind = "sum") -> Contraction:
    """The tensor itself, combined along some axes."""
    axes = tuple(range(len(sparse.pattern.shape)))
    kept = tuple(axis for axis in axes if axis not in without)
    return Contraction(sparse, axes, kept, dict(enumerate(sparse.pattern.shape)), kind=kind)


def unstored(emitter: Emitter, known: Knowledge, pattern: Pattern, axes: Sequence[int]) -> Value:
    """How many elements along some axes are not entries."""
    one = emitter.spread(emitter.size(Dim.of(1)), [pattern.count])
    stored = accumulate(emitter, known, plain(Sparse(pattern, one), axes))
    size = emitter.size(prod((pattern.shape[axis] for axis in axes), start=Dim.of(1)))
    return emitter.map("subtract", [emitter.spread(size, tensor(stored).dims), stored])


def reduced(emitter: Emitter, known: Knowledge, sparse: Sparse, axes: Sequence[int], kind: FoldKind) -> Value:
    """Z-Reduce: a zero takes part wherever an element is not stored."""
    result = accumulate(emitter, known, plain(sparse, axes, kind))
    if kind in ("sum", "any"):
        return result
    zero = emitter.zeros(sparse.dtype, tensor(result).dims)
    lacks = emitter.cast(unstored(emitter, known, sparse.pattern, axes), DType.BOOL)
    with_zero = zero if kind in ("prod", "all") else emitter.map(COMBINE[kind], [result, zero])
    return emitter.map("select", [lacks, with_zero, result])


def _term(sampler: Sampler, contraction: Contraction, free: dict[int, Expr]) -> Expr:
    sparse = contraction.sparse
    value = cast(sampler.nest.read(sparse.values, sampler.cursor.position), wide(sparse.dtype))
    if not contraction.factors:
        return value
    at = free | dict(zip(contraction.labels, sampler.point, strict=True))
    rest = {n: contraction.extents[n] for _, labels in contraction.factors for n in labels if n not in at}
    return compute(
        "multiply", value, sampler.folded("sum", rest, lambda x: sampler.product(contraction.factors, at | x))
    )


class _Accumulator:
    """The result is made with the sparse tensor's axes first, in the order of its levels, and then the `free`
    ones, so that vectors run along memory. It is transposed afterwards if need be.
    """

    def __init__(self, emitter: Emitter, known: Knowledge, contraction: Contraction) -> None:
        self.emitter, self.contraction = emitter, contraction
        pattern, labels, extents = contraction.sparse.pattern, contraction.labels, contraction.extents
        self.axes = list(
            dict.fromkeys(x.axis for x in pattern.levels if labels[x.axis] in contraction.result)
        )
        self.top_kept = pattern.levels[0].axis in self.axes
        self.pattern = with_dense_top(emitter, pattern) if self.top_kept else pattern
        free = sorted(
            (n for n in contraction.result if n not in labels), key=lambda n: extents[n].constant != 1
        )
        self.order = [*(labels[axis] for axis in self.axes), *free]
        self.shape = [extents[label] for label in self.order]

        nest = self.nest = Nest(emitter)
        self.loops = Cursor(self.pattern).loops(nest)
        self.free = [
            Loop(nest.local("d"), term(0), nest.size(extents[n]), self.loops[-1].cursor) for n in free
        ]
        self.vectors = bool(free) and extents[free[-1]].constant != 1
        self.width = self.free[-1].stop if self.vectors else term(1)
        self.known, self.free_labels = known, free

    def emit(self) -> Value:
        # A level is `owned` if it gives a coordinate of the result, as the first to hold that one.
        held = [(level.axis, level.part) for level in self.pattern.levels]
        owned = [n for n, part in enumerate(held) if part[0] in self.axes and part not in held[:n]]
        if all(self.pattern.levels[depth].kind == "dense" for depth in owned):
            made = self._gather([loop for loop in self.loops if len(loop.cursor.keys) - 1 in owned])
        else:
            made = self._scatter() if self.top_kept or self.vectors else self._scatter_to_copies()
        result = self.emitter.reshape(made, self.shape)
        return self.emitter.transpose(result, [self.order.index(label) for label in self.contraction.result])

    def _element(self, first_column: Expr) -> tuple[Expr, Expr]:
        """An entry's term, and where in the result it goes."""
        indices: list[Expr] = [loop.index for loop in self.free]
        along = self.free[-1].index if self.vectors else None
        if along:
            indices[-1] = add(first_column, along)
        sampler = Sampler(self.nest, self.known, self.loops[-1].cursor, indices[-1] if along else None)
        value = _term(sampler, self.contraction, dict(zip(self.free_labels, indices, strict=True)))
        return value, row_major(
            [*(sampler.point[axis] for axis in self.axes), *indices], self.nest.sizes(self.shape)
        )

    @contextmanager
    def _opened(self, loops: Sequence[Loop], free: Sequence[Loop]) -> Iterator[None]:
        cost = add(divide(self.width, 4), 2)
        with (
            threaded(self.nest, loops, cost) if self.top_kept else opened(self.nest, loops),
            opened(self.nest, free, "lanes" if self.vectors else "serial"),
        ):
            yield

    def _gather(self, outer: Sequence[Loop]) -> Value:
        """Dense levels reach each element of the result once, so registers sum it and write it once."""
        value, place = self._element(term(0))
        result = self.nest.result(value.dtype, *(self.shape or [Dim.of(1)]))
        if self._has_batches(outer, value):
            self._in_batches(result, place, value)
        else:
            with self._opened(outer, self.free):
                self.nest.write(result, place, self._folded([x for x in self.loops if x not in outer], value))
        return self.nest.finish()[0]

    def _folded(self, loops: Sequence[Loop], value: Expr) -> Expr:
        for loop in reversed(loops):
            value = Fold(value.dtype, self.contraction.kind, loop.index, loop.start, loop.stop, value)
        return value

    def _has_batches(self, outer: Sequence[Loop], value: Expr) -> bool:
        """Whether it sums rows of entries, whose terms look something up and do not depend on the row."""
        kinds = [level.kind for level in self.pattern.levels if level.kind != "singleton"]
        rows = kinds == ["dense", "compressed"] and list(outer) == self.loops[:1] and not self.free
        own = all(node is not self.loops[0].index for node in nests.nodes([value]))
        return rows and own and bool(self.contraction.factors)

    def _in_batches(self, result: Buffer, place: Expr, value: Expr) -> None:
        """A loop of lookups ends after each short row, where no CPU predicts it. One over many rows does not,
        and a masked vector then adds up each row's terms.
        """
        nest, (top, entries), pos = self.nest, self.loops, self.pattern.arrays[1][0]
        terms = nest.scratch(value.dtype, Dim.of(_BATCH_TERMS))
        with shared(nest, top, 2) as own:
            count = divide(add(subtract(own.stop, own.start), _BATCH_ROWS - 1), _BATCH_ROWS)
            with nest.range(0, count) as batch:
                start = nest.let("top", add(own.start, multiply(batch, _BATCH_ROWS)))
                stop = nest.let("bottom", compute("minimum", add(start, _BATCH_ROWS), own.stop))
                first, last = (nest.let("entry", nest.index(pos, row)) for row in (start, stop))
                slot, rows = add(subtract(0, first), entries.index), [replace(top, start=start, stop=stop)]
                with nest.when(compute("less_equal", subtract(last, first), _BATCH_TERMS)):
                    with opened(nest, [replace(entries, start=first, stop=last)]):
                        nest.write(terms, slot, value)
                    with opened(nest, rows):
                        nest.write(result, place, self._folded([entries], nest.read(terms, slot)))
                with nest.when(compute("less", _BATCH_TERMS, subtract(last, first))), opened(nest, rows):
                    nest.write(result, place, self._folded([entries], value))

    def _started(self, *shape: Dim) -> Buffer:
        dtype = wide(self.contraction.sparse.dtype)
        result = self.nest.result(dtype, *shape)
        self.nest.fill(result, prod(shape, start=Dim.of(1)), nests.identity(self.contraction.kind, dtype))
        return result

    def _combine(self, result: Buffer, value: Expr, place: Expr) -> None:
        combined = compute(COMBINE[self.contraction.kind], self.nest.read(result, place), value)
        self.nest.write(result, place, combined)

    def _scatter(self) -> Value:
        result = self._started(*self.shape)
        with self._columns() as (first, free), self._opened(self.loops, free):
            self._combine(result, *self._element(first))
        return self.nest.finish()[0]

    def _scatter_to_copies(self) -> Value:
        """Any entry may reach any element, as in `v @ csr`, so tasks share the entries and not the result."""
        nest, size = self.nest, prod(self.shape, start=Dim.of(1))
        affordable = self.pattern.count // (size * _ENTRIES_PER_COPY + GRAIN)
        copies = maximum(minimum(affordable, Dim.of(_MOST_COPIES)), Dim.of(1))
        result, parts = self._started(copies, size), Parts(nest.size(copies), nest.local("copy"))
        with threaded(nest, self.loops, parts), opened(nest, self.free):
            value, place = self._element(term(0))
            self._combine(result, value, add(multiply(parts.own, nest.size(size)), place))
        op = ops.Reduce(self.contraction.kind, (0,), False)
        return self.emitter.emit(op, nest.finish(), TensorType(result.dtype, (size,)))

    @contextmanager
    def _columns(self) -> Iterator[tuple[Expr, Sequence[Loop]]]:
        """The first column of each stretch, and the free loops over that one."""
        nest = self.nest
        if self.top_kept or not self.vectors:
            yield term(0), self.free
            return
        stretches = nest.let("stretches", divide(add(self.width, _COLUMNS - 1), _COLUMNS))
        work = multiply(nest.size(self.pattern.count), stretches)
        tasks = nest.let("tasks", compute("minimum", nest.task_count(multiply(work, 8)), stretches))
        with nest.range(0, tasks, "tasks") as task:
            start, stop = (divide(multiply(each, stretches), tasks) for each in (task, add(task, 1)))
            with nest.range(start, stop) as stretch:
                first = nest.let("first", multiply(stretch, _COLUMNS))
                stop = compute("minimum", _COLUMNS, subtract(self.width, first))
                yield first, [*self.free[:-1], replace(self.free[-1], stop=stop)]
