"""Types as they are written, and the arguments of generics. Every type that passes is well formed."""

from __future__ import annotations

from collections.abc import Sequence

from kina_smt import Dim
from kina_syntax import ast
from kina_types.checker import conversion, declarations, effects, expressions, integers, nodes, shapes
from kina_types.checker.builtins import table
from kina_types.checker.codes import Code
from kina_types.checker.scope import Scope
from kina_types.checker.terms import (
    Declared,
    Dimension,
    Expected,
    ListOf,
    Marker,
    Operand,
    Term,
    TupleOf,
    TypeName,
    is_float,
    plural,
    scalar,
    shape_term,
)
from kina_types.checker.units import Item, Signature
from kina_types.core.display import show
from kina_types.core.ir import Generic, Kind
from kina_types.core.kinds import is_batchable
from kina_types.core.substitute import Substitution
from kina_types.core.types import (
    Argument,
    DType,
    Element,
    ElementVariable,
    FunctionType,
    Index,
    ListType,
    TensorType,
    TupleType,
    Type,
    batched,
    widened,
)

_FORMS = {
    Marker.TENSOR: "Tensor[f32, [N, D]]",
    Marker.LIST: "List[f32[D], L]",
    Marker.INDEX: "Index[V]",
    Marker.WIDE: "Wide[T]",
    Marker.BATCHED: "Batched[P, N]",
}


def resolve(scope: Scope, node: ast.Expr) -> Type:
    return as_type(scope, expressions.operand(scope, node))


def run_time_names(node: ast.Expr) -> dict[str, ast.RunTimeDim]:
    return {part.name: part for part in nodes.descendants(node) if isinstance(part, ast.RunTimeDim)}


def with_run_time(scope: Scope, binds: dict[str, str]) -> Scope:
    """A scope in which `?K` and `K` are the dimension that `binds` has for K."""
    names = {mark + name: Dimension(Dim.var(bound)) for name, bound in binds.items() for mark in ("", "?")}
    return scope.seeing({**scope.names, **names}.items())


def expectation(scope: Scope, node: ast.Expr, subject: str) -> Expected:
    """A type that may have run-time dimensions, which are bound in the order of `run_time_names`."""
    binds = {name: scope.fresh(name) for name in run_time_names(node)}
    inner = with_run_time(scope, binds) if binds else scope
    return Expected(resolve(inner, node), subject, tuple(binds.values()))


def function_type(scope: Scope, node: ast.FunctionType) -> TypeName:
    for part in run_time_names(node).values():
        title = "a function type cannot have a run-time dimension"
        scope.at(part.span).refuse(Code.MISPLACED, title, help="only the result of a declared function can")
    *parameters, result = expressions.operands(scope, (*node.parameters, node.result))
    types = tuple(as_type(scope, each) for each in parameters)
    return TypeName(FunctionType(types, as_type(scope, result), effects.bound(scope, node.effects)))


def is_former(term: Term) -> bool:
    """Whether `term[...]` is a type."""
    if isinstance(term, Declared):
        return not isinstance(term.item.node, ast.Function)
    return isinstance(term, TypeName) or (isinstance(term, Marker) and term in _FORMS)


def unhidden(operand: Operand) -> Operand:
    """Where a type may stand, a function does not hide the builtin type whose name it has, as `f16` might."""
    if isinstance(operand.term, Declared) and isinstance(operand.term.item.node, ast.Function):
        builtin = table.prelude().get(operand.term.item.node.name)
        if builtin is not None and is_former(builtin):
            return operand.holding(builtin)
    return operand


def as_type(scope: Scope, operand: Operand) -> Type:
    operand = unhidden(operand)
    scope, term = scope.at(operand.span), operand.term
    if isinstance(term, TypeName):
        return term.type
    if isinstance(term, TupleOf):
        return TupleType(tuple(as_type(scope, item) for item in shapes.items(operand)))
    if is_former(term):
        return applied(scope, operand, [])
    scope.refuse(Code.BAD_TYPE, "this is not a type", operand.label)


def as_element(scope: Scope, operand: Operand) -> Element:
    type_ = as_type(scope, operand)
    if not isinstance(type_, TensorType) or type_.shape:
        scope.at(operand.span).refuse(Code.BAD_TYPE, "this is not an element type", operand.label)
    return type_.element


def applied(scope: Scope, former: Operand, arguments: Sequence[Operand]) -> Type:
    """`former[arguments]`."""
    match former.term, arguments:
        case (TypeName(), _):
            shape = tuple(shapes.axis_argument(scope, argument) for argument in arguments)
            return TensorType(as_element(scope, former), shape)
        case (Marker.TENSOR, [element, Operand(ListOf()) as axes]):
            return TensorType(as_element(scope, element), shapes.shape_argument(scope, axes))
        case (Marker.LIST, [item, length]):
            return ListType(as_type(scope, item), integers.natural(scope, length, "a length"))
        case (Marker.INDEX, [bound]):
            return scalar(Index(integers.natural(scope, bound, "a bound")))
        case (Marker.WIDE, [element]):
            return scalar(widened(as_element(scope, element)))
        case (Marker.BATCHED, [item, size]):
            type_ = as_type(scope, item)
            if not is_batchable(type_, scope.frame.kinds):
                scope.at(item.span).refuse(Code.BAD_TYPE, "only a nest of tensors can be batched", item.label)
            return batched(type_, integers.natural(scope, size, "a size"))
        case (Declared(item), _):
            return _instance(scope, item, arguments)
        case _:
            assert isinstance(former.term, Marker)
            scope.refuse(Code.BAD_TYPE, f"{former.term.value} is written as in `{_FORMS[former.term]}`")


def _instance(scope: Scope, item: Item, written: Sequence[Operand]) -> Type:
    substitution = Substitution(generic_arguments(scope, item, written))
    result = declarations.signature(scope, item).result
    assert result is not None
    return substitution.type(result)


def generic_arguments(scope: Scope, item: Item, written: Sequence[Operand]) -> dict[str, Argument]:
    """What each generic of a struct or an alias stands for in `item[written]`."""
    signature, name = declarations.signature(scope, item), item.node.name
    generics, arguments = signature.generics, list(written)
    packs = [position for position, generic in enumerate(generics) if generic.kind is Kind.PACK]
    spare = len(arguments) - len(generics) + 1
    if len(packs) == 1 and spare >= 0 and not any(isinstance(each.term, ListOf) for each in arguments):
        spliced = slice(packs[0], packs[0] + spare)
        arguments[spliced] = [Operand(ListOf(tuple(each.term for each in arguments[spliced])), scope.span)]
    missing = [
        generic.name for generic in generics[len(arguments) :] if generic.name not in signature.defaults
    ]
    if missing or len(arguments) > len(generics):
        form = f"{name}[{', '.join(spelling(generic) for generic in generics)}]" if generics else name
        title = f"{name} takes {plural(len(generics), 'generic argument')}, not {len(written)}"
        scope.refuse(Code.BAD_TYPE, title, help=f"it is declared as `{form}`")
    solved = {
        generic.name: generic_argument(scope, generic, argument, name)
        for generic, argument in zip(generics, arguments, strict=False)
    }
    for generic in generics[len(arguments) :]:
        solved[generic.name] = Substitution(solved).argument(signature.defaults[generic.name])
    demand_facts(scope, item, signature, Substitution(solved))
    return solved


def demand_facts(scope: Scope, item: Item, signature: Signature, substitution: Substitution) -> None:
    """Proves what a declaration needs of its generics."""
    code = Code.NEGATIVE if isinstance(item.node, ast.Alias) else Code.FACT
    for fact in signature.facts:
        goal = substitution.fact(fact)
        label = "" if goal == fact else f"here that is `{goal}`"
        scope.demand(goal, code, f"{item.node.name} needs `{fact}`", label)


def spelling(generic: Generic) -> str:
    return "*" * (generic.kind is Kind.PACK) + generic.name


def generic_argument(scope: Scope, generic: Generic, operand: Operand, owner: str) -> Argument:
    """What is written for a generic."""
    if generic.kind is Kind.DIM:
        return integers.natural(scope, operand, f"{generic.name} of {owner}")
    if generic.kind is Kind.PACK:
        return shapes.shape_argument(scope, operand)
    argument = as_element(scope, operand) if generic.kind is Kind.FLOAT else as_type(scope, operand)
    check_kind(scope.at(operand.span), generic, argument, owner)
    return argument


def check_kind(scope: Scope, generic: Generic, argument: Argument, owner: str) -> None:
    if generic.kind is Kind.FLOAT and isinstance(argument, Element) and not is_float(argument):
        title = f"{generic.name} of {owner} must be a float type, not {show(argument)}"
        scope.refuse(Code.KIND, title, help="element types never convert silently: cast with `f32(x)`")
    if generic.kind is Kind.TREE and isinstance(argument, Type) and not conversion.is_tree(scope, argument):
        title = f"{generic.name} of {owner} must be a nest of float tensors, not {show(argument)}"
        scope.refuse(Code.KIND, title)


def as_term(argument: Argument) -> Term:
    """What the name of a generic means in an expression."""
    match argument:
        case Dim():
            return Dimension(argument)
        case tuple():
            return shape_term(argument)
        case DType() | Index() | ElementVariable():
            return TypeName(scalar(argument))
        case _:
            return TypeName(argument)
