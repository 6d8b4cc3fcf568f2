"""Types as they are written, and the arguments of generics. Every type that passes is well formed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kina_smt import Dim
from kina_syntax import ast
from kina_types.checker import (
    capabilities,
    conversion,
    declarations,
    effects,
    expressions,
    integers,
    marks,
    meshes,
    nodes,
    shapes,
)
from kina_types.checker.builtins import table
from kina_types.checker.codes import Code
from kina_types.checker.scope import Scope
from kina_types.checker.terms import (
    Contract,
    Declared,
    Dimension,
    Expected,
    ListOf,
    Mark,
    Marker,
    MeshOf,
    Operand,
    PatternName,
    Split,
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
from kina_types.core.refinements import Layout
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
    Marker.TILE: "Tile[f32, [TM, TN], shared]",
    Marker.LIST: "List[f32[D], L]",
    Marker.INDEX: "Index[V]",
    Marker.WIDE: "Wide[T]",
    Marker.BATCHED: "Batched[P, N]",
}


def written(scope: Scope, node: ast.Expr) -> TypeName:
    """A type with the marks that are written in it."""
    return as_refined(scope, expressions.operand(scope, node))


def marked(scope: Scope, node: ast.Expr) -> TypeName:
    """A type with all the marks that a value of it has, which include those of the structs in it."""
    found = written(scope, node)
    return TypeName(found.type, marks.merged(marks.inherent(scope, found.type), found.marks))


def resolve(scope: Scope, node: ast.Expr) -> Type:
    return written(scope, node).type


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
    found = marked(inner, node)
    return Expected(found.type, subject, tuple(binds.values()), marks=found.marks)


def function_type(scope: Scope, node: ast.FunctionType) -> TypeName:
    for part in run_time_names(node).values():
        title = "a function type cannot have a run-time dimension"
        scope.at(part.span).refuse(Code.MISPLACED, title, help="only the result of a declared function can")
    parts = [as_refined(scope, each) for each in expressions.operands(scope, (*node.parameters, node.result))]
    *parameters, result = (part.type for part in parts)
    bound, requires = effects.bound(scope, node.effects), capabilities.listed(scope, node.requires)
    type_ = FunctionType(tuple(parameters), result, bound, requires)
    contract = Contract(marks.of_parts(part.marks for part in parts))
    return TypeName(type_, (Mark((), contract, node.span),) if contract.marks else ())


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
    found = as_refined(scope, operand)
    marks.refuse_any(scope.at(operand.span), found.marks, "an argument of a type or a call")
    return found.type


def as_refined(scope: Scope, operand: Operand) -> TypeName:
    operand = unhidden(operand)
    scope, term = scope.at(operand.span), operand.term
    if isinstance(term, TypeName):
        return term
    if isinstance(term, TupleOf):
        items = [as_refined(scope, item) for item in shapes.items(operand)]
        return TypeName(
            TupleType(tuple(item.type for item in items)), marks.of_parts(item.marks for item in items)
        )
    if is_former(term):
        return applied(scope, operand, [])
    scope.refuse(Code.BAD_TYPE, "this is not a type", operand.label)


def as_element(scope: Scope, operand: Operand) -> Element:
    type_ = as_type(scope, operand)
    if not isinstance(type_, TensorType) or type_.shape:
        scope.at(operand.span).refuse(Code.BAD_TYPE, "this is not an element type", operand.label)
    return type_.element


def applied(scope: Scope, former: Operand, arguments: Sequence[Operand]) -> TypeName:
    """`former[arguments]`."""
    match former.term, arguments:
        case (TypeName(), _):
            return _tensor(scope, former, arguments)
        case (Marker.TENSOR, [element, Operand(ListOf()) as axes]):
            return _tensor(scope, element, shapes.items(axes))
        case (Marker.LIST, [item, length]):
            inner = as_refined(scope, item)
            marks.refuse_any(scope, list(filter(marks.is_contract, inner.marks)), "a list of functions")
            type_ = ListType(inner.type, integers.natural(scope, length, "a length"))
            return TypeName(type_, marks.under(None, inner.marks))
        case (Declared(item), _):
            return _instance(scope, item, arguments)
        case _:
            return TypeName(_plain(scope, former, arguments))


def _unsplit(operand: Operand) -> Operand:
    return operand.holding(Dimension(operand.term.dim)) if isinstance(operand.term, Split) else operand


def _tensor(scope: Scope, element: Operand, axes: Sequence[Operand]) -> TypeName:
    shape = tuple(shapes.axis_argument(scope, _unsplit(axis)) for axis in axes)
    tensor = TensorType(as_element(scope, element), shape)
    splits = tuple(axis.term.axes if isinstance(axis.term, Split) else () for axis in axes)
    if not any(splits):
        return TypeName(tensor)
    return TypeName(tensor, (Mark((), meshes.placed(scope, tensor, Layout(splits)), scope.span),))


def _plain(scope: Scope, former: Operand, arguments: Sequence[Operand]) -> Type:
    match former.term, arguments:
        case (Marker.INDEX, [bound]):
            return scalar(Index(integers.natural(scope, bound, "a bound")))
        case (Marker.WIDE, [element]):
            return scalar(widened(as_element(scope, element)))
        case (Marker.BATCHED, [item, size]):
            type_ = as_type(scope, item)
            if not is_batchable(type_, scope.frame.kinds):
                scope.at(item.span).refuse(Code.BAD_TYPE, "only a nest of tensors can be batched", item.label)
            return batched(type_, integers.natural(scope, size, "a size"))
        case _:
            assert isinstance(former.term, Marker)
            scope.refuse(Code.BAD_TYPE, f"{former.term.value} is written as in `{_FORMS[former.term]}`")


def _instance(scope: Scope, item: Item, written: Sequence[Operand]) -> TypeName:
    signature = declarations.signature(scope, item)
    named = [each.term.name for each in written if isinstance(each.term, PatternName)]
    if named and len(named) != len(signature.patterns):
        title = f"{item.node.name} takes {plural(len(signature.patterns), 'pattern')}, not {len(named)}"
        scope.refuse(Code.PATTERN, title)
    written = [each for each in written if not isinstance(each.term, PatternName)]
    splits: dict[str, tuple[Dim, ...]] = {}
    substitution = Substitution(generic_arguments(scope, item, written, splits))
    result = signature.result
    assert result is not None
    patterns = dict(zip(signature.patterns, named, strict=False))
    # A struct's own marks go with its type, wherever that stands. Only the names of patterns are news.
    own = (mark for mark in signature.marks if isinstance(item.node, ast.Alias) or mark.pattern in patterns)
    found = marks.merged(
        (replace(mark, span=scope.span) for mark in marks.instantiated(own, result, substitution, patterns)),
        meshes.split_arguments(scope, result, substitution, splits) if splits else (),
    )
    return TypeName(substitution.type(result), found)


def generic_arguments(
    scope: Scope, item: Item, written: Sequence[Operand], splits: dict[str, tuple[Dim, ...]] | None = None
) -> dict[str, Argument]:
    """What each generic of a struct or an alias stands for in `item[written]`. Any with `@` join `splits`."""
    signature, name = declarations.signature(scope, item), item.node.name
    generics, arguments = signature.generics, list(written)
    solved: dict[str, Argument] = {}
    if signature.mesh:
        mesh = next((each for each in arguments if isinstance(each.term, MeshOf)), None)
        solved = meshes.arguments(scope, signature.mesh, name, mesh)
        generics = tuple(generic for generic in generics if generic.name not in solved)
        arguments = [each for each in arguments if each is not mesh]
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
    for generic, argument in zip(generics, arguments, strict=False):
        if splits is not None and isinstance(argument.term, Split):
            splits[generic.name], argument = argument.term.axes, _unsplit(argument)
        solved[generic.name] = generic_argument(scope, generic, argument, name)
    for generic in generics[len(arguments) :]:
        solved[generic.name] = Substitution(solved).argument(signature.defaults[generic.name])
    demand_facts(scope, item, signature, Substitution(solved))
    return solved


def demand_facts(scope: Scope, item: Item, signature: Signature, substitution: Substitution) -> None:
    """Proves what a declaration needs of its generics."""
    for fact in signature.facts:
        code = Code.NEGATIVE if isinstance(item.node, ast.Alias) else Code.FACT
        if (
            code is Code.NEGATIVE
            and signature.mesh
            and not fact.variables.isdisjoint(signature.mesh.generics)
        ):
            code = Code.UNEVEN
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
