"""Jobs of real processes: what they read, hold and save, and how they end."""

import os
import signal
import textwrap

import numpy as np
import pytest
from mpi_support import ends, finished, local_sockets, members, needs_linux, segments, sockets, started
from safetensors.numpy import load_file

import kina_runtime

pytestmark = needs_linux

PRELUDE = """
import os, re, sys, time, tracemalloc
import numpy as np
from kina_runtime import *
from kina_runtime.devices import mpi
from kina_runtime.devices.mesh import Layout, Mesh
PAIR, ROWS, COLUMNS = Mesh(("a",), (2,)), Layout((("a",), ())), Layout(((), ("a",)))
def say(*words): print(" ".join(map(str, words)) + "\\n", end="", flush=True)
def figure(file, name): return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/" + file).read())[1])
def launch(work, count=2):
    try:
        mpi.launch(count, work)
    except (RunError, DataError) as error:
        sys.exit(str(error))
"""


def script(text):
    return "-c", PRELUDE + textwrap.dedent(text)


@pytest.mark.parametrize("suffix", [".safetensors", ".npy"])
def test_a_rank_reads_only_its_slice(suffix, tmp_path):
    whole = np.arange(1 << 22, dtype=np.int32).reshape(2048, 2048)
    kina_runtime.write(tmp_path / f"w{suffix}", whole)
    text = f"""
        w = read("w{suffix}", mapped=True)
        w = w["result"] if isinstance(w, dict) else w
        def touched():
            mapped = re.search(r"/w{suffix}\\n(?:.*\\n)*?Rss:\\s+(\\d+)", open("/proc/self/smaps").read())
            return np.array([figure("io", "rchar"), 1024 * int(mapped[1])]).sum()
        def work(world):
            for name, layout in (("columns", COLUMNS), ("columns", COLUMNS), ("rows", ROWS)):
                before = touched()
                [part] = world.run(PAIR, lambda rank, parts: parts, [(w, layout)], [layout])
                say(world.rank, name, part.local.sum(dtype=np.int64), (touched() - before) / w.nbytes)
        launch(work)
    """
    status, out, errors = finished(*script(text), cwd=tmp_path)
    assert (status, errors) == (0, "")
    for rank in (0, 1):
        rows = [line.split()[1:] for line in out.splitlines() if line.startswith(str(rank))]
        for (name, total, share), expected in zip(rows, (0.5, 0, 0.5), strict=True):
            assert int(total) == np.split(whole, 2, int(name == "columns"))[rank].sum(dtype=np.int64)
            # The system maps up to 2 MiB around a page that is touched.
            assert expected <= float(share) < expected + (0.15 if name == "rows" else 0.05)


def test_saving_gives_one_file_and_no_rank_holds_it_all(tmp_path):
    text = """
        def work(world):
            sys.modules[type(world).__module__]._SAVED_AT_ONCE = 100_000
            mesh, w = Mesh(("a", "b"), (2, 2)), np.arange(1 << 20, dtype=np.float32).reshape(1024, 1024)
            layouts = [ROWS, Layout((("b",), ("a",))), Layout(((), ("b", "a"))), Layout(((), ()))]
            parts = world.run(mesh, lambda rank, parts: parts, [(w, each) for each in layouts], layouts)
            [empty] = world.run(mesh, lambda rank, parts: parts, [(w[:0].astype("f8"), COLUMNS)], [COLUMNS])
            tracemalloc.start()
            write("all.safetensors", {"w": parts, "empty": empty})
            assert tracemalloc.get_traced_memory()[1] < w.nbytes / 4
            write("all.npz", parts)
            write("one.npy", parts[1])
            for part in parts[:3]:
                assert (part.whole() == w).all() and (part.local == w[part.region]).all()
        launch(work, 4)
    """
    assert finished(*script(text), cwd=tmp_path) == (0, "", "")
    saved = load_file(tmp_path / "all.safetensors")
    assert saved.pop("empty").shape == (0, 1024)
    tensors = [*saved.values(), *np.load(tmp_path / "all.npz").values(), np.load(tmp_path / "one.npy")]
    assert len(tensors) == 9
    for tensor in tensors:
        np.testing.assert_array_equal(
            tensor, np.arange(1 << 20, dtype=np.float32).reshape(1024, 1024), strict=True
        )


# Both ranks stop half-way through saving over a checkpoint.
STUCK_SAVING = """
    def work(world):
        [part] = world.run(PAIR, lambda rank, parts: parts, [(np.ones((4, 1 << 16)), ROWS)], [ROWS])
        stream = world._stream
        def stuck(shard):
            yield from stream(shard)
            say(world.rank, os.getpid())
            time.sleep(600)
        world._stream = stuck
        write("model.safetensors", [part, part])
    try:
        launch(work)
    except KeyboardInterrupt:
        sys.exit("interrupted")
"""


@pytest.mark.parametrize(
    ("victim", "number", "message"),
    [
        ("0", signal.SIGKILL, "K7350: rank 0 was killed by signal 9 (Killed), so the job was stopped\n"),
        ("1", signal.SIGKILL, "K7350: rank 1 was killed by signal 9 (Killed), so the job was stopped\n"),
        ("group", signal.SIGINT, "interrupted\n"),
        ("launcher", signal.SIGTERM, "interrupted\n"),
        ("launcher", signal.SIGKILL, ""),
    ],
)
def test_a_job_opens_no_port_and_a_death_leaves_nothing(victim, number, message, tmp_path):
    kina_runtime.write(tmp_path / "model.safetensors", np.arange(3))
    before = (tmp_path / "model.safetensors").read_bytes()
    heed = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    with started(*script(heed + textwrap.dedent(STUCK_SAVING)), cwd=tmp_path) as job:
        ranks = dict(job.stdout.readline().split() for _ in range(2))
        assert len(members(job)) == 3
        assert sockets(job) == local_sockets(job) != set()
        used = segments(job)
        os.kill({"group": -job.pid, "launcher": job.pid}.get(victim) or int(ranks[victim]), number)
        assert ends(job)
        assert job.wait() != 0
        assert job.stderr.read() == message
    assert used and not any(path.exists() for path in used)
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]
    assert (tmp_path / "model.safetensors").read_bytes() == before


def test_the_ranks_share_the_cores():
    text = """
        os.environ.pop("KINA_NUM_THREADS", None)
        say("all", thread_count())
        launch(lambda world: say(world.rank, thread_count()))
    """
    threads = {name: int(count) for name, count in map(str.split, finished(*script(text))[1].splitlines())}
    assert threads["0"] + threads["1"] == max(threads["all"], 2)
    assert 0 <= threads["0"] - threads["1"] <= 1


def test_under_mpiexec_an_error_on_one_rank_is_raised_on_all_and_the_job_goes_on():
    text = """
        world = mpi.join()
        sys.modules[type(world).__module__]._PATIENCE_SECONDS = 100
        def program(rank, parts):
            if rank and not parts:
                raise RunError("K7110", "only here")
            return [np.array([rank + 1.0])]
        summed = [Layout(((),), ("a",))]
        try:
            world.run(PAIR, program, [], summed)
        except RunError as error:
            say(error)
        [part] = world.run(PAIR, program, [(np.ones((2, 2)), ROWS)], [Layout((("a",),))])
        try:
            write("/proc/no/such.safetensors", part)
        except DataError as error:
            say(error.code)
        say(world.run(PAIR, program, [(np.ones((2, 2)), ROWS)], summed)[0])
    """
    status, out, errors = finished(*script(text), ranks=2)
    assert (status, errors) == (0, "")
    assert sorted(out.splitlines()) == sorted(["K7110: only here", "K7020", "[3.]"] * 2)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("time.sleep(600)", "world.run(PAIR, fail, [], [])", "error[K7110]: only here"),
        ("time.sleep(600)", "1 / 0", "ZeroDivisionError"),
        ("world.run(PAIR, lambda *_: [], [], [])", "sys.exit()", "K7350: rank 1 has ended"),
    ],
)
def test_under_mpiexec_no_rank_waits_for_one_that_has_gone(first, second, message):
    text = f"""
        world = mpi.join()
        def fail(rank, parts):
            say("ready")
            time.sleep(600 * (rank == 0))
            raise RunError("K7110", "only here")
        if {"fail" in second}:
            {second}
        say("ready")
        {second} if world.rank else {first}
    """
    with started(*script(text), ranks=2) as job:
        assert job.stdout.readline().startswith("ready")
        assert ends(job)
        assert job.wait() != 0
        assert job.stderr.read().count(message) == 1


def test_a_missing_library_is_explained():
    status, _, errors = finished(*script("sys.modules['mpi4py'] = None; launch(print)"))
    assert status == 1
    assert errors.startswith("K7340: MPI is not installed") and "pip install mpi4py mpich" in errors
