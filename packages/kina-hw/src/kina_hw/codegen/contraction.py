"""Kernels built around a tiled contraction: blocked for the cache, packed, with the rest as an epilogue.

The operands are expressions like any other, evaluated while packing. That is how transposed, sliced, windowed
and narrow operands need no copy of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from kina_hw.codegen import costs, microkernel, tasks
from kina_hw.codegen.lookahead import Interval, Lookahead, Stream, reads
from kina_hw.codegen.microkernel import Blocking
from kina_hw.codegen.scope import Scope
from kina_hw.numerics import elements
from kina_hw.plan.expressions import Expr, Fold, Nest, merge_loops, outer_folds, volume
from kina_hw.plan.steps import Kernel
from kina_hw.targets import Target
from kina_hw.tile.term import Term


@dataclass(frozen=True, slots=True)
class _Matrix:
    """An expression over two groups of loops, each counted in row-major order.

    Vectors run along the second.
    """

    value: Expr
    outer: Nest
    inner: Nest

    @staticmethod
    def of(value: Expr, outer: Nest, inner: Nest) -> _Matrix:
        (outer, inner), (value,) = merge_loops([outer, inner], [value])
        return _Matrix(value, outer, inner)


@dataclass(frozen=True, slots=True)
class Contraction:
    """A kernel's loops, sorted by which factors change with them."""

    kernel: Kernel
    fold: Fold
    batch: Nest
    rows: Nest
    columns: Nest
    left: _Matrix
    right: _Matrix
    right_by_rows: bool
    blocking: Blocking

    @property
    def scratch_bytes(self) -> int:
        """For each worker."""
        return sum(self.blocking.regions)


def find_contraction(kernel: Kernel, target: Target) -> Contraction | None:
    fold = next((fold for fold in outer_folds([kernel.value]) if fold.tiled), None)
    if fold is None or fold.free != {loop.name for loop in kernel.loops}:
        return None
    left, right = fold.factors
    own = [loop for loop in kernel.loops if (loop.name in left.free) != (loop.name in right.free)]
    if own and own[-1].name in left.free:
        left, right = right, left  # The result is written along its columns.
    rows, columns = (tuple(loop for loop in own if loop.name in side.free) for side in (left, right))
    if not rows or not columns:
        return None

    def along_depth(value: Expr, others: Nest) -> int:
        positions = costs.read_positions([value])
        return costs.locality(positions, fold.loops[-1]) - costs.locality(positions, others[-1])

    left_by_rows = along_depth(left, rows) >= 0 and not (fold.loops[1:] and along_depth(left, rows) == 0)
    right_by_rows = along_depth(right, columns) <= 0 or not _is_one_run(right, fold.loops, columns)
    return Contraction(
        kernel,
        fold,
        tuple(loop for loop in kernel.loops if loop not in own),
        rows,
        columns,
        _Matrix.of(left, rows, fold.loops) if left_by_rows else _Matrix.of(left, fold.loops, rows),
        _Matrix.of(right, fold.loops, columns) if right_by_rows else _Matrix.of(right, columns, fold.loops),
        right_by_rows,
        Blocking.choose(target, elements.register(fold.dtype), left_by_rows),
    )


def _is_one_run(value: Expr, depth: Nest, columns: Nest) -> bool:
    """Whether the depth is one stretch of memory, and not the short rows of a window."""
    return len(_Matrix.of(value, columns, depth).inner) == 1


def emit_contraction(scope: Scope, call: Term, contraction: Contraction, output: Term, scratch: Term) -> None:
    builder, blocking = scope.builder, contraction.blocking
    groups = (contraction.batch, contraction.rows, contraction.columns, contraction.fold.loops)
    batch, rows, columns, depth = (scope.dim(volume(loops)) for loops in groups)
    # A product does several times as much in an instruction as other kernels do.
    work = batch * rows * columns * (depth // 4 + 2)
    threads = (work < 2 * tasks.GRAIN).select(1, tasks.thread_count(call))
    height, width = _block_shape(blocking, threads, batch, rows, columns)
    row_blocks, column_blocks = rows.ceil_div(height), columns.ceil_div(width)
    count = batch * row_blocks * column_blocks
    # With no depth at all there is still one round, which writes the zeros.
    step = depth.ceil_div(depth.ceil_div(blocking.depth).at_least(1)).round_up(blocking.lanes).at_least(1)

    def first_round(block: Term) -> _Round:
        line = block // column_blocks
        top, first = line % row_blocks * height, block % column_blocks * width
        return _Round(
            tuple(scope.coordinates(contraction.batch, line // row_blocks).values()),
            (top, (top + height).at_most(rows)),
            (first, (first + width).at_most(columns)),
            (builder.index(0), step.at_most(depth)),
        )

    with tasks.shared(call, count, work, most=64) as (start, stop, worker):
        starts = accumulate(blocking.regions[:-1], initial=0)
        regions = [scratch.offset(worker * contraction.scratch_bytes + offset) for offset in starts]
        multiplier = _Multiplier(scope, contraction, output, regions, depth)
        with builder.range(start, stop) as block:
            # Tasks go out in order, so threads that keep pace with each other take turns.
            likely = (block + 1 < stop).select(block + 1, start + (stop - start) * threads)
            opening, next_opening = first_round(block), first_round(likely.at_most(count - 1))
            with builder.range(0, depth.at_least(1), step) as k:
                current = replace(opening, depth=(k, (k + step).at_most(depth)))
                deeper = replace(opening, depth=(k + step, (k + step * 2).at_most(depth)))
                multiplier.emit(current, deeper.if_else(k + step < depth, next_opening))


def _block_shape(
    blocking: Blocking, threads: Term, batch: Term, rows: Term, columns: Term
) -> tuple[Term, Term]:
    """The rows and columns of a block: even shares, and enough of them to keep the threads equally busy."""
    down, across = rows.ceil_div(blocking.rows).at_least(1), columns.ceil_div(blocking.columns).at_least(1)
    blocks = batch * down * across
    uneven = (blocks % threads).differs(0) & (blocks < threads * 16)

    def refined(count: Term, others: Term, chosen: Term) -> Term:
        return (uneven & chosen).select(
            count.round_up(threads.ceil_div(others.at_least(1)).at_least(2)), count
        )

    tall = rows // down > columns // across
    down, across = refined(down, batch * across, tall), refined(across, batch * down, ~tall)
    height = rows.ceil_div(down).round_up(blocking.tile_rows)
    return height.at_least(1), columns.ceil_div(across).round_up(blocking.tile_columns).at_least(1)


@dataclass(frozen=True, slots=True)
class _Round:
    """The part of a product that one packed block of the right operand takes part in."""

    batch: tuple[Term, ...]
    rows: Interval
    columns: Interval
    depth: Interval

    def if_else(self, condition: Term, other: _Round) -> _Round:
        def pick(own: Interval, theirs: Interval) -> Interval:
            return condition.select(own[0], theirs[0]), condition.select(own[1], theirs[1])

        batch = tuple(map(condition.select, self.batch, other.batch))
        return _Round(
            batch,
            pick(self.rows, other.rows),
            pick(self.columns, other.columns),
            pick(self.depth, other.depth),
        )

    def strip(self, top: Term, height: int) -> _Round:
        return replace(self, rows=(top, (top + height).at_most(self.rows[1])))


class _Multiplier:
    def __init__(
        self, scope: Scope, contraction: Contraction, output: Term, regions: Sequence[Term], depth: Term
    ) -> None:
        self.scope, self.contraction, self.output, self.depth = scope, contraction, output, depth
        self.builder, self.blocking = scope.builder, contraction.blocking
        self.right, self.left, self.staging, self.sums, self.addresses = regions

    def emit(self, current: _Round, following: _Round) -> None:
        blocking, height = self.blocking, self.blocking.strip
        self._pack_right(current)
        with self.builder.range(*current.rows, height) as top:
            strip, last = current.strip(top, height), current.depth[1].equals(self.depth)
            self._pack_left(strip)
            ahead = self._look_ahead(current, strip, following, last)
            # Sums that are finished at once can all use the first rows, which stay in the cache.
            row = (last & current.depth[0].equals(0)).select(0, top - current.rows[0])
            sums = self.sums.offset(row * (blocking.sums_stride * blocking.size))
            sizes = [stop - start for start, stop in (strip.rows, strip.columns, strip.depth)]
            microkernel.multiply(blocking, (self.left, self.right, sums), sizes, current.depth[0] > 0, ahead)
            with self.builder.when(last):
                self._finish(strip, sums)

    def _look_ahead(self, current: _Round, strip: _Round, following: _Round, last: Term) -> Lookahead:
        """What this strip's epilogue and the next strip need, and a share of the next right block."""
        contraction, ahead, height = self.contraction, Lookahead(self.addresses), self.blocking.strip
        kernel = contraction.kernel
        streams = [Stream(self.output, kernel.value.dtype, kernel.position)]
        streams += reads(self.scope, kernel.value, without=contraction.fold)
        with self.builder.when(last, [ahead.count]):
            nests = (contraction.rows, contraction.columns)
            ahead.note(self._within(strip), streams, nests, (strip.rows, strip.columns))

        def note(matrix: _Matrix, part: _Round, block: Sequence[Interval]) -> None:
            ahead.note(
                self._within(part), reads(self.scope, matrix.value), (matrix.outer, matrix.inner), block
            )

        below = current.strip(strip.rows[1], height)
        below = below.if_else(strip.rows[1] < current.rows[1], following.strip(following.rows[0], height))
        note(contraction.left, below, self._left_block(below))
        (first, stop), inner = self._right_block(following)
        top, bottom = current.rows
        start, end = (first + (stop - first) * (row - top) // (bottom - top) for row in strip.rows)
        note(contraction.right, following, ((start, end), inner))
        return ahead

    def _within(self, part: _Round) -> Scope:
        return self.scope.inside(dict(zip(self.contraction.batch, part.batch, strict=True)))

    def _left_block(self, part: _Round) -> tuple[Interval, Interval]:
        return (part.rows, part.depth) if self.blocking.left_by_rows else (part.depth, part.rows)

    def _right_block(self, part: _Round) -> tuple[Interval, Interval]:
        return (part.depth, part.columns) if self.contraction.right_by_rows else (part.columns, part.depth)

    def _sweep(
        self,
        outside: Scope,
        nests: tuple[Nest, Nest],
        block: tuple[Interval, Interval],
        roots: Sequence[Expr],
        body: Callable[[Scope, Term, Term], None],
    ) -> None:
        """Runs the body on each vector of a block, with its row and column counted from the corner."""
        (outer, inner), (rows, columns) = nests, block
        with self.builder.range(*rows) as row:
            scope = outside.inside(outside.coordinates(outer, row))
            with scope.runs(inner, *columns, roots) as run:
                run.scope.vectors(
                    inner[-1],
                    (run.start, run.stop),
                    self.blocking.lanes,
                    self.blocking.tile_vectors if len(inner) == 1 else 1,
                    lambda inside, i: body(inside, row - rows[0], run.base + i - columns[0]),
                )

    def _copy(
        self,
        outside: Scope,
        matrix: _Matrix,
        block: tuple[Interval, Interval],
        to: Term,
        place: Callable[[Term, Term], Term],
    ) -> None:
        """Stores whole vectors: the zeros after the end of a run land in padding, or under the next run."""

        def body(scope: Scope, row: Term, column: Term) -> None:
            assert scope.lanes
            value, mask = scope.value(matrix.value).splat(scope.lanes.count), scope.lanes.mask
            to.store(value if mask is None else mask.select(value, 0), place(row, column))

        self._sweep(outside, (matrix.outer, matrix.inner), block, [matrix.value], body)

    def _pack_left(self, strip: _Round) -> None:
        stride, matrix = max(self.blocking.left_strides), self.contraction.left
        self._copy(
            self._within(strip), matrix, self._left_block(strip), self.left, lambda i, j: i * stride + j
        )

    def _pack_right(self, part: _Round) -> None:
        builder, blocking, matrix = self.builder, self.blocking, self.contraction.right
        scope, (first, stop), depth = self._within(part), part.columns, part.depth
        if not self.contraction.right_by_rows:
            stride = blocking.padded(blocking.depth)
            with builder.range(first, stop, blocking.lanes) as column:
                columns = column, (column + blocking.lanes).at_most(stop)
                self._copy(scope, matrix, (columns, depth), self.staging, lambda row, k: row * stride + k)
                panel = self.right.offset(blocking.in_panels(0, column - first) * blocking.size)
                sizes = columns[1] - column, depth[1] - depth[0]
                microkernel.transpose_into_panel(blocking, self.staging, panel, *sizes)
        elif len(matrix.inner) == 1:
            self._copy(scope, matrix, (depth, part.columns), self.right, blocking.in_panels)
        else:
            # Runs start anywhere, and a vector must not straddle two panels, so a row is first laid straight.
            with builder.range(*depth) as k:
                self._copy(scope, matrix, ((k, k + 1), part.columns), self.staging, lambda _, column: column)
                self.staging.store(builder.constant(0, blocking.scalar, blocking.lanes), stop - first)
                with builder.range(0, stop - first, blocking.lanes) as column:
                    vector = self.staging.load(blocking.scalar, column, blocking.lanes)
                    self.right.store(vector, blocking.in_panels(k - depth[0], column))

    def _finish(self, strip: _Round, sums: Term) -> None:
        contraction, kernel = self.contraction, self.contraction.kernel

        def body(scope: Scope, row: Term, column: Term) -> None:
            assert scope.lanes
            place = row * self.blocking.sums_stride + column
            scope.known[contraction.fold] = sums.load(self.blocking.scalar, place, scope.lanes.count)
            scope.store(self.output, kernel.value.dtype, kernel.position, scope.value(kernel.value))

        nests = (contraction.rows, contraction.columns)
        self._sweep(self._within(strip), nests, (strip.rows, strip.columns), (), body)
