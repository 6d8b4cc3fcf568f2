"""Joins a loop that adds up products along their depth into one product.

The product's own schedule cuts the depth to suit the caches, fetches each part while the last is multiplied,
and keeps the sums out of memory until they are whole.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kina_hw.kernels.forms import ONE, ZERO, kept_axes
from kina_hw.numerics.elements import widened
from kina_hw.plan.steps import shape, tensor
from kina_smt import Dim, maximum, minimum
from kina_types.core import ir, ops
from kina_types.core.types import TensorType
from kina_types.core.walk import nested, with_blocks


def joined(block: ir.Block) -> ir.Block:
    statements = (replace(each, op=with_blocks(each.op, joined)) for each in block.statements)
    return replace(block, statements=tuple(x for each in statements for x in _whole(each) or [each]))


def _whole(loop: ir.Statement) -> Sequence[ir.Statement] | None:
    """The statements of `for k by T { total += f(a[k : k + T]) @ g(b[k : k + T]) }`, for all of the depth."""
    op = loop.op
    if type(op) is not ops.For or op.start != ZERO or len(loop.results) != 1 or len(op.body.statements) < 2:
        return None
    *factors, product, addition = op.body.statements
    (total,), dtype = op.body.parameters, tensor(loop.results[0]).dtype
    if (
        not isinstance(product.op, ops.Contract)
        or (addition.op, addition.results) != (ops.Map("add"), op.body.results)
        or set(addition.operands) != {total, *product.results}
        or any(total in each.operands for each in nested(op.body) if each is not addition)
        or widened(dtype) is not dtype
        or not all(any(op.index in x.variables for x in shape(factor)) for factor in product.operands)
    ):
        return None
    new: dict[ir.Value, ir.Value] = {}
    depths: set[tuple[Dim, Dim]] = set()
    statements = []
    for statement in factors:
        own = _widened(statement, op, depths)
        if own is None or len(depths) > 1:
            return None
        (result,), sizes = statement.results, dict(depths)
        extents = tuple(sizes.get(extent, extent) for extent in shape(result))
        if sum(x in sizes for x in shape(result)) > 1 or any(op.index in x.variables for x in extents):
            return None
        new[result] = ir.Value(result.name, TensorType(tensor(result).element, extents))
        operands = tuple(new.get(each, each) for each in statement.operands)
        statements.append(replace(statement, op=own, operands=operands, results=(new[result],)))
    return [
        *statements,
        replace(product, operands=tuple(new[each] for each in product.operands)),
        replace(addition, operands=(loop.operands[0], *product.results), results=loop.results),
    ]


def _widened(statement: ir.Statement, loop: ops.For, depths: set[tuple[Dim, Dim]]) -> ops.Op | None:
    """The operation for the whole depth. A slice adds to `depths` its extent in one pass, and in all."""
    op, index = statement.op, Dim.var(loop.index)
    if isinstance(op, ops.Map | ops.Transpose | ops.Broadcast | ops.Constant):
        return op
    if isinstance(op, ops.Reshape):
        return None if kept_axes(statement) is None else op
    if not isinstance(op, ops.Slice) or set(op.steps) != {ONE}:
        return None
    starts = list(op.starts)
    for axis, (length, count) in enumerate(
        zip(*map(shape, (*statement.operands, *statement.results)), strict=True)
    ):
        if loop.index in starts[axis].variables | count.variables | length.variables:
            stride = Dim.of(max(starts[axis].substitute({loop.index: ONE}).constant or 0, 1))
            left = length - index * stride
            in_order = (starts[axis], loop.stop) == (index * stride, (length + stride - 1) // stride)
            if not in_order or count not in (minimum(stride, left), minimum(stride, maximum(left, 0))):
                return None
            depths.add((count, length))
            starts[axis] = ZERO
    return ops.Slice(tuple(starts), op.steps)
