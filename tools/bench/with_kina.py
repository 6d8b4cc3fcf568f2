"""The cases in Kina, and what only Kina is asked about."""

import os
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import kina
import kina_runtime
import kina_types
from kina.pipeline import Job
from kina.program import accept
from kina_ad import Specialisation

from .cases import Case
from .inputs import GPT2_RATE

_load = cache(kina.load)
_read = cache(kina.read)


def prepare(case: Case) -> Callable[..., Any]:
    return bind(_load(case.source), case, case.inputs())


def bind(module: Any, case: Case, inputs: list[Any]) -> Callable[..., Any]:
    function = partial(getattr(module, case.kina_function or case.function), **dict(case.dimensions))
    arguments = [_read(value) if isinstance(value, Path) else value for value in inputs]
    if not case.steps:
        return partial(function, *arguments)
    if not case.steps.train:
        return lambda steps: function(*arguments, N=steps)
    weights, texts = arguments
    if case.kina_function == "step":
        return _stepping(function, weights, module.start(weights), texts)
    return lambda steps: function(weights, texts[:steps], GPT2_RATE)[1]


def _stepping(function: Callable[..., Any], p: Any, state: Any, texts: Any) -> Callable[[int], Any]:
    """The training loop in Python, where the old parameters and state outlive each call."""

    def step(text: Any) -> Any:
        nonlocal p, state
        p, state, loss = function(p, state, text, GPT2_RATE)
        return loss

    return lambda steps: [step(text) for text in texts[:steps]]


def heap_bytes(_: Case) -> int:
    return kina_runtime.memory().peak


def kernel_count(case: Case) -> int:
    program = accept(kina_types.check_file(case.source))
    job = Job(program, case.kina_function or case.function, Specialisation())
    return int(job.after("lower").kernel_count)


def compilations_for_other_inputs(case: Case) -> int:
    """Every compilation leaves an entry in the cache, which the driver starts empty."""
    assert case.other_inputs is not None
    directory = Path(os.environ["KINA_CACHE_DIR"])
    before = set(directory.rglob("*"))
    if not before:
        raise RuntimeError(f"the first compilation left nothing in {directory}, so none can be counted")
    bind(_load(case.source), case, case.other_inputs())()
    return sum(path.is_file() for path in set(directory.rglob("*")) - before)


def check_seconds(case: Case) -> float:
    """The time of the first check in a process: imports are done, but nothing is cached."""
    text = case.source.read_text()
    start = time.perf_counter()
    checked = kina_types.check(text)
    seconds = time.perf_counter() - start
    if checked.diagnostics:
        raise RuntimeError(f"{case.source} does not check: {checked.diagnostics[0].message}")
    return seconds
