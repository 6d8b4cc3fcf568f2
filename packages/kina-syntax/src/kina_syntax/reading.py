"""Reads a source file from disk, whatever its editor did to it."""

from __future__ import annotations

import codecs
import os
import re
from pathlib import Path

from kina_syntax.diagnostic import Diagnostic
from kina_syntax.source import Source, Span

__all__ = ["MAX_SIZE", "decode_source", "read_source", "too_large"]

MAX_SIZE = 16 * 2**20
"""The bytes of a file, and the characters of a text."""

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
        with Path(name).open("rb") as file:
            data = file.read(MAX_SIZE + 1)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        return Diagnostic("error", "K1000", f"cannot read {name}: {reason}", whole)
    return decode_source(name, data)


def decode_source(name: str, data: bytes) -> Source | Diagnostic:
    """What `read_source` makes of a file's bytes."""
    whole = Span(Source(name, ""), 0, 0)
    if len(data) > MAX_SIZE:
        return too_large(name)
    encoding = next((encoding for marks, encoding in _MARKS if data.startswith(marks)), "UTF-8")
    cure = "save the file as UTF-8"
    if "\0" in data.decode(encoding, "replace"):
        title = "this file holds zero bytes: it is binary, or UTF-16 without a byte-order mark"
        return Diagnostic("error", "K1010", title, whole, help=cure)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        start = len(Source(name, data[: error.start].decode(encoding, "replace")).text)
        span = Span(Source(name, data.decode(encoding, "replace")), start, start + 1)
        label = f"byte 0x{data[error.start]:02x} cannot stand here"
        notes = ("it looks like Latin-1 or Windows-1252",) * (encoding == "UTF-8" and _is_western(data))
        title = f"this file is not {encoding} text"
        return Diagnostic("error", "K1010", title, span, label, notes, help=cure)
    return Source(name, text)


def too_large(name: str) -> Diagnostic:
    title = f"this source is larger than {MAX_SIZE >> 20} MiB"
    cure = "pass data as arguments, and split a program into files that import each other"
    return Diagnostic("error", "K1091", title, Span(Source(name, ""), 0, 0), help=cure)


def _is_western(data: bytes) -> bool:
    """Accented letters stand alone or in pairs, where other scripts have runs of high bytes."""
    return not re.search(rb"[\x80-\xff]{3}", data)
