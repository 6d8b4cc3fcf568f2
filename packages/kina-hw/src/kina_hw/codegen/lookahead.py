"""Lists the cache lines that a contraction will touch next, so that they arrive while it multiplies.

Packing a block that comes from memory is all waiting, and a burst of prefetches stalls the core just as long.
So the addresses are written down first, and the register tile asks for them one at a time, evenly spaced.
"""

from __future__ import annotations

from collections.abc import Sequence

from kina_hw.codegen.products import Interval
from kina_hw.codegen.scope import Scope
from kina_hw.plan.expressions import Expr, Loop, Nest, Read, nodes
from kina_hw.tile import ir
from kina_hw.tile.builder import Builder, Variable
from kina_hw.tile.ir import Scalar
from kina_hw.tile.notes import Tally
from kina_hw.tile.term import Term, Value
from kina_smt import Dim

LINE = 64
_CAPACITY = 4096
_AT_ONCE = 4
LIST_BYTES = _CAPACITY * 8 + LINE
_FRACTION_BITS = 16


def _stretch(builder: Builder) -> int:
    """The bytes that one address of a list stands for. Wider tiles use up their operands faster."""
    return builder.target.vector_bits // 2


def reads(roots: Sequence[Expr], without: Expr | None = None) -> list[Read]:
    """The reads whose addresses are known in advance."""
    found = nodes(roots, lambda node: node is not without)
    return [node for node in found if isinstance(node, Read) and not node.position.lookups]


def fetch(scope: Scope, roots: Sequence[Expr], loop: Loop, later: Value) -> None:
    """Asks for the vectors that the roots will read `later` iterations of an outer loop from here."""
    assert scope.lanes
    for read in (each for each in reads(roots) if each.free <= scope.open):
        position, size = read.position, read.dtype.bytes
        stride = position.stride(loop.name)
        if position.stride(scope.lanes.loop) == Dim.of(1) and stride is not None and stride.constant != 0:
            _prefetch(scope.pointer(read).offset(scope.dim(stride) * size * later), scope.lanes.count * size)


def _prefetch(start: Term, byte_count: int) -> None:
    for offset in range(0, byte_count, LINE):
        start.builder.emit(ir.Prefetch(), [start.offset(offset)])


class Lookahead:
    """A list in memory: how many addresses there are, then the addresses."""

    def __init__(self, addresses: Term) -> None:
        self.builder, self.addresses = addresses.builder, addresses
        addresses.store(self.builder.index(0))
        self.builder.note(Tally(addresses, _CAPACITY))
        addresses.store(addresses, 1)  # An empty list still gives something to ask for.

    def note(
        self, scope: Scope, roots: Sequence[Expr], nests: Sequence[Nest], block: Sequence[Interval]
    ) -> None:
        """Adds the lines of a block of each read whose rows are evenly spaced stretches of memory."""
        ((outer, *above), (inner, *beside)), (rows, columns) = nests, block
        for read in reads(roots):
            position, size = read.position, read.dtype.bytes
            stride = position.stride(outer.name)
            regular = not (above or beside) and position.stride(inner.name) == Dim.of(1)
            if regular and stride is not None and stride.constant != 0:
                first = scope.inside({outer: rows[0], inner: columns[0]}).pointer(read).address()
                shape = [rows[1] - rows[0], scope.dim(stride) * size, (columns[1] - columns[0]) * size]
                self.builder.call_shared((), "look", ir.Role.HELPER, [self.addresses, first, *shape], _append)


def _append(parameters: list[Term]) -> None:
    addresses, first, rows, stride, length = parameters
    builder, count = addresses.builder, Variable(addresses.load(Scalar.I64))
    stretch, joined = _stretch(builder), stride.equals(length)
    rows, length = joined.select(rows.at_most(1), rows), joined.select(rows * length, length).at_least(0)
    with builder.range(0, rows, carry=[count]) as row:
        builder.note(Tally(count.value, _CAPACITY))
        start = first + row * stride
        stretches = ((start & (LINE - 1)) + length).ceil_div(stretch).at_most(_CAPACITY - count.value)
        # The last one ends with the row, since what lies beyond may never be read.
        last = start + (length - 1 - (stretch - LINE)).at_least(0)
        with builder.range(0, stretches, _AT_ONCE) as n:
            found = builder.lane_numbers(Scalar.I64, _AT_ONCE) * stretch + (start + n * stretch)
            addresses.store(found.at_most(last), count.value + n + 1)
        count.value += stretches
    addresses.store(count.value)


class Cursor:
    """Goes through a list of addresses in a given number of steps."""

    def __init__(self, addresses: Term, steps: Term) -> None:
        self.addresses = addresses.offset(8)
        self.pace = (addresses.load(Scalar.I64) << _FRACTION_BITS) // steps.at_least(1)
        self.place = Variable(steps.like(0))

    def step(self) -> None:
        address = self.addresses.load(Scalar.POINTER, (self.place.value >> _FRACTION_BITS) & (_CAPACITY - 1))
        _prefetch(address, _stretch(address.builder))
        self.place.value += self.pace
