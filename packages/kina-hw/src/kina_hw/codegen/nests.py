"""`ops.Loops` as tile code: its lanes and innermost folds become vectors, and its tasks a parallel loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kina_hw.numerics import arithmetic, elements
from kina_hw.numerics.reductions import Monoid
from kina_hw.tile import ir
from kina_hw.tile.builder import Builder, Variable
from kina_hw.tile.ir import Role, Scalar
from kina_hw.tile.term import Term
from kina_smt import Dim
from kina_types.core import nests, ops
from kina_types.core.nests import Buffer, Expr, Local, Node
from kina_types.core.types import DType

# A loop over a whole dense axis advances this many registers at a time.
_UNROLL = 4
# A row that an index array names is fetched this many entries early, which covers the latency of memory.
_AHEAD = 12
_LINE = 64
# A shorter fold costs less in scalars than adding up the lanes of a vector does.
_LEAST_VECTOR = 6
_MOST_LINES = 4


def emit_nest(
    op: ops.Loops, call: Term, spaces: Mapping[str, Sequence[Term]], lengths: Mapping[str, Sequence[Term]]
) -> None:
    """`lengths` count the elements of operands, and of one worker's share of each scratch buffer."""
    builder = call.builder
    buffers = list(dict.fromkeys(_buffers(op.body)))
    measured = [buffer for buffer in buffers if buffer.space != "result"]

    def body(parameters: list[Term]) -> None:
        call, *rest = parameters
        pointers = dict(zip(buffers, rest, strict=False))
        _Scope(builder, call, pointers, dict(zip(measured, rest[len(buffers) :], strict=True))).steps(op.body)

    arguments = [spaces[x.space][x.number] for x in buffers] + [lengths[x.space][x.number] for x in measured]
    builder.call_shared(
        tuple(nests.lines(op.body)) + tuple(buffers), "nest", Role.KERNEL, [call, *arguments], body
    )


def share(count: Dim) -> Dim:
    """The elements of scratch for each worker, so that no two have a cache line in common."""
    return (count + _LINE - 1) // _LINE * _LINE


def clear(block: Term, byte_count: Term) -> None:
    """Of a whole number of cache lines."""
    with block.builder.range(0, byte_count, _LINE) as offset:
        block.store(block.builder.constant(0, Scalar.I8, _LINE), offset)


def _buffers(steps: Iterable[Node]) -> Iterator[Buffer]:
    return (x.buffer for x in nests.nodes(steps) if isinstance(x, nests.Read | nests.Write | nests.Prefetch))


def _mentions(roots: Iterable[Node], index: Expr) -> bool:
    return any(node is index for node in nests.nodes(roots))


def _steers(index: Local, body: Iterable[Node]) -> bool:
    """Whether the index decides how often something runs, so that lanes would part ways."""
    for node in nests.nodes(body):
        if isinstance(node, nests.Search) and _mentions([node], index):
            return True
        if isinstance(node, nests.Fold | nests.Range) and _mentions([node.start, node.stop], index):
            return True
    return False


def _gathers(fold: nests.Fold) -> bool:
    """Whether what each step reads depends on something else that it reads."""

    def own_reads(root: Expr) -> list[nests.Read]:
        reads = (x for x in nests.nodes([root]) if isinstance(x, nests.Read))
        return [x for x in reads if _mentions([x], fold.index)]

    return any(read.index and own_reads(read.index) for read in own_reads(fold.body))


def _at_most(stop: Expr, limit: int) -> int:
    """The less of a limit and of a constant bound on the end of a loop."""
    bounds = stop.operands if isinstance(stop, nests.Compute) and stop.function == "minimum" else (stop,)
    return min([limit, *(int(x.value) for x in bounds if isinstance(x, nests.Immediate))])


def _set_function(function: str, bits: Term, *others: Term) -> Term:
    if function == "with_bit":
        return bits | bits.like(1) << others[0]
    if function == "without_lowest_bit":
        return bits & (bits - 1)
    # A power of two converts exactly, and its exponent is the answer.
    return ((bits & -bits).convert(Scalar.F64).bitcast(Scalar.I64) >> 52 & 0x7FF) - 1023


@dataclass(frozen=True, slots=True)
class _Lanes:
    index: Local
    first: Term
    count: int
    mask: Term | None


@dataclass(frozen=True, slots=True)
class _Scope:
    """`known` has what the statement at hand has computed."""

    builder: Builder
    call: Term
    pointers: Mapping[Buffer, Term]
    lengths: Mapping[Buffer, Term]
    variables: dict[Expr, Variable] = field(default_factory=dict)
    known: dict[Expr, Term] = field(default_factory=dict)
    lanes: _Lanes | None = None

    def _inside(self, index: Local | None = None, value: Term | None = None) -> _Scope:
        bound: dict[Expr, Variable] = {} if index is None or value is None else {index: Variable(value)}
        return replace(self, variables=self.variables | bound, known=dict(self.known))

    # Steps.

    def steps(self, steps: Iterable[nests.Step]) -> None:
        for step in steps:
            self.known.clear()
            match step:
                case nests.Set(variable, value):
                    term = self.value(value)
                    self.variables.setdefault(variable, Variable(term)).value = term
                case nests.Write(buffer, index, value):
                    place, count, mask = self._place(index)
                    stored = self.value(value).splat(count)
                    elements.store(self.pointers[buffer], buffer.dtype, stored, place, mask)
                case nests.Prefetch(buffer, index):
                    self._prefetch(buffer, self.value(index), 1)
                case nests.When(condition, body):
                    with self.builder.when(self.value(condition), self._changed(body)):
                        self._inside().steps(body)
                case nests.Repeat():
                    self._repeat(step)
                case nests.Range():
                    self._range(step)

    def _changed(self, body: Iterable[nests.Step]) -> list[Variable]:
        changed = dict.fromkeys(x.variable for x in nests.nodes(body) if isinstance(x, nests.Set))
        return [self.variables[variable] for variable in changed if variable in self.variables]

    def _repeat(self, loop: nests.Repeat) -> None:
        with self.builder.repeat(lambda: self._inside().value(loop.condition), self._changed(loop.body)):
            self._inside().steps(loop.body)

    def _range(self, loop: nests.Range) -> None:
        start, stop = self.value(loop.start), self.value(loop.stop)
        if loop.schedule == "tasks":
            with self.builder.parallel(self.call, stop - start) as (task, worker):
                own = {
                    buffer: pointer.offset(worker * (self.lengths[buffer] * buffer.dtype.bytes))
                    for buffer, pointer in self.pointers.items()
                    if buffer.space == "scratch"
                }
                inside = self._inside(loop.index, start + task)
                replace(inside, pointers={**self.pointers, **own}).steps(loop.body)
        elif loop.schedule == "lanes" and not self.lanes and not _steers(loop.index, loop.body):
            written = [x.buffer.dtype for x in nests.nodes(loop.body) if isinstance(x, nests.Write)]
            width = self._width(written[0])
            if isinstance(loop.start, nests.Immediate):
                start = self._whole(
                    loop.index, start, stop, width * _UNROLL, (), lambda x: x.steps(loop.body)
                )
            self._masked(loop.index, start, stop, width, (), lambda x: x.steps(loop.body))
        else:
            with self.builder.range(start, stop, carry=self._changed(loop.body)) as index:
                inside = self._inside(loop.index, index)
                inside._look_ahead(loop.index, loop.body)
                inside.steps(loop.body)

    # Vector loops.

    def _width(self, dtype: DType) -> int:
        return self.builder.lanes(Scalar.I64 if dtype.bytes == 8 else Scalar.I32)

    def _whole(
        self,
        index: Local,
        start: Term,
        stop: Term,
        count: int,
        carry: Sequence[Variable],
        body: Callable[[_Scope], None],
    ) -> Term:
        """Runs the vectors that are full, and gives where they end."""
        end = start + ((stop - start).at_least(0) & -count)
        with self.builder.range(start, end, count, carry) as first:
            body(replace(self._inside(), lanes=_Lanes(index, first, count, None)))
        return end

    def _masked(
        self,
        index: Local,
        start: Term,
        stop: Term,
        count: int,
        carry: Sequence[Variable],
        body: Callable[[_Scope], None],
    ) -> None:
        """A mask on every vector makes one pass of a short row, whose length no branch could predict."""
        with self.builder.range(start, stop, count, carry) as first:
            left = (stop - first).at_most(count).convert(Scalar.I32)
            mask = self.builder.lane_numbers(Scalar.I32, count) < left
            body(replace(self._inside(), lanes=_Lanes(index, first, count, mask)))

    def _place(self, index: Expr) -> tuple[Term, int, Term | None]:
        """The index, lanes and mask of an access. Neighbouring elements need only the first one's index."""
        if self.lanes and (first := self._first(index, self.lanes)) is not None:
            return first, self.lanes.count, self.lanes.mask
        place = self.value(index)
        return place, place.lanes, self.lanes.mask if self.lanes and place.lanes > 1 else None

    def _first(self, index: Expr, lanes: _Lanes) -> Term | None:
        if index is lanes.index:
            return lanes.first
        if isinstance(index, nests.Compute) and index.function == "add":
            for base, rest in (index.operands, index.operands[::-1]):
                if not _mentions([base], lanes.index) and (first := self._first(rest, lanes)) is not None:
                    return self.value(base) + first
        return None

    # Values.

    def value(self, node: Expr) -> Term:
        if node not in self.known:
            self.known[node] = self._value(node)
        return self.known[node]

    def _value(self, node: Expr) -> Term:
        match node:
            case nests.Immediate(dtype, number):
                return elements.literal(self.builder, number, dtype)
            case Local() if self.lanes and node is self.lanes.index:
                return self.builder.lane_numbers(Scalar.I64, self.lanes.count) + self.lanes.first
            case nests.Read(dtype, buffer, index):
                pointer = self.pointers[buffer]
                return pointer if index is None else elements.load(pointer, dtype, *self._place(index))
            case nests.Compute(dtype, function, operands):
                terms = list(map(self.value, operands))
                if function == "with_bit" or function == "lowest_bit" or function == "without_lowest_bit":
                    return _set_function(function, *terms)
                return arithmetic.apply(function, terms, operands[0].dtype, dtype)
            case nests.Fold():
                return elements.narrow(self._fold(node), node.dtype)
            case nests.Search():
                return self._search(node)
            case _:
                return self.variables[node].value

    def _fold(self, fold: nests.Fold) -> Term:
        start, stop, monoid = self.value(fold.start), self.value(fold.stop), Monoid(fold.kind, fold.dtype)

        def add(scope: _Scope, own_lanes: bool = True) -> None:
            body = fold.body
            if fold.kind == "sum" and isinstance(body, nests.Compute) and body.function == "multiply":
                left, right = map(scope.value, body.operands)
                new = left.fma(right, total.value)
            else:
                (new,) = monoid.merge((total.value,), (scope.value(body),))
            mask = scope.lanes.mask if scope.lanes and own_lanes else None
            total.value = new if mask is None else mask.select(new, total.value)

        def one_by_one(start: Term) -> Term:
            with self.builder.range(start, stop, carry=[total]) as index:
                inside = self._inside(fold.index, index)
                inside._look_ahead(fold.index, [fold.body])
                add(inside, own_lanes=False)
            return total.value

        short = _at_most(fold.stop, _LEAST_VECTOR) < _LEAST_VECTOR
        nested = any(isinstance(x, nests.Fold | nests.Search) for x in nests.nodes([fold.body]))
        if self.lanes or short or nested:
            count = self.lanes.count if self.lanes and _mentions([fold.body], self.lanes.index) else 1
            total = Variable(*monoid.identity(self.builder, count))
            return one_by_one(start)
        width = self._width(fold.dtype)
        if _gathers(fold):
            # A gather takes as long for one lane as for all, so only long rows use vectors.
            total, rest = Variable(*monoid.identity(self.builder, 1)), Variable(start)
            with self.builder.when(stop - start >= 2 * width, [total, rest]):
                (total.value,) = monoid.identity(self.builder, width)
                rest.value = self._whole(fold.index, start, stop, width, [total], add)
                (total.value,) = monoid.halve((total.value,), 1)
            return one_by_one(rest.value)
        dense = isinstance(fold.start, nests.Immediate)
        total = Variable(*monoid.identity(self.builder, width * _UNROLL if dense else width))
        if dense:
            start = self._whole(fold.index, start, stop, width * _UNROLL, [total], add)
            (total.value,) = monoid.halve((total.value,), width)
        self._masked(fold.index, start, stop, width, [total], add)
        return monoid.halve((total.value,), 1)[0]

    def _search(self, search: nests.Search) -> Term:
        low, high = Variable(self.value(search.start)), Variable(self.value(search.stop))
        with self.builder.repeat(lambda: low.value < high.value, (low, high)):
            middle = low.value + (high.value - low.value >> 1)
            holds = self._inside(search.index, middle).value(search.body)
            low.value, high.value = holds.select(low.value, middle + 1), holds.select(middle, high.value)
        return low.value

    # Prefetching.

    def _look_ahead(self, index: Local, body: Sequence[Node]) -> None:
        """Fetches the dense rows that a later iteration will find through an operand read at `index`."""
        inside = list(nests.nodes(body))
        along = {
            x.index: x.stop
            for x in inside
            if isinstance(x, nests.Fold | nests.Range) and isinstance(x.start, nests.Immediate)
        }
        fetched = set[Buffer]()
        for row in inside:
            if not isinstance(row, nests.Read) or row.index is None or row.buffer in fetched:
                continue
            parts = list(nests.nodes([row.index]))
            reads = [x for x in parts if isinstance(x, nests.Read) and x.index is not None]
            free = {x for x in parts if isinstance(x, Local) and x not in self.variables}
            keys = [x for x in reads if x.index is index and x.buffer.space == "operand"]
            if not keys or keys != reads or len(free) != 1:
                continue
            if self.lanes and self.lanes.index in free:
                first, count = self.lanes.first, -(-self.lanes.count * row.dtype.bytes // _LINE)
            elif free <= along.keys():
                length = _at_most(along[next(iter(free))], _MOST_LINES * _LINE // row.dtype.bytes)
                first, count = self.builder.index(0), -(-length * row.dtype.bytes // _LINE)
            else:
                continue
            later = replace(self._inside(free.pop(), first), lanes=None, known={})
            for key in keys:
                place = (self.value(index) + _AHEAD).at_most(self.lengths[key.buffer] - 1)
                later.known[key] = elements.load(self.pointers[key.buffer], key.dtype, place)
            # A row that does not start on a line reaches into one more.
            self._prefetch(row.buffer, later.value(row.index), count + 1)
            fetched.add(row.buffer)

    def _prefetch(self, buffer: Buffer, index: Term, lines: int) -> None:
        start = self.pointers[buffer].offset(index * buffer.dtype.bytes)
        for line in range(lines):
            last_byte = int(0 < line == lines - 1)
            self.builder.emit(ir.Prefetch(), [start.offset(line * _LINE - last_byte)])
