"""`x.masked[...]`: slices that may reach outside the tensor, where they read zeros and write nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kina_smt import Dim, maximum, minimum
from kina_syntax import ast
from kina_types.checker import facts, integers, selection, shapes
from kina_types.checker.builtins import make
from kina_types.checker.codes import Code
from kina_types.checker.scope import Scope
from kina_types.checker.selection import Selection, Stretch, Subscript
from kina_types.checker.terms import Marker, Operand, element_of, shape_of, stored
from kina_types.core import ops
from kina_types.core.ir import Value
from kina_types.core.types import Index, Pack, TensorType


def is_mask(node: ast.Expr, whole: Operand) -> bool:
    """Whether `node` is `.masked` of `whole`, which is then no struct with such a field."""
    is_tensor = isinstance(whole.term, Value) and isinstance(whole.term.type, TensorType)
    return is_tensor and isinstance(node, ast.Attribute) and node.name == "masked"


def select(scope: Scope, whole: Operand, items: Sequence[Subscript]) -> Selection:
    """K-Masked. Only a slice with both of its ends is masked: any other subscript is proved in bounds."""
    windows: set[tuple[Dim, Dim | Pack]] = set()

    def cut(scope: Scope, stretch: Stretch, length: Dim, label: str) -> tuple[Dim, Dim, Dim]:
        if stretch.stop is None or stretch.stop.operand.term is Marker.NONE:
            return selection.cut(scope, stretch, length, label)
        here = scope.at(stretch.span)
        if stretch.step is not None:
            here.refuse(Code.MASK, "a masked slice has no step", help="load the whole tile, and slice that")
        start, stop = (
            integers.dimension(here, end.operand, "a bound of a slice") if end else facts.ZERO
            for end in (stretch.start, stretch.stop)
        )
        here.demand(facts.at_most(start, stop), Code.SLICE, "this slice may end before it starts", label)
        windows.add((start, stop - start))
        return start, facts.ONE, stop - start

    part = selection.select(scope, whole, items, cut)
    assert isinstance(whole.term, Value)
    inside = tuple(
        _clip(scope, start, size, length) if (start, size) in windows else (start, facts.ZERO, size)
        for start, size, length in zip(part.starts, part.region, shape_of(whole.term), strict=True)
    )
    is_clipped = any(count != size for (_, _, count), size in zip(inside, part.region, strict=True))
    return replace(part, inside=inside) if is_clipped else part


def _clip(scope: Scope, start: Dim, size: Dim | Pack, length: Dim | Pack) -> tuple[Dim, Dim, Dim | Pack]:
    assert isinstance(size, Dim) and isinstance(length, Dim)
    if not scope.evident(facts.at_least(start, 0)):
        first = maximum(start, 0)
        return first, first - start, maximum(minimum(start + size, length) - first, 0)
    if scope.evident(facts.at_most(start + size, length)):
        return start, facts.ZERO, size
    return start, facts.ZERO, minimum(size, maximum(length - start, 0))


def load(scope: Scope, whole: Value, part: Selection) -> Value:
    """The region: zeros, with the part that is inside the tensor in its place."""
    starts, offsets, counts = zip(*part.inside, strict=True)
    element = element_of(whole)
    if isinstance(element, Index) and not scope.evident(facts.at_least(element.bound, 1)):
        element = stored(element)
    found = shapes.rearranged(scope, ops.Slice(starts, part.steps), whole, counts)
    if isinstance(element, Index):  # A literal would be checked against the bound at run time.
        zero = scope.emit(ops.Size(facts.ZERO), (), TensorType(element, ()))
        zeros = scope.emit(ops.Broadcast(()), (zero,), TensorType(element, part.region))
    else:
        zeros = make.repeated(scope, 0, element, part.region)
    placed = ops.Update(offsets, (facts.ONE,) * len(offsets))
    return scope.emit(placed, (zeros, found), TensorType(element, part.region))


def store(scope: Scope, whole: Value, part: Selection, tile: Value) -> Value:
    starts, offsets, counts = zip(*part.inside, strict=True)
    kept = shapes.rearranged(scope, ops.Slice(offsets, (facts.ONE,) * len(offsets)), tile, counts)
    return scope.emit(ops.Update(starts, part.steps), (whole, kept), whole.type)
