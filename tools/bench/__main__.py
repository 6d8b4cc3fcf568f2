"""Runs the cases in interleaved rounds, checks the results, and prints each figure beside its target."""

import argparse
import json
import os
import platform
import statistics
import sys
import tempfile
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from fnmatch import fnmatch
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from .cases import CASES, CHECK_CASE, CHECK_SECONDS, LIBRARY_RATIO, PEERS, Case, Variant
from .workers import Worker, WorkerError

# These pin OpenBLAS to kernels for an older CPU, which would handicap NumPy.
_HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
# After this many rounds, a peer stays only if its best round is within this factor of the fastest peer.
_TRIAL_ROUNDS = 2
_FAR_BEHIND = 1.25


@dataclass(frozen=True)
class Figure:
    """One measurement. It meets its target if it is at most `limit`."""

    case: str
    name: str
    value: float
    unit: str = ""
    limit: float | None = None
    note: str = ""

    @property
    def missed(self) -> bool:
        return self.limit is not None and not self.value <= self.limit

    def __str__(self) -> str:
        target = "" if self.limit is None else f"at most {_show(self.limit, self.unit)}: "
        verdict = "" if self.limit is None else "MISSED" if self.missed else "met"
        return f"  {self.name:<36}{_show(self.value, self.unit):>10}   {target}{verdict}{self.note}".rstrip()


def _show(value: float, unit: str) -> str:
    if unit == "s":
        scale, unit = (1e6, "us") if value < 1e-3 else (1e3, "ms") if value < 1 else (1, "s")
        value *= scale
    return f"{value:.3g} {unit}".strip() if value < 999 else f"{value:.0f} {unit}".strip()


def measure(case: Case, peers: list[str], library: bool, rounds: int, seconds: float) -> list[Figure]:
    variant = case.variant
    timed = ["kina", *["library"] * library, *[peer for peer in case.peers if peer in peers]]
    with ExitStack() as stack:
        workers, first_calls = {}, {}
        for name in dict.fromkeys([*timed, case.reference, case.memory_peer or case.reference]):
            workers[name] = stack.enter_context(closing(Worker(name, case.name)))
            first_calls[name] = workers[name].ask("prepare")
        if variant:
            timed.append(variant.label)
            workers[variant.label] = stack.enter_context(closing(Worker("kina", case.name, variant.function)))
            workers[variant.label].ask("prepare")
        samples = _sample({name: workers[name] for name in timed}, rounds, seconds)
        return [
            *_time_figures(case, samples),
            *(_variant_figures(case, variant, samples, workers) if variant else ()),
            Figure(case.name, "kina, first call with compilation", first_calls["kina"], "s"),
            *_memory_figures(case, workers),
            *_kina_figures(case, workers["kina"]),
            *(_library_figures(case, samples, workers["library"]) if library else ()),
            *_error_figures(case, workers),
        ]


def _sample(workers: dict[str, Worker], rounds: int, seconds: float) -> dict[str, list[float]]:
    """Each worker's time in each round. A peer that is far behind another drops out early."""
    samples: dict[str, list[float]] = {name: [] for name in workers}
    names = list(workers)
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            samples[name].append(workers[name].ask("time", seconds))
        if turn + 1 >= _TRIAL_ROUNDS:
            best = min((statistics.median(samples[name]) for name in names if name in PEERS), default=0)
            names = [name for name in names if name not in PEERS or min(samples[name]) <= _FAR_BEHIND * best]
    return samples


def _variant_figures(
    case: Case, variant: Variant, samples: dict[str, list[float]], workers: dict[str, Worker]
) -> list[Figure]:
    label = variant.label
    ratio = statistics.median(samples["kina"]) / statistics.median(samples[label])
    figures = [Figure(case.name, f"kina over {label}", ratio, "", variant.ratio)]
    if variant.heap_ratio is not None:
        own, other = (workers[name].ask("heap_bytes") / 1e6 for name in ("kina", label))
        figures.append(Figure(case.name, f"peak heap, {label}", other, "MB"))
        figures.append(Figure(case.name, "peak heap, kina", own, "MB", variant.heap_ratio * other))
    return figures


def _memory_figures(case: Case, workers: dict[str, Worker]) -> list[Figure]:
    if case.memory_peer is None or workers["kina"].ask("peak_bytes") is None:
        return []
    peaks = {name: worker.ask("peak_bytes") / 1e6 for name, worker in workers.items()}
    limits = {"kina": peaks[case.memory_peer]}
    return [Figure(case.name, f"peak memory, {name}", peaks[name], "MB", limits.get(name)) for name in peaks]


def _time_figures(case: Case, samples: dict[str, list[float]]) -> list[Figure]:
    times = {name: statistics.median(values) for name, values in samples.items()}
    figures = []
    for name, values in samples.items():
        limit = case.seconds if name == "kina" else None
        spread = f"{'; ' if limit else ''}rounds from {_show(min(values), 's')} to {_show(max(values), 's')}"
        figures.append(Figure(case.name, name, times[name], "s", limit, spread))
    fastest = min((name for name in times if name in PEERS), key=times.__getitem__, default=None)
    if fastest:
        figures.append(
            Figure(case.name, f"kina over {fastest}", times["kina"] / times[fastest], "", case.ratio)
        )
    return figures


def _library_figures(case: Case, samples: dict[str, list[float]], library: Worker) -> list[Figure]:
    ratio = statistics.median(samples["library"]) / statistics.median(samples["kina"])
    return [
        Figure(case.name, "library over kina", ratio, "", LIBRARY_RATIO),
        Figure(case.name, "kina build", library.ask("build_seconds"), "s", case.build_seconds),
    ]


def _kina_figures(case: Case, kina: Worker) -> list[Figure]:
    figures = []
    if case.other_inputs is not None:
        figures.append(
            Figure(
                case.name, "compilations for other sizes", kina.ask("compilations_for_other_inputs"), "", 0
            )
        )
    if case.spare_megabytes is not None and (peak := kina.ask("peak_bytes")) is not None:
        weights = sum(value.stat().st_size for value in case.inputs() if isinstance(value, Path))
        figures.append(
            Figure(case.name, "peak memory", peak / 1e6, "MB", weights / 1e6 + case.spare_megabytes)
        )
    if case.kernels is not None:
        figures.append(Figure(case.name, "kernels", kina.ask("kernel_count"), "", case.kernels))
    return figures


def _error_figures(case: Case, workers: dict[str, Worker]) -> list[Figure]:
    """Kina's greatest difference from the reference. A peer that is wrong makes its time meaningless."""
    expected = workers[case.reference].ask("result")
    figures = []
    for name, worker in workers.items():
        if name == case.reference or (
            case.variant and name == case.variant.label and not case.variant.same_result
        ):
            continue
        error = _error(worker.ask("result"), expected)
        note = f"; relative, the worst of {len(expected)} tensors" if len(expected) > 1 else ""
        if case.trains:
            note = f"; the loss goes from {expected[''][0]:.3f} to {expected[''][-1]:.3f}"
        figure = Figure(
            case.name, f"{name}'s error against {case.reference}", error, "", case.tolerance, note
        )
        if name == "kina" or figure.missed:
            figures.append(figure)
    return figures


def _error(actual: dict[str, Any], expected: dict[str, Any]) -> float:
    def types(tensors: dict[str, Any]) -> dict[str, Any]:
        return {key: (tensor.shape, tensor.dtype) for key, tensor in tensors.items()}

    if types(actual) != types(expected):
        return float("inf")
    scales = {key: np.max(np.abs(tensor)) if len(expected) > 1 else 1 for key, tensor in expected.items()}
    return float(np.max([np.max(np.abs(actual[key] - expected[key])) / scales[key] for key in expected]))


def measure_check(rounds: int) -> list[Figure]:
    samples = []
    for _ in range(rounds):
        with closing(Worker("kina", CHECK_CASE)) as worker:
            samples.append(worker.ask("check_seconds"))
    return [Figure(CHECK_CASE, "first check in a process", statistics.median(samples), "s", CHECK_SECONDS)]


def _machine(peers: list[str]) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.split(":")[1].strip() for line in lines if "model name" in line), platform.machine())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return ", ".join([cpu, f"{cores} cores", *[f"{peer} {metadata.version(peer)}" for peer in peers]])


def main() -> int:
    names = [*[case.name for case in CASES], CHECK_CASE]
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"names or patterns (default: all): {', '.join(names)}")
    parser.add_argument("--peers", default=",".join(PEERS), help="comma-separated (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=5, help="rounds for each case (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=0.3, help="length of a round (default: %(default)s)")
    parser.add_argument("--library", action="store_true", help="also time what `kina build` makes")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures to this file")
    options = parser.parse_args()
    patterns = options.cases or ["*"]
    peers = [peer for peer in options.peers.split(",") if peer]
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in names):
            parser.error(f"no case matches {pattern}; the cases are {', '.join(names)}")
    for peer in peers:
        if peer not in PEERS:
            parser.error(f"{peer} is not a peer; the peers are {', '.join(PEERS)}")
        if find_spec(peer) is None:
            parser.error(f"{peer} is not installed; run `pip install -r tools/bench/requirements.txt`")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    for variable in _HANDICAPS:
        os.environ.pop(variable, None)
    machine = _machine(peers)
    print(machine)
    cases = {case.name: case for case in CASES}
    figures: list[Figure] = []
    failed = False
    for name in [name for name in names if any(fnmatch(name, pattern) for pattern in patterns)]:
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory() as directory:
            os.environ["KINA_CACHE_DIR"] = directory
            try:
                if name == CHECK_CASE:
                    found = measure_check(options.rounds)
                else:
                    found = measure(cases[name], peers, options.library, options.rounds, options.seconds)
            except WorkerError as error:
                print(error, file=sys.stderr)
                failed = True
                continue
        print(*found, sep="\n")
        figures += found
    if options.json:
        report = {"version": 1, "machine": machine, "figures": [asdict(figure) for figure in figures]}
        options.json.write_text(json.dumps(report, indent=1) + "\n")
    return int(failed or any(figure.missed for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
