"""Built libraries from C."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from build_support import build, call, compile_c, tensor
from cli_support import ROOT, normal

import kina
from kina.cli import main

pytestmark = pytest.mark.toolchain

PROGRAM = """
struct Table[V, D] { rows: f32[V, D] }
fn heads[V, D, S, H](table: Table[V, D], tokens: Index[V][S]) -> (f32[S, H, D // H], i64) where D % H == 0 {
  require S < 4
  (reshape(table.rows[tokens], [S, H, D // H]), sum(i64(tokens)))
}
"""
ROWS, TOKENS, H = normal(3, 4), np.array([2, 0]), [(b"H", 2)]


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    path = build(tmp_path_factory.mktemp("heads"), PROGRAM)
    return lambda arguments, dimensions=H, results=2: call(path, "heads", arguments, dimensions, results)


def test_the_example(tmp_path):
    assert main(["build", str(ROOT / "examples/mlp.kina"), "predict", "-o", str(tmp_path / "mlp.so")]) == 0
    compile_c(tmp_path, "-std=c99", ROOT / "examples/c/classify.c", "./mlp.so", "-o", "classify")
    lines = subprocess.check_output(["./classify"], cwd=tmp_path, text=True).splitlines()
    weights = {"w1": [[4, -4], [-4, 4]], "b1": [-1, -1], "w2": [[-1, 1], [-1, 1]]}
    source = kina.load(ROOT / "examples/mlp.kina", backend="interpreter")
    assert lines == [
        f"{a} xor {b} is 1 with probability {source.predict(weights, [a, b])[1]:.3f}"
        for a in (0, 1)
        for b in (0, 1)
    ]


def test_results(heads):
    split, total = heads([ROWS, TOKENS])
    np.testing.assert_array_equal(split, ROWS[TOKENS].reshape(2, 2, 2), strict=True)
    assert (total, total.shape) == (2, ())
    assert heads([ROWS, tensor(TOKENS[:0], data=None)])[0].shape == (0, 2, 2)


def test_a_failure_has_its_place(heads):
    error = heads([ROWS, np.zeros(4, np.int64)])
    assert (error.code, error.file, error.line) == (7110, b"model.kina", 4)


@pytest.mark.parametrize(
    ("rows", "tokens", "dimensions"),
    [
        (ROWS[0], TOKENS, H),
        (ROWS, np.array([0, 3]), H),
        (ROWS, TOKENS, []),
        (ROWS, TOKENS, [(b"H", 3)]),
        (ROWS, TOKENS, [(b"H", -1)]),
        (ROWS, TOKENS, [*H, (b"V", 9)]),
    ],
)
def test_refusals_read_as_they_do_from_python(heads, rows, tokens, dimensions):
    keywords = {name.decode(): value for name, value in dimensions}
    with pytest.raises(kina.ArgumentError) as caught:
        kina.loads(PROGRAM, backend="interpreter").heads({"rows": rows}, tokens, **keywords)
    error = heads([rows, tokens], dimensions)
    assert f"K{error.code}: {error.message.decode()}" == str(caught.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": None}, "a null pointer for its data"),
        ({"shape": None}, "a null pointer for its shape"),
        ({"element": 8}, "f64[3, 4]"),
        ({"element": 9}, "the unknown element type 9"),
        ({"element": -1}, "the unknown element type -1"),
        ({"rank": -1}, "the rank -1"),
        ({"rank": 1 << 30}, f"the rank {1 << 30}"),
    ],
)
def test_malformed_tensors(heads, changes, message):
    error = heads([tensor(ROWS, **changes), TOKENS])
    assert error.message.decode() == f"argument `table.rows` of heads: expected f32[V, D], got {message}"


def test_malformed_calls(heads):
    good = [ROWS, TOKENS]
    assert heads([ROWS]).message == b"heads has 2 argument tensors, got 1"
    assert heads(good, results=1).message == b"heads has 2 result tensors, got 1"
    assert heads(good, [(b"G", 1)]).message == b"heads has no dimension `G`"
    assert heads(good, H * 2).message == b"heads got two values for `H`"
    assert heads(good, [(None, 1)]).message == b"heads got a null pointer for a dimension's name"
    assert b"expected a natural number" in heads(good, [(b"H", -(2**63))]).message


def test_threads_forks_and_unloading_with_two_libraries(tmp_path):
    build(tmp_path, "fn f[N](x: f32[N]) { x + 1.0 }", name="plus")
    build(tmp_path, "fn f[N](x: f32[N]) { x * 3.0 }", name="times")
    source = Path(__file__).parent / "hosting.c"
    compile_c(tmp_path, "-std=c99", source, "./plus.so", "-pthread", "-ldl", "-o", "hosting")
    assert subprocess.run(["./hosting"], cwd=tmp_path).returncode == 0


def test_any_names_give_a_header_for_c_and_cpp(tmp_path):
    text = """
# Ends */ opens /* a trigraph ??/
# a splice *\\
# / and ünïcode
fn größe(int: i32) -> i32 { int + 1 }
fn gru00f6u00dfe() -> i32 { 2 }
fn free() -> i32 { 3 }
fn free_() -> i32 { 4 }
fn class() -> i32 { 5 }
"""
    build(tmp_path, text, name="2 mö-del")
    (tmp_path / "user.c").write_text("""
        #include "2 mö-del.h"
        #include "2 mö-del.h"
        #define NAME(function) kina_2_mu00f6_del_##function
        #define GIVES(function, count, value) \\
          (!NAME(function)(&x, count, NULL, 0, &y, 1, NULL) && *(const int32_t*)y.data == value)
        int main(void) {
          const int32_t zero = 0;
          kina_tensor x = {&zero, KINA_I32, 0, NULL}, y;
          return !(GIVES(gru00f6u00dfe_, 1, 1) && GIVES(gru00f6u00dfe, 0, 2) && GIVES(free__, 0, 3) &&
                   GIVES(free_, 0, 4) && GIVES(class, 0, 5));
        }\n""")
    for compiler, language in ((None, "-std=c99"), (os.environ.get("CXX", "c++"), "-xc++")):
        compile_c(tmp_path, language, "user.c", "-xnone", "./2 mö-del.so", "-o", "user", compiler=compiler)
        assert subprocess.run(["./user"], cwd=tmp_path).returncode == 0
