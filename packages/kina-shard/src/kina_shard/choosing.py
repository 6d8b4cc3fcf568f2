"""Chooses what each mesh axis does at each node, by the cost of the whole network.

One mesh axis at a time is solved over the whole program, with the others held, until none gains. A small
network is then solved for all axes together.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import product
from math import inf
from typing import NamedTuple, TypeAlias

import numpy as np

from kina_shard.elimination import Factor, Table, minimise
from kina_shard.graph import End
from kina_shard.layouts import Axes, Spread
from kina_shard.network import Link, Network
from kina_shard.routes import FORBIDDEN
from kina_shard.sites import UNUSED, Choice, Site

_MOST_SWEEPS = 3
# The most choices, over all nodes, for which the axes are solved together.
_MOST_JOINT = 1500
# Converting a sparse tensor is refused later, so it is the last resort but for breaking a bound.
_STORED = FORBIDDEN * 1e-3


# A node, and a label of its notation.
_Label: TypeAlias = tuple[int, int]


class Reach(NamedTuple):
    """For each mesh axis, the labels of a node that an annotated split comes to.

    It is `asked` of those that it comes to by going only forward or only backward, and is `near` those that
    it comes to by any way. Work is worth communicating for only where a split is asked.
    """

    asked: tuple[frozenset[int], ...]
    near: tuple[frozenset[int], ...]


def _spread_at(site: Site, choice: Choice, end: End) -> Spread:
    spreads = site.spreads(choice)
    assert spreads is not None
    return spreads[end.slot].summed() if end.summed else spreads[end.slot]


class _Domain:
    """The choices open to the nodes of one site that now have the same one."""

    def __init__(self, site: Site, now: Choice, free: Axes) -> None:
        options = [site.options[axis] if axis in free else (held,) for axis, held in enumerate(now)]
        self.site = site
        self.choices = [choice for choice in product(*options) if site.spreads(choice) is not None]


class Chooser:
    """`rent` is the cost of a byte that stays on a device."""

    def __init__(self, network: Network, axes: Axes) -> None:
        self._network, self._axes = network, axes
        self._reach = _reach(network, axes)
        self._domains: dict[tuple[Site, Choice, Axes], _Domain] = {}
        self._tables: dict[Hashable, Table] = {}

    def choose(self, rent: float = 0.0) -> tuple[float, list[Choice]]:
        """The cost, and a choice for each node."""
        axes = self._axes
        cost, choices = self._descend(axes, rent)
        if len(axes) > 1:
            joint = sum(int(np.prod([len(each) for each in site.options])) for site in self._network.sites)
            # The first axis may have taken a label that a later one needed more.
            for first in axes[1:] if cost >= _STORED or rent else ():
                cost, choices = min((cost, choices), self._descend(axes[first:] + axes[:first], rent))
            if joint <= _MOST_JOINT or cost >= _STORED:
                cost, choices = min((cost, choices), self._solve(choices, axes, rent))
        return cost, choices

    def _descend(self, order: Axes, rent: float) -> tuple[float, list[Choice]]:
        cost, choices = 0.0, [(UNUSED,) * len(order)] * len(self._network.sites)
        for axis in order:
            cost, choices = self._solve(choices, (axis,), rent)
        settled = 1
        for axis in order * _MOST_SWEEPS:
            if settled == len(order):
                break
            lower, other = self._solve(choices, (axis,), rent)
            cost, choices, settled = (
                (lower, other, 1) if lower < cost * (1 - 1e-12) else (cost, choices, settled + 1)
            )
        return cost, choices

    def _solve(self, now: Sequence[Choice], free: Axes, rent: float) -> tuple[float, list[Choice]]:
        network, domains = self._network, []
        for site, choice in zip(network.sites, now, strict=True):
            key = (site, choice, free)
            if key not in self._domains:
                self._domains[key] = _Domain(site, choice, free)
            domains.append(self._domains[key])
        sizes = [len(domain.choices) for domain in domains]
        alone = [
            weight * self._own(domain, reach, rent)
            for domain, reach, weight in zip(domains, self._reach, network.weights, strict=True)
        ]
        pairs: dict[tuple[int, ...], Table] = {}
        for link, weight in network.links.items():
            a, b = link.source.node, link.target.node
            table = weight * self._between(link, domains[a], domains[b])
            if a == b:
                alone[a] += table.diagonal()
            elif sizes[a] == 1:
                alone[b] += table[0]
            elif sizes[b] == 1:
                alone[a] += table[:, 0]
            else:
                scope, table = ((a, b), table) if a < b else ((b, a), table.T)
                pairs[scope] = pairs[scope] + table if scope in pairs else table
        factors: list[Factor] = [((node,), table) for node, table in enumerate(alone) if sizes[node] > 1]
        picked = minimise(sizes, [*factors, *pairs.items()])
        cost = sum(table[value] for table, value in zip(alone, picked, strict=True))
        cost += sum(table[picked[a], picked[b]] for (a, b), table in pairs.items())
        return float(cost), [domain.choices[value] for domain, value in zip(domains, picked, strict=True)]

    def _own(self, domain: _Domain, reach: Reach, rent: float) -> Table:
        key, site = (domain, reach, rent), domain.site
        if key not in self._tables:
            self._tables[key] = np.array(
                [
                    site.cost(choice, reach.asked, rent) + site.nudge(choice, reach.near)
                    for choice in domain.choices
                ]
            )
        return self._tables[key]

    def _between(self, link: Link, source: _Domain, target: _Domain) -> Table:
        key = (source, target, link.source[1:], link.target[1:], link.router, link.stored)
        table = self._tables.get(key)
        if table is None:
            before = [_spread_at(source.site, choice, link.source) for choice in source.choices]
            after = [_spread_at(target.site, choice, link.target) for choice in target.choices]
            extra = _STORED if link.stored else 0.0
            costs = [[0.0 if a == b else link.router.route(a, b)[0] + extra for b in after] for a in before]
            table = self._tables[key] = np.array(costs)
            # Tables are added and compared, which a finite cost survives.
            table[table == inf] = FORBIDDEN * 1e12
        return table


def _reach(network: Network, axes: Axes) -> list[Reach]:
    """Follows each annotated split along the links, for as long as it stays the same index."""
    sites = network.sites
    # Downstream and upstream: the labels next to each label, and those next to an annotation.
    neighbours: list[defaultdict[_Label, list[_Label]]] = [defaultdict(list), defaultdict(list)]
    seeds: list[list[tuple[_Label, int]]] = [[], []]
    for link in network.links:
        for way, (here, there) in enumerate(((link.source, link.target), (link.target, link.source))):
            if sites[there.node].fixed is not None:
                continue
            fixed = sites[here.node].fixed
            labels = zip(sites[here.node].slots[here.slot], sites[there.node].slots[there.slot], strict=True)
            for position, (own, label) in enumerate(labels):
                if label is not None and fixed is not None:
                    seeds[way] += [((there.node, label), axis) for axis in fixed.splits[position]]
                elif label is not None and own is not None:
                    neighbours[way][here.node, own].append((there.node, label))

    def follow(*ways: int) -> set[tuple[_Label, int]]:
        pending = [seed for way in ways for seed in seeds[way]]
        reached = set()
        while pending:
            label, axis = item = pending.pop()
            if item not in reached:
                reached.add(item)
                pending += [(other, axis) for way in ways for other in neighbours[way][label]]
        return reached

    def by_node(reached: set[tuple[_Label, int]]) -> list[tuple[frozenset[int], ...]]:
        labels: list[list[set[int]]] = [[set() for _ in axes] for _ in sites]
        for (node, label), axis in reached:
            labels[node][axis].add(label)
        return [tuple(map(frozenset, each)) for each in labels]

    return list(map(Reach, by_node(follow(0) | follow(1)), by_node(follow(0, 1))))
