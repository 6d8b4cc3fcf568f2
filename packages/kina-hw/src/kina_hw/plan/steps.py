"""The plan: flat core with its tensor operations gathered into kernels.

A value of rank 0 lives in a register. Any other value that a step mentions is a flat, row-major buffer.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from kina_hw.plan.expressions import Argument, Expr, Loop, Nest, Position, Read, nodes, outer_folds, rewrite
from kina_smt import Dim
from kina_syntax import Span
from kina_types.core import ir, ops
from kina_types.core.types import TensorType


@dataclass(frozen=True, slots=True)
class Independent(ops.For):
    """A loop from 0, of tensor operations, whose passes each use their own part of what it carries."""


@dataclass(frozen=True, slots=True)
class Leading(ops.Sort):
    """A sort that need only write the first `count` positions along its axis, since no other is read."""

    count: Dim


@dataclass(frozen=True, slots=True)
class Kernel:
    """`for loops: targets = values`, where all targets have one position.

    With `accumulate` the value is added to what is there. Iterations of a `serial` loop may write the same
    element, so they keep their order. With `scan`, that further loop writes the running sum of the value.
    """

    loops: Nest
    targets: tuple[Read, ...]
    values: tuple[Expr, ...]
    accumulate: bool = False
    serial: frozenset[str] = frozenset()
    scan: Loop | None = None

    @property
    def position(self) -> Position:
        return self.targets[0].position

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (*self.targets, *self.values)

    def with_expressions(self, expressions: Sequence[Expr]) -> Kernel:
        count = len(self.targets)
        targets = tuple(target for target in expressions[:count] if isinstance(target, Read))
        return replace(self, targets=targets, values=tuple(expressions[count:]))

    def reads(self, slot: int) -> list[Read]:
        return [x for x in nodes([self.position, *self.values]) if isinstance(x, Read) and x.slot == slot]

    def may_overwrite(self, slot: int) -> bool:
        """Whether each iteration reads the slot's buffer only where it writes, and before it writes."""
        reads, folded = self.reads(slot), nodes(fold.body for fold in outer_folds(self.expressions))
        own = not (self.loops or self.scan) or all(read.position is self.position for read in reads)
        return own and not self.serial and set(folded).isdisjoint(reads)


@dataclass(frozen=True, slots=True)
class Launch:
    """With `whole`, the outputs are allocated just before, and the kernel's loops are their axes."""

    kernel: Kernel
    slots: tuple[ir.Value, ...]
    span: Span | None
    whole: bool = False
    # The reductions and contractions that went into the kernel, which a profile names it after.
    folds: tuple[ir.Statement, ...] = ()

    @property
    def outputs(self) -> tuple[ir.Value, ...]:
        return tuple(self.slots[target.slot] for target in self.kernel.targets)

    def on(self, slots: Sequence[ir.Value]) -> Launch:
        """The launch on other values, with one slot for each that it uses, in order of first use."""
        expressions = self.kernel.expressions
        used = dict.fromkeys(slots[x.slot] for x in nodes(expressions) if isinstance(x, Read | Argument))
        numbers = {value: n for n, value in enumerate(used)}
        kernel = self.kernel.with_expressions(renumbered(expressions, [numbers.get(x, 0) for x in slots]))
        return replace(self, kernel=kernel, slots=tuple(used))

    def replacing(self, old: ir.Value, new: ir.Value) -> Launch:
        return self.on([new if value is old else value for value in self.slots])


def renumbered(roots: Sequence[Expr], slots: Sequence[int]) -> list[Expr]:
    def change(node: Expr) -> Expr:
        match node:
            case Read(dtype, slot, position):
                return Read(dtype, slots[slot], position)
            case Argument(dtype, slot):
                return Argument(dtype, slots[slot])
            case _:
                return node

    return rewrite(roots, change)


@dataclass(frozen=True, slots=True)
class Evaluate:
    """Computes a scalar that needs no loop."""

    result: ir.Value
    value: Expr
    inputs: tuple[ir.Value, ...]
    span: Span | None


@dataclass(frozen=True, slots=True)
class Perform:
    """A statement that is no kernel, on the buffers that hold its operands, with a body for each of its
    blocks.
    """

    statement: ir.Statement
    operands: tuple[ir.Value, ...]
    bodies: tuple[Body, ...] = ()


@dataclass(frozen=True, slots=True)
class Allocate:
    buffer: ir.Value
    span: Span | None
    on_stack: bool = False


@dataclass(frozen=True, slots=True)
class Claim:
    """A buffer that may be written or given away, with the source's content: a copy, or with `move` the
    source.
    """

    buffer: ir.Value
    source: ir.Value
    span: Span | None
    move: bool = False


@dataclass(frozen=True, slots=True)
class Release:
    buffer: ir.Value


Step: TypeAlias = Launch | Evaluate | Perform | Allocate | Claim | Release


@dataclass(frozen=True, slots=True)
class Body:
    parameters: tuple[ir.Value, ...]
    steps: tuple[Step, ...]
    results: tuple[ir.Value, ...]
    witnesses: tuple[Dim, ...]


@dataclass(frozen=True, slots=True)
class Procedure:
    function: ir.Function
    body: Body


Plan: TypeAlias = tuple[Procedure, ...]


def every_step(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps, and those of the bodies inside them."""
    for step in steps:
        yield step
        for body in step.bodies if isinstance(step, Perform) else ():
            yield from every_step(body.steps)


def needs(outer: Step) -> Iterator[ir.Value]:
    """The values that a step reads or writes."""
    for step in every_step([outer]):
        match step:
            case Launch(slots=values) | Evaluate(inputs=values) | Perform(operands=values):
                yield from values
            case Claim(source=source):
                yield source
            case _:
                pass


def works_in_place(op: ops.Op) -> bool:
    """Whether the results of a `Perform` take over the buffers of its operands, which must be claimed."""
    return isinstance(op, ops.For | ops.While) or (isinstance(op, ops.Collective) and op.kind == "all_reduce")


def tensor(value: ir.Value) -> TensorType:
    assert isinstance(value.type, TensorType)
    return value.type


def shape(value: ir.Value) -> tuple[Dim, ...]:
    return tensor(value).dims


def is_buffer(value: ir.Value) -> bool:
    return bool(tensor(value).shape)
