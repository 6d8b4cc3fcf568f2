"""A measurement beside its target, and how it is written."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Figure:
    """It meets its target if it is at most `limit`, or with `at_least` no less.

    `role` tells tables and charts what it is: a framework's time, Kina's over the fastest peer's, the least
    that this could be, a figure of a built library, or an error.
    """

    case: str
    name: str
    value: float
    unit: str = ""
    limit: float | None = None
    note: str = ""
    at_least: bool = False
    role: Literal["time", "ratio", "floor", "library", "error", "other"] = "other"

    @property
    def missed(self) -> bool:
        if self.limit is None:
            return False
        return not (self.value >= self.limit if self.at_least else self.value <= self.limit)

    @property
    def target(self) -> str:
        if self.limit is None:
            return ""
        bound = f"at {'least' if self.at_least else 'most'} {show(self.limit, self.unit)}"
        return f"{bound}: {'MISSED' if self.missed else 'met'}"

    def __str__(self) -> str:
        remarks = "; ".join(filter(None, [self.target, self.note]))
        return f"  {self.name:<40}{show(self.value, self.unit):>14}   {remarks}".rstrip()


def show(value: float, unit: str = "") -> str:
    if unit == "s":
        scale, unit = (1e6, "us") if value < 1e-3 else (1e3, "ms") if value < 1 else (1, "s")
        value *= scale
    return f"{value:.3g} {unit}".strip() if value < 999 else f"{value:.0f} {unit}".strip()
