"""Proves that a polynomial is natural at a place in the code.

An offset such as `i * N + j` is beyond what Z3 decides reliably. Each rule here takes a goal to simpler ones
that imply it, until intervals settle them or they are linear enough for Z3. A rule that finds no proof says
nothing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from math import gcd, inf

from kina_hw.bounds.oracle import Oracle
from kina_hw.bounds.samples import Samples
from kina_hw.bounds.symbols import ONE, ZERO, Path, Symbol, Symbols, at_most, name_of, split
from kina_smt import Dim, Not

# How many steps from the goal Z3 is told of definitions, before it is told everything.
_DEPTHS = (2, 5)
_STEPS_PER_GOAL = 400
_CLIMB = 14


class Prover:
    def __init__(self, symbols: Symbols) -> None:
        self.symbols, self.oracle = symbols, Oracle(symbols)
        self.samples = Samples(symbols)
        self._steps = 0

    def proves(self, goal: Dim, path: Path) -> bool:
        """Whether `goal >= 0`."""
        self._steps = _STEPS_PER_GOAL
        return self._by("all", goal, path, self._thoroughly)

    def readily(self, goal: Dim, path: Path) -> bool:
        """As `proves`, for a goal that may well be false."""
        self._steps = _STEPS_PER_GOAL
        return self._flat(goal, path)

    def locally(self, goal: Dim, path: Path) -> bool:
        """As `readily`, from the nearest definitions alone."""
        self._steps = _STEPS_PER_GOAL
        return self._near(goal, path)

    def _by(self, rule: str, goal: Dim, path: Path, attempt: Callable[[Dim, Path], bool]) -> bool:
        least, most = self.symbols.interval(goal)
        if least >= 0:
            return True
        varying = goal - goal.offset
        if any(node.proved.get(varying, inf) <= goal.offset for node in path):
            return True
        if (most < 0 and rule != "all") or (rule, goal) in path.failed or self._steps <= 0:
            return False
        if self.samples.breaking(goal, path) is not None:
            return False
        self._steps -= 1
        if attempt(goal, path):
            path.proved[varying] = goal.offset
            return True
        if self._steps > 0:
            path.failed.add((rule, goal))
        return False

    def _thoroughly(self, goal: Dim, path: Path) -> bool:
        # An offset into a tensor has a stride, which is a product with an index. One into scratch has none.
        curved = (atom for monomial, _ in goal.terms if monomial[1:] for atom in monomial)
        strided = any(self.symbols[name_of(atom)].extents for atom in curved)
        rules = (self._offset,) if strided else (self._near, self._by_extents, self._flat, self._polynomial)
        if any(rule(goal, path) for rule in rules):
            return True
        self._steps = _STEPS_PER_GOAL
        fact = at_most(0, goal)
        return (
            self.oracle.proves(fact, path)
            or self._climb(goal, path, _CLIMB, self._polynomial)
            or self.oracle.proves(fact, path, linear=False)
        )

    # Goals that are linear but for their constant part, such as that an index is below its extent.

    def _flat(self, goal: Dim, path: Path) -> bool:
        def attempt(goal: Dim, path: Path) -> bool:
            return (
                self._climb(goal, path, _CLIMB, None)
                or self._near(goal, path)
                or self._climb(goal, path, _CLIMB, self._near)
                or self.oracle.proves(at_most(0, goal), path)
            )

        return self._by("flat", goal, path, attempt)

    def _near(self, goal: Dim, path: Path) -> bool:
        def attempt(goal: Dim, path: Path) -> bool:
            return any(self.oracle.proves(at_most(0, goal), path, depth) for depth in _DEPTHS)

        return self._by("near", goal, path, attempt)

    def _climb(self, goal: Dim, path: Path, fuel: int, finish: Callable[[Dim, Path], bool] | None) -> bool:
        """Replaces the latest symbol that lowers the goal by what it is known to be at most.

        A quotient is multiplied out, after which `finish` may try: `n // d <= u` if `n < (u + 1) * d`.
        """
        least, most = self.symbols.interval(goal)
        if least >= 0 or most < 0 or not fuel:
            return least >= 0
        lowering = [name_of(monomial[0]) for monomial, c in goal.terms if len(monomial) == 1 and c < 0]
        for symbol in self.symbols.latest_first(lowering)[:1]:
            factor, rest = split(goal, symbol.name)
            if factor.constant is None:
                return False
            if symbol.quotient and self._is_plain(symbol, path):
                left, right = symbol.quotient
                limit = self.symbols.quotient(rest, -factor)
                whole = self._unclamped((limit + 1) * right - 1 - left, right, path)
                return self._climb(whole, path, fuel - 1, finish) or bool(finish and finish(whole, path))
            for bound in (*symbol.uppers, *filter(None, [symbol.equals])):
                if self._climb(rest + factor * bound, path, fuel - 1, finish):
                    return True
                if finish and symbol.equals and _is_curved(bound) and finish(rest + factor * bound, path):
                    return True
            if symbol.choice and not symbol.uppers:
                condition, chosen, other = symbol.choice
                cases = ((condition, chosen), (Not(condition), other))
                return all(
                    self._climb(rest + factor * x, path, fuel - 1, finish)
                    or bool(finish and self._near(rest + factor * x, path.given(when)))
                    for when, x in cases
                )
        return False

    def _is_plain(self, symbol: Symbol, path: Path) -> bool:
        """Whether a quotient is that of a natural number by a positive one."""
        assert symbol.quotient
        left, right = symbol.quotient
        return symbol.is_plain or all(self._anywhere(goal, path) for goal in (right - 1, left))

    def _anywhere(self, goal: Dim, path: Path) -> bool:
        return self._near(goal, path) or self._by(
            "far", goal, path, lambda goal, path: self.oracle.proves(at_most(0, goal), path)
        )

    def _unclamped(self, goal: Dim, divisor: Dim, path: Path) -> Dim:
        """The goal with `n` for each `max(n, 1)`, by which code divides in case there is nothing to do."""
        for symbol in self.symbols.latest_first(divisor.variables):
            if len(symbol.lowers) == 2 and ONE in symbol.lowers:
                (size,) = set(symbol.lowers) - {ONE}
                if self._is_positive(size, path):
                    goal = goal.substitute({symbol.name: size})
        return goal

    def _is_positive(self, size: Dim, path: Path) -> bool:
        """The proof is kept as near the root as it holds, where the most goals can share it."""
        if not self._anywhere(size - 1, path):
            return False
        latest = max((self.symbols[name].number for name in size.variables), default=0)
        while path.parent and path.fact.variables and self._is_after(path, latest):
            if not self._anywhere(size - 1, path := path.parent):
                break
        return True

    def _is_after(self, path: Path, number: int) -> bool:
        return any(self.symbols[name].number > number for name in path.fact.variables)

    # Offsets.

    def _by_extents(self, goal: Dim, path: Path) -> bool:
        """Gives each index that has a hint its worst value, once it is shown to be within that extent."""
        hinted = [symbol for symbol in self.symbols.latest_first(goal.variables) if symbol.extents]
        if not hinted:
            return False
        symbol = hinted[0]
        factor, rest = split(goal, symbol.name)
        if symbol.name in factor.variables:
            return False
        lanes = [x for x in map(self.symbols.__getitem__, goal.variables) if x.is_lane]
        own = next((x.value for x in lanes if split(goal, x.name)[0] == factor), ZERO)
        if self._sign(factor, path) > 0:
            bounds = [ZERO]
        elif self._sign(factor, path) < 0:
            shifts = [(extent, Dim.of(count)) for extent, count in symbol.extents if own == ZERO]
            shifts += [(extent, own + 1) for extent, _ in symbol.extents]
            bounds = list(dict.fromkeys(extent - shift for extent, shift in shifts))
        else:
            return False
        for bound in bounds:
            if self._flat((symbol.value - bound) * self._sign(factor, path), path):
                worst = rest + factor * bound
                if self._by("offset", worst, path, self._offset):
                    return True
        return False

    def _offset(self, goal: Dim, path: Path) -> bool:
        return self._by_extents(goal, path) or self._polynomial(goal, path)

    def _sign(self, value: Dim, path: Path) -> int:
        least, most = self.symbols.interval(value)
        if least >= 0 or most <= 0:
            return 1 if least >= 0 else -1
        first = 1 if value.terms[0][1] > 0 else -1
        return next((sign for sign in (first, -first) if self._polynomial(value * sign, path)), 0)

    def _polynomial(self, goal: Dim, path: Path) -> bool:
        if (common := gcd(*[scale for monomial, scale in goal.terms if monomial])) > 1:
            goal = Dim.from_terms((monomial, scale // common) for monomial, scale in goal.terms)
        if self._outright(goal):
            return True
        if not _is_curved(goal):
            return self._flat(goal, path)
        latest = self.symbols.latest_first(goal.variables)[0]
        rules = (self._by_factor, self._by_bounds, self._flat)
        if latest.lowers and latest.uppers:  # A loop's counter has one worst value.
            rules = (self._by_bounds, self._by_factor, self._flat)
        return self._by("curved", goal, path, lambda goal, path: any(rule(goal, path) for rule in rules))

    def _outright(self, goal: Dim, fuel: int = 4) -> bool:
        """Whether intervals settle it, once each minimum that lowers it is replaced by one of its sides."""
        least, most = self.symbols.interval(goal)
        if least >= 0 or most < 0 or not fuel:
            return least >= 0
        for symbol in self.symbols.latest_first(goal.variables):
            if symbol.choice and symbol.uppers:
                factor, rest = split(goal, symbol.name)
                if self.symbols.interval(factor)[1] <= 0 and symbol.name not in factor.variables:
                    return any(self._outright(rest + factor * bound, fuel - 1) for bound in symbol.uppers)
        return False

    def _by_factor(self, goal: Dim, path: Path) -> bool:
        """Reads the goal as `rows * size + rest`, for the size that is in the most terms."""
        counts = Counter(name_of(x) for monomial, _ in goal.terms if monomial[1:] for x in set(monomial))
        most = max(counts.values())
        for symbol in self.symbols.latest_first(x for x in counts if counts[x] == most)[::-1][:2]:
            size, (rows, rest) = symbol.value, split(goal, symbol.name)
            if not self._near(size, path):
                continue
            ways: list[tuple[Dim, ...]] = [(rows,)] if self.symbols.interval(rest)[0] >= 0 else []
            for parts in ways or [(size + rest, rows - 1), (rest, rows), (rows + rest, rows, size - 1)]:
                if all(self.samples.breaking(part, path) is None for part in parts) and all(
                    self._polynomial(part, path) for part in parts
                ):
                    return True
        return False

    def _by_bounds(self, goal: Dim, path: Path) -> bool:
        """Replaces the latest symbol of a product by what it is made from."""
        for symbol in self.symbols.latest_first(goal.variables):
            factor, rest = split(goal, symbol.name)
            if symbol.name in factor.variables:
                continue
            if symbol.equals is not None and not symbol.uppers:
                return self._polynomial(rest + factor * symbol.equals, path)
            if symbol.lowers or symbol.uppers or symbol.is_lane:
                sign = self._sign(factor, path)
                ends = (Dim.of(int(symbol.most if sign < 0 else 0)),) if symbol.is_lane else ()
                bounds = () if not sign else ends or (symbol.lowers if sign > 0 else symbol.uppers)
                if bounds:
                    return any(self._polynomial(rest + factor * bound, path) for bound in bounds)
            if symbol.choice:
                condition, chosen, other = symbol.choice
                cases = ((condition, chosen), (Not(condition), other))
                return all(self._polynomial(rest + factor * x, path.given(when)) for when, x in cases)
            if symbol.quotient and self._sign(factor, path) < 0 and self._is_plain(symbol, path):
                left, right = symbol.quotient
                if self._polynomial(rest - left, path) and self._polynomial(right + factor, path):
                    return True  # No more than `right` of the quotient make `left`.
        return False


def _is_curved(goal: Dim) -> bool:
    return bool(goal.terms) and len(goal.terms[0][0]) > 1
