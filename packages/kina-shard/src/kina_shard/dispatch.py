"""Sends the rows of a `Grouped` to the devices that hold their groups, and brings its results back."""

from __future__ import annotations

from dataclasses import dataclass

from kina_shard.layouts import Axes, Grid
from kina_smt import Dim
from kina_types.core import ops
from kina_types.core.ir import Value
from kina_types.core.rows import ONE, Reader, Rows, tensor
from kina_types.core.types import DType, Index, TensorType


@dataclass(frozen=True, slots=True)
class Owners:
    """The groups are split over `axes`, with `block` on each device. The rows are split over `senders`, which
    are some of those, in the order that the rows have them. Along the others each device has the same rows.
    """

    axes: Axes
    senders: Axes
    block: Dim

    @property
    def sharers(self) -> Axes:
        return tuple(axis for axis in self.axes if axis not in self.senders)


class Dispatch:
    """One device's rows, sorted by where they go. `assignment` has the group of each row that arrives.

    `name` starts the names of the dimensions that this binds, and `balanced` has what they are when every
    device gets as many rows.
    """

    def __init__(
        self,
        out: Rows,
        grid: Grid,
        owners: Owners,
        assignment: Value,
        name: str,
    ) -> None:
        self._grid, self._owners = grid, owners
        sharers, senders = grid.devices(owners.sharers), grid.devices(owners.senders)
        sorting = self._sorting = out.sort(self._destinations(out, assignment), sharers * senders)
        self._sources, self._sent, self._send = sorting.sources, sorting.count, sorting.counts
        self.balanced = dict.fromkeys((name, f"{name}.arrived"), sorting.count // sharers)
        if owners.sharers:
            # Devices with the same rows each see to one stretch of them.
            counts, mine = out.reshape(sorting.counts, [sharers, senders]), grid.rank(owners.sharers)
            self._shares = out.moved(ops.Reduce("sum", (1,), False), [sharers], counts)
            start, self._sent = out.stretch(name, out.starts(self._shares), self._shares, mine, sorting.count)
            self._sources = tuple(out.slice(each, start, self._sent) for each in sorting.sources)
            self._send = out.item(counts, mine)
        self.count = self._sent
        if owners.senders:
            turn = ops.Collective("all_to_all", grid.named(owners.senders), cut=(0,), joined=(1,))
            turned = Value("counts", TensorType(DType.I64, (ONE, senders)))
            out.define(turned, turn, out.reshape(self._send, [senders, ONE]))
            self._receive = out.reshape(turned, [senders])
            self.count = out.measure(
                f"{name}.arrived", out.moved(ops.Reduce("sum", (0,), False), (), self._receive)
            )
        local = _arithmetic(out, self.send(out, assignment, "experts"), "remainder", owners.block)
        self.assignment = out.emit(ops.AsIndex(), Index(owners.block), [self.count], local)

    def _destinations(self, out: Rows, assignment: Value) -> Value:
        """The device of each row's group, ranked with the sharers slowest."""
        grid, owners, shape = self._grid, self._owners, tensor(assignment).dims
        rank, order = (
            _arithmetic(out, assignment, "floor_divide", owners.block),
            (*owners.sharers, *owners.senders),
        )
        if order != owners.axes:
            owner, rank = rank, out.full(0, DType.I64, shape)
            for axis in order:
                faster = grid.devices(owners.axes[owners.axes.index(axis) + 1 :])
                place = _arithmetic(out, owner, "floor_divide", faster)
                place = _arithmetic(out, place, "remainder", grid.dims[axis])
                rank = out.moved(
                    ops.Map("add"), shape, _arithmetic(out, rank, "multiply", grid.dims[axis]), place
                )
        return out.emit(ops.AsIndex(), Index(grid.devices(order)), shape, rank)

    def send(self, out: Rows, rows: Value, name: str = "rows") -> Value:
        """The rows of a tensor that this device's groups have, in their global order."""
        definitions = {value: each for each in out.statements for value in each.results}
        leaving = Reader(out, definitions, self._sent, self._sources).rows(rows)
        if not self._owners.senders:
            return leaving
        return self._exchange(out, self._owners.senders, leaving, self._send, self._receive, self.count, name)

    def bring_back(self, out: Rows, rows: Value) -> Value:
        """The reverse of `send`."""
        owners, rest = self._owners, tensor(rows).dims[1:]
        if owners.senders:
            rows = self._exchange(out, owners.senders, rows, self._receive, self._send, self._sent)
        if owners.sharers:
            sharers = self._grid.devices(owners.sharers)
            copies = out.moved(
                ops.Broadcast(tuple(range(1, len(rest) + 2))), (sharers, self._sent, *rest), rows
            )
            each = out.spread(out.emit(ops.Size(self._sent), DType.I64, ()), [sharers])
            rows = out.reshape(copies, (sharers * self._sent, *rest))
            rows = self._exchange(out, owners.sharers, rows, each, self._shares, self._sorting.count)
        return out.take(rows, self._sorting.places)

    def _exchange(
        self,
        out: Rows,
        axes: Axes,
        rows: Value,
        send: Value,
        receive: Value,
        count: Dim,
        name: str = "results",
    ) -> Value:
        op = ops.Collective("exchange", self._grid.named(axes))
        result = Value(name, TensorType(tensor(rows).element, (count, *tensor(rows).dims[1:])))
        return out.define(result, op, rows, send, receive)


def _arithmetic(out: Rows, integers: Value, function: ops.Elementwise, dim: Dim) -> Value:
    shape = tensor(integers).dims
    return out.emit(
        ops.Map(function),
        DType.I64,
        shape,
        integers,
        out.spread(out.emit(ops.Size(dim), DType.I64, ()), shape),
    )
