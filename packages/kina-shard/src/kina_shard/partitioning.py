"""From a flat module with annotations to the program of each device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kina_shard import accounts
from kina_shard.bounds import violations
from kina_shard.context import Context, Expected
from kina_shard.errors import ShardingError
from kina_shard.graph import Wishes
from kina_shard.layouts import Grid
from kina_shard.plan import Plan, Planner
from kina_shard.writing import Writer
from kina_smt import Dim, Fact, Solver
from kina_syntax import Diagnostic
from kina_syntax.collector import uncollected
from kina_syntax.stack import deep_stack
from kina_types.core import ops
from kina_types.core.facts import at_least
from kina_types.core.ir import Module, Value
from kina_types.core.refinements import Layout
from kina_types.core.walk import nested


@dataclass(frozen=True, eq=False)
class Partition:
    """`module` is the program of every device. It is right for all sizes that meet its entry point's facts.

    That entry point has the generics of the `original` one, which are whole sizes, and then `coordinates`:
    the device's place on each axis of the `mesh`. It takes and gives blocks, in the layouts `parameters` and
    `results`. `facts` are those that it needs beyond the original's. `origins` has, for a device's value, the
    original value that it is a part of, and in what layout.
    """

    module: Module
    original: Module
    mesh: tuple[Dim, ...]
    coordinates: tuple[str, ...]
    parameters: tuple[Layout, ...]
    results: tuple[Layout, ...]
    facts: tuple[Fact, ...]
    origins: Mapping[Value, tuple[Value, Layout]] = field(repr=False)
    # What routing finds for its run-time sizes when every device gets as many rows.
    balanced: Mapping[str, Dim] = field(repr=False)

    @cached_property
    def transfers(self) -> tuple[accounts.Transfer, ...]:
        """The collectives, in the order of the program."""
        return tuple(accounts.transfers(self.module, self.balanced))

    def transfers_at(self, sizes: Mapping[str, int]) -> list[accounts.Transfer]:
        """Without those in which a device is alone, since their axes all have size 1."""
        return [each for each in self.transfers if any(sizes.get(str(axis)) != 1 for axis in each.mesh)]

    def moved(self, sizes: Mapping[str, int]) -> int:
        """The bytes of all the transfers of one device in one call."""
        known = accounts.Sizes(sizes)
        return sum(
            each.bytes.evaluate(known) * (1 if each.repeats is None else each.repeats.evaluate(known))
            for each in self.transfers_at(sizes)
        )

    @uncollected()
    def peak(self, sizes: Mapping[str, int]) -> int:
        """An estimate of the most bytes that one device holds, with its arguments and results."""
        found = {name: dim.evaluate(accounts.Sizes(sizes)) for name, dim in self.balanced.items()}
        return accounts.peak(self.module, {**found, **sizes})


def _layouts(module: Module) -> list[Layout]:
    every = (statement.op for function in module.functions for statement in nested(function.body))
    return [op.layout for op in every if isinstance(op, ops.Placed) and op.layout is not None]


def is_sharded(module: Module) -> bool:
    """Whether a flat module has a mesh, or any layout."""
    return module.functions[0].mesh is not None or bool(_layouts(module))


def context_of(
    module: Module,
    sizes: Mapping[str, int] | None,
    solver: Solver | None,
    facts: Sequence[Fact] = (),
    assume: bool = False,
) -> Context:
    """What is known as the entry point starts. Without a declared mesh, its axes are those in layouts."""
    entry = module.functions[0]
    if entry.mesh is not None:
        dims = list(entry.mesh.dims)
    else:
        used = {
            axis for layout in _layouts(module) for axes in (*layout.splits, layout.partial) for axis in axes
        }
        dims = [dim for generic in entry.generics if (dim := Dim.var(generic.name)) in used]
    known = dict.fromkeys((*(at_least(dim, 1) for dim in dims), *entry.facts, *facts))
    return Context(
        Grid(dims), solver or Solver(), tuple(known), Expected(sizes or {}), sizes if assume else None
    )


def written(plan: Plan, context: Context, facts: Sequence[Fact] = ()) -> Partition:
    if diagnostics := violations(plan):
        raise ShardingError(diagnostics)
    graph, grid, writer = plan.graph, context.grid, Writer(plan)
    body = graph.module.functions[0].body
    return Partition(
        writer.module(context),
        graph.module,
        grid.dims,
        grid.coordinates,
        tuple(grid.layout(plan.of(parameter)) for parameter in body.parameters),
        tuple(grid.layout(plan.at(use.end)) for use in graph.yields[body]),
        tuple(facts),
        writer.origins,
        writer.routing.balanced,
    )


@deep_stack()
@uncollected()
def partition(
    module: Module, sizes: Mapping[str, int] | None = None, solver: Solver | None = None
) -> Partition:
    """Infers every layout, and writes the program of each device. `sizes` are hints for comparing costs.

    The result depends only on the module and the sizes. Raises `ShardingError`.
    """
    context = context_of(module, sizes, solver)
    plan = Planner(module, context, Wishes()).plan()
    if sizes and not plan.within_bounds:
        # The search is not exhaustive, and sizes steer it. What `check` has accepted must stay accepted.
        return partition(module, None, solver)
    return written(plan, context)


@deep_stack()
@uncollected()
def check(module: Module, solver: Solver | None = None) -> list[Diagnostic]:
    """The errors that `partition` would raise."""
    if not is_sharded(module):
        return []
    try:
        return violations(Planner(module, context_of(module, None, solver), Wishes()).plan())
    except ShardingError as error:
        return list(error.diagnostics)
