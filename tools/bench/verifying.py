"""Measures how long `kina verify` takes on GPT-2."""

import json
import statistics
import time

from .cases import EXAMPLES
from .comparison import Run
from .figures import Figure
from .sharding import python

NAME = "verify-gpt2"
_SECONDS = 60


def measure(run: Run) -> list[Figure]:
    samples = []
    for _ in range(min(run.rounds, 3)):
        start = time.perf_counter()
        report = python("kina", "verify", str(EXAMPLES / "gpt2.kina"), "forward", "L=12", "--json")
        samples.append(time.perf_counter() - start)
    counts = next(item["counts"] for item in json.loads(report)["items"] if item["name"] == "bounds")
    note = f"{counts['accesses']} of {counts['of']} loads and stores proved"
    return [Figure(NAME, "kina verify", statistics.median(samples), "s", _SECONDS, note)]
