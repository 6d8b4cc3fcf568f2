"""The well-typed programs that the passes of this package refuse."""

from __future__ import annotations

from kina_syntax import Diagnostic


class SparseError(Exception):
    """A program that breaks a rule of sparsity, structure or routing."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))
