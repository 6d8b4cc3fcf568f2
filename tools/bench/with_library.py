"""The cases as shared libraries from `kina build`, called through `kina_runtime.load`."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import kina_runtime

from .cases import Case
from .with_kina import bind


@cache
def _build(case: Case) -> tuple[Path, float]:
    library = Path(os.environ["KINA_CACHE_DIR"]).with_name("bench.so")
    words = [case.kina_function or case.function, *case.choices]
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "kina", "build", case.source, *words, "-o", library], check=True)
    return library, time.perf_counter() - start


def prepare(case: Case) -> Callable[..., Any]:
    return bind(kina_runtime.load(_build(case)[0]), case, case.inputs())


def build_seconds(case: Case) -> float:
    """The whole command, with nothing cached."""
    return _build(case)[1]
