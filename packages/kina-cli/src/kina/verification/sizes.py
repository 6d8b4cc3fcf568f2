"""Picks sizes that meet a function's facts and lie at the edges of its generated code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod
from random import Random

from kina_hw import Target
from kina_hw.codegen.microkernel import Blocking
from kina_hw.tile.ir import Scalar
from kina_smt import Compare, Dim, Fact, Or, Refuted, Solver
from kina_types.core.ir import Function
from kina_types.core.types import Index, TensorType
from kina_types.core.walk import nested

# Of all the values of a run together, so that the interpreter takes a fraction of a second.
_MOST_ELEMENTS = 12_000_000
_SMALL = (1, 2, 3, 5, 7)


def edges(target: Target) -> list[int]:
    """Around the vector width, the register tile and the cache block."""
    blocking = Blocking.choose(target, Scalar.F32, True, True)
    steps = (blocking.lanes, blocking.tile_rows, blocking.tile_columns, blocking.depth, blocking.columns)
    return sorted({step + nudge for step in (*steps, blocking.rows) for nudge in (-1, 0, 1)})


def choose(function: Function, around: Sequence[int], fixed: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """All sizes at 0, at 1 and small; then each size in turn at 0 and at each edge; then two at once."""
    names = [generic.name for generic in function.generics]
    free, random, solver = [name for name in names if name not in fixed], Random(0), Solver()
    facts = [*function.facts, *(Compare("==", Dim.var(x), Dim.of(size)) for x, size in fixed.items())]
    for type_ in _tensors(value.type for value in function.body.parameters):
        if isinstance(type_.element, Index):
            filled, empty = (
                Compare(">", type_.element.bound, Dim.of(0)),
                Compare("==", _count(type_), Dim.of(0)),
            )
            facts.append(Or((filled, empty)))
    values = (*function.body.parameters, *(x for each in nested(function.body) for x in each.results))
    counts = [x for x in map(_count, _tensors(value.type for value in values)) if x.variables <= set(names)]
    wishes = [dict.fromkeys(free, size) for size in (0, 1, 2)]
    # Neighbouring trials differ in both, so that a run that is cut short has still seen every edge.
    sizes = (0, *around)
    wishes += [{free[(n + turn) % len(free)]: x} for turn in range(len(free)) for n, x in enumerate(sizes)]
    wishes[3 + len(sizes) : 3 + len(sizes)] = [
        dict(zip(random.sample(free, 2), (size, random.choice(around)), strict=True))
        for size in (around if free[1:] else ())
    ]
    seen = []
    for wish in wishes:
        wish |= {name: random.choice(_SMALL) for name in free if name not in wish}
        found = _nearest(solver, names, facts, {**fixed, **wish})
        if (
            found is not None
            and found not in seen
            and sum(x.evaluate(found) for x in counts) <= _MOST_ELEMENTS
        ):
            seen.append(found)
            yield found


def _nearest(
    solver: Solver, names: list[str], facts: list[Fact], wish: dict[str, int]
) -> dict[str, int] | None:
    """Each wish in turn is granted if the facts allow, or else the least size above it."""
    if all(fact.evaluate(wish) for fact in facts):
        return {name: wish[name] for name in names}
    impossible, found = Compare("<", sum(map(Dim.var, names), Dim.of(0)), Dim.of(0)), None
    for name, size in wish.items():
        for op in ("==", ">="):
            asked = [*facts, Compare(op, Dim.var(name), Dim.of(size))]
            if isinstance(outcome := solver.discharge(asked, impossible), Refuted):
                facts, found = asked, outcome.counterexample
                break
    return found and {name: found[name] for name in names}


def _tensors(types: Iterable[object]) -> list[TensorType]:
    return [type_ for type_ in types if isinstance(type_, TensorType)]


def _count(type_: TensorType) -> Dim:
    return prod(type_.dims, start=Dim.of(1))
