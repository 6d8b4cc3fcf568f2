"""Structure from source to results: what is proved, what is refuted, what is skipped and what is refused."""

import os
import random
from itertools import cycle
from typing import get_args

import numpy as np
import pytest

import kina
import kina_ad
import kina_runtime
import kina_types
from kina_hw.strips import cut_into_strips
from kina_sparse import structure
from kina_sparse.structure import elementwise, rules
from kina_types.core import ops
from kina_types.core.verify import verify
from kina_types.core.walk import nested
from kina_types.interpreter import interpret

PRELUDE = """
structure window[W](i, j) = j <= i and i < j + W
structure checker(i, j) = (i + j) % 2 == 0
structure blocks(i, j) = i // 4 == j // 4
structure strict(i, j) = j < i
structure steep(i, j) = j <= 2 * i
"""

MASKS = {
    "": lambda i, j: i + j >= 0,
    "lower": lambda i, j: j <= i,
    "upper": lambda i, j: j >= i,
    "diagonal": lambda i, j: j == i,
    "banded(1, 1)": lambda i, j: abs(i - j) <= 1,
    "banded(9, 2)": lambda i, j: (i - j <= 9) & (j - i <= 2),
    "window(70)": lambda i, j: (j <= i) & (i < j + 70),
    "checker": lambda i, j: (i + j) % 2 == 0,
    "blocks": lambda i, j: i // 4 == j // 4,
    "steep": lambda i, j: j <= 2 * i,
}


def typed(shape, written):
    return f"f32[{shape}]" + (f" is {written}" if written else "")


def matrix(written, rows, columns=None, seed=0):
    columns = rows if columns is None else columns
    values = np.random.default_rng(seed).integers(1, 4, (rows, columns)).astype(np.float32)
    return values * MASKS[written](*np.indices((rows, columns)))


def staged(text):
    checked = kina_types.check(PRELUDE + text)
    assert not checked.diagnostics, "\n".join(map(str, checked.diagnostics))
    return kina_ad.stage(checked.module, "f").module


def program(left, right, result, body):
    a, b, c = (typed("N, N", each) for each in (left, right, result))
    return f"fn f[N](a: {a}, b: {b}) -> {c} where N >= 2 {{ {body} }}"


PROVED = [
    ("lower", "lower", "lower", "a @ b + a"),
    ("diagonal", "lower", "lower", "a"),
    ("lower", "upper", "diagonal", "a * b"),
    ("lower", "", "lower", "tanh(a) * b / 3.0 - abs(a) ** 2.0"),
    ("lower", "upper", "upper", "transpose(a) @ b"),
    ("banded(1, 1)", "banded(2, 0)", "banded(3, 1)", "a @ b"),
    ("window(3)", "window(4)", "window(6)", "a @ b"),
    ("strict", "lower", "strict", "a @ b @ a"),
    ("checker", "checker", "checker", "a @ b"),
    ("blocks", "blocks", "blocks", "a @ transpose(b)"),
    ("lower", "", "upper", "flip(flip(a, 0), 1)"),
    ("lower", "", "lower", "reshape(flatten(a), [N, N])"),
    ("lower", "", "lower", "sum(stack([a, a], 0), 0)"),
    ("lower", "", "lower", "max(stack([a, -a], 0), 0) + mean(stack([a, a], 0), 0)"),
    ("lower", "", "lower", "cumsum(a, 0)"),
    (
        "lower",
        "",
        "lower",
        "var w: f32[N, N] is lower = a; for i in 0..2 { w -= grad(fn(t) { sum(t @ b) })(w) }; w",
    ),
    ("lower", "", "strict", "concat([zeros([1, N]), a[:N - 1]], 0)"),
    ("", "", "lower", "select(iota(N)[:, None] >= iota(N)[None, :], a, 0.0)"),
    ("", "", "strict", "select(iota(N)[:, None] <= iota(N)[None, :], 0.0, a)"),
    ("", "", "diagonal", "a * f32(iota(N)[:, None] == iota(N)[None, :])"),
    ("", "", "diagonal", "zeros([N, N])"),
    ("", "", "banded(0, 2)", "keep(keep(a, upper), banded(5, 2))"),
    ("lower", "diagonal", "lower", "if sum(a) > 9.0 { a } else { b }"),
    ("lower", "", "lower", "var x = a; for i in 0..3 { x = x @ a }; x"),
    ("lower", "", "lower", "var x = zeros([N, N]); for i in 0..3 { x += a }; x"),
    ("diagonal", "banded(1, 0)", "lower", "var x: f32[N, N] is lower = a; for i in 0..7 { x = x @ b }; x"),
    ("lower", "", "lower", "var x = a; while sum(x) > 1.0 { x = x * 0.5 }; x"),
    ("", "", "lower", "var x = zeros([N, N]); for i in 0..N { x[i, 0:i + 1] = a[i, 0:i + 1] }; x"),
    ("lower", "", "lower", "grad(fn(t) { sum((t @ b) * b) })(a)"),
    ("lower", "", "lower", "grad(fn(t) { sum(t * a) })(b)"),
    ("lower", "", "lower", "vmap(fn(m) { m @ a })(stack([a, a], 0))[1]"),
    ("banded(0, 1)", "", "nm(2, 4)", "a"),
    ("", "", "nm(2, 4)", "keep(a, nm(2, 4)) * b * 2.0"),
    ("", "", "nm(4, 8)", "keep(keep(a, nm(2, 4)), lower)"),
    ("", "", "nm(2, 4)", "let w = keep(a, nm(2, 4)); w + w * b"),
    (
        "",
        "",
        "nm(2, 4)",
        "let w: f32[N, N] is nm(2, 4) = keep(a, nm(2, 4)); w - grad(fn(t) { sum(t @ b) })(w)",
    ),
    ("lower", "", "lower and banded(4, 0)", "keep(a, banded(2, 2)) @ keep(a, banded(2, 2))"),
]


def sample(written, size, seed):
    values = matrix("", size, seed=seed)
    if not written:
        return values
    return interpret(staged(f"fn f[N](a: f32[N, N]) {{ keep(a, {written}) }}"), {"N": size}, [values])[0]


@pytest.mark.parametrize(("left", "right", "result", "body"), PROVED)
def test_what_is_proved_keeps_its_meaning_and_has_the_structure(left, right, result, body):
    module = staged(program(left, right, result, body))
    resolved = structure.resolve(module)
    assert not verify(resolved, flat=True)
    assert not any(isinstance(x.op, ops.Structured | ops.Keep) for x in nested(resolved.functions[0].body))
    arguments = [sample(left, 11, 1), sample(right, 11, 2)]
    [wanted] = interpret(module, {"N": 11}, arguments)
    [found] = interpret(resolved, {"N": 11}, arguments)
    np.testing.assert_allclose(found, wanted, rtol=1e-5)
    for each in result.split(" and "):
        kept = staged(f"fn f[N](a: f32[N, N]) {{ keep(a, {each}) }}")
        np.testing.assert_array_equal(interpret(kept, {"N": 11}, [found])[0], found)


@pytest.mark.parametrize(
    ("left", "right", "result", "body", "code", "counterexample"),
    [
        ("lower", "", "lower", "a @ transpose(a)", "K5310", {"N": 2, "i": 0, "j": 1}),
        ("lower", "", "diagonal", "a", "K5310", {"N": 2, "i": 1, "j": 0}),
        ("lower", "", "lower", "exp(a)", "K5310", {"N": 2, "i": 0, "j": 1}),
        ("lower", "", "lower", "a + 1.0", "K5310", {"N": 2, "i": 0, "j": 1}),
        ("lower", "", "lower", "b / a", "K5310", {"N": 2, "i": 0, "j": 1}),
        ("lower", "", "lower", "cumsum(a, 1)", "K5310", {"N": 2, "i": 0, "j": 1}),
        ("banded(1, 1)", "banded(2, 0)", "banded(2, 1)", "a @ b", "K5310", {"N": 4, "i": 3, "j": 0}),
        ("lower", "upper", "lower", "if sum(a) > 0.0 { a } else { b }", "K5310", {"N": 2, "i": 0, "j": 1}),
        ("banded(1, 0)", "", "banded(9, 0)", "var x = a; for i in 0..N { x = x @ a }; x", "K5310", None),
        ("lower", "", "lower", "var x: f32[N, N] is lower = a; for i in 0..2 { x = b }; x", "K5310", None),
        ("nm(2, 4)", "nm(2, 4)", "nm(2, 4)", "a + b", "K5320", {"N": 3, "i": 0, "j": 2}),
        ("nm(2, 4)", "", "nm(2, 4)", "transpose(a)", "K5320", {"N": 3, "i": 0, "j": 2}),
        ("nm(2, 4)", "", "nm(2, 4)", "flip(a, 1)", "K5320", None),
        ("nm(2, 4)", "", "nm(1, 2)", "a", "K5320", {"N": 2, "i": 0, "j": 1}),
        ("banded(1, 1)", "", "nm(2, 4)", "a", "K5320", {"N": 3, "i": 1, "j": 2}),
        (
            "nm(2, 4)",
            "",
            "nm(2, 4)",
            "var x = a; for i in 0..2 { x = keep(b, nm(2, 4)) }; x + a",
            "K5320",
            None,
        ),
    ],
)
def test_what_is_false_is_refuted_at_the_smallest_entry(left, right, result, body, code, counterexample):
    [found] = structure.check(staged(program(left, right, result, body)))
    assert found.code == code
    assert counterexample in (None, found.counterexample)


SEEDS = range(*map(int, os.environ.get("KINA_STRUCTURE_SEEDS", "0:20").split(":")))

# Each keeps positive entries positive, so that no zero is there by chance.
OPERATIONS = {
    "({} + {})": np.add,
    "({} * {})": np.multiply,
    "({} @ {})": np.matmul,
    "maximum({}, {})": np.maximum,
    "transpose({})": np.transpose,
    "sqrt({})": np.sqrt,
    "flip({}, 0)": lambda x: x[::-1],
    "cumsum({}, 1)": lambda x: np.cumsum(x, 1),
    "keep({}, lower)": np.tril,
    "concat([zeros([1, N]), {}[:N - 1]], 0)": lambda x: np.pad(x[:-1], ((1, 0), (0, 0))),
}


def expression(rng, depth):
    """Its text, and what NumPy makes of it."""
    if depth == 0:
        place = rng.randrange(2)
        return "ab"[place], lambda *arguments: arguments[place]
    text, function = rng.choice([*OPERATIONS.items()])
    texts, parts = zip(*(expression(rng, rng.randrange(depth)) for _ in range(text.count("{}"))), strict=True)
    return text.format(*texts), lambda *arguments: function(*(part(*arguments) for part in parts))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_verdicts_and_values_equal_brute_force(seed):
    rng = random.Random(seed)
    left, right = rng.choices([*MASKS][1:], k=2)
    body, meaning = expression(rng, 3)

    def value(size):
        return meaning(matrix(left, size, seed=1), matrix(right, size, seed=2))

    def holds(written):
        return not any(value(size)[matrix(written, size) == 0].any() for size in (2, 3, 4, 5, 13, 80))

    true = [each for each in [*MASKS][1:] if holds(each)]
    for written in {rng.choice([*MASKS][1:]), rng.choice(true or [""])}:
        module = staged(program(left, right, written, body))
        if faults := structure.check(module):
            at = faults[0].counterexample
            assert value(at["N"])[at["i"], at["j"]] > 0 == matrix(written, at["N"])[at["i"], at["j"]], body
            continue
        assert holds(written), body
        arguments = [matrix(left, 200, seed=1), matrix(right, 200, seed=2)]
        [found] = interpret(structure.resolve(module), {"N": 200}, arguments)
        np.testing.assert_allclose(found, value(200), rtol=1e-4, err_msg=body)


def test_recursion_relies_on_declared_structure_and_must_keep_it():
    text = """
    fn power[N](a: f32[N, N] is lower, n: i64) -> f32[N, N] is lower {{
      if n <= 1 {{ a }} else {{ a @ power({}, n - 1) }}
    }}
    fn f[N](a: f32[N, N] is lower, n: i64) -> f32[N, N] is lower {{ power(a, n) }}
    """
    a = matrix("lower", 5)
    np.testing.assert_array_equal(kina.loads(text.format("a")).f(a, 3), a @ a @ a)
    assert {each.code for each in structure.check(staged(text.format("transpose(a)")))} == {"K5310"}


def test_a_literal_has_the_structure_of_its_zeros():
    text = "fn f() -> f32[2, 2] is {} {{ tensor([[1.0, 0.0], [2.0, 3.0]]) }}"
    assert not structure.check(staged(text.format("lower")))
    assert structure.check(staged(text.format("upper")))[0].counterexample == {"i": 1, "j": 0}


@pytest.mark.parametrize(
    ("left", "right", "body", "share"),
    [
        ("lower", "", "a @ b", 0.55),
        ("", "lower", "a @ b", 0.55),
        ("upper", "", "a @ b", 0.55),
        ("lower", "", "transpose(a) @ b", 0.55),
        ("lower", "lower", "a @ b", 0.39),
        ("lower", "upper", "a @ b", 0.55),
        ("banded(9, 2)", "", "a @ b", 0.03),
        ("window(70)", "window(70)", "a @ b", 0.01),
        ("steep", "", "a @ b", 0.8),
        ("blocks", "", "a @ b", 0.03),
        ("diagonal", "", "a @ b", 0),
        ("", "banded(1, 1)", "a @ b", 0),
        ("", "", "keep(a @ b, lower)", 0.55),
        ("lower", "", "a * (b @ b)", 0.55),
        ("lower", "", "grad(fn(t) { sum((t @ b) * b) })(a)", 0.55),
    ],
)
def test_zeros_are_skipped(left, right, body, share):
    size = 2048
    resolved = structure.resolve(staged(program(left, right, "", body)))
    assert not verify(resolved, flat=True)
    assert work(resolved.functions[0].body, {"N": size}) <= share * size**3


def work(block, sizes):
    """The products that a block's contractions make."""
    total = 0
    for statement in block.statements:
        if isinstance(op := statement.op, ops.Contract):
            extents = (dim.evaluate(sizes) for each in statement.operands for dim in each.type.dims)
            total += np.prod(list(dict(zip((*op.left, *op.right), extents, strict=True)).values()))
        elif isinstance(op, ops.For):
            total += sum(work(op.body, sizes | {op.index: each}) for each in range(op.stop.evaluate(sizes)))
    return total


PRODUCTS = [
    ("lower", ""),
    ("", "upper"),
    ("lower", "lower"),
    ("banded(9, 2)", "window(70)"),
    ("banded(1, 1)", ""),
    ("steep", "diagonal"),
    ("blocks", "checker"),
]


@pytest.mark.parametrize(("left", "right"), PRODUCTS)
def test_products_of_rectangles_equal_numpy(left, right):
    text = f"{PRELUDE}fn f[M, K, N](a: {typed('M, K', left)}, b: {typed('K, N', right)}) {{ a @ b }}"
    compiled = kina.loads(text).f
    for m, k, n in [(0, 3, 2), (3, 0, 2), (3, 2, 0), (1, 1, 1), (200, 385, 50), (401, 97, 193), (53, 7, 400)]:
        a, b = matrix(left, m, k, 1), matrix(right, k, n, 2)
        np.testing.assert_array_equal(compiled(a, b), a @ b)


def test_batches_vectors_and_gradients():
    module = kina.loads("""
    fn batched[B, N](a: f32[B, N, N] is lower, x: f32[N]) { a @ x }
    fn slope[N](a: f32[N, N] is lower, b: f32[N, N]) -> f32[N, N] is lower {
      grad(fn(t) { sum((t @ b) * b) })(a)
    }
    """)
    a, b = np.stack([matrix("lower", 201, seed=seed) for seed in range(2)]), matrix("", 201)
    np.testing.assert_array_equal(module.batched(a, b[0]), a @ b[0])
    np.testing.assert_array_equal(module.slope(a[0], b), np.tril(b @ b.T))


@pytest.mark.parametrize(
    "weights",
    [
        "keep(q @ transpose(q), lower)",
        "softmax(select(iota(N)[:, None] >= iota(N)[None, :], q @ transpose(q), -inf))",
    ],
)
def test_a_masked_matrix_between_products_is_left_to_be_fused(weights):
    text = (
        f"import std.nn {{ softmax }}\nfn f[N](q: f32[N, 4], w: f32[4, 4] is lower) {{ {weights} @ (q @ w) }}"
    )
    body = cut_into_strips(structure.resolve(staged(text))).functions[0].body
    loops = [each for each in body.statements if isinstance(each.op, ops.For)]
    assert {str(each.results[0].type.dims[1]) for each in loops} == {"4"}


def test_a_declared_result_has_its_zeros_whatever_infinities_there_are():
    module = kina.loads(
        """
    fn f[N](a: f32[N, N] is lower, b: f32[N, N] is lower) -> f32[N, N] is lower { a @ b + a / b }
    fn g[N](a: f32[N] is nm(1, 2), b: f32[N]) -> f32[N] is nm(1, 2) { a * b }
    """,
        backend="interpreter",
    )
    a = np.tril(np.full((3, 3), np.inf, np.float32))
    assert not np.triu(module.f(a, a), 1).any()
    assert module.g([0, 2], [np.inf, np.inf]).tolist() == [0, np.inf]


def test_keep_takes_the_largest_of_each_group():
    keep = kina.loads("fn f[N](a: f32[N]) -> f32[N] is nm(2, 4) { keep(a, nm(2, 4)) }").f
    assert keep([1, -5, 3, 2, 7, 7, 7, 0, 1, 2, -3]).tolist() == [0, -5, 3, 0, 7, 7, 0, 0, 0, 2, -3]
    assert keep([]).shape == (0,)


@pytest.mark.parametrize(
    ("written", "element"), [*zip(filter(None, MASKS), cycle(["f32", "f64", "f16", "i8"]))]
)
def test_data_that_breaks_its_structure_is_refused_with_the_position(written, element):
    text = f"{PRELUDE}fn f[M, N](a: {element}[M, N] is {written}) {{ 0 }}"
    function, rng = kina.loads(text, backend="interpreter").f, np.random.default_rng(0)
    good = matrix(written, 301, 290).astype(kina_runtime.ELEMENTS[element])
    function(good)
    function(-good)  # -0.0 is zero
    for row, column in rng.permutation(np.argwhere(good == 0))[:6]:
        bad = good.copy()
        bad[row, column] = 1 if element == "i8" else np.nan
        with pytest.raises(kina.ArgumentError, match=rf"`a` of f: .* at position \[{row}, {column}\]"):
            function(bad)


def test_the_check_covers_batches_groups_and_symbolic_widths():
    module = kina.loads(
        """
    struct Pair[B, N] { w: f32[B, N, N] is upper }
    fn batch[B, N](p: Pair[B, N]) { 0 }
    fn thin[R, C](a: f32[R, C] is nm(2, 4)) { 0 }
    fn band[N, L](a: f32[N, N] is banded(L, 0)) { 0 }
    """,
        backend="interpreter",
    )
    with pytest.raises(kina.ArgumentError, match=r"`p.w` of batch: .* is upper, .* \[1, 1, 0\]"):
        module.batch({"w": [[[1, 1], [0, 1]], [[1, 1], [1, 1]]]})
    module.thin([[1, 0, 0, 1, 1, 1, 0]])
    with pytest.raises(kina.ArgumentError, match=r"\[1, 6\], which is one more than the 2"):
        module.thin([[1, 0, 0, 1, 1, 1, 0], [0, 0, 1, 1, 1, 1, 1]])
    module.band(matrix("lower", 4), L=3)
    with pytest.raises(kina.ArgumentError, match=r"\[3, 0\]"):
        module.band(matrix("lower", 4), L=2)


def test_every_operation_and_function_has_a_rule():
    own = {ops.Map, ops.Structured, ops.Keep, ops.If, ops.For, ops.Parallel, ops.While, ops.Call}
    widening = {ops.Grouped, ops.Collective}
    assert set(rules.RULES) | own | widening == set(get_args(ops.FlatOp))
    special = {"multiply", "and", "power", "select"}
    assert elementwise.UNIONS | elementwise.QUOTIENTS | elementwise.FILLING | special == set(
        get_args(ops.Elementwise)
    )


def test_a_gradient_inside_a_gradient_keeps_the_declared_structure():
    source = """fn f[N](a: f32[N, N] is lower, w: f32[N, N]) {
      grad(fn(t) { sum(grad(fn(u) { sum(u * w) })(t)) * sum(t) })(a)
    }"""
    a, w = np.eye(3, dtype="f"), np.arange(9, dtype="f").reshape(3, 3)
    expected = np.tril(np.full((3, 3), np.tril(w).sum()))
    np.testing.assert_array_equal(kina.loads(source, backend="interpreter").f(a, w), expected)
