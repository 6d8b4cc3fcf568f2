"""Describes a staged function to the runtime, which checks every call against that description."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, cast

import kina_smt as smt
from kina.dimensions import derive
from kina.specialise import PYTHON_LIST
from kina_ad import Staged
from kina_runtime import signature as rt
from kina_smt import Dim
from kina_types.core import ops, types
from kina_types.core.annotations import is_given
from kina_types.core.display import show
from kina_types.core.ir import Function, Value
from kina_types.core.refinements import Structure

if TYPE_CHECKING:
    from kina_sparse.boundary import Exposed, Port

_ATOMS: dict[type, rt.Operator] = {
    smt.Quotient: "//",
    smt.Remainder: "%",
    smt.Minimum: "minimum",
    smt.Maximum: "maximum",
}


def describe(
    name: str,
    staged: Staged,
    sizes: Mapping[str, int],
    given: Collection[str],
    lowered: Staged | Exposed | None = None,
) -> rt.Signature:
    """`sizes` are the dimensions compiled in, and `given` names those that come by keyword.

    `lowered` is what became of the function's sparse tensors, if it may have any.
    """
    own, entry = staged.module.functions[0], (lowered or staged).module.functions[0]
    inputs, outputs = (
        ((), ()) if lowered is None or isinstance(lowered, Staged) else (lowered.parameters, lowered.results)
    )
    reader = _Parameters(own, inputs)
    parameters = tuple(
        rt.Parameter(parameter, _tree(type_, parameter, reader.leaf))
        for parameter, type_ in staged.parameters
    )
    extents, observations, ports = reader.extents, reader.observations, iter(outputs)
    result = _tree(staged.result, "result", lambda type_, _: _result(type_, next(ports, None), entry.binds))

    names = [*(generic.name for generic in entry.generics), *reader.lengths]
    written = {generic.name for generic in own.generics}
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
            keyword=("." not in each and each in written) or each in given,
        )
    if staged.seed in dimensions:
        dimensions[staged.seed] = rt.Dimension(staged.seed, default=rt.Fresh())
    return rt.Signature(
        name,
        parameters,
        result,
        (*(dimensions[each] for each in names), *(rt.Dimension(*size) for size in sizes.items())),
        tuple(rt.Fact(_condition(fact, {}), str(fact)) for fact in entry.facts),
        structures=tuple(reader.structures),
    )


class _Parameters:
    """Describes the tensors that a function takes, in order, and notes which sizes each one shows."""

    def __init__(self, function: Function, ports: Sequence[Port | None]) -> None:
        self.extents: dict[str, rt.Expression] = {}
        self.observations: list[tuple[Dim, Dim]] = []
        self.structures: list[rt.Structure] = []
        # Of the arrays that repeat a pattern, which may be longer than the first until they are in order.
        self.lengths: list[str] = []
        self._generics = {generic.name for generic in function.generics}
        self._ports, self._declared = iter(ports), iter(_declared(function))
        self._paths: list[str] = []
        self._position = 0

    def leaf(self, type_: types.TensorType, path: str) -> rt.Tree:
        port, structures, first = next(self._ports, None), next(self._declared), self._position
        self._paths.append(path)
        self.structures += [_structure(each, path, len(type_.shape)) for each in structures]
        names = [*([port.format.name] if port else []), *(each.name for each in structures)]
        text = " is ".join(filter(None, (show(type_), " and ".join(names))))
        for axis, declared in enumerate(type_.dims):
            self._observe(declared, (rt.Item if port else rt.Extent)(first, axis))
        if port is None:
            self._position += 1
            return _argument(type_, text)
        arrays = []
        for key, array in port.arrays:
            [length] = array.dims
            if port.pattern_of is not None:
                own = {name: Dim.var(f"{name}.{path}") for name in length.variables - self._generics}
                length = length.substitute(own)
            if length.variable and length.variable not in self._generics:
                self._observe(length, rt.Extent(self._position, 0))
                if port.pattern_of is not None and length.variable not in self.lengths:
                    self.lengths.append(length.variable)
            element = array.element if key == "values" else array.dtype
            arrays.append((key, _argument(types.TensorType(element, (length,)))))
            self._position += 1
        shape = tuple(_expression(dim, {}) for dim in type_.dims)
        shared = None if port.pattern_of is None else self._paths[port.pattern_of]
        return rt.Sparse(_levels(port), shape, text, tuple(arrays), shared)

    def _observe(self, declared: Dim, found: rt.Expression) -> None:
        stand_in = f"#{len(self.extents)}"
        self.extents[stand_in] = found
        self.observations.append((declared, Dim.var(stand_in)))


def _declared(function: Function) -> list[list[Structure]]:
    """The structures of each parameter."""
    found: dict[Value, list[Structure]] = {each: [] for each in function.body.parameters}
    for statement in function.body.statements:
        if is_given(statement.op):
            found[statement.results[0]] = own = found[statement.operands[0]]
            if isinstance(statement.op, ops.Structured):
                own.append(statement.op.structure)
    return [found[each] for each in function.body.parameters]


def _structure(structure: Structure, path: str, rank: int) -> rt.Structure:
    first = rank - len(structure.indices)
    indices = {name: rt.Coordinate(first + axis) for axis, name in enumerate(structure.indices)}
    return rt.Structure(path, structure.name, _condition(structure.fact, indices), structure.most)


def _levels(port: Port) -> tuple[rt.Level, ...]:
    return tuple(rt.Level(each.kind, each.axis, each.part, each.block) for each in port.format.levels)


def _argument(type_: types.TensorType, text: str = "") -> rt.Tensor:
    bound = _expression(type_.element.bound, {}) if isinstance(type_.element, types.Index) else None
    shape = tuple(_expression(dim, {}) for dim in type_.dims)
    return rt.Tensor(str(type_.dtype), shape, text or show(type_), bound)


def _result(type_: types.TensorType, port: Port | None, found: Collection[str]) -> rt.Tree:
    """`found` names the `?K`. The entry reports the extents."""
    shape, text = (None,) * len(type_.shape), show(type_, found)
    if port is None:
        return rt.Tensor(str(type_.dtype), shape, text)
    arrays = tuple((key, rt.Tensor(str(x.dtype), (None,), show(x, found))) for key, x in port.arrays)
    return rt.Sparse(_levels(port), shape, f"{text} is {port.format.name}", arrays)


def _members(type_: types.Type) -> tuple[types.Type, ...]:
    match type_:
        case types.TupleType(items):
            return items
        case types.StructType(_, _, fields):
            return tuple(content for _, content in fields)
        case types.ListType(item, length) if length.constant is not None:
            return (item,) * length.constant
    raise TypeError(f"staging left {show(type_)} in a signature")


def _tree(type_: types.Type, path: str, leaf: Callable[[types.TensorType, str], rt.Tree]) -> rt.Tree:
    if isinstance(type_, types.TensorType):
        return leaf(type_, path)
    members = _members(type_)
    named = isinstance(type_, types.StructType) and [field for field, _ in type_.fields]
    keys = zip(named or range(len(members)), members, strict=True)
    items = tuple(_tree(member, f"{path}.{key}", leaf) for key, member in keys)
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


def _condition(fact: smt.Fact, stand_ins: Mapping[str, rt.Expression]) -> rt.Expression:
    match fact:
        case smt.Compare(operator, left, right):
            return rt.Operation(
                cast("rt.Operator", operator), _expression(left, stand_ins), _expression(right, stand_ins)
            )
        case smt.And(parts):
            return _fold("and", [_condition(part, stand_ins) for part in parts], 1)
        case smt.Or(parts):
            return _fold("or", [_condition(part, stand_ins) for part in parts], 0)
        case smt.Not(inner):
            return rt.Operation("==", _condition(inner, stand_ins), 0)
