"""What is proved of a kernel: against brute force on random ones, and each refusal's counterexample."""

import itertools
import random

import numpy as np
import pytest
from cli_support import normal

import kina
import kina_types
from kina.checking import check, check_file
from kina_hw import target_named
from kina_types.core import kir


def kernel(body, generics="N, T = 4", before=""):
    return f"{before}\nkernel f[{generics}](x: f32[N]) -> f32[N] {{\n  var y = x\n  {body}\n  y\n}}"


def only(checked):
    (found,) = checked.diagnostics
    return found


@pytest.mark.parametrize(
    ("body", "code", "counterexample", "words"),
    [
        ("parallel i in 0..N by T { y[i : i + T] = 0 }", "K2210", {"N": 1, "T": 2, "i": 0}, "from 0 to 2"),
        ("parallel i in 0..N by T { y[i : i + T] = 0 }", "K2210", {"N": 1, "T": 2, "i": 0}, "use `.masked["),
        (
            "parallel i in 0..N by 4 { y.masked[i : i + 5] = 0 }",
            "K6250",
            {"N": 5, "i": 0, "i'": 4},
            "the passes (i = 0) and (i = 4) both write y[4]",
        ),
        ("parallel i in 0..N { y[i // 2] = 0 }", "K6250", {"N": 2, "i": 0, "i'": 1}, "both write y[0]"),
        (
            "parallel i in 1..N { y[i] = y[i - 1] }",
            "K6260",
            {"N": 3, "i": 1, "i'": 2},
            "the pass (i = 2) reads y[1], which the pass (i = 1) writes",
        ),
        ("parallel i in 0..N { y[i] = sum(y) }", "K6260", {"N": 2, "i": 0, "i'": 1}, "reads y[1]"),
        ("parallel i in 0..N, j in 0..2 { y[i] = 0 }", "K6250", {"N": 1, "i": 0, "j": 0, "j'": 1}, "y[0]"),
        ("var s = 0.0; parallel i in 0..N { s += x[i] }", "K6270", None, "slice of `s`"),
        ("parallel i in 0..N { y[iota(N)] = x }", "K6270", None, "slice of `y`"),
        ("parallel i in 0..N { print(i) }", "K6280", None, "effect"),
        ("parallel i in 0..N { let t: Tile[f32, [i]] = x[:i] }", "K6220", None, "compile time"),
        ("let t: Tile[f32, [T], global] = zeros([T])", "K6210", None, "not a memory space"),
        ("let t: Tile[f32, T] = zeros([T])", "K6210", None, "written as"),
        ("let t: List[Tile[f32, [T]], 1] = [zeros([T])]", "K6210", None, "cannot stand here"),
        ("let t = x.masked[0:8:2]", "K6230", None, "no step"),
        ("let t = x.masked[N]", "K2200", {"N": 1}, "bounds"),
        ("let t = mma(zeros([16, 16]), zeros([16, 16]))", "K6240", None, "bf16"),
        ("parallel i in 0..N by 0 { y[i] = 0 }", "K2310", None, "step"),
    ],
)
def test_a_refusal(body, code, counterexample, words):
    found = only(kina_types.check(kernel(body)))
    assert (found.code, found.line, found.counterexample or None) == (code, 4, counterexample)
    assert words in found.message + " ".join(found.notes)


def test_parallel_stands_only_in_a_kernel():
    assert only(kina_types.check("fn f() { parallel i in 0..2 {} }")).code == "K6200"


@pytest.mark.parametrize(
    ("before", "body", "code"),
    [
        ("fn say(i: i64) { print(i) }", "parallel i in 0..N { say(i); y[i] = 0 }", "K6280"),
        ("", "let g = fn() -> f32 { sum(y) }; parallel i in 0..N { y[i] = g() }", "K6260"),
        ("", "var s = 0.0; let g = fn() -> f32 { s += 1; s }; parallel i in 0..N { y[i] = g() }", "K6270"),
    ],
)
def test_a_call_hides_nothing(before, body, code):
    assert only(check(kernel(body, before=before))).code == code


def test_a_kir_file_cannot_race():
    text = kir.write(kina_types.check(kernel("for i in 0..N { y[i // 2] = 0 }")).module)
    found = only(kina_types.check(text.replace("(for ", "(parallel "), "f.kir"))
    assert (found.code, found.counterexample["N"]) == ("K2930", 2)
    assert "T-Parallel" in found.message


def on(target, text, tmp_path):
    (tmp_path / "f.kina").write_text(text)
    return check_file(tmp_path / "f.kina", target_named(target))


TWO_TILES = """parallel i in 0..N by T {
    let a: Tile[f32, [T], shared] = x.masked[i : i + T]
    %s
    let b: Tile[f32, [T], shared] = x.masked[i + 1 : i + 1 + T]
    y.masked[i : i + T] = %s
  }"""


def test_the_footprint_counts_the_tiles_that_are_live_together(tmp_path):
    together = kernel(TWO_TILES % ("", "a + b"), "N, T = 25000")
    found = only(on("sm_80", together, tmp_path))
    assert (found.code, found.line) == ("K6290", 7)
    assert found.notes == (
        "f32[25000] of line 5 and f32[25000] of line 7 take 200,000 bytes",
        "it fits x86-64-v4, x86-64-v3, aarch64, sm_90",
    )
    assert on("sm_90", together, tmp_path).ok
    assert on("sm_80", kernel(TWO_TILES % ("let s = sum(a)", "b + s"), "N, T = 25000"), tmp_path).ok
    with pytest.raises(kina.CompileError, match="K6290"):
        kina.loads(together).f(normal(3), T=1 << 20)


def test_a_size_with_no_default_must_be_bounded(tmp_path):
    text = kernel("parallel i in 0..1 { let t: Tile[f32, [N]] = x * 2; y[0:N:2] = sum(t) }", "N")
    assert only(on("sm_90", text, tmp_path)).counterexample == {"N": 65537}
    assert on("sm_90", text.replace("f32[N] {", "f32[N] where N <= 65536 {"), tmp_path).ok


def test_a_tile_that_is_cut_by_hand_is_bounded_by_its_default():
    body = "parallel i in 0..N by T { let end = minimum(i + T, N); y[i:end] = sum(x[i:end]) }"
    assert kina.loads(kernel(body)).f(np.ones(6, "f")).tolist() == [4, 4, 4, 4, 2, 2]


def test_mma_takes_whole_instructions_and_needs_the_capability(tmp_path):
    text = "kernel f[K = %d](a: bf16[16, K], b: bf16[K, 8]) { mma(a, b) }"
    found = only(on("sm_80", text % 24, tmp_path))
    assert (found.code, found.notes[0]) == ("K6300", "they are [16, 24] by [24, 8]")
    assert on("sm_80", text % 32, tmp_path).ok
    assert only(on("x86-64-v4", text % 32, tmp_path)).code == "K6020"


def random_kernel(seed):
    """Its text, and for a size what each pass writes and reads, or None if that is out of bounds."""
    rng = random.Random(seed)
    first, step, masked = rng.randrange(2), rng.randint(1, 4), rng.random() < 0.7
    margin = 0 if masked else rng.randrange(5)
    shifts = [rng.randint(-1, 1) * (rng.random() < 0.4) for _ in range(2)]
    width, scale = rng.randint(1, step + 1), 1 if rng.random() < 0.8 else 2
    write, read = (
        f"y{'.masked' * masked}[{scale} * i + {shift} : {scale} * i + {shift + width}]" for shift in shifts
    )
    text = kernel(f"parallel i in {first}..N - {margin} by {step} {{ {write} = {read} + 1 }}", "N")

    def passes(size):
        starts = range(first, size - margin, step)
        spans = {i: [range(scale * i + shift, scale * i + shift + width) for shift in shifts] for i in starts}
        if not masked and any(x.start < 0 or x.stop > size for pair in spans.values() for x in pair):
            return None
        return spans

    return text, passes


def fault(spans, size):
    if spans is None:
        return "bounds"
    pairs = itertools.permutations(spans.values(), 2)
    return "race" if any(set(a[0]) & {*b[0], *b[1]} & set(range(size)) for a, b in pairs) else None


def test_the_verdicts_are_those_of_brute_force():
    seen = set()
    for seed in range(80):
        text, passes = random_kernel(seed)
        faults = {size: fault(passes(size), size) for size in range(1, 24)}
        expected = next((kind for kind in ("bounds", "race") if kind in faults.values()), None)
        found = kina_types.check(text).diagnostics
        verdict = {"K2210": "bounds", "K6250": "race", "K6260": "race"}[found[0].code] if found else None
        assert verdict == expected, text
        seen.add(verdict)
        if found:
            assert faults[found[0].counterexample["N"]] == verdict, text
        elif seed < 30:
            x = normal(13)
            padded = np.pad(x, (0, 40))
            after = padded.copy()
            for written, read in passes(13).values():
                for to, source in zip(written, read, strict=True):
                    after[to] = padded[source] + 1
            np.testing.assert_array_equal(kina.loads(text).f(x), after[:13], text)
    assert seen == {"bounds", "race", None}
