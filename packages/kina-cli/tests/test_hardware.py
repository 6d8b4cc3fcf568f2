"""Capabilities: what is inferred, what each target refuses, and which side of `target has` is compiled."""

import json
from itertools import permutations

import numpy as np
import pytest

import kina
import kina_types
from kina.cli import main
from kina_hw.targets import ALL_TARGETS, host_target
from kina_types.core import kir

V4, V3, ARM, SM80, SM90 = NAMES = [each.name for each in ALL_TARGETS]
CPUS, GPUS = {V4, V3, ARM}, {SM80, SM90}
X = np.arange(3, dtype=np.float32)

PRELUDE = """\
fn cores[N](x: f32[N]) -> f32[N] requires mma(bf16) { x + 1 }
fn wide[N](x: f32[N]) -> f32[N] requires simd(512) { x + 2 }
fn half[N](x: f32[N]) -> f32[N] requires simd(256) { x + 3 }
fn any_cores[T: Float, N](x: T[N]) -> T[N] requires mma(T) { x }
fn twice[N](f: fn(f32[N]) -> f32[N], x: f32[N]) -> f32[N] { f(f(x)) }
fn never[N](f: fn(f32[N]) -> f32[N], x: f32[N]) -> f32[N] { x }
fn on_gpu[N](f: fn(f32[N]) -> f32[N], x: f32[N]) -> f32[N] { if target has gpu { f(x) } else { x } }
fn typed[N](f: (fn(f32[N]) -> f32[N] requires gpu), x: f32[N]) -> f32[N] { f(x) }
fn pure[N](x: f32[N]) -> f32[N] with Pure { wide(x) }
fn ping[N](x: f32[N], n: i64) -> f32[N] { if n > 0 { pong(x, n - 1) } else { x } }
fn pong[N](x: f32[N], n: i64) -> f32[N] { ping(wide(x), n) }
fn best[T: Float, N](x: T[N]) -> T[N] { if target has mma(T) { any_cores(x) } else { x } }
const WIDE = target has simd(512)
effect Run { fn run(f: fn(f32) -> f32) -> f32 }
fn scalar(v: f32) -> f32 requires gpu { v }
fn mentions_all[N](x: f32[N]) {
  if false {
    let _ = (cores(x), half(x), twice(wide, x), never(wide, x), on_gpu(wide, x), typed(wide, x))
    let _ = (pure(x), ping(x, 1), best(x), scalar(1.0))
  }
}
"""

ABLE = {
    "cores(x)": GPUS,
    "wide(x)": {V4},
    "half(x)": {V4, V3},
    "pure(x)": {V4},
    "ping(x, 2)": {V4},
    "twice(wide, x)": {V4},
    "twice(fn(y) { half(y) }, x)": {V4, V3},
    "never(cores, x)": CPUS | GPUS,
    "on_gpu(cores, x)": CPUS | GPUS,
    "on_gpu(wide, x)": CPUS,
    "typed(fn(y) { y }, x)": GPUS,
    "grad(fn(y) { sum(cores(y)) })(x)": GPUS,
    "f32(any_cores(bf16(x)))": GPUS,
    "any_cores(x)": set(),
    "best(x) + f32(best(bf16(x)))": CPUS | GPUS,
    "if target has mma(bf16) { cores(x) } else { x }": CPUS | GPUS,
    "if target has mma(bf16) { x } else { cores(x) }": GPUS,
    "if target has simd(512) { half(x) } else { x }": CPUS | GPUS,
    "if target has simd(256) { wide(x) } else { x }": {V4, ARM} | GPUS,
    "if not target has cpu { cores(x) } else if WIDE { wide(x) } else { x }": CPUS | GPUS,
    "if target has gpu or target has simd(512) { wide(x) } else { x }": CPUS,
    "if N > 2 and target has gpu { cores(x) } else { x }": CPUS | GPUS,
    "if target has gpu and sum(x) > 0 { cores(x) } else { x }": CPUS | GPUS,
    "if target has gpu or sum(x) > 0 { cores(x) } else { x }": GPUS,
    "if N > 2 { cores(x) } else { x }": GPUS,
    "var f = fn(y: f32[N]) { y }\n f = fn(y: f32[N]) { wide(y) }\n f(x)": {V4},
    "x + handle run(scalar) { run(f) => resume(f(1.0)) }": GPUS,
}


@pytest.fixture
def check(tmp_path, capsys):
    def run(text, *flags, name="m.kina"):
        (tmp_path / name).write_text(text)
        status = main(["check", str(tmp_path / name), "--json", *flags])
        found = json.loads(capsys.readouterr().out)["diagnostics"]
        assert status == any(each["severity"] == "error" for each in found)
        return found

    return run


def program(body):
    return f"{PRELUDE}fn main[N](x: f32[N]) -> f32[N] {{\n {body}\n}}\n"


@pytest.mark.parametrize("body", ABLE)
def test_the_targets_that_can_run_a_program(check, body):
    verdicts = {name: {each["code"] for each in check(program(body), "--target", name)} for name in NAMES}
    assert verdicts == {name: set() if name in ABLE[body] else {"K6020"} for name in NAMES}


def test_the_error_names_the_capability_the_calls_and_the_targets(tmp_path, capsys):
    (tmp_path / "fast.kina").write_text("fn cores(x: f32) -> f32 requires mma(bf16) { x }\n")
    (tmp_path / "m.kina").write_text(
        "import fast { cores }\nfn layer(x: f32) -> f32 { cores(x) }\n"
        "fn main(x: f32) -> f32 {\n  layer(x)\n}\n"
    )
    assert main(["check", str(tmp_path / "m.kina"), "--target", V3]) == 1
    text = capsys.readouterr().err
    assert "main needs mma(bf16), which the target x86-64-v3 lacks" in text
    for part in ("sm_80, sm_90", "m.kina:4:3", "m.kina:2:27", "fast.kina:1:34", "1 error"):
        assert part in text


def test_without_a_target_only_what_none_can_run_is_mentioned(check):
    assert check(program("cores(x)")) == []
    assert [(each["severity"], each["code"]) for each in check(program("cores(wide(x))"))] == [
        ("warning", "K6030")
    ]


def test_functions_that_only_call_each_other_are_checked(check):
    text = "fn a(x: f32) -> f32 requires gpu { b(x) }\nfn b(x: f32) -> f32 { a(x) }"
    assert [each["line"] for each in check(text, "--target", ARM)] == [1, 2]


@pytest.mark.parametrize("written", ["tensor", "sind(512)", "simd(100)", "simd", "mma", "mma(3)", "gpu(1)"])
def test_an_unknown_capability_gets_the_list(written):
    for text in (f"fn f() requires {written} {{ }}", f"fn f() -> bool {{ target has {written} }}"):
        (error,) = kina_types.check(text).diagnostics
        assert error.code == "K6010"
        assert "simd(128), simd(256) and simd(512)" in error.help


def test_an_unknown_target(check):
    (error,) = check("fn f() { }", "--target", "sm_70")
    assert error["code"] == "K8010"
    assert "sm_90" in error["message"]


def test_both_sides_are_checked(check):
    text = "fn f(x: f32[3]) -> f32[3] { if target has gpu { x[0:2] } else { x } }"
    assert [each["code"][:2] for each in check(text, "--target", V3)] == ["K2"]


@pytest.mark.parametrize("name", NAMES)
def test_one_side_is_staged(tmp_path, capsys, name):
    (tmp_path / "m.kina").write_text(
        "fn f(x: f32) -> f32 {\n let (a, b) = (target has cpu, target has simd(256))\n"
        " if a and not b { sin(x) } else if target has gpu { exp(x) } else { tanh(x) }\n}"
    )
    assert main(["emit", "core", str(tmp_path / "m.kina"), "f", "--target", name]) == 0
    text = capsys.readouterr().out
    kept = [each for each in ("sin", "exp", "tanh", "(if", "(has") if each in text]
    assert kept == ["sin" if name == ARM else "exp" if name in GPUS else "tanh"]


def test_a_call_is_refused_and_the_rest_of_the_file_runs():
    module = kina.loads(program("if target has simd(512) { wide(x) } else { x }"))
    with pytest.raises(kina.CompileError, match=r"K6020.*mma\(bf16\)"):
        module.cores(X)
    np.testing.assert_array_equal(module.main(X), X + 2 * (host_target().name == V4))
    assert "requires mma(bf16)" in repr(module.cores)


def test_the_interpreter_has_every_capability_and_answers_as_the_host():
    module = kina.loads(program("if target has gpu { x } else { cores(x) }"), backend="interpreter")
    np.testing.assert_array_equal(module.main(X), X + 1)


def test_a_default_counts_only_when_it_is_used():
    module = kina.loads("fn one() -> f32 requires gpu { 1.0 }\nfn f(x: f32 = one()) -> f32 { x }")
    assert module.f(2.0) == 2
    with pytest.raises(kina.CompileError, match="K6020"):
        module.f()


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("run FILE cores x=[1,2]", "K6020"),
        ("emit core FILE wide --target aarch64", "K6020"),
        ("emit llvm FILE wide --target x86-64-v3", "K6020"),
        ("emit linalg FILE cores", "K6020"),
        ("emit llvm FILE --target sm_90", "K8010"),
        ("emit linalg FILE --target sm_90", "K8010"),
        ("build FILE main -o OUT --target sm_80", "K8010"),
    ],
)
def test_commands_refuse(tmp_path, capsys, words, code):
    (tmp_path / "m.kina").write_text(program("x"))
    paths = {"FILE": str(tmp_path / "m.kina"), "OUT": str(tmp_path / "m.so")}
    assert main([paths.get(word, word) for word in words.split()]) == 1
    assert f"error[{code}]" in capsys.readouterr().err


def test_kir_keeps_capabilities(check):
    text = kir.write(kina_types.check(program("typed(cores, x)")).module)
    assert kir.write(kina_types.check(text, "m.kir").module) == text
    assert check(text, "--target", SM80, name="m.kir") == []
    assert {each["code"] for each in check(text, "--target", V4, name="m.kir")} == {"K6020"}
    for wrong in ("(needs tpu)", "(needs (mma U))", "(has gpu)"):
        assert not kina_types.check(text.replace("(needs gpu)", wrong), "m.kir").ok


@pytest.mark.parametrize(
    "order", list(permutations(["where N >= 1", "with Io", "requires gpu, mma(bf16), cpu"]))
)
def test_the_clauses_of_a_signature_come_in_any_order(order):
    text = f"fn f[N](x: f32[N], g: fn() -> f32 requires gpu, gpu: f32) -> f32 {' '.join(order)} {{ x[0] }}"
    (function,) = kina_types.check(text).module.functions
    assert [each.name for each in function.effects] == ["Io"]
    assert [each.op.capability.name for each in function.body.statements[:3]] == ["gpu", "mma", "cpu"]
