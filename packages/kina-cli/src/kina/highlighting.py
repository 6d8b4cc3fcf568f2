"""A Pygments lexer, which Pygments finds by an entry point. It uses Kina's own lexer."""

from __future__ import annotations

from collections.abc import Iterator

from pygments.lexer import Lexer
from pygments.token import Comment, Error, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

from kina_syntax import Source, layout
from kina_syntax.lexer import Token, tokenize
from kina_types.checker.builtins.table import prelude
from kina_types.checker.terms import Builtin, Literal


class KinaLexer(Lexer):  # type: ignore[misc]
    """A word such as `top` is a keyword only where the parser would take it for one."""

    name = "Kina"
    aliases = ("kina",)
    filenames = ("*.kina",)
    mimetypes = ("text/x-kina",)

    def get_tokens_unprocessed(self, text: str) -> Iterator[tuple[int, object, str]]:
        # Source would drop these characters, and so move the offsets.
        tokens, comments = tokenize(Source("", text.replace("\r", " ").replace("\ufeff", " ")))
        layout.split(tokens)
        marked = [(each.span, Comment.Single) for each in comments]
        for before, token in zip([None, *tokens], tokens, strict=False):
            marked.append((token.span, _kind(token, before)))
        at = 0
        for span, kind in sorted(marked, key=lambda each: each[0].start):
            if span.start > at:
                yield at, Whitespace, text[at : span.start]
            yield span.start, kind, text[span.start : span.end]
            at = span.end
        if at < len(text):
            yield at, Whitespace, text[at:]


def _kind(token: Token, before: Token | None) -> object:
    text, previous = token.text, before.type if before else None
    match token.type:
        case "ERROR" | "FOREIGN":
            return Error
        case "LITERAL" if text != "...":
            is_word = text.isidentifier()
            return Keyword.Constant if is_word else String if isinstance(token.value, str) else Number
        case "NAME" if previous == "FN":
            return Name.Function
        case "NAME" if previous in ("STRUCT", "TYPE", "EFFECT", "FORMAT", "STRUCTURE"):
            return Name.Class
        case "NAME":
            term = None if previous == "DOT" else prelude().get(text)
            return (
                Name
                if term is None
                else Name.Builtin
                if isinstance(term, Builtin | Literal)
                else Keyword.Type
            )
    if text.isidentifier():
        return Keyword
    return Whitespace if text == "\n" else Punctuation if text in "()[]{},:;." else Operator
