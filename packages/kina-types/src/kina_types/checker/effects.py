"""Effect declarations, and the effects that a `with` lists."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from kina_syntax import ast
from kina_types.checker import declarations, expressions, library, meshes, type_forms
from kina_types.checker.codes import Code
from kina_types.checker.habits import suggestion
from kina_types.checker.scope import RefusedError, Scope
from kina_types.checker.terms import FAILED, EffectName
from kina_types.checker.units import EffectItem, Item, Unit
from kina_types.core.effects import BUILT_IN, COMM
from kina_types.core.ir import Effect, Operation
from kina_types.core.types import EffectType

PURE = "Pure"
# An entry point may leave it unhandled, so its name needs no import.
_RANDOM = ("std.random", "Random")


def declare(node: ast.Effect, unit: Unit) -> EffectItem:
    """Each operation is read and called as a function would be whose first generics are the effect's."""
    nothing = ast.Tuple((), span=node.name_span)
    header = ast.Alias(node.name, node.generics, nothing, span=node.span, name_span=node.name_span)
    effect = EffectItem(Item(header, unit))
    for each in node.operations:
        signature = (each.name, (*node.generics, *each.generics), each.parameters, each.result or nothing)
        function = ast.Function(*signature, each.where, None, span=each.span, name_span=each.name_span)
        effect.operations.setdefault(each.name, Item(function, unit, effect))
    return effect


def in_core(effect: EffectItem) -> Effect | None:
    """The declaration in core, unless it has an error."""
    for item in (effect.header, *effect.operations.values()):
        declarations.check(item)
    if effect.header.signature is None:
        return None
    generics, operations = effect.header.signature.generics, []
    for name, item in effect.operations.items():
        found = item.signature
        if found is None or found.result is None:
            return None
        types = tuple(parameter.type for parameter in found.parameters)
        operations.append(Operation(name, found.generics[len(generics) :], found.facts, types, found.result))
    return Effect(effect.name, generics, tuple(operations), effect.header.node.name_span)


def bound(scope: Scope, written: Sequence[ast.Expr]) -> tuple[EffectType, ...] | None:
    """What a `with` lists. None if there is no `with`."""
    if [node.span.text for node in written] == [PURE]:
        return ()
    found = [scope.attempt(partial(_effect, scope.at(node.span), node)) for node in written]
    listed: dict[str, EffectType] = {}
    for node, effect in zip(written, found, strict=True):
        if effect is None:
            raise RefusedError
        if effect.name in listed:
            help = "one handler gets every operation of an effect, so declare a second effect"
            scope.at(node.span).refuse(Code.NOT_EFFECT, f"{effect.name} is listed twice", help=help)
        listed[effect.name] = effect
    return tuple(listed.values()) or None


def _effect(scope: Scope, node: ast.Expr) -> EffectType:
    head, items = (node.value, node.items) if isinstance(node, ast.Subscript) else (node, ())
    assert isinstance(head, ast.Name)
    name, term = head.name, scope.unit.names.get(head.name)
    if name == PURE:
        scope.refuse(Code.NOT_EFFECT, "`Pure` means no effect, so it stands alone")
    if name == COMM.name and isinstance(node, ast.Subscript):
        if not items:
            scope.refuse(Code.MESH_AXIS, "`Comm[]` lists no axis", help="leave it out, or write `with Pure`")
        return EffectType(name, meshes.axes(scope, expressions.operands(scope, items)))
    if name in BUILT_IN:
        if items:
            scope.refuse(Code.NOT_EFFECT, f"{name} takes no generic arguments")
        return EffectType(name)
    if term is None and name == _RANDOM[1]:
        term = scope.unit.run.library(_RANDOM[0]).names.get(name)
    if term is FAILED:
        raise RefusedError
    if not isinstance(term, EffectName):
        known = [each for each, meaning in scope.unit.names.items() if isinstance(meaning, EffectName)]
        help = suggestion(name, [*known, *BUILT_IN, PURE, _RANDOM[1]])
        if term is None and (module := library.module_declaring(name)):
            help = f"add `import {module} {{ {name} }}`"
        help = help or "to end the `with` of a function type before a comma, put that type in parentheses"
        scope.refuse(Code.NOT_EFFECT, f"there is no effect named `{name}`", help=help)
    solved = type_forms.generic_arguments(scope, term.effect.header, expressions.spliced(scope, items, None))
    return EffectType(term.effect.name, tuple(solved.values()))
