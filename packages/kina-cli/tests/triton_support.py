"""The programs of the GPU tests. `KINA_RANDOM_SEEDS=1000:1200` tries other random ones."""

import os
from dataclasses import replace
from pathlib import Path

import random_programs

PROGRAMS = Path(__file__).parent / "gpu_programs.kina"
SEEDS = range(*map(int, os.environ.get("KINA_RANDOM_SEEDS", "4:12").split(":")))


def small_program(seed):
    """Without its runs at large sizes, which would take Triton's interpreter minutes."""
    program = random_programs.generate(seed)
    runs = [run for run in program.runs if max(run.dimensions.values()) <= 33]
    assert runs
    return replace(program, runs=runs)
