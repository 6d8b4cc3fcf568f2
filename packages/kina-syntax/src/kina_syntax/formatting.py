"""Formats a file, and makes sure that nothing but its spacing has changed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields

from kina_syntax import ast
from kina_syntax.diagnostic import Diagnostic
from kina_syntax.lexer import tokenize
from kina_syntax.parser import parse
from kina_syntax.source import Source, Span
from kina_syntax.stack import deep_stack
from kina_syntax.style import styled

__all__ = ["formatted"]


@deep_stack()
def formatted(source: Source) -> str | Sequence[Diagnostic]:
    """The text in the one style, or the errors that keep it from having one."""
    before, errors = parse(source)
    if errors:
        return errors
    result = Source(source.name, styled(source))
    if result == source:
        return result.text
    after, errors = parse(result)
    if errors or _meaning(before) != _meaning(after) or _comments(source) != _comments(result):
        title = "formatting would change this file's meaning; the fault is Kina's, not the program's"
        return [
            Diagnostic("error", "K9010", title, Span(source, 0, 0), help="please report it with the file")
        ]
    return result.text


def _meaning(part: object) -> object:
    """A tree without its spans and comments. A comment may pass a comma, and so change its owner."""
    if isinstance(part, ast.Node):
        kept = (each.name for each in fields(part) if each.compare and not each.name.endswith("comments"))
        return type(part), [_meaning(getattr(part, name)) for name in kept]
    return list(map(_meaning, part)) if isinstance(part, tuple) else part


def _comments(source: Source) -> list[str]:
    return [comment.text for comment in tokenize(source)[1]]
