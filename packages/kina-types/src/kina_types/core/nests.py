"""The small imperative language inside `ops.Loops`, over flat buffers.

Nothing in it checks a position, so only the compiler writes it. `specs/sparsity.md` gives its meaning.
Nodes are equal only if identical, and one that is used twice in a statement is computed once.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from kina_types.core.types import DType

if TYPE_CHECKING:
    from kina_types.core.ops import Elementwise, Number

# On an i64 as a set of the numbers below 64.
SetFunction: TypeAlias = Literal["with_bit", "lowest_bit", "without_lowest_bit"]
FoldKind: TypeAlias = Literal["sum", "prod", "max", "min", "any", "all"]
# The iterations of `lanes` and of `tasks` are independent. They may share a vector, and run on any thread.
Schedule: TypeAlias = Literal["serial", "lanes", "tasks"]

COMBINE: dict[FoldKind, Elementwise] = {
    "sum": "add",
    "prod": "multiply",
    "max": "maximum",
    "min": "minimum",
    "any": "or",
    "all": "and",
}


@dataclass(frozen=True, slots=True)
class Buffer:
    space: Literal["operand", "result", "scratch"]
    number: int
    dtype: DType


@dataclass(frozen=True, slots=True, eq=False)
class Expr:
    dtype: DType


@dataclass(frozen=True, slots=True, eq=False)
class Immediate(Expr):
    value: Number


@dataclass(frozen=True, slots=True, eq=False)
class Local(Expr):
    """The index of a loop, or a variable."""

    name: str


@dataclass(frozen=True, slots=True, eq=False)
class Read(Expr):
    """An element, counted in row-major order. An operand of rank 0 has no index."""

    buffer: Buffer
    index: Expr | None


@dataclass(frozen=True, slots=True, eq=False)
class Compute(Expr):
    function: Elementwise | SetFunction
    operands: tuple[Expr, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Fold(Expr):
    """Combines `body` for each `index` in `start..stop`."""

    kind: FoldKind
    index: Local
    start: Expr
    stop: Expr
    body: Expr


@dataclass(frozen=True, slots=True, eq=False)
class Search(Expr):
    """The first `index` in `start..stop` where `body` holds, as it does at all later ones, or else stop."""

    index: Local
    start: Expr
    stop: Expr
    body: Expr


@dataclass(frozen=True, slots=True, eq=False)
class Set:
    """The first one of a variable declares it, for the rest of its body."""

    variable: Local
    value: Expr


@dataclass(frozen=True, slots=True, eq=False)
class Write:
    buffer: Buffer
    index: Expr
    value: Expr


@dataclass(frozen=True, slots=True, eq=False)
class Prefetch:
    """A hint, whose index may be out of range."""

    buffer: Buffer
    index: Expr


@dataclass(frozen=True, slots=True, eq=False)
class Range:
    index: Local
    start: Expr
    stop: Expr
    schedule: Schedule
    body: tuple[Step, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Repeat:
    """Runs the body while the condition holds."""

    condition: Expr
    body: tuple[Step, ...]


@dataclass(frozen=True, slots=True, eq=False)
class When:
    condition: Expr
    body: tuple[Step, ...]


Step: TypeAlias = Set | Write | Prefetch | Range | Repeat | When
Node: TypeAlias = Expr | Step


def identity(kind: FoldKind, dtype: DType) -> Immediate:
    """What a fold of nothing gives."""
    if kind not in ("max", "min"):
        return Immediate(dtype, int(kind in ("prod", "all")))
    if dtype.is_float:
        return Immediate(dtype, -math.inf if kind == "max" else math.inf)
    least = 0 if dtype is DType.U8 else -(1 << 8 * dtype.bytes - 1)
    return Immediate(dtype, least if kind == "max" else least + (1 << 8 * dtype.bytes) - 1)


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Read(index=Expr() as index) | Prefetch(index=index):
            return (index,)
        case Compute():
            return node.operands
        case Fold() | Search():
            return (node.start, node.stop, node.body)
        case Set():
            return (node.value,)
        case Write():
            return (node.index, node.value)
        case Range():
            return (node.start, node.stop, *node.body)
        case Repeat() | When():
            return (node.condition, *node.body)
        case _:
            return ()


def nodes(roots: Iterable[Node]) -> Iterator[Node]:
    """The roots and all that is in them, once each."""
    pending, seen = list(roots), set[Node]()
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            yield node
            pending += children(node)


def lines(steps: Iterable[Step]) -> Iterator[str]:
    """The steps as text for reading."""
    for step in steps:
        match step:
            case Set(variable, value):
                yield f"{variable.name} = {_text(value)}"
            case Write(buffer, index, value):
                yield f"{_text(Read(buffer.dtype, buffer, index))} = {_text(value)}"
            case Prefetch(buffer, index):
                yield f"prefetch {_text(Read(buffer.dtype, buffer, index))}"
            case Range(index, start, stop, schedule):
                yield f"{schedule} {index.name} in {_text(start)}..{_text(stop)}"
            case Repeat(condition) | When(condition):
                yield f"{type(step).__name__.lower()} {_text(condition)}"
        if isinstance(step, Range | Repeat | When):
            yield from (f"  {line}" for line in lines(step.body))


def _text(node: Expr) -> str:
    match node:
        case Immediate(value=value):
            return str(value)
        case Local(name=name):
            return name
        case Read(buffer=buffer, index=index):
            return f"{buffer.space}{buffer.number}" + ("" if index is None else f"[{_text(index)}]")
        case Compute(dtype, function, operands):
            return f"{dtype if function == 'cast' else function}({', '.join(map(_text, operands))})"
        case _:
            assert isinstance(node, Fold | Search)
            word = node.kind if isinstance(node, Fold) else "first"
            return f"{word}({node.index.name} in {_text(node.start)}..{_text(node.stop)}: {_text(node.body)})"
