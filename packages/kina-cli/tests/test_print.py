"""`print` writes the same text on every back end."""

import io
import sys

import ml_dtypes
import numpy as np
import pytest
from build_support import build, call
from cli_support import both_backends, every_backend, loads

import kina
import kina_runtime

SHOW = "fn show[*A, T: Float](x: T[*A]) { print(x) }"


def shown(capsys, backend, x):
    loads(SHOW, backend=backend).show(x)
    return capsys.readouterr().out.removesuffix("\n")


@every_backend
def test_lines_come_in_order_and_before_a_failure(backend, capsys):
    source = """
    fn down(n: i64) -> i64 { if n > 0 { print("é", n); down(n - 1) } else { 0 } }
    fn main[N](x: f32[N]) {
      print()
      for i in 0..N { print("at", i, "of", N, x[i] > 0) }
      let _ = down(2)
      print(x, x > 0, u8(x), i8(x), i32(x[:, None]), f16(x), bf16(x), x[:0])
      require N > 2
      print("never")
    }"""
    with pytest.raises(kina.RunError, match="N > 2"):
        loads(source, backend=backend).main(np.float32([200.5, -0.1]))
    assert capsys.readouterr().out == (
        "\nat 0 of 2 true\nat 1 of 2 false\né 2\né 1\n[200.5, -0.1] [true, false] [200, 0] [127, 0] "
        "[[200],\n [  0]] [200.5, -0.1] [200.0, -0.1] []\n"
    )


@both_backends
def test_a_double_reads_as_in_python(backend, capsys):
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-4, 1e-5, 1e15, 1e16, 5e-324, sys.float_info.max, 100.0]
    generator = np.random.default_rng(0)
    numbers = [*edges, *(generator.normal(size=300) * 10.0 ** generator.integers(-20, 20, 300)).tolist()]
    assert shown(capsys, backend, np.array(numbers)) == str(numbers)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_any_bits_read_back(dtype, capsys):
    x = np.frombuffer(np.random.default_rng(1).bytes(1000 * np.dtype(dtype).itemsize), dtype)
    text = shown(capsys, "jit", x)
    assert text == shown(capsys, "interpreter", x)
    with np.errstate(invalid="ignore"):
        again = np.array([float(word) for word in text[1:-1].split(",")]).astype(dtype)
        np.testing.assert_array_equal(again.astype(np.float64), x.astype(np.float64))


@both_backends
@pytest.mark.parametrize("shape", [(2, 3), (2, 2, 3), (10, 100), (7, 143), (6, 200), (40, 2, 30), (0, 3)])
def test_layout_is_numpys(backend, shape, capsys):
    x = (np.arange(np.prod(shape)) * 37 % 401 - 99.5).reshape(shape)
    assert shown(capsys, backend, x) == np.array2string(x, max_line_width=10**6, separator=", ")


@both_backends
def test_an_error_of_stdout_stops_the_call(backend, monkeypatch):
    class Closed(io.StringIO):
        def flush(self):
            raise BrokenPipeError

    function = loads("fn main() { while true { print(1) } }", backend=backend).main
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", Closed())
        with pytest.raises(BrokenPipeError):
            function()


@pytest.mark.toolchain
def test_a_library_writes_to_the_stdout_of_its_caller(tmp_path, capfd, monkeypatch):
    path, x = build(tmp_path, 'fn show[N](x: f32[N]) { print("x is", x) }'), np.float32([0.1, 2])
    capfd.readouterr()
    monkeypatch.setattr(sys, "stdout", redirected := io.StringIO())
    assert call(path, "show", [x], results=0) == []
    kina_runtime.load(path).show(-x)
    assert (capfd.readouterr().out, redirected.getvalue()) == ("x is [0.1, 2.0]\n", "x is [-0.1, -2.0]\n")
