"""Which flat arrays stand for each parameter and result of a lowered entry point.

`specs/sparsity.md` says what the arrays of a format hold.
"""

from __future__ import annotations

from dataclasses import dataclass

from kina_types.core.ir import Module
from kina_types.core.refinements import Format


@dataclass(frozen=True, slots=True)
class Leaf:
    """One tensor of the staged entry point, as places among the lowered one's parameters or results.

    `indices` are, level by level, `pos` and `crd` of a compressed level and `crd` of a singleton. A leaf with
    the pattern of a parameter has none of its own: `pattern_of` is that one's place in `Lowered.parameters`.
    """

    format: Format | None
    values: int
    indices: tuple[int, ...] = ()
    pattern_of: int | None = None


@dataclass(frozen=True, slots=True)
class Lowered:
    """A flat module with no sparse tensor, and a leaf for each parameter and result that the entry had."""

    module: Module
    parameters: tuple[Leaf, ...]
    results: tuple[Leaf, ...]
