"""What inference knows of one call of a function or closure, and of the functions that its values hold."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from kina_smt import Dim
from kina_syntax import Diagnostic
from kina_types.core.effects.declared import COMM
from kina_types.core.effects.uses import Use
from kina_types.core.ir import Block, Function, Generic, Kind, Value
from kina_types.core.kinds import own_argument
from kina_types.core.substitute import Substitution, components, free_variables
from kina_types.core.types import (
    Argument,
    CellType,
    EffectType,
    ElementVariable,
    FunctionType,
    ListType,
    Pack,
    StructType,
    TupleType,
    Type,
    TypeVariable,
)

# Starts the name of whatever may change while the root runs. No program has such a name.
_VARYING = "\0"
_KINDS = {Pack: Kind.PACK, ElementVariable: Kind.FLOAT, TypeVariable: Kind.TYPE}
# A longer path is cut, which loses only precision. Recursion could otherwise lengthen one for ever.
_LONGEST_PATH = 6


@dataclass(frozen=True, slots=True)
class Closure:
    """A `Lambda`, and the activation that made it."""

    body: Block
    maker: Activation


@dataclass(frozen=True, slots=True)
class Promised:
    """A function of which only a bound is known. One that came through an operation is `foreign`."""

    effects: tuple[EffectType, ...]
    foreign: bool = False


# The positions that lead into tuples and structs. All the items of a list have the list's own path.
Path: TypeAlias = tuple[int, ...]
# The functions that a value may hold, each at or below its path.
Flow: TypeAlias = tuple[tuple[Path, Closure | Promised], ...]
Row: TypeAlias = dict[str, Use]


def placed(flow: Flow, position: int) -> Flow:
    return tuple(((position, *path)[:_LONGEST_PATH], callee) for path, callee in flow)


def part(flow: Flow, path: Path) -> Flow:
    """What the part of a value at `path` may hold."""
    return tuple(
        (where[len(path) :], callee) for where, callee in flow if where[: len(path)] == path[: len(where)]
    )


def function_types(type_: Type, path: Path = ()) -> Iterator[tuple[Path, FunctionType]]:
    """The parts of a type that are functions."""
    match type_:
        case FunctionType():
            yield path, type_
        case ListType(inner) | CellType(inner):
            yield from function_types(inner, path)
        case TupleType(items):
            for position, item in enumerate(items):
                yield from function_types(item, (*path, position))
        case StructType(_, _, fields):
            for position, (_, content) in enumerate(fields):
                yield from function_types(content, (*path, position))


def varies(effect: EffectType) -> bool:
    """Whether an effect, as `Activation.effect` gives it, may be another at another time."""
    return any(name.startswith(_VARYING) for name in free_variables(*effect.arguments))


@dataclass(eq=False, slots=True)
class Activation:
    """A function's body, or a closure's if it has a `home`: the activation of the function that it is in.

    One without a `caller` is a root: it stands for a call whose arguments hold no function. `arguments` has
    each generic that stays the same while the root runs, in terms of the root's generics. All else only
    grows, and when it does, `readers` are worked out again.
    """

    function: Function
    body: Block
    arguments: Mapping[str, Argument]
    caller: Activation | None = None
    home: Activation | None = None
    flows: dict[Value, Flow] = field(default_factory=dict)
    row: Row = field(default_factory=dict)
    faults: list[Diagnostic] = field(default_factory=list)
    callees: dict[Hashable, Activation] = field(default_factory=dict)
    readers: dict[Activation, None] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"a closure in {self.function.name}" if self.home else self.function.name

    @property
    def root(self) -> Activation:
        *_, root = self.callers()
        return root

    def callers(self) -> Iterator[Activation]:
        """This and those that led to it."""
        activation: Activation | None = self
        while activation is not None:
            yield activation
            activation = activation.caller

    def flow(self, value: Value) -> Flow:
        return self.flows.get(value, ())

    def argument(self, argument: Argument) -> Argument:
        """In terms of the root's generics."""
        return self._renaming(argument).argument(argument)

    def type(self, type_: Type) -> Type:
        return self._renaming(type_).type(type_)

    def effect(self, effect: EffectType) -> EffectType:
        # Which axes `Comm` allows is checked where collectives are planned.
        arguments = () if effect.name == COMM.name else effect.arguments
        return EffectType(effect.name, tuple(map(self.argument, arguments)))

    def _renaming(self, argument: Argument) -> Substitution:
        kinds: dict[str, Kind] = {}
        for each in components(argument):
            if isinstance(each, Dim):
                kinds = dict.fromkeys(each.variables, Kind.DIM) | kinds
            elif isinstance(each, Pack | ElementVariable | TypeVariable):
                kinds[each.name] = _KINDS[type(each)]
        return Substitution(
            {
                name: self.arguments[name]
                if name in self.arguments
                else own_argument(Generic(f"{_VARYING}{id(self)}.{name}", kind))
                for name, kind in kinds.items()
            }
        )
