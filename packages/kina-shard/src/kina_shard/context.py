"""What is known of sizes at one place: which splits are even, and what sizes to expect."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import prod

from kina_shard.layouts import Axes, Grid, Spread
from kina_smt import Compare, Dim, Fact, Solver
from kina_smt.dims import long_division
from kina_types.core.types import TensorType

# What costs assume of a dimension, and of a mesh axis, whose size the caller has not given.
NOMINAL_EXTENT, NOMINAL_AXIS = 256, 4


class Expected(dict[str, int]):
    """Sizes for comparing costs. No plan is wrong for having been chosen at other sizes than it runs at."""

    def __missing__(self, name: str) -> int:
        return NOMINAL_EXTENT


def divides(devices: Dim, extent: Dim) -> Fact:
    return Compare("==", extent % devices, Dim.of(0))


class Context:
    """The facts at a place. A split also counts as even if it is so at the `assumed` sizes."""

    def __init__(
        self,
        grid: Grid,
        solver: Solver,
        facts: tuple[Fact, ...],
        expected: Expected,
        assumed: Mapping[str, int] | None = None,
    ) -> None:
        self.grid, self.solver, self.facts, self.expected, self.assumed = (
            grid,
            solver,
            facts,
            expected,
            assumed,
        )
        # A plan for an axis of one device is the plan for two, where it would otherwise be arbitrary.
        self._devices = [max(2, expected.get(str(dim), NOMINAL_AXIS)) for dim in grid.dims]
        self._first = facts
        self._even: dict[tuple[Dim, Axes], bool] = {}
        self._local: dict[tuple[TensorType, tuple[Axes, ...]], TensorType] = {}
        self._blocks: dict[tuple[Dim, Axes], Dim] = {}

    def given(self, facts: Iterable[Fact]) -> Context:
        added = tuple(fact for fact in facts if fact not in self.facts)
        if not added:
            return self
        inner = Context(self.grid, self.solver, self.facts + added, self.expected, self.assumed)
        inner._first = self._first
        return inner

    def equal(self, left: Dim, right: Dim) -> bool:
        return left == right or self.solver.proves(self.facts, Compare("==", left, right))

    def proves_even(self, extent: Dim, axes: Axes) -> bool:
        fact = divides(self.grid.devices(axes), extent)
        # More facts can hide a proof from the solver, so the function's own are tried alone first.
        return self.solver.evident(self._first, fact) or self.solver.proves(self.facts, fact)

    def even(self, extent: Dim, axes: Axes) -> bool:
        """L-Even."""
        if not axes:
            return True
        key = (extent, tuple(sorted(axes)))
        if key not in self._even:
            fact, sizes = divides(self.grid.devices(axes), extent), self.assumed
            observed = (
                sizes is not None
                and extent.constant != 1
                and fact.variables <= sizes.keys()
                and self.grid.devices(axes).evaluate(sizes) > 1
                and fact.evaluate(sizes)
            )
            self._even[key] = observed or self.proves_even(extent, axes)
        return self._even[key]

    def fits(self, type_: TensorType, spread: Spread) -> bool:
        return all(map(self.even, type_.dims, spread.splits))

    def block(self, extent: Dim, axes: Axes) -> Dim:
        """The extent of one block. It stays a product if it can, which keeps its reshapes plain."""
        if not axes:
            return extent
        if (extent, axes) not in self._blocks:
            devices = self.grid.devices(axes)
            block = extent // devices
            if extent.atom is None and long_division(extent, devices)[1].terms:
                for factor in map(Dim.of_atom, extent.atoms):
                    others, rest = long_division(extent, factor)
                    if not rest.terms and self.proves_even(factor, axes):
                        block = others * (factor // devices)
                        break
            self._blocks[extent, axes] = block
        return self._blocks[extent, axes]

    def local(self, type_: TensorType, spread: Spread) -> TensorType:
        """The type of what one device holds."""
        if not any(spread.splits):
            return type_
        key = (type_, spread.splits)
        local = self._local.get(key)
        if local is None:
            local = TensorType(type_.element, tuple(map(self.block, type_.dims, spread.splits)))
            self._local[key] = local
        return local

    # Expected sizes.

    def count(self, *extents: Dim) -> float:
        return float(prod(max(1, extent.evaluate(self.expected)) for extent in extents))

    def devices(self, axes: Iterable[int]) -> int:
        return prod([self._devices[axis] for axis in axes])

    def bytes(self, type_: TensorType) -> float:
        return self.count(*type_.dims) * type_.dtype.bytes

    def blocks(self, spread: Spread) -> int:
        """Into how many parts a layout cuts a tensor."""
        return self.devices(sum(spread.splits, ()))
