"""Deciding whether assumptions imply a goal: by normal form, then by trying values, then by Z3."""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from kina_smt.dims import ONE, ZERO, Dim, TooComplexError, Variable
from kina_smt.facts import FALSE, And, Compare, Fact, Not, Or, conjuncts, names_in
from kina_smt.knowledge import Knowledge
from kina_smt.outcomes import Discharged, Outcome, Refuted, Timeout
from kina_smt.prover import Facts, Prover
from kina_smt.search import Point, Search
from kina_smt.tidy import tidy
from kina_smt.z3_bridge import Z3Bridge

_TIME_LIMIT = 2.0
_SEARCH_EFFORT = 60_000
_MINIMISING_EFFORT = 400_000


class Solver:
    """Answers obligations and remembers the answers. Use one for a checking run, from one thread.

    Facts mean what their `evaluate` computes, with every variable a natural number.
    """

    def __init__(self) -> None:
        self._prover = Prover()
        self._z3 = Z3Bridge()
        self._groups: dict[tuple[Fact, ...], list[tuple[frozenset[str], Facts]]] = {}
        self._evident: dict[tuple[Facts, Fact], bool] = {}
        self._decided: dict[tuple[Facts, Fact], Outcome] = {}
        self._smallest: dict[tuple[Facts, Fact, frozenset[str]], Point] = {}

    def discharge(self, assumptions: Sequence[Fact], goal: Fact, indices: Collection[str] = ()) -> Outcome:
        """Prove the goal, or give the smallest counterexample, or give up.

        The counterexample names the goal's variables and those that the assumptions tie to them. Its
        values are 1 or more where that is possible, except for `indices`, and then have the least sum.
        """
        outcome = self._outcome(assumptions, goal)
        if not isinstance(outcome, Refuted):
            return outcome
        relevant, _ = self._partition(assumptions, goal.variables)
        sizes = frozenset(outcome.counterexample).difference(indices)
        key = (relevant, goal, sizes)
        if key not in self._smallest:
            self._smallest[key] = self._minimise(relevant, goal, outcome.counterexample, sizes)
        return Refuted(dict(sorted(self._smallest[key].items())))

    def proves(self, assumptions: Sequence[Fact], goal: Fact) -> bool:
        """Whether `discharge` would prove the goal."""
        return isinstance(self._outcome(assumptions, goal), Discharged)

    def evident(self, assumptions: Sequence[Fact], goal: Fact) -> bool:
        """Whether the normal form proves the goal. Quick, and False says nothing."""
        return _trivial(goal) or self._is_evident(self._partition(assumptions, goal.variables)[0], goal)

    def contradiction(self, assumptions: Sequence[Fact]) -> Facts:
        """Assumptions that the normal form shows cannot all hold. Quick, and none says nothing."""
        for names, group in _independent_groups(conjuncts(And(tuple(assumptions)))):
            ones = dict.fromkeys(names, 1)
            if not all(fact.evaluate(ones) for fact in group) and self._is_evident(group, FALSE):
                return group
        return ()

    def simplify(self, assumptions: Sequence[Fact], dim: Dim) -> Dim:
        """An equal dimension, without the quotients, remainders, minima and maxima that the facts settle."""
        if all(isinstance(atom, Variable) for atom in dim.atoms):
            return dim
        try:
            return tidy(self._prover.knowledge(self._partition(assumptions, dim.variables)[0]), dim)
        except TooComplexError:
            return dim

    def _partition(self, assumptions: Sequence[Fact], names: frozenset[str]) -> tuple[Facts, list[Facts]]:
        """The assumptions that bear on these variables, and the independent groups of the others."""
        key = tuple(assumptions)
        if key not in self._groups:
            self._groups[key] = _independent_groups(conjuncts(And(key)))
        relevant: Facts = ()
        others = []
        for variables, facts in self._groups[key]:
            if variables and variables.isdisjoint(names):
                others.append(facts)
            else:
                relevant += facts
        return relevant, others

    def _outcome(self, assumptions: Sequence[Fact], goal: Fact) -> Outcome:
        if _trivial(goal):
            return Discharged()
        deadline = time.monotonic() + _TIME_LIMIT
        relevant, others = self._partition(assumptions, goal.variables)
        outcome = self._decide(relevant, goal, deadline)
        # A counterexample stands only if the unrelated assumptions can hold as well.
        for group in others:
            if isinstance(outcome, Discharged):
                break
            consistency = self._decide(group, FALSE, deadline)
            if not isinstance(consistency, Refuted):
                outcome = consistency
        return outcome

    def _is_evident(self, facts: Facts, goal: Fact) -> bool:
        if (facts, goal) not in self._evident:
            self._evident[facts, goal] = self._prover.proves(facts, goal)
        return self._evident[facts, goal]

    def _decide(self, facts: Facts, goal: Fact, deadline: float) -> Outcome:
        if (facts, goal) not in self._decided:
            proved = self._is_evident(facts, goal)
            self._decided[facts, goal] = Discharged() if proved else self._refute(facts, goal, deadline)
        return self._decided[facts, goal]

    def _refute(self, facts: Facts, goal: Fact, deadline: float) -> Outcome:
        failure = (*conjuncts(Not(goal)), *facts)
        names = names_in(failure)
        try:
            known = self._prover.knowledge(facts)
            for sample in known.samples:
                if not goal.evaluate(sample):
                    return Refuted({name: sample[name] for name in names})
        except TooComplexError:
            known = None
        point = Search(failure).solution(_SEARCH_EFFORT)
        if point is not None:
            return Refuted(point)
        if self._is_evident(_without_loose_ends(facts, goal), goal):
            return Discharged()
        outcome = self._ask_substituted(known, failure, deadline) if known else Timeout()
        return self._ask(failure, deadline) if isinstance(outcome, Timeout) else outcome

    def _ask(self, failure: Sequence[Fact], deadline: float) -> Outcome:
        return _validated(self._z3.falsify(failure, deadline - time.monotonic()), failure)

    def _ask_substituted(self, known: Knowledge, failure: Facts, deadline: float) -> Outcome:
        """Ask Z3 with equations and divisibility substituted, which it cannot do for itself."""
        try:
            variables = {name: known.normalise(Dim.var(name)) for name in sorted(names_in(failure))}
            if all(value.variable == name for name, value in variables.items()):
                return Timeout()
            normal = [_normalised(known, fact) for fact in failure]
        except TooComplexError:
            return Timeout()
        bounds = [Compare(">=", bound, ZERO) for bound in (*known.bounds, *variables.values())]
        outcome = self._z3.falsify([*normal, *bounds], (deadline - time.monotonic()) * 2 / 3)
        if isinstance(outcome, Refuted):
            outcome = Refuted({name: dim.evaluate(outcome.counterexample) for name, dim in variables.items()})
        return _validated(outcome, failure)

    def _minimise(self, facts: Facts, goal: Fact, point: Point, sizes: frozenset[str]) -> Point:
        deadline = time.monotonic() + _TIME_LIMIT
        positive: list[str] = []
        for names in (sorted(sizes), *([name] for name in sorted(sizes))):
            if not all(point[name] for name in names):
                outcome = self._decide((*facts, *_at_least_one([*positive, *names])), goal, deadline)
                if not isinstance(outcome, Refuted):
                    continue
                point = outcome.counterexample
            positive += [name for name in names if name not in positive]
        failure = (*conjuncts(Not(goal)), *facts, *_at_least_one(positive))
        floors = {name: int(name in positive) for name in point}
        point, sure = Search(failure).least(point, floors, _MINIMISING_EFFORT)
        total = Dim.from_terms(((Variable(name),), 1) for name in point)
        low = sum(floors.values())
        # Bisect on the sum, after first asking whether the point at hand is already the least.
        limit = total.evaluate(point) - 1
        while not sure and low <= limit and limit.bit_length() < 128:
            outcome = self._ask((*failure, Compare("<=", total, Dim.of(limit))), deadline)
            if isinstance(outcome, Refuted):
                point = outcome.counterexample
            else:
                low = limit + 1
            limit = (low + total.evaluate(point) - 1) // 2
        return point


def _trivial(goal: Fact) -> bool:
    if not isinstance(goal, Compare):
        return False
    if goal.left.constant is not None and goal.right.constant is not None:
        return goal.evaluate({})
    if goal.op in ("==", "<=", ">=") and goal.left == goal.right:
        return True
    return goal.op == ">=" and goal.right.constant == 0 and goal.left.natural


def _independent_groups(facts: Iterable[Compare | Or]) -> list[tuple[frozenset[str], Facts]]:
    """The facts, in groups that share no variable."""
    groups: list[tuple[frozenset[str], Facts]] = []
    for fact in dict.fromkeys(facts):
        if not _trivial(fact):
            names = fact.variables
            joined = [group for group in groups if not names.isdisjoint(group[0])]
            groups = [group for group in groups if names.isdisjoint(group[0])]
            members = (*[member for _, members in joined for member in members], fact)
            groups.append((names.union(*[variables for variables, _ in joined]), members))
    return groups


def _without_loose_ends(facts: Facts, goal: Fact) -> Facts:
    """Drops the facts on variables that only one relation ties to the rest, which can use up the fuel."""
    ties = Counter(name for fact in facts if len(fact.variables) > 1 for name in fact.variables)
    kept = goal.variables.union(name for name, count in ties.items() if count > 1)
    return tuple(fact for fact in facts if fact.variables <= kept)


def _at_least_one(names: Iterable[str]) -> list[Compare]:
    return [Compare(">=", Dim.var(name), ONE) for name in names]


def _normalised(known: Knowledge, fact: Fact) -> Fact:
    match fact:
        case Compare(op, left, right):
            return Compare(op, known.normalise(left - right), ZERO)
        case And(parts) | Or(parts):
            return type(fact)(tuple([_normalised(known, part) for part in parts]))
        case Not(inner):
            return Not(_normalised(known, inner))


def _validated(outcome: Outcome, failure: Sequence[Fact]) -> Outcome:
    """Accept Z3's values only if they really are a counterexample."""
    if isinstance(outcome, Refuted) and not all(fact.evaluate(outcome.counterexample) for fact in failure):
        return Timeout()
    return outcome
