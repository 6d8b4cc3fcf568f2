import random

from kina_types import check, check_file
from kina_types.core.display import show
from kina_types.core.effects import rows

EFFECTS = "effect A { fn a() }\neffect B { fn b() }\n"


def row(text, name):
    checked = check(text)
    assert checked.ok, "\n".join(map(str, checked.diagnostics))
    return {show(use.effect) for use in rows(checked.module)[name]}


def test_a_row_is_in_the_terms_of_its_function():
    text = """effect State[X: Type] { fn put(x: X) }
    fn keep[T: Float, N](x: T[N]) { put(x) }
    fn main[M](x: f64[M + 1]) { keep(x); print(M) }"""
    assert row(text, "main") == {"State[f64[M + 1]]", "Io"}


def test_an_error_has_the_chain_of_calls():
    (error,) = check(
        EFFECTS + "fn g() { a() }\nfn f() { g() }\nfn main() with B { f() }", "m.kina"
    ).diagnostics
    assert (error.code, error.line) == ("K3010", 5)
    assert error.notes == ("f calls g at m.kina:4:10", "g performs `a` at m.kina:3:10")


def test_an_imported_effect_brings_its_operations(tmp_path):
    (tmp_path / "cell.kina").write_text(
        "effect Cell { fn get() -> f32; fn put(x: f32) }\nfn reads() { get() }"
    )
    (tmp_path / "whole.kina").write_text(
        "import cell { Cell }\nfn put() {}\nfn f() with Cell { put(); get() }"
    )
    (tmp_path / "part.kina").write_text(
        "import cell { get, reads }\n"
        "fn f() with Pure { handle reads() { get() => resume(1.0), put(x) => x } }"
    )
    assert [use.effect.name for use in rows(check_file(tmp_path / "whole.kina").module)["f"]] == ["cell.Cell"]
    assert check_file(tmp_path / "part.kina").ok


def test_random_needs_no_import():
    assert row("fn f() with Random {}", "f") == {"std.random.Random"}


def test_calls_that_double_at_each_level_are_followed():
    levels = [f"fn f{n}(g: fn() -> ()) -> () {{ f{n - 1}(g); f{n - 1}(g) }}" for n in range(1, 31)]
    text = "\n".join([EFFECTS, "fn f0(g: fn() -> ()) { g() }", *levels, "fn main() { f30(a) }"])
    assert row(text, "main") == {"A"}


def random_action(rng, depth):
    """The text of a `fn() -> ()`, and the effects of calling it, found by construction."""
    if not depth:
        return rng.choice([("a", {"A"}), ("b", {"B"}), ("fn() {}", set())])
    (one, first), (other, second) = random_action(rng, depth - 1), random_action(rng, rng.randrange(depth))
    return rng.choice(
        [
            (f"both({one}, {other})", first | second),
            (f"without_a({one})", first - {"A"}),
            (f"a_as_b({one})", {"B"}),
            (f"Pair({one}, {other}).left", first),
            (f"swapped(Pair({one}, {other})).left", second),
            (f"repeated(2, {one})", first),
            (f"through_a_var({one})", first),
        ]
    )


def test_rows_of_random_compositions_are_exact():
    rng = random.Random(0)
    actions = [random_action(rng, 4) for _ in range(60)]
    text = """
    type Action = fn() -> ()
    struct Pair { left: Action, right: Action }
    fn both(f: Action, g: Action) -> Action { fn() { f(); g() } }
    fn without_a(f: Action) -> Action { fn() { handle f() { a() => resume() } } }
    fn a_as_b(f: Action) -> Action { fn() { handle f() { a() => { b(); resume() } } } }
    fn swapped(p: Pair) -> Pair { Pair(p.right, p.left) }
    fn repeated(n: i64, f: Action) -> Action { if n == 0 { f } else { repeated(n - 1, fn() { f(); f() }) } }
    fn through_a_var(f: Action) -> Action {
      var held = fn() {}
      let set = fn(g: Action) { held = g }
      fn() { set(f); held() }
    }
    """
    text += "\n".join(f"fn f{n}() {{ ({action})() }}" for n, (action, _) in enumerate(actions))
    found = rows(check(EFFECTS + text).module)
    for n, (action, effects) in enumerate(actions):
        assert {use.effect.name for use in found[f"f{n}"]} == effects, action
