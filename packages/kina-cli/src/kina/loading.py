"""Turns source into a Python object whose attributes are the program's functions."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import kina_types
from kina import checking
from kina.backends import BACKENDS
from kina.entry import Entry, entry_for
from kina.errors import CompileError, CompileWarning, fault, whole_file
from kina.program import Program, accept


class Module:
    """A checked program. Each function that its own file declares is an attribute, compiled when called."""

    def __init__(self, program: Program, backend: str, mpi: bool = False) -> None:
        world = None
        if mpi:
            from kina_runtime.devices.mpi import join

            world = join()
        vars(self).update(
            {name: entry_for(program, name, BACKENDS[backend], world) for name in program.functions}
        )

    def __repr__(self) -> str:
        return f"<kina.Module with {', '.join(vars(self)) or 'no functions'}>"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Entry: ...


def load(path: str | os.PathLike[str], *, backend: str = "jit", mpi: bool = False) -> Module:
    """Checks a `.kina` or `.kir` file. Raises CompileError if it is unreadable or has errors.

    With `mpi`, the devices of its meshes are the ranks of the job that this process is in.
    """
    name = os.fspath(path)
    return _module(partial(checking.check_file, name), name, backend, mpi)


def loads(text: str, *, backend: str = "jit", mpi: bool = False) -> Module:
    """Checks a program given as text. It imports files relative to the working directory."""
    if not isinstance(text, str):
        raise TypeError(f"kina.loads takes source text, not {type(text).__name__}; kina.load reads a file")
    return _module(partial(checking.check, text), "<input>", backend, mpi)


def _module(check: Callable[[], kina_types.Checked], name: str, backend: str, mpi: bool) -> Module:
    if backend not in BACKENDS:
        raise ValueError(f"there is no back end {backend!r}; choose one of {', '.join(map(repr, BACKENDS))}")
    try:
        checked = check()
    except Exception as error:
        raise CompileError([fault(error, "checking the program", whole_file(name))]) from error
    program = accept(checked)
    for diagnostic in checked.diagnostics:
        warnings.warn(CompileWarning(diagnostic), stacklevel=3)
    return Module(program, backend, mpi)
