"""The cases in Kina, and what only Kina is asked about."""

import os
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import kina
import kina_types
from kina.pipeline import Job
from kina.program import accept
from kina_ad import Specialisation

from .cases import GPT2_SOURCE, Case

_load = cache(kina.load)
_read = cache(kina.read)


def prepare(case: Case) -> Callable[[], Any]:
    return bind(_load(case.source), case, case.inputs())


def bind(module: object, case: Case, inputs: list[Any]) -> Callable[[], Any]:
    function = getattr(module, case.kina_function or case.function)
    arguments = [_read(value) if isinstance(value, Path) else value for value in inputs]
    return partial(function, *arguments, **dict(case.dimensions))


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


def check_seconds() -> float:
    """The time of the first check in a process: imports are done, but nothing is cached."""
    text = GPT2_SOURCE.read_text()
    start = time.perf_counter()
    checked = kina_types.check(text)
    seconds = time.perf_counter() - start
    if checked.diagnostics:
        raise RuntimeError(f"{GPT2_SOURCE} does not check: {checked.diagnostics[0].message}")
    return seconds
