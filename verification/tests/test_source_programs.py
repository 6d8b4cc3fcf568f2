"""Python and Lean agree on what the checker and staging make of Kina source, and on its near misses."""

import sys
from collections import Counter
from dataclasses import replace
from random import Random

import pytest
from core_forms import mutate, parse
from differential import INTEGERS, Case, answers, read
from lean_support import PROJECT

import kina_types
from kina_ad import stage
from kina_smt import Compare, Dim

sys.path.append(str(PROJECT.parent / "packages/kina-cli/tests"))
import random_programs

GROUPS = 4

PROGRAMS = {
    "a closure over a table": """
        fn twice[N](f: fn(i64[N]) -> i64[N], x: i64[N]) -> i64[N] { f(f(x)) }
        fn main[N](x: i64[N], order: Index[N][N]) -> i64[N] { twice(fn(y) { y[order] + x }, x) }
    """,
    "heads, under a divisibility fact": """
        fn split[S, D, H](x: i32[S, D]) -> i32[H, S, D // H] where D % H == 0 {
          transpose(reshape(x, [S, H, D // H]), [1, 0, 2])
        }
        fn main[S, E](x: i32[S, 2 * E]) -> i32[2, S, S] {
          let heads = split(x, H = 2)
          einsum("hse,hte->hst", heads, heads)
        }
    """,
    "recursion on a dimension": """
        fn total[N](x: i64[N]) -> i64 {
          if N == 0 { 0 } else if N == 1 { x[0] } else { total(x[:N // 2]) * 3 + total(x[N // 2:]) }
        }
        fn main[N](x: i64[N + 5]) -> i64 { total(x) }
    """,
    "a triangular loop": """
        fn main[N](x: i64[N, N]) -> i64 {
          var total = 0
          for i in 0..N { for j in 0..i { total = total * 2 + x[i, j] - x[j, i - j] } }
          total
        }
    """,
    "a size that is found at run time": """
        fn main[N](x: i64[N]) -> i64 {
          let kept = compress(x, x > 0)
          sum(cumsum(kept) * kept)
        }
    """,
    "a loop on data": """
        fn main(x: u8) -> (u8, i64) {
          var rest = x
          var bits = 0
          while rest > 0 { rest = rest // 2; bits = bits + 1 }
          (rest, bits)
        }
    """,
}


def checked(source):
    result = kina_types.check(source)
    assert result.module, "\n".join(map(str, result.diagnostics))
    return result.module


def at_small_sizes(random, module, least=1):
    """The module, with facts that pin its entry point's generics."""
    entry, *others = module.functions
    while True:
        sizes = {each.name: random.randint(least, 4) for each in entry.generics}
        if all(fact.evaluate(sizes) for fact in entry.facts):
            break
    pins = [Compare("==", Dim.var(name), Dim.of(size)) for name, size in sizes.items()]
    pinned = replace(module, functions=(replace(entry, facts=(*pins, *entry.facts)), *others))
    return Case.of(random, pinned, sizes)


def assert_agree(cases):
    """Gives the number of each verdict and outcome."""
    tally = Counter()
    for case, answer in zip(cases, answers(cases), strict=True):
        tally.update([answer["verdict"], (answer["verdict"], answer.get("outcome"))])
        if answer["verdict"] != "not covered":
            assert not (difference := case.difference(answer)), difference
    return tally


def seeds(group):
    """Some of any kind, and more of those whose data is mostly integers."""
    for seed in range(group, 240, GROUPS):
        if seed < 40 or random_programs.Builder(seed, []).element in INTEGERS:
            yield seed


@pytest.mark.parametrize("group", range(GROUPS))
def test_random_source_and_its_mutants(group):
    answers([])  # Skips before the work if there is no Lean.
    originals, mutants = [], []
    for seed in seeds(group):
        random = Random(seed)
        case = at_small_sizes(random, stage(checked(random_programs.generate(seed).source), "main").module)
        originals.append(case)
        entry, *others = parse(case.text)
        for _ in range(2):
            if module := read([mutate(random, entry), *others]):
                mutants.append(Case(module, case.sizes, None))
    tally = assert_agree(originals)
    assert tally["rejected"] == 0
    assert tally["accepted"] >= 0.75 * len(originals)
    assert tally["accepted", "finished"] >= 3
    assert assert_agree(mutants)["rejected"] >= 10


@pytest.mark.parametrize("name", PROGRAMS)
def test_written_source(name):
    module = stage(checked(PROGRAMS[name]), "main").module
    cases = [at_small_sizes(Random(seed), module, least=0) for seed in range(6)]
    assert assert_agree(cases)["accepted", "finished"] == len(cases)


@pytest.mark.parametrize(
    ("file", "function"), [("mlp.kina", "main"), ("nbody.kina", "main"), ("gpt2.kina", "attend")]
)
def test_lean_accepts_the_examples(file, function):
    module = stage(checked((PROJECT.parent / "examples" / file).read_text()), function).module
    assert assert_agree([at_small_sizes(Random(0), module)])["accepted"] == 1


def test_lean_accepts_a_gradient():
    source = (
        "fn main[N, M](w: f32[N, M], x: f32[M]) -> f32[N, M] { grad(fn(v) { sum(tanh(v @ x)[::2]) })(w) }"
    )
    module = stage(checked(source), "main").module
    assert assert_agree([at_small_sizes(Random(seed), module) for seed in range(4)])["accepted"] == 4
