"""What the end-to-end tests share."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import kina
from kina import backends

ROOT = Path(__file__).parents[3]
SHAPES = Path(__file__).parent / "shapes.kina"

# Users run the linalg level only through `kina build -O0`.
backends.BACKENDS["linalg"] = backends.LINALG
THROUGH_MLIR = [pytest.param(name, marks=pytest.mark.toolchain) for name in ("mlir", "linalg")]
EVERY_BACKEND = ["jit", "interpreter", *THROUGH_MLIR]

every_backend = pytest.mark.parametrize("backend", EVERY_BACKEND)
both_backends = pytest.mark.parametrize("backend", ["jit", "interpreter"])
loads = cache(kina.loads)
load = cache(kina.load)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=False)
    assert np.shape(actual) == np.shape(expected)


def python(*words, **options):
    """Starts another Python that can import what this one can."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **options.pop("env", {})}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, words)], env=environment, **pipes, **options)
