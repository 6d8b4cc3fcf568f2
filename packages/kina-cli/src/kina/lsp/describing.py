"""Says what things are: the text of a hover, and the types that a program leaves to be inferred."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from textwrap import dedent

from kina.lsp import names
from kina.lsp.analysis import Analysis, type_of
from kina_syntax import Span, ast
from kina_types.checker.builtins.table import prelude
from kina_types.checker.nodes import descendants
from kina_types.checker.terms import Builtin, Dimension, Term, describe
from kina_types.core.display import show

_VARIABLES = (ast.Parameter, ast.Field, ast.NamePattern, ast.RunTimeDim, ast.GridAxis, ast.Name)


@dataclass(frozen=True, slots=True)
class Description:
    span: Span
    code: str
    doc: str | None = None


def signature(node: ast.Node) -> str:
    """A declaration as it was written, without a function's body."""
    text = node.span.text
    if isinstance(node, ast.Function):
        text = text[: node.body.span.start - node.span.start] if node.body else text.partition("{")[0]
    return dedent(" " * (node.span.column - 1) + text).strip()


def term_text(term: Term) -> str:
    if isinstance(term, Builtin):
        required = len(term.parameters) - term.optional
        parameters = (each + " = ..." * (at >= required) for at, each in enumerate(term.parameters))
        return f"fn {term.name}({', '.join(parameters)})"
    type_ = None if isinstance(term, Dimension) else type_of(term)
    return describe(term) if type_ is None else show(type_)


def _inferred(analysis: Analysis, span: Span) -> list[str]:
    return list(dict.fromkeys(analysis.spelt(span, term_text(term)) for term in analysis.terms(span)))


def _result(analysis: Analysis, node: ast.Node) -> str | None:
    """The result type that a function leaves unwritten."""
    module = analysis.checked.intact
    if not isinstance(node, ast.Function) or node.result is not None or module is None:
        return None
    checked = (each for each in module.functions if each.span == node.name_span)
    return next((show(each.result_types[0], each.binds) for each in checked), None)


def hover(analysis: Analysis, offset: int, layouts: Mapping[int, str]) -> Description | None:
    """`layouts` has the types with layouts, by where the name is bound."""
    path = names.enclosing(analysis.tree, offset)
    node, span = path[-1], names.name_span(path[-1])
    if not span.start <= offset <= span.end or isinstance(node, ast.Module | ast.Import | ast.Block):
        return None
    declared = names.declaration_of(analysis, path)
    doc = declared.doc if isinstance(declared, ast.Named) else None
    if declared is not None and not isinstance(declared, _VARIABLES):
        result = _result(analysis, declared)
        return Description(span, signature(declared) + (f"\n# gives {result}" if result else ""), doc)
    if isinstance(declared, ast.Parameter) and declared.type is not None:
        # Only the written type has the layout and the format.
        return Description(span, signature(declared), doc)
    if declared is None and isinstance(node, ast.Name) and node.name in prelude():
        return Description(span, term_text(prelude()[node.name]))
    types = _inferred(analysis, node.span) or _inferred(analysis, span)
    if isinstance(declared, ast.NamePattern) and declared.span.start in layouts:
        types = [layouts[declared.span.start]]
    if not types:
        return None if declared is None else Description(span, signature(declared), doc)
    prefix = "" if declared is None else f"{names.name_span(declared).text}: "
    return Description(span, "\n".join(prefix + each for each in types), doc)


def unwritten(root: ast.Node) -> Iterator[Span]:
    """The names that are bound without a type."""
    for node in descendants(root):
        if isinstance(node, ast.For) or (isinstance(node, ast.Let) and node.type is None):
            yield from (each.span for each in descendants(node.pattern) if isinstance(each, ast.NamePattern))
        elif isinstance(node, ast.Parameter) and node.type is None:
            yield node.name_span


def hints(analysis: Analysis, layouts: Mapping[int, str]) -> Iterator[tuple[int, str]]:
    """Text to show at offsets. A name in a closure that is used at several types gets none."""
    for span in unwritten(analysis.tree):
        is_typed = all(type_of(term) and not isinstance(term, Dimension) for term in analysis.terms(span))
        if is_typed and len(types := _inferred(analysis, span)) == 1:
            yield span.end, f": {layouts.get(span.start, types[0])}"
    for node in analysis.tree.declarations:
        if isinstance(node, ast.Function) and node.body and (result := _result(analysis, node)):
            contract = (*node.where, *node.effects, *node.requires, node.body)
            last = max(
                each.span.end for each in (*node.generics, *node.parameters, ast.Node(span=node.name_span))
            )
            closing = analysis.source.text.rfind(")", last, min(each.span.start for each in contract))
            yield closing + 1, f" -> {result}"
