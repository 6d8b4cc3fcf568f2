"""Branches, loops, cells, lists and closures."""

import random

import pytest
from ad_support import Program, refusal

from kina_types.core import ops
from kina_types.interpreter import Failure


def test_a_branch_that_is_plain_at_compile_time_is_folded():
    program = Program("""
        fn last[N](x: f32[N], negated: bool) -> f32 {
          let y = if N >= 1 { x[-1] } else { 0.0 }
          if not negated { y } else { -y }
        }
        fn main[N](x: f32[N + 1]) -> f32 { last(x, true) }""")
    assert program([1, 2], N=1) == -2
    assert not program.statements(ops.If)


def test_a_branch_gives_only_what_it_changes():
    program = Program("""
        fn main(c: bool, x: f32) -> (f32, f32) {
          var pair = (x, x)
          var unused = x
          if c { pair = (x, x + 1); unused += 1 }
          pair
        }""")
    assert (program(True, 1), program(False, 1)) == ((1, 2), (1, 1))
    assert [len(statement.results) for statement in program.statements(ops.If)] == [1]


def test_run_time_dimensions_pass_through_branches_and_calls():
    program = Program("""
        fn positives[N](x: f32[N]) -> f32[?K] where K <= N { compress(x, x > 0) }
        fn main[N](x: f32[N], all: bool) -> f32[?K] where K <= N {
          if all { x } else { positives(positives(x) - 1) }
        }""")
    assert (program([-1, 1, 3], True), program([-1, 1, 3], False)) == ([-1, 1, 3], [2])


def test_a_loop_stays_a_loop_and_carries_only_what_changes():
    program = Program("""
        struct State { total: f32, step: f32 }
        fn main(x: f32) -> f32 {
          var state = State(total = 0.0, step = x)
          var unused = x
          for i in 0..3 {
            for j in 0..4 {
              state = State(total = state.total + state.step, step = state.step)
              unused *= 2
            }
          }
          state.total + state.step
        }""")
    assert program(2) == 26
    assert [len(statement.results) for statement in program.statements(ops.For)] == [1, 1]


def test_values_that_swap_are_both_carried():
    program = Program("""
        fn main[N]() -> i64 {
          var a = 0
          var b = 1
          for i in 0..N { let next = a + b; a = b; b = next }
          a
        }""")
    assert [program(N=n) for n in range(8)] == [0, 1, 1, 2, 3, 5, 8, 13]


def test_a_closure_writes_a_var_from_inside_loops_and_branches():
    program = Program("""
        fn each[N](x: f32[N], f: fn(f32) -> ()) { for i in 0..N { if x[i] > 0 { f(x[i]) } } }
        fn main[N](x: f32[N]) -> f32 {
          var total = 0.0
          each(x, fn(t) { total += t })
          total
        }""")
    assert (program([1, -5, 2]), program([])) == (3, 0)


def test_the_test_of_a_while_may_write_a_var():
    program = Program("""
        fn main(limit: i64) -> (i64, i64) {
          var tests = 0
          var passes = 0
          let more = fn() { tests += 1; passes < limit }
          while more() { passes += 1 }
          (tests, passes)
        }""")
    assert (program(3), program(0)) == ((4, 3), (1, 0))


def test_loops_of_core_carry_structures():
    program = Program("""(fn main (generics N) (parameters (x (i64)) (limit (i64)))
        (results (tuple (i64) (i64)))
        (let ((start (tuple (i64) (i64)))) (build x limit))
        (let ((doubled (tuple (i64) (i64))))
          (while start
            (block (parameters (p (tuple (i64) (i64))))
              (let ((a (i64))) (part 0 p)) (let ((small (bool))) (map less a limit)) (yield small))
            (block (parameters (q (tuple (i64) (i64))))
              (let ((b (i64))) (part 0 q)) (let ((c (i64))) (map add b b))
              (let ((r (tuple (i64) (i64)))) (with-part 0 q c)) (yield r))))
        (let ((swapped (tuple (i64) (i64))))
          (for i 0 N doubled
            (block (parameters (s (tuple (i64) (i64))))
              (let ((d (i64))) (part 0 s)) (let ((e (i64))) (part 1 s))
              (let ((t (tuple (i64) (i64)))) (build e d)) (yield t))))
        (yield swapped))""")
    assert (program(3, 20, N=2), program(3, 20, N=3)) == ((24, 20), (20, 24))


@pytest.mark.parametrize(
    "loop",
    ["for x in xs { y = 2 * y + x }", "for i in 0..L { y = 2 * y + item(xs, i) }"],
    ids=["items", "positions"],
)
@pytest.mark.parametrize("length", [0, 3])
def test_a_loop_over_a_list_is_unrolled(loop, length):
    text = f"""
        fn item[L](xs: List[f32, L], i: Index[L]) -> f32 {{ xs[i] }}
        fn main[L](xs: List[f32, L]) -> f32 {{ var y = 0.0; {loop}; y }}"""
    program = Program(text, sizes={"L": length})
    assert program(*[1, 0, 1][:length]) == (5 if length else 0)
    assert not program.statements(ops.For | ops.If)


def test_a_position_in_a_list_may_be_known_only_at_run_time():
    program = Program("""
        fn main[N](a: f32, b: f32, c: f32) -> List[f32, 3] {
          var xs = [a, b, c]
          for i in 0..N { xs[(i + 1) % 3] += xs[i % 3] }
          xs
        }""")
    assert program(1, 10, 100, N=4) == (112, 123, 111)


def test_code_after_a_require_that_cannot_hold_is_not_staged():
    program = Program(
        "fn main[L](xs: List[f32, L], c: bool) -> f32 { if c { require L >= 1; xs[0] } else { 7.0 } }",
        sizes={"L": 0},
    )
    assert program(False) == 7
    with pytest.raises(Failure, match="L >= 1"):
        program(True)


def test_a_branch_picks_between_closures():
    program = Program("""
        fn scaler(k: f32) -> fn(f32) -> f32 { fn(x: f32) { x * k } }
        fn main[N](c: bool, x: f32, v: f32[N]) -> f32 {
          var f = scaler(2.0)
          if c { f = if N >= 1 { fn(t: f32) { t + v[0] } } else { scaler(x + 1) } }
          f(f(x))
        }""")
    assert (program(False, 3, []), program(True, 3, [10]), program(True, 3, [])) == (12, 23, 48)


def test_a_list_of_closures_is_indexed_at_run_time():
    program = Program("""
        fn main(i: Index[3], x: f32) -> f32 {
          let fs = [fn(t: f32) { t + 1 }, fn(t: f32) { t * t }, fn(t: f32) { -t }]
          let f = fs[i]
          f(x)
        }""")
    assert [program(i, 3) for i in range(3)] == [4, 9, -3]


def test_a_closure_keeps_its_own_var_and_its_own_pass_of_a_loop():
    program = Program("""
        fn counter(step: f32) -> fn() -> f32 { var count = 0.0; fn() { count += step; count } }
        fn main[N](a: f32, b: f32) -> f32 {
          var f = fn(t: f32) { t }
          for x in [a, b] { let before = f; f = fn(t: f32) { 10 * before(t) + x } }
          let next = counter(1.0)
          for i in 0..N { next() }
          f(next())
        }""")
    assert program(1, 2, N=2) == 312


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("for i in 0..N { let g = f; f = fn(t: f32) { g(t) + 1 } }", "each pass of the loop"),
        ("if c { var n = 0.0; f = fn(t: f32) { n += t; n } }", "`, which only one branch has"),
        ("if c { require N >= 1; f = fn(t: f32) { v[0] } }", "sizes that only one branch finds"),
        ("if N >= 1 { let w = v[1:]; f = fn(t: f32) { sum(w) } }", "f32[N - 1], which only one branch has"),
    ],
)
def test_a_function_that_is_known_only_at_run_time_is_refused(body, words):
    diagnostic = refusal(
        f"fn main[N](c: bool, v: f32[N]) -> f32 {{ var f = fn(t: f32) {{ t }}\n{body}\nf(1.0) }}"
    )
    assert (diagnostic.code, diagnostic.line) == ("K2810", 2)
    assert words in diagnostic.message


def test_a_list_whose_length_is_known_only_at_run_time_is_refused():
    diagnostic = refusal("""(fn main (parameters (c (bool)) (x (f32)))
        (let ((xs (list (f32) K)))
          (if _ c
            (block (let ((one (list (f32) 1))) (build x)) (witnesses 1) (yield one))
            (block (let ((two (list (f32) 2))) (build x x)) (witnesses 2) (yield two)))
          (binds K))
        (yield))""")
    assert (diagnostic.code, diagnostic.line, diagnostic.label) == ("K2820", 3, "it may be 1 or 2")


class RandomProgram:
    """The same program of `var`s, loops, branches, closures and recursion, in Kina and in Python."""

    def __init__(self, seed):
        self.rng, self.count = random.Random(seed), 0
        kina, python = self.block(["a", "b", "c"], [], 3)
        self.kina = f"""
            fn repeat[K](f: fn() -> ()) -> () {{ if K >= 1 {{ f(); repeat(f, K = K - 1) }} }}
            fn main[N](x: i64) -> (i64, i64, i64) {{ var a = x; var b = 1; var c = 2\n{kina}\n(a, b, c) }}"""
        self.python = compile("\n".join(["a, b, c = x, 1, 2", *python]), "random", "exec")

    def block(self, names, closures, depth):
        kina, python, closures = [], [], list(closures)
        for _ in range(self.rng.randint(1, 3)):
            text, lines = self.statement(names, closures, depth)
            kina.append(text)
            python += lines
        return "\n".join(kina), python

    def statement(self, names, closures, depth):
        rng = self.rng
        self.count += 1
        new, x, y, z = f"v{self.count}", rng.choice("abc"), rng.choice(names), rng.choice(names)
        kind = rng.choice(
            ["set", "copy", *["call"] * 2 * bool(closures), *["if", "for", "while", "fn"] * bool(depth)]
        )
        if kind in ("set", "copy"):
            line = f"{x} = {y}" if kind == "copy" else f"{x} = (3 * {y} + {z} + {self.count}) % 101"
            return line, [line]
        if kind == "call":
            f, g = rng.choice(closures), rng.choice(closures)
            pick = f"let {new} = if {y} < {z} {{ {f} }} else {{ {g} }}"
            lines = [f"{new} = {f} if {y} < {z} else {g}"]
            if rng.random() < 0.5:
                return f"{pick}; {new}()", [*lines, f"{new}()"]
            return f"{pick}; repeat({new}, K = N)", [*lines, f"for _ in range(N): {new}()"]
        body, lines = self.block([*names, new] if kind == "while" else names, closures, depth - 1)
        lines = [f"  {line}" for line in lines]
        if kind == "if":
            other, others = self.block(names, closures, depth - 1)
            test = rng.choice([f"{y} % 2 == 0", "N >= 2", "N % 2 == 1"])
            others = [f"  {line}" for line in others]
            return f"if {test} {{ {body} }} else {{ {other} }}", [f"if {test}:", *lines, "else:", *others]
        if kind == "for":
            return f"for {new} in 0..N {{ {body} }}", [f"for {new} in range(N):", *lines]
        if kind == "while":
            text = f"var {new} = {y} % 3; while {new} > 0 {{ {body}\n{new} -= 1 }}"
            return text, [f"{new} = {y} % 3", f"while {new} > 0:", *lines, f"  {new} -= 1"]
        closures.append(new)
        return f"let {new} = fn() {{ {body} }}; {new}()", [
            f"def {new}():",
            "  global a, b, c",
            *lines,
            f"{new}()",
        ]


@pytest.mark.parametrize("seed", range(40))
def test_random_control_flow_agrees_with_python(seed):
    source = RandomProgram(seed)
    program = Program(source.kina)
    for n in range(3):
        state = {"N": n, "x": seed}
        exec(source.python, state)
        assert program(seed, N=n) == (state["a"], state["b"], state["c"]), source.kina
