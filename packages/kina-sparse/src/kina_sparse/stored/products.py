"""The product of two sparse matrices, by Gustavson's method: each row is gathered in a dense workspace.

One pass counts each row's entries and another writes them, so that the rows can go to any thread.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from kina_smt import Dim
from kina_sparse.stored.building import Emitter, Nest
from kina_sparse.stored.patterns import Cursor, Loop, Pattern, Sparse, by_rows, opened, threaded
from kina_sparse.stored.terms import add, cast, compute, divide, multiply, subtract, term
from kina_types.core.ir import Value
from kina_types.core.nests import Buffer, Expr
from kina_types.core.types import DType, widened

# The columns of a row are a tree of words, whose bits say which words below are not empty. Reading it gives
# them in order without a sort, and three levels leave one word to scan for each 262,144 columns.
_WORD = 64
_DEPTH = 3
# How many entries of the left matrix ahead the right one's rows are fetched, and twice that for their starts.
_AHEAD = 6
_PRODUCT_COST = 16


def sparse_product(emitter: Emitter, left: Sparse, right: Sparse) -> Sparse:
    """Of matrices that are stored `by_rows(0)`, as the result is."""
    rows, columns = left.pattern.shape[0], right.pattern.shape[1]
    pos, count = emitter.once(("product", left.pattern, right.pattern), lambda: _count(emitter, left, right))

    nest, wide = Nest(emitter), widened(left.dtype)
    assert isinstance(wide, DType)
    crd, values = nest.result(emitter.index, count), nest.result(left.dtype, count)
    sums = nest.scratch(wide, columns)
    words = [columns // _WORD**level + 1 for level in range(1, _DEPTH + 1)]
    tree = [nest.scratch(DType.I64, length) for length in words]
    row, entry = Cursor(left.pattern).loops(nest)

    def work_before(row: Expr) -> Expr:
        return add(add(nest.index(pos, row), nest.index(left.pattern.arrays[1][0], row)), row)

    with (
        nest.balanced(nest.size(rows), work_before, 4) as (start, stop),
        nest.range(start, stop, index=row.index),
    ):
        with _row_of(nest, entry, right.pattern, [right.values]) as other:
            factor = nest.let("factor", cast(nest.read(left.values, entry.index), wide))
            with opened(nest, [other]):
                column = nest.let("column", other.cursor.keys[1])
                product = compute("multiply", factor, cast(nest.read(right.values, other.index), wide))
                nest.write(sums, column, compute("add", nest.read(sums, column), product))
                for level, bits in enumerate(tree):
                    word, bit = divide(column, _WORD ** (level + 1)), divide(column, _WORD**level)
                    nest.write(
                        bits,
                        word,
                        compute("with_bit", nest.read(bits, word), compute("remainder", bit, _WORD)),
                    )
        place = nest.let("place", nest.index(pos, row.index))

        def emit(column: Expr) -> None:
            nest.write(crd, place, column)
            nest.write(values, place, nest.read(sums, column))
            nest.write(sums, column, 0)
            nest.set(place, add(place, 1))

        with nest.range(0, nest.size(words[-1])) as word:
            _drain(nest, tree, word, emit)
    found, computed = nest.finish()
    # Products of the same two patterns have one pattern.
    found = emitter.once(("columns", pos), lambda: found)
    return Sparse(Pattern(by_rows(0), ((), (pos, found)), (rows, columns)), computed)


def _count(emitter: Emitter, left: Sparse, right: Sparse) -> tuple[Value, Dim]:
    nest, rows = Nest(emitter), left.pattern.shape[0]
    pos, total = nest.result(DType.I64, rows + 1), nest.result(DType.I64, Dim.of(1))
    # For each column, the last row that had it, counted from 1.
    seen = nest.scratch(emitter.index, right.pattern.shape[1])
    row, entry = Cursor(left.pattern).loops(nest)
    with threaded(nest, [row], _PRODUCT_COST):
        stamp, count = nest.let("stamp", cast(add(row.index, 1), emitter.index)), nest.let("count", 0)
        with _row_of(nest, entry, right.pattern, []) as other, opened(nest, [other]):
            column = nest.let("column", other.cursor.keys[1])
            nest.set(count, add(count, cast(compute("not_equal", nest.read(seen, column), stamp), DType.I64)))
            nest.write(seen, column, stamp)
        nest.write(pos, add(row.index, 1), count)
    nest.running_sum(pos, nest.size(rows))
    nest.write(total, 0, nest.read(pos, nest.size(rows)))
    starts, counted = nest.finish()
    return starts, emitter.measure(counted)


@contextmanager
def _row_of(nest: Nest, entry: Loop, right: Pattern, others: Sequence[Value]) -> Iterator[Loop]:
    """For each entry of a left row, gives the loop over the right row that it meets."""
    left, (pos, crd) = entry.cursor.pattern, right.arrays[1]

    def later(steps: int) -> Expr:
        last = subtract(nest.size(left.count), 1)
        return nest.index(left.arrays[1][1], compute("minimum", add(entry.index, steps), last))

    with opened(nest, [entry]):
        nest.prefetch(pos, later(2 * _AHEAD))
        for end in (0, 1):
            place = nest.let("ahead", subtract(nest.index(pos, add(later(_AHEAD), end)), term(end)))
            for array in (crd, *others):
                nest.prefetch(array, place)
        middle = entry.cursor.keys[1]
        yield Cursor(right, middle, (middle,)).descend(nest)


def _drain(nest: Nest, tree: Sequence[Buffer], word: Expr, emit: Callable[[Expr], None]) -> None:
    """Gives the members under one word of the tree's top level in order, and leaves it empty."""
    if not tree:
        emit(word)
        return
    bits = nest.let("bits", nest.read(tree[-1], word))
    nest.write(tree[-1], word, 0)
    with nest.repeat(compute("not_equal", bits, 0)):
        below = nest.let("below", add(multiply(word, _WORD), compute("lowest_bit", bits)))
        nest.set(bits, compute("without_lowest_bit", bits))
        _drain(nest, tree[:-1], below, emit)
