"""Groups tokens into declarations, matches brackets, and applies the newline rules.

A newline ends a statement, except inside `()` or `[]` (unless within a `{}` there), after an operator or a
comma, or before `->`, `where`, `else` or a body's `{`. What is left has exactly one _END between statements.
This is also where `struct`, `type`, `const`, `import`, `where` and `var` become keywords; elsewhere they are
names.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from kina_syntax.diagnostic import Diagnostic
from kina_syntax.lexer import Token

OPENER = {"RPAR": "LPAR", "RBRACKET": "LBRACKET", "RBRACE": "LBRACE"}
OPENERS = frozenset(OPENER.values())
DECLARATIONS = {"fn": "FN", "struct": "STRUCT", "type": "TYPE", "const": "CONST", "import": "IMPORT"}

_CONTINUED_AFTER = frozenset(
    ("SIGN", "STAR", "PRODUCT", "POWER", "COMPARE", "UPDATE", "AND", "OR", "NOT", "COLON", "DOT")
) | {"_COMMA", "_EQUALS", "_ARROW", "_RANGE", "_WHERE", "_IN", "_ELSE"}
_HEADER_CONTINUED_BEFORE = frozenset(("where", "with", "requires", "{"))


@dataclass
class Chunk:
    """The tokens of one declaration, and the first fault in its brackets."""

    tokens: list[Token] = field(default_factory=list)
    unbalanced: Diagnostic | None = None


@dataclass
class _Bracket:
    opener: Token
    bodies_due: int = 0  # each `if`, `for`, `while` and closure directly inside whose `{` is still to come


def split(tokens: list[Token]) -> list[Chunk]:
    chunks = []
    at = 0
    while at < len(tokens):
        if tokens[at].type == "_END":
            at += 1
        else:
            chunk, at = _declaration(tokens, at)
            chunks.append(chunk)
    return chunks


def _declaration(tokens: list[Token], at: int) -> tuple[Chunk, int]:
    """The declaration that starts at `at`, and where the next may start."""
    first = tokens[at]
    first.type = DECLARATIONS.get(first.text, first.type)
    chunk = Chunk()
    kept = chunk.tokens
    stack: list[_Bracket] = []
    while at < len(tokens):
        token = tokens[at]
        at += 1
        if token.type == "_END":
            separator = token
            while at < len(tokens) and tokens[at].type == "_END":
                separator = tokens[at] if tokens[at].text == ";" else separator
                at += 1
            if at == len(tokens) or _starts_declaration(tokens, at, first):
                break
            if separator.text == "\n" and _continues(kept[-1], tokens[at], stack):
                continue
            if not stack:
                break
            if kept[-1].type != "LBRACE" and tokens[at].type != "RBRACE":
                stack[-1].bodies_due = 0
                kept.append(separator)
            continue
        if token.type in OPENER:
            fault = _close(stack, token)
            chunk.unbalanced = chunk.unbalanced or fault
        elif token.type in OPENERS:
            if token.type == "LBRACE" and stack:
                stack[-1].bodies_due = max(0, stack[-1].bodies_due - 1)
            elif token.type == "LBRACE" and kept and kept[-1].type == "_COMMA":
                kept.pop()  # after the last `where` fact; the grammar would take the body for one more
            stack.append(_Bracket(token))
        elif not stack:
            if token.text == "where" and len(kept) > 1 and first.type in ("FN", "STRUCT"):
                token.type = "_WHERE"
        elif token.text == "var" and kept[-1].type in ("_END", "LBRACE") and _binds(tokens, at):
            token.type = "BINDER"
        elif token.type in ("IF", "FOR", "WHILE") or (
            token.type == "FN" and kept[-1].text not in (":", "->")
        ):
            stack[-1].bodies_due += 1
        kept.append(token)
    if stack and not chunk.unbalanced:
        chunk.unbalanced = _never_closed(stack[-1].opener)
    return chunk, at


def _continues(last: Token, following: Token, stack: list[_Bracket]) -> bool:
    """Whether the newline between two tokens ends nothing."""
    if last.type in _CONTINUED_AFTER or following.type in ("_ARROW", "_ELSE"):
        return True
    if not stack:
        return following.text in _HEADER_CONTINUED_BEFORE
    return stack[-1].opener.type != "LBRACE" or (following.type == "LBRACE" and stack[-1].bodies_due > 0)


def _starts_declaration(tokens: list[Token], at: int, first: Token) -> bool:
    """Whether a new declaration starts here even if the one from `first` is unfinished.

    `fn name` and its like are valid nowhere else. One that is indented further is taken for an attempt to
    nest declarations, which has its own message.
    """
    return (
        tokens[at].text in DECLARATIONS
        and at + 1 < len(tokens)
        and tokens[at + 1].type == "NAME"
        and tokens[at].span.column <= first.span.column
    )


def _binds(tokens: list[Token], at: int) -> bool:
    """Whether a pattern starts at `at`, so that the `var` before it is not, say, a variance."""
    depth = 0
    for index in range(at, len(tokens) - 1):
        depth += (tokens[index].type == "LPAR") - (tokens[index].type == "RPAR")
        if depth <= 0:
            return tokens[index].type == "NAME" if index == at else tokens[index + 1].text in ("=", ":")
    return False


def _close(stack: list[_Bracket], closer: Token) -> Diagnostic | None:
    """Pops what `closer` closes, and says what is wrong if that is not the innermost bracket."""
    wanted = OPENER[closer.type]
    if stack and stack[-1].opener.type == wanted:
        stack.pop()
        return None
    if not stack or stack[-1].opener.type == "LBRACE":
        return Diagnostic("error", "K1050", f"this `{closer.text}` closes nothing", closer.span)
    innermost = stack.pop().opener
    if closer.type == "RBRACE":
        while stack and stack.pop().opener.type != wanted:
            pass
        return _never_closed(innermost)
    title = f"this `{closer.text}` does not match the `{innermost.text}` before it"
    return Diagnostic("error", "K1050", title, closer.span, related=((innermost.span, "opened here"),))


def _never_closed(opener: Token) -> Diagnostic:
    return Diagnostic("error", "K1050", f"this `{opener.text}` is never closed", opener.span)
