"""Checks a program as every command does: its types, and then its layouts, formats, structures and routes.

Those are inferred over flat core, so each function that reaches one is staged for the purpose. A program
that has none imports nothing more.
"""

from __future__ import annotations

import os
from dataclasses import replace

import kina_types
from kina_types import Checked
from kina_types.core.annotations import is_refined
from kina_types.core.ir import Function, Module
from kina_types.core.ops import Grouped
from kina_types.core.walk import callees, nested


def check(text: str) -> Checked:
    return _completed(kina_types.check(text))


def check_file(path: str | os.PathLike[str]) -> Checked:
    return _completed(kina_types.check_file(path))


def _completed(checked: Checked) -> Checked:
    module = checked.intact
    if module is None or not (functions := _reaching(module)):
        return checked
    from kina.inferring import faults

    # What is wrong in a function is wrong again in each of its callers.
    found = {each.span: each for function in functions[::-1] for each in faults(module, function, checked.ok)}
    order = {source.name: position for position, source in enumerate(checked.sources)}
    diagnostics = sorted(
        [*checked.diagnostics, *found.values()],
        key=lambda each: (order.get(each.file, len(order)), each.span.start),
    )
    is_refused = any(each.severity == "error" for each in found.values())
    return replace(checked, diagnostics=diagnostics, module=None if is_refused else checked.module)


def _reaching(module: Module) -> list[Function]:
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
