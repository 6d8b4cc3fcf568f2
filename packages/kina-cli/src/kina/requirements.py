"""Refuses a function for a target that lacks a capability that it needs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from kina_ad import Specialisation
from kina_hw.targets import ALL_TARGETS, Target
from kina_syntax import Diagnostic
from kina_types.core.capabilities import has
from kina_types.core.display import spell
from kina_types.core.effects import Use
from kina_types.core.effects.activations import varies
from kina_types.core.effects.requirements import Requirements
from kina_types.core.ir import NOWHERE, Function, Module
from kina_types.core.walk import callees

_MISSING, _NO_TARGET = "K6020", "K6030"


def of_call(
    module: Module, function: Function, specialisation: Specialisation, target: Target
) -> list[Diagnostic]:
    """The errors of compiling one function."""
    requirements = Requirements(module, target.capabilities)
    uses = requirements.missing(function, dict(specialisation.elements), specialisation.omitted)
    return [_missing(function, use, target) for use in uses]


def of_program(module: Module, target: Target | None) -> list[Diagnostic]:
    """The errors of compiling the outermost functions. Without a target, a warning for what none can run."""
    inferred = {
        each: Requirements(module, each.capabilities) for each in ((target,) if target else ALL_TARGETS)
    }
    found = []
    for function in outermost(module):
        lacks = {
            each: requirements.missing(function, {}, dict(function.defaults))
            for each, requirements in inferred.items()
        }
        if target:
            found += [_missing(function, use, target) for use in lacks[target]]
        elif all(lacks.values()):
            notes = (f"{each.name} lacks {spell(uses[0].effect)}" for each, uses in lacks.items())
            title, help = f"no target can run {function.name}", "choose between them with `if target has`"
            place = function.span or NOWHERE
            found.append(Diagnostic("warning", _NO_TARGET, title, place, notes=tuple(notes), help=help))
    return found


def outermost(module: Module) -> Iterator[Function]:
    """`main`, and the file's functions that have no caller but those that they call themselves.

    The others are judged where they are called, which may be under `if target has`.
    """
    direct = {
        function.name: set().union(*map(callees, (function.body, *dict(function.defaults).values())))
        for function in module.functions
    }
    reached = {name: _reached(name, direct) for name in direct}
    for function in module.functions:
        name = function.name
        callers = {caller for caller in reached if name in reached[caller]}
        if name == "main" or ("." not in name and callers <= reached[name]):
            yield function


def _reached(name: str, direct: dict[str, set[str]]) -> set[str]:
    found: set[str] = set()
    pending = [name]
    while pending:
        new = direct.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


def _missing(function: Function, use: Use, target: Target) -> Diagnostic:
    *_, origin = use.chain()
    capability = origin.deed.split()[-1] if varies(use.effect) else spell(use.effect)
    able = [each.name for each in ALL_TARGETS if has(each.capabilities, use.effect) is not False]
    error = use.diagnostic(
        _MISSING,
        f"{function.name} needs {capability}, which the target {target.name} lacks",
        f"make the call only under `if target has {capability}`, or choose another target",
    )
    where = f"the targets that have it are {', '.join(able)}" if able else "no target has it"
    return replace(error, title=f"{error.title}; {where}")
