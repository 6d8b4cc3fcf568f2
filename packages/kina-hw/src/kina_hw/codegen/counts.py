"""What one step does at the sizes of a run: its operations, and the bytes that it reads and writes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import prod

from kina_hw.codegen.dimensions import Dimensions
from kina_hw.plan.expressions import Apply, Fold, Position, Read, nodes
from kina_hw.plan.memory import byte_size
from kina_hw.plan.steps import Launch
from kina_hw.tile.term import Term


def count(launch: Launch, dims: Dimensions) -> tuple[Term, Term]:
    """The operations and the bytes. An expression counts once for each point of the loops that change it."""
    kernel, zero, one = launch.kernel, dims.builder.index(0), dims.builder.index(1)
    everything = nodes([kernel.position, *kernel.values])
    own = (*kernel.loops, *filter(None, [kernel.scan]))
    folded = [loop for node in everything if isinstance(node, Fold) for loop in node.loops]
    extents = {loop.name: dims.value(loop.extent) for loop in (*own, *folded)}

    def points(names: Iterable[str]) -> Term:
        return prod((extents[name] for name in sorted(names)), start=one)

    iterations = points(loop.name for loop in own)
    operations = iterations if kernel.accumulate or kernel.scan else zero
    for node in everything:
        if isinstance(node, Fold):
            operations += points(node.free | {loop.name for loop in node.loops})
        elif isinstance(node, Apply) and node.function != "cast":
            operations += points(node.free)

    reads = [node for node in everything if isinstance(node, Read)]
    byte_count = zero
    for accesses in (dict.fromkeys([*reads, *kernel.targets * kernel.accumulate]), kernel.targets):
        touched: dict[int, Term] = defaultdict(lambda: zero)
        for access in accesses:
            touched[access.slot] += _distinct(access.position, extents, dims) * access.dtype.bytes
        for slot, total in touched.items():
            byte_count += total.at_most(dims.value(byte_size(launch.slots[slot])))
    runs = iterations.at_most(1)
    return operations * runs, byte_count * runs


def _distinct(position: Position, extents: Mapping[str, Term], dims: Dimensions) -> Term:
    """How many values a position takes. Indices that come from data are taken to differ."""
    one = total = dims.builder.index(1)
    walks: list[tuple[Term, Term]] = []
    for name in sorted(position.free):
        if (stride := position.stride(name)) is None:
            total *= extents[name]
        else:
            total *= extents[name].at_most(1)
            walks.append((abs(dims.value(stride)), extents[name]))
    # A loop whose step falls within the reach of a finer one, as a window's does, only lengthens that one.
    fine, length = one, one
    for step, extent in _by_step(walks):
        overlaps = step <= fine * (length - 1)
        total *= overlaps.select(1, length)
        length = overlaps.select(length + step // fine.at_least(1) * (extent - 1), extent)
        fine = overlaps.select(fine, step)
    return total * length


def _by_step(walks: list[tuple[Term, Term]]) -> list[tuple[Term, Term]]:
    """Steps are known only when the program runs, so this is a sorting network."""
    for stop in range(1, len(walks)):
        for n in range(stop, 0, -1):
            before, after = walks[n - 1 : n + 1]
            swap = after[0] < before[0]
            walks[n - 1 : n + 1] = [
                (swap.select(x[0], y[0]), swap.select(x[1], y[1]))
                for x, y in ((after, before), (before, after))
            ]
    return walks
