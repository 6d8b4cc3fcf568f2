"""Building facts, and putting them in the form that a person would write."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from kina_smt import FALSE, TRUE, And, Atom, Compare, Dim, Fact, Not, Or, Quotient, Remainder, Variable

ZERO, ONE = Dim.of(0), Dim.of(1)

_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", ">": "<", "<=": ">=", ">=": "<="}


def equal(left: Dim, right: Dim) -> Fact:
    return Compare("==", left, right)


def at_least(left: Dim, right: Dim | int) -> Fact:
    return Compare(">=", left, Dim.of(right))


def at_most(left: Dim, right: Dim | int) -> Fact:
    return Compare("<=", left, Dim.of(right))


def below(left: Dim, right: Dim) -> Fact:
    return Compare("<", left, right)


def conjuncts(*facts: Fact) -> list[Fact]:
    parts = (conjuncts(*fact.parts) if isinstance(fact, And) else [fact] for fact in facts)
    return list(dict.fromkeys(part for some in parts for part in some))


def both(*facts: Fact) -> Fact:
    parts = conjuncts(*facts)
    return FALSE if FALSE in parts else parts[0] if len(parts) == 1 else And(tuple(parts))


def either(*facts: Fact) -> Fact:
    parts = [part for fact in facts for part in (fact.parts if isinstance(fact, Or) else (fact,))]
    return TRUE if TRUE in parts else parts[0] if len(parts) == 1 else Or(tuple(parts))


def opposite(fact: Fact) -> Fact:
    match fact:
        case Compare(op, left, right):
            return Compare(_OPPOSITE[op], left, right)
        case And(parts):
            return either(*map(opposite, parts))
        case Or(parts):
            return both(*map(opposite, parts))
        case Not(inner):
            return inner


def atoms(subject: Fact | Dim) -> Iterator[Atom]:
    """Every atom in a fact or a dimension, inner ones first."""
    match subject:
        case Dim():
            for atom in subject.atoms:
                if not isinstance(atom, Variable):
                    yield from atoms(atom.left)
                    yield from atoms(atom.right)
                yield atom
        case Compare(_, left, right):
            yield from atoms(left)
            yield from atoms(right)
        case And(parts) | Or(parts):
            for part in parts:
                yield from atoms(part)
        case Not(inner):
            yield from atoms(inner)


def divisors(subject: Fact | Dim) -> list[Dim]:
    """What it divides by, constants aside."""
    divisions = (atom for atom in atoms(subject) if isinstance(atom, Quotient | Remainder))
    return [atom.right for atom in divisions if atom.right.constant is None]


def connected(facts: Sequence[Fact], names: Iterable[str], among: frozenset[str] | None = None) -> set[str]:
    """The names, and those (of `among`, if given) that a chain of facts ties to them."""
    reached = set(names)
    while True:
        tied = {name for fact in facts if not reached.isdisjoint(fact.variables) for name in fact.variables}
        new = (tied if among is None else tied & among) - reached
        if not new:
            return reached
        reached |= new


def tidy(fact: Fact) -> Fact:
    """The same fact with no subtraction and a constant on the right: `0 <= N - 1` becomes `N >= 1`."""
    if not isinstance(fact, Compare) or not fact.variables:
        return fact
    op, gap = fact.op, fact.left - fact.right
    if not any(coefficient > 0 for monomial, coefficient in gap.terms if monomial):
        op, gap = _MIRRORED[op], -gap
    if op == ">" and gap.offset <= 0 and len(gap.variables) == 1:
        op, gap = ">=", gap - 1
    left = Dim.from_terms(term for term in gap.terms if term[1] > 0)
    return Compare(op, left, left - gap)
