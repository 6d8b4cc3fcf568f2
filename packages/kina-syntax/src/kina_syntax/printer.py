"""Writes a tree as source text that parses back to an equal tree, comments included."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from kina_syntax import ast
from kina_syntax.lexer import ESCAPES

__all__ = ["unparse"]

_OR, _AND, _NOT, _COMPARE, _SUM, _PRODUCT, _SIGNED, _POWER, _ATOM = range(1, 10)
_LEVELS = {"or": _OR, "and": _AND, "+": _SUM, "-": _SUM, "**": _POWER}
_ESCAPED = {ord(character): f"\\{letter}" for letter, character in ESCAPES.items() if letter != "'"}

_Items: TypeAlias = Sequence[ast.Node]


def unparse(node: ast.Node) -> str:
    """The text of any node. A declaration that had a syntax error comes out as it was written."""
    match node:
        case ast.Module(declarations, comments):
            texts = [_with_comments(item, unparse(item), "") for item in declarations]
            return "\n\n".join(filter(None, (*texts, "\n".join(_comment_lines(comments))))) + "\n"
        case ast.Broken() | ast.Function(body=None):
            return node.span.text
        case ast.Function(name, generics, parameters, result, where, ast.Block() as body, effects):
            bounded = bool(effects or node.requires)
            signature = (
                f"{name}{_generics(generics)}{_list('()', parameters)}{_result(result, effects, bounded)}"
            )
            requires = _joined("requires ", node.requires) + " " * bool(node.requires)
            return (
                f"{'kernel' if node.is_kernel else 'fn'} {signature}{_where(where)}{requires}{unparse(body)}"
            )
        case ast.Effect(name, generics, operations, comments):
            return f"effect {name}{_generics(generics)} {_lines('{}', operations, '', comments)}"
        case ast.Operation(name, generics, parameters, result, where):
            signature = f"fn {name}{_generics(generics)}{_list('()', parameters)}{_result(result, (), False)}"
            return signature + _joined(" where ", where)
        case ast.Struct(name, generics, where, fields, comments):
            return f"struct {name}{_generics(generics)}{_where(where)}{_lines('{}', fields, ',', comments)}"
        case ast.Alias(name, generics, value):
            return f"type {name}{_generics(generics)} = {unparse(value)}"
        case ast.Const(name, annotation, value):
            return f"const {name}{_after(': ', annotation)} = {unparse(value)}"
        case ast.Format(name, generics, indices, value):
            named = _list("()", indices) if indices else ""
            return f"format {name}{_generics(generics)}{named} = {unparse(value)}"
        case ast.Structure(name, generics, indices, value):
            return f"structure {name}{_generics(generics)}{_list('()', indices)} = {unparse(value)}"
        case ast.Import(path, names):
            return f"import {'.'.join(path)} {_list(('{ ', ' }'), names)}"
        case ast.Generic(name, variadic, kind, default):
            return "*" * variadic + name + _after(": ", kind) + _after(" = ", default)
        case ast.Parameter(name, annotation, default):
            return name + _after(": ", annotation) + _after(" = ", default)
        case ast.Field(name, annotation):
            return f"{name}: {unparse(annotation)}"

        case ast.Let(pattern, annotation, value, mutable):
            binder = "var" if mutable else "let"
            return f"{binder} {unparse(pattern)}{_after(': ', annotation)} = {unparse(value)}"
        case ast.Assign(target, operator, value):
            return f"{unparse(target)} {operator or ''}= {unparse(value)}"
        case ast.For(pattern, iterable, body):
            return f"for {unparse(pattern)} in {unparse(iterable)} {unparse(body)}"
        case ast.Range(start, stop, step):
            texts = [unparse(start), unparse(stop)]
            return (" .. " if texts[0][-1] == "." or texts[1][0] == "." else "..").join(texts) + _after(
                " by ", step
            )
        case ast.Parallel(axes, body):
            return f"{_joined('parallel ', axes)} {unparse(body)}"
        case ast.GridAxis(name, positions):
            return f"{name} in {unparse(positions)}"
        case ast.TargetHas(capability):
            return f"target has {unparse(capability)}"
        case ast.While(condition, body):
            return f"while {unparse(condition)} {unparse(body)}"
        case ast.Require(condition):
            return f"require {unparse(condition)}"
        case ast.ExprStatement(value):
            return unparse(value)

        case ast.Name(name) | ast.NamePattern(name):
            return name
        case ast.Wildcard():
            return "_"
        case ast.Integer(number) | ast.Float(number):
            return repr(number)
        case ast.Boolean(truth):
            return "true" if truth else "false"
        case ast.String(text):
            return f'"{text.translate(_ESCAPED)}"'
        case ast.NoneLiteral():
            return "None"
        case ast.EllipsisLiteral():
            return "..."
        case ast.RunTimeDim(name):
            return f"?{name}"
        case ast.Tuple(items) | ast.TuplePattern(items):
            return _list(("(", ",)") if len(items) == 1 else "()", items)
        case ast.ListLiteral(items):
            return _list("[]", items)
        case ast.Splat(value):
            return "*" + _operand(value, _ATOM)
        case ast.Slice(start, stop, step):
            return f"{_after('', start)}:{_after('', stop)}{_after(':', step)}"
        case ast.Unary(sign, operand):
            return ("not " if sign == "not" else sign) + _operand(operand, _level(node))
        case ast.Binary(operator, left, right):
            levels = (_ATOM, _SIGNED) if operator == "**" else (_level(node), _level(node) + 1)
            return f"{_operand(left, levels[0])} {operator} {_operand(right, levels[1])}"
        case ast.Compare(operators, operands):
            texts = [_operand(operand, _SUM) for operand in operands]
            return texts[0] + "".join(f" {op} {text}" for op, text in zip(operators, texts[1:], strict=True))
        case ast.Call(callee, arguments, keywords):
            return _operand(callee, _ATOM) + _list("()", (*arguments, *keywords))
        case ast.Keyword(name, value):
            return f"{name} = {unparse(value)}"
        case ast.Subscript(value, items):
            return _operand(value, _ATOM) + _list("[]", items)
        case ast.Attribute(name, value):
            return f"{_before_dot(value)}.{name}"
        case ast.TupleItem(value, index):
            return f"{_before_dot(value)}.{index}"
        case ast.Block(statements, comments):
            return _lines("{}", statements, "", comments)
        case ast.If(condition, then, otherwise):
            return f"if {unparse(condition)} {unparse(then)}{_after(' else ', otherwise)}"
        case ast.Closure(parameters, result, body):
            return f"fn{_list('()', parameters)}{_after(' -> ', result)} {unparse(body)}"
        case ast.FunctionType(parameter_types, result, effects, capabilities):
            bounded = bool(effects or capabilities)
            text = f"fn{_list('()', parameter_types)}{_result(result, effects, bounded)}"
            # Or the list of effects would run on into what follows it.
            return f"({text}{_joined(' requires ', capabilities)})" if bounded else text
        case ast.Refined(plain, refinements):
            return f"{_operand(plain, _SUM)} is {' and '.join(map(unparse, refinements))}"
        case ast.ByPath(located):
            return _list("()", located)
        case ast.Located(path, refinements):
            # A leading position would take the dot as part of itself.
            steps = (path[0] + " " * (path[0].isdigit() and len(path) > 1), *path[1:])
            return f"{'.'.join(steps)}: {' and '.join(map(unparse, refinements))}"
        case ast.Route(rows, experts, gates, count):
            texts = [_operand(part, _SUM) for part in (rows, experts, gates, count) if part is not None]
            return " ".join(map(" ".join, zip(("route", "to", "where", "top"), texts, strict=False)))
        case ast.Handle(body, effects, clauses):
            return f"handle {unparse(body)}{_joined(' with ', effects)} {_lines('{}', clauses, ',')}"
        case ast.Clause(name, generics, patterns, body):
            return f"{name}{_generics(generics)}{_list('()', patterns)} => {unparse(body)}"
        case ast.ReturnClause(pattern, body):
            return f"return {unparse(pattern)} => {unparse(body)}"
    raise TypeError(f"{type(node).__name__} is not a kind of node that the parser makes")


def _level(node: ast.Node) -> int:
    match node:
        case ast.FunctionType() | ast.Route():
            return 0
        case ast.Refined():
            return _OR
        case ast.Binary(operator):
            return _LEVELS.get(operator, _PRODUCT)
        case ast.Unary(sign):
            return _NOT if sign == "not" else _SIGNED
        case ast.Compare() | ast.TargetHas():
            return _COMPARE
    return _ATOM


def _operand(node: ast.Node, least: int) -> str:
    return unparse(node) if _level(node) >= least else f"({unparse(node)})"


def _before_dot(node: ast.Node) -> str:
    """A literal would take the dot as part of itself."""
    merges = isinstance(node, ast.Integer | ast.Float | ast.String | ast.EllipsisLiteral)
    return _operand(node, _ATOM + merges)


def _after(prefix: str, node: ast.Node | None) -> str:
    return "" if node is None else prefix + unparse(node)


def _joined(prefix: str, items: _Items) -> str:
    return prefix + ", ".join(map(unparse, items)) if items else ""


def _result(result: ast.Node | None, effects: _Items, bounded: bool) -> str:
    """A function type is in parentheses if it would take the `with` or `requires` for its own."""
    text = "" if result is None else f" -> {_operand(result, _OR if bounded else 0)}"
    return text + _joined(" with ", effects)


def _generics(generics: _Items) -> str:
    return _list("[]", generics) if generics else ""


def _where(facts: _Items) -> str:
    """The clause, with the space or newline that goes before the `{` after it."""
    return _list((" where ", " "), facts, broken=(" where", "")) if facts else " "


def _list(brackets: Sequence[str], items: _Items, broken: Sequence[str] | None = None) -> str:
    """Items with commas: on one line, unless one has a comment."""
    if any(item.comments != ast.Comments() for item in items):
        return _lines(broken or (brackets[0][0], brackets[1][-1]), items, ",")
    return brackets[0] + ", ".join(map(unparse, items)) + brackets[1]


def _lines(brackets: Sequence[str], items: _Items, ending: str, comments: Sequence[ast.Comment] = ()) -> str:
    parts = [*_comment_lines(comments), *(_with_comments(item, unparse(item), ending) for item in items)]
    lines = [f"  {line}" if line else "" for part in parts for line in part.split("\n")]
    return "\n".join((brackets[0], *lines, brackets[1])) if lines else "".join(brackets)


def _with_comments(item: ast.Node, text: str, ending: str) -> str:
    comments = item.comments
    beside = f"  #{comments.beside.text}" if comments.beside else ""
    return "\n".join(
        (*_comment_lines(comments.above), text + ending + beside, *_comment_lines(comments.below))
    )


def _comment_lines(comments: Sequence[ast.Comment]) -> list[str]:
    return [f"#{comment.text}" + "\n" * comment.detached for comment in comments]
