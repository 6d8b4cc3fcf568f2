"""The builtins that move elements about without computing on them (with shape rule 4)."""

from __future__ import annotations

from itertools import accumulate, permutations
from operator import mul

from kina_smt import Dim
from kina_types.checker import conversion, facts, fixes, integers, shapes
from kina_types.checker.codes import Code
from kina_types.checker.failures import Evaluate
from kina_types.checker.scope import Scope
from kina_types.checker.terms import (
    ListOf,
    Operand,
    integer,
    plural,
    shape_of,
)
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.ir import Value
from kina_types.core.substitute import extent, size
from kina_types.core.types import Shape

_MOST_AXES_SEARCHED = 4


def reshape(scope: Scope, x: Operand, shape: Operand) -> Value:
    value = conversion.tensor(scope, x, "reshape")
    source = shape_of(value)
    target = _target(scope, x, size(source), shape)
    before, after = size(source), size(target)

    def detail(at: Evaluate) -> str:
        return f"{x.text} has {plural(at(before), 'element')} and the result would have {at(after)}"

    title = "this reshape changes the number of elements"
    scope.demand(facts.equal(before, after), Code.RESHAPE, title, x.label, detail)
    if not scope.body.doubtful and not _only_splits_and_merges(scope, source, target):
        order = _missing_transpose(source, target) or _searched_transpose(scope, source, target)
        help = f"`reshape(flatten({x.text}), ...)` says that this is meant"
        if order:
            help = f"write `transpose({x.text}, {order})` first, or {help.replace(' says', ' to say')}"
        else:
            help = f"a `transpose` may be missing; {help}"
        title = f"this reshape to {show(target)} does more than split and merge neighbouring axes"
        scope.report(
            "warning", Code.SCRAMBLE, title, x.label, help, cures=fixes.transposing(x, order) if order else ()
        )
    return shapes.reshaped(scope, value, target)


def _target(scope: Scope, x: Operand, total: Dim, shape: Operand) -> Shape:
    """The shape asked for, with a -1 replaced by whatever is left."""
    items = shapes.items(shape)
    blanks = [position for position, item in enumerate(items) if item.term == integer(-1)]
    if len(blanks) > 1:
        scope.at(shape.span).refuse(Code.RESHAPE, "only one size can be -1")
    known = tuple(shapes.axis_argument(scope, item) for item in items if item.term != integer(-1))
    if not blanks:
        return known
    rest = size(known)
    missing = total // rest
    if missing * rest != total or rest == facts.ZERO:
        title = "the size of the -1 axis is not determined if the others leave no elements"
        scope.demand(facts.at_least(rest, 1), Code.DIVISOR, title, x.label)
    return (*known[: blanks[0]], missing, *known[blanks[0] :])


def _only_splits_and_merges(scope: Scope, source: Shape, target: Shape) -> bool:
    """Whether the running products of both shapes form one chain, each dividing the next."""
    left, right = (list(accumulate(map(extent, shape[:-1]), mul)) for shape in (source, target))
    if not left or not right:
        return True
    # With no elements there is nothing to scramble.
    occupied = scope.nested(*(facts.at_least(extent(axis), 1) for axis in (*source, *target)))
    while left and right:
        pairs = ((left, right), (right, left))
        goals = [(first, facts.equal(second[0] % first[0], facts.ZERO)) for first, second in pairs]
        earlier = (
            first for prove in (occupied.evident, occupied.holds) for first, goal in goals if prove(goal)
        )
        products = next(earlier, None)
        if products is None:
            return False
        del products[0]
    return True


def _missing_transpose(source: Shape, target: Shape) -> list[int] | None:
    """An order of the axes in which merging neighbours gives the target, if one is easily found."""
    order: list[int] = []
    for axis in target:
        rest = extent(axis)
        for position, factor in enumerate(map(extent, source)):
            divides = rest // factor * factor == rest and facts.divisors(rest // factor) in (
                [],
                facts.divisors(rest),
            )
            if position not in order and divides:
                order.append(position)
                rest //= factor
    return (
        order
        if len(order) == len(source) and order != sorted(order) and not shapes.has_pack(source)
        else None
    )


def _searched_transpose(scope: Scope, source: Shape, target: Shape) -> list[int] | None:
    """The same by trying each order, for sizes such as `D // H` that multiply out only by the facts."""
    is_small = len(source) <= _MOST_AXES_SEARCHED and not shapes.has_pack(source)
    orders = permutations(range(len(source))) if is_small else ()
    moved = ((list(order), tuple(source[axis] for axis in order)) for order in orders)
    return next((order for order, shape in moved if _only_splits_and_merges(scope, shape, target)), None)


def flatten(scope: Scope, x: Operand, start: Operand | None, end: Operand | None) -> Value:
    value = conversion.tensor(scope, x, "flatten")
    shape = shape_of(value)
    first = shapes.axis_of(scope, x, start, 0) if start else 0
    last = shapes.axis_of(scope, x, end, 0) + 1 if end else len(shape)
    if shape and first >= last:
        scope.refuse(Code.AXIS, "flatten starts after it ends", x.label)
    return shapes.reshaped(scope, value, (*shape[:first], size(shape[first:last]), *shape[last:]))


def transpose(scope: Scope, x: Operand, perm: Operand | None) -> Value:
    value = conversion.tensor(scope, x, "transpose")
    rank = len(shape_of(value))
    order = shapes.axes_of(scope, x, perm or x.holding(ListOf((integer(-1), integer(-2)))))
    # Negative axes may name just the last few, which is the only way to write them after a pack.
    is_partial = perm is None or all(
        shapes.constant(scope, item, "an axis") < 0 for item in shapes.items(perm)
    )
    leading = list(range(rank - len(order))) if is_partial and order else []
    if sorted(leading + order) != list(range(rank)):
        scope.refuse(Code.AXIS, "a permutation must name each axis once", x.label)
    return shapes.transposed(scope, value, leading + order)


def broadcast(scope: Scope, x: Operand, shape: Operand) -> Value:
    value = conversion.tensor(scope, x, "broadcast")
    return shapes.broadcast(scope, x.holding(value), shapes.shape_argument(scope, shape))


def flip(scope: Scope, x: Operand, axis: Operand | None) -> Value:
    value = conversion.tensor(scope, x, "flip")
    shape = shape_of(value)
    if axis is None and shapes.has_pack(shape):
        # Flipping every axis reverses the row-major order.
        flat = x.holding(shapes.reshaped(scope, value, (size(shape),)))
        return shapes.reshaped(scope, flip(scope, flat, None), shape)
    axes = shapes.axes_of(scope, x, axis)
    starts = tuple(
        extent(each) - 1 if position in axes else facts.ZERO for position, each in enumerate(shape)
    )
    steps = tuple(Dim.of(-1 if position in axes else 1) for position in range(len(shape)))
    return shapes.rearranged(scope, ops.Slice(starts, steps), value, shape)


def windows(scope: Scope, x: Operand, axis: Operand, width: Operand, stride: Operand | None) -> Value:
    """T-Windows."""
    value = conversion.tensor(scope, x, "windows")
    position = shapes.axis_of(scope, x, axis, 0)
    length, span = shapes.length(shape_of(value), position), integers.natural(scope, width)
    step = integers.positive(scope, stride, "a stride") if stride else facts.ONE
    scope.demand(
        facts.at_most(span, length),
        Code.SLICE,
        "the window may be larger than the axis",
        x.label,
        lambda at: f"a window of {at(span)} does not fit in {plural(at(length), 'element')}",
    )
    shape = (*shapes.replaced(shape_of(value), position, (length - span) // step + 1), span)
    return shapes.rearranged(scope, ops.Windows(position, step), value, shape)
