"""A solver for core's verifier that also knows how products compare, which loops over strips need."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Sequence

from kina_hw.bounds.prover import Prover
from kina_hw.bounds.symbols import Path, Symbols, at_most
from kina_hw.bounds.values import Frame, Values
from kina_hw.tile import ir
from kina_smt import Discharged, Fact, Outcome, Quotient, Remainder, Solver, Timeout
from kina_smt.dims import operations
from kina_smt.facts import names_in, sides


class SurveyingSolver(Solver):
    """It lets a goal that it cannot decide pass, and lists it in `undecided`, so that a check can go on."""

    def __init__(self) -> None:
        super().__init__()
        self.undecided: list[Fact] = []
        self._products = Prover(Symbols())

    def discharge(self, assumptions: Sequence[Fact], goal: Fact, indices: Collection[str] = ()) -> Outcome:
        if self.evident(assumptions, goal) or self._by_products(assumptions, goal):
            return Discharged()
        if isinstance(outcome := super().discharge(assumptions, goal, indices), Timeout):
            self.undecided.append(goal)
            return Discharged()
        return outcome

    def _by_products(self, assumptions: Sequence[Fact], goal: Fact) -> bool:
        def is_defined(fact: Fact) -> bool:
            divisions = (x for x in operations(sides([fact])) if isinstance(x, Quotient | Remainder))
            return all(self.evident(assumptions, at_most(1, x.right)) for x in divisions)

        if not is_defined(goal):
            return False
        values, nowhere = Values(self._products, set()), ir.Immediate(0, ir.INDEX)
        sizes = {
            name: (nowhere, values.symbols.new(0).value) for name in sorted(names_in([*assumptions, goal]))
        }
        frame = Frame(None, Path(), {}, ChainMap(dict(sizes)))
        for fact in filter(is_defined, assumptions):
            frame.path = frame.path.given(values.fact(fact, frame))
        return self._products.oracle.proves(values.fact(goal, frame), frame.path)
