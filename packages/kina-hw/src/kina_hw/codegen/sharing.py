"""Builds a part of a kernel as a function that any part of the same form can call.

The layers of a model differ mostly in their sizes and strides. With those as arguments, one routine packs
every dense matrix of the program, and LLVM, which takes most of the time of a compilation, sees it once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from kina_hw.codegen.scope import Scope
from kina_hw.plan.expressions import (
    LOOKUP_PREFIX,
    LOOP_PREFIX,
    Argument,
    Expr,
    Loop,
    Nest,
    Position,
    Read,
    rewrite,
)
from kina_hw.tile.ir import Role
from kina_hw.tile.term import Term
from kina_smt import Atom, Dim, Variable


@dataclass(frozen=True, slots=True)
class Part:
    """Expressions without folds, the loops that the part opens over them, and whatever else it needs."""

    scope: Scope
    roots: Sequence[Expr]
    nests: Sequence[Nest]
    terms: Sequence[Term]


def call_part(stem: str, key: Hashable, part: Part, body: Callable[[Part], None]) -> None:
    """The body may depend only on the key, and on the part that it is given."""
    scope, general = part.scope, _Generaliser(part.nests)
    roots = tuple(rewrite(part.roots, general.node))
    nests = tuple(tuple(general.loop(loop) for loop in nest) for nest in part.nests)
    inputs = [scope.inputs[slot] for slot in general.slots]
    arguments = [*inputs, *map(scope.dim, general.dims.values()), *part.terms]

    def build(parameters: list[Term]) -> None:
        atoms: dict[Atom, Term] = dict(zip(general.dims, parameters[len(inputs) :], strict=False))
        terms = parameters[len(inputs) + len(atoms) :]
        body(Part(Scope(scope.builder, parameters[: len(inputs)], atoms, {}), roots, nests, terms))

    scope.builder.call_shared((key, roots, nests), stem, Role.HELPER, arguments, build)


class _Generaliser:
    """Numbers loops and slots in order, and turns every size that is not a constant into a parameter."""

    def __init__(self, nests: Sequence[Nest]) -> None:
        names = [loop.name for nest in nests for loop in nest]
        self.names = {name: f"{LOOP_PREFIX}{n}" for n, name in enumerate(names)}
        self.slots: dict[int, int] = {}
        self.dims: dict[Variable, Dim] = {}

    def _parameter(self, dim: Dim) -> Dim:
        name = Variable(f"p{len(self.dims)}")
        self.dims[name] = dim
        return Dim.of_atom(name)

    def _size(self, dim: Dim) -> Dim:
        return self._parameter(dim) if dim.constant is None else dim

    def loop(self, loop: Loop) -> Loop:
        return Loop(self.names[loop.name], self._size(loop.extent))

    def node(self, node: Expr) -> Expr:
        match node:
            case Argument(dtype, slot):
                return Argument(dtype, self.slots.setdefault(slot, len(self.slots)))
            case Read(dtype, slot, position):
                return Read(dtype, self.slots.setdefault(slot, len(self.slots)), position)
            case Position(offset, lookups):
                names = self.names | {name: f"{LOOKUP_PREFIX}{n}" for n, (name, _) in enumerate(lookups)}
                start = offset.substitute(dict.fromkeys(names, Dim.of(0)))
                general = self._parameter(start)
                for old, new in names.items():
                    general += self._size(offset.substitute({old: Dim.var(old) + 1}) - offset) * Dim.var(new)
                return Position(general, tuple((names[name], value) for name, value in lookups))
            case _:
                return node
