"""Turns one call of a recursive function into the most general call that could share its code.

Every dimension that it can reach becomes a generic, and every tensor a parameter, those inside closures and
cells too. The facts about them are the ones that typed core knew, so they do not depend on the caller.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from kina_ad import errors
from kina_ad.regions import Names, Region
from kina_ad.values import Cell, Choice, Closure, Environment, Static, parts
from kina_smt import Dim, Fact
from kina_types.core.display import show
from kina_types.core.facts import at_least
from kina_types.core.ir import Function, Value
from kina_types.core.substitute import Substitution
from kina_types.core.subtyping import subtype
from kina_types.core.types import Argument, CellType, ListType, Type


class Undecided(Exception):
    """An argument is one of two functions, and each needs its own specialisation."""

    def __init__(self, choice: Choice) -> None:
        self.choice = choice


class Abstraction:
    """The callee's view of a call, built up argument by argument. Equal keys mean equal views."""

    def __init__(
        self,
        caller: Region,
        static_names: Callable[[Function], frozenset[str]],
        decided: Mapping[Choice, bool],
        mesh: Sequence[Dim],
    ) -> None:
        self._caller = caller
        self._static_names = static_names
        self._decided = decided
        self.region = Region(Names())
        self.key: list[Hashable] = []
        # Each of the callee's generics and parameters, with what this call passes for it.
        self.generics: dict[str, Dim] = {}
        self.parameters: dict[Value, Value] = {}
        # Each of the caller's cells that a closure brings in, with the callee's copy.
        self.cells: dict[Cell, Cell] = {}
        # The axes of the mesh keep their names, whether or not the callee speaks of them.
        self._mesh = mesh
        self.generics.update((self.region.names.fresh(str(axis)), axis) for axis in mesh)
        self._assume(at_least(axis, 1) for axis in mesh)

    def environment(self, environment: Environment) -> Environment:
        static = self._static_names(environment.function)
        arguments = {
            name: argument
            if name in static and _is_literal(argument)
            else _Widening(self, name).argument(argument)
            for name, argument in environment.substitution.arguments.items()
        }
        self.key.append(tuple(arguments.items()))
        substitution = Substitution(arguments)
        self._assume(map(substitution.fact, environment.facts))
        values = {
            value: self._value(content, substitution.type(value.type), value.name)
            for value, content in environment.values.items()
        }
        return replace(environment, values=values, substitution=substitution)

    def generic(self, hint: str, argument: Dim) -> Dim:
        if argument in self._mesh:
            return argument
        name = self.region.names.fresh(hint)
        self.generics[name] = argument
        return Dim.var(name)

    def _value(self, static: Static, type_: Type, name: str) -> Static:
        match static:
            case Value():
                parameter = Value(name, type_)
                self.parameters[parameter] = static
                return parameter
            case tuple():
                self.key.append(len(static))
                inner = zip(static, parts(type_, len(static)) or (), strict=True)
                return tuple(self._value(each, part, f"{name}.{label}") for each, (label, part) in inner)
            case Closure():
                self.key.append(static.body)
                environment = self.environment(static.environment)
                self._relate(environment.substitution.type(static.type), type_)
                return replace(static, environment=environment, home=self.region)
            case Choice():
                if static not in self._decided:
                    raise Undecided(static)
                return self._value(static.then if self._decided[static] else static.otherwise, type_, name)
            case Cell():
                assert isinstance(type_, CellType)
                return self.cell(static, type_.content)
            case None:
                self.key.append(None)
                return None

    def cell(self, outer: Cell, content: Type) -> Cell:
        if outer in self.cells:
            self._relate(CellType(self.cells[outer].type), CellType(content))
        else:
            # The cell exists before its content, which may be a closure that captures it.
            cell = self.cells[outer] = Cell(outer.name, content, self.region)
            self.region.contents[cell] = self._value(self._caller.load(outer), cell.type, cell.name)
        self.key.append(("cell", list(self.cells).index(outer)))
        return self.cells[outer]

    def _relate(self, actual: Type, expected: Type) -> None:
        conditions = subtype(actual, expected)
        assert conditions is not None
        self._assume(conditions)

    def _assume(self, facts: Iterable[Fact]) -> None:
        self.region.facts = tuple(dict.fromkeys((*self.region.facts, *facts)))


class _Widening(Substitution):
    """Puts a new generic in place of every dimension but the length of a list."""

    def __init__(self, abstraction: Abstraction, hint: str) -> None:
        super().__init__({})
        self._abstraction = abstraction
        self._hint = hint

    def dim(self, dim: Dim) -> Dim:
        return self._abstraction.generic(self._hint, dim)

    def type(self, type_: Type) -> Type:
        if not isinstance(type_, ListType):
            return super().type(type_)
        if type_.length.constant is None:
            raise errors.dynamic_list(f"its type is {show(type_)}")
        return ListType(self.type(type_.item), type_.length)


def _is_literal(argument: Argument) -> bool:
    return isinstance(argument, Dim) and argument.constant is not None
