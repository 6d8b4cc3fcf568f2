"""Makes lark's LALR parser from grammar.lark.

Computing the tables takes longer than checking a typical program, so they ship in tables.json, stamped with
the grammar and the release of lark that made them. If the stamp is not the current one, they are computed
afresh. `python -c "import kina_syntax.tables as t; t.write()"` rewrites the file.
"""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

import lark
from lark.grammar import Rule
from lark.lexer import TerminalDef

_GRAMMAR = Path(__file__).with_name("grammar.lark")
_TABLES = Path(__file__).with_name("tables.json")


def load(builder: object) -> lark.Lark:
    """A parser that calls `builder`'s method of each rule's name as it reduces the rule."""
    tables = json.loads(_TABLES.read_bytes(), object_hook=_restore_keys)
    if tables["stamp"] != stamp():
        return compute(builder)
    parser: lark.Lark = lark.Lark._load_from_dict(tables["data"], tables["memo"], transformer=builder)  # type: ignore[no-untyped-call]
    return parser


def compute(builder: object = None) -> lark.Lark:
    return lark.Lark(_GRAMMAR.read_text("utf-8"), parser="lalr", lexer="basic", transformer=builder)


def stamp() -> dict[str, str]:
    grammar = hashlib.sha256(_GRAMMAR.read_text("utf-8").encode()).hexdigest()
    return {"grammar": grammar, "lark": lark.__version__}


def _restore_keys(entries: dict[str, Any]) -> dict[str | int, Any]:
    return {int(key) if key.isdigit() else key: value for key, value in entries.items()}


def write() -> None:
    data, memo = compute().memo_serialize([TerminalDef, Rule])
    _TABLES.write_text(
        json.dumps({"stamp": stamp(), "data": data, "memo": memo}, separators=(",", ":")) + "\n"
    )
