"""One rule for each operation that makes a single tensor."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kina_mlir.linalg import elements
from kina_mlir.linalg.builder import Axes, Builder, Form, is_tensor
from kina_mlir.linalg.elements import cast, constant, wide
from kina_mlir.linalg.writer import Value, listed
from kina_smt import Dim
from kina_types.core import ops
from kina_types.core.nests import COMBINE
from kina_types.core.types import DType


@dataclass(frozen=True, slots=True)
class Operand(Form):
    value: Value


def _constant(b: Builder, op: ops.Constant, result: Form) -> Value:
    if not result.shape:
        return constant(b, op.values[0], result.dtype)
    if not op.values:
        return b.empty(result)
    type_ = f"tensor<{len(op.values)}x{elements.spelled(result.dtype)}>"
    literals = listed(elements.literal(value, result.dtype) for value in op.values)
    return b.reshape(b.op(f"arith.constant dense<[{literals}]> : {type_}", type_, "data"), result)


def _blank(b: Builder, _: ops.Blank, result: Form) -> Value:
    return b.empty(result) if result.shape else constant(b, 0, result.dtype)


def _iota(b: Builder, _: ops.Iota, result: Form) -> Value:
    return b.tabulate(result, [], lambda _: b.index_cast(b.position(0)))


def _size(b: Builder, op: ops.Size, _: Form) -> Value:
    return b.index_cast(b.dim(op.dim))


def _map(b: Builder, op: ops.Map, result: Form, *operands: Operand) -> Value:
    def element(xs: list[Value]) -> Value:
        dtype = operands[-1].dtype
        return (
            cast(b, xs[0], dtype, result.dtype)
            if op.function == "cast"
            else elements.apply(b, op.function, dtype, xs)
        )

    return b.tabulate(result, [(x.value, x.axes) for x in operands], element)


# Reductions.


def _identity(kind: ops.Reduction, dtype: DType) -> ops.Number:
    if kind in ("max", "argmax", "min", "argmin"):
        return elements.limits(dtype)[kind.endswith("min")]
    return int(kind in ("prod", "all"))


def _finished(b: Builder, totals: Value, dtype: DType, result: Form) -> Value:
    """The tensor of `dtype` that a reduction leaves, as its result."""
    if result.shape and dtype is result.dtype:
        return totals
    return b.tabulate(result, [(totals, result.axes)], lambda xs: cast(b, xs[0], dtype, result.dtype))


def _reduce(b: Builder, op: ops.Reduce, result: Form, x: Operand) -> Value:
    dtype = wide(x.dtype)
    axes = [None if axis in op.axes else axis for axis in x.axes if op.keepdims or axis not in op.axes]

    def fold(step: Callable[..., Sequence[Value]], *more: DType) -> list[Value]:
        """Keeps a total, and a value of each of `more` types that starts at zero."""
        starts = [(dtype, _identity(op.kind, dtype)), *((each, 0) for each in more)]
        outputs = [b.full(Form(each, result.shape), constant(b, start, each)) for each, start in starts]
        return b.generic(
            len(x.shape),
            [(x.value, x.axes)],
            outputs,
            axes,
            lambda xs, now: step(cast(b, xs[0], x.dtype, dtype), *now),
        )

    def best(new: Value, old: Value, position: Value) -> list[Value]:
        stays = elements.apply(b, "less_equal" if op.kind == "argmax" else "greater_equal", dtype, [new, old])
        if dtype.is_float:
            stays = b.apply("arith.ori", stays, b.compare("uno", old, old))
        return [b.select(stays, old, new), b.select(stays, position, b.index_cast(b.position(op.axes[0])))]

    def compensated(new: Value, old: Value, excess: Value) -> list[Value]:
        """Kahan's sum. A plain one in f32 would stop counting at 2 ** 24."""
        term = b.apply("arith.subf", new, excess)
        total = b.apply("arith.addf", old, term)
        error = b.apply("arith.subf", b.apply("arith.subf", total, old), term)
        finite = b.compare("oeq", b.apply("arith.subf", error, error), constant(b, 0, dtype))
        return [total, b.select(finite, error, constant(b, 0, dtype))]

    if op.kind == "argmax" or op.kind == "argmin":
        return _finished(b, fold(best, DType.I64)[1], DType.I64, result)
    if op.kind == "sum" and dtype.is_float:
        return _finished(b, fold(compensated, dtype)[0], dtype, result)
    combine = COMBINE[op.kind]
    (totals,) = fold(lambda new, old: [elements.apply(b, combine, dtype, [old, new])])
    return _finished(b, totals, dtype, result)


def _contract(b: Builder, op: ops.Contract, result: Form, left: Operand, right: Operand) -> Value:
    dtype = wide(result.dtype)
    # In order of appearance, `mk,kn->mn` runs along the rows of all three.
    labels = list(dict.fromkeys((*op.left, *op.right)))

    def loops(own: Sequence[int]) -> Axes:
        return [labels.index(label) for label in own]

    def step(xs: list[Value], totals: list[Value]) -> list[Value]:
        product = elements.apply(b, "multiply", dtype, [cast(b, x, result.dtype, dtype) for x in xs])
        return [elements.apply(b, "add", dtype, [*totals, product])]

    inputs = [(left.value, loops(op.left)), (right.value, loops(op.right))]
    zeros = b.full(Form(dtype, result.shape), constant(b, 0, dtype))
    return _finished(b, b.generic(len(labels), inputs, [zeros], loops(op.result), step)[0], dtype, result)


# Rearrangements. Slices are read and written by element: `tensor.extract_slice` takes no negative step, nor
# the out-of-range start that an empty slice may have.


def _reshape(b: Builder, _: ops.Reshape, result: Form, x: Operand) -> Value:
    if result.shape and is_tensor(x.value):
        return b.reshape(x.value, result)
    return b.tabulate(result, [(x.value, [None for _ in x.axes])], lambda xs: xs[0])


def _transpose(b: Builder, op: ops.Transpose, result: Form, x: Operand) -> Value:
    return b.tabulate(result, [(x.value, [op.permutation.index(axis) for axis in x.axes])], lambda xs: xs[0])


def _broadcast(b: Builder, op: ops.Broadcast, result: Form, x: Operand) -> Value:
    if result.shape and not x.shape:
        return b.full(result, x.value)
    return b.tabulate(result, [(x.value, op.axes)], lambda xs: xs[0])


def _stepped(b: Builder, start: Value, i: Value, step: Value) -> Value:
    offset = i if step == b.index(1) else b.apply("arith.muli", i, step)
    return offset if start == b.index(0) else b.apply("arith.addi", start, offset)


def _slice(b: Builder, op: ops.Slice, result: Form, x: Operand) -> Value:
    starts, steps = b.dims(op.starts), b.dims(op.steps)
    return b.tabulate(
        result,
        [],
        lambda _: b.read(x.value, [_stepped(b, starts[k], b.position(k), steps[k]) for k in x.axes]),
    )


def _paste(b: Builder, op: ops.Update, base: Value, part: Operand) -> Value:
    starts, steps = b.dims(op.starts), b.dims(op.steps)

    def step(place: list[Value], now: list[Value]) -> list[Value]:
        target = [_stepped(b, *each) for each in zip(starts, place, steps, strict=True)]
        return [b.write(now[0], target, b.read(part.value, place))]

    return b.nest(part.shape, [base], step)[0]


def _update(b: Builder, op: ops.Update, _: Form, base: Operand, part: Operand) -> Value:
    return _paste(b, op, base.value, part)


def _concat(b: Builder, op: ops.Concat, result: Form, *parts: Operand) -> Value:
    whole, starts = b.empty(result), [Dim.of(0) for _ in result.axes]
    for part in parts:
        whole = _paste(b, ops.Update(tuple(starts), (Dim.of(1),) * len(starts)), whole, part)
        starts[op.axis] += part.shape[op.axis]
    return whole


def _windows(b: Builder, op: ops.Windows, result: Form, x: Operand) -> Value:
    stride = b.dim(op.stride)

    def element(_: list[Value]) -> Value:
        *place, within = map(b.position, result.axes)
        place[op.axis] = _stepped(b, within, place[op.axis], stride)
        return b.read(x.value, place)

    return b.tabulate(result, [], element)


def _looked_up(
    b: Builder, axes: Axes, along: Callable[[int], Value], indices: Sequence[Value]
) -> list[Value]:
    remaining = iter(indices)
    return [b.index_cast(next(remaining)) if axis is None else along(axis) for axis in axes]


def _gather(b: Builder, op: ops.Gather, result: Form, table: Operand, *indices: Operand) -> Value:
    inputs = [(each.value, each.axes) for each in indices]
    return b.tabulate(result, inputs, lambda xs: b.read(table.value, _looked_up(b, op.axes, b.position, xs)))


def _scatter(
    b: Builder, op: ops.Scatter, _: Form, base: Operand, updates: Operand, *indices: Operand
) -> Value:
    def step(place: list[Value], now: list[Value]) -> list[Value]:
        target = _looked_up(b, op.axes, place.__getitem__, [b.read(each.value, place) for each in indices])
        element = b.read(updates.value, place)
        if op.combine == "add":
            element = elements.apply(b, "add", base.dtype, [b.read(now[0], target), element])
        return [b.write(now[0], target, element)]

    return b.nest(updates.shape, [base.value], step)[0]


# Operations on each row along an axis.


def _by_rows(
    b: Builder, result: Form, axis: int, fill: Callable[[Callable[[Value], list[Value]], Value], Value]
) -> Value:
    """`fill` writes one row into a tensor, given the place of each position in that row."""
    others = [extent for k, extent in enumerate(result.shape) if k != axis]
    return b.nest(
        others, [b.empty(result)], lambda row, now: [fill(lambda i: [*row[:axis], i, *row[axis:]], now[0])]
    )[0]


def _cumulate(b: Builder, op: ops.Cumulate, result: Form, x: Operand) -> Value:
    dtype = wide(x.dtype)

    def fill(place: Callable[[Value], list[Value]], sums: Value) -> Value:
        def step(i: Value, now: list[Value]) -> list[Value]:
            total = elements.apply(
                b, "add", dtype, [now[1], cast(b, b.read(x.value, place(i)), x.dtype, dtype)]
            )
            return [b.write(now[0], place(i), cast(b, total, dtype, x.dtype)), total]

        return b.loop(b.index(0), b.dim(x.shape[op.axis]), [sums, constant(b, -0.0, dtype)], step)[0]

    return _by_rows(b, result, op.axis, fill)


def _sort(b: Builder, op: ops.Sort, result: Form, x: Operand) -> Value:
    row = Form(DType.I64, (x.shape[op.axis],))

    def fill(place: Callable[[Value], list[Value]], positions: Value) -> Value:
        def key(_: list[Value]) -> Value:
            ascending = elements.sort_key(b, b.read(x.value, place(b.position(0))), x.dtype)
            return b.invert(ascending) if op.descending else ascending

        (order,) = b.call(b.unit.helper("argsort"), [b.tabulate(row, [], key)], ["tensor<?xindex>"])
        return b.nest(
            row.shape,
            [positions],
            lambda i, now: [b.write(now[0], place(i[0]), b.index_cast(b.read(order, i)))],
        )[0]

    return _by_rows(b, result, op.axis, fill)


# Each rule takes the builder, the operation, the form of the result and the operands.
RULES: Mapping[type, Callable[..., Value]] = {
    ops.Constant: _constant,
    ops.Iota: _iota,
    ops.Blank: _blank,
    ops.Size: _size,
    ops.Map: _map,
    ops.Reduce: _reduce,
    ops.Contract: _contract,
    ops.Reshape: _reshape,
    ops.Tiled: _reshape,
    ops.Transpose: _transpose,
    ops.Broadcast: _broadcast,
    ops.Slice: _slice,
    ops.Update: _update,
    ops.Concat: _concat,
    ops.Windows: _windows,
    ops.Gather: _gather,
    ops.Scatter: _scatter,
    ops.Cumulate: _cumulate,
    ops.Sort: _sort,
}
