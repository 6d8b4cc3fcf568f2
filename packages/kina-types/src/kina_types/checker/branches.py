"""`if`: its branches, and the one type and the run-time dimensions that it has after them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar, cast

from kina_smt import FALSE, TRUE, Compare, Dim, Fact, Or
from kina_syntax import ast
from kina_types.checker import (
    conditions,
    conversion,
    expressions,
    facts,
    nodes,
)
from kina_types.checker.codes import Code
from kina_types.checker.inference import fulfil
from kina_types.checker.scope import RefusedError, Scope
from kina_types.checker.terms import (
    DISCARDED,
    FAILED,
    UNIT,
    Choice,
    Dimension,
    Expected,
    Operand,
    Term,
    Weak,
    is_flexible,
    is_fractional,
    scalar,
)
from kina_types.core.ir import Block, Value
from kina_types.core.substitute import Substitution
from kina_types.core.types import Argument, DType, Index, ListType, StructType, TensorType, TupleType

_MOST_CASES = 16
_Sort = TypeVar("_Sort", bound=Argument)


def conditional(scope: Scope, node: ast.If, expected: Expected | None) -> Term:
    """T-If."""
    condition = conditions.test(scope, node.condition, "the condition of `if`")
    scopes = [conditions.branch(scope, condition, truth) for truth in (True, False)]
    if node.otherwise is None:
        expected = DISCARDED
    bodies = [body for body in (node.then, node.otherwise) if body is not None]
    operands = [
        Operand(expressions.elaborate(inner, body, expected), nodes.tail(body))
        for inner, body in zip(scopes, bodies, strict=False)
    ]
    if condition is not None and expected is DISCARDED:
        conditions.branch_on(scope, condition, [inner.finish() for inner in scopes])
        return UNIT
    if expected is not None and expected.subject is not None:
        return _checked_branches(scope, condition, scopes, operands, expected)
    if condition is None or any(operand.term is FAILED for operand in operands):
        raise RefusedError
    if all(is_flexible(each.term) and not isinstance(each.term, Choice) for each in operands):
        return _numbers(scope, condition, scopes, operands)
    return _checked_branches(
        scope, condition, scopes, operands, _Join(scope, scopes).expected(operands, expected)
    )


def _numbers(
    scope: Scope, condition: conditions.Test, scopes: Sequence[Scope], operands: Sequence[Operand]
) -> Term:
    """A choice between dimensions is a dimension, and one between literals is as flexible as they are."""
    dims = [
        term.dim
        for inner, operand in zip(scopes, operands, strict=True)
        if isinstance(term := operand.term, Dimension) and inner.evident(facts.at_least(term.dim, 0))
    ]
    if len(dims) == len(operands):
        name = scope.fresh("n")
        blocks = [inner.finish(witnesses=[dim]) for inner, dim in zip(scopes, dims, strict=True)]
        conditions.branch_on(scope, condition, blocks, (), [name], _described(scope, scopes, [name], blocks))
        return Dimension(Dim.var(name))
    element = DType.F64 if any(is_fractional(operand.term) for operand in operands) else DType.I64
    return Weak(
        _checked_branches(scope, condition, scopes, operands, Expected(scalar(element), "this branch"))
    )


def _checked_branches(
    scope: Scope,
    condition: conditions.Test | None,
    scopes: Sequence[Scope],
    operands: Sequence[Operand],
    expected: Expected,
) -> Value:
    blocks = [block for pair in zip(scopes, operands, strict=False) if (block := _fulfilled(*pair, expected))]
    if condition is None or len(blocks) < len(scopes):
        raise RefusedError
    binds = [scope.fresh(scope.frame.spellings.get(name, name)) for name in expected.binds]
    renaming = Substitution(dict(zip(expected.binds, map(Dim.var, binds), strict=True)))
    promises = [renaming.fact(promise) for promise in expected.promises] or _described(
        scope, scopes, binds, blocks
    )
    return conditions.branch_on(scope, condition, blocks, [renaming.type(expected.type)], binds, promises)[0]


def _fulfilled(inner: Scope, operand: Operand, expected: Expected) -> Block | None:
    found = None if operand.term is FAILED else inner.attempt(lambda: fulfil(inner, operand, expected))
    return found and inner.finish([found[0]], witnesses=found[1])


def _described(
    scope: Scope, scopes: Sequence[Scope], binds: Sequence[str], blocks: Sequence[Block]
) -> list[Fact]:
    """What is known after an `if` of the dimensions that it binds: what one branch knew, or the other."""
    cases = []
    for inner, block in zip(scopes, blocks, strict=True):
        pairs = list(zip(map(Dim.var, binds), block.witnesses, strict=True))
        renaming = {
            local: name
            for name, witness in pairs
            if (local := witness.variable) in inner.body.bound and local
        }
        learnt = [fact for fact in inner.body.facts if fact not in scope.body.facts]
        learnt += [
            facts.equal(name, witness)
            for name, witness in pairs
            if renaming.get(witness.variable or "") != name
        ]
        cases.append(conditions.outside(inner, facts.both(*learnt).substitute(renaming)))
    promise = facts.either(*cases)
    if isinstance(promise, Or) and len(promise.parts) > _MOST_CASES:
        promise = facts.both(*(_ceiling(scope, promise.parts, Dim.var(name)) for name in binds))
    return [promise] if binds and promise not in (TRUE, FALSE) else []


def _ceiling(scope: Scope, cases: Sequence[Fact], dim: Dim) -> Fact:
    """A bound that every case shows, among those that the cases mention. It keeps a long `else if` cheap."""
    sides = dict.fromkeys(
        side
        for part in facts.conjuncts(*cases)
        if isinstance(part, Compare) and dim in (part.left, part.right)
        for side in (part.left, part.right)
    )
    solver, known = scope.unit.run.solver, scope.body.facts
    goals = (facts.at_most(dim, side) for side in sides if side != dim)
    return next((goal for goal in goals if all(solver.evident([*known, case], goal) for case in cases)), TRUE)


class _Join:
    """The type of an `if` that has none asked of it. A size found inside a branch becomes one of the `if`."""

    def __init__(self, scope: Scope, scopes: Sequence[Scope]) -> None:
        self._scope = scope
        self._then, self._otherwise = scopes
        self._binds: dict[tuple[Dim, Dim], str] = {}

    def expected(self, operands: Sequence[Operand], hint: Expected | None) -> Expected:
        subject = "each branch of this `if`"
        if hint and not hint.binds and not all(conversion.is_data(operand.term) for operand in operands):
            return replace(hint, subject=subject)
        first = conversion.common_type(self._scope, operands)
        second = conversion.common_type(self._scope, operands[::-1])
        joined = self._same(first, second)
        for inner in (self._then, self._otherwise):
            for name in inner.escaping(joined):
                title = (
                    f"the branches differ, and the type of one has the size {name}, which is found inside it"
                )
                self._scope.refuse(Code.ESCAPE, title, " and ".join(operand.label for operand in operands))
        return Expected(joined, subject, tuple(self._binds.values()))

    def _same(self, first: _Sort, second: _Sort) -> _Sort:
        return cast("_Sort", self._argument(first, second))

    def _argument(self, first: Argument, second: Argument) -> Argument:
        """Where the two differ in structure it gives the first, which the second branch then fails to be."""
        match first, second:
            case (Dim(), Dim()):
                return self._dim(first, second)
            case (Index(one), Index(other)):
                return Index(self._dim(one, other))
            case (Index(), DType.I64):
                return second
            case (tuple(), tuple()) if len(first) == len(second):
                pairs = zip(first, second, strict=True)
                return tuple(
                    self._dim(a, b) if isinstance(a, Dim) and isinstance(b, Dim) else a for a, b in pairs
                )
            case (TensorType(), TensorType()):
                return TensorType(
                    self._same(first.element, second.element), self._same(first.shape, second.shape)
                )
            case (TupleType(), TupleType()) if len(first.items) == len(second.items):
                return TupleType(tuple(map(self._same, first.items, second.items)))
            case (ListType(), ListType()):
                return ListType(self._same(first.item, second.item), self._dim(first.length, second.length))
            case (StructType(), StructType()) if first.name == second.name:
                contents = zip(first.fields, second.fields, strict=True)
                fields = tuple((name, self._same(one, other)) for (name, one), (_, other) in contents)
                return StructType(
                    first.name, tuple(map(self._same, first.arguments, second.arguments)), fields
                )
            case _:
                return first

    def _dim(self, first: Dim, second: Dim) -> Dim:
        inner = self._then.body.bound + self._otherwise.body.bound
        if (first.variables | second.variables).isdisjoint(inner):
            goal = facts.equal(first, second)
            return second if not self._otherwise.holds(goal) and self._then.holds(goal) else first
        if (first, second) not in self._binds:
            self._binds[first, second] = self._scope.fresh("K")
        return Dim.var(self._binds[first, second])
