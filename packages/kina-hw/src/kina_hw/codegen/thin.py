"""Products with few rows. They use each element of the right operand so rarely that packing it cannot pay.

It is read once, where it lies, along memory, and converted in registers. Only the few rows of the left
operand are copied.
"""

from __future__ import annotations

from itertools import accumulate, product

from kina_hw.codegen import tasks
from kina_hw.codegen.lookahead import LINE, pointer, reads
from kina_hw.codegen.products import Block, Contraction, Interval, Layout, Matrix
from kina_hw.codegen.scope import Scope
from kina_hw.codegen.sharing import Part, call_part
from kina_hw.numerics import elements
from kina_hw.numerics.reductions import Monoid
from kina_hw.tile import ir
from kina_hw.tile.builder import Variable
from kina_hw.tile.term import Term

_MOST_ROWS = 16
_DEPTH = 1024
# The sums of a block, for all its rows together, stay in the L1 cache.
_SUMS = 4096
_LEFT_STRIDE, _SUMS_STRIDE = _DEPTH + 2 * LINE // 4, _SUMS + 2 * LINE // 4
_REGIONS = (_MOST_ROWS * _LEFT_STRIDE, _MOST_ROWS * _SUMS_STRIDE, _MOST_ROWS * _SUMS_STRIDE)
_ROWS_AT_ONCE = 4
_ROWS_AHEAD = 8
_STREAMS = 8


def most_rows(contraction: Contraction) -> int | None:
    """Up to how many rows this schedule is the faster; None if it cannot be used."""
    right = contraction.right
    if not contraction.is_product or right.outer[1:] or right.inner[1:]:
        return None
    return _MOST_ROWS if contraction.right_by_rows else _MOST_ROWS // 4


def scratch_bytes(contraction: Contraction) -> int:
    return sum(_REGIONS) * contraction.scalar.bits // 8


def emit(scope: Scope, call: Term, contraction: Contraction, scratch: Term) -> None:
    builder, size = scope.builder, contraction.scalar.bits // 8
    batch, rows, columns, depth = contraction.sizes(scope)
    work = batch * columns * (depth + 4) * (rows // 4 + 2)
    threads = tasks.threads_for(call, work)
    multiple = 2 * builder.lanes(contraction.scalar)
    widest = builder.index(_SUMS) // rows.at_least(1) // multiple * multiple
    across = columns.ceil_div(widest).round_up(threads.ceil_div(batch.at_least(1))).at_least(1)
    width = columns.ceil_div(across).round_up(multiple).at_least(1)
    blocks = columns.ceil_div(width)
    with tasks.shared(call, batch * blocks, work) as (start, stop, worker):
        starts = accumulate(_REGIONS[:-1], initial=0)
        regions = [scratch.offset(worker * scratch_bytes(contraction) + offset * size) for offset in starts]
        with builder.range(start, stop) as block:
            first = block % blocks * width
            inside = scope.inside(scope.coordinates(contraction.batch, block // blocks))
            block_columns = first, (first + width).at_most(columns)
            _emit_block(inside, contraction, ((builder.index(0), rows), block_columns), depth, regions)


def _emit_block(
    scope: Scope, contraction: Contraction, block: Block, depth: Term, buffers: list[Term]
) -> None:
    builder, right, (rows, columns), (left, *sums) = scope.builder, contraction.right, block, buffers
    source = Matrix.of(contraction.left, contraction.rows, contraction.fold.loops)
    with builder.range(0, depth.at_least(1), _DEPTH) as k:
        span = k, (k + _DEPTH).at_most(depth)
        source.copy(scope, (rows, span), left, Layout(_LEFT_STRIDE))
        part = Part(scope, [right.value], (right.outer, right.inner), [left, *sums, rows[1], *columns, *span])
        by_rows = contraction.right_by_rows
        call_part("stream", by_rows, part, lambda part: _Streamer(part).emit(by_rows))
    contraction.finish(scope, block, sums[0], _SUMS_STRIDE)


class _Streamer:
    """Multiplies the copied rows by one part of the depth of a block of columns."""

    def __init__(self, part: Part) -> None:
        self.scope, self.builder = part.scope, part.scope.builder
        (self.value,), ((self.outer,), (self.inner,)) = part.roots, part.nests
        self.left, self.totals, self.sums, self.rows, first, stop, top, bottom = part.terms
        self.columns, self.depth = (first, stop), (top, bottom)
        self.scalar = elements.register(self.value.dtype)
        self.lanes = self.builder.lanes(self.scalar)
        self.zero = self.builder.constant(0, self.scalar, self.lanes)

    def emit(self, by_rows: bool) -> None:
        builder, width, later = self.builder, self.columns[1] - self.columns[0], self.depth[0] > 0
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
        whole = depth[0] + ((depth[1] - depth[0]) & -_ROWS_AT_ONCE)
        for start, stop, count in ((depth[0], whole, _ROWS_AT_ONCE), (whole, depth[1], 1)):
            with self.builder.range(start, stop, count) as k:
                self._add_rows(k, count, self.left.offset((k - depth[0]) * (self.scalar.bits // 8)), sums)

    def _add_rows(self, k: Term, count: int, left: Term, sums: Term) -> None:
        def body(scope: Scope, column: Term) -> None:
            vectors = [self._right(scope, k + n, column) for n in range(count)]
            # A block's rows are short stretches, which the CPU does not see coming.
            for n, read in product(range(count), reads([self.value])):
                further = self.scope.inside({self.outer: k + (n + _ROWS_AHEAD), self.inner: column})
                self.builder.emit(ir.Prefetch(), [pointer(further, read)])
            with self.builder.range(0, self.rows) as row:
                place = row * _SUMS_STRIDE + (column - self.columns[0])
                total = sums.load(self.scalar, place, vectors[0].lanes)
                for n, vector in enumerate(vectors):
                    total = left.load(self.scalar, row * _LEFT_STRIDE + n).fma(vector, total)
                sums.store(total, place)

        self.scope.vectors(self.inner, self.columns, self.lanes, 2, body)

    def _dot_columns(self, depth: Interval, sums: Term) -> None:
        """Columns far apart go together, so that each is a long stream which the CPU fetches ahead by itself."""
        builder, (first, stop) = self.builder, self.columns
        share = (stop - first).ceil_div(_STREAMS)
        with builder.range(first, first + share) as column, builder.range(0, self.rows) as row:
            columns = [(column + share * n).at_most(stop - 1) for n in range(_STREAMS)]
            totals = [Variable(self.zero) for _ in columns]

            def body(scope: Scope, k: Term) -> None:
                # Lanes past the depth are zero on both sides.
                factor = self.left.load(self.scalar, row * _LEFT_STRIDE - depth[0] + k, self.lanes)
                for total, own in zip(totals, columns, strict=True):
                    total.value = factor.fma(self._right(scope, own, k), total.value)

            self.scope.vectors(self.inner, depth, self.lanes, 1, body, totals)
            for total, own in zip(totals, columns, strict=True):
                (dot,) = Monoid("sum", self.value.dtype).halve((total.value,), 1)
                sums.store(dot, row * _SUMS_STRIDE + (own - first))
