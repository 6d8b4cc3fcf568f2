"""Finding values that satisfy facts by trying them.

Finding nothing proves nothing, except where `least` says that it was exhaustive. Effort is counted in
symbols evaluated, so a result never depends on the clock.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from random import Random
from typing import TypeAlias

from kina_smt.dims import operations
from kina_smt.facts import Fact, comparisons, sides

Point: TypeAlias = dict[str, int]

_SMALL_VALUES = (1, 2, 0, 3, 4, 5, 6, 7, 8, 9, 12, 16)
# Divisible by every likely divisor, so that the slope of a quotient over this distance is exact.
_STRIDE = 720720 * 256
_MAX_PRODUCT_BITS = 50_000


class _OutOfEffortError(Exception):
    pass


class Search:
    """Backtracking over the variables, testing each fact as soon as its last variable has a value."""

    def __init__(self, facts: Sequence[Fact]) -> None:
        self._names: list[str] = []
        self._tests: list[list[Fact]] = []
        self._possible = all(fact.evaluate({}) for fact in facts if not fact.variables)
        waiting = [(fact, set(fact.variables)) for fact in facts if fact.variables]
        while waiting:
            _, name = min((len(unknown), min(unknown)) for _, unknown in waiting)
            for _, unknown in waiting:
                unknown.discard(name)
            self._names.append(name)
            self._tests.append([fact for fact, unknown in waiting if not unknown])
            waiting = [(fact, unknown) for fact, unknown in waiting if unknown]
        self._costs = [1 + sum(side.size for side in sides(tests)) for tests in self._tests]
        self._max_bits = _MAX_PRODUCT_BITS // max(self._costs, default=1)
        self._facts = facts
        self._effort = 0

    def sample(self, seed: int, effort: int) -> Point | None:
        """Some solution. Seed 0 leans to the least one; the others are scattered."""
        random = Random(seed)

        def values(level: int, point: Point) -> Iterable[int]:
            small = random.sample(_SMALL_VALUES, 4) if seed else (0, 1, 2)
            yield from small[:2]
            yield from self._boundaries(level, point)
            yield from small[2:]

        return self._first(values, effort)

    def solution(self, effort: int) -> Point | None:
        """Some solution, from ever wider choices of small values, boundaries and the facts' constants."""
        dims = sides(self._facts)
        dims += [side for atom in operations(dims) for side in (atom.left, atom.right)]
        constants = sorted({abs(c) + step for dim in dims for _, c in dim.terms for step in (0, 1)})
        for choices in (_SMALL_VALUES[:3], _SMALL_VALUES[:5], (*_SMALL_VALUES, *constants)):

            def values(level: int, point: Point, choices: Sequence[int] = choices) -> Iterable[int]:
                return dict.fromkeys([*choices, *self._boundaries(level, point)])

            found = self._first(values, effort // 3)
            if found is not None:
                return found
        return None

    def least(self, known: Point, floors: Mapping[str, int], effort: int) -> tuple[Point, bool]:
        """The solution of least sum above the floors, starting from a known one; and whether it is sure."""
        best = known
        lows = [floors[name] for name in self._names]

        def values(level: int, point: Point) -> Iterable[int]:
            others = sum(point[name] for name in self._names[:level]) + sum(lows[level + 1 :])
            value = lows[level]
            while others + value < min(ceiling, sum(best.values())):
                yield value
                value += 1

        # Raising the ceiling by steps keeps a large first solution from hiding a small one.
        ceiling = sum(lows)
        self._effort = effort
        try:
            while ceiling < sum(best.values()):
                ceiling += 1 + ceiling - sum(lows)
                while (found := self._extend(values)) is not None:
                    best = found
        except _OutOfEffortError:
            return best, False
        return best, True

    def _first(self, values: Callable[[int, Point], Iterable[int]], effort: int) -> Point | None:
        self._effort = effort
        try:
            return self._extend(values)
        except _OutOfEffortError:
            return None

    def _extend(self, values: Callable[[int, Point], Iterable[int]]) -> Point | None:
        point: Point = {}
        if not self._names or not self._possible:
            return point if self._possible else None
        pending = [iter(values(0, point))]
        while pending:
            level = len(pending) - 1
            value = next(pending[level], None)
            if value is None:
                pending.pop()
                continue
            self._effort -= self._costs[level]
            if self._effort < 0 or value.bit_length() > self._max_bits:
                raise _OutOfEffortError
            point[self._names[level]] = value
            if all(fact.evaluate(point) for fact in self._tests[level]):
                if len(pending) == len(self._names):
                    return point
                pending.append(iter(values(level + 1, point)))
        return None

    def _boundaries(self, level: int, point: Point) -> list[int]:
        """Values near which a comparison flips, were it linear in this level's variable; and divisors."""
        name = self._names[level]
        near, far = {**point, name: 0}, {**point, name: _STRIDE}
        self._effort -= 2 * self._costs[level]
        found = []
        for each in [each for fact in self._tests[level] for each in comparisons(fact)]:
            start, end = (each.left.evaluate(at) - each.right.evaluate(at) for at in (near, far))
            if start != end:
                root = start * _STRIDE // (start - end)
                found += [root, root + 1, root - 1]
            for atom in operations((each.left, each.right)):
                left, right = atom.left.evaluate(near), atom.right.evaluate(near)
                found += [right, 2 * right, left]
        return [value for value in dict.fromkeys(found) if value >= 0]
