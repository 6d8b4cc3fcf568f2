"""Replaces the outputs of each group by loops over strips. What computed them whole is then unused."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

from kina_hw.plan.placement import is_formula
from kina_hw.plan.steps import shape, tensor
from kina_hw.strips.groups import Axes, Graph, Group, Member, find_group
from kina_hw.strips.masks import Bound, Definitions, visible_bounds
from kina_smt import Dim, maximum, minimum
from kina_types.core import ir, ops
from kina_types.core.types import TensorType
from kina_types.core.walk import used_values

# Enough rows to repay packing the other operand again for each strip, and few enough to follow a mask
# closely.
_LEAST_ROWS = 96
# Without a mask, a strip grows to this many elements, which the last level of cache holds.
_ELEMENTS = 1 << 20
# One name for all these loops, which never nest, so that their kernels are recognised as the same.
_INDEX = "strip'"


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
        if in_place and _pays(group, bounds, definitions):
            taken.update(group.members)
            for early, outputs in _stages(group, graph, replaced):
                replaced.update({each: [] for each in (*early, *[x.statement for x in outputs])})
                replaced[outputs[0].statement] = [*early, *_Strip(group, bounds).loop(outputs)]
    statements = [x for each in block.statements for x in replaced.get(each, [each])]
    loops = {each for new in replaced.values() for each in new}
    return replace(block, statements=tuple(x if x in loops else _inside(x, definitions) for x in statements))


def _inside(statement: ir.Statement, definitions: Definitions) -> ir.Statement:
    match op := statement.op:
        case ops.If(fact, then, otherwise):
            return replace(
                statement, op=ops.If(fact, _block(then, definitions), _block(otherwise, definitions))
            )
        case ops.For() | ops.While():
            return replace(statement, op=replace(op, body=_block(op.body, definitions)))
        case _:
            return statement


def _extents(group: Group) -> tuple[Dim, Dim, Dim]:
    """The rows, the columns, and the elements in one row of a wide value."""
    (row, column), extents = group.seed.axes, shape(group.seed.value)
    assert row is not None
    assert column is not None
    return extents[row], extents[column], prod(extents[:row] + extents[row + 1 :], start=Dim.of(1))


def _pays(group: Group, bounds: Sequence[Bound], definitions: Definitions) -> bool:
    """Two dense layers have this form too, but what lies between them is no larger than their other values.

    Sizes are unknown, so the signs of a matrix that outgrows its inputs are taken instead: a mask, the same
    extent twice, or a softmax; and no input of its size.
    """
    rows, columns, _ = _extents(group)
    if not group.outputs or not isinstance(group.outputs[0].statement.op, ops.Contract):
        return False
    exponential = any(member.statement.op == ops.Map("exp") for member in group.members.values())
    square = rows == columns and all(shape(x).count(rows) < 2 for x in group.seed.statement.operands)
    grows = square or (exponential and group.count_row_folds() > 0)
    several = rows.constant is None or rows.constant > _LEAST_ROWS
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


class _Strip:
    """Writes the body of one loop."""

    def __init__(self, group: Group, bounds: Sequence[Bound]) -> None:
        self.group, self.span = group, group.seed.statement.span
        rows, columns, row_size = _extents(group)
        height = Dim.of(_LEAST_ROWS) if bounds else maximum(_LEAST_ROWS, _ELEMENTS // maximum(row_size, 1))
        top = Dim.var(_INDEX) * height
        count = minimum(height, rows - top)
        first, stop = Dim.of(0), columns
        # At least one column stays, so that a row with nothing visible gives what it always did.
        for bound in [bound for bound in bounds if bound.upper]:
            stop = minimum(stop, maximum(top + count + bound.offset, 1))
        for bound in [bound for bound in bounds if not bound.upper]:
            first = maximum(first, minimum(top + bound.offset, stop - 1))
        self.strips, self.cuts = (rows + height - 1) // height, ((top, count), (first, stop - first))
        self.statements: list[ir.Statement] = []
        self.parts: dict[tuple[ir.Value, Axes], ir.Value] = {}

    def loop(self, outputs: Sequence[Member]) -> list[ir.Statement]:
        initial = [self._zeros(tensor(output.value)) for output in outputs]
        before, self.statements = self.statements, []
        carried = tuple(ir.Value(output.value.name, output.value.type) for output in outputs)
        results = tuple(map(self._updated, outputs, carried))
        loop = ops.For(_INDEX, Dim.of(0), self.strips, ir.Block(carried, tuple(self.statements), results))
        return [*before, ir.Statement(loop, tuple(initial), tuple(x.value for x in outputs), self.span)]

    def _emit(self, op: ops.Op, operands: Sequence[ir.Value], type_: TensorType) -> ir.Value:
        value = ir.Value("", type_)
        self.statements.append(ir.Statement(op, tuple(operands), (value,), self.span))
        return value

    def _zeros(self, type_: TensorType) -> ir.Value:
        zero = self._emit(ops.Constant((0,)), (), TensorType(type_.element, ()))
        return self._emit(ops.Broadcast(()), [zero], type_)

    def _window(self, value: ir.Value, axes: Axes) -> tuple[tuple[Dim, ...], tuple[Dim, ...], TensorType]:
        """The starts, steps and type of the strip's part of a value."""
        cuts = dict(zip(axes, self.cuts, strict=True))
        pairs = [cuts.get(axis, (Dim.of(0), extent)) for axis, extent in enumerate(shape(value))]
        type_ = TensorType(tensor(value).element, tuple(extent for _, extent in pairs))
        return tuple(start for start, _ in pairs), (Dim.of(1),) * len(pairs), type_

    def _sliced(self, value: ir.Value, axes: Axes) -> ir.Value:
        starts, steps, type_ = self._window(value, axes)
        return value if axes == Axes(None, None) else self._emit(ops.Slice(starts, steps), [value], type_)

    def _computed(self, output: Member) -> ir.Value:
        needed = {output.value}
        for member in reversed(self.group.members.values()):
            if member.value in needed and (member is output or not member.is_final):
                needed.update(member.statement.operands)
        for member in self.group.members.values():
            wanted = member is output or (member.value in needed and not member.is_final)
            if wanted and (member.value, member.axes) not in self.parts:
                operands = tuple(self._operand(*operand) for operand in member.operands)
                part = ir.Value(member.value.name, self._window(member.value, member.axes)[2])
                self.statements.append(replace(member.statement, operands=operands, results=(part,)))
                self.parts[member.value, member.axes] = part
        return self.parts[output.value, output.axes]

    def _operand(self, value: ir.Value, axes: Axes) -> ir.Value:
        if (value, axes) not in self.parts:
            self.parts[value, axes] = self._sliced(value, axes)
        return self.parts[value, axes]

    def _updated(self, output: Member, whole: ir.Value) -> ir.Value:
        part, (starts, steps, type_) = self._computed(output), self._window(whole, output.axes)
        self.span = output.statement.span
        if output.axes.row is None:
            part = self._emit(ops.Map("add"), [self._sliced(whole, output.axes), part], type_)
        return self._emit(ops.Update(starts, steps), [whole, part], tensor(whole))
