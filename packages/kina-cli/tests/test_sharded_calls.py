"""Sharded functions on simulated devices, from Python and from the command line."""

import json
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from cli_support import ROOT, assert_close, both_backends, load, normal

import kina
import kina_runtime
import kina_shard
from kina.cli import main

SOURCE = Path(__file__).with_name("sharded.kina")
GRID = {"data": 2, "model": 2}
MLP = normal(8, 5), normal(5, 12), normal(12, 5), normal(5)

with_devices = pytest.mark.parametrize(
    "backend", ["jit", "interpreter", pytest.param("mlir", marks=pytest.mark.toolchain)]
)


def mlp(x, up, down, bias):
    return np.maximum(x @ up, 0) @ down + bias


@pytest.fixture
def command(capsys):
    def run(*words):
        try:
            status = main(list(map(str, words)))
        except SystemExit as exit_:
            status = exit_.code
        return status, *capsys.readouterr()

    return run


@both_backends
@pytest.mark.parametrize("sizes", [(2, 2), (1, 1), (8, 1), (2, 3)])
def test_whole_arrays_go_in_and_come_out(backend, sizes):
    mesh = {"model": sizes[1], "data": sizes[0]}
    assert_close(load(SOURCE, backend=backend).mlp(*MLP, M=mesh), mlp(*MLP))


@with_devices
def test_every_collective_runs_and_leaks_nothing(backend):
    x, w = normal(4, 6), normal(6, 6) / 3
    y = x
    for _ in x:
        y = np.tanh(y @ w) - y.mean()
    function = load(SOURCE, backend=backend).mixed
    for found, expected in zip(
        function(x, w, M={"a": 2, "b": 3}), (y, x, x.max(), (x > 2).any()), strict=True
    ):
        assert_close(found, expected)
    before = kina_runtime.memory().live
    function(x, w, M={"a": 2, "b": 3})
    assert kina_runtime.memory().live <= before


@both_backends
def test_a_partial_result_is_summed(backend):
    h, w = normal(3, 8), normal(8, 2)
    assert_close(load(SOURCE, backend=backend).pending(h, w, M={"model": 4}), h @ w)


@both_backends
@pytest.mark.parametrize("shape", [(4, 6), (0, 2), (2, 0)])
def test_a_tensor_crosses_the_mesh_unchanged(backend, shape):
    x = normal(*shape).astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(load(SOURCE, backend=backend).swap(x, M={"data": 2}), x, strict=True)


def test_random_numbers_do_not_depend_on_the_mesh():
    noise = load(SOURCE).noise
    assert noise(N=8, seed=3, M={"data": 4}).tolist() == noise(N=8, seed=3, M={"data": 1}).tolist()
    assert noise(N=8, M={"data": 2}).tolist() != noise(N=8, M={"data": 2}).tolist()


@both_backends
def test_a_print_appears_once_and_one_device_can_fail_the_call(backend, capsys):
    checked = load(SOURCE, backend=backend).checked
    with pytest.raises(kina.RunError, match="K7120.*9 is not in 0..4"):
        checked([1, 2, 3, 4], [0, 1, 2, 9], M={"data": 4})
    capsys.readouterr()
    assert checked([1, 2, 3, 4], [0, 1, 3, 3], M={"data": 4}) == 11
    assert capsys.readouterr().out.count("size") == 1


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "mesh `M` of mlp is missing; pass M={'data': 2, 'model': 2}"),
        ({"M": 4}, "must give a size to each axis, and is 4"),
        ({"M": {"data": 2}}, "needs a size for its axis `model`"),
        ({"M": GRID | {"pipe": 2}}, "has no axis `pipe`; its axes are data, model"),
        ({"M": GRID | {"data": 0}}, "axis `data` .* got 0"),
        ({"M": GRID | {"model": -2}}, "axis `model` .* got -2"),
        ({"M": GRID | {"model": 2.0}}, "axis `model` .* got 2.0"),
        ({"M": GRID | {"data": 3}}, "B % M.data == 0.*M.data = 3.*B = 8"),
        ({"M": {"data": 64, "model": 64}}, "4096 devices"),
        ({"M": GRID, "bias": normal(4)}, r"argument `bias` of mlp: expected f32\[D\], got f32\[4\]"),
    ],
)
def test_a_bad_call_is_refused_in_the_terms_of_the_whole(keywords, message):
    with pytest.raises(kina.ArgumentError, match=message):
        load(SOURCE).mlp(*MLP[:3], **{"bias": MLP[3], **keywords})


def test_run_takes_a_mesh(command):
    assert command("run", SOURCE, "swap", "x=[[1,2],[3,4]]", "M=data:2") == (
        0,
        "[[1., 2.],\n [3., 4.]]\n",
        "",
    )
    for mesh, message in (("2", "is not a mesh"), ("data:1,data:1", "twice"), ("data:-1", "got -1")):
        status, _, errors = command("run", SOURCE, "swap", "x=[[1]]", f"M={mesh}")
        assert status == 1 and errors.startswith("error[K7010]") and message in errors


def test_plan_gives_each_collective_its_line_axes_and_bytes(command):
    line = SOURCE.read_text().splitlines().index("  relu(x @ up) @ down + bias") + 1
    plan = json.loads(
        command("plan", SOURCE, "mlp", "B=64", "D=32", "F=128", "M=data:2,model:4", "--json")[1]
    )
    [only] = plan["collectives"]
    assert [only[key] for key in ("kind", "axes", "bytes", "line")] == [
        "all-reduce",
        ["model"],
        32 * 32 * 4,
        line,
    ]
    assert plan["peak_bytes"] >= 4 * 4 * 32 * 32
    assert re.search(
        rf"sharded.kina:{line} +all-reduce +model +.*B // M.data", command("plan", SOURCE, "mlp")[1]
    )
    assert command("plan", SOURCE, "mlp", "M=data:2,model:1")[1].startswith("no collectives")
    assert command("plan", SOURCE, "pending")[1].startswith("no collectives")
    [only] = json.loads(command("plan", SOURCE, "swap", "R=8", "C=8", "M=data:4", "--json")[1])["collectives"]
    assert (only["kind"], only["bytes"]) == ("all-to-all", 2 * 8 * 4)


@pytest.mark.parametrize(("count", "result"), [(0, "()"), (2, "(f32 is replicated, f32 is replicated)")])
def test_plan_takes_core_with_any_number_of_results(command, tmp_path, count, result):
    (tmp_path / "a.kir").write_text(
        "(kir 1) (fn f (generics M.a) (mesh M a) (where (>= M.a 1)) (parameters (x (f32)))"
        f" (results {'(f32) ' * count}) (yield {'x ' * count}))"
    )
    plan = json.loads(command("plan", tmp_path / "a.kir", "--json")[1])
    assert (plan["version"], plan["result"]) == (1, result)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("plain", "has no mesh"),
        ("mlp B=3 M=data:2,model:1", "needs `B % M.data == 0`, but B = 3, M.data = 2"),
        ("mlp M=data:2", "needs a size for its axis `model`"),
        ("mlp Q=1", "no generic `Q`"),
        ("mlp --auto B=2", "needs every size"),
        ("mlp --memory 1GB", "--auto"),
        ("mlp --auto --memory lots", "not an amount of memory"),
    ],
)
def test_plan_refuses_what_makes_no_sense(command, words, message):
    status, _, errors = command("plan", SOURCE, *words.split())
    assert status == 2 and message in errors


def test_the_annotations_of_auto_can_be_pasted(command, tmp_path):
    words = "stack", "B=4096", "D=256", "F=1024", "L=4", "M=data:8", "--json"
    free = json.loads(command("plan", SOURCE, *words, "--auto")[1])
    limit = free["peak_bytes"] * 3 // 4
    found = json.loads(command("plan", SOURCE, *words, "--auto", "--memory", limit)[1])
    assert free["total_bytes"] == 0 < found["total_bytes"] and found["peak_bytes"] <= limit
    text = SOURCE.read_text().replace("p: List[Layer[D, F], L]", f"p: {found['parameters']['p']}")
    (tmp_path / "pasted.kina").write_text(
        text.replace(
            "where B % M.data == 0\n{", f"where {', '.join(['B % M.data == 0', *found['where']])}\n{{"
        )
    )
    pasted = json.loads(command("plan", tmp_path / "pasted.kina", *words)[1])
    assert [pasted[key] for key in ("parameters", "total_bytes", "peak_bytes")] == [
        found[key] for key in ("parameters", "total_bytes", "peak_bytes")
    ]
    status, _, errors = command("plan", SOURCE, *words, "--auto", "--memory", "1KiB")
    assert status == 1 and errors.startswith("error[K4")


def test_plan_spells_types_as_the_file_does(command):
    words = "two_axes", "--json"
    plan = json.loads(command("plan", ROOT / "examples/parallel.kina", *words)[1])
    assert plan["parameters"]["p"].startswith("Model[V, S, D, H, E, F, L] is ")
    plan = json.loads(command("plan", SOURCE, "total", "A=2", "A.0=3", "A.1=5", "M=data:2", "--json")[1])
    assert (plan["total_bytes"], plan["parameters"]) == (60, {"x": "f32[N @ M.data, A.0, A.1]"})


def test_emit_shows_the_program_of_one_device(command):
    assert "all_reduce" in command("emit", "core", SOURCE, "mlp")[1]
    assert "collective" in command("emit", "tile", SOURCE, "mlp", "M=data:2,model:2")[1]


@pytest.mark.toolchain
def test_a_library_has_the_meaning_on_one_device(command, tmp_path):
    assert command("build", SOURCE, "mlp", "-O0", "-o", tmp_path / "mlp.so")[0] == 0
    assert_close(kina_runtime.load(tmp_path / "mlp.so").mlp(*MLP), mlp(*MLP))


def test_a_size_that_creeps_up_is_seldom_planned_for(monkeypatch):
    plans, partition = [], kina_shard.partition
    monkeypatch.setattr(kina_shard, "partition", lambda *given: plans.append(given) or partition(*given))
    f = kina.loads("fn f[M: Mesh(a), N](x: f32[N]) { sum(x) }", backend="interpreter").f
    assert [f(np.ones(n, "f"), M={"a": 1}) for n in range(128, 160)] == list(range(128, 160))
    assert [sizes["N"] for _, sizes in plans] == [128, 160]


def test_other_sizes_may_have_another_plan_and_its_own_code(tmp_path, monkeypatch):
    monkeypatch.setenv("KINA_CACHE_DIR", str(tmp_path))
    source = """
    fn f[M: Mesh(a), B, D](x: f32[B @ M.a, D], w: f32[D @ M.a, D]) -> f32[B @ M.a, D]
      where B % M.a == 0, D % M.a == 0 { x @ w }
    """
    for _ in range(2):
        f = kina.loads(source).f
        for rows, columns in ((2, 512), (512, 2), (1024, 2)):
            x, w = normal(rows, columns), normal(columns, columns)
            assert_close(f(x, w, M={"a": 2}), x @ w, 1e-3)
        assert len(list(tmp_path.rglob("*.kobj"))) == 2
