"""Writes the statements that sort rows into groups, for the passes that take a `Grouped` apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from kina_smt import Compare, Dim
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.ir import Statement, Value
from kina_types.core.substitute import size
from kina_types.core.types import DType, Element, Index, TensorType

ZERO, ONE = Dim.of(0), Dim.of(1)
_LONGEST_CHAIN = 4


def tensor(value: Value) -> TensorType:
    assert isinstance(value.type, TensorType)
    return value.type


@dataclass(frozen=True, slots=True)
class EachGroup(ops.For):
    """A loop over groups, whose passes each write their own part of what it carries.

    A body that has rows measures `count` of them from `first`, out of all the `rows`.
    """

    count: str
    rows: Dim

    @property
    def first(self) -> str:
        return f"{self.count}.start"

    @property
    def inside(self) -> Compare:
        return Compare("<=", Dim.var(self.first) + Dim.var(self.count), self.rows)


@dataclass(frozen=True)
class Rows:
    """Appends statements of flat core that work on the first axis of tensors."""

    span: Span | None
    statements: list[Statement] = field(default_factory=list)

    def define(self, result: Value, op: ops.Op, *operands: Value) -> Value:
        self.statements.append(Statement(op, operands, (result,), self.span))
        return result

    def emit(self, op: ops.Op, element: Element, shape: Sequence[Dim], *operands: Value) -> Value:
        return self.define(Value("", TensorType(element, tuple(shape))), op, *operands)

    def rename(self, value: Value, name: Value) -> None:
        """Defines `name` in place of a value that nothing has used yet."""
        place = next(n for n in reversed(range(len(self.statements))) if value in self.statements[n].results)
        results = tuple(name if each is value else each for each in self.statements[place].results)
        self.statements[place] = replace(self.statements[place], results=results)

    def moved(self, op: ops.Op, shape: Sequence[Dim], source: Value, *others: Value) -> Value:
        """An operation whose result has the element type of its first operand."""
        return self.emit(op, tensor(source).element, shape, source, *others)

    def reshape(self, value: Value, shape: Sequence[Dim]) -> Value:
        return value if tuple(shape) == tensor(value).dims else self.moved(ops.Reshape(), shape, value)

    def spread(self, value: Value, shape: Sequence[Dim]) -> Value:
        """The value, repeated along further axes after its own."""
        own = tensor(value).dims
        return (
            value
            if len(own) == len(shape)
            else self.moved(ops.Broadcast(tuple(range(len(own)))), shape, value)
        )

    def full(self, number: int, dtype: DType, shape: Sequence[Dim]) -> Value:
        literal = float(number) if dtype.is_float else number if dtype.is_integer else bool(number)
        return self.spread(self.emit(ops.Constant((literal,)), dtype, ()), shape)

    def iota(self, count: Dim) -> Value:
        return self.emit(ops.Iota(), Index(count), [count])

    def slice(self, whole: Value, start: Dim, count: Dim) -> Value:
        return self.moved(ops.Slice(*_from(start, whole)), (count, *tensor(whole).dims[1:]), whole)

    def item(self, whole: Value, position: Dim) -> Value:
        return self.reshape(self.slice(whole, position, ONE), tensor(whole).dims[1:])

    def update(self, whole: Value, start: Dim, part: Value) -> Value:
        return self.moved(ops.Update(*_from(start, whole)), tensor(whole).dims, whole, part)

    def take(self, whole: Value, positions: Value) -> Value:
        """`whole[positions]`."""
        leading, rest = tensor(positions).dims, tensor(whole).dims[1:]
        shape = (*leading, *rest)
        op = ops.Gather((None, *range(len(leading), len(shape))))
        return self.moved(op, shape, whole, self.spread(positions, shape))

    def measure(self, name: str, scalar: Value) -> Dim:
        element = tensor(scalar).element
        promises = (Compare("<", Dim.var(name), element.bound),) if isinstance(element, Index) else ()
        self.statements.append(Statement(ops.Measure(), (scalar,), (), self.span, (name,), promises))
        return Dim.var(name)

    def starts(self, counts: Value) -> Value:
        """Where each of several stretches begins, if they lie end to end."""
        shape = tensor(counts).dims
        return self.moved(ops.Map("subtract"), shape, self.moved(ops.Cumulate(0), shape, counts), counts)

    def stretch(self, name: str, starts: Value, counts: Value, which: Dim, total: Dim) -> tuple[Dim, Dim]:
        """Binds the start of one stretch of `total` rows, and as `name` its length."""
        count = self.measure(name, self.item(counts, which))
        start = self.measure(f"{name}.start", self.item(starts, which))
        inside = ops.Require(Compare("<=", start + count, total), "a group is among the rows")
        self.statements.append(Statement(inside, (), (), self.span))
        return start, count

    def sort(self, assignment: Value, groups: Dim) -> Sorting:
        """Sorts the elements of an `Index[groups]` tensor, keeping the row-major order within each group."""
        shape = tensor(assignment).dims
        count = size(shape)
        flat = self.reshape(assignment, [count])
        order = self.emit(ops.Sort(0, False), Index(count), [count], flat)
        places = self.moved(
            ops.Scatter((None,), "replace"), [count], self.iota(count), self.iota(count), order
        )
        zeros, ones = self.full(0, DType.I64, [groups]), self.full(1, DType.I64, [count])
        counts = self.moved(ops.Scatter((None,), "add"), [groups], zeros, ones, flat)
        sources = tuple(
            self.take(
                self.reshape(self.moved(ops.Broadcast((axis,)), shape, self.iota(extent)), [count]), order
            )
            for axis, extent in enumerate(shape)
        )
        return Sorting(count, sources, self.reshape(places, shape), counts)


@dataclass(frozen=True, slots=True, eq=False)
class Sorting:
    """`count` rows, by group. `sources` has where each sorted row is from, along each axis of the assignment,
    `places` where each row goes, and `counts` how many each group has.
    """

    count: Dim
    sources: tuple[Value, ...]
    places: Value
    counts: Value


def _from(start: Dim, whole: Value) -> tuple[tuple[Dim, ...], tuple[Dim, ...]]:
    rank = len(tensor(whole).dims)
    return (start, *[ZERO] * (rank - 1)), (ONE,) * rank


# fmt: off
_CHEAP = frozenset([
    "add", "subtract", "multiply", "negate", "select", "cast", "equal", "not_equal", "and", "or", "not",
])
# fmt: on


@dataclass(frozen=True)
class Reader:
    """Reads some rows of tensors whose first axes are those of an assignment. `sources` says which.

    A tensor that only repeats smaller ones, as the input and its weighted cotangent do, is read from those,
    and so need never exist.
    """

    out: Rows
    definitions: Mapping[Value, Statement]
    count: Dim
    sources: Sequence[Value]
    _read: dict[Value, Value] = field(default_factory=dict)

    def rows(self, value: Value) -> Value:
        if value not in self._read:
            self._read[value] = self._rows(value)
        return self._read[value]

    def _rows(self, value: Value) -> Value:
        type_, rank = tensor(value), len(self.sources)
        shape = (self.count, *type_.dims[rank:])
        match self.definitions.get(value):
            case Statement(op=ops.Broadcast(axes), operands=[source]):
                extents = [n for n, axis in zip(tensor(source).dims, axes, strict=True) if axis is not None]
                return self._gather(
                    self.out.reshape(source, extents), [x for x in axes if x is not None], shape
                )
            case Statement(op=ops.Map() as op, operands=operands) if self._repeats(value, _LONGEST_CHAIN):
                return self.out.emit(op, type_.element, shape, *map(self.rows, operands))
            case _:
                return self._gather(value, range(len(type_.dims)), shape)

    def _repeats(self, value: Value, budget: int) -> bool:
        match self.definitions.get(value):
            case Statement(op=ops.Map(function), operands=operands) if budget and function in _CHEAP:
                return all(self._repeats(each, budget - 1) for each in operands)
            case statement:
                return statement is not None and isinstance(statement.op, ops.Broadcast)

    def _gather(self, table: Value, axes: Sequence[int], shape: Sequence[Dim]) -> Value:
        """`axes` has, for each axis of the table, the one of the whole tensor that it stands for."""
        rank = len(self.sources)
        indices = [self.out.spread(self.sources[axis], shape) for axis in axes if axis < rank]
        followed = tuple(None if axis < rank else axis - rank + 1 for axis in axes)
        return self.out.moved(
            ops.Gather(followed) if indices else ops.Broadcast(followed), shape, table, *indices
        )
