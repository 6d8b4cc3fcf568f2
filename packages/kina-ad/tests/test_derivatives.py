"""Derivatives against finite differences in f64, to second order, in every pairing of the two modes."""

import numpy as np
import pytest
from ad_support import Program
from derivative_programs import PRELUDE, PROGRAMS

# One program gives the value, both first derivatives and all four second ones.
DRIVER = """
fn pushed[N](x: f64[N], v: f64[N]) -> f64 { let (_, d) = jvp(f, x, v); d }
fn main[N](x: f64[N], v: f64[N], u: f64[N]) {
  let (y, g) = value_and_grad(f)(x)
  let (_, forward_reverse) = jvp(fn(a) { grad(f)(a) }, x, v)
  let reverse_reverse = grad(fn(a) { sum(grad(f)(a) * v) })(x)
  let (d, forward_forward) = jvp(fn(a) { pushed(a, v) }, x, u)
  (y, g, d, forward_reverse, reverse_reverse, grad(pushed)(x, v), forward_forward)
}
"""
STEP = 1e-6


@pytest.mark.parametrize("name", PROGRAMS)
def test_against_finite_differences(name):
    program = Program(f"{PRELUDE}fn f[N](x: f64[N]) -> f64 {{\n{PROGRAMS[name]}\n}}{DRIVER}")
    random = np.random.default_rng(0)
    for size in (0, 1, 4):
        x, (v, u) = random.uniform(0.3, 1.7, size), random.normal(size=(2, size))
        _, gradient, tangent, *products, curvature = program(x, v, u)
        above, below = program(x + STEP * v, v, u), program(x - STEP * v, v, u)
        slope, product = ((np.array(above[n]) - below[n]) / (2 * STEP) for n in (0, 1))
        np.testing.assert_allclose([tangent, v @ gradient], slope, rtol=1e-5, atol=1e-6)
        for each in products:
            np.testing.assert_allclose(each, product, rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(curvature, u @ product, rtol=1e-5, atol=1e-6)
