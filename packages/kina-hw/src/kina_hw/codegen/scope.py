"""Evaluates a kernel's expressions at a place in its loop nest, and opens the loops inside that place.

Each expression is computed once, just inside the last loop that it changes with. At most one of the open
loops advances a vector at a time; what changes with it is a vector, and everything else stays scalar.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce

from kina_hw.codegen import costs
from kina_hw.numerics import arithmetic, elements
from kina_hw.numerics.reductions import Monoid, State
from kina_hw.plan.expressions import Apply, Argument, Expr, Fold, Literal, Loop, Nest, Position, Read, nodes
from kina_hw.plan.steps import Kernel
from kina_hw.tile import notes
from kina_hw.tile.builder import Builder, Variable, assign, current
from kina_hw.tile.ir import Scalar
from kina_hw.tile.term import Term, Value
from kina_smt import Atom, Dim
from kina_smt import Variable as Name
from kina_types.core.types import DType

# A float sum starts afresh after this many additions to a lane, which keeps its rounding error small.
_SUM_BLOCK = 64


@dataclass(frozen=True, slots=True)
class Lanes:
    """The loop that advances `count` iterations at once; under a mask, only the first `left` exist."""

    loop: str
    count: int
    left: Term | None = None

    @property
    def mask(self) -> Term | None:
        return None if self.left is None else _first(self.left, self.count)


def _first(number: Term, lanes: int) -> Term:
    """A mask of the first lanes."""
    return number.builder.lane_numbers(Scalar.I32, lanes) < number.convert(Scalar.I32)


@dataclass(frozen=True, slots=True)
class Run:
    """A stretch of the innermost of several loops. `base + i` is iteration i's number among all of theirs."""

    scope: Scope
    start: Term
    stop: Term
    base: Term


@dataclass(frozen=True, slots=True)
class Scope:
    """`atoms` has the dimensions and the open loops' variables, `known` what has been computed so far."""

    builder: Builder
    inputs: Sequence[Term]
    atoms: Mapping[Atom, Term]
    known: dict[Expr, Term]
    open: frozenset[str] = frozenset()
    lanes: Lanes | None = None
    on_computed: tuple[Expr, Callable[[Scope, Term], None]] | None = None
    on_step: tuple[Fold, Callable[[Scope], None]] | None = None

    # Values.

    def dim(self, dim: Dim, atoms: Mapping[Atom, Term] | None = None) -> Term:
        """In the first lane. It may wrap around on the way, which is harmless when the result is in range."""
        table, total = atoms or self.atoms, self.builder.index(0)
        for monomial, coefficient in sorted(dim.terms, key=lambda term: self._level(term[0], table)):
            # Loop variables sort first; multiplying by them last leaves a stride that is computed only once.
            total += reduce(
                Term.__mul__, [table[x] for x in reversed(monomial)], self.builder.index(coefficient)
            )
        return total

    def _level(self, monomial: Sequence[Atom], table: Mapping[Atom, Term]) -> int:
        """Adding what changes least first leaves partial sums that outer loops can compute."""
        return max((self.builder.level(table[atom]) for atom in monomial), default=0)

    def value(self, node: Expr) -> Term:
        if node not in self.known:
            self.known[node] = self._compute(node)
            if self.on_computed and self.on_computed[0] is node:
                self.on_computed[1](self, self.known[node])
        return self.known[node]

    def vector(self, node: Expr) -> Term:
        """The value in every lane, with zeros in those that are masked off."""
        assert self.lanes
        value = self.value(node).splat(self.lanes.count)
        return value if self.lanes.mask is None else self.lanes.mask.select(value, 0)

    def _compute(self, node: Expr) -> Term:
        match node:
            case Literal(dtype, number):
                return elements.literal(self.builder, number, dtype)
            case Argument(_, slot):
                return self.inputs[slot]
            case Position():
                return self._position(node, self._width(node))
            case Read():
                return self.load(node)
            case Apply(DType.BOOL, function, (Position(left, ()), Position(right, ()))) if self._counts(
                Position(left - right, ())
            ):
                return arithmetic.apply(function, self._near_zero(left, right), DType.I32, DType.BOOL)
            case Apply(DType.F32 | DType.F64, "divide", (left, Argument() as right)) if self._width(left) > 1:
                return arithmetic.divide_by_scalar(self.value(left), self.value(right))
            case Apply(dtype, function, operands):
                return arithmetic.apply(function, [self.value(x) for x in operands], operands[0].dtype, dtype)
            case Fold():
                *values, result = self.fold(node)
                if values:  # The result is a position.
                    self.builder.note(notes.Indexes(result, node.loops[-1].extent, self.atoms))
                return result

    def _counts(self, position: Position) -> bool:
        """Whether the position goes up or down by one from lane to lane."""
        return self.lanes is not None and position.stride(self.lanes.loop) in (Dim.of(1), Dim.of(-1))

    def _near_zero(self, left: Dim, right: Dim) -> tuple[Term, Term]:
        """Two i32 that compare as the sides of such a difference do. Masks of indices then take half the
        lanes' width.
        """
        assert self.lanes
        position, below = Position(left - right, ()), self.dim(left) < self.dim(right)
        first, far = self._position(position, 1), self.lanes.count
        first = (below ^ (first < 0)).select(below.select(-far, far), first)  # The difference overflowed.
        first = first.at_least(-far).at_most(far)
        steps = self.builder.lane_numbers(Scalar.I32, self.lanes.count)
        rises = position.stride(self.lanes.loop) == Dim.of(1)
        return first.convert(Scalar.I32), -steps if rises else steps

    def _width(self, node: Expr) -> int:
        return self.lanes.count if self.lanes and self.lanes.loop in node.free else 1

    def _position(self, position: Position, width: int) -> Term:
        atoms = dict(self.atoms)
        atoms.update((Name(name), self.value(value)) for name, value in position.lookups)
        if self.lanes and width > 1:
            atoms[Name(self.lanes.loop)] += self.builder.lane_numbers(Scalar.I64, width)
        return self.dim(position.offset, atoms)

    def _access(self, position: Position) -> tuple[Term, int, Term | None]:
        """The index, width and mask of a load or store."""
        if not self.lanes or self.lanes.loop not in position.free:
            return self._position(position, 1), 1, None
        contiguous = position.stride(self.lanes.loop) == Dim.of(1)
        return (
            self._position(position, 1 if contiguous else self.lanes.count),
            self.lanes.count,
            self.lanes.mask,
        )

    def pointer(self, read: Read) -> Term:
        """To the element of the first lane."""
        return self.inputs[read.slot].offset(self._position(read.position, 1) * read.dtype.bytes)

    def load(self, source: Read) -> Term:
        buffer, position, lanes = self.inputs[source.slot], source.position, self.lanes
        stride = position.stride(lanes.loop) if lanes else None
        if (
            lanes is None
            or stride is None
            or stride.constant not in ((-1, 2) if lanes.left is None else (2,))
        ):
            return elements.load(buffer, source.dtype, *self._access(position))
        # Loads that end exactly at the first and last lanes, and a shuffle, are much faster than a gather.
        count, first = lanes.count, self._position(position, 1)
        if stride.constant == -1:
            return elements.load(buffer, source.dtype, first - (count - 1), count).shuffle(range(count)[::-1])

        def half(start: int) -> Term:
            mask = None if lanes.left is None else _first(lanes.left * 2 - (start + 1), count)
            return elements.load(buffer, source.dtype, first + start, count, mask)

        return half(0).shuffle([2 * lane + (2 * lane >= count) for lane in range(count)], half(count - 1))

    def store(self, target: Read, value: Term) -> None:
        index, width, mask = self._access(target.position)
        elements.store(self.inputs[target.slot], target.dtype, value.splat(width), index, mask)

    def write(self, kernel: Kernel) -> None:
        """Every value is computed first, as a target may be what another value reads."""
        for target, value in zip(kernel.targets, [self.value(x) for x in kernel.values], strict=True):
            self.store(target, value)

    # Loops.

    def inside(self, indices: Mapping[Loop, Term], lanes: Lanes | None = None) -> Scope:
        atoms = dict(self.atoms)
        atoms.update((Name(loop.name), index) for loop, index in indices.items())
        for loop, index in indices.items():
            count = lanes.count if lanes and lanes.loop == loop.name and lanes.mask is None else 1
            self.builder.note(notes.Counts(index, loop.extent, self.atoms, count))
        names = self.open | {loop.name for loop in indices}
        return replace(self, atoms=atoms, known=dict(self.known), open=names, lanes=lanes or self.lanes)

    def hoist(self, roots: Sequence[Expr]) -> Scope:
        """Computes all of the roots that the loops still to be opened do not change."""
        everything = nodes(roots, lambda node: node not in self.known and not node.free <= self.open)
        addresses = {node.position for node in everything if isinstance(node, Read)}
        for node in everything:
            if node.free <= self.open and node not in addresses:
                self.value(node)
        return self

    def coordinates(self, loops: Nest, number: Term) -> dict[Loop, Term]:
        """Where in row-major order the loops have run this many iterations."""
        found = {}
        for loop in reversed(loops[1:]):
            extent = self.dim(loop.extent).at_least(1)
            found[loop], number = number % extent, number // extent
        return {**dict.fromkeys(loops[:1], number), **dict(reversed(found.items()))}

    @contextmanager
    def runs(self, loops: Nest, start: Term, stop: Term, roots: Sequence[Expr]) -> Iterator[Run]:
        """Opens all loops but the last, for iterations `start..stop` of the whole nest."""
        *outer, inner = loops
        if not outer:
            yield Run(self.hoist(roots), start, stop, self.builder.index(0))
            return
        self.hoist(roots)
        length = self.dim(inner.extent).at_least(1)
        first = start // length
        digits = [Variable(digit) for digit in self.coordinates(tuple(outer), first).values()]
        with self.builder.range(first, stop.ceil_div(length), carry=digits) as number:
            self.builder.note(notes.Digits(tuple(loop.extent for loop in outer[1:]), self.atoms))
            scope = self.inside({loop: digit.value for loop, digit in zip(outer, digits, strict=True)})
            base = number * length
            yield Run(scope.hoist(roots), (start - base).at_least(0), (stop - base).at_most(length), base)
            # Counting on, with carries, is much cheaper than dividing again.
            carry = self.builder.index(1)
            for loop, digit in zip(outer[:0:-1], digits[:0:-1], strict=True):
                following = digit.value + carry
                wraps = following.equals(self.dim(loop.extent))
                digit.value, carry = wraps.select(0, following), wraps.convert(Scalar.I64)
            digits[0].value += carry

    def vector_width(self, roots: Sequence[Expr]) -> int:
        """The lanes of one register, for the floats of the roots, or for 32 bits."""
        doubles = any(node.dtype is DType.F64 for node in nodes(roots))
        return self.builder.lanes(Scalar.F64 if doubles else Scalar.F32)

    def vectors(
        self,
        loop: Loop,
        span: tuple[Term, Term],
        width: int,
        unroll: int,
        body: Callable[[Scope, Term], None],
        carry: Sequence[Variable] = (),
    ) -> None:
        """Runs the body on `unroll` vectors at a time while they last, then on single, masked ones."""
        self._masked(
            loop, (self._whole(loop, span, width * unroll, body, carry), span[1]), width, body, carry
        )

    def _whole(
        self,
        loop: Loop,
        span: tuple[Term, Term],
        width: int,
        body: Callable[[Scope, Term], None],
        carry: Sequence[Variable] = (),
    ) -> Term:
        """Gives the first iteration that it leaves."""
        start, stop = span
        if loop.extent.constant is not None and loop.extent.constant < width:
            return start
        end = start + (stop - start) // width * width
        with self.builder.range(start, end, width, carry) as i:
            body(self.inside({loop: i}, Lanes(loop.name, width)), i)
        return end

    def _masked(
        self,
        loop: Loop,
        span: tuple[Term, Term],
        width: int,
        body: Callable[[Scope, Term], None],
        carry: Sequence[Variable] = (),
    ) -> None:
        with self.builder.range(*span, width, carry) as i:
            body(self.inside({loop: i}, Lanes(loop.name, width, span[1] - i)), i)

    # Folds.

    def fold(self, fold: Fold, span: tuple[Term, Term] | None = None) -> State:
        """The fold's final state, over all of its first loop or over a span of it."""
        monoid, last = Monoid(fold.kind, fold.body.dtype), fold.loops[-1]
        rounds = fold.kind == "sum" and fold.dtype.is_float
        own_lanes = not self.lanes and not costs.is_short(last) and costs.vectorises([fold.body], last)
        width = self.vector_width([fold.body]) if own_lanes else self._width(fold)
        unroll = (4 if costs.iteration_cost([fold.body], last) < 16 else 2) if own_lanes else 1

        def merged(start: Value, stop: Term, step: int, part: Callable[[Term], State]) -> State:
            # Partial sums meet in f64, so the error of a sum hardly grows with its length.
            wide = Monoid("sum", DType.F64) if rounds else monoid
            state = [Variable(term) for term in wide.identity(self.builder, width)]
            with self.builder.range(start, stop, step, state) as i:
                found = tuple(x.convert(y.value.scalar) for x, y in zip(part(i), state, strict=True))
                assign(state, wide.merge(current(state), found))
            return (state[0].value.convert(elements.register(fold.dtype)),) if rounds else current(state)

        def innermost(scope: Scope, start: Term, stop: Term) -> State:
            state = [Variable(term) for term in monoid.identity(self.builder, width * unroll)]

            def step(inner: Scope, i: Term) -> None:
                lanes = inner.lanes if own_lanes else None
                if lanes and self.on_step and self.on_step[0] is fold:
                    self.on_step[1](inner)
                if lanes and monoid.has_position:
                    i += self.builder.lane_numbers(Scalar.I64, lanes.count)
                following = inner.accumulate(fold, current(state), i if monoid.has_position else None)
                if lanes and lanes.mask is not None:
                    following = tuple(map(lanes.mask.select, following, current(state)))
                assign(state, following)

            if own_lanes:
                end = scope._whole(last, (start, stop), width * unroll, step, state)
                assign(state, monoid.halve(current(state), width))
                scope._masked(last, (end, stop), width, step, state)
            else:
                with self.builder.range(start, stop, carry=state) as i:
                    step(scope.inside({last: i}), i)
            return current(state)

        def nest(scope: Scope, loops: Nest, span: tuple[Term, Term] | None) -> State:
            loop, block = loops[0], _SUM_BLOCK * (width * unroll if own_lanes else 1)
            start, stop = span or (self.builder.index(0), self.dim(loop.extent))
            scope.hoist([fold.body])
            if loops[1:]:
                return merged(start, stop, 1, lambda i: nest(scope.inside({loop: i}), loops[1:], None))
            if rounds and (loop.extent.constant or block + 1) > block:
                return merged(start, stop, block, lambda i: innermost(scope, i, (i + block).at_most(stop)))
            return innermost(scope, start, stop)

        state = nest(self, fold.loops, span)
        return monoid.halve(state, 1) if own_lanes else state

    def accumulate(self, fold: Fold, state: State, position: Term | None = None) -> State:
        """The state after one more value of the fold's body."""
        if fold.factors:
            left, right = map(self.value, fold.factors)
            return (left.fma(right, state[0]),)
        found = (self.value(fold.body),) if position is None else (self.value(fold.body), position)
        return Monoid(fold.kind, fold.body.dtype).merge(state, found)
