"""Searches the layouts of unannotated parameters for the least communication within a limit on memory.

A byte that stays on a device is charged a rent, and the rent is bisected. Each set of layouts found is
then planned as if it had been written, so that pasting it gives the plan that was shown.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from kina_shard import errors
from kina_shard.context import Context, divides
from kina_shard.graph import Wishes
from kina_shard.layouts import Spread, tensor
from kina_shard.partitioning import Partition, context_of, written
from kina_shard.plan import Plan, Planner
from kina_smt import Dim, Fact, Solver
from kina_syntax import Diagnostic
from kina_syntax.collector import uncollected
from kina_syntax.stack import deep_stack
from kina_types.core import ops
from kina_types.core.ir import NOWHERE, Block, Module, Value

# The rents to bisect, in bytes of communication for each byte held: from one that only settles ties.
_RENTS = (0.0, *(2.0 ** (step / 2) for step in range(-20, 25)), 2.0**30)


@deep_stack()
@uncollected()
def search(
    module: Module,
    sizes: Mapping[str, int],
    memory: int | None = None,
    solver: Solver | None = None,
    groups: Sequence[Hashable] | None = None,
) -> Partition:
    """The partition that moves the fewest bytes, of those found whose peak is at most `memory`.

    A split is allowed if it is even at `sizes`, and `facts` of the result says so. Parameters with the same
    label in `groups`, and the same type, get one layout. Raises `ShardingError`.
    """
    entry, solver = module.functions[0], solver or Solver()
    span, parameters = entry.span or NOWHERE, entry.body.parameters
    hopeful = context_of(module, sizes, solver, assume=True)
    needed = {name for each in parameters for extent in tensor(each).dims for name in extent.variables}
    if missing := sorted(needed.union(map(str, hopeful.grid.dims)).difference(sizes)):
        title = f"a search for layouts needs the size of {', '.join(missing)}"
        raise errors.ShardingError([Diagnostic("error", errors.UNSIZED, title, span, help="give every size")])
    labels = dict(zip(parameters, groups or parameters, strict=True))
    wishes = Wishes(groups=labels, returns=_updates(entry.body))
    planner = Planner(module, hopeful, wishes)
    found: dict[Hashable, tuple[int, int, Partition]] = {}

    def fits(rent: float) -> bool:
        plan = planner.plan(rent)
        fixed = {parameter: plan.of(parameter) for parameter in planner.graph.free}
        facts = _evenness(plan, context_of(module, sizes, solver))
        key = (*fixed.values(), *facts)
        if key not in found:
            context = context_of(module, sizes, solver, facts)
            result = written(Planner(module, context, replace(wishes, fixed=fixed)).plan(), context, facts)
            found[key] = result.moved(sizes), result.peak(sizes), result
        return memory is None or found[key][1] <= memory

    low, high = 0, len(_RENTS) - 1
    # The least rent finds, among the plans that move least, one that holds less.
    if not fits(_RENTS[low]) | fits(_RENTS[low + 1]):
        fits(_RENTS[high])
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if fits(_RENTS[middle]) else (middle, high)
    fitting = [each for each in found.values() if memory is None or each[1] <= memory]
    if not fitting:
        title = f"no layout that was found fits {entry.name} in {memory:,} bytes on each device"
        note = f"the least that one needs is {min(each[1] for each in found.values()):,} bytes"
        help = "raise the limit, use more devices or smaller sizes, or `checkpoint` what the gradient keeps"
        raise errors.ShardingError(
            [Diagnostic("error", errors.TOO_LARGE, title, span, notes=(note,), help=help)]
        )
    return min(fitting, key=lambda each: each[:2])[2]


def _updates(body: Block) -> dict[int, Value]:
    """The results that update a parameter elementwise. They will come back as it, so take its layout."""
    nearest = {parameter: (0, place) for place, parameter in enumerate(body.parameters)}
    for statement in body.statements:
        if isinstance(statement.op, ops.Map | ops.Placed):
            (result,) = statement.results
            near = [
                nearest[each] for each in statement.operands if each in nearest and each.type == result.type
            ]
            if near:
                nearest[result] = min(near)[0] + isinstance(statement.op, ops.Map), min(near)[1]
    taken: dict[int, int] = {}
    for (_, place), position in sorted((nearest[r], n) for n, r in enumerate(body.results) if r in nearest):
        taken.setdefault(place, position)
    return {position: body.parameters[place] for place, position in taken.items()}


def _evenness(plan: Plan, context: Context) -> list[Fact]:
    """The facts that make the plan's splits even, without those that follow from simpler ones."""
    splits: dict[tuple[Dim, tuple[int, ...]], None] = {}
    seen: set[tuple[Hashable, Spread]] = set()
    for value, source in plan.graph.sources.items():
        if source.context.assumed is not None:
            for spread in (plan.of(value), *(step.to for use in source.uses for step in plan.steps(use))):
                if (value.type, spread) not in seen:
                    seen.add((value.type, spread))
                    splits.update(dict.fromkeys(zip(tensor(value).dims, spread.splits, strict=True)))
    facts: list[Fact] = []
    known = context.expected.keys()
    for extent, axes in sorted(splits, key=lambda each: (-len(each[1]), each[0].size, each[0].key, each[1])):
        if extent.variables <= known and not context.even(extent, axes):
            facts.append(divides(context.grid.devices(axes), extent))
            context = context.given(facts[-1:])
    for fact in list(facts):
        if context.solver.proves([each for each in context.facts if each != fact], fact):
            facts.remove(fact)
            context = Context(
                context.grid, context.solver, tuple(f for f in context.facts if f != fact), context.expected
            )
    return facts
