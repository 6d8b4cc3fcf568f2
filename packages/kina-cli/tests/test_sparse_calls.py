"""SciPy arrays through whole programs: from Python, the shell, a built library and a mesh."""

import ctypes
import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import kina
import kina_runtime
from kina.cli import main

EXAMPLES = Path(__file__).parents[3] / "examples"

SOURCE = """
format tiles(i, j) = (dense(i // 2), compressed(i % 2), compressed(j))
struct Graph[N] { edges: f32[N, N] is csr, weights: f32[N] }

fn propagate[R, C, D, T: Float](a: T[R, C] is csr, h: T[C, D]) -> T[R, D] { a @ h }

fn both[N, Z: Pattern](a: f32[N, N] is csr(Z), b: f32[N, N] is csr(Z)) -> f32[N, N] is csr(Z) { a * b + a }

fn nests[N](g: Graph[N], more: List[f32[N, N] is csc, 2]) -> (Graph[N], f32[N]) {
  (Graph(edges = g.edges * 2.0, weights = g.weights), more[0] @ (more[1] @ g.weights))
}

fn made[R, C](x: f32[R, C]) -> f32[R, C] is dcsr { sparse(x, dcsr) }

fn tiled[R, C](a: f32[R, C] is tiles) -> f32[R] { sum(a, 1) }

fn below[N](a: f32[N, N] is csr and lower, b: f32[N, N] is csr) -> f32[N, N] is csr and lower {
  a @ keep(b, lower)
}

fn triangle[N](a: f32[N, N] is lower, x: f32[N]) -> f32[N] { a @ x }
"""


def random(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.integers(1, 5, (rows, columns)) * (rng.random((rows, columns)) < 0.3)).astype(np.float32)


def widened(matrix):
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def assert_calls_work(module):
    a, b, h = random(7, 7), random(7, 7, 1), random(7, 3, 2)
    for given in (sp.csr_array(a), widened(sp.csr_array(a)), sp.coo_matrix(a), sp.dok_array(a)):
        np.testing.assert_array_equal(module.propagate(given, h), a @ h)
    assert module.propagate(sp.csr_array((0, 7), dtype=np.float32), h).shape == (0, 3)

    first = sp.csr_array(a)
    result = module.both(first, widened(first * 3))
    np.testing.assert_array_equal(result.toarray(), 3 * a * a + a)
    assert not np.shares_memory(result.indices, first.indices)
    repeated = sp.csr_array(([1, 1], [2, 2], [0, 2, *[2] * 6]), (7, 7), np.float32)
    assert module.both(sp.csr_array(repeated.toarray()), repeated)[0, 2] == 6
    with pytest.raises(kina.ArgumentError, match="`b` of both: .* with the pattern of `a`"):
        module.both(first, sp.csr_array(b))

    graph, vector = module.nests({"edges": first, "weights": h[:, 0]}, [sp.lil_array(a), sp.csc_array(b)])
    np.testing.assert_array_equal(graph["edges"].toarray(), 2 * a)
    np.testing.assert_array_equal(vector, a @ b @ h[:, 0])
    np.testing.assert_array_equal(module.made(h).toarray(), h)
    np.testing.assert_array_equal(module.tiled(first), a.sum(1))

    lower = np.tril(a)
    np.testing.assert_array_equal(
        module.below(sp.csr_array(lower), sp.csr_array(b)).toarray(), lower @ np.tril(b)
    )
    np.testing.assert_array_equal(module.triangle(lower, h[:, 0]), lower @ h[:, 0])
    with pytest.raises(kina.ArgumentError, match=r"is csr and lower, got a non-zero at position \[0, 2\]"):
        module.below(repeated, first)
    with pytest.raises(kina.ArgumentError, match=r"the shape must be \[7, 3\], since C = 7"):
        module.propagate(first, h[:6])
    with pytest.raises(kina.ArgumentError, match=r"got the shape \[7, 3\]; the shape must be \[7, 7\]"):
        module.below(sp.csr_array(h), first)


@pytest.mark.parametrize("backend", ["jit", "interpreter"])
def test_calls(backend):
    module = kina.loads(SOURCE, backend=backend)
    assert_calls_work(module)
    assert module.propagate(sp.eye_array(2, format="csr"), np.eye(2)).dtype == np.float64


def test_optimisers_keep_a_sparse_weight_sparse():
    module = kina.loads(
        """import std.optim { AdamW, adamw, adamw_init }
    struct Layer[N] { w: f32[N, N] is csr, b: f32[N] }
    fn start[P: Tree](p: P) { adamw_init(p) }
    fn step[P: Tree](p: P, g: P, state: AdamW[P]) { adamw(p, g, state, lr = 0.5, weight_decay = 0.0) }
    fn train[N](p: Layer[N]) -> Layer[N] {
      var q = p
      var state = start(p)
      for i in 0..2 {
        let next = step(q, grad(fn(q) { sum(q.w @ q.b) })(p), state)
        q = next.0
        state = next.1
      }
      q
    }""",
        backend="interpreter",
    )
    w = random(5, 5)
    p = {"w": sp.csr_array(w), "b": np.ones(5, np.float32)}
    # With one gradient throughout, each step of Adam is its rate.
    np.testing.assert_allclose(module.train(p)["w"].toarray(), w - (w != 0), atol=1e-5)
    state = module.start(p)
    assert state["exp_avg"]["w"].nnz == 0
    moved, state = module.step(p, p, state)
    assert moved["w"].nnz == state["exp_avg"]["w"].nnz == np.count_nonzero(w)
    np.testing.assert_allclose(moved["w"].toarray(), w - 0.5 * (w != 0), atol=1e-5)


def test_a_tree_takes_sparse_and_dense_tensors_in_any_order():
    twice = kina.loads("fn twice[P: Tree](p: P) -> P { 2 * p }", backend="interpreter").twice
    a = np.float32([[0, 2], [3, 0]])
    for given, kind in ((sp.coo_array(a), sp.csr_array), (a, np.ndarray), (sp.csr_array(a), sp.csr_array)):
        found = twice(given)
        assert isinstance(found, kind)
        np.testing.assert_array_equal(sp.csr_array(found).toarray(), 2 * a)


def test_a_program_prints_only_the_entries(capsys):
    module = kina.loads('fn f[N](a: f32[N, N] is csr) { print("a is", a, 1) }', backend="interpreter")
    module.f(sp.csr_array(np.float32([[0, 2], [3, 0]])))
    assert capsys.readouterr().out == "a is [2.0, 3.0] at ([0, 1], [1, 0]) 1\n"


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("element", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_void_p),
    )


def call_from_c(path, name, *arrays):
    """The message of a function with one result, which is empty if it succeeds."""
    shapes = [np.array(each.shape) for each in arrays]
    elements = [list(kina_runtime.ELEMENTS).index(kina_runtime.element_of(each.dtype)) for each in arrays]
    rows = zip(arrays, elements, shapes, strict=True)
    arguments = (Tensor * len(arrays))(*((x.ctypes.data, e, x.ndim, s.ctypes.data) for x, e, s in rows))
    result, error, library = Tensor(), ctypes.create_string_buffer(12 + 256 + 2048), ctypes.CDLL(str(path))
    count, one = ctypes.c_size_t(len(arrays)), ctypes.c_size_t(1)
    library[f"kina_model_{name}"](
        arguments, count, None, ctypes.c_size_t(0), ctypes.byref(result), one, error
    )
    library.kina_model_free(ctypes.byref(result), one)
    return error.raw[268:].rstrip(b"\0").decode()


@pytest.mark.toolchain
def test_a_built_library_takes_scipy_arrays_and_checks_c_callers(tmp_path):
    (source := tmp_path / "model.kina").write_text(SOURCE)
    path = tmp_path / "model.so"
    assert main(["build", str(source), "-o", str(path)]) == 0
    assert_calls_work(kina_runtime.load(path))
    header = path.with_suffix(".h").read_text()
    assert "arguments[2]  a.crd1: i32[" in header
    assert "a is a f32[R, C] is csr, with the levels dense(axis 0), compressed(axis 1)." in header

    def propagate(*crd):
        arrays = np.array([1, 3]), np.int32([0, 2]), np.int32(crd), np.ones(2, "f"), np.ones((3, 1), "f")
        return call_from_c(path, "propagate", *arrays)

    assert propagate(0, 2) == ""
    assert "`a.crd1` has 3 at position 1" in propagate(0, 3)
    assert "`a.crd1` has 0 at position 1, after 2; entries must be sorted" in propagate(2, 0)
    assert "position [0, 1]" in call_from_c(path, "triangle", np.ones((2, 2), "f"), np.ones(2, "f"))
    indices = map(np.int32, ([0, 0, 1], [1], [0, 1], [0]))
    assert "on axis 0 is 3; it must be below 3" in call_from_c(
        path, "tiled", np.array([3, 1]), *indices, np.ones(1, "f")
    )


@pytest.mark.toolchain
def test_the_mlir_back_end():
    a = random(5, 5)
    module = kina.loads(SOURCE, backend="mlir")
    np.testing.assert_array_equal(module.both(sp.csr_array(a), sp.coo_array(a)).toarray(), a * a + a)


def test_the_shell_reads_prints_and_writes_sparse_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("model.kina").write_text(SOURCE)
    a = np.float32([[0, 2], [3, 0]])
    sp.save_npz("a.npz", sp.csc_matrix(a))
    scipy.io.mmwrite("a.mtx", sp.coo_array(a.astype(int)))
    scipy.io.mmwrite("h.mtx", np.eye(2))
    assert main(["run", "model.kina", "both", "a=a.npz", "b=a.mtx"]) == 0
    assert capsys.readouterr().out == "csr [2, 2] with 2 stored entries\n  [0, 1]  6.0\n  [1, 0]  12.0\n"
    for name, read in (("out.npz", sp.load_npz), ("out.mtx.gz", scipy.io.mmread)):
        assert main(["run", "model.kina", "both", "a=a.mtx", "b=a.mtx", "-o", name]) == 0
        np.testing.assert_array_equal(read(name).toarray(), a * a + a)
    assert main(["run", "model.kina", "propagate", "a=a.mtx", "h=h.mtx", "-o", "y.mtx"]) == 0
    np.testing.assert_array_equal(scipy.io.mmread("y.mtx"), a)


SHARDED = """
fn propagate[M: Mesh(data), N, D](a: f32[N @ M.data, N] is {format}, h: f32[N, D] is replicated)
  -> f32[N @ M.data, D] where N % M.data == 0 with Pure {{ a @ h }}

fn slope[M: Mesh(data), N, D, Z: Pattern](a: f32[N @ M.data, N] is {format}(Z), h: f32[N, D] is replicated)
  -> f32[N @ M.data, N] is {format}(Z) where N % M.data == 0 {{ grad(fn(t) {{ sum((t @ h) * (t @ h)) }})(a) }}
"""


@pytest.mark.parametrize("format_", ["csr", "coo"])
def test_sparse_tensors_shard_by_rows(format_):
    module = kina.loads(SHARDED.format(format=format_))
    a, h = random(12, 12), random(12, 3, 1)
    a[4:8] = 0
    for devices in (1, 3):
        np.testing.assert_array_equal(module.propagate(sp.csr_array(a), h, M={"data": devices}), a @ h)
        slope = module.slope(sp.csr_array(a), h, M={"data": devices})
        assert (slope.format, slope.nnz) == (format_, np.count_nonzero(a))
        np.testing.assert_array_equal(slope.toarray(), (a != 0) * (2 * a @ h @ h.T))


@pytest.fixture
def graph(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("graph")


def test_the_graph_network_learns(graph, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["graph.py", "--nodes", "3000", "--steps", "60"])
    graph.main()
    printed = capsys.readouterr()
    losses = [float(line.split()[3]) for line in printed.err.splitlines()]
    assert losses[-1] < losses[0] / 3
    assert float(printed.out.split()[-1].rstrip("%")) > 90


def test_the_graph_networks_gradients_equal_jax(graph):
    import jax

    model, rng = kina.load(EXAMPLES / "graph.kina"), np.random.default_rng(0)
    edges, x, labels = graph.communities(80, rng)
    degrees, known = edges.toarray().sum(1), np.arange(0, 80, 3)
    dense, edges = edges.toarray() / np.sqrt(np.outer(degrees, degrees)), model.normalised(edges)
    np.testing.assert_allclose(edges.toarray(), dense, rtol=1e-5)
    p = model.initial(0, I=x.shape[1], H=5, O=graph.COMMUNITIES)

    def loss(p, a):
        scores = a @ (jax.nn.relu(a @ (x @ p["w1"]) + p["b1"]) @ p["w2"]) + p["b2"]
        return -jax.nn.log_softmax(scores)[known, labels[known]].mean()

    weights, by_edge = model.slopes(p, edges, x, known, labels[known])
    wanted, by_entry = jax.jit(jax.grad(loss, (0, 1)))(p, dense)
    for name in p:
        np.testing.assert_allclose(weights[name], wanted[name], atol=1e-6)
    assert by_edge.nnz == edges.nnz
    np.testing.assert_allclose(by_edge.toarray(), by_entry * (dense != 0), atol=1e-6)
