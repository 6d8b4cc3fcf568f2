"""Finds what is known about the zeros of every value of a flat module."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite

from kina_smt import Dim, Fact, Not, Solver, TooComplexError
from kina_sparse.structure.elementwise import mapped
from kina_sparse.structure.knowledge import PLAIN, Known, Thin, either, having, intersection, shape
from kina_sparse.structure.regions import EVERYWHERE, between, box, facts_of
from kina_sparse.structure.rules import RULES
from kina_types.core import ops
from kina_types.core.ir import Block, Function, Module, Statement, Value
from kina_types.core.refinements import Structure
from kina_types.core.walk import blocks_of, nested

# How often a loop's body may widen what it carries before only the declared structure is kept.
_ROUNDS = 3


@dataclass
class Inference:
    """`facts` are those in scope at each statement. `assumed` are the annotations that callers answer for."""

    solver: Solver
    functions: dict[str, Function]
    known: dict[Value, Known] = field(default_factory=dict)
    facts: dict[Statement, tuple[Fact, ...]] = field(default_factory=dict)
    definitions: dict[Value, Statement] = field(default_factory=dict)
    assumed: set[Statement] = field(default_factory=set)

    def of(self, value: Value) -> Known:
        return self.known.get(value, PLAIN)

    def annotations(self, value: Value) -> Iterator[Statement]:
        """The statements that make a value by only annotating another, the last first."""
        while (statement := self.definitions.get(value)) and isinstance(statement.op, ops.Annotation):
            yield statement
            value = statement.operands[0]

    def expected(self, call: Statement) -> Iterator[tuple[Statement, Structure, Value]]:
        """Z-Call: each annotation of the callee's parameters, as a structure that an operand must have."""
        assert isinstance(call.op, ops.Call)
        callee = self.functions[call.op.function]
        for statement in callee.body.statements:
            if statement in self.assumed and isinstance(statement.op, ops.Structured):
                place = callee.body.parameters.index(self._root(statement))
                yield statement, _applied(statement.op.structure, callee, call.op), call.operands[place]

    def assume(self, function: Function, is_entry: bool) -> None:
        for statement in function.body.statements:
            if isinstance(statement.op, ops.Structured):
                at_start = self._root(statement) in function.body.parameters
                if (
                    statement.op.given
                    if is_entry
                    else at_start and _is_closed(statement.op.structure, function)
                ):
                    self.assumed.add(statement)

    def _root(self, statement: Statement) -> Value:
        *_, first = self.annotations(statement.results[0])
        return first.operands[0]

    def block(self, block: Block, facts: tuple[Fact, ...]) -> list[Known]:
        for statement in block.statements:
            self.facts[statement] = facts
            try:
                found = list(map(_fitted, self._statement(statement, facts), statement.results))
            except TooComplexError:
                found = self._opaque(statement, facts)
            self.known.update(zip(statement.results, found, strict=True))
            learned = (
                (statement.op.fact,) if isinstance(statement.op, ops.Require) and statement.op.fact else ()
            )
            facts = (*facts, *learned, *statement.promises)
        return list(map(self.of, block.results))

    def _statement(self, statement: Statement, facts: tuple[Fact, ...]) -> list[Known]:
        operands = list(map(self.of, statement.operands))
        match op := statement.op:
            case ops.Map(function):
                return [mapped(statement, function, operands, self._is_positive(statement.operands[-1]))]
            case ops.Structured(structure) | ops.Keep(structure):
                return [_declared(structure, operands[0], statement.results[0])]
            case ops.If(fact, then, otherwise):
                conditions = ((), ()) if fact is None else ((fact,), (Not(fact),))
                branches = [
                    [_leaving(each, block) for each in self.block(block, (*facts, *condition))]
                    for block, condition in zip((then, otherwise), conditions, strict=True)
                ]
                return [
                    either(pair, value) for value, *pair in zip(statement.results, *branches, strict=True)
                ]
            case ops.For() | ops.While():
                return self._loop(statement, op, operands, facts)
            case ops.Call():
                return self._promised(statement, op)
        if type(op) not in RULES:
            return self._opaque(statement, facts)
        return [RULES[type(op)](op, statement, operands) for _ in statement.results]

    def _opaque(self, statement: Statement, facts: tuple[Fact, ...]) -> list[Known]:
        for block in blocks_of(statement.op):
            self.known.update(dict.fromkeys(block.parameters, PLAIN))
            self.block(block, facts)
        return [PLAIN] * len(statement.results)

    def _is_positive(self, value: Value) -> bool:
        while (statement := self.definitions.get(value)) and isinstance(statement.op, ops.Broadcast):
            value = statement.operands[0]
        match statement:
            # Within the range of every float type, so that rounding gives neither zero nor infinity.
            case Statement(ops.Constant(values)):
                return all(isfinite(each) and 1e-4 <= each <= 6e4 for each in values)
        return False

    def _promised(self, statement: Statement, op: ops.Call) -> list[Known]:
        callee = self.functions[op.function]
        found = []
        for inner, value in zip(callee.body.results, statement.results, strict=True):
            written = (
                each.op.structure for each in self.annotations(inner) if isinstance(each.op, ops.Structured)
            )
            found.append(having([_applied(x, callee, op) for x in written if _is_closed(x, callee)], value))
        return found

    def _loop(
        self, statement: Statement, op: ops.For | ops.While, first: list[Known], facts: tuple[Fact, ...]
    ) -> list[Known]:
        """Z-Loop: looks for what holds on entry and is kept by the body."""
        inner = (
            (*facts, *facts_of(between(Dim.var(op.index), op.start, op.stop)))
            if isinstance(op, ops.For)
            else facts
        )
        own = [op.index] if isinstance(op, ops.For) else []
        carried = [_carried(each, value) for each, value in zip(first, op.body.parameters, strict=True)]
        rounds = 0
        while True:
            self.known.update(zip(op.body.parameters, carried, strict=True))
            found = self.block(op.body, inner)
            widened = []
            for before, after, value in zip(carried, found, op.body.parameters, strict=True):
                joined = _carried(either([before, _leaving(after, op.body, own)], value), value)
                if self._covers(before, after, value, inner):
                    joined = replace(joined, region=before.region)
                elif rounds >= _ROUNDS:
                    declared = having(joined.declared, value).region
                    joined = replace(joined, region=EVERYWHERE if declared == before.region else declared)
                widened.append(replace(joined, region=EVERYWHERE) if rounds > 2 * _ROUNDS else joined)
            if widened == carried:
                break
            carried, rounds = widened, rounds + 1
        if isinstance(op, ops.While):
            self.known.update(zip(op.condition.parameters, carried, strict=True))
            self.block(op.condition, facts)
        return [_carried(each, value) for each, value in zip(carried, statement.results, strict=True)]

    def _covers(self, wide: Known, narrow: Known, value: Value, facts: tuple[Fact, ...]) -> bool:
        if wide.region.is_everywhere or wide.region == narrow.region:
            return True
        goal = wide.region.as_fact()
        return goal is not None and all(
            self.solver.proves((*facts, *facts_of((*box(shape(value)), *clause))), goal)
            for clause in narrow.region.clauses
        )


def _fitted(known: Known, value: Value) -> Known:
    region = known.region.within(shape(value))
    return replace(known, region=region, exact=known.exact or (region.is_everywhere and not known.thin))


def infer(module: Module, solver: Solver) -> Inference:
    inference = Inference(solver, {function.name: function for function in module.functions})
    for function in module.functions:
        inference.definitions |= {value: each for each in nested(function.body) for value in each.results}
        inference.assume(function, function is module.functions[0])
    for function in module.functions:
        inference.block(function.body, function.facts)
    return inference


def _declared(structure: Structure, operand: Known, result: Value) -> Known:
    """Z-Structured and Z-Keep. A mask removes any NaN outside the structure, but not from other zeros."""
    own = having([structure], result)
    both = intersection(operand, own)
    exact = operand.exact or both.region.within(shape(result)) == own.region.within(shape(result))
    return replace(both, exact=exact, declared=(*operand.declared, structure))


def _carried(known: Known, value: Value) -> Known:
    """What a loop's value has, whose groups may be non-zero in other places on each pass."""
    thin = frozenset(Thin(each.axis, each.most, each.group, value) for each in known.thin)
    return replace(known, thin=thin, formula=None, negation=None)


def _leaving(known: Known, block: Block, own: Sequence[str] = ()) -> Known:
    """Without the dimensions that only the block knows."""
    names = {*own, *(name for statement in block.statements for name in statement.binds)}
    declared = tuple(each for each in known.declared if each.fact.variables.isdisjoint(names))
    return replace(known, region=known.region.hiding(names), declared=declared)


def _is_closed(structure: Structure, function: Function) -> bool:
    return structure.fact.variables <= {*structure.indices, *(each.name for each in function.generics)}


def _applied(structure: Structure, callee: Function, call: ops.Call) -> Structure:
    pairs = zip(callee.generics, call.arguments, strict=True)
    sizes = {generic.name: each for generic, each in pairs if isinstance(each, Dim)}
    return replace(structure, fact=structure.fact.substitute(sizes))
