"""The three answers to an obligation."""

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class Discharged:
    """The goal holds wherever the assumptions do."""


@dataclass(frozen=True, slots=True)
class Refuted:
    """The goal fails at these values, which the assumptions allow."""

    counterexample: dict[str, int]


@dataclass(frozen=True, slots=True)
class Timeout:
    """Neither a proof nor a counterexample was found within the limits."""


Outcome: TypeAlias = Discharged | Refuted | Timeout
