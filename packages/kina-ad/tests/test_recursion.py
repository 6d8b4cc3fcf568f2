import pytest
from ad_support import Program, refusal

from kina_types.core import ops
from kina_types.interpreter import Failure


def names(program):
    return sorted(function.name for function in program.module.functions)


def test_a_recursive_entry_point():
    program = Program("fn main(n: i64) -> i64 { if n < 2 { n } else { main(n - 1) + main(n - 2) } }")
    assert program(10) == 55
    assert names(program) == ["main", "main.1"]


def test_mutual_recursion_on_dimensions_is_compiled_once_for_all_sizes():
    program = Program("""
        fn even[N]() -> bool { if N == 0 { true } else { odd(N = N - 1) } }
        fn odd[N]() -> bool { if N == 0 { false } else { even(N = N - 1) } }
        fn main[N]() -> (bool, bool) { (even(N = N), even(N = 1001)) }""")
    assert program(N=4) == (True, False)
    assert names(program) == ["even", "main", "odd"]


def test_there_is_one_function_for_each_rank_and_element_type():
    program = Program("""
        fn double[*A, T: Float](x: T[*A], n: i64) -> T[*A] { if n == 0 { x } else { double(x + x, n - 1) } }
        fn main[N, M](a: f32[N], b: f32[M], c: f64[N], d: f32) {
          (double(a, 1), double(b, 2), double(c, 3), double(d, 4))
        }""")
    assert program([1], [1, 2], [1], 1) == ([2], [4, 8], [8], 16)
    assert names(program) == ["double", "double.1", "double.2", "main"]


def test_recursion_returns_run_time_dimensions():
    program = Program("""
        fn quicksort[N](x: f32[N]) -> f32[?K] {
          if N == 0 { x } else {
            let rest = x[1:]
            let low = quicksort(compress(rest, rest < x[0]))
            concat([low, x[:1], quicksort(compress(rest, rest >= x[0]))], axis = 0)
          }
        }
        fn main[N](x: f32[N]) -> f32[?K] { quicksort(x) }""")
    assert program([3, 1, 4, 1, 5, 9, 2, 6]) == [1, 1, 2, 3, 4, 5, 6, 9]


ITERATE = """
    fn iterate[X: Type](f: fn(X) -> X, x: X, n: i64) -> X { if n == 0 { x } else { iterate(f, f(x), n - 1) } }
"""


def test_a_closure_brings_its_tensors_dimensions_and_facts():
    program = Program(
        ITERATE
        + """
        struct Pair[N] { v: f32[N], total: f32 }
        fn main[N](v: f32[N], w: f32[N + 1]) -> Pair[N] where N >= 1 {
          let step = fn(p: Pair[N]) { Pair(v = p.v + w[1:], total = p.total + p.v[N - 1]) }
          iterate(step, Pair(v = v, total = 0.0), 3)
        }"""
    )
    assert program([1, 2], [0, 10, 100]) == ([31, 302], 306)


def test_closures_share_a_var_across_a_recursive_call():
    program = Program("""
        fn both(f: fn() -> (), g: fn() -> (), n: i64) -> () { if n > 0 { f(); both(g, f, n - 1) } }
        fn main(x: i64) -> i64 {
          var y = x
          both(fn() { y += 1 }, fn() { y *= 10 }, 5)
          y
        }""")
    assert program(1) == 211


def test_recursion_through_a_closure():
    program = Program("""
        fn twice(f: fn(i64) -> i64, n: i64) -> i64 { f(n) + f(n) }
        fn main(n: i64) -> i64 { if n == 0 { 1 } else { twice(fn(k) { main(k - 1) }, n) } }""")
    assert program(10) == 1024


def test_a_closure_that_a_branch_picked_is_passed_to_recursion():
    program = Program(
        ITERATE
        + """
        fn main(c: bool, x: f32) -> f32 {
          let f = if c { fn(t: f32) { t + x } } else { fn(t: f32) { iterate(fn(s: f32) { s * x }, t, 2) } }
          iterate(f, x, 2)
        }"""
    )
    assert (program(True, 2), program(False, 2)) == (6, 32)


def test_recursion_over_a_list_that_shrinks_is_unrolled():
    program = Program("""
        fn total[L](xs: List[f32, L]) -> f32 {
          if L == 1 { xs[0] } else if L == 2 { total([xs[0] + xs[1]]) }
          else if L == 3 { total([xs[0] + xs[1], xs[2]]) } else { 0.0 }
        }
        fn main(a: f32, b: f32, c: f32) -> f32 { total([a, b, c]) }""")
    assert program(1, 2, 4) == 7
    assert not program.statements(ops.Call | ops.If)


def test_recursion_over_the_positions_of_a_list():
    text = """
        fn from[L, I](xs: List[f32, L]) -> f32 { if I < L { xs[I] + 10 * from(xs, I = I + 1) } else { 0.0 } }
        fn main[L](xs: List[f32, L]) -> f32 { from(xs, I = 0) }"""
    assert Program(text, sizes={"L": 3})(1, 2, 3) == 321


def test_a_call_whose_result_is_unused_may_still_fail():
    program = Program("""
        fn down(n: i64) -> i64 { require n != 3; if n == 0 { 0 } else { down(n - 1) } }
        fn main(n: i64) -> i64 { let unused = down(n); n }""")
    assert program(2) == 2
    with pytest.raises(Failure):
        program(5)


@pytest.mark.parametrize(
    "text",
    [
        "fn go[X: Type](x: X, n: i64) -> i64 { if n == 0 { 0 } else { go((x, x), n - 1) } }",
        "fn go[*A](x: f32[*A], n: i64) -> i64 { if n == 0 { 0 } else { go(x[None], n - 1) } }",
        """fn wrap(f: fn(i64) -> i64, n: i64) -> i64 { wrap(fn(k) { f(k) + 1 }, n - 1) }
           fn go(x: f32, n: i64) -> i64 { wrap(fn(k) { k }, n) }""",
        "fn go(x: f32, n: i64) -> i64 { var f = fn(k: i64) { k }; f = fn(k: i64) { f(k) }; f(n) }",
    ],
    ids=["types", "ranks", "closures", "knot"],
)
def test_recursion_that_needs_endless_versions_is_refused(text):
    diagnostic = refusal(text + "\nfn main(x: f32, n: i64) -> i64 { go(x, n) }")
    assert (diagnostic.code, diagnostic.line) == ("K2830", 1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            """fn make(n: i64) -> fn(i64) -> i64 { if n == 0 { fn(k: i64) { k } } else { make(n - 1) } }
               fn main(n: i64) -> i64 { let f = make(n); f(n) }""",
            "returns a function",
        ),
        (
            """fn go(g: fn() -> (), n: i64) -> () { if n > 0 { g(); go(g, n - 1) } }
               fn main(n: i64) -> i64 { var f = fn() { 1 }; go(fn() { f = fn() { 2 } }, n); f() }""",
            "this recursive call may put another in",
        ),
    ],
)
def test_a_function_cannot_come_out_of_recursion(text, words):
    diagnostic = refusal(text)
    assert diagnostic.code == "K2810"
    assert words in diagnostic.message
