import io
import os
import sys

import pytest

from kina.cli import main

UNTIDY, TIDY = "fn f( x:f32 ){x}# é", "fn f(x: f32) { x }  # é\n"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a.kina").write_text(UNTIDY, "utf-8")
    return tmp_path / "a.kina"


def test_check_lists_and_writes_nothing(file, capsys):
    assert main(["fmt", "--check", str(file)]) == 1
    assert (capsys.readouterr().out, file.read_text("utf-8")) == (f"{file}\n", UNTIDY)
    assert main(["fmt", str(file)]) == 0
    written = file.stat()
    assert main(["fmt", "--check", str(file)]) == main(["fmt", str(file)]) == 0
    assert (file.read_text("utf-8"), file.stat().st_ino) == (TIDY, written.st_ino)


def test_a_link_and_the_permissions_are_kept(file, tmp_path):
    file.chmod(0o640)
    (tmp_path / "link.kina").symlink_to(file.name)
    assert main(["fmt", str(tmp_path / "link.kina")]) == 0
    assert (file.read_text("utf-8"), file.stat().st_mode & 0o777) == (TIDY, 0o640)
    assert (tmp_path / "link.kina").is_symlink()


def test_a_directory_with_a_broken_file(tmp_path, capsys):
    texts = {"a.kina": "fn f( {", "b/c.kina": UNTIDY, ".hidden/d.kina": UNTIDY, "e.txt": UNTIDY}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, "utf-8")
    assert main(["fmt", str(tmp_path), str(tmp_path / "absent.kina")]) == 1
    assert {name: (tmp_path / name).read_text("utf-8") for name in texts} == texts | {"b/c.kina": TIDY}
    errors = capsys.readouterr().err
    assert "K1050" in errors and "K1000" in errors


def test_a_failed_write_loses_nothing(file, tmp_path, monkeypatch, capsys):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert main(["fmt", str(file)]) == 1
    assert "No space left" in capsys.readouterr().err
    assert (list(tmp_path.glob("*kina*")), file.read_text("utf-8")) == ([file], UNTIDY)


@pytest.mark.parametrize(
    ("data", "options", "status", "printed"),
    [
        (UNTIDY.encode(), [], 0, TIDY),
        (UNTIDY.encode("utf-16"), [], 0, TIDY),
        (TIDY.encode(), ["--check"], 0, ""),
        (TIDY.replace("\n", "\r\n").encode(), ["--check"], 1, "-\n"),
        (UNTIDY.encode("latin-1"), [], 1, ""),
    ],
)
def test_standard_input(data, options, status, printed, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert (main(["fmt", *options, "-"]), capsys.readouterr().out) == (status, printed)
