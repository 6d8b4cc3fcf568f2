"""The union and the intersection of two patterns, by going through both in step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kina_smt import Dim
from kina_sparse.stored.assembly import Entries, assemble, in_order, listed, sources
from kina_sparse.stored.building import MOST_TASKS, Emitter, Nest
from kina_sparse.stored.patterns import Pattern
from kina_sparse.stored.terms import Term, add, cast, compute, divide, multiply, no_later, subtract, term
from kina_types.core.nests import Buffer, Expr, Local
from kina_types.core.types import DType


def merged(emitter: Emitter, left: Pattern, right: Pattern, unite: bool) -> Pattern:
    """In the format of the left one, unless one is known to hold the other."""
    if left.inside(right):
        return right if unite and not right.inside(left) else left
    if right.inside(left):
        return left if unite else right
    return emitter.once(("merged", left, right, unite), lambda: _merged(emitter, left, right, unite))


def _merged(emitter: Emitter, left: Pattern, right: Pattern, unite: bool) -> Pattern:
    sides = [in_order(emitter, listed(emitter, x, sources(emitter, x)), left.levels) for x in (left, right)]
    merge = _Merge(sides, unite)

    nest = Nest(emitter)
    starts, total = nest.result(DType.I64, Dim.of(MOST_TASKS + 1)), nest.result(DType.I64, Dim.of(1))
    nest.fill(starts, Dim.of(MOST_TASKS + 1), 0)
    tasks = merge.task_count(nest)
    with nest.range(0, tasks, "tasks") as task:
        nest.write(starts, add(task, 1), merge.run(nest, task, tasks, 0, ()))
    nest.running_sum(starts, tasks)
    nest.write(total, 0, nest.read(starts, tasks))
    offsets, counted = nest.finish()

    count, nest, rank = emitter.measure(counted), Nest(emitter), len(left.shape)
    outputs = [nest.result(dtype, count) for dtype in [emitter.index] * rank + [DType.I64] * 2]
    tasks = merge.task_count(nest)
    with nest.range(0, tasks, "tasks") as task:
        merge.run(nest, task, tasks, nest.read(offsets, task), outputs)
    columns = nest.finish()

    entries = Entries(left.shape, columns[:rank], columns[rank:], left.levels)
    pattern, origins = assemble(emitter, entries, left.format)
    # A dense last level adds entries that the merge never met.
    exact = left.levels[-1].kind != "dense"
    if unite or exact:
        emitter.known["origins", left, pattern], emitter.known["origins", right, pattern] = origins
    chosen = left.chosen or right.chosen or left.format != right.format
    if unite:
        return replace(pattern, holds=(left, right), chosen=chosen)
    return replace(pattern, within=(left, right) if exact else (left,), chosen=chosen)


class _Merge:
    """Each task has an equal stretch of the left entries, and the right ones that fall among them."""

    def __init__(self, sides: Sequence[Entries], unite: bool) -> None:
        self.sides, self.unite = sides, unite

    def task_count(self, nest: Nest) -> Expr:
        return nest.task_count(nest.size(self.sides[0].count + self.sides[1].count))

    def _keys(self, nest: Nest, side: int, entry: Expr) -> list[Expr]:
        return self.sides[side].keys(nest, self.sides[0].order, entry)

    def _cut(self, nest: Nest, task: Expr, tasks: Expr) -> tuple[Local, Local]:
        lefts, rights = (nest.size(side.count) for side in self.sides)
        left = nest.let("left", compute("minimum", multiply(task, add(divide(lefts, tasks), 1)), lefts))
        right = nest.let("right", compute("select", compute("equal", task, 0), 0, rights))
        with nest.when(compute("and", compute("less", 0, task), compute("less", left, lefts))):
            keys = self._keys(nest, 0, left)
            nest.set(right, nest.search(0, rights, lambda n: no_later(keys, self._keys(nest, 1, n))))
        return left, right

    def run(self, nest: Nest, task: Expr, tasks: Expr, first: Term, outputs: Sequence[Buffer]) -> Expr:
        """Writes a task's entries from `first` on, if there are outputs. Gives where they end."""
        at, ends = self._cut(nest, task, tasks), self._cut(nest, add(task, 1), tasks)
        place = nest.let("place", first)

        def write(place: Expr, point: Sequence[Expr], origins: Sequence[Expr]) -> None:
            for output, value in zip(outputs, (*point, *origins), strict=False):
                nest.write(output, place, value)

        # The top of the lattice: both have entries left.
        with nest.repeat(compute("and", compute("less", at[0], ends[0]), compute("less", at[1], ends[1]))):
            keys = [self._keys(nest, side, at[side]) for side in (0, 1)]
            here = [nest.let("here", no_later(keys[side], keys[1 - side])) for side in (0, 1)]
            points = zip(*(self.sides[side].point(nest, at[side]) for side in (0, 1)), strict=True)
            origins = [
                compute("select", here[n], nest.read(self.sides[n].payloads[0], at[n]), 0) for n in (0, 1)
            ]
            with nest.when(term(True, DType.BOOL) if self.unite else compute("and", *here)):
                write(place, [compute("select", here[0], *pair) for pair in points], origins)
                nest.set(place, add(place, 1))
            for side in (0, 1):
                nest.set(at[side], add(at[side], cast(here[side], DType.I64)))
        # Below it, one has run out, which ends an intersection.
        for side, entries in enumerate(self.sides) if self.unite else ():
            if outputs:
                with nest.range(at[side], ends[side]) as entry:
                    origins = [
                        nest.read(entries.payloads[0], entry) if n == side else term(0) for n in (0, 1)
                    ]
                    write(add(place, subtract(entry, at[side])), entries.point(nest, entry), origins)
            nest.set(place, add(place, subtract(ends[side], at[side])))
        return place
