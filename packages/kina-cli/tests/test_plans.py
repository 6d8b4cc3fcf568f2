"""The plans that are inferred: which collectives, how many bytes, and that they give the right results."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import plan_yardsticks as yardsticks
import pytest
from plan_yardsticks import STRATEGIES
from shard_support import assert_same, inputs, on_devices

import kina
import kina_ad
import kina_hw
import kina_shard
import kina_types
from kina_shard import network, writing
from kina_shard.plan import Planner
from kina_types.core import kir, ops
from kina_types.core.walk import nested

TINY = {"B": 8, "S": 3, "D": 8, "H": 8, "E": 2, "F": 16}
SIZES = {"M.a": 2, "M.b": 3, "R": 12, "C": 6, "K": 5}
IMPORTS = "import std.nn { cross_entropy, dropout, softmax }\n"
SPLIT = "x: f32[R @ M.a, C]"


def staged(parameters, body, result="", facts="R % M.a == 0", bound="", before=""):
    arrow = f"-> {result}" if result else ""
    header = f"fn main[M: Mesh(a, b), R, C, K]({parameters}) {arrow} where {facts}, R >= 1, C >= 1 {bound}"
    checked = kina_types.check(f"{IMPORTS}{before}\n{header} {{\n{body}\n}}")
    assert checked.module, "\n".join(map(str, checked.diagnostics))
    return kina_ad.stage(checked.module, "main").module


def listed(partition):
    return [f"{each.kind} {' '.join(str(axis)[2:] for axis in each.mesh)}" for each in partition.transfers]


def planned(*arguments, **keywords):
    """The collectives of a plan whose results are right."""
    partition = kina_shard.partition(staged(*arguments, **keywords))
    assert_same(partition, SIZES)
    return listed(partition)


BOTH = "R % M.a == 0, C % M.a == 0"
GRID = "R % (M.a * M.b) == 0, C % (M.a * M.b) == 0"


@pytest.mark.parametrize(
    ("source", "target", "collectives"),
    [
        ("f32[R @ M.a, C]", "f32[R, C @ M.a]", ["all_to_all a"]),
        ("f32[R @ M.a, C]", "f32[R, C] is replicated", ["all_gather a"]),
        ("f32[R, C] is replicated", "f32[R @ (M.b, M.a), C]", []),
        ("f32[R, C] is replicated", "f32[R, C] is partial(M.a)", []),
        ("f32[R, C] is partial(M.a, M.b)", "f32[R, C] is replicated", ["all_reduce a b"]),
        ("f32[R, C] is partial(M.a, M.b)", "f32[R @ (M.b, M.a), C]", ["reduce_scatter b a"]),
        ("f32[R @ M.b, C] is partial(M.a)", "f32[R @ M.b, C @ M.a]", ["reduce_scatter a"]),
        ("f32[R @ (M.a, M.b), C]", "f32[R, C @ (M.a, M.b)]", ["all_to_all a b"]),
        ("f32[R @ (M.a, M.b), C]", "f32[R @ M.a, C @ M.b]", ["all_to_all b"]),
        (
            "f32[R @ (M.a, M.b), C]",
            "f32[R @ (M.b, M.a), C]",
            ["all_to_all a b", "all_to_all b", "all_to_all a"],
        ),
    ],
)
def test_conversions(source, target, collectives):
    assert planned(f"x: {source}", "reshard(x)", target, GRID) == collectives


@pytest.mark.parametrize(
    ("body", "collectives"),
    [
        ("softmax(x) * f32(iota(R))[:, None]", []),
        ("sum(x) + sum(x * x)", ["all_reduce a"]),
        ("(sum(x, axis = 0), sum(x * x), mean(x))", ["all_reduce a"]),
        ("(max(x, axis = 0), max(x))", ["all_reduce a"]),
        ("any(x > 0, axis = 0)", ["all_reduce a"]),
        ("argmax(floor(x), axis = 0)", ["all_reduce a", "all_reduce a"]),
        ("reshape(x, [R * C])", []),
        ("flatten(x[:, 1:]) * f32(iota(R * (C - 1)))", []),
        ("reshape(transpose(x), [C * R])", ["all_gather a"]),
        ("concat([x, x[:, ::2]], axis = 1)", []),
        ("cumsum(x, axis = 0)", ["all_gather a"]),
        ("transpose(x) @ x", ["all_reduce a"]),
        ("var s = zeros([C])\nfor i in 0..K { s += sum(sin(x + i), axis = 0) }\ns", ["all_reduce a"]),
        ("var y = x\nwhile sum(abs(y)) > 1 { y = y / 2 }\ny", ["all_reduce a", "all_reduce a"]),
        ("if sum(x) > 0 { x } else { -x }", ["all_reduce a"]),
        ("grad(fn(y) { sum(softmax(y) ** 2) })(x)", []),
    ],
)
def test_rows(body, collectives):
    assert planned(SPLIT, body) == collectives


def test_an_all_to_all_is_used_where_it_will_do():
    assert planned(SPLIT, "cumsum(x, axis = 0)", "f32[R @ M.a, C]", BOTH) == ["all_to_all a"] * 2


def test_the_best_position_is_the_first_and_a_nan_is_best():
    partition = kina_shard.partition(staged(SPLIT, "(argmax(x, axis = 0), argmin(x, axis = 0))"))
    x = np.zeros((12, 6), np.float32)
    x[[7, 9], 1], x[[2, 8], 2], x[8, 3], x[:, 4] = 1, np.nan, np.nan, -np.inf
    largest, least = on_devices(partition, SIZES, [x])
    assert (largest.tolist(), least.tolist()) == (x.argmax(0).tolist(), x.argmin(0).tolist())


def test_a_table_split_by_rows_is_never_gathered():
    table = f"{SPLIT}, rows: Index[R][K]"
    assert planned(table, "x[rows]") == ["all_reduce a"]
    assert planned(table, "grad(fn(y) { sum(sin(y[rows])) })(x)") == ["all_reduce a"]


def test_cross_entropy_over_split_classes_moves_only_a_few_numbers_for_each_row():
    module = staged(
        "x: f32[K, R @ M.a], labels: Index[R][K]", "value_and_grad(fn(y) { cross_entropy(y, labels) })(x)"
    )
    partition = kina_shard.partition(module)
    assert_same(partition, SIZES)
    assert partition.transfers
    assert not any("R" in each.bytes.variables for each in partition.transfers)


def test_random_numbers_do_not_depend_on_the_layout():
    module = staged(SPLIT, "dropout(x)")
    seeded = SIZES | {each.name: 7 for each in module.functions[0].generics if each.name not in SIZES}
    partition = kina_shard.partition(module)
    assert_same(partition, seeded)
    assert not partition.transfers


def test_only_one_device_prints(capsys):
    partition = kina_shard.partition(staged(SPLIT, "print(sum(x))\nx"))
    on_devices(partition, SIZES, [np.ones((12, 6), np.float32)])
    assert capsys.readouterr().out == "72.0\n"


def test_a_conversion_is_made_once_and_outside_the_loop():
    body = "var y = x\nfor i in 0..K { y = tanh(y @ w) + y @ w }\ny @ w"
    partition = kina_shard.partition(staged(f"{SPLIT}, w: f32[C @ M.a, C]", body, facts=BOTH), {"R": 4096})
    assert_same(partition, SIZES)
    assert [(each.kind, each.tensors, each.repeats.constant) for each in partition.transfers] == [
        ("all_gather", ("w",), 1)
    ]


def test_gradients_that_a_loop_accumulates_are_reduced_once():
    body = "var g = zeros([C, C])\nfor k in 0..K { g += grad(fn(v) { sum(tanh(x[k] @ v)) })(w) }\ng"
    partition = kina_shard.partition(staged("x: f32[K, R @ M.a, C], w: f32[C, C] is replicated", body))
    assert_same(partition, SIZES)
    assert partition.moved(SIZES) == 4 * SIZES["C"] ** 2


def test_compiled_devices_find_their_own_rows():
    main = kina.loads("""
      fn main[M: Mesh(a, b), R, C, K](x: f32[R @ (M.b, M.a), C], rows: Index[R][K])
        where R % (M.a * M.b) == 0, R >= 1
      {
        let slope = grad(fn(y) { sum(y[rows] ** 2) })(x)
        let term: f32[C] is partial(M.a) = reshard(max(x, axis = 0))
        (x[rows], slope, argmax(x * f32(iota(R))[:, None], axis = 0), term)
      }""").main
    x, rows = np.random.default_rng(0).standard_normal((12, 5), np.float32), np.array([11, 0, 4, 4])
    looked, slope, best, largest = main(x, rows, M={"a": 2, "b": 3})
    np.testing.assert_array_equal(looked, x[rows])
    np.testing.assert_allclose(slope, 2 * x * np.bincount(rows)[:, None])
    np.testing.assert_array_equal(best, (x * np.arange(12)[:, None]).argmax(0))
    np.testing.assert_array_equal(largest, x.max(0))


def test_no_device_waits_for_another_inside_a_kernel():
    before = """kernel scaled[R, C](x: f32[R, C]) -> f32[R, C] {
      var y = zeros([R, C])
      parallel i in 0..R { y[i] = x[i] / sum(x[i] * x[i]) }
      y
    }"""
    assert planned("x: f32[R, 4 @ M.a]", "scaled(x)", facts="4 % M.a == 0", before=before) == ["all_gather a"]


def test_sizes_decide_between_moving_the_weight_and_moving_the_rows():
    module = staged(f"{SPLIT}, w: f32[C @ M.a, C]", "x @ w", "f32[R @ M.a, C]", BOTH)
    assert listed(kina_shard.partition(module, {"R": 4096, "C": 64})) == ["all_gather a"]
    assert listed(kina_shard.partition(module, {"R": 8, "C": 4096})) == ["all_to_all a", "reduce_scatter a"]


def test_a_recursive_function_takes_its_callers_split():
    before = (
        "fn halve[R, C](x: f32[R, C], n: i64) -> f32[R, C] { if n <= 0 { x } else { halve(x / 2, n - 1) } }"
    )
    assert planned(SPLIT, "halve(x, 3)", "f32[R @ M.a, C]", before=before) == []
    # One call cannot prove the split even, so no call has it.
    assert planned(SPLIT, "(halve(x, 3), halve(x[1:], 2))", before=before) == ["all_gather a"]


def test_a_recursive_function_may_be_given_either_axis():
    before = """fn centre[G: Mesh(d), R, C](x: f32[R @ G.d, C], n: i64) -> f32[R @ G.d, C]
      where R % G.d == 0 {
      if n <= 0 { x } else { centre(sin(x - mean(x, axis = 0)), n - 1) }
    }"""
    body = "(centre(x, 2, G = (M.a,)), centre(x, 3, G = (M.b,)))"
    assert {"all_reduce a", "all_reduce b"} <= set(planned(SPLIT, body, facts=GRID, before=before))


def test_an_axis_of_one_device_moves_nothing():
    partition, sizes = kina_shard.partition(staged(SPLIT, "x - mean(x, axis = 0)")), SIZES | {"M.a": 1}
    assert_same(partition, sizes)
    assert (partition.moved(sizes), partition.moved(SIZES)) == (0, 4 * SIZES["C"])


@pytest.mark.parametrize(
    ("body", "result", "bound", "message"),
    [
        ("x - mean(x, axis = 0)", "f32[R @ M.a, C]", "Pure", "an all-reduce over M.a"),
        ("x - max(x, axis = 0)", "f32[R @ M.a, C]", "Comm[M.b]", "an all-reduce over M.a"),
        ("sum(x)", "", "Pure", "an all-reduce over M.a"),
        ("x[::-1]", "", "Pure", "an all-gather over M.a"),
    ],
)
def test_a_forbidden_collective_is_refused_where_it_is_needed(body, result, bound, message):
    module = staged(SPLIT, body, result, bound=f"with {bound}")
    (diagnostic,) = kina_shard.check(module)
    assert (diagnostic.code, diagnostic.line) == ("K4210", 4)
    assert message in diagnostic.title
    assert re.search(r"with Comm\[M\.a", diagnostic.help)
    with pytest.raises(kina_shard.ShardingError):
        kina_shard.partition(module)


def test_a_dearer_plan_within_the_bound_is_preferred():
    parameters, facts = "x: f32[R, C @ M.b], w: f32[C @ M.b, K]", "C % M.b == 0, R % M.a == 0"
    assert planned(parameters, "exp(x @ w)", "f32[R @ M.a, K]", facts, "with Comm[M.b]") == ["all_reduce b"]
    # The rows would be multiplied in halves and then gathered, were that allowed.
    parameters, body = "x: f32[R, C] is replicated, w: f32[C, C] is replicated", "let y = x @ w\n(y, y)"
    result = "(f32[R @ M.a, C], f32[R, C] is replicated)"
    assert planned(parameters, body, result) == ["all_gather a"]
    assert planned(parameters, body, result, bound="with Pure") == []


def test_a_callers_freedom_does_not_extend_to_a_pure_callee():
    before = "fn centre[R, C](x: f32[R, C]) -> f32[R, C] with Pure { x - max(x, axis = 0) }"
    (diagnostic,) = kina_shard.check(staged(SPLIT, "centre(x)", before=before))
    assert (diagnostic.line, "centre" in diagnostic.title) == (2, True)


PURE = """
fn total[R, C](x: f32[R, C]) -> f32[C] with Pure { sum(x, axis = 0) }
fn squash[C](x: f32[C]) -> f32[C] with Pure { tanh(x) }
fn pending[M: Mesh(a), C](x: f32[C] is partial(M.a)) with Pure { tanh(x) }
"""


@pytest.mark.parametrize("argument", ["sum(x, axis = 0)", "total(x)"])
def test_a_caller_finishes_a_sum_for_a_pure_callee(argument):
    assert planned(SPLIT, f"squash({argument})", before=PURE) == ["all_reduce a"]
    assert planned(SPLIT, f"squash({argument})", bound="with Comm[M.a]", before=PURE) == ["all_reduce a"]
    assert kina_shard.check(staged(SPLIT, f"squash({argument})", bound="with Comm[M.b]", before=PURE))
    assert kina_shard.check(staged(SPLIT, f"pending({argument})", before=PURE))


@pytest.mark.parametrize(
    "term",
    ["s * inf", "s / 0", "s / K", "s * y", "s / (1 / y)", "s @ full([C, C], y)", "f32(f16(s - 9e4)) * y"],
)
def test_an_infinity_does_not_become_nan(term):
    module = staged(f"{SPLIT}, y: f32", f"let s = sum(x, axis = 0)\nsum({term})")
    x, y = np.zeros((12, 6), np.float32), np.array(np.inf, np.float32)
    x[-1] = 1e5
    assert on_devices(kina_shard.partition(module), SIZES | {"K": 0}, [x, y])[0] == np.inf


def test_a_partial_sum_is_scaled_if_that_is_exact_or_is_demanded():
    partition = kina_shard.partition(staged(SPLIT, "sum(mean(x, axis = 0) * C * -0.5)"))
    assert partition.moved(SIZES) == 4
    result = "f32[C] is partial(M.a)"
    assert planned(f"{SPLIT}, y: f32", "sum(x, axis = 0) * y", result, bound="with Pure") == []


def test_sizes_cannot_break_a_bound_that_was_met_without_them(monkeypatch):
    module, plan = staged(SPLIT, "x * 2", bound="with Pure"), Planner.plan

    def misled(planner):
        found = plan(planner)
        found.within_bounds = "R" not in planner.graph.sites[0].context.expected
        return found

    monkeypatch.setattr(Planner, "plan", misled)
    monkeypatch.setattr(
        "kina_shard.partitioning.violations", lambda found: [] if found.within_bounds else 1 / 0
    )
    assert not kina_shard.partition(module, SIZES).transfers


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_training_step_gives_the_same_results(name):
    strategy = STRATEGIES[name]
    module = yardsticks.staged("block_step", strategy)
    partition = kina_shard.partition(module, strategy.sizes(yardsticks.SIZES))
    assert_same(partition, strategy.sizes(TINY))
    found = Counter(listed(partition))
    if name == "data":
        assert found == {"all_reduce data": 1}
    elif name == "tensor":
        assert found == {"all_reduce model": 4}
    elif name == "data × tensor":
        assert found == {"all_reduce data": 1, "all_reduce model": 4}
    else:
        assert {"all_gather data", "reduce_scatter data"} <= set(found)


@pytest.mark.parametrize("name", ["data", "tensor"])
def test_a_device_runs_as_few_kernels_as_one_alone(name):
    def kernels(module):
        return len(re.findall(r"\bkernel\b", str(kina_hw.lower(module, kina_hw.host_target()))))

    alone = kina_ad.stage(kina_types.check(yardsticks.MODELS).module, "block").module
    partition = kina_shard.partition(yardsticks.staged("block", STRATEGIES[name]))
    # The addition after each all-reduce can no longer be the end of the product before it.
    assert 0 < kernels(partition.module) <= kernels(alone) + len(partition.transfers)


def test_no_more_bytes_than_xla_or_the_textbook():
    script = Path(yardsticks.__file__)
    command = [sys.executable, "-c", f"import sys, runpy; sys.path[:] = {sys.path}; "]
    command[-1] += f"runpy.run_path({str(script)!r}, run_name='__main__')"
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    assert len(rows) == len(yardsticks.WORKLOADS) * len(STRATEGIES) + 1
    for _, layout, *counts in rows:
        ours, *theirs = (int(count.replace(",", "")) for count in counts)
        assert ours < min(theirs) if layout == "auto" else ours <= min(theirs), table


def test_a_search_trades_bytes_for_memory():
    mesh, sizes = {"data": 8}, yardsticks.SIZES | {"B": 64, "S": 8, "D": 64, "E": 8, "F": 256}
    known = STRATEGIES["data"].sizes(sizes)
    roomy = yardsticks.searched("mlp_step", mesh, sizes)
    limit = roomy.peak(known) * 9 // 10
    tight = yardsticks.searched("mlp_step", mesh, sizes, limit)
    assert tight.peak(known) <= limit
    assert tight.moved(known) > roomy.moved(known)
    assert tight.results[1:] == tight.parameters[:-1]
    assert tight.facts
    assert_same(tight, known)
    with pytest.raises(kina_shard.ShardingError) as raised:
        yardsticks.searched("mlp_step", mesh, sizes, 1000)
    assert raised.value.diagnostics[0].code == "K4410"


def test_many_layers_are_planned_as_a_few(monkeypatch):
    monkeypatch.setattr(network, "MOST_NODES", 300)
    strategy, solved, fold = STRATEGIES["data × tensor"], [], network.fold

    def counting(whole):
        folded, classes = fold(whole)
        solved.append(len(folded.sites))
        return folded, classes

    monkeypatch.setattr("kina_shard.plan.fold", counting)
    for layers in (8, 12):
        module = yardsticks.staged("stack_step", strategy, layers)
        partition = kina_shard.partition(module, strategy.sizes(yardsticks.SIZES))
        assert Counter(listed(partition)) == {"all_reduce data": 1, "all_reduce model": 4 * layers}
    assert solved[0] == solved[1]


def test_weights_are_gathered_again_when_too_many_would_be_kept(monkeypatch):
    strategy = STRATEGIES["fully sharded"]
    module, sizes = yardsticks.staged("stack_step", strategy, 3), strategy.sizes(yardsticks.SIZES)
    kept = kina_shard.partition(module, sizes)
    assert kir.write(kina_shard.partition(module, sizes).module) == kir.write(kept.module)
    monkeypatch.setattr(writing, "KEPT_BYTES", 1 << 20)
    again = kina_shard.partition(module, sizes)
    assert again.moved(sizes) > kept.moved(sizes)
    assert again.peak(sizes) < kept.peak(sizes)
    assert_same(again, strategy.sizes(TINY), inputs(module, strategy.sizes(TINY)), tolerance=1e-3)


def test_the_weights_of_a_list_are_gathered_one_layer_at_a_time():
    strategy = STRATEGIES["fully sharded"]
    partition = kina_shard.partition(
        yardsticks.staged("stack", strategy, 8), strategy.sizes(yardsticks.SIZES)
    )
    body = partition.module.functions[0].body
    assert any(isinstance(each.op, ops.Pick) for each in nested(body))
    assert {(each.kind, each.repeats.constant) for each in partition.transfers} == {("all_gather", 8)}
