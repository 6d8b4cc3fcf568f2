"""What a user would call a value of flat core, many of which have no name of their own."""

from __future__ import annotations

import re

from kina_types.core import ops
from kina_types.core.ir import Module, Value
from kina_types.core.walk import blocks_of, nested

_REARRANGES = ops.Reshape | ops.Transpose | ops.Placed


def names(module: Module) -> dict[Value, str]:
    """The better names. A layer's weight in a loop over a list is named without its position."""
    found: dict[Value, str] = {}
    statements = [statement for function in module.functions for statement in nested(function.body)]

    def name(value: Value) -> str:
        return found.get(value) or value.name

    for statement in statements:
        op, operands = statement.op, statement.operands
        if isinstance(op, ops.For | ops.While):
            for block in blocks_of(op):
                for parameter, first in zip(block.parameters, operands, strict=True):
                    if "." in name(first):
                        found[parameter] = name(first)
        elif isinstance(op, ops.Pick) and "." in name(operands[0]):
            found[statement.results[0]] = re.sub(r"\.\d+\b", "", name(operands[0]))
        elif isinstance(op, _REARRANGES) and (not statement.results[0].name or "." in name(operands[0])):
            found[statement.results[0]] = name(operands[0])
    for statement in reversed(statements):
        op, operands = statement.op, statement.operands
        if isinstance(op, ops.Like) and name(operands[1]):
            found[operands[0]] = f"grad {name(operands[1])}"
        elif isinstance(op, _REARRANGES) and not name(operands[0]):
            found[operands[0]] = name(statement.results[0])
    return found
