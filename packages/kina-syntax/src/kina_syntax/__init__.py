"""Kina's surface syntax: source text, the tree, the parser and printer, and the Diagnostic record."""

from kina_syntax import ast, sexpr
from kina_syntax.diagnostic import Diagnostic, Severity, render
from kina_syntax.parser import MAX_DEPTH, parse
from kina_syntax.printer import unparse
from kina_syntax.reading import read_source
from kina_syntax.source import Source, Span

__all__ = [
    "MAX_DEPTH",
    "Diagnostic",
    "Severity",
    "Source",
    "Span",
    "ast",
    "parse",
    "read_source",
    "render",
    "sexpr",
    "unparse",
]
