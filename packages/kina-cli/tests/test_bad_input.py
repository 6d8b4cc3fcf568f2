"""A bad call is an error that says why, and an awkward array is no error at all."""

import numpy as np
import pytest
from cli_support import EVERY_BACKEND, assert_close, both_backends, loads, normal

import kina
from kina import pipeline

PROGRAM = """
struct Inner[V, D] { table: f32[V, D] }
struct Model[V, D] { inner: Inner[V, D], bias: f32[D] }
fn embed[V, D, S, H](p: Model[V, D], tokens: Index[V][S]) -> f32[S, D] where D % H == 0 {
  p.inner.table[tokens] + p.bias
}
fn gram[N, D](x: f32[N, D]) { x @ transpose(x) + sum(x) }
fn overwrite[N](x: f32[N]) {
  var y = x
  for i in 0..N { y[i] = 0.0 }
  (x, y)
}
fn first_positive[N](x: f32[N]) -> f32 {
  let kept: f32[?K] = compress(x, x > 0)
  require K >= 1
  kept[0]
}
fn pick[N](x: f32[N], i: i64) -> f32 { x[as_index(i, N)] }
fn huge[N]() -> f32[N, N] { ones([N, N]) }
fn down(n: i64) -> i64 { if n == 0 { 0 } else { down(n - 1) * 3 + n } }
"""

TABLE, BIAS, TOKENS = normal(5, 4), normal(4), np.array([4, 0, 2])

BAD_CALLS = {
    "shape": ({"bias": normal(3)}, r"`p\.bias`.*f32\[D\].*\[3\]"),
    "rank": ({"bias": normal(1, 4)}, r"`p\.bias`.*f32\[D\].*\[1, 4\]"),
    "element type": ({"bias": np.zeros(4)}, r"`p\.bias`.*f32\[D\].*f64.*astype"),
    "missing key": ({"inner": {"tabel": TABLE}}, r"p\.inner\.table"),
    "token too large": ({"tokens": np.array([0, 5])}, r"`tokens`.*Index\[V\].*5"),
    "negative token": ({"tokens": np.array([-1])}, r"`tokens`.*Index\[V\].*-1"),
    "float tokens": ({"tokens": normal(2)}, r"`tokens`.*Index\[V\].*f32"),
    "broken fact": ({"H": 3}, r"D % H == 0.*D = 4.*H = 3"),
    "zero divisor": ({"H": 0}, r"H = 0"),
}


def embed(m, inner={"table": TABLE}, bias=BIAS, tokens=TOKENS, H=2):  # noqa: B006
    return m.embed({"inner": inner, "bias": bias}, tokens, H=H)


@pytest.fixture(params=EVERY_BACKEND)
def m(request):
    return loads(PROGRAM, backend=request.param)


@pytest.mark.parametrize("kind", BAD_CALLS)
def test_both_back_ends_refuse_in_the_same_words_before_and_after_a_good_call(kind):
    changes, words = BAD_CALLS[kind]
    messages = set()
    for backend in ("jit", "interpreter"):
        m = kina.loads(PROGRAM, backend=backend)
        for _ in range(2):
            with pytest.raises(kina.ArgumentError, match=words) as caught:
                embed(m, **changes)
            messages.add(str(caught.value))
            assert_close(embed(m), TABLE[TOKENS] + BIAS)
    assert len(messages) == 1


def test_a_bad_call_is_refused_before_any_code_is_generated(monkeypatch, tmp_path):
    monkeypatch.setenv("KINA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(pipeline, "PASSES", pipeline.PASSES[:1])
    with pytest.raises(kina.ArgumentError):
        embed(kina.loads(PROGRAM), H=3)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_awkward_arrays_just_work(m):
    x = normal(19, 33)
    layouts = [np.asfortranarray(x), x.repeat(2, 1)[:, ::2], x[::-1].copy()[::-1], x.astype(">f4")]
    for given in [*layouts, unaligned(x), np.broadcast_to(x, x.shape), OnlyDLPack(x), x.tolist()]:
        assert_close(m.gram(given), x @ x.T + x.sum(), 1e-4)
    for tokens in (unaligned(TOKENS), TOKENS.astype(np.int32), TOKENS.tolist()):
        assert_close(embed(m, tokens=tokens), TABLE[TOKENS] + BIAS)


def test_inputs_are_never_modified_or_shared(m):
    x = normal(9)
    same, zeroed = m.overwrite(x)
    assert_close(same, normal(9))
    assert not zeroed.any()
    same[:] = 7
    assert_close(x, normal(9))


def test_a_failed_require_has_its_place(m):
    with pytest.raises(kina.RunError, match="K >= 1") as caught:
        m.first_positive([-1, -2])
    assert (caught.value.code, caught.value.line) == (
        "K7110",
        PROGRAM.split("\n").index("  require K >= 1") + 1,
    )
    assert m.first_positive([-1, 2]) == 2


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_out_of_range(m, index):
    with pytest.raises(kina.RunError, match=f"K7120.*{index}"):
        m.pick([1, 2, 3], index)


@pytest.mark.parametrize("size", [2**28, 2**40])
def test_a_failed_allocation(m, size):
    with pytest.raises(kina.RunError, match="K7210"):
        m.huge(N=size)
    assert m.huge(N=2).sum() == 4


def test_runaway_recursion(m, monkeypatch):
    monkeypatch.setattr("kina_types.interpreter.control.MAX_CALL_DEPTH", 1000)  # its own takes seconds
    with pytest.raises(kina.RunError, match="K7220"):
        m.down(-1)
    assert m.down(3) == 18


@both_backends
def test_a_fault_in_a_pass_names_the_pass(backend, monkeypatch, tmp_path):
    monkeypatch.setenv("KINA_CACHE_DIR", str(tmp_path))
    faulty = pipeline.Pass("stage", "dividing", lambda *_: 1 / 0)
    monkeypatch.setattr(pipeline, "PASSES", (faulty, *pipeline.PASSES[1:]))
    with pytest.raises(kina.CompileError, match=r"(?s)K9010.*while dividing.*ZeroDivisionError"):
        kina.loads(PROGRAM, backend=backend).down(1)
