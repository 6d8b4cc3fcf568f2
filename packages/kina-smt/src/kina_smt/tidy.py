"""Simplifying a dimension under assumptions, in its own variables."""

from kina_smt.dims import (
    ONE,
    ZERO,
    Atom,
    Dim,
    Maximum,
    Minimum,
    Quotient,
    Remainder,
    Variable,
    long_division,
    without,
)
from kina_smt.facts import Compare
from kina_smt.knowledge import Knowledge


def tidy(known: Knowledge, dim: Dim) -> Dim:
    """An equal dimension with the quotients, remainders, minima and maxima that the facts settle removed."""
    return _recombine(known, dim.map_atoms(lambda atom: _tidy_atom(known, atom)))


def _tidy_atom(known: Knowledge, atom: Atom) -> Dim:
    if isinstance(atom, Variable):
        return Dim.of_atom(atom)
    left, right = tidy(known, atom.left), tidy(known, atom.right)
    if isinstance(atom, Minimum | Maximum):
        for low, high in ((left, right), (right, left)):
            if known.shows(Compare("<=", low, high)):
                return low if isinstance(atom, Minimum) else high
        return atom.build(left, right)
    plain = Dim.of_atom(type(atom)(left, right))
    if right.constant is None and not known.shows(Compare(">=", right, ONE)):
        return plain
    if right.terms:
        exact = long_division(left, right)[0]
        for whole in dict.fromkeys((exact, ZERO, exact - 1)):
            rest = left - whole * right
            if known.shows(Compare("<", rest, right)) and known.shows(Compare(">=", rest, ZERO)):
                return whole if isinstance(atom, Quotient) else rest
    normal = known.normalise(plain)
    return normal if normal.constant is not None else atom.build(left, right)


def _recombine(known: Knowledge, dim: Dim) -> Dim:
    """Write `E * (f // E) + f % E` as `f`, and `H * (D // H)` as `D` where H divides D."""
    for atom in dim.atoms:
        if isinstance(atom, Quotient) and atom.right.terms:
            remainder = Dim.of_atom(Remainder(atom.left, atom.right))
            product = atom.right * Dim.of_atom(atom)
            times = long_division(dim, product)[0]
            if not times.terms or any(without(m, (atom,)) is not None for m, _ in times.terms):
                continue
            gap = ZERO if known.shows(Compare("==", remainder, ZERO)) else remainder
            candidate = dim + times * (atom.left - product - gap)
            if candidate.size < dim.size:
                return _recombine(known, candidate)
    return dim
