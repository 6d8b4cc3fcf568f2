"""The well-typed programs that staging refuses, in the user's terms."""

from __future__ import annotations

from dataclasses import dataclass

from kina_syntax import Diagnostic, Span
from kina_types.core.ir import NOWHERE


class StageError(Exception):
    """A well-typed program that cannot be made flat."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


@dataclass
class Refusal(Exception):
    """A `StageError` that has yet to reach the statement that caused it."""

    code: str
    title: str
    label: str
    help: str | None = None

    def at(self, span: Span | None) -> StageError:
        return StageError(
            Diagnostic("error", self.code, self.title, span or NOWHERE, self.label, help=self.help)
        )


def dynamic_function(why: str, help: str) -> Refusal:
    return Refusal("K2810", "this function would only be known at run time", why, help)


def replaced_function(by: str, variable: str) -> Refusal:
    help = "keep the numbers that change in a `var`, and one function that reads them"
    return dynamic_function(f"{by} may put another in {spell(variable)}", help)


def spell(variable: str) -> str:
    return f"`var {variable}`" if variable else "a `var`"


def dynamic_list(why: str) -> Refusal:
    help = "the length of a list is fixed at compile time; `stack` the items into a tensor instead"
    return Refusal("K2820", "the length of this list would only be known at run time", why, help)


def endless(why: str) -> Refusal:
    help = "a recursive call may change dimensions and values, but not ranks, types or how closures nest"
    return Refusal("K2830", "this recursion needs endlessly many versions of a function", why, help)


def bad_entry(name: str, why: str, help: str | None = None) -> Refusal:
    return Refusal("K2840", f"{name} cannot be compiled as an entry point", why, help)


def too_complex(why: str) -> Refusal:
    return Refusal("K2850", "this is too complex to compile", why)
