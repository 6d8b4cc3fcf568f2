"""Which arguments each kind of generic accepts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import assert_never

from kina_smt import Dim
from kina_types.core.ir import Generic, Kind
from kina_types.core.substitute import components
from kina_types.core.types import (
    Argument,
    CellType,
    DType,
    ElementVariable,
    FunctionType,
    ListType,
    Pack,
    StructType,
    TensorType,
    TupleType,
    Type,
    TypeVariable,
)

__all__ = ["has_kind", "is_batchable", "own_argument"]


def has_kind(argument: Argument, kind: Kind, generics: Mapping[str, Kind]) -> bool:
    """Whether `argument`, written where `generics` are in scope, may stand for a generic of that kind."""
    match kind, argument:
        case (Kind.DIM, Dim()) | (Kind.PACK, tuple()):
            return True
        case Kind.TYPE, _:
            return isinstance(argument, Type)
        case Kind.FLOAT, DType():
            return argument.is_float
        case (Kind.FLOAT, ElementVariable(name)) | (Kind.TREE, TypeVariable(name)):
            return generics.get(name) is kind
        case Kind.TREE, TensorType(element, _):
            return has_kind(element, Kind.FLOAT, generics)
        case Kind.TREE, TupleType(items):
            return all(has_kind(item, kind, generics) for item in items)
        case Kind.TREE, StructType(_, _, fields):
            return all(has_kind(field, kind, generics) for _, field in fields)
        case Kind.TREE, ListType(item, _):
            return has_kind(item, kind, generics)
        case _:
            return False


def is_batchable(type_: Type, generics: Mapping[str, Kind]) -> bool:
    """Whether the type is a nest of tensors, of any element types."""
    return not any(
        isinstance(part, FunctionType | CellType)
        or (isinstance(part, TypeVariable) and generics.get(part.name) is not Kind.TREE)
        for part in components(type_)
    )


def own_argument(generic: Generic) -> Argument:
    """What a generic stands for inside its own declaration."""
    match generic.kind:
        case Kind.DIM:
            return Dim.var(generic.name)
        case Kind.PACK:
            return (Pack(generic.name),)
        case Kind.FLOAT:
            return ElementVariable(generic.name)
        case Kind.TREE | Kind.TYPE:
            return TypeVariable(generic.name)
        case _:
            assert_never(generic.kind)
