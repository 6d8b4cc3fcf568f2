"""Describes a staged function to the runtime, which checks every call against that description."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from functools import reduce
from typing import cast

import kina_smt as smt
from kina.dimensions import derive
from kina.specialise import PYTHON_LIST
from kina_ad import Staged
from kina_runtime import signature as rt
from kina_smt import Dim
from kina_types.core import types
from kina_types.core.display import show

_ATOMS: dict[type, rt.Operator] = {
    smt.Quotient: "//",
    smt.Remainder: "%",
    smt.Minimum: "minimum",
    smt.Maximum: "maximum",
}


def describe(name: str, staged: Staged, sizes: Mapping[str, int], given: Collection[str]) -> rt.Signature:
    """`sizes` are the dimensions compiled in, and `given` names those that come by keyword."""
    entry = staged.module.functions[0]
    extents: dict[str, rt.Expression] = {}
    observations = []
    for position, tensor in enumerate(leaf for _, type_ in staged.parameters for leaf in _tensors(type_)):
        for axis, declared in enumerate(tensor.dims):
            stand_in = f"#{position}.{axis}"
            extents[stand_in] = rt.Extent(position, axis)
            observations.append((declared, Dim.var(stand_in)))

    names = [generic.name for generic in entry.generics]
    defaults = {generic.name: generic.default for generic in entry.generics if generic.default is not None}
    # A library computes the meaning of a sharded function on one device.
    defaults |= dict.fromkeys(entry.mesh.generics if entry.mesh else (), Dim.of(1))
    dimensions: dict[str, rt.Dimension] = {}
    for each, source in derive(names, observations, given, defaults).items():
        default = defaults.get(each)
        dimensions[each] = rt.Dimension(
            each,
            None if source is None else _expression(source, extents),
            None
            if default is None or not default.variables <= dimensions.keys()
            else _expression(default, {}),
            keyword="." not in each or each in given,
        )
    if staged.seed in dimensions:
        dimensions[staged.seed] = rt.Dimension(staged.seed, default=rt.Fresh())
    return rt.Signature(
        name,
        tuple(rt.Parameter(parameter, _tree(type_, None)) for parameter, type_ in staged.parameters),
        _tree(staged.result, entry.binds),
        (*(dimensions[each] for each in names), *(rt.Dimension(*size) for size in sizes.items())),
        tuple(rt.Fact(_condition(fact), str(fact)) for fact in entry.facts),
    )


def _members(type_: types.Type) -> tuple[types.Type, ...]:
    match type_:
        case types.TupleType(items):
            return items
        case types.StructType(_, _, fields):
            return tuple(content for _, content in fields)
        case types.ListType(item, length) if length.constant is not None:
            return (item,) * length.constant
    raise TypeError(f"staging left {show(type_)} in a signature")


def _tensors(type_: types.Type) -> Iterator[types.TensorType]:
    if isinstance(type_, types.TensorType):
        yield type_
    else:
        for member in _members(type_):
            yield from _tensors(member)


def _tree(type_: types.Type, found: Collection[str] | None) -> rt.Tree:
    """`found` is None for a parameter. For a result it names the `?K`, and the entry reports the extents."""
    if isinstance(type_, types.TensorType):
        if found is not None:
            return rt.Tensor(str(type_.dtype), (None,) * len(type_.shape), show(type_, found))
        bound = _expression(type_.element.bound, {}) if isinstance(type_.element, types.Index) else None
        return rt.Tensor(
            str(type_.dtype), tuple(_expression(dim, {}) for dim in type_.dims), show(type_), bound
        )
    items = tuple(_tree(member, found) for member in _members(type_))
    if isinstance(type_, types.StructType) and type_.name != PYTHON_LIST:
        return rt.Struct(type_.name, tuple(zip((field for field, _ in type_.fields), items, strict=True)))
    return rt.Tuple(items) if isinstance(type_, types.TupleType) else rt.List(items)


def _fold(operator: rt.Operator, parts: list[rt.Expression], empty: int) -> rt.Expression:
    return reduce(lambda left, right: rt.Operation(operator, left, right), parts) if parts else empty


def _expression(dim: Dim, stand_ins: Mapping[str, rt.Expression]) -> rt.Expression:
    def of_atom(atom: smt.Atom) -> rt.Expression:
        if isinstance(atom, smt.Variable):
            return stand_ins.get(atom.name, atom.name)
        left, right = _expression(atom.left, stand_ins), _expression(atom.right, stand_ins)
        return rt.Operation(_ATOMS[type(atom)], left, right)

    terms = [
        _fold("*", [*([coefficient] if coefficient != 1 else []), *map(of_atom, monomial)], 1)
        for monomial, coefficient in dim.terms
    ]
    return _fold("+", terms, 0)


def _condition(fact: smt.Fact) -> rt.Expression:
    match fact:
        case smt.Compare(operator, left, right):
            return rt.Operation(cast("rt.Operator", operator), _expression(left, {}), _expression(right, {}))
        case smt.And(parts):
            return _fold("and", list(map(_condition, parts)), 1)
        case smt.Or(parts):
            return _fold("or", list(map(_condition, parts)), 0)
        case smt.Not(inner):
            return rt.Operation("==", _condition(inner), 0)
