"""Reads `FILE [FN] name=value ...`, as the commands that compile take it."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

from kina.checking import check_file
from kina.commands import UsageError
from kina.commands.output import print_diagnostics
from kina.program import Program, accept
from kina_types.core.ir import Function


def open_program(path: str) -> Program:
    checked = check_file(path)
    program = accept(checked)
    print_diagnostics(checked.diagnostics)
    return program


def split(words: Sequence[str]) -> tuple[str | None, dict[str, str]]:
    """The function's name, if there is one, and the text of each value."""
    function = unicodedata.normalize("NFC", words[0]) if words and "=" not in words[0] else None
    bindings: dict[str, str] = {}
    for word in words[function is not None :]:
        name, equals, text = word.partition("=")
        if not (name and equals and text):
            raise UsageError(f"expected name=value, got `{word}`; quote a value that has spaces")
        if (name := unicodedata.normalize("NFC", name)) in bindings:
            raise UsageError(f"`{name}` is given twice")
        bindings[name] = text
    return function, bindings


def choose(program: Program, name: str | None) -> Function:
    functions, file = program.functions, program.sources[0].name
    if not functions:
        raise UsageError(f"{file} declares no function")
    if name is None and len(functions) == 1:
        [name] = functions
    if (name or "main") not in functions:
        raise UsageError(f"{file} has no function `{name or 'main'}`; name one of {', '.join(functions)}")
    return functions[name or "main"]
