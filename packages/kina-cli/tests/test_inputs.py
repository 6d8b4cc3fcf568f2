"""Source and data as people have them, and names that must stay text in what Kina generates."""

import ast
import ctypes
import gc
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from build_support import compile_c
from cli_support import EVERY_BACKEND, loads

import kina
import kina_runtime
import kina_types
from kina import checking
from kina.cli import main
from kina_types.core import kir

SOURCE = "# Größe\nfn größe[N](入力: f32[N]) -> f32[N] {\n    入力 * 2\n}\n"
DISGUISES = {
    "mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "unended": lambda text: text.rstrip().encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}
DATA = """
struct Layer[N] { w: f32[N], steps: i32 }
struct Points[N] { x: f32[N], y: f32[N] }
fn matrix[N, D](x: f32[N, D]) { x }
fn vector[N](y: i32[N]) { y }
fn generic[*A, T: Float](x: T[*A]) { x }
fn dot[N](p: Points[N]) { sum(p.x * p.y) }
fn layers[N, L](p: List[Layer[N], L]) where L >= 2 { p[1].w * f32(p[0].steps) }
"""
X = np.array([[1, 2], [3, 4.5]], np.float32)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.kina").write_text(DATA)


@pytest.mark.parametrize("disguise", DISGUISES)
@pytest.mark.parametrize("suffix", [".kina", ".kir"])
def test_source_means_the_same_however_it_was_saved(disguise, suffix):
    text = SOURCE if suffix == ".kina" else kir.write(kina_types.check(SOURCE).module)
    Path(f"b{suffix}").write_bytes(DISGUISES[disguise](text))
    assert kina.load(f"b{suffix}", backend="interpreter").größe([1, 2]).tolist() == [2, 4]


@pytest.mark.parametrize("disguise", DISGUISES)
def test_carets_are_under_the_mistake_however_it_was_saved(disguise):
    Path("b.kina").write_bytes(DISGUISES[disguise](SOURCE.replace("* 2", "* zwölf")))
    [error] = checking.check_file("b.kina").diagnostics
    assert (error.line, error.column) == (3, 7 if disguise == "tabs" else 10)
    assert " 3 |     入力 * zwölf\n   |            ^^^^^" in str(error)


@pytest.mark.parametrize("suffix", [".kina", ".kir"])
@pytest.mark.parametrize(("encoding", "name"), [("cp1252", "Windows-1252"), ("utf-16-le", "UTF-16")])
def test_other_encodings_are_named(suffix, encoding, name):
    Path(f"b{suffix}").write_bytes("# Größe\n".encode(encoding))
    [error] = checking.check_file(f"b{suffix}").diagnostics
    assert error.code == "K1010"
    assert name in error.message


def run(capsys, words):
    try:
        status = main(["run", "a.kina", "--backend", "interpreter", *words.split()])
    except SystemExit as exit_:
        status = exit_.code
    return status, "".join(capsys.readouterr())


def test_every_kind_of_file_gives_the_same_tensor(capsys):
    np.save("columns.npy", np.asfortranarray(X))
    np.save("big.npy", X.astype(">f4"))
    np.savez_compressed("packed.npz", X)
    kina.write("m-1.safetensors", {"x": X})
    Path("m.safetensors.index.json").write_text('{"weight_map": {"x": "m-1.safetensors"}}')
    Path("X.CSV").write_text("\ufeffa;b\r\n1;2\r\n3;4,5\r\n\r\n", "utf-8")
    Path("x.json").write_text(json.dumps(X.tolist()))
    for name in ("columns.npy", "big.npy", "packed.npz", "m.safetensors.index.json", "X.CSV", "x.json"):
        for function in ("matrix", "generic"):
            assert run(capsys, f"{function} x={name} -o y.npy") == (0, "")
            np.testing.assert_array_equal(np.load("y.npy"), X, strict=True)
        value = kina.read(name)
        [value] = value.values() if isinstance(value, dict) else [value]
        np.testing.assert_array_equal(loads(DATA).matrix(value), X, strict=True)


@pytest.mark.parametrize(
    ("words", "text", "status", "printed"),
    [
        ("vector y=t.csv", "label\n1\n2.0\n", 0, "[1, 2]"),
        ("vector y=t.csv", "1,2", 0, "[1, 2]"),
        ("vector y=t.csv", "x,y\n0.5,1\n1.5,2\n", 0, "[1, 2]"),
        ("vector y=t.csv", "y\n", 0, "[]"),
        ("matrix x=t.csv", "1\n2\n", 0, "[[1.],\n [2.]]"),
        ("matrix x=t.csv", "a,b\n", 0, "[]"),
        ("dot p=t.csv", "y,spare,x\n1,0,2\n3,0,4\n", 0, "14.0"),
        ("layers p=t.json", '[{"w": [1, 2], "steps": 3}, {"w": [0.5, 2], "steps": 0}]', 0, "[1.5, 6. ]"),
        ("generic x=[NaN,-Infinity,True]", "", 0, "[ nan, -inf,   1.]"),
        ("vector y=t.csv", "1,2\n3,4\n", 1, "[2, 2]"),
        ("vector y=t.csv", "1\n2.5\n", 1, "2.5 at position [1], which does not fit in i32"),
        ("vector y=t.json", "[2147483648]", 1, "2147483648 at position [0], which does not fit in i32"),
        ("vector y=t.json", "[1, null]", 1, "a list that holds None"),
        ("matrix x=t.csv", "1,1e39", 1, "1e+39 at position [0, 1], which does not fit in f32"),
        ("matrix x=[[1e999]]", "", 2, "too large for any float"),
        ("matrix x=t.pkl", "", 1, "never loaded"),
    ],
)
def test_text_takes_the_type_of_its_parameter(capsys, words, text, status, printed):
    Path("t.csv").write_text(text)
    Path("t.json").write_text(text)
    outcome = run(capsys, words)
    assert outcome[0] == status
    assert printed in outcome[1]


def test_a_float64_file_is_refused_with_the_cure(capsys):
    np.save("x.npy", X.astype(np.float64))
    status, printed = run(capsys, "matrix x=x.npy")
    assert status == 1
    assert ".astype(np.float32)" in printed


NAMED = """
struct BOX[SIZE] { FIELD: f32[SIZE] }
fn INNER(LEFT: i64) -> i64 { if LEFT > 0 { INNER(LEFT - 1) } else { 2 } }
fn OUTER[SIZE](GIVEN: BOX[SIZE]) -> BOX[SIZE] {
  require SIZE > 1
  let LOCAL = GIVEN.FIELD * f32(INNER(SIZE))
  BOX(FIELD = LOCAL)
}
"""
AWKWARD = "\"'\ninjected() */ %s {0} {x \\ @é ??/\r"


@pytest.fixture
def awkward():
    """A file of core in which every name, and its own, would end a string, a comment or a line."""
    core = kir.write(kina_types.check(NAMED).module)

    def renamed(token):
        name = json.loads(token[0]) if token[0][0] == '"' else token[0]
        changed = re.sub("[A-Z]{3,}", lambda word: word[0] + AWKWARD, name)
        return token[0] if changed == name else json.dumps(changed)

    core = re.sub(r'"(?:[^"\\]|\\.)*"|[^\s()]+', renamed, core)
    (path := Path(AWKWARD.replace("/", "") + ".kir")).write_text(core, "utf-8")
    return str(path)


@pytest.mark.parametrize("backend", EVERY_BACKEND)
def test_names_stay_text_in_compiled_code(awkward, backend):
    function = getattr(kina.load(awkward, backend=backend), "OUTER" + AWKWARD)
    field = "FIELD" + AWKWARD
    assert function({field: [1, 2]})[field].tolist() == [2, 4]
    with pytest.raises(kina.RunError) as caught:
        function({field: [1]})
    assert caught.value.file == awkward


def test_names_stay_text_in_python(awkward, capsys):
    assert main(["emit", "triton", awkward, "OUTER" + AWKWARD]) == 0
    names = {node.id for node in ast.walk(ast.parse(capsys.readouterr().out)) if isinstance(node, ast.Name)}
    assert "injected" not in names


@pytest.mark.toolchain
def test_names_stay_text_in_a_header(awkward):
    assert main(["build", awkward, "OUTER" + AWKWARD, "-o", "model.so"]) == 0
    Path("user.c").write_text('#include "model.h"\n')
    compile_c(".", "-fsyntax-only", "user.c")


class _Heap(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def heap_bytes():
    """What glibc's malloc has handed out: `hblkhd` and `uordblks`."""
    measure = ctypes.CFUNCTYPE(_Heap)(("mallinfo2", ctypes.CDLL(None)))
    counts = measure().counts
    return counts[4] + counts[7]


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33")
def test_100_000_calls_leak_nothing():
    f = loads("fn f[N](x: f32[N], most: f32) { let y = x * 2\n require sum(y) < most\n (y, sum(y)) }").f
    x = np.ones(64, np.float32)
    calls = [(x, 200.0)] * 6 + [(x[::2], 200.0), ([1, 2], 200), (x, 1.0), (x.astype(np.float64), 1.0)]

    def footprint(rounds):
        failures = 0
        for arguments in calls * rounds:
            try:
                f(*arguments)
            except (kina.RunError, kina.ArgumentError):
                failures += 1
        assert failures == 2 * rounds
        gc.collect()
        return sys.getallocatedblocks(), heap_bytes(), sys.getrefcount(x), kina_runtime.memory().live

    footprint(100)
    before, after = footprint(1), footprint(10_000)
    # The least that one of these calls could leak is a block, or 32 bytes, 10,000 times.
    assert after[0] - before[0] < 500
    assert after[1] - before[1] < 100_000
    assert after[2:] == before[2:]
