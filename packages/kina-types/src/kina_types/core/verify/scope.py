"""What is known at a point of a program, and the judgements that all rules are made of."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kina_smt import And, Compare, Dim, Fact, Not, Or, Refuted, Solver, Timeout
from kina_types.core.capabilities import is_known
from kina_types.core.display import show, spell
from kina_types.core.facts import at_least, divisors
from kina_types.core.ir import Effect, Generic, Kind, Value
from kina_types.core.kinds import has_kind
from kina_types.core.refinements import INDEX
from kina_types.core.substitute import components
from kina_types.core.subtyping import Conditions, same_shape, subelement, subtype
from kina_types.core.types import (
    Argument,
    Capability,
    CellType,
    EffectType,
    Element,
    ElementVariable,
    FunctionType,
    Pack,
    Shape,
    StructType,
    Type,
    TypeVariable,
)

MISNAMED, ILL_TYPED, REFUTED, UNDECIDED, NOT_FLAT = "K2910", "K2920", "K2930", "K2940", "K2950"


@dataclass
class Rejected(Exception):
    """A premise of a rule does not hold."""

    why: str
    code: str = ILL_TYPED
    counterexample: dict[str, int] | None = None


def need(condition: object, why: str, code: str = ILL_TYPED) -> None:
    if not condition:
        raise Rejected(why, code)


def count(things: Sequence[object], expected: int, noun: str) -> None:
    need(len(things) == expected, f"the number of {noun} must be {expected}, not {len(things)}")


@dataclass(frozen=True)
class Scope:
    """`resumption` is the type of `Resume` in the nearest clause."""

    solver: Solver
    effects: Mapping[str, Effect] = field(default_factory=dict)
    resumption: FunctionType | None = None
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    facts: tuple[Fact, ...] = ()
    mesh: tuple[Dim, ...] = ()
    _well_formed: set[Argument] = field(default_factory=set, init=False)

    def bind(self, names: Iterable[str], kind: Kind = Kind.DIM, are_indices: bool = False) -> Scope:
        """No name hides another, or the facts about the old one would be taken for facts about the new."""
        kinds = dict(self.kinds)
        for name in names:
            need(name not in kinds, f"{name} is already in scope", MISNAMED)
            need(are_indices or not name.startswith(INDEX), f"{name} is the name of an index", MISNAMED)
            kinds[name] = kind
        return self if len(kinds) == len(self.kinds) else replace(self, kinds=kinds)

    def declare(self, generics: Iterable[Generic]) -> Scope:
        scope = self
        for generic in generics:
            scope = scope.bind([generic.name], generic.kind)
        return scope

    def assume(self, facts: Sequence[Fact]) -> Scope:
        return replace(self, facts=(*self.facts, *facts)) if facts else self

    def prove(self, goal: Fact, why: str) -> None:
        match self.solver.discharge(self.facts, goal):
            case Refuted(counterexample):
                raise Rejected(f"{why}, so {goal} must hold", REFUTED, dict(counterexample))
            case Timeout():
                raise Rejected(f"{why}, and the solver could not decide whether {goal}", UNDECIDED)

    def prove_all(self, goals: Iterable[Fact], why: str) -> None:
        for goal in goals:
            self.prove(goal, why)

    # Subtyping.

    def subtype(self, actual: Type, expected: Type) -> None:
        self._meet(subtype(actual, expected), actual, expected)

    def supply(self, values: Sequence[Value], types: Sequence[Type], noun: str) -> None:
        count(values, len(types), noun)
        for value, type_ in zip(values, types, strict=True):
            self.subtype(value.type, type_)

    def subelement(self, actual: Element, expected: Element) -> None:
        self._meet(subelement(actual, expected), actual, expected)

    def same_shape(self, actual: Shape, expected: Shape) -> None:
        self._meet(same_shape(actual, expected), actual, expected)

    def _meet(self, conditions: Conditions, actual: Argument, expected: Argument) -> None:
        if conditions != ():
            why = f"{show(actual)} stands where {show(expected)} is expected"
            if conditions is None:
                raise Rejected(why)
            self.prove_all(conditions, why)

    # Well-formedness.

    def dim(self, dim: Dim) -> None:
        """W-Dim. A normal form keeps its value under substitution only where no divisor is 0."""
        for name in sorted(dim.variables):
            self._name(name, Kind.DIM, Kind.PACK)
        for divisor in divisors(dim):
            self.prove(at_least(divisor, 1), f"{dim} divides by {divisor}")

    def argument(self, argument: Argument) -> None:
        """W-Type: every dimension in a type, shape or generic argument is a natural number."""
        if argument in self._well_formed:
            return
        for part in components(argument):
            match part:
                case Dim():
                    self.dim(part)
                    if not part.natural:
                        self.prove(at_least(part, 0), f"{part} is a size")
                case Pack(name):
                    self._name(name, Kind.PACK)
                case ElementVariable(name):
                    self._name(name, Kind.FLOAT)
                case TypeVariable(name, ()):
                    self._name(name, Kind.TREE, Kind.TYPE)
                case TypeVariable(name):
                    self._name(name, Kind.TREE)
                case FunctionType(_, _, effects, requires):
                    self.bound(effects)
                    for capability in requires:
                        self.capability(capability)
                case StructType(name, _, fields):
                    need(len(dict(fields)) == len(fields), f"{name} has two fields of one name", MISNAMED)
                case CellType():
                    raise Rejected("only `new-cell` gives a cell, and only `load` and `store` take one")
        self._well_formed.add(argument)

    def instantiate(self, generics: Sequence[Generic], arguments: Sequence[Argument]) -> None:
        """There is a well-formed argument of each generic's kind."""
        count(arguments, len(generics), "generic arguments")
        for generic, argument in zip(generics, arguments, strict=True):
            fits = has_kind(argument, generic.kind, self.kinds)
            need(fits, f"{generic.name} must be a {generic.kind.value}, and {show(argument)} is not")
            self.argument(argument)

    def effect(self, effect: EffectType) -> Effect:
        """W-Effect. Gives the declaration."""
        need(effect.name in self.effects, f"there is no effect {effect.name}", MISNAMED)
        if effect.name == "Comm":
            self.mesh_axes(effect.arguments)
        else:
            self.instantiate(self.effects[effect.name].generics, effect.arguments)
        return self.effects[effect.name]

    def mesh_axes(self, axes: Iterable[Argument]) -> None:
        for axis in axes:
            need(axis in self.mesh, f"{show(axis)} is not an axis of the function's mesh", MISNAMED)

    def bound(self, effects: Sequence[EffectType] | None) -> None:
        names = [self.effect(effect).name for effect in effects or ()]
        need(len(set(names)) == len(names), "an effect is listed twice", MISNAMED)

    def capability(self, capability: Capability) -> None:
        """W-Capability."""
        need(is_known(capability), f"there is no capability {spell(capability)}", MISNAMED)
        for argument in capability.arguments:
            self.argument(argument)

    def given(self, facts: Sequence[Fact]) -> Scope:
        """This scope with more facts, which must be well formed."""
        self.fact(And(tuple(facts)))
        return self.assume(facts)

    def fact(self, fact: Fact) -> None:
        """W-Fact: a part may divide by something that the parts before it show to be positive."""
        match fact:
            case Compare(_, left, right):
                self.dim(left)
                self.dim(right)
            case Not(inner):
                self.fact(inner)
            case And() | Or():
                scope = self
                for part in sorted(_operands(fact), key=_divides):
                    scope.fact(part)
                    scope = scope.assume([part if isinstance(fact, And) else Not(part)])

    def _name(self, name: str, *kinds: Kind) -> None:
        need(name in self.kinds, f"{name} is not in scope", MISNAMED)
        need(
            self.kinds[name] in kinds,
            f"{name} is a {self.kinds[name].value}, not a {kinds[0].value}",
            MISNAMED,
        )


def _operands(fact: And | Or) -> Iterator[Fact]:
    for part in fact.parts:
        if isinstance(part, And | Or) and type(part) is type(fact):
            yield from _operands(part)
        else:
            yield part


def _divides(fact: Fact) -> bool:
    match fact:
        case Compare(_, left, right):
            return any(divisor.constant is None for side in (left, right) for divisor in divisors(side))
        case Not(inner):
            return _divides(inner)
        case And(parts) | Or(parts):
            return any(map(_divides, parts))
