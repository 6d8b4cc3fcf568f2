"""The typing rules of meshes, layouts, formats and structures.

They check that a refinement makes sense of its tensor. Whether it holds is inferred later, over flat core.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from kina_smt import Compare, Dim
from kina_types.core import ops
from kina_types.core.annotations import givens, is_given, leaves_under, steps_into
from kina_types.core.display import show
from kina_types.core.facts import at_least
from kina_types.core.ir import Function, Generic, Statement, Value
from kina_types.core.refinements import INDEX, Format, Layout, Structure, format_fault, layout_fault
from kina_types.core.substitute import Substitution, size
from kina_types.core.types import TensorType, Type, TypeVariable
from kina_types.core.verify.scope import MISNAMED, Rejected, Scope, count, need
from kina_types.core.verify.tensors import extent_of
from kina_types.core.walk import nested


def mesh(scope: Scope, function: Function) -> Scope:
    """W-Mesh: each axis is a dimension generic of its own, and not 0. Gives the scope that has them."""
    if function.mesh is None:
        return scope
    names = function.mesh.generics
    need(len(set(names)) == len(names) > 0, "a mesh has axes, and lists each once", MISNAMED)
    for name in names:
        need(Generic(name) in function.generics, f"{name} is not a dimension generic", MISNAMED)
        scope.prove(at_least(Dim.var(name), 1), f"{name} is an axis of a mesh")
    return replace(scope, mesh=function.mesh.dims)


def mesh_arguments(scope: Scope, callee: Function, given: Substitution) -> None:
    """The part of T-Call that says that a callee's mesh is part of its caller's."""
    axes = [given.dim(axis) for axis in callee.mesh.dims] if callee.mesh else []
    scope.mesh_axes(axes)
    need(len(set(axes)) == len(axes), f"two axes of the mesh of {callee.name} are one")


def misplaced_given(function: Function, may_assume: bool) -> Statement | None:
    """T-Given: only the statements that open an entry point may assume, and only of its parameters."""
    proper = set(givens(function)) if may_assume else set()
    return next((each for each in nested(function.body) if is_given(each.op) and each not in proper), None)


def refinement(
    scope: Scope, op: ops.Refinement | ops.Annotated, operands: Sequence[Value], result: Type
) -> None:
    """T-Placed, T-Stored, T-Convert, T-Structured, T-Keep, T-Like and T-Annotated."""
    inner = op.annotation if isinstance(op, ops.Annotated) else op
    paired = isinstance(inner, ops.Like) or (isinstance(inner, ops.Stored) and len(operands) > 1)
    count(operands, 1 + paired, "operands")
    scope.subtype(operands[0].type, result)
    others = [_tensor(each.type) for each in operands[1:]]
    leaves = list(_under(result, op.path)) if isinstance(op, ops.Annotated) else [result]
    if isinstance(inner, ops.Placed) and inner.layout and inner.layout.splits:
        count(leaves, 1, "tensors with these splits")
    for tensor in leaves:
        match op:
            case ops.Annotated(_, ops.Placed(None)):
                pass
            case ops.Annotated(_, ops.Placed(Layout((), partial))):
                need(isinstance(tensor, TensorType | TypeVariable), f"{show(tensor)} has no layout")
                _axes(scope, Layout((), partial))
            case _:
                _on_tensor(scope, inner, _tensor(tensor), others)


def _on_tensor(scope: Scope, op: ops.Refinement, tensor: TensorType, others: Iterable[TensorType]) -> None:
    for other in others:
        scope.same_shape(other.shape, tensor.shape)
    match op:
        case ops.Placed(Layout() as layout):
            _axes(scope, layout)
            count(layout.splits, len(tensor.shape), "splits")
            for place, axes in enumerate(layout.splits):
                if axes:
                    extent, ways = extent_of(tensor.shape, place), size(axes)
                    scope.prove(Compare("==", extent % ways, Dim.of(0)), f"{extent} is split {ways} ways")
        case ops.Stored(Format() as format_) | ops.Convert(Format() as format_):
            if fault := format_fault(format_.levels, len(tensor.shape)):
                raise Rejected(f"{format_.name} is no format for {show(tensor)}: {fault}")
            for place in range(len(tensor.shape)):
                extent_of(tensor.shape, place)
        case ops.Structured(structure) | ops.Keep(structure):
            _structure(scope, structure, tensor)


def _axes(scope: Scope, layout: Layout) -> None:
    scope.mesh_axes(layout.axes)
    twice = layout_fault(layout)
    need(twice is None, f"the mesh axis {twice} is used twice")


def _structure(scope: Scope, structure: Structure, tensor: TensorType) -> None:
    indices, rank = structure.indices, len(tensor.shape)
    need(0 < len(indices) <= rank, f"{structure.name} has {len(indices)} indices, and {show(tensor)} has not")
    for place in range(rank - len(indices), rank):
        extent_of(tensor.shape, place)
    need(all(name.startswith(INDEX) for name in indices), f"an index's name starts with {INDEX}", MISNAMED)
    scope.bind(indices, are_indices=True).fact(structure.fact)
    most, group = structure.most or (1, 1)
    need(1 <= most <= group, f"{most} of each {group} entries is not a structure")


def _under(whole: Type, path: Sequence[int | None]) -> Iterator[Type]:
    type_ = whole
    for step in path:
        found = dict(steps_into(type_))
        need(step in found, f"{show(type_)} has no part {'for every item' if step is None else step}")
        type_ = found[step]
    return leaves_under(whole, path)


def _tensor(type_: Type) -> TensorType:
    if not isinstance(type_, TensorType):
        raise Rejected(f"{show(type_)} is not a tensor")
    return type_
