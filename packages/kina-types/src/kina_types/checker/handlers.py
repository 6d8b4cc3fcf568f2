"""`handle`, its clauses, and `resume`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NoReturn

from kina_syntax import ast
from kina_types.checker import conversion, declarations, effects, expressions, nodes, statements, type_forms
from kina_types.checker.codes import Code
from kina_types.checker.frames import Body
from kina_types.checker.habits import suggestion
from kina_types.checker.inference import Inference
from kina_types.checker.scope import RefusedError, Scope
from kina_types.checker.terms import (
    DISCARDED,
    FAILED,
    UNIT,
    Builtin,
    Declared,
    Expected,
    Operand,
    Variable,
    plural,
)
from kina_types.checker.units import EffectItem, Item
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.effects import misplaced_resumes, operation_type, performed
from kina_types.core.ir import Block, Effect, Function, Generic, Kind, Statement, Value
from kina_types.core.kinds import own_argument
from kina_types.core.types import CellType, EffectType, Type


def handle(scope: Scope, node: ast.Handle, expected: Expected | None) -> Value:
    """T-Handle. Nothing that the body shows is known after it, since a clause may cut it short."""
    written = {effect.name: effect for effect in effects.bound(scope, node.effects) or ()}
    clauses = [clause for clause in node.clauses if isinstance(clause, ast.Clause)]
    finals = [clause for clause in node.clauses if isinstance(clause, ast.ReturnClause)]
    for extra in finals[1:]:
        scope.at(extra.span).refuse(Code.CLAUSES, "a handler has at most one `return` clause")
    operations = scope.attempt(lambda: _operations(scope, clauses, written))
    is_dropped = expected is DISCARDED and not any(map(_uses_the_answer, clauses))
    if not is_dropped and (expected is DISCARDED or (expected and expected.binds)):
        expected = None

    inner = scope.nested()
    for clause, item in zip(clauses, operations or (), strict=False):
        inner.expect(_suggested(scope, clause, item))
    inner.expect(written.values())
    reported = len(scope.unit.run.diagnostics)
    value, type_ = _result(inner, node.body, None if finals else expected)
    body = inner.finish([value])
    inner.body.doubtful |= len(scope.unit.run.diagnostics) > reported

    after, parameter = scope.nested(), Value("", type_)
    value = parameter
    for final in finals:
        statements.bind(after, final.pattern, Operand(parameter, final.pattern.span))
        value, type_ = _result(after, final.body, expected)
    returns = after.finish([value], [parameter])

    if operations is None:
        raise RefusedError
    handled = dict.fromkeys(item.effect for item in operations if item.effect)
    instances = {each: written.get(each.name) or _instance(scope, each, inner, body) for each in handled}
    answer = DISCARDED if is_dropped else Expected(type_, "a clause gives the value of its `handle`, so it")
    checked = [
        scope.attempt(
            partial(_clause, scope.at(clause.span), clause, item.effect, instances[item.effect], answer)
        )
        for clause, item in zip(clauses, operations, strict=True)
        if item.effect
    ]
    if None in checked:
        raise RefusedError
    return scope.emit(ops.Handle(body, tuple(filter(None, checked)), returns), (), type_)


def _result(inner: Scope, node: ast.Expr, expected: Expected | None) -> tuple[Value, Type]:
    """The value of the body or of a clause, and its type outside."""
    if expected is DISCARDED:
        expressions.elaborate(inner, node, DISCARDED)
        return inner.emit(ops.Build(), (), DISCARDED.type), DISCARDED.type
    if expected and expected.subject:
        return expressions.checked(inner, node, expected)[0], expected.type
    found = expressions.operand(inner, node, expected)
    value = conversion.value(inner, found)
    for name in inner.escaping(value.type):
        title = f"the size {name} is found inside `handle`, and a clause may leave before it is"
        help = "use the value inside what is handled, or give it a size that is known outside"
        inner.at(found.span).refuse(Code.CLAUSE_ESCAPE, title, f"this is {show(value.type)}", help)
    return value, value.type


def _uses_the_answer(clause: ast.Clause) -> bool:
    """Whether the value of a `resume` may be needed, other than as that of the clause."""

    def dropped(node: ast.Node | None) -> int:
        match node:
            case ast.Call(ast.Name("resume")):
                return 1
            case ast.ExprStatement(value):
                return dropped(value)
            case ast.Block(inner):
                return sum(map(dropped, inner))
            case ast.If(_, then, otherwise):
                return dropped(then) + dropped(otherwise)
            case _:
                return 0

    names = [each.name for each in nodes.descendants(clause) if isinstance(each, ast.Name)]
    return names.count("resume") > dropped(clause.body)


def _suggested(scope: Scope, clause: ast.Clause, item: Item) -> list[EffectType]:
    """The instance that a clause such as `get() => resume(state)` is for, if it is that plain."""
    match clause:
        case ast.Clause(_, (), (), ast.Call(ast.Name("resume"), (ast.Name(name),))):
            term = scope.names.get(name)
        case _:
            return []
    if isinstance(term, Variable) and isinstance(term.cell.type, CellType):
        term = Value(name, term.cell.type.content)
    signature = scope.attempt(lambda: declarations.signature(scope, item))
    if not isinstance(term, Value) or not signature or not signature.result or not item.effect:
        return []
    inference = Inference(scope, signature.generics, {})
    if not inference.match(signature.result, Operand(term, clause.span)) or inference.open:
        return []
    return [EffectType(item.effect.name, tuple(inference.solved[each.name] for each in item.effect.generics))]


def _operations(scope: Scope, clauses: Sequence[ast.Clause], written: Mapping[str, EffectType]) -> list[Item]:
    """The operation of each clause. One that is in sight brings the others of its effect with it."""
    terms = [scope.unit.names.get(clause.name) for clause in clauses]
    named = [term.item.effect for term in terms if isinstance(term, Declared) and term.item.effect]
    for name in written.keys() - scope.unit.run.effects.keys():
        scope.refuse(Code.CLAUSES, f"no handler can take {name}")
    listed = [scope.unit.run.effects[name] for name in written]
    known = {name: item for effect in (*named, *listed) for name, item in effect.operations.items()}
    found: dict[Item, None] = {}
    for clause, term in zip(clauses, terms, strict=True):
        here = scope.at(clause.name_span)
        if clause.name not in known:
            if term is FAILED:
                raise RefusedError
            names = scope.unit.names.items()
            visible = (name for name, each in names if isinstance(each, Declared) and each.item.effect)
            help = suggestion(clause.name, [*known, *visible]) or "declare or import its `effect`"
            here.refuse(
                Code.UNKNOWN_OPERATION, f"`{clause.name}` is not an operation of an effect", help=help
            )
        if known[clause.name] in found:
            here.refuse(Code.CLAUSES, f"this handler already has a clause for `{clause.name}`")
        found[known[clause.name]] = None
    for effect in dict.fromkeys([*listed, *(item.effect for item in found if item.effect)]):
        if missing := [f"`{name}`" for name, item in effect.operations.items() if item not in found]:
            title = f"this handler of {effect.name} has no clause for {', '.join(missing)}"
            scope.refuse(Code.CLAUSES, title, help="to pass an operation on, write `op(x) => resume(op(x))`")
    return list(found)


def _instance(scope: Scope, effect: EffectItem, inner: Scope, body: Block) -> EffectType:
    """The generic arguments with which the body performs the effect."""
    if not effect.generics:
        return EffectType(effect.name)
    run = scope.unit.run

    def function(name: str) -> Function | None:
        item = next(item for item in run.needed if item.name == name)
        declarations.check(item)
        return item.function

    def declared(name: str) -> Effect | None:
        return effects.in_core(run.effects[name])

    generics = [Generic(name, kind) for name, kind in scope.frame.kinds.items()]
    found = performed(generics, _statements_before(scope.body), body, function, declared)
    instance = next((each for each in found if each.name == effect.name), inner.body.effects.get(effect.name))
    if instance is None:
        if inner.body.doubtful:
            raise RefusedError
        name = effect.header.node.name
        title = f"what is handled does not determine the generic arguments of {name}"
        scope.refuse(Code.UNINFERRED, title, help=f"write them: `handle ... with {name}[...] {{ ... }}`")
    return instance


def _statements_before(body: Body | None) -> list[Statement]:
    return [*_statements_before(body.outer), *body.statements] if body else []


def _clause(
    scope: Scope, node: ast.Clause, item: EffectItem, instance: EffectType, answer: Expected
) -> ops.Clause:
    """The body is checked for any arguments of the operation's own generics."""
    effect = effects.in_core(item)
    if effect is None:
        raise RefusedError
    operation = next(each for each in effect.operations if each.name == node.name)
    for noun, have, want in (
        ("argument", node.parameters, operation.parameters),
        ("generic", node.generics or operation.generics, operation.generics),
    ):
        if len(have) != len(want):
            title = f"`{node.name}` has {plural(len(want), noun)}, and this clause names {len(have)}"
            scope.at(node.name_span).refuse(Code.CLAUSES, title)
    inner = scope.nested()
    spellings = [each.name for each in node.generics] or [each.name for each in operation.generics]
    generics = [
        Generic(scope.fresh(spelling), each.kind)
        for spelling, each in zip(spellings, operation.generics, strict=True)
    ]
    inner.body.bound += [generic.name for generic in generics]
    scope.frame.kinds.update((each.name, each.kind) for each in generics if each.kind is not Kind.DIM)
    arguments = list(map(own_argument, generics))
    for name, argument in zip(node.generics, arguments, strict=False):
        inner.define(name.name, type_forms.as_term(argument))
    type_, facts = operation_type(effect, operation, (*instance.arguments, *arguments))
    inner.assume(*facts)

    inner.body.clause = inner.body
    rule = partial(_resume, inner.body, node.name, type_.result, answer.type)
    inner.define("resume", Builtin("resume", ("value",), rule, optional=1))
    parameters = [Value("", each) for each in type_.parameters]
    for pattern, parameter in zip(node.parameters, parameters, strict=True):
        statements.bind(inner, pattern, Operand(parameter, pattern.span))
    value, _ = _result(inner, node.body, answer)
    clause = ops.Clause(
        instance, node.name, tuple(each.name for each in generics), inner.finish([value], parameters)
    )
    for diagnostic in misplaced_resumes(clause):
        scope.unit.run.report(diagnostic)
    return clause


def _resume(clause: Body, name: str, type_: Type, answer: Type, scope: Scope, value: Operand | None) -> Value:
    """T-Resume."""
    if scope.body.clause is not clause:
        scope.refuse(Code.RESUME, f"the clause for `{name}` resumes inside another clause")
    operand = value or Operand(UNIT, scope.span)
    return scope.emit(
        ops.Resume(), [conversion.convert(scope, operand, type_, f"the result of `{name}`")], answer
    )


def resume_elsewhere(scope: Scope, *_: Operand) -> NoReturn:
    title = "`resume` stands only in a handler's clause for an operation"
    scope.refuse(
        Code.RESUME, title, help="the `return` clause, and a function that a clause calls, cannot resume"
    )
