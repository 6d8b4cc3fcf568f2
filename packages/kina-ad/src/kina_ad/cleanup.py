"""Tidies a flat module: no work is done twice, done to no effect, or done for no one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import compress

from kina_ad.erasure import erase
from kina_ad.hoisting import hoisted
from kina_ad.marks import Fence
from kina_ad.printing import among, may_print
from kina_types.core import ops
from kina_types.core.annotations import is_given
from kina_types.core.ir import Block, Function, Statement, Value
from kina_types.core.types import TensorType
from kina_types.core.walk import blocks_of, nested


def clean(functions: Sequence[Function]) -> tuple[Function, ...]:
    # A second call of a function that prints is no repeat of the first.
    printing = {each.name for each in functions[1:] if may_print(each.body.statements, among(functions))}
    bodies = (_Sharing(printing).block(erase(function.body)) for function in functions)
    return tuple(
        replace(function, body=_sweep(body, _live(body)))
        for function, body in zip(functions, bodies, strict=True)
    )


class _Sharing:
    """Replaces each value by an earlier one that is equal to it."""

    def __init__(self, printing: set[str]) -> None:
        self._printing = printing
        self._equal: dict[Value, Value] = {}
        self._computed: dict[Hashable, tuple[Value, ...]] = {}
        # What is behind each fence. Values are compared as if the fence were there, and written without it.
        self._behind: dict[Value, Value] = {}

    def block(self, block: Block) -> Block:
        statements = []
        outer = len(self._computed)
        for statement in block.statements:
            statement = _on(statement, self._resolve(_useful_operands(statement)))
            written = _on(statement, self._unfenced(statement.operands)) if self._behind else statement
            if isinstance(statement.op, Fence):
                self._behind[statement.results[0]] = written.operands[0]
            elif blocks_of(statement.op):
                statements.append(self._control(written))
            elif (earlier := self._earlier(statement)) is statement.results:
                statements.append(written)
            else:
                self._equal.update(zip(statement.results, earlier, strict=True))
        while len(self._computed) > outer:
            self._computed.popitem()
        return replace(
            block, statements=tuple(statements), results=self._unfenced(self._resolve(block.results))
        )

    def _unfenced(self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple([self._behind.get(value, value) for value in values])

    def _resolve(self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple([self._equal.get(value, value) for value in values])

    def _earlier(self, statement: Statement) -> tuple[Value, ...]:
        """Values that the statement's results equal, which are those very results if there are no others."""
        if statement.binds or not statement.results:
            return statement.results
        if isinstance(statement.op, ops.Call) and statement.op.function in self._printing:
            return statement.results
        if _is_identity(statement):
            return statement.operands
        # `repr` tells 0.0 from -0.0, and finds one NaN equal to another.
        op = repr(statement.op) if isinstance(statement.op, ops.Constant) else statement.op
        key = (op, statement.communicates, statement.operands, *(result.type for result in statement.results))
        return self._computed.setdefault(key, statement.results)

    def _control(self, statement: Statement) -> Statement:
        if isinstance(statement.op, ops.For | ops.While):
            # What a loop passes on unchanged need not be carried. Nothing will use it, so the sweep drops it.
            body = statement.op.body
            for place, operand in enumerate(statement.operands):
                if body.results[place] is body.parameters[place]:
                    copies = (block.parameters[place] for block in blocks_of(statement.op))
                    self._equal.update(dict.fromkeys((*copies, statement.results[place]), operand))
        return replace(
            statement, op=_with_blocks(statement.op, list(map(self.block, blocks_of(statement.op))))
        )


def _on(statement: Statement, operands: tuple[Value, ...]) -> Statement:
    return statement if operands == statement.operands else replace(statement, operands=operands)


def _useful_operands(statement: Statement) -> Sequence[Value]:
    """The operands, without the parts of a `Concat` that add nothing to it."""
    if not isinstance(statement.op, ops.Concat):
        return statement.operands
    axis = statement.op.axis
    parts = [
        part
        for part in statement.operands
        if isinstance(part.type, TensorType) and part.type.dims[axis].constant != 0
    ]
    return parts or statement.operands[:1]


def _is_identity(statement: Statement) -> bool:
    match statement.operands, statement.results:
        case [Value(type=TensorType() as operand)], [Value(type=TensorType() as result)]:
            if operand.shape != result.shape or operand.dtype is not result.dtype:
                return False
        case _:
            return False
    match statement.op:
        case ops.Tiled():
            return False
        case ops.Reshape() | ops.Broadcast() | ops.Concat() | ops.Map("cast") | ops.Reduce(axes=()):
            moved = statement.op.axes if isinstance(statement.op, ops.Broadcast) else ()
            return all(axis in (place, None) for place, axis in enumerate(moved))
        case ops.Transpose(permutation):
            return list(permutation) == sorted(permutation)
        case ops.Slice(starts, steps):
            return all(start.constant == 0 for start in starts) and all(step.constant == 1 for step in steps)
        case _:
            return False


def _live(body: Block) -> set[Value | Statement]:
    """The values and statements that a function's results, output, failures and run-time dimensions depend
    on.
    """
    needs: defaultdict[Value | Statement, list[Value | Statement]] = defaultdict(list)
    pending: list[Value | Statement] = list(body.results)
    for statement in nested(body):
        op, blocks = statement.op, blocks_of(statement.op)
        # A call or a `while` may never end, and later proofs may rest on what a statement promises.
        # A format or a structure is still to be checked.
        if (
            isinstance(
                op, ops.Require | ops.Print | ops.AsIndex | ops.Call | ops.While | ops.Stored | ops.Structured
            )
            or is_given(op)
            or statement.binds
            or statement.promises
        ):
            pending.append(statement)
        for block in blocks:
            for inner in block.statements:
                needs[inner].append(statement)
        for result in statement.results:
            needs[result].append(statement)
        if isinstance(op, ops.For | ops.While):
            for place, result in enumerate(statement.results):
                needs[result] += (statement.operands[place], op.body.results[place])
                for block in blocks:
                    needs[block.parameters[place]].append(result)
            if isinstance(op, ops.While):
                needs[statement] += op.condition.results
        elif isinstance(op, ops.Grouped):
            needs[statement].append(statement.operands[0])
            ends = (*statement.operands[1:], *op.body.results)
            for value, source in zip((*op.body.parameters, *statement.results), ends, strict=True):
                needs[value].append(source)
        else:
            needs[statement] += statement.operands
            for place, result in enumerate(statement.results):
                needs[result] += (block.results[place] for block in blocks)
    live: set[Value | Statement] = set()
    while pending:
        if (item := pending.pop()) not in live:
            live.add(item)
            pending += needs[item]
    return live


def _sweep(block: Block, live: set[Value | Statement]) -> Block:
    kept = (statement for statement in block.statements if statement in live)
    narrowed = (_narrow(each, live) if blocks_of(each.op) else each for each in kept)
    return replace(block, statements=tuple([each for statement in narrowed for each in hoisted(statement)]))


def _narrow(statement: Statement, live: set[Value | Statement]) -> Statement:
    """A branch or loop without the results that nothing uses."""
    op = statement.op
    used = [result in live for result in statement.results]

    def keep(values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(compress(values, used))

    if isinstance(op, ops.Grouped):
        read = [parameter in live for parameter in op.body.parameters]
        parameters = tuple(compress(op.body.parameters, read))
        body = replace(_sweep(op.body, live), parameters=parameters, results=keep(op.body.results))
        op = replace(
            op, takes=tuple(compress(op.takes, read)), gives=tuple(compress(op.gives, used)), body=body
        )
        operands = tuple(compress(statement.operands, [True, *read]))
        return replace(statement, op=op, operands=operands, results=keep(statement.results))
    blocks = []
    for block in blocks_of(op):
        is_test = isinstance(op, ops.While) and block is op.condition
        results = block.results if is_test else keep(block.results)
        blocks.append(replace(_sweep(block, live), parameters=keep(block.parameters), results=results))
    operands = statement.operands if isinstance(op, ops.If) else keep(statement.operands)
    return replace(statement, op=_with_blocks(op, blocks), operands=operands, results=keep(statement.results))


def _with_blocks(op: ops.Op, blocks: Sequence[Block]) -> ops.Op:
    match op:
        case ops.If(fact, _, _):
            return ops.If(fact, *blocks)
        case ops.For() | ops.Grouped():
            return replace(op, body=blocks[0])
        case _:
            return ops.While(*blocks)
