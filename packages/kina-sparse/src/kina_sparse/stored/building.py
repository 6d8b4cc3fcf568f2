"""Writes flat core, and the loop nests in it."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from kina_smt import Dim
from kina_sparse.stored.terms import Term, add, cast, clamp, compute, divide, multiply, term
from kina_syntax import Span
from kina_types.core import nests, ops
from kina_types.core.ir import Statement, Value
from kina_types.core.nests import Buffer, Expr, Local
from kina_types.core.types import DType, TensorType

T = TypeVar("T")

# The least work, in entries of a cheap loop, that repays a task; and the most tasks.
GRAIN = 1 << 15
MOST_TASKS = 64


def tensor(value: Value) -> TensorType:
    assert isinstance(value.type, TensorType)
    return value.type


def vector(dtype: DType, length: Dim | int) -> TensorType:
    return TensorType(dtype, (Dim.of(length),))


class Parts(NamedTuple):
    """So many tasks, and the name of the one at hand."""

    tasks: Expr
    own: Local


class Emitter:
    """Collects the statements of one function. `index` is the type of the coordinates that it stores."""

    def __init__(self, index: DType) -> None:
        self.index = index
        self.span: Span | None = None
        self.statements: list[Statement] = []
        # These only compute, so one that nothing uses can go even though it binds a dimension.
        self.generated: set[Statement] = set()
        self.reads: dict[Statement, set[tuple[Value, bool]]] = {}
        # What has been computed in the open blocks, and need not be again.
        self.known: ChainMap[Hashable, Any] = ChainMap()
        self._numbers = itertools.count()

    def name(self, stem: str) -> str:
        """Of a dimension. No name in a program has a quote."""
        return f"{stem}'{next(self._numbers)}"

    @contextmanager
    def block(self) -> Iterator[list[Statement]]:
        outer = self.statements, self.known
        self.statements, self.known = [], self.known.new_child()
        try:
            yield self.statements
        finally:
            self.statements, self.known = outer

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self.known:
            self.known[key] = make()
        made: T = self.known[key]
        return made

    def statement(
        self, op: ops.Op, operands: Sequence[Value], types: Sequence[TensorType], binds: Sequence[str] = ()
    ) -> tuple[Value, ...]:
        results = tuple(Value("", type_) for type_ in types)
        self.statements.append(Statement(op, tuple(operands), results, self.span, tuple(binds)))
        self.generated.add(self.statements[-1])
        return results

    def emit(self, op: ops.Op, operands: Sequence[Value], type_: TensorType) -> Value:
        return self.statement(op, operands, [type_])[0]

    def define(self, result: Value, value: Value) -> None:
        """Gives a value of the program the elements of another."""
        self.statements.append(Statement(ops.Reshape(), (value,), (result,), self.span))

    def map(self, function: ops.Elementwise, operands: Sequence[Value], dtype: DType | None = None) -> Value:
        model = tensor(operands[-1])
        return self.emit(ops.Map(function), operands, TensorType(dtype or model.dtype, model.shape))

    def cast(self, value: Value, dtype: DType) -> Value:
        return value if tensor(value).dtype is dtype else self.map("cast", [value], dtype)

    def spread(self, scalar: Value, shape: Sequence[Dim]) -> Value:
        return self.emit(ops.Broadcast(()), [scalar], TensorType(tensor(scalar).dtype, tuple(shape)))

    def zeros(self, dtype: DType, shape: Sequence[Dim]) -> Value:
        zero = False if dtype is DType.BOOL else 0.0 if dtype.is_float else 0
        return self.spread(self.emit(ops.Constant((zero,)), (), TensorType(dtype, ())), shape)

    def size(self, dim: Dim) -> Value:
        return self.once(dim, lambda: self.emit(ops.Size(dim), (), TensorType(DType.I64, ())))

    def reshape(self, value: Value, shape: Sequence[Dim]) -> Value:
        return self.emit(ops.Reshape(), [value], TensorType(tensor(value).dtype, tuple(shape)))

    def transpose(self, value: Value, permutation: Sequence[int]) -> Value:
        if list(permutation) == sorted(permutation):
            return value
        type_ = TensorType(tensor(value).dtype, tuple(tensor(value).shape[axis] for axis in permutation))
        op = ops.Transpose(tuple(permutation))
        return self.once((op, value), lambda: self.emit(op, [value], type_))

    def measure(self, count: Value) -> Dim:
        """The only element of a vector, as a dimension."""
        name = self.name("stored")
        self.statement(ops.Measure(), [self.reshape(count, ())], (), [name])
        return Dim.var(name)

    def positions(self, mask: Value) -> tuple[Value, Dim]:
        name = self.name("stored")
        (found,) = self.statement(ops.Positions(), [mask], [vector(DType.I64, Dim.var(name))], [name])
        return found, Dim.var(name)

    def tabulate(self, length: Dim, element: Callable[[Nest, Expr], Expr]) -> Value:
        nest, index = Nest(self), Local(DType.I64, "n")
        value = element(nest, index)
        result = nest.result(value.dtype, length)
        with nest.each(nest.size(length), index):
            nest.write(result, index, value)
        return nest.finish()[0]

    def starts(self, groups: Dim, count: Dim, group_of: Callable[[Nest, Expr], Expr]) -> Value:
        """Where each group begins among items that are sorted by group, and where the last ends."""
        nest = Nest(self)
        result = nest.result(DType.I64, groups + 1)
        nest.fill(result, groups + 1, 0)
        # Each item claims to end its group, and the last claim stands: there is no branch to mispredict.
        with nest.range(0, nest.size(count)) as item:
            nest.write(result, add(group_of(nest, item), 1), add(item, 1))
        end = nest.let("end", 0)
        with nest.range(0, nest.size(groups + 1)) as place:
            nest.set(end, compute("maximum", end, nest.read(result, place)))
            nest.write(result, place, end)
        return nest.finish()[0]

    def take(self, source: Value, places: Value) -> Value:
        return self.tabulate(tensor(places).dims[0], lambda x, n: x.read(source, x.index(places, n)))


class Nest:
    """Writes one `ops.Loops`."""

    def __init__(self, emitter: Emitter) -> None:
        self.emitter = emitter
        # The program's dense values that it reads, and whether that is only at scattered entries.
        self.reads: set[tuple[Value, bool]] = set()
        self._operands: dict[Value, Buffer] = {}
        self._results: list[TensorType] = []
        self._scratch: list[TensorType] = []
        self._steps: list[nests.Step] = []
        self._numbers = itertools.count()

    def finish(self) -> tuple[Value, ...]:
        op = ops.Loops(tuple(self._steps), tuple(self._scratch))
        results = self.emitter.statement(op, list(self._operands), self._results)
        self.emitter.reads[self.emitter.statements[-1]] = self.reads
        return results

    # Buffers.

    def operand(self, value: Value) -> Buffer:
        return self._operands.setdefault(value, Buffer("operand", len(self._operands), tensor(value).dtype))

    def result(self, dtype: DType, *shape: Dim) -> Buffer:
        self._results.append(TensorType(dtype, shape))
        return Buffer("result", len(self._results) - 1, dtype)

    def scratch(self, dtype: DType, length: Dim) -> Buffer:
        self._scratch.append(vector(dtype, length))
        return Buffer("scratch", len(self._scratch) - 1, dtype)

    def read(self, source: Value | Buffer, index: Term | None) -> Expr:
        buffer = source if isinstance(source, Buffer) else self.operand(source)
        return nests.Read(buffer.dtype, buffer, None if index is None else term(index))

    def index(self, source: Value | Buffer, index: Term) -> Expr:
        return cast(self.read(source, index), DType.I64)

    def size(self, dim: Dim) -> Expr:
        return self.read(self.emitter.size(dim), None) if dim.constant is None else term(dim.constant)

    def sizes(self, dims: Sequence[Dim]) -> list[Expr]:
        return list(map(self.size, dims))

    # Steps.

    def local(self, stem: str, dtype: DType = DType.I64) -> Local:
        return Local(dtype, f"{stem}{next(self._numbers)}")

    def let(self, stem: str, value: Term) -> Local:
        variable = self.local(stem, term(value).dtype)
        self.set(variable, value)
        return variable

    def set(self, variable: Local, value: Term) -> None:
        self._steps.append(nests.Set(variable, term(value)))

    def write(self, buffer: Buffer, index: Term, value: Term) -> None:
        self._steps.append(nests.Write(buffer, term(index), cast(term(value, buffer.dtype), buffer.dtype)))

    def prefetch(self, value: Value, index: Expr) -> None:
        self._steps.append(nests.Prefetch(self.operand(value), index))

    @contextmanager
    def _body(self, close: Callable[[tuple[nests.Step, ...]], nests.Step]) -> Iterator[None]:
        outer, self._steps = self._steps, []
        yield
        outer.append(close(tuple(self._steps)))
        self._steps = outer

    @contextmanager
    def range(
        self, start: Term, stop: Term, schedule: nests.Schedule = "serial", index: Local | None = None
    ) -> Iterator[Local]:
        own = index or self.local("i")
        with self._body(lambda body: nests.Range(own, term(start), term(stop), schedule, body)):
            yield own

    @contextmanager
    def repeat(self, condition: Expr) -> Iterator[None]:
        with self._body(lambda body: nests.Repeat(condition, body)):
            yield

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self._body(lambda body: nests.When(condition, body)):
            yield

    def search(self, start: Term, stop: Term, holds: Callable[[Expr], Expr]) -> Expr:
        index = self.local("s")
        return nests.Search(DType.I64, index, term(start), term(stop), holds(index))

    # Threads. How work is cut depends on sizes alone.

    def task_count(self, work: Expr) -> Local:
        return self.let("tasks", clamp(divide(work, GRAIN), 1, MOST_TASKS))

    @contextmanager
    def each(self, count: Expr, index: Local | None = None) -> Iterator[Local]:
        """Independent iterations of equal cost."""
        tasks = self.task_count(count)
        share = self.let("share", add(divide(count, tasks), 1))
        with self.range(0, tasks, "tasks") as task:
            start = multiply(task, share)
            with self.range(start, compute("minimum", add(start, share), count), "lanes", index) as own:
                yield own

    @contextmanager
    def balanced(
        self, count: Expr, work_before: Callable[[Expr], Expr], cost: Term | Parts = 1
    ) -> Iterator[tuple[Expr, Expr]]:
        """Cuts `0..count` into stretches of equal work, and gives each task's.

        How many there are follows from the `cost` of a unit of work, unless the parts are given instead.
        """
        total = self.let("work", work_before(count))
        tasks, index = cost if isinstance(cost, Parts) else (self.task_count(multiply(total, cost)), None)
        share = self.let("share", add(divide(total, tasks), 1))

        def cut(task: Expr) -> Expr:
            return self.search(
                0, count, lambda n: compute("less_equal", multiply(task, share), work_before(n))
            )

        with self.range(0, tasks, "tasks", index) as task:
            yield self.let("start", cut(task)), self.let("stop", cut(add(task, 1)))

    def fill(self, buffer: Buffer, count: Dim, value: Term) -> None:
        with self.each(self.size(count)) as index:
            self.write(buffer, index, value)

    def running_sum(self, counts: Buffer, length: Expr) -> None:
        """Turns the counts at `1..length + 1` into where each item starts, and the last one ends."""
        total = self.let("total", 0)
        self.write(counts, 0, 0)
        with self.range(1, add(length, 1)) as place:
            self.set(total, add(total, self.index(counts, place)))
            self.write(counts, place, total)
