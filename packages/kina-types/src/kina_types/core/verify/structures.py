"""The typing rules of the operations on tuples, structs, lists, trees, functions and cells."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kina_smt import Compare, Dim
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.facts import in_range
from kina_types.core.ir import Kind, Value
from kina_types.core.kinds import has_kind
from kina_types.core.types import CellType, FunctionType, ListType, StructType, TensorType, TupleType, Type
from kina_types.core.verify.elements import ARITHMETIC, arity, is_float
from kina_types.core.verify.scope import Rejected, Scope, count, need


def _build(scope: Scope, _: ops.Build, operands: Sequence[Value], result: Type) -> None:
    if isinstance(result, ListType):
        scope.prove(
            Compare("==", Dim.of(len(operands)), result.length), f"the operands make a {show(result)}"
        )
        scope.supply(operands, [result.item] * len(operands), "operands")
    else:
        scope.supply(operands, _members(result), "operands")


def _part(scope: Scope, op: ops.Part, operands: Sequence[Value], result: Type) -> None:
    scope.subtype(_member(scope, operands[0].type, op.position), result)


def _with_part(scope: Scope, op: ops.WithPart, operands: Sequence[Value], result: Type) -> None:
    scope.supply(operands, [result, _member(scope, result, op.position)], "operands")


def _leafwise(scope: Scope, op: ops.Leafwise, operands: Sequence[Value], result: Type) -> None:
    need(has_kind(result, Kind.TREE, scope.kinds), f"{show(result)} is not a Tree")
    if op.function is not None:
        need(op.function in ARITHMETIC, f"{op.function} does not give a float for floats")
        count(operands, arity(op.function), "operands")
    for operand in operands:
        match operand.type:
            case TensorType(element, ()) if is_float(element):
                pass
            case tree:
                scope.subtype(tree, result)


def _apply(scope: Scope, _: ops.Apply, operands: Sequence[Value], result: Type) -> None:
    match operands:
        case [Value(type=FunctionType() as function), *arguments]:
            scope.supply(arguments, function.parameters, "arguments")
            scope.subtype(function.result, result)
        case _:
            raise Rejected("the first operand must be a function")


def _new_cell(scope: Scope, _: ops.NewCell, operands: Sequence[Value], result: Type) -> None:
    scope.subtype(operands[0].type, content(result))


def _load(scope: Scope, _: ops.Load, operands: Sequence[Value], result: Type) -> None:
    scope.subtype(content(operands[0].type), result)


# Each operation's rule, and its number of operands where that is fixed.
RULES: Mapping[type, tuple[Callable[[Scope, Any, Sequence[Value], Type], None], int | None]] = {
    ops.Build: (_build, None),
    ops.Part: (_part, 1),
    ops.WithPart: (_with_part, 2),
    ops.Leafwise: (_leafwise, None),
    ops.Apply: (_apply, None),
    ops.NewCell: (_new_cell, 1),
    ops.Load: (_load, 1),
}


def content(cell: Type) -> Type:
    if not isinstance(cell, CellType):
        raise Rejected(f"{show(cell)} is not a cell")
    return cell.content


def _members(whole: Type) -> Sequence[Type]:
    match whole:
        case TupleType(items):
            return items
        case StructType(_, _, fields):
            return [field for _, field in fields]
        case _:
            raise Rejected(f"{show(whole)} is not a tuple, struct or list")


def _member(scope: Scope, whole: Type, position: Dim) -> Type:
    if isinstance(whole, ListType):
        scope.dim(position)
        scope.prove_all(
            in_range(position, Dim.of(0), whole.length), f"item {position} of a {show(whole)} is used"
        )
        return whole.item
    members, place = _members(whole), position.constant
    if place is None or not 0 <= place < len(members):
        raise Rejected(f"{show(whole)} has no part {position}")
    return members[place]
