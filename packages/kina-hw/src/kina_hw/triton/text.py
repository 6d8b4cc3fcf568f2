"""Writing Python: indented lines, identifiers, and dimensions.

Nothing of the user's is ever code. A name gives only its ASCII letters and digits to an identifier, which
cannot be one of ours, and any other text is a quoted string or an escaped comment.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from kina_smt import Atom, Dim
from kina_syntax import Diagnostic, Span
from kina_types.core.ir import NOWHERE

_LONGEST_NAME = 24
_LONGEST_QUOTE = 80


class UnsupportedError(Exception):
    """A program that this back end cannot express."""

    def __init__(self, code: str, message: str, span: Span | None, help: str) -> None:
        super().__init__(message)
        self.diagnostics = [Diagnostic("error", code, message, span or NOWHERE, help=help)]


class Lines:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 1

    def add(self, line: str) -> None:
        self.lines.append("    " * self._depth + line)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(f"{header}:")
        self._depth += 1
        before = len(self.lines)
        yield
        if len(self.lines) == before:
            self.add("pass")
        self._depth -= 1


class Names:
    """Every identifier from here ends in `_` and a number, or is a capital and at most one more character."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._dims: dict[str, str] = {}

    def fresh(self, hint: str) -> str:
        words = "_".join(re.findall("[A-Za-z0-9]+", hint))[:_LONGEST_NAME]
        stem = words if words[:1].isalpha() else f"t{words}"
        self._counts[stem] += 1
        return f"{stem}_{self._counts[stem]}"

    def dim(self, name: str) -> str:
        if name not in self._dims:
            self._dims[name] = name if re.fullmatch("[A-Z][A-Za-z0-9]?", name) else self.fresh(name)
        return self._dims[name]


def polynomial(dim: Dim, factors: Callable[[tuple[Atom, ...]], Iterable[str]]) -> str:
    text = ""
    for monomial, coefficient in dim.terms:
        parts = list(factors(monomial))
        parts += [str(abs(coefficient))] if abs(coefficient) != 1 or not parts else []
        signs = (" + ", " - ") if text else ("", "-")
        text += signs[coefficient < 0] + " * ".join(parts)
    return text or "0"


def grouped(text: str) -> str:
    return text if re.fullmatch(r"[\w.]+(\[[^]]*\])?", text) else f"({text})"


def listed(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def comment(span: Span | None) -> str:
    """The place and its line of source."""
    if span is None:
        return "# Made by the compiler."
    line = span.source.text[span.source.text.rfind("\n", 0, span.start) + 1 :].partition("\n")[0].strip()
    file = re.split(r"[/\\]", span.source.name)[-1]
    return "# " + "".join(
        each if " " <= each <= "~" and each != "\\" else "?"
        for each in f"{file}:{span.line}  {line[:_LONGEST_QUOTE]}"
    )
