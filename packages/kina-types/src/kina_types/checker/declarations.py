"""Declarations: their signatures and bodies, each worked out once and when first needed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count

from kina_smt import Dim
from kina_syntax import ast
from kina_types.checker import (
    calls,
    capabilities,
    closures,
    conversion,
    expressions,
    facts,
    marks,
    signatures,
    sparsity,
    type_forms,
)
from kina_types.checker.codes import Code
from kina_types.checker.frames import Body, Frame
from kina_types.checker.scope import RefusedError, Scope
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
    Operand,
    Term,
    Transformed,
    TupleOf,
    TypeName,
    Variable,
    Weak,
    scalar,
)
from kina_types.checker.units import Item, Signature
from kina_types.core.ir import Block, Function, Value
from kina_types.core.substitute import Substitution, free_variables
from kina_types.core.types import DType, Type


def check(item: Item) -> None:
    """Works out all that there is to an item, reporting its errors."""
    if isinstance(item.node, ast.Const):
        _once(item, "body", _const)
        return
    _once(item, "signature", _read)
    if isinstance(item.node, ast.Function):
        _once(item, "body", _function)


def _read(scope: Scope, item: Item) -> None:
    (sparsity.read if isinstance(item.node, ast.Format | ast.Structure) else signatures.read)(scope, item)


def _once(item: Item, stage: str, work: Callable[[Scope, Item], None]) -> None:
    if stage in item.started:
        return
    item.started.add(stage)
    scope = Scope(item.unit, Frame(item.node.name, item.node), Body(), {}, item.node.name_span)
    try:
        scope.attempt(lambda: work(scope, item))
    except RecursionError:
        help = "split it into smaller parts"
        scope.report("error", Code.LIMIT, f"{item.node.name} is nested too deeply to check", help=help)
    item.finished.add(stage)


def signature(scope: Scope, item: Item) -> Signature:
    """The signature, perhaps without its result, for a use at `scope`."""
    _once(item, "signature", _read)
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


def _function(_: Scope, item: Item) -> None:
    """T-Function."""
    node, header = item.node, item.header
    assert isinstance(node, ast.Function)
    if header is None:
        return
    scope = header.scope
    defaults = [
        (parameter.name, _default(scope.nested(), parameter.name, parameter.default, type_.type))
        for parameter in node.parameters
        if parameter.default is not None and (type_ := header.parameters[parameter.name])
    ]
    scope.frame.parameters = ()
    parameters = [Value(name, type_.type) for name, type_ in header.parameters.items() if type_]
    scope.names.update(dict.fromkeys(header.parameters, FAILED))
    if None in header.parameters.values():
        # The parameter that has the error may be the one that names a pattern.
        scope.frame.patterns.clear()
    for parameter in marks.assume(
        scope, parameters, [each.marks for each in header.parameters.values() if each]
    ):
        scope.define(parameter.name, parameter)
    capabilities.require(scope, node.requires)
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
    """Completes the signature. The result's run-time dimensions go with all that is known of them."""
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
            () if isinstance(item.node, ast.Const) else found.effects,
            found.mesh,
        )


def _const(scope: Scope, item: Item) -> None:
    node = item.node
    assert isinstance(node, ast.Const)
    written = type_forms.marked(scope, node.type) if node.type else None
    type_ = written.type if written else None
    expected = Expected(written.type, f"`{node.name}`", marks=written.marks) if written else None
    found = expressions.operand(scope, node.value, expected)
    closures.check_unused(scope.frame)
    is_dimension = isinstance(found.term, Dimension) and type_ == scalar(DType.I64)
    if _is_static(found.term) and (type_ is None or is_dimension):
        item.constant = found.term
        return
    if expected:
        value = conversion.convert(scope, found, expected.type, f"`{node.name}`")
        found = found.holding(marks.apply(scope.at(found.span), value, expected.marks))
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
        case Transformed(_, functions):
            return all(_is_static(function.term) for function in functions)
        case TypeName(type_):
            return not free_variables(type_)
        case _:
            return not isinstance(term, Value | Weak | Choice | Guard | Variable)
