"""Elementwise kernels that read across the rows that they write, as a transposition does.

A gather would use one element of each line of memory that it fetches. Instead such a kernel goes by tiles,
and first transposes what it reads in registers.
"""

from __future__ import annotations

from dataclasses import dataclass

from kina_hw.codegen import costs, tasks
from kina_hw.codegen.lookahead import LINE
from kina_hw.codegen.products import Block, Layout, Matrix
from kina_hw.codegen.scope import Scope
from kina_hw.numerics import elements
from kina_hw.plan.expressions import Fold, Loop, Position, Read, nodes, volume
from kina_hw.plan.steps import Kernel
from kina_hw.tile.term import Term
from kina_smt import Dim
from kina_types.core.types import DType

_SIDE = 64
_STRIDE = _SIDE + LINE // 4
# Their tiles are on the stack, and should stay in the cache.
_MOST_READS = 4
_LEAST_EXTENT = 8


@dataclass(frozen=True, slots=True)
class Turn:
    """The `reads` run through memory along `rows`, and the result along the kernel's last loop."""

    kernel: Kernel
    rows: Loop
    reads: tuple[Read, ...]


def find_turn(kernel: Kernel) -> Turn | None:
    everything = nodes(kernel.expressions)
    irregular = any(isinstance(x, Fold) or (isinstance(x, Position) and x.lookups) for x in everything)
    if not kernel.loops or irregular or kernel.scan or kernel.accumulate or kernel.serial:
        return None
    *outer, last = kernel.loops
    if kernel.position.stride(last.name) != Dim.of(1) or not _is_long(last):
        return None
    gathered = [
        read
        for read in everything
        if isinstance(read, Read) and read.dtype is not DType.BOOL and last.name in read.free
        if (stride := read.position.stride(last.name)) is not None and stride.constant not in (-1, 1, 2)
    ]
    for loop in filter(_is_long, reversed(outer)):
        if reads := [read for read in gathered if read.position.stride(loop.name) == Dim.of(1)]:
            return Turn(kernel, loop, tuple(reads[:_MOST_READS]))
    return None


def _is_long(loop: Loop) -> bool:
    return loop.extent.constant is None or loop.extent.constant >= _LEAST_EXTENT


def emit_turn(scope: Scope, call: Term, turn: Turn) -> None:
    builder, (*outer, last) = scope.builder, turn.kernel.loops
    others = tuple(loop for loop in outer if loop != turn.rows)
    height, width = scope.dim(turn.rows.extent), scope.dim(last.extent)
    down, across = height.ceil_div(_SIDE), width.ceil_div(_SIDE)
    work = scope.dim(costs.work(turn.kernel.values, turn.kernel.loops))
    with (
        tasks.shared(call, scope.dim(volume(others)) * down * across, work) as (start, stop, _),
        builder.range(start, stop) as tile,
    ):
        line = tile // across
        top, first = line % down * _SIDE, tile % across * _SIDE
        block = (top, (top + _SIDE).at_most(height)), (first, (first + _SIDE).at_most(width))
        _tile(scope.inside(scope.coordinates(others, line // down)), turn, block)


def _tile(scope: Scope, turn: Turn, block: Block) -> None:
    builder, kernel, last, (rows, columns) = scope.builder, turn.kernel, turn.kernel.loops[-1], block
    scalars = {read: elements.register(read.dtype) for read in turn.reads}
    tiles = {read: builder.stack(_SIDE * _STRIDE * scalar.bits // 8) for read, scalar in scalars.items()}
    for read, tile in tiles.items():
        Matrix(read, (last,), (turn.rows,)).copy_transposed(scope, (columns, rows), tile, Layout(_STRIDE))
    with builder.range(*rows) as row:

        def write(inner: Scope, column: Term) -> None:
            assert inner.lanes
            place = (row - rows[0]) * _STRIDE + (column - columns[0])
            for read, tile in tiles.items():
                inner.known[read] = tile.load(scalars[read], place, inner.lanes.count, inner.lanes.mask)
            inner.write(kernel)

        inside = scope.inside({turn.rows: row}).hoist(kernel.values)
        inside.vectors(last, columns, scope.vector_width(kernel.values), 1, write)
