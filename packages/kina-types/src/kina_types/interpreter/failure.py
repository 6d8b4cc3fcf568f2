"""How a well-typed program can fail."""

from __future__ import annotations

from kina_syntax import Span


class Failure(Exception):
    """A run-time error, with the code that compiled code gives for the same cause."""

    def __init__(self, code: str, message: str, span: Span | None) -> None:
        super().__init__(code, message, span)
        self.code = code
        self.message = message
        self.span = span

    def __str__(self) -> str:
        return self.message
