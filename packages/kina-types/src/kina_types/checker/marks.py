"""Marks: what a written type says of its leaves beyond their shapes, and how core says it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from kina_smt import Dim
from kina_types.checker.codes import Code
from kina_types.checker.scope import Scope
from kina_types.checker.terms import Mark
from kina_types.core import ops
from kina_types.core.annotations import Path, paths_under, steps_into, substituted
from kina_types.core.ir import Value
from kina_types.core.refinements import Layout
from kina_types.core.substitute import Substitution
from kina_types.core.types import StructType, TensorType, Type

# The order in which one tensor is given its annotations.
_ORDER = (ops.Stored, ops.Structured, ops.Placed)


def under(step: int | None, marks: Iterable[Mark]) -> tuple[Mark, ...]:
    """The marks of a part, as marks of the whole."""
    return tuple(replace(mark, path=(step, *mark.path)) for mark in marks)


def within(step: int | None, marks: Iterable[Mark]) -> tuple[Mark, ...]:
    return tuple(replace(mark, path=mark.path[1:]) for mark in marks if mark.path[:1] == (step,))


def merged(*groups: Iterable[Mark]) -> tuple[Mark, ...]:
    """A later layout or format of a leaf replaces an earlier one. Structures add up."""
    found: dict[object, Mark] = {}
    for mark in (mark for group in groups for mark in group):
        kind = mark.annotation if isinstance(mark.annotation, ops.Structured) else type(mark.annotation)
        found[mark.path, kind] = mark
    return tuple(found.values())


def sized(marks: Iterable[Mark], sizes: Substitution) -> tuple[Mark, ...]:
    return tuple(replace(mark, annotation=substituted(mark.annotation, sizes)) for mark in marks)


def instantiated(
    marks: Iterable[Mark], generic: Type, substitution: Substitution, patterns: Mapping[str, str]
) -> Iterator[Mark]:
    """The marks of a struct or an alias whose own type is `generic`, for one use of it."""
    for mark in marks:
        annotation, pattern = mark.annotation, patterns.get(mark.pattern or "")
        ((_, leaf),) = paths_under(generic, mark.path)
        if isinstance(leaf, TensorType):
            yield Mark(mark.path, substituted(annotation, substitution, leaf), mark.span, pattern)
            continue
        # A `Tree` generic has become any number of leaves, of any ranks.
        for path, _ in paths_under(substitution.type(leaf)):
            yield Mark((*mark.path, *path), substituted(annotation, substitution), mark.span)


def inherent(scope: Scope, type_: Type, path: Path = ()) -> tuple[Mark, ...]:
    """What the declarations of the structs in a type say of every value of it."""
    structs = scope.unit.run.marked
    if not structs:
        return ()
    found = [under(step, inherent(scope, part, (*path, step))) for step, part in steps_into(type_)]
    if isinstance(type_, StructType) and (signature := structs.get(type_.name)) and signature.result:
        names = (generic.name for generic in signature.generics)
        substitution = Substitution(dict(zip(names, type_.arguments, strict=True)))
        # Each value of the struct has patterns of its own, which those in a list cannot be asked for.
        patterns = {name: f"{path}{name}" for name in signature.patterns if None not in path}
        found.append(tuple(instantiated(signature.marks, signature.result, substitution, patterns)))
    return merged(*found)


def apply(scope: Scope, value: Value, marks: Iterable[Mark]) -> Value:
    """T-Annotated, for each mark."""
    return _apply(scope, [value], [marks], given=False)[0]


def assume(scope: Scope, parameters: Sequence[Value], marks: Sequence[Iterable[Mark]]) -> list[Value]:
    """The parameters of a function, as its body knows them. The first to name a pattern is what it means."""
    return _apply(scope, parameters, marks, given=True)


def _apply(
    scope: Scope, values: Sequence[Value], marks: Sequence[Iterable[Mark]], given: bool
) -> list[Value]:
    values, shared = list(values), scope.frame.patterns
    own: dict[tuple[int, str], Value] = {}
    placed = [(place, mark) for place, group in enumerate(marks) for mark in group]
    # A list may be empty, so a pattern is taken from a tensor outside all lists.
    for place, mark in sorted(
        placed, key=lambda each: (_ORDER.index(type(each[1].annotation)), None in each[1].path)
    ):
        here, name, value = scope.at(mark.span) if given else scope, mark.pattern, values[place]
        pattern = None if name is None else shared.get(name) or own.get((place, name))
        if name in shared and pattern is None and (not given or None in mark.path):
            title = f"no parameter of {scope.frame.name} says what the pattern {name} is"
            help = f"give a parameter that is not in a list the type `... is csr({name})`"
            scope.at(mark.span).report("error", Code.PATTERN, title, help=help)
        op = ops.Annotated(mark.path, replace(mark.annotation, given=given))
        value = values[place] = here.emit(op, [value, *filter(None, [pattern])], value.type, value.name)
        if name is None or pattern is not None or None in mark.path:
            continue
        if name not in shared:
            own[place, name] = _leaf(here, value, mark.path)
        elif given:
            shared[name] = _leaf(here, value, mark.path)
    return values


def _leaf(scope: Scope, value: Value, path: Path) -> Value:
    for step in path:
        assert step is not None
        value = scope.emit(ops.Part(Dim.of(step)), [value], dict(steps_into(value.type))[step])
    return value


def layout_of(marks: Iterable[Mark], path: Path) -> Layout | None:
    found = (mark.annotation for mark in marks if mark.path == path)
    return next((each.layout for each in found if isinstance(each, ops.Placed)), None)


def refuse_any(scope: Scope, marks: Sequence[Mark], place: str) -> None:
    """For a place where no statement could check them."""
    for mark in marks:
        is_layout = isinstance(mark.annotation, ops.Placed)
        code = Code.LAYOUT_MISPLACED if is_layout else Code.SPARSITY_MISPLACED
        title = f"{'a layout' if is_layout else 'a format or a structure'} cannot stand in {place}"
        help = "leave it out: a plain type takes any. State it on a parameter, a result, a `let` or a field"
        scope.refuse(code, title, help=help)
