"""Trains a transformer to count, on a mesh of devices.

    python examples/parallel.py two_axes data:2,model:2                      # simulated
    mpiexec -n 2 python examples/parallel.py fully_sharded data:2 --mpi      # a process for each device

The losses are the same for every strategy and mesh, up to rounding.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from command_support import count, run
from training_support import destination

import kina

SOURCE = Path(__file__).with_name("parallel.kina")
STRATEGIES = ("data_parallel", "tensor_parallel", "fully_sharded", "two_axes")
TOKENS = 32


def new_model(context: int, width: int, heads: int, layers: int) -> dict[str, Any]:
    """The seed is fixed, so every rank draws the same."""
    random = np.random.default_rng(0)

    def normal(*shape: int) -> Any:
        return random.standard_normal(shape, np.float32) * np.float32(0.5 / width**0.5)

    def layer() -> dict[str, Any]:
        return {
            **{name: normal(width, heads, width // heads) for name in ("query", "key", "value")},
            **{name: np.ones(width, np.float32) for name in ("attention_gain", "mlp_gain")},
            "out": normal(heads, width // heads, width),
            "up": normal(width, 4 * width),
            "down": normal(4 * width, width),
        }

    return {
        "tokens": normal(TOKENS, width),
        "places": normal(context, width),
        "layers": [layer() for _ in range(layers)],
        "gain": np.ones(width, np.float32),
    }


def new_batches(steps: int, batch: int, context: int) -> Any:
    """Each passage counts on from somewhere, in strides of 1, 2 or 3."""
    random, shape = np.random.default_rng(1), (steps, batch, 1)
    return (
        random.integers(TOKENS, size=shape) + random.integers(1, 4, shape) * np.arange(context + 1)
    ) % TOKENS


def mesh(word: str) -> dict[str, int]:
    return {axis: count(size) for axis, size in (each.split(":") for each in word.split(","))}


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a transformer to count, on a mesh of devices.")
    parser.add_argument("strategy", choices=STRATEGIES)
    parser.add_argument("mesh", type=mesh, help="such as data:2, model:4 or data:2,model:2")
    for name, default in {
        "steps": 200,
        "batch": 16,
        "context": 16,
        "width": 64,
        "heads": 4,
        "layers": 2,
    }.items():
        parser.add_argument(f"--{name}", type=count, default=default, help="default: %(default)s")
    parser.add_argument("--mpi", action="store_true", help="be one rank of the job that mpiexec has started")
    parser.add_argument(
        "--save", type=destination, metavar="FILE", help="a .safetensors file for the weights"
    )
    options = parser.parse_args()

    train = getattr(kina.load(SOURCE, mpi=options.mpi), options.strategy)
    weights = new_model(options.context, options.width, options.heads, options.layers)
    weights, losses = train(
        weights, new_batches(options.steps, options.batch, options.context), 3e-3, M=options.mesh
    )
    if options.save:
        kina.write(options.save, weights)
    if options.mpi:
        from mpi4py import MPI

        if MPI.COMM_WORLD.rank:
            return
    for step in sorted({*range(0, options.steps, 20), options.steps - 1}):
        print(f"step {step:>4}  loss {losses[step]:.4f}")


if __name__ == "__main__":
    run(main)
