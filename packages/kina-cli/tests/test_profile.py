"""`kina run --profile`. Counts are exact; nothing here depends on how long anything takes."""

import numpy as np
import pytest
from cli_support import assert_close, loads, normal

from kina.backends import BACKENDS
from kina.cli import main
from kina.profiling import Profiled

native = pytest.mark.parametrize("backend", ["jit", pytest.param("mlir", marks=pytest.mark.toolchain)])


def counted(source, *args, backend="jit", **kwargs):
    """Each row's line, kind, calls, operations and bytes. The result must be the interpreter's."""
    result, profile = Profiled(loads(source).f.program, "f", BACKENDS[backend])(*args, **kwargs)
    assert_close(result, loads(source, backend="interpreter").f(*args, **kwargs), 1e-4)
    times = [row.nanoseconds for row in profile.rows]
    assert times == sorted(times, reverse=True)
    return sorted((row.span.line, row.kind, row.calls, row.operations, row.bytes) for row in profile.rows)


@native
def test_a_fused_kernel_is_named_after_its_product(backend):
    source = """fn f[M, K, N](x: f32[M, K], w: f32[K, N], b: f32[N]) {
        let y = x @ w
        maximum(y + b, 0)
    }"""
    rows = counted(source, normal(5, 7), normal(7, 3), normal(3), backend=backend)
    assert rows == [(2, "product", 1, 2 * 5 * 7 * 3 + 2 * 15, 4 * (35 + 21 + 3 + 15))]


@pytest.mark.parametrize(
    ("body", "kind", "operations", "elements"),
    [
        ("x * 2 + 1", "elementwise", 120, 120),
        ("x + x[0]", "elementwise", 60, 120),
        ("x[1:3, ::3] * 2", "elementwise", 8, 16),
        ("x[:, 1:] - x[:, :-1]", "elementwise", 54, 60 + 54),
        ("exp(x[0, :, None]) * x[1, None, :]", "elementwise", 10 + 100, 20 + 100),
        ("sum(x, axis = 0)", "reduction", 60, 70),
        ("sum(x * x)", "reduction", 120, 61),
        ("cumsum(x, axis = 1)", "scan", 60, 120),
        ("sum(windows(x[0], 0, 3), axis = 1)", "reduction", 24, 10 + 8),
        ("sum(windows(x[0], 0, 3, stride = 2), axis = 1)", "reduction", 12, 9 + 4),
        ("sum(windows(x[0], 0, 2, stride = 4), axis = 1)", "reduction", 6, 6 + 3),
    ],
)
def test_counts(body, kind, operations, elements):
    source = f"fn f[M, N](x: f32[M, N]) where M >= 3, N >= 3 {{ {body} }}"
    assert counted(source, normal(6, 10)) == [(1, kind, 1, operations, 4 * elements)]


def test_an_empty_kernel_does_nothing():
    source = "fn f[M, N](x: f32[M, N], b: f32[N]) { x + exp(b) }"
    assert (1, "elementwise", 1, 0, 0) in counted(source, normal(0, 4), normal(4))


def test_a_lookup_counts_the_rows_that_it_touches():
    source = "fn f[V, D, S](table: f32[V, D], at: Index[V][S]) { table[at] }"
    assert counted(source, normal(100, 4), np.array([3, 9])) == [(1, "gather", 1, 0, 2 * 8 + 2 * 32)]


def test_copies_and_sorts_are_rows():
    source = """fn f[N](x: f32[N]) where N >= 2 {
        var y = x
        y[0:2] = x[0:2] + 1
        top_k(y, N)
    }"""
    assert counted(source, normal(10)) == [
        (3, "copy", 1, 0, 80),
        (3, "elementwise", 1, 2, 16),
        (4, "gather", 1, 0, 80 + 40 + 40),
        (4, "sort", 1, 0, 40 + 80),
    ]


def test_layers_are_one_row_and_std_is_charged_to_the_caller():
    source = """import std.nn { softmax }
    fn layer[N](x: f32[2, N], w: f32[N, N]) {
        let y = x @ w
        softmax(y)
    }
    fn f[N](x: f32[2, N], w: f32[N, N]) { layer(layer(layer(x, w), w), w) }"""
    product, softmax = counted(source, normal(2, 5), normal(5, 5))
    assert product == (3, "product", 3, 3 * 100, 3 * 4 * 45)
    assert softmax == (4, "reduction", 3, 3 * 50, 3 * 80)


@native
def test_loops_branches_and_recursion_count_as_they_run(backend):
    source = """fn halve[N](x: f32[N], n: i64) -> f32[N] {
        if n == 0 { exp(x) } else {
            halve(x / 2, n - 1)
        }
    }
    fn f[N](x: f32[N], n: i64) {
        var (y, total) = (halve(x, n), f32(0))
        for i in 0..N {
            total += sum(y[:i])
        }
        if n > 100 { sum(sin(y)) } else { total }
    }"""
    assert counted(source, normal(5), 3, backend=backend) == [
        (2, "elementwise", 1, 5, 40),
        (3, "elementwise", 3, 15, 120),
        (9, "reduction", 5, 10, 4 * (10 + 5)),
    ]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("KINA_CACHE_DIR", str(tmp_path / "cache"))
    path = tmp_path / "p.kina"
    path.write_text("fn f[N](x: f32[N]) {\n  require N > 1\n  x * 2\n}\n")
    return lambda *words: (main(["run", str(path), *words]), *capsys.readouterr())


def test_the_table_follows_the_same_output_and_leaves_the_cache_alone(run, tmp_path):
    status, output, table = run("x=[1,2]", "--profile")
    assert not (tmp_path / "cache").exists()
    assert run("x=[1,2]") == (status, output, "") == (0, output, "")
    assert run("x=[1,2]", "--profile")[:2] == (0, output)
    heading, row, outside, total = (line.split() for line in table.splitlines())
    assert heading == ["share", "ms", "calls", "GFLOP/s", "GB/s", "kind", "line"]
    assert [row[2], *row[5:]] == ["1", "elementwise", "p.kina:3", "x", "*", "2"]
    assert (outside[2:], total[0], total[2:]) == (["outside", "kernels"], "100.0%", ["total"])


@pytest.mark.parametrize(("argument", "code"), [("x=[1]", "K7110"), ("x=[[1]]", "K7010")])
def test_a_failure_reads_as_without_the_flag(run, argument, code):
    status, _, errors = found = run(argument, "--profile")
    assert found == run(argument)
    assert status == 1
    assert code in errors


def test_the_interpreter_is_refused(run, capsys):
    with pytest.raises(SystemExit, match="2"):
        run("x=[1,2]", "--profile", "--backend", "interpreter")
    assert "times the kernels of a CPU" in capsys.readouterr().err
