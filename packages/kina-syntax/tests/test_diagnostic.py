import json

import pytest

from kina_syntax import Diagnostic, Source, Span, read_source, render


def span_of(text, part):
    source = Source("model.kina", text)
    return Span(source, source.text.index(part), source.text.index(part) + len(part))


RESHAPE = Diagnostic(
    "error",
    "K2110",
    "this reshape changes the number of elements",
    span_of("\n" * 13 + "  reshape(x, [H, D // H])\n", "reshape(x, [H, D // H])"),
    "x is f32[D]",
    ("with D = 1, H = 2, x has 1 element and the result would have 0",),
    "add `where D % H == 0` to split_heads",
    {"D": 1, "H": 2},
)


def test_render():
    assert render(RESHAPE).split("\n") == [
        "error[K2110]: this reshape changes the number of elements",
        "  --> model.kina:14:3",
        "14 |   reshape(x, [H, D // H])",
        "   |   ^^^^^^^^^^^^^^^^^^^^^^^ x is f32[D]",
        "   = with D = 1, H = 2, x has 1 element and the result would have 0",
        "   = help: add `where D % H == 0` to split_heads",
    ]
    assert "\x1b[" in render(RESHAPE, colour=True)


def test_json():
    record = json.loads(json.dumps(RESHAPE.to_json()))
    assert [record[key] for key in ("file", "line", "column", "end_column")] == ["model.kina", 14, 3, 26]
    assert record["counterexample"] == {"D": 1, "H": 2}
    assert all(part in record["message"] for part in (RESHAPE.title, RESHAPE.label, RESHAPE.help))


def test_marks_line_up_under_tabs_and_wide_characters():
    diagnostic = Diagnostic("warning", "K2000", "title", span_of("\t宽度 + 高\n  more", "高\n  more"))
    assert diagnostic.column == 7
    assert render(diagnostic).split("\n")[2:] == [" 1 |     宽度 + 高", "   | " + " " * 11 + "^^"]


def test_a_very_long_line_is_cut_around_the_span():
    diagnostic = Diagnostic("error", "K2000", "title", span_of("a" * 5000 + "X" + "b" * 5000, "X"))
    _, _, text, marks = render(diagnostic).split("\n")
    assert len(text) < 250
    assert text[marks.index("^")] == "X"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_encodings_that_are_read(tmp_path, encoding):
    (tmp_path / "a.kina").write_bytes("const π = 3\r\n".encode(encoding))
    assert read_source(tmp_path / "a.kina").text == "const π = 3\n"


def test_files_that_are_refused(tmp_path):
    (tmp_path / "latin.kina").write_bytes("\r\n# größe".encode("latin-1"))
    (tmp_path / "wide.kina").write_bytes("const a = 1".encode("utf-16-le"))
    latin = read_source(tmp_path / "latin.kina")
    assert (latin.code, latin.line, latin.column) == ("K1010", 2, 5)
    assert "UTF-16" in read_source(tmp_path / "wide.kina").title
    assert "No such file" in render(read_source(tmp_path / "missing.kina"))
    assert read_source(tmp_path).code == "K1000"
