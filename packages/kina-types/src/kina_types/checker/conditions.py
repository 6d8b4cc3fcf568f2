"""Conditions, which may be facts about dimensions, run-time bools or both, and what a branch learns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise, starmap
from typing import TypeAlias

from kina_smt import TRUE, Dim, Fact
from kina_syntax import ast
from kina_types.checker import conversion, elementwise, expressions, facts, integers, shapes
from kina_types.checker.codes import Code
from kina_types.checker.scope import RefusedError, Scope
from kina_types.checker.terms import (
    FAILED,
    Condition,
    Dimension,
    Guard,
    ListOf,
    Literal,
    Operand,
    Term,
    own_type,
    scalar,
    shape_of,
)
from kina_types.core import ops
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.types import DType, Pack, TensorType, Type

Test: TypeAlias = Condition | Guard

_FUNCTIONS: dict[str, ops.Elementwise] = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


def as_test(scope: Scope, operand: Operand, role: str) -> Test:
    term = operand.term
    if isinstance(term, Condition | Guard):
        return term
    type_ = own_type(term)
    if type_ != scalar(DType.BOOL):
        help = (
            "reduce it with `any` or `all`, or choose by element with `select`"
            if type_ and type_.shape
            else None
        )
        scope.at(operand.span).refuse(Code.MISMATCH, f"{role} must be one bool", operand.label, help)
    value = conversion.value(scope, operand)
    fact = integers.comparison(scope, value)
    return Guard(value, TRUE, TRUE) if fact is None else Condition(fact)


def test(scope: Scope, node: ast.Expr, role: str) -> Test | None:
    """The condition, or None if it has an error."""
    return scope.attempt(lambda: as_test(scope, expressions.operand(scope, node), role))


def known(test: Test, truth: bool) -> Fact:
    if isinstance(test, Condition):
        return test.fact if truth else facts.opposite(test.fact)
    return test.when_true if truth else test.when_false


def establish(scope: Scope, fact: Fact) -> None:
    """Makes known a fact that a run-time bool implies. Core sees no such link, so it checks again."""
    if not scope.evident(fact):
        scope.perform(ops.Require(fact, str(fact)))
        scope.assume(fact)


def branch(scope: Scope, test: Test | None, truth: bool, *, repeats: bool = False) -> Scope:
    """The block that runs when the test has this outcome. Unless it repeats, no `var` has changed since."""
    inner = scope.nested()
    if not repeats:
        inner.body.loaded.update(scope.body.loaded)
    if test is None:
        inner.body.doubtful = True
    elif isinstance(test, Condition):
        inner.assume(known(test, truth))
    else:
        establish(inner, known(test, truth))
    return inner


def branch_on(
    scope: Scope,
    test: Test,
    blocks: Sequence[Block],
    results: Sequence[Type] = (),
    binds: Sequence[str] = (),
    promises: Sequence[Fact] = (),
) -> tuple[Value, ...]:
    fact, operands = (test.fact, ()) if isinstance(test, Condition) else (None, (test.value,))
    return scope.perform(ops.If(fact, *blocks), operands, results, binds, promises)


def outside(inner: Scope, fact: Fact) -> Fact:
    """As much of a fact as means something outside the block."""
    return facts.both(
        *(part for part in facts.conjuncts(fact) if part.variables.isdisjoint(inner.body.bound))
    )


# Comparisons, `not`, `and` and `or`.


def compare(scope: Scope, node: ast.Compare) -> Term:
    match node:
        case ast.Compare(
            ("==" | "!=" as op,),
            (ast.Binary("%") as left, ast.Integer(0)) | (ast.Integer(0), ast.Binary("%") as left),
        ):
            return _divisibility(scope, left, op)
    operands = expressions.operands(scope, node.operands)
    first, *rest = (
        Operand(_compared(scope, op, *pair), node.span)
        for op, pair in zip(node.operators, pairwise(operands), strict=True)
    )
    for operand in rest:
        first = _and_then(scope, first, operand)
    return first.term


def _compared(scope: Scope, op: str, left: Operand, right: Operand) -> Term:
    """One comparison. Two shapes of the same rank are equal if all their sizes are."""
    match left.term, right.term:
        case (ListOf(ours), ListOf(theirs)) if op in ("==", "!=") and len(ours) == len(theirs):
            pairs = [(one, other) for one, other in zip(ours, theirs, strict=True) if one != other]
            sizes = [
                (a.dim, b.dim) for a, b in pairs if isinstance(a, Dimension) and isinstance(b, Dimension)
            ]
            if len(sizes) == len(pairs) and all(isinstance(axis, Dimension | Pack) for axis in ours):
                fact = facts.both(*starmap(facts.equal, sizes))
                return Condition(fact if op == "==" else facts.opposite(fact))
    return elementwise.apply(scope, _FUNCTIONS[op], (left, right), f"`{op}`")


def _and_then(scope: Scope, left: Operand, right: Operand) -> Operand:
    return left.holding(connective(scope, "and", left, lambda _: right))


def _divisibility(scope: Scope, node: ast.Binary, op: str) -> Term:
    """Between dimensions, `D % H == 0` includes `H >= 1`, and so does not need it."""
    operands = expressions.operands(scope, (node.left, node.right))
    match [operand.term for operand in operands]:
        case [Dimension(dividend), Dimension(divisor)]:
            fact = facts.equal(dividend % divisor, facts.ZERO)
            if (divisor.constant or 0) < 1:
                fact = facts.both(facts.at_least(divisor, 1), fact)
            return Condition(fact if op == "==" else facts.opposite(fact))
    remainder = Operand(elementwise.apply(scope, "remainder", operands, "`%`"), node.span)
    return _compared(scope, op, remainder, remainder.holding(Dimension(facts.ZERO)))


def negation(scope: Scope, operand: Operand) -> Term:
    if own_type(operand.term) != scalar(DType.BOOL):
        return elementwise.apply(scope, "not", (operand,), "`not`")
    if isinstance(operand.term, Literal):
        return Literal(not operand.term.value)
    test = as_test(scope, operand, "the operand of `not`")
    if isinstance(test, Condition):
        return Condition(facts.opposite(test.fact))
    return Guard(scope.emit(ops.Map("not"), (test.value,), test.value.type), test.when_false, test.when_true)


def connective(
    scope: Scope, op: ops.Elementwise, left: Operand, elaborate: Callable[[Scope], Operand]
) -> Term:
    """`and` or `or`. After one bool, the right runs only if it matters, and knows what the left has shown."""
    role, goes_on = f"`{op}`", op == "and"
    if left.term is FAILED:
        elaborate(branch(scope, None, goes_on))
        raise RefusedError
    if own_type(left.term) != scalar(DType.BOOL):
        return elementwise.apply(scope, op, (left, elaborate(scope)), role)
    first = as_test(scope, left, role)
    inner = branch(scope, first, goes_on)
    right = elaborate(inner)
    second = as_test(inner, right, role) if own_type(right.term) == scalar(DType.BOOL) else None
    if second is not None and all(map(_is_harmless, inner.body.statements)):
        _hoist(scope, inner)
        if isinstance(first, Condition) and isinstance(second, Condition):
            return Condition((facts.both if goes_on else facts.either)(first.fact, second.fact))
        values = [conversion.value(scope, left.holding(each)) for each in (first, second)]
        value = scope.emit(ops.Map(op), values, scalar(DType.BOOL))
    else:
        value = _short_circuit(scope, inner, first, right, goes_on, role)
    if second is None:
        return value
    ran, stopped = known(first, goes_on), known(first, not goes_on)
    same = facts.both(ran, outside(inner, known(second, goes_on)))
    other = facts.either(stopped, outside(inner, known(second, not goes_on)))
    return Guard(value, same, other) if goes_on else Guard(value, other, same)


def _is_harmless(statement: Statement) -> bool:
    """Whether it is cheap, cannot fail and needs no fact, so that it may run when it need not."""
    if isinstance(statement.op, ops.Size):
        return not facts.divisors(statement.op.dim) and statement.results[0].type == scalar(DType.I64)
    is_scalar = all(isinstance(each.type, TensorType) and not each.type.shape for each in statement.results)
    return is_scalar and isinstance(statement.op, ops.Constant | ops.Map | ops.Measure | ops.Load)


def _hoist(scope: Scope, inner: Scope) -> None:
    for statement in inner.body.statements:
        scope.body.statements.append(statement)
        scope.assume(*statement.promises)
    scope.body.bound += inner.body.bound
    scope.body.loaded.update(inner.body.loaded)
    scope.body.measured.update(
        (statement.operands[0], Dim.var(statement.binds[0]))
        for statement in inner.body.statements
        if statement.promises
    )
    inner.body.bound.clear()


def _short_circuit(
    scope: Scope, inner: Scope, first: Test, right: Operand, goes_on: bool, role: str
) -> Value:
    ran = conversion.elements(inner, right, DType.BOOL, f"each operand of {role}")
    for name in inner.escaping(ran.type):
        title = f"the size {name} is found only if the right of {role} runs"
        scope.refuse(Code.ESCAPE, title, right.label, "compute it first, with `let`")
    skipped = branch(scope, first, not goes_on)
    decided = right.holding(conversion.constant(skipped, not goes_on, DType.BOOL))
    blocks = [inner.finish([ran]), skipped.finish([shapes.broadcast(skipped, decided, shape_of(ran))])]
    return branch_on(scope, first, blocks if goes_on else blocks[::-1], [ran.type])[0]
