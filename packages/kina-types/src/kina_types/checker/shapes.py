"""Axes and broadcasting (shape rules 1 and 2), and the operations that only rearrange elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kina_smt import Dim
from kina_syntax.diagnostic import Fix
from kina_types.checker import facts, fixes, integers
from kina_types.checker.codes import Code
from kina_types.checker.scope import Scope
from kina_types.checker.terms import (
    Dimension,
    ListOf,
    Literal,
    Operand,
    TupleOf,
    element_of,
    own_type,
    plural,
    shape_of,
)
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.ir import Value
from kina_types.core.types import Pack, Shape, TensorType


def has_pack(axes: Sequence[object]) -> bool:
    return any(isinstance(axis, Pack) for axis in axes)


def replaced(shape: Shape, axis: int, *axes: Dim | Pack) -> Shape:
    return (*shape[:axis], *axes, *shape[axis + 1 :])


def length(shape: Shape, axis: int) -> Dim:
    """The size of an axis that `locate` found."""
    dim = shape[axis]
    assert isinstance(dim, Dim)
    return dim


def locate(scope: Scope, axes: Sequence[object], number: int, label: str) -> int:
    """The position of the axis that the user calls `number`. Counting cannot pass or land on a pack."""
    passed = axes[: number + 1] if number >= 0 else axes[number:]
    pack = next((axis for axis in passed if isinstance(axis, Pack)), None)
    if pack:
        end = "the end" if number >= 0 else "the start"
        help = (
            f"{show(pack)} is any number of axes, even none: name the axis in the type, or count from {end}"
        )
        scope.refuse(Code.AXIS, f"which axis is number {number} depends on the rank", label, help)
    if not -len(axes) <= number < len(axes):
        title = f"there is no axis {number} among {plural(len(axes), 'axis', 'axes')}"
        scope.refuse(Code.AXIS, title, label)
    return number % len(axes)


def constant(scope: Scope, operand: Operand, role: str) -> int:
    if isinstance(operand.term, Dimension) and operand.term.dim.constant is not None:
        return operand.term.dim.constant
    scope.at(operand.span).refuse(Code.OPERAND, f"{role} must be a constant integer", operand.label)


def flag(scope: Scope, operand: Operand | None, role: str) -> bool:
    """An option that is false unless given."""
    match operand:
        case None:
            return False
        case Operand(Literal(bool(truth))):
            return truth
        case _:
            scope.at(operand.span).refuse(Code.OPERAND, f"{role} must be `true` or `false`", operand.label)


def items(operand: Operand) -> list[Operand]:
    """The items of a list or tuple literal. Anything else is one item."""
    if isinstance(operand.term, ListOf | TupleOf):
        return [Operand(item, operand.span, is_item=True) for item in operand.term.items]
    return [operand]


def axis_of(scope: Scope, tensor: Operand, axis: Operand | None, default: int) -> int:
    """The position of the tensor's axis that an argument names."""
    type_ = own_type(tensor.term)
    assert type_ is not None
    number = default if axis is None else constant(scope, axis, "an axis")
    return locate(scope, type_.shape, number, tensor.label)


def axes_of(scope: Scope, tensor: Operand, axes: Operand | None) -> list[int]:
    """The positions of the axes that an argument names: one, several, or all if there is none."""
    type_ = own_type(tensor.term)
    assert type_ is not None
    if axes is None:
        return list(range(len(type_.shape)))
    positions = [axis_of(scope, tensor, item, 0) for item in items(axes)]
    if len(set(positions)) < len(positions):
        scope.at(axes.span).refuse(Code.AXIS, "an axis is named twice", tensor.label)
    return positions


def shape_argument(scope: Scope, operand: Operand) -> Shape:
    return tuple(axis_argument(scope, item) for item in items(operand))


def axis_argument(scope: Scope, operand: Operand) -> Dim | Pack:
    return operand.term if isinstance(operand.term, Pack) else integers.natural(scope, operand)


def agree(
    scope: Scope,
    left: Dim | Pack,
    right: Dim | Pack,
    code: Code,
    title: str,
    label: str,
    help: str | None = None,
    cures: Callable[[], Sequence[Fix]] = tuple,
) -> None:
    """Proves that two axes have the same size."""
    if left == right:
        return
    if isinstance(left, Pack) or isinstance(right, Pack):
        note = f"{show(left)} meets {show(right)}, and a pack matches only itself"
        scope.refuse(code, title, label, notes=(note,))

    scope.demand(
        facts.equal(left, right),
        code,
        title,
        label,
        lambda at: f"an axis of size {at(left)} meets one of size {at(right)}",
        help,
        cures,
    )


def is_one(scope: Scope, axis: Dim | Pack) -> bool:
    return isinstance(axis, Dim) and (axis == facts.ONE or scope.evident(facts.equal(axis, facts.ONE)))


def stretches(scope: Scope, axis: Dim | Pack, target: Dim | Pack) -> bool:
    """Whether `axis` must stretch to become `target`, and can."""
    if axis == target or isinstance(axis, Pack) or isinstance(target, Pack):
        return False
    if is_one(scope, axis):
        return not is_one(scope, target)
    return not scope.holds(facts.equal(axis, target)) and scope.holds(facts.equal(axis, facts.ONE))


def meet(
    scope: Scope,
    left: Dim | Pack,
    right: Dim | Pack,
    code: Code,
    title: str,
    label: str,
    cures: Callable[[], Sequence[Fix]] = tuple,
) -> Dim | Pack:
    """The axis that two axes broadcast to."""
    if left == right or (isinstance(left, Dim) and is_one(scope, right)):
        return left
    if stretches(scope, left, right):
        return right
    if not stretches(scope, right, left):
        agree(scope, left, right, code, title, label, cures=cures)
    return left


def common_shape(scope: Scope, operands: Sequence[Operand]) -> Shape:
    """The shape that the operands broadcast to together."""
    shapes = [type_.shape for operand in operands if (type_ := own_type(operand.term))]
    highest = max(shapes, key=len)
    if all(not shape or shape == highest for shape in shapes):
        return highest
    label = " and ".join(operand.label for operand, shape in zip(operands, shapes, strict=True) if shape)
    title = "these shapes do not broadcast"
    first = highest

    def cures() -> list[Fix]:
        return [fix for operand in operands for fix in fixes.rearranging(operand, first)]

    for shape in shapes:
        if len(shape) == len(highest):  # Rule 1
            pairs = zip(highest, shape, strict=True)
            highest = tuple(meet(scope, *pair, Code.BROADCAST, title, label, cures) for pair in pairs)
    for shape in shapes:
        if len(shape) < len(highest):  # Rule 2
            _alignment(scope, shape, highest, title, label)
    return highest


def _alignment(scope: Scope, shape: Shape, target: Shape, title: str, label: str) -> tuple[int | None, ...]:
    if len(shape) > len(target):
        scope.refuse(Code.BROADCAST, title, label, notes=("broadcasting cannot take axes away",))
    axes: list[int | None] = []
    for position, axis in enumerate(shape, len(target) - len(shape)):
        if stretches(scope, axis, target[position]):
            axes.append(None)
            continue
        help = None
        if len(shape) < len(target) and is_one(scope, target[position]):
            help = (
                "the operand of lower rank must broadcast to the other's shape: drop the axis of size 1, "
                "or for an outer form give both the same rank with `None`, as in `b[None, :]`"
            )
        agree(scope, axis, target[position], Code.BROADCAST, title, label, help)
        axes.append(position)
    return tuple(axes)


def broadcast(scope: Scope, operand: Operand, target: Shape) -> Value:
    """A tensor, stretched to a shape that its own must broadcast to."""
    value = operand.term
    assert isinstance(value, Value)
    shape = shape_of(value)
    if shape == target:
        return value
    axes: tuple[int | None, ...] = ()
    if shape:
        axes = _alignment(scope, shape, target, f"this does not broadcast to {show(target)}", operand.label)
    return (
        value if axes == tuple(range(len(target))) else rearranged(scope, ops.Broadcast(axes), value, target)
    )


def spread(scope: Scope, value: Value, shape: Shape, first: int) -> Value:
    """A tensor whose axes are those of `shape` from `first` on, repeated along all the others."""
    axes = tuple(range(first, first + len(shape_of(value))))
    return value if len(axes) == len(shape) else rearranged(scope, ops.Broadcast(axes), value, shape)


def rearranged(scope: Scope, op: ops.Op, value: Value, shape: Shape, *others: Value) -> Value:
    """The result of an operation whose every element is one of `value`'s."""
    result = scope.emit(op, (value, *others), TensorType(element_of(value), shape))
    return integers.remember(scope, result, "select", value)


def reshaped(scope: Scope, value: Value, shape: Shape) -> Value:
    return value if shape == shape_of(value) else rearranged(scope, ops.Reshape(), value, shape)


def transposed(scope: Scope, value: Value, permutation: Sequence[int]) -> Value:
    if list(permutation) == sorted(permutation):
        return value
    shape = tuple(shape_of(value)[axis] for axis in permutation)
    return rearranged(scope, ops.Transpose(tuple(permutation)), value, shape)


def sliced(scope: Scope, value: Value, axis: int, start: Dim, count: Dim) -> Value:
    """`count` elements along one axis, which the caller has proved to be there."""
    shape = shape_of(value)
    starts = tuple(start if position == axis else facts.ZERO for position in range(len(shape)))
    steps = (facts.ONE,) * len(shape)
    return rearranged(scope, ops.Slice(starts, steps), value, replaced(shape, axis, count))
