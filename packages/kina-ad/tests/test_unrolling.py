"""Loops over lists: which are kept, and that keeping one changes no result."""

import numpy as np
import pytest
from ad_support import Program, refusal

from kina_ad import unrolling
from kina_types.core import ops

HEAD = """
struct Layer[N] { w: f64[N, N], gain: f64, more: List[f64[N], 2] }
effect Note { fn note(x: f64) -> () }
fn apply[N](p: Layer[N], x: f64[N]) -> f64[N] { tanh(p.w @ x) * p.gain + p.more[0] * p.more[1] }
fn all[N, L](ps: List[Layer[N], L], x: f64[N]) -> f64[N] {
  var y = x
  for p in ps { y = apply(p, y) }
  y
}
fn twice[N, L](ps: List[Layer[N], L], x: f64[N], n: i64) -> f64[N] {
  if n == 0 { x } else { twice(ps, all(ps, x), n - 1) }
}
fn main[N, L](ps: List[Layer[N], L], x: f64[N]) {
"""
KEPT = {
    "items": "all(ps, x)",
    "positions": "var y = x; for i in 0..L { y = apply(ps[L - 1 - i], y) * f64(i) }; y",
    "nested": "var y = x; for i in 0..L { for j in 0..i { y += apply(ps[j], y) * ps[i].more[j % 2] } }; y",
    "a require": "var y = x; for p in ps { require N >= 2; y = apply(p, y) * x[1] * cos(x) }; y",
    "branches": "var y = x; for i in 0..L { if i % 2 == 0 { y = apply(ps[i], y) } else { y *= 2 } }; y",
    "a derivative inside": "var y = x; for p in ps { y = grad(fn(z) { sum(apply(p, z)) })(y) }; y",
    "staged before its derivative": "let y = twice(ps, x, 2); grad(fn(qs) { sum(twice(qs, y, 2)) })(ps)",
    "staged before its tangent": "let y = twice(ps, x, 2); jvp(fn(qs) { twice(qs, y, 2) }, ps, ps)",
    "handled": """
        var total: f64 = 0
        let notes = fn() { for p in ps { note(sum(apply(p, x))) } }
        handle notes() { note(n) => { total += n; resume() } }
        (total, x)""",
    "handled after resuming": """
        let notes = fn() { for p in ps { note(sum(apply(p, x))) }; x }
        handle notes() { note(n) => sin(resume()) * n }""",
    "left early": """
        var count = 0
        let notes = fn() { for p in ps { note(sum(apply(p, x))) }; x }
        handle notes() { note(n) => { count += 1; if count == 3 { x * n } else { resume() } } }""",
}
UNROLLED = {
    "assigned": "var qs = ps; for i in 0..L { qs[i].gain = sum(apply(qs[i], x)) }; qs",
    "a function replaced": """
        var f = fn(y: f64[N]) { y }
        for p in ps { let g = f; f = fn(y: f64[N]) { apply(p, g(y)) } }
        f(x)""",
    "differentiated": "grad(fn(qs) { sum(all(qs, x)) })(ps)",
}


def layers(count):
    generator = np.random.default_rng(count)
    return [generator.normal(size=shape) for shape in [(3, 3), (), (3,), (3,)] * count + [(3,)]]


def staged(monkeypatch, body, least_saved):
    monkeypatch.setattr(unrolling, "LEAST_SAVED", least_saved)
    return Program(f"{HEAD}{body}\n}}", sizes={"L": 4})


@pytest.mark.parametrize("name", [*KEPT, *UNROLLED])
def test_gives_what_unrolling_gives(monkeypatch, name):
    kept, unrolled = (staged(monkeypatch, (KEPT | UNROLLED)[name], least) for least in (0, 10**4))
    assert bool(kept.statements(ops.Pick)) == (name in KEPT)
    assert not unrolled.statements(ops.Pick)
    for got, wanted in zip(kept(*layers(4)), unrolled(*layers(4)), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-12)


def test_the_size_of_a_long_loop_does_not_depend_on_the_list():
    short, long, longer = (Program(f"{HEAD}all(ps, x) }}", sizes={"L": length}) for length in (4, 60, 90))
    assert not short.statements(ops.For)
    assert len(long.statements()) == len(longer.statements()) < len(short.statements())


def test_a_fault_inside_a_kept_loop_is_still_reported(monkeypatch):
    monkeypatch.setattr(unrolling, "LEAST_SAVED", 0)
    body = """
        var f = fn(y: f64[N]) { y }
        for p in ps { for i in 0..N { f = fn(y: f64[N]) { apply(p, y) } } }
        f(x) }"""
    assert refusal(HEAD + body, sizes={"L": 4}).code == "K2810"


def test_what_no_pass_changes_is_computed_once(monkeypatch):
    body = "var y = x; for i in 0..L { y = apply(ps[i], y) * cos(x) + sin(x * f64(i)) }; y"
    (loop,) = staged(monkeypatch, body, 0).statements(ops.For)
    inside = {statement.op for statement in loop.op.body.statements}
    assert ops.Map("sin") in inside
    assert ops.Map("cos") not in inside
