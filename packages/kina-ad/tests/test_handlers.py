"""Handlers are compiled away: what the result computes, what is left of them, and what is refused."""

from dataclasses import replace

import pytest
from ad_support import Program, refusal, typed

from kina_ad import StageError, stage
from kina_types.core import ops
from kina_types.interpreter import Failure

EFFECTS = """
effect Ask { fn ask() -> f32 }
effect Log { fn note(value: f32) }
effect Stop { fn stop(value: f32) }
effect State[X: Type] { fn get() -> X; fn put(value: X) }
"""


def program(text, **choices):
    return Program(text + EFFECTS, **choices)


def refused(text):
    return refusal(text + EFFECTS)


def test_a_handler_that_resumes_last_costs_nothing():
    handled = program("""
    fn main[N](x: f32[N]) -> f32 {
      var total = 0.0
      handle { for i in 0..N { put(get() + x[i]) }; get() } with State[f32] {
        get() => resume(total)
        put(value) => { total = value; resume() }
      }
    }""")
    plain = Program(
        "fn main[N](x: f32[N]) -> f32 { var total = 0.0; for i in 0..N { total += x[i] }; total }"
    )
    assert [type(each.op) for each in handled.statements()] == [type(each.op) for each in plain.statements()]
    assert handled([1, 2, 4]) == 7


def test_a_clause_runs_outside_its_handler():
    main = program("""
    fn main(x: f32) -> f32 {
      handle { handle ask() * 10 { ask() => resume(ask() + 1) } + ask() } { ask() => resume(x) }
    }""")
    assert main(2) == 32


def test_an_exit_skips_the_return_clause():
    main = program("""
    fn main(x: f32) -> f32 {
      handle { if x < 0 { stop(x) }; x } { stop(value) => value; return y => y + 100 }
    }""")
    assert (main(-1), main(1)) == (-1, 101)


@pytest.mark.parametrize("loop", ["for _ in 0..1000000000000", "while true"])
def test_an_exit_stops_a_loop(loop, capsys):
    main = program(f"""
    fn main(limit: f32) -> (f32, f32) {{
      var passes = 0.0
      let found = handle {{
        {loop} {{
          passes += 1
          if passes >= limit {{ stop(passes * 10) }}
          require passes < limit
          print(i64(passes))
        }}
        require limit < 0
        0.0
      }} {{ stop(value) => value }}
      (found, passes)
    }}""")
    assert main(3) == (30, 3)
    assert capsys.readouterr().out == "1\n2\n"


def test_a_failure_before_the_exit_still_fails():
    main = program("fn main(x: f32) -> f32 { handle { require x > 0; stop(x); 0.0 } { stop(v) => v } }")
    assert main(2) == 2
    assert not main.statements(ops.If)
    with pytest.raises(Failure, match="x > 0"):
        main(-2)


def test_an_exit_stands_in_for_an_index_into_nothing():
    main = program("""
    effect Fail { fn fail[X: Type]() -> X }
    fn best[N](x: f32[N]) -> Index[N] { if N >= 1 { argmax(x) } else { fail(X = Index[N]) } }
    fn main[N](x: f32[N]) -> f32 { handle x[best(x)] { fail() => -1.0 } }""")
    assert (main([1, 5, 2]), main([])) == (5, -1)


def test_an_exit_gives_an_index():
    main = program("""
    effect Found[N] { fn found(at: Index[N]) }
    fn main[N](x: f32[N + 1]) -> f32 {
      let at: Index[N + 1] = handle {
        for i in 0..N + 1 { if x[i] < 0 { found(i, N = N + 1) } }
        argmax(x)
      } { found(at) => at }
      x[at]
    }""")
    assert (main([1, -2, -3], N=2), main([1, 7, 3], N=2)) == (-2, 7)


def test_an_exit_breaks_no_promise():
    main = program("""
    fn positives[N](x: f32[N], depth: i64) -> f32[?K] where K >= 1 {
      if depth > 0 { positives(x - 1, depth - 1) } else {
        let kept: f32[?K] = compress(x, x > 0)
        if K == 0 { stop(-1.0) }
        require K >= 1
        kept
      }
    }
    fn main[N](x: f32[N]) -> f32 { handle positives(x, 2)[0] { stop(value) => value } }""")
    assert (main([1, 5, 9]), main([1, 2]), main([])) == (3, -1, -1)


def test_an_exit_from_a_loop_over_a_list():
    main = program(
        """
    fn main[L](layers: List[f32, L]) -> f32 {
      var total = 0.0
      handle { for layer in layers { if layer < 0 { stop(total) }; total += layer }; -total } { stop(v) => v }
    }""",
        sizes={"L": 40},
    )
    assert (main(*[1] * 40), main(*[1] * 7, *[-1] * 33)) == (-40, 7)


def test_state_of_any_size_goes_through_recursion():
    main = program("""
    fn double[M](times: i64) -> () with State[f32[M]] {
      if times > 0 { put(get() * 2); double(times - 1, M = M) }
    }
    fn main[N](x: f32[N], times: i64) -> f32[N] {
      var held = x
      handle double(times, M = N) { get() => resume(held); put(value) => { held = value; resume() } }
      held
    }""")
    assert main([1, 2], 3) == [8, 16]
    assert len(main.module.functions) == 2


def test_a_function_calls_itself_under_its_own_handler():
    main = program("""
    fn chain(n: f32) -> f32 {
      if n <= 0 { ask() } else { let below = handle chain(n - 1) { ask() => resume(n) }; below * 10 + ask() }
    }
    fn main(n: f32) -> f32 { handle chain(n) { ask() => resume(7.0) } }""")
    assert (main(0), main(3)) == (7, 1237)


def test_work_after_resume_runs_backwards(capsys):
    main = program("""
    fn main[R, C](x: f32[R, C]) -> f32 {
      handle { for i in 0..R { for j in 0..C { if x[i, j] > 0 { note(x[i, j]) } }; note(9.0) }; 0.0 } {
        note(value) => { var digit = value; let rest = resume(); print(i64(digit)); rest * 10 + digit }
      }
    }""")
    assert main([[1, 0, 2], [3, 4, 0]]) == 943921
    assert capsys.readouterr().out.split() == list("943921")


def test_work_after_resume_keeps_tensors_and_facts():
    main = program("""
    effect Show { fn show[M](row: f32[M]) }
    fn main[R, C](x: f32[R, C]) -> f32 {
      handle { for i in 1..R { show(x[i]) }; 0.0 } {
        show[M](row) => if M >= 1 { resume() * 10 + row[M - 1] } else { -1.0 }
      }
    }""")
    assert (main([[1, 2], [3, 4], [5, 6]]), main([[], []]), main([[1]])) == (64, -1, 0)


def test_work_after_resume_keeps_sizes_that_change():
    main = program("""
    effect Show { fn show[M](row: f32[M]) }
    fn main[N](x: f32[N]) -> f32 {
      handle { for i in 0..N { show(x[:i]) }; 0.0 } {
        show[M](row) => {
          let large: f32[?K] = compress(row, row > 1)
          let total = sum(large)
          if K >= 1 { resume() * 100 + total + sum(ones([M - K, 10])) * ones([K])[0] } else { resume() }
        }
      }
    }""")
    assert main([1, 2, 3, 4]) == 1512


@pytest.mark.parametrize("around", ["{}", "for _ in 0..N {{ {} }}", "again(N, fn() {{ {} }})"])
def test_a_handler_outside_a_derivative_gives_constants(around):
    text = """
    fn again(n: i64, f: fn() -> ()) -> () { if n > 0 { f(); again(n - 1, f) } }
    fn square[N](t: f32) -> f32 with State[f32] { var y = 0.0; BODY; y }
    fn held(f: fn() -> f32) -> f32 {
      var state = 0.0
      handle f() with State[f32] { get() => resume(state); put(value) => { state = value; resume() } }
    }
    fn main[N](x: f32) -> (f32, f32) {
      (held(fn() { grad(fn(t) { square(t, N = N) })(x) }), grad(fn(t) { held(fn() { square(t, N = N) }) })(x))
    }"""
    assert program(text.replace("BODY", around.format("put(t); y = t * get()")))(3, N=2) == (3, 6)


@pytest.mark.parametrize(
    "call", ["checkpoint(step)(y)", "custom_vjp(step, fn(a, b, d) { 2 * a * d })(y)", "vjp(step, y).1(y) / 2"]
)
def test_a_clause_runs_once_whatever_is_computed_again(call, capsys):
    text = """
    fn step(y: f32) -> f32 { note(y); if y > 100 { stop(-1.0) }; y * y }
    fn main[N](x: f32) -> (f32, i64) {
      var notes = 0
      let slope = handle grad(fn(t) { var y = t; for _ in 0..N { y = CALL }; y })(x) {
        note(value) => { notes += 1; print(i64(value)); resume() }
        stop(value) => value
      }
      (slope, notes)
    }"""
    main = program(text.replace("CALL", call))
    assert (main(2, N=2), main(20, N=5)) == ((32, 2), (-1, 2))
    assert capsys.readouterr().out.split() == ["2", "4", "20", "400"]


def test_equal_calls_that_print_are_not_shared(capsys):
    main = program("""
    fn down(n: f32) -> f32 { if n > 0 { note(n); down(n - 1) } else { 1.0 } }
    fn twice(n: f32) -> f32 { if n > 2 { twice(n - 1) } else { down(n) + down(n) } }
    fn main(n: f32) -> f32 { handle twice(n) + twice(n) { note(v) => { print(i64(v)); resume() } } }""")
    assert main(3) == 4
    assert capsys.readouterr().out.split() == ["2", "1"] * 4


def test_a_function_outlives_a_possible_exit():
    main = program("""
    fn main(x: f32) -> f32 {
      let f = handle { if x < 0 { stop(x) }; let y = x * 2; fn(t: f32) { t + y } } {
        stop(value) => fn(t: f32) { t * value }
      }
      f(10.0)
    }""")
    assert (main(-2), main(2)) == (-20, 14)


def test_a_second_resume_in_a_module_that_was_not_checked():
    module = typed("fn main() -> f32 { handle ask() { ask() => resume(1.0) } }" + EFFECTS)
    (function,) = module.functions
    (handle,) = function.body.statements
    (clause,) = handle.op.clauses
    twice = replace(clause, body=replace(clause.body, statements=clause.body.statements * 2))
    body = replace(function.body, statements=(replace(handle, op=replace(handle.op, clauses=(twice,))),))
    with pytest.raises(StageError, match="K3510"):
        stage(replace(module, functions=(replace(function, body=body),)), "main")


def test_an_unhandled_effect_has_its_call_chain():
    error = refused("fn inner() { ask() }\nfn outer() { inner() }\nfn main() {\nouter()\n}")
    assert (error.code, error.line) == ("K3500", 1)
    assert [span.line for span, _ in error.related] == [2, 4]


@pytest.mark.parametrize(
    ("body", "code", "why"),
    [
        ("while x[0] > 0 { show(x) }", "K3520", "`while` loop"),
        ("again(3, fn() { show(x) })", "K3520", "recursive function"),
        ("for i in 0..N { for _ in 0..i { show(x) } }", "K3520", "bounds"),
        ("for i in 0..N { show(x[:i]) }", "K3530", "size"),
        ("if x[0] > 0 { show(compress(x, x > 1)) }", "K3530", "size"),
    ],
)
def test_work_after_resume_that_cannot_be_saved(body, code, why):
    error = refused(f"""effect Show {{ fn show[M](row: f32[M]) }}
    fn again(n: i64, f: fn() -> ()) -> () {{ if n > 0 {{ f(); again(n - 1, f) }} }}
    fn main[N](x: f32[N]) -> f32 where N >= 1 {{
      handle {{ {body}; 0.0 }} {{
        show(row) => resume() + sum(row)
      }}
    }}""")
    assert (error.code, error.line, error.related[0][0].line) == (code, 5, 4)
    assert why in error.label
