"""Calls: of functions and struct constructors, whose generics are inferred, and of all else callable."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

from kina_smt import Dim
from kina_syntax import Span, ast
from kina_types.checker import (
    closures,
    conversion,
    declarations,
    elementwise,
    expressions,
    habits,
    marks,
    meshes,
    sparsity,
    type_forms,
)
from kina_types.checker.codes import Code
from kina_types.checker.inference import Inference
from kina_types.checker.scope import RefusedError, Scope
from kina_types.checker.terms import (
    FAILED,
    Builtin,
    Closure,
    Declared,
    Expected,
    Marker,
    Operand,
    Sparsity,
    Term,
    Transformed,
    TypeName,
    plural,
)
from kina_types.checker.units import Item, Parameter, Signature
from kina_types.core import ops
from kina_types.core.ir import Generic, Kind, Value
from kina_types.core.substitute import Substitution, free_variables
from kina_types.core.types import (
    Argument,
    EffectType,
    ElementVariable,
    FunctionType,
    StructType,
    TensorType,
    TupleType,
)

# The expressions that can use knowing what type is asked of them.
_HINTED = (ast.Call, ast.Closure, ast.Handle, ast.If, ast.ListLiteral, ast.Tuple)


@dataclass(frozen=True, slots=True)
class Arguments:
    """`keywords` has each name, where it stands, and its value."""

    positional: Sequence[Operand]
    keywords: Sequence[tuple[str, Span, Operand]] = ()

    def bind(
        self, scope: Scope, callee: str, names: Sequence[str], others: Sequence[str] = ()
    ) -> dict[str, Operand]:
        """The argument for each of `names`, given by position or keyword, and `others`, by keyword only."""
        if len(self.positional) > len(names):
            title = f"{callee} takes {plural(len(names), 'argument')}, not {len(self.positional)}"
            scope.refuse(Code.ARGUMENTS, title, help=f"it is called as `{callee}({', '.join(names)})`")
        bound = dict(zip(names, self.positional, strict=False))
        for name, span, operand in self.keywords:
            known = [*names, *others]
            if name not in known:
                help = habits.for_keyword(callee, name, known)
                scope.at(span).refuse(Code.ARGUMENTS, f"{callee} has nothing named `{name}`", help=help)
            if name in bound:
                scope.at(span).refuse(Code.ARGUMENTS, f"`{name}` is given twice")
            bound[name] = operand
        return bound


def refuse_missing(scope: Scope, callee: str, names: Sequence[str]) -> NoReturn:
    scope.refuse(Code.ARGUMENTS, f"{callee} also needs {', '.join(f'`{name}`' for name in names)}")


def is_callable(term: Term) -> bool:
    if isinstance(term, Value):
        return isinstance(term.type, FunctionType)
    return isinstance(term, Declared | Builtin | Closure | Transformed | TypeName | Sparsity)


def call(scope: Scope, node: ast.Call, expected: Expected | None) -> Term:
    callee = expressions.callee(scope, node.callee)
    signature, built = None, None
    if isinstance(callee.term, Declared) and not isinstance(callee.term.item.node, ast.Alias):
        item = callee.term.item
        signature = scope.attempt(lambda: declarations.signature(scope, item))
        built = expected if isinstance(item.node, ast.Struct) else None
    written = _elaborate_arguments(scope, node, signature, built)
    if any(operand.term is FAILED for operand in (callee, *written)):
        raise RefusedError
    count = len(node.arguments)
    keywords = [
        (each.name, each.name_span, value) for each, value in zip(node.keywords, written[count:], strict=True)
    ]
    return apply(scope, callee, Arguments(written[:count], keywords), expected)


def _elaborate_arguments(
    scope: Scope, node: ast.Call, signature: Signature | None, built: Expected | None
) -> list[Operand]:
    """In the order written. Each is told as much of its parameter's type as the earlier ones determine.

    `built` is what the context asks of a struct, which tells its fields' types before any argument does.
    """
    nodes = [*node.arguments, *(keyword.value for keyword in node.keywords)]
    if signature is None or not any(isinstance(each, _HINTED) for each in nodes):
        return [expressions.maybe(scope, each) for each in nodes]
    types = {parameter.name: parameter.type for parameter in signature.parameters}
    patterns = [*types.values(), *[None] * len(node.arguments)][: len(node.arguments)]
    patterns += [types.get(keyword.name) for keyword in node.keywords]
    inference, operands = Inference(scope, signature.generics, {}), []
    if built and signature.result:
        inference.follow(signature.result, (), built)
    for each, pattern in zip(nodes, patterns, strict=True):
        hint = inference.hint(pattern) if pattern and isinstance(each, _HINTED) else None
        operands.append(expressions.maybe(scope, each, hint))
        if pattern:
            inference.match(pattern, operands[-1])
    return operands


def apply(scope: Scope, callee: Operand, arguments: Arguments, expected: Expected | None) -> Term:
    match callee.term:
        case Builtin() as builtin:
            return _builtin(scope, builtin, arguments, expected)
        case Transformed(_, functions, rule):
            return rule(scope, arguments, expected, *functions)
        case Declared(item) if not isinstance(item.node, ast.Alias):
            return _declared(scope, item, arguments, expected)
        case Closure(node, value=value) as closure if (
            value is None or arguments.keywords or len(arguments.positional) != len(node.parameters)
        ):
            return closures.inline(scope, closure, callee.text, arguments, expected)
        case Value(_, FunctionType()) | Closure():
            return _function_value(scope, callee, arguments)
        case Sparsity() as term:
            return sparsity.applied(scope, term, arguments.positional, bool(arguments.keywords))
        case Declared() | TypeName():
            return _type(scope, callee, arguments)
        case _:
            scope.at(callee.span).refuse(Code.OPERAND, "this is not a function", callee.label)


def _builtin(scope: Scope, builtin: Builtin, arguments: Arguments, expected: Expected | None) -> Term:
    names, rest = builtin.parameters, arguments.positional[:0]
    if names[-1].startswith("*"):
        names, rest = names[:-1], arguments.positional[len(names) - 1 :]
        arguments = Arguments(arguments.positional[: len(names)], arguments.keywords)
    bound = arguments.bind(scope, builtin.name, names)
    required = names[: len(names) - builtin.optional]
    if missing := [name for name in required if name not in bound]:
        refuse_missing(scope, builtin.name, missing)
    given = {
        name: operand
        for name, operand in bound.items()
        if name in required or operand.term is not Marker.NONE
    }
    operands = [*(given.get(name) for name in names), *rest]
    if builtin.hinted:
        hint = expected.type.element if expected and isinstance(expected.type, TensorType) else None
        is_open = isinstance(hint, ElementVariable) and expected and hint.name in expected.binds
        return builtin.rule(scope, *operands, hint=None if is_open else hint)
    return builtin.rule(scope, *operands)


def _function_value(scope: Scope, callee: Operand, arguments: Arguments) -> Value:
    """T-Apply."""
    function = conversion.value(scope, callee)
    assert isinstance(function.type, FunctionType)
    parameters = function.type.parameters
    if arguments.keywords or len(arguments.positional) != len(parameters):
        title = f"{callee.text} takes {plural(len(parameters), 'argument')}, by position"
        scope.refuse(Code.ARGUMENTS, title, callee.label)
    values = [
        conversion.convert(scope, operand, type_, f"argument {number} of {callee.text}")
        for number, (operand, type_) in enumerate(zip(arguments.positional, parameters, strict=True), 1)
    ]
    for capability in function.type.requires:
        scope.perform(ops.Needs(capability))
    return scope.emit(ops.Apply(), (function, *values), function.type.result)


def _type(scope: Scope, callee: Operand, arguments: Arguments) -> Value:
    """A cast, or the constructor of a struct whose generics are written."""
    written = type_forms.as_refined(scope, callee)
    type_ = written.type
    is_cast = isinstance(type_, TensorType) and not type_.shape
    if not is_cast and not isinstance(type_, StructType):
        scope.at(callee.span).refuse(
            Code.OPERAND, "only an element type or a struct can be called", callee.label
        )
    fields = dict(type_.fields) if isinstance(type_, StructType) else {"x": type_}
    bound = arguments.bind(scope, callee.text, list(fields))
    if missing := [name for name in fields if name not in bound]:
        refuse_missing(scope, callee.text, missing)
    if isinstance(type_, TensorType):
        return marks.apply(scope, elementwise.cast(scope, bound["x"], type_.element), written.marks)
    values = [
        conversion.convert(scope, bound[name], content, f"`{name}` of {callee.text}")
        for name, content in fields.items()
    ]
    built = scope.emit(ops.Build(), values, type_)
    return marks.apply(scope, built, marks.merged(marks.inherent(scope, type_), written.marks))


def _declared(scope: Scope, item: Item, arguments: Arguments, expected: Expected | None) -> Value:
    """T-Call, and T-Build for a struct."""
    signature, name = declarations.complete_signature(scope, item), item.node.name
    bound = _bind(scope, name, signature, arguments)
    explicit = {
        generic.name: type_forms.generic_argument(scope, generic, bound.pop(generic.name), name)
        for generic in signature.generics
        if generic.name in bound
    }
    if signature.mesh:
        explicit |= meshes.arguments(scope, signature.mesh, name, bound.pop(signature.mesh.name, None))
    if item.effect and (known := scope.body.effects.get(item.effect.name)):
        explicit = (
            dict(zip((each.name for each in signature.generics), known.arguments, strict=False)) | explicit
        )
    inference = Inference(scope, signature.generics, explicit)
    if isinstance(item.node, ast.Struct) and signature.result and expected:
        # A struct is invariant, so what is asked of it outranks the narrower types of its fields' values.
        inference.follow(signature.result, (), expected)
    solved = _infer(scope, item, signature, bound, inference, expected)
    substitution = Substitution(solved)
    # The parameters' types may divide by a generic, and mean nothing until the facts are proved.
    type_forms.demand_facts(scope, item, signature, substitution)
    values = []
    for parameter in signature.parameters:
        type_, subject = substitution.type(parameter.type), f"`{parameter.name}` of {name}"
        if parameter.name in bound:
            values.append(conversion.convert(scope, bound[parameter.name], type_, subject))
        else:
            values.append(_default(scope, item, parameter, solved, Expected(type_, subject)))
    if isinstance(item.node, ast.Struct):
        assert signature.result is not None
        built = substitution.type(signature.result)
        scope.limit_size(built)
        return marks.apply(scope, scope.emit(ops.Build(), values, built), marks.inherent(scope, built))
    if item.effect:  # T-Perform
        assert signature.result is not None
        found, count = (
            tuple(solved[generic.name] for generic in signature.generics),
            len(item.effect.generics),
        )
        effect = EffectType(item.effect.name, found[:count])
        scope.body.effects.setdefault(effect.name, effect)
        return scope.emit(
            ops.Perform(effect, name, found[count:]), values, substitution.type(signature.result)
        )
    return invoke(scope, item, signature, solved, values)


def _bind(scope: Scope, name: str, signature: Signature, arguments: Arguments) -> dict[str, Operand]:
    """After the parameters, position may also give the generics that no parameter mentions."""
    names = [parameter.name for parameter in signature.parameters]
    if len(arguments.positional) > len(names):
        names += [each.name for each in _unmentioned(signature)]
    axes = signature.mesh.generics if signature.mesh else ()
    others = [generic.name for generic in signature.generics if generic.name not in (*names, *axes)]
    others += [signature.mesh.name] if signature.mesh else []
    bound = arguments.bind(scope, name, names, others)
    if missing := [
        each.name for each in signature.parameters if each.name not in bound and each.default is None
    ]:
        refuse_missing(scope, name, missing)
    return bound


def _unmentioned(signature: Signature) -> list[Generic]:
    mentioned = free_variables(*(parameter.type for parameter in signature.parameters))
    mentioned = mentioned.union(signature.mesh.generics if signature.mesh else ())
    return [generic for generic in signature.generics if generic.name not in mentioned]


def _infer(
    scope: Scope,
    item: Item,
    signature: Signature,
    bound: dict[str, Operand],
    inference: Inference,
    expected: Expected | None,
) -> dict[str, Argument]:
    """Finds every generic. A function in `bound` whose result tells of one is replaced by its value."""
    name = item.node.name
    given = [parameter for parameter in signature.parameters if parameter.name in bound]
    for parameter in given:
        if not inference.match(parameter.type, bound[parameter.name]):
            type_ = inference.instance(parameter.type) or parameter.type
            conversion.mismatch(scope, bound[parameter.name], type_, f"`{parameter.name}` of {name}")
    inference.solve(signature.facts)
    _take_defaults(inference, signature)
    if inference.open:
        _from_functions(scope, inference, given, bound)
    if inference.open and expected and signature.result:
        inference.follow(signature.result, signature.binds, expected)
    if inference.open:
        inference.settle_literals()
        _from_functions(scope, inference, given, bound)
        _take_defaults(inference, signature)
        for generic in _unmentioned(signature):
            if generic.kind is Kind.PACK and not scope.body.doubtful:
                inference.bind(generic.name, ())
    for generic in signature.generics:
        if generic.name in inference.open:
            if scope.body.doubtful:  # The type that has the error might have determined it.
                raise RefusedError
            example = {Kind.DIM: "...", Kind.PACK: "[...]"}.get(generic.kind, "f32")
            title = f"the arguments do not determine {generic.name} of {name}"
            help = f"pass it by keyword: `{generic.name} = {example}`"
            if item.effect and generic.name in (each.name for each in item.effect.generics):
                effect = f"{item.effect.header.node.name}[...]"
                help += f", or write `with {effect}` on the function or the `handle` around it"
            scope.refuse(Code.UNINFERRED, title, help=help)
        type_forms.check_kind(scope, generic, inference.solved[generic.name], name)
    inference.check_computed()
    return inference.solved


def _take_defaults(inference: Inference, signature: Signature) -> None:
    for name, default in signature.defaults.items():
        if name in inference.open and inference.open.isdisjoint(free_variables(default)):
            inference.bind(name, Substitution(inference.solved).argument(default))
            inference.solve(signature.facts)


def _from_functions(
    scope: Scope, inference: Inference, given: Sequence[Parameter], bound: dict[str, Operand]
) -> None:
    """Checks each function that is passed once its parameter types are known, and learns from its result."""
    before = None
    while before != len(inference.open):
        before = len(inference.open)
        for parameter in given:
            pattern, operand = parameter.type, bound[parameter.name]
            if not closures.needs_wrapping(operand.term) or inference.instance(pattern) is not None:
                continue
            wanted = (
                inference.instance(TupleType(pattern.parameters))
                if isinstance(pattern, FunctionType)
                else None
            )
            types = (
                wanted.items
                if isinstance(wanted, TupleType)
                else closures.parameter_types(scope, operand.term)
            )
            if types is not None:
                listed = pattern.effects if isinstance(pattern, FunctionType) else None
                known = inference.instance(FunctionType((), TupleType(()), listed))
                effects = known.effects if isinstance(known, FunctionType) else None
                bound[parameter.name] = operand.holding(
                    closures.wrap(scope, operand, types, None, effects=effects)
                )
                inference.match(pattern, bound[parameter.name])
                inference.solve()


def _default(
    scope: Scope, item: Item, parameter: Parameter, solved: Mapping[str, Argument], expected: Expected
) -> Value:
    assert parameter.default is not None
    names = [(name, type_forms.as_term(argument)) for name, argument in solved.items()]
    if item.signature and (mesh := item.signature.mesh):
        names.append((mesh.name, meshes.term(mesh, solved)))
    with scope.expanding(parameter.default.span):
        return expressions.checked(scope.seeing(names, item.unit), parameter.default, expected)[0]


def invoke(
    scope: Scope, item: Item, signature: Signature, solved: Mapping[str, Argument], values: Sequence[Value]
) -> Value:
    """Emits the call, with new names for the run-time dimensions that it finds."""
    assert signature.result is not None
    binds = [scope.fresh(name) for name in signature.binds]
    substitution = Substitution({**solved, **dict(zip(signature.binds, map(Dim.var, binds), strict=True))})
    scope.unit.run.needed[item] = None
    op = ops.Call(item.name, tuple(solved[generic.name] for generic in signature.generics))
    promises = [substitution.fact(promise) for promise in signature.promises]
    result = substitution.type(signature.result)
    scope.limit_size(result)
    return scope.perform(op, values, (result,), binds, promises)[0]
