"""Measures how causal attention's peak heap grows with the length, forward and backward."""

from functools import partial

from . import inputs, results
from .cases import Case
from .comparison import Run, first_call
from .figures import Figure

NAME = "attention-memory"

_HEADS, _WIDTH = 2, 64
_LENGTHS = (1024, 4096, 16384)
_PASSES = {"forward": "causal_attention", "backward": "attention_gradient"}
# Four times the length takes four times the heap if its growth is linear, and sixteen times if quadratic.
_GROWTH = 4.4
_TOLERANCE = 1e-4


def measure(run: Run) -> list[Figure]:
    figures = []
    for label, function in _PASSES.items():
        peaks, errors = zip(*(_peak_and_error(function, length, run) for length in _LENGTHS), strict=True)
        for length, peak in zip(_LENGTHS, peaks, strict=True):
            figures.append(Figure(NAME, f"{label}, peak heap at S = {length}", peak / 1e6, "MB"))
        growth = f"{label}, S = {_LENGTHS[-1]} over {_LENGTHS[-2]}"
        figures.append(Figure(NAME, growth, peaks[-1] / peaks[-2], "", _GROWTH))
        for length, error in zip(_LENGTHS, errors, strict=True):
            name = f"{label}, error against torch at S = {length}"
            figures.append(Figure(NAME, name, error, "", _TOLERANCE, role="error"))
    return figures


def _peak_and_error(function: str, length: int, run: Run) -> tuple[int, float]:
    case = Case(NAME, function, partial(inputs.heads, _HEADS, length, _WIDTH), _TOLERANCE)
    with run.workers.start("torch", case) as torch, run.workers.start("kina", case) as kina:
        actual, expected = (first_call(run.workers, worker)[1] for worker in (kina, torch))
        return kina.ask("about", "heap_bytes"), results.error(actual, expected)
