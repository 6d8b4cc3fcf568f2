import random
from pathlib import Path

import pytest

from kina_syntax import Source, formatting, layout, parse
from kina_syntax.formatting import formatted
from kina_syntax.lexer import tokenize

EVERYTHING = Path(__file__).with_name("everything.kina").read_text("utf-8")
EXAMPLES = Path(__file__).parents[3] / "examples"
LONG = "a_rather_long_name_of_thirty_6_chars"


def tidy(text):
    result = formatted(Source("t.kina", text))
    assert isinstance(result, str), f"{result[0]}\n{text}"
    return result


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("", ""),
        ("\n\n  # alone  \n\n", "# alone\n"),
        ("\ufefffn\tf ( x:f32 [ N ] )->f32{\r\n- x**-2}", "fn f(x: f32[N]) -> f32 { -x ** -2 }\n"),
        ("const a=(0x1F+1_000)*1e-5;const b='s'", "const a = (0x1F + 1_000) * 1e-5\nconst b = 's'\n"),
        ("const a=f((1,),(2),[3,],k=4,)", "const a = f((1,), (2), [3], k = 4)\n"),
        ("const a=x[ 1 : ,i:i+1, : : -1] . 0 . 1", "const a = x[1:, i : i + 1, ::-1].0.1\n"),
        ("struct S[T:Float,* A]{a:T\nb:T[?K]}", "struct S[T: Float, *A] { a: T, b: T[?K] }\n"),
        ("fn f(){\n\na\n\n\n\nb;c\n\n}", "fn f() {\n  a\n\n  b\n  c\n}\n"),
        ("fn f(){for i in 1. .. N by 2{g(i)}}", "fn f() {\n  for i in 1. .. N by 2 {\n    g(i)\n  }\n}\n"),
        ("const a=g(0,fn(){b;c})", "const a = g(0, fn() {\n  b\n  c\n})\n"),
        ("const a=g(1#one\n,2)#two", "const a = g(\n  1,  #one\n  2,\n)  #two\n"),
        (f"const a={LONG}+{LONG}*2+{LONG}", f"const a = {LONG} + {LONG} * 2 +\n  {LONG}\n"),
        (
            f"const a=if {LONG}{{{LONG}}}else{{{LONG}}}",
            f"const a = if {LONG} {{\n  {LONG}\n}} else {{\n  {LONG}\n}}\n",
        ),
        (
            f"fn f({LONG}:A,b:{LONG})->C where {LONG}>1 with Pure{{b}}",
            f"fn f({LONG}: A, b: {LONG}) -> C\n  where {LONG} > 1\n  with Pure\n{{\n  b\n}}\n",
        ),
        (
            f"fn f({LONG}:{LONG},b:{LONG})->C{{b}}",
            f"fn f(\n  {LONG}: {LONG},\n  b: {LONG},\n) -> C {{\n  b\n}}\n",
        ),
        (f"const a=[{'1000,' * 20}]", f"const a = [\n  {'1000, ' * 17}1000,\n  1000, 1000,\n]\n"),
    ],
)
def test_the_style(written, expected):
    assert tidy(written) == expected == tidy(expected)


def test_a_syntax_error_is_reported():
    assert [each.code for each in formatted(Source("t.kina", "fn f( {"))] == ["K1050"]


@pytest.mark.parametrize("wrong", ["const a = 2  # one\n", "const a = 1\n", "const a = # one"])
def test_a_change_of_meaning_is_refused(wrong, monkeypatch):
    monkeypatch.setattr(formatting, "styled", lambda _: wrong)
    assert [each.code for each in formatted(Source("t.kina", "const a=1 # one"))] == ["K9010"]


def test_the_deepest_nesting():
    text = tidy("const a = " + "f([" * 95 + "1" + "])" * 95)
    assert tidy(text) == text


def declarations():
    texts = [EVERYTHING, *((EXAMPLES / f"{name}.kina").read_text("utf-8") for name in ("kernels", "mixture"))]
    return [chunk.tokens for text in texts for chunk in layout.split(tokenize(Source("", text))[0])]


def meaning(text):
    module, errors = parse(Source("", text))
    return None if errors else formatting._meaning(module)


@pytest.mark.parametrize("seed", [2, 3])
def test_any_spacing_with_comments_anywhere(seed):
    """Each change of a gap is kept if the tree stays the same."""
    chance = random.Random(seed)
    for tokens in declarations():
        words = [f"{token.span.text} " for token in tokens]
        expected, plain = meaning("".join(words)), tidy("".join(words))
        for gaps in (["\n", "\t ", "", "\n    "], ["# a\n", "\n#b\n\n", " #c\n\n\n # d\n", "\n\n"]):
            for at in chance.sample(range(len(words)), min(len(words), 8)):
                changed = [*words[:at], words[at].rstrip(" ") + chance.choice(gaps), *words[at + 1 :]]
                if tokens[at].type != "_END" and meaning("".join(changed)) == expected:
                    words = changed
            text = tidy("".join(words))
            assert meaning(text) == expected
            assert text.count("#") == "".join(words).count("#")
            assert tidy(text) == text
            assert " \n" not in text
            assert "#" in gaps[0] or text.split() == plain.split()


@pytest.mark.parametrize("columns", [1, 30, 60])
def test_every_break_keeps_the_meaning(columns, monkeypatch):
    monkeypatch.setattr("kina_syntax.style.COLUMNS", columns)
    monkeypatch.setattr("kina_syntax.style._SHORT", 0)
    text = tidy(EVERYTHING)
    assert tidy(text) == text
