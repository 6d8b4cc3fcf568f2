"""What inference has found out about each value of a function."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from kina_smt import Dim
from kina_sparse.stored import faults
from kina_sparse.stored.patterns import Pattern, Sparse
from kina_types.core import ops
from kina_types.core.ir import Statement, Value
from kina_types.core.nests import FoldKind

Labels: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Fill:
    """A tensor is this number everywhere outside the patterns."""

    number: ops.Number
    patterns: tuple[Pattern, ...] = ()


@dataclass(frozen=True, slots=True)
class Contraction:
    """A dense tensor in index notation: entries times `factors`, combined over the labels not in `result`."""

    sparse: Sparse
    labels: Labels
    result: Labels
    extents: Mapping[int, Dim]
    factors: tuple[tuple[Value, Labels], ...] = ()
    kind: FoldKind = "sum"


@dataclass(slots=True)
class Knowledge:
    """A value is `sparse`, or `filled`, or else dense.

    A filled value has no storage. It can be sampled, and any other use is the fault of the statement given.
    """

    definitions: dict[Value, Statement] = field(default_factory=dict)
    sparse: dict[Value, Sparse] = field(default_factory=dict)
    filled: dict[Value, Statement] = field(default_factory=dict)
    fills: dict[Value, Fill] = field(default_factory=dict)
    contractions: dict[Value, Contraction] = field(default_factory=dict)

    def forget(self, values: Iterable[Value]) -> None:
        for value in values:
            for table in (self.definitions, self.sparse, self.filled, self.fills, self.contractions):
                table.pop(value, None)

    def is_dense(self, value: Value) -> bool:
        return value not in self.sparse and value not in self.filled

    def fill(self, value: Value) -> Fill | None:
        return Fill(0, (self.sparse[value].pattern,)) if value in self.sparse else self.fills.get(value)

    def is_zero(self, value: Value) -> bool:
        return self.fill(value) == Fill(0)

    def is_full(self, value: Value) -> bool:
        """Whether a value is dense in its own right, rather than a smaller one stretched."""
        pending, seen = [value], set[Value]()
        while pending:
            if (value := pending.pop()) in seen or not self.is_dense(value) or value in self.fills:
                continue
            seen.add(value)
            match self.definitions.get(value):
                case Statement(ops.Map() | ops.Transpose() | ops.Reshape(), operands):
                    pending += operands
                case Statement(ops.Broadcast()):
                    pass
                case _:
                    return True
        return False

    def is_shifted(self, value: Value) -> bool:
        """Whether a filled value comes of adding a broadcast, as the derivative of a dense `softmax` does."""
        origin = self.filled[value]
        return origin.op in (ops.Map("add"), ops.Map("subtract")) and origin.results[0] not in self.fills

    def refuse_filled(self, values: Iterable[Value]) -> None:
        for value in values:
            if value in self.filled:
                raise faults.fills_in(self.filled[value])
