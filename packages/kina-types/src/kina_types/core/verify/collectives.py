"""The typing rule of the operation by which the programs of several devices exchange tensors."""

from __future__ import annotations

from collections.abc import Sequence

from kina_smt import Compare
from kina_types.core import ops
from kina_types.core.substitute import size
from kina_types.core.types import DType, Index, TensorType
from kina_types.core.verify.elements import arithmetic
from kina_types.core.verify.scope import Scope, count, need
from kina_types.core.verify.tensors import extent_of


def collective(
    scope: Scope, op: ops.Collective, operands: Sequence[TensorType], results: Sequence[TensorType]
) -> None:
    """T-Collective."""
    need(operands, "a collective has an operand")
    count(results, 1 if op.kind == "exchange" else len(operands), "results")
    need(op.mesh and len(set(op.mesh)) == len(op.mesh), "the mesh axes must be distinct, and at least one")
    for along in op.mesh:
        need(along.variable is not None, f"{along} is not the name of a mesh axis")
        scope.dim(along)
    cuts, joins = op.kind in ("reduce_scatter", "all_to_all"), op.kind in ("all_gather", "all_to_all")
    count(op.cut, len(operands) if cuts else 0, "axes to cut")
    count(op.joined, len(operands) if joins else 0, "axes to join")
    need(op.combine not in ("argmax", "argmin"), f"a collective cannot combine by {op.combine}")
    devices = size(op.mesh)
    if op.kind == "exchange":
        count(operands, 3, "operands")
        (rows, *counts), (result,) = operands, results
        for each in counts:
            scope.subtype(each, TensorType(DType.I64, (devices,)))
        extent_of(rows.shape, 0)
        scope.subtype(TensorType(rows.element, (extent_of(result.shape, 0), *rows.shape[1:])), result)
        return
    for position, (operand, result) in enumerate(zip(operands, results, strict=True)):
        if joins:
            scope.subelement(operand.element, result.element)
        elif op.combine in ("any", "all"):
            scope.subelement(operand.element, DType.BOOL)
            scope.subelement(DType.BOOL, result.element)
        elif op.combine in ("max", "min") and isinstance(operand.element, Index):
            scope.subelement(operand.element, result.element)
        else:
            arithmetic(scope, [operand.element], result.element)
        shape = list(operand.shape)
        if cuts:
            axis = op.cut[position]
            shape[axis] = extent_of(result.shape, axis)
            whole = Compare("==", extent_of(result.shape, axis) * devices, extent_of(operand.shape, axis))
            scope.prove(whole, "the operand is cut into even blocks")
        if joins:
            axis = op.joined[position]
            need(not cuts or axis != op.cut[position], "an axis cannot be both cut and joined")
            shape[axis] = extent_of(operand.shape, axis) * devices
        scope.same_shape(tuple(shape), result.shape)
