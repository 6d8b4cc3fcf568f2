"""What gradients cost, counted in bytes rather than in time."""

import numpy as np
import pytest
from allocation_support import count_requests
from cli_support import assert_close, loads, normal

import kina
import kina_ad
import kina_runtime
import kina_types
from kina_smt import Dim
from kina_types.core import ops
from kina_types.core.walk import blocks_of, nested

ROWS, WIDTH = 20_000, 16
IN_PLACE = ops.Slice | ops.Reshape | ops.Transpose | ops.Update | ops.Scatter

# Each step touches a few rows of the table `t`, or of its copy `u`.
STEPS = {
    "row": "h = tanh(h + t[at[i]])",
    "element": "h = tanh(h * t[at[i], 0])",
    "part of a row": "h[:1] = tanh(h[:1] + t[at[i], :1])",
    "column": "h = tanh(h + transpose(t)[:, i] * t[1:][i])",
    "slice": "h = tanh(h + sum(t[i:i + 2], axis = 0))",
    "lookup": "h = tanh(h + sum(t[at[i:i + 1]], axis = 0))",
    "branch": "if sum(h) > 0 { h = tanh(h - t[i]) } else { h += t[at[i]] }",
    "inner loop": "for j in 0..2 { h = tanh(h + t[i + j]) }",
    "while": "var n = 0; while n < 2 { h = tanh(h + t[at[i]]); n += 1 }",
    "assignment": "u[at[i]] = tanh(h + u[i]); h = u[at[i]] * u[i + 1]",
    "accumulation": "u[at[i]] += h; h = tanh(u[i])",
    "checkpoint": "h = checkpoint(fn(g) { tanh(g + t[at[i]]) })(h)",
}

WALK = """
fn walk[V, D, S](t: f32[V, D], at: Index[V][S]) -> f32 where S < V, D >= 1 {{
  var (h, u) = (ones([D]), t)
  for i in 0..S {{ {} }}
  sum(h)
}}
fn slope[V, D, S](t: f32[V, D], at: Index[V][S]) -> f32[V, D] where S < V, D >= 1 {{ grad(walk)(t, at) }}
"""


@pytest.fixture
def requests(monkeypatch):
    return count_requests(monkeypatch)


def tables_allocated(step, requests):
    """All that the gradient of 100 steps allocates, in multiples of the table's size."""
    table, at = normal(ROWS, WIDTH), np.arange(100) * 37 % 150
    slope = kina.loads(WALK.format(step), backend="counting").slope(table, at)
    assert_close(slope[:200], loads(WALK.format(step), backend="interpreter").slope(table[:200], at), 1e-3)
    return sum(requests) / table.nbytes


def whole_tables_in_loops(step):
    """The operations in the gradient's loops that give V rows, other than by viewing or changing a table."""
    body = kina_ad.stage(kina_types.check(WALK.format(step)).module, "slope").module.functions[0].body
    loops = [statement for statement in nested(body) if isinstance(statement.op, ops.For | ops.While)]
    assert loops
    inside = [statement for loop in loops for block in blocks_of(loop.op) for statement in nested(block)]
    return [
        statement.op
        for statement in inside
        if not isinstance(statement.op, IN_PLACE) and not blocks_of(statement.op)
        if any(Dim.var("V") in result.type.shape for result in statement.results)
    ]


@pytest.mark.parametrize("name", STEPS)
def test_a_step_that_touches_a_row_costs_a_row(name, requests):
    assert whole_tables_in_loops(STEPS[name]) == []
    assert 1 <= tables_allocated(STEPS[name], requests) < 5


def test_a_step_that_touches_the_whole_table_is_noticed(requests):
    step = "u = sin(u) * h; h = tanh(u[i])"
    assert whole_tables_in_loops(step)
    assert tables_allocated(step, requests) > 50


TOWER = """
fn block[B, D, F](x: f32[B, D], w: f32[D, F]) -> f32[B, D] { x + sin(tanh(x @ w)) @ transpose(w) / F }

fn looped[B, D, F, L](ws: f32[L, D, F], x: f32[B, D]) {
  grad(fn(ws) { var y = x; for w in ws { y = BLOCK(y, w) }; mean(y * y) })(ws)
}

fn unrolled[B, D, F, L](ws: List[f32[D, F], L], x: f32[B, D]) {
  grad(fn(ws) { var y = x; for w in ws { y = BLOCK(y, w) }; mean(y * y) })(ws)
}
"""


@pytest.mark.parametrize(("name", "holder"), [("looped", np.array), ("unrolled", list)])
def test_checkpoint_lowers_the_peak_and_keeps_the_gradient(name, holder):
    weights, x = holder(normal(8, 16, 256)), normal(1024, 16)
    slopes, peaks = [], []
    for block in ("block", "checkpoint(block)"):
        function = getattr(loads(TOWER.replace("BLOCK", block)), name)
        kina_runtime.trim()
        before = kina_runtime.memory().live
        slopes.append(function(weights, x))
        peaks.append(kina_runtime.memory().peak - before)
    assert_close(*slopes)
    assert peaks[1] < peaks[0] / 2
