"""What goes into staging and what comes out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from kina_ad.analysis import length_variables
from kina_types.core.ir import Function, Module
from kina_types.core.refinements import Format
from kina_types.core.types import DType, Type


@dataclass(frozen=True, slots=True)
class Specialisation:
    """The choices that are fixed at compile time, each by the name of a generic of the entry point."""

    # The rank of each pack. The axes of `*A` become the dimensions `A.0`, `A.1` and so on.
    ranks: Mapping[str, int] = field(default_factory=dict)
    # The element type of each `T: Float`.
    elements: Mapping[str, DType] = field(default_factory=dict)
    # Dimensions to compile in: all of `static_dimensions(function)`, and any others that you like.
    sizes: Mapping[str, int] = field(default_factory=dict)
    # The type of each `Tree` or `Type` generic. The dimensions that it names become generics of the result.
    types: Mapping[str, Type] = field(default_factory=dict)
    # The parameters that take their defaults.
    omitted: frozenset[str] = frozenset()
    # The type of the index arrays of sparse parameters.
    indices: DType = DType.I32
    # The format of each sparse tensor in a `Tree` or `Type` parameter, by its path, as in `p.edges`.
    formats: Mapping[str, Format] = field(default_factory=dict)
    # What `target has`, each as a program spells it.
    capabilities: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Staged:
    """A flat module, and how the tensors of its entry point nest.

    The entry point takes the tensor leaves of `parameters` and gives those of `result`, depth first and from
    left to right. Its generics are the dimensions left open, and its binds are the `?K` of `result`.
    """

    module: Module
    parameters: tuple[tuple[str, Type], ...]
    result: Type
    # The generic that is the seed of its random numbers, if it has such a one.
    seed: str | None = None


def static_dimensions(function: Function) -> frozenset[str]:
    """The dimensions that the sizes of a function's lists and tiles depend on. Staging needs them fixed."""
    return length_variables(parameter.type for parameter in function.body.parameters) | function.tile_sizes
