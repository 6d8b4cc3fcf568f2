"""Layouts as the planner holds them, with each mesh axis as its number, and the mesh that numbers them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from kina_smt import Dim
from kina_types.core.display import show
from kina_types.core.ir import Value
from kina_types.core.refinements import Layout
from kina_types.core.substitute import size
from kina_types.core.types import DType, Index, TensorType

Axes: TypeAlias = tuple[int, ...]
# The mesh axes that a bound lets a statement communicate on. None is no bound.
Allowed: TypeAlias = frozenset[int] | None


class Spread(NamedTuple):
    """A `Layout` that is quick to hash. `partial` ascends."""

    splits: tuple[Axes, ...]
    partial: Axes = ()

    @staticmethod
    def whole(rank: int) -> Spread:
        return Spread(((),) * rank)

    @property
    def used(self) -> Axes:
        return sum(self.splits, self.partial)

    def summed(self) -> Spread:
        """The same splits, with no sum pending."""
        return Spread(self.splits) if self.partial else self

    def cut(self, axis: int, axes: Axes) -> Spread:
        """With these mesh axes, and no others, on one axis of the tensor."""
        return Spread((*self.splits[:axis], axes, *self.splits[axis + 1 :]), self.partial)


class Grid:
    """The axes of a mesh, and the generics that tell a device where it is on each."""

    def __init__(self, dims: Sequence[Dim]) -> None:
        self.dims = tuple(dims)
        self.axes: Axes = tuple(range(len(dims)))
        self.coordinates = tuple(f"{dim}.at" for dim in dims)
        self._layouts: dict[Spread, Layout] = {}

    def named(self, axes: Iterable[int]) -> tuple[Dim, ...]:
        return tuple([self.dims[axis] for axis in axes])

    def devices(self, axes: Axes) -> Dim:
        return size(self.named(axes))

    def rank(self, axes: Axes) -> Dim:
        """This device's place among those that differ from it only on these axes."""
        rank = Dim.of(0)
        for axis in axes:
            rank = rank * self.dims[axis] + Dim.var(self.coordinates[axis])
        return rank

    def layout(self, spread: Spread) -> Layout:
        if spread not in self._layouts:
            self._layouts[spread] = Layout(tuple(map(self.named, spread.splits)), self.named(spread.partial))
        return self._layouts[spread]


def tensor(value: Value) -> TensorType:
    assert isinstance(value.type, TensorType), "flat core has only tensors"
    return value.type


def summable(type_: TensorType) -> bool:
    """Whether a tensor can be held as terms of a sum."""
    return type_.element is not DType.BOOL and not isinstance(type_.element, Index)


def listed(axes: Sequence[Dim]) -> str:
    return str(axes[0]) if len(axes) == 1 else f"({', '.join(map(str, axes))})"


def spell(type_: TensorType, layout: Layout) -> str:
    """The exact type of a tensor in a layout, as a user writes it."""
    extents = [
        f"{extent} @ {listed(axes)}" if axes else str(extent)
        for extent, axes in zip(type_.dims, layout.splits, strict=True)
    ]
    text = show(type_.element) + (f"[{', '.join(extents)}]" if extents else "")
    if layout.partial:
        return f"{text} is partial({', '.join(map(str, layout.partial))})"
    return text if any(layout.splits) else f"{text} is replicated"
