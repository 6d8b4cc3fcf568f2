"""The `%%kina` cell magic of IPython and Jupyter, which `%load_ext kina` registers."""

from __future__ import annotations

import keyword
import sys
from typing import Any

from kina import checking
from kina.backends import BACKENDS
from kina.commands.output import print_diagnostics
from kina.loading import Module
from kina.program import accept


def register(shell: Any) -> None:
    def kina(line: str, cell: str) -> None:
        """%%kina [NAME] [--backend B]: defines the cell's functions, or with NAME a module that has them."""
        _run_cell(shell, line.split(), cell)

    shell.register_magic_function(kina, magic_kind="cell", magic_name="kina")


def _run_cell(shell: Any, words: list[str], cell: str) -> None:
    backend = "jit"
    if words[-2:-1] == ["--backend"]:
        *words, _, backend = words
    is_named = len(words) == 1 and words[0].isidentifier() and not keyword.iskeyword(words[0])
    if backend not in BACKENDS or (words and not is_named):
        print(f"usage: %%kina [NAME] [--backend {'|'.join(BACKENDS)}]", file=sys.stderr)
        return
    # The first line is the magic's, so lines are numbered as the notebook shows them.
    checked = checking.check(f"\n{cell}")
    print_diagnostics(checked.diagnostics)
    if checked.ok:
        module = Module(accept(checked), backend)
        shell.push({words[0]: module} if is_named else dict(vars(module)))
