"""Core's reductions as monoids on tuples of terms, so that lanes, blocks and threads all merge in one way."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from kina_hw.numerics import arithmetic, elements
from kina_hw.tile.builder import Builder
from kina_hw.tile.ir import Scalar
from kina_hw.tile.term import Term
from kina_types.core.ops import Reduction
from kina_types.core.types import DType

State: TypeAlias = tuple[Term, ...]

_COMBINE: dict[Reduction, Callable[[Term, Term], Term]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": arithmetic.maximum,
    "min": arithmetic.minimum,
    "any": operator.or_,
    "all": operator.and_,
}


@dataclass(frozen=True, slots=True)
class Monoid:
    """A state is a value, or for `argmax` and `argmin` a value and its position.

    The result is its last term.
    """

    kind: Reduction
    dtype: DType

    @property
    def has_position(self) -> bool:
        return self.kind not in _COMBINE

    def identity(self, builder: Builder, lanes: int) -> State:
        least, greatest = elements.limits(self.dtype)
        start = {"sum": 0, "any": 0, "prod": 1, "all": 1, "max": least, "argmax": least}.get(
            self.kind, greatest
        )
        value = builder.constant(start, elements.register(self.dtype), lanes)
        if not self.has_position:
            return (value,)
        # Every real element wins a tie with this position.
        return value, builder.constant(elements.limits(DType.I64)[1], Scalar.I64, lanes)

    def merge(self, first: State, second: State) -> State:
        if not self.has_position:
            return (_COMBINE[self.kind](first[0], second[0]),)
        (old, old_position), (new, new_position) = first, second
        beats, ties = new > old if self.kind == "argmax" else new < old, new.equals(old)
        if self.dtype.is_float:
            beats |= new.differs(new) & old.equals(old)
            ties |= new.differs(new) & old.differs(old)
        wins = beats | (ties & (new_position < old_position))
        return wins.select(new, old), wins.select(new_position, old_position)

    def halve(self, state: State, lanes: int) -> State:
        """Merges the halves of a state until it has this many lanes."""
        while (half := state[0].lanes // 2) >= lanes:
            low, high = (tuple(x.shuffle(range(start, start + half)) for x in state) for start in (0, half))
            state = self.merge(low, high)
        return state
