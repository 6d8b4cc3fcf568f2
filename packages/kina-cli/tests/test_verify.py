"""`kina verify`: what it reports of sound compilations, and of those with a planted fault."""

import json
from dataclasses import replace

import pytest

import kina_hw
from kina.cli import main
from kina.verification import comparison
from kina_hw.codegen import scope
from kina_hw.tile.term import Term

SOURCE = """
import std.sparse { csr, lower }
fn scale[*A, N, T: Float](x: T[*A, N], w: T[N]) -> T[*A, N] where N % 3 == 0 { x * w + w }
fn look[V, D, S](a: f32[V, D], t: Index[V][S]) -> f32[S, D] { a[t] }
fn wary[N](x: f32[N]) -> f32[N] { require N > 2; x + 1 }
fn endless(x: f32) -> f32 { var y = x; while y == y { y = y * 0.5 }; y }
fn spmv[M, N](a: f32[M, N] is csr, x: f32[N]) -> f32[M] { a @ x }
fn masked[N](a: f32[N, N] is lower) -> f32[N, N] { a * 2 }
fn total[B, M: Mesh(data)](x: f32[B @ M.data]) -> f32 is replicated where B % M.data == 0 { sum(x) }
"""


@pytest.fixture
def verify(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("KINA_LEAN", str(tmp_path / "kina-lean"))
    monkeypatch.setattr(comparison, "_MOST_TRIALS", 12)
    (file := tmp_path / "model.kina").write_text(SOURCE)

    def run(*words, status=0):
        assert main(["verify", str(file), *words, "--json"]) == status
        report = json.loads(capsys.readouterr().out)
        assert (report["version"], report["failed"]) == (1, bool(status))
        return {item["name"]: item for item in report["items"][::-1]} | {"choices": report["choices"]}

    run.file = str(file)
    return run


def test_it_chooses_what_is_left_out_and_says_so(verify, capsys):
    assert main(["verify", verify.file, "scale", "T=f64"]) == 0
    first, *lines = capsys.readouterr().out.splitlines()
    assert first.endswith("with A=1 T=f64")
    rows = [line.split()[:2] for line in lines]
    for name in ("typed", "stage", "fuse", "merge", "plan-memory", "tile", "bounds"):
        assert ["PROVED", name] in rows
    assert ["TESTED", "values"] in rows
    assert lines[-1].split()[:4] == ["NOT", "COVERED", "Lean:", "core"]


@pytest.mark.parametrize(
    ("name", "step"), [("look", "stage"), ("spmv", "sparse"), ("masked", "structure"), ("total", "shard")]
)
def test_arguments_meet_their_types(verify, name, step):
    items = verify(name)
    assert (items[step]["status"], items["values"]["status"]) == ("proved", "tested")
    assert items["values"]["counts"]["agreed"] >= 8


def test_failing_on_both_sides_agrees(verify):
    counts = verify("wary")["values"]["counts"]
    assert counts["both failed"] >= 3
    assert counts["agreed"] >= 3


def test_a_run_that_never_ends_is_abandoned(verify, monkeypatch):
    monkeypatch.setattr(comparison, "_PATIENCE_SECONDS", 0.5)
    assert verify("endless")["values"]["status"] == "not covered"


def test_code_for_another_machine_is_proved_but_not_run(verify):
    other = "aarch64" if kina_hw.host_target().name != "aarch64" else "x86-64-v3"
    items = verify("look", "--target", other)
    assert (items["bounds"]["status"], items["values"]["status"]) == ("proved", "not covered")


def test_an_off_by_one_in_a_tail_fails_with_its_place_and_sizes(verify, monkeypatch):
    masked = scope.Scope._masked
    monkeypatch.setattr(
        scope.Scope,
        "_masked",
        lambda self, loop, span, *rest: masked(self, loop, (span[0], span[1] + 1), *rest),
    )
    item = verify("look", status=1)["bounds"]
    assert item["status"] == "failed"
    assert ":4:" in item["place"]
    assert item["counterexample"].keys() == {"V", "D", "S"}


def test_wrong_arithmetic_fails(verify, monkeypatch):
    apply = Term.apply

    def wrong(self, primitive, *others, **options):
        return apply(
            self, "sub" if primitive == "add" and self.scalar.is_float else primitive, *others, **options
        )

    monkeypatch.setattr(Term, "apply", wrong)
    items = verify("scale", status=1)
    assert (items["bounds"]["status"], items["values"]["status"]) == ("proved", "failed")
    assert items["values"]["counterexample"]["N"] % 3 == 0


def test_a_faulty_pass_is_named(verify, monkeypatch):
    passes = [replace(x, run=lambda plan, _: plan) if x.name == "plan-memory" else x for x in kina_hw.PASSES]
    monkeypatch.setattr(kina_hw.pipeline, "PASSES", tuple(passes))
    assert verify("look", status=1)["plan-memory"]["status"] == "failed"


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ('{"verdict": "accepted"}', "tested"),
        ('{"verdict": "rejected", "why": "T-Map"}', "failed"),
        ("?", "not covered"),
    ],
)
def test_leans_answer_is_reported(verify, tmp_path, answer, status):
    tool = tmp_path / "kina-lean"
    tool.write_text(f"#!/bin/sh\ncat > /dev/null\necho '{answer}'\n")
    tool.chmod(0o755)
    assert verify("wary", status=int(status == "failed"))["Lean: core"]["status"] == status
