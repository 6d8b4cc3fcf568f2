"""Substitution of generics, and free variables.

Types bind no names and all names are replaced at once, so substitution cannot capture.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import reduce

from kina_smt import Dim, Fact
from kina_types.core.refinements import Layout, Structure
from kina_types.core.types import (
    Argument,
    CellType,
    DType,
    EffectType,
    Element,
    ElementVariable,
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
    batched,
    widened,
)

__all__ = ["Substitution", "components", "extent", "free_variables", "size"]


def extent(axis: Dim | Pack) -> Dim:
    """How many positions an axis has. A pack has the product of its extents."""
    return Dim.var(axis.name) if isinstance(axis, Pack) else axis


def size(shape: Shape) -> Dim:
    """The number of elements."""
    product = Dim.of(1)
    for axis in shape:
        product = product * extent(axis)
    return product


class Substitution:
    """Replaces each name by an argument of the name's kind. Other names stay."""

    __slots__ = ("_dims", "arguments")

    def __init__(self, arguments: Mapping[str, Argument]) -> None:
        self.arguments = arguments
        self._dims = {
            name: argument if isinstance(argument, Dim) else size(argument)
            for name, argument in arguments.items()
            if isinstance(argument, Dim | tuple)
        }

    def dim(self, dim: Dim) -> Dim:
        return dim.substitute(self._dims)

    def fact(self, fact: Fact) -> Fact:
        return fact.substitute(self._dims)

    def shape(self, shape: Shape) -> Shape:
        axes: list[Dim | Pack] = []
        for axis in shape:
            if isinstance(axis, Pack):
                replacement = self.arguments.get(axis.name)
                axes.extend(replacement if isinstance(replacement, tuple) else (axis,))
            else:
                axes.append(self.dim(axis))
        return tuple(axes)

    def element(self, element: Element) -> Element:
        match element:
            case Index(bound):
                return Index(self.dim(bound))
            case ElementVariable(name, wide):
                replacement = self.arguments.get(name)
                if not isinstance(replacement, Element):
                    return element
                return widened(replacement) if wide else replacement
            case DType():
                return element

    def tensor(self, tensor: TensorType) -> TensorType:
        return TensorType(self.element(tensor.element), self.shape(tensor.shape))

    def type(self, type_: Type) -> Type:
        match type_:
            case TensorType():
                return self.tensor(type_)
            case TupleType(items):
                return TupleType(tuple(map(self.type, items)))
            case StructType(name, arguments, fields):
                return StructType(
                    name,
                    tuple(map(self.argument, arguments)),
                    tuple((field, self.type(content)) for field, content in fields),
                )
            case ListType(item, length):
                return ListType(self.type(item), self.dim(length))
            case FunctionType(parameters, result, effects):
                bound = None if effects is None else tuple(map(self.effect, effects))
                requires = tuple(map(self.effect, type_.requires))
                return FunctionType(tuple(map(self.type, parameters)), self.type(result), bound, requires)
            case CellType(content):
                return CellType(self.type(content))
            case TypeVariable(name, axes):
                replacement = self.arguments.get(name)
                item = replacement if isinstance(replacement, Type) else TypeVariable(name)
                return reduce(batched, map(self.dim, reversed(axes)), item)

    def layout(self, layout: Layout) -> Layout:
        splits = tuple(tuple(map(self.dim, axes)) for axes in layout.splits)
        return Layout(splits, tuple(map(self.dim, layout.partial)))

    def structure(self, structure: Structure) -> Structure:
        return replace(structure, fact=self.fact(structure.fact))

    def effect(self, effect: EffectType) -> EffectType:
        return EffectType(effect.name, tuple(map(self.argument, effect.arguments)))

    def argument(self, argument: Argument) -> Argument:
        match argument:
            case Dim():
                return self.dim(argument)
            case tuple():
                return self.shape(argument)
            case DType() | Index() | ElementVariable():
                return self.element(argument)
            case _:
                return self.type(argument)


def _children(term: Argument | Pack) -> tuple[Argument | Pack, ...]:
    match term:
        case tuple():
            return term
        case Index(bound):
            return (bound,)
        case TensorType(element, shape):
            return (element, *shape)
        case TupleType(items):
            return items
        case StructType(_, arguments, fields):
            return (*arguments, *(content for _, content in fields))
        case ListType(item, length):
            return (item, length)
        case FunctionType(parameters, result, effects, requires):
            listed = (*(effects or ()), *requires)
            return (*parameters, result, *(each for effect in listed for each in effect.arguments))
        case CellType(content):
            return (content,)
        case TypeVariable(_, axes):
            return axes
        case _:
            return ()


def components(term: Argument | Pack) -> Iterator[Argument | Pack]:
    """The term and every type, element type, pack and dimension in it, from left to right."""
    pending = [term]
    while pending:
        component = pending.pop()
        yield component
        pending.extend(reversed(_children(component)))


def free_variables(*terms: Argument) -> frozenset[str]:
    """The names, of every kind, that the terms use."""
    names: set[str] = set()
    for term in terms:
        for component in components(term):
            if isinstance(component, Dim):
                names |= component.variables
            elif isinstance(component, Pack | ElementVariable | TypeVariable):
                names.add(component.name)
    return frozenset(names)
