"""Recognises a kernel that is a contraction with an epilogue, and walks the blocks of its matrices.

Here a contraction is any sum in which one operand is the same for every column and the other for every row,
whatever combines the two: a product, or the squared difference of pairwise distances. The operands are
expressions like any other, evaluated as they are read. That is how transposed, sliced, windowed and narrow
operands need no copy of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from kina_hw.codegen import costs
from kina_hw.codegen.scope import Scope
from kina_hw.codegen.sharing import Part, call_part
from kina_hw.numerics import elements
from kina_hw.plan.expressions import (
    LOOP_PREFIX,
    Apply,
    Argument,
    Expr,
    Fold,
    Literal,
    Loop,
    Nest,
    Read,
    merge_loops,
    nodes,
    rewrite,
    volume,
)
from kina_hw.plan.steps import Kernel
from kina_hw.tile.ir import Scalar
from kina_hw.tile.notes import Spans
from kina_hw.tile.term import Term, Value
from kina_smt import Atom, Dim
from kina_smt import Variable as Name
from kina_types.core.types import DType

Interval: TypeAlias = tuple[Term, Term]
Block: TypeAlias = tuple[Interval, Interval]

# The longest stride or dilation at which windows still count as overlapping.
_NEAR = 4
_ONE_ROW = (Loop(f"{LOOP_PREFIX}row", Dim.of(1)),)


@dataclass(frozen=True, slots=True)
class Layout:
    """Rows that are `stride` apart. With `panels`, each `stride` columns begin that far after the last."""

    stride: int
    panels: int | None = None

    def place(self, row: Value, column: Term) -> Term:
        if self.panels is not None:
            column = (column >> (self.stride.bit_length() - 1)) * self.panels + (column & (self.stride - 1))
        return column + row * self.stride


class Rows(NamedTuple):
    """A matrix in memory, whose rows are `stride` elements apart."""

    start: Term
    stride: Term

    def note_size(self, rows: Term, columns: Term, element_bytes: int) -> None:
        """Lets the bounds prover place the matrix in its tensor once, and then each tile in the matrix."""
        atoms: dict[Atom, Term] = {Name("rows"): rows, Name("columns"): columns, Name("stride"): self.stride}
        count = (Dim.var("rows") - 1) * Dim.var("stride") + Dim.var("columns")
        rows.builder.note(Spans(self.start, count * element_bytes, atoms))


@dataclass(frozen=True, slots=True)
class Matrix:
    """An expression over two groups of loops, each counted in row-major order. Vectors follow the second."""

    value: Expr
    outer: Nest
    inner: Nest

    @staticmethod
    def of(value: Expr, outer: Nest, inner: Nest) -> Matrix:
        (outer, inner), (value,) = merge_loops([outer, inner], [value])
        return Matrix(value, outer, inner)

    def in_memory(self, scope: Scope, block: Block) -> Rows | None:
        """A block that lies in evenly spaced, ascending rows, with elements as registers hold them."""
        read, (outer, *above), (inner, *beside) = self.value, self.outer, self.inner
        if not isinstance(read, Read) or above or beside or read.position.lookups:
            return None
        down, along = (read.position.stride(loop.name) for loop in (outer, inner))
        if down is None or along != Dim.of(1) or any(factor < 0 for _, factor in down.terms):
            return None
        if read.dtype.bytes * 8 != elements.register(read.dtype).bits:
            return None
        return Rows(scope.inside({outer: block[0][0], inner: block[1][0]}).pointer(read), scope.dim(down))

    def copy(self, outside: Scope, block: Block, to: Term, layout: Layout) -> None:
        """Stores whole vectors: the zeros after the end of a run land in padding, or under the next run."""

        def body(part: Part) -> None:
            (value,), (to, *bounds) = part.roots, part.terms
            lanes = to.builder.lanes(elements.register(value.dtype))
            _sweep(
                part, bounds, lanes, [value], lambda at, i, j: to.store(at.vector(value), layout.place(i, j))
            )

        terms = [to, *block[0], *block[1]]
        call_part("copy", layout, Part(outside, [self.value], (self.outer, self.inner), terms), body)

    def copy_transposed(self, outside: Scope, block: Block, to: Term, layout: Layout) -> None:
        """Stores whole squares of vectors: the last row is repeated, and zeros follow the end of a run."""

        def body(part: Part) -> None:
            (value,), (outer, inner), (to, top, bottom, first, stop) = part.roots, part.nests, part.terms
            builder, scalar = to.builder, elements.register(value.dtype)
            lanes, size = builder.lanes(scalar), scalar.bits // 8
            with builder.range(top, bottom, lanes) as row:
                rows = [part.scope.coordinates(outer, (row + n).at_most(bottom - 1)) for n in range(lanes)]
                with part.scope.runs(inner, first, stop, ()) as run:

                    def square(scope: Scope, i: Term) -> None:
                        corner = to.offset(layout.place(run.base + i - first, row - top) * size)
                        for n, vector in enumerate(transposed([scope.inside(x).vector(value) for x in rows])):
                            corner.store(vector, n * layout.stride)

                    run.scope.vectors(inner[-1], (run.start, run.stop), lanes, 1, square)

        terms = [to, *block[0], *block[1]]
        call_part("turn", layout, Part(outside, [self.value], (self.outer, self.inner), terms), body)


@dataclass(frozen=True, slots=True)
class Contraction:
    """A kernel's loops, sorted by which operands change with them.

    `step` is the fold with the two operands as its arguments. `right_by_rows` says that the right operand is
    best read along its columns, one row of the depth after another.

    Overlapping windows would be packed many times over, so they are made the left operand, which can be read
    where it lies. The sums are then the transpose of those of `upright`, which has the epilogue.
    """

    kernel: Kernel
    fold: Fold
    step: Fold
    batch: Nest
    rows: Nest
    columns: Nest
    left: Expr
    right: Matrix
    right_by_rows: bool
    upright: Contraction | None = None

    @property
    def scalar(self) -> Scalar:
        return elements.register(self.fold.dtype)

    @property
    def is_product(self) -> bool:
        factors = self.step.factors
        return len(set(factors)) == 2 and not any(factor.children for factor in factors)

    def sizes(self, scope: Scope) -> list[Term]:
        """The batch, rows, columns and depth."""
        return [scope.dim(volume(loops)) for loops in (self.batch, self.rows, self.columns, self.fold.loops)]

    def finish(self, outside: Scope, block: Block, sums: Term, stride: int) -> None:
        """Runs the epilogue on a block whose sums are complete."""
        # The sums stand in as one more input, whose value is never asked for.
        outside = replace(outside, inputs=[*outside.inputs, sums])
        total = Argument(self.fold.dtype, len(outside.inputs) - 1)
        roots = rewrite([total, *self.kernel.expressions], lambda node: node, {self.fold: total})
        nests, roots = merge_loops([self.rows, self.columns], roots)

        def body(part: Part) -> None:
            (total, *expressions), (stride, *bounds) = part.roots, part.terms

            def write(scope: Scope, row: Term, column: Term) -> None:
                assert scope.lanes
                scope.known[total] = scope.inputs[0].load(
                    self.scalar, row * stride + column, scope.lanes.count
                )
                scope.write(self.kernel.with_expressions(expressions))

            _sweep(part, bounds, sums.builder.lanes(self.scalar), (), write)

        terms = [sums.builder.index(stride), *block[0], *block[1]]
        call_part("epilogue", (), Part(outside, roots, nests, terms), body)


def find_contraction(kernel: Kernel) -> Contraction | None:
    folds = [node for node in nodes(kernel.values) if isinstance(node, Fold)]
    if len(folds) != 1 or folds[0].kind != "sum" or folds[0].free != {loop.name for loop in kernel.loops}:
        return None
    (fold,) = folds
    operands = fold.factors if fold.tiled else _operands(fold)
    if len(set(operands)) != 2:
        return None
    left, right = operands
    own = [loop for loop in kernel.loops if (loop.name in left.free) != (loop.name in right.free)]
    if own and own[-1].name in left.free:
        left, right = right, left  # The result is written along its columns.
    rows, columns = (tuple(loop for loop in own if loop.name in side.free) for side in (left, right))
    if not columns or not (rows or fold.tiled):
        return None
    batch = tuple(loop for loop in kernel.loops if loop not in own)
    found = _contraction(kernel, fold, (batch, rows or _ONE_ROW, columns), left, right)
    if not _is_windows(right, fold.loops, columns):
        return found
    if not rows:
        return None  # One filter for each image, as in a depthwise convolution, is best left to plain loops.
    return replace(_contraction(kernel, fold, (batch, columns, rows), right, left), upright=found)


def _contraction(kernel: Kernel, fold: Fold, nests: Sequence[Nest], left: Expr, right: Expr) -> Contraction:
    batch, rows, columns = nests
    by_columns = Matrix.of(right, columns, fold.loops)
    # No vector should follow the short rows of a window.
    short = len(by_columns.inner) > 1 and costs.is_short(by_columns.inner[-1])
    by_rows = along_depth(right, fold.loops, columns) <= 0 or short
    arguments = {left: Argument(fold.dtype, 0), right: Argument(fold.dtype, 1)}
    (step,) = rewrite([fold.body], lambda node: node, arguments)
    matrix = Matrix.of(right, fold.loops, columns) if by_rows else by_columns
    return Contraction(
        kernel, fold, Fold(fold.dtype, "sum", (), step, True), batch, rows, columns, left, matrix, by_rows
    )


def _is_windows(value: Expr, depth: Nest, columns: Nest) -> bool:
    """Whether the value is one read, in which neighbouring columns share most of their elements."""
    if not isinstance(value, Read) or value.position.lookups or value.dtype.bytes < DType.F32.bytes:
        return False
    strides = [value.position.stride(nest[-1].name) for nest in (depth, columns)]
    return len(depth) > 1 and all(x is not None and 0 < abs(x.constant or 0) <= _NEAR for x in strides)


def _operands(fold: Fold) -> Sequence[Expr]:
    """The largest parts of a fold's body that some loop around it leaves alone, if all else is arithmetic."""
    if costs.is_short(fold.loops[-1]):
        return ()

    def combines(node: Expr) -> bool:
        return isinstance(node, Apply) and node.free >= fold.free

    parts = [x for x in nodes([fold.body], combines) if not combines(x) and not isinstance(x, Literal)]
    return parts if all(x.dtype is fold.dtype and not x.free >= fold.free for x in parts) else ()


def along_depth(value: Expr, depth: Nest, others: Nest) -> int:
    """Positive if memory runs along the depth rather than along the other loops."""
    positions = costs.read_positions([value])
    return costs.locality(positions, depth[-1]) - costs.locality(positions, others[-1])


def _sweep(
    part: Part,
    bounds: Sequence[Term],
    lanes: int,
    roots: Sequence[Expr],
    body: Callable[[Scope, Term, Term], None],
) -> None:
    """Runs the body on each vector of a block, with its row and column counted from the corner."""
    outside, (outer, inner), (top, bottom, first, stop) = part.scope, part.nests, bounds
    with outside.builder.range(top, bottom) as row:
        scope = outside.inside(outside.coordinates(outer, row))
        with scope.runs(inner, first, stop, roots) as run:
            run.scope.vectors(
                inner[-1],
                (run.start, run.stop),
                lanes,
                2 if len(inner) == 1 else 1,
                lambda inside, i: body(inside, row - top, run.base + i - first),
            )


def transposed(rows: list[Term]) -> list[Term]:
    """A square transposed in registers, by exchanging each bit of the row number with that of the lane."""
    count = len(rows)
    for bit in (1 << n for n in range(count.bit_length() - 1)):
        low = [count + lane - bit if lane & bit else lane for lane in range(count)]
        high = [lane + bit for lane in low]
        rows = [rows[n & ~bit].shuffle(high if n & bit else low, rows[n | bit]) for n in range(count)]
    return rows
