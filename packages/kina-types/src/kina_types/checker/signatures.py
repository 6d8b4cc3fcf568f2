"""Reads the signature of a function, a struct or an alias, and proves it well formed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from kina_smt import FALSE, TRUE, Dim, Fact
from kina_syntax import ast
from kina_types.checker import effects, expressions, facts, integers, type_forms
from kina_types.checker.codes import Code
from kina_types.checker.scope import Body, Scope
from kina_types.checker.terms import (
    FAILED,
    Condition,
    Expected,
    Literal,
)
from kina_types.checker.units import Header, Item, Parameter, Signature
from kina_types.core.ir import Generic, Kind
from kina_types.core.kinds import own_argument
from kina_types.core.types import Argument, StructType, Type

_T = TypeVar("_T")
_KINDS = {kind.value: kind for kind in (Kind.DIM, Kind.FLOAT, Kind.TREE, Kind.TYPE)}


def report_duplicates(scope: Scope, named: Iterable[ast.Named]) -> bool:
    seen: set[str] = set()
    repeated = False
    for node in named:
        if node.name in seen:
            scope.at(node.name_span).report("error", Code.DUPLICATE, f"`{node.name}` is declared twice")
            repeated = True
        seen.add(node.name)
    return repeated


def read(scope: Scope, item: Item) -> None:
    """After an error it goes on, to find the others and let a body be checked, but gives no signature."""
    node = item.node
    assert not isinstance(node, ast.Const)
    members: Sequence[ast.Parameter | ast.Field] = ()
    if not isinstance(node, ast.Alias):
        members = node.parameters if isinstance(node, ast.Function) else node.fields
    reader = _SignatureReader(scope)
    reader.failed = report_duplicates(scope, (*node.generics, *members))
    generics = reader.generics(node.generics)
    result: Type | None = None
    types: dict[str, Type | None] = {}
    expected = None
    if isinstance(node, ast.Alias):
        scope.frame.granted = (Code.NEGATIVE, Code.DIVISOR, Code.FACT)
        result = reader.attempt(lambda: type_forms.resolve(scope, node.value))
    else:
        if isinstance(node, ast.Function):
            scope.frame.parameters = tuple(parameter.name for parameter in node.parameters)
        written = node.result if isinstance(node, ast.Function) else None
        types, expected = reader.members_and_facts(members, node.where, written)
        result = expected.type if expected else None
    bound = (
        scope.attempt(lambda: effects.bound(scope, node.effects)) if isinstance(node, ast.Function) else None
    )
    scope.expect(bound)
    if item.effect and expected and expected.binds:
        title = f"the result of an operation cannot have the run-time dimension ?{expected.binds[0]}"
        help = "make it a generic, which the caller gives"
        reader.attempt(lambda: scope.refuse(Code.CLAUSE_ESCAPE, title, help=help))
    defaults = reader.defaults(node.generics, generics)
    if scope.body.bound:
        reader.attempt(
            lambda: scope.refuse(Code.NOT_DIMENSION, "a signature cannot depend on a run-time value")
        )
    scope.body.statements.clear()
    scope.body.doubtful |= reader.failed
    if isinstance(node, ast.Function):
        item.header = Header(scope, types, expected)
    if reader.failed:
        return
    parameters = tuple(
        Parameter(member.name, type_, member.default if isinstance(member, ast.Parameter) else None)
        for member in members
        if (type_ := types[member.name])
    )
    if isinstance(node, ast.Struct):
        fields = tuple((parameter.name, parameter.type) for parameter in parameters)
        result = StructType(item.name, tuple(map(own_argument, generics)), fields)
    if result:
        scope.limit_size(result)
    generics = [
        replace(generic, default=default)
        if isinstance(default := defaults.get(generic.name), Dim)
        else generic
        for generic in generics
    ]
    binds, promises = (expected.binds, expected.promises) if expected else ((), ())
    item.signature = Signature(
        tuple(generics), defaults, tuple(scope.body.facts), parameters, result, binds, promises, bound
    )


class _SignatureReader:
    """Reads the parts of a signature into its scope, noting whether any has an error."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.failed = False

    def attempt(self, step: Callable[[], _T]) -> _T | None:
        result = self._scope.attempt(step)
        self.failed |= result is None
        return result

    def generics(self, written: Sequence[ast.Generic]) -> list[Generic]:
        generics = []
        for node in written:
            kind = self.attempt(partial(self._kind, node))
            generics.append(Generic(node.name, kind or Kind.TYPE))
            self._scope.frame.kinds[node.name] = generics[-1].kind
            own = type_forms.as_term(own_argument(generics[-1]))
            self._scope.names[node.name] = own if kind else FAILED
        return generics

    def _kind(self, node: ast.Generic) -> Kind:
        if node.kind is None:
            return Kind.PACK if node.variadic else Kind.DIM
        if node.variadic or not isinstance(node.kind, ast.Name) or node.kind.name not in _KINDS:
            help = "a generic is `N`, `*A`, `T: Float`, `P: Tree` or `X: Type`"
            self._scope.at(node.kind.span).refuse(
                Code.KIND, "this is not a kind that the generic can have", help=help
            )
        return _KINDS[node.kind.name]

    def defaults(self, written: Sequence[ast.Generic], generics: Sequence[Generic]) -> dict[str, Argument]:
        """The default of a generic sees those before it."""
        found = {}
        self._scope.frame.granted = (Code.NEGATIVE, Code.DIVISOR)
        for position, (node, generic) in enumerate(zip(written, generics, strict=True)):
            earlier = self._scope.seeing(
                (each.name, self._scope.names[each.name]) for each in written[:position]
            )
            if node.default is not None:
                argument = self.attempt(partial(_generic_default, earlier, generic, node.default))
                if argument is not None:
                    found[generic.name] = argument
        self._scope.frame.granted = ()
        return found

    def members_and_facts(
        self, members: Sequence[ast.Parameter | ast.Field], where: Sequence[ast.Expr], result: ast.Expr | None
    ) -> tuple[dict[str, Type | None], Expected | None]:
        """Leaves the scope knowing what the declaration needs. Facts about a `?K` are promises."""
        scope = self._scope
        binds = type_forms.run_time_names(result) if result else {}
        for name in filter(scope.frame.kinds.__contains__, binds):
            self.failed = True
            scope.at(binds[name].span).report("error", Code.DUPLICATE, f"`{name}` is already a generic")
        wide = type_forms.with_run_time(scope, {name: name for name in binds})
        # A divisor may be justified by any fact, so all are read before any is checked.
        unchecked = wide.nested()
        unchecked.body.doubtful = True
        stated = [self.attempt(partial(_fact, unchecked, clause)) or TRUE for clause in where]
        scope.body.doubtful = self.failed
        scope.assume(*(fact for fact in facts.conjuncts(*stated) if fact.variables.isdisjoint(binds)))
        promises = tuple(fact for fact in facts.conjuncts(*stated) if fact not in scope.body.facts)
        written = len(scope.body.facts)
        # What a struct needs of its generics, a parameter of its type takes for granted: its maker proved it.
        scope.frame.granted = (Code.FACT,)
        types = {
            each.name: self.attempt(partial(type_forms.resolve, scope, each.type)) if each.type else None
            for each in members
        }
        scope.frame.granted = ()
        for position, clause in enumerate(where):
            later = (fact for fact in facts.conjuncts(*stated[position + 1 :]) if not facts.divisors(fact))
            checking = Scope(scope.unit, scope.frame, Body(doubtful=self.failed), wide.names, clause.span)
            checking.assume(*scope.body.facts[written:], *stated[:position], *later)
            self.attempt(partial(_fact, checking, clause))
        scope.body.doubtful = self.failed
        type_ = self.attempt(partial(_closed, wide.nested(*promises), result)) if result else None
        subject = f"the result of {scope.frame.name}"
        return types, Expected(type_, subject, tuple(binds), promises) if type_ else None


def _generic_default(scope: Scope, generic: Generic, node: ast.Expr) -> Argument:
    return type_forms.generic_argument(scope, generic, expressions.operand(scope, node), scope.frame.name)


def _closed(scope: Scope, node: ast.Expr) -> Type:
    type_ = type_forms.resolve(scope, node)
    if scope.escaping(type_):
        scope.at(node.span).refuse(Code.NOT_DIMENSION, "a signature cannot depend on a run-time value")
    return type_


def _fact(scope: Scope, node: ast.Expr) -> Fact:
    found = expressions.operand(scope, node)
    if isinstance(found.term, Literal) and isinstance(found.term.value, bool):
        return TRUE if found.term.value else FALSE
    if not isinstance(found.term, Condition) or scope.body.bound:
        help = integers.division_hint(found)
        scope.at(node.span).refuse(Code.NOT_DIMENSION, "a fact must compare dimensions", found.label, help)
    return found.term.fact
