"""Asks Z3 about symbols.

Z3 is quick and predictable only on linear arithmetic. So for a proof each product becomes an unknown of its
own, with lemmas that hold of all products, and only the symbols near the goal are described.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import combinations
from math import inf, isfinite

from kina_hw.bounds.symbols import Path, Symbol, Symbols, name_of
from kina_smt import And, Compare, Dim, Discharged, Fact, Not, Or, Refuted
from kina_smt.z3_bridge import Z3Bridge

# Z3 counts its work in these units, so that load does not change a verdict. The clock is a last resort.
_LINEAR_WORK, _EXACT_WORK, _SECONDS = 300_000, 600_000, 10
# A counterexample is sought among small sizes first.
_CEILINGS = (3, 24, 150, 1200, None)


class Oracle:
    def __init__(self, symbols: Symbols) -> None:
        self._symbols, self._z3 = symbols, Z3Bridge()
        self._answers: dict[str, bool] = {}

    def proves(self, goal: Fact, path: Path, depth: float = inf, linear: bool = True) -> bool:
        facts, names = [node.fact for node in path], goal.variables
        seeds = names.union(*[x.variables for x in facts if depth == inf or x.variables & names])
        near = self._symbols.cone(seeds, depth)
        known = {symbol.name for symbol in near}.union(*[symbol.parts for symbol in near])
        facts = [fact for fact in facts if fact.variables <= known]
        limits = {
            x.right.offset for x in facts if isinstance(x, Compare) and x.op == "<=" and x.right.constant
        }
        text = _Script(self._symbols, linear, sorted(limits)).text([Not(goal), *facts], near)
        if text not in self._answers:  # Names are given in order of use, so that like questions are equal.
            outcome = self._z3.solve(text, _LINEAR_WORK if linear else _EXACT_WORK, _SECONDS)
            self._answers[text] = isinstance(outcome, Discharged)
        return self._answers[text]

    def counterexample(self, goal: Fact, path: Path, shown: Sequence[Dim]) -> list[int] | None:
        """The values of `shown` in a run that breaks the goal, as far as exact symbols tell."""
        facts = [Not(goal), *(node.fact for node in path)]
        near = self._symbols.cone(frozenset().union(*[x.variables for x in (*facts, *shown)]))
        sizes = [symbol.value for symbol in near if symbol.exact and symbol.most == inf and not symbol.facts]
        for ceiling in _CEILINGS:
            small = [Compare("<=", size, Dim.of(ceiling)) for size in sizes if ceiling]
            script = _Script(self._symbols, linear=False)
            asked = "".join(
                f"(declare-const v{n} Int)(assert (= v{n} {script.term(x)}))" for n, x in enumerate(shown)
            )
            names = [f"v{n}" for n in range(len(shown))]
            text = script.text([*facts, *small], near)
            if isinstance(found := self._z3.solve(text + asked, _EXACT_WORK, _SECONDS, names), Refuted):
                return list(found.counterexample.values())
        return None


def _number(value: float) -> str:
    return str(int(value)) if value >= 0 else f"(- {-int(value)})"


class _Script:
    def __init__(self, symbols: Symbols, linear: bool, limits: Sequence[int] = ()) -> None:
        """`limits` are constants that a factor may well be at most."""
        self._symbols, self._linear, self._limits = symbols, linear, limits
        self._unknowns: dict[tuple[str, ...], str] = {}
        self._lemmas: list[str] = []

    def text(self, facts: Iterable[Fact], described: Iterable[Symbol]) -> str:
        claims = [self._fact(fact) for fact in (*facts, *(x for each in described for x in each.facts))]
        self._compare_products()
        declared = "".join(f"(declare-const {name} Int)" for name in self._unknowns.values())
        return f"{declared}(assert (and {' '.join((*claims, *self._lemmas))}))"

    def _fact(self, fact: Fact) -> str:
        match fact:
            case Compare(op, left, right):
                word = {"==": "=", "!=": "distinct"}.get(op, op)
                return f"({word} {self.term(left)} {self.term(right)})"
            case And(parts):
                return f"(and true {' '.join(map(self._fact, parts))})"
            case Or(parts):
                return f"(or false {' '.join(map(self._fact, parts))})"
            case Not(inner):
                return f"(not {self._fact(inner)})"

    def term(self, value: Dim) -> str:
        terms = (
            f"(* {_number(scale)} {self._product(tuple(map(name_of, factors)))})"
            if factors
            else _number(scale)
            for factors, scale in value.terms
        )
        return f"(+ 0 {' '.join(terms)})"

    def _product(self, factors: tuple[str, ...]) -> str:
        if factors[1:] and not self._linear:
            return f"(* {' '.join(self._product((factor,)) for factor in factors)})"
        if factors not in self._unknowns:
            whole = self._unknowns[factors] = f"x{len(self._unknowns)}"
            for op, bound in zip((">=", "<="), self._interval(factors), strict=True):
                if isfinite(bound):
                    self._lemmas.append(f"({op} {whole} {_number(bound)})")
            if factors[1:]:
                place = factors.index(self._symbols.latest_first(factors)[0].name)
                self._describe(whole, factors[place : place + 1], factors[:place] + factors[place + 1 :])
        return self._unknowns[factors]

    def _interval(self, factors: tuple[str, ...]) -> tuple[float, float]:
        value = Dim.var(factors[0])
        for factor in factors[1:]:
            value *= Dim.var(factor)
        return self._symbols.interval(value)

    def _describe(self, whole: str, first: tuple[str, ...], second: tuple[str, ...]) -> None:
        for own, other in ((first, second), (second, first)):
            x, y, (least, most) = self._product(own), self._product(other), self._interval(own)
            self._lemmas += [
                f"(=> (= {x} 0) (= {whole} 0))",
                f"(=> (= {x} 1) (= {whole} {y}))",
                f"(=> (and (>= {x} 1) (>= {y} 0)) (>= {whole} {y}))",
                f"(=> (and (>= {x} 0) (<= {y} 0)) (<= {whole} 0))",
            ]
            for op, bound in ((">=", least), *(("<=", limit) for limit in (most, *self._limits))):
                if 1 < bound < inf:
                    premise = f"(and (>= {y} 0) ({op} {x} {int(bound)}))"
                    self._lemmas.append(f"(=> {premise} ({op} {whole} (* {int(bound)} {y})))")

    def _compare_products(self) -> None:
        """Multiplying by a natural number keeps the order of two others."""
        pairs = [factors for factors in self._unknowns if len(factors) == 2]
        for first, second in combinations(pairs, 2):
            for shared in sorted(set(first) & set(second)):
                factor = self._unknowns[shared,]
                sides = [(self._unknowns[p[p[0] == shared],], self._unknowns[p]) for p in (first, second)]
                for (a, times_a), (b, times_b) in (sides, sides[::-1]):
                    self._lemmas += [
                        f"(=> (and (>= {factor} 0) (>= {a} {b})) (>= {times_a} {times_b}))",
                        f"(=> (and (>= {factor} 0) (> {a} {b})) (>= {times_a} (+ {times_b} {factor})))",
                    ]
