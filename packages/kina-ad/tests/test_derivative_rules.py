"""What finite differences cannot show: kinks, zeros, nesting, effects, custom rules and refusals."""

import math
from typing import get_args

import numpy as np
import pytest
from ad_support import Program, refusal

from kina_ad.derivatives.rules import PARTIALS, STEPS, WEIGHTS
from kina_ad.derivatives.transposes import TRANSPOSES
from kina_types.core import ops


def test_every_flat_operation_has_a_rule():
    control = {ops.If, ops.For, ops.Parallel, ops.While, ops.Call, ops.Grouped}
    no_float_from_a_float = {ops.Constant, ops.Iota, ops.Sort, ops.Positions, ops.Size, ops.Measure}
    no_float_from_a_float |= {ops.AsIndex, ops.Require, ops.Print, ops.Blank}
    ruled = {ops.Map, ops.Reduce, ops.Contract, *TRANSPOSES, *get_args(ops.Refinement)}
    # A collective is made only after all derivatives are taken.
    assert set(get_args(ops.FlatOp)) - {ops.Collective} == control | no_float_from_a_float | ruled
    tests = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "and", "or", "not"}
    assert set(get_args(ops.Elementwise)) == {*PARTIALS, *STEPS, *tests}
    assert set(get_args(ops.Reduction)) == {*WEIGHTS, "any", "all", "argmax", "argmin"}


@pytest.mark.parametrize(
    ("body", "x", "gradient", "curvature"),
    [
        ("select(x > 0, sqrt(x), x)", [-1, 0], [1, 1], [0, 0]),
        ("select(x > 0, log(x) + 1 / x + x ** 0.5 + x ** x, x * x)", [-1, 0], [-2, 0], [2, 2]),
        ("select(x > 0, x * inf, x)", [-1], [1], [0]),
        # The cotangent of `exp` is 0 here, and its derivative is not.
        ("(exp(x) - 1) ** 2", [0], [0], [2]),
        ("abs(x)", [-2, 0, 2], [-1, 0, 1], [0, 0, 0]),
        ("maximum(x, 0) + minimum(1, x)", [0, 1], [1.5, 1.5], [0, 0]),
        ("max(x) + min(x)", [3, 1, 3], [0.5, 1, 0.5], [0, 0, 0]),
        ("x ** 0 + x ** 1 + x ** 2 + x ** zeros_like(x)", [0], [1], [2]),
        ("0 ** x", [2], [0], [0]),
        ("prod(x)", [2, 0, 3], [0, 6, 0], [3, 5, 2]),
        ("prod(x)", [0, 0, 3], [0, 0, 0], [3, 3, 0]),
        ("f64(f32(x) * 3) + f64(i64(x))", [1.5], [3], [0]),
        ("x * stop_gradient(x)", [3], [3], [0]),
    ],
)
def test_conventions(body, x, gradient, curvature):
    """The curvature is the sum of each row of the Hessian."""
    program = Program(f"""
        fn f[N](x: f64[N]) -> f64 {{ sum({body}) }}
        fn main[N](x: f64[N]) {{
          let one = zeros_like(x) + 1
          (jvp(f, x, one), jvp(fn(a) {{ grad(f)(a) }}, x, one), grad(fn(a) {{ sum(grad(f)(a)) }})(x))
        }}""")
    assert program(x)[1:] == (sum(gradient), gradient, curvature, curvature)


ASK = "effect Ask { fn ask(x: f64) -> f64 }\n"
STOP = "effect Stop { fn stop(x: f64) }\n"
PAIR = """
fn sine(x: f64) -> f64 { custom_jvp(fn(a) { sin(a) }, fn(a, y, d) { cosine(a) * d })(x) }
fn cosine(x: f64) -> f64 { custom_vjp(fn(a) { cos(a) }, fn(a, y, d) { -sine(a) * d })(x) }
"""
TWICE = (
    "fn again(f: fn(f64) -> f64, x: f64, n: i64) -> f64 { if n == 0 { x } else { again(f, f(x), n - 1) } }\n"
)
DOUBLED = "fn twice(x: f64) -> f64 { custom_%s(fn(a) { a * a }, fn(a, y, d) { 4 * a * d })(x) }\n"


@pytest.mark.parametrize(
    ("declarations", "body", "expected"),
    [
        ("", "grad(fn(a) { a * grad(fn(b) { a + b })(a) })(x)", 1),
        ("", "grad(fn(a) { a * x })(x)", 3),
        ("", "grad(grad(grad(grad(fn(a) { a ** 5 }))))(x)", 360),
        ("", "jvp(fn(a) { let (_, d) = jvp(fn(b) { a * b }, a, a); d }, x, f64(1))", (9, 6)),
        ("", "grad(fn(p) { let (a, b) = p; a * a })((x, x))", (6, 0)),
        ("", "grad(fn(a) { let f = stop_gradient(fn(b: f64) { a * b }); f(a) })(x)", 3),
        ("", "var seen = x; grad(fn(a) { seen = a * a; seen * a })(x) + seen", 36),
        *((DOUBLED % kind, "(grad(twice)(x), jvp(twice, x, x))", (12, 9, 36)) for kind in ("vjp", "jvp")),
        (DOUBLED % "vjp", "grad(grad(fn(a) { twice(a) ** 2 }))(x)", 8 * 9 + 8 * 3 * 12),
        ("", "grad(fn(a) { 9 * custom_vjp(fn(b) { b }, fn(b, y, d) { minimum(d, 1) })(a) })(x)", 1),
        (
            PAIR,
            "(grad(grad(sine))(x), jvp(grad(cosine), x, x))",
            (-math.sin(3), -math.sin(3), -3 * math.cos(3)),
        ),
        (TWICE, "let (_, pull) = vjp(fn(a) { a * a }, x); again(pull, 1, 2)", 36),
        (TWICE, "grad(fn(a) { again(fn(b) { a * b }, a, 2) })(x)", 27),
        (
            "",
            "let f = if x > 0 { let (_, p) = vjp(fn(a) { a ** 3 }, x); p } else { fn(a: f64) { a } }; f(2)",
            54,
        ),
        (ASK, "grad(fn(a) { handle a * ask(a) { ask(b) => resume(b * b) } })(x)", 27),
        (ASK, "handle grad(fn(a) { a * ask(a) })(x) { ask(b) => resume(b * b) }", 9),
        (
            ASK,
            """handle grad(fn(a) { var s = a; for i in 0..2 { s *= ask(a) }; s })(x) {
              ask(b) => resume(b * b)
            }""",
            81,
        ),
        (
            STOP,
            """grad(fn(a) {
              var s = a
              handle { for i in 0..9 { s *= a; if s > 20 { stop(s) } }; s } { stop(b) => b }
            })(x)""",
            27,
        ),
        (
            STOP,
            "grad(fn(a) { handle checkpoint(fn(b) { if b > 5 { stop(b) }; b * b })(a) { stop(b) => b } })(x)",
            6,
        ),
        (STOP, "handle grad(fn(a) { if a > 5 { stop(a) }; a * a })(x) { stop(b) => b }", 6),
    ],
)
def test_nesting(declarations, body, expected):
    np.testing.assert_allclose(Program(f"{declarations}fn main(x: f64) {{ {body} }}")(3), expected)


@pytest.mark.parametrize(
    "body",
    [
        "checkpoint(fn(b) { print(b); sin(sin(b)) })(a)",
        "var s = a; while s < 4 { print(s); s *= s }; s",
        "noisy(a, 1)",
    ],
)
def test_recomputation_does_not_print_again(body, capsys):
    Program(f"""
        fn noisy(x: f64, n: i64) -> f64 {{ if n == 0 {{ print(x); x }} else {{ sin(noisy(x, n - 1)) }} }}
        fn main(x: f64) {{ grad(grad(fn(a) {{ {body} }}))(x) }}""")(3)
    assert len(capsys.readouterr().out.splitlines()) == 1


def test_sizes_that_only_a_branch_knows_to_be_sound():
    program = Program("""
        fn f[N, H](x: f64[N]) -> f64 {
          if H >= 1 and N >= 1 {
            var y = x[:(N - 1) // H]
            for i in 1..H { y *= y }
            sum(y * y)
          } else { 0 }
        }
        fn main[N, H](x: f64[N]) { grad(fn(a) { f(a, H = H) })(x) }""")
    assert program([2, 2, 2], H=2) == [32, 0, 0]
    assert program([2], H=0) == [0]
    assert program([], H=2) == []


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("K3710", "fn main(x: f64) -> f64 { if x > 0 { grad(fn(a) { main(a - 1) })(x) } else { x } }"),
        (
            "K3720",
            STOP
            + """fn main(x: f64) -> f64 { grad(fn(w) { handle {
              custom_vjp(fn(a) { if a > 0 { stop(a) }; a * w }, fn(a, y, d) { d })(x)
            } { stop(a) => a } })(x) }""",
        ),
        ("K3730", "fn main(x: f64) { var n = 0; custom_vjp(fn(a) { a }, fn(a, y, d) { n += 1; d })(x) }"),
        (
            "K3740",
            """fn f(x: f64) -> f64 {
              custom_vjp(fn(a) { a }, fn(a, y, d) { var s = d; while s > 1 { s /= 2 }; s })(x)
            }
            fn main(x: f64) { jvp(f, x, x) }""",
        ),
    ],
)
def test_refusals(code, text):
    diagnostic = refusal(text)
    assert diagnostic.code == code
    assert diagnostic.span.source.text == text
