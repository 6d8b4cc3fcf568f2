"""What the evaluator computes with. Only tensors are left for run time; all around them is known now."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from kina_ad import errors, limits
from kina_smt import Dim, Fact
from kina_syntax import Span
from kina_types.core.display import show
from kina_types.core.ir import Block, Function, Value
from kina_types.core.substitute import Substitution
from kina_types.core.types import ListType, StructType, TensorType, TupleType, Type

if TYPE_CHECKING:
    from kina_ad.regions import Region


@dataclass(frozen=True, slots=True)
class Environment:
    """What the names of one call of a function stand for.

    `facts` are those that typed core knows here, in its own names. `site` is the user's call that led into
    the standard library, if this is part of it.
    """

    function: Function
    values: dict[Value, Static]
    substitution: Substitution
    facts: tuple[Fact, ...]
    site: Span | None

    def extend(self, dims: Mapping[str, Dim], facts: Iterable[Fact] = ()) -> Environment:
        substitution = Substitution({**self.substitution.arguments, **dims}) if dims else self.substitution
        return replace(self, substitution=substitution, facts=(*self.facts, *facts))


@dataclass(frozen=True, slots=True, eq=False)
class Closure:
    """`type` and `body` are typed core's. The environment has just the values that the body uses."""

    type: Type
    body: Block
    environment: Environment
    home: Region


@dataclass(frozen=True, slots=True, eq=False)
class Choice:
    """One of two functions, by a condition that is decided at run time."""

    condition: Condition
    then: Static
    otherwise: Static
    home: Region


@dataclass(frozen=True, slots=True, eq=False)
class Cell:
    """The identity of a `var`. Regions hold what it contains."""

    name: str
    type: Type
    home: Region


# A tensor is a value of flat core, and a tuple stands for a tuple, struct or list. None is a function in code
# that is never reached.
Static: TypeAlias = Value | tuple["Static", ...] | Closure | Choice | Cell | None

# A fact about dimensions, or a bool scalar.
Condition: TypeAlias = Fact | Value


class Outcome(NamedTuple):
    """The results of a block or statement, and the run-time dimensions that come with them."""

    values: Sequence[Static] = ()
    witnesses: tuple[Dim, ...] = ()


class Signature(NamedTuple):
    """What an `Outcome` must be: there are `binds` that meet `promises` and give `types`."""

    types: tuple[Type, ...] = ()
    binds: tuple[str, ...] = ()
    promises: tuple[Fact, ...] = ()

    def under(self, substitution: Substitution, binds: tuple[str, ...]) -> Signature:
        """The signature with its free names substituted, and its own renamed to `binds`."""
        if binds:
            renamed = dict(zip(self.binds, map(Dim.var, binds), strict=True))
            substitution = Substitution({**substitution.arguments, **renamed})
        types = tuple(map(substitution.type, self.types))
        return Signature(types, binds, tuple(map(substitution.fact, self.promises)))

    def outcome(self, values: Sequence[Static]) -> Outcome:
        return Outcome(values, tuple(map(Dim.var, self.binds)))


def tensor(static: Static) -> Value:
    assert isinstance(static, Value)
    return static


def parts(type_: Type, count: int | None = None) -> list[tuple[str, Type]] | None:
    """The name and type of each part of a tuple, struct or list. `count` is a list's length, if known."""
    match type_:
        case TupleType(items):
            return [(str(place), item) for place, item in enumerate(items)]
        case StructType(_, _, fields):
            return list(fields)
        case ListType(item, length):
            count = length.constant if count is None else count
            if count is None:
                raise errors.dynamic_list(f"its type is {show(type_)}")
            if count > limits.MAX_PARTS:
                limits.check_type(type_)
            return [(str(place), item) for place in range(count)]
        case _:
            return None


def build(type_: Type, name: str, leaf: Callable[[Type, str], Static]) -> Static:
    """A value of a type, from a value for each tensor and function in it."""
    inner = parts(type_)
    if inner is None:
        return leaf(type_, name)
    return tuple([build(part, f"{name}.{label}" if name else label, leaf) for label, part in inner])


def fresh(type_: Type, name: str) -> Static:
    """New values of flat core for the tensors of a type."""
    limits.check_type(type_)
    return build(type_, name, lambda leaf, path: Value(path, leaf) if isinstance(leaf, TensorType) else None)


def leaves(static: Static) -> Iterator[Static]:
    """The tensors and functions of a value, depth first."""
    if isinstance(static, tuple):
        for part in static:
            yield from leaves(part)
    else:
        yield static


def tensors(statics: Iterable[Static]) -> tuple[Value, ...]:
    return tuple(leaf for static in statics for leaf in leaves(static) if isinstance(leaf, Value))


def combine(type_: Type, statics: Sequence[Static], leaf: Callable[..., Static]) -> Static:
    """One value of a type from several, by calling `leaf(type, *leaves)` on leaves that correspond."""
    wholes = [static for static in statics if isinstance(static, tuple)]
    if not wholes:
        return leaf(type_, *statics)
    if len({len(whole) for whole in wholes}) > 1:
        raise errors.dynamic_list(f"it may be {' or '.join(sorted({str(len(whole)) for whole in wholes}))}")
    inner = parts(type_, len(wholes[0]))
    assert inner is not None
    return tuple([combine(part, each, leaf) for (_, part), *each in zip(inner, *wholes, strict=True)])
