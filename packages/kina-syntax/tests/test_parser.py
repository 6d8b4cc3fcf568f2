import ast as python
import json
import random
from pathlib import Path

import lark
import pytest
from syntax_support import declaration, expression, module, statements

from kina_syntax import ast, tables, unparse
from kina_syntax.tree import children

OPERATORS = {
    python.Add: "+", python.Sub: "-", python.Mult: "*", python.Div: "/", python.FloorDiv: "//",
    python.Mod: "%", python.Pow: "**", python.MatMult: "@", python.And: "and", python.Or: "or",
    python.USub: "-", python.UAdd: "+", python.Not: "not", python.Eq: "==", python.NotEq: "!=",
    python.Lt: "<", python.LtE: "<=", python.Gt: ">", python.GtE: ">=",
}  # fmt: skip


def grouping(node):
    """The same nested tuples for Python's tree and for ours."""
    match node:
        case python.Name(name) | ast.Name(name):
            return name
        case python.BinOp(left, operator, right):
            return OPERATORS[type(operator)], grouping(left), grouping(right)
        case python.BoolOp(operator, [*rest, last]):
            first = rest[0] if len(rest) == 1 else python.BoolOp(operator, rest)
            return OPERATORS[type(operator)], grouping(first), grouping(last)
        case python.UnaryOp(operator, operand):
            return OPERATORS[type(operator)], grouping(operand)
        case python.Compare(left, operators, rest):
            return tuple(OPERATORS[type(op)] for op in operators), *map(grouping, [left, *rest])
        case ast.Binary(operator, left, right):
            return operator, grouping(left), grouping(right)
        case ast.Unary(operator, operand):
            return operator, grouping(operand)
        case ast.Compare(operators, operands):
            return operators, *map(grouping, operands)
    raise AssertionError(node)


def test_precedence_is_pythons():
    rng = random.Random(0)
    binary = sorted(set(OPERATORS.values()) - {"not"})
    compared = 0
    for _ in range(1500):
        operands = [rng.choice(["", "", "", "-", "+", "not ", "- -"]) + name for name in "abcde"]
        text = operands[0] + "".join(f" {rng.choice(binary)} {operand}" for operand in operands[1:])
        try:
            expected = grouping(python.parse(text, mode="eval").body)
        except SyntaxError:
            continue
        assert grouping(expression(text)) == expected, text
        compared += 1
    assert compared > 500


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("a +\n b", "a + b"),
        ("a\n- b", "a; -b"),
        ("a\n(b)", "a; b"),
        ("a\n[b]", "a; [b]"),
        ("f(a\n, b\n)", "f(a, b)"),
        ("(a\n+ b)", "a + b"),
        ("x[\n0,\n]", "x[0]"),
        ("let a =\n\n  1", "let a = 1"),
        ("a and\n not\n b", "a and not b"),
        (";; a ;\n; b ;", "a; b"),
        ("f(fn(x) {\n let y = x\n -y\n},\n 2)", "f(fn(x) { let y = x; -y }, 2)"),
        ("f(fn(x) { g(a\n- b) })", "f(fn(x) { g(a - b) })"),
        ("if a\n{ b }\n\nelse\nif c\n{ d }\nelse\n{ e }", "if a { b } else if c { d } else { e }"),
        ("for i in 0..N\n{ a }\nwhile b\n{ c }", "for i in 0..N { a }; while b { c }"),
        ("let g = fn(x)\n -> f32\n { x }", "let g = fn(x) -> f32 { x }"),
        ("let a = b\n{ c }", "let a = b; { c }"),
        ("let g: fn(f32) -> f32 = h\n{ c }", "let g: fn(f32) -> f32 = h; { c }"),
        ("if a { b }\n{ c }", "if a { b }; { c }"),
        ("var (\n a,\n b,\n) = t", "var (a, b) = t"),
    ],
)
def test_newlines(text, same):
    assert statements(text) == statements(same)
    assert len(statements(text)) == len(statements(same.replace("; ", "\n")))


def test_a_header_may_spread_over_lines():
    spread = "fn f[\n N,\n](\n x: f32[N,],\n)\n  -> f32\n  where N >= 1,\n    N < 9,\n{\n x\n}"
    assert module(spread) == module("fn f[N](x: f32[N]) -> f32 where N >= 1, N < 9 { x }")
    assert module("struct S[N]\n where N > 0\n{\n a: f32\n b: f32,\n}") == module(
        "struct S[N] where N > 0 { a: f32, b: f32 }"
    )
    assert module("import a.b {\n x,\n y,\n}; const c = 1") == module("import a.b { x, y }\nconst c = 1")


@pytest.mark.parametrize(
    "name",
    ["to", "top", "target", "format", "kernel", "type", "route", "var", "where", "with", "requires", "is",
     "handle", "effect", "structure", "struct", "const", "import", "has", "größe", "θ", "गति"],
)  # fmt: skip
def test_words_that_stay_names(name):
    function = declaration("fn W(W: f32) {\n var W = W\n W += 1\n W(W = p.W)\n W\n}".replace("W", name))
    assert function.name == function.parameters[0].name == function.body.result.name == name
    assert [type(s) for s in function.body.statements] == [ast.Let, ast.Assign, *[ast.ExprStatement] * 2]
    assert declaration(f"struct S {{\n{name}: f32\n}}").fields[0].name == name


def test_a_name_is_the_same_however_its_accents_are_encoded():
    assert expression("e\u0301") == expression("\u00e9")


@pytest.mark.parametrize(
    "text", ["0", "12", "1_000", "0xff", "1.", ".5", "1.5", "1e-5", "1.E+3", "2e3", '"a\\n\\"#"', "'ij,jk'"]
)
def test_literals_mean_what_they_do_in_python(text):
    value = expression(text).value
    assert (value, type(value)) == (python.literal_eval(text), type(python.literal_eval(text)))


def test_dots():
    assert (expression("t.0.1").index, expression("t.0.1").value.index) == (1, 0)
    assert expression("f(x).1.weight").value.index == 1
    loop = statements("for i in 0..2 { }")[0].iterable
    assert (loop.start.value, loop.stop.value) == (0, 2)
    kinds = [ast.EllipsisLiteral, ast.NoneLiteral, ast.Slice, ast.Slice, ast.Unary]
    assert [type(item) for item in expression("x[..., None, ::2, :, -1]").items] == kinds


@pytest.mark.parametrize("operator", ["+", "-", "*", "/", "//", "%", "**", "@"])
def test_compound_assignment(operator):
    (statement,) = statements(f"p.h[i, :].0 {operator}= 2")
    assert (statement.operator, statement.target) == (operator, expression("p.h[i, :].0"))


def test_patterns():
    (let,) = statements("let (a, (_, b), (c,), (d)): T = t")
    a, inner, single, grouped = let.pattern.items
    assert [type(item) for item in inner.items] == [ast.Wildcard, ast.NamePattern]
    assert (a.name, single.items[0].name, grouped.name, let.mutable) == ("a", "c", "d", False)


def test_types_are_written_with_expression_nodes():
    for text in [
        "Tensor[f32, [B, *A]]",
        "Index[V][S]",
        "List[B[3 * D], L]",
        "(f32, i64[])",
        "f32[minimum(N, 2)]",
    ]:
        assert declaration(f"type T = {text}").value == expression(text)
    function = declaration("fn f() -> fn(f32[?K]) -> fn() -> f32 { g }")
    assert function.result.parameters[0].items[0].name == "K"
    assert isinstance(function.result.result, ast.FunctionType)


def test_generics():
    generics = declaration("fn f[N, stride = 1, *A, T: Float]() {}").generics
    assert [(g.name, g.variadic, g.kind, g.default) for g in generics] == [
        ("N", False, None, None),
        ("stride", False, None, expression("1")),
        ("A", True, None, None),
        ("T", False, expression("Float"), None),
    ]


@pytest.mark.parametrize(
    ("text", "grouped"),
    [
        ("x + 2 * route x to e where g top K + 1", "x + (2 * (route x to e where g top (K + 1)))"),
        ("route -x to e where x @ g", "route (-x) to e where (x @ g)"),
        ("route - to", "(route) - (to)"),
        ("route(route[0]) + top", "(route((route)[0])) + (top)"),
        ("route route to to where where top top", "route (route) to (to) where (where) top (top)"),
        ("route (route x to a where b) to c where d", "route ((route x to a where b)) to c where d"),
    ],
)
def test_route_is_a_keyword_only_before_to_and_takes_all_that_follows(text, grouped):
    assert expression(text) == expression(grouped)


def test_every_span_holds_the_text_of_its_node():
    pending = [module((Path(__file__).parent / "everything.kina").read_text("utf-8"))]
    checked = 0
    while pending:
        node = pending.pop()
        for child in children(node):
            assert node.span.start <= child.span.start < child.span.end <= node.span.end
            pending.append(child)
        if isinstance(node, ast.Named):
            assert node.name_span.text == node.name
        if isinstance(node, ast.Binary | ast.Call | ast.If | ast.Closure) and "#" not in node.span.text:
            assert unparse(expression(f"({node.span.text})")) == unparse(node)
            checked += 1
    assert checked > 15


def test_editors_leave_no_trace():
    clean = "fn f(x: f32) {\n  x +\n    größe  # why\n}\n"
    for text in ["\ufeff" + clean, clean.replace("\n", "\r\n"), clean.replace("\n", "\r"), clean.rstrip()]:
        assert module(text) == module(clean)
        span = declaration(text).body.result.right.span
        assert (span.line, span.column, span.text) == (3, 5, "größe")
    assert module(clean.replace("  ", "\t")) == module(clean)
    assert module("").declarations == module(" \n;\n").declarations == ()


def test_the_grammar_has_no_conflicts(caplog):
    with caplog.at_level("DEBUG", logger="lark"):
        lark.Lark(tables._GRAMMAR.read_text("utf-8"), parser="lalr", lexer="basic", debug=True)
    assert "conflict" not in caplog.text


def test_the_shipped_tables_are_those_of_the_grammar():
    assert json.loads(tables._TABLES.read_bytes())["stamp"]["grammar"] == tables.stamp()["grammar"]


def test_another_release_of_lark_computes_its_own_tables(monkeypatch):
    shipped = tables.load(None)
    monkeypatch.setattr(lark, "__version__", "0")
    fresh = tables.load(None)
    assert fresh.source_path != "<deserialized>"
    assert sorted(map(str, fresh.rules)) == sorted(map(str, shipped.rules))


@pytest.mark.parametrize(
    ("text", "is_handler"),
    [
        ("handle(x)", False),
        ("handle - 1", False),
        ("if handle { handle[0] } else { with }", False),
        ("handle (x) { e() => 1 }", True),
        ("handle { x }\n{ e() => 1 }", True),
        ("handle if c { x } else { y } { return y => y }", True),
        ("handle handle { x } { d() => 0 } with A, B { e() => 1 }", True),
    ],
)
def test_handle_is_a_keyword_where_clauses_follow(text, is_handler):
    (statement,) = statements(text)
    assert isinstance(statement.value, ast.Handle) == is_handler


def test_where_a_list_of_effects_ends():
    function = declaration(
        "fn f(g: fn() -> T with A, B[N], h: List[fn() -> T with C, L])"
        " -> fn() -> T with D where true with E {}"
    )
    first, second = (parameter.type for parameter in function.parameters)
    owners = (first, second.items[0], function.result, function)
    assert [[each.span.text for each in owner.effects] for owner in owners] == [
        ["A", "B[N]"],
        ["C"],
        ["D"],
        ["E"],
    ]
