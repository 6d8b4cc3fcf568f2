"""Sums the cotangents of each value. A part of a tensor is added in place, and costs only its own size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from kina_ad.derivatives.terms import ONE, ZERO, Term, Writer, tensor_type
from kina_smt import Dim
from kina_types.core import ops
from kina_types.core.ir import Statement, Value


@dataclass(frozen=True, slots=True)
class Sliced:
    """Zero, but for what a `Slice` reads."""

    starts: tuple[Dim, ...]
    steps: tuple[Dim, ...]
    part: Term

    def add_to(self, total: Term) -> Term:
        before = total.through(ops.Slice(self.starts, self.steps), self.part.shape)
        return self.write_to(total, before + self.part)

    def write_to(self, total: Term, part: Term) -> Term:
        return total.through(ops.Update(self.starts, self.steps), total.shape, part)


@dataclass(frozen=True, slots=True)
class Gathered:
    """Zero, but for what a `Gather` reads."""

    axes: tuple[int | None, ...]
    indices: tuple[Term, ...]
    part: Term

    def add_to(self, total: Term) -> Term:
        return total.through(ops.Scatter(self.axes, "add"), total.shape, self.part, *self.indices)


@dataclass(frozen=True, slots=True)
class Windowed:
    """The sum of overlapping windows, which takes one strided pass for each position in a window."""

    op: ops.Windows
    part: Term

    def add_to(self, total: Term) -> Term:
        *outer, width = self.part.shape

        def step(offset: Dim, running: Term) -> list[Term]:
            layer = self.part.slice(len(outer), offset, ONE).reshape(outer)
            return [Sliced(*running.along(self.op.axis, offset, self.op.stride), layer).add_to(running)]

        return total.writer.loop(width, [total], step)[0]


Sparse: TypeAlias = Sliced | Gathered | Windowed


class Cotangents:
    """A value that has no entry has a cotangent of zero, which is never computed."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._totals: dict[Value, Term] = {}
        # Parts wait here for a whole tensor to be added to, as one of zeros would cost a pass of its own.
        self._waiting: dict[Value, list[Sparse]] = {}

    def __contains__(self, value: Value) -> bool:
        return value in self._totals or value in self._waiting

    def add(self, value: Value, addend: Term | Sparse) -> None:
        total = self._totals.get(value)
        if total is not None:
            self._totals[value] = total + addend if isinstance(addend, Term) else addend.add_to(total)
        elif isinstance(addend, Term):
            self._totals[value] = addend
            for part in self._waiting.pop(value, ()):
                self.add(value, part)
        else:
            self._waiting.setdefault(value, []).append(addend)

    def take(self, value: Value) -> Term:
        """Removes a value's cotangent, and gives it as a tensor."""
        if value not in self._totals:
            parts = self._waiting.pop(value, [])
            if (whole := _tiled(parts, tensor_type(value).dims)) is not None:
                return whole
            total = self._writer.zeros(value)
            if parts and isinstance(first := parts[0], Sliced):
                total, parts = first.write_to(total, first.part), parts[1:]
            self._totals[value] = total
            for part in parts:
                self.add(value, part)
        return self._totals.pop(value)

    def pass_slices(self, view: Statement) -> bool:
        """Hands slices of a view on to its operand, if it has nothing else, so `x[i][j]` costs one element."""
        parts = self._waiting.get(view.results[0], [])
        passed = [each for part in parts if isinstance(part, Sliced) and (each := _beneath(view, part))]
        if not parts or len(passed) < len(parts):
            return False
        del self._waiting[view.results[0]]
        for each in passed:
            self.add(view.operands[0], each)
        return True


def _beneath(view: Statement, sliced: Sliced) -> Sliced | None:
    """A slice of a view as a slice of the view's operand."""
    starts, steps, part = sliced.starts, sliced.steps, sliced.part
    match view.op:
        case ops.Slice(origins, strides) if all(stride.constant for stride in strides):
            moved = (a + b * stride for a, b, stride in zip(origins, starts, strides, strict=True))
            return Sliced(tuple(moved), tuple(a * b for a, b in zip(steps, strides, strict=True)), part)
        case ops.Transpose(permutation):
            inverse = inverse_of(permutation)
            return Sliced(
                tuple(starts[a] for a in inverse), tuple(steps[a] for a in inverse), part.transpose(inverse)
            )
        case ops.Reshape():
            before, after = (tensor_type(each).dims for each in (*view.operands, *view.results))
            axes = list(zip(starts, steps, part.shape, strict=True))
            long = [axis for axis, extent in zip(axes, after, strict=True) if extent != ONE]
            if [d for d in before if d != ONE] != [d for d in after if d != ONE] or any(
                count != ONE for count, extent in zip(part.shape, after, strict=True) if extent == ONE
            ):
                return None
            axes = [(ZERO, ONE, ONE) if extent == ONE else long.pop(0) for extent in before]
            starts, steps, shape = (tuple(axis[field] for axis in axes) for field in range(3))
            return Sliced(starts, steps, part.reshape(shape))
        case _:
            return None


def inverse_of(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


def _tiled(parts: Sequence[Sparse], shape: tuple[Dim, ...]) -> Term | None:
    """The parts end to end, if they are slices that cover the tensor once, as those of a split do."""
    slices = [part for part in parts if isinstance(part, Sliced) and all(step == ONE for step in part.steps)]
    cut = {axis for each in slices for axis, extent in enumerate(shape) if each.part.shape[axis] != extent}
    if len(slices) < len(parts) or len(cut) != 1:
        return None
    (axis,) = cut
    starting = {each.starts[axis]: each.part for each in slices}
    pieces, reached = [], ZERO
    while reached in starting:
        pieces.append(starting.pop(reached))
        reached += pieces[-1].shape[axis]
    if len(pieces) < len(slices) or reached != shape[axis]:
        return None
    return pieces[0].through(ops.Concat(axis), shape, *pieces[1:])
