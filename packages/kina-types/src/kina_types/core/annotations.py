"""Finds the refinements in a program, and writes them as a user does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TypeAlias, TypeVar

from kina_smt import Dim
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.ir import Function, Module, Statement
from kina_types.core.refinements import Layout
from kina_types.core.substitute import Substitution
from kina_types.core.types import ListType, Pack, StructType, TensorType, TupleType, Type
from kina_types.core.walk import nested

__all__ = [
    "givens",
    "has_refinements",
    "is_given",
    "laid_out",
    "leaves_under",
    "names_along",
    "paths_under",
    "refined",
    "steps_into",
    "substituted",
]

# The position of each part on the way to a leaf, with None for every item of a list.
Path: TypeAlias = tuple[int | None, ...]

_R = TypeVar("_R", bound=ops.Refinement)


def has_refinements(module: Module) -> bool:
    """Whether anything in a module has a mesh, a format or a structure."""
    return any(
        function.mesh
        or any(isinstance(each.op, ops.Refinement | ops.Annotated) for each in nested(function.body))
        for function in module.functions
    )


def is_given(op: ops.Op) -> bool:
    inner = op.annotation if isinstance(op, ops.Annotated) else op
    return isinstance(inner, ops.Annotation) and inner.given


def givens(function: Function) -> tuple[Statement, ...]:
    """The statements that open a function by annotating its parameters, and taking patterns from them."""
    own = set(function.body.parameters)
    parts = set(own)
    length = 0
    for place, statement in enumerate(function.body.statements):
        operands = statement.operands
        if is_given(statement.op) and own.issuperset(operands[:1]) and parts.issuperset(operands):
            # What is assumed of a value is assumed of all its uses, so the value goes by one name at a time.
            own.difference_update(operands[:1])
            own.update(statement.results)
            length = place + 1
        elif not (isinstance(statement.op, ops.Part) and parts.issuperset(operands)):
            break
        parts.update(statement.results)
    return function.body.statements[:length]


def substituted(op: _R, dims: Substitution, tensor: TensorType | None = None) -> _R:
    """A refinement with other dimensions. Given its tensor, a pack there is laid out as each of its axes."""
    match op:
        case ops.Placed(Layout(splits, partial)):
            if tensor and splits:
                axes = zip(tensor.shape, splits, strict=True)
                splits = tuple(split for axis, split in axes for _ in dims.shape((axis,)))
            return replace(op, layout=dims.layout(Layout(splits, partial)))
        case ops.Structured(structure) | ops.Keep(structure):
            return replace(op, structure=dims.structure(structure))
        case _:
            return op


def steps_into(type_: Type) -> list[tuple[int | None, Type]]:
    """Each step of a path that leads into a type, with the type that it leads to."""
    match type_:
        case ListType(item, _):
            return [(None, item)]
        case TupleType(items):
            return list(enumerate(items))
        case StructType(_, _, fields):
            return list(enumerate(field for _, field in fields))
        case _:
            return []


def paths_under(type_: Type, path: Path = ()) -> Iterator[tuple[Path, Type]]:
    """The whole path and the type of each leaf that starts with `path`."""
    if not isinstance(type_, ListType | TupleType | StructType):
        yield (), type_
    for step, part in steps_into(type_):
        if not path or step == path[0]:
            yield from (((step, *rest), leaf) for rest, leaf in paths_under(part, path[1:]))


def leaves_under(type_: Type, path: Sequence[int | None]) -> Iterator[Type]:
    return (leaf for _, leaf in paths_under(type_, tuple(path)))


def names_along(type_: Type, path: Path) -> list[str | None]:
    """The name of each step of a path: that of a field, a position in a tuple, or None in a list."""
    names: list[str | None] = []
    for step in path:
        if step is None:
            names.append(None)
        else:
            names.append(type_.fields[step][0] if isinstance(type_, StructType) else str(step))
        type_ = dict(steps_into(type_))[step]
    return names


def laid_out(type_: Type, layouts: Mapping[str, Layout]) -> str:
    """The type to write for a parameter whose tensors, by dotted path, have these layouts.

    The items of a list have one type, so they are written as its first is.
    """
    placed = []
    for path, _ in paths_under(type_):
        name = ".".join(step or "0" for step in names_along(type_, path))
        placed += [ops.Annotated(path, ops.Placed(layouts[name]))] if name in layouts else []
    return refined(type_, placed)


def refined(type_: Type, annotations: Sequence[ops.Annotated]) -> str:
    """A type as a user writes it, with annotations whose paths lead to its leaves."""
    on: dict[Path, list[ops.Annotation]] = {}
    for each in annotations:
        on.setdefault(each.path, []).append(each.annotation)
    match type_:
        case _ if not on:
            return show(type_)
        case TupleType(items):
            inner = [refined(item, _within(annotations, place)) for place, item in enumerate(items)]
            return f"({', '.join(inner)}{',' if len(items) == 1 else ''})"
        case ListType(item, length):
            return f"List[{refined(item, _within(annotations, None))}, {length}]"
        case TensorType(element, shape):
            splits = next((layout.splits for layout in _layouts(on[()])), ())
            axes = [_split(axis, cut) for axis, cut in zip_longest(shape, splits)]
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
    return f"{show(type_)} is {' and '.join([*everywhere, *listed])}"


def _within(annotations: Sequence[ops.Annotated], step: int | None) -> list[ops.Annotated]:
    return [ops.Annotated(each.path[1:], each.annotation) for each in annotations if each.path[:1] == (step,)]


def _layouts(annotations: Sequence[ops.Annotation]) -> list[Layout]:
    return [each.layout for each in annotations if isinstance(each, ops.Placed) and each.layout]


def _axes(axes: Sequence[Dim]) -> str:
    return str(axes[0]) if len(axes) == 1 else f"({', '.join(map(str, axes))})"


def _split(axis: Dim | Pack, axes: Sequence[Dim] | None) -> str:
    if not axes:
        return show(axis)
    is_sum = isinstance(axis, Dim) and len(axis.terms) > 1
    return f"{f'({axis})' if is_sum else show(axis)} @ {_axes(axes)}"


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
