"""A place where the planner has a choice, and the layouts that each choice gives the tensors there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from kina_shard.context import Context
from kina_shard.layouts import Allowed, Axes, Spread, summable
from kina_shard.routes import forbids, price
from kina_shard.rules import Notation
from kina_smt import Dim
from kina_types.core import ops
from kina_types.core.types import TensorType

# What each mesh axis does: cuts a label (0 and up), nothing, or keeps linear set n partial (LINEAR - n).
Choice: TypeAlias = tuple[int, ...]
UNUSED, LINEAR = -1, -2

# Work that a split would have shared, in bytes of communication for each multiply-add or element. A product
# is worth any usual collective; a chain of elementwise work must be long to be; a view only settles ties.
PRODUCT, ELEMENT, VIEW = 2.0, 1 / 64, 1e-4
# What a byte counts for in a tie between splits, and in one over putting off a sum.
_NUDGE, _PENDING = 1e-5, 1e-4
# What was split to save memory is not kept whole through a loop to save a gather and a scatter on each pass.
_UNSPLIT = 4.0
# An inexact operation on a partial sum costs more than to finish the sum first, if anything may do that.
_INEXACT = 4.0


VIEWS = ops.Broadcast | ops.Reshape | ops.Transpose | ops.Slice | ops.Windows | ops.Iota | ops.Pick


def work_of(
    op: ops.Op, operands: Sequence[TensorType], results: Sequence[TensorType], context: Context
) -> float:
    if isinstance(op, ops.Contract):
        extents = dict(zip((*op.left, *op.right), (*operands[0].dims, *operands[1].dims), strict=True))
        return PRODUCT * context.count(*extents.values())
    if isinstance(op, VIEWS | ops.Refinement):
        return VIEW * context.count(*results[0].dims)
    touched = results if isinstance(op, ops.Gather) else (*operands, *results)
    largest = max(context.count(*type_.dims) for type_ in touched)
    return largest * (PRODUCT * 64 if isinstance(op, ops.Grouped) else ELEMENT)


class Orders:
    """The order of several mesh axes on one label: as the annotations have it, or as the mesh does."""

    def __init__(self) -> None:
        self._written: dict[tuple[Dim | None, Axes], Axes] = {}

    def learn(self, type_: TensorType, spread: Spread) -> None:
        for extent, axes in zip(type_.dims, spread.splits, strict=True):
            for key in (extent, None):
                self._written.setdefault((key, tuple(sorted(axes))), axes)

    def of(self, extent: Dim, axes: Axes) -> Axes:
        return self._written.get((extent, axes)) or self._written.get((None, axes), axes)


@dataclass(eq=False)
class Site:
    """Statements that are alike share one. Its slots are the operands and then the results.

    `work` is the cost of running it unsplit. `inexact` has the operands that L-Exact does not let be partial,
    and `resident` says that its results stay in memory. A site with a `fixed` layout has one slot and no
    choice. It is asked to be split on the mesh axes in `stays`.
    """

    notation: Notation
    types: tuple[TensorType, ...]
    context: Context
    orders: Orders
    allowed: Allowed = None
    work: float = 0.0
    inexact: tuple[int, ...] = ()
    resident: bool = False
    fixed: Spread | None = None
    stays: Axes = ()
    _spreads: dict[Choice, tuple[Spread, ...] | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.slots = (*self.notation.operands, *self.notation.results)
        self.first_result = len(self.notation.operands)
        self.extents: dict[int, Dim] = {}
        for labels, type_ in zip(self.slots, self.types, strict=True):
            for label, extent in zip(labels, type_.dims, strict=True):
                if label is not None:
                    self.extents.setdefault(label, extent)
        axes = self.context.grid.axes
        if self.fixed is not None:
            self.options = [[0 if axis in self.fixed.used else UNUSED] for axis in axes]
            self.may_be_partial = bool(self.fixed.partial)
            return
        every = (UNUSED, *sorted(self.extents), *(LINEAR - n for n in range(len(self.notation.linear))))
        self.options, self.may_be_partial = [[] for _ in axes], False
        for axis in axes:
            for option in every:
                if (
                    spreads := self.spreads(tuple(option if axis == each else UNUSED for each in axes))
                ) is not None:
                    self.options[axis].append(option)
                    self.may_be_partial |= any(spread.partial for spread in spreads[self.first_result :])

    def spreads(self, choice: Choice) -> tuple[Spread, ...] | None:
        """The layout in each slot, or None if the rule does not allow this choice."""
        if choice not in self._spreads:
            self._spreads[choice] = self._derive(choice)
        return self._spreads[choice]

    def cuts(self, choice: Choice) -> dict[int, Axes]:
        """The mesh axes on each label that has any."""
        return {
            label: self.orders.of(
                self.extents[label], tuple(a for a, each in enumerate(choice) if each == label)
            )
            for label in choice
            if label >= 0
        }

    def settling(self, choice: Choice) -> tuple[ops.Exchange, Axes] | None:
        """The collective that the operation itself runs, if any."""
        kinds = dict(self.notation.settled)
        axes = tuple(axis for axis, label in enumerate(choice) if label in kinds)
        return (kinds[choice[axes[0]]], axes) if axes else None

    def _risked(self, option: int) -> list[int]:
        """The operands that are partial under an option, against L-Exact."""
        partial = self.notation.linear[LINEAR - option] if option <= LINEAR else ()
        return [slot for slot in partial if slot in self.inexact]

    def _derive(self, choice: Choice) -> tuple[Spread, ...] | None:
        """L-Cut, L-Linear and L-Unused, each on its own mesh axes."""
        if self.fixed is not None:
            # The axes that are not yet decided are left out.
            def decided(axes: Axes) -> Axes:
                return tuple(axis for axis in axes if choice[axis] != UNUSED)

            return (Spread(tuple(map(decided, self.fixed.splits)), decided(self.fixed.partial)),)
        if any(self._risked(option) and not forbids(self.allowed, (a,)) for a, option in enumerate(choice)):
            return None
        notation, cuts, spreads = self.notation, self.cuts(choice), []
        settled = dict(notation.settled)
        for slot, (labels, type_) in enumerate(zip(self.slots, self.types, strict=True)):
            adds = slot >= self.first_result or slot in notation.addends
            partial = tuple(
                axis
                for axis, option in enumerate(choice)
                if (option >= 0 and adds and option not in labels and option not in settled)
                or (
                    option <= LINEAR
                    and (slot >= self.first_result or slot in notation.linear[LINEAR - option])
                )
            )
            spread = Spread(tuple(() if label is None else cuts.get(label, ()) for label in labels), partial)
            if (partial and not summable(type_)) or not self.context.fits(type_, spread):
                return None
            spreads.append(spread)
        return tuple(spreads)

    def cost(self, choice: Choice, asked: Sequence[frozenset[int]], rent: float) -> float:
        """Of running it once. `asked` has, for each mesh axis, the labels that should be split."""
        spreads, context = self.spreads(choice), self.context
        assert spreads is not None
        if self.fixed is not None or not self.types:
            return 0.0
        cutting = [axis for axis, option in enumerate(choice) if option >= 0]
        cost = self.work / context.devices(axis for axis in cutting if asked[axis])
        slot = min(self.first_result, len(spreads) - 1)
        held = context.bytes(self.types[slot]) / context.blocks(spreads[slot])
        if self.work:
            cost += _PENDING * held * sum(option <= LINEAR for option in choice)
        cost += _INEXACT * sum(context.bytes(self.types[n]) for each in choice for n in self._risked(each))
        cost += _UNSPLIT * held * sum(choice[axis] < 0 for axis in self.stays)
        if settling := self.settling(choice):
            cost += price(held, settling[1], self.allowed)
        return cost + (rent * held if self.resident else 0.0)

    def nudge(self, choice: Choice, near: Sequence[frozenset[int]]) -> float:
        """Settles ties: for the splits that are `near` an annotation, and against all others."""
        if not self.work:
            return 0.0
        cutting = [axis for axis, option in enumerate(choice) if option >= 0]
        wanted = [axis for axis in cutting if choice[axis] in near[axis]]
        size = self.context.bytes(self.types[min(self.first_result, len(self.types) - 1)])
        return _NUDGE * size * (1 / self.context.devices(wanted) + len(cutting) - len(wanted))
