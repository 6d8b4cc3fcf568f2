"""The program's own effect handlers, compiled away. `specs/effects.md` has their meaning.

A `handle` is a handler on the machine. At each operation its clause is staged in place, in whatever block is
open, up to its `resume`. So the `var`s that it changes are carried by loops and branches like any others.
What it does after `resume` waits for the end of the `handle`, and if it does not resume it takes the exit.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from kina_ad import errors
from kina_ad.branches import branch, settle
from kina_ad.exits import Exit, Left, Unreachable
from kina_ad.handling_afterwards import Afterwards
from kina_ad.handling_clauses import Point, always_resumes, is_last, may_resume
from kina_ad.machine import Computation, Continuation, Effect, Handle, Handlers, Resume
from kina_ad.regions import Context, placeholder
from kina_ad.relaxing import relax, restate, restore
from kina_ad.residual import Perform, constant, emit
from kina_ad.values import Condition, Environment, Outcome, Signature, Static, combine, tensor
from kina_smt import Compare, Dim, Fact, Not
from kina_syntax import Span
from kina_types.core import ir, ops
from kina_types.core.effects import operation_type
from kina_types.core.ir import Statement, Value
from kina_types.core.kinds import own_argument
from kina_types.core.substitute import Substitution, components
from kina_types.core.types import Argument, DType, EffectType, TensorType, Type
from kina_types.core.walk import free_values

if TYPE_CHECKING:
    from kina_ad.evaluator import Evaluator

_BOOL = TensorType(DType.BOOL, ())


@dataclass(frozen=True, slots=True)
class Operation(Effect):
    """An operation of the program. The answer is its result, or an exception for the performer to raise."""

    effect: EffectType
    name: str
    generics: tuple[Argument, ...]
    arguments: tuple[Static, ...]
    result: Type


@dataclass(frozen=True, slots=True)
class State:
    """All that a handler's clauses reach. A recursive function has a copy among its parameters."""

    environment: Environment
    exit: Exit | None


class UserHandler:
    """One run of a `Handle` statement. It has no state inside a recursive function that was not given one."""

    def __init__(self, evaluator: Evaluator, context: Context, statement: Statement, state: State) -> None:
        assert isinstance(statement.op, ops.Handle)
        self._evaluator, self._context = evaluator, context
        self.clauses = statement.op.clauses
        self.effects = {clause.effect.name for clause in self.clauses}
        self.result_type = statement.results[0].type
        self.state: State | None = state
        self.afterwards = Afterwards(context, self._finish)

    def clause(self, effect: Effect, continuation: Continuation) -> Computation[Any] | None:
        if isinstance(effect, Operation) and effect.effect.name in self.effects:
            return self._answer(effect, continuation)
        return None

    def _answer(self, operation: Operation, continuation: Continuation) -> Computation[Any]:
        answer: Static | Exception
        try:
            # The block that the clause is staged in belongs to the continuation, so its guards end here.
            (answer,), _ = yield from self._context.delimit(
                self._start(operation), Signature((operation.result,)), None
            )
            answer = yield from _as_its_own(answer, operation.result)
        except (Unreachable, errors.Refusal, errors.StageError) as raised:
            answer = raised
        return (yield Resume(continuation, answer))

    def _start(self, operation: Operation) -> Computation[Outcome]:
        if self.state is None:
            raise errors.hidden_operation(operation.name)
        clause = next(
            each
            for each in self.clauses
            if (each.effect.name, each.operation) == (operation.effect.name, operation.name)
        )
        outside = self.state.environment
        generics = dict(zip(clause.generics, operation.generics, strict=True))
        environment = replace(
            outside,
            values={**outside.values, **dict(zip(clause.body.parameters, operation.arguments, strict=True))},
            substitution=Substitution({**outside.substitution.arguments, **generics}),
            facts=(*outside.facts, *_facts(self._evaluator.effects[clause.effect.name], clause)),
        )
        # In a recursive function the operation and the handler each have their own names for one size.
        handled = _dims(outside.substitution.effect(clause.effect).arguments)
        pairs = zip(_dims(operation.effect.arguments), handled, strict=True)
        yield from restate(self._context, (Compare("==", *pair) for pair in pairs), None)
        return (yield from self._until_resume(Point(clause.body), environment, operation.result))

    def _until_resume(self, point: Point, environment: Environment, answer: Type) -> Computation[Outcome]:
        """Stages a clause from a point, and gives what it resumes with.

        Each side of a branch that may resume takes its own copy of what follows the branch.
        """
        assert self.state is not None
        context, statements = self._context, point.block.statements
        resuming = (
            place for place in range(point.position, len(statements)) if may_resume(statements[place])
        )
        stop = next(resuming, len(statements))
        environment = yield from self._evaluator.statements(statements[point.position : stop], environment)
        if stop == len(statements):
            if point.outer:
                environment = _after_branch(point, environment)
                return (yield from self._until_resume(point.outer.following, environment, answer))
            assert self.state.exit is not None
            yield from _leave(context, self.state.exit, environment.values[point.block.results[0]])

        point = replace(point, position=stop)
        op, operands = point.statement.op, [environment.values[each] for each in point.statement.operands]
        if not isinstance(op, ops.If):
            if not is_last(point):
                yield from self.afterwards.wait(point, environment, self.state.environment)
            return Outcome(operands)

        def side(taken: bool) -> Computation[Outcome]:
            inside = environment.extend({}, [] if op.fact is None else [op.fact if taken else Not(op.fact)])
            return self._until_resume(Point(op.then if taken else op.otherwise, 0, point), inside, answer)

        condition: Condition = environment.substitution.fact(op.fact) if op.fact else tensor(operands[0])
        span = environment.site or point.statement.span
        return (yield from branch(context, condition, side, Signature((answer,)), span))

    def _finish(self, resume: Point, environment: Environment, result: Static) -> Computation[Static]:
        environment.values[resume.statement.results[0]] = result
        point = resume.following
        while True:
            rest = point.block.statements[point.position :]
            environment = yield from self._evaluator.statements(rest, environment)
            if point.outer is None:
                return environment.values[point.block.results[0]]
            environment, point = _after_branch(point, environment), point.outer.following


def handle(
    evaluator: Evaluator, context: Context, statement: Statement, environment: Environment, span: Span | None
) -> Computation[Outcome]:
    op = statement.op
    assert isinstance(op, ops.Handle)
    type_ = environment.substitution.type(statement.results[0].type)
    exit = None
    if not all(always_resumes(clause.body) for clause in op.clauses):
        (taken, result), _ = yield from placeholder(Signature((_BOOL, relax(type_))), span)
        region = context.region
        exit = Exit(region.new_cell("left", _BOOL, taken), region.new_cell("", relax(type_), result))
    captured = {value: environment.values[value] for each in op.clauses for value in free_values(each.body)}
    handler = UserHandler(evaluator, context, statement, State(replace(environment, values=captured), exit))

    def to_the_end() -> Computation[Outcome]:
        (value,), _ = yield Handle(handler, evaluator.block(op.body, environment))
        environment.values[op.returns.parameters[0]] = value
        return (yield from evaluator.block(op.returns, environment))

    if exit is None:
        (result,), _ = yield from to_the_end()
    else:
        (result,), _ = yield from context.delimit(to_the_end(), Signature((type_,)), span, exit)
        yield from settle(context, span)
        result = yield from restore(result, type_, span)
    return Outcome([(yield from handler.afterwards.run(result, type_, span))])


def perform(
    context: Context,
    statement: Statement,
    arguments: Sequence[Static],
    substitution: Substitution,
    span: Span | None,
) -> Computation[Outcome]:
    op = statement.op
    assert isinstance(op, ops.Perform)
    handlers = yield Handlers()
    if not any(isinstance(each, UserHandler) and op.effect.name in each.effects for each in handlers):
        raise errors.unhandled(op.effect.name, op.operation)
    type_ = substitution.type(statement.results[0].type)
    generics = tuple(map(substitution.argument, op.arguments))
    answer = yield Operation(substitution.effect(op.effect), op.operation, generics, tuple(arguments), type_)
    if isinstance(answer, Exception):
        raise answer
    yield from settle(context, span)
    return Outcome([(yield from restore(answer, type_, span))])


def _leave(context: Context, exit: Exit, result: Static) -> Computation[None]:
    taken = yield from emit(constant([True], DType.BOOL), [], _BOOL, None)
    context.truths[taken] = True
    context.region.store(exit.taken, taken)
    context.region.store(exit.result, result)
    raise Left(exit)


def _as_its_own(answer: Static, type_: Type) -> Computation[Static]:
    """A copy of an answer, which a derivative between the handler and the operation takes for a constant."""
    copies = []

    def leaf(_: Type, given: Static) -> Static:
        if isinstance(given, Value) and isinstance(given.type, TensorType) and given.type.dtype.is_float:
            copies.append(Statement(ops.Map("cast"), (given,), (Value(given.name, given.type),)))
            return copies[-1].results[0]
        return given

    answer = combine(type_, [answer], leaf)
    for copy in copies:
        yield Perform(copy)
    return answer


def _after_branch(side: Point, environment: Environment) -> Environment:
    """The environment after an `If`, given that at the end of the side that was taken."""
    assert side.outer is not None
    statement, values = side.outer.statement, environment.values
    values.update(zip(statement.results, [values[result] for result in side.block.results], strict=True))
    found: Mapping[str, Dim] = dict(
        zip(statement.binds, map(environment.substitution.dim, side.block.witnesses), strict=True)
    )
    return environment.extend(found, statement.promises)


def _facts(effect: ir.Effect, clause: ops.Clause) -> Iterable[Fact]:
    """The `where` facts of a clause's operation, in the clause's names."""
    declared = next(each for each in effect.operations if each.name == clause.operation)
    own = (replace(each, name=name) for each, name in zip(declared.generics, clause.generics, strict=True))
    return operation_type(effect, declared, (*clause.effect.arguments, *map(own_argument, own)))[1]


def _dims(arguments: Iterable[Argument]) -> list[Dim]:
    return [part for argument in arguments for part in components(argument) if isinstance(part, Dim)]
