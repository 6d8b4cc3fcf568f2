import itertools

import numpy as np
import pytest
from hw_support import HOST, SCHEDULES, compiled, normal, whole

BATCHED = "fn f[B, M, K, N](a: f32[B, M, K], b: f32[B, K, N]) { a @ b }"
# Around the edges of a vector, a register tile, a strip and each cache block.
EDGES = [
    (16, 1030, 300),
    (2, 2100, 4200),
    (17, 5, 9),
    (1, 1, 1),
    (5, 3, 7),
    (6, 8, 16),
    (13, 191, 17),
    (49, 193, 65),
    (11, 400, 257),
    (530, 9, 515),
]


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_every_edge_of_every_schedule(schedule):
    product = compiled(BATCHED, SCHEDULES[schedule])
    for b, m, k, n in [*itertools.product((0, 1, 2), repeat=4), *[(2, *sizes) for sizes in EDGES]]:
        product.agrees(whole(b, m, k), whole(b, k, n, seed=1))


@pytest.mark.parametrize("sizes", [*set(itertools.permutations((4096, 1, 3, 2))), (1, 4096, 5, 4095)])
def test_sizes_up_to_4096(sizes):
    b, m, k, n = sizes
    compiled(BATCHED).agrees(whole(b, m, k), whole(b, k, n, seed=1))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_transposed_operands_and_result(schedule):
    source = """fn f[M, K, N](a: f32[K, M], b: f32[N, K], c: f32[K, N]) {
      (transpose(a) @ transpose(b), transpose(transpose(a) @ c))
    }"""
    products = compiled(source, SCHEDULES[schedule])
    assert products.program.kernel_count == 2
    for m, k, n in EDGES:
        products.agrees(whole(k, m), whole(n, k, seed=1), whole(k, n, seed=2))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_views_are_read_and_slices_written_where_they_lie(schedule):
    source = """fn f[M, K, N](a: f32[2 * M, K + 3], b: f32[K, N], c: f32[M + 2, N + 5]) where M >= 1 {
      var inner = c
      inner[1 : M + 1, 2 : N + 2] = a[::2, 1 : K + 1] @ b
      (inner, flip(a[:M, :K], 0) @ b, broadcast(a[:1, 3:], [2 * M, K]) @ b)
    }"""
    products = compiled(source, SCHEDULES[schedule])
    for m, k, n in [(17, 0, 16), (17, 5, 16), (23, 400, 80), (19, 7, 65), (30, 200, 1040)]:
        products.agrees(whole(2 * m, k + 3), whole(k, n), whole(m + 2, n + 5), M=m)


@pytest.mark.parametrize("dtype", ["u8", "i32", "i64", "f16", "bf16", "f64"])
def test_element_types(dtype):
    product = compiled(f"fn f[M, K, N](a: {dtype}[M, K], b: {dtype}[N, K]) {{ a @ transpose(b) }}")
    for m, k, n in EDGES[2:9]:
        product.agrees(whole(m, k, dtype=dtype), whole(n, k, dtype=dtype, seed=1))


def test_epilogue_and_widening_are_fused():
    layer = compiled("""fn f[B, M, K, N](x: f32[B, M, K], w: bf16[K, N], b: f32[N], r: f32[B, M, N]) {
      r + maximum(x @ f32(w) + b, 0.0)
    }""")
    assert layer.program.kernel_count == 1
    for m, k, n in [(3, 0, 5), *EDGES[2:9]]:
        layer.agrees(whole(2, m, k), whole(k, n, dtype="bf16"), whole(n), whole(2, m, n))


def test_axes_in_any_order():
    source = """fn f[A, B, C, D, E](x: f32[A, C, B, D], y: f32[D, E, C], z: f32[A, B, E, D]) {
      (einsum("acbd,dec->bea", x, y), einsum("acbd,abed->cdea", x, z), einsum("acbd,dec->eba", x[::2], y))
    }"""
    for a, b, c, d, e in [(1, 1, 1, 1, 1), (3, 5, 7, 2, 9), (19, 17, 23, 11, 20), (2, 3, 0, 4, 5)]:
        compiled(source).agrees(whole(a, c, b, d), whole(d, e, c), whole(a, b, e, d))


def test_convolution_needs_no_copy_of_its_windows():
    convolution = compiled("""import std.nn { conv2d }
    fn f[B, C, O, H, W](x: f32[B, C, H, W], w: f32[O, C, 3, 3]) where H >= 3, W >= 3 {
      (conv2d(x, w), conv2d(x, w, stride = 2))
    }""")
    assert convolution.program.kernel_count == 2
    for b, c, o, h, w in [(1, 1, 1, 3, 3), (2, 25, 7, 21, 30), (0, 2, 2, 4, 4)]:
        convolution.agrees(whole(b, c, h, w), whole(o, c, 3, 3))


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_windows_are_multiplied_where_they_lie(dtype, schedule):
    source = f"""import std.nn {{ conv2d }}
    fn f[B, C, O, H, W, K](x: {dtype}[B, C, H, W], w: {dtype}[O, C, K, K]) where H >= K, W >= K {{
      value_and_grad(fn(t) {{ sum(maximum(conv2d(x, t, padding = 1), 0.5) * 2) }})(w)
    }}"""
    function = compiled(source, SCHEDULES[schedule])
    for b, c, o, h, w, k in [
        (1, 1, 1, 1, 1, 1),
        (2, 23, 70, 19, 31, 3),
        (1, 2, 530, 5, 4, 2),
        (1, 0, 2, 3, 3, 2),
    ]:
        function.agrees(whole(b, c, h, w, dtype=dtype), whole(o, c, k, k, dtype=dtype), tolerance=1e-6)


def test_a_depthwise_convolution_packs_nothing():
    convolution = compiled("""fn f[B, C, H, W](x: f32[B, C, H, W], w: f32[C, 3, 3]) where H >= 3, W >= 3 {
      einsum("bchwij,cij->bchw", windows(windows(x, -2, 3, 1), -2, 3, 1), w)
    }""")
    convolution.agrees(whole(2, 5, 9, 83), whole(5, 3, 3))
    assert convolution.allocations == [4 * 2 * 5 * 7 * 81]


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_vectors_on_either_side(schedule):
    source = """fn f[H, K, N](v: f32[K], w: bf16[K, N], u: f32[N, K], q: f32[H, K], keys: f32[H, N, K]) {
      (v @ f32(w), abs(u) @ v + 1.0, einsum("hk,hnk->hn", q, keys))
    }"""
    products = compiled(source, SCHEDULES[schedule])
    assert products.program.kernel_count == 3
    for _, k, n in [(0, 0, 3), (0, 3, 0), (0, 1089, 130), (0, 129, 4096), (0, 4101, 7), *EDGES]:
        products.agrees(whole(k), whole(k, n, dtype="bf16"), whole(n, k), whole(2, k), whole(2, n, k))


def test_narrow_weights_are_not_widened_ahead_of_a_loop():
    steps = compiled("""fn f[N](w: bf16[N, N], x: f32[N]) {
      let wide = transpose(f32(w))
      var y = x
      for i in 0..2 { y = y @ wide }
      y
    }""")
    steps.agrees(whole(100, 100, dtype="bf16"), whole(100))
    assert 4 * 100 * 100 not in steps.allocations


def test_pairwise_sums_are_tiled_like_products():
    pairwise = compiled("""fn f[M, K, N](a: f32[M, K], b: f32[N, K]) {
      let (x, y) = (a[:, None, :], b[None, :, :])
      (sum((x - y) ** 2, -1), sum(abs(y - x) * 2.0, -1) + 1.0, sum(x * y, -1))
    }""")
    assert str(pairwise.program).count("\nkernel contraction") == pairwise.program.kernel_count == 3
    for m, k, n in [(3, 0, 2), *EDGES[2:8]]:
        pairwise.agrees(whole(m, k), whole(n, k, seed=1))


@pytest.mark.parametrize("rows", [1, 5, 150])
def test_bits_do_not_depend_on_threads(rows):
    a, b = normal(1, rows, 500), normal(1, 500, 300)
    first, *others = (compiled(BATCHED, HOST)(a, b, threads=threads)[0] for threads in (1, 2, 7, 64))
    np.testing.assert_allclose(first, a @ b, atol=1e-4)
    assert all(other.tobytes() == first.tobytes() for other in others)


def test_axes_that_are_merged_and_split_again_still_fuse():
    layer = compiled("""import std.nn { batch_norm, conv2d, relu }
    fn f[B, C, O, H, W](x: f32[B, C, H, W], w: f32[O, C, 2, 2], n: f32[4, O]) where H >= 2, W >= 2 {
      relu(batch_norm(conv2d(x, w), n[0], abs(n[1]), n[2], n[3]))
    }""")
    assert layer.program.kernel_count == 2  # One finds each channel's scale.
    for b, c, o, h, w in [(1, 1, 1, 2, 2), (2, 5, 7, 9, 30), (2, 3, 4, 5, 5)]:
        layer.agrees(whole(b, c, h, w), whole(o, c, 2, 2), normal(4, o), tolerance=1e-4)
