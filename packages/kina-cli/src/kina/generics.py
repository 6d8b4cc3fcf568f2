"""What calls and `kina emit` both need to know about the choices for a function's generics."""

from __future__ import annotations

from collections.abc import Mapping

from kina_smt import Fact
from kina_types.core.effects import BUILT_IN, RANDOM, rows
from kina_types.core.ir import Function, Module
from kina_types.core.types import DType, FunctionType, ListType, StructType, TupleType, Type

FLOATS = tuple(dtype.value for dtype in DType if dtype.is_float)


def with_effects_handled(module: Module) -> set[str]:
    """The functions that leave only effects that an entry point may."""
    allowed = {*BUILT_IN, RANDOM}
    return {name for name, uses in rows(module).items() if all(use.effect.name in allowed for use in uses)}


def is_first_order(function: Function) -> bool:
    """Whether it neither takes nor returns a function, and so can be called from outside the program."""
    parameters = (parameter.type for parameter in function.body.parameters)
    return not any(map(_holds_function, (*parameters, *function.result_types)))


def _holds_function(type_: Type) -> bool:
    match type_:
        case TupleType(items):
            return any(map(_holds_function, items))
        case StructType(_, _, fields):
            return any(_holds_function(content) for _, content in fields)
        case ListType(item, _):
            return _holds_function(item)
    return isinstance(type_, FunctionType)


def broken_fact(function: Function, sizes: Mapping[str, int]) -> Fact | None:
    """A `where` fact that the sizes alone make false. Staging assumes that there is none."""
    decided = (fact for fact in function.facts if fact.variables and fact.variables <= sizes.keys())
    return next((fact for fact in decided if not fact.evaluate(sizes)), None)


def tile_defaults(function: Function, given: Mapping[str, int]) -> dict[str, int]:
    """The sizes of tiles that have defaults, where those need no more than the given sizes."""
    sizes: dict[str, int] = {}
    for generic in function.generics:
        default, known = generic.default, {**sizes, **given}
        if generic.name in function.tile_sizes and default is not None and default.variables <= known.keys():
            sizes[generic.name] = default.evaluate(known)
    return sizes
