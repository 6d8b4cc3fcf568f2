"""Checks a program as every command does: its types, and then its layouts, formats, structures and routes.

Those are inferred over flat core, so each function that reaches one is staged for the purpose. A program
that has none imports nothing more.
"""

from __future__ import annotations

import os
from dataclasses import replace

import kina_types
from kina import progress
from kina_hw.targets import ALL_TARGETS, Target
from kina_syntax import Diagnostic
from kina_syntax.collector import uncollected
from kina_types import Checked
from kina_types.core.annotations import is_refined
from kina_types.core.capabilities import mentions
from kina_types.core.ir import Function, Module
from kina_types.core.ops import Grouped, Has, Needs
from kina_types.core.tiles import has_kernels
from kina_types.core.walk import callees, nested


@uncollected()
def check(text: str, path: str | None = None) -> Checked:
    return completed(kina_types.check(text, path))


@uncollected()
def check_file(path: str | os.PathLike[str], target: Target | None = None) -> Checked:
    """With a target, also whether the program can be compiled for it."""
    with progress.doing(f"checking {os.fspath(path)}"):
        return completed(kina_types.check_file(path), target)


def is_complete(checked: Checked) -> bool:
    """Whether `completed` has nothing to look at."""
    module = checked.intact
    return module is None or not (reaching(module) or mentions(module, Needs) or has_kernels(module))


def completed(checked: Checked, target: Target | None = None) -> Checked:
    module = checked.intact
    found: list[Diagnostic] = []
    if module is not None and (functions := reaching(module)):
        from kina.inferring import faults

        # Each side of an `if target has` is staged for some target.
        asked = ((target,) if target else ALL_TARGETS) if mentions(module, Has) else (target,)
        every = (
            fault
            for function in functions[::-1]
            for each in asked
            for fault in faults(module, function, checked.ok, each)
        )
        # What is wrong in a function is wrong again in each of its callers.
        found += {fault.span: fault for fault in every}.values()
    if module is not None and mentions(module, Needs):
        from kina.requirements import of_program

        found += of_program(module, target)
    if module is not None and checked.ok and has_kernels(module):
        from kina import fitting

        found += fitting.of_program(module, target)
    if not found:
        return checked
    order = {source.name: position for position, source in enumerate(checked.sources)}
    diagnostics = sorted(
        [*checked.diagnostics, *found],
        key=lambda each: (order.get(each.file, len(order)), each.span.start),
    )
    is_refused = any(each.severity == "error" for each in found)
    return replace(checked, diagnostics=diagnostics, module=None if is_refused else checked.module)


def reaching(module: Module) -> list[Function]:
    """The functions that have a refinement or a route, and then those that call them, however indirectly."""
    found = {
        function.name: function
        for function in module.functions
        if is_refined(function) or any(isinstance(each.op, Grouped) for each in nested(function.body))
    }
    while found and (
        callers := {
            function.name: function
            for function in module.functions
            if function.name not in found and not callees(function.body).isdisjoint(found)
        }
    ):
        found |= callers
    return list(found.values())
