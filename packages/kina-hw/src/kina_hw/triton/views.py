"""How a hand-written kernel holds a value: as a tile, or as a view of memory that is not loaded yet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from kina_hw.kernels.forms import ONE, ZERO, kept_axes
from kina_hw.plan.steps import shape
from kina_hw.triton.text import grouped
from kina_smt import Dim, Maximum, Minimum
from kina_syntax import Span
from kina_types.core import ir, ops
from kina_types.core.types import DType

_MOST_ELEMENTS = 1 << 20  # Triton's limit.


class InexpressibleError(Exception):
    """The pass has an operation, or a size, that a Triton program cannot. The message says which."""

    span: Span | None = None


@dataclass(frozen=True, slots=True)
class Tile:
    """With `narrow`, it is still of that type, as a tensor core takes it."""

    name: str
    narrow: DType | None = None


@dataclass(frozen=True, slots=True)
class Held:
    """A tile, with the value whose shape it has."""

    name: str
    value: ir.Value


@dataclass(frozen=True, slots=True)
class Memory:
    """A view that is not loaded yet. Of an output, it has the version that it is a view of."""

    pointer: str
    offset: Dim
    strides: tuple[Dim, ...]
    version: ir.Value | None = None


@dataclass(frozen=True, slots=True)
class Corner:
    """A slice of a tile, which a store can mask out without moving its elements."""

    tile: ir.Value
    cut: ops.Slice


def most_of(extent: Dim) -> int | None:
    """What is added to a minimum goes inside it, which bounds a tile cut by hand: `min(i + T, N) - i`."""
    for atom, sign in product(extent.atoms, (1, -1)):
        rest = extent - Dim.of_atom(atom) * sign
        if isinstance(atom, Minimum | Maximum) and atom not in rest.atoms:
            sides = (most_of(side * sign + rest) for side in (atom.left, atom.right))
            bounds = [most for most in sides if most is not None]
            if isinstance(atom, Minimum) == (sign == 1):
                return min(bounds, default=None)
            return max(bounds) if len(bounds) == 2 else None
    return extent.constant


def ends_of(end: Dim) -> list[Dim]:
    """What a lane is below exactly if it is below `end`. Triton sees the alignment only of plain sums."""
    match end.atoms:
        case [Minimum(left, right) as atom] if end == Dim.of_atom(atom):
            return [*ends_of(left), *ends_of(right)]
        case [Maximum(left, right) as atom] if end == Dim.of_atom(atom) and ZERO in (left, right):
            return ends_of(left + right)
        case _:
            return [end]


def block_of(extent: Dim) -> int:
    if (most := most_of(extent)) is None:
        raise InexpressibleError("hold a tile whose size has no constant bound")
    return 1 << max(most - 1, 0).bit_length()


def check_size(elements: int) -> None:
    if elements > _MOST_ELEMENTS:
        raise InexpressibleError(f"hold a tile of more than {_MOST_ELEMENTS:,} elements")


def blocks_of(value: ir.Value) -> tuple[int, ...]:
    return tuple(block_of(extent) for extent in shape(value) if extent != ONE)


def real_axes(extents: Sequence[Dim]) -> list[int]:
    return [axis for axis, extent in enumerate(extents) if extent != ONE]


def along(name: str, axes: Sequence[int], every: Sequence[int]) -> str:
    """A tile over some of the axes, ready to broadcast to all of them."""
    if not axes or list(axes) == list(every):
        return name
    subscripts = ", ".join(":" if axis in axes else "None" for axis in every)
    return f"{name if name.startswith('tl.arange') else grouped(name)}[{subscripts}]"


def permuted(name: str, have: Sequence[int], want: Sequence[int]) -> str:
    order = tuple(have.index(axis) for axis in want)
    return name if list(order) == sorted(order) else f"tl.permute({name}, {order})"


def lanes_of(extent: Dim, axis: int, every: Sequence[int]) -> str:
    return along(f"tl.arange(0, {block_of(extent)})", [axis], every)


def strides_of(value: ir.Value) -> tuple[Dim, ...]:
    return tuple(prod(shape(value)[axis + 1 :], start=ONE) for axis in range(len(shape(value))))


def sliced(memory: Memory, op: ops.Slice | ops.Update) -> Memory:
    offset = sum(map(Dim.__mul__, op.starts, memory.strides), memory.offset)
    return replace(memory, offset=offset, strides=tuple(map(Dim.__mul__, op.steps, memory.strides)))


def view_of(memory: Memory, statement: ir.Statement) -> Memory | None:
    match op := statement.op:
        case ops.Slice():
            return sliced(memory, op)
        case ops.Transpose(permutation):
            return replace(memory, strides=tuple(memory.strides[axis] for axis in permutation))
        case _:
            if (kept := kept_axes(statement)) is None:
                return None
            strides = dict(zip(kept, memory.strides, strict=True))
            return replace(
                memory, strides=tuple(strides.get(n, ZERO) for n in range(len(shape(statement.results[0]))))
            )
