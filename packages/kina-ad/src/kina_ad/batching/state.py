"""Recognises the ways of changing an outer `var` that do not make one example wait for the last."""

from __future__ import annotations

from collections import Counter

from kina_ad.batching.axes import INTEGER, ZERO
from kina_smt import Dim, maximum
from kina_types.core import ops
from kina_types.core.ir import Block, Value
from kina_types.core.walk import nested, used_values


def stride(block: Block, start: Value, end: Value) -> Dim | None:
    """How much is added to a counter between two of its values, if that is known before the block runs."""
    offsets: dict[Value, Dim] = {start: ZERO}
    amounts: dict[Value, Dim] = {}
    for statement in block.statements:
        operands, results = statement.operands, statement.results
        match statement.op:
            case ops.Constant([int(number)]) if results[0].type == INTEGER:
                amounts[results[0]] = Dim.of(number)
            case ops.Size(dim):
                amounts[results[0]] = dim
            case ops.Map("add"):
                for counter, amount in (operands, operands[::-1]):
                    if counter in offsets and amount in amounts:
                        offsets[results[0]] = offsets[counter] + amounts[amount]
            case ops.For(index, first, stop, body):
                for operand, result, *ends in zip(
                    operands, results, body.parameters, body.results, strict=True
                ):
                    each = stride(body, *ends) if operand in offsets else None
                    if each is not None and index not in each.variables:
                        offsets[result] = offsets[operand] + each * maximum(stop - first, ZERO)
    found = {name for statement in nested(block) for name in statement.binds}
    total = offsets.get(end) if start.type == INTEGER else None
    return total if total is not None and found.isdisjoint(total.variables) else None


def only_accumulates(block: Block, start: Value, end: Value) -> bool:
    """Whether one value becomes another by additions, and nothing else looks at it on the way."""
    uses = Counter(
        [*block.results, *(value for statement in block.statements for value in used_values(statement))]
    )
    total = start
    for statement in block.statements:
        operands = statement.operands
        adds = statement.op == ops.Map("add") and total in operands
        if (adds or (statement.op == ops.Map("subtract") and operands[0] is total)) and uses[total] == 1:
            (total,) = statement.results
    return total is end and uses[end] == 1
