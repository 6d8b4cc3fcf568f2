"""Lowers each `Grouped` to a stable sort of its rows, and a loop over the groups that have any.

A group's rows are one stretch of the sorted order, so its products read and write slices: nothing is padded
and nothing is dropped. Results stay sorted for a later `Grouped` with the same assignment, such as the
backward pass, and anything else reads them through a gather.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from kina_smt import Dim
from kina_types.core import ops
from kina_types.core.ir import Block, Module, Statement, Value
from kina_types.core.rows import ONE, ZERO, EachGroup, Reader, Rows, Sorting, tensor
from kina_types.core.types import DType, Index
from kina_types.core.walk import nested, used_values

_PURE = (ops.Map, ops.Broadcast, ops.Reshape, ops.Concat, ops.Gather, ops.Scatter, ops.Slice, ops.Iota)


def lower(module: Module) -> Module:
    """The same flat module, without `Grouped`."""
    functions = (
        replace(function, body=_Lowering(function.body).block(function.body, {}))
        if any(isinstance(each.op, ops.Grouped) for each in nested(function.body))
        else function
        for function in module.functions
    )
    return replace(module, functions=tuple(functions))


class _Lowering:
    def __init__(self, body: Block) -> None:
        self._definitions = {value: each for each in nested(body) for value in each.results}
        # The results that there are in a sorted order too.
        self._sorted: dict[tuple[Value, Sorting], Value] = {}
        # For each of those, the sorted tensor and the place of each row in it.
        self._unsorting: dict[Value, tuple[Value, Value]] = {}

    def block(self, block: Block, outer: dict[tuple[Value, Dim], Sorting]) -> Block:
        statements: list[Statement] = []
        sortings = dict(outer)
        for statement in block.statements:
            match op := statement.op:
                case ops.Grouped():
                    out, key = Rows(statement.span, statements), (statement.operands[0], op.groups)
                    if key not in sortings:
                        sortings[key] = out.sort(*key)
                    body = self.block(_unshared(op.body), sortings)
                    self._grouped(out, statement, replace(op, body=body), sortings[key])
                    continue
                case ops.If(fact, then, otherwise):
                    op = ops.If(fact, self.block(then, sortings), self.block(otherwise, sortings))
                case ops.While(condition, body):
                    op = ops.While(self.block(condition, sortings), self.block(body, sortings))
                case ops.For():
                    op = replace(op, body=self.block(op.body, sortings))
                case ops.Map() | ops.Reduce():
                    # A gather that has one reader is fused into it, and one that has two is stored.
                    out = Rows(statement.span, statements)
                    own = {
                        x: out.take(*self._unsorting[x]) for x in statement.operands if x in self._unsorting
                    }
                    statement = replace(statement, operands=tuple(own.get(x, x) for x in statement.operands))
            statements.append(replace(statement, op=op))
        return replace(block, statements=_needed(statements, block.results))

    def _grouped(self, out: Rows, statement: Statement, op: ops.Grouped, sorting: Sorting) -> None:
        rank, counts = len(sorting.sources), sorting.counts
        buffers = []
        for type_, share in zip(map(tensor, statement.results), op.gives, strict=True):
            shape = (sorting.count, *type_.dims[rank:]) if share == "row" else type_.dims
            buffers.append(
                out.full(0, type_.dtype, shape)
                if share == "total"
                else out.emit(ops.Blank(), type_.dtype, shape)
            )
        starts = out.starts(counts)

        def run(inner: Rows, group: Dim, carried: Sequence[Value]) -> Sequence[Value]:
            start, count = inner.stretch(op.count, starts, counts, group, sorting.count)
            sources = [inner.slice(each, start, count) for each in sorting.sources]
            reader = Reader(inner, self._definitions, count, sources)
            for parameter, operand, share in zip(
                op.body.parameters, statement.operands[1:], op.takes, strict=True
            ):
                if share == "group":
                    part = self._part(inner, operand, group)
                elif (operand, sorting) in self._sorted:
                    part = inner.slice(self._sorted[operand, sorting], start, count)
                else:
                    part = reader.rows(operand)
                inner.define(parameter, ops.Reshape(), part)
            return _stored(inner, op, start, carried)

        def clear(inner: Rows, group: Dim, carried: Sequence[Value]) -> Sequence[Value]:
            return [
                inner.update(each, group, inner.full(0, tensor(each).dtype, (ONE, *tensor(each).dims[1:])))
                for each in carried
            ]

        apart = partial(EachGroup, count=op.count, rows=sorting.count)
        kind = ops.For if "total" in op.gives else apart
        buffers = _for_groups(out, kind, op.index, counts, "not_equal", buffers, run)
        if places := [place for place, share in enumerate(op.gives) if share == "group"]:
            cleared = _for_groups(
                out, apart, f"{op.index}.idle", counts, "equal", [buffers[n] for n in places], clear
            )
            for place, buffer in zip(places, cleared, strict=True):
                buffers[place] = buffer
        for result, share, buffer in zip(statement.results, op.gives, buffers, strict=True):
            if share == "row":
                self._sorted[result, sorting] = buffer
                self._unsorting[result] = buffer, sorting.places
                buffer = out.take(buffer, sorting.places)
            else:
                buffer = out.reshape(buffer, tensor(result).dims)
            out.rename(buffer, result)

    def _part(self, out: Rows, whole: Value, group: Dim) -> Value:
        """One group's part of a tensor. If that only stacks the items of a list, it is the item itself."""
        stack = self._definitions.get(whole)
        if stack and stack.op == ops.Concat(0):
            rows = map(self._definitions.get, stack.operands)
            items = [each.operands[0] for each in rows if each and isinstance(each.op, ops.Reshape)]
            shape = tensor(whole).dims
            fit = all(tensor(each).dims == shape[1:] for each in items)
            if fit and len(items) == len(stack.operands) == shape[0].constant:
                return out.emit(ops.Pick(group), tensor(whole).element, shape[1:], *items)
        return out.item(whole, group)


def _unshared(body: Block) -> Block:
    """Gives each product its own copy of the elementwise work that makes an operand from the parameters.

    In a backward pass that is the activation, whose steps would otherwise each be stored for its derivative.
    """
    statements: list[Statement] = []
    elementwise: dict[Value, Statement] = {}
    computed: set[Value] = set()
    operands: dict[Value, Value] = {}

    def copied(value: Value) -> Value:
        copies: dict[Value, Value] = {}
        for each in _needed(list(elementwise.values()), [value]):
            (result,) = each.results
            copies[result] = Value(result.name, result.type)
            used = tuple(copies.get(x, x) for x in each.operands)
            statements.append(replace(each, operands=used, results=(copies[result],)))
        return copies[value]

    for statement in body.statements:
        if isinstance(statement.op, ops.Contract):
            operands |= {x: copied(x) for x in statement.operands if x in elementwise and x not in operands}
            statement = replace(statement, operands=tuple(operands.get(x, x) for x in statement.operands))
        if isinstance(statement.op, ops.Map | ops.Broadcast) and computed.isdisjoint(statement.operands):
            elementwise[statement.results[0]] = statement
        elif statement.operands:
            computed.update(statement.results)
        statements.append(statement)
    return replace(body, statements=tuple(statements))


def _for_groups(
    out: Rows,
    kind: Callable[[str, Dim, Dim, Block], ops.For],
    index: str,
    counts: Value,
    test: ops.Elementwise,
    carried: Sequence[Value],
    step: Callable[[Rows, Dim, Sequence[Value]], Sequence[Value]],
) -> list[Value]:
    """A loop over the groups whose count passes a test against zero."""
    (groups,), found, turn = tensor(counts).dims, f"{index}.count", f"{index}.turn"
    mask = out.emit(ops.Map(test), DType.BOOL, [groups], counts, out.full(0, DType.I64, [groups]))
    chosen = out.emit(ops.Positions(), Index(groups), [Dim.var(found)], mask)
    out.statements[-1] = replace(out.statements[-1], binds=(found,))
    parameters, results = ([Value(each.name, each.type) for each in carried] for _ in range(2))
    inner = Rows(out.span)
    passed = step(inner, inner.measure(index, inner.item(chosen, Dim.var(turn))), parameters)
    loop = kind(turn, ZERO, Dim.var(found), Block(tuple(parameters), tuple(inner.statements), tuple(passed)))
    out.statements.append(Statement(loop, tuple(carried), tuple(results), out.span))
    return results


def _stored(out: Rows, op: ops.Grouped, start: Dim, carried: Sequence[Value]) -> list[Value]:
    """Writes the body, and each of its results into what the loop carries."""
    buffers = list(carried)
    waiting = dict(enumerate(op.body.results))

    def store(place: int, value: Value) -> None:
        buffer, shape = buffers[place], tensor(value).dims
        match op.gives[place]:
            case "row":
                buffers[place] = out.update(buffer, start, value)
            case "group":
                buffers[place] = out.update(buffer, Dim.var(op.index), out.reshape(value, (ONE, *shape)))
            case "total":
                buffers[place] = out.moved(ops.Map("add"), shape, buffer, value)

    for statement in op.body.statements:
        out.statements.append(statement)
        for place, value in [each for each in waiting.items() if each[1] in statement.results]:
            del waiting[place]
            if op.gives[place] == "row" and isinstance(statement.op, ops.Contract):
                # A product is written straight into its slice, and whatever else wants it reads it there.
                direct = Value(value.name, value.type)
                out.rename(value, direct)
                store(place, direct)
                out.rename(out.slice(buffers[place], start, Dim.var(op.count)), value)
            else:
                store(place, value)
    for place, value in waiting.items():
        store(place, value)
    return buffers


def _needed(statements: Sequence[Statement], results: Iterable[Value]) -> tuple[Statement, ...]:
    """Without the copies and permutations that the loops turned out not to need."""
    live, kept = set(results), []
    for statement in reversed(statements):
        if not isinstance(statement.op, _PURE) or not live.isdisjoint(statement.results):
            kept.append(statement)
            live.update(used_values(statement))
    return tuple(reversed(kept))
