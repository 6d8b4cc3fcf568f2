"""Computing a value of the forward pass again, where that is cheaper than keeping it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from kina_ad.derivatives.terms import ONE, Writer, tensor_type
from kina_ad.marks import Fence
from kina_types.core import ops
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.walk import blocks_of, free_values, used_values

# The functions that cost less than reading their result from memory, and how many may be chained.
# fmt: off
_CHEAP = frozenset([
    "add", "subtract", "multiply", "negate", "abs", "maximum", "minimum", "select", "cast",
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal",
])
# fmt: on
_LONGEST_CHAIN = 3


def with_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    match op := statement.op:
        case ops.If(fact, then, otherwise):
            return replace(statement, op=ops.If(fact, change(then), change(otherwise)))
        case ops.For() | ops.Grouped():
            return replace(statement, op=replace(op, body=change(op.body)))
        case ops.While(condition, body):
            return replace(statement, op=ops.While(change(condition), change(body)))
        case _:
            return statement


def rewired(statement: Statement, values: Mapping[Value, Value]) -> Statement:
    """The statement, using other values and defining the same."""

    def use(used: Iterable[Value]) -> tuple[Value, ...]:
        return tuple([values.get(each, each) for each in used])

    def block(inner: Block) -> Block:
        statements = tuple([rewired(each, values) for each in inner.statements])
        return replace(inner, statements=statements, results=use(inner.results))

    return with_blocks(replace(statement, operands=use(statement.operands)), block)


def inputs_of(statements: Sequence[Statement], results: Sequence[Value] = ()) -> tuple[Value, ...]:
    return free_values(Block((), tuple(statements), tuple(results)))


def gives_facts(statement: Statement) -> bool:
    """Whether later types and proofs may rest on a statement."""
    op = statement.op
    return bool(statement.binds or statement.promises) or (
        isinstance(op, ops.Require) and op.fact is not None
    )


def needed_for(
    statements: Sequence[Statement], wanted: set[Value], again: Callable[[Statement], bool]
) -> list[Statement]:
    """Those statements that the wanted values depend on and that `again` accepts. Adds to `wanted`."""
    found = []
    for statement in reversed(statements):
        if not wanted.isdisjoint(statement.results) and again(statement):
            found.append(statement)
            wanted.update(used_values(statement))
    return found[::-1]


def fence(writer: Writer, value: Value) -> Value:
    return writer.emit(
        Fence(), [writer.term(value)], tensor_type(value).element, tensor_type(value).dims
    ).value


def _axes(value: Value) -> int:
    return sum(extent != ONE for extent in tensor_type(value).dims)


def with_cheap_values_inlined(
    writer: Writer, backward: Sequence[Statement], results: Sequence[Value], forward: Mapping[Value, object]
) -> list[Statement]:
    """Backward statements that repeat cheap arithmetic on what they read anyway, instead of reading it too.

    A value that both passes read is stored, while one copy for each reader is fused into it. `forward` holds
    the values that the forward statements define, in order.
    """
    read = set(inputs_of(backward, results))
    stored = {each for statement in backward if not _fuses(statement) for each in used_values(statement)}

    def repeatable(value: Value, budget: int) -> bool:
        statement = writer.definitions.get(value)
        if not budget or value in stored or value not in forward or statement is None:
            return False
        cheap = isinstance(statement.op, ops.Map) and statement.op.function in _CHEAP
        return cheap and all(at_hand(each) or repeatable(each, budget - 1) for each in statement.operands)

    def at_hand(value: Value) -> bool:
        if value in stored or value not in forward:
            return True
        if value in read:
            return value not in inlined
        source = writer.term(value).unbroadcast()
        return source is not None and _axes(source[0].value) < _axes(value)

    # In the order of the forward pass, so that whether an operand stays is settled before it is asked.
    inlined: set[Value] = set()
    for value in forward:
        if value in read and _axes(value) and repeatable(value, _LONGEST_CHAIN):
            inlined.add(value)

    def copy(value: Value) -> Value:
        statement = writer.definitions[value]
        operands = tuple(
            [fence(writer, each) if at_hand(each) else copy(each) for each in statement.operands]
        )
        result = Value(value.name, value.type)
        writer.add(replace(statement, operands=operands, results=(result,)))
        return result

    with writer.block() as statements:
        for statement in backward:
            copies = {each: copy(each) for each in dict.fromkeys(statement.operands) if each in inlined}
            statements.append(rewired(statement, copies) if copies else statement)
    return statements


def _fuses(statement: Statement) -> bool:
    return isinstance(statement.op, ops.Map | ops.Reduce) and not isinstance(statement.op, Fence)


def defined_by(statements: Iterable[Statement]) -> dict[Value, None]:
    return {result: None for statement in statements for result in statement.results}


def is_control(statement: Statement) -> bool:
    return bool(blocks_of(statement.op))
