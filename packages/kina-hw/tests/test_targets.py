import re
from dataclasses import replace

import pytest
from hw_support import HOST, lowered

import kina_hw
from kina_hw import jit, targets
from kina_hw.tile import ir
from kina_hw.tile.verify import MalformedError, verify

LAYER = "fn f[M, K, N](a: f32[M, K], b: f16[N, K]) { tanh(a @ transpose(f32(b))) }"


@pytest.mark.parametrize(
    ("name", "wanted", "forbidden"),
    [
        ("x86-64-v4", r"vfmadd231ps\s.*%zmm", "call.*fma"),
        ("x86-64-v3", r"vfmadd231ps\s.*%ymm", r"%zmm|%k[0-7]"),
        ("aarch64", r"fmla\s+v\d+\.4s", r"bl\s+fma"),
    ],
)
def test_each_target_gets_its_own_instructions(name, wanted, forbidden):
    text = jit.assembly(lowered(LAYER, kina_hw.target_named(name)))
    assert len(re.findall(wanted, text)) > 48
    assert not re.search(forbidden, text)


def test_unknown_and_foreign_targets(monkeypatch):
    with pytest.raises(kina_hw.TargetError, match="no target `z80`; the targets are x86-64-v4"):
        kina_hw.target_named("z80")
    foreign = next(target for target in targets.TARGETS if target.architecture != HOST.architecture)
    monkeypatch.setenv("KINA_TARGET", foreign.name)
    with pytest.raises(kina_hw.TargetError, match=f"this CPU lacks {foreign.architecture}"):
        kina_hw.host_target()


def test_the_widest_vectors_that_the_cpu_has_are_chosen(monkeypatch):
    monkeypatch.delenv("KINA_TARGET", raising=False)
    monkeypatch.setattr(targets, "host_architecture", lambda: "x86_64")
    for name in ("x86-64-v4", "x86-64-v3"):
        monkeypatch.setattr(targets, "_host_features", lambda name=name: kina_hw.target_named(name).features)
        assert kina_hw.host_target().name == name
    monkeypatch.setattr(targets, "_host_features", lambda: {"avx"})
    with pytest.raises(kina_hw.TargetError, match="interpreter"):
        kina_hw.host_target()


def test_a_recurring_kernel_is_generated_once():
    program = lowered("fn f[N](a: f32[N, N], b: f32[N, N], c: f32[N, N]) { a @ b @ c @ a }")
    assert program.kernel_count == 3
    assert str(program).count("\nkernel contraction") == 1


@pytest.mark.parametrize("fault", ["is not in scope", "does not fit"])
def test_the_verifier_finds_a_planted_fault(fault):
    program = lowered("fn f(x: f32) { x + 1.0 }")
    (entry,) = program.functions
    first, *rest = entry.body.instructions
    planted = [] if "scope" in fault else [replace(first, op=ir.Compute("add"))]
    body = replace(entry.body, instructions=(*planted, *rest))
    with pytest.raises(MalformedError, match=fault):
        verify(replace(program, functions=(replace(entry, body=body),)))
