"""Closures, and functions of any sort where a value of a function type is wanted."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from kina_syntax import ast
from kina_types.checker import (
    calls,
    conversion,
    declarations,
    expressions,
    marks,
    nodes,
    signatures,
    type_forms,
)
from kina_types.checker.codes import Code
from kina_types.checker.frames import Frame
from kina_types.checker.scope import RefusedError, Scope
from kina_types.checker.terms import (
    FAILED,
    Builtin,
    Closure,
    Declared,
    Expected,
    Operand,
    Term,
    Transformed,
    TupleOf,
    TypeName,
)
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.ir import Value
from kina_types.core.substitute import free_variables
from kina_types.core.types import Capability, EffectType, FunctionType, Type


def define(scope: Scope, node: ast.Closure, expected: Expected | None) -> Closure:
    """A closure whose parameters have types is checked here. Any other waits for its uses."""
    signatures.report_duplicates(scope, node.parameters)
    closure = Closure(node, scope.unit, dict(scope.names), None)
    types = None if row_count(scope, closure) else parameter_types(scope, closure)
    if types is None:
        scope.frame.unchecked.setdefault(id(node), (closure, scope.nested()))
        return closure
    inner = scope.nested()
    if expected and isinstance(expected.type, FunctionType):
        listed = expected.type.effects or ()
        inner.expect(each for each in listed if free_variables(*each.arguments).isdisjoint(expected.binds))
    parameters = [
        Value(parameter.name, type_) for parameter, type_ in zip(node.parameters, types, strict=True)
    ]
    bound = {value.name: Operand(value, node.span) for value in parameters}
    term = _enter(inner, closure, "this closure", bound, None)
    if not _is_made_of_values(term):
        return closure
    result = conversion.value(inner, Operand(term, nodes.tail(node.body)))
    if inner.escaping(result.type):
        return closure
    value = scope.emit(
        ops.Lambda(inner.finish([result], parameters)), (), FunctionType(tuple(types), result.type)
    )
    return Closure(node, scope.unit, closure.names, value)


def row_count(scope: Scope, closure: Closure) -> str | None:
    """The `n` of `fn(e, rows: f32[n, D])`, if it names nothing yet. Only `route` gives it a meaning."""
    match closure.node.parameters:
        case [_, ast.Parameter(type=ast.Subscript(items=(ast.Name() | ast.RunTimeDim() as rows, _))), *_]:
            outer = scope.seeing(closure.names.items(), closure.unit)
            return None if rows.name in outer.names or expressions.declared(outer, rows.name) else rows.name
    return None


def _is_made_of_values(term: Term) -> bool:
    """Whether a result loses nothing by passing through a function type."""
    return all(map(_is_made_of_values, term.items)) if isinstance(term, TupleOf) else isinstance(term, Value)


def inline(
    scope: Scope, closure: Closure, name: str, arguments: calls.Arguments, expected: Expected | None
) -> Term:
    """Checks the body for these arguments, in the block of the call."""
    parameters = closure.node.parameters
    name = name if name.isidentifier() else "this closure"
    bound = arguments.bind(scope, name, [parameter.name for parameter in parameters])
    if missing := [each.name for each in parameters if each.name not in bound and each.default is None]:
        scope.frame.unchecked[id(closure.node)] = None
        calls.refuse_missing(scope, name, missing)
    with scope.expanding(closure.node.span):
        return _enter(scope, closure, name, bound, expected)


def _enter(
    scope: Scope, closure: Closure, name: str, bound: Mapping[str, Operand], expected: Expected | None
) -> Term:
    node = closure.node
    scope.frame.unchecked[id(node)] = None
    outer = scope.seeing(closure.names.items(), closure.unit)
    inner = outer.seeing(outer.names.items())
    for parameter in node.parameters:
        if parameter.name in bound:
            operand = bound[parameter.name]
        else:
            assert parameter.default is not None
            operand = expressions.operand(outer, parameter.default)
        term = operand.term
        if parameter.type is not None and term is not FAILED:
            written = type_forms.marked(outer, parameter.type)
            value = conversion.convert(scope, operand, written.type, f"`{parameter.name}` of {name}")
            term = marks.apply(scope.at(parameter.span), value, written.marks)
        inner.define(parameter.name, inner.seen(parameter.name_span, term))
    if node.result is not None:
        declared = type_forms.expectation(outer, node.result, f"the result of {name}")
        return expressions.checked(inner, node.body, declared)[0]
    hint = expected and Expected(expected.type, None, expected.binds)
    return expressions.operand(inner, node.body, hint).term


def check_unused(frame: Frame) -> None:
    """Checks what can be checked of closures that nothing used, such as the names in them."""
    while waiting := [entry for entry in frame.unchecked.values() if entry is not None]:
        for closure, scope in waiting:
            _check_alone(scope, closure)


def _check_alone(scope: Scope, closure: Closure) -> None:
    bound = {parameter.name: Operand(FAILED, parameter.span) for parameter in closure.node.parameters}
    scope.attempt(lambda: _enter(scope, closure, "this closure", bound, None))


def needs_wrapping(term: Term) -> bool:
    """Whether the term can be called, but is not yet a core value."""
    return (
        term.value is None
        if isinstance(term, Closure)
        else isinstance(term, Declared | Builtin | Transformed | TypeName)
    )


def parameter_types(scope: Scope, term: Term) -> list[Type] | None:
    """The parameter types of a closure that has them all written, or of a function with no generics."""
    if isinstance(term, Transformed) and term.name != "vmap":
        return parameter_types(scope, term.functions[0].term)
    if isinstance(term, Value) and isinstance(term.type, FunctionType):
        return list(term.type.parameters)
    if isinstance(term, Closure):
        written = [parameter.type for parameter in term.node.parameters if parameter.type is not None]
        if len(written) == len(term.node.parameters):
            outer = scope.seeing(term.names.items(), term.unit)
            return [type_forms.resolve(outer, node) for node in written]
    if (
        isinstance(term, Declared)
        and isinstance(term.item.node, ast.Function)
        and not term.item.node.generics
    ):
        return [parameter.type for parameter in declarations.signature(scope, term.item).parameters]
    return None


def function_type(scope: Scope, operand: Operand) -> Type | None:
    """The type of a function that meets no function type. None if the operand is no function."""
    term = operand.term
    if isinstance(term, Closure) and term.value is not None:
        return term.value.type
    if not needs_wrapping(term) or type_forms.is_former(term):
        return None
    types = parameter_types(scope, term)
    if types is None:
        help = "write the type that it should have here, as in `fn(f32[N]) -> f32[N]`"
        scope.at(operand.span).refuse(
            Code.UNINFERRED, "the type of this function is not known", operand.label, help
        )
    return wrap(scope.nested(), operand, types, None).type


def wrap(
    scope: Scope,
    operand: Operand,
    types: Sequence[Type],
    result: Type | None,
    rest: calls.Arguments | None = None,
    vet: Callable[[Type], None] | None = None,
    effects: tuple[EffectType, ...] | None = None,
    requires: tuple[Capability, ...] = (),
) -> Value:
    """T-Lambda: a core closure that calls the operand with arguments of these types, and then `rest`.

    `vet` may refuse the type of the result. `effects` is the bound that the closure's type has.
    """
    inner = scope.at(operand.span).nested()
    inner.expect(effects)
    parameters = [Value("", type_) for type_ in types]
    rest = rest or calls.Arguments(())
    arguments = calls.Arguments([*map(operand.holding, parameters), *rest.positional], rest.keywords)
    term = calls.apply(inner, operand, arguments, Expected(result) if result else None)
    if term is FAILED:
        raise RefusedError
    span = operand.span
    if isinstance(operand.term, Closure) and operand.term.node.span == span:
        span = nodes.tail(operand.term.node.body)
    if result is None:
        value = conversion.value(inner, Operand(term, span))
    else:
        value = conversion.convert(inner, Operand(term, span), result, "the result of this function")
    if vet:
        vet(value.type)
    for name in inner.escaping(result or value.type):
        title = f"the result of this function has the size {name}, which is found anew at each call"
        inner.refuse(Code.ESCAPE, title, f"it gives {show(value.type)}", "a function type cannot say that")
    type_ = FunctionType(tuple(types), result or value.type, effects, requires)
    return scope.emit(ops.Lambda(inner.finish([value], parameters)), (), type_)
