"""Refuses what would take staging too long, before the time is spent."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from kina_ad import errors
from kina_types.core import ops
from kina_types.core.ir import Function
from kina_types.core.types import MAX_RANK, Argument, ListType, StructType, TensorType, TupleType, Type

# How many parts one value may have: its tensors, and the tuples, structs and lists that hold them.
MAX_PARTS = 200_000


def check_type(type_: Type) -> None:
    if _count_parts(type_) > MAX_PARTS:
        raise errors.too_complex(
            f"a value has over {MAX_PARTS:,} parts, and each item of a list is compiled on its own",
            "pass a long list as one tensor",
        )


def _count_parts(type_: Type) -> int:
    match type_:
        case TensorType(_, shape):
            check_packs([shape])
        case TupleType(items):
            return 1 + sum(map(_count_parts, items))
        case StructType(_, _, fields):
            return 1 + sum(_count_parts(field) for _, field in fields)
        case ListType(item, length):
            return 1 + (length.constant or 0) * _count_parts(item)
    return 1


def check_packs(arguments: Iterable[Argument]) -> None:
    for shape in arguments:
        if isinstance(shape, tuple) and len(shape) > MAX_RANK:
            raise errors.too_complex(f"a tensor would have {len(shape)} axes, and may have {MAX_RANK}")


def fewest_statements(functions: Mapping[str, Function], recursive: Collection[str], entry: str) -> int:
    """How many statements inlining gives at least: it counts the calls that are in no branch or loop."""
    counts = dict.fromkeys(recursive, 0)
    pending = [entry]
    while pending:
        if pending[-1] in counts:
            pending.pop()
            continue
        statements = functions[pending[-1]].body.statements
        called = [each.op.function for each in statements if isinstance(each.op, ops.Call)]
        if unknown := [name for name in called if name not in counts]:
            pending += unknown
        else:
            counts[pending.pop()] = len(statements) + sum(counts[name] for name in called)
    return counts[entry]
