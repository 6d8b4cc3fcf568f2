"""Proves that values have their declared structure, or finds the smallest entry that may break it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

from kina_smt import Dim, Discharged, Fact, Outcome, Refuted, Timeout, TooComplexError
from kina_sparse.structure.inference import Inference
from kina_sparse.structure.knowledge import Known, Thin, fact_of, shape
from kina_sparse.structure.regions import Region, between, box, facts_of, index, index_name, indices
from kina_syntax import Diagnostic
from kina_types.core import ops
from kina_types.core.ir import NOWHERE, Statement, Value
from kina_types.core.refinements import INDEX, Structure

BROKEN, CROWDED, UNDECIDED = "K5310", "K5320", "K5330"

# Proving `nm` from a fact takes one copy of the fact for each non-zero.
_MOST_COPIES = 8
_MOST_FAILURES = 4


def failures(inference: Inference) -> Iterator[Diagnostic]:
    """One for each annotation that is not proved."""
    for statement, facts in inference.facts.items():
        match statement.op:
            case ops.Structured(structure) if statement not in inference.assumed:
                wanted = [(structure, statement.operands[0])]
            case ops.Call():
                wanted = [(structure, value) for _, structure, value in inference.expected(statement)]
            case _:
                wanted = []
        for structure, value in wanted:
            if failure := _Obligation(inference, statement, structure, value, facts).failure():
                yield failure


class _Obligation:
    def __init__(
        self,
        inference: Inference,
        statement: Statement,
        structure: Structure,
        value: Value,
        facts: Sequence[Fact],
    ) -> None:
        self.solver, self.structure, self.span = inference.solver, structure, statement.span or NOWHERE
        self.known, self.shape = inference.of(value), shape(value)
        self.facts = (*facts, *facts_of(box(self.shape)))

    def failure(self) -> Diagnostic | None:
        name, rank = self.structure.name, len(self.shape)
        try:
            outcome = self._prove(self.known.region, fact_of(self.structure, rank))
            if isinstance(outcome, Refuted):
                return self._refuted(BROKEN, outcome, "may be non-zero", f"{name} has a zero there")
            if isinstance(outcome, Discharged) and self.structure.most:
                most, group = self.structure.most
                outcome = self._prove_thin(self.known, most, group)
                if isinstance(outcome, Refuted):
                    others = f"and {most} before it in its group of {group} may all be non-zero"
                    return self._refuted(CROWDED, outcome, others, f"{name} allows only {most}")
        except TooComplexError:
            outcome = Timeout()
        if isinstance(outcome, Discharged):
            return None
        title = f"cannot decide whether this is {name}"
        return Diagnostic("error", UNDECIDED, title, self.span, "the solver gave up", help=self._help())

    def _prove(self, region: Region, goal: Fact) -> Outcome:
        outcomes = []
        for clause in region.clauses:
            assumptions = (*self.facts, *facts_of(clause))
            names = [name for fact in assumptions for name in fact.variables if name.startswith(INDEX)]
            outcomes.append(self.solver.discharge(assumptions, goal, names))
            # A few failures are enough to choose from, and each may take the solver's whole limit.
            if sum(not isinstance(each, Discharged) for each in outcomes) >= _MOST_FAILURES:
                break
        if refuted := [each for each in outcomes if isinstance(each, Refuted)]:
            return min(refuted, key=lambda each: sum(each.counterexample.values()))
        return Timeout() if Timeout() in outcomes else Discharged()

    def _prove_thin(self, known: Known, most: int, group: int) -> Outcome:
        """Z-Thin: it has such groups already, or its region has no `most + 1` entries in one."""
        last = len(self.shape) - 1
        if most >= group or any(each.axis == last and _fits(each, most, group) for each in known.thin):
            return Discharged()
        if most > _MOST_COPIES and not known.region.is_everywhere:
            return Timeout()
        # The entry is the last of the crowd, and the others are at these further indices.
        crowd = [*(index(last + 1 + each) for each in range(min(most, _MOST_COPIES))), index(last)]
        start = index(last) // group * group
        region = known.region.meeting(
            crowd[0] - start,
            index(last) - start - most,
            *(each for before, after in pairwise(crowd) for each in between(before, 0, after)),
        )
        for other in crowd[:-1]:
            region &= known.region.at((*indices(last), other))
        # A goal that names the entry, so that the counterexample does.
        [impossible] = facts_of([-sum(indices(last + 1), Dim.of(1))])
        return self._prove(region, impossible)

    def _refuted(self, code: str, outcome: Refuted, finding: str, label: str) -> Diagnostic:
        point = outcome.counterexample
        sizes = {name: size for name, size in point.items() if not name.startswith(INDEX)}
        entry = [point.get(index_name(axis), 0) for axis in range(len(self.shape))]
        spelled = ", ".join(f"{name} = {size}" for name, size in sizes.items())
        opening = spelled and f"with {spelled}, "
        note = f"{opening}the entry ({', '.join(map(str, entry))}) {finding}, and {label}"
        own = entry[-len(self.structure.indices) :] if len(self.structure.indices) > 2 else entry[-2:]
        letters = (letter + "'" * (letter in sizes) for letter in "ijklmnpqrstuvw")
        return Diagnostic(
            "error",
            code,
            f"this is not proved to be {self.structure.name}",
            self.span,
            notes=(note,),
            help=self._help(),
            counterexample=sizes | dict(zip(letters, own, strict=False)),
        )

    def _help(self) -> str:
        return f"`keep(x, {self.structure.name})` zeroes what does not fit; or leave the structure out"


def _fits(thin: Thin, most: int, group: int) -> bool:
    """Whether each aligned `group` meets few enough of the known groups."""
    met = max(
        (start + group - 1) // thin.group - start // thin.group + 1
        for start in range(0, group * thin.group, group)
    )
    return met * thin.most <= most
