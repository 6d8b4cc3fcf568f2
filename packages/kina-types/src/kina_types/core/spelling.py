"""Types with their refinements, as a user writes them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

from kina_smt import Dim
from kina_types.core import ops
from kina_types.core.annotations import Path, givens, names_along, paths_under
from kina_types.core.display import show
from kina_types.core.ir import Function, Statement, Value
from kina_types.core.refinements import Layout
from kina_types.core.types import ListType, Pack, TensorType, TupleType, Type

__all__ = ["laid_out", "refined", "signature_types"]


def signature_types(function: Function) -> tuple[list[str], list[str], list[str]]:
    """The types of a function's parameters and of its results, and the names that they give to patterns."""
    defined = {value: each for each in function.body.statements for value in each.results}

    def chain(value: Value) -> list[Statement]:
        """The annotations that end in a value, in order."""
        found = []
        while (statement := defined.get(value)) and isinstance(statement.op, ops.Annotated | ops.Annotation):
            found.append(statement)
            value = statement.operands[0]
        return found[::-1]

    def first_to_name(pattern: Value) -> Statement | None:
        while (statement := defined.get(pattern)) and isinstance(statement.op, ops.Part):
            pattern = statement.operands[0]
        return statement

    named: dict[Statement | None, str] = {}
    sharing = [each for each in function.body.statements if isinstance(each.op, ops.Annotated | ops.Stored)]
    anchors = {each: first_to_name(each.operands[1]) for each in sharing if len(each.operands) > 1}
    for anchor in anchors.values():
        named.setdefault(anchor, f"Z{len(named) or ''}")

    def annotated(statement: Statement) -> ops.Annotated:
        op = statement.op
        assert isinstance(op, ops.Annotated | ops.Annotation)
        op = op if isinstance(op, ops.Annotated) else ops.Annotated((), op)
        pattern = named.get(anchors.get(statement, statement))
        if pattern is None or not isinstance(op.annotation, ops.Stored):
            return op
        name = op.annotation.format.name
        name = f"{name[:-1]}, {pattern})" if name.endswith(")") else f"{name}({pattern})"
        return replace(op, annotation=ops.Stored(replace(op.annotation.format, name=name)))

    assumed = {
        chain(each.results[0])[0].operands[0]: chain(each.results[0])
        for each in givens(function)
        if not isinstance(each.op, ops.Part)
    }
    parameters = [
        refined(each.type, list(map(annotated, assumed.get(each, ())))) for each in function.body.parameters
    ]
    results = [
        refined(type_, list(map(annotated, chain(value))), function.binds)
        for value, type_ in zip(function.body.results, function.result_types, strict=True)
    ]
    return parameters, results, list(named.values())


def laid_out(type_: Type, layouts: Mapping[str, Layout], found: Collection[str] = ()) -> str:
    """The type to write for a parameter whose tensors, by dotted path, have these layouts.

    The items of a list have one type, so they are written as its first is.
    """
    placed = []
    for path, _ in paths_under(type_):
        name = ".".join(step or "0" for step in names_along(type_, path))
        placed += [ops.Annotated(path, ops.Placed(layouts[name]))] if name in layouts else []
    return refined(type_, placed, found)


def refined(type_: Type, annotations: Sequence[ops.Annotated], found: Collection[str] = ()) -> str:
    """A type, with annotations whose paths lead to its leaves. The last layout or format counts."""
    on: dict[Path, list[ops.Annotation]] = {}
    for path, annotation in ((each.path, each.annotation) for each in annotations):
        if annotation != ops.Placed(None):
            is_sole = not isinstance(annotation, ops.Structured)
            kept = (each for each in on.get(path, ()) if not is_sole or type(each) is not type(annotation))
            on[path] = list(dict.fromkeys([*kept, replace(annotation, given=False)]))
    match type_:
        case _ if not on:
            return show(type_, found)
        case TupleType(items):
            inner = [refined(item, _within(annotations, place), found) for place, item in enumerate(items)]
            return f"({', '.join(inner)}{',' if len(items) == 1 else ''})"
        case ListType(item, length):
            return f"List[{refined(item, _within(annotations, None), found)}, {length}]"
        case TensorType(element, shape):
            splits = next((layout.splits for layout in _layouts(on[()])), ())
            axes = [_split(axis, cut, found) for axis, cut in zip_longest(shape, splits)]
            words = " and ".join(word for each in on[()] for word in _words(each, by_path=False))
            return show(element) + (f"[{', '.join(axes)}]" if axes else "") + (words and f" is {words}")
    words_at = {
        path: [word for each in held for word in _words(each, by_path=True)] for path, held in on.items()
    }
    everywhere = []
    if all(_layouts(on.get(path, ())) for path, _ in paths_under(type_)):
        everywhere = ["replicated"] if any("replicated" in words for words in words_at.values()) else []
    located = [
        f"{'.'.join(filter(None, names_along(type_, path)))}: {' and '.join(own)}"
        if path
        else " and ".join(own)
        for path, words in words_at.items()
        if (own := [word for word in words if word not in everywhere])
    ]
    listed = located if () in on or not located else [f"({', '.join(located)})"]
    return f"{show(type_, found)} is {' and '.join([*everywhere, *listed])}"


def _within(annotations: Sequence[ops.Annotated], step: int | None) -> list[ops.Annotated]:
    return [ops.Annotated(each.path[1:], each.annotation) for each in annotations if each.path[:1] == (step,)]


def _layouts(annotations: Sequence[ops.Annotation]) -> list[Layout]:
    return [each.layout for each in annotations if isinstance(each, ops.Placed) and each.layout]


def _axes(axes: Sequence[Dim]) -> str:
    return str(axes[0]) if len(axes) == 1 else f"({', '.join(map(str, axes))})"


def _split(axis: Dim | Pack, axes: Sequence[Dim] | None, found: Collection[str]) -> str:
    if not axes:
        return show(axis, found)
    is_sum = isinstance(axis, Dim) and len(axis.terms) > 1
    return f"{f'({axis})' if is_sum else show(axis, found)} @ {_axes(axes)}"


def _words(annotation: ops.Annotation, by_path: bool) -> list[str]:
    """What stands after `is`. Only after a path do the splits stand there too."""
    match annotation:
        case ops.Stored(format_):
            return [format_.name]
        case ops.Structured(structure):
            return [structure.name]
        case ops.Placed(Layout(splits, partial) as layout):
            words = [] if layout.axes else ["replicated"]
            if by_path and any(splits):
                words.append(f"[{', '.join(_axes(axes) if axes else '_' for axes in splits)}]")
            return [*words, f"partial({', '.join(map(str, partial))})"] if partial else words
        case _:
            return []
