"""A script as a user would write it, from GPT-2's source to a result, which `startup` runs and times.

Its arguments are the source, the weights, the layers, the heads, a file for the logits, and the tokens. It
prints the system's clock at the first result, less the time that the same call takes again.
"""

import sys
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

import kina


def deepened(weights: Mapping[str, Any], layers: int) -> dict[str, Any]:
    """A model of this many layers, in which the file's are repeated."""
    blocks = [(key.split(".", 2), weights[key]) for key in weights if key.startswith("h.")]
    count = len({layer for (_, layer, _), _ in blocks})
    return dict(weights) | {
        f"h.{copy}.{field}": tensor
        for (_, layer, field), tensor in blocks
        for copy in range(int(layer), layers, count)
    }


def main(source: str, checkpoint: str, layers: str, heads: str, output: str, *words: str) -> None:
    forward = kina.load(source).forward
    weights, tokens = deepened(kina.read(checkpoint), int(layers)), np.array(words, np.int64)
    logits = forward(weights, tokens, H=int(heads))
    first = time.clock_gettime(time.CLOCK_MONOTONIC)
    forward(weights, tokens, H=int(heads))
    print(first - (time.clock_gettime(time.CLOCK_MONOTONIC) - first))
    np.save(output, logits)


if __name__ == "__main__":
    main(*sys.argv[1:])
