"""Tensors whose first axis runs over the examples."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from kina_ad.machine import Computation
from kina_ad.residual import emit, zeros
from kina_smt import Dim
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.ir import Value
from kina_types.core.types import DType, Index, TensorType

ZERO, ONE = Dim.of(0), Dim.of(1)
INTEGER = TensorType(DType.I64, ())
TRUTH = TensorType(DType.BOOL, ())


def type_of(value: Value) -> TensorType:
    assert isinstance(value.type, TensorType)
    return value.type


def batched(type_: TensorType, size: Dim) -> TensorType:
    return TensorType(type_.element, (size, *type_.shape))


def shifted(axes: Iterable[int | None]) -> tuple[int | None, ...]:
    return tuple([None if axis is None else axis + 1 for axis in axes])


def repeat(value: Value, size: Dim, span: Span | None) -> Computation[Value]:
    """The same tensor for every example."""
    type_ = type_of(value)
    op = ops.Broadcast(shifted(range(len(type_.shape))))
    return (yield from emit(op, [value], batched(type_, size), span, value.name))


def blank(type_: TensorType, size: Dim, span: Span | None) -> Computation[Value]:
    """Room for a tensor of each example.

    It is never an `Index`, whose bound might leave no value to fill in.
    """
    return (yield from zeros(TensorType(type_.dtype, (size, *type_.shape)), span))


def narrow(value: Value, like: TensorType, span: Span | None) -> Computation[Value]:
    """Gives integers back the bound that they are known to meet."""
    if not isinstance(like.element, Index) or type_of(value).element == like.element:
        return value
    return (yield from emit(ops.AsIndex(), [value], TensorType(like.element, type_of(value).shape), span))


def _window(position: Dim, rest: Sequence[object]) -> tuple[tuple[Dim, ...], tuple[Dim, ...]]:
    return (position, *[ZERO] * len(rest)), (ONE,) * (len(rest) + 1)


def example(whole: Value, position: Dim, span: Span | None) -> Computation[Value]:
    type_ = TensorType(type_of(whole).element, type_of(whole).shape[1:])
    row = yield from emit(ops.Slice(*_window(position, type_.shape)), [whole], batched(type_, ONE), span)
    return (yield from emit(ops.Reshape(), [row], type_, span, whole.name))


def with_example(whole: Value, position: Dim, value: Value, span: Span | None) -> Computation[Value]:
    row = yield from emit(ops.Reshape(), [value], batched(type_of(value), ONE), span)
    op = ops.Update(*_window(position, type_of(value).shape))
    return (yield from emit(op, [whole, row], type_of(whole), span))


def along(vector: Value, axis: int, like: TensorType, span: Span | None) -> Computation[Value]:
    """A vector, stretched over the other axes of a shape."""
    type_ = TensorType(type_of(vector).element, like.shape)
    return (yield from emit(ops.Broadcast((axis,)), [vector], type_, span))


def pick(whole: Value, chosen: Value, span: Span | None) -> Computation[Value]:
    """The examples at some positions."""
    type_ = TensorType(type_of(whole).element, (*type_of(chosen).shape, *type_of(whole).shape[1:]))
    positions = yield from along(chosen, 0, type_, span)
    op = ops.Gather((None, *range(1, len(type_.shape))))
    return (yield from emit(op, [whole, positions], type_, span, whole.name))


def put(whole: Value, chosen: Value, part: Value, span: Span | None) -> Computation[Value]:
    """Replaces what `pick` would give."""
    positions = yield from along(chosen, 0, type_of(part), span)
    op = ops.Scatter((None, *range(1, len(type_of(part).shape))), "replace")
    return (yield from emit(op, [whole, part, positions], type_of(whole), span))
