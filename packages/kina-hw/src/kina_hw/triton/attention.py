"""Keeps the matrices of attention out of memory, by telling fusion to compute them wherever they are used.

The groups and masks are those that a CPU cuts into strips. Here each result of a group, and each statistic of
a row, is one kernel over all batches, which computes the tiles of scores that it needs.
"""

from __future__ import annotations

from collections import ChainMap
from dataclasses import dataclass, field, replace

from kina_hw.plan.placement import is_tiled
from kina_hw.plan.steps import tensor
from kina_hw.strips.averages import softmax_logits
from kina_hw.strips.groups import Graph, Group, Member, find_group
from kina_hw.strips.masks import Bound, Definitions, visible_bounds
from kina_hw.strips.rewrite import pays
from kina_smt import Dim
from kina_types.core import ir, ops
from kina_types.core.types import DType
from kina_types.core.walk import with_blocks


@dataclass(frozen=True, slots=True)
class Softmaxed(ops.Contract):
    """A contraction in which operand `side` stands for its softmax along the one summed axis.

    If the program has those weights `rounded` to the other operand's type, no more of their bits are wanted.
    """

    side: int
    rounded: bool


@dataclass(frozen=True, slots=True)
class Visible:
    """Of a fold over `terms` for each of `rows`: the bounds are on a term, given its row."""

    rows: Dim
    terms: Dim
    bounds: tuple[Bound, ...]


@dataclass
class Streaming:
    """`fused` overrides fusion's choice for a value. `visible` is by the result of a fold."""

    fused: dict[ir.Value, bool] = field(default_factory=dict)
    visible: dict[ir.Value, Visible] = field(default_factory=dict)

    def module(self, module: ir.Module) -> ir.Module:
        functions = tuple(replace(each, body=self._block(each.body, {})) for each in module.functions)
        return replace(module, functions=functions)

    def _block(self, block: ir.Block, outer: Definitions) -> ir.Block:
        graph = Graph(block, carries_sums=False)
        definitions = ChainMap(graph.definitions, dict(outer))
        taken: set[ir.Value] = set()
        replaced: dict[ir.Statement, ir.Statement] = {}
        for statement in block.statements:
            group = None if taken.issuperset(statement.results) else find_group(statement, graph)
            if group is None or not taken.isdisjoint(group.members) or not _on_tensor_cores(group):
                continue
            bounds = visible_bounds(group, definitions)
            if pays(group, bounds, definitions):
                taken.update(group.members)
                for member in group.members.values():
                    self._member(member, group, tuple(bounds))
                    replaced[member.statement] = _online(member, group, graph)

        def inside(statement: ir.Statement) -> ir.Statement:
            op = with_blocks(statement.op, lambda inner: self._block(inner, definitions))
            return statement if op is statement.op else replace(statement, op=op)

        return replace(block, statements=tuple(replaced.get(x) or inside(x) for x in block.statements))

    def _member(self, member: Member, group: Group, bounds: tuple[Bound, ...]) -> None:
        axes, (rows, columns) = member.axes, group.extents
        if axes.wide or isinstance(member.statement.op, ops.Reduce):
            self.fused[member.value] = axes.wide
        if bounds and not axes.wide and any(own.wide for _, own in member.operands):
            if axes.row is not None:
                self.visible[member.value] = Visible(rows, columns, bounds)
            elif axes.column is not None:
                flipped = tuple(Bound(not bound.upper, -bound.offset) for bound in bounds)
                self.visible[member.value] = Visible(columns, rows, flipped)


def _on_tensor_cores(group: Group) -> bool:
    """Whether each matrix comes from products of narrow operands, which can be repeated tile by tile."""
    for member in group.members.values():
        op, dtype = member.statement.op, tensor(member.value).dtype
        if isinstance(op, ops.Contract | ops.Reduce) and member.axes.wide:
            plain = is_tiled(member.statement) and not any(axes.wide for _, axes in member.operands)
            if not plain or dtype not in (DType.F16, DType.BF16, DType.F32):
                return False
    return True


def _online(member: Member, group: Group, graph: Graph) -> ir.Statement:
    """A product with a softmax needs no pass for the maximum, and none for the total."""
    statement, op = member.statement, member.statement.op
    if not isinstance(op, ops.Contract) or not is_tiled(statement) or tensor(member.value).dtype is DType.F64:
        return statement
    for side, ((operand, axes), labels) in enumerate(zip(member.operands, (op.left, op.right), strict=True)):
        summed = [axis for axis, label in enumerate(labels) if label not in op.result]
        if not group.inner(operand) or not axes.wide or summed != [axes.column]:
            continue
        rounding = graph.definitions[operand]
        weights = rounding.operands[0] if rounding.op == ops.Map("cast") else operand
        logits = softmax_logits(weights, summed[0], graph)
        if logits and tensor(logits).dtype is DType.F32 and tensor(operand).dtype.is_float:
            operands = tuple(logits if n == side else each for n, each in enumerate(statement.operands))
            online = Softmaxed(op.left, op.right, op.result, side, tensor(operand).dtype is not DType.F32)
            return replace(statement, op=online, operands=operands)
    return statement
