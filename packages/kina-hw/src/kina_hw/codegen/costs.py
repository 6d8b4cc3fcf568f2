"""The estimates behind a kernel's schedule: how much work it does, and which loop runs along memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from kina_hw.numerics.arithmetic import cost
from kina_hw.plan.expressions import (
    Apply,
    Expr,
    Fold,
    Literal,
    Loop,
    Nest,
    Position,
    Read,
    nodes,
    outer_folds,
    volume,
)
from kina_smt import Dim

# A fold no longer than this cannot fill a vector.
_SHORT = 4


def _own_cost(node: Expr) -> int:
    match node:
        case Apply(dtype, "floor_divide" | "remainder", (_, Literal())) if dtype.is_integer:
            return cost("divide")  # A shift, or a multiplication by the reciprocal.
        case Apply(_, function):
            return cost(function)
        case _:
            return int(isinstance(node, Read | Fold))


def iteration_cost(roots: Iterable[Expr], loop: Loop) -> int:
    """Roughly the instructions that one iteration of a loop takes."""
    varying = nodes(roots, lambda node: loop.name in node.free)
    return sum(_own_cost(node) for node in varying if loop.name in node.free)


def work(roots: Sequence[Expr], loops: Nest) -> Dim:
    """Roughly the scalar instructions of a whole kernel."""
    everything = nodes(roots)
    folded = [loop for node in everything if isinstance(node, Fold) for loop in node.loops]
    named = {loop.name: loop for loop in (*loops, *folded)}
    costs: Counter[frozenset[str]] = Counter()
    for node in everything:
        costs[node.free] += _own_cost(node)
    return sum((volume(named[name] for name in free) * each for free, each in costs.items()), volume(loops))


def locality(positions: Iterable[Position], loop: Loop) -> int:
    """The accesses that a vector along the loop would make at once, less those that it would gather."""
    strides = [position.stride(loop.name) for position in positions if loop.name in position.free]
    return sum(1 if stride == Dim.of(1) else -1 for stride in strides)


def read_positions(roots: Iterable[Expr]) -> list[Position]:
    return [node.position for node in nodes(roots) if isinstance(node, Read)]


def is_short(loop: Loop) -> bool:
    return loop.extent.constant is not None and loop.extent.constant <= _SHORT


def vectorises(roots: Sequence[Expr], loop: Loop) -> bool:
    """Whether the lanes should run along this loop, rather than along the folds inside it."""
    inside = [fold for fold in outer_folds(roots) if loop.name in fold.free and not is_short(fold.loops[-1])]
    here = sum(locality(read_positions([fold]), loop) for fold in inside)
    there = sum(locality(read_positions([fold]), fold.loops[-1]) for fold in inside)
    return not inside or (here > there and not is_short(loop))
