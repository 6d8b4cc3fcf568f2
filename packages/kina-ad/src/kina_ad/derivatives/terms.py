"""Writes statements of flat core as arithmetic, so that a rule reads like its formula."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import isfinite

from kina_ad.marks import Guarded
from kina_ad.regions import Names
from kina_ad.residual import constant
from kina_smt import Dim
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.types import DType, Element, Index, TensorType

ZERO, ONE = Dim.of(0), Dim.of(1)
_TESTS = frozenset(["equal", "not_equal", "less", "greater"])


def tensor_type(value: Value) -> TensorType:
    assert isinstance(value.type, TensorType)
    return value.type


def is_float(value: Value) -> bool:
    return tensor_type(value).dtype.is_float


def put(items: Sequence[Dim], axis: int, item: Dim) -> tuple[Dim, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


class Writer:
    """Collects statements, and remembers what defined each value."""

    def __init__(self, names: Names, span: Span | None = None) -> None:
        self.names = names
        self.span = span
        self.statements: list[Statement] = []
        self.definitions: dict[Value, Statement] = {}

    def add(self, *statements: Statement) -> None:
        self.statements += statements
        for statement in statements:
            for result in statement.results:
                self.definitions[result] = statement

    @contextmanager
    def block(self) -> Iterator[list[Statement]]:
        """What is written meanwhile goes to a list of its own."""
        outer, self.statements = self.statements, []
        yield self.statements
        self.statements = outer

    def term(self, value: Value) -> Term:
        return Term(self, value)

    def fresh(self, like: Value) -> Term:
        """A value for a parameter or result that is a derivative of another."""
        return Term(self, Value(f"d.{like.name}" if like.name else "", like.type))

    def emit(self, op: ops.Op, operands: Sequence[Term], element: Element, shape: Sequence[Dim]) -> Term:
        result = Value("", TensorType(element, tuple(shape)))
        self.add(Statement(op, tuple([each.value for each in operands]), (result,), self.span))
        return Term(self, result)

    def full(self, number: float, dtype: DType, shape: Sequence[Dim]) -> Term:
        return self.emit(constant([number], dtype), [], dtype, ()).broadcast((), shape)

    def iota(self, count: Dim) -> Term:
        return self.emit(ops.Iota(), [], Index(count), [count])

    def zeros(self, like: Value) -> Term:
        return self.full(0, tensor_type(like).dtype, tensor_type(like).dims)

    def loop(self, count: Dim, carried: Sequence[Term], step: Callable[..., Sequence[Term]]) -> list[Term]:
        """`step(index, *carried)`, for each index under `count`."""
        index = self.names.fresh("i")
        parameters, results = ([self.fresh(each.value) for each in carried] for _ in range(2))
        with self.block() as statements:
            passed = step(Dim.var(index), *parameters)
        body = Block(values(parameters), tuple(statements), values(passed))
        self.add(Statement(ops.For(index, ZERO, count, body), values(carried), values(results), self.span))
        return results

    def map(self, op: ops.Map, *operands: Term | float, dtype: DType | None = None) -> Term:
        """An elementwise function. On operands that are all broadcast alike, it is done before that."""
        like = next(each for each in reversed(operands) if isinstance(each, Term))
        number = dtype if op.function == "select" and dtype else like.dtype
        terms = [each if isinstance(each, Term) else self.full(each, number, like.shape) for each in operands]
        dtype = dtype or (DType.BOOL if op.function in _TESTS else like.dtype)
        spread = [found for each in terms if (found := each.unbroadcast())]
        if len(spread) < len(terms) or len({axes for _, axes in spread if axes}) > 1:
            return self.emit(op, terms, dtype, like.shape)
        widest, axes = max(spread, key=lambda found: len(found[1]))
        small = [source if source.shape else source.broadcast((), widest.shape) for source, _ in spread]
        return self.map(op, *small, dtype=dtype).broadcast(axes, like.shape)


def values(terms: Sequence[Term]) -> tuple[Value, ...]:
    return tuple([term.value for term in terms])


@dataclass(frozen=True, slots=True, eq=False)
class Term:
    """A value, with operators that write statements."""

    writer: Writer
    value: Value

    @property
    def dtype(self) -> DType:
        return tensor_type(self.value).dtype

    @property
    def shape(self) -> tuple[Dim, ...]:
        return tensor_type(self.value).dims

    def unbroadcast(self) -> tuple[Term, tuple[int | None, ...]] | None:
        match self.writer.definitions.get(self.value):
            case Statement(op=ops.Broadcast(axes), operands=[source]):
                return Term(self.writer, source), axes
            case _:
                return None

    @property
    def literal(self) -> float | None:
        """The number that every element is, up to rounding, if that is known."""
        value = self.value
        while (statement := self.writer.definitions.get(value)) and isinstance(statement.op, ops.Broadcast):
            (value,) = statement.operands
        if statement and isinstance(statement.op, ops.Constant) and len(statement.op.values) == 1:
            return statement.op.values[0]
        return None

    def apply(self, function: ops.Elementwise, *others: Term | float) -> Term:
        return self.writer.map(ops.Map(function), self, *others)

    def __add__(self, other: Term | float) -> Term:
        return self.apply("add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.apply("subtract", other)

    def __rsub__(self, other: float) -> Term:
        return self.writer.map(ops.Map("subtract"), other, self)

    def __mul__(self, other: Term | float) -> Term:
        return self.apply("multiply", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.apply("divide", other)

    def __rtruediv__(self, other: float) -> Term:
        return self.writer.map(ops.Map("divide"), other, self)

    def __neg__(self) -> Term:
        return self.apply("negate")

    def __lt__(self, other: Term | float) -> Term:
        return self.apply("less", other)

    def __gt__(self, other: Term | float) -> Term:
        return self.apply("greater", other)

    def equals(self, other: Term | float) -> Term:
        return self.apply("equal", other)

    def select(self, then: Term | float, otherwise: Term | float) -> Term:
        return self.apply("select", then, otherwise)

    def times(self, factor: Term, either: bool = False) -> Term:
        """The product, but zero wherever this is zero, or with `either` wherever the factor is."""
        known = factor.literal
        # The bound is that of f16, in which a larger literal is infinite.
        if known is not None and isfinite(known) and abs(known) <= 65504 and (known or not either):
            return self * factor
        return self.writer.map(Guarded(either=either), self, factor)

    def cast(self, dtype: DType) -> Term:
        return self if dtype is self.dtype else self.writer.map(ops.Map("cast"), self, dtype=dtype)

    def through(self, op: ops.Op, shape: Sequence[Dim], *others: Term) -> Term:
        """An operation whose result has this element type."""
        return self.writer.emit(op, [self, *others], tensor_type(self.value).element, shape)

    def reshape(self, shape: Sequence[Dim]) -> Term:
        return self if tuple(shape) == self.shape else self.through(ops.Reshape(), shape)

    def broadcast(self, axes: Sequence[int | None], shape: Sequence[Dim]) -> Term:
        return self.through(ops.Broadcast(tuple(axes)), shape) if shape else self.reshape(())

    def transpose(self, permutation: Sequence[int]) -> Term:
        return self.through(ops.Transpose(tuple(permutation)), [self.shape[axis] for axis in permutation])

    def reduce(self, kind: ops.Reduction, axes: Sequence[int]) -> Term:
        """With an extent of 1 for each axis that is reduced."""
        shape = [ONE if axis in axes else extent for axis, extent in enumerate(self.shape)]
        return self.through(ops.Reduce(kind, tuple(axes), True), shape) if axes else self

    def stretch(self, axes: Sequence[int], shape: Sequence[Dim]) -> Term:
        """Undoes what `reduce` does to the shape."""
        return self.broadcast([None if axis in axes else axis for axis in range(len(shape))], shape)

    def along(self, axis: int, start: Dim, step: Dim = ONE) -> tuple[tuple[Dim, ...], tuple[Dim, ...]]:
        """The starts and steps of a slice that takes every other axis whole."""
        rank = len(self.shape)
        return put([ZERO] * rank, axis, start), put([ONE] * rank, axis, step)

    def slice(self, axis: int, start: Dim, count: Dim, step: Dim = ONE) -> Term:
        return self.through(ops.Slice(*self.along(axis, start, step)), put(self.shape, axis, count))

    def update(self, axis: int, start: Dim, part: Term) -> Term:
        return self.through(ops.Update(*self.along(axis, start)), self.shape, part)

    def flip(self, axis: int) -> Term:
        return self.slice(axis, self.shape[axis] - 1, self.shape[axis], -ONE)
