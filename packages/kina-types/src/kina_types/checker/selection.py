"""Which elements of a tensor subscripts pick, by NumPy's rules, all proved in bounds (shape rule 3)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from kina_smt import Dim
from kina_syntax import Span
from kina_types.checker import conversion, facts, integers, shapes
from kina_types.checker.builtins import make
from kina_types.checker.codes import Code
from kina_types.checker.failures import Evaluate
from kina_types.checker.scope import Scope
from kina_types.checker.terms import (
    Dimension,
    ListOf,
    Marker,
    Operand,
    own_type,
    plural,
    shape_of,
    stored,
)
from kina_types.core import ops
from kina_types.core.ir import Value
from kina_types.core.substitute import size
from kina_types.core.types import DType, Index, Pack, Shape, TensorType


@dataclass(frozen=True, slots=True)
class Position:
    """An index, or a bound of a slice. It may count from the end only if it is written with a minus sign."""

    operand: Operand
    is_negated: bool = False


@dataclass(frozen=True, slots=True)
class Stretch:
    """`start:stop:step`."""

    start: Position | None
    stop: Position | None
    step: Position | None
    span: Span


@dataclass(frozen=True, slots=True)
class Selection:
    """Elements of a tensor: slice it to `region`, reshape that to `view`, and gather any `indices`.

    If it is masked, `inside` has for each axis where the part that exists starts in the tensor and in the
    region, and its size.
    """

    starts: tuple[Dim, ...]
    steps: tuple[Dim, ...]
    region: Shape
    view: Shape
    axes: tuple[int | None, ...]
    indices: tuple[Value, ...]
    shape: Shape
    inside: tuple[tuple[Dim, Dim, Dim | Pack], ...] = ()


Subscript: TypeAlias = Position | Stretch
_Cut: TypeAlias = Callable[[Scope, Stretch, Dim, str], tuple[Dim, Dim, Dim]]


def _counted(scope: Scope, position: Position, length: Dim, role: str) -> Dim:
    dim = integers.dimension(scope, position.operand, role)
    return dim + length if position.is_negated and (dim.constant or 0) < 0 else dim


def index_in(scope: Scope, position: Position, length: Dim) -> Dim:
    operand = position.operand
    index = _counted(scope, position, length, "an index")
    if isinstance(operand.term, Dimension) and index != operand.term.dim:
        title = f"this index {'may be' if length.variables else 'is'} out of bounds"
        scope.at(operand.span).demand(
            facts.at_least(index, 0),
            Code.INDEX,
            title,
            "",
            lambda at: f"the axis has {plural(at(length), 'element')}",
        )
    else:
        integers.demand_within(scope, operand, index, index, length)
    return index


def cut(scope: Scope, stretch: Stretch, length: Dim, label: str) -> tuple[Dim, Dim, Dim]:
    """The start, step and count of a slice, all of which lies in the axis."""
    scope = scope.at(stretch.span)
    start, stop = (
        _counted(scope, part, length, "a bound of a slice")
        if part and part.operand.term is not Marker.NONE
        else None
        for part in (stretch.start, stretch.stop)
    )
    step = facts.ONE
    if stretch.step and stretch.step.operand.term is not Marker.NONE:
        step = integers.dimension(scope, stretch.step.operand, "a step")
        if (step.constant or 0) >= 0:
            integers.positive(scope, stretch.step.operand, "a step that is not a negative literal")
    backwards = (step.constant or 0) < 0
    first = start if start is not None else length - 1 if backwards else facts.ZERO
    last = stop if stop is not None else Dim.of(-1) if backwards else length
    low, high = (last + 1, first + 1) if backwards else (first, last)

    def detail(at: Evaluate) -> str:
        return f"it runs from {at(first)} to {at(last)} on an axis of {plural(at(length), 'element')}"

    goals = [facts.at_least(low, 0), facts.at_most(high, length)]
    # `x[1::2]` is the odd positions, of which an empty axis has none. Its count needs no clamping.
    if backwards or stop is not None or not scope.evident(facts.below(first, step)):
        goals.append(facts.at_most(low, high))
    for goal in goals:
        title = f"this slice {'may be' if goal.variables else 'is'} out of bounds"
        help = None
        if any(bound is not None and bound.variables and (-bound).natural for bound in (start, stop)):
            help = f"only a negative literal counts from the end: subtract from {length}"
        elif stop is not None and not stop.variables.isdisjoint(scope.frame.strided):
            help = f"if the last tile may overhang, use `.masked[...]`, or end at `minimum(..., {length})`"
        scope.demand(goal, Code.SLICE, title, label, detail, help)
    stride = -step if backwards else step
    count = (high - low + stride - 1) // stride
    return (
        first,
        step,
        scope.unit.run.solver.simplify(scope.body.facts, count) if stride != facts.ONE else count,
    )


def _width(item: Subscript) -> int:
    """How many axes a subscript takes."""
    if isinstance(item, Stretch):
        return 1
    type_ = own_type(item.operand.term)
    if type_ and type_.element is DType.BOOL:
        return len(type_.shape)
    return 0 if isinstance(item.operand.term, Marker) else 1


def _is_marker(item: Subscript, marker: Marker) -> bool:
    return isinstance(item, Position) and item.operand.term is marker


def select(scope: Scope, whole: Operand, written: Sequence[Subscript], cutting: _Cut = cut) -> Selection:
    """NumPy's indexing."""
    assert isinstance(whole.term, Value)
    shape = shape_of(whole.term)
    items = [_as_tensor(scope, item) for item in written]
    dots = sum(_is_marker(item, Marker.ELLIPSIS) for item in items)
    spare = len(shape) - sum(map(_width, items))
    if dots > 1:
        scope.refuse(Code.AXIS, "an index can have only one `...`")
    if spare < 0 and not shapes.has_pack(shape):
        title = f"this indexes {plural(len(shape) - spare, 'axis', 'axes')} of a tensor that has {len(shape)}"
        scope.refuse(Code.AXIS, title, whole.label)
    planner = _Planner(scope, whole, shape, cutting)
    for item in items:
        if _is_marker(item, Marker.ELLIPSIS):
            planner.keep(max(spare, 0))
        else:
            planner.take(item)
    planner.keep(0 if dots else spare)
    return planner.finish()


def masked(scope: Scope, whole: Operand, mask: Operand, axis: int) -> Selection:
    """What a mask picks from the axes that start at `axis`."""
    assert isinstance(whole.term, Value)
    shape = shape_of(whole.term)
    planner = _Planner(scope, whole, shape)
    planner.keep(axis)
    planner.take(Position(mask))
    planner.keep(len(shape))
    return planner.finish()


def _as_tensor(scope: Scope, item: Subscript) -> Subscript:
    if isinstance(item, Position) and isinstance(item.operand.term, ListOf):
        return Position(item.operand.holding(make.tensor(scope, item.operand, None, hint=None)))
    return item


class _Planner:
    """Walks the axes of a tensor from left to right, one subscript at a time."""

    def __init__(self, scope: Scope, whole: Operand, shape: Shape, cutting: _Cut = cut) -> None:
        self._scope, self._whole, self._shape, self._cut = scope, whole, shape, cutting
        self._cuts: list[tuple[Dim, Dim, Dim | Pack]] = []
        self._view: list[Dim | Pack] = []
        self._gathered: dict[int, Operand] = {}
        # Where in the view each unbroken run of integer and tensor indices begins.
        self._runs: list[int] = []
        self._in_run = False

    def keep(self, count: int) -> None:
        for axis in self._shape[len(self._cuts) :][: max(count, 0)]:
            self._cuts.append((facts.ZERO, facts.ONE, axis))
            self._view.append(axis)
        self._in_run = False

    def take(self, item: Subscript) -> None:
        picks = isinstance(item, Position) and item.operand.term is not Marker.NONE
        if picks and not self._in_run:
            self._runs.append(len(self._view))
        self._in_run = picks
        if isinstance(item, Stretch):
            self._cuts.append(self._cut(self._scope, item, self._length(), self._whole.label))
            self._view.append(self._cuts[-1][2])
        elif picks:
            self._pick(item)
        else:
            self._view.append(facts.ONE)

    def _length(self) -> Dim:
        axis = self._shape[min(len(self._cuts), len(self._shape) - 1)]
        if isinstance(axis, Pack) or len(self._cuts) >= len(self._shape):
            help = "write `...` for the axes of a pack, and index only the axes that the type names"
            self._scope.refuse(
                Code.AXIS, "which axis this indexes depends on the rank", self._whole.label, help
            )
        return axis

    def _pick(self, position: Position) -> None:
        scope, operand = self._scope, position.operand
        type_ = own_type(operand.term)
        if type_ and type_.element is DType.BOOL and type_.shape:
            self._mask(operand.holding(conversion.value(scope, operand)), type_.shape)
            return
        if type_ is None or stored(type_.element) is not DType.I64:
            is_integer = type_ and isinstance(type_.element, DType) and type_.element.is_integer
            help = f"`as_index({operand.code}, N)` checks it at run time" if is_integer else None
            scope.at(operand.span).refuse(
                Code.NOT_INDEX, "an index must be a dimension or an Index", operand.label, help
            )
        length = self._length()
        fits = isinstance(type_.element, Index) and scope.evident(facts.at_most(type_.element.bound, length))
        if not fits and integers.exactly(scope, operand.term, operand.text) is not None:
            self._cuts.append((index_in(scope, position, length), facts.ONE, facts.ONE))
            return
        indices = integers.as_indices(scope, operand.holding(conversion.value(scope, operand)), length)
        self._gathered[len(self._view)] = operand.holding(indices)
        self._cuts.append((facts.ZERO, facts.ONE, length))
        self._view.append(length)

    def _mask(self, mask: Operand, shape: Shape) -> None:
        assert isinstance(mask.term, Value)
        covered = self._shape[len(self._cuts) :][: len(shape)]
        title, label = (
            "a mask must have the shape of the axes that it picks from",
            f"{self._whole.label} and {mask.label}",
        )
        if len(covered) < len(shape):
            self._scope.refuse(Code.SHAPES, title, label)
        for have, want in zip(shape, covered, strict=True):
            shapes.agree(self._scope, have, want, Code.SHAPES, title, label)
        self._gathered[len(self._view)] = mask.holding(_positions(self._scope, mask.term, size(covered)))
        self._cuts += [(facts.ZERO, facts.ONE, axis) for axis in covered]
        self._view.append(size(covered))

    def finish(self) -> Selection:
        scope, view = self._scope, tuple(self._view)
        starts = tuple(start for start, _, _ in self._cuts)
        steps = tuple(step for _, step, _ in self._cuts)
        region = tuple(count for _, _, count in self._cuts)
        if not self._gathered:
            return Selection(starts, steps, region, view, (), (), view)
        # NumPy puts the axes of the indices where the indices stood, or first if something separates them.
        inner = shapes.common_shape(scope, list(self._gathered.values()))
        place = self._runs[0] if len(self._runs) == 1 else 0
        kept = [axis for axis in range(len(view)) if axis not in self._gathered]
        shape = (*(view[axis] for axis in kept[:place]), *inner, *(view[axis] for axis in kept[place:]))
        follows = {axis: number + len(inner) * (number >= place) for number, axis in enumerate(kept)}
        indices = [
            shapes.spread(scope, shapes.broadcast(scope, operand, inner), shape, place)
            for operand in self._gathered.values()
        ]
        return Selection(
            starts, steps, region, view, tuple(map(follows.get, range(len(view)))), tuple(indices), shape
        )


def _positions(scope: Scope, mask: Value, length: Dim) -> Value:
    """T-Positions: where a mask of `length` elements is true. Each mask is counted once."""
    if mask in scope.body.masks:
        return scope.body.masks[mask]
    count = scope.fresh("K")
    flat = shapes.reshaped(scope, mask, (length,))
    result = TensorType(Index(length), (Dim.var(count),))
    promise = facts.at_most(Dim.var(count), length)
    scope.body.masks[mask] = scope.perform(ops.Positions(), (flat,), (result,), (count,), (promise,))[0]
    return scope.body.masks[mask]
