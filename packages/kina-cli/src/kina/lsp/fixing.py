"""Edits that the server offers: the fixes of diagnostics, once they are seen to work, and imports."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kina.lsp import names
from kina.lsp.analysis import Analysis
from kina_syntax import Diagnostic, Source, Span, ast
from kina_syntax.diagnostic import Fix
from kina_types.checker import fixes
from kina_types.checker.codes import Code
from kina_types.checker.terms import Operand, own_type

_MOST_STEPS = 16
_HEADING = re.compile(r"(?:#.*\n)+\n")


def cures(analysis: Analysis, diagnostic: Diagnostic) -> Iterator[Fix]:
    """The fixes that remove the problem and bring no other in its place."""
    for fix in dict.fromkeys([*_transposed_arguments(analysis, diagnostic), *diagnostic.fixes]):
        if fix.span.source == analysis.source and (text := _followed(analysis, diagnostic, fix)) is not None:
            yield difference(fix.title, analysis.source, text)


def _transposed_arguments(analysis: Analysis, diagnostic: Diagnostic) -> Iterator[Fix]:
    """A matrix that is the wrong way round fixes a call's generics, so the error is on a later argument."""
    span = diagnostic.span
    if diagnostic.code != Code.MISMATCH.value or span.source != analysis.source:
        return
    for node in names.enclosing(analysis.tree, span.start):
        arguments = (
            [*node.arguments, *(each.value for each in node.keywords)] if isinstance(node, ast.Call) else []
        )
        for argument in arguments if span in (each.span for each in arguments) else ():
            for term in analysis.terms(argument.span)[:1]:
                if (type_ := own_type(term)) and len(type_.shape) >= 2:
                    yield from fixes.transposing(Operand(term, argument.span))


def _followed(analysis: Analysis, diagnostic: Diagnostic, fix: Fix) -> str | None:
    """The text after a fix and those that it makes necessary: a function's callers need its new fact too."""
    others = [each for each in analysis.checked.diagnostics if each != diagnostic]
    known = {_identity(each) for each in others}
    for _ in range(_MOST_STEPS):
        text = analysis.source.text
        analysis = Analysis(analysis.buffer.holding(text[: fix.span.start] + fix.text + text[fix.span.end :]))
        text = analysis.source.text
        new = [each for each in analysis.checked.diagnostics if _identity(each) not in known]
        # A warning that an error had hidden is no fault of the fix.
        new = [each for each in new if each.severity == "error" or each.title == diagnostic.title]
        if not new:
            return text
        # A fact is only added, but a transpose that the user has not chosen would change the meaning.
        additions = (each for each in new[0].fixes if each.span.source == analysis.source)
        following = next((each for each in additions if not each.span.text), None)
        if following is None:
            return None
        fix = following
    return None


def _identity(diagnostic: Diagnostic) -> tuple[str, str, int]:
    """What is the same before and after a fix, which adds no line."""
    return diagnostic.code, diagnostic.file, diagnostic.line


def difference(title: str, source: Source, text: str) -> Fix:
    """The one edit that turns a source into a text, without the start and the end that they share."""
    start = _shared(source.text, text)
    end = _shared(source.text[start:][::-1], text[start:][::-1])
    return Fix(title, Span(source, start, len(source.text) - end), text[start : len(text) - end])


def _shared(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))


def importing(tree: ast.Module, module: str, name: str) -> Fix:
    """Adds a name to the module's import, or writes one with the others or after the opening comment."""
    source = tree.span.source
    imports = [each for each in tree.declarations if isinstance(each, ast.Import)]
    if same := [each for each in imports if ".".join(each.path) == module and each.names]:
        at, text = same[0].names[-1].span.end, f", {name}"
    elif imports:
        at, text = imports[0].span.start, f"import {module} {{ {name} }}\n"
    else:
        heading = _HEADING.match(source.text)
        at, text = heading.end() if heading else 0, f"import {module} {{ {name} }}\n\n"
    return Fix(f"Import {name} from {module}", Span(source, at, at), text)
