"""Reads the signature of a function, a struct or an alias, and proves it well formed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from kina_smt import FALSE, TRUE, Dim, Fact
from kina_syntax import ast
from kina_types.checker import effects, expressions, facts, integers, kernels, marks, meshes, type_forms
from kina_types.checker.codes import Code
from kina_types.checker.frames import Body
from kina_types.checker.scope import Scope
from kina_types.checker.terms import (
    FAILED,
    Condition,
    Expected,
    Literal,
    Mark,
    PatternName,
    TypeName,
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
    assert isinstance(node, ast.Function | ast.Struct | ast.Alias)
    members: Sequence[ast.Parameter | ast.Field] = ()
    if not isinstance(node, ast.Alias):
        members = node.parameters if isinstance(node, ast.Function) else node.fields
    reader = _SignatureReader(scope)
    reader.failed = report_duplicates(scope, (*node.generics, *members))
    generics = reader.generics(node.generics)
    if isinstance(node, ast.Function) and node.is_kernel:
        scope.frame.is_kernel = True
        kernels.assume_tile_sizes(scope, node)
    result: Type | None = None
    types: dict[str, TypeName | None] = {}
    expected = None
    own: tuple[Mark, ...] = ()
    if isinstance(node, ast.Alias):
        scope.frame.granted = (Code.NEGATIVE, Code.DIVISOR, Code.FACT, Code.UNEVEN)
        if aliased := reader.attempt(lambda: type_forms.written(scope, node.value)):
            result, own = aliased.type, aliased.marks
    else:
        if isinstance(node, ast.Function):
            scope.frame.parameters = tuple(parameter.name for parameter in node.parameters)
        written = node.result if isinstance(node, ast.Function) else None
        types, expected = reader.members_and_facts(members, node.where, written)
        result = expected.type if expected else None
        if node.where and not reader.failed:
            _warn_of_contradiction(scope.at(node.where[0].span), node.name)
    bound = (
        scope.attempt(lambda: effects.bound(scope, node.effects)) if isinstance(node, ast.Function) else None
    )
    scope.expect(bound)
    if item.effect and expected and expected.binds:
        title = f"the result of an operation cannot have the run-time dimension ?{expected.binds[0]}"
        help = "make it a generic, which the caller gives"
        reader.attempt(lambda: scope.refuse(Code.CLAUSE_ESCAPE, title, help=help))
    if item.effect:
        reader.attempt(lambda: _plain_operation(scope, [*types.values(), expected]))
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
        Parameter(member.name, type_.type, member.default if isinstance(member, ast.Parameter) else None)
        for member in members
        if (type_ := types[member.name])
    )
    if isinstance(node, ast.Struct):
        fields = tuple((parameter.name, parameter.type) for parameter in parameters)
        result = StructType(item.name, tuple(map(own_argument, generics)), fields)
        own = marks.of_parts(marks.written_in(scope, each) for each in types.values() if each)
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
        tuple(generics),
        defaults,
        tuple(scope.body.facts),
        parameters,
        result,
        binds,
        promises,
        bound,
        scope.frame.mesh,
        tuple(scope.frame.patterns),
        own,
    )
    if own and isinstance(node, ast.Struct):
        scope.unit.run.marked[item.name] = item.signature


def _warn_of_contradiction(scope: Scope, name: str) -> None:
    """Anything follows from facts that cannot hold, so every size in the declaration would pass."""
    if clashing := scope.unit.run.solver.contradiction(scope.body.facts):
        title = f"no sizes meet the facts of {name}, so it can never be used"
        stated = " and ".join(f"`{facts.tidy(fact)}`" for fact in clashing)
        scope.report("warning", Code.CONTRADICTION, title, notes=(f"{stated} cannot hold",))


def _plain_operation(scope: Scope, types: Iterable[TypeName | Expected | None]) -> bool:
    place = "the signature of an operation"
    if scope.frame.mesh or scope.frame.patterns:
        scope.refuse(Code.KIND, f"a mesh or a pattern cannot stand in {place}")
    for each in filter(None, types):
        marks.refuse_any(scope, marks.written_in(scope, each), place)
    return True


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
        generics: list[Generic] = []
        for node in written:
            if meshes.is_kind(node.kind):
                self._scope.names[node.name] = FAILED
                generics += self.attempt(partial(meshes.declare, self._scope, node)) or ()
                continue
            if isinstance(node.kind, ast.Name) and node.kind.name == "Pattern" and node.default is None:
                self._scope.names[node.name] = PatternName(node.name)
                self._scope.frame.patterns[node.name] = None
                continue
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
            help = "a generic is `N`, `*A`, `T: Float`, `P: Tree`, `X: Type`, `M: Mesh(data)` or `Z: Pattern`"
            self._scope.at(node.kind.span).refuse(
                Code.KIND, "this is not a kind that the generic can have", help=help
            )
        return _KINDS[node.kind.name]

    def defaults(self, written: Sequence[ast.Generic], generics: Sequence[Generic]) -> dict[str, Argument]:
        """The default of a generic sees those before it."""
        found = {}
        self._scope.frame.granted = (Code.NEGATIVE, Code.DIVISOR)
        named = {generic.name: generic for generic in generics}
        for position, node in enumerate(written):
            earlier = self._scope.seeing(
                (each.name, self._scope.names[each.name]) for each in written[:position]
            )
            if node.default is not None and (generic := named.get(node.name)):
                argument = self.attempt(partial(_generic_default, earlier, generic, node.default))
                if argument is not None:
                    found[generic.name] = argument
        self._scope.frame.granted = ()
        return found

    def members_and_facts(
        self, members: Sequence[ast.Parameter | ast.Field], where: Sequence[ast.Expr], result: ast.Expr | None
    ) -> tuple[dict[str, TypeName | None], Expected | None]:
        """Leaves the scope knowing what the declaration needs. Facts about a `?K` are promises."""
        scope = self._scope
        of_mesh = list(scope.body.facts)
        binds = type_forms.run_time_names(result) if result else {}
        for name in filter(scope.frame.kinds.__contains__, binds):
            self.failed = True
            scope.at(binds[name].span).report("error", Code.DUPLICATE, f"`{name}` is already a generic")
        wide = type_forms.with_run_time(scope, {name: name for name in binds})
        # A divisor may be justified by any fact, so all are read before any is checked.
        unchecked = wide.nested()
        unchecked.body.doubtful = True
        stated = [self.attempt(partial(read_fact, unchecked, clause)) or TRUE for clause in where]
        scope.body.doubtful = self.failed
        scope.assume(*(fact for fact in facts.conjuncts(*stated) if fact.variables.isdisjoint(binds)))
        promises = tuple(fact for fact in facts.conjuncts(*stated) if fact not in scope.body.facts)
        written = len(scope.body.facts)
        # What a struct needs of its generics, a parameter of its type takes for granted: its maker proved it.
        scope.frame.granted = (Code.FACT,)
        types = {
            each.name: self.attempt(partial(type_forms.marked, scope, each.type)) if each.type else None
            for each in members
        }
        scope.frame.granted = ()
        for position, clause in enumerate(where):
            later = (fact for fact in facts.conjuncts(*stated[position + 1 :]) if not facts.divisors(fact))
            checking = Scope(scope.unit, scope.frame, Body(doubtful=self.failed), wide.names, clause.span)
            checking.assume(*of_mesh, *scope.body.facts[written:], *stated[:position], *later)
            self.attempt(partial(read_fact, checking, clause))
        scope.body.doubtful = self.failed
        type_ = self.attempt(partial(_closed, wide.nested(*promises), result)) if result else None
        subject = f"the result of {scope.frame.name}"
        return types, Expected(type_.type, subject, tuple(binds), promises, type_.marks) if type_ else None


def _generic_default(scope: Scope, generic: Generic, node: ast.Expr) -> Argument:
    return type_forms.generic_argument(scope, generic, expressions.operand(scope, node), scope.frame.name)


def _closed(scope: Scope, node: ast.Expr) -> TypeName:
    type_ = type_forms.marked(scope, node)
    if scope.escaping(type_.type):
        scope.at(node.span).refuse(Code.NOT_DIMENSION, "a signature cannot depend on a run-time value")
    return type_


def read_fact(scope: Scope, node: ast.Expr) -> Fact:
    found = expressions.operand(scope, node)
    if isinstance(found.term, Literal) and isinstance(found.term.value, bool):
        return TRUE if found.term.value else FALSE
    if not isinstance(found.term, Condition) or scope.body.bound:
        help = integers.division_hint(found)
        scope.at(node.span).refuse(Code.NOT_DIMENSION, "a fact must compare dimensions", found.label, help)
    return found.term.fact
