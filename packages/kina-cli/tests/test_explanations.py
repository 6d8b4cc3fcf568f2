"""`kina explain` knows every code, and its examples do what it says."""

import re
import runpy
import shlex
import sys

import pytest
from cli_support import ROOT

from kina import CompileError
from kina.cli import main
from kina.explanations import explanations
from kina_runtime import LibraryError

KNOWN = explanations()
NEEDS_TOOLS = pytest.mark.toolchain


def status_of(command):
    """Runs it in this process, which has already imported the compiler."""
    words = shlex.split(command)
    with pytest.MonkeyPatch.context() as patch:
        while "=" in words[0]:
            patch.setenv(*words.pop(0).split("="))
        if words[0] == "kina":
            return main(words[1:])
        try:
            runpy.run_path(words[1])
        except (CompileError, LibraryError) as error:
            print(error, file=sys.stderr)
            return 1
        return 0


def test_every_code_has_an_entry():
    pages = [*ROOT.glob("docs/*.md"), *ROOT.glob("specs/*.md")]
    sources = [*ROOT.glob("packages/*/src/**/*.py"), *ROOT.glob("native/[clp]*/*.cc")]
    assert ROOT / "docs/diagnostics.md" in pages
    assert sources
    texts = (file.read_text(encoding="utf-8") for file in (*pages, *sources))
    assert {code for text in texts for code in re.findall(r"\bK[1-9]\d{3}\b", text)} - KNOWN.keys() == set()


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, marks=[NEEDS_TOOLS] * bool(each.fixed and " build " in each.fixed.command))
        for code, each in KNOWN.items()
    ],
)
def test_examples(code, tmp_path, monkeypatch, capsys):
    entry = KNOWN[code]
    assert entry.title
    assert entry.cause
    assert bool(entry.note) == (entry.failing is None)
    if entry.note:
        return
    monkeypatch.chdir(tmp_path)
    for name, text in entry.files:
        (tmp_path / name).write_text(text + "\n")

    def run(example):
        for suffix in ("kina", "kir", "py"):
            (tmp_path / f"example.{suffix}").write_text(example.program + "\n", encoding="utf-8")
        status = any(map(status_of, example.command.split(" && ")))
        errors = capsys.readouterr().err
        return status, set(re.findall(r"(?m)(?:\[|^)(K\d{4})[]:]", errors)), errors

    _, codes, errors = run(entry.failing)
    assert codes == {code}, errors
    status, codes, errors = run(entry.fixed)
    assert (status, codes) == (0, set()), errors


def test_the_command(capsys):
    assert main(["explain", "k2110"]) == 0
    page = capsys.readouterr().out
    assert page.startswith("K2110: ")
    assert "where D % H == 0" in page
    assert main(["explain"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == len(KNOWN)
    with pytest.raises(SystemExit, match="2"):
        main(["explain", "K2111"])
    assert "did you mean" in capsys.readouterr().err
