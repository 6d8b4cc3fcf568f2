"""Marks: what a written type says of its leaves beyond their shapes, and how core says it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import count

from kina_smt import Dim
from kina_types.checker.codes import Code
from kina_types.checker.scope import Scope
from kina_types.checker.terms import Contract, Expected, Mark, TypeName, shape_of
from kina_types.core import ops
from kina_types.core.annotations import Path, paths_under, steps_into, substituted
from kina_types.core.display import show
from kina_types.core.ir import Value
from kina_types.core.refinements import Layout
from kina_types.core.substitute import Substitution
from kina_types.core.subtyping import same_shape
from kina_types.core.types import FunctionType, StructType, TensorType, TupleType, Type

# The order in which one tensor is given its annotations.
_ORDER = (ops.Stored, ops.Structured, ops.Placed, ops.Tiled, Contract)


def under(step: int | None, marks: Iterable[Mark]) -> tuple[Mark, ...]:
    """The marks of a part, as marks of the whole."""
    return tuple(replace(mark, path=(step, *mark.path)) for mark in marks)


def of_parts(parts: Iterable[Iterable[Mark]]) -> tuple[Mark, ...]:
    """The marks of a tuple or a struct, from those of each part."""
    return tuple(mark for place, part in enumerate(parts) for mark in under(place, part))


def within(step: int | None, marks: Iterable[Mark]) -> tuple[Mark, ...]:
    return tuple(replace(mark, path=mark.path[1:]) for mark in marks if mark.path[:1] == (step,))


def is_contract(mark: Mark) -> bool:
    """Whether it is given to one leaf at a time, and so to none in a list."""
    return isinstance(mark.annotation, Contract | ops.Tiled)


def merged(*groups: Iterable[Mark]) -> tuple[Mark, ...]:
    """A later layout or format of a leaf replaces an earlier one. Structures add up."""
    found: dict[object, Mark] = {}
    for mark in (mark for group in groups for mark in group):
        kind = mark.annotation if isinstance(mark.annotation, ops.Structured) else type(mark.annotation)
        found[mark.path, kind] = mark
    return tuple(found.values())


def sized(marks: Iterable[Mark], sizes: Substitution) -> tuple[Mark, ...]:
    def one(annotation: ops.Annotation | ops.Tiled | Contract) -> ops.Annotation | ops.Tiled | Contract:
        if isinstance(annotation, Contract):
            return Contract(sized(annotation.marks, sizes))
        return annotation if isinstance(annotation, ops.Tiled) else substituted(annotation, sizes)

    return tuple(replace(mark, annotation=one(mark.annotation)) for mark in marks)


def instantiated(
    marks: Iterable[Mark], generic: Type, substitution: Substitution, patterns: Mapping[str, str]
) -> Iterator[Mark]:
    """The marks of a struct or an alias whose own type is `generic`, for one use of it."""
    for mark in marks:
        annotation, pattern = mark.annotation, patterns.get(mark.pattern or "")
        ((_, leaf),) = paths_under(generic, mark.path)
        if isinstance(annotation, Contract):
            assert isinstance(leaf, FunctionType)
            call = TupleType((*leaf.parameters, leaf.result))
            inner = instantiated(annotation.marks, call, substitution, patterns)
            yield replace(mark, annotation=Contract(tuple(inner)))
        elif isinstance(annotation, ops.Tiled):
            yield mark
        elif isinstance(leaf, TensorType):
            yield Mark(mark.path, substituted(annotation, substitution, leaf), mark.span, pattern)
        else:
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
    # The functions in a list were guarded when their structs were built.
    return merged(mark for group in found for mark in group if None not in mark.path or not is_contract(mark))


def apply(scope: Scope, value: Value, marks: Iterable[Mark]) -> Value:
    """T-Annotated, for each mark."""
    return _apply(scope, [value], [marks], given=False)[0]


def assume(scope: Scope, parameters: Sequence[Value], marks: Sequence[Iterable[Mark]]) -> list[Value]:
    """The parameters of a function, as its body knows them. The first to name a pattern is what it means."""
    return _apply(scope, parameters, marks, given=True)


def _apply(
    scope: Scope, values: Sequence[Value], marks: Sequence[Iterable[Mark]], given: bool
) -> list[Value]:
    def order(entry: tuple[int, Mark]) -> tuple[int, bool]:
        # A list may be empty, so a pattern is taken from a tensor outside all lists.
        return _ORDER.index(type(entry[1].annotation)), None in entry[1].path

    values, shared = list(values), scope.frame.patterns
    own: dict[tuple[int, str], Value] = {}
    for place, mark in sorted(
        ((place, mark) for place, group in enumerate(marks) for mark in group), key=order
    ):
        here, name, value = scope.at(mark.span) if given else scope, mark.pattern, values[place]
        if isinstance(mark.annotation, Contract | ops.Tiled):
            values[place] = _guarded(scope, value, mark.path, mark.annotation)
            continue
        pattern = None if name is None else shared.get(name) or own.get((place, name))
        if pattern is not None:
            scope.attempt(partial(_fit, scope.at(mark.span), value.type, mark, pattern))
        elif name in shared and (not given or None in mark.path):
            title = f"no parameter of {scope.frame.name} says what the pattern {name} is"
            help = f"give a parameter that is not in a list the type `... is csr({name})`"
            scope.at(mark.span).report("error", Code.PATTERN, title, help=help)
        op = ops.Annotated(mark.path, replace(mark.annotation, given=given))
        value = values[place] = here.emit(op, [value, *filter(None, [pattern])], value.type, value.name)
        if name is None or pattern is not None or None in mark.path:
            continue
        if name not in shared:
            own[place, name] = reduce(partial(_part, here), mark.path, value)
        elif given:
            shared[name] = reduce(partial(_part, here), mark.path, value)
    return values


def _part(scope: Scope, whole: Value, step: int | None) -> Value:
    assert step is not None
    return scope.emit(ops.Part(Dim.of(step)), [whole], dict(steps_into(whole.type))[step])


def _fit(scope: Scope, whole: Type, mark: Mark, pattern: Value) -> None:
    ((_, leaf),) = paths_under(whole, mark.path)
    assert isinstance(leaf, TensorType)
    title = f"{show(leaf)} cannot have the pattern of a {show(pattern.type)}"
    conditions = same_shape(leaf.shape, shape_of(pattern))
    if conditions is None:
        scope.refuse(Code.PATTERN, title)
    for condition in conditions:
        scope.demand(condition, Code.PATTERN, title)


def _guarded(scope: Scope, whole: Value, path: Path, contract: Contract | ops.Tiled) -> Value:
    """The whole, with the tile at `path` in its space, or the function there in one that marks each call."""
    if path:
        assert path[0] is not None
        part = _guarded(scope, _part(scope, whole, path[0]), path[1:], contract)
        return scope.emit(ops.WithPart(Dim.of(path[0])), [whole, part], whole.type, whole.name)
    if isinstance(contract, ops.Tiled):
        return scope.emit(contract, [whole], whole.type, whole.name)
    assert isinstance(whole.type, FunctionType)
    inner, parameters = scope.nested(), [Value("", type_) for type_ in whole.type.parameters]

    def marked(value: Value, place: int) -> Value:
        for mark in within(place, contract.marks):
            value = apply(inner.at(mark.span), value, [mark])
        return value

    result = inner.emit(ops.Apply(), [whole, *map(marked, parameters, count())], whole.type.result)
    body = inner.finish([marked(result, len(parameters))], parameters)
    return scope.emit(ops.Lambda(body), (), whole.type, whole.name)


def _flattened(marks: Iterable[Mark]) -> Iterator[Mark]:
    for mark in marks:
        yield from _flattened(mark.annotation.marks) if isinstance(mark.annotation, Contract) else [mark]


def written_in(scope: Scope, type_: TypeName | Expected) -> tuple[Mark, ...]:
    """The marks of a type that do not come with the structs in it."""
    implied = inherent(scope, type_.type)
    return tuple(mark for mark in type_.marks if mark not in implied)


def layout_of(marks: Iterable[Mark], path: Path) -> Layout | None:
    found = (mark.annotation for mark in marks if mark.path == path)
    return next((each.layout for each in found if isinstance(each, ops.Placed)), None)


def refuse_any(scope: Scope, marks: Sequence[Mark], place: str) -> None:
    """For a place where no statement could check them."""
    for mark in _flattened(marks):
        if isinstance(mark.annotation, ops.Tiled):
            scope.refuse(
                Code.TILE, "a Tile cannot stand here", help="write the tensor's type, as in `f32[TM, TN]`"
            )
        is_layout = isinstance(mark.annotation, ops.Placed)
        code = Code.LAYOUT_MISPLACED if is_layout else Code.SPARSITY_MISPLACED
        title = f"{'a layout' if is_layout else 'a format or a structure'} cannot stand in {place}"
        help = "leave it out: a plain type takes any. State it on a parameter, a result, a `let` or a field"
        scope.refuse(code, title, help=help)
