"""Generated kernels, run by Triton's interpreter, give the reference interpreter's results."""

import os
import re
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from cli_support import assert_close, load, normal
from triton_support import PROGRAMS, SEEDS, small_program

import kina
from kina.cli import main
from kina_runtime.gpu.interpreted import InterpretedDevice


@pytest.fixture(autouse=True)
def _interpreted():
    with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
        yield


@pytest.fixture
def device(monkeypatch):
    """Notes what is asked of the device. Tiles are the smallest, so that small tensors need several."""
    log, launch, read, empty = (
        mock.Mock(),
        InterpretedDevice.launch,
        InterpretedDevice.read,
        InterpretedDevice.empty,
    )
    log.launches, log.reads, log.sizes, log.overrides = [], [], [], {}

    def launching(self, kernel, grid, arguments, choices, rewritten=()):
        small = {name: 16 for name in ("BLOCK_M", "BLOCK_K") if name in choices[0]}
        log.launches.append(kernel.__name__)
        launch(self, kernel, grid, arguments, [{**choices[-1], **small, **log.overrides}])

    def reading(self, source, count):
        log.reads.append(len(log.launches))
        return read(self, source, count)

    monkeypatch.setattr(InterpretedDevice, "launch", launching)
    monkeypatch.setattr(InterpretedDevice, "read", reading)
    monkeypatch.setattr(
        InterpretedDevice, "empty", lambda *given: log.sizes.append(given[2]) or empty(*given)
    )
    return log


def leaves(tree):
    return [leaf for part in tree for leaf in leaves(part)] if isinstance(tree, tuple | list) else [tree]


def both(name, *arguments, **dimensions):
    found, expected = (
        leaves(getattr(load(PROGRAMS, backend=backend), name)(*arguments, **dimensions))
        for backend in ("triton", "interpreter")
    )
    assert [np.asarray(x).dtype for x in found] == [np.asarray(x).dtype for x in expected]
    return [
        (np.asarray(x, np.float64), np.asarray(y, np.float64)) for x, y in zip(found, expected, strict=True)
    ]


def assert_same(name, *arguments, tolerance=1e-4, **dimensions):
    for found, expected in both(name, *arguments, **dimensions):
        assert_close(found, expected, tolerance)


def never_waited(device):
    return set(device.reads) == {len(device.launches)}


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs(seed):
    program = small_program(seed)
    print(program.source)
    assert program.faults(kina.loads(program.source, backend="triton").main) == []


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
def test_a_product_of_several_tiles(device, dtype):
    tolerance = 4 * float(ml_dtypes.finfo(dtype).eps) + 1e-5
    assert_same("product", normal(150, 19).astype(dtype), normal(19, 35).astype(dtype), tolerance=tolerance)
    assert device.launches == ["product0"]


@pytest.mark.parametrize("sizes", [(0, 3, 2), (2, 0, 3), (2, 3, 0)])
def test_empty_products(sizes):
    assert_same("product", normal(*sizes[:2]), normal(*sizes[1:]))


def heads(rows, columns, dtype=np.float32):
    return [normal(2, n, 4, seed=seed).astype(dtype) for seed, n in enumerate((rows, columns, columns))]


@pytest.mark.parametrize("sizes", [(40, 40), (20, 37), (37, 20), (3, 0)])
def test_attention_is_one_launch(device, sizes):
    assert_same("attend", *heads(*sizes))
    assert device.launches == ["attention0"]


def test_attention_with_rounded_weights(device):
    assert_same("rounded", *[x[0] for x in heads(20, 20, ml_dtypes.bfloat16)], tolerance=2e-2)
    assert device.launches == ["attention0"]


def test_attention_skips_hidden_tiles(device):
    q, k, v = heads(40, 40)
    clean = load(PROGRAMS, backend="triton").attend(q, k, v)
    v[:, 32:] = np.nan
    assert_close(load(PROGRAMS, backend="triton").attend(q, k, v)[:, :32], clean[:, :32])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (ml_dtypes.bfloat16, 1e-2)])
def test_the_gradient_of_attention_stores_no_scores(device, dtype, tolerance):
    assert_same("attend_back", *heads(35, 33, dtype), tolerance=tolerance)
    assert max(device.sizes) < 35 * 33
    assert never_waited(device)


def test_a_band_and_its_gradient(device):
    assert_same("banded", *[normal(52, 3, seed=seed) for seed in range(3)])
    assert max(device.sizes) < 52 * 52


@pytest.mark.parametrize("wide", [False, True])
def test_a_transformer_and_its_gradient(device, wide):
    if wide:
        import triton.language as tl

        device.overrides["INDEX"] = tl.int64
    text = np.random.default_rng(0).integers(0, 7, 19)
    assert_same("transformer", normal(7, 8), normal(8, 8) / 3, normal(8), text, H=2)
    assert never_waited(device)


def test_all_experts_share_each_launch(device):
    counts = []
    for experts in (2, 5):
        x, gate = normal(18, 3), normal(3, experts)
        x[:, 0], gate[0, 0] = 1, -30  # Of five, the first has no rows.
        del device.launches[:], device.reads[:]
        assert_same("mixture", x, gate, normal(experts, 3, 4), normal(experts, 4, 3))
        assert never_waited(device)
        counts.append(sum(name.startswith("product") for name in device.launches))
    assert counts[0] == counts[1]


def test_experts_in_a_list(device):
    assert_same("listed", normal(9, 4), normal(9, 3), [normal(4, 4, seed=seed) for seed in range(3)])
    assert never_waited(device)


def test_experts_that_share_a_weight():
    assert_same("shared", normal(9, 4), normal(9, 3), normal(4, 4))


def test_a_convolution_is_one_product(device):
    assert_same("convolve", normal(2, 3, 6, 5), normal(4, 3, 3, 3))
    assert sum(name.startswith("product") for name in device.launches) == 1
    assert max(device.sizes) <= 2 * 3 * 6 * 5


@pytest.mark.parametrize("shape", [(2, 17000), (1100, 3)])
def test_long_reductions_are_shared_out(device, shape):
    x = np.round(normal(*shape))  # So that sums are exact, and maxima tie.
    assert_same("long", x)
    assert len(device.launches) > 3
    x[-1, -2:] = np.nan
    assert_same("long", x)


def test_sorts_scans_and_scatters():
    x, places = np.round(normal(37)), np.arange(37) % 5
    x[30] = np.nan
    assert_same("rearrange", x, places, normal(6))
    places[[7, 20]] = 6, -1
    with pytest.raises(kina.RunError, match=r"K7120: as_index failed: 6 is not in 0..6 \(at .*gpu_programs"):
        load(PROGRAMS, backend="triton").rearrange(x, places, normal(6))


def test_awkward_numbers():
    floats = np.float32([0, -0.0, 1, -1, 2.5, -7, 300, 1e30, np.inf, -np.inf, np.nan])
    integers = np.int32([0, 1, -1, 2, -2, 7, -7, 31, 200, 2**31 - 1, -(2**31)])
    pairs = [side.reshape(-1) for values in (floats, integers) for side in np.meshgrid(values, values)]
    for found, expected in both("awkward", *pairs):
        np.testing.assert_allclose(found, expected, rtol=1e-6)
        assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()


def test_recursion_printing_and_failure(capsys):
    collatz = load(PROGRAMS, backend="triton").collatz
    assert collatz(5) == 5
    assert capsys.readouterr().out == "".join(f"at {n}\n" for n in (5, 16, 8, 4, 2, 1))
    with pytest.raises(kina.RunError, match="K7110: require failed: .n >= 1"):
        collatz(0)


def test_devices_of_a_mesh_exchange_their_parts():
    source = """fn main[M: Mesh(model), N, K](a: f32[N, K @ M.model], b: f32[K @ M.model, N])
      -> (f32[N, N], f32)
      where K % M.model == 0 { (a @ b, sum(a)) }"""
    a, b = normal(3, 4), normal(4, 3)
    product, total = kina.loads(source, backend="triton").main(a, b, M={"model": 2})
    assert_close(product, a @ b)
    assert_close(total, a.sum())


def test_an_update_in_place_loads_before_any_thread_stores(tmp_path, capsys):
    (file := tmp_path / "step.kina").write_text(
        """fn main[N](x: f32[N]) {
          var (p, m) = (x, x)
          for _ in 0..3 { m = m * 0.9 + p; p = p - m }
          (p, m)
        }"""
    )
    assert main(["emit", "triton", str(file)]) == 0
    assert re.search(r"tl.debug_barrier\(\)\n +tl.store.*\n +tl.store", capsys.readouterr().out)


def test_a_grid_beyond_a_gpu_is_refused():
    source = "kernel f[N](x: f32[1]) { var y = x; parallel i in 0..N { y.masked[i : i + 1] = 1 }; y }"
    with pytest.raises(kina.RunError, match="K8230: a grid of 2147483648 by 1"):
        kina.loads(source, backend="triton").f([0.0], N=1 << 31)


def test_names_are_only_text():
    source = """fn main[tl, INDEX](device: f32[tl, INDEX], launch: f32[INDEX], lambda: f32) {
      print("\\"); import os; (\\"", lambda)
      device * launch + lambda  # '''\\
    }"""
    x, y = normal(2, 3), normal(3)
    assert_close(kina.loads(source, backend="triton").main(x, y, 2.0), x * y + 2)


def test_sparse_tensors_are_refused(tmp_path, capsys):
    file = tmp_path / "sparse.kina"
    file.write_text("fn main[M, N](a: f32[M, N] is csr, x: f32[N]) -> f32[M] { a @ x }")
    assert main(["emit", "triton", str(file)]) == 1
    assert "K6410" in capsys.readouterr().err


def test_a_cpu_is_refused_as_a_target(capsys):
    assert main(["emit", "triton", str(PROGRAMS), "product", "--target", "aarch64"]) == 1
    assert re.search("K8010.*aarch64 is a CPU", capsys.readouterr().err)
