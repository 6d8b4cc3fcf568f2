"""Where elaboration stands: the names in sight, the facts known, and the core block being built."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import NoReturn, TypeAlias, TypeVar

from kina_smt import Dim, Discharged, Fact, Refuted, TooComplexError
from kina_syntax import Diagnostic, Severity, Span
from kina_syntax.diagnostic import Fix
from kina_types.checker import facts, failures
from kina_types.checker.codes import Code
from kina_types.checker.frames import Body, Frame
from kina_types.checker.terms import FAILED, ListOf, Term, TupleOf, element_of
from kina_types.checker.units import Unit
from kina_types.core import ops
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.substitute import components, free_variables
from kina_types.core.types import MAX_RANK, CellType, EffectType, Index, TensorType, Type

# Besides a store, whatever may run a closure or a handler's clause, which may assign to any `var`.
_MayAssign: TypeAlias = (
    ops.Store | ops.Apply | ops.Call | ops.Perform | ops.Handle | ops.Resume | ops.Transformation
)

_T = TypeVar("_T")
_MOST_PARTS = 50_000
_DEEPEST_EXPANSION = 32
_MOST_EXPANSION = 500_000  # characters of source
_LOCAL_NAME = re.compile(r"\w+'\d+")


class RefusedError(Exception):
    """An error has been reported. The expression or statement around it becomes `FAILED`."""


@dataclass(eq=False, slots=True)
class Scope:
    """`span` is what is being elaborated: statements and diagnostics point there unless told otherwise."""

    unit: Unit
    frame: Frame
    body: Body
    names: dict[str, Term]
    span: Span

    def at(self, span: Span) -> Scope:
        return Scope(self.unit, self.frame, self.body, self.names, span)

    def seeing(self, names: Iterable[tuple[str, Term]], unit: Unit | None = None) -> Scope:
        """The same block with other names in sight."""
        return Scope(unit or self.unit, self.frame, self.body, dict(names), self.span)

    def nested(self, *known: Fact) -> Scope:
        """A new block inside this one."""
        outer = self.body
        body = Body(
            list(outer.facts),
            dict(outer.measured),
            dict(outer.masks),
            {},
            dict(outer.picked),
            list(outer.indices),
            outer.doubtful,
            outer,
            effects=dict(outer.effects),
            clause=outer.clause,
        )
        inner = Scope(self.unit, self.frame, body, dict(self.names), self.span)
        inner.assume(*known)
        return inner

    def seen(self, span: Span, term: Term) -> Term:
        """Tells an editor, if one is watching, what the text at `span` is."""
        if (watch := self.unit.run.watch) is not None and term is not FAILED:
            watch.seen.setdefault(span, []).append((term, self.frame.spellings))
        return term

    # Building core.

    def define(self, name: str, term: Term) -> None:
        self.names[name] = term
        match term:
            case Value(_, TensorType(Index(), ())):
                self.body.indices.append(term)

    def fresh(self, spelling: str, *, is_position: bool = False) -> str:
        """The name of a new local dimension. In a counterexample a position may well be 0, unlike a size."""
        name = f"{spelling if spelling.isidentifier() else 'n'}'{len(self.frame.spellings) + 1}"
        self.frame.spellings[name] = spelling
        if is_position:
            self.frame.positions.add(name)
        return name

    def expect(self, effects: Iterable[EffectType] | None) -> None:
        self.body.effects.update((effect.name, effect) for effect in effects or ())

    def assume(self, *known: Fact) -> None:
        self.body.facts.extend(fact for fact in facts.conjuncts(*known) if fact not in self.body.facts)

    def perform(
        self,
        op: ops.Op,
        operands: Sequence[Value] = (),
        results: Sequence[Type] = (),
        binds: Sequence[str] = (),
        promises: Sequence[Fact] = (),
    ) -> tuple[Value, ...]:
        values = tuple(Value("", type_) for type_ in results)
        self._append(Statement(op, tuple(operands), values, self.span, tuple(binds), tuple(promises)))
        self.body.bound.extend(binds)
        self.assume(*promises)
        return values

    def emit(self, op: ops.Op, operands: Sequence[Value], result: Type, name: str = "") -> Value:
        """Performs an operation that has one result and binds nothing."""
        value = Value(name, result)
        self._append(Statement(op, tuple(operands), (value,), self.span))
        return value

    def _append(self, statement: Statement) -> None:
        for result in statement.results:
            if isinstance(result.type, TensorType) and (rank := len(result.type.shape)) > MAX_RANK:
                self.refuse(Code.LIMIT, f"this tensor has {rank} axes, and may have {MAX_RANK}")
        self.body.statements.append(statement)
        body = self.body if isinstance(statement.op, _MayAssign) else None
        while body is not None:
            if isinstance(statement.op, ops.Store):
                body.loaded.pop(statement.operands[0], None)
            else:
                body.loaded.clear()
            body = body.outer

    def load(self, cell: Value) -> Value:
        """What a `var` holds: one value until it may have changed, so that what a test shows of it lasts."""
        assert isinstance(cell.type, CellType)
        if cell not in self.body.loaded:
            self.body.loaded[cell] = self.emit(ops.Load(), (cell,), cell.type.content, cell.name)
        return self.body.loaded[cell]

    def finish(
        self, results: Sequence[Value] = (), parameters: Sequence[Value] = (), witnesses: Sequence[Dim] = ()
    ) -> Block:
        return Block(tuple(parameters), tuple(self.body.statements), tuple(results), tuple(witnesses))

    def measure(self, value: Value, spelling: str | None = None) -> Dim:
        """The dimension that equals an integer scalar, or is 0 where that is negative."""
        if value in self.body.measured:
            return self.body.measured[value]
        named = (name for name, term in self.names.items() if term is value)
        spelling = next(named, None) or value.name or self.frame.quotes.get(value, spelling)
        name = self.fresh(spelling or "n", is_position=True)
        element, promises = element_of(value), []
        if isinstance(element, Index):
            promises.append(facts.below(Dim.var(name), element.bound))
            self.body.measured[value] = Dim.var(name)
        self.perform(ops.Measure(), (value,), (), (name,), promises)
        return Dim.var(name)

    def escaping(self, type_: Type) -> list[str]:
        """The dimensions of this block that a type mentions, which mean nothing outside it."""
        used = free_variables(type_) if self.body.bound else ()
        return [name for name in self.body.bound if name in used]

    def limit_size(self, whole: Term | Type) -> None:
        """Refuses what has grown too large to walk, as one that is doubled again and again does."""
        pending, count = [whole], 0
        while pending and count <= _MOST_PARTS:
            part = pending.pop()
            count += 1
            if isinstance(part, TupleOf | ListOf):
                pending += part.items
            elif isinstance(part, Value):
                pending.append(part.type)
            elif isinstance(part, Type) and not isinstance(part, TensorType):
                count += sum(1 for _ in islice(components(part), _MOST_PARTS))
        if count > _MOST_PARTS:
            self.refuse(Code.LIMIT, f"this has more than {_MOST_PARTS} parts")

    @contextmanager
    def expanding(self, text: Span) -> Iterator[None]:
        """Around checking `text` again for a use at this place, within limits on how deep and how often."""
        frame = self.frame
        if frame.expansions > _MOST_EXPANSION:
            raise RefusedError
        frame.expansions += text.end - text.start
        if len(frame.uses) >= _DEEPEST_EXPANSION or frame.expansions > _MOST_EXPANSION:
            frame.expansions = _MOST_EXPANSION + 1
            help = "untyped closures, defaults and loops over list literals are checked anew at each use"
            self.at([*frame.uses, self.span][0]).refuse(Code.LIMIT, "this expands too far", help=help)
        frame.uses.append(self.span)
        try:
            yield
        finally:
            frame.uses.pop()

    def attempt(self, step: Callable[[], _T]) -> _T | None:
        """The result of a step, or None if it has an error, which has then been reported."""
        try:
            return step()
        except RefusedError:
            return None
        except TooComplexError as error:
            self.report("error", Code.TOO_COMPLEX, str(error))
            return None

    # Obligations.

    def evident(self, goal: Fact) -> bool:
        """Whether the normal form alone shows the goal."""
        return self.unit.run.solver.evident(self.body.facts, goal)

    def holds(self, goal: Fact) -> bool:
        return self.evident(goal) or self.unit.run.solver.proves(self.body.facts, goal)

    def demand(
        self,
        goal: Fact,
        code: Code,
        title: str,
        label: str = "",
        detail: failures.Detail | None = None,
        help: str | None = None,
        cures: Callable[[], Sequence[Fix]] = tuple,
    ) -> None:
        """Proves the goal, or refuses with the smallest counterexample."""
        if self.evident(goal):
            return
        if goal.variables and code in self.frame.granted:
            self.assume(goal)
            return
        if goal.variables and self.body.doubtful:
            return
        solver, known = self.unit.run.solver, self.body.facts
        outcome = solver.discharge(known, goal, indices=self.frame.positions)
        if isinstance(outcome, Discharged) or self._has_witness(goal):
            return
        remedy, added = failures.remedy(self.frame, solver, known, goal)
        if isinstance(outcome, Refuted):
            note, sizes = failures.counterexample(self.frame, known, goal, outcome, detail)
            self.report("error", code, title, label, help or remedy, (note,), sizes, (*cures(), *added))
        else:
            note = f"it could be neither proved nor refuted, so it may be that {title}"
            title = f"the solver could not decide whether `{facts.tidy(goal)}`"
            self.report("error", Code.UNDECIDED, title, label, remedy, (note,), None, (*cures(), *added))
        raise RefusedError

    def _has_witness(self, goal: Fact) -> bool:
        """Whether the goal follows from there being an `Index` in sight. If so, that becomes known."""
        bounds = {
            value: element.bound
            for value in self.body.indices
            if value not in self.body.measured and isinstance(element := element_of(value), Index)
        }
        if not bounds or not self.nested(*(facts.at_least(bound, 1) for bound in bounds.values())).holds(
            goal
        ):
            return False
        for value in bounds:
            self.measure(value)
        return True

    # Diagnostics.

    def refuse(
        self, code: Code, title: str, label: str = "", help: str | None = None, notes: Sequence[str] = ()
    ) -> NoReturn:
        self.report("error", code, title, label, help, notes)
        raise RefusedError

    def report(
        self,
        severity: Severity,
        code: Code,
        title: str,
        label: str = "",
        help: str | None = None,
        notes: Sequence[str] = (),
        counterexample: dict[str, int] | None = None,
        cures: Sequence[Fix] = (),
    ) -> None:
        spelled = self.frame.spell(_LOCAL_NAME.findall(" ".join((title, label, help or "", *notes))))

        def spell(text: str) -> str:
            return _LOCAL_NAME.sub(lambda found: spelled.get(found[0], found[0]), text)

        if counterexample is not None:
            counterexample = {spell(name): value for name, value in counterexample.items()}
        related = tuple((use, "checked for this use") for use in self.frame.uses[:1] if use != self.span)
        self.unit.run.report(
            Diagnostic(
                severity,
                code.value,
                spell(title),
                self.span,
                spell(label),
                tuple(map(spell, notes)),
                help and spell(help),
                counterexample,
                related,
                tuple(cures),
            )
        )
