"""The Python in the manual runs, and prints what the manual says."""

import doctest
import re

import pytest
from cli_support import ROOT

import kina


def assert_runs(text, names):
    page = doctest.DocTestParser().get_doctest(text.replace("```", ""), names, "page", None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(page)
    assert failed == 0 < attempted


def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_runs((ROOT / "docs/python.md").read_text("utf-8"), {})


def test_the_training_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs/training.md").read_text("utf-8")
    source = "\n".join(re.findall(r"```kina\n(.*?)```", text, re.DOTALL))
    assert_runs(text, {"kina": kina, "m": kina.loads(source)})


def test_the_readme():
    (snippet,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    names = {}
    exec(snippet, names)
    assert names["m"].predict(names["p"], names["np"].ones(4, "f")).tolist() == pytest.approx([1 / 3] * 3)
