"""Reads a source file from disk, whatever its editor did to it."""

from __future__ import annotations

import codecs
import os
from pathlib import Path

from kina_syntax.diagnostic import Diagnostic
from kina_syntax.source import Source, Span

__all__ = ["read_source"]

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "UTF-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "UTF-16"),
)


def read_source(path: str | os.PathLike[str]) -> Source | Diagnostic:
    """The text of a file in UTF-8, or in UTF-16 or UTF-32 with a byte-order mark; else why it has none."""
    name = os.fspath(path)
    whole = Span(Source(name, ""), 0, 0)
    try:
        data = Path(name).read_bytes()
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        return Diagnostic("error", "K1000", f"cannot read {name}: {reason}", whole)
    encoding = next((encoding for marks, encoding in _MARKS if data.startswith(marks)), "UTF-8")
    cure = "save the file as UTF-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        start = len(Source(name, data[: error.start].decode(encoding, "replace")).text)
        span = Span(Source(name, data.decode(encoding, "replace")), start, start + 1)
        label = f"byte 0x{data[error.start]:02x} cannot stand here"
        return Diagnostic("error", "K1010", f"this file is not {encoding} text", span, label, help=cure)
    if "\0" in text:
        title = "this file holds zero bytes: it is binary, or UTF-16 without a byte-order mark"
        return Diagnostic("error", "K1010", title, whole, help=cure)
    return Source(name, text)
