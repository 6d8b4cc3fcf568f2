"""The cheapest way from one layout of a tensor to another: a shortest path, whose edges are the C- rules."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import combinations, permutations
from math import inf
from typing import Literal, NamedTuple

from kina_shard.context import Context
from kina_shard.layouts import Allowed, Axes, Spread, summable
from kina_types.core import ops
from kina_types.core.types import TensorType

# The cost of a collective is its bytes. These only settle ties: for fewer steps, and against the all-reduce,
# which sends twice what the others do.
_START, _LOCAL, _ALL_REDUCE, _MASK = 0.25, 1e-3, 1.001, 2e-4
# More than any plan within its bounds can cost.
FORBIDDEN = 1e40


class Step(NamedTuple):
    kind: ops.Exchange | Literal["slice", "mask"]
    mesh: Axes
    to: Spread
    cut: int | None = None
    joined: int | None = None

    @property
    def communicates(self) -> bool:
        return self.kind not in ("slice", "mask")

    @property
    def sums(self) -> bool:
        return self.kind in ("all_reduce", "reduce_scatter")


def forbids(allowed: Allowed, mesh: Axes) -> bool:
    return allowed is not None and not allowed.issuperset(mesh)


def price(moved: float, mesh: Axes, allowed: Allowed) -> float:
    """What a collective costs. Of forbidden ones the smallest is cheapest, and so is the one reported."""
    return FORBIDDEN * (1 + moved * 1e-12) if forbids(allowed, mesh) else moved + _START


class _Search(NamedTuple):
    """A search from one layout, which goes on only as far as it has been asked to."""

    reached: dict[Spread, tuple[float, tuple[Step, ...]]]
    frontier: list[tuple[float, int, Spread, tuple[Step, ...]]]


class Router:
    """Converts tensors of one type, at one place, communicating on the `allowed` axes if that is possible.

    A pending sum may be finished on the `summing` axes.
    """

    def __init__(self, type_: TensorType, context: Context, allowed: Allowed, summing: Allowed) -> None:
        self.type, self.context, self.allowed, self.summing = type_, context, allowed, summing
        self._bytes = context.bytes(type_)
        self._searches: dict[Spread, _Search] = {}
        self._edges: dict[Spread, list[tuple[float, Step]]] = {}
        self._pushed = 0

    def route(self, source: Spread, target: Spread) -> tuple[float, tuple[Step, ...]]:
        """The cost and the steps. The cost is infinite if the tensor cannot have the target layout here."""
        if source == target:
            return 0.0, ()
        if source not in self._searches:
            self._searches[source] = _Search({}, [(0.0, 0, source, ())])
        reached, frontier = self._searches[source]
        while target not in reached and frontier:
            cost, _, spread, steps = heapq.heappop(frontier)
            if spread in reached:
                continue
            reached[spread] = cost, steps
            if spread not in self._edges:
                self._edges[spread] = [(self._cost(spread, step), step) for step in self._steps(spread)]
            for more, step in self._edges[spread]:
                if step.to not in reached:
                    self._pushed += 1
                    heapq.heappush(frontier, (cost + more, self._pushed, step.to, (*steps, step)))
        return reached.get(target, (inf, ()))

    def allowed_for(self, step: Step) -> Allowed:
        return self.summing if step.sums else self.allowed

    def _cost(self, source: Spread, step: Step) -> float:
        larger = self._bytes / min(self.context.blocks(source), self.context.blocks(step.to))
        if not step.communicates:
            return _LOCAL + (_MASK * larger if step.kind == "mask" else 0)
        larger *= _ALL_REDUCE if step.kind == "all_reduce" else 1
        return price(larger, step.mesh, self.allowed_for(step))

    def _steps(self, spread: Spread) -> Iterator[Step]:
        for axis in self.context.grid.axes:
            if axis not in spread.used:
                for cut, to in self._cuts(spread, (axis,)):
                    yield Step("slice", (axis,), to, cut)  # C-Slice
                if summable(self.type):
                    pending = tuple(sorted((*spread.partial, axis)))
                    yield Step("mask", (axis,), Spread(spread.splits, pending))  # C-Mask
        for count in range(1, len(spread.partial) + 1):
            for mesh in combinations(spread.partial, count):
                rest = Spread(spread.splits, tuple(axis for axis in spread.partial if axis not in mesh))
                yield Step("all_reduce", mesh, rest)  # C-AllReduce
                for ordered in permutations(mesh):
                    for cut, to in self._cuts(rest, ordered):
                        yield Step("reduce_scatter", ordered, to, cut)  # C-ReduceScatter
        for joined, axes in enumerate(spread.splits):
            for kept in range(len(axes)):
                mesh, rest = axes[kept:], spread.cut(joined, axes[:kept])
                yield Step("all_gather", mesh, rest, None, joined)  # C-AllGather
                for cut, to in self._cuts(rest, mesh):
                    if cut != joined:
                        yield Step("all_to_all", mesh, to, cut, joined)  # C-AllToAll

    def _cuts(self, spread: Spread, mesh: Axes) -> Iterator[tuple[int, Spread]]:
        for axis, (extent, axes) in enumerate(zip(self.type.dims, spread.splits, strict=True)):
            if self.context.even(extent, axes + mesh):
                yield axis, spread.cut(axis, axes + mesh)
