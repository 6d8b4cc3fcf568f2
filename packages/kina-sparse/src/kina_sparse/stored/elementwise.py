"""Z-Map: what an elementwise function gives where its sparse operands store nothing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kina_sparse.stored.building import tensor
from kina_sparse.stored.knowledge import Fill, Knowledge
from kina_sparse.stored.patterns import Pattern
from kina_types.core import ops
from kina_types.core.ir import Statement, Value
from kina_types.interpreter import elements


def annihilating(function: ops.Elementwise, operands: Sequence[Value]) -> Sequence[Value]:
    """The operands whose unstored zeros make the result zero, whatever they meet."""
    if function in ("multiply", "and"):
        return operands
    return operands[:1] if function in ("divide", "floor_divide", "remainder") else ()


def fill_of(known: Knowledge, statement: Statement, function: ops.Elementwise) -> Fill | None:
    operands = statement.operands
    fills = [known.fill(operand) for operand in operands]
    if function == "select":
        condition, then, otherwise = fills
        if then and otherwise and then.number == otherwise.number:
            return Fill(then.number, _patterns([then, otherwise]))
        taken = condition and (then if condition.number else otherwise)
        return taken and condition and Fill(taken.number, _patterns([condition, taken]))
    present = [fill for fill in fills if fill]
    if len(present) < len(fills):
        return Fill(0) if any(map(known.is_zero, annihilating(function, operands))) else None
    arrays = [
        elements.constant([fill.number], tensor(x).dtype) for fill, x in zip(present, operands, strict=True)
    ]
    with np.errstate(all="ignore"):
        number = elements.widen(elements.apply(function, arrays, tensor(statement.results[0]).dtype)).item()
    return Fill(number, _patterns(present))


def _patterns(fills: Sequence[Fill]) -> tuple[Pattern, ...]:
    return tuple(dict.fromkeys(pattern for fill in fills for pattern in fill.patterns))
