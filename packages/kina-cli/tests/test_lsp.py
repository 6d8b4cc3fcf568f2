import random
from pathlib import Path

import pytest
from lsp_support import CURSOR, Editor, covered, edited, offset, position
from lsprotocol import types
from pygls.uris import to_fs_path

from kina.checking import check

GPT2 = (Path(__file__).parents[3] / "examples/gpt2.kina").read_text("utf-8")
LAYERS = """\
# A layer.
struct Dense[I, O] {
  # Input first.
  weight: f32[I, O],
}
# Applies it.
fn apply[I, O](p: Dense[I, O], x: f32[I]) -> f32[O] { x @ p.weight }
"""
HEAD = "import layers { Dense, apply }\nimport std.nn { softmax }\nfn f[N](p: Dense[N, 3], x: f32[N]) {\n"
SHARDED = """\
import std.nn { gelu }
fn f[M: Mesh(data), B, D](x: f32[B @ M.data, D], w: f32[D, D] is replicated) -> f32[B @ M.data, D]
  where B % M.data == 0 with Pure
{
  let h = x @ w
  let g = gelu(h)
  let twice = w * 2
  let v = twice
  let (again, (_, other)) = (g, both(h, w))
  let first = both(h, w).0
  (again + first) @ (v + other)
}
fn both[B, D](x: f32[B, D], w: f32[D, D]) { (x + 1, w + 1) }
"""


@pytest.fixture(scope="module")
def editor():
    editor = Editor()
    yield editor
    editor.quit()


@pytest.fixture
def uri(tmp_path):
    (tmp_path / "a é").mkdir()
    (tmp_path / "a é/layers.kina").write_text(LAYERS)
    return (tmp_path / "a é/main.kina").as_uri()


def beside(uri, name):
    return f"{uri.rpartition('/')[0]}/{name}"


def whole(text):
    return types.Range(position(text, 0), position(text, len(text)))


def hinted(editor, uri):
    text = editor.texts[uri]
    for hint in editor.ask("inlay_hint", types.InlayHintParams, uri, range=whole(text))[::-1]:
        at = offset(text, hint.position)
        text = text[:at] + hint.label + text[at:]
    return text


def test_diagnostics_follow_the_text(editor, uri):
    assert not editor.check(uri, GPT2)
    broken = GPT2.replace("where S <= C, ", "where ")
    [error] = editor.check(uri, broken)
    [expected] = check(broken).diagnostics
    assert (error.code, error.message) == (expected.code, expected.message)
    assert covered(broken, error.range) == expected.span.text
    assert not editor.check(uri, GPT2)


@pytest.mark.parametrize("start", ["", "\ufeff", "# \u2028 \f\r\n"])
def test_columns_count_utf16(editor, uri, start):
    text = f'{start}fn f(𝑥: f32) {{ print("😀", 𝑥, missing) }}'
    [error] = editor.check(uri, text)
    assert covered(text, error.range) == "missing"
    found = editor.at_cursor("hover", types.HoverParams, uri, text.replace("𝑥, ", f"{CURSOR}𝑥, "))
    assert covered(text, found.range) == "𝑥"


def test_a_buffer_without_a_file(editor):
    assert [each.code for each in editor.check("untitled:Untitled-1", "fn f() { g }")] == ["K1200"]


def test_an_unsaved_import(editor, uri):
    text, other = HEAD + "apply(p, x) }", beside(uri, "layers.kina")
    assert not editor.check(uri, text)
    editor.check(other, LAYERS.replace("p.weight }", "p.wait }"))
    [error] = editor.diagnostics(uri)
    assert (error.code, covered(text, error.range)) == ("K1220", "layers")
    assert error.related_information[0].location.uri == other
    editor.close(other)
    assert not editor.diagnostics(uri)


def test_an_import_that_appears_on_disk(editor, uri):
    assert editor.check(uri, "import later { n }")
    other = beside(uri, "later.kina")
    Path(to_fs_path(other)).write_text("const n = 1")
    changes = [types.FileEvent(other, types.FileChangeType.Created)]
    editor.notify("workspace_did_change_watched_files", types.DidChangeWatchedFilesParams(changes))
    assert not editor.diagnostics(uri)


def test_staged_checks_and_layouts_come_second(editor, uri):
    assert not editor.check(uri, SHARDED)
    assert not editor.diagnostics(uri)
    text = hinted(editor, uri)
    for expected in ("h: f32[B @ M.data, D] =", "g: f32[B @ M.data, D] =", "v: f32[D, D] is replicated ="):
        assert expected in text
    assert "(again: f32[B @ M.data, D], (_, other: f32[D, D] is replicated)) =" in text
    assert "first: f32[B @ M.data, D] =" in text
    gathered = SHARDED.replace("-> f32[B @ M.data, D]", "-> f32[B, D] is replicated")
    assert not editor.check(uri, gathered)
    codes = [each.code for each in editor.diagnostics(uri)]
    assert codes == [each.code for each in check(gathered).diagnostics]
    assert codes[0].startswith("K4")


def test_hints(editor, uri):
    editor.write(uri, HEAD + "let (y, n) = (apply(p, x), N); var k = compress(x, x > 0); let z: f32 = 1; y }")
    text = hinted(editor, uri)
    assert "x: f32[N]) -> f32[3] {\nlet (y: f32[3], n) = " in text
    assert "var k: f32[" in text and "'" not in text
    assert "let z: f32 = 1" in text


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("let y = apply(p, x); ‸y", ["y: f32[3]"]),
        ("ap‸ply(p, x)", ["fn apply[I, O](p: Dense[I, O], x: f32[I]) -> f32[O]\n```", "Applies it."]),
        ("p.wei‸ght", ["weight: f32[N, 3]", "Input first."]),
        ("x ‸@ p.weight", ["\nf32[3]\n"]),
        ("soft‸max(x)", ["fn softmax["]),
        ("let sum = 1.0; su‸m(x)", ["fn sum(x, axis = ..., keepdims = ...)"]),
        ("let g = fn(‸v) { v }; (g(x), g(p))", ["v: f32[N]\nv: "]),
        ("let y = missing; let z = x * 2; z‸", ["z: f32[N]"]),
    ],
)
def test_hover(editor, uri, body, expected):
    shown = editor.at_cursor("hover", types.HoverParams, uri, f"{HEAD}{body} }}").contents.value
    assert all(each in shown for each in expected), shown


@pytest.mark.parametrize(
    ("body", "file", "expected"),
    [
        ("let y = x; let y = ‸y; y", "main", "y = x"),
        ("let y = x; { let y = 1 }; ‸y", "main", "y = x"),
        ("for i in 0..N { print(x[‸i]) }", "main", "i in 0"),
        ("zeros([‸N])", "main", "N](p"),
        ("let apply = x; ‸apply(p, x)", "layers", "apply[I"),
        ("p.‸weight", "layers", "weight: f32"),
        ("apply(p, ‸x = x)", "layers", "x: f32[I]"),
        ("‸softmax(x)", "nn", "softmax["),
    ],
)
def test_definition(editor, uri, body, file, expected):
    found = editor.at_cursor("definition", types.DefinitionParams, uri, f"{HEAD}{body} }}")
    path = Path(to_fs_path(found.uri))
    text = editor.texts.get(found.uri) or path.read_text("utf-8")
    assert path.stem == file
    assert text[offset(text, found.range.start) :].startswith(expected)


@pytest.mark.parametrize(
    ("text", "offered", "withheld"),
    [
        (HEAD + "let y = x\n‸\nlet z = 1 }", "y x N apply softmax reshape f32 while", "z"),
        (HEAD + "let y = sum(p.‸\n}\nfn g() {}", "weight", "x sum"),
        (HEAD + "let q = (p, x)\nif q.0.we‸", "weight", "x"),
        (HEAD + "for i in 0..‸", "N", "weight"),
        (HEAD + "x.‸ }", "shape dtype", "weight"),
        (HEAD + "# p.‸\n}", "", "weight x"),
        (HEAD + "1.‸ }", "", "shape x"),
        ("fn f[M: Mesh(data, model), B](x: f32[B @ M.‸", "data model", "B"),
        ("import std.‸", "nn optim", "sum"),
        ("import std.nn { gelu, ‸", "softmax", "sum"),
        ("import ‸", "std layers", "main"),
        ("import layers {\n  ‸ }", "Dense apply", "sum"),
    ],
)
def test_completion(editor, uri, text, offered, withheld):
    labels = {each.label for each in editor.at_cursor("completion", types.CompletionParams, uri, text)}
    assert labels >= set(offered.split())
    assert labels.isdisjoint(withheld.split())


@pytest.mark.parametrize("start", ["", "# About.\n\n", "import std.nn { softmax }\n"])
def test_completing_a_name_of_std_imports_it(editor, uri, start):
    items = editor.at_cursor("completion", types.CompletionParams, uri, start + "fn f(x: f32) { gelu‸(x) }")
    [item] = (each for each in items if each.label == "gelu")
    assert check(edited(editor.texts[uri], item.additional_text_edits)).ok


def test_formatting(editor, uri):
    def edits(text):
        editor.write(uri, text)
        options = types.FormattingOptions(8, False)
        return editor.ask("formatting", types.DocumentFormattingParams, uri, options=options)

    text = 'fn f( ){print("😀",1)}'
    assert edited(text, edits(text)) == 'fn f() { print("😀", 1) }\n'
    assert not edits("fn f( {")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("fn f[N](x: f32[N]){ x[0] }", "fn f[N](x: f32[N]) where N >= 1 {"),
        ("fn f[N](x: f32[N]) -> f32 with Pure\n{ x[0] }", "where N >= 1"),
        ("fn f[N](x: f32[N]) { x[0] }\nfn g[K](x: f32[K]) { f(x) }", "where K >= 1"),
        (GPT2.replace("where S <= C, ", "where "), "where D % H == 0, "),
        (GPT2.replace(" where D % H == 0 {", " {"), "D % H == 0 {"),
        (GPT2.replace("transpose(p.wte.weight)", "p.wte.weight"), GPT2),
        (GPT2.replace("transpose(qkv[1])", "qkv[1]"), GPT2),
        (GPT2.replace("transpose(mixed, [1, 0, 2])", "mixed"), GPT2),
        ("fn f[A, B, C](a: f32[B, A], b: f32[B, C]) -> f32[A, C] { a @ b }", "transpose(a) @ b"),
        ("fn f[A, B, C](a: f32[A, B, C]) -> f32[C, A, B] { a * 2 }", "transpose(a * 2, [2, 0, 1])"),
        ("fn f[A, B](a: f32[A, B], b: f32[B, A]) -> f32[A, B] { a + b }", "a + transpose(b)"),
        (
            "fn g[A, B](w: f32[A, B], x: f32[A]) { x }\nfn f[A, B](w: f32[B, A], x: f32[A]) { g(w, x) }",
            "g(transpose(w), x)",
        ),
        ("struct S[N] { a: f32[N - 1] }", "S[N] where N >= 1 {"),
        ("fn f[M: Mesh(data), B](x: f32[B @ M.data]) { x }", "where B % M.data == 0"),
    ],
)
def test_a_quick_fix_makes_the_program_check(editor, uri, text, expected):
    problem = editor.check(uri, text)[0]
    context = types.CodeActionContext([problem])
    actions = editor.ask("code_action", types.CodeActionParams, uri, range=problem.range, context=context)
    fixed = [edited(text, action.edit.changes[uri]) for action in actions]
    assert expected in fixed[0]
    assert all(check(each).diagnostics == [] for each in fixed)


def test_no_fix_is_offered_that_a_caller_would_break(editor, uri):
    [problem] = editor.check(uri, "fn f[N](x: f32[N]) -> f32 { x[2] }\nfn g() { f(zeros([1])) }")
    context = types.CodeActionContext([problem])
    assert not editor.ask("code_action", types.CodeActionParams, uri, range=problem.range, context=context)


def test_every_request_is_answered_on_damaged_text(editor, uri):
    chance = random.Random(0)
    for _ in range(12):
        at = chance.randrange(len(GPT2))
        text = GPT2[:at] + CURSOR + GPT2[at + chance.choice([0, 1, 9, 9999]) :]
        editor.at_cursor("hover", types.HoverParams, uri, text)
        editor.ask("definition", types.DefinitionParams, uri, position=position(text, at))
        editor.ask("completion", types.CompletionParams, uri, position=position(text, at))
        assert len(hinted(editor, uri)) >= len(text) - 1
    editor.write(uri, "")
    assert editor.ask("hover", types.HoverParams, uri, position=types.Position(9, 9)) is None
