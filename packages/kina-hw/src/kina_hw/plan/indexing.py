"""Each primitive's index notation: which elements of its operands one element of its result needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import TypeAlias

from kina_hw.plan.expressions import LOOKUP_PREFIX, LOOP_PREFIX, Loop, Nest, loop_names
from kina_hw.plan.steps import shape
from kina_smt import Compare, Dim, Fact, Not, Solver
from kina_types.core import ir, ops

Point: TypeAlias = tuple[Dim, ...]

_ZERO = Dim.of(0)


def row_major(point: Sequence[Dim], extents: Sequence[Dim]) -> Dim:
    offset = _ZERO
    for coordinate, extent in zip(point, extents, strict=True):
        offset = offset * extent + coordinate
    return offset


def sliced(point: Point, starts: Point, steps: Point) -> Point:
    return tuple(start + i * step for i, start, step in zip(point, starts, steps, strict=True))


def gathered(point: Point, axes: Sequence[int | None], lookups: Sequence[Dim]) -> Point:
    remaining = iter(lookups)
    return tuple(next(remaining) if axis is None else point[axis] for axis in axes)


@dataclass(frozen=True, slots=True)
class Access:
    """A point of each operand, over all of `loops` if the operation reduces."""

    points: tuple[Point, ...]
    loops: Nest = ()


class Indexer:
    """Index notation for the statements of one function.

    Loops form a tree: one is named for its parent and its extent, and a reduction's loops hang from the
    deepest loop that its result changes with. So the three passes of a softmax over a row are the same loop,
    and what they have in common is the same expression.
    """

    def __init__(self, function: ir.Function, solver: Solver) -> None:
        self._loops: dict[tuple[str, Dim], Loop] = {}
        self._paths: dict[str, tuple[str, ...]] = {"": ()}
        self._splits = {
            statement: _split(shape(statement.operands[0]), shape(statement.results[0]), facts, solver)
            for statement, facts in _with_facts(function.body, function.facts)
            if isinstance(statement.op, ops.Reshape)
        }

    def nest(self, extents: Sequence[Dim], within: Point = ()) -> tuple[Nest, Point]:
        """Loops over a shape, and the point that they visit. An axis of size 1 needs no loop."""
        parent = self._deepest(within)
        loops: list[Loop] = []
        point = []
        for extent in extents:
            if extent.constant != 1:
                loop = self._loops.setdefault(
                    (parent, extent), Loop(f"{LOOP_PREFIX}{len(self._loops)}", extent)
                )
                self._paths[loop.name] = (*self._paths[parent], loop.name)
                parent = loop.name
                loops.append(loop)
            point.append(_ZERO if extent.constant == 1 else loops[-1].variable)
        return tuple(loops), tuple(point)

    def depth(self, point: Point) -> int | None:
        """How many loops surround the point, or None if one of them would visit it again and again."""
        path = self._paths[self._deepest(point)]
        return len(path) if _names(point) == set(path) else None

    def _deepest(self, point: Point) -> str:
        return max(_names(point), key=lambda name: len(self._paths[name]), default="")

    def is_affine(self, statement: ir.Statement, point: Point) -> bool:
        """False for a reshape whose operand could be found at this point only by dividing."""
        return not isinstance(statement.op, ops.Reshape) or self._reshaped(statement, point) is not None

    def _reshaped(self, statement: ir.Statement, point: Point) -> Point | None:
        source, result = shape(statement.operands[0]), shape(statement.results[0])
        if (groups := self._splits[statement]) is not None:
            return tuple(row_major([point[a] for a in axes], [result[a] for a in axes]) for axes in groups)
        # Merged axes come apart again if each has a loop of its own, as when a later reshape splits them.
        offset = row_major(point, result)
        loops = [loop for loop in self._loops.values() if loop.name in offset.variables]
        steps = {(x.extent, offset.substitute({x.name: x.variable + 1}) - offset): x.variable for x in loops}
        strides = [prod(source[axis + 1 :], start=Dim.of(1)) for axis in range(len(source))]
        found = tuple(steps.get(pair, _ZERO) for pair in zip(source, strides, strict=True))
        # An axis without a loop is read at 0, perhaps ahead of an empty loop, so it must not be empty itself.
        inside = all(at != _ZERO or extent.constant for at, extent in zip(found, source, strict=True))
        return found if row_major(found, source) == offset and loops and inside else None

    def access(self, statement: ir.Statement, point: Point) -> Access:
        """A gather's table is read at `@0`, `@1` and so on, which stand for the values of its indices."""
        operands = statement.operands
        match statement.op:
            case ops.Reshape():
                source = self._reshaped(statement, point)
                assert source is not None
            case ops.Transpose(permutation):
                source = tuple(point[permutation.index(axis)] for axis in range(len(point)))
            case ops.Broadcast(axes):
                source = tuple(_ZERO if axis is None else point[axis] for axis in axes)
            case ops.Slice(starts, steps):
                source = sliced(point, starts, steps)
            case ops.Windows(axis, stride):
                source = (*point[:axis], point[axis] * stride + point[-1], *point[axis + 1 : -1])
            case ops.Gather(axes):
                lookups = [Dim.var(f"{LOOKUP_PREFIX}{n}") for n in range(len(operands) - 1)]
                return Access((gathered(point, axes, lookups), *[point] * len(lookups)))
            case ops.Reduce(_, axes, keepdims):
                labels = tuple(range(len(shape(operands[0]))))
                kept = [label for label in labels if label not in axes]
                return self._summed(operands, [labels], kept, [point[a] for a in kept] if keepdims else point)
            case ops.Contract(left, right, result):
                return self._summed(operands, [left, right], result, point)
            case _:
                return Access((point,) * len(operands))
        return Access((source,))

    def _summed(
        self,
        operands: Sequence[ir.Value],
        labels: Sequence[Sequence[int]],
        kept: Sequence[int],
        point: Sequence[Dim],
    ) -> Access:
        summed = {
            label: n for label, n in zip(labels[0], shape(operands[0]), strict=True) if label not in kept
        }
        loops, inner = self.nest(list(summed.values()), tuple(point))
        at = dict(zip([*kept, *summed], [*point, *inner], strict=True))
        return Access(tuple(tuple(at[label] for label in own) for own in labels), loops)


def _names(point: Point) -> set[str]:
    return {name for coordinate in point for name in loop_names(coordinate)}


def _with_facts(block: ir.Block, facts: tuple[Fact, ...]) -> Iterator[tuple[ir.Statement, tuple[Fact, ...]]]:
    for statement in block.statements:
        yield statement, facts
        match statement.op:
            case ops.If(fact, then, otherwise):
                yield from _with_facts(then, facts if fact is None else (*facts, fact))
                yield from _with_facts(otherwise, facts if fact is None else (*facts, Not(fact)))
            case ops.For(body=body):
                yield from _with_facts(body, facts)
            case ops.While(condition, body):
                yield from _with_facts(condition, facts)
                yield from _with_facts(body, facts)
            case ops.Require(fact) if fact is not None:
                facts = (*facts, fact)
            case _:
                pass
        facts += statement.promises


def _split(source: Point, result: Point, facts: Sequence[Fact], solver: Solver) -> list[list[int]] | None:
    """For each axis of the source, the axes of the result that it is split into; None if axes are merged."""
    if not source:
        return []
    remaining = [axis for axis, extent in enumerate(result) if extent.constant != 1]
    groups: list[list[int]] = []
    for extent in source:
        groups.append([])
        covered = Dim.of(1)
        while covered != extent and not (
            groups[-1] and solver.evident(facts, Compare("==", covered, extent))
        ):
            if not remaining:
                return None
            groups[-1].append(remaining.pop(0))
            covered *= result[groups[-1][-1]]
    return None if remaining else groups
