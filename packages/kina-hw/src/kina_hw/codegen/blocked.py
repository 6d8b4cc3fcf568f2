"""Contractions with many rows: blocked for the caches, packed, and multiplied in register tiles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import accumulate

from kina_hw.codegen import microkernel, tasks
from kina_hw.codegen.lookahead import Lookahead, reads
from kina_hw.codegen.microkernel import Blocking
from kina_hw.codegen.products import Block, Contraction, Interval, Layout, Matrix, Rows, along_depth
from kina_hw.codegen.scope import Scope
from kina_hw.plan.expressions import Nest, Read, merge_loops
from kina_hw.targets import Target
from kina_hw.tile.notes import Spans
from kina_hw.tile.term import Term
from kina_smt import Dim


def _blocking(contraction: Contraction, target: Target) -> Blocking:
    depth = contraction.fold.loops
    preference = along_depth(contraction.left, depth, contraction.rows)
    by_rows = preference > 0 or (preference == 0 and not depth[1:])
    blocking = Blocking.choose(target, contraction.scalar, by_rows, contraction.is_product)
    return replace(blocking, left_by_rows=False, listed=True) if contraction.upright else blocking


def scratch_bytes(contraction: Contraction, target: Target) -> int:
    return sum(_blocking(contraction, target).regions)


def emit(scope: Scope, call: Term, contraction: Contraction, scratch: Term) -> None:
    builder, blocking = scope.builder, _blocking(contraction, scope.builder.target)
    batch, rows, columns, depth = contraction.sizes(scope)
    # A product does several times as much in an instruction as other kernels do.
    work = batch * rows * columns * (depth // 4 + 2)
    threads = tasks.threads_for(call, work)
    height, width = _block_shape(blocking, threads, batch, rows, columns, depth)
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
        regions = [scratch.offset(worker * sum(blocking.regions) + offset) for offset in starts]
        for region, size in zip(regions, blocking.regions, strict=True):
            builder.note(Spans(region, Dim.of(size)))
        multiplier = (_Listed if blocking.listed else _Multiplier)(scope, contraction, regions, depth)
        with builder.range(start, stop) as block:
            # Tasks go out in order, so threads that keep pace with each other take turns.
            likely = (block + 1 < stop).select(block + 1, start + (stop - start) * threads)
            opening, next_opening = first_round(block), first_round(likely.at_most(count - 1))
            with builder.range(0, depth.at_least(1), step) as k:
                current = replace(opening, depth=(k, (k + step).at_most(depth)))
                deeper = replace(opening, depth=(k + step, (k + step * 2).at_most(depth)))
                multiplier.emit(current, deeper.if_else(k + step < depth, next_opening))


def _block_shape(
    blocking: Blocking, threads: Term, batch: Term, rows: Term, columns: Term, depth: Term
) -> tuple[Term, Term]:
    """The rows and columns of a block: even shares, and enough of them to keep the threads equally busy."""
    down, across = rows.ceil_div(blocking.rows).at_least(1), columns.ceil_div(blocking.columns).at_least(1)
    # With few rows most of the right operand comes from memory, and narrower blocks leave it room to arrive.
    across = ((rows * 2 < blocking.rows) & (depth > blocking.depth)).select(
        columns.ceil_div(blocking.columns // 2).at_least(1), across
    )
    blocks = batch * down * across
    uneven = (blocks % threads).differs(0) & (blocks < threads * 16)

    def refined(count: Term, others: Term, chosen: Term) -> Term:
        return (uneven & chosen).select(
            count.round_up(threads.ceil_div(others.at_least(1)).at_least(2)), count
        )

    tall = rows // down > columns // across
    down, across = refined(down, batch * across, tall), refined(across, batch * down, ~tall)
    height = rows.ceil_div(down).round_up(blocking.tile_rows)
    return height.at_least(1), columns.ceil_div(across).round_up(blocking.lanes).at_least(1)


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
    def __init__(self, scope: Scope, contraction: Contraction, regions: Sequence[Term], depth: Term) -> None:
        self.scope, self.contraction, self.depth = scope, contraction, depth
        self.builder, self.blocking = scope.builder, _blocking(contraction, scope.builder.target)
        nests = (contraction.rows, contraction.fold.loops)
        self.source = Matrix.of(contraction.left, *(nests if self.blocking.left_by_rows else nests[::-1]))
        self.right, self.left, self.staging, self.sums, self.addresses = regions

    def emit(self, current: _Round, following: _Round) -> None:
        blocking, height = self.blocking, self.blocking.strip
        self._pack_right(current)
        with self.builder.range(*current.rows, height) as top:
            strip, last = current.strip(top, height), current.depth[1].equals(self.depth)
            left = self._left(strip)
            ahead = self._look_ahead(current, strip, following, last)
            # Sums that are finished at once can all use the first rows, which stay in the cache.
            row = (last & current.depth[0].equals(0)).select(0, top - current.rows[0])
            sums = self.sums.offset(row * (blocking.sums_stride * blocking.size))
            if result := self._result(strip):
                direct = last & ((strip.columns[1] - strip.columns[0]) % blocking.lanes).equals(0)
                with self.builder.when(direct):
                    self._multiply(strip, left, sums, ahead, result)
            with self.builder.when(~direct) if result else nullcontext():
                self._multiply(strip, left, sums, ahead)
                with self.builder.when(last):
                    block = strip.rows, strip.columns
                    self.contraction.finish(self._within(strip), block, sums, blocking.sums_stride)

    def _result(self, strip: _Round) -> Rows | None:
        """Where the tiles can store their last sums themselves, if there is no epilogue."""
        contraction, kernel = self.contraction, self.contraction.kernel
        if kernel.values != (contraction.fold,):
            return None
        result = Matrix.of(kernel.targets[0], contraction.rows, contraction.columns)
        return result.in_memory(self._within(strip), (strip.rows, strip.columns))

    def _multiply(
        self, strip: _Round, left: Rows, sums: Term, ahead: Lookahead, result: Rows | None = None
    ) -> None:
        rows, columns, depth = (stop - start for start, stop in (strip.rows, strip.columns, strip.depth))
        # Columns are packed up to a whole vector. A result has whole ones already, and no room for more.
        lanes = self.blocking.lanes
        sizes = rows, columns // lanes * lanes if result else columns.round_up(lanes), depth
        operands = left, self.right, sums, result or Rows(sums, self.builder.index(self.blocking.sums_stride))
        microkernel.multiply(
            self.blocking, self.contraction.step, operands, [*sizes, strip.depth[0] > 0], ahead
        )

    def _look_ahead(self, current: _Round, strip: _Round, following: _Round, last: Term) -> Lookahead:
        """What this strip's epilogue and the next strip need, and a share of the next right block."""
        contraction, ahead, height = self.contraction, Lookahead(self.addresses), self.blocking.strip
        with self.builder.when(last):
            for read in reads(contraction.kernel.expressions, without=contraction.fold):
                nests, merged = merge_loops([contraction.rows, contraction.columns], [read])
                ahead.note(self._within(strip), merged, nests, (strip.rows, strip.columns))
        below = current.strip(strip.rows[1], height)
        below = below.if_else(strip.rows[1] < current.rows[1], following.strip(following.rows[0], height))
        self._note(ahead, self.source, below, self._left_block(below))
        self._note_right(ahead, current, strip, following)
        return ahead

    def _note_right(self, ahead: Lookahead, current: _Round, strip: _Round, following: _Round) -> None:
        ((first, stop), inner), (top, bottom) = self._right_block(following), current.rows
        start, end = (first + (stop - first) * (row - top) // (bottom - top) for row in strip.rows)
        self._note(ahead, self.contraction.right, following, ((start, end), inner))

    def _note(self, ahead: Lookahead, matrix: Matrix, part: _Round, block: Sequence[Interval]) -> None:
        ahead.note(self._within(part), [matrix.value], (matrix.outer, matrix.inner), block)

    def _within(self, part: _Round) -> Scope:
        return self.scope.inside(dict(zip(self.contraction.batch, part.batch, strict=True)))

    def _left_block(self, part: _Round) -> Block:
        return (part.rows, part.depth) if self.blocking.left_by_rows else (part.depth, part.rows)

    def _right_block(self, part: _Round) -> Block:
        return (part.depth, part.columns) if self.contraction.right_by_rows else (part.columns, part.depth)

    def _left(self, strip: _Round) -> Rows:
        """A strip of the left operand, copied unless its rows can be read where they lie."""
        scope, block, stride = self._within(strip), self._left_block(strip), self.blocking.left_stride
        if self.blocking.left_by_rows and (found := self.source.in_memory(scope, block)):
            return found
        self.source.copy(scope, block, self.left, Layout(stride))
        return Rows(self.left, self.builder.index(stride))

    def _pack_right(self, part: _Round) -> None:
        builder, blocking, matrix = self.builder, self.blocking, self.contraction.right
        scope, (first, stop), depth = self._within(part), part.columns, part.depth
        if not self.contraction.right_by_rows:
            matrix.copy_transposed(scope, (part.columns, depth), self.right, blocking.panels)
        elif len(matrix.inner) == 1:
            matrix.copy(scope, (depth, part.columns), self.right, blocking.panels)
        else:
            # Runs start anywhere, and a vector must not straddle two panels, so rows are first laid straight.
            straight, zero = (
                Layout(blocking.sums_stride),
                builder.constant(0, blocking.scalar, blocking.lanes),
            )
            with builder.range(*depth, blocking.lanes) as top:
                rows = top, (top + blocking.lanes).at_most(depth[1])
                matrix.copy(scope, (rows, part.columns), self.staging, straight)
                with builder.range(0, rows[1] - top) as row:
                    self.staging.store(zero, straight.place(row, stop - first))
                    with builder.range(0, stop - first, blocking.tile_columns) as column:
                        vector = self.staging.load(
                            blocking.scalar, straight.place(row, column), blocking.tile_columns
                        )
                        self.right.store(vector, blocking.panels.place(top - depth[0] + row, column))


class _Listed(_Multiplier):
    """Multiplies windows where they lie, and transposes the sums for the epilogue."""

    def emit(self, current: _Round, following: _Round) -> None:
        builder, blocking, contraction = self.builder, self.blocking, self.contraction
        scope, read, depth = self._within(current), contraction.left, contraction.fold.loops
        assert isinstance(read, Read)
        offset = read.position.offset
        corner = offset.substitute({loop.name: Dim.of(0) for loop in depth})
        self._pack_right(current)
        with _each(scope, depth, current.depth) as (inside, n):
            self.left.store(inside.dim(offset - corner), n + blocking.strip)
        with builder.range(*current.rows, blocking.strip) as top:
            strip, ahead = current.strip(top, blocking.strip), Lookahead(self.addresses)
            with _each(scope, contraction.rows, strip.rows) as (inside, n):
                self.left.store(scope.inputs[read.slot].offset(inside.dim(corner) * blocking.size), n)
            self._note_right(ahead, current, strip, following)
            sums = self.sums.offset((top - current.rows[0]) * (blocking.sums_stride * blocking.size))
            self._multiply(strip, Rows(self.left, builder.index(0)), sums, ahead)
        first, stop = current.columns
        with (
            builder.when(current.depth[1].equals(self.depth)),
            builder.range(first, stop, blocking.lanes) as column,
        ):
            sums = self.sums.offset((column - first) * blocking.size)
            microkernel.transpose_sums(blocking, sums, self.staging, current.rows[1] - current.rows[0])
            assert contraction.upright
            block = (column, (column + blocking.lanes).at_most(stop)), current.rows
            contraction.upright.finish(scope, block, self.staging, blocking.padded(blocking.rows))


@contextmanager
def _each(scope: Scope, loops: Nest, span: Interval) -> Iterator[tuple[Scope, Term]]:
    """Opens the loops for a span of their iterations, which it counts from 0."""
    with scope.runs(loops, *span, ()) as run, scope.builder.range(run.start, run.stop) as i:
        yield run.scope.inside({loops[-1]: i}), run.base + i - span[0]
