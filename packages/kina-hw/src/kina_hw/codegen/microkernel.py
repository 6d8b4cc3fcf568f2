"""The register tile at the heart of a contraction, and the helpers around it.

Every contraction shares them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kina_hw.targets import Target
from kina_hw.tile.builder import Variable
from kina_hw.tile.ir import Role, Scalar
from kina_hw.tile.term import Term, Value

LINE = 64
_UNROLL = 4


@dataclass(frozen=True, slots=True)
class Blocking:
    """The tile sizes of a contraction, in elements, and the layout of a worker's scratch memory.

    A task multiplies `rows` of the left operand by `columns` of the right one, `depth` at a time. The right
    block is packed into panels one register tile wide, and stays in the L2 cache. The left operand is copied
    a `strip` of rows at a time, in whichever of the two orders reads its source along memory. Sums collect in
    a row-major block.
    """

    scalar: Scalar
    lanes: int
    tile_rows: int
    tile_vectors: int
    depth: int
    columns: int
    rows: int
    left_by_rows: bool

    @staticmethod
    def choose(target: Target, scalar: Scalar, left_by_rows: bool) -> Blocking:
        size, tile_rows = scalar.bits // 8, 6
        # Each vector of the tile's width takes a register per row and one to load into; one more is for the
        # left.
        tile_vectors = (target.vector_registers - 1) // (tile_rows + 1)
        depth = 1024 // size
        columns = target.cache_bytes // 2 // (depth * size)
        lanes = target.vector_bits // scalar.bits
        return Blocking(scalar, lanes, tile_rows, tile_vectors, depth, columns, 1056, left_by_rows)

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
        return self.padded(self.depth * self.tile_columns)

    @property
    def left_strides(self) -> tuple[int, int]:
        """From row to row, and along the depth."""
        return (self.padded(self.depth), 1) if self.left_by_rows else (1, self.strip + self.lanes)

    @property
    def sums_stride(self) -> int:
        return self.padded(self.columns)

    @property
    def regions(self) -> list[int]:
        """The bytes of the right block, the left strip, the staging area and the sums."""
        right = self.columns // self.tile_columns * self.panel_stride
        left = (self.strip + self.lanes) * self.padded(self.depth)
        staging = max(self.lanes * self.padded(self.depth), self.padded(self.columns))
        return [count * self.size for count in (right, left, staging, self.rows * self.sums_stride)]

    def in_panels(self, k: Value, column: Term) -> Term:
        """Where an element of the right block is packed."""
        width = self.tile_columns
        return (column >> (width.bit_length() - 1)) * self.panel_stride + (column & (width - 1)) + k * width


def multiply(blocking: Blocking, operands: Sequence[Term], sizes: Sequence[Term], accumulate: Term) -> None:
    """Multiplies a strip by the right block.

    The operands are those and the sums; sizes rows, columns and depth.
    """
    builder = accumulate.builder

    def body(parameters: list[Term]) -> None:
        left, right, sums, rows, columns, depth, accumulate = parameters
        # Columns past the last are zero up to a whole vector, so only whole vectors are computed.
        vectors_end = columns.round_up(blocking.lanes)
        tiles_end = vectors_end // blocking.tile_columns * blocking.tile_columns
        start = builder.index(0)
        for height in (blocking.tile_rows, 4, 2, 1):
            stop = start + (rows - start) // height * height
            with builder.range(start, stop, height) as row:
                own_left = left.offset(row * (blocking.left_strides[0] * blocking.size))
                for vectors, (first, last) in (
                    (blocking.tile_vectors, (0, tiles_end)),
                    (1, (tiles_end, vectors_end)),
                ):
                    with builder.range(first, last, vectors * blocking.lanes) as column:
                        panel = right.offset(blocking.in_panels(0, column) * blocking.size)
                        own_sums = sums.offset((row * blocking.sums_stride + column) * blocking.size)
                        _tile(blocking, (height, vectors), (own_left, panel, own_sums), depth, accumulate)
            start = stop

    builder.call_shared(blocking, "multiply", Role.HELPER, [*operands, *sizes, accumulate], body)


def _tile(
    blocking: Blocking, shape: tuple[int, int], operands: Sequence[Term], depth: Term, accumulate: Term
) -> None:
    builder, scalar, lanes = depth.builder, blocking.scalar, blocking.lanes
    (height, vectors), (left, right, sums) = shape, operands
    places = [(row, vector * lanes) for row in range(height) for vector in range(vectors)]
    tile = [Variable(builder.constant(0, scalar, lanes)) for _ in places]

    def steps(start: Value, stop: Term, count: int) -> None:
        row_stride, depth_stride = blocking.left_strides
        with builder.range(start, stop, count, tile) as k:
            lefts = left.offset(k * (depth_stride * blocking.size))
            rights = right.offset(k * (blocking.tile_columns * blocking.size))
            for step in range(count):
                loaded = [
                    rights.load(scalar, step * blocking.tile_columns + v * lanes, lanes)
                    for v in range(vectors)
                ]
                for row in range(height):
                    factor = lefts.load(scalar, row * row_stride + step * depth_stride).splat(lanes)
                    for total, other in zip(tile[row * vectors :], loaded, strict=False):
                        total.value = factor.fma(other, total.value)

    if shape == (blocking.tile_rows, blocking.tile_vectors):
        steps(0, depth & -_UNROLL, _UNROLL)
        steps(depth & -_UNROLL, depth, 1)
    else:
        steps(0, depth, 1)
    with builder.when(accumulate, tile):
        for total, (row, column) in zip(tile, places, strict=True):
            total.value += sums.load(scalar, row * blocking.sums_stride + column, lanes)
    for total, (row, column) in zip(tile, places, strict=True):
        sums.store(total.value, row * blocking.sums_stride + column)


def transpose_into_panel(blocking: Blocking, staging: Term, panel: Term, columns: Term, depth: Term) -> None:
    """Packs one vector's width of columns, which are the staging area's rows. Missing columns become zero."""
    builder, lanes, stride = staging.builder, blocking.lanes, blocking.padded(blocking.depth)

    def body(parameters: list[Term]) -> None:
        staging, panel, columns, depth = parameters
        with builder.range(columns, lanes) as row, builder.range(0, depth, lanes) as k:
            staging.store(builder.constant(0, blocking.scalar, lanes), row * stride + k)
        with builder.range(0, depth, lanes) as k:
            rows = [staging.load(blocking.scalar, k + row * stride, lanes) for row in range(lanes)]
            for step, row_of_panel in enumerate(_transposed(rows)):
                panel.store(row_of_panel, (k + step) * blocking.tile_columns)

    key = (blocking.scalar, blocking.depth)
    builder.call_shared(key, "transpose", Role.HELPER, [staging, panel, columns, depth], body)


def _transposed(rows: list[Term]) -> list[Term]:
    """A square transposed in registers, by exchanging each bit of the row number with that of the lane."""
    count = len(rows)
    for bit in (1 << n for n in range(count.bit_length() - 1)):
        low = [count + lane - bit if lane & bit else lane for lane in range(count)]
        high = [lane + bit for lane in low]
        rows = [rows[n & ~bit].shuffle(high if n & bit else low, rows[n | bit]) for n in range(count)]
    return rows
