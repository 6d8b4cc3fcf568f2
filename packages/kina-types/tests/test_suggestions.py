"""Misspellings get the nearest name, and habits from Python get Kina's spelling."""

import pytest

from kina_types import check


@pytest.mark.parametrize(
    ("body", "cure"),
    [
        ("expp(x)", "`exp`"),
        ("x.shap[0]", "`shape`"),
        ("sum(x, axsi = 0)", "`axis`"),
        ("lett y = x; y", "`let`"),
        ("whle N > 1 { }", "`while`"),
        ("if N > 1 { x } esle { x }", "`else`"),
        ("y = x", "`let y = ...`"),
        ("return x", "last expression"),
        ("x.T", "`transpose(x)`"),
        ("x.sum()", "`sum(x)`"),
        ("x.view(N * D)", "`reshape(x, [...])`"),
        ("x.detach()", "`stop_gradient(x)`"),
        ("np.exp(x)", "`exp`"),
        ("np.array([1])", "`tensor`"),
        ("jnp.where(x > 0, x, 0)", "`select("),
        ("torch.nn.functional.gelu(x)", "`import std.nn { gelu }`"),
        ("sum(x, dim = 0)", "`axis`"),
        ("select(True, x, x)", "`true`"),
        ("let g = lambda y: y", "`fn(x) { ... }`"),
        ("if N > 1 { x } elif N > 2 { x } else { x }", "`else if`"),
        ("for i in range(N) { }", "`0..N`"),
        ("zeros([D / 2])", "`//`"),
        ("zeros([N], float32)", "`f32`"),
        ("grad(fn(w) { (sum(w), w) })(x)", "a `var` that a closure captures"),
        ("zeros(N, D)", "`[N, D]`"),
        ("x.clamp(0, 1)", "`minimum(maximum("),
        ("torch.randn(N)", "`normal([N])`"),
        ("var total = 0; total += sum(x)", "`var total: f32`"),
    ],
)
def test_in_a_function(body, cure):
    assert cure in check(f"fn f[N, D](x: f32[N, D]) {{ {body} }}").diagnostics[0].help


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ("def f(x): return x", "`fn`"),
        ("strcut P { a: f32 }", "`struct`"),
        ("fn f[N](x: f32[N]) wehre N >= 1 { x }", "`where`"),
        ("struct P { weight: f32 }\nfn f(p: P) { p.wieght }", "`weight`"),
        ("import std.nn { sofmax }", "`softmax`"),
        ("import nn { relu }", "`std.nn`"),
        ("import layres { dense }", "`layers`"),
        ("import std.nn { softmax }\nfn f(x: f32[2, 3]) { softmax(x, dim = 0) }", "last axis"),
        ("import numpy as np", "need no import"),
    ],
)
def test_at_the_top_level(text, cure, tmp_path):
    (tmp_path / "layers.kina").touch()
    assert cure in check(text, tmp_path / "main.kina").diagnostics[0].help


FORMULAS = """
roll squeeze sign ceil round square tan log2 isnan var std norm outer eye one_hot linspace tril leaky_relu
softplus ones_like clip
"""


@pytest.mark.parametrize("name", FORMULAS.split())
def test_a_suggested_formula_passes(name):
    header = """import std.nn { logsumexp }
        fn f[N, C, shift](x: f32[N, N], a: f32[N], b: f32[C], labels: Index[C][N]) where N >= 2 {
          let (low, high, start, stop) = (0.0, 1.0, 0.0, 1.0)"""
    formula = check(f"fn f() {{ {name}(1) }}").diagnostics[0].help.split("`")[1]
    assert check(f"{header}\n{formula} }}").diagnostics == []
