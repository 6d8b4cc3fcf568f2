"""Groups tokens into declarations, matches brackets, and applies the newline rules.

A newline ends a statement, except inside `()` or `[]` (unless within a `{}` there), after an operator or a
comma, or before `->`, `where`, `else` or a body's `{`. What is left has exactly one _END between statements.
This is also where `struct`, `type`, `const`, `import`, `effect`, `format`, `structure`, `where`, `with`,
`handle`, `var`, `is`, `route`, `to`, `top`, `kernel`, `parallel`, `by`, `requires` and `target has` become
keywords; elsewhere they are names.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from kina_syntax.diagnostic import Diagnostic
from kina_syntax.lexer import Token

OPENER = {"RPAR": "LPAR", "RBRACKET": "LBRACKET", "RBRACE": "LBRACE"}
OPENERS = frozenset(OPENER.values())
DECLARATIONS = {
    word: word.upper()
    for word in ("fn", "struct", "type", "const", "import", "effect", "format", "structure")
} | {"kernel": "FN"}
# The words that this module may make into keywords.
CONTEXTUAL = (
    *(word for word in DECLARATIONS if word != "fn"),
    *(
        "where",
        "with",
        "handle",
        "var",
        "is",
        "route",
        "to",
        "top",
        "parallel",
        "by",
        "requires",
        "target",
        "has",
    ),
)

_CONTINUED_AFTER = frozenset(
    ("SIGN", "STAR", "PRODUCT", "POWER", "COMPARE", "UPDATE", "AND", "OR", "NOT", "COLON", "DOT")
) | {
    "_COMMA",
    "_EQUALS",
    "_ARROW",
    "_RANGE",
    "_WHERE",
    "_IN",
    "_ELSE",
    "_WITH",
    "_ALSO",
    "_GIVES",
    "_IS",
    "_TO",
    "_TOP",
    "_BY",
    "_REQUIRES",
}
_ROUTE_WORDS = (("to", "_TO"), ("where", "_WHERE"), ("top", "_TOP"))
_OPERAND_ENDS = frozenset(("NAME", "LITERAL", *OPENER))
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
            if separator.text == "\n" and (
                _continues(kept[-1], tokens[at], stack) or _starts_contract(tokens, at)
            ):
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
        elif token.text == "with" and kept and _starts_effects(tokens, at, kept[-1], stack):
            if kept[-1].type == "_COMMA":
                kept.pop()
            token.type = "_WITH"
            if not stack or stack[-1].opener.type != "LBRACKET":
                _join_effects(tokens, at)
        elif token.text == "handle" and kept and _starts_handler(tokens, at, kept[-1]):
            token.type = "HANDLE"
            if stack:
                stack[-1].bodies_due += 1 + (tokens[at].type == "LBRACE")
        elif token.text == "is" and kept and kept[-1].type in _OPERAND_ENDS:
            token.type = "_IS"
        elif token.text == "by" and kept and kept[-1].type in _OPERAND_ENDS:
            token.type = "_BY"
        elif token.text == "has" and kept and kept[-1].text == "target":
            kept[-1].type, token.type = "TARGET", "_HAS"
        elif token.text == "requires" and kept and _starts_effects(tokens, at, kept[-1], stack):
            if kept[-1].type == "_COMMA":
                kept.pop()
            token.type = "_REQUIRES"
            if not stack or stack[-1].opener.type != "LBRACKET":
                _join_capabilities(tokens, at)
        elif (
            token.text == "parallel"
            and stack
            and (_type_at(tokens, at), _type_at(tokens, at + 1)) == ("NAME", "_IN")
        ):
            token.type = "PARALLEL"
            stack[-1].bodies_due += 1
        elif token.text == "route" and kept and kept[-1].type != "DOT" and _marks_route(tokens, at):
            token.type = "ROUTE"
        elif token.text == "where" and first.type == "EFFECT" and kept[-1].type in _OPERAND_ENDS:
            token.type = "_WHERE"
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
    if last.type in _CONTINUED_AFTER or following.type in ("_ARROW", "_ELSE", "_TO", "_WHERE", "_TOP"):
        return True
    if not stack:
        return following.text in _HEADER_CONTINUED_BEFORE
    return stack[-1].opener.type != "LBRACE" or (following.type == "LBRACE" and stack[-1].bodies_due > 0)


def _after_newlines(tokens: list[Token], at: int) -> int:
    while at < len(tokens) and tokens[at].text == "\n":
        at += 1
    return at


def _type_at(tokens: list[Token], at: int) -> str:
    return tokens[at].type if at < len(tokens) else "_END"


def _starts_contract(tokens: list[Token], at: int) -> bool:
    """Whether a `where`, `with`, `requires` or `is` is at `at`. No statement starts with two names."""
    return tokens[at].text in ("where", "with", "requires", "is") and _type_at(tokens, at + 1) in (
        "NAME",
        "LITERAL",
    )


def _starts_effects(tokens: list[Token], at: int, last: Token, stack: list[_Bracket]) -> bool:
    """Whether the `with` or `requires` before `at` is a keyword: it follows an operand or a fact's comma."""
    if last.type == "_COMMA":
        return not stack and _type_at(tokens, at) == "NAME"
    return last.type in _OPERAND_ENDS


def _join_effects(tokens: list[Token], at: int) -> None:
    """Makes _ALSO of the commas of the effects from `at`.

    One before `name:` or after `Pure` ends the list.
    """
    at = _after_newlines(tokens, at)
    while _type_at(tokens, at) == "NAME" and tokens[at].text != "Pure":
        at += 1
        depth = 0
        while at < len(tokens) and (depth or tokens[at].type == "LBRACKET"):
            depth += (tokens[at].type in OPENERS) - (tokens[at].type in OPENER)
            at += 1
        comma, at = at, _after_newlines(tokens, at + 1)
        if (_type_at(tokens, comma), _type_at(tokens, at)) != ("_COMMA", "NAME"):
            return
        if _type_at(tokens, at + 1) in ("COLON", "_EQUALS") or tokens[at].text in ("where", "requires"):
            return
        tokens[comma].type = "_ALSO"


def _join_capabilities(tokens: list[Token], at: int) -> None:
    """Makes _ALSO of each comma from `at` that is between two capabilities.

    In a list of types or parameters, a bare name after the comma may instead be the next of those.
    """
    at, comma = _after_newlines(tokens, at), None
    while _type_at(tokens, at) == "NAME":
        following = _type_at(tokens, at + 1)
        is_bare = tokens[at].text in ("cpu", "gpu") and following != "COLON"
        if comma is not None:
            if not is_bare and following not in ("LPAR", "LBRACE"):
                return
            comma.type = "_ALSO"
        at, depth = (at + 2, 1) if following == "LPAR" else (at + 1, 0)
        while at < len(tokens) and depth:
            depth += (tokens[at].type in OPENERS) - (tokens[at].type in OPENER)
            at += 1
        if _type_at(tokens, at) != "_COMMA":
            return
        at, comma = _after_newlines(tokens, at + 1), tokens[at]


def _starts_handler(tokens: list[Token], at: int, last: Token) -> bool:
    """Whether the `handle` before `at` is the keyword. Where a name could stand too, clauses must follow."""
    following = _type_at(tokens, at)
    if last.type in ("DOT", "FN") or following == "_END" or tokens[at].text in ("where", "with"):
        return False
    if following in ("NAME", "LITERAL", "FN", "IF", "NOT"):
        return True
    depth = 0
    for index in range(at, len(tokens) if following in (*OPENERS, "SIGN") else at):
        kind = tokens[index].type
        depth += (kind in OPENERS) - (kind in OPENER)
        if kind == "_GIVES" and depth == 1:
            return True
        if depth == 0 and kind == "_END":
            after = _after_newlines(tokens, index)
            if _type_at(tokens, after) != "LBRACE" and not _starts_contract(
                tokens, min(after, len(tokens) - 1)
            ):
                return False
        if depth < 0 or (depth == 0 and kind == "_GIVES"):
            return False
    return False


def _marks_route(tokens: list[Token], at: int) -> bool:
    """Whether the `route` before `at` is the keyword. If so, makes keywords of its `to`, `where` and `top`.

    Each of those follows an operand, where no name can stand.
    """
    if _type_at(tokens, at) not in ("NAME", "LITERAL", "SIGN", "IF", "FN", *OPENERS):
        return False
    found, depth, last = 0, 0, "ROUTE"
    while found < len(_ROUTE_WORDS) and at < len(tokens):
        word, keyword = _ROUTE_WORDS[found]
        token = tokens[at]
        if token.text == "\n" and not depth:
            at = _after_newlines(tokens, at)
            # On a line of its own, `top (x)` would be a call.
            is_word = at < len(tokens) and tokens[at].text == word
            is_due = word == "where" or _type_at(tokens, at + 1) in ("NAME", "LITERAL", "FN")
            if last not in _CONTINUED_AFTER and not (is_word and is_due):
                break
            continue
        depth += (token.type in OPENERS) - (token.type in OPENER)
        if depth < 0 or (not depth and token.type in ("_END", "_COMMA", "_EQUALS", "_GIVES")):
            break
        if not depth and last in _OPERAND_ENDS and token.type == "NAME":
            if token.text != word:
                break
            token.type = keyword
            found += 1
        last = token.type
        at += 1
    return found > 0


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
