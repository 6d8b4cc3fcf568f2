"""The `kina` command, as a shell would use it."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
from cli_support import ROOT, SHAPES, assert_close, both_backends, normal, python
from safetensors.numpy import load_file, save_file

import kina
import kina_types
from kina.cli import main

PROGRAM = """
struct Affine[N] { scale: f32[N], shift: f32 }
fn main[N](x: f32[N], times: i64 = 2) { x * f32(times) }
fn affine[N](p: Affine[N], x: f32[N]) { Affine(scale = p.scale * x, shift = p.shift + 1) }
fn signs[*A, T: Float](x: T[*A]) { (x > 0, sum(x)) }
fn total[L](items: List[f32, L]) where L >= 2 { var sum = 0.0; for item in items { sum += item }; sum }
fn count[N]() { require N < 5; iota(N) }
"""
WRONG = "fn f[N](x: f32[N]) {\n  x[0]\n}\n"
DOUBTFUL = "fn f[H, S](x: f32[H, S]) { reshape(x, [S, H]) }\n"


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs a command line among some files, and gives its status, output and error output."""
    monkeypatch.chdir(tmp_path)
    for name, text in {"a.kina": PROGRAM, "wrong.kina": WRONG, "doubtful.kina": DOUBTFUL}.items():
        Path(name).write_text(text)

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_check(shell):
    assert shell("check a.kina") == (0, "", "")
    status, out, err = shell("check a.kina wrong.kina doubtful.kina absent.kina")
    assert (status, out) == (1, "")
    assert all(part in err for part in ("--> wrong.kina:2:", "warning[K2", "K1000", "2 errors, 1 warning"))
    assert shell("check doubtful.kina")[0] == 0


def test_check_json(shell):
    assert json.loads(shell("check --json a.kina")[1])["diagnostics"] == []
    status, out, err = shell("check wrong.kina --json wrong.kina")
    (found,) = json.loads(out)["diagnostics"]
    assert (status, err) == (1, "")
    assert [found[key] for key in ("severity", "file", "line", "counterexample")] == [
        "error",
        "wrong.kina",
        2,
        {"N": 0},
    ]


@both_backends
@pytest.mark.parametrize(
    ("words", "printed"),
    [
        ("x=[1,2,3]", "[2., 4., 6.]\n"),
        ("main times=-1 x=[-inf,0.5]", "[ inf, -0.5]\n"),
        ("affine p.scale=[2] x=[3] p.shift=0.5", "scale = [6.]\nshift = 1.5\n"),
        ("affine p.shift=1 p={'scale':[2],'shift':0} x=[3]", "scale = [6.]\nshift = 2.0\n"),
        ("signs x=[[1,-2]] T=bf16", "0 = [[ true, false]]\n1 = -1.0\n"),
        ("total items=[1,2,3.5]", "6.5\n"),
        ("count N=3", "[0, 1, 2]\n"),
    ],
)
def test_run_with_literals(shell, backend, words, printed):
    assert shell(f"run a.kina --backend {backend} {words}") == (0, printed, "")


def test_run_with_files(shell):
    x, scale = normal(3), normal(3, seed=1)
    np.save("x.npy", x)
    save_file({"scale": scale, "shift": np.array(1, np.float32)}, "p.safetensors")
    assert shell("run a.kina x=x.npy -o y.npz") == (0, "", "")
    assert shell("run a.kina -o y.npy x=y.npz")[0] == 0
    assert_close(np.load("y.npy"), 4 * x)
    assert shell("run a.kina affine p=p.safetensors x=x.npy -o p.safetensors")[0] == 0
    assert_close(load_file("p.safetensors")["scale"], scale * x)


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("run wrong.kina x=[1]", 1, "error[K2"),
        ("run a.kina", 1, "error[K7010]: argument `x` of main is missing"),
        ("run a.kina x=[[1]]", 1, "error[K7010]: argument `x`"),
        ("run a.kina x=[1] y=2", 1, "`y`"),
        ("run a.kina x=absent.npy", 1, "error[K7020]"),
        ("run a.kina count N=7 -o out.npy", 1, "--> a.kina:7:"),
        ("run a.kina affine p.scale=[2] p.shift=0 x=[3] -o out.npy", 1, "error[K7020]"),
        ("run a.kina x=[1,", 2, "neither a literal"),
        ("run a.kina x=[1] x=[2]", 2, "twice"),
        ("run a.kina main x", 2, "name=value"),
        ("run a.kina mian", 2, "name one of main, affine"),
        ("run a.kina x=[1] -o out.txt", 2, ".safetensors"),
        ("run a.kina x=[1] -o absent/out.npy", 2, "no directory"),
        pytest.param(f"run a.kina x=[1] -o {'long' * 70}/out.npy", 2, "no directory", id="long output"),
        pytest.param(f"fmt {'long' * 70}", 1, "error[K1000]", id="long source"),
        ("emit tile a.kina signs A=x", 2, "whole number"),
        ("emit tile a.kina signs T=i32", 2, "f16, bf16"),
        ("emit tile a.kina signs B=1", 2, "no generic `B`"),
        ("emit tile a.kina total L=1", 2, "L >= 2"),
        ("emit llvm a.kina --target z80", 1, "error[K8010]"),
        ("compile a.kina", 2, "did you mean `kina build`?"),
    ],
)
def test_mistakes(shell, line, status, words):
    found, out, err = shell(line)
    assert (found, out) == (status, "")
    assert words in err
    assert not list(Path().glob("out*"))


@pytest.mark.parametrize("function", ["", "main"])
def test_emitted_core_is_a_program_for_every_command(shell, function):
    status, text, _ = shell(f"emit core a.kina {function}")
    Path("a.kir").write_text(text)
    assert status == 0
    assert shell("check a.kir") == (0, "", "")
    assert shell("emit core a.kir")[1] == text
    assert shell("run a.kir x=[1,2] times=3")[1] == "[3., 6.]\n"
    assert "kina_entry" in shell("emit llvm a.kir")[1]


def test_emit_takes_the_choices_that_a_call_would_make(shell):
    texts = [shell(f"emit llvm a.kina signs {words}")[1] for words in ("", "A=1 T=f32", "T=f64")]
    assert texts[0] == texts[1] != texts[2]
    assert "f64" in shell("emit core a.kina signs T=f64")[1]
    assert "A.2" in shell("emit core a.kina signs A=3")[1]
    assert (
        shell("emit tile a.kina total")
        == shell("emit tile a.kina total L=2")
        != shell("emit tile a.kina total L=3")
    )
    assert shell("emit tile a.kina --target aarch64") != shell("emit tile a.kina --target x86-64-v4")


def test_an_unexpected_exception_is_a_message(shell, monkeypatch):
    monkeypatch.setattr(kina_types, "check_file", lambda path: {}[path])
    status, _, err = shell("check a.kina")
    assert status == 70
    assert "error[K9010]" in err
    assert "KeyError" in err
    monkeypatch.setenv("KINA_TRACEBACK", "1")
    with pytest.raises(KeyError):
        shell("check a.kina")


def test_version_and_help(shell):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert shell("--version") == (0, f"kina {project['version']}\n", "")
    assert kina.__version__ == project["version"]
    assert shell("") == shell("--help")
    assert "name=value" in shell("run --help")[1]


@pytest.mark.parametrize("words", [["--help"], ["check", SHAPES], ["emit", "core", SHAPES]])
def test_light_commands_import_nothing_heavy(words):
    process = python("-X", "importtime", "-m", "kina", *words)
    imported = {line.rpartition("|")[2].strip() for line in process.communicate()[1].splitlines()}
    assert process.returncode == 0
    assert "kina.cli" in imported
    assert not imported & {"numpy", "llvmlite"}
