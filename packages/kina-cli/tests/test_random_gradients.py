"""The derivatives of random programs, against JAX and finite differences.

`KINA_RANDOM_SEEDS=1000:1500` runs other seeds, and all of them on every back end.
"""

import os
import re

import numpy as np
import pytest
import random_programs
from cli_support import THROUGH_MLIR
from derivative_oracle import check
from derivative_oracle.generator import generate

import kina

CHOSEN = os.environ.get("KINA_RANDOM_SEEDS")
SEEDS = range(*map(int, (CHOSEN or "0:8").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_derivatives(seed):
    check(generate(seed))


@pytest.mark.parametrize("seed", SEEDS if CHOSEN else SEEDS[:2])
def test_compiled_derivatives(seed):
    check(generate(seed), "jit", entries=("first",))


@pytest.mark.parametrize("backend", THROUGH_MLIR)
@pytest.mark.parametrize("seed", SEEDS if CHOSEN else SEEDS[2:3])
def test_derivatives_through_mlir(seed, backend):
    check(generate(seed), backend, entries=("first",))


def with_both_modes(program):
    """The program with a function `both`, for one derivative by jvp and by grad, if it has any."""

    def body(floats):
        products = " + ".join(f"sum(f64(g.{i} * d.{i}))" for i in range(len(floats)))
        return f"let (d, g) = (cos(3.3 * point + 1), grad(loss)(point)); (jvp(loss, point, d).1, {products})"

    return program.with_function("both", "sum(sin(f64({})))", body)


def test_both_modes_agree_at_kinks_and_at_every_size():
    """These programs also have ties, empty tensors, mixed types, structs and recursion."""
    compared = 0
    for seed in SEEDS if CHOSEN else range(25):
        program = random_programs.generate(seed)
        if source := with_both_modes(program):
            both = kina.loads(source, backend="verified").both
            for run in program.runs[:4]:
                forward, reverse = both(**run.inputs, **run.dimensions)
                if np.isfinite(forward) and all(np.isfinite(x).all() for x in run.inputs.values()):
                    tolerance = 0.1 if "f16" in source else 5e-3
                    assert reverse == pytest.approx(forward, rel=tolerance, abs=tolerance), source
                    compared += forward != 0
    assert compared


@pytest.mark.parametrize(
    "pattern",
    [r"if ", r"for \w+ in 0", r"while ", r"vmap", r"checkpoint", r"\] \+?= ", r"\[rows\]", r"\n  +for "],
)
def test_the_programs_have_variety(pattern):
    assert any(re.search(pattern, generate(seed)) for seed in range(8))
