"""The jobs of sharding.py, each in a process of its own. A rank reports with a line of JSON."""

import json
import re
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import kina
from kina.sharded.calls import ShardedEntry
from kina_runtime.devices import mpi

from .cases import EXAMPLES, GPT2_SOURCE
from .inputs import is_parameter


def gpt2(checkpoint: str, tokens: list[int], heads: int) -> None:
    """What a rank holds is what it has read of the file, and the pages of it that it has mapped."""
    expected = kina.load(GPT2_SOURCE).forward(kina.read(checkpoint), tokens, H=heads)
    weights = kina.read(checkpoint)
    blocks = sum(x.nbytes for key, x in weights.items() if key.startswith("h.") and is_parameter(key))
    mapping = re.escape(str(Path(checkpoint).resolve())) + r"\n(?:.*\n)*?Rss: +(\d+)"

    def touched() -> int:
        [read] = re.findall(r"rchar: (\d+)", Path("/proc/self/io").read_text())
        return int(read) + 1024 * sum(map(int, re.findall(mapping, Path("/proc/self/smaps").read_text())))

    def work(rank: int, call: Callable[[], Any]) -> None:
        for key, tensor in weights.items():
            if not key.startswith("h."):
                tensor.max()
        before = touched()
        error = float(np.max(np.abs(call() - expected)))
        _report(rank=rank, held=touched() - before, blocks=blocks, error=error)

    entry = kina.load(EXAMPLES / "gpt2_sharded.kina").logits
    _launch(entry, 2, work, p=weights, tokens=tokens, H=heads, M={"model": 2})


def train(ranks: int, sizes: dict[str, int]) -> None:
    sys.path.append(str(EXAMPLES))
    example = import_module("parallel")
    weights = example.new_model(*(sizes[name] for name in ("context", "width", "heads", "layers")))
    batches = example.new_batches(*(sizes[name] for name in ("steps", "batch", "context")))

    def work(rank: int, call: Callable[[], Any]) -> None:
        call()
        start = time.perf_counter()
        _, losses = call()
        if rank == 0:
            _report(seconds=time.perf_counter() - start, losses=losses.tolist())

    entry = kina.load(example.SOURCE).data_parallel
    _launch(entry, ranks, work, p=weights, batches=batches, rate=1e-3, M={"data": ranks})


def _launch(
    entry: object, ranks: int, work: Callable[[int, Callable[[], Any]], None], **arguments: object
) -> None:
    assert isinstance(entry, ShardedEntry)
    entry.prepare(**arguments)
    mpi.launch(ranks, lambda world: work(world.rank, lambda: entry.on(world)(**arguments)))


def _report(**fields: object) -> None:
    print(json.dumps(fields) + "\n", end="", flush=True)


if __name__ == "__main__":
    name, *words = json.loads(sys.argv[1])
    jobs: dict[str, Callable[..., None]] = {"gpt2": gpt2, "train": train}
    jobs[name](*words)
