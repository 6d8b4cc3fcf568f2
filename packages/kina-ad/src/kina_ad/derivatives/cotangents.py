"""Sums the cotangents of each value. A part of a tensor is added in place, and costs only its own size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from operator import mul
from typing import TypeAlias

from kina_ad.derivatives.terms import ONE, ZERO, Term, Writer, put, tensor_type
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

    def beneath(self, view: Statement) -> Sliced | None:
        """This part of a view, as a part of the view's operand."""
        op, part = view.op, self.part
        if isinstance(op, ops.Slice) and all(step.constant for step in op.steps):
            starts = (a + b * step for a, b, step in zip(op.starts, self.starts, op.steps, strict=True))
            return Sliced(tuple(starts), tuple(map(mul, op.steps, self.steps)), part)
        axes = _origins(view)
        if axes is None or any(count != ONE and axis not in axes for axis, count in enumerate(part.shape)):
            return None

        def moved(dims: Sequence[Dim], unit: Dim) -> tuple[Dim, ...]:
            return tuple(unit if axis is None else dims[axis] for axis in axes)

        if isinstance(op, ops.Transpose):
            part = part.transpose(inverse_of(op.permutation))
        return Sliced(
            moved(self.starts, ZERO), moved(self.steps, ONE), part.reshape(moved(self.part.shape, ONE))
        )


@dataclass(frozen=True, slots=True)
class Gathered:
    """Zero, but for what a `Gather` reads."""

    axes: tuple[int | None, ...]
    indices: tuple[Term, ...]
    part: Term

    def add_to(self, total: Term) -> Term:
        return total.through(ops.Scatter(self.axes, "add"), total.shape, self.part, *self.indices)

    def beneath(self, view: Statement) -> Gathered | None:
        if not isinstance(view.op, ops.Slice | ops.Transpose | ops.Reshape):
            return None
        writer, shape, supply = self.part.writer, self.part.shape, iter(self.indices)
        places = [next(supply) if axis is None else axis for axis in self.axes]
        if isinstance(op := view.op, ops.Slice):
            before, after = (tensor_type(each).dims for each in (*view.operands, *view.results))
            for axis, (start, step, whole) in enumerate(zip(op.starts, op.steps, before, strict=True)):
                if (start, step, after[axis]) != (ZERO, ONE, whole):
                    # Slicing the positions themselves keeps the proof that they are in bounds.
                    read = writer.iota(whole).slice(0, start, after[axis], step)
                    if isinstance(place := places[axis], Term):
                        places[axis] = read.through(ops.Gather((None,)), shape, place)
                    else:
                        places[axis] = read.broadcast([place], shape)
        elif (axes := _origins(view)) is not None:
            places = [
                writer.iota(ONE).broadcast([None], shape) if axis is None else places[axis] for axis in axes
            ]
        else:
            return None
        indices = tuple(place for place in places if isinstance(place, Term))
        followed = tuple(None if isinstance(place, Term) else place for place in places)
        return Gathered(followed, indices, self.part) if indices else None


@dataclass(frozen=True, slots=True)
class Windowed:
    """The sum of overlapping windows, which takes one strided pass for each position in a window.

    `taken` are windows along different axes, in the order of the part's last axes.
    """

    taken: tuple[ops.Windows, ...]
    part: Term

    def add_to(self, total: Term) -> Term:
        rank, count = len(total.shape), len(self.taken)
        # With the positions in a window first, each pass reads one stretch of memory.
        layers = self.part.transpose([*range(rank, rank + count), *range(rank)])

        def passes(layer: Term, running: Term, starts: tuple[Dim, ...], steps: tuple[Dim, ...]) -> Term:
            if len(layer.shape) == rank:
                return Sliced(starts, steps, layer).add_to(running)
            op = self.taken[rank + count - len(layer.shape)]

            def step(offset: Dim, inner: Term) -> list[Term]:
                one = layer.slice(0, offset, ONE).reshape(layer.shape[1:])
                return [passes(one, inner, put(starts, op.axis, offset), put(steps, op.axis, op.stride))]

            return total.writer.loop(layer.shape[0], [running], step)[0]

        return passes(layers, total, (ZERO,) * rank, (ONE,) * rank)

    def beneath(self, view: Statement) -> Windowed | None:
        if not isinstance(op := view.op, ops.Windows):
            return None
        used = {op.axis, len(tensor_type(view.operands[0]).dims)}
        return None if any(x.axis in used for x in self.taken) else Windowed((op, *self.taken), self.part)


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

    def pass_parts(self, view: Statement) -> bool:
        """Hands parts of a view on to its operand, if it has nothing else, so `x[i][j]` costs one element."""
        parts = self._waiting.get(view.results[0], [])
        passed = [each for part in parts if (each := part.beneath(view))]
        if not parts or len(passed) < len(parts):
            return False
        del self._waiting[view.results[0]]
        for each in passed:
            self.add(view.operands[0], each)
        return True


def _origins(view: Statement) -> Sequence[int | None] | None:
    """Where each axis of the operand went, if a statement only moves axes or adds and drops unit ones."""
    if isinstance(view.op, ops.Transpose):
        return inverse_of(view.op.permutation)
    if not isinstance(view.op, ops.Reshape):
        return None
    before, after = (tensor_type(each).dims for each in (*view.operands, *view.results))
    long = [axis for axis, extent in enumerate(after) if extent != ONE]
    if [extent for extent in before if extent != ONE] != [after[axis] for axis in long]:
        return None
    return [None if extent == ONE else long.pop(0) for extent in before]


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
