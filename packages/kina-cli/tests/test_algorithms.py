"""Textbook loops, whose indices are proved by the conditions around them, give NumPy's answers."""

import numpy as np
import pytest
from cli_support import assert_close, every_backend, loads, normal

PROGRAM = """
fn search[N](x: f32[N], wanted: f32) -> Index[N + 1] {
  var low: Index[N + 1] = 0
  var high: Index[N + 1] = N
  while low < high {
    let middle = (low + high) // 2
    if x[middle] < wanted { low = middle + 1 } else { high = middle }
  }
  low
}

fn insertion_sort[N](x: f32[N]) -> f32[N] {
  var y = x
  for i in 1..N {
    var j: Index[N] = i
    while j > 0 and y[j - 1] > y[j] { (y[j], y[j - 1]) = (y[j - 1], y[j]); j -= 1 }
  }
  y
}

fn knapsack[N, W](weights: Index[W + 1][N], values: f32[N]) -> f32 {
  var best = zeros([W + 1])
  for i in 0..N {
    let before = best
    for room in 0..W + 1 {
      if room >= weights[i] { best[room] = maximum(before[room], before[room - weights[i]] + values[i]) }
    }
  }
  best[W]
}

fn box_sum[N, R](x: f32[N]) -> f32[N] {
  var y = zeros([N])
  for i in 0..N { for d in -R..R + 1 { if 0 <= i + d < N { y[i] += x[i + d] } } }
  y
}

fn swap_pairs[N](x: f32[N]) -> f32[N] where N % 2 == 0 { flatten(stack([x[1::2], x[::2]], -1)) }

fn snapshots[N](x: f32[N + 2]) {
  var y = x + 1
  let whole = y
  y[0] = 7
  let most = y[1:]
  y[1] = 8
  var z = y
  z[iota(2)] = 9
  y[1:] = y[:-1]
  (whole, most, y, z)
}
"""
sizes = pytest.mark.parametrize("size", [0, 1, 6])


@every_backend
@sizes
def test_searching_and_sorting(backend, size):
    m, x = loads(PROGRAM, backend=backend), normal(size)
    assert_close(m.insertion_sort(x), np.sort(x))
    assert_close(x, normal(size))
    for wanted in (-9.0, 0.1, 9.0):
        assert m.search(np.sort(x), wanted) == np.searchsorted(np.sort(x), wanted)


@every_backend
@sizes
def test_knapsack(backend, size):
    weights, values = np.arange(size) % 4 + 1, abs(normal(size))
    subsets = np.arange(2**size)[:, None] >> np.arange(size) & 1
    best = (subsets @ values)[subsets @ weights <= 5].max()
    assert_close(loads(PROGRAM, backend=backend).knapsack(weights, values, W=5), best)


@every_backend
@sizes
def test_a_range_with_a_negative_start(backend, size):
    x = normal(size)
    expected = [x[max(i - 2, 0) : i + 3].sum() for i in range(size)]
    assert_close(loads(PROGRAM, backend=backend).box_sum(x, R=2), expected)


@every_backend
@pytest.mark.parametrize("size", [0, 2, 6])
def test_odd_positions(backend, size):
    x = normal(size)
    assert_close(loads(PROGRAM, backend=backend).swap_pairs(x), x[np.arange(size) ^ 1])


@every_backend
def test_writing_in_place_changes_no_other_value(backend):
    found = loads(PROGRAM, backend=backend).snapshots(np.float32([0, 1, 2, 3]))
    assert [each.tolist() for each in found] == [[1, 2, 3, 4], [2, 3, 4], [7, 7, 8, 3], [9, 9, 3, 4]]
