"""The entry to the compiler of stored formats."""

from __future__ import annotations

from kina_sparse.interface import Leaf, Lowered
from kina_types.core import ops
from kina_types.core.ir import Module
from kina_types.core.types import DType
from kina_types.core.walk import nested


def lower(module: Module, index: DType = DType.I64) -> Lowered:
    """A staged module, with each sparse tensor as its arrays. `index` is the type of parameters' indices."""
    statements = (statement for function in module.functions for statement in nested(function.body))
    if any(isinstance(statement.op, ops.Stored | ops.Convert) for statement in statements):
        from kina_sparse.stored.entry import lower_stored  # It needs NumPy, which other programs may not.

        return lower_stored(module, index)
    body = module.functions[0].body
    return Lowered(
        module,
        tuple(Leaf(None, place) for place in range(len(body.parameters))),
        tuple(Leaf(None, place) for place in range(len(body.results))),
    )
