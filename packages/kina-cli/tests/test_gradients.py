"""The derivatives of every primitive and std.nn function, against JAX and finite differences.

Each case is a function of the inputs that it names. `derivative_oracle` says what is compared.
"""

import re
from importlib.resources import files
from typing import get_args

import jax
import pytest
from cli_support import THROUGH_MLIR
from derivative_oracle import Subject, check, in_jax

import kina_ad
import kina_types
from kina_types.core import ops
from kina_types.core.walk import nested

# x, y and pos are [N, M], w is [M, K], t is [B, N, M], u is [N], v, b and power are [M], and s is a scalar.
CASES = """
x + v - y * s
x / pos - 2 / power
x * x * x
-x + x // pos + floor(3 * x) * y
x % pos
pos ** y
x ** 3 + x ** 2 + x ** 1 + x ** 0 + pos ** -1.5 + 2 ** y
maximum(x, y) + minimum(x, v) * maximum(y, 0)
abs(x)
exp(x) + expm1(y)
log(pos) + log1p(power)
sqrt(pos) + rsqrt(power)
tanh(x) + erf(y)
sin(x) * cos(y)
select(x > y and x < 1, x * y, v)
select(x > 0, sqrt(abs(x)), x)
f64(i64(3 * x)) * y + f64(x > 0)
full([N, M], s) + zeros_like(x) + ones([M], f64) * f64(iota(M))
tensor([s, 2 * s, u[1]])
sum(x) + sum(t, axis = [0, 2])
sum(t, axis = 1, keepdims = true) * mean(t, axis = -1, keepdims = true)
prod(x, axis = 1) + prod(y)
prod(select(x > 0, x, 0) + 0 * y, axis = 0)
max(x, axis = 0) + min(t, axis = [0, 1]) * max(y)
max(x[rows], axis = 0, keepdims = true)
x[argmax(u)] * y[:, argmin(v)][0]
cumsum(x, axis = 0) + cumsum(t, axis = 2)
x @ w
x @ v + u @ (y @ v)
t @ w
t @ transpose(t)
einsum("bnm,nm->b", t, x)
einsum("n,m->mn", u, v)
einsum("nm,mk,bnm->kb", x, w, t)
einsum("ii->i", x @ transpose(y))
reshape(t, [B * N, 2, M // 2])
flatten(x) * s
transpose(t, [2, 0, 1])
broadcast(v, [B, N, M]) + broadcast(u[:, None], [N, M])
x[1:, :-1]
x[::2, ::-1]
t[1, -1, 3:0:-2]
t[..., None, 1::2]
x[:0]
concat([x, y, x[:1]]) + 1
concat([x, x @ w], axis = 1)
stack([v, b, v], axis = 1)
pad(x, [(1, 2), (0, 1)], constant_values = s)
flip(t, axis = 1)
windows(x, 1, 3)
windows(t, 2, 2, 2)
windows(windows(t, 1, 2), 2, 1, 3)
x[rows]
t[:, rows, 1:]
x[iota(N), labels]
take_along_axis(x, labels[:, None])
scatter_add(x, rows, transpose(w))
scatter_add(x, labels[:, None], u[:, None], axis = 1)
sort(x) + sort(y, axis = 0, descending = true)
top_k(x, 2).0
var a = x; a[1] = v; a
var a = x; a[1:, ::2] *= s; a[0, 0] = a[2, 2]; a
var a = x; a[1:] = a[:-1] * y[1:]; a
var a = x; a[:, iota(2) * 3 % M] = y[:, :2]; a
if s > 0 { x * s } else { exp(y) }
if N > M { x } else { x * y }
var a = v; for i in 0..N { a = tanh(a * x[i] + b) }; a
var a = v; for row in x { a = sin(a) * row }; a
var a = x; for i in 1..N { a[i] += sin(a[i - 1]) * v }; a
var a = v; for i in 0..K { a += x[rows[i]] * cos(a) }; a
var a = s; for i in 0..M { a += sin(sum(v[:i + 1]) * a) }; a
var a = v; var c = b; for i in 0..K { (a, c) = (c, sin(a * c)) }; a
var a = s; for i in 0..N { for j in 0..i { a = sin(a + u[j] * u[i]) } }; a
var a = pos; while sum(a) < 60 { a = a * 1.4 + sin(y) / 9 }; a
var a = v; for each in [b, v * b, x[0]] { a = sin(a) * each }; a
vmap(fn(row, e) { if e > 0 { row * e } else { cos(row) * v } })(x, u)
checkpoint(fn(a) { tanh(a @ w) * s })(x)
grad(fn(a) { sum(sin(a * y) * x) })(x)
relu(x)
gelu(x)
gelu_tanh(x)
sigmoid(x)
silu(x)
softmax(t)
softmax(select(iota(N)[:, None] >= iota(M)[None, :], x, -inf))
log_softmax(x)
logsumexp(x)
layer_norm(x, v, b)
rms_norm(x, v)
batch_norm(transpose(t), v, power, b, x[0])
attention(x, y, pos)
attention(t, sin(t), cos(t), causal = true)
rope(x)
cross_entropy(x, labels)
mse(x, y)
conv2d(t, stack([t[:, :2, :2], t[:, 1:3, 2:4]]))
conv2d(t, cos(t[None, :, :3, :2]), stride = 2, padding = 1)
max_pool2d(t, 2)
max_pool2d(t, 3, stride = 1, padding = 1)
avg_pool2d(t, 3, stride = 2, padding = 1)
conv_transpose2d(t, cos(t[:, None, :3, :2]), stride = 2, padding = 1, output_padding = 1)
group_norm(concat([x, y], axis = 1), concat([v, b]), concat([b, v]), num_groups = 2)
""".strip().splitlines()

# The batch's examples would give these different sizes, which vmap refuses.
RAGGED = ["sum(sin(compress(x, u > 0)) * v)", "var a = x; a[x > 0] = s; a * sum(y[y < 0] ** 2)"]


@pytest.mark.parametrize("body", CASES)
def test_derivatives(body):
    check(body)


@pytest.mark.parametrize("body", RAGGED)
def test_derivatives_with_sizes_found_at_run_time(body):
    check(body, entries=("first", "second"))


def test_stop_gradient():
    check("x * stop_gradient(x * y) + stop_gradient(v)", differences=False)


def test_casts_between_floats():
    check("f64(sin(f32(x))) * y", differences=False, tolerance=1e-5)


@pytest.mark.parametrize("body", CASES[::20])
def test_compiled_derivatives(body):
    check(body, "jit", entries=("first",))


@pytest.mark.parametrize("backend", THROUGH_MLIR)
@pytest.mark.parametrize("body", CASES[6::30])
def test_derivatives_through_mlir(body, backend):
    check(body, backend, entries=("first",))


def test_the_cases_reach_every_primitive():
    reached = set()
    for body in [*CASES, *RAGGED]:
        module = kina_types.check(Subject(body).source(())).module
        for statement in nested(kina_ad.stage(module, "subject").module.functions[0].body):
            operation = statement.op
            reached |= {
                type(operation).__name__,
                *(getattr(operation, key, "") for key in ("function", "kind")),
            }
    primitives = """Constant Iota Map Reduce Contract Reshape Transpose Broadcast Slice Concat Update
        Gather Scatter Windows Cumulate Sort Positions If For While sum prod max min argmax argmin"""
    on_floats = set(get_args(ops.Elementwise)) - {"equal", "not_equal", "less_equal", "or", "not"}
    assert {*primitives.split(), *on_floats} <= reached


def test_the_cases_reach_all_of_std_nn():
    """Dropout is random, and is tested with std.random."""
    declared = re.findall(r"^fn (\w+)", files("kina_types").joinpath("std/nn.kina").read_text(), re.MULTILINE)
    assert set(declared) - {"dropout"} == set(in_jax.STD_NN) <= set(re.findall(r"\w+", " ".join(CASES)))


@pytest.mark.parametrize("part", range(4), ids=["value", "jvp", "gradient", "curvature"])
def test_a_slight_disagreement_with_jax_is_noticed(part, monkeypatch):
    body = "sin(x) * y"
    expected = list(Subject(body).in_jax())
    expected[part] = jax.tree.map(lambda leaf: leaf * (1 + 1e-7), expected[part])
    monkeypatch.setattr("derivative_oracle._expected", lambda _: expected)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check(body)


def test_a_gradient_that_is_not_the_rate_of_change_is_noticed():
    with pytest.raises(AssertionError, match="difference of f"):
        check("x * stop_gradient(x)", entries=("first",))
