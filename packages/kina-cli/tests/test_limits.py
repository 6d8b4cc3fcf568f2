"""Each limit of docs/limits.md refuses what passes it, and below them the work is linear."""

import cProfile
import pstats

import numpy as np
import pytest

import kina
from kina import checking
from kina.pipeline import Job
from kina.program import accept
from kina_ad import Specialisation


def ones(count):
    return ", ".join(["1"] * count)


def levels(count, first, step):
    return "\n".join([first, *(step.format(this=f"g{i + 1}", last=f"g{i}") for i in range(count))])


DOUBLED_CALLS = levels(40, "fn g0(x: f32) { x * x }", "fn {this}(x: f32) {{ {last}({last}(x)) }}")
DOUBLED_AXES = levels(
    40, "fn g0[*A](x: f32[*A]) { sum(x) }", "fn {this}[*A](x: f32[*A]) {{ {last}(zeros([*A, *A])) }}"
)
PAST_A_LIMIT = {
    "size": (" " * (2**24 + 1), (), "K1091", "16 MiB"),
    "nesting": (f"fn f(x: f32) {{ {'abs(' * 201}x{')' * 201} }}", (), "K1090", "200 levels"),
    "digits": (f"fn f() {{ {'1' * 401} }}", (), "K1040", "too many digits"),
    "dimension": ("fn f() { 9 ** 9 ** 9 }", (), "K2410", "too large"),
    "rank": (f"fn f() {{ zeros([{ones(65)}]) }}", (), "K1290", "65 axes, and may have 64"),
    "result's rank": (
        "fn f[*A](x: f32[*A]) { zeros([*A, *A]) }",
        [np.ones([1] * 33, "f")],
        "K2850",
        "66 axes",
    ),
    "pack's rank": (DOUBLED_AXES + "\nfn f(x: f32[1]) { g40(x) }", [[1]], "K2850", "128 axes"),
    "literal": (
        f"fn f() {{ let a = [{ones(250)}]\n let b = [{'a, ' * 250}]\n 0 }}",
        (),
        "K1290",
        "50000 parts",
    ),
    "list": ("fn f(x: List[f32, 1000000000]) { x[0] }", [[1]], "K2850", "200,000 parts"),
    "lists": ("fn f(x: List[List[f32, 1000], 1000]) { x[0][0] }", [[[1]]], "K2850", "200,000 parts"),
    "inlining": (DOUBLED_CALLS + "\nfn f(x: f32) { g40(x) }", [1], "K2850", "1,000,000 operations"),
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_a_limit_is_named(limit):
    text, arguments, code, words = PAST_A_LIMIT[limit]
    with pytest.raises(kina.CompileError) as caught:
        kina.loads(text).f(*arguments)
    [error] = caught.value.diagnostics
    assert error.code == code
    assert words in error.message


def test_a_huge_file_is_not_read_whole(tmp_path):
    with (tmp_path / "a.kir").open("wb") as file:
        file.truncate(2**36)
    assert [error.code for error in checking.check_file(tmp_path / "a.kir").diagnostics] == ["K1091"]


def test_the_highest_rank_runs():
    x = np.full([1] * 64, 3, np.float32)
    np.testing.assert_array_equal(
        kina.loads(f"fn f(x: f32[{ones(64)}]) {{ x * x }}").f(x), x * x, strict=True
    )


def repeated(line, count):
    lines = "".join(line.format(i=i) + "\n" for i in range(count))
    return f"fn f[N](x: f32[N], c: f32) {{\n var y = x\n {lines} y }}"


GROWING = {
    "lets": lambda count: repeated("let a{i} = tanh(y) * x\n y = a{i} + x", count),
    "branches": lambda count: repeated("if c > {i}.5 {{ y = y * x }}", count),
    "loops": lambda count: repeated("for _ in 0..N {{ y = y * c + {i} }}", count),
    "functions": lambda count: (
        levels(count, "fn g0[N](x: f32[N]) { x }", "fn {this}[N](x: f32[N]) {{ {last}(x / sum(x)) }}")
        + f"\nfn f[N](x: f32[N]) {{ g{count}(x) }}"
    ),
}


@pytest.mark.parametrize("kind", GROWING)
def test_the_work_grows_linearly(kind):
    def calls(count):
        profile = cProfile.Profile()
        with profile:
            Job(accept(checking.check(GROWING[kind](count))), "f", Specialisation()).after("lower")
        return pstats.Stats(profile).total_calls

    _, once, thrice, tenfold = map(calls, (2, 5, 15, 50))
    assert (tenfold - thrice) / 7 < 1.2 * (thrice - once) / 2
