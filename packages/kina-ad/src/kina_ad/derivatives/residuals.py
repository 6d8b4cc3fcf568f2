"""The forward half of reverse mode: loops and branches keep what their backward versions may read.

A loop writes each such value to a row of a buffer, and a branch gives it as one more result. That is done for
every value that is not better computed again, and clean-up drops those that turn out not to be read.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import get_args

from kina_ad.derivatives.activity import sources, varied
from kina_ad.derivatives.grouped import residuals
from kina_ad.derivatives.recomputation import gives_facts, inputs_of, is_control, rewired
from kina_ad.derivatives.setting import Setting
from kina_ad.derivatives.terms import ZERO, Writer, is_float, tensor_type, values
from kina_ad.marks import Ruled, Stop
from kina_ad.replay import Copier
from kina_smt import Dim, maximum
from kina_types.core import ops
from kina_types.core.facts import at_least, divisors
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.parallel import sequential
from kina_types.core.types import DType, TensorType

_VIEWS = (
    ops.Broadcast,
    ops.Transpose,
    ops.Reshape,
    ops.Windows,
    ops.Constant,
    ops.Iota,
    ops.Size,
    *get_args(ops.Annotation),
)


class Tape:
    """Writes the forward pass, and remembers what the backward pass needs to know about it."""

    def __init__(self, setting: Setting, writer: Writer, inputs: Iterable[Value]) -> None:
        self.setting = setting
        self.writer = writer
        # The floats that depend on the inputs.
        self.active = set(inputs)
        # For a value inside a loop or branch, the result that keeps it.
        self.kept: dict[Value, Value] = {}
        # For the result of a custom rule, the value through which what its function captures is reached.
        self.direct: dict[Value, Value] = {}
        # The values that a loop would have to keep in order to have them again.
        self._fleeting: set[Value] = set()
        self._loops = 0

    def record(self, statement: Statement) -> None:
        level = self.setting.level
        self.writer.span = statement.span
        if is_control(statement):
            self.active |= varied(statement, level, self.active)
        elif not self.active.isdisjoint(sources(statement, level)):
            self.active.update(filter(is_float, statement.results))
        if self.active.isdisjoint(statement.results):
            self._add(statement)
            return
        match op := statement.op:
            case ops.If():
                self._branch(statement, op)
            case ops.For():
                self._for(statement, sequential(op))
            case ops.While():
                self._while(statement, op)
            case ops.Grouped():
                self._grouped(statement, op)
            case Ruled(count=count) if not self.active.isdisjoint(
                statement.operands[count:][: len(statement.results)]
            ):
                again, results = self.setting.by_captures(self.writer, statement)
                for each in again:
                    self.record(each)
                self.direct.update(zip(statement.results, results, strict=True))
                self._add(statement)
            case _:
                self._add(statement)

    def _add(self, statement: Statement) -> None:
        self.writer.add(statement)
        formula = isinstance(statement.op, (*_VIEWS, ops.Slice, ops.Gather, ops.Map))
        if self._loops and not (formula and self._fleeting.isdisjoint(statement.operands)):
            self._fleeting.update(statement.results)

    def _body(self, block: Block) -> list[Statement]:
        with self.writer.block() as statements:
            for statement in block.statements:
                self.record(statement)
        return statements

    def _worth_keeping(self, block: Block, statements: Sequence[Statement], *bound: str) -> list[Value]:
        """The values of a block whose shapes mean something outside it, and that are not cheap to remake."""
        inner = {*bound, *(name for statement in statements for name in statement.binds)}
        dear: list[Value] = []
        tainted = set(block.parameters)
        for statement in statements:
            op, operands = statement.op, statement.operands
            if isinstance(op, ops.Slice | ops.Gather):
                cheap = operands[0] not in self._fleeting
            else:
                cheap = isinstance(op, _VIEWS) or (isinstance(op, ops.Map) and tainted.isdisjoint(operands))
            if not cheap and not gives_facts(statement):
                dear += statement.results
            if not cheap or not tainted.isdisjoint(operands):
                tainted.update(statement.results)

        def means_something(extent: Dim) -> bool:
            positive = (at_least(divisor, 1) for divisor in divisors(extent))
            return inner.isdisjoint(extent.variables) and self.setting.evident(*positive)

        return [
            *block.parameters,
            *(each for each in dear if all(map(means_something, tensor_type(each).dims))),
        ]

    def _outside(self, value: Value, *leading: Dim) -> Value:
        """What keeps a value outside its block. Without the block's facts, an extent may be negative."""
        shape = tuple(
            extent if extent.natural or self.setting.evident(at_least(extent, 0)) else maximum(extent, ZERO)
            for extent in (*leading, *tensor_type(value).dims)
        )
        self.kept[value] = Value(value.name, TensorType(tensor_type(value).dtype, shape))
        return self.kept[value]

    def _branch(self, statement: Statement, op: ops.If) -> None:
        writer = self.writer
        sides = [(block, self._body(block)) for block in (op.then, op.otherwise)]
        keep = [self._worth_keeping(block, statements) for block, statements in sides]
        extra = {value: self._outside(value) for own in keep for value in own}
        blocks = []
        for (block, statements), own in zip(sides, map(set, keep), strict=True):
            with writer.block() as filling:
                given = [each if each in own else writer.zeros(kept).value for each, kept in extra.items()]
            blocks.append(Block((), (*statements, *filling), (*block.results, *given), block.witnesses))
        self._add(
            replace(statement, op=ops.If(op.fact, *blocks), results=(*statement.results, *extra.values()))
        )

    def _for(self, statement: Statement, op: ops.For) -> None:
        writer = self.writer
        # What is passed on unchanged is the same in every pass, so it is read from outside and never kept.
        triples = zip(op.body.parameters, op.body.results, statement.operands, strict=True)
        steady = {first: operand for first, last, operand in triples if first is last}
        body = replace(op.body, statements=tuple([rewired(each, steady) for each in op.body.statements]))
        self._loops += 1
        self._fleeting.update(body.parameters)
        statements = self._body(body)
        self._loops -= 1

        writer.span = statement.span
        buffers = {
            value: self._outside(value, op.stop - op.start)
            for value in self._worth_keeping(body, statements, op.index)
        }
        empty = [writer.zeros(buffer) for buffer in buffers.values()]
        before = {value: writer.fresh(buffer) for value, buffer in buffers.items()}
        after = {}

        def keep(defined: Sequence[Value]) -> None:
            # At once, so that a tensor that is then assigned to is not still needed, and copied.
            for value in filter(before.__contains__, defined):
                row = writer.term(value).reshape([Dim.of(1), *tensor_type(value).dims])
                after[value] = before[value].update(0, Dim.var(op.index) - op.start, row)

        with writer.block() as keeping:
            keep(body.parameters)
            for each in statements:
                keeping.append(each)
                keep(each.results)
        block = Block(
            (*body.parameters, *values(list(before.values()))),
            tuple(keeping),
            (*body.results, *(after[value].value for value in buffers)),
        )
        operands, results = (*statement.operands, *values(empty)), (*statement.results, *buffers.values())
        self._add(replace(statement, op=replace(op, body=block), operands=operands, results=results))

    def _grouped(self, statement: Statement, op: ops.Grouped) -> None:
        statements = self._body(op.body)
        self.writer.span = statement.span
        self.kept.update(zip(op.body.parameters, statement.operands[1:], strict=True))
        given, gives, results = list(op.body.results), list(op.gives), list(statement.results)
        with self.writer.block() as turning:
            for value, part, share, whole in residuals(
                self.writer, statement, statements, self.setting.evident
            ):
                self.kept[value] = whole
                given.append(part)
                gives.append(share)
                results.append(whole)
        body = Block(op.body.parameters, (*statements, *turning), tuple(given))
        self._add(replace(statement, op=replace(op, gives=tuple(gives), body=body), results=tuple(results)))

    def _while(self, statement: Statement, op: ops.While) -> None:
        """Buffers need a length, so a first run counts the passes. Clean-up leaves it what its test needs."""
        writer = self.writer
        used = filter(is_float, inputs_of([statement]))
        constants = {each: writer.map(Stop(), writer.term(each)).value for each in used}
        first = Copier(writer.names, constants).statement(statement)
        assert isinstance(first.op, ops.While)
        test, body = first.op.condition, first.op.body
        zero = writer.full(0, DType.I64, ())
        tested, counted, total = (writer.fresh(zero.value) for _ in range(3))
        with writer.block() as counting:
            more = counted + 1
        counter = ops.While(
            replace(test, parameters=(*test.parameters, tested.value)),
            Block(
                (*body.parameters, counted.value), (*body.statements, *counting), (*body.results, more.value)
            ),
        )
        self._add(
            Statement(counter, (*first.operands, zero.value), (*first.results, total.value), first.span)
        )
        passes = writer.names.fresh("passes")
        self._add(Statement(ops.Measure(), (total.value,), (), statement.span, (passes,)))
        silent = replace(op.body, statements=tuple(self.setting.library.silent(op.body.statements)))
        self._for(statement, ops.For(writer.names.fresh("pass"), ZERO, Dim.var(passes), silent))
