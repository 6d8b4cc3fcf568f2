"""Divides a softmax-weighted sum by the total of its weights once, rather than each weight by the total."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from kina_hw.plan.steps import shape, tensor
from kina_hw.strips.groups import Graph
from kina_types.core import ir, ops
from kina_types.core.types import DType, TensorType


def divide_last(block: ir.Block) -> ir.Block:
    graph = Graph(block)
    return replace(block, statements=tuple(x for each in block.statements for x in _rewritten(each, graph)))


def _rewritten(statement: ir.Statement, graph: Graph) -> list[ir.Statement]:
    op = statement.op
    if isinstance(op, ops.Contract) and tensor(statement.results[0]).dtype in (DType.F32, DType.F64):
        for side, labels in enumerate((op.left, op.right)):
            summed = [axis for axis, label in enumerate(labels) if label not in op.result]
            places = [op.result.index(label) for label in labels if label in op.result]
            operand = statement.operands[side]
            if len(summed) == 1 and places == sorted(places) and len(graph.users[operand]) == 1:
                weights = _softmax_weights(operand, summed[0], graph)
                if weights is not None:
                    return list(_average(statement, side, weights, summed[0], tuple(places)))
    return [statement]


def softmax_logits(value: ir.Value, axis: int, graph: Graph) -> ir.Value | None:
    """The x of a value that is `softmax(x)` along the axis."""
    weights = _softmax_weights(value, axis, graph)
    return weights and graph.definitions[graph.definitions[weights].operands[0]].operands[0]


def _softmax_weights(value: ir.Value, axis: int, graph: Graph) -> ir.Value | None:
    """The w of a value that is `w / sum(w)`, where `w = exp(x - max(x))`: so the largest weight is 1."""

    def operands(result: ir.Value, op: ops.Op) -> tuple[ir.Value, ...]:
        statement = graph.definitions.get(result)
        return statement.operands if statement and statement.op == op else ()

    def beside_own(result: ir.Value, function: ops.Elementwise, kind: ops.Reduction) -> ir.Value | None:
        """The x of `function(x, kind(x, axis))`."""
        others = tuple(None if n == axis else n for n in range(len(shape(result))))
        match operands(result, ops.Map(function)):
            case (x, spread):
                for kept, axes in ((True, others), (False, tuple(n for n in others if n is not None))):
                    for folded in operands(spread, ops.Broadcast(axes)):
                        if operands(folded, ops.Reduce(kind, (axis,), kept)) == (x,):
                            return x
        return None

    weights = beside_own(value, "divide", "sum")
    shifted = operands(weights, ops.Map("exp")) if weights else ()
    return weights if shifted and beside_own(shifted[0], "subtract", "max") else None


def _average(
    product: ir.Statement, side: int, weights: ir.Value, axis: int, places: tuple[int, ...]
) -> Iterator[ir.Statement]:
    (result,), element = product.results, tensor(weights).element
    rows = TensorType(element, shape(weights)[:axis] + shape(weights)[axis + 1 :])
    total, ones, divisor = (ir.Value("", rows) for _ in range(3))
    one, whole, spread = (
        ir.Value("", type_) for type_ in (TensorType(element, ()), result.type, result.type)
    )
    operands = tuple(weights if n == side else operand for n, operand in enumerate(product.operands))
    for op, given, made in (
        (ops.Reduce("sum", (axis,), False), (weights,), total),
        (ops.Constant((1.0,)), (), one),
        (ops.Broadcast(()), (one,), ones),
        (ops.Map("maximum"), (total, ones), divisor),  # The total is below 1 only if there are no weights.
        (product.op, operands, whole),
        (ops.Broadcast(places), (divisor,), spread),
        (ops.Map("divide"), (whole, spread), result),
    ):
        yield ir.Statement(op, given, (made,), product.span)
