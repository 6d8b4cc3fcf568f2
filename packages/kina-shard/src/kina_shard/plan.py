"""A plan: the layout of every value, and the steps that bring it to each use."""

from __future__ import annotations

from collections.abc import Hashable
from math import inf

from kina_shard.annotations import uneven
from kina_shard.choosing import Chooser
from kina_shard.context import Context
from kina_shard.graph import End, Graph, Use, Wishes
from kina_shard.layouts import Spread
from kina_shard.network import connect, fold
from kina_shard.routes import FORBIDDEN, Step
from kina_shard.sites import Choice
from kina_smt import Fact
from kina_types.core.ir import Module, Value


class Plan:
    def __init__(self, graph: Graph, choices: list[Choice], within_bounds: bool) -> None:
        self.graph, self.choices, self.within_bounds = graph, choices, within_bounds
        self._spreads = [
            site.spreads(choice) or () for site, choice in zip(graph.sites, choices, strict=True)
        ]
        self._steps: dict[Hashable, tuple[Step, ...]] = {}

    def at(self, end: End) -> Spread:
        spread = self._spreads[end.node][end.slot]
        return spread.summed() if end.summed else spread

    def of(self, value: Value) -> Spread:
        return self.at(self.graph.sources[value].end)

    def steps(self, use: Use) -> tuple[Step, ...]:
        """The way goes through the hub if that is nearer, since other uses share the way there."""
        source, target = self.of(use.value), self.at(use.end)
        if source == target:
            return ()
        hub = self.at(use.hub) if use.hub else source
        key = (use.router, source, hub, target)
        if key not in self._steps:
            (direct, steps), (onward, last) = use.router.route(source, target), use.router.route(hub, target)
            if direct == inf:
                raise uneven(use.router.type, self.graph.grid.layout(target), use.span)
            there, first = use.router.route(source, hub)
            self._steps[key] = first + last if onward < direct and there < FORBIDDEN else steps
        return self._steps[key]


class Planner:
    """Makes plans for one module."""

    def __init__(self, module: Module, context: Context, wishes: Wishes) -> None:
        refuted: set[tuple[str, Fact]] = set()
        known = -1
        while known < len(refuted):
            known = len(refuted)
            self.graph = Graph(module, context, wishes, refuted)
        self._network = connect(self.graph)
        self.folded, self._classes = fold(self._network)
        self._chooser = Chooser(self.folded, context.grid.axes)

    def plan(self, rent: float = 0.0) -> Plan:
        cost, choices = self._chooser.choose(rent)
        choices = [choices[each] for each in self._classes]
        if cost >= FORBIDDEN and self.folded is not self._network:
            # Two layers that look alike may have to differ to stay within a bound.
            cost, choices = Chooser(self._network, self.graph.grid.axes).choose(rent)
        return Plan(self.graph, choices, cost < FORBIDDEN)
