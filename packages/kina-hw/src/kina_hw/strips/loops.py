"""Writes the loops that compute a group's outputs: over its batches, and inside those over strips of rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import TypeAlias

from kina_hw.plan.steps import Independent, shape, tensor
from kina_hw.strips.averages import divide_last
from kina_hw.strips.batches import find_batches
from kina_hw.strips.groups import Group, Member
from kina_hw.strips.masks import Bound
from kina_hw.strips.notation import Labels, axis_of
from kina_smt import Dim, maximum, minimum
from kina_types.core import ir, ops
from kina_types.core.types import TensorType

# Enough rows to repay packing the other operand again for each strip, and few enough to follow a mask
# closely.
LEAST_ROWS = 96
# Without a mask, a strip grows to this many elements, which a core's own cache holds.
_ELEMENTS = 1 << 17
# Small matrices go several to a pass, so that it has at least this many elements.
_LEAST_ELEMENTS = 1 << 14

# For each of the loops and then for the columns, the axis of a value that it cuts, if any.
_Place: TypeAlias = tuple[int | None, ...]


@dataclass(frozen=True, slots=True)
class _Level:
    """A loop over parts of one axis.

    Those of different groups have the same names, so that their kernels are recognised as the same.
    """

    index: str
    extent: Dim
    step: Dim

    @property
    def passes(self) -> Dim:
        return (self.extent + self.step - 1) // self.step

    @property
    def cut(self) -> tuple[Dim, Dim]:
        start = Dim.var(self.index) * self.step
        return start, self.step if self.step.constant == 1 else minimum(self.step, self.extent - start)


class Strips:
    """Writes one nest of loops."""

    def __init__(self, group: Group, bounds: Sequence[Bound]) -> None:
        self.group, self.span, self.batches = group, group.seed.statement.span, find_batches(group)
        (rows, columns), extents = group.extents, shape(group.seed.value)
        *batched, row, _ = self._place(group.seed, group.seed.notation.result)
        row_size = prod((n for k, n in enumerate(extents) if k not in (*batched, row)), start=Dim.of(1))
        height = Dim.of(LEAST_ROWS) if bounds else maximum(LEAST_ROWS, _ELEMENTS // maximum(row_size, 1))
        together = maximum(_LEAST_ELEMENTS // maximum(rows * row_size, 1), 1)
        self.levels = [
            _Level(f"batch'{n}", extents[axis], together if axis == batched[-1] else Dim.of(1))
            for n, axis in enumerate(batched)
            if axis is not None
        ] + [_Level("strip'", rows, height)]
        top, count = self.levels[-1].cut
        first, stop = Dim.of(0), columns
        # At least one column stays, so that a row with nothing visible gives what it always did.
        for bound in [bound for bound in bounds if bound.upper]:
            stop = minimum(stop, maximum(top + count + bound.offset, 1))
        for bound in [bound for bound in bounds if not bound.upper]:
            first = maximum(first, minimum(top + bound.offset, stop - 1))
        self.cuts = (*(level.cut for level in self.levels), (first, stop - first))
        self.statements: list[ir.Statement] = []
        self.parts: dict[tuple[ir.Value, _Place], ir.Value] = {}

    def loops(self, outputs: Sequence[Member]) -> list[ir.Statement]:
        initial = tuple(map(self._initial, outputs))
        before, self.statements = self.statements, []
        loop = self._loop(self.levels, outputs, initial)
        return [*before, replace(loop, results=tuple(output.value for output in outputs))]

    def _loop(
        self, levels: Sequence[_Level], outputs: Sequence[Member], initial: tuple[ir.Value, ...]
    ) -> ir.Statement:
        level, *inside = levels
        carried, results = (tuple(ir.Value(x.value.name, x.value.type) for x in outputs) for _ in range(2))
        if inside:
            inner = self._loop(inside, outputs, carried)
            body = ir.Block(carried, (inner,), inner.results)
        else:
            updated = tuple(map(self._updated, outputs, carried))
            body = divide_last(ir.Block(carried, tuple(self.statements), updated))
        sums = not inside and any(output.axes.row is None for output in outputs)
        loop = (ops.For if sums else Independent)(level.index, Dim.of(0), level.passes, body)
        return ir.Statement(loop, initial, results, self.span)

    def _emit(self, op: ops.Op, operands: Sequence[ir.Value], type_: TensorType) -> ir.Value:
        value = ir.Value("", type_)
        self.statements.append(ir.Statement(op, tuple(operands), (value,), self.span))
        return value

    def _initial(self, output: Member) -> ir.Value:
        type_ = tensor(output.value)
        if output.axes.row is not None:  # Every row is replaced before any is read.
            return self._emit(ops.Blank(), (), type_)
        zero = self._emit(ops.Constant((0,)), (), TensorType(type_.element, ()))
        return self._emit(ops.Broadcast(()), [zero], type_)

    def _place(self, member: Member, labels: Labels) -> _Place:
        """Of the operand or result that has these labels in the member."""
        own = (*(batch.get(member.value) for batch in self.batches), *member.labels)
        return tuple(axis_of(label, labels) for label in own)

    def _window(self, value: ir.Value, place: _Place) -> tuple[tuple[Dim, ...], tuple[Dim, ...], TensorType]:
        """The starts, steps and type of the strip's part of a value."""
        cuts = dict(zip(place, self.cuts, strict=True))
        pairs = [cuts.get(axis, (Dim.of(0), extent)) for axis, extent in enumerate(shape(value))]
        type_ = TensorType(tensor(value).element, tuple(extent for _, extent in pairs))
        return tuple(start for start, _ in pairs), (Dim.of(1),) * len(pairs), type_

    def _sliced(self, value: ir.Value, place: _Place) -> ir.Value:
        starts, steps, type_ = self._window(value, place)
        return value if set(place) == {None} else self._emit(ops.Slice(starts, steps), [value], type_)

    def _computed(self, output: Member) -> ir.Value:
        needed = {output.value}
        for member in reversed(self.group.members.values()):
            if member.value in needed and (member is output or not member.is_final):
                needed.update(member.statement.operands)
        for member in self.group.members.values():
            wanted = member is output or (member.value in needed and not member.is_final)
            place = self._place(member, member.notation.result)
            if wanted and (member.value, place) not in self.parts:
                places = [self._place(member, labels) for labels in member.notation.operands]
                operands = tuple(map(self._operand, member.statement.operands, places))
                part = ir.Value(member.value.name, self._window(member.value, place)[2])
                self.statements.append(replace(member.statement, operands=operands, results=(part,)))
                self.parts[member.value, place] = part
        return self.parts[output.value, self._place(output, output.notation.result)]

    def _operand(self, value: ir.Value, place: _Place) -> ir.Value:
        if (value, place) not in self.parts:
            self.parts[value, place] = self._sliced(value, place)
        return self.parts[value, place]

    def _updated(self, output: Member, whole: ir.Value) -> ir.Value:
        place = self._place(output, output.notation.result)
        part, (starts, steps, type_) = self._computed(output), self._window(whole, place)
        self.span = output.statement.span
        if output.axes.row is None:
            part = self._emit(ops.Map("add"), [self._sliced(whole, place), part], type_)
        return self._emit(ops.Update(starts, steps), [whole, part], tensor(whole))
