"""Deciding whether assumptions imply a goal."""

from collections.abc import Sequence
from itertools import islice, product

from kina_smt.dims import Dim
from kina_smt.facts import Compare, Fact
from kina_smt.outcomes import Discharged, Outcome, Refuted, Timeout


class Solver:
    def discharge(self, assumptions: Sequence[Fact], goal: Fact) -> Outcome:
        if self.evident(assumptions, goal):
            return Discharged()
        names = sorted(goal.variables.union(*[fact.variables for fact in assumptions]))
        for values in islice(product((1, 2, 3, 0), repeat=len(names)), 5000):
            point = dict(zip(names, values, strict=True))
            if all(fact.evaluate(point) for fact in assumptions) and not goal.evaluate(point):
                return Refuted(point)
        return Timeout()

    def proves(self, assumptions: Sequence[Fact], goal: Fact) -> bool:
        return isinstance(self.discharge(assumptions, goal), Discharged)

    def evident(self, assumptions: Sequence[Fact], goal: Fact) -> bool:
        if isinstance(goal, Compare):
            gap = goal.left - goal.right
            if gap.constant is not None:
                return Compare(goal.op, gap, Dim.of(0)).evaluate({})
            if goal.op == ">=" and gap.natural:
                return True
        return goal in assumptions

    def simplify(self, assumptions: Sequence[Fact], dim: Dim) -> Dim:
        return dim
