"""Writes core as `.kir`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from kina_smt import And, Atom, Compare, Dim, Fact, Not, Or, Variable
from kina_syntax import sexpr
from kina_syntax.sexpr import SExpr, String, Symbol
from kina_syntax.stack import deep_stack
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.ir import Block, Effect, Function, Generic, Kind, Module, Operation, Statement, Value
from kina_types.core.kir.grammar import (
    ATOMS,
    INTEGER,
    LOOPS,
    NOTHING,
    OPERATIONS,
    SUFFIX,
    VERSION,
    Field,
    attribute_count,
)
from kina_types.core.nests import lines
from kina_types.core.refinements import Format, Layout, Level, Structure
from kina_types.core.types import (
    Argument,
    CellType,
    DType,
    EffectType,
    Element,
    ElementVariable,
    FunctionType,
    Index,
    ListType,
    Pack,
    StructType,
    TensorType,
    TupleType,
    Type,
    TypeVariable,
)

_OPERATIONS = {kind: (name, sorts) for name, (kind, sorts) in OPERATIONS.items()}
_ATOMS = {kind: name for name, kind in ATOMS.items()}


@deep_stack()
def write(module: Module) -> str:
    """Text that reads back as the same module, but for its spans."""
    writer = _Writer()
    effects = [sexpr.show(writer.effect(effect)) for effect in module.effects]
    functions = [sexpr.show(writer.function(function)) for function in module.functions]
    structs = "\n".join(map(sexpr.show, writer.structs))
    return "\n\n".join(filter(None, [f"(kir {VERSION})", structs, *effects, *functions])) + "\n"


class _Labels:
    """Distinct labels from names that may repeat."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def new(self, name: str) -> str:
        self._uses[name] += 1
        plain = name and SUFFIX not in name and self._uses[name] == 1
        return name if plain else f"{name}{SUFFIX}{self._uses[name]}"


class _Writer:
    def __init__(self) -> None:
        self.structs: list[SExpr] = []
        self._struct_labels = _Labels()
        self._structs: dict[StructType, SExpr] = {}
        self._value_labels = _Labels()
        self._values: dict[Value, SExpr] = {}

    def effect(self, effect: Effect) -> SExpr:
        generics = _clause("generics", map(_generic, effect.generics))
        return _form("effect", _name(effect.name), *generics, *map(self._operation, effect.operations))

    def _operation(self, operation: Operation) -> SExpr:
        return _form(
            "operation",
            _name(operation.name),
            *_clause("generics", map(_generic, operation.generics)),
            *_clause("where", map(_fact, operation.facts)),
            *_clause("parameters", map(self._type, operation.parameters)),
            _form("result", self._type(operation.result)),
        )

    def _effect_type(self, effect: EffectType) -> SExpr:
        name = _name(effect.name)
        return _list([name, *map(self._argument, effect.arguments)]) if effect.arguments else name

    def _bound(self, effects: tuple[EffectType, ...] | None) -> list[SExpr]:
        return [] if effects is None else [_form("with", *map(self._effect_type, effects))]

    def _handler_clause(self, clause: ops.Clause) -> SExpr:
        generics = _list(map(_name, clause.generics))
        return _list(
            [self._effect_type(clause.effect), _name(clause.operation), generics, self._block(clause.body)]
        )

    def function(self, function: Function) -> SExpr:
        self._value_labels, self._values = _Labels(), {}
        parameters = list(map(self._declaration, function.body.parameters))
        return _form(
            "fn",
            _name(function.name),
            *_clause("doc", [String(function.doc)] if function.doc else []),
            *_clause("generics", map(_generic, function.generics)),
            *_clause("mesh", map(_name, (function.mesh.name, *function.mesh.axes) if function.mesh else ())),
            *_clause("where", map(_fact, function.facts)),
            *_clause("parameters", parameters),
            *_clause(
                "defaults", (_list([_name(name), self._block(each)]) for name, each in function.defaults)
            ),
            *_clause("binds", map(_name, function.binds)),
            *_clause("promises", map(_fact, function.promises)),
            *_clause("results", map(self._type, function.result_types)),
            *self._bound(function.effects),
            *self._body(function.body),
        )

    def _block(self, block: Block) -> SExpr:
        return _form(
            "block", *_clause("parameters", map(self._declaration, block.parameters)), *self._body(block)
        )

    def _body(self, block: Block) -> list[SExpr]:
        return [
            *map(self._statement, block.statements),
            *_clause("witnesses", map(_dim, block.witnesses)),
            _form("yield", *map(self._value, block.results)),
        ]

    def _statement(self, statement: Statement) -> SExpr:
        results = _list(map(self._declaration, statement.results))
        if isinstance(statement.op, ops.Loops):
            text = _list(map(String, lines(statement.op.body)))
            return _form("let", results, _form(LOOPS, *map(self._value, statement.operands), text))
        name, sorts = _OPERATIONS[type(statement.op)]
        forms = self._fields(statement.op)
        allowed = statement.communicates
        attributes = attribute_count(sorts)
        return _form(
            "let",
            results,
            _form(name, *forms[:attributes], *map(self._value, statement.operands), *forms[attributes:]),
            *_clause("binds", map(_name, statement.binds)),
            *_clause("promises", map(_fact, statement.promises)),
            *([_form("communicates", *map(_dim, sorted(allowed.axes, key=str)))] if allowed else []),
        )

    def _fields(self, op: ops.Op) -> list[SExpr]:
        held = [getattr(op, field.name) for field in fields(op)]
        return list(map(self._field, _OPERATIONS[type(op)][1], held))

    def _field(self, sort: Field, held: Any) -> SExpr:
        match sort:
            case (
                Field.AXIS
                | Field.FLAG
                | Field.FUNCTION
                | Field.OPTIONAL_FUNCTION
                | Field.REDUCTION
                | Field.COMBINE
                | Field.SPACE
                | Field.EXCHANGE
            ):
                return _word(held)
            case Field.AXES | Field.OPTIONAL_AXES | Field.SHARES | Field.NUMBERS:
                return _list(map(_word, held))
            case Field.NAME:
                return _name(held)
            case Field.TEXT:
                return String(held)
            case Field.TEXTS:
                return _list(map(String, held))
            case Field.DIM:
                return _dim(held)
            case Field.DIMS:
                return _list(map(_dim, held))
            case Field.OPTIONAL_FACT:
                return _word(None) if held is None else _fact(held)
            case Field.ARGUMENTS:
                return _list(map(self._argument, held))
            case Field.EFFECT:
                return self._effect_type(held)
            case Field.CLAUSES:
                return _form("clauses", *map(self._handler_clause, held))
            case Field.OPTIONAL_LAYOUT:
                return _word(None) if held is None else _layout(held)
            case Field.FORMAT | Field.OPTIONAL_FORMAT:
                return _word(None) if held is None else _format(held)
            case Field.STRUCTURE:
                return _structure(held)
            case Field.ANNOTATION:
                return _form(_OPERATIONS[type(held)][0], *self._fields(held))
            case Field.BLOCK:
                return self._block(held)

    def _value(self, value: Value) -> SExpr:
        if value not in self._values:
            self._values[value] = _name(self._value_labels.new(value.name))
        return self._values[value]

    def _declaration(self, value: Value) -> SExpr:
        return _list([self._value(value), self._type(value.type)])

    def _type(self, type_: Type) -> SExpr:
        match type_:
            case TensorType(element, shape):
                return _list([_element(element), *map(_axis, shape)])
            case TupleType(items):
                return _form("tuple", *map(self._type, items))
            case StructType():
                return self._structs.get(type_) or self._struct(type_)
            case ListType(item, length):
                return _form("list", self._type(item), _dim(length))
            case FunctionType(parameters, result, effects, requires):
                clauses = [*self._bound(effects), *_clause("requires", map(self._effect_type, requires))]
                return _form("fn", _list(map(self._type, parameters)), self._type(result), *clauses)
            case TypeVariable(name, axes):
                return _form("var", _name(name), *map(_dim, axes))
            case CellType(content):
                return _form("cell", self._type(content))

    def _struct(self, struct: StructType) -> SExpr:
        """A struct's type spells out every field, so it is written once and then referred to."""
        arguments = _list(map(self._argument, struct.arguments))
        members = [_list([_name(name), self._type(field)]) for name, field in struct.fields]
        label = self._structs[struct] = String(self._struct_labels.new(show(struct)))
        self.structs.append(_form("struct", label, _name(struct.name), arguments, *members))
        return label

    def _argument(self, argument: Argument) -> SExpr:
        match argument:
            case Dim():
                return _dim(argument)
            case tuple():
                return _form("shape", *map(_axis, argument))
            case DType() | Index() | ElementVariable():
                return _form("element", _element(argument))
            case _:
                return _form("type", self._type(argument))


def _list(items: Iterable[SExpr]) -> SExpr:
    return sexpr.List(tuple(items))


def _form(head: str, *items: SExpr) -> SExpr:
    return sexpr.List((Symbol(head), *items))


def _clause(head: str, items: Iterable[SExpr]) -> list[SExpr]:
    """A form that is left out when it has no items."""
    listed = list(items)
    return [_form(head, *listed)] if listed else []


def _word(word: bool | int | float | str | None) -> SExpr:
    return Symbol(NOTHING if word is None else str(word).lower())


def _name(name: str) -> SExpr:
    return Symbol(name) if sexpr.is_symbol(name) and not INTEGER.fullmatch(name) else String(name)


def _generic(generic: Generic) -> SExpr:
    if generic.kind is Kind.DIM and generic.default is None:
        return _name(generic.name)
    default = [] if generic.default is None else [_dim(generic.default)]
    return _list([_name(generic.name), Symbol(generic.kind.value), *default])


def _element(element: Element) -> SExpr:
    match element:
        case DType():
            return Symbol(element.value)
        case Index(bound):
            return _form("index", _dim(bound))
        case ElementVariable(name, wide):
            return _form("wide" if wide else "float", _name(name))


def _layout(layout: Layout) -> SExpr:
    splits = _list(_list(map(_dim, axes)) for axes in layout.splits)
    return _form("layout", splits, _list(map(_dim, layout.partial)))


def _format(format_: Format) -> SExpr:
    def form(level: Level) -> SExpr:
        blocked = () if level.part == "whole" else (level.part, level.block)
        return _form(level.kind, *map(_word, (level.axis, *blocked)))

    return _form("format", String(format_.name), *map(form, format_.levels))


def _structure(structure: Structure) -> SExpr:
    most = [_list(map(_word, structure.most))] if structure.most else []
    indices = _list(map(_name, structure.indices))
    return _form("structure", String(structure.name), indices, _fact(structure.fact), *most)


def _axis(axis: Dim | Pack) -> SExpr:
    return _form("pack", _name(axis.name)) if isinstance(axis, Pack) else _dim(axis)


def _dim(dim: Dim) -> SExpr:
    def joined(operator: str, items: list[SExpr]) -> SExpr:
        return items[0] if len(items) == 1 else _form(operator, *items)

    def term(monomial: tuple[Atom, ...], scale: int) -> SExpr:
        return joined("*", [*([] if scale == 1 and monomial else [_word(scale)]), *map(_atom, monomial)])

    if dim.constant is not None:
        return _word(dim.constant)
    added = [term(monomial, scale) for monomial, scale in dim.terms if scale > 0]
    taken = [term(monomial, -scale) for monomial, scale in dim.terms if scale < 0]
    return joined("-", [joined("+", added or [_word(0)]), *taken])


def _atom(atom: Atom) -> SExpr:
    if isinstance(atom, Variable):
        return _name(atom.name)
    return _form(_ATOMS[type(atom)], _dim(atom.left), _dim(atom.right))


def _fact(fact: Fact) -> SExpr:
    match fact:
        case Compare(op, left, right):
            return _form(op, _dim(left), _dim(right))
        case And(parts):
            return _form("and", *map(_fact, parts))
        case Or(parts):
            return _form("or", *map(_fact, parts))
        case Not(inner):
            return _form("not", _fact(inner))
