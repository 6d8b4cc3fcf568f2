"""Builds the tree as the parser reduces: one method for each rule or alias of grammar.lark.

The grammar is a little wider than the language, so that what lies between gets a precise message here.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeAlias

from kina_syntax import ast
from kina_syntax.diagnostic import Diagnostic
from kina_syntax.lexer import Token
from kina_syntax.source import Span

Parts: TypeAlias = list[Any]


class MalformedError(Exception):
    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic.title)
        self.diagnostic = diagnostic


class Builder:
    """Holds no state, so one serves every thread."""

    def _sequence(self, parts: Parts) -> tuple[ast.Node, ...]:
        return tuple(part for part in parts if not isinstance(part, Token))

    def _optional(self, parts: Parts) -> ast.Node | None:
        return parts[-1] if parts else None

    generics = parameters = fields = where = types = patterns = items = _sequence
    operations = effects = clauses = _sequence
    requires = _sequence
    result = annotation = default = bound = _optional

    # Declarations

    def function(self, parts: Parts) -> ast.Function:
        keyword, name, generics, _, parameters, _, (result, where, effects, requires), body = parts
        signature = (name.text, generics, _typed(parameters), result, where)
        contract = (effects, requires, keyword.text == "kernel")
        return ast.Function(*signature, body, *contract, **_named(name, parts))

    def contract(self, parts: Parts) -> Parts:
        return [*parts, (), ()]

    def bounded_contract(self, parts: Parts) -> Parts:
        return [*parts[0], ()]

    def requires_then_facts(self, parts: Parts) -> Parts:
        opening, requires, *facts, effects = parts
        return self.requiring_contract([opening, requires, effects, facts])

    def requiring_contract(self, parts: Parts) -> Parts:
        (result, facts, effects), requires, *later, more_facts = parts
        return [result, (*facts, *more_facts), later[0] if later else effects, requires]

    def unbounded(self, parts: Parts) -> Parts:
        return [self._optional(parts), (), ()]

    def facts_alone(self, parts: Parts) -> Parts:
        return self.facts_then_effects([*parts, ()])

    def facts_then_effects(self, parts: Parts) -> Parts:
        result, *where, effects = parts
        return [result, tuple(where), effects]

    def effects_then_facts(self, parts: Parts) -> Parts:
        *result, effects, where = parts
        return [self._optional(result), where, effects]

    def effect(self, parts: Parts) -> ast.Effect:
        _, name, generics, _, operations, _ = parts
        return ast.Effect(name.text, generics, operations, **_named(name, parts))

    def operation(self, parts: Parts) -> ast.Operation:
        _, name, generics, _, parameters, _, result, where = parts
        place = _named(name, [*parts[:-1], *where])
        return ast.Operation(name.text, generics, _typed(parameters), result, where, **place)

    def applied_effect(self, parts: Parts) -> ast.Subscript:
        return self.type_subscript([self.name(parts), *parts[1:]])

    def struct(self, parts: Parts) -> ast.Struct:
        _, name, generics, where, _, fields, _ = parts
        return ast.Struct(name.text, generics, where, fields, **_named(name, parts))

    def alias(self, parts: Parts) -> ast.Alias:
        _, name, generics, value = parts
        return ast.Alias(name.text, generics, value, **_named(name, parts))

    def const(self, parts: Parts) -> ast.Const:
        _, name, annotation, value = parts
        return ast.Const(name.text, annotation, value, **_named(name, parts))

    def format_(self, parts: Parts) -> ast.Format:
        _, name, generics, indices, levels = parts
        return ast.Format(name.text, generics, indices, levels, **_named(name, parts))

    def structure(self, parts: Parts) -> ast.Structure:
        _, name, generics, _, indices, _, fact = parts
        return ast.Structure(name.text, generics, indices, fact, **_named(name, parts))

    def import_(self, parts: Parts) -> ast.Import:
        _, path, _, names, _ = parts
        return ast.Import(tuple(name.text for name in path), names, span=_span(parts), path_span=_span(path))

    def path(self, parts: Parts) -> Parts:
        return parts if len(parts) == 1 else [*parts[0], parts[2]]

    def imported(self, parts: Parts) -> tuple[ast.Name, ...]:
        return tuple(self.name([token]) for token in parts)

    def generic(self, parts: Parts) -> ast.Generic:
        name, kind, default = parts
        return ast.Generic(name.text, False, kind, default, **_named(name, parts))

    def variadic(self, parts: Parts) -> ast.Generic:
        return ast.Generic(parts[1].text, True, None, None, **_named(parts[1], parts))

    def parameter(self, parts: Parts) -> ast.Parameter:
        name, annotation, default = parts
        return ast.Parameter(name.text, annotation, default, **_named(name, parts))

    def field(self, parts: Parts) -> ast.Field:
        return ast.Field(parts[0].text, parts[2], **_named(parts[0], parts))

    # Types

    def function_type(self, parts: Parts) -> ast.FunctionType:
        return ast.FunctionType(_plain(parts[2]), parts[4], span=_span(parts))

    def bounded_function_type(self, parts: Parts) -> ast.FunctionType:
        return ast.FunctionType(_plain(parts[2]), parts[4], parts[5], span=_span([parts[0], *parts[5]]))

    def requiring_function_type(self, parts: Parts) -> ast.FunctionType:
        first, _, parameters, _, result, *effects, requires = parts
        bound = effects[0] if effects else ()
        return ast.FunctionType(_plain(parameters), result, bound, requires, span=_span([first, *requires]))

    def refined(self, parts: Parts) -> ast.Refined:
        return ast.Refined(parts[0], parts[1], span=_span([parts[0], *parts[1]]))

    def refinements(self, parts: Parts) -> tuple[ast.Expr, ...]:
        return (parts[0],) if len(parts) == 1 else (*parts[0], parts[2])

    def applied_refinement(self, parts: Parts) -> ast.Call | ast.Subscript:
        applied = self.call if parts[1].type == "LPAR" else self.type_subscript
        return applied([self.name(parts), *parts[1:]])

    def by_path(self, parts: Parts) -> ast.ByPath:
        return ast.ByPath(tuple(parts[1:-1]), span=_span(parts))

    def located(self, parts: Parts) -> ast.Located:
        steps, _, refinements = parts
        path = tuple(step.text for step in steps)
        return ast.Located(path, refinements, span=_span([*steps, *refinements]), path_span=_span(steps))

    def steps(self, parts: Parts) -> Parts:
        return parts[::2]

    def run_time_dim(self, parts: Parts) -> ast.RunTimeDim:
        return ast.RunTimeDim(parts[1].text, span=_span(parts))

    def type_subscript(self, parts: Parts) -> ast.Subscript:
        return ast.Subscript(parts[0], parts[2], span=_span(parts))

    # Statements

    def block(self, parts: Parts) -> ast.Block:
        return ast.Block(tuple(parts[1:-1]), span=_span(parts))

    def statement(self, parts: Parts) -> ast.ExprStatement:
        return ast.ExprStatement(parts[0], span=parts[0].span)

    def let(self, parts: Parts) -> ast.Let:
        binder, pattern, annotation, value = parts
        return ast.Let(pattern, annotation, value, binder.text == "var", span=_span(parts))

    def assign(self, parts: Parts) -> ast.Assign:
        targets = [parts[0]]
        while targets:
            if isinstance(target := targets.pop(), ast.Tuple):
                targets += target.items
            else:
                _check_target(target)
        return ast.Assign(parts[0], None, parts[1], span=_span(parts))

    def update(self, parts: Parts) -> ast.Assign:
        target, operator, value = parts
        _check_target(target)
        return ast.Assign(target, operator.text[:-1], value, span=_span(parts))

    def for_(self, parts: Parts) -> ast.For:
        return ast.For(parts[1], parts[2], parts[3], span=_span(parts))

    def parallel(self, parts: Parts) -> ast.Parallel:
        return ast.Parallel(tuple(parts[1:-1]), parts[-1], span=_span(parts))

    def grid_axis(self, parts: Parts) -> ast.GridAxis:
        return ast.GridAxis(parts[0].text, parts[1], **_named(parts[0], parts))

    def while_(self, parts: Parts) -> ast.While:
        return ast.While(parts[1], parts[2], span=_span(parts))

    def require(self, parts: Parts) -> ast.Require:
        return ast.Require(parts[1], span=_span(parts))

    def range_(self, parts: Parts) -> ast.Range:
        return ast.Range(*parts, span=_span(parts))

    def name_pattern(self, parts: Parts) -> ast.Pattern:
        (name,) = parts
        return (
            ast.Wildcard(span=name.span) if name.text == "_" else ast.NamePattern(name.text, span=name.span)
        )

    def tuple_pattern(self, parts: Parts) -> ast.TuplePattern:
        return ast.TuplePattern(_tuple_items(parts), span=_span(parts))

    # Expressions

    def name(self, parts: Parts) -> ast.Name:
        return ast.Name(parts[0].text, span=parts[0].span)

    def literal(self, parts: Parts) -> ast.Expr:
        span = parts[0].span
        match parts[0].value:
            case bool(truth):
                return ast.Boolean(truth, span=span)
            case int(whole):
                return ast.Integer(whole, span=span)
            case float(real):
                return ast.Float(real, span=span)
            case str(text):
                return ast.String(text, span=span)
            case None:
                return ast.NoneLiteral(span=span)
            case _:
                return ast.EllipsisLiteral(span=span)

    def binary(self, parts: Parts) -> ast.Binary:
        left, operator, right = parts
        return ast.Binary(operator.text, left, right, span=left.span.to(right.span))

    def unary(self, parts: Parts) -> ast.Unary:
        return ast.Unary(parts[0].text, parts[1], span=_span(parts))

    def compare(self, parts: Parts) -> ast.Compare:
        return ast.Compare(tuple(token.text for token in parts[1::2]), tuple(parts[::2]), span=_span(parts))

    def target_has(self, parts: Parts) -> ast.TargetHas:
        return ast.TargetHas(parts[1], span=_span(parts))

    def group(self, parts: Parts) -> ast.Node:
        inner: ast.Node = parts[1]
        return replace(inner, span=_span(parts))

    def tuple_(self, parts: Parts) -> ast.Tuple:
        return ast.Tuple(_plain(_tuple_items(parts)), span=_span(parts))

    def list_(self, parts: Parts) -> ast.ListLiteral:
        return ast.ListLiteral(_plain(parts[1], ast.Splat), span=_span(parts))

    def subscript(self, parts: Parts) -> ast.Subscript:
        return ast.Subscript(parts[0], _plain(parts[2], ast.Splat, ast.Slice), span=_span(parts))

    def call(self, parts: Parts) -> ast.Call:
        arguments: list[ast.Expr] = []
        keywords: dict[str, ast.Keyword] = {}
        for item in _plain(parts[2], ast.Keyword):
            if isinstance(item, ast.Keyword):
                if item.name in keywords:
                    raise _malformed("K1120", f"`{item.name}` is given twice in this call", item.name_span)
                keywords[item.name] = item
            elif keywords:
                title = "a positional argument cannot follow a keyword argument"
                raise _malformed("K1120", title, item.span, "move it to the front, or give it its name")
            else:
                arguments.append(item)
        return ast.Call(parts[0], tuple(arguments), tuple(keywords.values()), span=_span(parts))

    def attribute(self, parts: Parts) -> ast.Attribute:
        return ast.Attribute(parts[2].text, parts[0], **_named(parts[2], parts))

    def tuple_item(self, parts: Parts) -> ast.TupleItem:
        value, _, position = parts
        if not position.text.isdigit():
            raise _malformed("K1060", "expected a field's name or a position after `.`", position.span)
        return ast.TupleItem(value, position.value, span=_span(parts))

    def closure(self, parts: Parts) -> ast.Closure:
        return ast.Closure(parts[2], parts[4], parts[5], span=_span(parts))

    def if_(self, parts: Parts) -> ast.If:
        return ast.If(parts[1], parts[2], parts[3] if len(parts) > 3 else None, span=_span(parts))

    def handle(self, parts: Parts) -> ast.Handle:
        _, body, *effects, _, clauses, _ = parts
        return ast.Handle(body, effects[0] if effects else (), clauses, span=_span(parts))

    def route(self, parts: Parts) -> ast.Route:
        _, rows, experts, gates, *count = parts
        return ast.Route(rows, experts, gates, count[0] if count else None, span=_span(parts))

    def clause(self, parts: Parts) -> ast.Clause:
        name, generics, _, parameters, _, body = parts
        return ast.Clause(name.text, generics, parameters, body, **_named(name, parts))

    def clause_generics(self, parts: Parts) -> tuple[ast.Name, ...]:
        return tuple(parts[1]) if parts else ()

    indices = clause_generics

    def return_clause(self, parts: Parts) -> ast.ReturnClause:
        return ast.ReturnClause(parts[1], parts[2], span=_span(parts))

    def keyword(self, parts: Parts) -> ast.Keyword:
        return ast.Keyword(parts[0].text, parts[1], **_named(parts[0], parts))

    def splat(self, parts: Parts) -> ast.Splat:
        return ast.Splat(parts[1], span=_span(parts))

    def slice_(self, parts: Parts) -> ast.Slice:
        start, stop, step = (*parts[::2], None)[:3]
        return ast.Slice(start, stop, step, span=_span(parts))


_MISPLACED = {
    ast.Splat: ("`*` spreads only into a shape or a list", "as in `f32[*A, N]` or `[*A, N]`"),
    ast.Slice: ("a slice stands only in a subscript", "as in `x[a:b]`; a keyword argument is `name = value`"),
    ast.Keyword: ("`name = value` stands only in a call", "a comparison is `==`"),
}


def _plain(items: tuple[Any, ...], *allowed: type[ast.Node]) -> tuple[Any, ...]:
    """The items, unless one is a splat, slice or keyword where that is not `allowed`."""
    for item in items:
        if type(item) in _MISPLACED and type(item) not in allowed:
            title, cure = _MISPLACED[type(item)]
            raise _malformed("K1130", title, item.span, cure)
    return items


def _typed(parameters: tuple[ast.Parameter, ...]) -> tuple[ast.Parameter, ...]:
    for parameter in parameters:
        if parameter.type is None:
            cure = f"write it after the name, as in `{parameter.name}: f32[N]`"
            raise _malformed("K1110", f"parameter `{parameter.name}` needs a type", parameter.span, cure)
    return parameters


def _check_target(target: ast.Expr) -> None:
    root = target
    while isinstance(root, ast.Attribute | ast.TupleItem | ast.Subscript):
        root = root.value
    if not isinstance(root, ast.Name):
        cure = "assign to a `var`, or to a field or an element of one; a comparison is `==`"
        raise _malformed("K1100", "this cannot be assigned to", target.span, cure)


def _tuple_items(parts: Parts) -> tuple[Any, ...]:
    return () if len(parts) == 2 else (parts[1], *parts[2])


def _span(parts: Parts) -> Span:
    """From the first part to the last, leaving out optional parts that are absent."""
    first, last = parts[0], parts[-1]
    if first is None or last is None:
        first, *_, last = [part for part in parts if part is not None] * 2
    span: Span = first.span.to(last.span)
    return span


def _named(name: Token, parts: Parts) -> dict[str, Any]:
    return {"span": _span(parts), "name_span": name.span}


def _malformed(code: str, title: str, span: Span, cure: str | None = None) -> MalformedError:
    return MalformedError(Diagnostic("error", code, title, span, help=cure))
