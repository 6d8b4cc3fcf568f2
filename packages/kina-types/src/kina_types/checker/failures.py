"""What is said of an obligation that is not proved: its counterexample, and the fact that is missing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from kina_smt import Dim, Fact, Quotient, Refuted, Solver
from kina_syntax.diagnostic import Fix
from kina_types.checker import facts, fixes
from kina_types.checker.frames import Frame
from kina_types.core.ir import Kind

# Says in words what goes wrong at a counterexample, given a way to evaluate dimensions there.
Evaluate: TypeAlias = Callable[[Dim], int]
Detail: TypeAlias = Callable[[Evaluate], str]


def counterexample(
    frame: Frame, known: Sequence[Fact], goal: Fact, outcome: Refuted, detail: Detail | None
) -> tuple[str, dict[str, int]]:
    """The sizes at which the goal fails, in words and by the user's names."""
    # A local dimension that only shares a bound with those of the goal has nothing to do with it.
    local = frozenset(frame.spellings)
    relevant = facts.connected(known, goal.variables) - local
    relevant |= facts.connected(known, goal.variables & local, local)
    order = [*frame.kinds, *frame.spellings, *sorted(relevant)]
    point = {name: outcome.counterexample.get(name, 1) for name in order if name in relevant}

    def evaluate(dim: Dim) -> int:
        return dim.evaluate({name: point.get(name, 1) for name in dim.variables})

    said = detail(evaluate) if detail else f"`{facts.tidy(goal)}` is false"
    written = frame.as_written(point, point)
    sizes = ", ".join(f"{name} = {value}" for name, value in written.items())
    return f"with {sizes}, {said}" if point else said, written


def remedy(
    frame: Frame, solver: Solver, known: Sequence[Fact], goal: Fact
) -> tuple[str | None, Sequence[Fix]]:
    """Suggests the fact that is missing, unless it could never hold."""
    if not goal.variables or solver.evident(known, facts.opposite(goal)):
        return None, ()
    quotients = (atom for atom in facts.atoms(goal) if isinstance(atom, Quotient))
    exact = (facts.equal(atom.left % atom.right, facts.ZERO) for atom in quotients)
    missing = next((fact for fact in exact if solver.evident([*known, fact], goal)), facts.tidy(goal))
    if all(frame.kinds.get(name) is Kind.DIM for name in missing.variables):
        return f"add `where {missing}` to {frame.name}", fixes.adding(frame.node, missing)
    if any(frame.kinds.get(name) is Kind.PACK for name in missing.variables):
        return None, ()
    return f"test `{missing}` first, with `if` or `require`", ()
