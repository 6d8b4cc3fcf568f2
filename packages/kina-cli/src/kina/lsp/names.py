"""Finds where a name is declared. It goes by the tree, so it works beside type errors too."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from kina.lsp.analysis import Analysis, type_of
from kina_syntax import Span, ast
from kina_syntax.tree import children
from kina_types.checker import library, sparsity
from kina_types.checker.calls import is_callable
from kina_types.checker.nodes import descendants
from kina_types.core.types import StructType


def enclosing(root: ast.Node, offset: int) -> list[ast.Node]:
    """The nodes that hold an offset or end at it, outermost first."""
    path = [root]
    while inner := [each for each in children(path[-1]) if each.span.start <= offset <= each.span.end]:
        path.append(inner[-1])
    return path


def name_span(node: ast.Node) -> Span:
    return node.name_span if isinstance(node, ast.Named) else node.span


def locals_at(path: Sequence[ast.Node]) -> dict[str, ast.Node]:
    """The names of a declaration that the last node of `path` can see."""
    bound = (each for outer, inner in pairwise(path) for each in _bound(outer, inner))
    return {each.name: each for each in bound}


def _bound(
    outer: ast.Node, inner: ast.Node
) -> Iterator[ast.Named | ast.Name | ast.NamePattern | ast.RunTimeDim]:
    patterns: Iterable[ast.Node] = ()
    match outer:
        case ast.Function() | ast.Operation():
            yield from outer.generics
            yield from outer.parameters
        case ast.Struct() | ast.Alias() | ast.Effect():
            yield from outer.generics
        case ast.Format() | ast.Structure():
            yield from outer.generics
            yield from outer.indices
        case ast.Closure() if inner is outer.body:
            yield from outer.parameters
        case ast.Parallel():
            yield from (axis for axis in outer.axes if axis.span.end <= inner.span.start)
        case ast.Clause():
            yield from outer.generics
            patterns = outer.parameters
        case ast.For() | ast.ReturnClause() if inner is outer.body:
            patterns = (outer.pattern,)
        case ast.Block():
            lets = (each for each in outer.statements if isinstance(each, ast.Let))
            earlier = (each for each in lets if each.span.end <= inner.span.start)
            patterns = [part for each in earlier for part in (each.pattern, each.type) if part]
    for pattern in patterns:
        yield from (
            each for each in descendants(pattern) if isinstance(each, ast.NamePattern | ast.RunTimeDim)
        )


def declarations(module: ast.Module | None) -> dict[str, ast.Named]:
    """What a file declares, with the operations of its effects."""
    named = [each for each in module.declarations if isinstance(each, ast.Named)] if module else []
    return {each.name: each for each in (*_operations(named), *named)}


def _operations(named: Iterable[ast.Node]) -> list[ast.Named]:
    return [inner for each in named if isinstance(each, ast.Effect) for inner in each.operations]


def globals_of(analysis: Analysis) -> dict[str, ast.Named]:
    """What a file declares and imports, and the formats and structures that every file has."""
    imported: list[ast.Named] = []
    for node in analysis.tree.declarations:
        if isinstance(node, ast.Import):
            offered = declarations(analysis.imported(node))
            imported += (offered[each.name] for each in node.names if each.name in offered)
    brought = {each.name: each for each in (*_operations(imported), *imported)}
    return declarations(library.module(sparsity.LIBRARY)) | brought | declarations(analysis.tree)


def declaration_of(analysis: Analysis, path: Sequence[ast.Node]) -> ast.Node | None:
    """What the name in the last node of `path` stands for. For the path of an import, the file."""
    node = path[-1]
    match node:
        case ast.Import():
            return analysis.imported(node)
        case ast.Name(name):
            local, outer = locals_at(path).get(name), globals_of(analysis).get(name)
            is_called = isinstance(path[-2], ast.Call) and path[-2].callee is node
            # As in the checker, a call looks past a local name that cannot be called.
            is_passed = is_called and not all(map(is_callable, analysis.terms(node.span)))
            return outer if local is None or is_passed else local
        case ast.Clause(name):
            return globals_of(analysis).get(name)
        case ast.Attribute(name, value):
            return fields_of(analysis, value).get(name)
        case ast.Keyword(name) if isinstance(call := path[-2], ast.Call):
            return keywords_of(analysis, [*path[:-1], call.callee]).get(name)
        case ast.Named() | ast.NamePattern() | ast.RunTimeDim():
            return node
    return None


def fields_of(analysis: Analysis, value: ast.Expr) -> dict[str, ast.Named]:
    for type_ in map(type_of, analysis.terms(value.span)):
        if isinstance(type_, StructType):
            *package, name = type_.name.split(".")
            modules = analysis.modules()
            for module in modules[1:] if package else modules[:1]:
                is_its_file = not package or Path(module.span.source.name).stem == package[-1]
                if is_its_file and isinstance(struct := declarations(module).get(name), ast.Struct):
                    return {each.name: each for each in struct.fields}
    return {}


def keywords_of(analysis: Analysis, path: Sequence[ast.Node]) -> dict[str, ast.Named]:
    """What can be named in a call of the last node of `path`."""
    match declaration_of(analysis, path):
        case ast.Function(_, generics, members) | ast.Operation(_, generics, members):
            return {each.name: each for each in (*generics, *members)}
        case ast.Struct(_, generics, _, fields):
            return {each.name: each for each in (*generics, *fields)}
    return {}


def definition(analysis: Analysis, offset: int) -> Span | None:
    path = enclosing(analysis.tree, offset)
    place = path[-1].path_span if isinstance(path[-1], ast.Import) else name_span(path[-1])
    found = declaration_of(analysis, path) if place.start <= offset <= place.end else None
    if isinstance(found, ast.Module):
        return Span(found.span.source, 0, 0)
    return None if found is None else name_span(found)
