"""The work that clauses do after `resume`, which waits until the handled body has finished.

It then runs in the reverse of the order in which the clauses started. A clause that started in a run-time
block saves whether it did, and the tensors that it will need, in cells that outlive the block. Each `for`
around it gives those cells one more axis, and is afterwards run backwards.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import TypeAlias

from kina_ad import errors
from kina_ad.branches import branch, settle
from kina_ad.handling_clauses import Point
from kina_ad.loops import for_loop
from kina_ad.machine import Computation
from kina_ad.regions import Context, Region
from kina_ad.relaxing import relax, restate, restore
from kina_ad.residual import Perform, constant, emit, zeros
from kina_ad.values import Cell, Environment, Outcome, Signature, Static, parts, tensor
from kina_smt import Dim, maximum
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.facts import natural
from kina_types.core.ir import Statement, Value
from kina_types.core.substitute import Substitution, components
from kina_types.core.types import CellType, DType, TensorType, Type

# Evaluates the rest of a clause, given the result of its `resume`.
Finish: TypeAlias = Callable[[Point, Environment, Static], Computation[Static]]
# Reads back what was saved in the pass at the given position of each loop.
_Recall: TypeAlias = Callable[[Sequence[Dim]], Computation[Static]]

_BOOL, _I64 = TensorType(DType.BOOL, ()), TensorType(DType.I64, ())


@dataclass(frozen=True, slots=True)
class _Waiting:
    """A clause that has resumed. Without `started`, every run that gets to the `handle`'s end started it."""

    resume: Point
    environment: Environment
    loops: tuple[Region, ...] = ()
    started: _Recall | None = None
    saved: dict[Value, _Recall] = field(default_factory=dict)
    # The sizes that only a loop or branch knew, which are saved as numbers, and the names that they are in.
    sizes: dict[Dim, _Recall] = field(default_factory=dict)
    own_names: tuple[str, ...] = ()


class Afterwards:
    """The clauses that wait for one `handle`, which is in the region `home`."""

    def __init__(self, context: Context, finish: Finish) -> None:
        self._context = context
        self._finish = finish
        self._home = context.region
        self._waiting: list[_Waiting] = []

    def wait(self, resume: Point, environment: Environment, outside: Environment) -> Computation[None]:
        """Puts off the rest of a clause. What it has from `outside` needs no saving."""
        needs = resume.following.needs()
        values = {value: each for value, each in environment.values.items() if value in needs}
        environment = replace(environment, values=values)
        if self._context.region is self._home:
            self._waiting.append(_Waiting(resume, environment))
            return
        saver = _Saver(self._context, self._home, resume.statement.span)
        arguments, sizes = environment.substitution.arguments, {}
        own = tuple(name for name in arguments if name not in outside.substitution.arguments)
        for part in dict.fromkeys(part for name in own for part in components(arguments[name])):
            if isinstance(part, Dim) and not saver.outlives(part):
                sizes[part] = yield from saver.save((yield from emit(ops.Size(part), [], _I64, None)), _I64)
        started = yield from saver.save((yield from emit(constant([1], DType.BOOL), [], _BOOL, None)), _BOOL)
        saved = {}
        for value, content in values.items():
            if value not in outside.values:
                saved[value] = yield from saver.save(content, environment.substitution.type(value.type))
        self._waiting.append(_Waiting(resume, environment, saver.loops, started, saved, sizes, own))

    def run(self, result: Static, type_: Type, span: Span | None) -> Computation[Static]:
        """The result of the `handle`, given that of its body and return clause, or of an early exit."""
        if not self._waiting:
            return result
        cell = self._context.region.new_cell("", type_, result)
        yield from self._replay(self._waiting[::-1], (), cell, span)
        return self._context.region.load(cell)

    def _replay(
        self, waiting: Sequence[_Waiting], positions: tuple[Dim, ...], result: Cell, span: Span | None
    ) -> Computation[Outcome]:
        context, depth = self._context, len(positions)
        for loops, group in groupby(waiting, lambda each: each.loops[depth : depth + 1]):
            if loops:
                index, passes = context.region.names.fresh("back"), _passes(loops[0])
                body = self._replay(list(group), (*positions, passes - 1 - Dim.var(index)), result, span)
                yield from for_loop(context, index, Dim.of(0), passes, body, span)
                yield from settle(context, span)
            else:
                for each in group:
                    yield from self._wake(each, positions, result)
        return Outcome()

    def _wake(self, waiting: _Waiting, positions: Sequence[Dim], result: Cell) -> Computation[None]:
        context, span = self._context, waiting.resume.statement.span

        def side(started: bool) -> Computation[Outcome]:
            if started:
                environment = yield from self._remeasured(waiting, positions)
                if waiting.started:
                    yield from restate(context, map(environment.substitution.fact, environment.facts), span)
                for value, recall in waiting.saved.items():
                    environment.values[value] = yield from recall(positions)
                after = yield from self._finish(waiting.resume, environment, context.region.load(result))
                context.region.store(result, after)
            return Outcome()

        if waiting.started is None:
            yield from side(True)
        else:
            yield from branch(
                context, tensor((yield from waiting.started(positions))), side, Signature(), span
            )
            yield from settle(context, span)

    def _remeasured(self, waiting: _Waiting, positions: Sequence[Dim]) -> Computation[Environment]:
        """The clause's environment, with a new dimension for each size that was saved as a number."""
        found = {}
        for size, recall in waiting.sizes.items():
            number, name = tensor((yield from recall(positions))), self._context.region.names.fresh("saved")
            yield Perform(Statement(ops.Measure(), (number,), (), waiting.resume.statement.span, (name,)))
            self._context.region.learn(())
            found[size] = Dim.var(name)
        arguments = dict(waiting.environment.substitution.arguments)
        arguments |= {name: _Replacing(found).argument(arguments[name]) for name in waiting.own_names}
        return replace(waiting.environment, substitution=Substitution(arguments))


class _Replacing(Substitution):
    """Replaces whole dimensions."""

    def __init__(self, found: Mapping[Dim, Dim]) -> None:
        super().__init__({})
        self._found = found

    def dim(self, dim: Dim) -> Dim:
        return self._found.get(dim, dim)


def _passes(loop: Region) -> Dim:
    assert loop.counts is not None
    _, start, stop = loop.counts
    return maximum(stop - start, Dim.of(0))


class _Saver:
    """Saves values from the current region in cells of `home`, which is around it."""

    def __init__(self, context: Context, home: Region, span: Span | None) -> None:
        self._context, self._home, self._span = context, home, span
        path = [context.region]
        while (parent := path[0].parent) is not home:
            if parent is None:
                raise errors.unbounded_wait("a recursive function", span)
            path.insert(0, parent)
        self._outermost = path[0]
        self.loops = tuple(region for region in path if region.repeats)
        counts = [loop.counts for loop in self.loops if loop.counts]
        if len(counts) < len(self.loops):
            raise errors.unbounded_wait("a `while` loop or an expert", span)
        self._indices = {index for index, _, _ in counts}
        self._positions = tuple(Dim.var(index) - start for index, start, _ in counts)
        self._extents = tuple(map(_passes, self.loops))
        if not all(map(self.outlives, self._extents)):
            raise errors.unbounded_wait("a loop whose bounds are found in another loop or a branch", span)

    def outlives(self, dim: Dim) -> bool:
        """Whether a dimension means the same, and is as sure to be a size, at the `handle`."""
        inner = (name in self._indices or self._outermost.is_older_than(name) for name in dim.variables)
        return not any(inner) and self._context.proves(*natural(dim), region=self._home)

    def save(self, content: Static, type_: Type) -> Computation[_Recall]:
        match content, type_:
            case Value(), TensorType():
                return (yield from self._tensor(content, type_))
            case tuple(), _:
                members = []
                for member, (_, part) in zip(content, parts(type_, len(content)) or (), strict=True):
                    members.append((yield from self.save(member, part)))

                def whole(positions: Sequence[Dim]) -> Computation[Static]:
                    recalled = []
                    for member in members:
                        recalled.append((yield from member(positions)))
                    return tuple(recalled)

                return whole
            case Cell(name, held), CellType():
                inside = yield from self.save(self._context.region.load(content), held)

                def cell(positions: Sequence[Dim]) -> Computation[Static]:
                    recalled = yield from inside(positions)
                    return self._context.region.new_cell(name, held, recalled)

                return cell
        raise errors.unsaveable(f"it uses a {show(type_)} that it made or was given", self._span)

    def _tensor(self, value: Value, type_: TensorType) -> Computation[_Recall]:
        context, span, stored = self._context, self._span, relax(type_)
        assert isinstance(stored, TensorType)
        if not all(self.outlives(part) for part in components(type_) if isinstance(part, Dim)):
            raise errors.unsaveable(
                f"it uses a {show(type_)}, whose size only a loop or a branch knows", span
            )
        every = TensorType(stored.element, (*self._extents, *stored.dims))
        one = TensorType(stored.element, (*(Dim.of(1) for _ in self.loops), *stored.dims))
        corner, steps = (Dim.of(0),) * len(stored.dims), (Dim.of(1),) * len(one.dims)

        empty = Value(value.name, every)
        slot = self._home.new_cell(value.name, every, empty)
        self._home.owed.append(_define_as_zeros(empty, every, span))
        if self.loops:
            part = yield from emit(ops.Reshape(), [value], one, span)
            update = ops.Update((*self._positions, *corner), steps)
            value = yield from emit(update, [tensor(context.region.load(slot)), part], every, span)
        context.region.store(slot, value)

        def recall(positions: Sequence[Dim]) -> Computation[Static]:
            value = tensor(context.region.load(slot))
            if positions:
                part = yield from emit(ops.Slice((*positions, *corner), steps), [value], one, span)
                value = yield from emit(ops.Reshape(), [part], stored, span)
            return (yield from restore(value, type_, span))

        return recall


def _define_as_zeros(value: Value, type_: TensorType, span: Span | None) -> Computation[None]:
    made = yield from zeros(type_, span)
    yield Perform(Statement(ops.Reshape(), (made,), (value,), span))
