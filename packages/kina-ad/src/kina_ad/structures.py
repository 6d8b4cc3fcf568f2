"""Operations on tuples, structs and lists, which leave behind only operations on their tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kina_ad.branches import branch
from kina_ad.machine import Computation
from kina_ad.regions import Context, Unreachable
from kina_ad.residual import Perform, emit, spread, zeros
from kina_ad.unrolling import Unroller
from kina_ad.values import Outcome, Signature, Static, combine, leaves, parts, tensor
from kina_smt import Compare, Dim
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.ir import Statement, Value
from kina_types.core.substitute import Substitution
from kina_types.core.types import TensorType, Type


def part(
    context: Context,
    unroller: Unroller,
    statement: Statement,
    operands: Sequence[Static],
    substitution: Substitution,
    span: Span | None,
) -> Computation[Outcome]:
    """Reads or replaces one part of the first operand."""
    op, whole = statement.op, operands[0]
    assert isinstance(op, ops.Part | ops.WithPart)
    assert isinstance(whole, tuple)

    def result(place: int) -> Static:
        return (
            whole[place] if isinstance(op, ops.Part) else (*whole[:place], operands[1], *whole[place + 1 :])
        )

    position = substitution.dim(op.position)
    if position.constant is not None and 0 <= position.constant < len(whole):
        return Outcome([result(position.constant)])
    if position.constant is not None or not whole:
        raise Unreachable
    type_ = substitution.type(statement.results[0].type)
    if context.declarations.any_stored(whole):
        # Sparse tensors differ in the sizes of their arrays, so no one pass of a loop serves them all.
        unroller.prefer_literal_position()
    if isinstance(op, ops.Part) and all(isinstance(leaf, Value) for leaf in leaves(whole)):
        return Outcome([(yield from _pick(position, whole, type_, span))])
    unroller.prefer_literal_position()
    return (yield from _at_position(context, position, len(whole), result, type_, span))


def _pick(position: Dim, items: Sequence[Static], type_: Type, span: Span | None) -> Computation[Static]:
    """The item at a position that is known at run time, from a list that holds no function."""
    statements = []

    def leaf(leaf_type: Type, *choices: Static) -> Static:
        if len(set(choices)) == 1:
            return choices[0]
        result = Value("", leaf_type)
        statements.append(Statement(ops.Pick(position), tuple(map(tensor, choices)), (result,), span))
        return result

    item = combine(type_, items, leaf)
    for statement in statements:
        yield Perform(statement)
    return item


def _at_position(
    context: Context,
    position: Dim,
    length: int,
    result: Callable[[int], Static],
    type_: Type,
    span: Span | None,
) -> Computation[Outcome]:
    """`result(position)`, for a position that is not a literal within the list. It is found by bisection."""

    def among(low: int, high: int) -> Computation[Outcome]:
        if low + 1 == high:
            return Outcome([result(low)])
        middle = (low + high) // 2
        below = Compare("<", position, Dim.of(middle))

        def side(taken: bool) -> Computation[Outcome]:
            return among(low, middle) if taken else among(middle, high)

        return (yield from branch(context, below, side, Signature((type_,)), span))

    return (yield from among(0, length))


def leafwise(
    function: ops.Elementwise | None, operands: Sequence[Static], type_: Type, span: Span | None
) -> Computation[Static]:
    """The function on each leaf of trees of a type. An operand that is one scalar goes to every leaf."""
    inner = parts(type_, next((len(operand) for operand in operands if isinstance(operand, tuple)), None))
    if inner is not None:
        results = []
        for place, (_, part_type) in enumerate(inner):
            each = [operand[place] if isinstance(operand, tuple) else operand for operand in operands]
            results.append((yield from leafwise(function, each, part_type, span)))
        return tuple(results)
    assert isinstance(type_, TensorType)
    if function is None:
        return (yield from zeros(type_, span))
    values = []
    for value in map(tensor, operands):
        assert isinstance(value.type, TensorType)
        if not value.type.shape:
            scalar = yield from emit(ops.Map("cast"), [value], TensorType(type_.element, ()), span)
            value = yield from spread(scalar, type_, span)
        values.append(value)
    return (yield from emit(ops.Map(function), values, type_, span))
