"""CSV and JSON. Text has no element type, so its numbers are Python's, and take their parameter's type."""

from __future__ import annotations

import codecs
import csv
import io
import json
import math
import re
import reprlib
from collections import Counter
from typing import IO

from kina_runtime.values import Table

_INTEGER = re.compile(r"[+-]?[0-9]{1,400}")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_WORDS: dict[str, float] = {"true": True, "false": False} | {
    sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity", "nan")
}

_Row = tuple[int, list[str]]
"""The number of a line, and its cells."""


def read_json(file: IO[bytes], _: int) -> object:
    text = _decoded(file.read(), "strict")
    try:
        return json.loads(text, parse_float=_finite, object_pairs_hook=_fields)
    except json.JSONDecodeError as error:
        is_cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        fault = "truncated" if is_cut else "not JSON"
        cause = error.msg.removesuffix(" at")
        raise ValueError(f"it is {fault}: {cause} at line {error.lineno}, column {error.colno}") from None
    except RecursionError:
        raise ValueError("its lists and objects are nested too deeply") from None


def _fields(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(fields := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {reprlib.repr(key)} twice")
    return fields


def read_csv(file: IO[bytes], _: int) -> Table:
    # Numbers are ASCII, so a header in a spreadsheet's own encoding does no harm.
    text = _decoded(file.read(), "replace")
    delimiter = _delimiter(text)
    rows = _rows(text, delimiter)
    header: tuple[str, ...] = ()
    first_line, first = rows[0]
    if _is_header(first):
        header, rows = tuple(first), rows[1:]
    # Where semicolons part the cells, commas are decimal, and then a point would part thousands.
    has_commas = delimiter == ";" and any("," in cell for _, cells in rows for cell in cells)
    table = Table(header, len(first))
    for line, cells in rows:
        if len(cells) != len(first):
            hint = "; the file may be truncated" * (line == rows[-1][0] and len(cells) < len(first))
            count = f"{len(cells)} column{'s' * (len(cells) != 1)}"
            raise ValueError(f"row {line} has {count}, and row {first_line} has {len(first)}{hint}")
        numbers: list[float] = []
        try:
            for cell in cells:
                numbers.append(_with_comma(cell) if has_commas else _number(cell))
        except ValueError as error:
            name = f" ({reprlib.repr(header[len(numbers)])})" if header else ""
            raise ValueError(f"row {line}, column {len(numbers) + 1}{name}: {error}") from None
        table.append(numbers)
    return table


def _decoded(data: bytes, errors: str) -> str:
    encoding = "UTF-8"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        encoding = json.detect_encoding(data).upper()
    try:
        text = data.decode(encoding, errors).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not {encoding} text (at byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise ValueError("it holds zero bytes: it is binary, or UTF-16 without a byte-order mark")
    return text


def _delimiter(text: str) -> str:
    """That of the last line, since a header may hold anything."""
    lines = (line.strip(" ") for line in reversed(text.splitlines()) if not line.startswith("#"))
    last = re.sub('"[^"]*"', "", next((line for line in lines if line.strip()), ""))
    first = text.lstrip()[:10_000].partition("\n")[0]
    # A file that was cut short may have no delimiter in its last line.
    marks = [mark for mark in ";\t," if mark in last] + [mark for mark in ";\t" if mark in first]
    return marks[0] if marks else " " if " " in last else ","


def _rows(text: str, delimiter: str) -> list[_Row]:
    """Without comments, blank lines, and the empty cells that spreadsheets leave below and to the right."""
    lines = ["" if line.startswith("#") else line for line in io.StringIO(text, newline=None)]
    stripped = (line.strip() for line in lines) if delimiter == " " else lines
    reader = csv.reader(stripped, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise ValueError(f"row {reader.line_num} is truncated or malformed ({error})") from None
    while rows and not any(rows[-1][1]):
        rows.pop()
    if not (filled := [(line, cells) for line, cells in rows if cells]):
        raise ValueError("it has no rows")
    if len(filled[0][1]) == 1:
        # In a single column, a blank line is a missing value, and to skip it would shift the rest.
        return [(line, cells or [""]) for line, cells in rows if line >= filled[0][0] and lines[line - 1]]
    rows = filled
    if all(len(cells) > 1 and not cells[-1] for _, cells in rows):
        return [(line, cells[:-1]) for line, cells in rows]
    return rows


def _is_header(cells: list[str]) -> bool:
    """A first row with a number in it is data, so that a mistake there is reported and not skipped."""
    if any(_DECIMAL.fullmatch(cell.replace(",", ".")) or cell.lower() in _WORDS for cell in cells):
        return False
    return any(cell and cell[0] not in "+-.0123456789" for cell in cells)


def _with_comma(cell: str) -> float:
    if "." in cell:
        raise ValueError(f"{reprlib.repr(cell)} has a point, and this file's decimal mark is the comma")
    return _number(cell.replace(",", ".") if cell.count(",") == 1 else cell)


def _number(cell: str) -> float:
    if _INTEGER.fullmatch(cell):
        return int(cell)
    if _DECIMAL.fullmatch(cell):
        return _finite(cell)
    if cell.lower() in _WORDS:
        return _WORDS[cell.lower()]
    raise ValueError(
        f"{reprlib.repr(cell)} is not a number" if cell else "it is empty; write nan for a missing value"
    )


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{reprlib.repr(text)} is too large for any float")
    return number
