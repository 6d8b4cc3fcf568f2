"""Rewrite programs in the one style, keeping their comments and meaning."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kina.commands import UsageError
from kina.commands.paths import is_directory

if TYPE_CHECKING:
    from kina_syntax import Diagnostic

_STREAM = "-"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="a .kina file, a directory of them, or - for standard input"
    )
    parser.add_argument("--check", action="store_true", help="write nothing, and list the files that differ")


def execute(options: argparse.Namespace) -> int:
    from kina.commands.output import print_diagnostics

    if core := [name for name in options.files if name.endswith(".kir")]:
        raise UsageError(f"{core[0]} is typed core; only .kina files have a style")
    status = 0
    for name in dict.fromkeys(_names(options.files)):
        outcome = _format(name, options.check)
        if not isinstance(outcome, bool):
            print_diagnostics(outcome)
            status = 1
        elif outcome and options.check:
            print(name)
            status = 1
    return status


def _names(words: Sequence[str]) -> Iterator[str]:
    """A directory stands for the .kina files in it, but for those under a hidden directory."""
    for word in words:
        if word == _STREAM or not is_directory(word):
            yield word
            continue
        for path in sorted(Path(word).rglob("*.kina")):
            if path.is_file() and not any(part.startswith(".") for part in path.relative_to(word).parts):
                yield str(path)


def _format(name: str, only_checks: bool) -> bool | Sequence[Diagnostic]:
    """Whether the file differed from its formatted text."""
    from kina.errors import whole_file
    from kina_syntax import Diagnostic, read_source
    from kina_syntax.formatting import formatted
    from kina_syntax.reading import decode_source

    data = sys.stdin.buffer.read() if name == _STREAM else None
    source = read_source(name) if data is None else decode_source("<stdin>", data)
    text = [source] if isinstance(source, Diagnostic) else formatted(source)
    if not isinstance(text, str):
        return text
    if data is not None:
        sys.stdout.buffer.write(b"" if only_checks else text.encode())
        return data != text.encode()
    try:
        differs = Path(name).read_bytes() != text.encode()
        if differs and not only_checks:
            _replace(Path(name).resolve(), text.encode())
    except OSError as error:
        return [Diagnostic("error", "K1000", f"cannot write {name}: {error.strerror}", whole_file(name))]
    return differs


def _replace(path: Path, data: bytes) -> None:
    """A reader, or a crash, finds the whole old file or the whole new one."""
    import os
    import shutil
    import tempfile

    # Renaming needs only the directory's permission, and would overwrite a read-only file.
    path.open("r+b").close()
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".kina-fmt-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        shutil.copymode(path, name)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
