"""`route`, against a loop over the experts in NumPy and its finite differences."""

from itertools import cycle

import numpy as np
import pytest
from build_support import build
from cli_support import ROOT, assert_close, both_backends, loads
from routing_support import MIXTURE, arguments, gradient, mixture, routed, slope
from scipy.special import softmax

import kina
import kina_ad
import kina_runtime
import kina_types
from kina import backends
from kina_hw.plan import fusion, memory, merging, steps
from kina_sparse import grouped
from kina_syntax import Source
from kina_types.core import kir, ops
from kina_types.core.display import show
from kina_types.core.verify import verify
from kina_types.core.walk import nested

STEP = f"""{MIXTURE}
fn step[T, D, F, E](x: f64[T, D], gate: f64[D, E], up: f64[E, D, F], down: f64[E, F, D]) where E >= 2 {{
  value_and_grad(fn(p) {{ sum(sin(mixture(p.0, p.1, p.2, p.3))) }})((x, gate, up, down))
}}
"""


def _verified(job, given, rehearse):
    """Compiles, once each form of the program is well typed and the staged one has been through a file."""
    staged = job.after("stage").module
    assert verify(job.program.module) == verify(staged, flat=True) == []
    assert verify(grouped.lower(staged), flat=True) == []
    text = kir.write(staged)
    assert kir.write(kir.read(Source("staged.kir", text))[0]) == text
    return backends.JIT(job, given, rehearse)


backends.BACKENDS["verified-jit"] = _verified


def _loss(*point):
    return np.sin(mixture(*point)).sum()


def _check_step(step, point):
    value, gradients = step(*point)
    assert_close(value, _loss(*point), 1e-10)
    for found, expected in zip(gradients, gradient(_loss, point), strict=True):
        assert_close(found, expected, 1e-6)
    return gradients


@both_backends
def test_a_mixture_and_its_gradient(backend):
    step = loads(STEP, backend=backend).step
    _check_step(step, arguments(9, 3, 4, 4))
    _check_step(step, arguments(1, 2, 3, 5))
    _, _, up, down = _check_step(step, arguments(7, 3, 2, 4, skewed=True))
    assert not up[0].any()
    assert not down[0].any()
    value, gradients = step(*arguments(0, 3, 2, 4))
    assert value == 0
    assert not any(each.any() for each in gradients)


@pytest.mark.parametrize("skewed", [False, True])
def test_experts_large_enough_to_be_blocked_and_threaded(skewed):
    point = arguments(700, 70, 150, 6, skewed)
    value, gradients = loads(STEP, backend="jit").step(*point)
    assert_close(value, _loss(*point), 1e-9)
    for place, found in enumerate(gradients):
        direction = [np.cos(np.arange(x.size)).reshape(x.shape) * (n == place) for n, x in enumerate(point)]
        assert_close(np.vdot(found, direction[place]), slope(_loss, point, direction, 1e-8), 1e-4)


@pytest.mark.toolchain
@pytest.mark.parametrize("level", [[], ["-O0"]], ids=["tuned", "linalg"])
def test_a_built_library_routes(tmp_path, level):
    step = kina_runtime.load(build(tmp_path, STEP, "step", *level)).step
    _check_step(step, arguments(9, 3, 4, 4, skewed=True))
    assert step(*arguments(0, 3, 2, 4))[0] == 0


@both_backends
def test_half_precision(backend):
    point = [each.astype(np.float16) for each in arguments(6, 4, 5, 3)]
    y = loads(STEP, backend=backend).mixture(*point)
    assert y.dtype == np.float16
    assert_close(y, mixture(*(each.astype(np.float64) for each in point)), 1e-2)


def test_the_example_learns():
    before, after, imbalance = kina.load(ROOT / "examples/mixture.kina", backend="interpreter").main(
        steps=100
    )
    assert after < before / 4
    assert imbalance < 2


WHICH = """
fn which[T, E, K](gates: f32[T, E]) -> f32[T, E] where 1 <= K, K <= E {
  route gates to fn(e, rows) { zeros_like(rows) + f32(iota(E) == e) } where gates top K
}
fn first[T, E](gates: f32[T, E]) where E >= 1 {
  let ranks = fn(e, rows) { f32(cumsum(ones([rows.shape[0], 1], i64), axis = 0) + 10 * i64(e)) }
  route gates to ranks where gates
}
"""


@both_backends
def test_ties_go_to_the_first_and_nan_is_the_largest(backend):
    program, inf, nan = loads(WHICH, backend=backend), np.inf, np.nan
    gates = np.array([[1, 1, 1], [2, 3, 2], [-1, -3, -2]], np.float32)
    assert program.which(gates, K=2).tolist() == [[1, 1, 0], [2, 3, 0], [-1, 0, -2]]
    assert program.which(gates, K=3).tolist() == gates.tolist()
    assert np.isnan(program.which([[inf, nan, 1]], K=1)).all()
    assert program.which([[-inf, 2, 1]], K=2).tolist() == [[0, 2, 1]]


@both_backends
def test_an_expert_sees_its_own_rows_in_order(backend):
    gates = np.eye(3, dtype=np.float32)[[2, 0, 2, 2, 0]]
    assert loads(WHICH, backend=backend).first(gates).ravel().tolist() == [21, 1, 22, 23, 2]


def _attend(rows):
    return softmax(rows @ rows.T, axis=1) @ rows


def _twice(rows, w):
    return np.tanh(np.tanh(rows @ w) @ w)


# Each is a function of x [T, D], g [T, E], w [E, D, D], s [D, D] and b [E, D]; then its expert in NumPy.
EXPERTS = {
    "tanh(rows @ w[e] + b[e]) @ s": lambda e, r, w, s, b: np.tanh(r @ w[e] + b[e]) @ s,
    "(rows - mean(rows, axis = 0)) @ w[e] + tanh(mean(rows, axis = 0) @ s)": (
        lambda e, r, w, s, b: (r - r.mean(0)) @ w[e] + np.tanh(r.mean(0) @ s)
    ),
    "softmax(rows @ transpose(rows)) @ rows @ w[e]": lambda e, r, w, s, b: _attend(r) @ w[e],
    "transpose(tanh((w[e] @ s) @ transpose(rows)))": lambda e, r, w, s, b: np.tanh(w[e] @ s @ r.T).T,
    "{ var h = rows\n for i in 0..2 { h = tanh(h @ w[e]) }\n h }": lambda e, r, w, s, b: _twice(r, w[e]),
    "if e == 0 { tanh(rows @ s) } else { sin(rows @ w[e]) }": (
        lambda e, r, w, s, b: np.sin(r @ w[e]) if e else np.tanh(r @ s)
    ),
    "checkpoint(fn(r) { tanh(r @ w[e]) })(rows) * transpose(b)[:, e] * b[(e + 1) % E]": (
        lambda e, r, w, s, b: np.tanh(r @ w[e]) * b[e] * b[(e + 1) % len(b)]
    ),
    "route rows to fn(f, r) { tanh(r @ w[f] + b[e]) } where rows @ transpose(b)": (
        lambda e, r, w, s, b: routed(r, lambda f, q: np.tanh(q @ w[f] + b[e]), r @ b.T, 1)
    ),
}
FAMILY = """
import std.nn { softmax }
struct P[T, D, E] { x: f64[T, D], g: f64[T, E], w: f64[E, D, D], s: f64[D, D], b: f64[E, D] }
fn loss[T, D, E](p: P[T, D, E]) -> f64 where E >= 2 {
  let (w, s, b) = (p.w, p.s, p.b)
  sum(sin(route p.x to fn(e, rows) { EXPERT } where p.g top 2))
}
fn along[T, D, E](p: P[T, D, E], d: P[T, D, E]) where E >= 2 { jvp(fn(q) { loss(q) }, p, d) }
fn slopes[T, D, E](p: P[T, D, E]) where E >= 2 { grad(fn(q) { loss(q) })(p) }
fn second[T, D, E](p: P[T, D, E], d: P[T, D, E]) where E >= 2 {
  (jvp(fn(q) { slopes(q) }, p, d).1, vjp(fn(q) { slopes(q) }, p).1(d))
}
fn batched[T, D, E](p: P[T, D, E], d: P[T, D, E], h: f64[2]) where E >= 2 {
  let each = vmap(fn(t) { slopes(p + t * d) })(h)
  (each, grad(fn(q) { sum(vmap(fn(t) { checkpoint(fn(r) { loss(r) })(q + t * d) })(h)) })(p))
}
"""
FIELDS = {"x": (5, 3), "g": (5, 4), "w": (4, 3, 3), "s": (3, 3), "b": (4, 3)}


def _point(seed):
    random = np.random.default_rng(seed)
    point = {name: random.standard_normal(shape) for name, shape in FIELDS.items()}
    point["g"][:, 1] -= 9 * (seed == 0)  # An expert with no rows.
    return point


def _family(expert, backend):
    return loads(FAMILY.replace("EXPERT", expert), backend=backend)


@pytest.mark.parametrize(("expert", "backend"), list(zip(EXPERTS, cycle(["interpreter", "verified-jit"]))))
def test_first_derivatives_of_any_expert(expert, backend):
    def loss(x, g, *weights):
        return np.sin(routed(x, lambda e, rows: EXPERTS[expert](e, rows, *weights), g, 2)).sum()

    p, d = _point(0), _point(1)
    program = _family(expert, backend)
    assert_close(
        _family(expert, "interpreter").along(p, d),
        (loss(*p.values()), slope(loss, p.values(), d.values())),
        1e-6,
    )
    found = program.slopes(p)
    for name, slopes in zip(FIELDS, gradient(loss, list(p.values())), strict=True):
        assert_close(found[name], slopes, 1e-6)


@pytest.mark.parametrize("expert", EXPERTS)
def test_second_and_batched_derivatives(expert):
    program, p, d = _family(expert, "interpreter"), _point(0), _point(1)

    def slopes(h):
        return program.slopes({name: p[name] + h * d[name] for name in p})

    forward, reverse = program.second(p, d)
    each, total = program.batched(p, d, np.array([0.0, 0.7]))
    above, below, here, there = map(slopes, (1e-6, -1e-6, 0.0, 0.7))
    for name in FIELDS:
        assert_close(forward[name], (above[name] - below[name]) / 2e-6, 1e-5)
        assert_close(reverse[name], forward[name], 1e-9)
        assert_close(each[name], [here[name], there[name]], 1e-9)
        assert_close(total[name], here[name] + there[name], 1e-9)


MODELS = f"""{MIXTURE}
import std.random {{ uniform }}
struct Expert[D, F] {{ up: f64[D, F], down: f64[F, D] }}

fn apply[D, F, E, N](experts: List[Expert[D, F], E], e: Index[E], rows: f64[N, D]) -> f64[N, D] {{
  gelu(rows @ experts[e].up) @ experts[e].down
}}
fn listed[T, D, F, E](x: f64[T, D], gate: f64[D, E], experts: List[Expert[D, F], E]) where E >= 2 {{
  let gates = softmax(x @ gate)
  let loss = fn(p) {{ sum(sin(route x to fn(e, rows) {{ apply(p, e, rows) }} where gates top 2)) }}
  grad(loss)(experts)
}}
fn deep[L, T, D, F, E](x: f64[T, D], gate: f64[D, E], up: f64[L, E, D, F], down: f64[L, E, F, D])
  where E >= 2
{{
  value_and_grad(fn(p) {{
    var h = x
    for l in 0..L {{
      h = h + route h to fn(e, rows) {{ gelu(rows @ p.0[l, e]) @ p.1[l][e] }} where softmax(h @ gate) top 2
    }}
    sum(sin(h))
  }})((up, down))
}}
fn sequences[B, T, D, F, E](x: f64[B, T, D], gate: f64[D, E], up: f64[E, D, F], down: f64[E, F, D])
  where E >= 2
{{
  grad(fn(p) {{ sum(sin(vmap(fn(one) {{ mixture(one, gate, p, down) }})(x))) }})(up)
}}
fn double[E, N, D](e: Index[E], rows: f32[N, D]) -> f32[N, D] {{ 2 * rows }}
fn named[T, D](x: f32[T, D], gates: f32[T, 3]) {{ route x to double where gates }}
fn noisy[T, E](gates: f32[T, E]) where E >= 1 {{
  let y = route gates to fn(e, rows) {{ uniform([rows.shape[0], 4]) }} where gates
  (y, uniform([4]))
}}
effect Penalty {{ fn penalize(amount: f32) }}
fn penalty[T, E](gates: f32[T, E]) where E >= 1 {{
  value_and_grad(fn(g) {{
    var (extra, calls) = (1.0, 0)
    let expert = fn(e, rows) {{ penalize(sum(rows * rows)); calls += 1; rows }}
    handle route g to expert where g {{ penalize(amount) => {{ extra += amount; resume() }} }}
    extra + 100 * f32(calls)
  }})(gates)
}}
fn loud[T, E](gates: f32[T, E]) where E >= 1 {{
  grad(fn(g) {{ sum(route g to fn(e, rows) {{ print(e, rows.shape[0])\n rows * rows }} where g) }})(gates)
}}
"""


def _staged(text, name, **sizes):
    return kina_ad.stage(kina_types.check(text).module, name, kina_ad.Specialisation(sizes=sizes)).module


def _groups(module):
    return [each for each in nested(module.functions[0].body) if isinstance(each.op, ops.Grouped)]


def test_a_list_of_experts():
    point = x, gate, up, down = arguments(9, 3, 4, 4, skewed=True)
    experts = [{"up": one, "down": other} for one, other in zip(up, down, strict=True)]
    found = loads(MODELS, backend="verified-jit").listed(x, gate, experts)
    for name, expected in zip(("up", "down"), gradient(_loss, point)[2:], strict=True):
        assert_close([each[name] for each in found], expected, 1e-6)
    lowered = grouped.lower(_staged(MODELS, "listed", E=4))
    assert not any(isinstance(each.op, ops.Concat) for each in nested(lowered.functions[0].body))


def test_a_loop_over_layers():
    x, gate, up, down = arguments(6, 3, 2, 3)
    ups, downs = np.stack([up, up[::-1]]), np.stack([down, -down])

    def loss(ups, downs):
        h = x + mixture(x, gate, ups[0], downs[0])
        return np.sin(h + mixture(h, gate, ups[1], downs[1])).sum()

    value, gradients = loads(MODELS, backend="verified-jit").deep(x, gate, ups, downs)
    assert_close(value, loss(ups, downs), 1e-10)
    for found, expected in zip(gradients, gradient(loss, [ups, downs]), strict=True):
        assert_close(found, expected, 1e-6)
    assert all("total" not in each.op.gives for each in _groups(_staged(MODELS, "deep")))


def test_vmap_routes_all_the_sequences_together():
    point = x, *weights = arguments(12, 3, 4, 4)
    found = loads(MODELS, backend="verified-jit").sequences(x.reshape(3, 4, 3), *weights)
    assert_close(found, gradient(_loss, point)[2], 1e-6)
    assert [len(each.operands[0].type.shape) for each in _groups(_staged(MODELS, "sequences"))] == [3, 3]


def test_a_named_function_as_the_experts():
    y = loads(MODELS, backend="interpreter").named([[1, 2], [3, 4]], [[0, 0.5, 0.25], [2, 0, 0]])
    assert y.tolist() == [[1, 2], [12, 16]]


def test_each_expert_draws_its_own_random_numbers():
    gates = np.eye(3, dtype=np.float32)[[0, 1, 2, 2]]
    runs = [loads(MODELS, backend=each).noisy(gates, seed=5) for each in ("interpreter", "verified-jit")]
    assert all(map(np.array_equal, *runs))
    assert len(np.unique(np.vstack(runs[0]))) == 20


@both_backends
def test_experts_may_add_to_an_outer_variable(backend):
    gates = np.array([[3, 0, 1], [0, 0, 2], [2, 1, 0]], np.float32)
    value, slopes = loads(MODELS, backend=backend).penalty(gates)
    assert (value, slopes.tolist()) == (1 + 19 + 200, (2 * gates).tolist())


@both_backends
def test_only_experts_with_rows_run_and_only_once(backend, capsys):
    loads(MODELS, backend=backend).loud(np.eye(3, dtype=np.float32)[[2, 0, 2]])
    assert capsys.readouterr().out == "0 1\n2 2\n"


@pytest.mark.parametrize(
    ("expert", "apart"),
    [
        *zip(EXPERTS, [True, False, False, True, True, True, True, False], strict=True),
        ("softmax(rows) + reshape(reshape(rows, [rows.shape[0], 1, D]), [rows.shape[0], D])", True),
        ("cumsum(rows, axis = 0)", False),
        ("sort(rows, axis = 0)", False),
        ("rows[::-1]", False),
        ("rows * f64(rows.shape[0])", False),
        ("rows + f64(iota(rows.shape[0]))[:, None]", False),
        ("rows @ custom_vjp(fn(m) { m }, fn(m, y, dy) { tanh(dy) })(w[e])", False),
    ],
)
def test_which_experts_keep_their_rows_apart(expert, apart):
    assert _groups(_staged(FAMILY.replace("EXPERT", expert), "loss"))[0].op.separable is apart


def test_a_step_does_six_products_for_each_expert_and_copies_no_weights():
    (procedure,) = memory.plan_memory(merging.merge(fusion.fuse(grouped.lower(_staged(STEP, "step")))))
    every = list(steps.every_step(procedure.body.steps))
    assert all(each.move for each in every if isinstance(each, steps.Claim))
    launches = [each for each in every if isinstance(each, steps.Launch)]
    products = [each for each in launches if any(isinstance(fold.op, ops.Contract) for fold in each.folds)]
    assert len(products) == 6 + 3  # The router has three.
    written = [(show(output.type), each in products) for each in launches for output in each.outputs]
    # Each gradient is written by its product, or cleared for an expert with no rows.
    assert sorted(each for each in written if "F" in each[0] and "D" in each[0]) == [
        ("f64[E, D, F]", False),
        ("f64[E, D, F]", True),
        ("f64[E, F, D]", False),
        ("f64[E, F, D]", True),
    ]
    assert "f64[T, 2, D]" not in dict(written)


@pytest.mark.parametrize(
    ("code", "body", "words"),
    [
        ("K5500", "route w to f where g", "w is f32[E, D, D]"),
        ("K5510", "route x to f where sum(g, axis = 1)", "must be a matrix"),
        ("K5510", "route x to f where f", "call it"),
        ("K5510", "route x to f where (g > 0)", "must be floats"),
        ("K5510", "route x to f where transpose(g)", "one row of gates for each row"),
        ("K5520", "route x to f where g top 2", "with E = 1, it asks for 2 of 1 expert"),
        ("K5520", "route x to f where g top 0", "at least one expert"),
        ("K5530", "route x to w where g", "must be a function"),
        ("K5530", "route x to fn(rows) { rows } where g", "has 1 parameter"),
        ("K5540", "route x to fn(e, rows) { sum(rows, axis = 1) } where g", "gives f32[n]"),
        ("K5540", "route x to fn(e, rows) { x } where g", "one row for each row"),
        ("K5540", "route x to fn(e, rows) { rows @ transpose(rows) } where g", "width"),
        ("K2200", "route x to fn(e, rows) { rows + rows[0] } where g", "with n = 0"),
        (
            "K5550",
            "var t = 0.0\n route x to fn(e, rows) { t = t * sum(rows)\n rows } where g",
            "assigns to `t`",
        ),
    ],
)
def test_what_is_refused(code, body, words):
    text = f"""fn bad[T, D, E](x: f32[T, D], g: f32[T, E], w: f32[E, D, D]) where E >= 1 {{
      let f = fn(e, rows) {{ rows @ w[e] }}
      {body}
    }}"""
    with pytest.raises(kina.CompileError) as raised:
        kina.loads(text).bad(np.ones((1, 1), "f"), np.ones((1, 1), "f"), np.ones((1, 1, 1), "f"))
    assert [each.code for each in raised.value.diagnostics] == [code]
    assert words in str(raised.value)


@pytest.mark.parametrize("count", ["n", "?n"])
def test_a_closure_may_name_its_number_of_rows(count):
    text = f"""fn f[T, E](x: f64[T, 2], gates: f64[T, E]) where E >= 1 {{
      let experts = fn(e: Index[E], rows: f64[{count}, 2]) -> f64[n, 2] {{ rows * n }}
      route x to experts where gates
    }}"""
    gates = np.float64([[1, 0], [0, 1], [1, 0]])
    assert loads(text, backend="interpreter").f(np.ones((3, 2)), gates)[:, 0].tolist() == [2, 1, 2]
    assert not kina_types.check(text.replace("route x to experts where gates", "experts(0, x)")).ok
