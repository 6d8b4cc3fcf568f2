"""Subtyping as implication: the facts about dimensions under which one type is a subtype of another.

Each function returns None when the two differ in structure, so that no sizes could make them agree. Facts
that hold by syntax alone are left out.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from kina_smt import Compare, Dim, Fact
from kina_types.core.types import (
    Argument,
    CellType,
    DType,
    EffectType,
    Element,
    FunctionType,
    Index,
    ListType,
    Pack,
    Shape,
    StructType,
    TensorType,
    TupleType,
    Type,
    TypeVariable,
)

__all__ = ["Conditions", "same_effect", "same_shape", "subelement", "subtype"]

Conditions: TypeAlias = tuple[Fact, ...] | None


def subtype(actual: Type, expected: Type) -> Conditions:
    """When a value of type `actual` may stand for an `expected`. The left of a fact is what is supplied."""
    if actual == expected:
        return ()
    match actual, expected:
        case TensorType(), TensorType():  # S-Tensor
            return _all(
                [subelement(actual.element, expected.element), same_shape(actual.shape, expected.shape)]
            )
        case TupleType(), TupleType() if len(actual.items) == len(expected.items):  # S-Tuple
            return _all(map(subtype, actual.items, expected.items))
        case StructType(), StructType() if _same_struct(actual, expected):  # S-Struct
            fields = zip(actual.fields, expected.fields, strict=True)
            return _all(
                [
                    *map(_same, actual.arguments, expected.arguments),
                    *(subtype(have, want) for (_, have), (_, want) in fields),
                ]
            )
        case ListType(), ListType():  # S-List
            return _all([_same(actual.length, expected.length), subtype(actual.item, expected.item)])
        case FunctionType(), FunctionType() if len(actual.parameters) == len(
            expected.parameters
        ):  # S-Function
            parameters = map(subtype, expected.parameters, actual.parameters)
            return _all([*parameters, subtype(actual.result, expected.result)])
        case TypeVariable(), TypeVariable() if actual.name == expected.name:  # S-Variable
            return same_shape(actual.axes, expected.axes)
        case CellType(), CellType():  # S-Cell
            return _same(actual.content, expected.content)
        case _:
            return None


def subelement(actual: Element, expected: Element) -> Conditions:
    """When every `actual` is an `expected`."""
    if actual == expected:
        return ()
    match actual, expected:
        case Index(inner), Index(outer):  # S-Index
            return (Compare("<=", inner, outer),)
        case Index(), DType.I64:  # S-Integer
            return ()
        case _:
            return None


def same_shape(actual: Shape, expected: Shape) -> Conditions:
    """When two shapes are equal, axis by axis. A pack equals only itself."""
    return _all(map(_same, actual, expected)) if len(actual) == len(expected) else None


def same_effect(actual: EffectType, expected: EffectType) -> Conditions:
    """When two instances of one effect have equal arguments."""
    return _all(map(_same, actual.arguments, expected.arguments))


def _same(actual: Argument | Pack, expected: Argument | Pack) -> Conditions:
    if actual == expected:
        return ()
    if isinstance(actual, Dim) and isinstance(expected, Dim):
        return (Compare("==", actual, expected),)
    if isinstance(actual, tuple) and isinstance(expected, tuple):
        return same_shape(actual, expected)
    if isinstance(actual, Index) and isinstance(expected, Index):
        return _same(actual.bound, expected.bound)
    if isinstance(actual, Type) and isinstance(expected, Type):
        return _all([subtype(actual, expected), subtype(expected, actual)])
    return None


def _same_struct(actual: StructType, expected: StructType) -> bool:
    return (
        actual.name == expected.name
        and len(actual.arguments) == len(expected.arguments)
        and [name for name, _ in actual.fields] == [name for name, _ in expected.fields]
    )


def _all(parts: Iterable[Conditions]) -> Conditions:
    facts: dict[Fact, None] = {}
    for part in parts:
        if part is None:
            return None
        facts.update(dict.fromkeys(part))
    return tuple(facts)
