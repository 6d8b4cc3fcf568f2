"""Finds the values that only add up to a gradient, which a loop can then carry as its stored entries."""

from __future__ import annotations

from kina_types.core import ops
from kina_types.core.ir import Block, Value
from kina_types.core.walk import blocks_of, nested


def wanted_like(body: Block) -> dict[Value, Value]:
    """For each value whose every use leads, element by element, to a `Like` of one tensor, that tensor."""
    # None is for a value that is wanted in full, or like two tensors.
    wanted: dict[Value, Value | None] = {}
    sources: dict[Value, list[Value]] = {}
    pending: list[tuple[Value, Value | None]] = [(result, None) for result in body.results]
    for statement in nested(body):
        op, operands, blocks = statement.op, statement.operands, blocks_of(statement.op)
        match op:
            case ops.Like():
                pending += [(operands[0], operands[1]), (operands[1], None)]
            case ops.Map():
                sources[statement.results[0]] = list(operands)
            case ops.For(body=inner) | ops.While(body=inner):
                for place, result in enumerate(statement.results):
                    sources[result] = [operands[place], inner.results[place]]
                    sources.update({block.parameters[place]: [result] for block in blocks})
                pending += [(x, None) for block in blocks if block is not inner for x in block.results]
            case ops.If():
                pending += [(operand, None) for operand in operands]
                for place, result in enumerate(statement.results):
                    sources[result] = [block.results[place] for block in blocks]
            case _:
                pending += [(x, None) for x in (*operands, *(x for block in blocks for x in block.results))]
    while pending:
        value, model = pending.pop()
        model = model if wanted.get(value, model) is model else None
        if value not in wanted or wanted[value] is not model:
            wanted[value] = model
            pending += [(source, model) for source in sources.get(value, ())]
    return {value: model for value, model in wanted.items() if model}
