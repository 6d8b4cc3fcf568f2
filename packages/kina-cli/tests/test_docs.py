"""The Python in the manual runs, and prints what the manual says."""

import doctest
import re

import pytest
from cli_support import ROOT

import kina
from kina.cli import main


def assert_runs(text, names):
    page = doctest.DocTestParser().get_doctest(text.replace("```", ""), names, "page", None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(page)
    assert failed == 0 < attempted


def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_runs((ROOT / "docs/python.md").read_text("utf-8"), {})


@pytest.mark.parametrize("page", ["training", "kernels", "sparsity"])
def test_a_page_with_its_own_program(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / f"docs/{page}.md").read_text("utf-8")
    source = "\n".join(re.findall(r"```kina\n(.*?)```", text, re.DOTALL))
    assert_runs(text, {"kina": kina, "m": kina.loads(source)})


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
