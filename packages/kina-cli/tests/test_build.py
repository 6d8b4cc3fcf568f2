"""`kina build`, and its libraries from Python."""

import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from build_support import build, call
from cli_support import ROOT, assert_close, normal, python

import kina
import kina_hw
import kina_runtime
from kina.cli import main
from kina_hw.targets import missing_features
from kina_runtime import manifest

pytestmark = pytest.mark.toolchain

DOUBLE = "fn f[N](x: f32[N]) -> f32[N] { x * 2.0 }"
GENERIC = """
import std.nn { softmax }
struct Layer[D, T: Float] { w: T[D, D] }
fn run[*A, D, L, T: Float](layers: List[Layer[D, T], L], x: T[*A, D], shift: T = 0.5) -> T[*A, D] {
  var y = x
  for layer in layers { y = softmax(y @ layer.w) + shift }
  y
}
fn positive[N](x: f32[N]) -> f32[?K] { compress(x, x > 0.0) }
fn filled[*A]() -> f32[*A] { ones([*A]) }
fn twice(f: fn(f32) -> f32, x: f32) -> f32 { f(f(x)) }
"""


@pytest.mark.parametrize("level", [[], ["-O0"]], ids=["tuned", "linalg"])
def test_a_library_is_called_like_its_source(tmp_path, level):
    built = kina_runtime.load(build(tmp_path, GENERIC, "A=2", "L=2", "T=f64", *level))
    source = kina.loads(GENERIC, backend="interpreter")
    assert list(vars(built)) == ["run", "positive", "filled"]
    layers = [{"w": normal(5, 5, seed=seed).astype(np.float64)} for seed in range(3)]
    x = normal(2, 3, 5).astype(np.float64)
    assert_close(built.run(layers[:2], x), source.run(layers[:2], x))
    assert_close(built.run(x=x, layers=layers[1:], shift=2), source.run(layers[1:], x, 2))
    assert built.positive([1, -1, 2]).tolist() == [1, 2]
    assert built.filled(A=(1, 2)).tolist() == [[1, 1]]
    with pytest.raises(kina.ArgumentError, match="a list of length 2, got one of length 3"):
        built.run(layers, x)


def test_loading_imports_no_compiler(tmp_path):
    script = """if True:
        import sys, kina_runtime
        print(kina_runtime.load(sys.argv[1]).f([4]))
        print({name.split(".")[0] for name in sys.modules if name.startswith(("kina", "llvm", "z3"))})"""
    assert python("-c", script, build(tmp_path, DOUBLE)).communicate() == ("[8.]\n{'kina_runtime'}\n", "")


def test_a_file_that_is_built_again_or_overwritten(tmp_path):
    old = kina_runtime.load(build(tmp_path, DOUBLE))
    new = kina_runtime.load(build(tmp_path, DOUBLE.replace("2.0", "3.0")))
    (tmp_path / "model.so").write_bytes(b"")
    assert (old.f([1])[0], new.f([1])[0]) == (2, 3)


@pytest.mark.parametrize("level", [[], ["-O0"]], ids=["tuned", "linalg"])
def test_builds_are_byte_identical(tmp_path, level):
    text = """import std.nn { softmax }
        import parts.pick { pick }
        fn a[M, K, N](x: f32[M, K], w: f32[K, N], i: i64) -> f32[N] { require K > 2; pick(softmax(x @ w), i) }
        fn b[N](x: i32[N]) -> i32 { sum(x * x) }"""
    first, second = tmp_path / "one", tmp_path / "élse where/std"
    for directory in (first, second):
        (directory / "parts").mkdir(parents=True)
        (directory / "model.kina").write_text(text)
        (directory / "parts/pick.kina").write_text(
            "fn pick[M, N](x: f32[M, N], i: i64) -> f32[N] { x[as_index(i, M)] }"
        )
    # Only one build pays for a cold cache.
    cache = os.environ["KINA_CACHE_DIR"] if level else str(tmp_path / "cold")
    ways = [
        (first, "model.kina", {"PYTHONHASHSEED": "1"}),
        (tmp_path, second / "model.kina", {"PYTHONHASHSEED": "2", "KINA_CACHE_DIR": cache}),
        (first / "parts", "../../élse where/std/model.kina", {"PYTHONHASHSEED": "3", "LC_ALL": "C"}),
    ]
    made = set()
    for number, (directory, file, env) in enumerate(ways):
        output = tmp_path / f"{number}.so"
        words = ["build", file, "--target", "x86-64-v3", *level, "-o", output]
        assert python("-m", "kina", *words, cwd=directory, env=env).communicate() == ("", "")
        made.add((output.read_bytes(), output.with_suffix(".h").read_bytes()))
    assert len(made) == 1
    failures = manifest.read(output.read_bytes())[1].functions[0].signature.failures
    assert {each.file for each in failures} >= {"model.kina", "parts/pick.kina"}


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4", "aarch64"])
def test_every_target_builds_and_runs_only_where_it_can(tmp_path, target):
    path = build(tmp_path, DOUBLE, "--target", target)
    if not missing_features(kina_hw.target_named(target)):
        assert kina_runtime.load(path).f([1, 2]).tolist() == [2, 4]
        return
    with pytest.raises(kina_runtime.LibraryError, match=f"K7310: .* built for {target}"):
        kina_runtime.load(path)


def test_a_cpu_that_lacks_a_feature(tmp_path, monkeypatch):
    # No CPU that has AVX2 has these.
    exotic = replace(kina_hw.host_target(), features=("avx2", "3dnow", "3dnowa"))
    monkeypatch.setattr(kina_hw, "target_named", lambda _: exotic)
    path = build(tmp_path, DOUBLE)
    error = call(path, "f", [normal(3)])
    assert error.code == 7310
    assert b"but this CPU lacks 3dnow, 3dnowa; build it again" in error.message
    with pytest.raises(kina_runtime.LibraryError, match=f"K7310: .*{error.message.decode()}"):
        kina_runtime.load(path)


@pytest.mark.skipif(not shutil.which("readelf"), reason="binutils is not installed")
@pytest.mark.parametrize("target", ["x86-64-v3", "aarch64"])
def test_a_library_needs_only_the_c_library_and_exports_only_its_own(tmp_path, target):
    text = "fn f[N](x: bf16[N], y: f16[N], z: f64[N]) { (bf16(f16(z % z) * y) + x, f16(sin(z)), i64(x)) }"
    path = build(tmp_path, text, "--target", target, "--name", "other")
    report = subprocess.check_output(["readelf", "-dW", "--dyn-syms", path], text=True)
    needed = set(re.findall(r"NEEDED.*\[(\w+)", report))
    assert {"libc", "libm"} <= needed <= {"libc", "libm", "libpthread", "ld"}
    defined = re.findall(r"(?:GLOBAL|WEAK) +\w+ +\d+ (\S+)", report)
    assert sorted(defined) == [f"kina_other_{name}" for name in ("check", "entries", "f", "free")]


def test_gpt2(tmp_path):
    source = ROOT / "examples/gpt2.kina"
    assert main(["build", str(source), "forward", "L=2", "-o", str(tmp_path / "gpt2.so")]) == 0
    shapes = {"wte.weight": (11, 8), "wpe.weight": (6, 8), "ln_f.weight": (8,), "ln_f.bias": (8,)}
    parts = {"ln_1": (8,), "ln_2": (8,), "attn.c_attn": (8, 24), "attn.c_proj": (8, 8)}
    for layer in range(2):
        for name, shape in (parts | {"mlp.c_fc": (8, 32), "mlp.c_proj": (32, 8)}).items():
            shapes |= {f"h.{layer}.{name}.weight": shape, f"h.{layer}.{name}.bias": shape[-1:]}
    weights = {name: normal(*shape, seed=seed) / 2 for seed, (name, shape) in enumerate(shapes.items())}
    expected = kina.load(source, backend="interpreter").forward(weights, [3, 10, 0], H=2)
    assert_close(kina_runtime.load(tmp_path / "gpt2.so").forward(weights, [3, 10, 0], H=2), expected, 1e-4)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("absent", 2, "has no function `absent`"),
        ("Q=1", 2, "no generic `Q`"),
        ("positive L=1", 2, "no generic `L`"),
        ("T=i32", 2, "`T` must be one of"),
        ("--name a-b", 2, "ASCII letters"),
        ("-o model.kina", 2, "must end in .so"),
        ("-o absent/model.so", 2, "no directory `absent`"),
        ("--target z80", 1, "K8010"),
        ("twice", 1, "K2840"),
        (f"positive -o {'long' * 70}.so", 1, "K8100"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_failed_build_changes_nothing(tmp_path, monkeypatch, capsys, words, status, message):
    monkeypatch.chdir(tmp_path)
    files = {"model.kina": GENERIC, "model.so": "old", "model.h": "old"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    try:
        assert main(["build", "model.kina", "-o", "model.so", *words.split()]) == status
    except SystemExit as stop:
        assert stop.code == status
    assert message in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files
