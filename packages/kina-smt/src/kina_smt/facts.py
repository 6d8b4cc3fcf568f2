"""Facts: comparisons of dimensions, joined by `and`, `or` and `not`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from kina_smt.dims import Dim

COMPARISONS: Mapping[str, Callable[[int, int], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True, slots=True)
class Compare:
    op: str
    left: Dim
    right: Dim

    def __post_init__(self) -> None:
        if self.op not in COMPARISONS:
            raise ValueError(f"{self.op!r} is not a comparison: use one of {' '.join(COMPARISONS)}")

    @property
    def variables(self) -> frozenset[str]:
        return self.left.variables | self.right.variables

    def substitute(self, values: Mapping[str, Dim]) -> Compare:
        return Compare(self.op, self.left.substitute(values), self.right.substitute(values))

    def evaluate(self, values: Mapping[str, int]) -> bool:
        return COMPARISONS[self.op](self.left.evaluate(values), self.right.evaluate(values))

    def __str__(self) -> str:
        return f"{self.left} {self.op} {self.right}"


@dataclass(frozen=True, slots=True)
class And:
    parts: tuple[Fact, ...]

    @property
    def variables(self) -> frozenset[str]:
        return names_in(self.parts)

    def substitute(self, values: Mapping[str, Dim]) -> And:
        return And(tuple([part.substitute(values) for part in self.parts]))

    def evaluate(self, values: Mapping[str, int]) -> bool:
        return all(part.evaluate(values) for part in self.parts)

    def __str__(self) -> str:
        return " and ".join(map(_operand, self.parts)) or "true"


@dataclass(frozen=True, slots=True)
class Or:
    parts: tuple[Fact, ...]

    @property
    def variables(self) -> frozenset[str]:
        return names_in(self.parts)

    def substitute(self, values: Mapping[str, Dim]) -> Or:
        return Or(tuple([part.substitute(values) for part in self.parts]))

    def evaluate(self, values: Mapping[str, int]) -> bool:
        return any(part.evaluate(values) for part in self.parts)

    def __str__(self) -> str:
        return " or ".join(map(_operand, self.parts)) or "false"


@dataclass(frozen=True, slots=True)
class Not:
    fact: Fact

    @property
    def variables(self) -> frozenset[str]:
        return self.fact.variables

    def substitute(self, values: Mapping[str, Dim]) -> Not:
        return Not(self.fact.substitute(values))

    def evaluate(self, values: Mapping[str, int]) -> bool:
        return not self.fact.evaluate(values)

    def __str__(self) -> str:
        return f"not ({self.fact})"


Fact: TypeAlias = Compare | And | Or | Not

TRUE: Fact = And(())
FALSE: Fact = Or(())


def _operand(fact: Fact) -> str:
    return f"({fact})" if isinstance(fact, And | Or) and fact.parts else str(fact)


_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def conjuncts(fact: Fact, truth: bool = True) -> list[Compare | Or]:
    """Parts that together say that the fact has this truth value. None of them contains a `Not`."""
    match fact:
        case Compare(op, left, right):
            return [fact if truth else Compare(_OPPOSITES[op], left, right)]
        case Not(inner):
            return conjuncts(inner, not truth)
        case And(parts) | Or(parts):
            pieces = [conjuncts(part, truth) for part in parts]
            if isinstance(fact, And) == truth or len(parts) == 1:
                return [conjunct for piece in pieces for conjunct in piece]
            return [Or(tuple([piece[0] if len(piece) == 1 else And(tuple(piece)) for piece in pieces]))]


def comparisons(fact: Fact) -> list[Compare]:
    """Every comparison inside the fact."""
    match fact:
        case Compare():
            return [fact]
        case Not(inner):
            return comparisons(inner)
        case And(parts) | Or(parts):
            return [comparison for part in parts for comparison in comparisons(part)]


def sides(facts: Iterable[Fact]) -> list[Dim]:
    """Every dimension that the facts compare."""
    return [side for fact in facts for each in comparisons(fact) for side in (each.left, each.right)]


def names_in(facts: Iterable[Fact]) -> frozenset[str]:
    return frozenset().union(*[fact.variables for fact in facts])
