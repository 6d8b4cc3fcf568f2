"""T-Parallel: no pass of a parallel loop touches an element that another pass writes.

The outputs of a loop are what it carries and, in typed core, the outer cells that it stores to. A value that
is an output after some updates is a version of it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from kina_smt import Compare, Dim, Fact, Not, Or, Refuted, Solver, Timeout
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.facts import in_range
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.types import CellType, TensorType
from kina_types.core.walk import blocks_of, nested

# Ends the name that a dimension of the loop has in the later of two passes.
LATER = "~"

_ZERO, _ONE = Dim.of(0), Dim.of(1)
_EFFECTS = ops.Print | ops.Perform | ops.Resume | ops.Collective


@dataclass(frozen=True, slots=True)
class Access:
    """The start, step and count on each axis of an output, or None for a pack, and what is known there."""

    output: Value
    writes: bool
    cuts: tuple[tuple[Dim, Dim, Dim] | None, ...]
    facts: tuple[Fact, ...]
    span: Span | None = field(compare=False)


@dataclass(frozen=True, slots=True)
class Ordered:
    """A pass replaces the whole of `output` or, without one, performs an effect."""

    output: Value | None
    span: Span | None


@dataclass(frozen=True, slots=True)
class Race:
    """A write and another access, of two passes, that meet at `element`. Without a `point`, they might."""

    write: Access
    other: Access
    writes_first: bool
    point: Mapping[str, int] | None
    element: tuple[int | None, ...] = ()


def hazard(
    solver: Solver, facts: Sequence[Fact], loop: ops.For, positions: Collection[str] = ()
) -> Ordered | Race | None:
    """Why the passes cannot be proved to give the same in any order, if they cannot.

    In a counterexample, the outer dimensions that are `positions` may well be 0.
    """
    survey = Survey(loop)
    if survey.ordered:
        return survey.ordered[0]
    # The later pass is some way after the earlier, which keeps `index * size` within the normal form's reach.
    gap = f"{loop.index}{LATER}gap"
    later = {name: Dim.var(name + LATER) for name in survey.bound}
    later[loop.index] = Dim.var(loop.index) + Dim.var(gap) + 1
    known = (*facts, *in_range(Dim.var(loop.index), loop.start, loop.stop))
    pairs = (pair for pair in product(survey.accesses, repeat=2) if pair[0].output is pair[1].output)
    for first, second in sorted(pairs, key=lambda pair: -pair[0].writes - pair[1].writes):
        if not (first.writes or second.writes):
            break
        race = _race(solver, known, loop, first, second, later, {gap, loop.index, *survey.bound, *positions})
        if race is not None:
            return race
    return None


def _race(
    solver: Solver,
    facts: Sequence[Fact],
    loop: ops.For,
    first: Access,
    second: Access,
    later: Mapping[str, Dim],
    positions: set[str],
) -> Race | None:
    known = [*facts, *first.facts, *(fact.substitute(later) for fact in second.facts)]
    apart: list[Fact] = [Compare(">=", later[loop.index], loop.stop)]
    within: list[Fact] = []
    places: list[Dim | None] = []
    for axis, (one, other) in enumerate(zip(first.cuts, second.cuts, strict=True)):
        if one is None or other is None:
            places.append(None)
            continue
        other = (other[0].substitute(later), other[1].substitute(later), other[2].substitute(later))
        for (start, step, count), (after, stride, _) in ((one, other), (other, one)):
            if step == stride == _ONE and solver.evident(known, Compare("<=", start + count, after)):
                return None
        met = []
        for side, (start, step, count) in enumerate((one, other)):
            offset = _ZERO if count == _ONE else Dim.var(f"{LATER}{axis}.{side}")
            positions = positions | offset.variables
            within.append(Compare("<", offset, count))
            met.append(start + offset * step)
        apart.append(Compare("!=", *met))
        places.append(met[0])
    indices = positions | {name + LATER for name in positions}
    race = Race(first, second, True, None) if first.writes else Race(second, first, False, None)
    match solver.discharge([*known, *within], Or(tuple(apart)), indices):
        case Refuted(found):

            def at(dim: Dim) -> int:
                return dim.evaluate({name: found.get(name, 0) for name in dim.variables})

            point = {name: value for name, value in found.items() if LATER not in name[:-1]}
            point[loop.index + LATER] = at(later[loop.index])
            return replace(race, point=point, element=tuple(None if x is None else at(x) for x in places))
        case Timeout():
            return race
        case _:
            return None


class Survey:
    """What one pass of a loop does to the loop's outputs. `bound` has the dimensions that it finds."""

    def __init__(self, loop: ops.For) -> None:
        body = loop.body
        own = {value for each in nested(body) for value in each.results}
        stored = (each.operands[0] for each in nested(body) if isinstance(each.op, ops.Store))
        self._cells = set(stored) - own
        self.versions = {parameter: parameter for parameter in body.parameters}
        self.accesses: dict[Access, None] = {}
        self.ordered: list[Ordered] = []
        self.bound: set[str] = set()
        self._block(body, ())
        self._keep(body.parameters, body, None)

    def _keep(self, outputs: Sequence[Value | None], body: Block, span: Span | None) -> None:
        """A loop must give each output back in its own place."""
        makers = {value: each.span for each in body.statements for value in each.results}
        for output, result in zip(outputs, body.results, strict=True):
            if (given := self.versions.get(result)) is not output:
                self.ordered.append(Ordered(output or given, makers.get(result, span)))

    def _block(self, block: Block, facts: tuple[Fact, ...]) -> None:
        for statement in block.statements:
            self._statement(statement, facts)
            self.bound.update(statement.binds)
            facts += facts_after(statement)

    def _statement(self, statement: Statement, facts: tuple[Fact, ...]) -> None:
        op, operands, results, span = statement.op, statement.operands, statement.results, statement.span
        outputs = [self.versions.get(operand) for operand in operands]
        whole = operands
        match op:
            case ops.Load() if operands[0] in self._cells:
                self.versions[results[0]] = operands[0]
            case ops.Store() if operands[0] in self._cells:
                whole = ()
                if outputs[1] is not operands[0]:
                    self.ordered.append(Ordered(operands[0], span))
            case ops.Slice(starts, steps) | ops.Update(starts, steps) if (output := outputs[0]) is not None:
                writes, whole = isinstance(op, ops.Update), operands[1:]
                self._note(
                    output, writes, (operands[1] if writes else results[0]), starts, steps, facts, span
                )
                if writes:
                    self.versions[results[0]] = output
            case ops.For() | ops.While():
                whole = ()
                for values in (results, *(block.parameters for block in blocks_of(op))):
                    self.versions.update((x, y) for x, y in zip(values, outputs, strict=True) if y)
            case _ if isinstance(op, _EFFECTS):
                self.ordered.append(Ordered(None, span))
        self.bound.update([op.index] if isinstance(op, ops.For | ops.Grouped) else ())
        self.bound.update([op.count] if isinstance(op, ops.Grouped) else ())
        for block, inside in zip(blocks_of(op), facts_inside(op), strict=True):
            self._block(block, (*facts, *inside))
        if isinstance(op, ops.For | ops.While):
            self._keep(outputs, op.body, span)
        elif isinstance(op, ops.If):
            for result, *sides in zip(results, op.then.results, op.otherwise.results, strict=True):
                if (output := self.versions.get(sides[0])) and output is self.versions.get(sides[1]):
                    self.versions[result] = output
                else:
                    whole = (*whole, *sides)
        else:
            whole = (*whole, *(result for block in blocks_of(op) for result in block.results))
        for value in whole:
            if (output := self.versions.get(value)) is not None:
                self._note(output, False, value, None, None, facts, span)

    def _note(
        self,
        output: Value,
        writes: bool,
        part: Value,
        starts: Sequence[Dim] | None,
        steps: Sequence[Dim] | None,
        facts: tuple[Fact, ...],
        span: Span | None,
    ) -> None:
        type_ = part.type.content if isinstance(part.type, CellType) else part.type
        shape = type_.shape if isinstance(type_, TensorType) else ()
        cuts = zip(starts or [_ZERO] * len(shape), steps or [_ONE] * len(shape), shape, strict=True)
        known = tuple((start, step, n) if isinstance(n, Dim) else None for start, step, n in cuts)
        self.accesses.setdefault(Access(output, writes, known, facts, span))


def facts_after(statement: Statement) -> tuple[Fact, ...]:
    """What a statement adds to what the rest of its block knows."""
    op = statement.op
    return (op.fact,) if isinstance(op, ops.Require) and op.fact is not None else statement.promises


def facts_inside(op: ops.Op) -> list[tuple[Fact, ...]]:
    """What each block of an operation knows, besides what is known around it."""
    match op:
        case ops.If(fact) if fact is not None:
            return [(fact,), (Not(fact),)]
        case ops.For(index, start, stop):
            return [in_range(Dim.var(index), start, stop)]
        case _:
            return [() for _ in blocks_of(op)]


def sequential(loop: ops.For) -> ops.For:
    """The same loop with no claim about its passes, for a transformation that may give it more to carry."""
    return ops.For(loop.index, loop.start, loop.stop, loop.body)
