"""Calls a kernel from host code, building its function the first time that it is seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from kina_hw.codegen import blocked, thin
from kina_hw.codegen.loops import emit_loops
from kina_hw.codegen.products import Contraction, find_contraction
from kina_hw.codegen.scope import Scope
from kina_hw.codegen.turning import emit_turn, find_turn
from kina_hw.plan.expressions import LOOKUP_PREFIX, LOOP_PREFIX, Expr, Fold, Nest, Position, nodes, volume
from kina_hw.plan.steps import Kernel
from kina_hw.targets import Target
from kina_hw.tile.ir import Role
from kina_hw.tile.term import Term
from kina_smt import Atom, Dim, Variable


@dataclass(frozen=True, slots=True)
class Interface:
    """What a kernel needs of its caller: the `atoms` of its dimensions, and that no count in `counts`
    overflows.
    """

    atoms: tuple[Atom, ...]
    counts: tuple[Dim, ...]
    contraction: Contraction | None
    scratch_bytes: int


def atoms_of(roots: Sequence[Expr], nests: Sequence[Nest] = ()) -> tuple[Atom, ...]:
    dims = [node.offset for node in nodes(roots) if isinstance(node, Position)]
    dims += [loop.extent for nest in nests for loop in nest]
    atoms = dict.fromkeys(atom for dim in dims for atom in dim.atoms)
    return tuple(
        x for x in atoms if not (isinstance(x, Variable) and x.name[0] in (LOOP_PREFIX, LOOKUP_PREFIX))
    )


@lru_cache(maxsize=256)
def interface(kernel: Kernel, target: Target) -> Interface:
    roots = kernel.expressions
    nests = [kernel.loops, *[node.loops for node in nodes(roots) if isinstance(node, Fold)]]
    nests += [(kernel.scan,)] if kernel.scan else []
    contraction, scratch = find_contraction(kernel), 0
    if contraction:
        scratch = max(blocked.scratch_bytes(contraction, target), thin.scratch_bytes(contraction))
    return Interface(atoms_of(roots, nests), tuple(map(volume, nests)), contraction, scratch)


def _emit_contraction(scope: Scope, call: Term, contraction: Contraction, scratch: Term) -> None:
    """Where the number of rows is not known, both schedules are there to choose from."""
    rows, most = scope.dim(volume(contraction.rows)), thin.most_rows(contraction)
    arguments = (scope, call, contraction, scratch)
    if most is None:
        blocked.emit(*arguments)
    elif rows.constant is not None:
        (thin if rows.constant <= most else blocked).emit(*arguments)
    else:
        with scope.builder.when(rows <= most):
            thin.emit(*arguments)
        with scope.builder.when(rows > most):
            blocked.emit(*arguments)


def call_kernel(
    kernel: Kernel, call: Term, slots: Sequence[Term], dims: Sequence[Term], scratch: Sequence[Term]
) -> None:
    """Only a contraction has scratch memory."""
    builder = call.builder
    needs = interface(kernel, builder.target)

    def body(parameters: list[Term]) -> None:
        call, *rest = parameters
        scope = Scope(
            builder, rest[: len(slots)], dict(zip(needs.atoms, rest[len(slots) :], strict=False)), {}
        )
        if needs.contraction:
            _emit_contraction(scope, call, needs.contraction, rest[-1])
        elif turn := find_turn(kernel):
            emit_turn(scope, call, turn)
        else:
            emit_loops(scope, call, kernel)

    arguments = [call, *slots, *dims, *scratch]
    if not kernel.loops and len(needs.counts) == 1:
        body(arguments)  # One element is not worth a call.
    else:
        stem = "contraction" if needs.contraction else "loops"
        builder.call_shared((kernel, len(slots)), stem, Role.KERNEL, arguments, body)
