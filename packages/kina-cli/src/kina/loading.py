"""Turns source into a Python object whose attributes are the program's functions."""

from __future__ import annotations

import os
import warnings
from typing import TYPE_CHECKING

import kina_types
from kina.backends import BACKENDS
from kina.entry import Entry
from kina.errors import CompileWarning
from kina.program import Program, accept


class Module:
    """A checked program. Each function that its own file declares is an attribute, compiled when called."""

    def __init__(self, program: Program, backend: str) -> None:
        vars(self).update({name: Entry(program, name, BACKENDS[backend]) for name in program.functions})

    def __repr__(self) -> str:
        return f"<kina.Module with {', '.join(vars(self)) or 'no functions'}>"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Entry: ...


def load(path: str | os.PathLike[str], *, backend: str = "jit") -> Module:
    """Checks a `.kina` or `.kir` file. Raises CompileError if it is unreadable or has errors."""
    return _module(kina_types.check_file(os.fspath(path)), backend)


def loads(text: str, *, backend: str = "jit") -> Module:
    """Checks a program given as text. It imports files relative to the working directory."""
    if not isinstance(text, str):
        raise TypeError(f"kina.loads takes source text, not {type(text).__name__}; kina.load reads a file")
    return _module(kina_types.check(text), backend)


def _module(checked: kina_types.Checked, backend: str) -> Module:
    if backend not in BACKENDS:
        raise ValueError(f"there is no back end {backend!r}; choose {' or '.join(map(repr, BACKENDS))}")
    program = accept(checked)
    for diagnostic in checked.diagnostics:
        warnings.warn(CompileWarning(diagnostic), stacklevel=3)
    return Module(program, backend)
