"""Finds the values that are only ever sampled, which a loop can then carry as those entries alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from kina_smt import Dim
from kina_sparse.stored import faults
from kina_sparse.stored.building import Emitter, tensor
from kina_sparse.stored.knowledge import Knowledge
from kina_sparse.stored.patterns import Pattern
from kina_sparse.stored.rearranging import uncut_axes
from kina_sparse.stored.sampling import is_squeeze
from kina_types.core import ops
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.walk import blocks_of, nested, used_values


@dataclass(frozen=True, slots=True)
class Demand:
    """The pattern of `model`, whose axes are these of the value. It repeats along any others."""

    model: Value
    axes: tuple[int, ...]

    def pattern(self, models: Pattern, shape: Sequence[Dim]) -> Pattern:
        if len(shape) > len(self.axes):
            return models.widened(self.axes, shape)
        return models.transposed([self.axes.index(axis) for axis in range(len(shape))])


def _like(model: Value) -> Demand:
    return Demand(model, tuple(range(len(tensor(model).shape))))


# An operand, and which of its axes each axis of the result is, element for element.
_Source: TypeAlias = tuple[Value, Callable[[int], int | None]]


def demands(
    body: Block, results: Sequence[Value | None], owners: Mapping[Value, Value]
) -> dict[Value, list[Demand]]:
    """Z-Demand: the values whose every use leads, element by element, to patterns.

    Each of the block's results is wanted like one of `results`, or in full. `owners` has, for each value that
    is known to be sparse, the first with its pattern.
    """
    sources: dict[Value, Sequence[_Source]] = {}
    # None is for a use in full.
    pending = [(x, _like(model) if model else None) for x, model in zip(body.results, results, strict=True)]
    for statement in nested(body):
        op, operands, blocks = statement.op, statement.operands, blocks_of(statement.op)
        match op:
            case ops.Like():
                pending += [(operands[0], _like(owners.get(operands[1], operands[1]))), (operands[1], None)]
            case ops.Map() if statement.results[0] in owners:
                pending += [(operand, _like(owners[statement.results[0]])) for operand in operands]
            case ops.For(body=inner) | ops.While(body=inner):
                for place, result in enumerate(statement.results):
                    sources[result] = _alike(operands[place], inner.results[place])
                    sources.update({block.parameters[place]: _alike(result) for block in blocks})
                pending += [(x, None) for block in blocks if block is not inner for x in block.results]
            case ops.If():
                pending += [(operand, None) for operand in operands]
                for place, result in enumerate(statement.results):
                    sources[result] = _alike(*(block.results[place] for block in blocks))
            case _ if found := _sources(statement):
                sources[statement.results[0]] = found
            case _:
                pending += [(x, None) for x in (*operands, *(x for block in blocks for x in block.results))]
    wanted = defaultdict[Value, list[Demand | None]](list)
    while pending:
        value, demand = pending.pop()
        if None not in wanted[value] and demand not in wanted[value]:
            wanted[value].append(demand)
            pending += [(source, demand and _traced(demand, axis)) for source, axis in sources.get(value, ())]
    return {value: list(filter(None, found)) for value, found in wanted.items() if None not in found}


def _alike(*values: Value) -> list[_Source]:
    return [(value, int) for value in values]


def _sources(statement: Statement) -> list[_Source]:
    match statement:
        case Statement(ops.Map(), operands):
            return _alike(*operands)
        case Statement(ops.Transpose(permutation), (operand,)):
            return [(operand, permutation.__getitem__)]
        case Statement(ops.Reshape(), (operand,), (result,)) if is_squeeze(
            old := tensor(operand).dims, new := tensor(result).dims
        ):
            return [(operand, dict(zip(_real_axes(new), _real_axes(old), strict=True)).get)]
        case Statement(ops.Slice() | ops.Update() as op, operands, (result,)):
            shapes = (tensor(x).dims for x in (operands[-1], result))
            uncut = {axis: axis for axis in uncut_axes(op, *shapes)}
            return [(operand, uncut.get) for operand in operands]
        case _:
            return []


def _real_axes(shape: Sequence[Dim]) -> list[int]:
    return [axis for axis, extent in enumerate(shape) if extent.constant != 1]


def _traced(demand: Demand, axis_of: Callable[[int], int | None]) -> Demand | None:
    axes = tuple(found for axis in demand.axes if (found := axis_of(axis)) is not None)
    return Demand(demand.model, axes) if len(axes) == len(demand.axes) else None


def refuse_dense_derivatives(source: Block, lowered: Block, known: Knowledge, emitter: Emitter) -> None:
    """Z-Held: where Z-Demand found no pattern, a derivative would hold in full what nobody wrote as dense."""
    written = list(nested(source))
    if not any(isinstance(each.op, ops.Like) for each in written):
        return
    sampled, whole = set[Value](), set(lowered.results)
    for each in nested(lowered):
        for value, is_scattered in emitter.reads.get(each, ()):
            (sampled if is_scattered else whole).add(value)
        if each not in emitter.generated:
            whole.update(each.operands, *(block.results for block in blocks_of(each.op)))
    afforded = [*source.parameters, *(each.results[0] for each in written if each.op == ops.Convert(None))]
    shapes = {sparse.pattern.shape for sparse in known.sparse.values()}
    shapes -= {tensor(value).dims for value in afforded if known.is_dense(value)}
    for each in written:
        for place, result in enumerate(each.results):
            if result not in sampled or result in whole:
                continue
            if isinstance(each.op, ops.For | ops.While):
                is_derived = known.is_zero(each.operands[place])
            else:
                is_derived = isinstance(each.op, ops.If | ops.Call) and any(
                    value in known.sparse for value in used_values(each)
                )
            if is_derived and any(tensor(result).dims[-len(shape) :] == shape for shape in shapes):
                raise faults.dense_derivative(each.span)
