"""The refusal of a program that cannot be spread over its mesh as it asks."""

from __future__ import annotations

from collections.abc import Iterable

from kina_syntax import Diagnostic

FORBIDDEN, UNEVEN, NO_AXIS, TOO_LARGE, UNSIZED = "K4210", "K4220", "K4230", "K4410", "K4420"


class ShardingError(Exception):
    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__("\n".join(diagnostic.title for diagnostic in self.diagnostics))
