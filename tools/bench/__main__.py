"""Runs the cases, checks the results, and prints each figure beside its target."""

import argparse
import signal
import sys
import time
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from . import attention_memory, comparison, decoding, editing, machine, scaling, sharding, startup, verifying
from .cases import DECODING, GRADIENTS, KERNELS, MODELS, PEERS, ROUTING, SPARSE, SUITE, TRIVIAL_CALL
from .comparison import Run
from .figures import Figure
from .reports import Report
from .workers import WorkerError, Workers, framework_of

_MEASURES: dict[str, Callable[[Run], list[Figure]]] = {
    **{case.name: partial(comparison.measure, case) for case in (*SUITE, TRIVIAL_CALL, *MODELS)},
    **{case.name: partial(decoding.measure, case) for case in DECODING},
    attention_memory.NAME: attention_memory.measure,
    startup.COMMAND_NAME: startup.measure_command,
    startup.CHECK_NAME: startup.measure_check,
    startup.NAME: startup.measure,
    editing.NAME: editing.measure,
    scaling.NAME: scaling.measure,
    verifying.NAME: verifying.measure,
    sharding.GPT2_NAME: sharding.measure_gpt2,
    sharding.SPEED_NAME: sharding.measure_speed,
    sharding.PLAN_NAME: sharding.measure_plan,
    **{case.name: partial(comparison.measure, case) for case in (*GRADIENTS, *ROUTING, *SPARSE, *KERNELS)},
}
_GROUPS = {
    "suite": SUITE,
    "models": MODELS,
    "decoding": DECODING,
    "gradients": GRADIENTS,
    "routing": ROUTING,
    "sparse": SPARSE,
    "kernels": KERNELS,
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__)
    names = ", ".join([*_GROUPS, *_MEASURES])
    parser.add_argument("cases", nargs="*", help=f"groups, names or patterns (default: all): {names}")
    parser.add_argument("--peers", default=",".join(PEERS), help="comma-separated (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=5, help="the most for a case (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=0.2, help="length of a round (default: %(default)s)")
    parser.add_argument("--avx2", action="store_true", help="restrict Kina and the peers to AVX2")
    parser.add_argument(
        "--library",
        nargs="?",
        const="suite,trivial-call,gpt2-128",
        default="",
        metavar="CASES",
        help="also time what `kina build` makes of these, comma-separated (if none is named: %(const)s)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures here after each case")
    return parser


def _select(parser: argparse.ArgumentParser, patterns: list[str]) -> list[str]:
    chosen: list[str] = []
    for pattern in filter(None, patterns):
        names = [case.name for case in _GROUPS.get(pattern, ())]
        names += [name for name in _MEASURES if fnmatch(name, pattern)]
        if not names:
            parser.error(f"no case matches {pattern}; there are {', '.join([*_GROUPS, *_MEASURES])}")
        chosen += names
    return list(dict.fromkeys(chosen))


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    names = _select(parser, options.cases or ["*"])
    libraries = frozenset(_select(parser, options.library.split(",")))
    peers = [peer for peer in options.peers.split(",") if peer]
    if options.avx2:
        peers = [peer for peer in peers if peer != machine.UNRESTRICTED_PEER]
    for peer in peers:
        if peer not in PEERS:
            parser.error(f"{peer} is not a peer; the peers are {', '.join(PEERS)}")
        if find_spec(framework_of(peer)) is None:
            parser.error(f"{peer} is not installed; run `pip install -r tools/bench/requirements.txt`")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"--json needs a file in a folder that exists, which {options.json} is not")

    machine.set_environment(options.avx2)
    run = Run(Workers(), tuple(peers), libraries, options.rounds, options.seconds)
    return _measure(names, run, Report(machine.description(), options.avx2), options.json)


def _measure(names: list[str], run: Run, report: Report, file: Path | None) -> int:
    print(report.title)
    failed = False
    for name in names:
        print(f"\n{name}", flush=True)
        start = time.perf_counter()
        try:
            with run.workers.emptied():
                figures = _MEASURES[name](run)
        except WorkerError as error:
            print(error, file=sys.stderr)
            failed = True
            continue
        print(*figures, f"  (measured in {time.perf_counter() - start:.0f} s)", sep="\n")
        report = report.updated(figures)
        if file:
            report.write(file)
    if report.summary:
        print("\nsuite", *report.summary, sep="\n")
    return int(failed or any(figure.missed for figure in (*report.figures, *report.summary)))


if __name__ == "__main__":
    # A stopped worker cannot notice that the driver is gone, so the driver must unwind and end it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
