"""Which arguments each kind of generic accepts."""

from __future__ import annotations

from collections.abc import Mapping

from kina_smt import Dim
from kina_types.core.ir import Kind
from kina_types.core.types import (
    Argument,
    DType,
    ElementVariable,
    ListType,
    StructType,
    TensorType,
    TupleType,
    Type,
    TypeVariable,
)

__all__ = ["has_kind"]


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
