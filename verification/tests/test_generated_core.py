"""Python and Lean agree on generated core and its near misses, and a fault planted in Python shows.

`KINA_RANDOM_SEEDS=1000:3000` runs other seeds.
"""

import os
from collections import Counter
from dataclasses import replace
from random import Random

import differential
import pytest
from core_forms import mutate
from differential import Case, answers, read, was_run
from random_core import generate

from kina_smt import Compare, Dim
from kina_types.core import ops
from kina_types.core.facts import at_least, in_range
from kina_types.core.types import FunctionType, Index
from kina_types.core.verify import program, scope, structures, tensors, verify

SEEDS = range(*map(int, os.environ.get("KINA_RANDOM_SEEDS", "0:800").split(":")))
MUTANTS = 2
GROUPS = 10

TENSOR_OPERATIONS = [
    *(ops.Constant, ops.Iota, ops.Map, ops.Reduce, ops.Contract, ops.Reshape, ops.Transpose, ops.Broadcast),
    *(ops.Slice, ops.Concat, ops.Update, ops.Gather, ops.Scatter, ops.Windows, ops.Cumulate, ops.Sort),
    *(ops.Pick, ops.Size, ops.AsIndex),
]


def family(seed):
    """A well-typed program, and then its mutants."""
    random = Random(seed)
    functions, sizes = generate(random)
    cases = [Case.of(random, read(functions), sizes)]
    while len(cases) <= MUTANTS:
        chosen = random.choice(functions)
        mutant = [mutate(random, each) if each is chosen else each for each in functions]
        if module := read(mutant):
            cases.append(Case.of(random, module, sizes))
    return cases


@pytest.fixture(scope="module")
def corpus():
    """Each case that Lean covers, with its answer."""
    answers([])  # Skips before the work if there is no Lean.
    cases = [case for seed in SEEDS for case in family(seed)]
    found = answers(cases)
    assert {answer["verdict"] for answer in found[:: MUTANTS + 1]} == {"accepted"}
    return [pair for pair in zip(cases, found, strict=True) if pair[1]["verdict"] != "not covered"]


@pytest.mark.parametrize("group", range(GROUPS))
def test_verdicts_and_values_agree(corpus, group):
    for case, answer in corpus[group::GROUPS]:
        assert not (difference := case.difference(answer)), difference


def test_the_corpus_is_wide(corpus):
    assert len(corpus) >= max(2000, 0.99 * len(SEEDS) * (MUTANTS + 1))
    outcomes = Counter((answer["verdict"], answer.get("outcome")) for _, answer in corpus)
    assert outcomes["accepted", "finished"] >= 700
    assert outcomes["accepted", "failed"] >= 10
    assert outcomes["accepted", "stuck"] == 0
    assert outcomes["rejected", "stuck"] >= 200
    ran = {op for case, answer in corpus if was_run(answer) for op in case.operations}
    others = {ops.If, ops.For, ops.While, ops.Require, ops.Call, ops.Lambda, ops.Apply, ops.Build, ops.Part}
    assert ran == {*TENSOR_OPERATIONS, *others, ops.Positions, ops.Measure}


def test_what_python_accepts_for_all_sizes_lean_accepts_at_others(corpus):
    """Without the facts that pin sizes, the verdict rests on the solver."""
    random, cases = Random(0), []
    for case, _ in corpus[::4]:
        module = replace(case.module, functions=tuple(replace(f, facts=()) for f in case.module.functions))
        if not verify(module):
            for _ in range(3):
                cases.append(Case.of(random, module, {name: random.randint(0, 5) for name in case.sizes}))
    assert len(cases) >= 200
    for case, answer in zip(cases, answers(cases), strict=True):
        assert not (difference := case.difference(answer)), difference


def is_caught(corpus, *operations):
    """Whether some verdict now differs. The likeliest cases go first."""
    cases = [(case, answer) for case, answer in corpus if case.operations.intersection(operations)]
    rules = {f"T-{op.__name__}" for op in operations}
    cases.sort(key=lambda pair: (pair[1].get("why") not in rules, pair[1]["verdict"] == "accepted"))
    return any(case.verdict() != answer["verdict"] for case, answer in cases)


def test_nothing_is_caught_without_a_fault(corpus):
    assert not is_caught(corpus, ops.Windows)


@pytest.mark.parametrize("op", [*TENSOR_OPERATIONS, ops.Build, ops.Apply], ids=lambda op: op.__name__)
def test_a_rule_that_asks_nothing_is_caught(corpus, monkeypatch, op):
    rules = tensors.RULES if op in tensors.RULES else structures.RULES
    monkeypatch.setitem(rules, op, (lambda *_: None, rules[op][1]))
    assert is_caught(corpus, op)


def past_the_end(position, start, stop):
    return in_range(position, start, stop + 1)


def before_the_start(position, start, stop):
    return in_range(position, start - 1, stop)


def one_pass_short(position, start, stop):
    return in_range(position, start, stop - 1)


def any_index_will_do(actual, expected, subtype=scope.subtype):
    conditions = subtype(actual, expected)
    indices = all(isinstance(getattr(each, "element", None), Index) for each in (actual, expected))
    return tuple(fact for fact in conditions if fact.op != "<=") if indices and conditions else conditions


def longer_will_do(actual, expected, same_shape=scope.same_shape):
    conditions = same_shape(actual, expected)
    return conditions and tuple(Compare(">=", fact.left, fact.right) for fact in conditions)


def covariant_parameters(actual, expected, subtype=scope.subtype):
    if isinstance(actual, FunctionType) and isinstance(expected, FunctionType):
        actual, expected = expected, actual
    return subtype(actual, expected)


FAULTS = {
    "a slice may end one past its operand": (tensors, "in_range", past_the_end, [ops.Slice]),
    "an update may start at -1": (tensors, "in_range", before_the_start, [ops.Update]),
    "a loop's last pass is not checked": (program, "in_range", one_pass_short, [ops.For]),
    "a single window is not checked": (tensors, "at_least", lambda d, n: at_least(d, n + 1), [ops.Windows]),
    "argmax may have no element": (tensors, "at_least", lambda d, n: at_least(d, n - 1), [ops.Reduce]),
    "a reshape may change the count": (tensors, "size", lambda _: Dim.of(1), [ops.Reshape]),
    "an Index's bound is ignored": (scope, "subtype", any_index_will_do, [ops.Gather, ops.Scatter]),
    "a longer operand will do": (scope, "same_shape", longer_will_do, [ops.Map]),
    "parameters are covariant": (scope, "subtype", covariant_parameters, [ops.Build]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_subtle_fault_is_caught(corpus, monkeypatch, fault):
    module, name, replacement, operations = FAULTS[fault]
    monkeypatch.setattr(module, name, replacement)
    assert is_caught(corpus, *operations)


def test_a_wrong_value_is_caught(corpus, monkeypatch):
    interpret = differential.interpret
    monkeypatch.setattr(differential, "interpret", lambda *given: [x.T for x in interpret(*given)])
    assert any(case.difference(answer) for case, answer in corpus)
