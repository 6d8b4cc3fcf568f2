"""Kina's surface syntax: source text, the tree, the parser and printer, and the Diagnostic record."""

from kina_syntax import ast, sexpr
from kina_syntax.diagnostic import Diagnostic, Severity, render
from kina_syntax.reading import read_source
from kina_syntax.source import Source, Span

__all__ = ["Diagnostic", "Severity", "Source", "Span", "ast", "read_source", "render", "sexpr"]
