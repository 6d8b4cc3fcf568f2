"""The passes of this package, in order."""

from __future__ import annotations

from kina_sparse.interface import Leaf, Lowered
from kina_types.core.ir import Module
from kina_types.core.types import DType


def lower(module: Module, index: DType = DType.I64) -> Lowered:
    """A staged module, with each sparse tensor as its arrays. `index` is the type of parameters' indices."""
    body = module.functions[0].body
    return Lowered(
        module,
        tuple(Leaf(None, place) for place in range(len(body.parameters))),
        tuple(Leaf(None, place) for place in range(len(body.results))),
    )
