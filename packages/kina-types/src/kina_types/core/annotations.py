"""Finds the refinements in a program, and the leaves of a type that they are about."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar, get_args

from kina_types.core import ops
from kina_types.core.ir import Function, Module, Statement
from kina_types.core.refinements import Layout
from kina_types.core.substitute import Substitution
from kina_types.core.types import ListType, StructType, TensorType, TupleType, Type
from kina_types.core.walk import nested

# The position of each part on the way to a leaf, with None for every item of a list.
Path: TypeAlias = tuple[int | None, ...]

_REFINING = frozenset([*get_args(ops.Refinement), ops.Annotated])
_R = TypeVar("_R", bound=ops.Refinement)


def is_refined(function: Function) -> bool:
    """Whether a function itself has a mesh, a layout, a format or a structure."""
    return function.mesh is not None or any(type(each.op) in _REFINING for each in nested(function.body))


def has_refinements(module: Module) -> bool:
    return any(map(is_refined, module.functions))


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
