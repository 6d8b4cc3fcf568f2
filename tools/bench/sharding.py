"""Measures sharded programs: GPT-2 on two ranks, data-parallel speed-up, and the time to plan."""

import json
import os
import statistics
import subprocess
import sys
import time
from typing import Any

from . import inputs
from .cases import EXAMPLES, ROOT
from .comparison import Run
from .figures import Figure, show
from .workers import WorkerError

GPT2_NAME = "gpt2-2-ranks"
SPEED_NAME = "data-parallel"
PLAN_NAME = "plan-96-layers"

_TOKENS, _TOLERANCE, _MOST_HELD = 128, 5e-3, 0.6
_TRAINED = {"steps": 3, "batch": 32, "context": 128, "width": 384, "heads": 6, "layers": 4}
_SPEED_UP = 1.7
_PLANNED = "V=50304 S=2048 D=12288 H=96 E=128 F=49152 L=96 K=1 B=1024 M=data:128,model:8"
_PLAN_SECONDS = 10.0


def measure_gpt2(run: Run) -> list[Figure]:
    checkpoint, tokens = inputs.text(inputs.GPT2, _TOKENS)
    figures = []
    for rank in sorted(
        _job("gpt2", str(checkpoint), tokens.tolist(), inputs.GPT2_HEADS), key=lambda x: x["rank"]
    ):
        held, blocks, name = rank["held"], rank["blocks"], f"rank {rank['rank']}"
        note = f"{show(held / 1e6)} of {show(blocks / 1e6)} MB"
        figures += [
            Figure(GPT2_NAME, f"{name}: share of the blocks' weights", held / blocks, "", _MOST_HELD, note),
            Figure(
                GPT2_NAME, f"{name}: error against one device", rank["error"], "", _TOLERANCE, role="error"
            ),
        ]
    return figures


def measure_speed(run: Run) -> list[Figure]:
    rounds = [[_job("train", ranks, _TRAINED)[0] for ranks in (1, 2)] for _ in range(run.rounds)]
    one, two = (statistics.median(each["seconds"] for each in column) for column in zip(*rounds, strict=True))
    error = max(
        abs(a - b) for first, second in rounds for a, b in zip(first["losses"], second["losses"], strict=True)
    )
    return [
        Figure(SPEED_NAME, "a step on 1 rank", one / _TRAINED["steps"], "s"),
        Figure(SPEED_NAME, "a step on 2 ranks", two / _TRAINED["steps"], "s"),
        Figure(SPEED_NAME, "speed-up", one / two, "", _SPEED_UP, at_least=True),
        Figure(SPEED_NAME, "error of the losses", error, "", _TOLERANCE, role="error"),
    ]


def measure_plan(run: Run) -> list[Figure]:
    samples = []
    for _ in range(min(run.rounds, 3)):
        start = time.perf_counter()
        plan = python(
            "kina", "plan", str(EXAMPLES / "parallel.kina"), "two_axes", *_PLANNED.split(), "--json"
        )
        samples.append(time.perf_counter() - start)
    note = f"{len(json.loads(plan)['collectives'])} collectives"
    return [
        Figure(PLAN_NAME, "kina plan, for 1024 devices", statistics.median(samples), "s", _PLAN_SECONDS, note)
    ]


def _job(*arguments: object) -> list[Any]:
    """What each rank reports."""
    threads = {"KINA_NUM_THREADS": "1"} if arguments[0] == "train" else {}
    return list(
        map(json.loads, python(f"{__package__}.ranks", json.dumps(arguments), **threads).splitlines())
    )


def python(module: str, *words: str, **variables: str) -> str:
    command, environment = [sys.executable, "-m", module, *words], os.environ | variables
    process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    if process.returncode:
        raise WorkerError(f"kina failed:\n{process.stderr}")
    return process.stdout
