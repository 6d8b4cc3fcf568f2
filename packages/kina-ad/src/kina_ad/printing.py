"""Which flat code prints.

Such code must run once and in order, whatever a transformation makes of the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from kina_ad.marks import Ruled
from kina_types.core import ops
from kina_types.core.ir import Function, Statement
from kina_types.core.walk import blocks_of


def may_print(statements: Iterable[Statement], callee: Callable[[Statement], Function | None]) -> bool:
    """`callee` gives the function that a call names, or None if it is still being staged, and so might."""
    reached, pending = set(), list(statements)
    while pending:
        statement = pending.pop()
        if isinstance(statement.op, ops.Print):
            return True
        blocks = (statement.op.rule,) if isinstance(statement.op, Ruled) else blocks_of(statement.op)
        if isinstance(statement.op, ops.Call) and statement.op.function not in reached:
            reached.add(statement.op.function)
            if (function := callee(statement)) is None:
                return True
            blocks = (function.body,)
        pending += [inner for block in blocks for inner in block.statements]
    return False


def among(functions: Iterable[Function]) -> Callable[[Statement], Function | None]:
    named = {function.name: function for function in functions}
    return lambda call: named.get(call.op.function) if isinstance(call.op, ops.Call) else None
