"""Expressions: the one entry point, names, and the forms that are too small for a module of their own."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import assert_never

from kina_smt import Dim, TooComplexError
from kina_syntax import ast
from kina_types.checker import (
    branches,
    calls,
    capabilities,
    closures,
    conditions,
    declarations,
    elementwise,
    habits,
    handlers,
    indexing,
    inference,
    kernels,
    library,
    marks,
    masking,
    meshes,
    nodes,
    refining,
    routing,
    sparsity,
    statements,
    type_forms,
)
from kina_types.checker.builtins import contract, table
from kina_types.checker.codes import Code
from kina_types.checker.habits import suggestion
from kina_types.checker.scope import RefusedError, Scope
from kina_types.checker.selection import Position
from kina_types.checker.terms import (
    DISCARDED,
    FAILED,
    Declared,
    Dimension,
    Expected,
    ListOf,
    Literal,
    Marker,
    MeshOf,
    Operand,
    Sparsity,
    Term,
    Text,
    TupleOf,
    Variable,
    integer,
)
from kina_types.core import ops
from kina_types.core.ir import Value
from kina_types.core.substitute import Substitution
from kina_types.core.types import ListType, TupleType

_OPERATORS: Mapping[str, ops.Elementwise] = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "//": "floor_divide",
    "%": "remainder",
    "**": "power",
}
_MEMBER = re.compile(r"(?:\.(\w+))+")
_ASSIGNED = re.compile(r" *=(?!=)")


def elaborate(scope: Scope, node: ast.Expr, expected: Expected | None = None) -> Term:
    """The expression's term, or `FAILED` once its errors are reported. It need not have the expected type."""
    scope = scope.at(node.span)
    try:
        return scope.seen(node.span, _elaborate(scope, node, expected))
    except RefusedError:
        return FAILED
    except TooComplexError as error:
        scope.report("error", Code.TOO_COMPLEX, str(error))
        return FAILED


def maybe(scope: Scope, node: ast.Expr, expected: Expected | None = None) -> Operand:
    return Operand(elaborate(scope, node, expected), node.span)


def operand(scope: Scope, node: ast.Expr, expected: Expected | None = None) -> Operand:
    term = elaborate(scope, node, expected)
    if term is FAILED:
        raise RefusedError
    return Operand(term, nodes.tail(node))


def operands(scope: Scope, items: Iterable[ast.Expr]) -> list[Operand]:
    """Reports the errors of them all before it gives up."""
    return _sound([maybe(scope, node) for node in items])


def _sound(found: list[Operand]) -> list[Operand]:
    if any(each.term is FAILED for each in found):
        raise RefusedError
    return found


def checked(scope: Scope, node: ast.Expr, expected: Expected) -> tuple[Value, tuple[Dim, ...]]:
    """The expression as a value of the expected type, with the run-time dimensions that it gives."""
    found = operand(scope, node, expected)
    value, witnesses = inference.fulfil(scope.at(found.span), found, expected)
    if expected.marks:
        sizes = Substitution(dict(zip(expected.binds, witnesses, strict=True)))
        value = marks.apply(scope.at(found.span), value, marks.sized(expected.marks, sizes))
    return value, witnesses


def _elaborate(scope: Scope, node: ast.Expr, expected: Expected | None) -> Term:
    match node:
        case ast.Name(name):
            return _mention(scope, _lookup(scope, name))
        case ast.Integer(value):
            return integer(value)
        case ast.Float(value) | ast.Boolean(value):
            return Literal(value)
        case ast.Binary():
            return _binary(scope, node)
        case ast.Call():
            return calls.call(scope, node, None if expected is DISCARDED else expected)
        case ast.Subscript():
            return _subscript(scope, node)
        case ast.Attribute():
            return _attribute(scope, operand(scope, node.value), node)
        case ast.TupleItem():
            return indexing.subscript(scope, operand(scope, node.value), [tuple_item(node)])
        case ast.Unary():
            return _unary(scope, node)
        case ast.Compare():
            return conditions.compare(scope, node)
        case ast.Tuple() | ast.ListLiteral():
            term = _sequence(scope, node, expected)
            # What is written out in full is no larger than its text.
            if any(isinstance(item, ast.Name | ast.Call | ast.Splat) for item in node.items):
                scope.limit_size(term)
            return term
        case ast.Block():
            return statements.block(scope, node, expected)
        case ast.If():
            return branches.conditional(scope, node, expected)
        case ast.Closure():
            return closures.define(scope, node, expected)
        case ast.Handle():
            return handlers.handle(scope, node, expected)
        case ast.Route():
            return routing.route(scope, node)
        case ast.TargetHas():
            return capabilities.target_has(scope, node)
        case ast.String(value):
            return Text(value)
        case ast.NoneLiteral():
            return Marker.NONE
        case ast.EllipsisLiteral():
            return Marker.ELLIPSIS
        case ast.FunctionType():
            return type_forms.function_type(scope, node)
        case ast.Refined():
            return refining.refined(scope, node)
        case ast.ByPath():
            scope.refuse(Code.MISPLACED, "paths can stand only after `is`")
        case ast.RunTimeDim(name):
            if f"?{name}" not in scope.names:
                help = f"declare {name} as a generic instead"
                scope.refuse(
                    Code.MISPLACED, f"`?{name}` can stand only in the type of a result or a `let`", help=help
                )
            return scope.names[f"?{name}"]
        case ast.Splat():
            scope.refuse(Code.MISPLACED, "`*` can stand only in a shape or a list")
        case ast.Slice():
            scope.refuse(Code.MISPLACED, "a slice can stand only in the index of a value")
        case _:
            assert_never(node)


def declared(scope: Scope, name: str) -> Term | None:
    """What a name means outside all functions."""
    return scope.unit.names.get(name) or table.prelude().get(name)


def _lookup(scope: Scope, name: str) -> Term:
    term = scope.names.get(name) or declared(scope, name) or sparsity.built_in(scope, name)
    if term is not None:
        return term
    help = habits.NAMES.get(name) or suggestion(name, [*scope.names, *scope.unit.names, *table.prelude()])
    text, span = scope.span.source.text, scope.span
    if name in habits.MODULES and (used := _MEMBER.match(text, span.end)):
        help = _without_prefix(scope, used[1])
    elif _ASSIGNED.match(text, span.end):
        declare = f"declare it with `let {name} = ...`, or with `var` to change it later"
        help = " Or ".join(filter(None, (suggestion(name, scope.names), declare)))
    elif name in scope.frame.parameters:
        help = (
            "a signature speaks of generics, not of parameters: make it a generic, or check it with `require`"
        )
    elif module := library.module_declaring(name):
        help = f"add `import {module} {{ {name} }}`"
    elif help is None and name.isupper():
        help = f"if it is a dimension, declare it: `{scope.frame.name}[{name}]`"
    scope.refuse(Code.UNKNOWN_NAME, f"there is nothing named `{name}` here", help=help)


def _without_prefix(scope: Scope, name: str) -> str:
    """The help for a habit such as `np.sum` or `torch.nn.functional.relu`."""
    if module := library.module_declaring(name):
        return f"add `import {module} {{ {name} }}`, and write `{name}` with no prefix"
    if name in habits.NAMES:
        return habits.NAMES[name]
    if name in ("array", "asarray"):
        name = "tensor"
    if declared(scope, name) is not None:
        return f"builtins need no prefix: write `{name}`"
    return suggestion(name, table.prelude()) or f"builtins need no prefix, and there is none named `{name}`"


def _mention(scope: Scope, term: Term) -> Term:
    match term:
        case Variable(cell, kept):
            return marks.apply(scope, scope.load(cell), kept) if kept else scope.load(cell)
        case Declared(item) if isinstance(item.node, ast.Const):
            return declarations.constant(scope, item)
        case Declared(item) if isinstance(item.node, ast.Alias) and not item.node.generics:
            return type_forms.as_refined(scope, Operand(term, scope.span))
        case _:
            return term


def callee(scope: Scope, node: ast.Expr) -> Operand:
    """A call looks past a local name that cannot be called, so `let mean = mean(x)` hides nothing from it."""
    found = maybe(scope, node)
    if isinstance(node, ast.Name) and node.name in scope.names and not calls.is_callable(found.term):
        outer = declared(scope, node.name)
        if outer is not None and found.term is not FAILED:
            return found.holding(_mention(scope, outer))
    return found


def tuple_item(node: ast.TupleItem) -> Position:
    return Position(Operand(integer(node.index), node.span))


def _attribute(scope: Scope, whole: Operand, node: ast.Attribute) -> Term:
    if isinstance(whole.term, MeshOf):
        return meshes.axis(scope, whole.term, node.name)
    return indexing.attribute(scope, whole, node)


def _subscript(scope: Scope, node: ast.Subscript) -> Term:
    if isinstance(node.value, ast.Attribute) and node.value.name == "masked":
        owner = operand(scope, node.value.value)
        if isinstance(owner.term, Value) and masking.is_mask(node.value, owner):
            return indexing.read(
                scope, owner.term, masking.select(scope, owner, indexing.subscripts(scope, node.items))
            )
        whole = Operand(_attribute(scope.at(node.value.span), owner, node.value), node.value.span)
    else:
        whole = type_forms.unhidden(maybe(scope, node.value))
    if whole.term is Marker.TILE:
        return kernels.tile_type(scope, node.items)
    if whole.term is FAILED:
        for item in node.items:
            if not isinstance(item, ast.Slice | ast.Splat):
                elaborate(scope, item)
        raise RefusedError
    if type_forms.is_former(whole.term):
        return type_forms.applied(scope, whole, spliced(scope, node.items, None))
    if isinstance(whole.term, Sparsity):
        return sparsity.applied(scope, whole.term, operands(scope, node.items))
    return indexing.subscript(scope, whole, indexing.subscripts(scope, node.items))


def spliced(scope: Scope, items: Iterable[ast.Expr], hint: Expected | None) -> list[Operand]:
    found = []
    for node in items:
        if not isinstance(node, ast.Splat):
            found.append(maybe(scope, node, hint))
            continue
        inner = operand(scope, node.value)
        if not isinstance(inner.term, ListOf | TupleOf):
            scope.at(node.span).refuse(
                Code.OPERAND, "`*` needs a pack, a shape or a list literal", inner.label
            )
        found += [Operand(item, node.span) for item in inner.term.items]
    return _sound(found)


def _sequence(scope: Scope, node: ast.Tuple | ast.ListLiteral, expected: Expected | None) -> Term:
    wanted, binds = (expected.type, expected.binds) if expected else (None, ())
    if isinstance(node, ast.ListLiteral):
        hint = Expected(wanted.item, None, binds) if isinstance(wanted, ListType) else None
        return ListOf(tuple(each.term for each in spliced(scope, node.items, hint)))
    hints: list[Expected | None] = [None] * len(node.items)
    if isinstance(wanted, TupleType) and len(wanted.items) == len(node.items):
        hints = [Expected(item, None, binds) for item in wanted.items]
    found = _sound([maybe(scope, item, hint) for item, hint in zip(node.items, hints, strict=True)])
    return TupleOf(tuple(each.term for each in found))


def _unary(scope: Scope, node: ast.Unary) -> Term:
    inner = operand(scope, node.operand)
    if node.operator == "not":
        return conditions.negation(scope, inner)
    return elementwise.apply(scope, "negate", (inner,), "`-`") if node.operator == "-" else inner.term


def _binary(scope: Scope, node: ast.Binary) -> Term:
    """Walks down the left in a loop, so that a long sum does not use up the stack."""
    spine = [node]
    while isinstance(spine[-1].left, ast.Binary):
        spine.append(spine[-1].left)
    left = maybe(scope, spine[-1].left)
    for link in reversed(spine):
        left = Operand(_link(scope.at(link.span), link, left), link.span)
    return left.term


def _link(scope: Scope, node: ast.Binary, left: Operand) -> Term:
    return scope.attempt(lambda: combine(scope, node.operator, left, node.right)) or FAILED


def combine(scope: Scope, operator: ast.BinaryOperator, left: Operand, right: ast.Expr) -> Term:
    """`left operator right`, where the left is already elaborated and may have failed."""
    if operator in ("and", "or"):
        function: ops.Elementwise = "and" if operator == "and" else "or"
        return conditions.connective(scope, function, left, lambda inner: operand(inner, right))
    if operator in ("+", "-") and isinstance(left.term, Dimension) and meshes.is_written_split(scope, right):
        help = (
            f"put the sum in parentheses: `({left.code} {operator} {right.span.text.replace(' @', ') @', 1)}`"
        )
        scope.refuse(Code.LAYOUT, f"`@` binds more tightly than `{operator}`", help=help)
    pair = _sound([left, maybe(scope, right)])
    if operator == "@":
        is_split = meshes.is_split(*(each.term for each in pair))
        return meshes.split(scope, *pair) if is_split else contract.matmul(scope, *pair)
    return elementwise.apply(scope, _OPERATORS[operator], pair, f"`{operator}`")
