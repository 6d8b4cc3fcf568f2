"""Lean proves the plans that kina-shard writes, and rejects them once they are made wrong."""

import re
from collections import Counter
from dataclasses import replace
from functools import cache
from random import Random

import plan_yardsticks as yardsticks
import pytest
import random_programs
import test_random_shardings as shardings
from lean_support import PROJECT, ask

import kina_ad
import kina_shard
import kina_types
from kina_shard import certificate
from kina_smt import Dim
from kina_types.core import ops

COLLECTIVES = {"all_reduce", "all_gather", "reduce_scatter", "all_to_all"}
OTHERS = """
fn parts[M: Mesh(a, b), R, C, V](x: f32[R @ (M.b, M.a), C], table: f32[V, C], rows: Index[V][R])
  where R % (M.a * M.b) == 0
{
  let y = concat([x, table[rows][:, ::2] * f32(iota(R))[:, None]], axis = 1)
  y - max(y, axis = 0)
}

fn regrouped[M: Mesh(a, b), R, H, E](x: f32[R @ M.a, (H * E) @ M.b]) -> f32[R, H @ (M.b, M.a), E]
  where R % M.a == 0, H % (M.a * M.b) == 0
{
  reshape(x, [R, H, E])
}
"""
LOOP = """
fn main[M: Mesh(a), N](x: f32[N @ M.a]) where N % M.a == 0 {
  var y = x
  for _ in 0..N { y -= mean(y) }
  y
}
"""


@cache
def checked(source):
    result = kina_types.check(source)
    assert not result.diagnostics, result.diagnostics
    return result.module


def planned(source, name):
    return kina_shard.partition(kina_ad.stage(checked(source), name).module)


def randomly_planned(seed, source, name="main"):
    sharder = shardings.Sharder(seed)
    module = sharder.module(kina_ad.stage(checked(source), name).module)
    return kina_shard.partition(module, sharder.sizes if seed % 2 else None)


def verdicts(partitions):
    answers = ask("plan", [certificate.request(each) for each in partitions])
    return [certificate.judge(each, answer) for each, answer in zip(partitions, answers, strict=True)]


def straight_program(seed):
    """A program of the operations that are proved, on tensors whose axes are among B, N and M."""
    random = Random(seed)
    shapes = {name: random.sample("BNM", random.randint(1, 3)) for name in "xyz"}
    parameters = ", ".join(f"{name}: f32[{', '.join(shape)}]" for name, shape in shapes.items())
    lines = []
    for step in range(random.randint(3, 7)):
        x, y = list(shapes)[-1], random.choice(list(shapes))
        left, right = shapes[x], shapes[y]
        order = random.sample(range(len(left)), len(left))
        labels = [axis for axis in dict.fromkeys(left + right) if (axis in left) != (axis in right)]
        labels += [axis for axis in left if axis in right and (not labels or random.random() < 0.4)]
        spec = f"{''.join(left)},{''.join(right)}->{''.join(labels)}".lower()
        axis, kind = order[0], random.choice(["sum", "sum", "mean", "max"])
        moves = [
            (f'einsum("{spec}", {x}, {y})', labels),
            (f'einsum("{spec}", {x}, {y})', labels),
            (f"transpose({x}, {order})", [left[k] for k in order]),
            (random.choice([f"tanh({x})", f"-{x} / 3", f"{x} * sum({y})", f"select({x} > 0, {x}, 0)"]), left),
            (f"{x} - {kind}({x}, axis = {axis}, keepdims = true)", left),
            (f"reshape(2 * reshape({x}, [{' * '.join(left)}]), [{', '.join(left[::-1])}])", left[::-1]),
        ]
        if len(left) > 1:
            moves.append((f"{kind}({x}, axis = {axis})", left[:axis] + left[axis + 1 :]))
        if left[-len(right) :] == right:
            moves += [(f"{x} {random.choice('+-*/')} {y}", left)] * 2
        text, shapes[f"v{step}"] = random.choice(moves)
        lines.append(f"let v{step} = {text}")
    body, last = "\n".join(lines), list(shapes)[-1]
    if seed % 3 == 0:
        body, last = "", f"grad(fn(x) {{\n{body}\nsum({last} * {last})\n}})(x)"
    return f"fn main[B, N, M, K]({parameters}) where B >= 1, N >= 1, M >= 1 {{\n{body}\n{last}\n}}"


@pytest.fixture(scope="module")
def straight():
    return [randomly_planned(seed, straight_program(seed)) for seed in range(40)]


@pytest.fixture(scope="module")
def models():
    cases = (PROJECT.parent / "packages/kina-cli/tests/verdicts/sharding.kina").read_text()
    source = "\n\n".join(each for each in cases.split("\n\n") if "#~ error" not in each) + OTHERS
    plans = {name: planned(source, name) for name in ("mlp", "pending", "swap", "parts", "regrouped")}
    steps = [("mlp_step", name) for name in yardsticks.STRATEGIES] + [
        ("block_step", "fully sharded × tensor")
    ]
    for workload, name in steps:
        strategy = yardsticks.STRATEGIES[name]
        module = yardsticks.staged(workload, strategy)
        plans[workload, name] = kina_shard.partition(module, strategy.sizes(yardsticks.SIZES))
    return plans


def test_the_cases_and_the_training_steps_are_proved(models):
    found = dict(zip(models, verdicts(models.values()), strict=True))
    assert found == dict.fromkeys(models, certificate.Verdict("proved"))


def test_random_plans_of_the_proved_operations_are_proved(straight):
    found = verdicts(straight)
    assert [each for each in found if each.status == "rejected"] == []
    proved = [plan for plan, each in zip(straight, found, strict=True) if each.status == "proved"]
    assert len(proved) >= 38, Counter(found)
    assert {transfer.kind for plan in proved for transfer in plan.transfers} == COLLECTIVES


def test_no_plan_of_the_sharding_tests_is_rejected():
    programs = {seed: random_programs.generate(seed) for seed in range(100)}
    # Control flow and windows are not covered, so planning them here would only cost time.
    beyond = re.compile(r"\b(for|while|if|conv2d|max_pool2d)\b")
    programs = {seed: program for seed, program in programs.items() if not beyond.search(program.source)}
    found = verdicts([randomly_planned(seed, program.source) for seed, program in programs.items()])
    assert [each for each in found if each.status == "rejected"] == []
    assert sum(each.status == "proved" for each in found) >= 25, Counter(found)


def test_a_loop_is_not_covered():
    (verdict,) = verdicts([planned(LOOP, "main")])
    assert verdict == certificate.Verdict("not covered", "a `for` form")


def with_body(partition, **changes):
    entry, *others = partition.module.functions
    entry = replace(entry, body=replace(entry.body, **changes))
    return replace(partition, module=replace(partition.module, functions=(entry, *others)))


def dropped(partition, statement):
    """Without the statement: what used its results uses its operands."""
    body, instead = (
        partition.module.functions[0].body,
        dict(zip(statement.results, statement.operands, strict=False)),
    )

    def renamed(values):
        return tuple(instead.get(value, value) for value in values)

    kept = tuple(
        replace(each, operands=renamed(each.operands)) for each in body.statements if each is not statement
    )
    return with_body(partition, statements=kept, results=renamed(body.results))


def changed(partition, statement, **fields):
    new = replace(statement, op=replace(statement.op, **fields))
    statements = partition.module.functions[0].body.statements
    return with_body(partition, statements=tuple(new if each is statement else each for each in statements))


@pytest.fixture(scope="module")
def statements(straight, models):
    """Each statement of each small plan that is proved."""
    plans = [*straight, models["mlp"], models["swap"], models["mlp_step", "data × tensor"]]
    proved = [plan for plan, each in zip(plans, verdicts(plans), strict=True) if each.status == "proved"]
    return [(plan, each) for plan in proved for each in plan.module.functions[0].body.statements]


def assert_rejected(faulty, least):
    assert len(faulty) >= least
    assert [each for each in verdicts(faulty) if each.status != "rejected"] == []


def sums_and_moves(statements):
    return [(p, s) for p, s in statements if isinstance(s.op, ops.Collective) and s.op.combine == "sum"]


def test_a_dropped_collective_is_rejected(statements):
    assert_rejected([dropped(plan, statement) for plan, statement in sums_and_moves(statements)], 50)


def test_a_collective_over_the_wrong_mesh_axis_is_rejected(statements):
    faulty = [
        changed(plan, statement, mesh=(axis, *statement.op.mesh[1:]))
        for plan, statement in sums_and_moves(statements)
        for axis in [each for each in plan.mesh if each not in statement.op.mesh][:1]
    ]
    assert_rejected(faulty, 25)


def test_a_collective_along_the_wrong_tensor_axis_is_rejected(statements):
    faulty = [
        changed(plan, statement, **{field: (0 if axes[0] else 1, *axes[1:])})
        for plan, statement in sums_and_moves(statements)
        for field in ("cut", "joined")
        if (axes := getattr(statement.op, field))
    ]
    assert_rejected(faulty, 25)


def test_a_slice_of_another_block_is_rejected(statements):
    faulty = [
        changed(plan, statement, starts=tuple(2 * start for start in statement.op.starts))
        for plan, statement in statements
        if isinstance(statement.op, ops.Slice)
    ]
    assert_rejected(faulty, 10)


def test_a_split_that_may_be_uneven_is_rejected(models):
    plan = models["mlp"]
    entry = plan.module.functions[0]
    facts = tuple(fact for fact in entry.facts if fact.left != Dim.var("F") % Dim.var("M.model"))
    uneven = replace(plan, module=replace(plan.module, functions=(replace(entry, facts=facts),)))
    assert verdicts([uneven]) == [
        certificate.Verdict("rejected", "it needs F == M.model * (F // M.model), which may be false")
    ]
