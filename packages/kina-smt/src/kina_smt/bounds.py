"""Showing that a polynomial is never negative, from others that are known not to be.

The search rewrites the goal to stronger ones until every term is plainly not negative. Its usual step
cancels a doubtful term by subtracting a known bound times a monomial: from `i < H` and `j < E`,
`H * E - i * E - j - 1` becomes `E - j - 1`, and then 0.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from math import gcd

from kina_smt.dims import Atom, Dim, Monomial, Quotient, Term, TooComplexError, without

_MAX_STEPS = 48


class Fuel:
    """A deterministic limit on the work done for one question."""

    def __init__(self, amount: int) -> None:
        self.left = amount

    def spend(self, amount: int) -> None:
        self.left -= amount
        if self.left < 0:
            raise TooComplexError


def tighten(bound: Dim) -> Dim:
    """The same claim `bound >= 0` over the integers, with the coefficients' common factor divided out."""
    common = gcd(*[coefficient for monomial, coefficient in bound.terms if monomial])
    return bound if common <= 1 else Dim(tuple([(m, c // common) for m, c in bound.terms if c // common]))


@dataclass(frozen=True, slots=True)
class Bounds:
    """What is known: `known` dimensions and `naturals` are >= 0, and `quotients` have divisors >= 1.

    `samples` are values that agree with all of it. A goal that is negative at one is not pursued.
    """

    known: Sequence[Dim]
    naturals: frozenset[Atom]
    quotients: frozenset[Atom]
    samples: Callable[[], Sequence[Mapping[str, int]]]
    fuel: Fuel

    def imply(self, goal: Dim) -> bool:
        goal = tighten(goal)
        if goal in self.known or not self._doubtful(goal):
            return True
        if not self._plausible(goal):
            return False
        max_degree = max(map(_degree, (goal, *self.known))) + (len(self.samples()) > 0)
        seen = {goal}
        queue = [(0, 0, goal)]
        for _ in range(_MAX_STEPS):
            if not queue:
                break
            for stronger in map(tighten, self._strengthenings(heappop(queue)[2])):
                self.fuel.spend(stronger.size + 8)
                doubtful = self._doubtful(stronger)
                if not doubtful or stronger in self.known:
                    return True
                if stronger not in seen and _degree(stronger) <= max_degree and self._plausible(stronger):
                    heappush(queue, (2 * len(doubtful) + stronger.size, len(seen), stronger))
                seen.add(stronger)
        return False

    def _plausible(self, goal: Dim) -> bool:
        return all(goal.evaluate(sample) >= 0 for sample in self.samples())

    def _natural(self, monomial: Monomial) -> bool:
        return all(atom.natural or atom in self.naturals for atom in monomial)

    def _doubtful(self, goal: Dim) -> list[Term]:
        return [term for term in goal.terms if term[1] < 0 or not self._natural(term[0])]

    def _strengthenings(self, goal: Dim) -> Iterator[Dim]:
        # Every doubtful term must go in the end, so it is enough to work on one of them.
        monomial, coefficient = self._doubtful(goal)[0]
        for bound in self.known:
            self.fuel.spend(len(bound.terms))
            for factors, scale in bound.terms:
                cofactor = without(monomial, factors) if (scale < 0) == (coefficient < 0) else None
                if cofactor is not None and self._natural(cofactor):
                    common = gcd(scale, coefficient)
                    multiple = Dim(((cofactor, abs(coefficient) // common),)) * bound
                    yield _scaled(goal, Dim.of(abs(scale) // common)) - multiple
        # A quotient's bounds speak of it times its divisor.
        for factors, _ in goal.terms:
            match factors:
                case (Quotient(_, divisor) as atom,) if atom in self.quotients and divisor.constant is None:
                    yield _scaled(goal, divisor)


def _scaled(goal: Dim, positive: Dim) -> Dim:
    """Over the integers, this is >= 0 exactly where the goal is."""
    return (goal + 1) * positive - 1


def _degree(dim: Dim) -> int:
    return len(dim.terms[0][0]) if dim.terms else 0
