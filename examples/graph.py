"""Trains a graph network to find the communities of a random graph, from the labels of a few nodes.

    pip install scipy
    python examples/graph.py

Most of a node's edges stay in its community. Its own features are so noisy that they say little.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
from command_support import count, natural, run
from training_support import Progress, positive

import kina

COMMUNITIES = 8
FEATURES = 32
EDGES_OF_A_NODE = 8
SHARE_INSIDE = 0.8
SHARE_KNOWN = 0.05
SIGNAL = 0.25


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train a graph network on a random graph.")
    add = parser.add_argument
    add("--nodes", type=count, default=20_000, help="(default: %(default)s)")
    add("--steps", type=natural, default=100, help="(default: %(default)s)")
    add("--hidden", type=count, default=32, help="hidden units (default: %(default)s)")
    add("--rate", type=positive, default=1e-2, help="learning rate (default: %(default)s)")
    add("--seed", type=natural, default=0, help="(default: %(default)s)")
    add("--backend", choices=("jit", "interpreter"), default="jit")
    options = parser.parse_args()
    if options.nodes < 10 * COMMUNITIES:
        parser.error(f"--nodes must be at least {10 * COMMUNITIES}")
    return options


def communities(nodes: int, random: np.random.Generator) -> tuple[Any, Any, Any]:
    """The edges, with a loop at each node, and each node's features and community."""
    try:
        from scipy.sparse import coo_array
    except ImportError:
        sys.exit("error: the graph is a SciPy array: pip install scipy")
    own = np.arange(nodes)
    labels = own % COMMUNITIES
    sources = np.repeat(own, EDGES_OF_A_NODE)
    inside = random.integers(nodes // COMMUNITIES, size=sources.size) * COMMUNITIES + labels[sources]
    targets = np.where(
        random.random(sources.size) < SHARE_INSIDE, inside, random.integers(nodes, size=sources.size)
    )
    ends = np.concatenate([sources, targets, own]), np.concatenate([targets, sources, own])
    edges = coo_array((np.ones(ends[0].size, np.float32), ends), shape=(nodes, nodes))
    features = SIGNAL * random.standard_normal((COMMUNITIES, FEATURES))[labels] + random.standard_normal(
        (nodes, FEATURES)
    )
    return edges, features.astype(np.float32), labels


def main() -> None:
    options = parse()
    random = np.random.default_rng(options.seed)
    edges, features, labels = communities(options.nodes, random)
    known, unknown = np.split(random.permutation(options.nodes), [int(SHARE_KNOWN * options.nodes)])

    model = kina.load(Path(__file__).with_suffix(".kina"), backend=options.backend)
    # The edges go in unsorted and with repeats, and come out as a csr_array that later calls use in place.
    edges = model.normalised(edges)
    p = model.initial(options.seed, I=FEATURES, H=options.hidden, O=COMMUNITIES)
    state = model.start(p)
    with Progress("step", options.steps) as progress:
        for step in range(1, options.steps + 1):
            p, state, loss = model.step(p, state, edges, features, known, labels[known], options.rate)
            progress.show(step, float(loss))
    right = model.classify(p, edges, features) == labels
    print(f"accuracy on {len(unknown)} unlabelled nodes: {right[unknown].mean():.1%}")


if __name__ == "__main__":
    run(main)
