"""Refuses what would take staging too long, before the time is spent."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from kina_ad import errors
from kina_types.core import ops
from kina_types.core.ir import Block, Function
from kina_types.core.types import MAX_RANK, Argument, ListType, StructType, TensorType, TupleType, Type
from kina_types.core.walk import nested

# How many parts one value may have: its tensors, and the tuples, structs and lists that hold them.
MAX_PARTS = 200_000
# How many statements may be evaluated. Inlining can double their number with each level of calls.
MAX_STATEMENTS = 1_000_000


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


class Budget:
    """Counts the statements that are evaluated, and foresees those that a call must add."""

    def __init__(self, functions: Mapping[str, Function], recursive: Collection[str]) -> None:
        self._functions = functions
        self._spent = 0
        self._fewest = dict.fromkeys(recursive, 0)

    def spend(self, count: int) -> None:
        self._spent += count
        self._afford(0)

    def foresee(self, function: str) -> None:
        """Before a call is inlined."""
        pending = [function]
        while pending:
            if pending[-1] in self._fewest:
                pending.pop()
                continue
            body = self._functions[pending[-1]].body
            called = (each.op.function for each in nested(body) if isinstance(each.op, ops.Call))
            if unknown := [name for name in called if name not in self._fewest]:
                pending += unknown
            else:
                self._fewest[pending.pop()] = self._fewest_in(body)
        self._afford(self._fewest[function])

    def _fewest_in(self, block: Block) -> int:
        """A loop or a closure may never be evaluated, and of a branch perhaps only one side is."""
        count = len(block.statements)
        for statement in block.statements:
            match statement.op:
                case ops.Call(name):
                    count += self._fewest[name]
                case ops.If(_, then, otherwise):
                    count += min(self._fewest_in(then), self._fewest_in(otherwise))
        return count

    def _afford(self, more: int) -> None:
        if self._spent + more > MAX_STATEMENTS:
            raise errors.too_complex(
                f"with every call inlined, the program has over {MAX_STATEMENTS:,} operations",
                "repeat work with a `for` loop over a range, which is compiled once",
            )
