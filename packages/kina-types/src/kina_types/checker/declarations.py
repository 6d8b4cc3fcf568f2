"""Declarations: their signatures and bodies, each worked out once and when first needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, islice
from typing import TypeVar

from kina_smt import FALSE, TRUE, Dim, Fact
from kina_syntax import ast
from kina_types.checker import annotations, calls, closures, conversion, expressions, facts
from kina_types.checker.codes import Code
from kina_types.checker.scope import Body, Frame, RefusedError, Scope
from kina_types.checker.terms import (
    DISCARDED,
    FAILED,
    Choice,
    Closure,
    Condition,
    Dimension,
    Expected,
    Guard,
    ListOf,
    Literal,
    Operand,
    Term,
    TupleOf,
    TypeName,
    Variable,
    Weak,
    scalar,
)
from kina_types.checker.units import Header, Item, Parameter, Signature
from kina_types.core.ir import Block, Function, Generic, Kind, Value
from kina_types.core.substitute import Substitution, components, free_variables
from kina_types.core.types import Argument, DType, StructType, Type

_T = TypeVar("_T")
_KINDS = {kind.value: kind for kind in (Kind.DIM, Kind.FLOAT, Kind.TREE, Kind.TYPE)}
_LARGEST_TYPE = 50_000


def check(item: Item) -> None:
    """Works out all that there is to an item, reporting its errors."""
    if isinstance(item.node, ast.Const):
        _once(item, "body", _const)
        return
    _once(item, "signature", _signature)
    if isinstance(item.node, ast.Function):
        _once(item, "body", _function)


def _once(item: Item, stage: str, work: Callable[[Scope, Item], None]) -> None:
    if stage in item.started:
        return
    item.started.add(stage)
    scope = Scope(item.unit, Frame(item.node.name), Body(), {}, item.node.name_span)
    try:
        scope.attempt(lambda: work(scope, item))
    except RecursionError:
        help = "split it into smaller parts"
        scope.report("error", Code.LIMIT, f"{item.node.name} is nested too deeply to check", help=help)
    item.finished.add(stage)


def signature(scope: Scope, item: Item) -> Signature:
    """The signature, perhaps without its result, for a use at `scope`."""
    _once(item, "signature", _signature)
    if "signature" not in item.finished:
        scope.refuse(Code.CIRCULAR, f"{item.node.name} is defined in terms of itself")
    if item.signature is None:
        raise RefusedError
    return item.signature


def complete_signature(scope: Scope, item: Item) -> Signature:
    """The signature with its result, which may take checking the body."""
    if signature(scope, item).result is None:
        check(item)
        if "body" not in item.finished:
            title = f"{item.node.name} is recursive, so its result type must be written"
            scope.refuse(Code.RECURSIVE_RESULT, title, help="add `-> type` to its signature")
    if item.signature is None or item.signature.result is None:
        raise RefusedError
    return item.signature


def constant(scope: Scope, item: Item) -> Term:
    """A `const`: its term if the checker knows all of it, or else a call of the function that computes it."""
    check(item)
    if "body" not in item.finished:
        scope.refuse(Code.CIRCULAR, f"{item.node.name} is defined in terms of itself")
    if item.signature is None:
        return item.constant or FAILED
    value = calls.invoke(scope, item, item.signature, {}, ())
    return Weak(value) if isinstance(item.constant, Weak) else value


def report_duplicates(scope: Scope, named: Iterable[ast.Named]) -> bool:
    seen: set[str] = set()
    repeated = False
    for node in named:
        if node.name in seen:
            scope.at(node.name_span).report("error", Code.DUPLICATE, f"`{node.name}` is declared twice")
            repeated = True
        seen.add(node.name)
    return repeated


# Signatures.


def _signature(scope: Scope, item: Item) -> None:
    """Goes on after an error, to find the others and so that a body can be checked, but then gives no signature."""
    node = item.node
    assert not isinstance(node, ast.Const)
    members: Sequence[ast.Parameter | ast.Field] = ()
    if not isinstance(node, ast.Alias):
        members = node.parameters if isinstance(node, ast.Function) else node.fields
    reader = _SignatureReader(scope)
    reader.failed = report_duplicates(scope, (*node.generics, *members))
    generics = reader.generics(node.generics)
    result: Type | None = None
    expected = None
    if isinstance(node, ast.Alias):
        scope.frame.granted = (Code.NEGATIVE, Code.DIVISOR, Code.FACT)
        types, result = {}, reader.attempt(lambda: annotations.resolve(scope, node.value))
    else:
        if isinstance(node, ast.Function):
            scope.frame.parameters = tuple(parameter.name for parameter in node.parameters)
        written = node.result if isinstance(node, ast.Function) else None
        types, expected = reader.members_and_facts(members, node.where, written)
        result = expected and expected.type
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
        result = StructType(item.name, tuple(map(annotations.own_argument, generics)), fields)
    if result and next(islice(components(result), _LARGEST_TYPE, None), None) is not None:
        scope.refuse(Code.LIMIT, f"the type {node.name} has more than {_LARGEST_TYPE} parts")
    generics = [
        replace(generic, default=default)
        if isinstance(default := defaults.get(generic.name), Dim)
        else generic
        for generic in generics
    ]
    binds, promises = (expected.binds, expected.promises) if expected else ((), ())
    item.signature = Signature(
        tuple(generics), defaults, tuple(scope.body.facts), parameters, result, binds, promises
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
            own = annotations.as_term(annotations.own_argument(generics[-1]))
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
        """Leaves the scope knowing what the declaration needs. Facts about run-time dimensions are promises."""
        scope = self._scope
        binds = annotations.run_time_names(result) if result else {}
        for name in binds.keys() & scope.frame.kinds.keys():
            self.failed = True
            scope.at(binds[name].span).report("error", Code.DUPLICATE, f"`{name}` is already a generic")
        wide = annotations.with_run_time(scope, {name: name for name in binds})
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
            each.name: each.type and self.attempt(partial(annotations.resolve, scope, each.type))
            for each in members
        }
        scope.frame.granted = ()
        for position, clause in enumerate(where):
            later = (fact for fact in facts.conjuncts(*stated[position + 1 :]) if not facts.divisors(fact))
            checking = Scope(scope.unit, scope.frame, Body(doubtful=self.failed), wide.names, clause.span)
            checking.assume(*scope.body.facts[written:], *stated[:position], *later)
            self.attempt(partial(_fact, checking, clause))
        scope.body.doubtful = self.failed
        type_ = result and self.attempt(lambda: _closed(wide.nested(*promises), result))
        return types, type_ and Expected(type_, f"the result of {scope.frame.name}", tuple(binds), promises)


def _generic_default(scope: Scope, generic: Generic, node: ast.Expr) -> Argument:
    return annotations.generic_argument(scope, generic, expressions.operand(scope, node), scope.frame.name)


def _closed(scope: Scope, node: ast.Expr) -> Type:
    type_ = annotations.resolve(scope, node)
    if scope.escaping(type_):
        scope.at(node.span).refuse(Code.NOT_DIMENSION, "a signature cannot depend on a run-time value")
    return type_


def _fact(scope: Scope, node: ast.Expr) -> Fact:
    found = expressions.operand(scope, node)
    if isinstance(found.term, Literal) and isinstance(found.term.value, bool):
        return TRUE if found.term.value else FALSE
    if not isinstance(found.term, Condition) or scope.body.bound:
        help = (
            "`/` gives a float; `//` divides dimensions" if "/" in node.span.text.replace("//", "") else None
        )
        scope.at(node.span).refuse(Code.NOT_DIMENSION, "a fact must compare dimensions", found.label, help)
    return found.term.fact


# Bodies.


def _function(_: Scope, item: Item) -> None:
    """T-Function."""
    node, header = item.node, item.header
    assert isinstance(node, ast.Function)
    if header is None:
        return
    scope = header.scope
    defaults = [
        (parameter.name, _default(scope.nested(), parameter.name, parameter.default, type_))
        for parameter in node.parameters
        if parameter.default is not None and (type_ := header.parameters[parameter.name])
    ]
    scope.frame.parameters = ()
    parameters = [Value(name, type_) for name, type_ in header.parameters.items() if type_]
    scope.names.update(dict.fromkeys(header.parameters, FAILED))
    for parameter in parameters:
        scope.define(parameter.name, parameter)
    body = node.body
    if body is None:
        return
    found = None
    if header.result is not None:
        found = scope.attempt(partial(expressions.checked, scope, body, header.result))
    elif node.result is not None:
        expressions.elaborate(scope, body, DISCARDED)
    else:
        found = scope.attempt(lambda: _infer_result(scope, item, expressions.operand(scope, body)))
    closures.check_unused(scope.frame)
    if found is not None:
        blocks = tuple((name, block) for name, block in defaults if block)
        _finish(item, scope.finish([found[0]], parameters, found[1]), blocks)


def _default(scope: Scope, name: str, node: ast.Expr, type_: Type) -> Block | None:
    found = scope.attempt(
        lambda: expressions.checked(scope, node, Expected(type_, f"the default of `{name}`"))
    )
    return found and scope.finish([found[0]])


def _infer_result(scope: Scope, item: Item, found: Operand) -> tuple[Value, tuple[Dim, ...]]:
    """Completes the signature. Run-time dimensions of the result are passed on with all that is known of them."""
    value = conversion.value(scope.at(found.span), found)
    known, local = scope.body.facts, frozenset(scope.body.bound)
    tied = facts.connected(known, scope.escaping(value.type), local)
    names: dict[str, str] = {}
    for name in scope.body.bound:
        if name in tied:
            spelling = scope.frame.spellings[name] if scope.frame.spellings[name].isidentifier() else "K"
            taken = {*scope.frame.kinds, *names.values()}
            names[name] = next(
                each for number in count() if (each := f"{spelling}{number or ''}") not in taken
            )
    renaming = Substitution({name: Dim.var(spelling) for name, spelling in names.items()})
    promises = tuple(renaming.fact(fact) for fact in known if not fact.variables.isdisjoint(tied))
    if item.signature is not None:
        result = renaming.type(value.type)
        item.signature = replace(
            item.signature, result=result, binds=tuple(names.values()), promises=promises
        )
    return value, tuple(map(Dim.var, names))


def _finish(item: Item, body: Block, defaults: tuple[tuple[str, Block], ...] = ()) -> None:
    found = item.signature
    if found is not None and found.result is not None:
        item.function = Function(
            item.name,
            found.generics,
            found.facts,
            body,
            (found.result,),
            found.binds,
            found.promises,
            defaults,
            item.node.name_span,
            item.node.doc or "",
        )


def _const(scope: Scope, item: Item) -> None:
    node = item.node
    assert isinstance(node, ast.Const)
    type_ = node.type and annotations.resolve(scope, node.type)
    expected = type_ and Expected(type_, f"`{node.name}`")
    found = expressions.operand(scope, node.value, expected)
    closures.check_unused(scope.frame)
    is_dimension = isinstance(found.term, Dimension) and type_ == scalar(DType.I64)
    if _is_static(found.term) and (type_ is None or is_dimension):
        item.constant = found.term
        return
    if expected:
        found = found.holding(conversion.convert(scope, found, expected.type, f"`{node.name}`"))
    elif isinstance(found.term, Weak):
        item.constant, found = found.term, found.holding(found.term.value)
    item.signature = Signature((), {}, (), (), None)
    result = scope.attempt(lambda: _infer_result(scope, item, found))
    if result is None:
        item.signature = None
    else:
        _finish(item, scope.finish([result[0]], (), result[1]))


def _is_static(term: Term) -> bool:
    """Whether the term means the same in any function."""
    match term:
        case TupleOf(items) | ListOf(items):
            return all(map(_is_static, items))
        case Dimension(subject) | Condition(subject):
            return not subject.variables
        case Closure():
            return term.value is None and all(map(_is_static, term.names.values()))
        case TypeName(type_):
            return not free_variables(type_)
        case _:
            return not isinstance(term, Value | Weak | Choice | Guard | Variable)
