"""The effects that no program declares, and the type of a declared operation."""

from __future__ import annotations

from collections.abc import Sequence

from kina_smt import Fact
from kina_types.core.ir import Effect, Operation
from kina_types.core.substitute import Substitution
from kina_types.core.types import Argument, EffectType, FunctionType

IO, COMM = EffectType("Io"), EffectType("Comm")
# An entry point may leave the effect of this name to `std.random.seeded`.
RANDOM = "std.random.Random"
# These have no operation that a handler could take.
BUILT_IN = {each.name: Effect(each.name, (), ()) for each in (IO, COMM)}


def operation_type(
    effect: Effect, operation: Operation, arguments: Sequence[Argument]
) -> tuple[FunctionType, tuple[Fact, ...]]:
    """Its type and what it needs, given `arguments` for the effect's generics and then for its own."""
    names = (generic.name for generic in (*effect.generics, *operation.generics))
    given = Substitution(dict(zip(names, arguments, strict=True)))
    type_ = FunctionType(tuple(map(given.type, operation.parameters)), given.type(operation.result))
    return type_, tuple(map(given.fact, operation.facts))
