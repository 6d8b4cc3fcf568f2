"""Lists the cache lines that a contraction will touch next, so that they arrive while it multiplies.

Packing a block that comes from memory is all waiting, and a burst of prefetches stalls the core just as long.
So the addresses are written down first, and the register tile asks for them one at a time, evenly spaced.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kina_hw.codegen.products import Interval
from kina_hw.codegen.scope import Scope
from kina_hw.plan.expressions import Expr, Nest, Position, Read, nodes
from kina_hw.tile import ir
from kina_hw.tile.builder import Variable
from kina_hw.tile.ir import Scalar
from kina_hw.tile.term import Term
from kina_smt import Dim
from kina_types.core.types import DType

LINE = 64
_CAPACITY = 4096
_AT_ONCE = 4
LIST_BYTES = _CAPACITY * 8 + LINE
_FRACTION_BITS = 16


@dataclass(frozen=True, slots=True)
class Stream:
    buffer: Term
    dtype: DType
    position: Position

    def pointer(self, scope: Scope) -> Term:
        """For a position with no lookups."""
        return self.buffer.offset(scope.dim(self.position.offset) * self.dtype.bytes)


def reads(scope: Scope, value: Expr, without: Expr | None = None) -> list[Stream]:
    found = nodes([value], lambda node: node is not without)
    return [Stream(scope.inputs[x.slot], x.dtype, x.position) for x in found if isinstance(x, Read)]


class Lookahead:
    def __init__(self, addresses: Term) -> None:
        self.builder, self.addresses = addresses.builder, addresses
        addresses.store(addresses)  # An empty list still gives something to ask for.
        self.count = Variable(self.builder.index(0))

    def note(
        self, scope: Scope, streams: Sequence[Stream], nests: tuple[Nest, Nest], block: Sequence[Interval]
    ) -> None:
        """Adds the lines of a block of each stream whose rows are stretches of memory."""
        builder, count, (outer, (inner, *others)), (rows, columns) = self.builder, self.count, nests, block
        for stream in streams:
            position = stream.position
            varies = any(loop.name in position.free for loop in outer)
            if others or position.lookups or not varies or position.stride(inner.name) != Dim.of(1):
                continue
            with builder.range(*rows, carry=[count]) as row:
                corner = scope.inside({**scope.coordinates(outer, row), inner: columns[0]})
                first = stream.pointer(corner).address()
                length = (first & (LINE - 1)) + (columns[1] - columns[0]) * stream.dtype.bytes
                lines = length.ceil_div(LINE).at_most(_CAPACITY - count.value)
                with builder.range(0, lines, _AT_ONCE) as line:
                    addresses = first + (line + builder.lane_numbers(Scalar.I64, _AT_ONCE)) * LINE
                    self.addresses.store(addresses, count.value + line)
                count.value += lines


class Cursor:
    """Goes through a list of addresses in a given number of steps."""

    def __init__(self, addresses: Term, count: Term, steps: Term) -> None:
        self.addresses = addresses
        self.pace = (count << _FRACTION_BITS) // steps.at_least(1)
        self.place = Variable(count.like(0))

    def step(self) -> None:
        address = self.addresses.load(Scalar.POINTER, self.place.value >> _FRACTION_BITS)
        address.builder.emit(ir.Prefetch(), [address])
        self.place.value += self.pace
