"""Checks Kina's results on a GPU, and times it beside PyTorch: `python -m tools.bench.gpu`.

The status is 1 if a result is wrong, 2 if there is no GPU to use, and 3 if only a time misses its target.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kina.backends import Triton
    from kina_runtime.gpu.cuda import CudaDevice

    from .gpu_cases import Case

_WARM_UPS, _ROUNDS, _CALLS = 10, 9, 20


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.gpu", description=__doc__)
    parser.add_argument(
        "--rehearse", action="store_true", help="with no GPU: tiny sizes under Triton's interpreter, no times"
    )
    rehearse = parser.parse_args(arguments).rehearse
    os.environ["TRITON_INTERPRET"] = str(int(rehearse))
    from kina import CompileError, RunError
    from kina.backends import Triton
    from kina.checking import check_file
    from kina.cuda import gpus_of
    from kina.pipeline import Job
    from kina.program import accept
    from kina_ad import Specialisation

    try:
        backend = import_module(".gpu_rehearsal", __package__).BACKEND if rehearse else Triton()
        program = accept(check_file(Path(__file__).with_suffix(".kina")))
        gpus = gpus_of(backend, Job(program, "matmul", Specialisation()))
        assert gpus is not None
    except (CompileError, ModuleNotFoundError) as error:
        print(error, file=sys.stderr)
        return 2
    import torch
    import triton

    from .gpu_cases import cases

    # Kina never rounds the operands of an f32 product to TF32, so neither may its peer.
    torch.set_float32_matmul_precision("highest")
    torch.set_grad_enabled(False)
    device = gpus.device(gpus.default_place())
    print(f"{device.name()}; PyTorch {torch.__version__}, Triton {triton.__version__}")
    statuses = set()
    for case in cases(device.place, rehearse):
        try:
            status, outcome = _run(case, backend, device, rehearse)
        except (CompileError, RunError) as error:
            status, outcome = 1, f"FAILED\n{error}"
        print(f"{case.title}: {outcome}", flush=True)
        statuses.add(status)
    return min(statuses - {0}, default=0)


def _run(case: Case, backend: Triton, device: CudaDevice, rehearse: bool) -> tuple[int, str]:
    from kina.checking import check_file
    from kina.entry import entry_for
    from kina.program import accept

    entry = entry_for(accept(check_file(case.file)), case.function, backend)
    ours, theirs = partial(entry, *case.arguments, **case.keywords), partial(case.peer, *case.arguments)
    expected = case.peer(*map(_widened, case.arguments))
    # The first call tunes and the second does not, and both must be right.
    error = max(_error(ours(), expected) for _ in range(2))
    if error > case.tolerance:
        return 1, f"WRONG, with an error of {error:.1e} where {case.tolerance:.0e} is allowed"
    mine, peer = _times(device, [ours, theirs], *((1, 1, 1) if rehearse else (_WARM_UPS, _ROUNDS, _CALLS)))
    correct = f"correct (error {error:.1e})"
    if rehearse:
        return 0, correct
    is_met = mine / peer <= case.most
    times = f"Kina {mine:.3f} ms, PyTorch {peer:.3f} ms, ratio {mine / peer:.2f}"
    return (
        0 if is_met else 3,
        f"{correct}; {times}; the target of {case.most} is {'met' if is_met else 'MISSED'}",
    )


def _widened(value: Any) -> Any:
    """The reference is computed in f32."""
    return value.float() if not isinstance(value, dict) and value.is_floating_point() else value


def _error(found: Any, expected: Any) -> float:
    if found.shape != expected.shape or found.device != expected.device or not found.isfinite().all():
        return float("inf")
    return float((found.float() - expected).abs().max() / expected.abs().max())


def _times(
    device: CudaDevice, functions: Sequence[Callable[[], object]], warm_ups: int, rounds: int, calls: int
) -> list[float]:
    """Milliseconds a call, as the median of rounds that take the functions in turn.

    A round has its calls back to back between two events, so the host's time counts if the GPU waits for it.
    """
    found: list[list[float]] = [[] for _ in functions]
    for function in functions:
        for _ in range(warm_ups):
            function()
    for _ in range(rounds):
        for function, times in zip(functions, found, strict=True):
            device.mark().synchronize()
            start = device.mark()
            for _ in range(calls):
                function()
            end = device.mark()
            end.synchronize()
            times.append(start.elapsed_time(end) / calls)
    return list(map(statistics.median, found))


if __name__ == "__main__":
    sys.exit(main())
