"""The register tile at the heart of a contraction, and the helpers around it.

Every contraction shares them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from kina_hw.codegen.lookahead import LINE, LIST_BYTES, Cursor, Lookahead
from kina_hw.codegen.products import Layout, Rows, transposed
from kina_hw.codegen.scope import Scope
from kina_hw.plan.expressions import Fold
from kina_hw.targets import Target
from kina_hw.tile import ir
from kina_hw.tile.builder import Variable
from kina_hw.tile.ir import Role, Scalar
from kina_hw.tile.notes import Counts
from kina_hw.tile.term import Term, Value
from kina_smt import Dim
from kina_smt import Variable as Name

# Loads a tile's elements of the left operand, one for each row, at the sum of two places along the depth.
_Factors: TypeAlias = Callable[[Term, int], Iterator[Term]]

_UNROLL = 4


@dataclass(frozen=True, slots=True)
class Blocking:
    """The tile sizes of a contraction, in elements, and the layout of a worker's scratch memory.

    A task multiplies `rows` of the left operand by `columns` of the right one, `depth` at a time. The right
    block is packed into panels one register tile wide, and stays in the L2 cache. The left operand is taken
    a `strip` of rows at a time, in whichever of the two orders reads its source along memory. Windows are
    `listed` instead, as the address of each row and then the offset of each step of the depth. Sums collect
    in a row-major block.
    """

    scalar: Scalar
    lanes: int
    tile_rows: int
    tile_vectors: int
    depth: int
    columns: int
    rows: int
    left_by_rows: bool
    listed: bool = False

    @staticmethod
    def choose(target: Target, scalar: Scalar, left_by_rows: bool, product: bool) -> Blocking:
        size, tile_rows = scalar.bits // 8, 6
        # Each vector of the tile's width takes a register per row and one to load into; one more is for the
        # left.
        tile_vectors = (target.vector_registers - 1) // (tile_rows + 1)
        tile_rows -= not product  # Anything but a multiply-add needs registers of its own.
        depth_bytes = target.l1_bytes * 3 // 128  # A strip then stays in the L1 cache as the panels pass.
        columns = target.cache_bytes * 3 // 8 // depth_bytes  # The next block is arriving beside this one.
        lanes, depth = target.vector_bits // scalar.bits, depth_bytes // size
        return Blocking(scalar, lanes, tile_rows, tile_vectors, depth, columns, 88 * tile_rows, left_by_rows)

    @property
    def size(self) -> int:
        return self.scalar.bits // 8

    @property
    def tile_columns(self) -> int:
        return self.lanes * self.tile_vectors

    @property
    def strip(self) -> int:
        return self.tile_rows * (2 if self.left_by_rows else 8)

    def padded(self, count: int) -> int:
        """A stride that is no power of two, since those crowd into a few sets of the cache."""
        return count + LINE // self.size

    @property
    def panel_stride(self) -> int:
        return self.padded((self.depth + self.lanes) * self.tile_columns)

    @property
    def left_stride(self) -> int:
        """Of a copied strip: from row to row, or else along the depth."""
        return self.padded(self.depth) if self.left_by_rows else self.strip + self.lanes

    @property
    def sums_stride(self) -> int:
        return self.padded(self.columns)

    @property
    def regions(self) -> list[int]:
        """The bytes of the right block, the left strip, the staging area, the sums and the lookahead."""
        right = self.columns // self.tile_columns * self.panel_stride
        left = (self.strip + self.lanes) * self.padded(self.depth)
        staging = self.lanes * self.padded(max(self.rows, self.columns))
        counts = (right, left, staging, (self.rows + self.lanes) * self.sums_stride)
        return [*(count * self.size for count in counts), LIST_BYTES]

    @property
    def panels(self) -> Layout:
        """How the right block is packed."""
        return Layout(self.tile_columns, self.panel_stride)


def multiply(
    blocking: Blocking,
    step: Fold,
    operands: tuple[Rows, Term, Term, Rows],
    sizes: Sequence[Term],
    ahead: Lookahead,
) -> None:
    """Multiplies a strip by the right block. The other operands are the sums so far, and the new sums.

    The sizes are the rows, the columns in whole vectors and the depth, then whether any sums exist.
    """
    builder = ahead.builder

    def body(parameters: list[Term]) -> None:
        left, right, sums, out = Rows(*parameters[:2]), *parameters[2:4], Rows(*parameters[4:6])
        rows, columns, depth, accumulate, addresses = parameters[6:]
        out.note_size(rows, columns, blocking.size)
        if blocking.left_by_rows:
            left.note_size(rows, depth, blocking.size)
        across, down = columns // blocking.tile_columns, rows // blocking.tile_rows
        cursor = Cursor(addresses, across * down * (depth // _UNROLL))
        for vectors, first in ((blocking.tile_vectors, 0), (1, across * blocking.tile_columns)):
            width = vectors * blocking.lanes
            with _whole_steps(first, columns, width, [cursor.place]) as column:
                panel = right.offset(blocking.panels.place(0, column) * blocking.size)
                start = builder.index(0)
                for height in (blocking.tile_rows, 4, 2, 1):
                    with _whole_steps(start, rows, height, [cursor.place]) as row:
                        own_sums = sums.offset((row * blocking.sums_stride + column) * blocking.size)
                        own_out = out._replace(
                            start=out.start.offset((row * out.stride + column) * blocking.size)
                        )
                        own = _factors(blocking, left, row, height), panel, own_sums, own_out
                        _tile(blocking, step, (height, vectors), own, depth, accumulate, cursor)
                    start += (rows - start) // height * height

    left, right, sums, out = operands
    arguments = [*left, right, sums, *out, *sizes, ahead.addresses]
    builder.call_shared((blocking, step), "multiply", Role.HELPER, arguments, body)


@contextmanager
def _whole_steps(start: Value, extent: Term, step: int, carry: Sequence[Variable]) -> Iterator[Term]:
    with extent.builder.range(start, extent - (step - 1), step, carry) as index:
        extent.builder.note(Counts(index, Dim.var("extent"), {Name("extent"): extent}, step))
        yield index


def _factors(blocking: Blocking, left: Rows, top: Term, height: int) -> _Factors:
    scalar, size, start = blocking.scalar, blocking.size, left.start
    if blocking.listed:
        rows = [start.load(Scalar.POINTER, top + row) for row in range(height)]
    elif blocking.left_by_rows:
        rows = [start.offset((top + row) * left.stride * size) for row in range(height)]
    else:
        rows = [start.offset(top * size).offset(row * size) for row in range(height)]

    def factors(k: Term, n: int) -> Iterator[Term]:
        if blocking.listed:
            offset = start.load(Scalar.I64, k + (blocking.strip + n))
        else:
            offset = (k + n) * (1 if blocking.left_by_rows else blocking.left_stride)
        return (row.load(scalar, offset) for row in rows)

    return factors


def _tile(
    blocking: Blocking,
    step: Fold,
    shape: tuple[int, int],
    operands: tuple[_Factors, Term, Term, Rows],
    depth: Term,
    accumulate: Term,
    cursor: Cursor,
) -> None:
    builder, scalar, lanes = depth.builder, blocking.scalar, blocking.lanes
    (height, vectors), (factors, right, sums, out) = shape, operands
    places = [row * blocking.sums_stride + v * lanes for row in range(height) for v in range(vectors)]
    tile = [Variable(builder.constant(0, scalar, lanes)) for _ in places]

    def steps(start: Value, count: int) -> None:
        with _whole_steps(start, depth, count, [*tile, cursor.place]) as k:
            if count == _UNROLL:
                cursor.step()
            rights = right.offset(k * (blocking.tile_columns * blocking.size))
            for n in range(count):
                first = n * blocking.tile_columns
                loaded = [rights.load(scalar, first + v * lanes, lanes) for v in range(vectors)]
                for row, element in enumerate(factors(k, n)):
                    factor = element.splat(lanes)
                    for total, other in zip(tile[row * vectors :], loaded, strict=False):
                        (total.value,) = Scope(builder, (factor, other), {}, {}).accumulate(
                            step, (total.value,)
                        )

    if shape == (blocking.tile_rows, blocking.tile_vectors):
        with builder.when(accumulate):
            for place in places:
                if place * blocking.size % LINE == 0:
                    builder.emit(ir.Prefetch(), [sums.offset(place * blocking.size)])
        steps(0, _UNROLL)
        steps(depth & -_UNROLL, 1)
    else:
        steps(0, 1)
    with builder.when(accumulate, tile):
        for total, place in zip(tile, places, strict=True):
            total.value += sums.load(scalar, place, lanes)
    for n, total in enumerate(tile):
        row, vector = divmod(n, vectors)
        out.start.offset(out.stride * row * blocking.size).store(total.value, vector * lanes)


def transpose_sums(blocking: Blocking, sums: Term, staging: Term, rows: Term) -> None:
    """Makes one vector's width of the sums' columns the rows of the staging area."""
    builder, lanes = sums.builder, blocking.lanes

    def body(parameters: list[Term]) -> None:
        sums, staging, rows = parameters
        with builder.range(0, rows, lanes) as top:
            square = [
                sums.load(blocking.scalar, (top + n) * blocking.sums_stride, lanes) for n in range(lanes)
            ]
            for n, vector in enumerate(transposed(square)):
                staging.store(vector, top + n * blocking.padded(blocking.rows))

    builder.call_shared(blocking, "transpose", Role.HELPER, [sums, staging, rows], body)
