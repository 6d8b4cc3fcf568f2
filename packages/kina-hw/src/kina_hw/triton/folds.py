"""The reductions and products of a hand-written kernel's tiles. Each masks the overhang that it combines."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from kina_hw.kernels.forms import ONE
from kina_hw.numerics.elements import widened
from kina_hw.plan.steps import shape, tensor
from kina_hw.triton import arithmetic
from kina_hw.triton.views import Held, along, block_of, blocks_of, check_size, lanes_of, permuted, real_axes
from kina_hw.triton.writer import Writer
from kina_types.core import ir, ops
from kina_types.core.types import DType

# The least depth of a `tl.dot`, for each type of operand that it takes.
_LEAST_DEPTH = {DType.BF16: 16, DType.F16: 16, DType.F32: 16, DType.F64: 16, DType.I8: 32}


def _masked(out: Writer, tile: Held, axes: Sequence[int], neutral: str) -> str:
    """With `neutral` in the overhang of those axes."""
    real, extents = real_axes(shape(tile.value)), shape(tile.value)
    masks = [
        f"({lanes_of(extents[axis], axis, real)} < {out.dim(extents[axis])})"
        for axis in axes
        if extents[axis].constant != block_of(extents[axis])
    ]
    return out.let("masked", f"tl.where({' & '.join(masks)}, {tile.name}, {neutral})") if masks else tile.name


def reduced(out: Writer, kind: ops.Reduction, tile: Held, axes: Sequence[int]) -> str:
    dtype, real, blocks = tensor(tile.value).dtype, real_axes(shape(tile.value)), blocks_of(tile.value)
    name = _masked(out, tile, axes, arithmetic.literal(arithmetic.neutral(kind, dtype), dtype))
    for axis in (axis for axis in axes if axis in real):
        name = out.let(kind, arithmetic.reduced(kind, name, widened(dtype), real.index(axis)))
    kept = tuple(block for axis, block in zip(real, blocks, strict=True) if axis not in axes)
    return out.let(kind, f"tl.reshape({name}, {kept})") if kept != blocks else name


def position(out: Writer, kind: ops.Reduction, tile: Held, axis: int) -> str:
    """The first place of the `max` or `min`, or of a NaN. The overhang can only tie, and comes last."""
    dtype, extents, real = tensor(tile.value).dtype, shape(tile.value), real_axes(shape(tile.value))
    if axis not in real:
        return arithmetic.literal(0, DType.I64, str(blocks_of(tile.value)))
    name = _masked(out, tile, [axis], arithmetic.literal(arithmetic.neutral(kind, dtype), dtype))
    name = out.let("tile", name)
    best = out.let(kind, arithmetic.reduced(kind, name, widened(dtype), real.index(axis)))
    lanes, end = lanes_of(extents[axis], axis, real), block_of(extents[axis])
    places = f"tl.where(({name} == {best}) | ({name} != {name}), {lanes}, {end})"
    return f"tl.min({places}, {real.index(axis)}).to(tl.int64)"


class Contraction:
    """A product of two tiles. Its labels are those of the axes that the tiles hold."""

    def __init__(self, op: ops.Contract, operands: Sequence[ir.Value]) -> None:
        extents = dict(zip((*op.left, *op.right), (*shape(operands[0]), *shape(operands[1])), strict=True))
        self._op, self._blocks = op, {label: block_of(extent) for label, extent in extents.items()}
        self._left, self._right, self._kept = (
            [x for x in each if extents[x] != ONE] for each in (op.left, op.right, op.result)
        )
        self._summed = [label for label in self._left if label not in self._kept]

    def is_dot(self, dtype: DType) -> bool:
        """Whether `tl.dot` takes it, with operands of that type."""
        counts = tuple(map(len, (self._left, self._right, self._kept, self._summed)))
        is_plain = counts == (2, 2, 2, 1) and dtype in _LEAST_DEPTH
        return is_plain and self._blocks[self._summed[0]] >= _LEAST_DEPTH[dtype]

    def _factors(self, out: Writer, tiles: Sequence[Held]) -> list[str]:
        summed = (
            [n for n, x in enumerate(side) if x in self._summed] for side in (self._op.left, self._op.right)
        )
        return [
            _masked(out, tile, axes, f"tl.zeros_like({tile.name})")
            for tile, axes in zip(tiles, summed, strict=True)
        ]

    def dot(self, out: Writer, tiles: Sequence[Held], total: DType) -> str:
        (row,), (column,) = ([x for x in side if x in self._kept] for side in (self._left, self._right))
        a, b = self._factors(out, tiles)
        a, b = (
            permuted(a, self._left, [row, *self._summed]),
            permuted(b, self._right, [*self._summed, column]),
        )
        zeros = f"tl.zeros({self._blocks[row], self._blocks[column]}, {arithmetic.held(total)})"
        return permuted(f"dot({a}, {b}, {zeros})", [row, column], self._kept)

    def sum_of_terms(self, out: Writer, tiles: Sequence[Held]) -> str:
        """Holds every term at once."""
        every, factors = [*self._kept, *self._summed], []
        check_size(prod(self._blocks[label] for label in every))
        for name, own in zip(self._factors(out, tiles), (self._left, self._right), strict=True):
            ordered = [label for label in every if label in own]
            factors.append(along(permuted(name, own, ordered), ordered, every))
        text = " * ".join(factors)
        for axis in range(len(every) - 1, len(self._kept) - 1, -1):
            text = f"tl.sum({text}, {axis})"
        return text
