"""Measures the memory's bandwidth, and the share of it at which decoding reads the weights."""

from functools import partial
from statistics import median

import numpy as np

from . import comparison, inputs, results
from .cases import DECODING_SHARE, Case
from .comparison import Run
from .figures import Figure
from .workers import WorkerError

_ROWS, _COLUMNS = 1 << 16, 1 << 12
_ROUNDS = 3
# Each function reads a matrix of ones, and gives a one for each row.
_WAYS = (
    ("numpy", "row_means_by_product"),
    ("numpy", "row_maxima_in_threads"),
    ("torch", "row_means"),
    ("jax", "row_means"),
    ("kina", "row_means"),
    ("kina", "row_means_by_product"),
)


def measure(case: Case, run: Run) -> list[Figure]:
    """The bandwidth is measured anew for each case, since a shared machine's changes by the minute."""
    figures = comparison.measure(case, run)
    times = {figure.name: figure.value for figure in figures if figure.role == "time"}
    ways = {
        f"{framework}, {function.replace('_', ' ')}": _bandwidth(framework, function, run)
        for framework, function in _WAYS
        if framework == "kina" or framework in run.peers
    }
    best = max(ways, key=ways.__getitem__)
    others = "; ".join(f"{way}: {ways[way]:.1f}" for way in sorted(ways, key=ways.__getitem__, reverse=True))
    weights = inputs.bytes_read_per_token(case.inputs()[0])
    reading = weights / times["kina"] / 1e9
    return [
        *figures,
        *(Figure(case.name, f"speed, {name}", 1 / seconds, "tokens/s") for name, seconds in times.items()),
        Figure(case.name, "memory bandwidth", ways[best], "GB/s", note=others),
        Figure(
            case.name, "kina reads the weights at", reading, "GB/s", note=f"{weights / 1e6:.0f} MB a token"
        ),
        Figure(
            case.name,
            "share of the bandwidth",
            100 * reading / ways[best],
            "%",
            DECODING_SHARE,
            at_least=True,
        ),
    ]


def _bandwidth(framework: str, function: str, run: Run) -> float:
    """In GB/s, from the median round, as the time for a token is."""
    case = Case("bandwidth", function, partial(inputs.ones, _ROWS, _COLUMNS), 0)
    with run.workers.start(framework, case) as worker:
        _, result = comparison.first_call(run.workers, worker)
        if results.error(result, {"": np.ones(_ROWS, np.float32)}) != 0:
            raise WorkerError(f"{function} gave a wrong result in {framework}")
        seconds: float = median(worker.ask("time", run.seconds / 2) for _ in range(min(run.rounds, _ROUNDS)))
    return 4 * _ROWS * _COLUMNS / seconds / 1e9
