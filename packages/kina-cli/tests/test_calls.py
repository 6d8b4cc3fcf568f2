"""What a call infers from its arguments, and what comes back."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from cli_support import assert_close, both_backends, loads, normal

import kina

PROGRAM = """
struct Layer[D] { w: f32[D, D], b: f32[D] }

# Twice x.
fn double[*A, T: Float](x: T[*A]) -> T[*A] { x + x }
fn add[N, T: Float](a: T[N], b: T[N]) { a + b }
fn pair[*A, *B](a: f32[*A], b: f32[*A, *B]) { (sum(a), b) }
fn filled[*A, T: Float]() -> T[*A] { ones([*A], dtype = T) }
fn scaled[N](x: f32[N], by: f32 = 2.0, plus: f32 = 0.5) { x * by + plus }
fn thirds[D](x: f32[3 * D + 1]) -> f32[D] { x[:D] }
fn rest[N, M](both: f32[N + M], first: f32[N]) -> f32[M] { both[N:] }
fn grid[H, E](x: f32[H * E]) -> f32[H, E] { reshape(x, [H, E]) }
fn every[N, step = 2](x: f32[N]) where step >= 1 { x[::step] }
fn square[N, M = N](x: f32[N]) { zeros([N, M]) }
fn chain[D, L](layers: List[Layer[D], L], x: f32[D]) where L <= 3 {
  var y = x
  for layer in layers { y = y @ layer.w + layer.b }
  y
}
fn count[L](items: List[f32, 2 * L + 1]) { iota(L) }
fn rows[A, B](items: List[f32, A * B], row: f32[A]) { iota(B) }
fn unchanged[D, L](layers: List[Layer[D], L]) { layers }
fn step[P: Tree](params: P, grads: P) -> P { params - 0.5 * grads }
fn same[X: Type](x: X) -> X { x }
fn apply(f: fn(f32) -> f32) { f(1.0) }
fn nothing() { }
"""


@pytest.fixture(params=["jit", "interpreter"])
def m(request):
    return loads(PROGRAM, backend=request.param)


def test_rank_and_element_type_follow_the_argument(m):
    for shape, dtype in [
        ((), np.float32),
        ((3,), np.float64),
        ((2, 0, 3), np.float16),
        ((2, 3), ml_dtypes.bfloat16),
    ]:
        x = normal(*shape).astype(dtype)
        for _ in range(2):
            np.testing.assert_array_equal(m.double(x), x + x, strict=True)


def test_python_numbers_take_the_type_of_what_they_meet(m):
    assert m.double([1, 2]).dtype == m.double(1.5).dtype == np.float32
    assert m.double(np.float64(1.5)).dtype == np.float64
    np.testing.assert_array_equal(m.add([0.1], np.zeros(1)), np.array([0.1]), strict=True)


def test_two_packs(m):
    total, b = m.pair(np.ones((2, 3), np.float32), normal(2, 3, 4))
    assert (total, b.shape) == (6, (2, 3, 4))


def test_packs_and_element_types_by_keyword(m):
    for shape, element, dtype in [
        ((2, 3), "f64", "f8"),
        ((4, 1), np.float64, "f8"),
        ([5, 0], "f64", "f8"),
        ((), "f16", "f2"),
    ]:
        np.testing.assert_array_equal(m.filled(A=shape, T=element), np.ones(shape, dtype), strict=True)
    assert m.double([1, 2], T="f64").dtype == np.float64
    with pytest.raises(kina.ArgumentError, match=r"A\.0"):
        m.double([1, 2], A=(3,))
    with pytest.raises(kina.ArgumentError, match=r"`T`.*f32.*'i32'"):
        m.double([1, 2], T="i32")
    with pytest.raises(kina.ArgumentError, match=r"\*A"):
        m.filled()


def test_default_arguments(m):
    x = normal(3)
    assert_close(m.scaled(x), x * 2 + 0.5)
    assert_close(m.scaled(x, 3), x * 3 + 0.5)
    assert_close(m.scaled(plus=1, x=x), x * 2 + 1)


def test_dimensions_are_solved_from_extents(m):
    x = normal(7)
    assert_close(m.thirds(x), x[:2])
    assert_close(m.rest(x, normal(3)), x[3:])
    for bad in (lambda: m.thirds(normal(6)), lambda: m.thirds(normal(0)), lambda: m.rest(normal(2), x)):
        with pytest.raises(kina.ArgumentError):
            bad()


def test_either_factor_gives_the_other(m):
    assert m.grid(normal(6), H=2).shape == m.grid(normal(6), E=3).shape == (2, 3)
    assert m.grid(normal(0), H=0, E=5).shape == (0, 5)
    with pytest.raises(kina.ArgumentError, match="H"):
        m.grid(normal(6))
    with pytest.raises(kina.ArgumentError):
        m.grid(normal(6), H=4)


def test_default_dimensions(m):
    x = normal(7)
    assert_close(m.every(x), x[::2])
    assert_close(m.every(x, step=np.int32(3)), x[::3])
    assert (m.square(x).shape, m.square(x, M=1).shape) == ((7, 7), (7, 1))


def test_lists_of_structs_in_every_spelling(m):
    layers = [{"w": normal(3, 3, seed=n), "b": normal(3, seed=n), "spare": "text"} for n in range(2)]
    dotted = {f"{n}.{key}": value for n, layer in enumerate(layers) for key, value in layer.items()}
    x = normal(3)
    expected = (x @ layers[0]["w"] + layers[0]["b"]) @ layers[1]["w"] + layers[1]["b"]
    for given in (layers, tuple(layers), dotted):
        assert_close(m.chain(given, x), expected)
    assert_close(m.chain([], x), x)
    assert [sorted(layer) for layer in m.unchanged(dotted)] == [["b", "w"]] * 2
    assert m.count([0.0] * 5).tolist() == [0, 1]
    for bad, words in [
        (lambda: m.chain(layers, x, L=1), "L"),
        (lambda: m.chain(layers * 2, x), "L <= 3.*L = 4"),
        (lambda: m.chain({"0": layers[0], "2": layers[1]}, x), r"layers\.1"),
        (lambda: m.chain(x, x), r"`layers`.*List\[Layer\[D\], L\]"),
        (lambda: m.count([0.0] * 4), "`items`"),
    ]:
        with pytest.raises(kina.ArgumentError, match=words):
            bad()


def test_a_length_that_depends_on_an_extent(m):
    assert [len(m.rows([0.0] * 6, normal(width))) for width in (2, 3, 2)] == [3, 2, 3]
    assert len(m.rows([], normal(0), B=4)) == 4
    with pytest.raises(kina.ArgumentError, match="`B`"):
        m.rows([], normal(0))


def test_trees(m):
    params = {"w": normal(2, 3), "more": [normal(4), (np.float64(1.0), 3)]}
    result = m.step(params, params)
    assert_close(result["w"], params["w"] / 2)
    assert_close(result["more"][0], params["more"][0] / 2)
    assert (type(result["more"]), result["more"][1]) == (list, (0.5, 1.5))
    assert result["more"][1][0].dtype == np.float64
    assert [part.shape for part in m.step([1.0, normal(2)], [1.0, normal(2)])] == [(), (2,)]
    small = {"w": normal(2)}
    assert [sorted(m.step(p, p)) for p in (small, small | {"b": normal(1)}, small)] == [
        ["w"],
        ["b", "w"],
        ["w"],
    ]
    with pytest.raises(kina.ArgumentError, match=r"grads\.w"):
        m.step(small, {"w": normal(3)})
    with pytest.raises(kina.ArgumentError, match=r"params\.w.*float"):
        m.step({"w": np.arange(2)}, small)
    cycle = {}
    cycle["again"] = cycle
    with pytest.raises(kina.ArgumentError, match="levels"):
        m.step(cycle, cycle)


def test_any_type(m):
    result = m.same((1, 2.0, True, [1, 2], np.zeros(2, np.uint8)))
    assert [part.dtype.name for part in result] == ["int64", "float32", "bool", "int64", "uint8"]
    assert m.nothing() == ()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m: m.scaled(), r"`x`.*missing.*f32\[N\]"),
        (lambda m: m.thirds([1], 0), "takes 1 argument"),
        (lambda m: m.scaled([1], x=[1]), "twice"),
        (lambda m: m.scaled([1], bye=1), "`bye`.*by"),
        (lambda m: m.apply(abs), "function"),
        (lambda m: m.every([1], step=-1), "step"),
        (lambda m: m.every([1], step=1.5), "step"),
        (lambda m: m.double("text"), "`x`.*str"),
        (lambda m: m.double(np.arange(3)), r"`x`.*i64\[3\]"),
    ],
)
def test_calls_that_make_no_sense(m, call, words):
    with pytest.raises(kina.ArgumentError, match=words):
        call(m)


@both_backends
def test_first_calls_from_several_threads(backend):
    double = kina.loads(PROGRAM, backend=backend).double
    inputs = [normal(*[n] * (n % 2 + 1)) for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(inputs, pool.map(double, inputs), strict=True):
            assert_close(result, 2 * x)


def test_functions_describe_themselves():
    m = loads(PROGRAM)
    assert m.double.__doc__ == "fn double[*A, T: Float](x: T[*A]) -> T[*A]\n\nTwice x."
    assert "double" in dir(m)
    assert not hasattr(m, "Layer")


def test_compile_errors_carry_every_diagnostic():
    with pytest.raises(kina.CompileError, match=r"error\[K2\d+\]") as caught:
        kina.loads("fn f[N](x: f32[N]) { x[0] }\nfn g( {}\n")
    assert sorted((each.line, each.code[:2]) for each in caught.value.diagnostics) == [(1, "K2"), (2, "K1")]
    assert pickle.loads(pickle.dumps(caught.value)).diagnostics == caught.value.diagnostics


def test_warnings_point_at_the_caller():
    with pytest.warns(kina.CompileWarning, match="transpose") as caught:
        kina.loads("fn f[B, H, S, E](x: f32[B, H, S, E]) { reshape(x, [B, S, H * E]) }")
    assert (caught[0].filename, caught[0].message.diagnostic.line) == (__file__, 1)


def test_mistakes_in_loading(tmp_path):
    with pytest.raises(kina.CompileError, match="absent.kina"):
        kina.load(tmp_path / "absent.kina")
    with pytest.raises(ValueError, match="'jit', 'mlir', 'triton', 'interpreter'"):
        kina.loads("", backend="gpu")
    with pytest.raises(TypeError, match="kina.load reads a file"):
        kina.loads(tmp_path)


@pytest.mark.toolchain
def test_jit_and_mlir_give_the_same_bits():
    source = """import std.nn { attention, gelu }
    fn f[S, E](x: f32[S, E]) { let y = gelu(attention(x, x, x, true)); (y, sum(tanh(y)), log(abs(y))) }"""
    first, second = (kina.loads(source, backend=backend).f(normal(150, 70)) for backend in ("jit", "mlir"))
    assert [x.tobytes() for x in first] == [x.tobytes() for x in second]
