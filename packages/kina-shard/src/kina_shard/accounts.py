"""What the program of one device moves, and the most memory that it holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod

from kina_shard.layouts import tensor
from kina_shard.sites import VIEWS
from kina_smt import Dim, maximum
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.ir import Block, Module, Statement, Value
from kina_types.core.substitute import size
from kina_types.core.walk import blocks_of, used_values


@dataclass(frozen=True, slots=True)
class Transfer:
    """One collective. `bytes` is the larger of what one device puts in and gets out, each time that it runs.

    `repeats` is how often it runs in a call, or None if only running tells. One in a branch counts as run.
    The bytes of an `exchange` depend on the data, and are given for balanced routing.
    """

    kind: ops.Exchange
    mesh: tuple[Dim, ...]
    combine: ops.Reduction
    span: Span | None
    tensors: tuple[str, ...]
    bytes: Dim
    repeats: Dim | None


class Sizes(dict[str, int]):
    """A size that only running tells counts as 1."""

    def __missing__(self, name: str) -> int:
        return 1


def _bytes(value: Value) -> Dim:
    return size(tensor(value).shape) * tensor(value).dtype.bytes


def transfers(module: Module, balanced: Mapping[str, Dim]) -> Iterator[Transfer]:
    """`balanced` has what routing finds for some run-time sizes when it is even."""
    entry, *others = module.functions
    found = list(_transfers(entry.body, Dim.of(1), {generic.name for generic in entry.generics}))
    for function in others:
        found += _transfers(function.body, None, set())
    return (replace(each, bytes=each.bytes.substitute(balanced)) for each in found)


def _transfers(block: Block, repeats: Dim | None, known: set[str]) -> Iterator[Transfer]:
    for statement in block.statements:
        op, inner = statement.op, repeats
        if isinstance(op, ops.Collective):
            larger = statement.results if op.kind == "all_gather" else statement.operands
            larger = larger[:1] if op.kind == "exchange" else larger
            names = tuple(result.name for result in statement.results)
            moved = Dim.from_terms(term for value in larger for term in _bytes(value).terms)
            yield Transfer(op.kind, op.mesh, op.combine, statement.span, names, moved, repeats)
        elif isinstance(op, ops.For) and repeats is not None and (op.stop - op.start).variables <= known:
            inner = repeats * maximum(op.stop - op.start, 0)
        elif not isinstance(op, ops.If):
            inner = None
        for each in blocks_of(op):
            yield from _transfers(each, inner, known)


def peak(module: Module, sizes: Mapping[str, int]) -> int:
    """The arguments, and the most that is live beside them. Recursion counts one level of each function."""
    body, known = module.functions[0].body, Sizes(sizes)
    return sum(_held(each, known) for each in body.parameters) + _Memory(module).block(body, known)


def _held(value: Value, sizes: Sizes) -> int:
    type_ = tensor(value)
    return prod([max(0, extent.evaluate(sizes)) for extent in type_.dims]) * type_.dtype.bytes


class _Memory:
    """A view, or a map with one use, is fused: it takes no room and keeps its operands alive."""

    def __init__(self, module: Module) -> None:
        self._uncalled = {function.name: function for function in module.functions[1:]}

    def block(self, block: Block, sizes: Sizes) -> int:
        inputs = [used_values(statement) for statement in block.statements]
        uses = Counter(value for each in inputs for value in set(each))
        outputs, end = set(block.results), len(block.statements)
        last = dict.fromkeys(outputs, end)
        fused = set()
        for place in reversed(range(end)):
            statement, until = block.statements[place], place
            op, results = statement.op, statement.results
            light = isinstance(op, VIEWS | ops.Refinement)
            if (light or (isinstance(op, ops.Map) and uses[results[0]] == 1)) and results[0] not in outputs:
                fused.add(results[0])
                until = last.get(results[0], place)
            for value in inputs[place]:
                last[value] = max(last.get(value, 0), until)
        freed: Counter[int] = Counter()
        live = most = 0
        for place, statement in enumerate(block.statements):
            inside = self._inside(statement, sizes)
            for result in statement.results:
                if result not in fused:
                    held = _held(result, sizes)
                    live += held
                    freed[last.get(result, place)] += held
            most = max(most, live + inside)
            live -= freed[place]
        return most

    def _inside(self, statement: Statement, sizes: Sizes) -> int:
        """What its blocks or its callee hold. Also sets the sizes that it binds to their largest."""
        match op := statement.op:
            case ops.Positions():
                sizes[statement.binds[0]] = tensor(statement.operands[0]).dims[0].evaluate(sizes)
            case ops.For(index, start, stop, _):
                sizes[index] = max(start.evaluate(sizes), stop.evaluate(sizes) - 1)
            case ops.Grouped():
                sizes[op.count] = size(tensor(statement.operands[0]).shape).evaluate(sizes)
            case ops.Call(name, arguments) if name in self._uncalled:
                callee = self._uncalled.pop(name)
                given = zip(callee.generics, arguments, strict=True)
                inner = Sizes({g.name: a.evaluate(sizes) for g, a in given if isinstance(a, Dim)})
                most = self.block(callee.body, inner)
                self._uncalled[name] = callee
                return most
        return max((self.block(block, sizes) for block in blocks_of(op)), default=0)
