"""The Python in the manual runs, and prints what the manual says."""

import doctest

from cli_support import ROOT


def test_the_python_page(tmp_path, monkeypatch):
    text = (ROOT / "docs/python.md").read_text("utf-8").replace("```", "")
    monkeypatch.chdir(tmp_path)
    page = doctest.DocTestParser().get_doctest(text, {}, "python.md", None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(page)
    assert failed == 0 < attempted
