"""Merges the independent reductions of a block, by putting each off while that is free."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from kina_shard.context import Context
from kina_shard.layouts import tensor
from kina_types.core import ops
from kina_types.core.ir import Statement, Value
from kina_types.core.walk import used_values

# The most bytes that wait for one collective. What waits for a reduce-scatter is larger than what it leaves.
_BUCKETS = {"all_reduce": 256 << 20, "reduce_scatter": 4 << 20}
# What may wait with them: it has no effect, and too little work to hold much else back.
_LIGHT = (ops.Map, ops.Reduce, ops.Broadcast, ops.Reshape, ops.Transpose, ops.Slice, ops.Concat, ops.Like)
# What writing may leave unused: the whole of a broadcast that is only used in blocks, and the way back of
# rows that stay with their experts.
_UNUSED = (ops.Broadcast, ops.Slice, ops.Reshape, ops.Gather, ops.Collective)


def merged(statements: Sequence[Statement], results: Sequence[Value], context: Context) -> list[Statement]:
    queue = _Queue(context)
    for statement in _swept(statements, results):
        queue.add(statement)
    queue.release(frozenset(queue.buckets))
    return queue.written


def _swept(statements: Sequence[Statement], results: Sequence[Value]) -> list[Statement]:
    live, kept = set(results), []
    for statement in reversed(statements):
        if not isinstance(statement.op, _UNUSED) or statement.results[0] in live:
            live.update(used_values(statement))
            kept.append(statement)
    return kept[::-1]


class _Queue:
    """A bucket holds the reductions that will be one collective. What needs them waits in `_held`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.written: list[Statement] = []
        self.buckets: dict[Hashable, list[Statement]] = {}
        self._bytes: dict[Hashable, float] = {}
        self._held: list[tuple[Statement, frozenset[Hashable]]] = []
        self._awaits: dict[Value, frozenset[Hashable]] = {}

    def add(self, statement: Statement) -> None:
        op, awaited = statement.op, frozenset[Hashable]()
        if self._awaits:
            awaited = awaited.union(
                *[self._awaits[each] for each in used_values(statement) if each in self._awaits]
            )
        if awaited and isinstance(op, _LIGHT):
            self._hold(statement, awaited)
            return
        if awaited:
            self.release(awaited)
        if not isinstance(op, ops.Collective) or op.kind not in _BUCKETS or len(statement.operands) > 1:
            self.written.append(statement)
            return
        type_ = tensor(statement.operands[0])
        key, size = (op.kind, op.mesh, op.combine, type_.dtype), self._context.bytes(type_)
        if key in self.buckets and self._bytes[key] + size > _BUCKETS[op.kind]:
            self.release(frozenset([key]))
        self.buckets.setdefault(key, []).append(statement)
        self._bytes[key] = self._bytes.get(key, 0.0) + size
        self._awaits[statement.results[0]] = frozenset([key])

    def release(self, keys: frozenset[Hashable]) -> None:
        for key in [key for key in self.buckets if key in keys]:
            members = self.buckets.pop(key)
            del self._bytes[key]
            collectives = [member.op for member in members if isinstance(member.op, ops.Collective)]
            op = replace(collectives[0], cut=tuple(axis for each in collectives for axis in each.cut))
            operands = tuple(member.operands[0] for member in members)
            results = tuple(member.results[0] for member in members)
            self.written.append(Statement(op, operands, results, members[-1].span))
            for result in results:
                del self._awaits[result]
        held, self._held = self._held, []
        for statement, awaited in held:
            if awaited.isdisjoint(keys):
                self._held.append((statement, awaited))
            elif awaited <= keys:
                self.written.append(statement)
                del self._awaits[statement.results[0]]
            else:
                self._hold(statement, awaited - keys)

    def _hold(self, statement: Statement, awaited: frozenset[Hashable]) -> None:
        self._held.append((statement, awaited))
        self._awaits[statement.results[0]] = awaited
