import numpy as np
import pytest
from hw_support import FailedError, compiled, lowered, whole

IN_PLACE = {
    "element": "for i in 1..N { y[i, 0] = y[i - 1, 1] + 1.0 }",
    "row from itself": "for i in 0..N { y[i] += x[i] }",
    "row from another": "for i in 1..N { y[i] = y[i - 1] + y[i] }",
    "swap": "for i in 1..N { let row = y[i]; y[i] = y[i - 1]; y[i - 1] = row }",
    "branch": "for i in 0..N { if x[i, 0] > 0.0 { y[i, 1] = 7.0 } }",
    "swap in a branch": """for i in 1..N {
        if x[i, 0] > 0.0 { let row = y[i]; y[i] = y[i - 1]; y[i - 1] = row } else { y[i] += 1.0 }
    }""",
    "nested": "for i in 0..N { for j in 0..100 { y[i, j] = y[i, 99 - j] + 1.0 } }",
    "reduction of the row": "for i in 0..N { y[i] -= max(y[i]) }",
}


@pytest.mark.parametrize("loop", IN_PLACE)
def test_assignment_in_a_loop_copies_once(loop):
    function = compiled(f"fn f[N](x: f32[N, 100]) {{ var y = x; {IN_PLACE[loop]}; y }}")
    x = whole(9, 100)
    function.agrees(x)
    assert function.allocations.count(x.nbytes) == 1


@pytest.mark.parametrize(
    "body",
    [
        "(x, x, flatten(x))",
        "var y = x * 2.0; let old = y; y[0] = x[1]; (old, y)",
        "var y = x + 1.0; y[1:] = y[:N - 1]; y[:, :] = flip(y, 1); y",
        "var a = x; var b = x + 1.0; for i in 0..N { let t = a; a = b; b = t }; (a, b)",
        "var a = x + 1.0; let first = a; for i in 0..N { a = first + a }; a",
        "var a = x; var b = x; while sum(abs(a)) < 9000.0 { b = a; a = abs(a) + 1.0 }; (a, b)",
        "let a = x * 2.0; let b = x * 3.0; if x[0, 0] > 0.0 { (a, a) } else { (b, x) }",
        "var t = tensor([1.0, 2.0, 3.0]); t[1] = x[0, 0]; (t, tensor([1.0, 2.0, 3.0]))",
    ],
)
def test_values_never_alias(body):
    function = compiled(f"fn f[N](x: f32[N, 100]) where N >= 2 {{ {body} }}")
    for x in (whole(2, 100), -whole(2, 100), whole(5, 100)):
        function.agrees(x)


def test_a_chain_works_in_place():
    chain = compiled("fn f[N](x: f32[N]) { var y = x; " + "y = cumsum(y, 0) * 0.0 + 1.0; " * 10 + "y }")
    chain.agrees(whole(1000))
    assert chain.peak == 4000


def test_zeros_are_written_where_they_are_needed():
    function = compiled("""fn f[N](x: f32[N]) where N >= 1 {
      var a = zeros([N]); var b = zeros([N])
      a[0] = 1.0
      for i in 0..N { b[i] = a[i] + x[i] }
      (a, select(x > 0.0, b, zeros([N])), zeros([N]))
    }""")
    function.agrees(whole(100))
    assert " copy " not in str(function.program)


def test_an_optimiser_step_is_the_epilogue_of_its_gradient():
    function = compiled("""fn f[B, I, O](x: f32[B, I], dy: f32[B, O], w: f32[I, O], steps: Index[9]) {
      var p = w; var m = zeros([I, O]); var v = w * w
      for i in 0..steps {
        let g = transpose(x + f32(i)) @ dy
        m = 0.5 * m + g; v = maximum(v, abs(g)); p = p - m + v
      }
      (p, m, v)
    }""")
    for b, i, o in [(3, 2, 1), (20, 50, 300)]:
        function.agrees(whole(b, i), whole(b, o), whole(i, o), np.array(3))
    assert function.allocations.count(4 * i * o) == 3
    assert function.program.kernel_count == 4


def test_a_value_needed_twice_is_a_second_result():
    function = compiled("""fn f[M, N](x: f32[M, N], y: f32[N, M]) {
      let h = x @ y
      let e = exp(x - max(x, 1, keepdims = true))
      (maximum(h, 0.0), h, e / sum(e, 1, keepdims = true), e > 0.5, transpose(h) + 1.0)
    }""")
    for m, n in [(0, 2), (1, 1), (40, 37)]:
        function.agrees(whole(m, n), whole(n, m), tolerance=1e-6)


def test_recursion_releases_what_it_makes():
    source = """fn f[N](x: f32[N]) -> f32[?K] {
      let low = x[:N // 2]
      if N <= 1 { x } else { concat([f(x[N // 2:] + 1.0), f(compress(low, low > -3.0))], axis = 0) }
    }"""
    for length in (0, 1, 37):
        compiled(source).agrees(whole(length))


def test_scalar_loops_launch_nothing():
    assert lowered("fn f[N](x: f32[N]) { var t = 0.0; for i in 0..N { t += x[i] }; t }").kernel_count == 0


def test_long_chains_are_cut():
    chain = compiled("fn f[N](x: f32[N]) { var y = x; " + "y = abs(y) - x; " * 300 + "y }")
    chain.agrees(whole(11))
    assert 1 < chain.program.kernel_count < 30


@pytest.mark.parametrize(
    ("body", "size", "message"),
    [
        ("zeros([N])", 1 << 40, "K7210: out of memory: this needs 4398046511104 more bytes"),
        ("zeros([N, N])", 1 << 32, "K7210: a size computed here does not fit"),
        ("sum(ones([N, N]))", 1 << 32, "K7210: a size computed here does not fit"),
        ("if N * N <= 3 { x[N * N] } else { 0.0 }", 1 << 32, "K7210: a size computed here does not fit"),
        ("require N >= 3; x", 2, "K7110: require failed: N >= 3"),
        ("as_index(i64(x), N)", 3, "K7120: as_index failed: 3 is not in 0..3"),
    ],
)
def test_failures(body, size, message):
    with pytest.raises(FailedError, match=message):
        compiled(f"fn f[N](x: f32[4]) {{ {body} }}")(np.arange(4, dtype=np.float32), N=size)
