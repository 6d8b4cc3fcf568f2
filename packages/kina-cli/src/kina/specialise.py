"""Reads off a call's arguments what must be known to compile it: ranks, element types, lengths, structure.

It refuses a call only when that cannot be told. Where an argument is merely wrong it makes the nearest
choice, and the runtime's check of the signature says what is wrong.
"""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kina.dimensions import derive
from kina.generics import FLOATS, broken_fact
from kina_ad import Specialisation, static_dimensions
from kina_runtime import ArgumentError, as_array, element_of, members
from kina_runtime.sparse import has_wide_indices, is_untyped
from kina_runtime.values import is_sparse
from kina_smt import Dim, Quotient
from kina_types.core import types
from kina_types.core.display import show
from kina_types.core.ir import Function, Generic, Kind
from kina_types.core.refinements import Format, Level
from kina_types.core.substitute import free_variables
from kina_types.core.types import DType

PYTHON_LIST = "[list]"
"""The name of the struct that stands for a list in a Tree, whose items need not have one type."""

_MAX_NESTING = 64


@dataclass(frozen=True)
class Call:
    """`given` names the dimensions passed by keyword, and `axes` has those of packs passed by keyword."""

    specialisation: Specialisation
    given: frozenset[str]
    axes: Mapping[str, int]


def specialise(function: Function, arguments: Mapping[str, object], keywords: Mapping[str, object]) -> Call:
    """`arguments` are by parameter and `keywords` by generic."""
    reader = _Reader(function, {generic.name: generic for generic in function.generics})
    for name, value in keywords.items():
        reader.keyword(reader.generics[name], value)
    for parameter in function.body.parameters:
        if parameter.name in arguments:
            reader.argument(parameter.type, arguments[parameter.name], parameter.name)
    reader.find_ranks()

    def named(*kinds: Kind) -> list[str]:
        return [generic.name for generic in function.generics if generic.kind in kinds]

    specialisation = Specialisation(
        ranks={name: reader.ranks.get(name, 0) for name in named(Kind.PACK)},
        elements={name: reader.elements.get(name, DType.F32) for name in named(Kind.FLOAT)},
        sizes=reader.static_sizes(),
        types={
            name: reader.structures.get(name, types.TupleType(())) for name in named(Kind.TREE, Kind.TYPE)
        },
        omitted=frozenset(each.name for each in function.body.parameters if each.name not in arguments),
        indices=DType.I64 if reader.wide_indices else DType.I32,
        formats=reader.formats,
    )
    if (fact := broken_fact(function, specialisation.sizes)) is not None:
        sizes = ", ".join(f"{name} = {specialisation.sizes[name]}" for name in sorted(fact.variables))
        raise ArgumentError(f"{function.name} needs `{fact}`, but its arguments give {sizes}")
    return Call(specialisation, frozenset(reader.given), reader.axes)


@dataclass
class _Reader:
    function: Function
    generics: dict[str, Generic]
    given: dict[str, object] = field(default_factory=dict)
    axes: dict[str, int] = field(default_factory=dict)
    ranks: dict[str, int] = field(default_factory=dict)
    elements: dict[str, DType] = field(default_factory=dict)
    structures: dict[str, types.Type] = field(default_factory=dict)
    shapes: list[tuple[types.Shape, tuple[int, ...]]] = field(default_factory=list)
    lengths: list[tuple[Dim, int]] = field(default_factory=list)
    formats: dict[str, Format] = field(default_factory=dict)
    wide_indices: bool = False

    def refusal(self, name: str, expected: str, got: object) -> ArgumentError:
        return ArgumentError(f"argument `{name}` of {self.function.name}: expected {expected}, got {got}")

    def keyword(self, generic: Generic, value: Any) -> None:
        name = generic.name
        match generic.kind:
            case Kind.DIM:
                self.given[name] = value
            case Kind.FLOAT:
                self.elements[name] = self._element(name, value)
            case Kind.PACK if isinstance(value, tuple | list):
                self.ranks[name] = len(value)
                self.axes |= {f"{name}.{axis}": self._size(name, size) for axis, size in enumerate(value)}
            case Kind.PACK:
                raise self.refusal(name, "a shape such as (2, 3)", reprlib.repr(value))
            case _:
                raise ArgumentError(f"`{name}` of {self.function.name} is read off the arguments, not passed")

    def _element(self, name: str, value: Any) -> DType:
        try:
            spelling = value if isinstance(value, str) and value in FLOATS else element_of(np.dtype(value))
        except (TypeError, ValueError):
            spelling = None
        if spelling not in FLOATS or value is None:
            raise self.refusal(name, f"one of {', '.join(FLOATS)}", reprlib.repr(value))
        return DType(spelling)

    def _size(self, name: str, value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 0:
            raise self.refusal(name, "a size: a whole number from 0", reprlib.repr(value))
        return operator.index(value)

    def argument(self, declared: types.Type, value: object, path: str) -> None:
        match declared:
            case types.TensorType():
                self._tensor(declared, value, path)
            case types.TupleType(items):
                self._parts([(str(position), item) for position, item in enumerate(items)], value, path)
            case types.StructType(_, _, fields):
                self._parts(list(fields), value, path)
            case types.ListType(item, length):
                if (parts := members(value)) is None:
                    raise self.refusal(path, show(declared), f"a value of type {type(value).__name__}")
                count = sum(key.isdigit() for key in parts)
                if gaps := [position for position in range(count) if str(position) not in parts]:
                    raise self.refusal(
                        f"{path}.{gaps[0]}", show(item), "no such key, though later ones are there"
                    )
                self.lengths.append((length, count))
                self._parts([(str(position), item) for position in range(count)], parts, path)
            case types.TypeVariable(name, batch) if name not in self.structures:
                floats = self.generics[name].kind is Kind.TREE
                self.structures[name] = self._structure(value, path, f"{name}.{path}", floats, len(batch))
                self._sparse_leaves(value, path)
            case types.TypeVariable():
                self._sparse_leaves(value, path)
            case types.FunctionType():
                raise ArgumentError(
                    f"argument `{path}` of {self.function.name} is a function, which only Kina code can pass"
                )

    def _parts(self, declared: list[tuple[str, types.Type]], value: object, path: str) -> None:
        parts = members(value) or {}
        for key, type_ in declared:
            if key in parts:
                self.argument(type_, parts[key], f"{path}.{key}")

    def _tensor(self, declared: types.TensorType, value: Any, path: str) -> None:
        try:
            array = value if is_sparse(value) else as_array(value, path)
        except ArgumentError:
            return
        self.wide_indices |= is_sparse(value) and has_wide_indices(value)
        self.shapes.append((declared.shape, array.shape))
        element = element_of(array.dtype)
        if (
            isinstance(declared.element, types.ElementVariable)
            and not declared.element.wide
            and element in FLOATS
            and not _is_literal(value)
        ):
            self.elements.setdefault(declared.element.name, DType(element))

    def _sparse_leaves(self, value: Any, path: str, depth: int = 0) -> None:
        """No type says which tensors of a Tree or Type are sparse."""
        if is_sparse(value):
            self.formats[path] = _usual_format(value.ndim)
            self.wide_indices |= has_wide_indices(value)
        elif depth < _MAX_NESTING and not (isinstance(value, list) and _holds_numbers(value, depth)):
            for key, part in (members(value) or {}).items():
                self._sparse_leaves(part, f"{path}.{key}", depth + 1)

    def _structure(
        self, value: object, path: str, prefix: str, floats: bool, batch: int, depth: int = 0
    ) -> types.Type:
        """The type of a Tree or Type, with a new dimension for each axis of a leaf but the first `batch`."""
        if depth > _MAX_NESTING:
            raise self.refusal(
                path.partition(".")[0], "a nest of tensors", f"more than {_MAX_NESTING} levels"
            )
        parts = members(value)
        if parts is not None and not (isinstance(value, list) and _holds_numbers(value, depth)):
            fields = tuple(
                (key, self._structure(part, f"{path}.{key}", f"{prefix}.{key}", floats, batch, depth + 1))
                for key, part in parts.items()
            )
            if isinstance(value, tuple):
                return types.TupleType(tuple(content for _, content in fields))
            return types.StructType(PYTHON_LIST if isinstance(value, list) else "dict", (), fields)
        array: Any = value if is_sparse(value) else as_array(value, path)
        element = element_of(array.dtype)
        if _is_literal(value) and (floats or element in FLOATS):
            element = "f32"
        if element is None or (floats and element not in FLOATS):
            raise self.refusal(
                path, "a float tensor" if floats else "one of Kina's element types", array.dtype
            )
        return types.TensorType(
            DType(element), tuple(Dim.var(f"{prefix}.{axis}") for axis in range(batch, array.ndim))
        )

    def find_ranks(self) -> None:
        """A shape with one pack of unknown rank gives that rank, which may then open another shape."""
        pending = [(declared, len(shape)) for declared, shape in self.shapes]
        while open_shapes := [
            (unknown, rank - self._rank(declared))
            for declared, rank in pending
            if (
                unknown := [
                    a.name for a in declared if isinstance(a, types.Pack) and a.name not in self.ranks
                ]
            )
        ]:
            unknown, spare = min(open_shapes, key=lambda each: len(set(each[0])))
            if len(set(unknown)) > 1:
                raise self._unknown_pack(unknown[0])
            self.ranks[unknown[0]] = max(0, spare) // len(unknown)
        # A pack that a parameter has is missing only if its argument is wrong, or is an empty list.
        mentioned = free_variables(*(parameter.type for parameter in self.function.body.parameters))
        for name, generic in self.generics.items():
            if generic.kind is Kind.PACK and name not in self.ranks and name not in mentioned:
                raise self._unknown_pack(name)

    def _unknown_pack(self, name: str) -> ArgumentError:
        return ArgumentError(
            f"the arguments of {self.function.name} do not tell which axes are `*{name}`; "
            f"pass their sizes by keyword, as in {name}=(2, 3)"
        )

    def _rank(self, shape: types.Shape) -> int:
        return sum(self.ranks.get(axis.name, 0) if isinstance(axis, types.Pack) else 1 for axis in shape)

    def static_sizes(self) -> dict[str, int]:
        """The values of the dimensions on which the lengths of lists and the sizes of tiles depend."""
        static = static_dimensions(self.function)
        if not static:
            return {}
        observed = list(self.lengths)
        for declared, shape in self.shapes:
            if self._rank(declared) == len(shape):
                observed += [
                    (axis, shape[self._rank(declared[:position])])
                    for position, axis in enumerate(declared)
                    if isinstance(axis, Dim)
                ]
        names = [name for name, generic in self.generics.items() if generic.kind is Kind.DIM]
        defaults = {name: default for name in names if (default := self.generics[name].default) is not None}
        # Sizes stay symbolic while solving, or `0 // A` would become 0 and hide that A may be 0 too.
        observations = [(declared, Dim.var(f"#{size}")) for declared, size in dict.fromkeys(observed)]
        values = {f"#{size}": size for _, size in observed}
        for name, formula in derive(names, observations, self.given, defaults).items():
            if formula is None and name in self.given:
                values[name] = self._size(name, self.given[name])
                continue
            formula = defaults.get(name) if formula is None else formula
            if (
                formula is not None
                and formula.variables <= values.keys()
                and not _divides_by_zero(formula, values)
            ):
                values[name] = max(0, formula.evaluate(values))
        if missing := [name for name in names if name in static and name not in values]:
            raise ArgumentError(
                f"the arguments of {self.function.name} do not tell `{missing[0]}`, on which the size of a "
                "list or a tile depends; pass the list, or the dimension by keyword"
            )
        return {name: values[name] for name in names if name in static}


def _is_literal(value: object) -> bool:
    """Python's numbers and lists, and matrices read from text, take the element type that is asked for."""
    if is_sparse(value):
        return is_untyped(value)
    return isinstance(value, int | float | list | tuple | range) and not isinstance(value, np.generic)


def _holds_numbers(value: object, depth: int) -> bool:
    """Whether a value is a number, or lists that hold numbers and nothing else."""
    if isinstance(value, list) and value and depth < _MAX_NESTING:
        return all(_holds_numbers(item, depth + 1) for item in value)
    return isinstance(value, int | float)


def _usual_format(rank: int) -> Format:
    """Any SciPy array does for any format, so to follow the argument would depend on earlier calls."""
    if rank == 2:
        return Format("csr", (Level("dense", 0), Level("compressed", 1)))
    return Format("coo", tuple(Level("singleton" if axis else "compressed", axis) for axis in range(rank)))


def _divides_by_zero(formula: Dim, values: Mapping[str, int]) -> bool:
    atoms = (atom for monomial, _ in formula.terms for atom in monomial)
    return any(isinstance(atom, Quotient) and atom.right.evaluate(values) == 0 for atom in atoms)
