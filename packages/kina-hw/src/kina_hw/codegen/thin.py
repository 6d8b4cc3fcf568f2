"""Products with few rows. They use each element of the right operand so rarely that packing it cannot pay.

It is read once, where it lies, along memory, and converted in registers. Only the few rows of the left
operand are copied.
"""

from __future__ import annotations

from itertools import accumulate

from kina_hw.codegen import lookahead, tasks
from kina_hw.codegen.lookahead import LINE
from kina_hw.codegen.products import Block, Contraction, Interval, Layout, Matrix
from kina_hw.codegen.scope import Scope
from kina_hw.codegen.sharing import Part, call_part
from kina_hw.numerics import elements
from kina_hw.numerics.reductions import Monoid
from kina_hw.targets import Target
from kina_hw.tile.builder import Variable
from kina_hw.tile.notes import Spans
from kina_hw.tile.term import Term
from kina_smt import Dim

_MOST_ROWS = 16
# How much of the depth is summed at once. Lanes along the depth each add less, and longer runs stream better.
_DEPTH, _DEPTH_IN_LANES = 1024, 4096
# The sums of a block, for all its rows together, stay in the L1 cache.
_SUMS = 4096
_LEFT_STRIDE, _SUMS_STRIDE = _DEPTH_IN_LANES + 2 * LINE // 4, _SUMS + 2 * LINE // 4
_REGIONS = (_MOST_ROWS * _LEFT_STRIDE, _MOST_ROWS * _SUMS_STRIDE, _MOST_ROWS * _SUMS_STRIDE)
# Rows of the right operand that are added to the sums at once, and vectors of a column that are summed apart.
_STREAMS, _CHAINS = 6, 4
# How far ahead a column is fetched. The CPU does so itself only within a page.
_AHEAD_BYTES = 4096
_LEAST_PART = 192


def most_rows(contraction: Contraction) -> int | None:
    """Up to how many rows this schedule is the faster; None if it cannot be used."""
    right = contraction.right
    if not contraction.is_product or contraction.upright or right.outer[1:] or right.inner[1:]:
        return None
    return _MOST_ROWS if contraction.right_by_rows else _MOST_ROWS // 4


def scratch_bytes(contraction: Contraction) -> int:
    return sum(_REGIONS) * contraction.scalar.bits // 8


def _vectors_at_once(target: Target) -> int:
    """Each takes a register for every stream and one for its sums."""
    return target.vector_registers // (_STREAMS + 1)


def emit(scope: Scope, call: Term, contraction: Contraction, scratch: Term) -> None:
    builder, size = scope.builder, contraction.scalar.bits // 8
    batch, rows, columns, depth = contraction.sizes(scope)
    work = batch * columns * (depth + 4) * (rows // 4 + 2)
    threads = tasks.threads_for(call, work)
    multiple = _vectors_at_once(builder.target) * builder.lanes(contraction.scalar)
    widest = builder.index(_SUMS) // rows.at_least(1) // multiple * multiple
    # Threads that shared out the columns of short rows would each fetch the other's half too, so for one row
    # of the result they share out the depth. The parts depend only on the sizes, and so do the bits.
    deep = (
        (batch * rows).equals(1)
        & (columns <= _SUMS)
        & (depth <= _MOST_ROWS * _DEPTH)
        & (work >= 2 * tasks.GRAIN)
    )
    parts = builder.index(1)
    if contraction.right_by_rows:
        parts = deep.select(depth // _LEAST_PART, 1).at_most(_MOST_ROWS).at_least(1)
    split, share = parts > 1, depth.ceil_div(parts)
    across = (
        columns.ceil_div(widest).round_up(split.select(1, threads.ceil_div(batch.at_least(1)))).at_least(1)
    )
    width = columns.ceil_div(across).round_up(multiple).at_least(1)
    blocks, every_row = columns.ceil_div(width), (builder.index(0), rows)
    offsets = [offset * size for offset in accumulate(_REGIONS[:-1], initial=0)]
    partials = scratch.offset(offsets[-1])  # Which a part, being no deeper than one copy, does not use.
    with tasks.shared(call, batch * blocks * parts, work) as (start, stop, worker):
        left, totals, sums = (scratch.offset(worker * scratch_bytes(contraction) + x) for x in offsets)
        for region, count in zip((left, totals, sums), _REGIONS, strict=True):
            builder.note(Spans(region, Dim.of(count * size)))
        with builder.range(start, stop) as item:
            block, part = item // parts, item % parts
            first, top = block % blocks * width, (part * share).at_most(depth)
            inside = scope.inside(scope.coordinates(contraction.batch, block // blocks))
            own = every_row, (first, (first + width).at_most(columns))
            into = split.select(partials.offset(part * (_SUMS_STRIDE * size)), totals)
            _multiply(inside, contraction, own, (top, (top + share).at_most(depth)), [left, into, sums])
            with builder.when(~split):
                contraction.finish(inside, own, totals, _SUMS_STRIDE)
    if contraction.right_by_rows:
        with builder.when(split):
            lanes, scalar = builder.lanes(contraction.scalar), contraction.scalar
            with builder.range(1, parts) as part, builder.range(0, columns, lanes) as column:
                added = partials.load(scalar, part * _SUMS_STRIDE + column, lanes)
                partials.store(partials.load(scalar, column, lanes) + added, column)
            inside = scope.inside(scope.coordinates(contraction.batch, builder.index(0)))
            contraction.finish(inside, (every_row, (builder.index(0), columns)), partials, _SUMS_STRIDE)


def _multiply(
    scope: Scope, contraction: Contraction, block: Block, depth: Interval, buffers: list[Term]
) -> None:
    builder, right, (rows, columns), (top, bottom) = scope.builder, contraction.right, block, depth
    source = Matrix.of(contraction.left, contraction.rows, contraction.fold.loops)
    step = _DEPTH if contraction.right_by_rows else _DEPTH_IN_LANES
    with builder.range(top, bottom.at_least(top + 1), step) as k:
        span = k, (k + step).at_most(bottom)
        source.copy(scope, (rows, span), buffers[0], Layout(_LEFT_STRIDE))
        part = Part(
            scope, [right.value], (right.outer, right.inner), [*buffers, rows[1], *columns, *span, k > top]
        )
        by_rows = contraction.right_by_rows
        call_part("stream", by_rows, part, lambda part: _Streamer(part).emit(by_rows))


class _Streamer:
    """Multiplies the copied rows by one part of the depth of a block of columns."""

    def __init__(self, part: Part) -> None:
        self.scope, self.builder = part.scope, part.scope.builder
        (self.value,), ((self.outer,), (self.inner,)) = part.roots, part.nests
        self.left, self.totals, self.sums, self.rows, first, stop, top, bottom, self.later = part.terms
        self.columns, self.depth = (first, stop), (top, bottom)
        self.scalar = elements.register(self.value.dtype)
        self.lanes = self.builder.lanes(self.scalar)
        self.zero = self.builder.constant(0, self.scalar, self.lanes)

    def emit(self, by_rows: bool) -> None:
        builder, width, later = self.builder, self.columns[1] - self.columns[0], self.later
        # Later parts of the depth are summed apart and then added, which keeps a long sum accurate.
        sums = later.select(self.sums, self.totals)
        if by_rows:
            with builder.range(0, self.rows) as row, builder.range(0, width, self.lanes) as column:
                sums.store(self.zero, row * _SUMS_STRIDE + column)
        (self._add_scaled_rows if by_rows else self._dot_columns)(self.depth, sums)
        with (
            builder.when(later),
            builder.range(0, self.rows) as row,
            builder.range(0, width, self.lanes) as column,
        ):
            place = row * _SUMS_STRIDE + column
            old, new = (buffer.load(self.scalar, place, self.lanes) for buffer in (self.totals, sums))
            self.totals.store(old + new, place)

    def _right(self, lanes: Scope, outer: Term, inner: Term) -> Term:
        return self.scope.inside({self.outer: outer, self.inner: inner}, lanes.lanes).vector(self.value)

    def _add_scaled_rows(self, depth: Interval, sums: Term) -> None:
        """Rows far apart go together, so that each is one of a few long streams."""
        top, bottom = depth
        share = (bottom - top) // _STREAMS
        for start, stop, count in ((top, top + share, _STREAMS), (top + share * _STREAMS, bottom, 1)):
            with self.builder.range(start, stop) as k:
                self._add_rows([k + share * n for n in range(count)], sums)

    def _add_rows(self, depths: list[Term], sums: Term) -> None:
        def body(scope: Scope, column: Term) -> None:
            vectors = [self._right(scope, k, column) for k in depths]
            with self.builder.range(0, self.rows) as row:
                place = row * _SUMS_STRIDE + (column - self.columns[0])
                total = sums.load(self.scalar, place, vectors[0].lanes)
                for k, vector in zip(depths, vectors, strict=True):
                    total = self.left.load(self.scalar, row * _LEFT_STRIDE + (k - self.depth[0])).fma(
                        vector, total
                    )
                sums.store(total, place)

        self.scope.vectors(self.inner, self.columns, self.lanes, _vectors_at_once(self.builder.target), body)

    def _dot_columns(self, depth: Interval, sums: Term) -> None:
        builder, (first, stop), monoid = self.builder, self.columns, Monoid("sum", self.value.dtype)
        size = min((read.dtype.bytes for read in lookahead.reads([self.value])), default=1)
        later = builder.index(_AHEAD_BYTES // size).ceil_div((depth[1] - depth[0]).at_least(1))
        with builder.range(first, stop) as column, builder.range(0, self.rows) as row:
            whole, tail = Variable(self.zero.like(0).splat(self.lanes * _CHAINS)), Variable(self.zero)

            def body(scope: Scope, k: Term) -> None:
                assert scope.lanes
                lookahead.fetch(scope, [self.value], self.outer, later)
                # Lanes past the depth are zero on both sides.
                factor = self.left.load(self.scalar, row * _LEFT_STRIDE - depth[0] + k, scope.lanes.count)
                total = whole if scope.lanes.mask is None else tail
                total.value = factor.fma(scope.vector(self.value), total.value)

            inside = self.scope.inside({self.outer: column})
            inside.vectors(self.inner, depth, self.lanes, _CHAINS, body, [whole, tail])
            (dot,) = monoid.halve((monoid.halve((whole.value,), self.lanes)[0] + tail.value,), 1)
            sums.store(dot, row * _SUMS_STRIDE + (column - first))
