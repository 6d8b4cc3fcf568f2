"""The checker's interface: messages, counterexamples, imports, and input that is large or damaged."""

import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from kina_smt import Solver, Timeout
from kina_syntax import Source, ast, parse
from kina_syntax.formatting import formatted
from kina_types import check, check_file
from kina_types.checker import library
from kina_types.checker.builtins.table import prelude
from kina_types.checker.nodes import descendants
from kina_types.checker.terms import Builtin
from kina_types.core.verify import verify

PROGRAMS = Path(__file__).parent / "programs"
SPECIFICATION = Path(__file__).parents[3] / "specs" / "language.md"
EXAMPLES = Path(__file__).parents[3] / "examples"
STD = Path(library.__file__).parents[1] / "std"


def summary(checked):
    return [(Path(each.file).name, each.line, each.code) for each in checked.diagnostics]


def test_an_error_shows_the_place_the_counterexample_and_the_cure():
    text = "fn split[B, S, D, H](x: f32[B, S, D]) where H >= 1 {\n  reshape(x, [B, S, H, D // H])\n}"
    checked = check(text, "model.kina")
    assert (checked.ok, checked.module) == (False, None)
    (diagnostic,) = checked.diagnostics
    assert str(diagnostic) == (
        "error[K2110]: this reshape changes the number of elements\n"
        "  --> model.kina:2:3\n"
        " 2 |   reshape(x, [B, S, H, D // H])\n"
        "   |   ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ x is f32[B, S, D]\n"
        "   = with B = 1, S = 1, D = 1, H = 2, x has 1 element and the result would have 0\n"
        "   = help: add `where D % H == 0` to split"
    )


@pytest.mark.parametrize(
    ("text", "counterexample"),
    [
        ("fn f[N](x: f32[N]) { x[-1] }", {"N": 0}),
        ("fn f[N](x: f32[N]) { for i in 0..N {}; for i in 0..N { x[i + 1] } }", {"N": 1, "i": 0}),
        ("fn f[N, M](x: f32[N]) where N > M, M >= 5 { x[7] }", {"N": 6, "M": 5}),
        ("fn f[N](x: f32[N]) { let y: f32[?Kept] = x[x > 0]; y[1] }", {"N": 1, "Kept": 1}),
        ("fn f[N](x: f32[N], at: Index[N]) { x[at + 1] }", {"N": 1, "at": 0}),
        ("fn g[K](x: f32[K]) where K >= 3 { x }\nfn f[N](x: f32[N + 1]) { g(x) }", {"N": 1}),
        ("fn f[N](x: f32[N]) { let y = x[x > 0]; x[0] }", {"N": 0}),
        ("fn f(x: f32[2]) { x + f64(x) }", None),
    ],
)
def test_counterexamples_are_the_smallest_and_in_the_users_names(text, counterexample):
    (diagnostic,) = check(text).diagnostics
    assert diagnostic.counterexample == counterexample


def test_undecided_is_an_error_of_its_own(monkeypatch):
    monkeypatch.setattr(Solver, "discharge", lambda *_, **__: Timeout())
    (diagnostic,) = check("fn f[N, M](x: f32[N]) { x[M * M] }").diagnostics
    assert (diagnostic.severity, diagnostic.code, diagnostic.counterexample) == ("error", "K2400", None)


def test_gpt2_needs_neither_z3_nor_numpy():
    script = (
        f"import sys; sys.path[:] = {sys.path!r}; import kina_types;"
        f"assert kina_types.check_file({str(PROGRAMS / 'gpt2.kina')!r}).ok;"
        "assert not {'z3', 'numpy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", library.names())
def test_all_of_std_checks_and_is_documented(name):
    module = library.module(name)
    checked = check(module.span.source.text)
    assert checked.diagnostics == []
    assert verify(checked.module) == []
    for function in checked.module.functions:
        assert function.doc
        assert function.name.startswith(("_", "std.")) or f"`{function.name}(" in SPECIFICATION.read_text()


def test_the_specification_has_every_builtin_with_its_parameters():
    text = re.sub(r" = [-\w.]+", "", SPECIFICATION.read_text())
    builtins = [term for term in prelude().values() if isinstance(term, Builtin)]
    forms = [f"`{each.name}({', '.join(each.parameters).replace('*', '')})`" for each in builtins]
    assert [form for form in forms if form not in text] == []
    for example in re.findall(r"```kina\n(.*?)```", SPECIFICATION.read_text(), re.DOTALL):
        assert check(example).diagnostics == []


def test_the_specification_has_all_of_std_with_its_parameters():
    text = re.sub(r" = (\([^)]*\)|[-\w.]+)", "", SPECIFICATION.read_text())
    files = sorted(STD.glob("*.kina"))
    assert files
    for path in files:
        source = path.read_text("utf-8")
        for name in re.findall(
            r"^(?:fn|struct|effect|format|structure|type|const) ([^_\W]\w*)", source, re.M
        ):
            assert re.search(rf"`(effect )?{name}\b", text), f"std.{path.stem} has {name}"
        for each in parse(Source(path.name, source))[0].declarations:
            if isinstance(each, ast.Function) and not each.name.startswith("_"):
                assert f"`{each.name}({', '.join(parameter.name for parameter in each.parameters)}" in text


@pytest.mark.parametrize("folder", [STD, EXAMPLES], ids=["std", "examples"])
def test_the_programs_that_ship_are_formatted(folder):
    texts = {path.name: path.read_text("utf-8") for path in folder.glob("*.kina")}
    assert texts
    assert [name for name, text in texts.items() if formatted(Source(name, text)) != text] == []


def test_the_type_asked_of_a_struct_reaches_the_calls_that_make_its_fields():
    text = """
    struct Linear[I, O] { weight: f32[I, O] }
    struct Net[D, L] { first: Linear[D, 3 * D], rest: List[Linear[D, D], L] }
    fn blank[I, O]() -> Linear[I, O] { Linear(zeros([I, O])) }
    fn net[D]() -> Net[D, 2] { Net(first = blank(), rest = [blank(), blank()]) }
    """
    assert check(text).diagnostics == []
    assert not check(text.replace("first = blank()", "first = blank(D, D)")).ok


# Imports.


def write(directory, **files):
    for name, text in files.items():
        path = directory.joinpath(*name.split("__")).with_suffix(".kina")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    return directory / "main.kina"


def test_imports_are_relative_to_the_importer_and_shared(tmp_path):
    main = write(
        tmp_path,
        main="import lib.layers { apply }\nimport lib.base { Dense, WIDTH }\n"
        "fn helper(p: Dense[WIDTH]) -> f32[4] { apply(p) }",
        lib__layers="import base { Dense }\nimport std.nn { relu }\nconst TWO = 2\n"
        "fn helper(x: f32) { x }\nfn apply[N](p: Dense[N], by: f32 = helper(TWO)) { relu(p.w) * by }",
        lib__base="const WIDTH = 4\nstruct Dense[N] { w: f32[N] }",
    )
    checked = check_file(main)
    assert checked.diagnostics == []
    assert verify(checked.module) == []
    names = [function.name for function in checked.module.functions]
    assert names[0] == "helper"
    assert sorted(names[1:]) == ["lib.layers.apply", "lib.layers.helper", "std.nn.relu"]
    assert [Path(source.name).stem for source in checked.sources] == [
        "main",
        "layers",
        "base",
        "nn",
        "random",
    ]


def test_text_without_a_path_imports_from_the_working_directory(tmp_path, monkeypatch):
    write(tmp_path, other="fn one() { 1 }")
    monkeypatch.chdir(tmp_path)
    assert check("import other { one }\nfn two() { one() + 1 }").ok


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"main": "\nimport a { f }\nfn g() { f() }"}, [("main.kina", 2, "K1230")]),
        ({"main": "import std.random { _hash }"}, [("main.kina", 1, "K1240")]),
        ({"main": "import a { f }", "a": "fn g() { 1 }"}, [("main.kina", 1, "K1240")]),
        ({"main": "import a { relu }", "a": "import std.nn { relu }"}, [("main.kina", 1, "K1240")]),
        ({"main": "import a { f }", "a": "\n\nfn f(x: f32[1]) { x[1] }"}, [("a.kina", 3, "K2200")]),
        ({"main": "import main { f }\nfn g() { 1 }"}, [("main.kina", 1, "K1250")]),
        (
            {"main": "import a { f }\nfn g() { f() }", "a": "\nimport main { g }\nfn f() { g() }"},
            [("a.kina", 2, "K1250")],
        ),
        (
            {"main": "import a { f }\nimport b { f }", "a": "fn f() { 1 }", "b": "fn f() { 2 }"},
            [("main.kina", 2, "K1210")],
        ),
        (
            {
                "main": "import a { f }\nstruct S { x: f32 }\nfn g(s: S) { f(s) }",
                "a": "struct S { x: f32 }\nfn f(s: S) { s.x }",
            },
            [("main.kina", 3, "K2010")],
        ),
    ],
)
def test_errors_of_imports(tmp_path, files, expected):
    assert summary(check_file(write(tmp_path, **files))) == expected


def test_a_missing_file_is_a_diagnostic(tmp_path):
    assert summary(check_file(tmp_path / "absent.kina")) == [("absent.kina", 1, "K1000")]


def test_core_text_is_verified():
    assert check_file(Path(__file__).parent / "data" / "version1.kir").ok
    assert not check("(not core)", "wrong.kir").ok


# Large and damaged input.


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"fn f{n}(x: f32) {{ f{n + 1}(x) }}\n" for n in range(600)) + "fn f600(x: f32) { x }",
        "".join(f"const C{n} = C{n + 1} + 1\n" for n in range(600)) + "const C600 = 0",
        "fn f(x: f32) { x" + " + x" * 180 + " }",
        "fn f(x: f32) { " + "exp(" * 100 + "x" + ")" * 100 + " }",
        "fn f[N]() -> i64 { " + "".join(f"if N == {n} {{ {n} }} else " for n in range(60)) + "{ 0 } }",
        "fn f(x: f32[9], i: Index[9][2]) { let j = i\n" + "let j = j + j\n" * 900 + "x[j % 9] }",
    ],
    ids=["calls", "constants", "sum", "nesting", "branches", "indices"],
)
def test_long_chains_do_not_use_up_the_stack(text):
    assert check(text).diagnostics == []


@pytest.mark.parametrize(
    "text",
    [
        "struct S0 { x: f32 }\n" + "".join(f"struct S{n + 1} {{ a: S{n}, b: S{n} }}\n" for n in range(40)),
        "fn f(x: f32) {\nlet t = x\n" + "let t = (t, t)\n" * 40 + "t }",
        "fn two[X: Type](x: X) { (x, x) }\nfn f(x: f32) {\nlet t = x\n" + "let t = two(t)\n" * 40 + "t }",
        "fn f(x: f32) {\nlet g = fn(t) { t }\n" + "let g = fn(t) { g(g(t)) }\n" * 25 + "g(x) }",
    ],
    ids=["structs", "tuples", "generics", "closures"],
)
def test_exponential_programs_are_refused(text):
    assert [each.code for each in check(text).diagnostics] == ["K1290"]


def mutants(seed, count):
    """A function of programs/ with one expression replaced by another, and the declarations that it needs."""
    generator = random.Random(seed)
    files = [parse(Source("", path.read_text()))[0] for path in sorted(PROGRAMS.glob("*.kina"))]
    for _ in range(count):
        module = generator.choice(files)
        functions = [node for node in module.declarations if isinstance(node, ast.Function)]
        victim = generator.choice(functions)
        donors = victim if generator.random() < 0.7 else generator.choice(functions)
        old, new = (
            generator.choice([node for node in descendants(root) if isinstance(node, ast.Expr)] or [root])
            for root in (victim, donors)
        )
        text = module.span.source.text
        changed = (
            text[victim.span.start : old.span.start] + new.span.text + text[old.span.end : victim.span.end]
        )
        words = set(re.findall(r"\w+", changed))
        others = [node for node in module.declarations if node is not victim and "#~" not in node.span.text]
        needed = [
            node for node in others if isinstance(node, ast.Import) or getattr(node, "name", "") in words
        ]
        words.update(word for node in needed for word in re.findall(r"\w+", node.span.text))
        needed = [
            node for node in others if isinstance(node, ast.Import) or getattr(node, "name", "") in words
        ]
        yield "\n".join([*(node.span.text for node in needed), changed])


def test_damaged_programs_are_refused_or_elaborate_to_valid_core():
    accepted = 0
    for text in mutants(seed=1, count=600):
        checked = check(text)
        assert checked.ok != any(each.severity == "error" for each in checked.diagnostics), text
        if checked.ok:
            accepted += 1
            assert len(checked.module.functions) >= len(re.findall(r"^fn ", text, re.MULTILINE)), text
            assert verify(checked.module) == [], text
    assert accepted >= 30
