"""Sparse loops, interpreted and compiled under guard pages, against the dense meaning of the same program."""

import os
import random

import numpy as np
import pytest
from hw_support import HOST, SCHEDULES, Compiled, flat, normal
from sparse_programs import Programs, random_format

import kina_sparse
from kina_types.core.types import DType
from kina_types.core.verify import verify
from kina_types.interpreter import interpret

SEEDS = range(*map(int, os.environ.get("KINA_SPARSE_SEEDS", "0:10").split(":")))


def holes(*shape, density=0.3, dtype="f64", seed=0):
    """With empty rows. No two values are equal, so that no maximum is a tie by chance."""
    rng = np.random.default_rng([seed, *shape])
    kept = (rng.random(shape) < density) & (rng.random((*shape[:-1], 1)) < 0.8)
    return np.where(kept, normal(*shape, dtype=dtype, seed=seed) * 3, 0).astype(normal(dtype=dtype).dtype)


class Both:
    def __init__(self, source, index=DType.I32, target=HOST):
        self.source, self.meaning = source, flat(source)
        self.module = kina_sparse.lower(self.meaning, index).module
        assert [fault.message for fault in verify(self.module, flat=True)] == []
        self.compiled = Compiled(self.module, target)

    def agree(self, *arrays, interpreted=True, tolerance=1e-9):
        dims = self.compiled._dims(arrays, {})
        runs = [self.compiled(*arrays), *([interpret(self.module, dims, arrays)] if interpreted else [])]
        for results in runs:
            for got, wanted in zip(results, interpret(self.meaning, dims, arrays), strict=True):
                assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
                got, wanted = got.astype(float), wanted.astype(float)
                np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=self.source)


def check_random(source, seed):
    both = Both(source, (DType.I32, DType.I64)[seed % 2], list(SCHEDULES.values())[seed % 3])
    for m, n, d, density in [
        (5, 7, 2, 0.4),
        (3, 4, 1, 0.0),
        (0, 3, 1, 0.5),
        (2, 0, 2, 0.5),
        (41, 37, 70, 0.5),
    ]:
        stored = [
            holes(*shape, density=density, seed=seed + k) for k, shape in enumerate([(m, n), (m, n), (n, n)])
        ]
        dense = [normal(*shape, dtype="f64", seed=9) / 4 for shape in [(m, n), (n, d), (m, d)]]
        both.agree(*stored, *dense, interpreted=m < 10, tolerance=1e-7)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_expressions_equal_the_dense_result(seed):
    check_random(Programs(seed).value(), seed)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_random_gradients_equal_the_dense_ones(seed):
    check_random(Programs(seed).gradient(), seed)


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_mttkrp_and_its_gradients_make_no_large_intermediate(seed):
    both = Both(f"""{random_format(random.Random(seed), "own", 3)}
    fn f[I, K, L, J](x: f64[I, K, L], b: f64[K, J], c: f64[L, J]) {{
      let t = sparse(x, {["csf", "coo", "own"][min(seed, 2)]})
      let (dt, db, dc) = grad(fn(p) {{
        let (t, b, c) = p
        sum(sin(einsum("ikl,kj,lj->ij", t, b, c)))
      }})((t, b, c))
      (einsum("ikl,kj,lj->ij", t, b, c), dense(dt) * x, db, dc, sum(t, 1))
    }}""")
    both.agree(holes(3, 4, 5), normal(4, 2, dtype="f64"), normal(5, 2, dtype="f64"))
    both.agree(
        holes(20, 5, 21, density=0.05),
        normal(5, 200, dtype="f64"),
        normal(21, 200, dtype="f64"),
        interpreted=False,
    )
    assert max(both.compiled.allocations) < 5 * 20 * 200 * 8


@pytest.mark.parametrize("format_", ["csr", "coo"])
def test_batches_of_short_rows_beside_long_ones(format_):
    both = Both(f"fn f[M, N](a: f64[M, N], x: f64[N]) {{ sparse(a, {format_}) @ x }}")
    a = holes(400, 128, density=0.05)
    # The first batch fills its buffer exactly, and the second has one entry too many.
    a[:256], a[:32], a[128:160], a[255, 7] = 0, normal(32, 128), normal(32, 128, seed=1), 1
    both.agree(a, normal(128, dtype="f64"), interpreted=False)


def test_many_tasks_give_the_same_bits_on_any_number_of_threads():
    both = Both(
        """fn f[N, D](x: f32[N, N], h: f32[N, D]) where D >= 1 {
      let a = sparse(x, csr)
      let vectors = (a @ h[:, 0], h[:, 0] @ a, max(sparse(x, coo), 0))
      (a @ h, transpose(a) @ h, vectors, dense(a * (h @ transpose(h))), dense(a @ a + transpose(a)))
    }"""
    )
    x = holes(600, 600, density=0.26, dtype="f32") / 8
    x[7] = 1
    arrays = x, normal(600, 80)
    both.agree(*arrays, interpreted=False, tolerance=1e-3)
    for alone, shared in zip(
        both.compiled(*arrays, threads=1), both.compiled(*arrays, threads=5), strict=True
    ):
        assert alone.tobytes() == shared.tobytes()


@pytest.mark.parametrize(("dtype", "tolerance"), [("f16", 2e-2), ("bf16", 1e-1), ("i8", 0), ("i64", 0)])
def test_other_element_types(dtype, tolerance):
    both = Both(f"""fn f[N](x: {dtype}[N, N], h: {dtype}[N, 3]) {{
      let a = sparse(x, csc)
      (a @ h, dense(a @ a - a), max(a, 1), prod(a, 0), any(a > 1, 1), all(a != 0, 0))
    }}""")
    both.agree(
        holes(6, 6, density=0.8, dtype=dtype), holes(6, 3, density=1, dtype=dtype), tolerance=tolerance
    )


BODIES = {
    "training": """var w = a
        for i in 0..3 { w = w - 0.1 * grad(fn(t) { sum(tanh(t @ h)) })(w) * abs(a) }
        dense(w)""",
    "momentum": """var v = 0 * x
        for i in 0..N { v = h[0, 0] * v + a }
        dense(v)""",
    "while": "var w = a\n while sum(abs(w)) > 1 { w = 0.5 * w }\n dense(w)",
    "branches": "dense(if sum(h) > 0 { a @ a } else { transpose(a) }) + dense(if N > 3 { a } else { 2 * a })",
    "gradient of branches": "dense(grad(fn(t) { if N > 3 { sum(sin(t @ h)) } else { sum(t * t) } })(a)) * x",
    "recursion": "(dense(halved(a, 3)), dense(powers(transpose(a), 2)))",
    "gradient of dense work": "grad(fn(q) { sum(sin((a * softmax(q @ transpose(h))) @ h)) })(h)",
    "normalised": "dense(grad(fn(t) { sum(sin(t / (1 + sum(abs(t), 1, keepdims=true)) @ h)) })(a)) * x",
    "parts": "(dense(a[1:, ::2]), dense(a[1]), a[1, 0], dense(concat([a, transpose(a)], 1)))",
    "padding": "dense(pad(a, [(1, 0), (2, 1)]))",
    "reshapes": "(dense(reshape(a, [N * N])), dense(reshape(transpose(a), [1, N, N])))",
    "lookups": "let n = argmax(x, 1)\n (dense(a[n]), dense(a[:, n]), a[n, argmin(x, 0)])",
    "gradient of a join": "dense(grad(fn(t) { sum(sin(concat([a, t], 0) @ h)) })(a)) * x",
    "gradient of recursion": "dense(grad(fn(t) { sum(halved(t, 2) * x) })(a)) * x",
    "normalised layers": """dense(grad(fn(t) {
        let u = transpose(t / (1 + sum(t * t, 1, keepdims=true)))
        var y = h
        for i in 0..N { y = tanh(u @ y) }
        sum(y) })(a)) * x""",
    "gradient of a slice": "dense(grad(fn(t) { sum(sin(t[1:, :] @ h)) })(a)) * x",
    "gradient of a sparse product": "dense(grad(fn(t) { sum(tanh(t @ t)) })(a)) * x",
    "distances": "dense(a * sum((h[:, None, :] - h[None, :, :]) ** 2, 2))",
    "messages": "sum(a[:, :, None] * h[None, :, :], 1)",
    "examples": "vmap(fn(v) { a @ v })(transpose(h))",
    "edge features": """let e = tanh(a[:, :, None] * h[None, :, :])
        (dense(max(e, 2)), dense(e @ transpose(h)), dense(e[:, :, 1]), dense(sum(e, 2, keepdims=true)))""",
    "einsums": '(dense(einsum("ij,id,jd->ij", a, h, h)), einsum("ii->i", a), einsum("ij,ji->", a, a))',
    "gradient of a changing tensor": """dense(grad(fn(t) {
        var w = t
        for i in 0..N { w = tanh(w) * h[i, 0] }
        sum(w @ h) })(a)) * x""",
    "changing patterns": """var total = zeros([N, N], f64)
        var term = a
        for j in 0..2 { for i in j..N { total += term * h[i, j]\n term = tanh(term @ a) } }
        while sum(abs(term)) > 0.1 { term = 0.2 * (term + transpose(term)) }
        (dense(total), dense(term))""",
    "symmetric layers": """dense(grad(fn(t) {
        let u = t + transpose(t)
        var y = h
        for i in 0..N { y = tanh(u @ y) }
        sum(y) })(a)) * x""",
    "attention layers": """grad(fn(q) {
        var y = q
        for i in 0..N { y = tanh((a * exp(y @ transpose(y) / 4)) @ y) }
        sum(y) })(h)""",
    "gradient of lookups": """let (n, m) = (argmax(h, 0), argmax(x, 1))
        dense(grad(fn(t) { sum(sin(t[n] @ h)) + sum(t[m, argmin(x, 1)]) + sum(t[:, m] ** 3) })(a)) * x""",
    "tangent": "jvp(fn(t) { tanh(t @ h) }, a, a * a)",
    "sparse vector": "let v = sparse(x[0], csf)\n (a @ v, v @ h, sum(v * v), mean(a, 0))",
}


@pytest.mark.parametrize("name", BODIES)
def test_sparse_tensors_compose(name):
    both = Both(f"""import std.nn {{ softmax }}
    fn powers[N](a: f64[N, N], n: i64) -> f64[N, N] {{
      if n == 0 {{ a }} else {{ a + a @ powers(a, n - 1) }}
    }}
    fn halved[N](a: f64[N, N], n: i64) -> f64[N, N] {{ if n == 0 {{ a }} else {{ halved(0.5 * a, n - 1) }} }}
    fn f[N](x: f64[N, N], h: f64[N, 3]) where N >= 2 {{
      let a = sparse(x, csr)
      {BODIES[name]}
    }}""")
    for size in (2, 6):
        both.agree(holes(size, size, density=0.5), normal(size, 3, dtype="f64", seed=size))


def test_what_is_not_stored_ignores_infinity_and_a_stored_zero_does_not():
    both = Both("""fn f[N](x: f32[N, N], v: f32[N]) {
      let a = sparse(x, csr)
      (a @ v, dense(a * v), (a - a) @ v, dense(a / sum(a, 1, keepdims=true)))
    }""")
    product, scaled, zeros, normalised = both.compiled(
        np.float32([[2, 0], [0, 0]]), np.float32([np.inf, np.nan])
    )
    np.testing.assert_array_equal(product, [np.inf, 0])
    np.testing.assert_array_equal(scaled, [[np.inf, 0], [0, 0]])
    np.testing.assert_array_equal(zeros, [np.nan, 0])
    np.testing.assert_array_equal(normalised, [[1, 0], [0, 0]])


def test_coordinates_far_more_than_entries_are_sorted_and_multiplied():
    """This takes the comparison sort, and every level of the workspace's tree."""
    both = Both("""fn f[M, N](x: f32[M, M], y: f32[M, N]) {
      dense(sparse(sparse(x, coo) @ sparse(y, coo), csc))
    }""")
    both.agree(
        holes(3, 3, density=1, dtype="f32"),
        holes(3, 600_000, density=1e-3, dtype="f32"),
        interpreted=False,
        tolerance=1e-5,
    )
