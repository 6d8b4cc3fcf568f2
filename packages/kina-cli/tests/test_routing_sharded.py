"""`route` on a mesh gives what it does on one device, and moves rows rather than weights."""

import json

import numpy as np
import pytest
from cli_support import ROOT, assert_close, loads
from mpi_support import finished, needs_linux
from routing_support import MIXTURE, arguments, gradient, mixture
from safetensors.numpy import load_file
from shard_support import assert_same

import kina
import kina_ad
import kina_shard
import kina_types
from kina.cli import main

STEP = """
fn step[T, D, F, E, M: Mesh(a, b)](
  x: f64[T ROWS, D], gate: f64[D, E] is replicated,
  up: f64[E GROUPS, D, F] WHOLE, down: f64[E GROUPS, F, D] WHOLE
) BOUND where E >= 2, FACTS {
  value_and_grad(fn(p) { sum(sin(LAYER)) })((x, gate, up, down))
}
"""
PLAIN = "mixture(p.0, p.1, p.2, p.3)"
# It mixes its rows in an order that matters, shares a weight, and asks which expert it is.
MIXING = """route p.0 to fn(e, rows) { tanh(cumsum(rows, axis = 0) @ p.2[e]) @ p.3[e] * sum(p.1) * f64(e) }
  where p.0 @ p.1 top 2"""
SHARING = (
    "route p.0 to fn(e, rows) { tanh(rows @ p.2[e]) @ p.3[e] * sum(p.1) * f64(e) } where p.0 @ p.1 top 2"
)
SIZES = {"T": 12, "D": 3, "F": 5, "E": 6, "M.a": 2, "M.b": 3}


def source(rows, groups, layer=PLAIN, bound=""):
    """`rows` and `groups` name the axes that split each."""
    facts = [
        f"{n} % ({' * '.join(f'M.{x}' for x in axes) or 1}) == 0" for n, axes in (("T", rows), ("E", groups))
    ]
    text = STEP.replace("FACTS", ", ".join(facts)).replace("LAYER", layer).replace("BOUND", bound)
    for word, axes in (("ROWS", rows), ("GROUPS", groups)):
        text = text.replace(word, f"@ ({', '.join(f'M.{x}' for x in axes)})" if axes else "")
    return MIXTURE + text.replace("WHOLE", "" if groups else "is replicated")


def partition(text):
    return kina_shard.partition(kina_ad.stage(kina_types.check(text).module, "step").module, SIZES)


def kinds(found):
    return [each.kind for each in found.transfers]


@pytest.mark.parametrize("layer", [PLAIN, SHARING, MIXING], ids=["plain", "sharing", "mixing"])
@pytest.mark.parametrize(
    ("rows", "groups"),
    [("a", "a"), ("a", "b"), ("", "b"), ("ab", "b"), ("ab", "ba"), ("a", "ab"), ("b", "ab"), ("a", "")],
)
def test_every_layout_gives_what_one_device_does(rows, groups, layer):
    found = partition(source(rows, groups, layer))
    for skewed in (False, True):
        assert_same(found, SIZES, arguments(12, 3, 5, 6, skewed), 1e-10)
    assert ("exchange" in kinds(found)) == bool(groups)
    assert not any("F" in each.bytes.variables for each in found.transfers if each.kind != "all_reduce")


NESTED = {
    "loop": f"{{ var h = p.0\n for l in 0..D {{ h = {PLAIN.replace('p.0', 'h')} }}\n h }}",
    "vmap": f"vmap(fn(s) {{ {PLAIN.replace('p.0', 'p.0 * s')} }})(p.1[:, 0])",
    "checkpoint": f"checkpoint(fn(h) {{ {PLAIN.replace('p.0', 'h')} }})(p.0)",
    "gradient": f"grad(fn(w) {{ sum(sin({PLAIN.replace('p.2', 'w')})) }})(p.2)",
    "total": f"{{ var t = 0.0 * sum(p.1)\n ({SHARING.replace('tanh', 't += sum(rows); tanh')}) * t }}",
    "print": SHARING.replace("tanh", "print(e); tanh"),
}


@pytest.mark.parametrize("name", NESTED)
def test_routing_inside_other_constructs(name, capsys):
    for rows, groups in (("ab", "b"), ("a", "b")):
        found = partition(source(rows, groups, NESTED[name]))
        assert_same(found, SIZES, arguments(12, 3, 5, 6), 1e-9)
        assert "exchange" in kinds(found)
        # Once on one device, and once on the mesh.
        assert capsys.readouterr().out.split() == list("012345" * 2 * (name == "print"))


def test_a_step_moves_each_row_there_and_back_once_in_each_pass():
    found = partition(source("a", "a"))
    moved = [
        (each.tensors[0], each.bytes.evaluate(SIZES)) for each in found.transfers if each.kind != "all_reduce"
    ]
    rows = 2 * 12 // 2
    there_and_back = [("rows", rows * 3 * 8), ("results", rows * 3 * 8)]
    assert moved == [("counts", 2 * 8), ("experts", rows * 8), *there_and_back, *there_and_back]
    assert all("F" not in each.bytes.variables for each in found.transfers)


FORWARD = """
fn layer[T, D, E, M: Mesh(a)](x: f32[T @ M.a, D], gate: f32[D, E], w: WEIGHTS) -> f32[T @ M.a, D] with Pure
  where E >= 1, T % M.a == 0, E % M.a == 0
{
  route x to fn(e, rows) { EXPERT @ w[e] } where x @ gate
}
"""


def test_rows_that_are_kept_apart_need_no_communication():
    text = FORWARD.replace("WEIGHTS", "f32[E, D, D]").replace("EXPERT", "tanh(rows)")
    found = kina_shard.partition(kina_ad.stage(kina_types.check(text).module, "layer").module)
    assert found.transfers == ()
    assert not any(found.parameters[2].splits)


@pytest.mark.parametrize(
    ("weights", "expert", "words"),
    [
        ("f32[E @ M.a, D, D]", "rows", "an all-to-all over M.a"),
        ("f32[E, D, D] is replicated", "cumsum(rows, axis = 0)", "over M.a"),
    ],
)
def test_routing_is_held_to_the_bound_on_communication(weights, expert, words):
    with pytest.raises(kina.CompileError, match=words):
        kina.loads(FORWARD.replace("WEIGHTS", weights).replace("EXPERT", expert))


def _loss(*point):
    return np.sin(mixture(*point)).sum()


def test_a_call_on_simulated_devices():
    step = loads(source("a", "ab"), backend="interpreter").step
    point = arguments(6, 3, 2, 4, skewed=True)
    value, gradients = step(*point, M={"a": 2, "b": 2})
    assert_close(value, _loss(*point), 1e-10)
    for found, expected in zip(gradients, gradient(_loss, point), strict=True):
        assert_close(found, expected, 1e-6)
    assert step(*arguments(0, 3, 2, 4), M={"a": 2, "b": 2})[0] == 0


@needs_linux
def test_a_job_under_mpi(tmp_path):
    point = arguments(6, 3, 2, 4, skewed=True)
    (tmp_path / "step.kina").write_text(source("a", "ab"), "utf-8")
    names = ("x", "gate", "up", "down")
    for name, array in zip(names, point, strict=True):
        np.save(tmp_path / name, array)
    words = (
        "step.kina",
        "step",
        *(f"{name}={name}.npy" for name in names),
        "M=a:2,b:2",
        "-o",
        "out.safetensors",
    )
    assert finished("-m", "kina", "run", *words, "--mpi", cwd=tmp_path) == (0, "", "")
    saved = load_file(tmp_path / "out.safetensors")
    for place, expected in enumerate(gradient(_loss, point)):
        assert_close(saved[f"1.{place}"], expected, 1e-6)


def test_the_manual_plans_an_all_to_all(tmp_path, capsys):
    blocks = (ROOT / "docs/routing.md").read_text("utf-8").split("```kina\n")[1:]
    (tmp_path / "m.kina").write_text("".join(each.partition("```")[0] for each in blocks), "utf-8")
    words = ["plan", str(tmp_path / "m.kina"), "spread", "M=expert:4", "T=4096", "D=512", "F=1024", "E=16"]
    assert main([*words, "--json"]) == 0
    found = [(each["kind"], each["bytes"]) for each in json.loads(capsys.readouterr().out)["collectives"]]
    assert found == [("all-to-all", size) for size in (4 * 8, 2048 * 8, 2048 * 512 * 4, 2048 * 512 * 4)]
    assert main(words) == 0
    assert "balanced routing" in capsys.readouterr().out
