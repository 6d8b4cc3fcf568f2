"""Measures a case: checks each framework's result, then times them in turn."""

import statistics
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from . import peak, results
from .cases import LIBRARY_RATIO, PEERS, Case, Variant
from .figures import Figure, show
from .workers import Worker, Workers

# After the first round, and after each later one, a peer stays only if its best round is within this factor
# of the fastest peer's median.
_FAR_BEHIND = (2.0, 1.15)
# How many steps are checked of a framework that is neither under test nor the reference.
_FEW_STEPS = 3

Samples = dict[str, list[float]]


@dataclass(frozen=True)
class Run:
    """What the command line chose. `libraries` names the cases that are also built."""

    workers: Workers
    peers: tuple[str, ...]
    libraries: frozenset[str]
    rounds: int
    seconds: float


def first_call(workers: Workers, worker: Worker) -> tuple[float, results.Tensors]:
    file = workers.folder / "result"
    return worker.ask("first_call", file), results.take(file)


def measure(case: Case, run: Run) -> list[Figure]:
    variant, library = case.variant, case.name in run.libraries
    timed = ["kina", *["library"] * library, *[peer for peer in case.peers if peer in run.peers]]
    timed += [variant.label] if variant else []
    with ExitStack() as stack:
        workers, first_calls, peaks, errors = {}, {}, {}, []
        for name in dict.fromkeys([case.reference, case.memory_peer or case.reference, *timed]):
            own = _as_run_by(case, name)
            framework = "kina" if variant and name == variant.label else name
            worker = stack.enter_context(run.workers.start(framework, own))
            first_calls[name], result = first_call(run.workers, worker)
            if name == case.reference:
                expected = result
            elif framework == name or (variant and variant.same_result):
                errors.append(_error_figure(own, name, result, expected))
            if name in timed:
                workers[name] = worker
            else:
                peaks[name] = worker.ask("peak_bytes")
                worker.close()
        samples = _sample(workers, min(run.rounds, case.rounds or run.rounds), run.seconds)
        peaks |= {name: worker.ask("peak_bytes") for name, worker in workers.items()}
        return [
            *_time_figures(case, samples),
            *(_variant_figures(case, variant, samples, workers) if variant else ()),
            Figure(case.name, "kina, first call with compilation", first_calls["kina"], "s"),
            *(_memory_figures(case, peaks) if peaks["kina"] else ()),
            *_kina_figures(case, workers["kina"]),
            *(_library_figures(case, samples, workers["library"]) if library else ()),
            # A peer that is wrong makes its time meaningless.
            *(figure for figure in errors if figure.missed or figure.name.startswith("kina")),
        ]


def _as_run_by(case: Case, name: str) -> Case:
    if case.variant and name == case.variant.label:
        case = replace(case, kina_function=case.variant.function)
    if name.endswith("-bf16"):
        case = replace(case, bf16=True, tolerance=case.bf16_tolerance)
    if (steps := case.steps) and name not in ("kina", "library"):
        if name != case.reference:
            steps = replace(steps, checked=_FEW_STEPS)
        # A training loop in Python keeps its state, so one more step can be timed alone.
        case = replace(case, steps=replace(steps, short=0, long=1) if steps.train else steps)
    return case


def _sample(workers: dict[str, Worker], rounds: int, seconds: float) -> Samples:
    """Each worker's time in each round. A peer that is far behind another drops out early."""
    samples: Samples = {name: [] for name in workers}
    names = list(workers)
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            samples[name].append(workers[name].ask("time", seconds))
        best = min((statistics.median(samples[name]) for name in names if name in PEERS), default=0)
        names = [
            name for name in names if name not in PEERS or min(samples[name]) <= _FAR_BEHIND[turn > 0] * best
        ]
    return samples


def _time_figures(case: Case, samples: Samples) -> list[Figure]:
    times = {name: statistics.median(values) for name, values in samples.items()}
    figures = []
    for name, values in samples.items():
        spread = f"{len(values)} rounds from {show(min(values), 's')} to {show(max(values), 's')}"
        limit = case.seconds if name == "kina" else None
        figures.append(
            Figure(case.name, name, times[name], "s", limit, spread * (len(values) > 1), role="time")
        )
    if fastest := min((name for name in times if name in PEERS), key=times.__getitem__, default=None):
        ratio = times["kina"] / times[fastest]
        figures.append(Figure(case.name, f"kina over {fastest}", ratio, "", case.ratio, role="ratio"))
        if case.operations:
            rate = peak.rate()
            floor, note = case.operations / rate / times[fastest], f"{rate / 1e9:.0f} GFLOP/s"
            figures.append(
                Figure(case.name, "the same at the cores' peak rate", floor, note=note, role="floor")
            )
    return figures


def _variant_figures(
    case: Case, variant: Variant, samples: Samples, workers: dict[str, Worker]
) -> list[Figure]:
    label = variant.label
    ratio = statistics.median(samples["kina"]) / statistics.median(samples[label])
    figures = [Figure(case.name, f"kina over {label}", ratio, "", variant.ratio)]
    if variant.heap_ratio is not None:
        own, other = (workers[name].ask("about", "heap_bytes") / 1e6 for name in ("kina", label))
        figures.append(Figure(case.name, f"peak heap, {label}", other, "MB"))
        figures.append(Figure(case.name, "peak heap, kina", own, "MB", variant.heap_ratio * other))
    return figures


def _memory_figures(case: Case, peaks: dict[str, int]) -> list[Figure]:
    if case.memory_peer is not None:
        limits = {"kina": peaks[case.memory_peer] / 1e6}
    elif case.spare_megabytes is not None:
        weights = sum(value.stat().st_size for value in case.inputs() if isinstance(value, Path))
        limits = {"kina": weights / 1e6 + case.spare_megabytes}
    else:
        return []
    return [
        Figure(case.name, f"peak memory, {name}", peaks[name] / 1e6, "MB", limits.get(name)) for name in peaks
    ]


def _library_figures(case: Case, samples: Samples, library: Worker) -> list[Figure]:
    ratio = statistics.median(samples["library"]) / statistics.median(samples["kina"])
    return [
        Figure(case.name, "library over kina", ratio, "", LIBRARY_RATIO, role="library"),
        Figure(
            case.name,
            "kina build",
            library.ask("about", "build_seconds"),
            "s",
            case.build_seconds,
            role="library",
        ),
    ]


def _kina_figures(case: Case, kina: Worker) -> list[Figure]:
    figures = []
    if case.other_inputs is not None:
        count = kina.ask("about", "compilations_for_other_inputs")
        figures.append(Figure(case.name, "compilations for other sizes", count, "", 0))
    if case.heap_megabytes is not None:
        heap = kina.ask("about", "heap_bytes") / 1e6
        figures.append(Figure(case.name, "peak heap above the inputs", heap, "MB", case.heap_megabytes))
    if case.kernels is not None:
        figures.append(Figure(case.name, "kernels", kina.ask("about", "kernel_count"), "", case.kernels))
    return figures


def _error_figure(case: Case, name: str, actual: results.Tensors, expected: results.Tensors) -> Figure:
    note = f"relative, the worst of {len(expected)} tensors" if len(expected) > 1 else ""
    if case.steps:
        curve = expected[""][: case.steps.checked]
        expected = {"": curve}
        note = (
            f"the loss goes from {curve[0]:.3f} to {curve[-1]:.3f}"
            if case.steps.train
            else f"{len(curve)} tokens"
        )
    error = results.error(actual, expected)
    return Figure(
        case.name, f"{name}'s error against {case.reference}", error, "", case.tolerance, note, role="error"
    )
