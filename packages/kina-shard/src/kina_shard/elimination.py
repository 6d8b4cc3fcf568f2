"""Minimises a sum of tables over discrete variables, by eliminating one variable at a time.

The answer is exact unless a table would pass `LARGEST`. Then the variable is minimised out of groups of its
tables separately (mini-buckets), which keeps the time linear in the size of the program.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from math import prod
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Table: TypeAlias = NDArray[np.float64]
# The variables ascend, and the table has an axis for each.
Factor: TypeAlias = tuple[tuple[int, ...], Table]

LARGEST = 1 << 16


def minimise(sizes: Sequence[int], factors: Iterable[Factor]) -> list[int]:
    """A value below `sizes[v]` for each variable v. Of equal values, the first."""
    live = dict(enumerate(factors))
    made = len(live)
    touching: list[dict[int, None]] = [{} for _ in sizes]
    for number, (scope, _) in live.items():
        for variable in scope:
            touching[variable][number] = None

    def width(variable: int) -> int:
        around = {other for number in touching[variable] for other in live[number][0]}
        return prod([sizes[other] for other in around]) // sizes[variable] if len(around) < 40 else 1 << 60

    widths = {variable: width(variable) for variable in range(len(sizes)) if touching[variable]}
    queue = [(entries, variable) for variable, entries in widths.items()]
    heapq.heapify(queue)
    buckets: list[tuple[int, list[Factor]]] = []
    while queue:
        entries, variable = heapq.heappop(queue)
        if widths.get(variable) != entries:
            continue
        del widths[variable]
        numbers = list(touching[variable])
        bucket = [live.pop(number) for number in numbers]
        for number, (scope, _) in zip(numbers, bucket, strict=True):
            for other in scope:
                del touching[other][number]
        buckets.append((variable, bucket))
        for together, group in _groups(bucket, sizes):
            rest = tuple([other for other in together if other != variable])
            if rest:
                total: Table = sum(  # type: ignore[assignment]
                    table.reshape([sizes[other] if other in scope else 1 for other in together])
                    for scope, table in group
                )
                live[made] = rest, total.min(axis=together.index(variable))
                for other in rest:
                    touching[other][made] = None
                made += 1
        for other in {other for scope, _ in bucket for other in scope} - {variable}:
            widths[other] = width(other)
            heapq.heappush(queue, (widths[other], other))
    values = [0] * len(sizes)
    for variable, bucket in reversed(buckets):
        costs = sum(
            table[tuple([slice(None) if other == variable else values[other] for other in scope])]
            for scope, table in bucket
        )
        values[variable] = int(np.argmin(costs))
    return values


def _groups(bucket: Sequence[Factor], sizes: Sequence[int]) -> list[tuple[list[int], list[Factor]]]:
    """The factors in as few groups as `LARGEST` allows, each with its variables."""
    groups: list[tuple[set[int], list[Factor]]] = []
    for factor in sorted(bucket, key=lambda factor: -factor[1].size):
        for scope, members in groups:
            if prod([sizes[variable] for variable in scope.union(factor[0])]) <= LARGEST:
                scope.update(factor[0])
                members.append(factor)
                break
        else:
            groups.append((set(factor[0]), [factor]))
    return [(sorted(scope), members) for scope, members in groups]
