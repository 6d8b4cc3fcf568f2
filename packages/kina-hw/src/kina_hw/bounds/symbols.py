"""The integers of a symbolic run: polynomials over symbols, each of which knows how it was made.

A polynomial is a `Dim` of bare variables, used only for its ring operations, so a symbol may be negative.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from math import inf
from typing import Literal, TypeAlias

from kina_smt import FALSE, TRUE, And, Atom, Compare, Dim, Fact, Not, Or, Variable
from kina_smt.dims import long_division

ZERO, ONE = Dim.of(0), Dim.of(1)
# A plain quotient is only used where its dividend is proved natural and its divisor positive.
Rounding: TypeAlias = Literal["floor", "truncate", "plain"]


@dataclass(slots=True, eq=False)
class Symbol:
    """`facts` say all that is known of it. The other fields repeat parts of that for the prover's rules.

    `likely` and `extents` are only hints. An `exact` symbol takes every value that its facts allow, so a
    counterexample that rests only on such symbols is a real one.
    """

    number: int
    least: float = -inf
    most: float = inf
    facts: tuple[Fact, ...] = ()
    lowers: tuple[Dim, ...] = ()
    uppers: tuple[Dim, ...] = ()
    equals: Dim | None = None
    likely: Dim | None = None
    quotient: tuple[Dim, Dim] | None = None
    choice: tuple[Fact, Dim, Dim] | None = None
    extents: list[tuple[Dim, int]] = field(default_factory=list)
    exact: bool = True
    is_lane: bool = False
    is_plain: bool = False

    @property
    def name(self) -> str:
        return f"s{self.number}"

    @property
    def value(self) -> Dim:
        return Dim.var(self.name)

    @property
    def is_function(self) -> bool:
        """Whether the symbols that it was made from decide it."""
        return bool(self.quotient or self.choice) or self.equals is not None

    @property
    def parts(self) -> list[str]:
        return sorted(frozenset().union(*[fact.variables for fact in self.facts]) - {self.name})


@dataclass(slots=True, eq=False)
class Path:
    """What is known at a place in the code: a fact, and all that its parent knows.

    `proved` has, for a polynomial, the least constant whose sum with it is known to be natural.
    """

    fact: Fact = TRUE
    parent: Path | None = None
    proved: dict[Dim, int] = field(default_factory=dict)
    failed: set[Hashable] = field(default_factory=set)

    def given(self, fact: Fact) -> Path:
        return self if fact == TRUE else Path(fact, self)

    def __iter__(self) -> Iterator[Path]:
        node: Path | None = self
        while node:
            yield node
            node = node.parent


def at_most(left: Dim | int, right: Dim | int) -> Compare:
    return Compare("<=", Dim.of(left), Dim.of(right))


def below(index: Dim, extent: Dim) -> Fact:
    return And((at_most(0, index), at_most(index + 1, extent)))


def implies(premise: Fact, *conclusions: Fact) -> Fact:
    return And(conclusions) if premise == TRUE else Or((Not(premise), And(conclusions)))


def split(value: Dim, name: str) -> tuple[Dim, Dim]:
    """The `factor` and `rest` of `factor * name + rest`."""
    return long_division(value, Dim.var(name))


def name_of(atom: Atom) -> str:
    assert isinstance(atom, Variable)
    return atom.name


class Symbols:
    """Makes symbols. Equal operations on equal operands give the same one."""

    def __init__(self) -> None:
        self._all: dict[str, Symbol] = {}
        self._made: dict[Hashable, Dim] = {}

    def __getitem__(self, name: str) -> Symbol:
        return self._all[name]

    def of(self, value: Dim) -> Symbol | None:
        return None if value.variable is None else self._all[value.variable]

    def bare(self, value: Dim) -> Dim:
        """What an alias stands for."""
        while (symbol := self.of(value)) and symbol.equals is not None and not symbol.uppers:
            value = symbol.equals
        return value

    def latest_first(self, names: Iterable[str]) -> list[Symbol]:
        return sorted((self._all[name] for name in names), key=lambda symbol: -symbol.number)

    def cone(self, names: Iterable[str], depth: float = inf) -> list[Symbol]:
        """The symbols, and those that they were made from in at most `depth` steps."""
        found = dict.fromkeys(level := sorted(names))
        while level and (depth := depth - 1) >= 0:
            level = [x for name in level for x in self._all[name].parts if x not in found]
            found.update(dict.fromkeys(level := list(dict.fromkeys(level))))
        return [self._all[name] for name in found]

    def interval(self, value: Dim) -> tuple[float, float]:
        least: float = 0
        most: float = 0
        for monomial, coefficient in value.terms:
            low: float = coefficient
            high: float = coefficient
            for atom in monomial:
                symbol = self._all[name_of(atom)]
                corners = [a and b and a * b for a in (low, high) for b in (symbol.least, symbol.most)]
                low, high = min(corners), max(corners)
            least, most = least + low, most + high
        return least, most

    # Making symbols.

    def new(self, least: float = -inf, most: float = inf, exact: bool = True) -> Symbol:
        symbol = Symbol(len(self._all), least, most, exact=exact)
        self._all[symbol.name] = symbol
        return symbol

    def unknown(self) -> Dim:
        return self.new(exact=False).value

    def lane(self, count: int) -> Dim:
        """Any one lane of every vector of this width."""
        if count not in self._made:
            symbol = self.new(0, count - 1)
            symbol.is_lane, self._made[count] = True, symbol.value
        return self._made[count]

    def alias(self, value: Dim) -> Symbol:
        return self.define(self.new(), value)

    def define(self, symbol: Symbol, value: Dim) -> Symbol:
        symbol.least, symbol.most = self.interval(value)
        symbol.equals, symbol.facts, symbol.exact = value, (Compare("==", symbol.value, value),), True
        return symbol

    def counter(self, start: Dim, stop: Dim) -> Symbol:
        """Any of `start..stop`. It must only be used where that range is not empty."""
        symbol = self.new(self.interval(start)[0], self.interval(stop)[1] - 1)
        symbol.lowers, symbol.uppers = (start,), (stop - 1,)
        symbol.facts = (at_most(start, symbol.value), at_most(symbol.value, stop - 1))
        return symbol

    def compare(self, op: str, left: Dim, right: Dim) -> Fact:
        least, most = self.interval(left - right)
        ends = {Compare(op, Dim.of((x > 0) - (x < 0)), ZERO).evaluate({}) for x in (least, most)}
        if len(ends) == 1 and not least < 0 < most:
            return TRUE if ends.pop() else FALSE
        return Compare(op, left, right)

    def choose(self, condition: Fact, chosen: Dim, other: Dim) -> Dim:
        if condition == TRUE or chosen == other:
            return chosen
        if condition == FALSE:
            return other
        if (key := (condition, chosen, other)) not in self._made:
            lows, highs = zip(self.interval(chosen), self.interval(other), strict=True)
            symbol = self.new(min(lows), max(highs))
            if isinstance(condition, Compare) and {condition.left, condition.right} == {chosen, other}:
                if condition.op[0] in "<>" and (condition.op[0] == "<") == (condition.left == chosen):
                    symbol.uppers, symbol.most = (chosen, other), min(highs)
                elif condition.op[0] in "<>":
                    symbol.lowers, symbol.least = (chosen, other), max(lows)
            cases = ((condition, chosen), (Not(condition), other))
            symbol.facts = tuple(implies(when, Compare("==", symbol.value, x)) for when, x in cases)
            symbol.choice, self._made[key] = key, symbol.value
        return self._made[key]

    def minimum(self, left: Dim, right: Dim) -> Dim:
        return self.choose(self.compare(">", left, right), right, left)

    def maximum(self, left: Dim, right: Dim) -> Dim:
        return self.choose(self.compare("<", left, right), right, left)

    def quotient(self, left: Dim, right: Dim, rounding: Rounding = "floor") -> Dim:
        """Nothing is known of it unless the divisor is positive."""
        (low, high), (smallest, largest) = self.interval(left), self.interval(right)
        if low >= 0 and smallest > 0:
            rounding = "plain"
        if right.constant is not None and right.constant > 0 and rounding != "truncate":
            whole, rest = long_division(left, right)
            least, most = self.interval(rest)
            if inf > most >= least > -inf and least // right.constant == most // right.constant:
                return whole + int(least) // right.constant
        if (key := (left, right, rounding)) not in self._made:
            symbol = self.new()
            rest, positive = left - symbol.value * right, self.compare(">", right, ZERO)
            natural = self.compare(">=", left, ZERO)
            facts = [implies(natural, below(rest, right), at_most(0, symbol.value))]
            if rounding != "plain":
                negative = below(rest if rounding == "floor" else -rest, right)
                facts.append(implies(Not(natural), negative, at_most(symbol.value, 0)))
            symbol.facts = (implies(positive, *facts),)
            if smallest > 0 or rounding == "plain":
                low = max(low, 0) if rounding == "plain" else low
                symbol.least = low if low < 0 else 0 if largest == inf else low // max(largest, 1)
                symbol.most = inf if high == inf else max(high, 0) // max(smallest, 1)
            symbol.quotient, symbol.is_plain = (left, right), rounding == "plain"
            self._made[key] = symbol.value
        return self._made[key]

    def remainder(self, left: Dim, right: Dim, quotient: Dim, natural: bool) -> Dim:
        """`natural` says that the divisor is positive where it is used, and nothing rounded up."""
        value = left - quotient * right
        if self.of(value) or value.constant is not None:
            return value
        if (key := (value, natural)) not in self._made:
            symbol = self.alias(value)
            if natural:
                symbol.least, symbol.most, symbol.uppers = 0, self.interval(right)[1] - 1, (right - 1,)
            self._made[key] = symbol.value
        return self._made[key]
