import random

import pytest

from kina_syntax import Source, sexpr
from kina_syntax.sexpr import List, String, Symbol


def parse(text):
    return sexpr.parse(Source("test.kir", text))


def random_form(rng, depth):
    if depth and rng.random() < 0.7:
        return List(tuple(random_form(rng, depth - 1) for _ in range(rng.randrange(5))))
    return rng.choice([Symbol("a.0"), Symbol("-1e-5"), Symbol("<="), String('"(;\n\\é'), String("")])


def test_forms_round_trip_at_any_width():
    rng = random.Random(0)
    for _ in range(300):
        form = random_form(rng, 4)
        assert parse(sexpr.show(form, width=rng.choice([5, 40, 110]))) == ((form,), ())


def test_spans_and_comments():
    (form,), _ = parse('; (not this\n(let x\n  (f "a"))')
    inner = form.items[2]
    assert (inner.span.line, inner.span.column, inner.span.text) == (3, 3, '(f "a")')


@pytest.mark.parametrize(
    ("text", "code"), [("(a (b)", "K1050"), ("a)", "K1050"), ('"a', "K1030"), ("(" * 5000, "K1090")]
)
def test_errors(text, code):
    assert [error.code for error in parse(text)[1]] == [code]


def test_the_deepest_form_can_be_shown():
    text = "(a " * sexpr.MAX_DEPTH + ")" * sexpr.MAX_DEPTH
    (form,), _ = parse(text)
    assert "".join(sexpr.show(form).split()) == "".join(text.split())
