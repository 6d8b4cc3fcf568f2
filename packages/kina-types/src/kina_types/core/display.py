"""Types in the spelling of the surface language, for messages and signatures."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from kina_smt import Dim
from kina_types.core.types import (
    BATCHED,
    Argument,
    Capability,
    CellType,
    DType,
    EffectType,
    ElementVariable,
    FunctionType,
    Index,
    ListType,
    Pack,
    StructType,
    TensorType,
    TupleType,
    TypeVariable,
)

__all__ = ["show"]


def show(term: Argument | Pack | EffectType, found: Collection[str] = ()) -> str:
    """A type, element type, shape or dimension as a user writes it. Names in `found` are shown as `?K`."""

    def listed(terms: Iterable[Argument | Pack | EffectType]) -> str:
        return ", ".join(show(item, found) for item in terms)

    match term:
        case Dim():
            return f"?{term}" if term.variable in found else str(term)
        case Pack(name):
            return f"*{name}"
        case tuple():
            return f"[{listed(term)}]"
        case DType():
            return str(term)
        case Index(bound):
            return f"Index[{show(bound, found)}]"
        case ElementVariable(name, wide=True):
            return f"Wide[{name}]"
        case TypeVariable(name, (size, *axes)):
            return f"Batched[{listed((TypeVariable(name, tuple(axes)), size))}]"
        case ElementVariable(name) | TypeVariable(name):
            return name
        case TensorType(element, shape):
            return show(element, found) + (show(shape, found) if shape else "")
        case TupleType(items):
            return f"({listed(items)}{',' if len(items) == 1 else ''})"
        case StructType(name, arguments) | EffectType(name, arguments):
            name = "Batched" if name == BATCHED else name
            spliced = [item for each in arguments for item in (each if isinstance(each, tuple) else (each,))]
            return f"{name}[{listed(spliced)}]" if spliced else name
        case ListType(item, length):
            return f"List[{listed((item, length))}]"
        case FunctionType(parameters, result, effects, requires):
            allowed = "" if effects is None else f" with {listed(effects) or 'Pure'}"
            needed = f" requires {', '.join(map(spell, requires))}" if requires else ""
            return f"fn({listed(parameters)}) -> {show(result, found)}{allowed}{needed}"
        case CellType(content):
            return f"var {show(content, found)}"


def spell(capability: Capability) -> str:
    """As a program writes it, and as a target lists it."""
    arguments = ", ".join(map(show, capability.arguments))
    return f"{capability.name}({arguments})" if arguments else capability.name
