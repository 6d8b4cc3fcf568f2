"""How the compiler's diagnostics reach a Python caller."""

from __future__ import annotations

import traceback
from collections.abc import Iterable
from pathlib import Path

from kina_syntax import Diagnostic, Source, Span, render


class CompileError(Exception):
    """A program was refused. `diagnostics` has every error, and the warnings beside them."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(map(render, self.diagnostics))


class CompileWarning(UserWarning):
    """A program was accepted, but probably does not mean what it says."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic)
        self.diagnostic = diagnostic


def whole_file(name: str) -> Span:
    """The place of a problem that has no line."""
    return Span(Source(name, ""), 0, 0)


def fault(error: Exception, doing: str, span: Span) -> Diagnostic:
    """An exception that Kina did not expect, as a message."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    origin = "/".join(Path(frame.filename).parts[-2:])
    return Diagnostic(
        "error",
        "K9010",
        f"Kina failed while {doing}; the fault is Kina's, not the program's",
        span,
        notes=(f"{type(error).__name__}: {error} ({origin}:{frame.lineno})",),
        help="please report it with the program; `KINA_TRACEBACK=1 kina ...` prints the whole traceback",
    )
