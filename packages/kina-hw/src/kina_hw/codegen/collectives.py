"""Host code that asks `kina_call.collective` for an exchange with other devices."""

from __future__ import annotations

from collections.abc import Sequence

from kina_hw.tile import ir
from kina_hw.tile.ir import INDEX, POINTER
from kina_hw.tile.output import element_number
from kina_hw.tile.term import Term
from kina_types.core import ops
from kina_types.core.collectives import request
from kina_types.core.types import DType

FAILURE = ("K7330", "the devices could not exchange their tensors")

_SLOT = 8
_VIEW_SLOTS = 4


def exchange(call: Term, op: ops.Collective, tensors: Sequence[tuple[DType, Sequence[Term], Term]]) -> Term:
    """Not 0 if it failed. The tensors, each with its shape and address, are the operands then the results."""
    builder = call.builder
    views = builder.stack(len(tensors) * _VIEW_SLOTS * _SLOT)
    for position, (dtype, extents, data) in enumerate(tensors):
        shape = builder.stack(max(len(extents), 1) * _SLOT)
        for axis, extent in enumerate(extents):
            shape.store(extent, axis)
        fields = (builder.index(element_number(dtype)), builder.index(len(extents)), shape, data)
        for slot, field in enumerate(fields, position * _VIEW_SLOTS):
            views.store(field, slot)
    text = builder.value(ir.Data(request(op).encode() + b"\0"), (), POINTER)
    return builder.value(ir.Collective(), (call, text, builder.index(len(tensors)), views), INDEX)
