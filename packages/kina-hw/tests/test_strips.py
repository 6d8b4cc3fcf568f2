import random
import re

import numpy as np
import pytest
from hw_support import compiled, flat, normal

from kina_hw.strips import cut_into_strips, loops
from kina_types.core import ops
from kina_types.core.walk import nested
from kina_types.interpreter import interpret

HEAD = """import std.nn { attention, logsumexp, softmax }
fn attend[H, S, N, E](q: f32[H, S, E], k: f32[H, N, E], v: f32[H, N, E]) {
  let (i, j, scores) = (iota(S)[:, None], iota(N)[None, :], q @ transpose(k))
"""
FORWARD = "\n}\nfn f[H, S, N, E](q: f32[H, S, E], k: f32[H, N, E], v: f32[H, N, E]) { attend(q, k, v) }"
BACKWARD = """\n}\nfn f[H, S, N, E](q: f32[H, S, E], k: f32[H, N, E], v: f32[H, N, E]) {
  grad(fn(t) { sum(tanh(attend(t.0, t.1, t.2))) })((q, k, v))
}"""
# With each, the share of the columns that the strips compute for 960 rows and columns.
FORMS = {
    "plain": ("softmax(scores) @ v", 1.0),
    "std": ("attention(q, k, v, causal = true)", 0.55),
    "added": ("softmax(scores * 0.5 + select(j > i, -inf, 0.0)) @ v", 0.55),
    "offset": ("softmax(select(i + N - S >= j, scores, -inf)) @ v", 0.55),
    "window": ("softmax(select(i >= j and i - j < 96, scores, -inf)) @ v", 0.1891),
    "upper": ("softmax(select(not (j < i), scores, -inf)) @ v", 0.55),
    "multiplied": ("(tanh(scores) * f32(i >= j)) @ v", 0.55),
    "finite fill": ("softmax(select(i >= j, scores, -3.0)) @ v", 1.0),
    "either": ("softmax(select(i >= j or j < 5, scores, -inf)) @ v", 1.0),
    "mask after the sum": ("select(i >= j, softmax(scores), 0.0) @ v", 1.0),
    "by hand": ("let e = exp(scores - max(scores, -1, keepdims = true)); e @ v / sum(e, -1)[..., None]", 1.0),
}
SIZES = [(2, 0, 3, 2), (2, 3, 0, 2), (1, 1, 1, 1), (2, 97, 97, 5), (1, 200, 290, 8), (1, 290, 200, 8)]


def inputs(h, s, n, e):
    return normal(h, s, e), normal(h, n, e, seed=1), normal(h, n, e, seed=2)


def strip_loops(source):
    statements = nested(cut_into_strips(flat(source)).functions[0].body)
    return [each.op for each in statements if isinstance(each.op, ops.For) and each.op.index == "strip'"]


def share_computed(source):
    dims, total = {"H": 1, "S": 960, "N": 960, "E": 1, "batch'0": 0}, 0
    loop, *_ = strip_loops(source)
    product = next(each for each in loop.body.statements if isinstance(each.op, ops.Contract))
    for strip in range(loop.stop.evaluate(dims)):
        total += np.prod([n.evaluate(dims | {loop.index: strip}) for n in product.results[0].type.dims])
    return total / 960**2


@pytest.mark.parametrize("form", FORMS)
def test_forward(form):
    body, share = FORMS[form]
    source = HEAD + body + FORWARD
    assert share_computed(source) == pytest.approx(share, abs=1e-3)
    for sizes in SIZES:
        compiled(source).agrees(*inputs(*sizes), tolerance=1e-4)


@pytest.mark.parametrize("form", ["plain", "std", "window", "by hand"])
def test_backward(form):
    for sizes in SIZES[2:5]:
        compiled(HEAD + FORMS[form][0] + BACKWARD).agrees(*inputs(*sizes), tolerance=2e-4)


@pytest.mark.parametrize("tail", [FORWARD, BACKWARD], ids=["forward", "backward"])
@pytest.mark.parametrize("form", ["plain", "std"])
def test_the_square_never_exists(form, tail):
    function = compiled(HEAD + FORMS[form][0] + tail)
    function(*inputs(1, 4000, 4000, 2), threads=1)
    assert max(function.allocations) < 4000 * 4000 * 4 / 10


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("let p = softmax(scores); (p @ v, p)", 0),
        ("(tanh(scores) @ v + q) @ transpose(k) @ v", 0),
        ("cumsum(softmax(scores), 1) @ v", 0),
        ("(softmax(scores) @ v, logsumexp(scores), sum(scores * scores), sum(exp(scores), 1))", 1),
        ("let p = softmax(scores); (p * sum(p @ v, -1, keepdims = true)) @ k", 2),
        ("transpose(softmax(transpose(scores))) @ v", 1),
    ],
)
def test_other_consumers(body, count):
    source = HEAD + body + FORWARD
    assert len(strip_loops(source)) == count
    for sizes in [(2, 5, 7, 3), (1, 1100, 1000, 2)]:
        compiled(source).agrees(*inputs(*sizes), tolerance=2e-3)


@pytest.mark.parametrize(
    ("source", "passes"),
    [
        (HEAD + FORMS["std"][0] + FORWARD, 3 * 3),
        # The strips of a head add to the same gradients of the keys, so only the heads are independent.
        (HEAD + FORMS["std"][0] + BACKWARD, 3 * 3 + 3),
        (HEAD + "softmax(select(i >= j, scores - mean(scores, 0), -inf)) @ v" + FORWARD, 3),
    ],
    ids=["forward", "backward", "mixed heads"],
)
def test_heads_and_strips_run_side_by_side_where_they_are_independent(source, passes):
    function = compiled(source)
    function.agrees(*inputs(3, 200, 200, 4), tolerance=2e-4)
    assert function.passes == passes


@pytest.mark.parametrize(
    ("body", "wide_divisions"),
    [("softmax(scores) @ v", 0), ("exp(scores) / sum(exp(scores), -1, keepdims = true) @ v", 1)],
)
def test_only_weights_of_at_most_one_are_divided_last(body, wide_divisions):
    (loop,) = strip_loops(HEAD + body + FORWARD)
    needed = set(loop.body.results)
    for statement in reversed(loop.body.statements):
        needed.update(statement.operands if needed.intersection(statement.results) else ())
    divisions = [x.results[0] for x in loop.body.statements if x.op == ops.Map("divide")]
    assert sum(x in needed and str(x.type.dims[-1]) == "N" for x in divisions) == wide_divisions


WIDE = [
    "softmax({w})", "transpose(softmax(transpose({w})))", "tanh({w})", "{w} * {w}", "{w} + {w}", "{w} * 0.5",
    "select({m}, {w}, 0.0)", "softmax(select({m}, {w}, -inf))", "{w} * f32({m})",
    "exp(select({m}, -inf, tanh({w})))",
    "{w} - mean({w}, -1, keepdims = true)", "{w} * sum({w}, 0)", "{w} + sum(k, -1)[:, None, :]",
    "({w} @ v) @ transpose(k) * 0.1", "{w} * sum(q, -1, keepdims = true)", "select({m}, {w}, {w})",
    "{w} + sum(sum(k, 0), -1)",
]  # fmt: skip
MASKS = [
    "i >= j",
    "i > j",
    "j <= i + 2",
    "i <= j",
    "i - j < 3 and i >= j",
    "j - i > N - S",
    "i + j < N",
    "i == j",
]
RESULTS = [
    "{w} @ v",
    "{w} @ k",
    "transpose({w}) @ q",
    "sum({w}, -1)",
    "max({w}, -1)",
    "sum({w}, 1)",
    "sum({w})",
]


@pytest.mark.parametrize("seed", range(60))
def test_random_groups_keep_their_meaning(seed, monkeypatch):
    monkeypatch.setattr(loops, "LEAST_ROWS", 3)
    monkeypatch.setattr(loops, "_ELEMENTS", 1)
    monkeypatch.setattr(loops, "_LEAST_ELEMENTS", 130)
    chance, names, lines = random.Random(seed), ["scores"], []

    def filled(forms):
        pick = {"{w}": lambda: chance.choice(names[-2:]), "{m}": lambda: f"({chance.choice(MASKS)})"}
        return re.sub(r"{.}", lambda found: pick[found[0]](), chance.choice(forms))

    for n in range(chance.randint(1, 4)):
        lines.append(f"let w{n} = {filled(WIDE)}")
        names.append(f"w{n}")
    others = [filled(RESULTS) for _ in range(chance.randint(0, 2))]
    if seed % 2:
        result = " + ".join([f"{names[-1]} @ v", *[f"mean({each})" for each in others]])
    else:
        result = f"({', '.join([f'{names[-1]} @ v', *others])})"
    module = flat(HEAD + "; ".join([*lines, result]) + (BACKWARD if seed % 2 else FORWARD))
    for h, s, n, e in [
        (3, 8, 8, 2),
        (2, 12, 11, 1),
        (1, 7, 11, 3),
        (2, 10, 4, 1),
        (1, 0, 2, 1),
        (1, 2, 0, 1),
    ]:
        dims, arrays = {"H": h, "S": s, "N": n, "E": e}, list(inputs(h, s, n, e))
        for got, wanted in zip(
            *[interpret(x, dims, arrays) for x in (cut_into_strips(module), module)], strict=True
        ):
            # A row with nothing visible is NaN, which whole matrices also spread through their zeros.
            got = np.where(np.isnan(wanted), np.nan, got)
            np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-3)
