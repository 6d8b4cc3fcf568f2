"""The one record in which every part of Kina reports a problem, and how it is shown."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass, field
from typing import Literal

from kina_syntax.source import Span

__all__ = ["Diagnostic", "Fix", "Severity", "render"]

Severity = Literal["error", "warning"]

_TAB = "    "
_CONTEXT = 100  # characters of a long line kept on each side of where the span starts


@dataclass(frozen=True)
class Fix:
    """An edit that may cure a problem: `text` in place of `span`."""

    title: str
    span: Span
    text: str


@dataclass(frozen=True)
class Diagnostic:
    """A problem at a place.

    `title` says what is wrong, `label` is written beside the span, each of `notes` gets a line below it,
    and `help` says what to do. `related` points at other places that matter. `counterexample` is for
    tools and is not shown, so say it in words in a note too. `fixes` are for editors, likeliest first.
    """

    severity: Severity
    code: str
    title: str
    span: Span
    label: str = ""
    notes: tuple[str, ...] = ()
    help: str | None = None
    counterexample: dict[str, int] | None = field(default=None, hash=False)
    related: tuple[tuple[Span, str], ...] = ()
    fixes: tuple[Fix, ...] = field(default=(), compare=False)

    @property
    def file(self) -> str:
        return self.span.source.name

    @property
    def line(self) -> int:
        return self.span.line

    @property
    def column(self) -> int:
        return self.span.column

    @property
    def message(self) -> str:
        """All the words, without the place: the title, then the label, notes and help, a line each."""
        return "\n".join(filter(None, (self.title, self.label, *self._footer())))

    def to_json(self) -> dict[str, object]:
        """The form that `kina check --json` prints."""
        return {
            "severity": self.severity,
            "code": self.code,
            **_place(self.span),
            "message": self.message,
            "title": self.title,
            "label": self.label,
            "notes": list(self.notes),
            "help": self.help,
            "counterexample": self.counterexample,
            "related": [{**_place(span), "label": label} for span, label in self.related],
        }

    def _footer(self) -> tuple[str, ...]:
        return (*self.notes, f"help: {self.help}") if self.help else self.notes

    def __str__(self) -> str:
        return render(self)


def render(diagnostic: Diagnostic, *, colour: bool = False) -> str:
    """The diagnostic as a terminal shows it, without a final newline."""

    def paint(style: str, text: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if colour else text

    accent = "1;31" if diagnostic.severity == "error" else "1;33"
    places = [(diagnostic.span, diagnostic.label, "^", accent)]
    places += [(span, label, "-", "1;34") for span, label in diagnostic.related]
    gutter = " " * max(2, *(len(str(span.line)) for span, *_ in places))
    lines = [paint(accent, f"{diagnostic.severity}[{diagnostic.code}]") + paint("1", f": {diagnostic.title}")]
    for span, label, mark, style in places:
        if not span.source.text:
            lines.append(f"{gutter}--> {span.source.name}")
            lines += [f"{gutter} = {label}"] if label else []
            continue
        text, indent, width = _excerpt(span)
        lines.append(f"{gutter}--> {span}")
        lines.append(f"{span.line:>{len(gutter)}} | {text}".rstrip())
        lines.append(f"{gutter} | {' ' * indent}{paint(style, f'{mark * width} {label}'.rstrip())}")
    lines += [f"{gutter} = " + note.replace("\n", f"\n{gutter}   ") for note in diagnostic._footer()]
    return "\n".join(lines)


def _place(span: Span) -> dict[str, object]:
    end_line, end_column = span.source.position(span.end)
    return {
        "file": span.source.name,
        "line": span.line,
        "column": span.column,
        "end_line": end_line,
        "end_column": end_column,
    }


def _excerpt(span: Span) -> tuple[str, int, int]:
    """The span's first line, and where and how wide the span is on a terminal."""
    line = span.source.line_text(span.line)
    before, rest = line[: span.column - 1], line[span.column - 1 :]
    if len(before) > _CONTEXT:
        before = "..." + before[-_CONTEXT:]
    if len(rest) > _CONTEXT + 20:
        rest = rest[:_CONTEXT] + "..."
    marked = rest[: span.end - span.start]
    return _visible(before + rest), _width(_visible(before)), max(1, _width(_visible(marked)))


def _visible(text: str) -> str:
    return "".join(c if c.isprintable() else "\ufffd" for c in text.replace("\t", _TAB))


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
