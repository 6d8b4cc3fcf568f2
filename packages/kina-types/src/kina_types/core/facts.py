"""The facts that the rules of the calculus give and ask for, shared by the verifier and by staging."""

from __future__ import annotations

from collections.abc import Iterator

from kina_smt import Compare, Dim, Fact, Quotient, Remainder, Variable

__all__ = ["at_least", "divisors", "in_range", "natural"]


def at_least(dim: Dim, least: int) -> Fact:
    return Compare(">=", dim, Dim.of(least))


def in_range(position: Dim, start: Dim, stop: Dim) -> tuple[Fact, Fact]:
    """`start <= position < stop`."""
    return Compare(">=", position, start), Compare("<", position, stop)


def divisors(dim: Dim) -> Iterator[Dim]:
    """Whatever a dimension divides by, innermost first. Its normal form takes each to be at least 1."""
    for atom in dim.atoms:
        if not isinstance(atom, Variable):
            yield from divisors(atom.left)
            yield from divisors(atom.right)
            if isinstance(atom, Quotient | Remainder):
                yield atom.right


def natural(dim: Dim) -> tuple[Fact, ...]:
    """When a dimension is defined and not negative, as an extent must be."""
    defined = tuple(at_least(divisor, 1) for divisor in divisors(dim))
    return defined if dim.natural else (*defined, at_least(dim, 0))
