"""The graph as pairs of nodes with a conversion between them, and with repeated structure folded together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kina_shard.graph import End, Graph, Use
from kina_shard.layouts import Allowed
from kina_shard.routes import Router
from kina_shard.sites import UNUSED, Site
from kina_types.core import ops

# A larger network is folded to about this many nodes.
MOST_NODES = 2000
_FEWEST_ROUNDS, _MOST_ROUNDS = 6, 64
# A layer's weight is converted after it is picked, since converting all before the loop would hold them all.
_BEFORE_PICK = 1.01


class Link(NamedTuple):
    source: End
    target: End
    router: Router
    stored: bool


@dataclass(frozen=True)
class Network:
    """Each node and each link costs its weight times what it costs once."""

    sites: list[Site]
    weights: list[float]
    links: dict[Link, float]


def connect(graph: Graph) -> Network:
    """Uses of one value under one bound go through a hub, so that what they share is paid for once."""
    links: defaultdict[Link, float] = defaultdict(float)
    never_split: dict[Site, bool] = {}
    for value, source in graph.sources.items():
        bounds: defaultdict[tuple[Allowed, Allowed], list[Use]] = defaultdict(list)
        for use in source.uses:
            bounds[use.router.allowed, use.router.summing].append(use)
        site = graph.sites[source.end.node]
        if site not in never_split:
            never_split[site] = all(options == [UNUSED] for options in site.options)
        for allowed, uses in bounds.items():
            start = source.end
            if len(uses) > 1 and not never_split[site] and not source.stored:
                hub = graph.held(value, source.context, graph.may_be_partial(value))
                start = End(graph.node(hub, source.weight), 0)
                links[Link(source.end, start, graph.router(value, source.context, *allowed), False)] += (
                    source.weight
                )
            for use in uses:
                use.hub = None if start is source.end else start
                picked = use.statement is not None and isinstance(use.statement.op, ops.Pick)
                # A conversion is hoisted to where its value is defined.
                links[Link(start, use.end, use.router, source.stored)] += source.weight * (
                    _BEFORE_PICK if picked else 1
                )
    return Network(graph.sites, graph.weights, links)


def fold(network: Network) -> tuple[Network, list[int]]:
    """A network with one node for all that have like surroundings, and the node that each became.

    Any choice is a correct plan, so the only risk is that a better one treats two layers differently.
    """
    if len(network.sites) <= MOST_NODES:
        return network, list(range(len(network.sites)))
    classes = _classes(network)
    sites = dict(zip(classes, network.sites, strict=True))
    weights = np.bincount(classes, network.weights).tolist()
    links: defaultdict[Link, float] = defaultdict(float)
    for ((a, a_slot, a_summed), (b, b_slot, b_summed), router, stored), weight in network.links.items():
        source, target = End(classes[a], a_slot, a_summed), End(classes[b], b_slot, b_summed)
        links[Link(source, target, router, stored)] += weight
    return Network([sites[each] for each in range(len(sites))], weights, links), classes


def _classes(network: Network) -> list[int]:
    """Colour refinement: each round tells nodes apart by the colours one link further away."""
    numbers: dict[Hashable, int] = {}
    colours = np.array([numbers.setdefault(site, len(numbers)) for site in network.sites], np.uint64)
    ends = np.array([(link.source.node, link.target.node) for link in network.links], np.intp).reshape(-1, 2)
    slots = np.array([link.source.slot * 4096 + link.target.slot for link in network.links], np.uint64)
    for rounds in range(_MOST_ROUNDS):
        around = np.zeros(len(colours), np.uint64)
        for side in (0, 1):
            seen = colours[ends[:, 1 - side]] << np.uint64(32) | slots << np.uint64(1) | np.uint64(side)
            np.add.at(around, ends[:, side], _mixed(seen))
        # The colour stays in the high bits, so that a collision of hashes cannot join two different sites.
        distinct, finer = np.unique(colours << np.uint64(40) | around >> np.uint64(24), return_inverse=True)
        if len(distinct) == colours.max() + 1 or (len(distinct) > MOST_NODES and rounds >= _FEWEST_ROUNDS):
            break
        colours = finer.astype(np.uint64)
    return [int(colour) for colour in colours]


def _mixed(words: np.typing.NDArray[np.uint64]) -> np.typing.NDArray[np.uint64]:
    for _ in range(2):
        words = (words ^ words >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    return words
