"""The Python in the manual runs, and prints what the manual says."""

import doctest
import re
import shlex
from importlib.resources import files

import numpy as np
import pytest
from cli_support import ROOT, assert_close, normal

import kina
from kina.cli import main


def kina_snippets(text):
    return "\n".join(re.findall(r"```kina\n(.*?)```", text, re.DOTALL))


def assert_runs(text, names):
    page = doctest.DocTestParser().get_doctest(text.replace("```", ""), names, "page", None, 0)
    failed, attempted = doctest.DocTestRunner(
        optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    ).run(page)
    assert failed == 0 < attempted


def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_runs((ROOT / "docs/python.md").read_text("utf-8"), {})


@pytest.mark.parametrize("page", ["training", "kernels", "sparsity"])
def test_a_page_with_its_own_program(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / f"docs/{page}.md").read_text("utf-8")
    assert_runs(text, {"kina": kina, "m": kina.loads(kina_snippets(text))})


def test_the_sharding_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs/sharding.md").read_text("utf-8")
    (tmp_path / "mlp.kina").write_text(re.findall(r"```kina\n(.*?)```", text, re.DOTALL)[0])
    assert_runs(text, {})
    [(command, table)] = re.findall(r"\$ kina (plan .*?)\n(.*?)\.\.\.", text, re.DOTALL)
    assert main(command.split()) == 0
    assert capsys.readouterr().out.startswith(table)


def test_the_readme():
    (snippet,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    names = {}
    exec(snippet, names)
    assert names["m"].predict(names["p"], names["np"].ones(4, "f")).tolist() == pytest.approx([1 / 3] * 3)


@pytest.mark.toolchain
def test_the_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs/tutorial.md").read_text("utf-8")
    (tmp_path / "model.kina").write_text(kina_snippets(text))
    for command, shown in re.findall(r"\$ kina (.*?)\n(.*?)```", text, re.DOTALL):
        assert main(shlex.split(command)) == 0
        assert capsys.readouterr().out.startswith(shown)
    assert_runs(text, {})


def test_the_page_for_pytorch_users():
    text = (ROOT / "docs/from-pytorch.md").read_text("utf-8")
    rows = re.findall(r"^\| `.*` \| `(.*)` \| `(.*)` \|$", text.split("## Models")[0], re.MULTILINE)
    spelt = ", ".join(in_kina for _, in_kina in rows)
    table = f"fn table[N, D](x: f32[N, D], i: Index[D][N]) {{ ({spelt}) }}"
    m = kina.loads(kina_snippets(text) + table, backend="interpreter")
    names = {"kina": kina, "np": np, "m": m, "x": normal(3, 4), "i": np.array([3, 0, 1]), "N": 3, "D": 4}
    for (in_numpy, _), actual in zip(rows, m.table(names["x"], names["i"]), strict=True):
        expected = eval(in_numpy, names)
        assert actual.dtype == expected.dtype, in_numpy
        assert_close(actual, expected)
    assert_runs(text, names)


def test_the_architecture_page_names_what_exists():
    text = (ROOT / "docs/architecture.md").read_text("utf-8")
    for package, path in re.findall(r"`(kina_\w+)/(\S+)`", text):
        assert (files(package) / path).exists()
    rows = re.findall(r"^\| `(kina_\w+)/(\S+)` \| (.*?) \|", text, re.MULTILINE)
    assert rows
    for package, path, place in rows:
        source = (files(package) / path).read_text("utf-8")
        assert [name for name in re.findall(r"`(\w+)`", place) if name not in source] == []
