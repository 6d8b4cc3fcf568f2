"""The functions that transform functions: derivatives, `vmap`, `checkpoint` and custom rules.

`grad(f)` is only a term. It is checked where it is called, for those arguments, so `f` may be generic.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NoReturn

from kina_smt import Dim
from kina_syntax import ast
from kina_types.checker import calls, closures, conversion, declarations, type_forms
from kina_types.checker.codes import Code
from kina_types.checker.scope import Scope
from kina_types.checker.terms import (
    Builtin,
    Closure,
    Declared,
    Expected,
    ListOf,
    Operand,
    Term,
    Transformed,
    TupleOf,
    element_of,
    is_flexible,
    is_float,
)
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.ir import Value
from kina_types.core.kinds import is_batchable
from kina_types.core.substitute import free_variables
from kina_types.core.types import (
    FunctionType,
    StructType,
    TensorType,
    TupleType,
    Type,
    TypeVariable,
    batched,
    unbatched,
)


def builtins() -> tuple[Builtin, ...]:
    def deferred(name: str, parameters: tuple[str, ...], rule: Callable[..., Term]) -> Builtin:
        return Builtin(name, parameters, partial(_defer, name, rule))

    return (
        deferred("grad", ("f",), _grad),
        deferred("value_and_grad", ("f",), _value_and_grad),
        deferred("vmap", ("f",), _vmap),
        deferred("checkpoint", ("f",), _checkpoint),
        deferred("custom_vjp", ("f", "rule"), partial(_custom, ops.CustomVjp())),
        deferred("custom_jvp", ("f", "rule"), partial(_custom, ops.CustomJvp())),
        Builtin("vjp", ("f", "x"), _vjp),
        Builtin("jvp", ("f", "x", "dx"), _jvp),
        Builtin("stop_gradient", ("x",), _stop_gradient),
    )


def _defer(name: str, rule: Callable[..., Term], scope: Scope, *functions: Operand) -> Transformed:
    for function in functions:
        _need_function(scope, name, function)
    return Transformed(name, functions, rule)


def _need_function(scope: Scope, name: str, function: Operand) -> None:
    if not calls.is_callable(function.term):
        help = "pass the function itself, not the result of calling it"
        scope.at(function.span).refuse(Code.NOT_FUNCTION, f"{name} needs a function", function.label, help)


def _refuse(scope: Scope, code: Code, title: str, label: str, help: str | None = None) -> NoReturn:
    """Refuses, with the calls of closures that led here."""
    notes = [f"reached from `{use.text.partition('(')[0]}` at {use.place}" for use in scope.frame.uses[::-1]]
    scope.refuse(code, title, label, help, notes)


def _result_type(function: Value) -> Type:
    assert isinstance(function.type, FunctionType)
    return function.type.result


# Derivatives.


def _first_parameter(scope: Scope, function: Term) -> Type | None:
    """The type that a function declares for its first parameter, if it is the same at every call."""
    match function:
        case Transformed(name, (inner, *_)) if name != "vmap":
            return _first_parameter(scope, inner.term)
        case Value(_, FunctionType((first, *_))):
            return first
        case Closure(ast.Closure((ast.Parameter(type=ast.Node() as written), *_)), unit, names):
            return type_forms.resolve(scope.seeing(names.items(), unit), written)
        case Declared(item) if isinstance(item.node, ast.Function) and item.node.parameters:
            first = declarations.signature(scope, item).parameters[0].type
            return None if free_variables(first) else first
        case _:
            return None


def _point(scope: Scope, name: str, function: Operand, x: Operand, like: Operand | None = None) -> Value:
    """Where a derivative is taken. Literals take the type that the function, or else `like`, gives them."""
    if isinstance(x.term, Value):
        point = x.term
    else:
        type_ = _first_parameter(scope, function.term)
        type_ = type_ or conversion.common_type(scope, [x, like] if like else [x])
        point = conversion.convert(scope, x, type_, f"the first argument of {function.text}")
    if not conversion.is_tree(scope, point.type):
        help = "pass integers and bools as further arguments, or cast them with `f32(x)`"
        if is_flexible(x.term):
            help = "write a float, as in `1.0`"
        elif isinstance(point.type, TypeVariable):
            help = f"declare it as `{point.type.name}: Tree`"
        title = f"{name} differentiates by a float tensor or a nest of them, not by {show(point.type)}"
        _refuse(scope.at(x.span), Code.NOT_DIFFERENTIABLE, title, x.label, help)
    return point


def _first_and_rest(
    scope: Scope, name: str, function: Operand, arguments: calls.Arguments
) -> tuple[Value, calls.Arguments]:
    if not arguments.positional:
        title = f"{name} needs the argument to differentiate by, first and without its name"
        scope.refuse(Code.ARGUMENTS, title)
    first, *rest = arguments.positional
    return _point(scope, name, function, first), replace(arguments, positional=rest)


def _differentiable(
    scope: Scope, name: str, function: Operand, x: Value, rest: calls.Arguments | None = None
) -> Value:
    """The function as a closure from trees like `x` to trees."""
    closure = closures.wrap(scope, function, [x.type], None, rest)
    if not conversion.is_tree(scope, _result_type(closure)):
        title = f"{name} needs a function that gives a float tensor or a nest of them"
        label = f"{function.text} gives {show(_result_type(closure))}"
        _refuse(scope, Code.NOT_DIFFERENTIABLE, title, label)
    return closure


def _pull_back(scope: Scope, closure: Value, x: Value) -> tuple[Value, ...]:
    """T-Vjp."""
    result = _result_type(closure)
    return scope.perform(ops.Vjp(), (closure, x), (result, FunctionType((result,), x.type)))


def _gradient(scope: Scope, name: str, function: Operand, arguments: calls.Arguments) -> tuple[Value, Value]:
    x, rest = _first_and_rest(scope, name, function, arguments)

    def need_scalar(result: Type) -> None:
        if not isinstance(result, TensorType) or result.shape or not is_float(result.element):
            is_tensor = isinstance(result, TensorType) and result.shape
            help = "reduce it with `sum` or `mean`, or use `vjp` or `vmap(grad(f))`" if is_tensor else None
            if isinstance(result, TupleType) and result.items:
                help = "give the loss alone, and assign the other results to a `var` that a closure captures"
            title = f"{name} needs a function that gives a float scalar"
            _refuse(scope, Code.NOT_SCALAR, title, f"{function.text} gives {show(result)}", help)

    y, pullback = _pull_back(scope, closures.wrap(scope, function, [x.type], None, rest, need_scalar), x)
    one = conversion.constant(scope, 1.0, element_of(y))
    return y, scope.emit(ops.Apply(), (pullback, one), x.type)


def _grad(scope: Scope, arguments: calls.Arguments, _: Expected | None, function: Operand) -> Term:
    return _gradient(scope, "grad", function, arguments)[1]


def _value_and_grad(scope: Scope, arguments: calls.Arguments, _: Expected | None, function: Operand) -> Term:
    return TupleOf(_gradient(scope, "value_and_grad", function, arguments))


def _vjp(scope: Scope, function: Operand, x: Operand) -> Term:
    _need_function(scope, "vjp", function)
    point = _point(scope, "vjp", function, x)
    return TupleOf(_pull_back(scope, _differentiable(scope, "vjp", function, point), point))


def _jvp(scope: Scope, function: Operand, x: Operand, dx: Operand) -> Term:
    """T-Jvp."""
    _need_function(scope, "jvp", function)
    point = _point(scope, "jvp", function, x, dx)
    tangent = conversion.convert(scope, dx, point.type, "`dx` of jvp")
    closure = _differentiable(scope, "jvp", function, point)
    return TupleOf(scope.perform(ops.Jvp(), (closure, point, tangent), [_result_type(closure)] * 2))


def _stop_gradient(scope: Scope, x: Operand) -> Term:
    """T-StopGradient. What is made of literals and dimensions is a constant already."""
    if is_flexible(x.term):
        return x.term
    value = conversion.value(scope, x)
    return scope.emit(ops.StopGradient(), (value,), value.type)


def _checkpoint(
    scope: Scope, arguments: calls.Arguments, expected: Expected | None, function: Operand
) -> Term:
    """T-Checkpoint."""
    result = expected.type if expected and expected.subject and not expected.binds else None
    closure = closures.wrap(scope, function, [], result, arguments)
    return scope.emit(ops.Checkpoint(), (closure,), _result_type(closure))


def _custom(
    op: ops.CustomVjp | ops.CustomJvp,
    scope: Scope,
    arguments: calls.Arguments,
    _: Expected | None,
    function: Operand,
    rule: Operand,
) -> Term:
    """T-CustomVjp and T-CustomJvp."""
    name = "custom_vjp" if isinstance(op, ops.CustomVjp) else "custom_jvp"
    x, rest = _first_and_rest(scope, name, function, arguments)
    closure = _differentiable(scope, name, function, x, rest)
    y = _result_type(closure)
    given, wanted = (y, x.type) if isinstance(op, ops.CustomVjp) else (x.type, y)
    return scope.emit(op, (closure, closures.wrap(scope, rule, [x.type, y, given], wanted, rest), x), y)


# Batching.


def _vmap(scope: Scope, arguments: calls.Arguments, _: Expected | None, function: Operand) -> Term:
    """T-Vmap. Keyword arguments are passed on whole."""
    sizes: list[Dim] = []
    operands = [each.holding(conversion.value(scope, each)) for each in arguments.positional]
    items = [
        _item_type(scope.at(written.span), written, conversion.natural_type(scope, each), sizes)
        for written, each in zip(arguments.positional, operands, strict=True)
    ]
    if not sizes:
        _refuse(scope, Code.NOT_BATCHED, "vmap needs a tensor to map over", "")
    batches = [
        conversion.convert(scope, each, batched(item, sizes[0]), f"argument {number} of vmap")
        for number, (each, item) in enumerate(zip(operands, items, strict=True), 1)
    ]
    closure = closures.wrap(scope, function, items, None, replace(arguments, positional=()))
    result = _result_type(closure)
    if not is_batchable(result, scope.frame.kinds):
        title = "vmap needs a function that gives a tensor or a nest of them"
        _refuse(scope, Code.NOT_BATCHED, title, f"{function.text} gives {show(result)}")
    return scope.emit(ops.Vmap(sizes[0]), (closure, *batches), batched(result, sizes[0]))


def _item_type(scope: Scope, operand: Operand, batch: Type, sizes: list[Dim]) -> Type:
    if item := unbatched(batch, sizes):
        return item
    help = "what is the same for the whole batch is captured, as in `vmap(fn(x) { f(w, x) })(xs)`"
    if isinstance(operand.term, ListOf):
        help = f"`tensor({operand.code})` makes a tensor of a list"
    elif isinstance(batch, StructType | TypeVariable):
        help += f"; a batch of N of these is a `Batched[{show(batch)}, N]`"
    title = f"vmap maps over the first axis of each argument, and {show(batch)} has none that is known"
    _refuse(scope, Code.NOT_BATCHED, title, operand.label, help)
