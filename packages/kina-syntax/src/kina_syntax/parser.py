"""Parses a file one declaration at a time, so that an error in one hides nothing in the others."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import cast

import lark

from kina_syntax import ast, layout, messages, tables, tree
from kina_syntax.builder import Builder, MalformedError
from kina_syntax.diagnostic import Diagnostic
from kina_syntax.layout import OPENER, OPENERS, Chunk
from kina_syntax.lexer import Token, tokenize
from kina_syntax.source import Source, Span

__all__ = ["MAX_DEPTH", "parse"]

MAX_DEPTH = 200
"""No tree is deeper, so code that walks one may recurse."""

_MAX_ERRORS_IN_BODY = 20  # each costs one more parse of the body


def parse(source: Source) -> tuple[ast.Module, tuple[Diagnostic, ...]]:
    """The tree of a file and its syntax errors, in order. There is a tree however bad the text is."""
    tokens, comments = tokenize(source)
    declarations: list[ast.Declaration] = []
    errors: list[Diagnostic] = []
    recovering = False
    for chunk in layout.split(tokens):
        declaration, found = _declaration(chunk)
        declarations.append(declaration)
        # What follows an error up to the next declaration is most likely the rest of the broken one.
        if not recovering or _starts_afresh(chunk.tokens[0]):
            errors += found
            recovering = bool(found)
    module = ast.Module(tuple(declarations), span=Span(source, 0, len(source.text)))
    return tree.with_comments(module, comments)[0], tuple(errors)


def _starts_afresh(first: Token) -> bool:
    return first.text in layout.DECLARATIONS or (first.span.column == 1 and first.type in ("NAME", "BINDER"))


@cache
def _parser() -> lark.Lark:
    return tables.load(Builder())


def _run(tokens: list[Token]) -> ast.Declaration | Diagnostic:
    """The declaration that `tokens` spell, or the first error."""
    parser = _parser().parse_interactive("")
    feed = parser.parser_state.feed_token
    at = 0
    try:
        for token in tokens:
            feed(cast("lark.Token", token))
            at += 1
        declaration: ast.Declaration = feed(lark.Token("$END", ""), True)
    except lark.UnexpectedToken:
        return messages.unexpected(tokens, at, _accepted_after(tokens[:at]))
    except MalformedError as error:
        return error.diagnostic
    if len(tokens) > MAX_DEPTH and (deep := tree.first_below(declaration, MAX_DEPTH)):
        title = f"this is nested more than {MAX_DEPTH} levels deep"
        cure = "name its parts with `let`; each operator of a chain such as `a + b + c` is a level"
        return Diagnostic("error", "K1090", title, deep.span, help=cure)
    return declaration


def _accepted_after(tokens: list[Token]) -> set[str]:
    """The terminals that may come next. An LALR parser may reduce before it fails, so this starts again."""
    parser = _parser().parse_interactive("")
    for token in tokens:
        parser.feed_token(cast("lark.Token", token))
    return set(parser.accepts())  # type: ignore[no-untyped-call]


def _declaration(chunk: Chunk) -> tuple[ast.Declaration, list[Diagnostic]]:
    tokens = chunk.tokens
    unreadable = (token.value for token in tokens if token.type == "ERROR" and token.text[0] in "\"'")
    # A string that is not closed swallows brackets, so it is the cause.
    outcome = cast("Diagnostic", next(unreadable, chunk.unbalanced)) if chunk.unbalanced else _run(tokens)
    if not isinstance(outcome, Diagnostic):
        return outcome, []
    span = tokens[0].span.to(tokens[-1].span)
    broken = ast.Broken(_declared_names(tokens), span=span)
    body = _body_start(tokens)
    if tokens[0].type != "FN" or body is None:
        return broken, [outcome]

    opening = tokens[body]
    header = _run([*tokens[: body + 1], Token("RBRACE", "}", opening.span)])
    if not chunk.unbalanced:
        errors = _body_errors(tokens[body:])
        errors = [header, *errors] if isinstance(header, Diagnostic) else errors or [outcome]
    elif isinstance(header, Diagnostic) and header.span.start < outcome.span.start:
        errors = [header]
    else:
        errors = [outcome]
    if not isinstance(header, ast.Function):
        return broken, errors
    return replace(header, body=None, span=span), errors


def _body_start(tokens: list[Token]) -> int | None:
    """Where the first `{` outside all brackets is."""
    depth = 0
    for at, token in enumerate(tokens):
        if token.type == "LBRACE" and depth == 0:
            return at
        depth += (token.type in OPENERS) - (token.type in OPENER)
    return None


def _body_errors(body: list[Token]) -> list[Diagnostic]:
    """The errors of a block with matched brackets: each faulty statement is blanked out in turn."""
    stand_in = Token("NAME", "_", body[0].span)
    header = [Token("CONST", "const", stand_in.span), stand_in, Token("_EQUALS", "=", stand_in.span)]
    errors: list[Diagnostic] = []
    while len(errors) < _MAX_ERRORS_IN_BODY and isinstance(error := _run(header + body), Diagnostic):
        if error in errors:
            break
        errors.append(error)
        at = next((i for i, token in enumerate(body) if token.span.end > error.span.start), None)
        statement = None if at is None else _statement_around(body, at)
        if statement is None or error.code == "K1090":  # the statements around it are as deep
            break
        start, end = statement
        is_clause = "RETURN" in _accepted_after(header + body[:start])
        blank = ("RETURN", "NAME", "_GIVES", "NAME") if is_clause else ("NAME",)
        body = [*body[:start], *(Token(kind, "_", body[start].span) for kind in blank), *body[end:]]
    return sorted(errors, key=lambda error: error.span.start)


def _statement_around(body: list[Token], at: int) -> tuple[int, int] | None:
    """The start and end of the innermost statement that holds, or is ended by, `body[at]`."""
    starts: list[int | None] = []  # for each open bracket: where its current statement starts, if a block
    depth = None
    for index, token in enumerate(body):
        if index == at:
            depth = max((level for level, start in enumerate(starts, 1) if start is not None), default=0)
        start = starts[-1] if starts else None
        if start is not None and token.type in ("_END", "RBRACE"):
            if len(starts) == depth:
                return start, index
            starts[-1] = index + 1
        if token.type in OPENERS:
            starts.append(index + 1 if token.type == "LBRACE" else None)
        elif token.type in OPENER:
            starts.pop()
    return None


def _declared_names(tokens: list[Token]) -> tuple[str, ...]:
    """The names that a broken declaration was probably meant to bring in."""
    names = [token.text for token in tokens[1:] if token.type == "NAME"]
    if tokens[0].text in ("import", "from"):
        return tuple(names)
    if tokens[0].type == "EFFECT":
        return tuple(after.text for before, after in pairwise(tokens) if before.type in ("EFFECT", "FN"))
    if len(tokens) > 1 and tokens[1].type == "NAME":
        return (names[0],)
    return (tokens[0].text,) if len(tokens) > 1 and tokens[1].type == "_EQUALS" else ()
