"""Cuts source text into tokens and comments. It never fails: what it cannot read becomes an ERROR token."""

from __future__ import annotations

import math
import re
import unicodedata
from dataclasses import dataclass

from kina_syntax.ast import Comment
from kina_syntax.diagnostic import Diagnostic
from kina_syntax.source import Source, Span


@dataclass(slots=True)
class Token:
    """`type` is a terminal of grammar.lark. `value` is a LITERAL's value, or an ERROR's Diagnostic."""

    type: str
    text: str
    span: Span
    value: object = None


_PUNCTUATION = {
    "LPAR": "(", "RPAR": ")", "LBRACKET": "[", "RBRACKET": "]", "LBRACE": "{", "RBRACE": "}",
    "COLON": ":", "DOT": ".", "QUESTION": "?", "_COMMA": ",", "_EQUALS": "=", "_ARROW": "->", "_RANGE": "..",
    "_END": ";", "SIGN": "+ -", "STAR": "*", "PRODUCT": "/ // % @", "POWER": "**",
    "COMPARE": "== != < <= > >=", "UPDATE": "+= -= *= /= //= %= **= @=",
    "_GIVES": "=>", "FOREIGN": "&& || ! & | ^ ~ << >>",
}  # fmt: skip
_SYMBOLS = {text: kind for kind, texts in _PUNCTUATION.items() for text in texts.split()}

# The words that are never names. layout.py makes a few more into keywords where they can be nothing else.
RESERVED = {
    "fn": "FN", "let": "BINDER", "if": "IF", "else": "_ELSE", "for": "FOR", "in": "_IN", "while": "WHILE",
    "require": "REQUIRE", "and": "AND", "or": "OR", "not": "NOT", "return": "RETURN",
    "true": "LITERAL", "false": "LITERAL", "None": "LITERAL",
}  # fmt: skip
_CONSTANTS = {"true": True, "false": False, "None": None, "...": ...}

_WIDE = r"[^\x00-\x7f\s]"
_SYMBOL = "|".join(re.escape(text) for text in sorted(_SYMBOLS, key=len, reverse=True))
_TOKEN = re.compile(
    rf"""[^\S\n]*(?:
      (?P<word>(?:[A-Za-z_]|{_WIDE})(?:\w|{_WIDE})*)
    | (?P<newline>\n)
    | (?P<number>(?:[0-9][0-9_]*(?:\.(?!\.)[0-9_]*)?|(?<![\w)\]}}])\.[0-9][0-9_]*)(?:[eE][+-][0-9])?\w*)
    | (?P<ellipsis>\.\.\.)
    | (?P<symbol>{_SYMBOL})
    | (?P<comment>\#[^\n]*)
    | (?P<string>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')
    | (?P<unclosed>["'][^\n]*)
    | (?P<other>\S)
    | \Z)""",
    re.VERBOSE,
)
_POSITION = re.compile(r"[^\S\n]*(?P<number>[0-9]+)")
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")
ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", '"': '"', "'": "'"}
_LONGEST_NUMBER = 400


def tokenize(source: Source) -> tuple[list[Token], list[Comment]]:
    """Each newline is an _END token; layout.py drops those that end nothing."""
    tokens: list[Token] = []
    comments: list[Comment] = []
    at, after_dot = 0, False
    # After a dot a number is a tuple position, so that `t.0.1` is not `t` and `0.1`.
    while match := (after_dot and _POSITION.match(source.text, at)) or _TOKEN.match(source.text, at):
        group = match.lastgroup
        if group is None:
            break
        text, at = match[group], match.end()
        span = Span(source, at - len(text), at)
        match group:
            case "word":
                tokens.append(_word(text, span, after_dot))
            case "symbol":
                tokens.append(Token(_SYMBOLS[text], text, span))
            case "newline":
                tokens.append(Token("_END", text, span))
            case "number":
                tokens.append(_number(text, span))
            case "ellipsis":
                tokens.append(Token("LITERAL", text, span, ...))
            case "comment":
                comments.append(Comment(text[1:].rstrip(), bool(_BLANK_LINE.match(source.text, at)), span))
            case "string":
                tokens.append(_string(text, span))
            case "unclosed":
                tokens.append(_error("K1030", "this string is not closed on its line", span))
            case _:
                tokens.append(_stray(span))
        after_dot = text == "."
    return tokens, comments


def _word(text: str, span: Span, after_dot: bool) -> Token:
    if text in RESERVED and not after_dot:
        return Token(RESERVED[text], text, span, _CONSTANTS.get(text))
    if text.isascii():
        return Token("NAME", text, span)
    if text.isidentifier():
        return Token("NAME", unicodedata.normalize("NFC", text), span)
    at = span.start + next(i for i in range(len(text)) if not ("_" * (i > 0) + text[i]).isidentifier())
    return _stray(Span(span.source, at, at + 1))


def _number(text: str, span: Span) -> Token:
    if len(text) > _LONGEST_NUMBER:
        return _error("K1040", "this number has too many digits", span)
    try:
        if not text.isascii():
            raise ValueError(text)
        if text[:2].lower() in ("0x", "0b", "0o"):
            return Token("LITERAL", text, span, int(text, 0))
        value = int(text) if text.replace("_", "").isdigit() else float(text)
    except ValueError:
        cure = "numbers look like `12`, `0.5` or `1e-5`; cast with `f64(1.5)`, and write a product as `2 * N`"
        return _error("K1040", f"`{text}` is not a number", span, cure)
    if isinstance(value, float) and math.isinf(value):
        return _error("K1040", f"`{text}` is too large for any float", span, "infinity is `inf`")
    return Token("LITERAL", text, span, value)


def _string(text: str, span: Span) -> Token:
    try:
        return Token("LITERAL", text, span, re.sub(r"\\(.)", lambda escape: ESCAPES[escape[1]], text[1:-1]))
    except KeyError as error:
        known = " ".join(f"\\{letter}" for letter in ESCAPES)
        return _error(
            "K1030", f"unknown escape `\\{error.args[0]}` in a string", span, f"the escapes are {known}"
        )


def _stray(span: Span) -> Token:
    character = span.text
    named = f"U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()
    if character.isprintable():
        named = f"`{character}`" if character.isascii() else f"`{character}` ({named})"
    cure = "a line continues after an operator or inside `()` or `[]`" if character == "\\" else None
    return _error("K1020", f"the character {named} has no meaning here", span, cure)


def _error(code: str, title: str, span: Span, cure: str | None = None) -> Token:
    return Token("ERROR", span.text, span, Diagnostic("error", code, title, span, help=cure))
