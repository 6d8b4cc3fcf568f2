"""No declaration of the project rests on `sorry`, `native_decide` or an axiom of our own."""

import os
import subprocess
import tarfile

import pytest
from lean_support import PROJECT, build, tool

CHEATS = """
axiom wish : 1 = 2
private theorem granted : 2 = 1 := wish.symm
theorem indirect : 2 = 1 := granted
theorem unfinished : 1 = 2 := sorry
theorem computed : 2 ^ 10 = 1024 := by native_decide
def fast (_ : Nat) : Bool := true
@[implemented_by fast] def proved (_ : Nat) : Bool := false
theorem honest (p : Prop) : p ∨ ¬p := Classical.em p
"""


def lean(*arguments, path):
    program = tool("lean")
    folder = program.resolve().parent
    environment = {**os.environ, "LEAN_PATH": str(path), "PATH": f"{folder}:{os.environ['PATH']}"}
    command = [program, *arguments]
    return subprocess.run(command, cwd=PROJECT, env=environment, stdout=subprocess.PIPE, text=True)


@pytest.fixture
def compiled(tmp_path):
    if archive := os.environ.get("KINA_TEST_MODULES"):
        with tarfile.open(archive) as modules:
            modules.extractall(tmp_path, filter="data")
        return tmp_path
    return build() / "lib/lean"


def test_every_declaration_rests_on_the_standard_axioms_alone(compiled):
    sources = [path.relative_to(PROJECT) for path in PROJECT.glob("[A-Z]*/**/*.lean")]
    modules = [".".join(path.with_suffix("").parts) for path in sources]
    assert {"Proofs.Soundness", "Proofs.Examples", "Tool.Main"} <= set(modules)
    done = lean("--run", "Audit.lean", *modules, path=compiled)
    assert done.returncode == 0, done.stdout
    assert int(done.stdout.split()[0]) > 1000


def test_the_audit_finds_each_way_of_cheating(tmp_path):
    (tmp_path / "Cheats.lean").write_text(CHEATS)
    options = [f"--root={tmp_path}", "-o", tmp_path / "Cheats.olean"]
    assert lean(*options, tmp_path / "Cheats.lean", path=tmp_path).returncode == 0
    done = lean("--run", "Audit.lean", "Cheats", path=tmp_path)
    blamed = {line.split()[0] for line in done.stdout.splitlines()}
    assert done.returncode == 1
    assert {"wish", "indirect", "unfinished", "computed", "proved"} <= blamed
    assert "honest" not in blamed


def test_lean_is_the_pinned_version(tmp_path):
    pinned = (PROJECT / "lean-toolchain").read_text().strip().removeprefix("leanprover/lean4:v")
    assert lean("--short-version", path=tmp_path).stdout.strip() == pinned
