"""Proof without Z3: the logical connectives and case splits, over what `Knowledge` shows directly."""

from collections.abc import Iterator
from typing import TypeAlias

from kina_smt.bounds import Fuel
from kina_smt.dims import ONE, Dim, Maximum, Minimum, Quotient, Remainder, TooComplexError, operations
from kina_smt.facts import Compare, Fact, Not, Or, conjuncts, sides
from kina_smt.knowledge import Knowledge

Facts: TypeAlias = tuple[Compare | Or, ...]

_FUEL = 150_000
_MAX_SPLITS = 5
_MAX_MODULUS = 8


class Prover:
    """Sound and incomplete. Each question gets the same fuel, so none takes long."""

    def __init__(self) -> None:
        self._fuel = Fuel(_FUEL)
        self._knowledge: dict[Facts, Knowledge] = {}

    def knowledge(self, facts: Facts) -> Knowledge:
        """The digested facts, with fresh fuel. Raises `TooComplexError`, as its methods do, when it ends."""
        self._fuel.left = _FUEL
        return self._digest(facts)

    def proves(self, facts: Facts, goal: Fact) -> bool:
        self._fuel.left = _FUEL
        try:
            return all(self._prove(facts, part, _MAX_SPLITS) for part in conjuncts(goal))
        except TooComplexError:
            return False

    def _digest(self, facts: Facts) -> Knowledge:
        if facts not in self._knowledge:
            self._fuel.spend(200 * len(facts))
            self._knowledge[facts] = Knowledge(facts, self._fuel)
        return self._knowledge[facts]

    def _prove(self, facts: Facts, goal: Compare | Or, splits: int) -> bool:
        if goal in facts:
            return True
        known = self._digest(facts)
        if isinstance(goal, Compare) and known.shows(goal):
            return True
        if not all(goal.evaluate(sample) for sample in known.samples):
            return False
        if isinstance(goal, Or) and goal.parts:
            *others, last = goal.parts
            facts = (*facts, *conjuncts(Or(tuple(others)), truth=False))
            return all(self._prove(facts, part, splits) for part in conjuncts(last))
        if known.contradictory():
            return True
        if isinstance(goal, Compare) and self._digest((*facts, *conjuncts(Not(goal)))).contradictory():
            return True
        cases = next(_splits(known, facts, goal), None) if splits else None
        return cases is not None and all(self._prove(case, goal, splits - 1) for case in cases)


def _splits(known: Knowledge, facts: Facts, goal: Fact) -> Iterator[list[Facts]]:
    """Ways to divide the assumptions into cases, the most promising first."""

    def on_atoms(source: tuple[Fact, ...]) -> Iterator[list[Facts]]:
        for atom in operations(sides(source)):
            if isinstance(atom, Minimum | Maximum):
                yes, no = Compare("<=", atom.left, atom.right), Compare(">=", atom.left, atom.right)
            else:
                yes, no = Compare(">=", atom.right, ONE), Compare("<", atom.right, ONE)
            if not known.shows(yes) and not known.shows(no):
                yield [(*facts, yes), (*facts, no)]

    yield from on_atoms((goal,))
    for position, fact in enumerate(facts):
        rest = facts[:position] + facts[position + 1 :]
        if isinstance(fact, Or):
            yield [(*rest, *conjuncts(part)) for part in fact.parts]
        elif fact.op == "!=" and not known.shows(fact):
            yield [(*rest, Compare(op, fact.left, fact.right)) for op in "<>"]
    yield from on_atoms(facts)
    # Under each remainder a quotient by a constant is a polynomial, which settles products that Z3 cannot.
    for atom in operations(sides([goal])):
        modulus = atom.right.constant
        if isinstance(atom, Quotient | Remainder) and modulus and 2 <= modulus <= _MAX_MODULUS:
            linear = all(len(monomial) <= 1 for monomial, _ in atom.left.terms)
            for part in [atom.left] if linear else map(Dim.of_atom, atom.left.atoms):
                remainder = part % modulus
                if known.normalise(remainder).constant is None:
                    yield [(*facts, Compare("==", remainder, Dim.of(value))) for value in range(modulus)]
