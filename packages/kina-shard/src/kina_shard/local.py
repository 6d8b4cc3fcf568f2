"""How one device does its part, where that is more than the same operation on its blocks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kina_shard.context import Context
from kina_shard.layouts import Axes, Spread, tensor
from kina_shard.routes import Step
from kina_smt import Compare, Dim
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.types import DType, Element, Index, TensorType

_ZERO, _ONE = Dim.of(0), Dim.of(1)


class Device:
    """Appends to `statements`. `broadcasts` has the statement that made each value that is a broadcast."""

    def __init__(
        self,
        statements: list[Statement],
        broadcasts: dict[Value, Statement],
        context: Context,
        span: Span | None,
    ) -> None:
        self.statements, self.broadcasts, self.context, self.span = statements, broadcasts, context, span
        self.grid = context.grid

    def emit(self, op: ops.Op, operands: Sequence[Value], type_: TensorType, name: str = "") -> Value:
        result = Value(name, type_)
        self.statements.append(Statement(op, tuple(operands), (result,), self.span))
        if isinstance(op, ops.Broadcast):
            self.broadcasts[result] = self.statements[-1]
        return result

    def step(self, step: Step, value: Value, whole: TensorType, name: str) -> Value:
        """One step in converting a tensor whose type on one device would be `whole`."""
        type_ = self.context.local(whole, step.to)
        if step.kind == "mask":
            first = [self._size(dim) for dim in (self.grid.rank(step.mesh), _ZERO)]
            return self._or_zero(self._map("equal", first, DType.BOOL), value, name)
        if step.kind == "slice":
            assert step.cut is not None
            return self._block(value, step.cut, step.mesh, type_, name)
        cut, joined = (() if axis is None else (axis,) for axis in (step.cut, step.joined))
        return self.emit(
            ops.Collective(step.kind, self.grid.named(step.mesh), "sum", cut, joined), [value], type_, name
        )

    def run(
        self, statement: Statement, operands: list[Value], spreads: Sequence[Spread], cuts: Mapping[int, Axes]
    ) -> Value | None:
        """The result of an operation that depends on where the device is. For any other, None."""
        op, result = statement.op, statement.results[0]
        whole = tensor(result)
        type_ = self.context.local(whole, spreads[-1])
        match op:
            case ops.Iota():
                return self._block(self.emit(op, (), whole), 0, cuts[0], type_, result.name)
            case ops.Reduce(kind, axes) if kind != "sum" and any(axis in cuts for axis in axes):
                mesh = tuple(each for axis in axes for each in cuts.get(axis, ()))
                if kind in ("argmax", "argmin"):
                    length = tensor(statement.operands[0]).dims[axes[0]]
                    return self._best(op, operands[0], length, mesh, type_, result.name)
                return self._all_reduce(self.emit(op, operands, type_), mesh, kind, result.name)
            case ops.Gather(axes) | ops.Scatter(axes):
                looked = [axis for axis, followed in enumerate(axes) if followed is None]
                if not any(spreads[0].splits[axis] for axis in looked):
                    return None
                table, first = tensor(statement.operands[0]), len(operands) - len(looked)
                masks = []
                for place, axis in enumerate(looked, first):
                    if mesh := spreads[0].splits[axis]:
                        operands[place], mine = self._own_rows(operands[place], table.dims[axis], mesh)
                        masks.append(mine)
                mine = masks[0]
                for other in masks[1:]:
                    mine = self._map("and", [mine, other], DType.BOOL)
                if isinstance(op, ops.Gather):
                    return self._or_zero(mine, self.emit(op, operands, type_), result.name)
                operands[1] = self._or_zero(mine, operands[1], "")
                return self.emit(op, operands, type_, result.name)
        return None

    def once(self, statement: Statement) -> None:
        """L-Print: runs a statement that has no results on the first device only."""
        first = Compare("==", sum(map(Dim.var, self.grid.coordinates), _ZERO), _ZERO)
        guarded = ops.If(first, Block((), (statement,), ()), Block((), (), ()))
        self.statements.append(Statement(guarded, (), (), self.span))

    def _size(self, dim: Dim, element: Element = DType.I64) -> Value:
        return self.emit(ops.Size(dim), (), TensorType(element, ()))

    def _map(
        self, function: ops.Elementwise, operands: Sequence[Value], element: Element, name: str = ""
    ) -> Value:
        """Scalars among the operands are broadcast."""
        shape = max((tensor(operand).dims for operand in operands), key=len)
        spread = [
            each
            if len(tensor(each).shape) == len(shape)
            else self.emit(ops.Broadcast(()), [each], _as(each, shape))
            for each in operands
        ]
        return self.emit(ops.Map(function), spread, TensorType(element, shape), name)

    def _or_zero(self, mask: Value, value: Value, name: str) -> Value:
        dtype = tensor(value).dtype
        zero = self.emit(ops.Constant((0,)), (), TensorType(dtype, ()))
        return self._map("select", [mask, value, zero], dtype, name)

    def _block(self, value: Value, axis: int, mesh: Axes, type_: TensorType, name: str) -> Value:
        """This device's block along one axis. That of a broadcast is a broadcast, and so is never stored."""
        made = self.broadcasts.get(value)
        if made and isinstance(made.op, ops.Broadcast):
            (source,) = made.operands
            if axis in made.op.axes:
                place, shape = made.op.axes.index(axis), list(tensor(source).dims)
                shape[place] = type_.dims[axis]
                source = self._block(source, place, mesh, _as(source, shape), "")
            return self.emit(made.op, [source], type_, name)
        rank, start = len(type_.shape), self.grid.rank(mesh) * type_.dims[axis]
        starts = tuple(start if each == axis else _ZERO for each in range(rank))
        return self.emit(ops.Slice(starts, (_ONE,) * rank), [value], type_, name)

    def _all_reduce(self, value: Value, mesh: Axes, combine: ops.Reduction, name: str) -> Value:
        return self.emit(
            ops.Collective("all_reduce", self.grid.named(mesh), combine), [value], tensor(value), name
        )

    def _best(
        self, op: ops.Reduce, value: Value, length: Dim, mesh: Axes, type_: TensorType, name: str
    ) -> Value:
        """L-Reduce for argmax and argmin: the least position among the devices that hold the best value."""
        kind: ops.Reduction = "max" if op.kind == "argmax" else "min"
        block, index = tensor(value).dims[op.axes[0]], Index(length)
        own = self.emit(replace(op, kind=kind), [value], _as(value, type_.dims))
        place = self.emit(op, [value], TensorType(Index(block), type_.shape))
        positions = self.emit(ops.Iota(), (), TensorType(index, (length,)))
        positions = self._block(positions, 0, mesh, TensorType(index, (block,)), "")
        position = self.emit(ops.Gather((None,)), [positions, place], TensorType(index, type_.shape))
        best = self._map("equal", [own, self._all_reduce(own, mesh, kind, name)], DType.BOOL)
        if tensor(value).dtype.is_float:
            best = self._map("or", [best, self._map("not_equal", [own, own], DType.BOOL)], DType.BOOL)
        offer = self._map("select", [best, position, self._size(length - 1, index)], index)
        return self._all_reduce(offer, mesh, "min", name)

    def _own_rows(self, indices: Value, length: Dim, mesh: Axes) -> tuple[Value, Value]:
        """Each index within its block, and whether that block is this device's."""
        made = self.broadcasts.get(indices)
        if made and isinstance(made.op, ops.Broadcast):
            rows, mine = self._own_rows(made.operands[0], length, mesh)
            shape = tensor(indices).dims
            return self.emit(made.op, [rows], _as(rows, shape)), self.emit(made.op, [mine], _as(mine, shape))
        block = self.context.block(length, mesh)
        start = self.grid.rank(mesh) * block
        above = self._map("greater_equal", [indices, self._size(start)], DType.BOOL)
        below = self._map("less", [indices, self._size(start + block)], DType.BOOL)
        # Arithmetic keeps no bound, so the remainder is read from a table whose type has it.
        within = self.emit(ops.Iota(), (), TensorType(Index(block), (block,)))
        within = self.emit(ops.Broadcast((1,)), [within], _as(within, (self.grid.devices(mesh), block)))
        within = self.emit(ops.Reshape(), [within], _as(within, (length,)))
        rows = self.emit(ops.Gather((None,)), [within, indices], _as(within, tensor(indices).dims))
        return rows, self._map("and", [above, below], DType.BOOL)


def _as(value: Value, shape: Sequence[Dim]) -> TensorType:
    return TensorType(tensor(value).element, tuple(shape))
