"""Which functions take a seed when they are called from outside. `handling_random.py` stages those."""

from __future__ import annotations

from dataclasses import replace

from kina_types.core.effects import RANDOM, rows
from kina_types.core.ir import Function, Generic, Module

SEED = "seed"
HANDLER = "std.random.seeded"


def entry_points(module: Module) -> dict[str, Function]:
    """Each function as seen from outside: one that leaves Random unhandled has a generic `seed`."""
    functions = {function.name: function for function in module.functions}
    if HANDLER not in functions:
        return functions
    for name, uses in rows(module).items():
        function = functions[name]
        if any(use.effect.name == RANDOM for use in uses) and not _has_own_seed(function):
            functions[name] = replace(function, generics=(*function.generics, Generic(SEED)))
    return functions


def _has_own_seed(function: Function) -> bool:
    return SEED in (
        *(each.name for each in function.generics),
        *(each.name for each in function.body.parameters),
    )
