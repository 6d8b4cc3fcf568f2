"""Which linear operations keep their meaning when each term of a partial sum goes through them alone.

`(a + b) * c` is `a * c + b * c` only for a finite `c`: with an infinite one, a zero term gives NaN.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import isfinite

from kina_shard.context import Context
from kina_shard.layouts import tensor
from kina_types.core import ops
from kina_types.core.facts import at_least
from kina_types.core.ir import Statement, Value
from kina_types.core.types import DType


def inexact(statement: Statement, slot: int, makers: Mapping[Value, Statement], context: Context) -> bool:
    """L-Exact, for a partial sum as operand `slot`. `makers` has the statement that made each value."""
    op, result = statement.op, tensor(statement.results[0]).dtype
    if not result.is_float:
        return False
    match op:
        case ops.Map("cast"):
            return _narrows(tensor(statement.operands[0]).dtype, result)
        case ops.Map("multiply" | "divide") | ops.Contract():
            return not _is_tame(statement.operands[1 - slot], op == ops.Map("divide"), makers, context)
        case _:
            return False


def _narrows(source: DType, target: DType) -> bool:
    if not source.is_float:
        return target is DType.F16 and source.bytes > 1
    return target is not source and target.bytes <= source.bytes


def _is_tame(value: Value, divisor: bool, makers: Mapping[Value, Statement], context: Context) -> bool:
    """Whether its elements are known to be finite, and for a `divisor` not to be zero."""
    while maker := makers.get(value):
        dtype = tensor(value).dtype
        if not dtype.is_float and not divisor:
            return True
        match maker.op:
            case ops.Constant(values):
                return all(isfinite(each) and (each != 0 or not divisor) for each in values)
            case ops.Size(dim):
                return context.solver.proves(context.facts, at_least(dim, 1))
            case ops.Broadcast() | ops.Reshape() | ops.Transpose():
                value = maker.operands[0]
            case ops.Map("cast") if dtype.is_float and not _narrows(tensor(maker.operands[0]).dtype, dtype):
                value = maker.operands[0]
            case _:
                return False
    return not divisor and not tensor(value).dtype.is_float
