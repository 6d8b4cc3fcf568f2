"""Prints diagnostics for a person."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable

from kina.progress import is_terminal
from kina_syntax import Diagnostic, render


def print_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    colour = is_terminal() and not os.environ.get("NO_COLOR")
    for diagnostic in diagnostics:
        print(render(diagnostic, colour=colour), end="\n\n", file=sys.stderr)
