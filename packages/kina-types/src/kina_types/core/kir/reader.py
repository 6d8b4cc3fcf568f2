"""Reads `.kir`. This checks form alone: what it returns is safe only once `verify` accepts it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, get_args

from kina_syntax import Diagnostic, Source, Span, sexpr
from kina_syntax.sexpr import List, SExpr, String
from kina_syntax.stack import deep_stack
from kina_types.core import ops
from kina_types.core.ir import Block, Effect, Function, Generic, Kind, Module, Operation, Statement, Value
from kina_types.core.kir import terms
from kina_types.core.kir.grammar import LOOPS, OPERATIONS, SUFFIX, VERSION, Field, attribute_count
from kina_types.core.kir.terms import Malformed, each, expected, optional, split, word
from kina_types.core.refinements import Allowance, Mesh
from kina_types.core.types import (
    Argument,
    CellType,
    EffectType,
    FunctionType,
    ListType,
    StructType,
    TensorType,
    TupleType,
    Type,
    TypeVariable,
)

T = TypeVar("T")


@deep_stack()
def read(source: Source) -> tuple[Module | None, tuple[Diagnostic, ...]]:
    """The module that a text holds, or its errors: at most one for each top-level form."""
    forms, diagnostics = sexpr.parse(source)
    try:
        # A newer file may not even parse, and its version is then the news.
        if forms or not diagnostics:
            _check_version(forms[0] if forms else List((), Span(source, 0, 0)))
    except Malformed as malformed:
        return None, (_diagnostic(malformed),)
    if diagnostics:
        return None, diagnostics
    reader = _Reader()
    errors = []
    for form in forms[1:]:
        try:
            reader.declaration(form)
        except Malformed as malformed:
            errors.append(_diagnostic(malformed))
        except RecursionError:
            errors.append(_diagnostic(Malformed("this is nested too deeply", form.span)))
    return (None if errors else Module(tuple(reader.functions), tuple(reader.effects))), tuple(errors)


def _diagnostic(malformed: Malformed) -> Diagnostic:
    return Diagnostic("error", malformed.code, malformed.title, malformed.span, help=malformed.help)


def _check_version(form: SExpr) -> None:
    match split(form):
        case "kir", [number]:
            version = terms.integer(number)
            if version != VERSION:
                title = f"this file is version {version} of .kir, and this Kina reads version {VERSION}"
                raise Malformed(title, number.span, "K1910", "upgrade Kina" if version > VERSION else None)
        case _:
            raise Malformed(f"a .kir file starts with (kir {VERSION})", form.span, "K1910")


class _Clauses:
    """The items of a form, taken from left to right."""

    def __init__(self, form: SExpr, items: Sequence[SExpr]) -> None:
        self._form = form
        self._items = deque(items)

    def at(self, head: str) -> bool:
        return bool(self._items) and split(self._items[0])[0] == head

    def next(self, what: str) -> SExpr:
        if not self._items:
            raise Malformed(f"this form lacks {what}", self._form.span)
        return self._items.popleft()

    def take(self, head: str, read: Callable[[SExpr], T]) -> tuple[T, ...]:
        """The items of a clause that may be left out."""
        return tuple(map(read, split(self._items.popleft())[1])) if self.at(head) else ()

    def end(self) -> None:
        if self._items:
            raise Malformed("this is unknown, repeated or out of order", self._items[0].span)


class _Reader:
    def __init__(self) -> None:
        self.functions: list[Function] = []
        self.effects: list[Effect] = []
        self._structs: dict[str, StructType] = {}
        self._values: dict[str, Value] = {}

    def declaration(self, form: SExpr) -> None:
        match split(form):
            case "struct", [label, name, arguments, *members]:
                fields = tuple(_named(self._type, "(FIELD TYPE)", member) for member in members)
                struct = StructType(terms.name(name), each(self._argument, arguments), fields)
                _define(self._structs, terms.text(label), struct, label.span)
            case "fn", [name, *clauses]:
                self._values = {}
                self.functions.append(self._function(name, _Clauses(form, clauses)))
            case "effect", [name, *items]:
                rest = _Clauses(form, items)
                generics, operations = rest.take("generics", _generic), []
                while rest.at("operation"):
                    operations.append(self._operation(rest.next("an operation")))
                rest.end()
                self.effects.append(Effect(terms.name(name), generics, tuple(operations), name.span))
            case _:
                raise expected(
                    '(fn NAME ...), (effect NAME ...) or (struct "LABEL" NAME (ARGUMENT ...) ...)', form
                )

    def _operation(self, form: SExpr) -> Operation:
        clauses = _Clauses(form, split(form)[1])
        name = terms.name(clauses.next("a name"))
        generics, facts = clauses.take("generics", _generic), clauses.take("where", terms.fact)
        parameters, results = clauses.take("parameters", self._type), clauses.take("result", self._type)
        clauses.end()
        if len(results) != 1:
            raise Malformed("this form lacks (result TYPE)", form.span)
        return Operation(name, generics, facts, parameters, results[0])

    def _effect_type(self, form: SExpr) -> EffectType:
        match form:
            case List([name, *arguments]):
                return EffectType(terms.name(name), tuple(map(self._argument, arguments)))
            case _:
                return EffectType(terms.name(form))

    def _bound(self, clauses: _Clauses) -> tuple[EffectType, ...] | None:
        return clauses.take("with", self._effect_type) if clauses.at("with") else None

    def _handler_clause(self, form: SExpr) -> ops.Clause:
        match form:
            case List([effect, name, generics, body]):
                names = each(terms.name, generics)
                return ops.Clause(self._effect_type(effect), terms.name(name), names, self._block(body))
            case _:
                raise expected("(EFFECT OPERATION (GENERIC ...) BLOCK)", form)

    def _function(self, name: SExpr, clauses: _Clauses) -> Function:
        doc = "\n".join(clauses.take("doc", terms.text))
        generics = clauses.take("generics", _generic)
        mesh = clauses.take("mesh", terms.name)
        facts = clauses.take("where", terms.fact)
        parameters = clauses.take("parameters", self._declare)
        defaults = clauses.take("defaults", partial(_named, self._block, "(PARAMETER BLOCK)"))
        binds = clauses.take("binds", terms.name)
        promises = clauses.take("promises", terms.fact)
        results = clauses.take("results", self._type)
        effects = self._bound(clauses)
        body = self._body(parameters, clauses)
        return Function(
            terms.name(name),
            generics,
            facts,
            body,
            results,
            binds,
            promises,
            defaults,
            name.span,
            doc,
            effects,
            Mesh(mesh[0], mesh[1:]) if mesh else None,
        )

    def _block(self, form: SExpr) -> Block:
        head, items = split(form)
        if head != "block":
            raise expected("(block ...)", form)
        clauses = _Clauses(form, items)
        return self._body(clauses.take("parameters", self._declare), clauses)

    def _body(self, parameters: tuple[Value, ...], clauses: _Clauses) -> Block:
        statements = []
        while clauses.at("let"):
            statements.append(self._statement(clauses.next("a statement")))
        witnesses = clauses.take("witnesses", terms.dim)
        if not clauses.at("yield"):
            clauses.end()
        results = tuple(map(self._value, split(clauses.next("(yield VALUE ...)"))[1]))
        clauses.end()
        return Block(parameters, tuple(statements), results, witnesses)

    def _statement(self, form: SExpr) -> Statement:
        clauses = _Clauses(form, split(form)[1])
        declared, operation = clauses.next("its results"), clauses.next("an operation")
        head, items = split(operation)
        if head is None:
            raise expected("an operation, such as (map add x y)", operation)
        if head == LOOPS:
            help = "give the program from before its sparse tensors were lowered"
            raise Malformed(
                "`loops` is only for reading: its positions are not checked", operation.span, help=help
            )
        if head not in OPERATIONS:
            raise Malformed(
                f"there is no operation `{head}`", operation.span, help=f"use {', '.join(OPERATIONS)}"
            )
        kind, sorts = OPERATIONS[head]
        if len(items) < len(sorts):
            wanted = " ".join(sort.name.removeprefix("OPTIONAL_") for sort in sorts)
            raise Malformed(f"besides its operands, `{head}` takes: {wanted}", operation.span)
        first = attribute_count(sorts)
        last = len(items) - len(sorts) + first
        operands = tuple(map(self._value, items[first:last]))
        op = kind(*map(self._field, sorts, (*items[:first], *items[last:])))
        results = each(self._declare, declared)
        binds, promises = clauses.take("binds", terms.name), clauses.take("promises", terms.fact)
        allowance = None
        if clauses.at("communicates"):
            allowance = Allowance(frozenset(clauses.take("communicates", terms.dim)), span=operation.span)
        clauses.end()
        return Statement(op, operands, results, operation.span, binds, promises, allowance)

    def _field(self, sort: Field, form: SExpr) -> Any:
        match sort:
            case Field.AXIS:
                return terms.integer(form)
            case Field.AXES:
                return each(terms.integer, form)
            case Field.OPTIONAL_AXES:
                return each(partial(optional, terms.integer), form)
            case Field.FLAG:
                return terms.flag(form)
            case Field.NUMBERS:
                return each(terms.number, form)
            case Field.NAME:
                return terms.name(form)
            case Field.TEXT:
                return terms.text(form)
            case Field.TEXTS:
                return each(terms.text, form)
            case Field.DIM:
                return terms.dim(form)
            case Field.DIMS:
                return each(terms.dim, form)
            case Field.OPTIONAL_FACT:
                return optional(terms.fact, form)
            case Field.FUNCTION:
                return word(get_args(ops.Elementwise), form)
            case Field.OPTIONAL_FUNCTION:
                return optional(partial(self._field, Field.FUNCTION), form)
            case Field.REDUCTION:
                return word(get_args(ops.Reduction), form)
            case Field.EXCHANGE:
                return word(get_args(ops.Exchange), form)
            case Field.SPACE:
                return word(get_args(ops.Space), form)
            case Field.COMBINE:
                return word(("add", "replace"), form)
            case Field.SHARES:
                return each(partial(word, get_args(ops.Share)), form)
            case Field.ARGUMENTS:
                return each(self._argument, form)
            case Field.EFFECT:
                return self._effect_type(form)
            case Field.CLAUSES:
                head, items = split(form)
                if head != "clauses":
                    raise expected("(clauses ...)", form)
                return tuple(map(self._handler_clause, items))
            case Field.OPTIONAL_LAYOUT:
                return optional(terms.layout, form)
            case Field.FORMAT:
                return terms.format_(form)
            case Field.OPTIONAL_FORMAT:
                return optional(terms.format_, form)
            case Field.STRUCTURE:
                return terms.structure(form)
            case Field.ANNOTATION:
                match split(form):
                    case "placed" | "stored" | "structured" as head, [_, _] as items:
                        kind, sorts = OPERATIONS[head]
                        return kind(*map(self._field, sorts, items))
                raise expected("(placed LAYOUT GIVEN), (stored FORMAT GIVEN) or (structured ... GIVEN)", form)
            case Field.BLOCK:
                return self._block(form)

    def _declare(self, form: SExpr) -> Value:
        label, type_ = _named(self._type, "(NAME TYPE)", form)
        value = Value(label.rsplit(SUFFIX, 1)[0], type_)
        _define(self._values, label, value, form.span)
        return value

    def _value(self, form: SExpr) -> Value:
        return _look_up(self._values, terms.name(form), form.span)

    def _type(self, form: SExpr) -> Type:
        match form, split(form):
            case String(label), _:
                return _look_up(self._structs, label, form.span)
            case _, ("tuple", items):
                return TupleType(tuple(map(self._type, items)))
            case _, ("list", [item, length]):
                return ListType(self._type(item), terms.dim(length))
            case _, ("fn", [parameters, result, *rest]):
                clauses = _Clauses(form, rest)
                effects, requires = self._bound(clauses), clauses.take("requires", self._effect_type)
                clauses.end()
                return FunctionType(each(self._type, parameters), self._type(result), effects, requires)
            case _, ("var", [name, *axes]):
                return TypeVariable(terms.name(name), tuple(map(terms.dim, axes)))
            case _, ("cell", [content]):
                return CellType(self._type(content))
            case List([element, *shape]), (head, _) if head not in ("list", "fn", "var", "cell"):
                return TensorType(terms.element(element), tuple(map(terms.axis, shape)))
            case _:
                raise expected("a type, such as (f32), (f32 N M) or (list (f32 N) L)", form)

    def _argument(self, form: SExpr) -> Argument:
        match split(form):
            case "shape", axes:
                return tuple(map(terms.axis, axes))
            case "element", [element]:
                return terms.element(element)
            case "type", [type_]:
                return self._type(type_)
            case _:
                return terms.dim(form)


def _generic(form: SExpr) -> Generic:
    match form:
        case List([name, kind, *default]) if len(default) <= 1:
            kinds = [kind.value for kind in Kind]
            return Generic(terms.name(name), Kind(word(kinds, kind)), *map(terms.dim, default))
        case List():
            raise expected("a generic, such as N, (A Pack) or (stride Dim 1)", form)
        case _:
            return Generic(terms.name(form))


def _named(read: Callable[[SExpr], T], shape: str, form: SExpr) -> tuple[str, T]:
    match form:
        case List([name, content]):
            return terms.name(name), read(content)
        case _:
            raise expected(shape, form)


def _define(table: dict[str, T], label: str, meaning: T, span: Span) -> None:
    if label in table:
        raise Malformed(
            f"`{label}` is defined twice", span, "K1930", f"tell them apart as in `{label}{SUFFIX}2`"
        )
    table[label] = meaning


def _look_up(table: dict[str, T], label: str, span: Span) -> T:
    if label not in table:
        raise Malformed(f"`{label}` is not defined before this use", span, "K1930")
    return table[label]
