"""Items of lists that are picked at run time: they are not copied, and outlive their uses unchanged."""

import numpy as np
import pytest
from hw_support import HOST, Compiled, compiled, whole

from kina_ad import unrolling

HEAD = """fn f[N](x: f32[N], y: f32[N], i: Index[3]) {
  var (a, b) = (x + 1, x * y)
  let items: List[f32[N], 3] = [a, b, y]
  let p = items[i]
"""


@pytest.mark.parametrize(
    "rest",
    [
        "p",
        "(p, a, b)",
        "(flip(p) + a, sum(b))",
        "let c = cumsum(a * 2); c + flip(p)",
        "a[:] = flip(p) * 2; (a, p)",
        "a[:] = y; b[:] = x; a + b + flip(p)",
        "var q = p; q[:] = flip(a); (q, b)",
        "for k in 0..3 { a = flip(a) + p }; a",
        "if sum(x) > 0 { a[:] = y; a + flip(p) } else { p }",
        "if sum(x) <= 0 { a[:] = y; a + flip(p) } else { p }",
        "let more: List[f32[N], 2] = [p, -x]; let q = more[i % 2]; a[:] = y; a + flip(q)",
        "for k in 0..4 { let two: List[f32[N], 2] = [a, b]; let q = two[k % 2]; a = b + 1; b = flip(q) }; a",
        "let sums: List[f32, 3] = [sum(a), max(b), 2]; p * sums[i]",
        "let tests: List[bool, 3] = [sum(a) > 0, true, false]; select(tests[i], p, x)",
        "let flat = reshape(p, [1, N]); a[:] = y; flat + a",
    ],
)
def test_a_picked_buffer_is_only_borrowed(rest):
    for i in range(3):
        compiled(f"{HEAD}{rest}\n}}").agrees(whole(37), whole(37, seed=1), np.array(i))


def test_an_argument_is_picked_without_a_copy():
    program = compiled("fn f[N](items: List[f32[N], 3], i: Index[3]) { sum(items[i]) }")
    items = [whole(1000, seed=n) for n in range(3)]
    for i in range(3):
        assert program(*items, np.array(i)) == [items[i].sum()]
        assert program.peak < 100


def test_a_cache_is_updated_in_place_by_a_loop_over_layers(monkeypatch):
    source = """
    fn f[T, D](ws: List[f32[D, D], 4], tokens: f32[T, D]) {
      var cache: f32[4, T, D] = zeros([4, T, D])
      for t in 0..T {
        var x = tokens[t]
        for layer in 0..4 {
          cache[layer, t] = ws[layer] @ x
          x = sum(cache[layer, :t + 1], axis = 0) % 5
        }
      }
      cache
    }"""
    arrays = [*(whole(8, 8, seed=n) for n in range(4)), whole(20, 8)]
    unrolled = Compiled(source, HOST)
    monkeypatch.setattr(unrolling, "LEAST_SAVED", 0)
    kept = Compiled(source, HOST)
    assert kept.program.kernel_count < unrolled.program.kernel_count
    np.testing.assert_array_equal(kept(*arrays), unrolled(*arrays))
    assert kept.allocations.count(4 * 20 * 8 * 4) == 1
