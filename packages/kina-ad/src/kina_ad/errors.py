"""The well-typed programs that staging refuses, in the user's terms."""

from __future__ import annotations

from dataclasses import dataclass, replace

from kina_syntax import Diagnostic, Span
from kina_types.core import ops
from kina_types.core.effects import RANDOM
from kina_types.core.ir import NOWHERE, Statement


class StageError(Exception):
    """A well-typed program that cannot be made flat."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))

    def through(self, statement: Statement, span: Span | None) -> StageError:
        """The error once it has unwound a statement. One about effects gathers the calls that led to it."""
        match statement.op:
            case ops.Call(name) | ops.Perform(operation=name):
                note = f"`{name}` is called here"
            case ops.Apply():
                note = "a function is called here"
            case _:
                return self
        first, *others = self.diagnostics
        if not first.code.startswith("K3") or span in (None, first.span, *dict(first.related)):
            return self
        assert span is not None
        return StageError(replace(first, related=(*first.related, (span, note))), *others)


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


def too_complex(why: str, help: str | None = None) -> Refusal:
    return Refusal("K2850", "this is too complex to compile", why, help)


def unhandled(effect: str, operation: str) -> Refusal:
    help = "put a `handle` around one of these calls; an entry point may leave only Io and Random unhandled"
    if effect == RANDOM:
        help = "call `seeded(seed, fn() { ... })` of std.random, as a function with a `seed` of its own must"
    return Refusal("K3500", f"nothing handles the effect {effect}", f"this performs `{operation}`", help)


def misplaced_resume() -> Refusal:
    why = "it may be the clause's second, or it is inside more than branches"
    help = "a clause resumes at most once, in its own body or on each side of an `if` there"
    return Refusal("K3510", "this `resume` cannot be compiled", why, help)


def unbounded_wait(place: str, resume: Span | None) -> StageError:
    why = f"the operation is performed in {place}, so there is no telling how many clauses will wait"
    help = "do the work before `resume`, keeping a `var`, or perform the operation in a `for` loop"
    return Refusal("K3520", "the work after this `resume` cannot be compiled", why, help).at(resume)


def unsaveable(why: str, resume: Span | None) -> StageError:
    help = "work it out before `resume`, and keep a tensor whose size is known at the `handle`"
    return Refusal("K3530", "the work after this `resume` cannot be compiled", why, help).at(resume)


def unsized_exit(type_: str) -> Refusal:
    why = f"it gives a {type_}, whose shape makes sense only if it is not left"
    help = "name the extent itself, as in `f32[?K]`"
    return Refusal("K3540", "a handler cannot leave this early", why, help)


def hidden_operation(operation: str) -> Refusal:
    why = f"a function in a `var` performs `{operation}`, for both a recursive function and a clause"
    help = "give the clause and the recursive function a `let` each"
    return Refusal("K3550", "this operation cannot be compiled", why, help)
