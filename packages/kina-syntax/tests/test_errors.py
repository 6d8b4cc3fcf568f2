import random
import re
from pathlib import Path

import pytest
from syntax_support import errors, module

from kina_syntax import MAX_DEPTH, Source, ast, parse, unparse

EVERYTHING = (Path(__file__).parent / "everything.kina").read_text("utf-8")

# `§` marks where the error must point.
CASES = [
    ("fn f() { a §$ b }", "K1020", "the character `$`"),
    ("fn f() { a§\u200b }", "K1020", "U+200B ZERO WIDTH SPACE"),
    ("fn f() { a §− b }", "K1020", "MINUS SIGN"),
    ('fn f() { g(§"abc) }', "K1030", "not closed"),
    ('fn f() { §"\\q" }', "K1030", "unknown escape `\\q`"),
    ("fn f(x: f32[§2N]) {}", "K1040", "`2 * N`"),
    ("const c = §1e999", "K1040", "too large"),
    ("const c = §" + "9" * 5000, "K1040", "too many digits"),
    ("fn f() {\n  g§(a\n  b\n}", "K1050", "`(` is never closed"),
    ("fn f() §{\n  a\n\nfn g() {}", "K1050", "`{` is never closed"),
    ("fn f() { g(a§] }", "K1050", "does not match"),
    ("fn f() { a§) }", "K1050", "closes nothing"),
    ("fn f() { a + §}", "K1060", "expected an expression, found `}`"),
    ("const c =§", "K1060", "expected an expression, found the end of the line"),
    ("fn f() { g(a §b) }", "K1060", "expected `,` or `)`, found `b`"),
    ("fn f() { g(a§; b) }", "K1060", "expected `,` or `)`, found `;`"),
    ("fn f() { a §b }", "K1060", "a newline or `;` separates statements"),
    ("fn f() { let a §}", "K1060", "expected `:` or `=`"),
    ("fn f(x: §) {}", "K1060", "expected a type"),
    ("fn f() -> f32§", "K1060", "expected `{`"),
    ("fn f() { let §in = 1 }", "K1060", "`in` is a reserved word"),
    ("fn f() { let a§, b = t }", "K1060", "a tuple needs its parentheses"),
    ("fn f() { a\n §* b }", "K1060", "put the `*` at its end"),
    ("fn f() { if a §= b { c } }", "K1060", "a comparison is `==`"),
    ("fn f() { a §&& b }", "K1060", "`&&` is written `and`"),
    ("fn f() { §// why\n }", "K1060", "a comment starts with `#`"),
    ("§// why\nfn f() {}", "K1060", "a comment starts with `#`"),
    ("fn f() { a §if b else c }", "K1060", "if condition { a } else { b }"),
    ("fn f() { let mut §a = 1 }", "K1060", "`var`"),
    ("fn f() {\n  fn §g() {}\n}", "K1060", "let g = fn"),
    ("fn f() { x[0§..2] }", "K1060", "a slice is `x[a:b]`"),
    ("fn f() { zeros([§?K]) }", "K1060", "only in a type"),
    ("§def f(x):\n    return x\n", "K1060", "`def` is written `fn`"),
    ("§let a = 1", "K1060", "const name"),
    ("import std.nn§", "K1060", "import std.nn { gelu, softmax }"),
    ("fn f() { if a { §return b }; c }", "K1070", "last expression"),
    ("effect E { fn e() §{ 1 } }", "K1060", "no bodies"),
    ("effect E { fn e(§x) }", "K1110", "needs a type"),
    ("format csr §{ dense }", "K1060", "expected"),
    ("structure w[W] §= j <= i", "K1060", "expected `(`"),
    ("kernel k() { parallel i in xs §{} }", "K1060", "expected"),
    ("fn f() { fn(x) §with Pure { x } }", "K1060", "a declared function"),
    ("fn f() with Pure§, Io { }", "K1060", "stands alone"),
    ("fn f() { fn(§(a, b)) { a } }", "K1060", "unpack a tuple"),
    ("fn f() { print(f§'{x}') }", "K1060", "no f-strings"),
    ('fn f() { ""§"Does nothing.""" }', "K1060", "no docstrings"),
    ("fn f() -> f32 requires §512 {}", "K1060", "a name"),
    ("fn f(x: f32[N, N] is §) {}", "K1060", "`is` takes a format"),
    ("fn f() { x §is lower }", "K1060", "`is` stands only in a type"),
    ("fn f() { handle g() { e(a) §-> resume() } }", "K1060", "a clause is written"),
    ("fn f() { route x to e §top 2 }", "K1060", "routing is written"),
    ("fn f() { route §x where r(x) }", "K1060", "routing is written"),
    ("fn f() { if target has §{ a } else { b } }", "K1060", "a name"),
    ("fn f() { §g(x) = 1 }", "K1100", "cannot be assigned"),
    ("fn f() { §(a, b) += 1 }", "K1100", "cannot be assigned"),
    ("fn f(§x) {}", "K1110", "`x` needs a type"),
    ("fn f() { g(a = 1, §2) }", "K1120", "positional"),
    ("fn f() { g(a = 1, §a = 2) }", "K1120", "twice"),
    ("fn f() { g(§*a) }", "K1130", "`*` spreads"),
    ("fn f() { g(§axis: 1) }", "K1130", "`name = value`"),
    ("fn f() { [§a = 1] }", "K1130", "only in a call"),
]


@pytest.mark.parametrize(("marked", "code", "words"), CASES, ids=[case[0][:40] for case in CASES])
def test_one_error_at_the_right_place(marked, code, words):
    (error,) = errors(marked.replace("§", ""))
    assert (error.code, error.span.start) == (code, marked.index("§")), error
    assert words in error.message


def test_all_errors_come_in_one_run_and_names_survive():
    text = """
import a.b { x y }
struct S { a: }
fn header(x: ) { 1 + }
fn body[N](x: f32[N]) -> f32 {
  let a = * 2
  if a { return 1 } else { g(1 2) }
  a
}
fn unclosed() {
  g(
const c = 1
fn early() { }
  a }
type T =
fn good() { 1 }
"""
    tree, found = parse(Source("test.kina", text))
    assert [error.line for error in found] == [2, 3, 4, 4, 6, 7, 7, 11, 14, 15]
    broken = {name for item in tree.declarations if isinstance(item, ast.Broken) for name in item.names}
    assert broken >= {"x", "y", "S", "header", "T"}
    functions = {item.name: item for item in tree.declarations if isinstance(item, ast.Function)}
    assert {name for name, item in functions.items() if item.body} == {"early", "good"}
    assert unparse(functions["body"].parameters[0]) == "x: f32[N]"
    assert "unclosed" in functions


@pytest.mark.parametrize(
    "nest",
    [
        lambda n: "f(" * n + "1" + ")" * n,
        lambda n: "[" * n + "]" * n,
        lambda n: "-" * n + "1",
        lambda n: "1" + " + 1" * n,
        lambda n: "a" + ".b" * n,
        lambda n: "if a { 1 } else " * n + "{ 2 }",
        lambda n: "{ " * (n // 2) + "1 # deep\n" + " }" * (n // 2),
    ],
)
def test_depth(nest):
    assert [error.code for error in errors(f"fn f() {{ {nest(3000)} }}")] == ["K1090"]
    tree = module(f"fn f() {{ {nest(MAX_DEPTH - 10)} }}")
    assert module(unparse(tree)) == tree


def test_damaged_text_gives_errors_in_plain_words():
    rng = random.Random(3)
    pieces = re.findall(r"\w+|\s+|.", EVERYTHING)
    refused = 0
    for _ in range(300):
        damaged = list(pieces)
        for _ in range(rng.randrange(1, 6)):
            damaged[rng.randrange(len(damaged))] = rng.choice(["", "\n", "\0", '"', rng.choice(pieces)])
        text = "".join(damaged[: rng.choice([len(damaged), rng.randrange(len(damaged))])])
        found = errors(text)
        refused += bool(found)
        for error in found:
            assert re.fullmatch(r"K1\d\d0", error.code)
            assert 0 <= error.span.start <= error.span.end <= len(text)
            assert not re.search(r"LPAR|RPAR|BRAC|_END|\$END|NAME|LITERAL|_COMMA", str(error))
    assert refused > 200


@pytest.mark.parametrize("body", ["[g(i) for i in 0..3]", "sum(g(i) for i in 0..3)"])
def test_a_comprehension_is_pointed_to_vmap(body):
    assert "vmap" in errors(f"fn f() {{ {body} }}")[0].help
