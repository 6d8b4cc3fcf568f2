"""The Pygments lexer and the TextMate grammar keep in step with the real lexer."""

import json
import re
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
from pygments.token import Comment, Error, Keyword, Name, Number, String

from kina.highlighting import KinaLexer
from kina_syntax import Source, layout
from kina_syntax.lexer import RESERVED, tokenize
from kina_types.checker.builtins.table import prelude
from kina_types.checker.terms import Builtin

ROOT = Path(__file__).parents[3]
EXTENSION = ROOT / "editors/vscode"
RULES = json.loads((EXTENSION / "kina.tmLanguage.json").read_text("utf-8"))["patterns"]
EVERY_KEYWORD = """\
import a.b { c }
const A = None
type B = f32
struct C { top: f32 is replicated }
effect D { fn e() }
format f = (dense, ...)
structure g(i) = true or not false and true
kernel h() where 1 > 0 with Pure requires gpu {
  var x = if target has gpu { 1 } else { route a to b where c top 2 }
  parallel i in 0..N by 2 { while x { require x } }
  for i in 0..N { let y = handle x { return z => z } }
}
"""
TEXTS = [EVERY_KEYWORD, *(path.read_text("utf-8") for path in sorted(ROOT.glob("examples/*.kina")))]


def keywords(text):
    """By offset, as the parser gets them."""
    tokens, _ = tokenize(Source("", text))
    layout.split(tokens)
    return {each.span.start: each.text for each in tokens if each.text.isidentifier() and each.type != "NAME"}


def scopes(text):
    """The scope of each character. As in TextMate, the earliest match on a line wins, then the first rule."""
    found = []
    for line in text.split("\n"):
        marks, at = [""] * (len(line) + 1), 0
        while matches := [
            (hit, rule) for rule in RULES if (hit := re.compile(rule["match"]).search(line, at))
        ]:
            hit, rule = min(matches, key=lambda each: each[0].start())
            for group, scope in rule.get("captures", {0: rule}).items():
                marks[hit.start(int(group)) : hit.end(int(group))] = [scope["name"]] * len(hit[int(group)])
            at = hit.end()
        found += marks
    return found


def test_the_sample_has_every_keyword():
    assert set(keywords(EVERY_KEYWORD).values()) == {*RESERVED, *layout.CONTEXTUAL}
    promoted = re.findall(r'token\.text == "([a-z]+)"', Path(layout.__file__).read_text("utf-8"))
    assert set(promoted) <= set(layout.CONTEXTUAL)


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_both_mark_the_keywords_and_no_other_word(text):
    expected, marks = keywords(text), scopes(text)
    words = [each for each in re.finditer(r"\w+", text) if each[0] != "inf"]
    marked = (each for each in words if marks[each.start()].startswith(("keyword", "constant.language")))
    assert {each.start(): each[0] for each in marked} == expected
    tokens = list(KinaLexer().get_tokens_unprocessed(text))
    assert {at: word for at, kind, word in tokens if kind in (Keyword, Keyword.Constant)} == expected
    assert all(
        marks[at] == "constant.numeric.kina" or text[at - 1] == "."
        for at, kind, _ in tokens
        if kind is Number
    )
    assert Error not in {kind for _, kind, _ in tokens}


def test_the_grammar_has_every_type():
    types = [name for name, term in prelude().items() if not isinstance(term, Builtin) and name != "inf"]
    assert {scopes(name)[0] for name in types} == {"support.type.kina"}


def test_kinds_of_token():
    found = {text: kind for kind, text in KinaLexer().get_tokens('fn f(top: f32) { sum("#", 1e-5) }  # if')}
    expected = {"f": Name.Function, "top": Name, "f32": Keyword.Type, "sum": Name.Builtin}
    assert found.items() >= (expected | {'"#"': String, "1e-5": Number, "# if": Comment.Single}).items()


@pytest.mark.parametrize("text", ["", "\ufefffn f(\r\n", "a $ 'b\n)) with", "where", "x.  ", "é😀 1e"])
def test_any_text_is_kept(text):
    assert "".join(word for _, _, word in KinaLexer().get_tokens_unprocessed(text)) == text


def test_the_entry_point():
    points = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["entry-points"]
    assert EntryPoint("kina", points["pygments.lexers"]["kina"], "pygments.lexers").load() is KinaLexer


def test_the_extension_has_the_files_that_it_names():
    manifest = json.loads((EXTENSION / "package.json").read_text("utf-8"))
    [language], [grammar] = (manifest["contributes"][key] for key in ("languages", "grammars"))
    assert (EXTENSION / manifest["main"]).is_file()
    assert json.loads((EXTENSION / language["configuration"]).read_text())["comments"]["lineComment"] == "#"
    assert json.loads((EXTENSION / grammar["path"]).read_text())["scopeName"] == grammar["scopeName"]
