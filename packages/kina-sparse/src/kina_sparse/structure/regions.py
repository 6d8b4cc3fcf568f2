"""Sets of index tuples, as unions of systems of inequalities, with the operations that index notation needs.

Every operation may give a larger set than the exact one, and never a smaller.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeAlias

from kina_smt import And, Compare, Dim, Fact, Not, Or, Variable
from kina_types.core.refinements import INDEX

# Dimensions that are all at least 0. A name that starts with HIDDEN is any natural number that makes them so.
Clause: TypeAlias = tuple[Dim, ...]

HIDDEN = "@?"
_MOST_CLAUSES = 64
_MOST_HIDDEN = 6
_MOST_INEQUALITIES = 48
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def index_name(axis: int) -> str:
    return f"{INDEX}{axis}"


def index(axis: int) -> Dim:
    return Dim.var(index_name(axis))


def indices(rank: int) -> tuple[Dim, ...]:
    return tuple(map(index, range(rank)))


def between(position: Dim, start: Dim | int, stop: Dim) -> Clause:
    return (position - start, stop - 1 - position)


def box(shape: Sequence[Dim]) -> Clause:
    """What holds of the indices of any entry."""
    return tuple(each for axis, extent in enumerate(shape) for each in between(index(axis), 0, extent))


def facts_of(clause: Iterable[Dim]) -> list[Fact]:
    return [Compare(">=", each, Dim.of(0)) for each in clause]


@dataclass(frozen=True, slots=True)
class Region:
    clauses: tuple[Clause, ...]

    @staticmethod
    def of(clauses: Iterable[Iterable[Dim]]) -> Region:
        tidy = [each for each in dict.fromkeys(map(_tidied, clauses)) if each is not None]
        if len(tidy) > _MOST_CLAUSES**2:
            return Region((_hull(tidy),))
        kept: list[dict[Dim, int]] = []
        for clause in map(_offsets, tidy):
            if not any(_implies(clause, other) for other in kept):
                kept = [*(other for other in kept if not _implies(other, clause)), clause]
            if len(kept) > _MOST_CLAUSES:
                return Region((_hull(tidy),))
        return Region(tuple(tuple(form + offset for form, offset in clause.items()) for clause in kept))

    @staticmethod
    def where(fact: Fact, truth: bool = True) -> Region:
        match fact:
            case Not(inner):
                return Region.where(inner, not truth)
            case And(parts) | Or(parts):
                every = isinstance(fact, And) == truth
                found = EVERYWHERE if every else NOWHERE
                for part in parts:
                    found = found & Region.where(part, truth) if every else found | Region.where(part, truth)
                return found
            case Compare(op, left, right):
                above, below = left - right, right - left
                cases: dict[str, list[Clause]] = {
                    "==": [(above, below)],
                    "!=": [(above - 1,), (below - 1,)],
                    "<": [(below - 1,)],
                    "<=": [(below,)],
                    ">": [(above - 1,)],
                    ">=": [(above,)],
                }
                return Region.of(cases[op if truth else _OPPOSITES[op]])

    @property
    def is_everywhere(self) -> bool:
        return self.clauses == ((),)

    @property
    def variables(self) -> frozenset[str]:
        return frozenset(name for clause in self.clauses for each in clause for name in each.variables)

    def as_fact(self) -> Fact | None:
        """None if it has hidden variables, which a goal cannot have."""
        if any(name.startswith(HIDDEN) for name in self.variables):
            return None
        return Or(tuple(And(tuple(facts_of(clause))) for clause in self.clauses))

    def __or__(self, other: Region) -> Region:
        if self.is_everywhere or other.is_everywhere:
            return EVERYWHERE
        return Region.of((*self.clauses, *other.clauses))

    def __and__(self, other: Region) -> Region:
        if self.is_everywhere or other.is_everywhere:
            return other if self.is_everywhere else self
        apart = other.substitute(
            {name: Dim.var(f"{name}'") for name in other.variables if _is_hidden(name)}, False
        )
        return Region.of((*one, *two) for one, two in product(self.clauses, apart.clauses))

    def substitute(self, values: Mapping[str, Dim], tidy: bool = True) -> Region:
        clauses = tuple(tuple(each.substitute(values) for each in clause) for clause in self.clauses)
        return Region.of(clauses) if tidy else Region(clauses)

    def at(self, positions: Sequence[Dim]) -> Region:
        """Where the entry at these positions, which are formulas of other indices, is in the region."""
        return self.substitute({index_name(axis): position for axis, position in enumerate(positions)})

    def meeting(self, *inequalities: Dim) -> Region:
        return Region.of((*clause, *inequalities) for clause in self.clauses)

    def hiding(self, names: Collection[str]) -> Region:
        """Where some natural values of these variables give a point of the region."""
        if self.variables.isdisjoint(names):
            return self
        clauses = []
        for clause in self.clauses:
            stubborn = {}
            for name in sorted(names):
                if (exact := eliminate(clause, name)) is None:
                    stubborn[name] = Dim.var(f"{HIDDEN}{name}")
                clause = clause if exact is None else exact
            # What is left about the sizes alone says only that a sum has terms.
            clauses.append([each.substitute(stubborn) for each in clause if _is_placed(each, names)])
        return Region.of(clauses)

    def within(self, shape: Sequence[Dim]) -> Region:
        """The same entries of a tensor of this shape, without the inequalities that all its entries meet."""
        if self.is_everywhere:
            return self
        limits = _offsets(box(shape))
        clauses = (clause for clause in self.clauses if _tidied((*clause, *box(shape))) is not None)
        return Region.of([x for x in clause if not _implies(limits, _offsets((x,)))] for clause in clauses)


EVERYWHERE = Region(((),))
NOWHERE = Region(())


def slope(dim: Dim, name: str) -> int | None:
    """The literal factor of a variable, or None if the dimension is not linear in it."""
    alone = (Variable(name),)
    factor = sum(coefficient for monomial, coefficient in dim.terms if monomial == alone)
    return None if name in (dim - factor * Dim.var(name)).variables else factor


def eliminate(clause: Clause, name: str, exactly: bool = True) -> Clause | None:
    """What holds of the others if some natural value of `name` meets the clause, by Fourier and Motzkin.

    Over the integers that can admit more points. If `exactly`, the answer is then None.
    """
    variable = Dim.var(name)
    own = [(each, slope(each, name)) for each in (*clause, variable) if name in each.variables]
    for each, factor in own:
        if factor == 1 and -each in clause:
            return tuple(other.substitute({name: variable - each}) for other in (*clause, variable))
    lower = [(each, factor) for each, factor in own if factor and factor > 0]
    upper = [(each, -factor) for each, factor in own if factor and factor < 0]
    pairs = list(product(lower, upper))
    if exactly and (len(lower) + len(upper) < len(own) or any(min(a, b) > 1 for (_, a), (_, b) in pairs)):
        return None
    others = (each for each in clause if name not in each.variables)
    joined = _tidied((*others, *(low * b + high * a for (low, a), (high, b) in pairs)), rename=False)
    return (Dim.of(-1),) if joined is None else joined


def _is_hidden(name: str) -> bool:
    return name.startswith(HIDDEN)


def _is_placed(dim: Dim, names: Collection[str]) -> bool:
    return dim.constant is not None or any(name.startswith(INDEX) or name in names for name in dim.variables)


def _offsets(clause: Iterable[Dim]) -> dict[Dim, int]:
    """Each inequality as a form and a number, of which the least is the strongest."""
    found: dict[Dim, int] = {}
    for each in clause:
        form = each - each.offset
        found[form] = min(found.get(form, each.offset), each.offset)
    return found


def _implies(one: Mapping[Dim, int], other: Mapping[Dim, int]) -> bool:
    return all(form in one and one[form] <= offset for form, offset in other.items())


def _tidied(clause: Iterable[Dim], rename: bool = True) -> Clause | None:
    """A canonical form of bounded size, or None if the clause plainly has no point."""
    offsets = _offsets(each for each in clause if not each.natural)
    for form, offset in offsets.items():
        if (offset < 0 and (-form).natural) or (-form in offsets and offset + offsets[-form] < 0):
            return None
    kept = sorted((form + offset for form, offset in offsets.items()), key=lambda each: (each.size, each.key))
    kept = kept[:_MOST_INEQUALITIES]
    return tuple(_renamed(kept) if rename else kept)


def _renamed(clause: Sequence[Dim]) -> Iterator[Dim]:
    hidden = list(
        dict.fromkeys(name for each in clause for name in sorted(each.variables) if _is_hidden(name))
    )
    names = {name: Dim.var(f"{HIDDEN}{place}") for place, name in enumerate(hidden)}
    return (each.substitute(names) for each in clause if each.variables.isdisjoint(hidden[_MOST_HIDDEN:]))


def _hull(clauses: Sequence[Clause]) -> Clause:
    """One clause that holds wherever any of them does."""
    every = [_offsets(clause) for clause in clauses]
    shared = (form for form in every[0] if all(form in each for each in every))
    return tuple(form + max(each[form] for each in every) for form in shared)
