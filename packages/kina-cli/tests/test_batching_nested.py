"""vmap with effects and derivatives, against the same program with a `for` loop in its place."""

import re

import numpy as np
import pytest
from cli_support import assert_close

from kina_ad import stage
from kina_types import check
from kina_types.core import ops
from kina_types.core.verify import verify
from kina_types.core.walk import nested
from kina_types.interpreter import interpret

PRELUDE = """
import std.nn { dropout }
import std.random { normal, seeded, uniform }

effect Penalty { fn penalize(amount: f64) }
effect Stop { fn stop(value: f64) }

fn batched[B, N](f: fn(f64[N]) -> f64[N], x: f64[B, N]) -> f64[B, N] { vmap(f)(x) }

fn looped[B, N](f: fn(f64[N]) -> f64[N], x: f64[B, N]) -> f64[B, N] {
  var y = zeros_like(x)
  for b in 0..B { y[b] = f(x[b]) }
  y
}

fn penalties[X: Type](f: fn() -> X) -> (X, f64) {
  var extra = f64(1)
  let y = handle f() { penalize(amount) => { extra += amount; resume() } }
  (y, extra)
}

fn countdown(x: f64, n: i64) -> () { if n > 0 { print(x, n); countdown(x, n - 1) } }

fn layer[N](v: f64[N], w: f64[N, N]) -> f64[N] { tanh(w @ v) * v }

fn forked[N](v: f64[N], w: f64[N, N]) -> f64[N] { if sum(v) > 0 { w @ (sqrt(sum(v)) * v) } else { sin(v) } }

fn cheap[N](v: f64[N], w: f64[N, N]) -> f64[N] { if sum(v) > 0 { sqrt(sum(v)) * v } else { v * sum(w) } }

fn shrunk[N](v: f64[N], w: f64[N, N]) -> f64[N] {
  var y = v
  while sum(y * y) > 0.5 { y = 0.3 * tanh(w @ y) }
  y
}

fn picked[N](v: f64[N], w: f64[N, N]) -> f64[N] where N >= 1 {
  var y = w[argmax(v)] * v
  for k in 0..argmin(v) { y[k] = sin(y[k]) * v[k] }
  y
}

# Neither rule is the true derivative, so a test can tell that it was used.
fn pulled[N](v: f64[N], w: f64[N, N]) -> f64[N] {
  custom_vjp(fn(a: f64[N]) { sin(a) }, fn(a, y, dy) { w @ (dy * a) + y * dy })(v * sum(w))
}

fn pushed[N](v: f64[N], w: f64[N, N]) -> f64[N] {
  custom_jvp(fn(a: f64[N, N]) { a @ v }, fn(a, y, da) { da @ (v * y) })(w)
}
"""

# Each is the body of a function of x and w, and says whether all its examples must run at once.
PROGRAMS = {
    "noise": ("seeded(1, fn() { (MAP(fn(v) { dropout(v) + normal([N], f64) }, x), uniform()) })", True),
    "noise_twice": (
        "seeded(1, fn() { MAP(fn(v) { sum(MAP(fn(u) { dropout(u * v) }, w), axis = 0) }, x) })",
        True,
    ),
    "noise_in_loop": (
        "seeded(1, fn() { (MAP(fn(v) { var y = v; for _ in 0..N { y = dropout(y) }; y }, x), uniform()) })",
        True,
    ),
    "noise_in_branch": (
        "seeded(1, fn() { (MAP(fn(v) { if sum(v) > 0 { normal([N], f64) } else { v } }, x), uniform()) })",
        False,
    ),
    "seeded_inside": ("MAP(fn(v) { seeded(i64(100 * sum(v)), fn() { normal([N], f64) }) }, x)", True),
    "penalty": ("penalties(fn() { MAP(fn(v) { penalize(sum(v)); penalize(1); v }, x) })", True),
    "penalty_twice": (
        "penalties(fn() { MAP(fn(v) { MAP(fn(u) { require N < 9; penalize(u @ v); u }, w)[0] }, x) })",
        True,
    ),
    "running_total": ("var total = sum(w); (MAP(fn(v) { total += sum(v); v * total }, x), total)", False),
    "last_written": ("var last = w[0]; (MAP(fn(v) { last = v; v }, x), last)", False),
    "outer_read": ("var scale = sum(w); scale += 1; MAP(fn(v) { v * scale }, x)", True),
    "printing": ('MAP(fn(v) { print("a", v); print("b"); v }, x)', False),
    "printing_in_recursion": ("MAP(fn(v) { countdown(v[0], 2); countdown(sum(v), 1); v }, x)", False),
    "early_exit": (
        "handle sum(MAP(fn(v) { if sum(v) > 1 { stop(v[0]) }; v }, x)) { stop(value) => value }",
        False,
    ),
    "exit_inside": (
        "MAP(fn(v) { handle { if sum(v) > 0 { stop(v[0]) }; w @ v } { stop(value) => v * value } }, x)",
        True,
    ),
    "grad_of_noise": ("seeded(2, fn() { grad(fn(u) { sum(MAP(fn(v) { dropout(u @ v) }, x)) })(w) })", True),
    "penalty_in_grad": (
        "grad(fn(u) { penalties(fn() { MAP(fn(v) { penalize(sum(u @ v) ** 2); v }, x) }).1 })(w)",
        True,
    ),
    "grad_in_penalty": (
        (
            "let loss = fn(u: f64[N, N]) { sum(sin(MAP(fn(v) { penalize(sum(u @ v)); u @ v }, x))) }\n"
            "grad(fn(z) { let (g, extra) = penalties(fn() { grad(loss)(z) }); extra + sum(g * g) })(w)"
        ),
        False,
    ),
    "stopped": ("grad(fn(u) { sum(MAP(fn(v) { stop_gradient(u @ v) * (u @ v) }, x)) })(w)", True),
    "checkpoint_inside": ("grad(fn(u) { sum(MAP(fn(v) { checkpoint(layer)(v, u) }, x)) })(w)", True),
    "checkpoint_outside": (
        "grad(checkpoint(fn(u: f64[N, N]) { sum(MAP(fn(v) { forked(v, u) }, x)) }))(w)",
        True,
    ),
}
DERIVATIVES = {
    "grad_outside": "grad(fn(p) { sum(sin(MAP(fn(v) { F(v, p.1) }, p.0))) })((x, w))",
    "grad_inside": "MAP(fn(v) { grad(fn(u) { sum(sin(F(v, u))) })(w)[0] }, x)",
    "jvp_outside": "jvp(fn(p) { MAP(fn(v) { F(v, p.1) }, p.0) }, (x, w), (cos(x), cos(w)))",
    "jvp_inside": "MAP(fn(v) { jvp(fn(u) { F(v, u) }, w, w * sum(v)).1 }, x)",
    "grad_around": "grad(fn(z) { sum(sin(MAP(fn(v) { grad(fn(u) { sum(F(u, z) ** 2) })(v) }, x))) })(w)",
}
for function in ("layer", "forked", "cheap", "shrunk", "picked", "pulled", "pushed"):
    for name, text in DERIVATIVES.items():
        if (function, name[:3]) != ("pulled", "jvp"):
            PROGRAMS[f"{name}_{function}"] = (re.sub(r"\bF\b", function, text), function == "layer")


def staged(body, mapper):
    main = f"fn main[B, N](x: f64[B, N], w: f64[N, N]) where N >= 1 {{\n{body.replace('MAP', mapper)}\n}}"
    checked = check(PRELUDE + main)
    assert checked.ok, "\n".join(map(str, checked.diagnostics))
    return stage(checked.module, "main").module


@pytest.mark.parametrize("name", PROGRAMS)
def test_gives_what_a_loop_gives(name, capsys):
    body, at_once = PROGRAMS[name]
    batched, looped = staged(body, "batched"), staged(body, "looped")
    assert not verify(batched, flat=True)
    if at_once:
        loops = [each.op for each in nested(batched.functions[0].body) if isinstance(each.op, ops.For)]
        assert not any(loop.index.startswith("example") for loop in loops)
    generator = np.random.default_rng(4)
    for size in (6, 0):
        dims, arguments = (
            {"B": size, "N": 3},
            [generator.normal(size=(size, 3)), generator.normal(size=(3, 3))],
        )
        results, text = interpret(batched, dims, arguments), capsys.readouterr().out
        for result, expected in zip(results, interpret(looped, dims, arguments), strict=True):
            assert np.isfinite(result).all()
            assert_close(result, expected, 1e-10)
        assert text == capsys.readouterr().out
