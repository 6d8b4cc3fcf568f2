"""`type is a and b`: layouts, formats and structures, for a whole type or for its leaves by path."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from kina_smt import Dim
from kina_syntax import ast
from kina_types.checker import expressions, marks, meshes, sparsity, type_forms
from kina_types.checker.codes import Code
from kina_types.checker.habits import suggestion
from kina_types.checker.scope import RefusedError, Scope
from kina_types.checker.terms import Mark, TypeName
from kina_types.core import ops
from kina_types.core.annotations import Path, names_along, paths_under, steps_into
from kina_types.core.display import show
from kina_types.core.refinements import Layout
from kina_types.core.types import ListType, Type

_REPLICATED, _PARTIAL = "replicated", "partial"


def refined(scope: Scope, node: ast.Refined) -> TypeName:
    whole = type_forms.as_refined(scope, expressions.operand(scope, node.type))
    return TypeName(whole.type, _refine(scope, whole.type, whole.marks, node.refinements))


def _refine(scope: Scope, type_: Type, before: Sequence[Mark], nodes: Sequence[ast.Expr]) -> tuple[Mark, ...]:
    """What is said by path comes last, and the longest paths last of all, so the most specific wins."""
    found = tuple(before)
    for node in nodes:
        if not isinstance(node, ast.ByPath):
            found = marks.merged(found, _word(scope.at(node.span), type_, found, node))
    located = [item for node in nodes if isinstance(node, ast.ByPath) for item in node.items]
    each = [
        scope.attempt(partial(_located, scope, type_, item))
        for item in sorted(located, key=lambda item: len(item.path))
    ]
    if None in each:
        raise RefusedError
    return marks.merged(found, *filter(None, each))


def _located(scope: Scope, type_: Type, node: ast.Located) -> list[Mark]:
    """A path goes through a list to every item."""
    path: Path = ()
    for name in node.path:
        while isinstance(type_, ListType):
            path, type_ = (*path, None), type_.item
        steps = {names_along(type_, (step,))[0] or "": (step, part) for step, part in steps_into(type_)}
        if name not in steps:
            help = suggestion(name, steps) or (f"it has {', '.join(steps)}" if steps else None)
            if name.isdigit() and path[-1:] == (None,):
                help = "the items of a list have one type, so leave the position out"
            scope.at(node.path_span).refuse(Code.PATH, f"{show(type_)} has no part `{name}`", help=help)
        path, type_ = (*path, steps[name][0]), steps[name][1]
    return [replace(mark, path=(*path, *mark.path)) for mark in _refine(scope, type_, (), node.refinements)]


def _word(scope: Scope, type_: Type, before: Sequence[Mark], node: ast.Expr) -> list[Mark]:
    if isinstance(node, ast.Subscript):
        node = ast.Call(node.value, node.items, (), span=node.span)
    leaves = list(paths_under(type_))
    if (layout := _layout(scope, node)) is not None:
        return [
            Mark(
                path,
                meshes.placed(scope, leaf, _joined(scope, marks.layout_of(before, path), layout)),
                node.span,
            )
            for path, leaf in leaves
        ]
    head = node.callee if isinstance(node, ast.Call) else node
    assert isinstance(head, ast.Name)
    term = sparsity.named(scope, head.name)
    if term is None:
        known = [*sparsity.known(scope), _REPLICATED, _PARTIAL]
        help = suggestion(head.name, known) or f"there are {', '.join(known)}"
        scope.refuse(
            Code.REFINEMENT, f"there is no format, structure or layout named `{head.name}`", help=help
        )
    if isinstance(node, ast.Call):
        term = sparsity.applied(scope, term, expressions.operands(scope, node.arguments))
    found = []
    for path, leaf in leaves:
        annotation, pattern = sparsity.annotation(scope, term, leaf)
        formats = (mark.annotation for mark in before if mark.path == path)
        for other in formats if isinstance(annotation, ops.Stored) else ():
            if isinstance(other, ops.Stored) and other != annotation:
                scope.refuse(Code.FORMAT, f"a tensor has one format, and this is already {other.format.name}")
        found.append(Mark(path, annotation, node.span, pattern))
    return found


def _layout(scope: Scope, node: ast.Expr) -> Layout | None:
    def over(item: ast.Expr) -> tuple[Dim, ...]:
        is_whole = isinstance(item, ast.Name) and item.name == "_"
        return () if is_whole else meshes.axes(scope, [expressions.operand(scope, item)])

    match node:
        case ast.ListLiteral(items):
            return Layout(tuple(map(over, items)))
        case ast.Name(name) if name == _REPLICATED:
            return Layout(())
        case ast.Call(ast.Name(name), [_, *_] as written) if name == _PARTIAL:
            return Layout((), meshes.axes(scope, expressions.operands(scope, written)))
        case ast.Name(name) | ast.Call(ast.Name(name)) if name in (_REPLICATED, _PARTIAL):
            scope.refuse(Code.LAYOUT, "a layout is `replicated`, `partial(M.model)` or as in `[_, M.model]`")
        case _:
            return None


def _joined(scope: Scope, before: Layout | None, layout: Layout) -> Layout:
    """`partial` adds to splits. Any other two layouts contradict each other."""
    if before is None or not before.axes:
        return layout
    if not layout.axes or (any(before.splits) and layout.splits):
        scope.refuse(Code.LAYOUT, "this tensor already has another layout")
    return Layout(layout.splits or before.splits, (*before.partial, *layout.partial))
