"""Measures the time to start the command, to check GPT-2, and from its source to a first result."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from . import inputs, results
from .cases import GPT2_SOURCE, MODELS, ROOT
from .comparison import Run
from .figures import Figure
from .first_result import deepened
from .with_numpy import gpt2, parameters
from .workers import WorkerError

COMMAND_NAME = "command-startup"
CHECK_NAME = "gpt2-check"
NAME = "gpt2-startup"

_HELP_SECONDS, _SMALL_CHECK_SECONDS = 0.2, 0.4
_CHECK_SECONDS = 0.2
_COLD_SECONDS = 2.0
_CACHED_SECONDS = 0.6
_LAYERS, _MANY_LAYERS, _MANY_LAYERS_RATIO = 12, 48, 1.5
_TOKENS = 8
_ROUNDS = 3
_TOLERANCE = 5e-3


def measure_command(run: Run) -> list[Figure]:
    file = run.workers.folder / "small.kina"
    file.write_text("import std.nn { relu }\nfn f[B, I, O](x: f32[B, I], w: f32[I, O]) { relu(x @ w) }\n")
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

    def seconds(*words: str) -> float:
        start = time.perf_counter()
        command = [sys.executable, "-m", "kina", *words]
        process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if process.returncode:
            raise WorkerError(f"kina failed:\n{process.stderr}")
        return time.perf_counter() - start

    def figure(label: str, target: float, *words: str) -> Figure:
        seconds(*words)  # This leaves Python's bytecode in its cache.
        return Figure(
            COMMAND_NAME, label, statistics.median(seconds(*words) for _ in range(run.rounds)), "s", target
        )

    return [
        figure("kina --help", _HELP_SECONDS, "--help"),
        figure("kina check of a small file", _SMALL_CHECK_SECONDS, "check", str(file)),
    ]


def measure_check(run: Run) -> list[Figure]:
    samples = []
    for _ in range(run.rounds):
        with run.workers.start("kina", next(case for case in MODELS if case.source == GPT2_SOURCE)) as worker:
            samples.append(worker.ask("about", "check_seconds"))
    return [Figure(CHECK_NAME, "first check in a process", statistics.median(samples), "s", _CHECK_SECONDS)]


def measure(run: Run) -> list[Figure]:
    checkpoint, tokens = inputs.text(inputs.GPT2, _TOKENS)
    outputs: list[tuple[int, Any]] = []

    def start(layers: int, cache: str) -> float:
        seconds, logits = _first_result(checkpoint, tokens, layers, run.workers.folder / cache)
        outputs.append((layers, logits))
        return seconds

    start(_LAYERS, "kept")  # This leaves Python's bytecode, and the object code, in their caches.
    rounds = [
        (start(_LAYERS, f"empty-{turn}"), start(_LAYERS, "kept"), start(_MANY_LAYERS, f"deep-{turn}"))
        for turn in range(min(run.rounds, _ROUNDS))
    ]
    cold, cached, deep = map(statistics.median, zip(*rounds, strict=True))
    weights = parameters(checkpoint)
    expected = {layers: gpt2(deepened(weights, layers), tokens) for layers in (_LAYERS, _MANY_LAYERS)}
    error = float(np.max([results.error({"": logits}, {"": expected[layers]}) for layers, logits in outputs]))
    return [
        Figure(NAME, "cold", cold, "s", _COLD_SECONDS),
        Figure(NAME, "from the cache", cached, "s", _CACHED_SECONDS),
        Figure(NAME, f"cold, {_MANY_LAYERS} layers", deep, "s"),
        Figure(NAME, f"{_MANY_LAYERS} layers over {_LAYERS}", deep / cold, "", _MANY_LAYERS_RATIO),
        Figure(NAME, "kina's error against numpy", error, "", _TOLERANCE, role="error"),
    ]


def _first_result(checkpoint: Path, tokens: Any, layers: int, cache: Path) -> tuple[float, Any]:
    output = cache.with_suffix(".npy")
    arguments = [GPT2_SOURCE, checkpoint, layers, inputs.GPT2_HEADS, output, *tokens]
    command = [sys.executable, "-m", f"{__package__}.first_result", *map(str, arguments)]
    environment = os.environ | {"KINA_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": ""}
    start = time.clock_gettime(time.CLOCK_MONOTONIC)
    process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    if process.returncode:
        raise WorkerError(f"kina failed:\n{process.stderr}")
    return float(process.stdout) - start, np.load(output)
