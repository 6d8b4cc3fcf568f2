"""Finds the statements that can be computed for a strip of rows at a time, starting from a contraction.

A value is wide if it has both the rows and the columns of that contraction's result. A group is closed:
nothing outside it uses a wide value, so none need ever exist whole.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from kina_hw.numerics.elements import widened
from kina_hw.plan.steps import shape, tensor
from kina_hw.strips.notation import Labels, Notation, axis_of, notation
from kina_smt import Dim
from kina_types.core import ir, ops
from kina_types.core.walk import used_values

# How far back from a wide value to look for what it is made of.
_REACH = 32
# In a long chain of products, the search from each would otherwise walk the whole chain.
_MOST_MEMBERS = 256


class Axes(NamedTuple):
    """Which axes of a value, or which labels of a statement, are the rows and the columns."""

    row: int | None
    column: int | None

    @property
    def wide(self) -> bool:
        return None not in self

    # There are few different axes and labels, and the search asks about them all the time.

    @cache  # noqa: B019
    def labelled(self, labels: Labels) -> Axes:
        return Axes(*[None if axis is None else labels[axis] for axis in self])

    @cache  # noqa: B019
    def among(self, labels: Labels) -> Axes:
        return Axes(*[axis_of(label, labels) for label in self])


class Graph:
    """Who defines and who uses each value of a block. None stands for the block's results.

    With `carries_sums`, a sum over the rows is stored after each strip, and so must be of a wide type.
    """

    def __init__(self, block: ir.Block, carries_sums: bool = True) -> None:
        self.carries_sums = carries_sums
        self.definitions = {value: statement for statement in block.statements for value in statement.results}
        self.order = {statement: n for n, statement in enumerate(block.statements)}
        self.notation = cache(notation)
        self.users: dict[ir.Value, list[ir.Statement | None]] = defaultdict(list)
        for statement in block.statements:
            for value in used_values(statement):
                self.users[value].append(statement)
        for value in block.results:
            self.users[value].append(None)


@dataclass(frozen=True, slots=True)
class Member:
    statement: ir.Statement
    notation: Notation
    labels: Axes

    @property
    def value(self) -> ir.Value:
        return self.statement.results[0]

    @property
    def axes(self) -> Axes:
        return self.labels.among(self.notation.result)

    @property
    def operands(self) -> Iterator[tuple[ir.Value, Axes]]:
        return zip(self.statement.operands, map(self.labels.among, self.notation.operands), strict=True)

    @property
    def is_final(self) -> bool:
        """A value that the group only gives out, and never computes again for its own use."""
        axes = self.axes
        return axes.row is None or (not axes.wide and isinstance(self.statement.op, ops.Contract))


@dataclass(slots=True)
class Group:
    seed: Member
    members: dict[ir.Value, Member] = field(default_factory=dict)
    outputs: list[Member] = field(default_factory=list)

    @property
    def extents(self) -> tuple[Dim, Dim]:
        """The rows and the columns."""
        (row, column), extents = self.seed.axes, shape(self.seed.value)
        assert row is not None
        assert column is not None
        return extents[row], extents[column]

    def inner(self, value: ir.Value) -> Member | None:
        """The member that computes the value for a strip, unless the value is read from outside."""
        member = self.members.get(value)
        return None if member is None or member.is_final else member

    def wide_inputs(self) -> list[tuple[ir.Value, Axes]]:
        operands = [pair for member in self.members.values() for pair in member.operands]
        return [(value, axes) for value, axes in operands if axes.wide and not self.inner(value)]

    def count_row_folds(self) -> int:
        return sum(isinstance(x.statement.op, ops.Reduce) and not x.is_final for x in self.members.values())


def find_group(statement: ir.Statement, graph: Graph) -> Group | None:
    """Of the two ways to call one axis the rows, takes the one that more reductions keep."""
    op = statement.op
    if not isinstance(op, ops.Contract):
        return None
    real = [label for label, n in zip(op.result, shape(statement.results[0]), strict=True) if n.constant != 1]
    rows, columns = ([label for label in real if label not in side] for side in (op.right, op.left))
    if not rows or not columns:
        return None
    found = (
        _Search(graph).run(statement, axes)
        for axes in (Axes(rows[-1], columns[-1]), Axes(columns[-1], rows[-1]))
    )
    return max(filter(None, found), key=Group.count_row_folds, default=None)


class _OpenError(Exception):
    """A wide value is needed whole."""


class _Search:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.members: dict[ir.Value, Member] = {}
        self.unrelated: set[tuple[ir.Value, Axes]] = set()

    def run(self, seed: ir.Statement, labels: Axes) -> Group | None:
        try:
            pending = [first := self._add(seed, labels)]
            while pending:  # Forwards first, so that looking back finds the reductions.
                self._forwards(pending)
                known = len(self.members)
                self.unrelated.clear()
                for member in list(self.members.values()):
                    for operand, axes in member.operands:
                        self._leads_to_group(operand, axes, _REACH)
                pending = list(self.members.values())[known:]
        except _OpenError:
            return None
        ordered = sorted(self.members.values(), key=lambda member: self.graph.order[member.statement])
        inside = {member.statement for member in ordered}
        outputs = [x for x in ordered if x.is_final or not inside.issuperset(self.graph.users[x.value])]
        return Group(first, {member.value: member for member in ordered}, outputs)

    def _add(self, statement: ir.Statement, labels: Axes) -> Member:
        written = self.graph.notation(statement)
        assert written
        member, op = Member(statement, written, labels), statement.op
        dtype = tensor(member.value).dtype
        adds = isinstance(op, ops.Contract) or (isinstance(op, ops.Reduce) and op.kind == "sum")
        if member.axes.row is None and not (
            adds and (widened(dtype) is dtype or not self.graph.carries_sums)
        ):
            raise _OpenError  # Only sums are carried from strip to strip, and only at full precision.
        if self.members.setdefault(member.value, member) != member or len(self.members) > _MOST_MEMBERS:
            raise _OpenError
        return member

    def _forwards(self, pending: list[Member]) -> None:
        while pending:
            member = pending.pop()
            for user in self.graph.users[member.value] if member.axes.wide else ():
                written = self.graph.notation(user) if user else None
                if user is None or written is None:
                    raise _OpenError
                new = user.results[0] not in self.members
                for operand, labels in zip(user.operands, written.operands, strict=True):
                    if operand is member.value:
                        found = self._add(user, member.axes.labelled(labels))
                        pending += [found] if new else []

    def _leads_to_group(self, value: ir.Value, axes: Axes, reach: int) -> bool:
        """Whether the value must be computed strip by strip too. If so, it is added."""
        if (member := self.members.get(value)) is not None:
            if not member.is_final and member.axes != axes:
                raise _OpenError
            return not member.is_final
        statement = self.graph.definitions.get(value)
        written = self.graph.notation(statement) if statement else None
        if not statement or not written or not reach or axes.row is None or (value, axes) in self.unrelated:
            return False
        candidate = Member(statement, written, axes.labelled(written.result))
        if isinstance(statement.op, ops.Contract | ops.Reduce):
            joins = axes.wide and isinstance(statement.op, ops.Contract)
        else:
            joins = sum(self._leads_to_group(*operand, reach - 1) for operand in candidate.operands) > 0
        if joins and candidate.axes == axes:
            self._add(statement, candidate.labels)
            return True
        self.unrelated.add((value, axes))
        return False
