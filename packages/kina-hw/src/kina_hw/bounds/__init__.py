"""Proves that the loads and stores of a tile program are in bounds, for all sizes that meet its signature."""

from kina_hw.bounds.solver import SurveyingSolver
from kina_hw.bounds.verdicts import Fault, Gap, Verdict, prove

__all__ = ["Fault", "Gap", "SurveyingSolver", "Verdict", "prove"]
