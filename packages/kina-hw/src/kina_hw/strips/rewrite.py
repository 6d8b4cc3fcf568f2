"""Replaces the outputs of each group by loops over strips. What computed them whole is then unused."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kina_hw.plan.placement import is_formula
from kina_hw.plan.steps import Independent, shape
from kina_hw.strips.groups import Axes, Graph, Group, Member, find_group
from kina_hw.strips.loops import LEAST_ROWS, Strips
from kina_hw.strips.masks import Bound, Definitions, visible_bounds
from kina_types.core import ir, ops
from kina_types.core.walk import used_values


def cut_into_strips(module: ir.Module) -> ir.Module:
    functions = tuple(replace(function, body=_block(function.body, {})) for function in module.functions)
    return replace(module, functions=functions)


def _block(block: ir.Block, outer: Definitions) -> ir.Block:
    graph = Graph(block)
    definitions = ChainMap(graph.definitions, dict(outer)) if outer else graph.definitions
    taken: set[ir.Value] = set()
    replaced: dict[ir.Statement, list[ir.Statement]] = {}
    for statement in block.statements:
        group = None if taken.issuperset(statement.results) else find_group(statement, graph)
        if group is None or not taken.isdisjoint(group.members):
            continue
        bounds = visible_bounds(group, definitions)
        in_place = not any(output.statement in replaced for output in group.outputs)
        if in_place and pays(group, bounds, definitions):
            taken.update(group.members)
            for early, outputs in _stages(group, graph, replaced):
                replaced.update({each: [] for each in (*early, *[x.statement for x in outputs])})
                replaced[outputs[0].statement] = [*early, *Strips(group, bounds).loops(outputs)]
    statements = [x for each in block.statements for x in replaced.get(each, [each])]
    loops = {each for new in replaced.values() for each in new}
    return replace(block, statements=tuple(x if x in loops else _inside(x, definitions) for x in statements))


def _inside(statement: ir.Statement, definitions: Definitions) -> ir.Statement:
    match op := statement.op:
        case ops.If(fact, then, otherwise):
            return replace(
                statement, op=ops.If(fact, _block(then, definitions), _block(otherwise, definitions))
            )
        case Independent():
            return statement  # A kernel's tiles are as its author cut them.
        case ops.For() | ops.While():
            return replace(statement, op=replace(op, body=_block(op.body, definitions)))
        case _:
            return statement


def pays(group: Group, bounds: Sequence[Bound], definitions: Definitions) -> bool:
    """Two dense layers have this form too, but what lies between them is no larger than their other values.

    Sizes are unknown, so the signs of a matrix that outgrows its inputs are taken instead: a mask, the same
    extent twice, or a softmax; and no input of its size.
    """
    rows, columns = group.extents
    if not group.outputs or not isinstance(group.outputs[0].statement.op, ops.Contract):
        return False
    exponential = any(member.statement.op == ops.Map("exp") for member in group.members.values())
    square = rows == columns and all(shape(x).count(rows) < 2 for x in group.seed.statement.operands)
    grows = square or (exponential and group.count_row_folds() > 0)
    several = rows.constant is None or rows.constant > LEAST_ROWS
    return bool(bounds) or (grows and several and not _any_stored(group.wide_inputs(), definitions))


def _any_stored(inputs: Sequence[tuple[ir.Value, Axes]], definitions: Definitions) -> bool:
    """Whether any of them is more than a formula of smaller tensors."""
    pending, seen = [value for value, _ in inputs], set()
    while pending:
        statement = definitions.get(pending.pop())
        if statement is None or not isinstance(
            statement.op, ops.Map | ops.Transpose | ops.Broadcast | ops.Reshape
        ):
            return True
        if statement not in seen and isinstance(statement.op, ops.Map | ops.Transpose):
            seen.add(statement)
            pending += statement.operands
    return False


def _stages(
    group: Group, graph: Graph, fixed: dict[ir.Statement, list[ir.Statement]]
) -> Iterator[tuple[list[ir.Statement], list[Member]]]:
    """Runs of outputs that one loop can give at the place of the first, with what must move up before it."""
    early: set[ir.Statement] = set()
    outputs: list[Member] = []
    for output in group.outputs:
        needed = _to_move_up(output, group, graph, outputs, fixed) if outputs else set()
        if needed is None:
            yield sorted(early, key=graph.order.__getitem__), outputs
            early, outputs = set(), []
        early |= needed or set()
        outputs.append(output)
    yield sorted(early, key=graph.order.__getitem__), outputs


def _to_move_up(
    output: Member,
    group: Group,
    graph: Graph,
    stage: list[Member],
    fixed: dict[ir.Statement, list[ir.Statement]],
) -> set[ir.Statement] | None:
    """None if the output needs the stage's results, or anything else that cannot be had before the stage."""
    start, end = graph.order[stage[0].statement], graph.order[output.statement]
    if any(
        each.binds or isinstance(each.op, ops.Require) for each, n in graph.order.items() if start < n < end
    ):
        return None
    moved: set[ir.Statement] = set()
    pending, seen = [(value, True) for value in output.statement.operands], set()
    while pending:
        value, in_strip = item = pending.pop()
        statement = graph.definitions.get(value)
        if item in seen or statement is None:
            continue
        seen.add(item)
        if in_strip and group.inner(value):
            pending += [(operand, True) for operand in statement.operands]
        elif graph.order[statement] >= start:
            if value in group.members or statement in fixed or not is_formula(statement):
                return None
            moved.add(statement)
            pending += [(operand, False) for operand in used_values(statement)]
    return moved
