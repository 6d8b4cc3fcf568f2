"""Finds the values that are only ever sampled, which a loop can then carry as those entries alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kina_sparse.stored.building import tensor
from kina_types.core import ops
from kina_types.core.ir import Block, Value
from kina_types.core.walk import blocks_of, nested


@dataclass(frozen=True, slots=True)
class Demand:
    """The pattern of `model`, with its axes in this order."""

    model: Value
    permutation: tuple[int, ...]


def like(model: Value) -> Demand:
    return Demand(model, tuple(range(len(tensor(model).shape))))


def demands(
    body: Block, results: Sequence[Value | None], owners: Mapping[Value, Value]
) -> dict[Value, Demand]:
    """Z-Demand: the values whose every use leads, element by element, to one pattern.

    Each of the block's results is wanted like one of `results`, or in full. `owners` has, for each value that
    is known to be sparse, the first with its pattern.
    """
    # None is for a value that is wanted in full, or under two patterns.
    wanted: dict[Value, Demand | None] = {}
    sources: dict[Value, Sequence[Value]] = {}
    turns: dict[Value, tuple[int, ...]] = {}
    pending = [(x, like(model) if model else None) for x, model in zip(body.results, results, strict=True)]
    for statement in nested(body):
        op, operands, blocks = statement.op, statement.operands, blocks_of(statement.op)
        match op:
            case ops.Like():
                pending += [(operands[0], like(owners.get(operands[1], operands[1]))), (operands[1], None)]
            case ops.Map() if statement.results[0] in owners:
                pending += [(operand, like(owners[statement.results[0]])) for operand in operands]
            case ops.Map():
                sources[statement.results[0]] = operands
            case ops.Transpose(permutation):
                sources[statement.results[0]], turns[statement.results[0]] = operands, permutation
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
        value, demand = pending.pop()
        demand = demand if wanted.get(value, demand) == demand else None
        if value in wanted and wanted[value] == demand:
            continue
        wanted[value] = demand
        if demand and (turn := turns.get(value)):
            demand = Demand(demand.model, tuple(demand.permutation[turn.index(n)] for n in range(len(turn))))
        pending += [(source, demand) for source in sources.get(value, ())]
    return {value: demand for value, demand in wanted.items() if demand}
