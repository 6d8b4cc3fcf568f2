"""Calls through the CUDA device. test_gpu_device.py runs this."""

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import torch
import triton
import triton.language as tl
from tools.bench.gpu_rehearsal import BACKEND, PLACE, RehearsedDevice
from triton.runtime.errors import OutOfResources

import kina
from kina.checking import check
from kina.entry import entry_for
from kina.program import accept
from kina_hw.cache import Cache

PROGRAM = accept(
    check("""
struct Layer[N] { w: f32[N], b: f32[N] }
fn affine[N, L](p: List[Layer[N], L], x: f32[N]) -> f32[N] {
  var y = x
  for layer in p { y = y * layer.w + layer.b }
  y
}
fn same[X: Type](x: X) -> X { x }
fn pick[N, K](x: f32[N], at: Index[N][K]) -> f32[K] { x[at] }
fn scaled[T: Float, *A](x: T[*A], by: T = 2.0) -> (T[*A], bool[*A], T) { (x * by, x > 0, sum(x)) }
fn triangle[N](x: f32[N, N] is lower) -> f32 { sum(x) }
fn where_() -> i64 { if target has mma(bf16) { 1 } else { 0 } }
fn wide() requires simd(128) { }
fn checked[N](x: f32[N]) -> f32[N] {
  print(x)
  require sum(x) > 0
  x
}
fn split[M: Mesh(data), N](x: f32[N @ M.data]) -> f32 where N % M.data == 0 {
  sum(x) + if target has gpu { 100.0 } else { 0.0 }
}
""")
)


def function(name):
    return entry_for(PROGRAM, name, BACKEND)


class Foreign:
    """Another framework's tensor."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.fixture
def traffic(monkeypatch):
    """What crosses between the host and the device, in elements, and the addresses that kernels are given."""
    seen = {"put": [], "read": [], "adopt": []}

    def watch(name, note):
        method = getattr(RehearsedDevice, name)

        def watched(*args):
            seen[name].append(note(result := method(*args)))
            return result

        monkeypatch.setattr(RehearsedDevice, name, watched)

    watch("put", lambda buffer: buffer.count)
    watch("read", len)
    watch("adopt", lambda buffer: buffer.data_ptr())
    return seen


@pytest.mark.parametrize("given", [lambda x: x, Foreign, torch.nn.Parameter])
def test_tensors_on_the_device_are_not_copied(traffic, given):
    w, b, x = torch.randn(3, 5)
    found = function("affine")({"0.w": given(w), "0": {"b": given(b)}, "spare": given(w)}, x=given(x))
    torch.testing.assert_close(found, x * w + b)
    assert traffic == {"put": [], "read": [], "adopt": [each.data_ptr() for each in (w, b, x)]}


def test_only_what_is_on_the_host_is_uploaded(traffic):
    w, affine = torch.randn(5), function("affine")
    for _ in range(2):
        torch.testing.assert_close(affine([{"w": w, "b": w}], np.ones(5, np.float32)), 2 * w)
    assert traffic["put"] == [5, 5]


@pytest.mark.parametrize(
    "name", ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
)
@pytest.mark.parametrize("shape", [(), (0, 2), (1, 3), (2, 3)])
def test_every_type_goes_there_and_back(name, shape):
    array = np.arange(int(np.prod(shape))).reshape(shape).astype(getattr(np, name, ml_dtypes.bfloat16))
    array.flags.writeable = False
    found = function("same")(array)
    assert isinstance(found, np.ndarray)
    np.testing.assert_array_equal(found, array, strict=True)
    tensor = torch.arange(array.size).view(shape).to(getattr(torch, name))
    found = function("same")(tensor)
    torch.testing.assert_close(found, tensor)
    assert not tensor.numel() or found.data_ptr() != tensor.data_ptr()


@pytest.mark.parametrize(
    "view", [torch.t, lambda x: x[1:], lambda x: x[:, 1], lambda x: x[:1, 2], lambda x: x[0].expand(2, 4)]
)
def test_views(view):
    x = view(torch.randn(3, 4, dtype=torch.float64))
    torch.testing.assert_close(function("scaled")(x), (2 * x, x > 0, x.sum()))


def test_a_list_of_scalars_on_the_device():
    assert function("scaled")(list(torch.tensor([1.0, 2.0])))[2] == 3


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.uint8])
def test_indices_are_checked(dtype):
    x, pick = torch.randn(4), function("pick")
    for _ in range(2):
        with pytest.raises(kina.ArgumentError, match=r"got 4 at position \[1\]"):
            pick(x, torch.tensor([0, 4], dtype=dtype))
        torch.testing.assert_close(pick(x, torch.tensor([3, 1], dtype=dtype)), x[[3, 1]])


def test_structure_is_checked():
    assert function("triangle")(torch.ones(3, 3).tril()) == 6
    with pytest.raises(kina.ArgumentError, match="lower"):
        function("triangle")(torch.ones(3, 3))


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (torch.ones(4), r"got f32\[4\]"),
        (torch.ones(5, dtype=torch.float64), "never convert"),
        (torch.ones(5, dtype=torch.complex64), "complex64"),
        (torch.ones(5).to_sparse(), "layout"),
        (scipy.sparse.coo_array(np.ones(5)), "densifies"),
    ],
)
def test_a_bad_call_does_no_work(traffic, x, words):
    with pytest.raises(kina.ArgumentError, match=words):
        function("affine")([{"w": torch.ones(5), "b": torch.ones(5)}], x)
    assert not any(traffic.values())


def test_the_target_is_the_gpu():
    assert function("where_")() == 1
    assert function("split")(np.ones(4, np.float32), M={"data": 2}) == 104
    with pytest.raises(kina.CompileError, match="sm_90 lacks"):
        function("wide")()


def test_printing_and_failing(capsys):
    with pytest.raises(kina.RunError, match="sum"):
        function("checked")(-torch.ones(2))
    assert capsys.readouterr().out == "[-1.0, -1.0]\n"


def test_lack_of_memory(monkeypatch):
    def refuse(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(torch, "empty", refuse)
    with pytest.raises(kina.RunError, match="K7210"):
        function("same")(np.ones(2))


@triton.jit
def increment(x, n, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(x + at, tl.load(x + at, at < n) + 1, at < n)


class Limited:
    """The kernel on a GPU that has no room for a tile of 64."""

    fn = increment.fn

    def __init__(self):
        self.runs = 0

    def __getitem__(self, grid):
        def run(*arguments, TILE):
            if TILE == 64:
                raise OutOfResources(2, 1, "shared memory")
            self.runs += 1
            increment[grid](*arguments, TILE=TILE)

        return run


def test_tuning_a_kernel_that_works_in_place(tmp_path):
    def runs(tiles):
        device, kernel, x = RehearsedDevice(PLACE, print, Cache(tmp_path)), Limited(), torch.zeros(20)
        buffer, choices = device.adopt("f32", x), [{"TILE": tile} for tile in tiles]
        device.launch(kernel, lambda choice: (-(-20 // choice["TILE"]),), [buffer, 20], choices, [buffer])
        assert x.tolist() == [1] * 20
        return kernel.runs

    assert runs([64, 32, 16]) > 1
    assert runs([64, 32, 16]) == 1
    with pytest.raises(kina.RunError, match="K8230"):
        runs([64, 64])
