"""Why some code has an effect: the chain of calls down to the operation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kina_syntax import Diagnostic, Span
from kina_types.core.types import EffectType

if TYPE_CHECKING:
    from kina_types.core.effects.activations import Activation

_MOST_NOTES = 12


@dataclass(frozen=True, slots=True, eq=False)
class Use:
    """At `span`, the code of `activation` does `deed`, such as "calls f". That has the effect by `cause`."""

    effect: EffectType
    activation: Activation
    span: Span
    deed: str
    cause: Use | None = None

    def chain(self) -> Iterator[Use]:
        use: Use | None = self
        while use is not None:
            yield use
            use = use.cause

    def diagnostic(
        self, code: str, title: str, help: str | None = None, related: tuple[tuple[Span, str], ...] = ()
    ) -> Diagnostic:
        """An error at this place, with a note for each further link of the chain."""
        notes = [f"{use.activation.title} {use.deed} at {use.span.place}" for use in self.chain()][1:]
        if len(notes) > _MOST_NOTES:
            notes[_MOST_NOTES - 2 : -1] = [f"and so on, through {len(notes) - _MOST_NOTES + 1} more calls"]
        related = tuple((span, role) for span, role in related if span != self.span)
        return Diagnostic(
            "error", code, title, self.span, f"this {self.deed}", tuple(notes), help, None, related
        )
