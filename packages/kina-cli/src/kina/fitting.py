"""Checks a program's kernels against a target before any call."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from kina.generics import is_first_order, tile_defaults
from kina.inferring import representative
from kina.requirements import outermost
from kina_ad import StageError, stage
from kina_hw.kernels.fitting import faults
from kina_hw.targets import ALL_TARGETS, Target
from kina_syntax import Diagnostic
from kina_types.core.capabilities import mentions
from kina_types.core.ir import Function, Module
from kina_types.core.ops import Has
from kina_types.core.tiles import is_kernel
from kina_types.core.walk import callees


def of_program(module: Module, target: Target | None) -> list[Diagnostic]:
    """A kernel that the program calls is judged at the sizes of that call.

    A tile's size with no default stays symbolic, and so must fit whatever the function's facts allow.
    """
    reaching = {each.name for each in module.functions if is_kernel(each)}
    while callers := {each.name for each in module.functions if callees(each.body) & reaching} - reaching:
        reaching |= callers
    asked = [target] if target else ALL_TARGETS if mentions(module, Has) else [None]
    offers = dict.fromkeys(each.capabilities if each else frozenset() for each in asked)
    found = (
        fault
        for function in outermost(module)
        if function.name in reaching and is_first_order(function)
        for offered in offers
        for fault in _faults(module, function, offered, target)
    )
    return list({(each.code, each.span): each for each in found}.values())


def _faults(
    module: Module, function: Function, offered: frozenset[str], target: Target | None
) -> Iterator[Diagnostic]:
    opened = replace(function, tile_sizes=frozenset())
    module = replace(
        module, functions=tuple(opened if each is function else each for each in module.functions)
    )
    chosen = representative(opened)
    chosen = replace(
        chosen, sizes={**tile_defaults(function, chosen.sizes), **chosen.sizes}, capabilities=offered
    )
    try:
        flat = stage(module, function.name, chosen).module
    except StageError:
        return  # It is no entry point, and is judged when what calls it is compiled.
    yield from (found := faults(flat, target))
    # A tile whose size is still open is no Triton tile yet.
    if target and target.is_gpu and not found and function.tile_sizes <= chosen.sizes.keys():
        from kina_hw.triton.handwritten import lost_grids, with_grids

        yield from with_grids(flat)[1]
        yield from lost_grids(module, flat)
