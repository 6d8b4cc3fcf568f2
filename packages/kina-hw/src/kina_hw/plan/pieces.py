"""Concatenations that only another one uses, as when `pad` widens two axes, are written into that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from kina_hw.plan.indexing import Point
from kina_hw.plan.steps import shape
from kina_smt import Dim
from kina_types.core import ir, ops
from kina_types.core.walk import blocks_of, nested


def _blocks(body: ir.Block) -> list[ir.Block]:
    return [body, *[block for statement in nested(body) for block in blocks_of(statement.op)]]


def count_uses(body: ir.Block) -> Counter[ir.Value]:
    """As an operand, or as a block's result."""
    uses = Counter(value for statement in nested(body) for value in statement.operands)
    uses.update(value for block in _blocks(body) for value in block.results)
    return uses


class Pieces:
    """`absorbed` has the results of the concatenations that never exist by themselves."""

    def __init__(self, body: ir.Block) -> None:
        uses = count_uses(body)
        self.absorbed: dict[ir.Value, ir.Statement] = {}
        for block in _blocks(body):
            joined = {each.results[0]: each for each in block.statements if isinstance(each.op, ops.Concat)}
            inner = (value for statement in joined.values() for value in statement.operands)
            self.absorbed.update(
                (value, joined[value]) for value in inner if value in joined and uses[value] == 1
            )

    def of(self, statement: ir.Statement) -> Iterator[tuple[ir.Value, Point]]:
        """Each value that a concatenation is made of, and where in the result it begins."""
        if statement.results[0] in self.absorbed:
            return
        pending = [(statement, (Dim.of(0),) * len(shape(statement.results[0])))]
        while pending:
            joining, corner = pending.pop()
            assert isinstance(joining.op, ops.Concat)
            axis = joining.op.axis
            for piece in joining.operands:
                if piece in self.absorbed:
                    pending.append((self.absorbed[piece], corner))
                else:
                    yield piece, corner
                corner = (*corner[:axis], corner[axis] + shape(piece)[axis], *corner[axis + 1 :])
