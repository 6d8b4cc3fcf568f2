"""What the two passes of reverse mode hand each other across a `Grouped`.

The forward one gives the results of its products and sums as further results, and the backward one takes
them as further operands. Elementwise work is done again, which costs less than storing it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from kina_ad.derivatives.cotangents import inverse_of
from kina_ad.derivatives.recomputation import gives_facts
from kina_ad.derivatives.terms import Term, Writer, tensor_type
from kina_smt import Dim
from kina_types.core import ops
from kina_types.core.facts import natural
from kina_types.core.ir import Statement, Value
from kina_types.core.substitute import free_variables
from kina_types.core.types import TensorType

# fmt: off
_REMADE = (
    ops.Map, ops.Broadcast, ops.Transpose, ops.Reshape, ops.Windows, ops.Slice, ops.Gather, ops.Pick,
    ops.Constant, ops.Iota, ops.Size,
)
# fmt: on


def _rows_first(op: ops.Grouped, value: Value) -> list[int] | None:
    """The order of axes that puts a value's rows first, if it has any."""
    shape, rows = tensor_type(value).dims, Dim.var(op.count)
    if rows not in shape:
        return None
    return [shape.index(rows), *(axis for axis in range(len(shape)) if axis != shape.index(rows))]


def residuals(
    writer: Writer, statement: Statement, body: Sequence[Statement], evident: Callable[..., bool]
) -> Iterator[tuple[Value, Value, ops.Share, Value]]:
    """Each value that is worth keeping, what the body gives for it and how, and the result that holds it."""
    op = statement.op
    assert isinstance(op, ops.Grouped)
    inner = {op.index, op.count, *(name for each in body for name in each.binds)}
    for each in body:
        for value in () if isinstance(each.op, _REMADE) or gives_facts(each) else each.results:
            order, type_ = _rows_first(op, value), tensor_type(value)
            rest = [type_.dims[axis] for axis in order[1:]] if order else type_.dims
            if not inner.isdisjoint(free_variables(*rest)):
                continue
            if not evident(*(fact for extent in rest for fact in natural(extent))):
                continue
            if order:
                whole = TensorType(type_.dtype, (*tensor_type(statement.operands[0]).dims, *rest))
                given = writer.term(value).transpose(order).value if order[0] else value
                yield value, given, "row", Value(value.name, whole)
            elif not op.separable:  # Otherwise it would be added up over the parts of a group.
                yield value, value, "group", Value(value.name, TensorType(type_.dtype, (op.groups, *rest)))


@dataclass(frozen=True)
class Inputs:
    """The operands of a backward `Grouped`, and their parameters, as they turn out to be needed."""

    forward: ops.Grouped
    operands: list[Value] = field(default_factory=list)
    takes: list[ops.Share] = field(default_factory=list)
    parameters: list[Value] = field(default_factory=list)

    def part(self, whole: Term, like: Value) -> Term:
        """One group's part of a tensor, in the shape of a value of the forward body."""
        order, shape = _rows_first(self.forward, like), tensor_type(like).dims
        element = tensor_type(whole.value).element
        parameter = Value(
            like.name, TensorType(element, tuple(shape[axis] for axis in order) if order else shape)
        )
        self.operands.append(whole.value)
        self.takes.append("row" if order else "group")
        self.parameters.append(parameter)
        term = whole.writer.term(parameter)
        return term.transpose(inverse_of(order)) if order and order[0] else term
