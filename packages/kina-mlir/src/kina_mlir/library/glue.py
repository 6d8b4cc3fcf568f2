"""Writes the C that defines a library's exported symbols, over native/library/library.h."""

from __future__ import annotations

import json

from kina_mlir.library.description import Library, entry_symbol
from kina_mlir.library.header import prototype


def glue(library: Library) -> str:
    target = library.target
    features = "".join(f"{json.dumps(feature)}, " for feature in target.features)
    entries = [entry_symbol(position) for position in range(len(library.exports))]
    lines = [
        '#include "library/library.h"',
        f"static const char* const features[] = {{{features}NULL}};",
        f"static const kina_target target = {{{json.dumps(target.name)}, features}};",
        _constant("note", library.note, 'section(".note.kina"), aligned(4), used'),
        *(f"__typeof__(*(kina_entry)NULL) {entry};" for entry in entries),
        f"const kina_entry {library.service('entries')}[] = {{{', '.join(entries)}}};",
        f"int {library.service('check')}(int abi_version, kina_error* error) {{",
        "  return kina_check(&target, abi_version, error);",
        "}",
        f"void {library.service('free')}(kina_tensor* results, size_t count) {{",
        "  kina_free(results, count);",
        "}",
    ]
    for export, symbol, entry in zip(library.exports, library.functions, entries, strict=True):
        lines += [
            _constant(f"table_of_{entry}", export.table, "aligned(8)"),
            f"{prototype(symbol)} {{",
            f"  return kina_invoke(&target, table_of_{entry}, {entry}, arguments, argument_count,",
            "                     dimensions, dimension_count, results, result_count, error);",
            "}",
        ]
    return "\n".join(lines) + "\n"


def _constant(name: str, content: bytes, attributes: str) -> str:
    escaped = "".join(f"\\x{byte:02x}" for byte in content)
    return f'__attribute__(({attributes})) static const unsigned char {name}[{len(content)}] = "{escaped}";'
