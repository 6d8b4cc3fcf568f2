"""The typing rule of a computation that runs once for each group of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kina_smt import Dim
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.facts import in_range
from kina_types.core.ir import Block
from kina_types.core.types import DType, Index, Shape, TensorType, Type
from kina_types.core.verify.scope import Scope, count, need


def grouped(
    scope: Scope,
    op: ops.Grouped,
    operands: Sequence[TensorType],
    results: Sequence[TensorType],
    block: Callable[[Scope, Block, Sequence[Type], Sequence[Type]], None],
) -> None:
    """T-Grouped. `block` checks that a block takes and gives these types."""
    count(operands, 1 + len(op.takes), "operands")
    count(results, len(op.gives), "results")
    need("total" not in op.takes, "only a result can be a total")
    scope.argument(op.groups)
    assignment, *inputs = operands
    scope.subelement(assignment.element, Index(op.groups))
    for result, share in zip(results, op.gives, strict=True):
        need(share != "total" or result.element is not DType.BOOL, "a total is of numbers")
        need(not isinstance(result.element, Index), f"{show(result)} may have no zero")

    def inside(type_: TensorType, share: ops.Share) -> TensorType:
        leading: Shape = {"row": assignment.shape, "group": (op.groups,), "total": ()}[share]
        scope.same_shape(type_.shape[: len(leading)], leading)
        rest = type_.shape[len(leading) :]
        return TensorType(type_.element, (Dim.var(op.count), *rest) if share == "row" else rest)

    within = scope.bind([op.index, op.count]).assume(in_range(Dim.var(op.index), Dim.of(0), op.groups))
    block(within, op.body, list(map(inside, inputs, op.takes)), list(map(inside, results, op.gives)))
