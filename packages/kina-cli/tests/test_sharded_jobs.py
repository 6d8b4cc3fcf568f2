"""Sharded functions on real processes, started by Kina or by mpiexec, and the examples."""

import importlib
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from cli_support import ROOT, assert_close, load, normal
from mpi_support import ends, finished, members, needs_linux, started
from safetensors.numpy import load_file
from test_programs import gpt2_weights

import kina
from kina.commands.values import flatten

pytestmark = needs_linux

SOURCE = Path(__file__).with_name("sharded.kina")
EXAMPLES = ROOT / "examples"
MESHES = {
    "data_parallel": [{"data": 2}, {"data": 4}],
    "tensor_parallel": [{"model": 2}, {"model": 4}],
    "fully_sharded": [{"data": 2}, {"data": 4}],
    "two_axes": [{"data": 1, "model": 2}, {"data": 2, "model": 2}],
}


def run(*words, **options):
    return finished("-m", "kina", "run", SOURCE, *words, "--mpi", **options)


@pytest.mark.parametrize("ranks", [None, 4])
def test_a_job_reads_files_and_saves_one(ranks, tmp_path):
    x, w = normal(4, 6), normal(6, 6) / 3
    kina.write(tmp_path / "x.npy", x)
    kina.write(tmp_path / "w.safetensors", w)
    words = "mixed", "x=x.npy", "w=w.safetensors", "M=a:2,b:2", "-o", "out.safetensors"
    assert run(*words, ranks=ranks, cwd=tmp_path) == (0, "", "")
    saved = load_file(tmp_path / "out.safetensors")
    for key, tensor in flatten(load(SOURCE).mixed(x, w, M={"a": 2, "b": 2})):
        np.testing.assert_array_equal(saved[key], tensor, strict=True)


def test_a_result_is_printed_once():
    assert run("swap", "x=[[1,2],[3,4]]", "M=data:2") == (0, "[[1., 2.],\n [3., 4.]]\n", "")


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_failure_on_one_rank_gives_one_message_and_keeps_the_checkpoint(ranks, tmp_path):
    kina.write(tmp_path / "out.safetensors", np.arange(3))
    words = "checked", "table=[1,2,3,4]", "places=[0,9]", "M=data:2", "-o", "out.safetensors"
    status, _, errors = run(*words, ranks=ranks, cwd=tmp_path)
    assert status != 0
    assert errors.startswith("error[K7120]: as_index failed: 9 is not") and errors.count("error[") == 1
    assert [load_file(path)["result"].tolist() for path in tmp_path.iterdir()] == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("ranks", "message"),
    [(2, "the mesh data:3 has 3 devices, and the job has 2 ranks"), (None, "N % M.data == 0")],
)
def test_a_mesh_that_does_not_fit_is_refused_before_any_work(ranks, message):
    status, out, errors = run("checked", "table=[1,2,3,4]", "places=[0,1]", "M=data:3", ranks=ranks)
    assert (status != 0, out, errors.count("error[K7010]")) == (True, "", 1)
    assert message in errors


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_killed_rank_ends_the_job_with_one_message(ranks):
    with started("-m", "kina", "run", SOURCE, "forever", "x=[1,2]", "M=data:2", "--mpi", ranks=ranks) as job:
        assert job.stdout.readline() == "running\n"
        os.kill(next(process for process in members(job) if process != job.pid), signal.SIGKILL)
        assert ends(job)
        assert job.wait() != 0
        assert job.stderr.read().count("error[K7350]: rank ") == 1


def test_a_script_passes_shards_on_without_gathering_them():
    script = f"""if True:
        import kina, numpy as np
        from mpi4py import MPI
        m, mesh, rank = kina.load({str(SOURCE)!r}, mpi=True), dict(data=2), MPI.COMM_WORLD.rank
        x = np.arange(16, dtype="f").reshape(4, 4)
        columns = m.swap(x, M=mesh)
        assert isinstance(columns, kina.Shard) and (columns.local == x[:, 2 * rank :][:, :2]).all()
        assert (m.swap(columns, M=mesh).whole() == x).all()
        layer = dict(up=np.eye(4, dtype="f"), down=np.eye(4, dtype="f"))
        rows = m.stack([layer], x, M=mesh)
        gather, kina.Shard.whole = kina.Shard.whole, None
        assert (gather(m.stack([layer], rows, M=mesh)) == 4 * x).all()
        edited = kina.loads("fn f[M: Mesh(data)](x: f32) {{ x + %d }}" % rank, mpi=True)
        for bad, message in [
            (lambda: edited.f(1.0, M=mesh), "different plans"),
            (lambda: m.swap(x[: 2 + 2 * rank], M=mesh), "rank 1 has R = 4, and rank 0 has 2"),
            (lambda: m.swap(x[: 2 + rank], M=mesh), "R % M.data == 0"),
            (lambda: m.plain(rows), "each rank holds only a part"),
        ]:
            try:
                bad()
            except kina.ArgumentError as error:
                assert message in error.message, error
                print(".", end="", flush=True)
    """
    assert finished("-c", script, ranks=2) == (0, "." * 8, "")


@pytest.fixture(scope="module")
def training():
    """The arguments of a tiny run of the example, and what one device makes of them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        example = importlib.import_module("parallel")
    arguments = example.new_model(context=3, width=8, heads=4, layers=2), example.new_batches(3, 4, 3), 0.01
    return arguments, load(EXAMPLES / "transformer.kina", backend="interpreter").train(*arguments)


def assert_same(found, expected):
    found = dict(flatten(found))
    assert found.keys() == dict(flatten(expected)).keys()
    for key, tensor in flatten(expected):
        assert_close(found[key], tensor, 1e-4)


@pytest.mark.parametrize("strategy", MESHES)
def test_each_strategy_trains_as_one_device_does(strategy, training):
    arguments, expected = training
    backend = "jit" if strategy == "two_axes" else "interpreter"
    train = getattr(load(EXAMPLES / "parallel.kina", backend=backend), strategy)
    assert_same(train(*arguments, M=MESHES[strategy][1]), expected)


@pytest.mark.parametrize("ranks", [2, 4])
def test_each_strategy_does_so_on_ranks(ranks, training, tmp_path):
    (weights, batches, rate), expected = training
    kina.write(tmp_path / "p.safetensors", weights)
    meshes = {strategy: each[ranks // 4] for strategy, each in MESHES.items()}
    # The ranks fork from a process that has checked and planned, and that shares the compiled code with them.
    script = f"""if True:
        import functools, kina
        from kina_runtime.devices import mpi
        load = functools.cache(kina.load)
        for strategy, mesh in {meshes}.items():
            backend = "jit" if (strategy, {ranks}) == ("two_axes", 4) else "interpreter"
            train = getattr(load({str(EXAMPLES / "parallel.kina")!r}, backend=backend), strategy)
            arguments = dict(p=kina.read("p.safetensors"), batches={batches.tolist()}, rate={rate}, M=mesh)
            train.prepare(**arguments)
            def work(world):
                kina.write(strategy + ".safetensors", train.on(world)(**arguments))
            mpi.launch({ranks}, work)
    """
    assert finished("-c", script, cwd=tmp_path) == (0, "", "")
    for strategy in MESHES:
        assert_same(load_file(tmp_path / f"{strategy}.safetensors"), expected)


def test_the_example_learns_to_count_under_mpiexec(tmp_path):
    small = "--steps 41 --batch 8 --context 4 --width 32 --layers 1 --save p.safetensors"
    words = EXAMPLES / "parallel.py", "fully_sharded", "data:2", "--mpi", *small.split()
    status, out, errors = finished(*words, ranks=2, cwd=tmp_path, env={"PYTHONSAFEPATH": ""})
    assert (status, errors) == (0, "")
    first, _, last = (float(line.split()[-1]) for line in out.splitlines())
    assert last < 0.9 * first
    assert load_file(tmp_path / "p.safetensors")["layers.0.up"].shape == (32, 128)


def test_gpt2_with_split_blocks_gives_the_same_logits():
    weights, tokens = gpt2_weights(8, 2), [3, 1, 4, 1]
    expected = load(EXAMPLES / "gpt2.kina", backend="interpreter").forward(weights, tokens, H=2)
    split = load(EXAMPLES / "gpt2_sharded.kina", backend="interpreter")
    assert_close(split.logits(weights, tokens, H=2, M={"model": 2}), expected, 1e-4)
