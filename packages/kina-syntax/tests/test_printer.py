import random
import re
from pathlib import Path

from syntax_support import declaration, expression, module

from kina_syntax import Source, Span, ast, parse, unparse

EVERYTHING = (Path(__file__).parent / "everything.kina").read_text("utf-8")
HERE = {"span": Span(Source("", ""), 0, 0)}


def comments_of(text):
    return sorted(re.findall(r"#.*", text))


def test_every_form_round_trips_with_its_comments():
    tree = module(EVERYTHING)
    text = unparse(tree)
    assert module(text) == tree
    assert comments_of(text) == comments_of(EVERYTHING)
    assert unparse(module(text)) == text


def test_comments_take_part_in_equality():
    assert module("const a = 1  # one") != module("const a = 1  # uno")


def test_documentation():
    imported, width, pair, layer, nothing, *_ = module(EVERYTHING).declarations
    assert [width.doc, pair.doc, layer.doc] == ["A width.", None, "A layer.\n\n  Indented."]
    assert [field.doc for field in layer.fields] == ["Input first.", None]
    assert imported.comments.beside.text == " beside an import"
    assert nothing.inner_comments[0].text == " inside"
    assert declaration("# Far above.\n\nfn f() {}").doc is None


def test_a_comment_survives_wherever_a_line_may_break():
    rng = random.Random(1)
    places = [match.start() for match in re.finditer(r"[ \n()\[\],]", EVERYTHING)]
    tried = 0
    for _ in range(400):
        text = EVERYTHING
        for at in sorted(rng.sample(places, 2), reverse=True):
            text = text[:at] + rng.choice([" # new\n", "\n# new\n", "\n# new\n\n", " # a\n# b\n"]) + text[at:]
        tree, errors = parse(Source("test.kina", text))
        if not errors:
            tried += 1
            assert module(unparse(tree)) == tree, text
            assert comments_of(unparse(tree)) == comments_of(text)
    assert tried > 100


def random_expression(rng, depth):
    def one():
        return random_expression(rng, depth - 1)

    def maybe():
        return rng.choice([one, lambda: None])()

    def some():
        return tuple(one() for _ in range(rng.randrange(3)))

    def block():
        statements = [ast.ExprStatement(value, **HERE) for value in some()]
        if rng.random() < 0.3:
            loop = ast.Range(one(), one(), **HERE)
            statements.append(ast.For(ast.Wildcard(**HERE), loop, ast.Block((), **HERE), **HERE))
        return ast.Block(tuple(statements), **HERE)

    leaves = [
        lambda: ast.Name(rng.choice(["a", "var", "type"]), **HERE),
        lambda: ast.Integer(rng.randrange(10), **HERE),
        lambda: ast.Float(rng.choice([0.5, 1e-7, 1e30]), **HERE),
        lambda: ast.String(rng.choice(["", "a'\"\\\n#"]), **HERE),
        lambda: rng.choice([ast.NoneLiteral, ast.EllipsisLiteral])(**HERE),
    ]
    branches = [
        lambda: ast.Unary(rng.choice(["-", "+", "not"]), one(), **HERE),
        lambda: ast.Binary(rng.choice(["+", "-", "*", "//", "@"]), one(), one(), **HERE),
        lambda: ast.Binary(rng.choice(["**", "and", "or"]), one(), one(), **HERE),
        lambda: ast.Compare(("<", "=="), (one(), one(), one()), **HERE),
        lambda: ast.Tuple(some(), **HERE),
        lambda: ast.ListLiteral((*some(), ast.Splat(one(), **HERE)), **HERE),
        lambda: ast.Call(one(), some(), (ast.Keyword("k", one(), name_span=None, **HERE),), **HERE),
        lambda: ast.Subscript(one(), (ast.Slice(maybe(), maybe(), maybe(), **HERE), *some()), **HERE),
        lambda: ast.Attribute("field", one(), name_span=None, **HERE),
        lambda: ast.TupleItem(one(), rng.randrange(3), **HERE),
        lambda: ast.If(one(), block(), rng.choice([block(), None]), **HERE),
        lambda: ast.Closure((), None, block(), **HERE),
        block,
    ]
    return rng.choice(branches if depth else leaves)()


def test_random_trees_round_trip():
    rng = random.Random(2)
    for _ in range(600):
        tree = random_expression(rng, rng.randrange(1, 4))
        assert expression(unparse(tree)) == tree, unparse(tree)
