"""The plan: flat core with its tensor operations gathered into kernels.

A value of rank 0 lives in a register. Any other value that a step mentions is a flat, row-major buffer.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from kina_hw.plan.expressions import Expr, Loop, Nest, Position, Read, nodes, outer_folds
from kina_smt import Dim
from kina_syntax import Span
from kina_types.core import ir
from kina_types.core.types import TensorType


@dataclass(frozen=True, slots=True)
class Kernel:
    """`for loops: output[position] = value`.

    With `accumulate` the value is added to what is there. Iterations of a `serial` loop may write the same
    element, so they keep their order. With `scan`, that further loop writes the running sum of the value.
    """

    loops: Nest
    position: Position
    value: Expr
    accumulate: bool = False
    serial: frozenset[str] = frozenset()
    scan: Loop | None = None

    def may_overwrite(self, slot: int) -> bool:
        """Whether each iteration reads the slot's buffer only where it writes, and before it writes."""
        roots = [self.position, self.value]
        folded = nodes(fold.body for fold in outer_folds(roots))
        reads = [node for node in nodes(roots) if isinstance(node, Read) and node.slot == slot]
        own = (not self.loops and not self.scan) or all(read.position is self.position for read in reads)
        return own and not self.serial and set(folded).isdisjoint(reads)


@dataclass(frozen=True, slots=True)
class Launch:
    """`inputs` fill the kernel's slots. If the output is one of them, each element reads only itself."""

    kernel: Kernel
    inputs: tuple[ir.Value, ...]
    output: ir.Value
    span: Span | None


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


def tensor(value: ir.Value) -> TensorType:
    assert isinstance(value.type, TensorType)
    return value.type


def shape(value: ir.Value) -> tuple[Dim, ...]:
    return tensor(value).dims


def is_buffer(value: ir.Value) -> bool:
    return bool(tensor(value).shape)
