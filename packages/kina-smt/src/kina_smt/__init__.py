"""Kina's arithmetic: symbolic dimensions, facts about them, and a solver for their obligations."""

from kina_smt.dims import (
    Atom,
    Dim,
    Maximum,
    Minimum,
    Quotient,
    Remainder,
    TooComplexError,
    Variable,
    maximum,
    minimum,
)
from kina_smt.equations import isolate
from kina_smt.facts import FALSE, TRUE, And, Compare, Fact, Not, Or
from kina_smt.outcomes import Discharged, Outcome, Refuted, Timeout
from kina_smt.solver import Solver

__all__ = [
    "FALSE",
    "TRUE",
    "And",
    "Atom",
    "Compare",
    "Dim",
    "Discharged",
    "Fact",
    "Maximum",
    "Minimum",
    "Not",
    "Or",
    "Outcome",
    "Quotient",
    "Refuted",
    "Remainder",
    "Solver",
    "Timeout",
    "TooComplexError",
    "Variable",
    "isolate",
    "maximum",
    "minimum",
]
