import itertools
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from hw_support import DTYPES, HOST, compiled
from scipy import special

from kina_hw.numerics import arithmetic
from kina_types.core.ops import Elementwise

# The most that each may be off, in units in the last place. docs/performance.md states the same.
FUNCTIONS = {
    "exp": (np.exp, 1.0),
    "expm1": (np.expm1, 2.0),
    "log": (np.log, 1.0),
    "log1p": (np.log1p, 1.5),
    "tanh": (np.tanh, 5.5),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 1.5),
    "sqrt": (np.sqrt, 0.501),
    "erf": (special.erf, 1.5),
    "sin": (np.sin, 1.0),
    "cos": (np.cos, 1.0),
}
NUMBERS = [name for name in DTYPES if name != "bool"]


def awkward(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if "f" not in dtype:
        info = np.iinfo(DTYPES[dtype])
        return np.array([0, 1, -1, 2, -2, 3, 7, -7, 100, info.min, info.max]).astype(DTYPES[dtype])
    values = [0.0, -0.0, 1.0, -1.0, 0.1, 2.5, -2.5, 3.0, 255.9, -129.0, 65519.0, 2.0**31, -(2.0**63), 1e-40]
    with np.errstate(over="ignore"):
        return np.array([*values, np.inf, -np.inf, np.nan]).astype(DTYPES[dtype])


def test_every_elementwise_function_has_vector_code():
    assert {*arithmetic.FUNCTIONS, "cast"} == set(get_args(Elementwise))


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_in_ulps(name, dtype):
    reference, bound = FUNCTIONS[name]
    random, kind = np.random.default_rng(0), DTYPES[dtype]
    top = np.log(np.finfo(kind).max)
    any_bits = random.integers(0, 256, 400_000 * kind().itemsize, np.uint8).view(kind)
    ranges = [random.uniform(-limit, limit, 200_000).astype(kind) for limit in (1, 5, top * 1.2)]
    x = np.concatenate([any_bits, *ranges, awkward(dtype)])
    (got,) = compiled(f"fn f[N](x: {dtype}[N]) {{ {name}(x) }}")(x)
    with np.errstate(all="ignore"):
        exact = reference(x.astype(np.float64 if name == "erf" else np.longdouble))
        rounded = exact.astype(kind)
        ordinary = np.isfinite(rounded)
        errors = np.abs(got - exact)[ordinary] / np.spacing(np.abs(rounded[ordinary]))
    # Where the reference is no more precise than the result, it has an error of its own.
    assert errors.max() <= bound + (2 if exact.dtype.itemsize == x.itemsize else 0)
    np.testing.assert_array_equal(got[~ordinary], rounded[~ordinary])
    np.testing.assert_array_equal(np.signbit(got[ordinary]), np.signbit(rounded[ordinary]))


def test_error_of_powers_in_ulps():
    random = np.random.default_rng(0)
    bits = [random.integers(0, 256, 800_000, np.uint8).view("f") for _ in "xy"]
    x = np.concatenate([bits[0], bits[0], random.uniform(-1, 3, 600_000).astype("f")])
    y = np.concatenate([bits[1], random.uniform(-2, 2, 200_000), random.normal(0, 30, 600_000)], dtype="f")
    y[-1000:] = np.round(y[-1000:])
    (got,) = compiled("fn f[N](x: f32[N], y: f32[N]) { x ** y }")(x, y)
    with np.errstate(all="ignore"):
        exact = x.astype("d") ** y.astype("d")
        rounded = exact.astype("f")
        ordinary = np.isfinite(rounded)
        assert (np.abs(got - exact)[ordinary] / np.spacing(np.abs(rounded[ordinary]))).max() <= 1
    np.testing.assert_array_equal(got[~ordinary], rounded[~ordinary])
    np.testing.assert_array_equal(np.signbit(got[ordinary]), np.signbit(rounded[ordinary]))


def test_exp_gives_the_same_bits_with_and_without_an_instruction_to_scale():
    source, random = "fn f[N](x: f32[N]) { exp(x) }", np.random.default_rng(0)
    x = np.concatenate([random.uniform(-110, 95, 100_001).astype("f"), awkward("f32")])
    plain = replace(HOST, features=tuple(name for name in HOST.features if name != "avx512f"))
    assert ("scale" in str(compiled(source).program)) == (plain != HOST)
    assert "scale" not in str(compiled(source, plain).program)
    np.testing.assert_array_equal(compiled(source)(x), compiled(source, plain)(x))


@pytest.mark.parametrize("dtype", NUMBERS)
def test_binary_operations_on_awkward_values(dtype):
    source = f"""fn f[N](a: {dtype}[N], b: {dtype}[N]) {{
      (a + b, a - b, a * b, a // b, a % b, maximum(a, b), minimum(a, b), a < b, a >= b, a != b, abs(a))
    }}"""
    a, b = (np.array(side) for side in zip(*itertools.product(awkward(dtype), repeat=2), strict=True))
    compiled(source).agrees(a, b)
    powers = compiled(f"fn f[N](a: {dtype}[N], b: {dtype}[N]) {{ (a ** b, a ** 3, a ** 0) }}")
    powers.agrees(a, b, tolerance={"f16": 1e-3, "bf16": 1e-2}.get(dtype, 1e-6))


@pytest.mark.parametrize("dtype", DTYPES)
def test_casts(dtype):
    casts = ", ".join(f"{other}(x)" for other in DTYPES)
    compiled(f"fn f[N](x: {dtype}[N]) {{ ({casts}) }}").agrees(awkward(dtype))


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
def test_literals_round_as_casts_do(dtype):
    literals = "0.1, -2.7, 1.00390625, 1.01171875, 6e-8, inf"
    source = f"fn f(x: {dtype}) {{ let t: {dtype}[6] = tensor([{literals}]); (t, x + 0.1) }}"
    compiled(source).agrees(np.zeros((), DTYPES[dtype]))


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_division_by_a_scalar_is_exact(dtype):
    divide, kind = compiled(f"fn f[N](x: {dtype}[N], d: {dtype}) {{ x / d }}"), DTYPES[dtype]
    x = np.frombuffer(np.random.default_rng(0).bytes(8000), kind)
    x, limits = np.concatenate([x, np.array([0, -0.0, np.inf, -np.inf], kind)]), np.finfo(kind)
    for divisor in [
        8,
        -0.25,
        3,
        0,
        -0.0,
        np.inf,
        np.nan,
        limits.tiny,
        limits.tiny / 4,
        2.0 ** (limits.maxexp - 1),
    ]:
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(divide(x, np.array(divisor, kind))[0], x / kind(divisor))
