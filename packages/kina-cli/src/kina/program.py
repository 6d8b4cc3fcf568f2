"""A program that has passed the checker."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from kina.errors import CompileError, whole_file
from kina_ad import entry_points
from kina_syntax import Source, Span
from kina_types import Checked
from kina_types.core import ir


@dataclass(frozen=True)
class Program:
    """`sources` are its own file and then all that it imports."""

    module: ir.Module
    sources: tuple[Source, ...]

    @cached_property
    def functions(self) -> dict[str, ir.Function]:
        """The possible entry points. Imported functions have qualified names, and are not among them."""
        return {name: function for name, function in entry_points(self.module).items() if "." not in name}

    def place_of(self, name: str) -> Span:
        return self.functions[name].span or whole_file(self.sources[0].name)


def accept(checked: Checked) -> Program:
    if not checked.ok or checked.module is None:
        raise CompileError(checked.diagnostics)
    return Program(checked.module, checked.sources)
