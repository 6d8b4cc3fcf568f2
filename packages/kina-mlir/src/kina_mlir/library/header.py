"""Writes a library's header, which is C99 and C++."""

from __future__ import annotations

import re

from kina_mlir.library.core import NATIVE
from kina_mlir.library.description import Library

_USAGE = """\
Written by `kina build` from {origin}, for {target}.

Each function checks its arguments, never writes to them, and returns KINA_OK or an error code, which it
explains in `error` unless that is null. It sets `results`, and zeroes them if it fails. Any number of
threads may call at once."""

_CHECK = """\
Given KINA_ABI_VERSION, returns KINA_OK if the library has that version and this CPU can run it.
Every function checks the CPU too; this lets a program choose between libraries beforehand."""

_FREE = "Frees results of this library's functions, and zeroes them. Zeroed ones are skipped."


def header(library: Library) -> str:
    guard = f"KINA_HEADER_{library.name}"
    functions = [
        f"{_comment(export.documentation)}\n{prototype(symbol)};"
        for export, symbol in zip(library.exports, library.functions, strict=True)
    ]
    parts = [
        _comment(_USAGE.format(origin=library.origin, target=library.target.name)),
        f"#ifndef {guard}\n#define {guard}",
        (NATIVE / "include/kina/library.h").read_text("utf-8").rstrip(),
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *functions,
        f"{_comment(_FREE)}\nvoid {library.service('free')}(kina_tensor* results, size_t count);",
        f"{_comment(_CHECK)}\nint {library.service('check')}(int abi_version, kina_error* error);",
        "#ifdef __cplusplus\n}\n#endif",
        "#endif",
    ]
    return "\n\n".join(parts) + "\n"


def prototype(symbol: str) -> str:
    return (
        f"int {symbol}(\n"
        "    const kina_tensor* arguments, size_t argument_count,\n"
        "    const kina_dimension* dimensions, size_t dimension_count,\n"
        "    kina_tensor* results, size_t result_count, kina_error* error)"
    )


def _comment(text: str) -> str:
    """Whatever the text holds, it can neither end the comment nor make a compiler warn."""
    shown = "".join(each if each.isprintable() or each == "\n" else " " for each in text)
    parted = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", shown)
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in parted.split("\n")), " */"])
