import numpy as np
import pytest
from hw_support import DTYPES, SCHEDULES, FailedError, compiled, flat, normal, whole

from kina_hw.plan import steps
from kina_hw.plan.fusion import fuse

SHAPES = [(0, 0), (0, 3), (3, 0), (1, 1), (2, 7), (5, 33), (70, 65), (3, 9000), (9000, 3), (300, 700)]


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_reductions_along_each_axis(schedule):
    source = """fn f[M, N](x: f32[M, N]) {
      (sum(x), sum(x, 0), sum(x * x, 1), max(x, 0), min(x), any(x > 3.0, 1), sum(x[:, ::2]), x - max(x))
    }"""
    for shape in SHAPES:
        compiled(source, SCHEDULES[schedule]).agrees(whole(*shape))


@pytest.mark.parametrize("dtype", [name for name in DTYPES if name != "bool"])
def test_reductions_of_each_type(dtype):
    source = f"""fn f[M, N](x: {dtype}[M, N]) where M >= 1, N >= 1 {{
      (sum(x, 1), max(x, 0), argmax(x, 1), argmin(x, 0), cumsum(x, 0), cumsum(x, 1), sort(x))
    }}"""
    for shape in SHAPES[3:7]:
        compiled(source).agrees(whole(*shape, dtype=dtype))


def test_nan_and_infinity_in_reductions_and_sorts():
    function = compiled("fn f[N](x: f32[N]) where N >= 1 { (max(x), min(x), argmax(x), argmin(x), sort(x)) }")
    for length in (1, 9, 100, 300_000):
        x = whole(length)
        function.agrees(np.full(length, -np.inf, np.float32))
        for place in (length - 1, length // 2, 0):
            x[place] = np.nan
            function.agrees(x)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_rows_are_normalised_in_one_kernel(schedule):
    source = """import std.nn { gelu, layer_norm, softmax }
    fn f[M, N](x: f32[M, N], w: f32[N], b: f32[N]) { (softmax(x), gelu(layer_norm(x, w, b))) }"""
    both = compiled(source, SCHEDULES[schedule])
    assert both.program.kernel_count == 2
    for m, n in SHAPES:
        both.agrees(normal(m, n), normal(n), normal(n, seed=1), tolerance=1e-4)


def test_long_sums_are_accurate():
    sums = compiled("fn f[M, N](x: f32[M, N], y: f32[N, M]) { (sum(x), sum(x, 1), sum(y, 0)) }")
    x = np.full((2, 3_000_000), 0.1, np.float32)
    everything, rows, columns = sums(x, x.T)
    exact = 3_000_000 * float(x[0, 0])
    np.testing.assert_allclose([everything / 2, *rows, *columns], exact, rtol=1e-6)


def test_bits_do_not_depend_on_threads():
    function = compiled("fn f[M, N](x: f32[M, N]) { (sum(x), sum(x, 0), sum(x, 1), tanh(x)) }")
    first, *others = (function(normal(601, 1003), threads=threads) for threads in (1, 2, 7))
    assert all([x.tobytes() for x in other] == [x.tobytes() for x in first] for other in others)


def test_views_and_pieces():
    source = """fn f[M, N](x: f32[M, N], y: u8[N, M]) {
      (
        transpose(x) + f32(y), flip(x, 1)[::2], concat([x, f32(transpose(y)), x * 2.0], axis = 1),
        reshape(flatten(transpose(x)), [M, N]), select(iota(M)[:, None] >= iota(N)[None, :], x, -1.0),
      )
    }"""
    for m, n in SHAPES:
        compiled(source).agrees(whole(m, n), whole(n, m, dtype="u8"))


def test_padding_two_axes_copies_once():
    padded = compiled("fn f[M, N](x: f32[M, N]) { pad(x + 1.0, [(1, 2), (3, 0)], 7.0) }")
    for m, n in SHAPES[:7]:
        padded.agrees(whole(m, n))
        assert padded.allocations == [4 * (m + 3) * (n + 3)]


def test_gather_scatter_and_compress():
    source = """fn f[V, D, S](table: f32[V, D], rows: Index[V][S], each: Index[V][S, D], x: f32[S, D]) {
      (
        table[rows] * 2.0, take_along_axis(table, each, 0), sum(table[rows], 0), scatter_add(table, rows, x),
        compress(flatten(x), flatten(x) > 0.0),
      )
    }"""
    for v, d, s in [(1, 0, 2), (3, 2, 0), (5, 19, 40), (50, 300, 1000)]:
        rows, each = (np.random.default_rng(0).integers(0, v, shape) for shape in (s, (s, d)))
        compiled(source).agrees(whole(v, d), rows, each, whole(s, d))


def test_a_long_entry_that_is_left_unoptimised_still_computes_and_fails_rightly():
    steps = "y = flip(cumsum(y)) % 7 + x\n" * 330
    long = compiled(
        f"fn f[N](x: f32[N]) {{ var y = x\n{steps}for i in 0..N {{ y = flip(y) + 1 }}\nrequire N < 9\ny }}"
    )
    assert long.program.entry_only_directs
    long.agrees(whole(8))
    with pytest.raises(FailedError, match="K7110"):
        long(whole(9))


@pytest.mark.parametrize("dtype", ["f32", "f64", "bf16", "u8", "bool"])
def test_every_other_element_is_read_to_the_last_and_no_further(dtype):
    halves = compiled(f"fn f[N](x: {dtype}[N]) {{ x[::2] }}")
    for n in [*range(36), 127, 128, 129, 161]:
        halves.agrees(whole(n, dtype=dtype))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_transpositions_go_in_tiles(schedule):
    source = """fn f[B, M, N](a: f32[B, M, N], b: f64[N, B, M], c: bf16[M, N], d: i64[M, N]) {
      (transpose(a) + f32(transpose(b, [1, 0, 2])) * f32(transpose(c)), transpose(b, [2, 1, 0]), transpose(d))
    }"""
    turned = compiled(source, SCHEDULES[schedule])
    assert str(turned.program).count("call turn") == 4
    for b, m, n in [(0, 3, 2), (1, 0, 2), (1, 2, 0), (1, 1, 1), (2, 17, 3), (3, 64, 65), (2, 130, 207)]:
        turned.agrees(
            whole(b, m, n), whole(n, b, m, dtype="f64"), whole(m, n, dtype="bf16"), whole(m, n, dtype="i64")
        )


@pytest.mark.parametrize("axis", [0, 1])
def test_top_k_sorts_only_what_may_come_first(axis):
    source = f"fn f[N, K](x: f32[N, N]) where K <= N {{ top_k(x, K, axis = {axis}) }}"
    (sort,) = (x.statement.op for x in fuse(flat(source))[0].body.steps if isinstance(x, steps.Perform))
    assert isinstance(sort, steps.Leading)
    for n, k in [(0, 0), (5, 0), (5, 5), (34, 1), (35, 1), (150, 0), (150, 3), (150, 58), (150, 149)]:
        # Ties, NaN, and rows in which each element beats all before it.
        x = np.where(whole(n, n, seed=1) == 4, np.nan, whole(n, n)).astype("f")
        for each in (x, whole(n, n), np.arange(n * n, dtype="f").reshape(n, n)):
            compiled(source).agrees(each, K=k)
