"""exp, log, tanh, erf, sin and their relatives as vector code.

`docs/performance.md` has their errors.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kina_hw.tile import ir
from kina_hw.tile.builder import Variable
from kina_hw.tile.ir import Scalar, Type
from kina_hw.tile.term import Term, Value, align


@dataclass(frozen=True, slots=True)
class _Format:
    """`ln2` is split so that the first part is exact in the format.

    Term counts leave under a fifth of an ulp.
    """

    integer: Scalar
    fraction_bits: int
    bias: int
    ln2: tuple[float, float]
    exp_terms: int
    log_terms: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number, and leaves its biased exponent in the low bits."""
        return 1.5 * 2.0**self.fraction_bits + self.bias


_FORMATS = {
    Scalar.F32: _Format(Scalar.I32, 23, 127, (0.693359375, math.log(2) - 0.693359375), 7, 4),
    Scalar.F64: _Format(Scalar.I64, 52, 1023, (math.log(2), 2.3190468138462996e-17), 13, 10),
}

# Minimax fits for f32, lowest degree first: erf(x) / x - 1 in x * x below the split; log2(erfc(x)) from the
# split to 4, weighted by erfc(x); and (2 ** r - 1) / r for r within 1/2 of 0.
_ERF_SPLIT = 0.92
_ERF_SMALL = (0.128379151, -0.376124978, 0.112818457, -0.0267677195, 0.00499483058, -0.000599940657)
_ERF_LARGE = (
    -0.00130082795,
    -1.62256706,
    -0.926711559,
    -0.14328824,
    0.0288276896,
    -0.003577339,
    0.000200674534,
)
_EXP2 = (0.693147004, 0.240222424, 0.0555073358, 0.00967151299, 0.00132647273)

# tanh(x) / x as a minimax ratio of polynomials in x * x. At the limit it gives exactly 1.
_TANH_LIMIT = 9.0
_TANH_ABOVE = (1.0, 0.133839801, 0.00349899638, 2.06612676e-05, 1.34198279e-08)
_TANH_BELOW = (1.0, 0.46717301, 0.0258902069, 0.000329103874, 7.80473215e-07)


# What `math.pi` lacks of pi, and up to where the two reduce an f32 exactly enough.
_PI_REST, _LONGEST_WAVE = 1.2246467991473532e-16, 2.0**40


def _polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _power_of_two(rounded: Term) -> Term:
    """Of a number that was rounded by adding `_Format.rounder`."""
    form = _FORMATS[rounded.scalar]
    return (rounded.bitcast(form.integer) << form.fraction_bits).bitcast(rounded.scalar)


def _with_sign_of(magnitude: Term, x: Term) -> Term:
    integer = _FORMATS[x.scalar].integer
    return (magnitude.bitcast(integer) | (x.bitcast(integer) & (1 << (integer.bits - 1)))).bitcast(x.scalar)


def _split(x: Term, shift: Value = 0.0) -> tuple[Term, Term, Term]:
    """A whole n, `n + shift` as `_power_of_two` takes it, and a small e with `exp(x) == (1 + e) * 2 ** n`."""
    form = _FORMATS[x.scalar]
    rounder = x.like(shift) + form.rounder
    rounded = x.fma(1 / math.log(2), rounder)
    n = rounded - rounder
    r = n.fma(-form.ln2[1], n.fma(-form.ln2[0], x))
    series = _polynomial(r, [1 / math.factorial(k) for k in range(2, form.exp_terms + 1)])
    return n, rounded, (r * r).fma(series, r)


def _reduced(x: Term, shift: Value = 0.0) -> tuple[Term, Term]:
    """A power of two p and a small e with `exp(x) == p * (1 + e) / 2 ** shift`."""
    _, rounded, e = _split(x, shift)
    return _power_of_two(rounded), e


def exp(x: Term) -> Term:
    form, lanes = _FORMATS[x.scalar], ir.SCALE_TYPE.lanes
    scales = ir.SCALE_FEATURE in x.builder.target.features and x.scalar is ir.SCALE_TYPE.scalar
    if scales and x.lanes > lanes:
        low, high = (exp(x.shuffle(range(n, n + x.lanes // 2))) for n in (0, x.lanes // 2))
        return low.shuffle(range(x.lanes), high)
    # Working out an underflow is very slow on some CPUs, and masked softmax asks for it all the time.
    vanishes = x < -(form.bias + form.fraction_bits) * math.log(2)
    bounded = vanishes.select(0.0, x.at_most((form.bias + 1.25) * math.log(2)))
    if scales and x.lanes == lanes:
        n, _, e = _split(bounded)
        return vanishes.select(0.0, (e + 1.0).apply("scale", n))
    # One power of two reaches neither the subnormals nor infinity, so a second factor finishes the job.
    negative = x.bitcast(form.integer) < 0
    power, e = _reduced(bounded, negative.select(x.like(64.0), -1.0))
    return vanishes.select(0.0, e.fma(power, power) * negative.select(x.like(2.0**-64), 2.0))


def expm1(x: Term) -> Term:
    form = _FORMATS[x.scalar]
    # The whole power of two may overflow where the result does not.
    half, e = _reduced(x.at_least(-40.0).at_most((form.bias + 1.25) * math.log(2)), -1.0)
    return (abs(x) < 2.0 ** -(form.fraction_bits + 1)).select(x, e.fma(half, half - 0.5) * 2.0)


def tanh(x: Term) -> Term:
    if x.scalar is Scalar.F32:
        # Half as long a chain of dependent instructions as the form below, and it sits in every GELU.
        x = x.at_least(-_TANH_LIMIT).at_most(_TANH_LIMIT)
        square = x * x
        ratio = x * _polynomial(square, _TANH_ABOVE) / _polynomial(square, _TANH_BELOW)
        return ratio.at_least(-1.0).at_most(1.0)
    scale, e = _reduced(abs(x).at_most(20.0) * 2.0)
    grown = e.fma(scale, scale - 1.0)
    return _with_sign_of(grown / (grown + 2.0), x)


def log(x: Term) -> Term:
    form = _FORMATS[x.scalar]
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = subnormal.select(x * 2.0**form.fraction_bits, x).bitcast(form.integer)
    exponent = (bits - x.like(math.sqrt(0.5)).bitcast(form.integer)) >> form.fraction_bits
    f = (bits - (exponent << form.fraction_bits)).bitcast(x.scalar) - 1.0
    n = exponent.convert(Scalar.I32).convert(x.scalar) - subnormal.select(x.like(form.fraction_bits), 0.0)
    # log(1 + f) is 2 * atanh(s), and 2 * s is f - s * f, so the rounding of s touches only a small
    # correction.
    s = f / (f + 2.0)
    square = s * s
    series = _polynomial(square, [2 / (2 * k + 1) for k in range(1, form.log_terms + 1)])
    result = n.fma(form.ln2[0], s.fma(square.fma(series, -f), n * form.ln2[1]) + f)
    special = x.equals(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).select(result, special)


def log1p(x: Term) -> Term:
    rounded = x + 1.0
    lost = (x - (rounded - 1.0)) / rounded
    corrected = log(rounded) + (abs(lost) < 1.0).select(lost, 0.0)
    return rounded.equals(1.0).select(x, corrected)


def erf(x: Term) -> Term:
    if x.scalar is Scalar.F64:
        return library("erf", x)
    form = _FORMATS[x.scalar]
    size = abs(x).at_most(4.0)
    exponent = _polynomial(size, _ERF_LARGE)
    rounded = exponent + form.rounder
    r = exponent - (rounded - form.rounder)
    scale = _power_of_two(rounded)
    large = (-scale).fma(_polynomial(r, (1.0, *_EXP2)), 1.0)
    small = _polynomial(size * size, _ERF_SMALL).fma(size, size)
    return _with_sign_of((size >= _ERF_SPLIT).select(large, small), x)


def sin(x: Term) -> Term:
    return _wave("sin", x, 0.0)


def cos(x: Term) -> Term:
    return _wave("cos", x, 0.5)


def _wave(name: str, x: Term, phase: float) -> Term:
    """`sin(x + phase * pi)`. For f32 it works in f64, where taking out the multiples of pi loses nothing."""
    if x.scalar is Scalar.F64:
        return library(name, x)
    wide, rounder = x.convert(Scalar.F64), 1.5 * 2.0**52
    rounded = wide.fma(1 / math.pi, phase) + rounder
    turns = rounded - rounder - phase
    r = turns.fma(-_PI_REST, turns.fma(-math.pi, wide))
    sine = r * _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])
    signed = (sine.bitcast(Scalar.I64) ^ (rounded.bitcast(Scalar.I64) << 63)).bitcast(Scalar.F64)
    return _or_library(abs(x) < _LONGEST_WAVE, signed.convert(Scalar.F32), name, x)


def power(x: Term, y: Term) -> Term:
    if x.scalar is Scalar.F64:
        return library("pow", x, y)
    x, y = align((x, y))
    ordinary = (x.bitcast(Scalar.I32) >= 0) & (x < math.inf) & (abs(y) < math.inf) & y.differs(0.0)
    wide = exp(log(x.convert(Scalar.F64)) * y.convert(Scalar.F64))
    return _or_library(ordinary, wide.convert(Scalar.F32), "pow", x, y)


def _or_library(ordinary: Term, value: Term, name: str, *arguments: Term) -> Term:
    """The value in the ordinary lanes. The library is called only if there are others."""
    every, result = ordinary, Variable(value)
    while (half := every.lanes // 2) > 0:
        every = every.shuffle(range(half)) & every.shuffle(range(half, 2 * half))
    with value.builder.when(~every, [result]):
        result.value = ordinary.select(value, library(name, *arguments))
    return result.value


def library(name: str, *arguments: Term) -> Term:
    """Calls the C library's function of this name, or its f32 form, on each lane."""
    first, *_ = aligned = align(arguments)
    op = ir.Library(name + "f" if first.scalar is Scalar.F32 else name)
    if first.lanes == 1:
        return first.builder.value(op, aligned, first.type)
    head, *rest = (
        first.builder.value(op, [argument.shuffle([lane]) for argument in aligned], Type(first.scalar))
        for lane in range(first.lanes)
    )
    return head.apply("vector", *rest, result=first.type)
