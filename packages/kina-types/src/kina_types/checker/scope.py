"""Where elaboration stands: the names in sight, the facts known, and the core block being built."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import NoReturn, TypeAlias, TypeVar

from kina_smt import Dim, Discharged, Fact, Outcome, Quotient, Refuted, TooComplexError
from kina_syntax import Diagnostic, Severity, Span, ast
from kina_syntax.diagnostic import Fix
from kina_types.checker import facts, fixes
from kina_types.checker.codes import Code
from kina_types.checker.terms import FAILED, Closure, ListOf, Term, TupleOf, element_of
from kina_types.checker.units import Unit
from kina_types.core import ops
from kina_types.core.ir import Block, Kind, Statement, Value
from kina_types.core.refinements import Mesh
from kina_types.core.substitute import components, free_variables
from kina_types.core.types import MAX_RANK, CellType, EffectType, Index, TensorType, Type

# Says in words what goes wrong at a counterexample, given a way to evaluate dimensions there.
Evaluate: TypeAlias = Callable[[Dim], int]
Detail: TypeAlias = Callable[[Evaluate], str]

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


@dataclass(frozen=True, slots=True)
class Origin:
    """How an i64 or bool value was computed, which may later show that it is in bounds.

    `function` is elementwise, or "select" for anything that only picks among its operands' elements. It is
    `exact` if it is a scalar made of dimensions and `Index` scalars alone.
    """

    function: ops.Elementwise
    operands: tuple[Term, ...]
    exact: bool = False


@dataclass(eq=False, slots=True)
class Frame:
    """What all the scopes of one declaration share.

    A local dimension is `i'1` in core, unique in the declaration; `spellings` has what the user calls it.
    `uses` has the places where the closures and defaults now being checked are used, outermost first.
    `quotes` has the text of each `Index` scalar that was read from a tensor.
    An obligation whose code is `granted` is not proved: it becomes a fact of the declaration.
    `patterns` has each `Z: Pattern`, with the first parameter's tensor that names it.
    `strided` has, for the count of a loop with a step, the user's name and the dimension that it stands for.
    """

    name: str
    node: ast.Named
    kinds: dict[str, Kind] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)
    positions: set[str] = field(default_factory=set)
    origins: dict[Value, Origin] = field(default_factory=dict)
    unchecked: dict[int, tuple[Closure, Scope] | None] = field(default_factory=dict)
    uses: list[Span] = field(default_factory=list)
    expansions: int = 0
    quotes: dict[Value, str] = field(default_factory=dict)
    granted: tuple[Code, ...] = ()
    parameters: tuple[str, ...] = ()
    mesh: Mesh | None = None
    patterns: dict[str, Value | None] = field(default_factory=dict)
    strided: dict[str, tuple[str, Dim]] = field(default_factory=dict)
    is_kernel: bool = False

    def as_written(self, point: Mapping[str, int], names: Iterable[str]) -> dict[str, int]:
        """Those of the names that a counterexample has, with each count of a loop as the user's position."""
        found = (self.strided.get(name, (name, Dim.var(name))) for name in names if name in point)
        return {
            name: dim.evaluate({each: point.get(each, 1) for each in dim.variables}) for name, dim in found
        }


@dataclass(eq=False, slots=True)
class Body:
    """A core block under construction. `bound` has the dimensions that it introduces.

    `measured` has the dimension that a scalar equals, and `masks` the positions at which a mask is true.
    `loaded` has what each cell is known to hold, and `picked` the `Index` scalars read from tensors so far.

    It is `doubtful` once an error has lost facts that the user meant it to have; then nothing is demanded of
    its dimensions. `indices` are the named `Index` scalars in sight, each a witness that its bound is not 0.

    `effects` has the generic arguments that an effect's operations take unless told otherwise, and `clause`
    is the body of the nearest clause of a handler.
    """

    facts: list[Fact] = field(default_factory=list)
    measured: dict[Value, Dim] = field(default_factory=dict)
    masks: dict[Value, Value] = field(default_factory=dict)
    loaded: dict[Value, Value] = field(default_factory=dict)
    picked: dict[tuple[Value, Hashable], Value] = field(default_factory=dict)
    indices: list[Value] = field(default_factory=list)
    doubtful: bool = False
    outer: Body | None = None
    statements: list[Statement] = field(default_factory=list)
    bound: list[str] = field(default_factory=list)
    effects: dict[str, EffectType] = field(default_factory=dict)
    clause: Body | None = None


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
        detail: Detail | None = None,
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
        outcome = self._discharge(goal)
        if not isinstance(outcome, Discharged) and self._has_witness(goal):
            return
        if isinstance(outcome, Discharged):
            return
        if not isinstance(outcome, Refuted):
            note = f"it could be neither proved nor refuted, so it may be that {title}"
            title = f"the solver could not decide whether `{facts.tidy(goal)}`"
            remedy, added = self._remedy(goal)
            self.report("error", Code.UNDECIDED, title, label, remedy, (note,), None, (*cures(), *added))
            raise RefusedError
        # A local dimension that only shares a bound with those of the goal has nothing to do with it.
        local = frozenset(self.frame.spellings)
        relevant = facts.connected(self.body.facts, goal.variables) - local
        relevant |= facts.connected(self.body.facts, goal.variables & local, local)
        order = [*self.frame.kinds, *self.frame.spellings, *sorted(relevant)]
        point = {name: outcome.counterexample.get(name, 1) for name in order if name in relevant}

        def evaluate(dim: Dim) -> int:
            return dim.evaluate({name: point.get(name, 1) for name in dim.variables})

        said = detail(evaluate) if detail else f"`{facts.tidy(goal)}` is false"
        written = self.frame.as_written(point, point)
        sizes = ", ".join(f"{name} = {value}" for name, value in written.items())
        note = f"with {sizes}, {said}" if point else said
        remedy, added = self._remedy(goal)
        self.report("error", code, title, label, help or remedy, (note,), written, (*cures(), *added))
        raise RefusedError

    def _discharge(self, goal: Fact) -> Outcome:
        return self.unit.run.solver.discharge(self.body.facts, goal, indices=self.frame.positions)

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

    def _remedy(self, goal: Fact) -> tuple[str | None, Sequence[Fix]]:
        """Suggests the fact that is missing, unless it could never hold."""
        solver, known = self.unit.run.solver, self.body.facts
        if not goal.variables or solver.evident(known, facts.opposite(goal)):
            return None, ()
        quotients = (atom for atom in facts.atoms(goal) if isinstance(atom, Quotient))
        exact = (facts.equal(atom.left % atom.right, facts.ZERO) for atom in quotients)
        missing = next((fact for fact in exact if solver.evident([*known, fact], goal)), facts.tidy(goal))
        if all(self.frame.kinds.get(name) is Kind.DIM for name in missing.variables):
            return f"add `where {missing}` to {self.frame.name}", fixes.adding(self.frame.node, missing)
        if any(self.frame.kinds.get(name) is Kind.PACK for name in missing.variables):
            return None, ()
        return f"test `{missing}` first, with `if` or `require`", ()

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
        spelled = self._spell(_LOCAL_NAME.findall(" ".join((title, label, help or "", *notes))))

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

    def _spell(self, names: Sequence[str]) -> dict[str, str]:
        """The user's names for local dimensions, with primes to tell apart two that are spelt alike."""
        spelled: dict[str, str] = {}
        for name, spelling in self.frame.spellings.items():
            if name in names:
                while spelling in self.frame.kinds or spelling in spelled.values():
                    spelling += "'"
                spelled[name] = spelling
        return spelled
