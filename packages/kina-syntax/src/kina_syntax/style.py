"""The one style: where the tokens and comments of a file without syntax errors get spaces and breaks.

It works on tokens and not on the tree, so that literals, parentheses and comments stay as they were written.
Every break that it adds is one after which layout.py continues the statement.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import inf
from typing import Literal, TypeAlias

from kina_syntax import layout
from kina_syntax.lexer import Token, tokenize
from kina_syntax.source import Source
from kina_syntax.wrapping import (
    NEWLINE,
    NOTHING,
    SPACE,
    Break,
    Remark,
    Text,
    flat,
    group,
    indented,
    row,
    width,
    wrap,
)

COLUMNS = 110

_SHORT = 24  # brackets no wider than this are never broken
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")
_OPERAND_ENDS = ("NAME", "LITERAL", *layout.OPENERS)
_DECLARING = frozenset(layout.DECLARATIONS.values())
_CLAUSES = ("_ARROW", "_WHERE", "_WITH", "_REQUIRES")
_LOOPS = ("FOR", "WHILE", "PARALLEL")

# What a line is cut at, loosest first, and on which side of it a break may go.
_CUTS: tuple[tuple[Literal["before", "after", "neither"], tuple[str, ...]], ...] = (
    ("neither", ("_EQUALS", "UPDATE", "_GIVES", "COLON")),
    ("before", ("_TO", "_WHERE", "_TOP")),
    ("after", ("_COMMA", "_ALSO")),
    ("after", ("OR",)),
    ("after", ("AND",)),
    ("after", ("COMPARE",)),
    ("after", ("SIGN",)),
    ("after", ("STAR", "PRODUCT")),
)


@dataclass(frozen=True, slots=True)
class _Piece:
    """A token, or a pair of brackets with what is between them. `type` is that of the first token."""

    type: str
    text: str
    start: int
    end: int
    inside: tuple[_Piece, ...] = ()
    is_prefix: bool = False


_Pieces: TypeAlias = Sequence[_Piece]


def styled(source: Source) -> str:
    return _Stylist(source).file()


def _nested(tokens: Sequence[Token]) -> list[_Piece]:
    levels: list[list[_Piece]] = [[]]
    for token in tokens:
        if token.type in layout.OPENER:
            inside, opener = levels.pop(), levels[-1].pop()
            text = opener.text + token.text
            levels[-1].append(_Piece(opener.type, text, opener.start, token.span.end, tuple(inside)))
            continue
        follows_operand = bool(levels[-1]) and levels[-1][-1].type in _OPERAND_ENDS
        is_prefix = token.type == "QUESTION" or (token.type in ("SIGN", "STAR") and not follows_operand)
        levels[-1].append(
            _Piece(token.type, token.span.text, token.span.start, token.span.end, (), is_prefix)
        )
        if token.type in layout.OPENERS:
            levels.append([])
    return levels[0]


def _split(pieces: _Pieces, separators: Sequence[str]) -> list[list[_Piece]]:
    items: list[list[_Piece]] = [[]]
    for piece in pieces:
        if piece.type in separators:
            items.append([])
        else:
            items[-1].append(piece)
    return [item for item in items if item]


def _is_applied(pieces: _Pieces, at: int) -> bool:
    """Whether the brackets at `at` hold the arguments, indices or parameters of what is before them."""
    return (
        at > 0 and pieces[at].type in ("LPAR", "LBRACKET") and pieces[at - 1].type in (*_OPERAND_ENDS, "FN")
    )


def _is_slice(pieces: _Pieces, at: int) -> bool:
    """Whether a colon directly within the brackets at `at` is that of a slice, and not of a generic."""
    return pieces[at].type == "LBRACKET" and not (at == 2 and pieces[0].type in _DECLARING)


def _space(pieces: _Pieces, at: int) -> str:
    """What goes before the piece at `at` on one line."""
    before, after = pieces[at - 1], pieces[at]
    if "_RANGE" in (before.type, after.type):
        dots = pieces[at - 2 : at + 1 : 2] if before.type == "_RANGE" else pieces[at - 1 : at + 2 : 2]
        return " " * (dots[0].text.endswith(".") or dots[-1].text.startswith("."))
    if after.type == "DOT":
        # A number would take the dot as part of itself.
        return " " * (before.type == "LITERAL" and (at < 2 or pieces[at - 2].type != "DOT"))
    if before.type == "DOT" and after.type == "LITERAL":
        return _space(pieces, at - 1)
    is_joined = before.is_prefix or before.type == "DOT" or after.type in ("COLON", "_COMMA", "_ALSO")
    return "" if is_joined or _is_applied(pieces, at) else " "


def _holds_statements(pieces: _Pieces, at: int) -> bool:
    """Whether the items within the braces at `at` are not parted by commas."""
    return pieces[0].type not in ("STRUCT", "IMPORT") and all(
        each.type != "_GIVES" for each in pieces[at].inside
    )


class _Stylist:
    def __init__(self, source: Source) -> None:
        self._text = source.text
        self._tokens, self._comments = tokenize(source)
        self._starts = [comment.span.start for comment in self._comments]

    def file(self) -> str:
        parts: list[Text] = []
        end = 0
        for chunk in layout.split(self._tokens):
            pieces = _nested(chunk.tokens)
            parts += (self._gap(end, pieces[0].start, NEWLINE, keeps_blank=True), self._declaration(pieces))
            end = pieces[-1].end
        text = wrap(row(*parts, self._gap(end, len(self._text), NEWLINE)), COLUMNS).strip()
        return f"{text}\n" if text else ""

    # Comments and blank lines.

    def _remarks(self, start: int, end: int, *, opens: bool = False) -> tuple[list[Text], int]:
        """The comments between two offsets, without the break after the last, and where that one ends."""
        parts: list[Text] = []
        for comment in self._comments[bisect_left(self._starts, start) : bisect_left(self._starts, end)]:
            written = f"#{comment.text}"
            if "\n" not in self._text[start : comment.span.start]:
                parts.append(Remark(f"  {written}"))
            else:
                is_apart = self._is_blank(start, comment.span.start) and (bool(parts) or not opens)
                parts += (Break(None, "\n" * (1 + is_apart)), Remark(written))
            start = comment.span.end
        return parts, start

    def _is_blank(self, start: int, end: int) -> bool:
        return _BLANK_LINE.search(self._text, start, end) is not None

    def _gap(self, start: int, end: int, otherwise: Text, *, keeps_blank: bool = False) -> Text:
        """What goes between two tokens: `otherwise`, unless comments are there."""
        remarks, last = self._remarks(start, end)
        if remarks:
            return row(*remarks, Break(None, "\n" * (1 + self._is_blank(last, end))))
        if keeps_blank and isinstance(otherwise, Break) and self._is_blank(start, end):
            return Break(otherwise.flat, "\n\n")
        return otherwise

    def _between(self, before: _Piece, after: _Piece, otherwise: Text) -> Text:
        return self._gap(before.end, after.start, otherwise)

    # Declarations.

    def _declaration(self, pieces: _Pieces) -> Text:
        if pieces[0].type not in ("FN", "STRUCT", "EFFECT"):
            return self._item(pieces)
        body = len(pieces) - 1
        cuts = [at for at in range(body) if pieces[at].type in _CLAUSES]
        # Any later arrow is that of a function type.
        cuts = [at for at in cuts if pieces[at].type != "_ARROW" or at == cuts[0]]
        clauses = list(pairwise([*cuts, body]))
        end = [*cuts, body][0]
        head = self._words(pieces, 0, end)
        if pieces[0].type == "FN":
            result = row()
            if cuts and pieces[end].type == "_ARROW":
                gap = indented(self._between(pieces[end - 1], pieces[end], " "))
                result = row(gap, self._words(pieces, *clauses[0]))
            is_last = len(clauses) == bool(result.parts)
            # The result gets a line of its own only if that saves breaking the parameters.
            is_long = width(head) + width(result) + 2 * is_last > COLUMNS
            if is_long and width(head) <= COLUMNS and not is_last:
                result = row()
            elif is_long and width(head) < inf and width(result) < inf:
                head = self._with_parameters_broken(pieces, end)
            head = row(head, result)
            clauses = clauses[bool(result.parts) :]
        lines = [
            row(self._between(pieces[start - 1], pieces[start], SPACE), self._clause(pieces, start, stop))
            for start, stop in clauses
        ]
        before_body = self._between(pieces[body - 1], pieces[body], SPACE if lines else " ")
        return group(head, group(indented(*lines), before_body), self._braces(pieces, body))

    def _with_parameters_broken(self, pieces: _Pieces, end: int) -> Text:
        return row(self._words(pieces, 0, end - 1), self._brackets(pieces, end - 1, is_broken=True))

    def _clause(self, pieces: _Pieces, start: int, stop: int) -> Text:
        gap = indented(self._between(pieces[start], pieces[start + 1], " "))
        return row(pieces[start].text, gap, self._cut(pieces, start + 1, stop))

    # Statements and expressions.

    def _item(self, pieces: _Pieces) -> Text:
        """Its braces break together, as the branches of an `if` should."""
        parts: list[Text] = []
        braces = [at for at, piece in enumerate(pieces) if piece.type == "LBRACE"]
        for start, stop in pairwise(sorted({0, len(pieces), *braces, *(at + 1 for at in braces)})):
            if start:
                parts.append(self._between(pieces[start - 1], pieces[start], _space(pieces, start)))
            parts.append(self._braces(pieces, start) if start in braces else self._cut(pieces, start, stop))
        return group(*parts)

    def _cut(self, pieces: _Pieces, start: int, stop: int) -> Text:
        """Pieces cut at their loosest operators. A line takes as many of the operands as fit."""
        for side, types in _CUTS:
            found = [at for at in range(start, stop) if pieces[at].type in types and not pieces[at].is_prefix]
            if side == "before":
                # Before anything else, these words would not continue the line above.
                found = [at for at in found if pieces[at + 1].type in ("NAME", "LITERAL")]
            cuts = [cut for at in found if start < (cut := at + (side != "before")) < stop]
            if cuts:
                break
        else:
            return self._words(pieces, start, stop)
        parts = [self._cut(pieces, start, cuts[0])]
        for first, last in pairwise([*cuts, stop]):
            operand = self._cut(pieces, first, last)
            may_break = side != "neither" and width(operand) <= COLUMNS
            gap = self._between(pieces[first - 1], pieces[first], SPACE if may_break else " ")
            parts.append(row(gap, operand) if gap == " " else group(indented(gap, operand)))
        return row(*parts)

    def _words(self, pieces: _Pieces, start: int, stop: int) -> Text:
        parts: list[Text] = []
        for at in range(start, stop):
            if at > start:
                space = _space(pieces, at)
                if pieces[at - 1].type == "DOT" and self._remarks(pieces[at - 2].end, pieces[at].start)[0]:
                    space = " "  # at the start of a line, `.1` is a number
                parts.append(indented(self._between(pieces[at - 1], pieces[at], space)))
            if pieces[at].type == "LBRACE":
                parts.append(group(self._braces(pieces, at)))
            else:
                parts.append(
                    self._brackets(pieces, at) if pieces[at].type in layout.OPENERS else pieces[at].text
                )
        return row(*parts)

    def _slice(self, pieces: _Pieces) -> Text:
        """A colon has spaces around it if a bound has any."""
        bounds = _split(pieces, ("COLON",))
        is_spaced = any(_space(bound, at) for bound in bounds for at in range(1, len(bound)))
        colons = [at for at, piece in enumerate(pieces) if piece.type == "COLON"]
        parts: list[Text] = []
        for start, stop in pairwise(sorted({0, len(pieces), *colons, *(at + 1 for at in colons)})):
            if start:
                space = " " * (is_spaced and pieces[start - 1].type != pieces[start].type)
                parts.append(self._between(pieces[start - 1], pieces[start], space))
            parts.append(self._item(pieces[start:stop]))
        return row(*parts)

    # Brackets.

    def _braces(self, pieces: _Pieces, at: int) -> Text:
        piece = pieces[at]
        if _holds_statements(pieces, at):
            items = _split(piece.inside, ("_END",))
            is_broken = len(items) > 1 or any(each[0].type in _LOOPS for each in (pieces, *items))
            edge = NEWLINE if is_broken else SPACE
            return self._listed(piece, items, list(map(self._item, items)), edge, "", NEWLINE, "")
        items = _split(piece.inside, ("_COMMA", "_END"))
        between = group(SPACE) if pieces[0].type == "IMPORT" else SPACE
        return self._listed(piece, items, list(map(self._item, items)), SPACE, ",", between, Break("", ","))

    def _brackets(self, pieces: _Pieces, at: int, *, is_broken: bool = False) -> Text:
        piece = pieces[at]
        items = _split(piece.inside, ("_COMMA",))
        has_slices = _is_slice(pieces, at)
        texts = [
            self._slice(item)
            if has_slices and any(each.type == "COLON" for each in item)
            else self._item(item)
            for item in items
        ]
        ending: Text = Break("", ",")
        if piece.type == "LPAR" and len(items) == 1 and not _is_applied(pieces, at):
            # Here the comma is what makes a tuple.
            ending = "," * (piece.inside[-1].type == "_COMMA")
        is_plain = piece.type == "LBRACKET" and all(len(item) - item[0].is_prefix == 1 for item in items)
        is_filled = is_plain and not any(item[-1].inside for item in items)
        whole = self._listed(piece, items, texts, NOTHING, ",", group(SPACE) if is_filled else SPACE, ending)
        if is_broken:
            return whole
        if width(whole) <= _SHORT:
            return flat(whole)
        return group(whole, hugging=self._hugging(piece, items, texts, ending))

    def _hugging(
        self, piece: _Piece, items: Sequence[_Pieces], texts: Sequence[Text], ending: Text
    ) -> Text | None:
        """A last closure, or a sole list, opens on the line of the brackets and closes with them."""
        if not items:
            return None
        last = items[-1]
        is_closure = last[-1].type == "LBRACE" and any(each.type == "FN" for each in last)
        is_list = len(items) == len(last) == 1 and piece.type == "LPAR" and last[0].type == "LBRACKET"
        head = self._listed(piece, items, [*texts[:-1], ""], NOTHING, ",", SPACE, "")
        if not (is_closure or is_list) or width(head) == inf:
            return None
        return row(flat(head)[:-1], texts[-1], flat(ending), piece.text[1])

    def _listed(
        self,
        piece: _Piece,
        items: Sequence[_Pieces],
        texts: Sequence[Text],
        edge: Break,
        separator: str,
        between: Text,
        ending: Text,
    ) -> Text:
        parts: list[Text] = []
        end = piece.start + 1
        for item, text in zip(items, texts, strict=True):
            if parts:
                parts += (
                    separator,
                    self._gap(end, item[0].start, between, keeps_blank=piece.type == "LBRACE"),
                )
            else:
                remarks, last = self._remarks(end, item[0].start, opens=True)
                parts += (
                    *remarks,
                    self._gap(last, item[0].start, NEWLINE, keeps_blank=True) if remarks else edge,
                )
            parts.append(text)
            end = item[-1].end
        remarks, _ = self._remarks(end, piece.end, opens=not items)
        closing = NEWLINE if remarks else edge if items else ""
        return row(piece.text[0], indented(*parts, ending if items else "", *remarks), closing, piece.text[1])
