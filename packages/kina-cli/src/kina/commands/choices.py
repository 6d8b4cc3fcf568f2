"""Makes a specialisation from words such as `A=2 T=f32 L=12`, when there are no arguments to read it off."""

from __future__ import annotations

from collections.abc import Mapping

from kina.commands import UsageError
from kina.generics import FLOATS, broken_fact, tile_defaults
from kina_ad import Specialisation, static_dimensions
from kina_smt import Dim
from kina_types.core.ir import Function, Kind
from kina_types.core.types import MAX_RANK, DType, TensorType

_TILE_SIZE = 64
_LENGTHS_TRIED = range(1, 65)


def specialisation(function: Function, bindings: Mapping[str, str]) -> Specialisation:
    """What is left out gets the simplest choice. A Tree or a Type is one f32 vector."""

    def named(*kinds: Kind) -> list[str]:
        return [generic.name for generic in function.generics if generic.kind in kinds]

    chosen = sizes(function, bindings)
    return Specialisation(
        ranks={name: _number(name, bindings.get(name, "1"), MAX_RANK) for name in named(Kind.PACK)},
        elements={name: _element(name, bindings.get(name, "f32")) for name in named(Kind.FLOAT)},
        sizes=_with_lengths(function, chosen),
        types={name: TensorType(DType.F32, (Dim.var(f"{name}.0"),)) for name in named(Kind.TREE, Kind.TYPE)},
    )


def sizes(function: Function, bindings: Mapping[str, str]) -> dict[str, int]:
    """The dimensions among the bindings."""
    kinds = {
        each.name: each.kind for each in function.generics if each.kind in (Kind.DIM, Kind.PACK, Kind.FLOAT)
    }
    for name in bindings:
        if name not in kinds:
            known = ", ".join(kinds) or "none"
            raise UsageError(f"{function.name} has no generic `{name}` to choose; it has {known}")
    return {
        name: _number(name, bindings[name], 2**63 - 1)
        for name in kinds
        if name in bindings and kinds[name] is Kind.DIM
    }


def _with_lengths(function: Function, chosen: dict[str, int]) -> dict[str, int]:
    """The chosen sizes, and for the other lengths of lists the least that the function accepts.

    The size of a tile is its default, if it has one.
    """
    chosen = tile_defaults(function, chosen) | chosen
    chosen |= dict.fromkeys(function.tile_sizes - chosen.keys(), _TILE_SIZE)
    others = sorted(static_dimensions(function) - chosen.keys())
    for length in _LENGTHS_TRIED:
        sizes = chosen | dict.fromkeys(others, length)
        if (fact := broken_fact(function, sizes)) is None:
            return sizes
    raise UsageError(f"{function.name} needs `{fact}`; choose sizes that meet it, as in L=12")


def _number(name: str, text: str, most: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= most):
        raise UsageError(f"`{name}` must be a whole number from 0 to {most}, not `{text}`")
    return int(text)


def _element(name: str, text: str) -> DType:
    if text not in FLOATS:
        raise UsageError(f"`{name}` must be one of {', '.join(FLOATS)}, not `{text}`")
    return DType(text)
