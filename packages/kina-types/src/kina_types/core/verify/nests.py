"""T-Loops: the names and element types of a loop nest. Its positions are the generator's to answer for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from kina_types.core import nests, ops
from kina_types.core.types import DType, TensorType
from kina_types.core.verify.scope import MISNAMED, Scope, need


def loops(scope: Scope, op: ops.Loops, operands: Sequence[TensorType], results: Sequence[TensorType]) -> None:
    for type_ in op.scratch:
        scope.argument(type_)
    need(all(type_.shape for type_ in (*results, *op.scratch)), "results and scratch have at least one axis")
    spaces = {"operand": operands, "result": results, "scratch": op.scratch}
    for node in nests.nodes(op.body):
        if isinstance(node, nests.Read | nests.Write | nests.Prefetch):
            buffer, types = node.buffer, spaces[node.buffer.space]
            need(0 <= buffer.number < len(types), f"there is no {buffer.space} {buffer.number}", MISNAMED)
            need(types[buffer.number].dtype is buffer.dtype, "a buffer has another element type")
            need((node.index is None) == (not types[buffer.number].shape), "only a scalar has no index")
        need(all(value.dtype is dtype for value, dtype in _expected(node)), "an element type is wrong")
        need(not isinstance(node, nests.Write) or node.buffer.space != "operand", "an operand is written")
    _scoped(op.body, frozenset())


def _expected(node: nests.Node) -> list[tuple[nests.Expr, DType]]:
    match node:
        case nests.Read(buffer=buffer, index=index):
            return [(node, buffer.dtype), *([(index, DType.I64)] if index else [])]
        case nests.Write(buffer, index, value):
            return [(index, DType.I64), (value, buffer.dtype)]
        case nests.Set(variable, value):
            return [(value, variable.dtype)]
        case nests.Compute(dtype, "select", (condition, *sides)):
            return [(condition, DType.BOOL), *((side, dtype) for side in sides)]
        case nests.Compute(operands=operands):
            return [(operand, operands[0].dtype) for operand in operands]
        case nests.Fold() | nests.Search():
            body = node.dtype if isinstance(node, nests.Fold) else DType.BOOL
            return [(node.start, DType.I64), (node.stop, DType.I64), (node.body, body)]
        case nests.Range(_, start, stop):
            return [(start, DType.I64), (stop, DType.I64)]
        case nests.Repeat(condition) | nests.When(condition):
            return [(condition, DType.BOOL)]
        case _:
            return []


def _scoped(steps: Iterable[nests.Step], known: frozenset[nests.Local]) -> None:
    for step in steps:
        inside = list(nests.nodes(x for x in nests.children(step) if isinstance(x, nests.Expr)))
        visible = known | {node.index for node in inside if isinstance(node, nests.Fold | nests.Search)}
        for node in inside:
            if isinstance(node, nests.Local):
                need(node in visible, f"{node.name} is not in scope", MISNAMED)
        if isinstance(step, nests.Set):
            known |= {step.variable}
        elif isinstance(step, nests.Range):
            _scoped(step.body, known | {step.index})
        elif isinstance(step, nests.Repeat | nests.When):
            _scoped(step.body, known)
