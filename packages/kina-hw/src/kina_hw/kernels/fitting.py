"""K-Footprint and K-Instruction: what a kernel must meet that depends on the target. Also T-Parallel again,
now that every call and closure in a pass is in sight.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from kina_hw.kernels.forms import ZERO, is_padding, widens, with_facts
from kina_hw.plan.memory import byte_size
from kina_hw.plan.steps import is_buffer, shape, tensor
from kina_hw.targets import ALL_TARGETS, Target
from kina_smt import And, Compare, Dim, Discharged, Fact, Or, Refuted, Solver
from kina_syntax import Diagnostic, Span
from kina_types.core import ir, ops
from kina_types.core.display import show
from kina_types.core.parallel import Ordered, Survey, facts_after, hazard
from kina_types.core.walk import blocks_of, nested


def faults(module: ir.Module, target: Target | None) -> list[Diagnostic]:
    """The errors of the kernels of a flat module. Without a target, those that hold for every target."""
    solver = Solver()
    found = [fault for function in module.functions for fault in _faults(function, target, solver)]
    return list({(each.code, each.span): each for each in found[::-1]}.values())[::-1]


def capacity(target: Target, space: ops.Space) -> int:
    """A CPU keeps both spaces in a core's caches, and takes a tile through its registers in blocks."""
    return target.register_bytes if target.is_gpu and space == "registers" else target.shared_bytes


def _faults(function: ir.Function, target: Target | None, solver: Solver) -> Iterator[Diagnostic]:
    makers = {value: each for each in nested(function.body) for value in each.results}
    inner: set[ir.Statement] = set()
    for statement, facts in with_facts(function.body, function.facts):
        op, span = statement.op, statement.span or function.span or ir.NOWHERE
        if isinstance(op, ops.Parallel):
            yield from _hazards(op, facts, solver, span)
            if target and statement not in inner:
                yield from _footprint(statement, facts, makers, target, solver, span)
                inner.update(nested(op.body))
        elif isinstance(op, ops.Contract) and target:
            factors = [_matrix_operand(operand, makers) for operand in statement.operands]
            if factors[0] and factors[1]:
                yield from _instruction(factors[0], factors[1], facts, target, solver, span)


def _hazards(op: ops.Parallel, facts: Sequence[Fact], solver: Solver, span: Span) -> Iterator[Diagnostic]:
    help = (
        "a function or closure that a pass calls may not print, draw random numbers or use a `var` outside it"
    )
    match hazard(solver, facts, op):
        case None:
            return
        case Ordered(None, place):
            code, title = "K6280", "a pass of a parallel loop cannot perform an effect"
        case Ordered(output, place):
            assert output is not None
            code, title = (
                "K6270",
                f"a pass of a parallel loop changes `{output.name}`, which the next would see",
            )
        case race:
            code, place = "K6250" if race.other.writes else "K6260", race.other.span
            title = f"one pass may touch an element of `{race.write.output.name}` that another writes"
    related = ((span, "in this loop"),) if place not in (None, span) else ()
    yield Diagnostic("error", code, title, place or span, help=help, related=related)


def _unless_proved(
    goal: Callable[[Target], Fact],
    facts: Sequence[Fact],
    target: Target,
    solver: Solver,
    error: Callable[[Callable[[Dim], int] | None], Diagnostic],
) -> Iterator[Diagnostic]:
    """`error` is given a way to evaluate dimensions at the counterexample, or None if it is undecided."""
    outcome = solver.discharge(facts, goal(target), {x for x in goal(target).variables if "'" in x})
    if isinstance(outcome, Discharged):
        return
    found = outcome.counterexample if isinstance(outcome, Refuted) else {}
    said = error(partial(_value, dict(found)) if isinstance(outcome, Refuted) else None)
    point = {name.partition("'")[0]: value for name, value in found.items()}
    sizes = ", ".join(f"{name} = {value}" for name, value in point.items())
    able = [each.name for each in ALL_TARGETS if each != target and solver.proves(facts, goal(each))]
    notes = [f"with {sizes}, {note}" if sizes else note for note in said.notes]
    notes += [] if isinstance(outcome, Refuted) else [f"the solver could not decide whether `{goal(target)}`"]
    notes.append(f"it fits {', '.join(able)}" if able else "it fits no target")
    yield Diagnostic(
        "error",
        said.code if isinstance(outcome, Refuted) else "K2400",
        said.title,
        said.span,
        notes=tuple(notes),
        help=said.help,
        counterexample=point or None,
    )


def _value(point: dict[str, int], dim: Dim) -> int:
    return dim.evaluate({name: point.get(name, 1) for name in dim.variables})


# Matrix instructions.


def _matrix_operand(value: ir.Value, makers: dict[ir.Value, ir.Statement]) -> ir.Value | None:
    maker = makers.get(value)
    if maker is not None and widens(maker):
        return _matrix_operand(maker.operands[0], makers)
    return value if maker is not None and maker.op == ops.Tiled("matrix") else None


def _instruction(
    left: ir.Value, right: ir.Value, facts: Sequence[Fact], target: Target, solver: Solver, span: Span
) -> Iterator[Diagnostic]:
    element, sizes = tensor(left).dtype.value, (*shape(left), shape(right)[1])

    def forms(target: Target) -> list[tuple[int, int, int]]:
        return [(each.rows, each.depth, each.columns) for each in target.instructions(element)]

    def goal(target: Target) -> Fact:
        whole = (zip(sizes, form, strict=True) for form in forms(target))
        return Or(tuple(And(tuple(Compare("==", x % n, ZERO) for x, n in pairs)) for pairs in whole))

    def error(at: Callable[[Dim], int] | None) -> Diagnostic:
        m, k, n = min(forms(target))
        title = f"these tiles do not fit a matrix instruction of {target.name}"
        help = f"for {element}, make them multiples of [{m}, {k}] by [{k}, {n}], or write `@`"
        notes = ("they are [{0}, {1}] by [{1}, {2}]".format(*map(at, sizes)),) if at else ()
        return Diagnostic("error", "K6300", title, span, notes=notes, help=help)

    # A target with no instruction for the element type lacks the capability, which is an error of its own.
    if forms(target):
        yield from _unless_proved(goal, facts, target, solver, error)


# Footprints.


@dataclass(eq=False, slots=True)
class _Tile:
    """It takes room from the end of statement number `first` to the start of `last`."""

    value: ir.Value
    first: float
    last: float
    maker: ir.Statement
    space: ops.Space | None = None
    is_held: bool = False


def _footprint(
    loop: ir.Statement,
    facts: tuple[Fact, ...],
    makers: dict[ir.Value, ir.Statement],
    target: Target,
    solver: Solver,
    span: Span,
) -> Iterator[Diagnostic]:
    known = dict(with_facts(ir.Block((), (loop,), ()), facts))
    tiles = _live_tiles(loop, makers)
    spaces: tuple[ops.Space, ...] = ("shared", "registers")
    for space in spaces:
        own = [tile for tile in tiles if (tile.space or "registers") == space]
        # The most is live just after some tile is made. The largest sum that is known comes first.
        moments = [(x, [y for y in own if y.first <= x.first < y.last]) for x in own]
        totals = {sum((byte_size(y.value) for y in live), ZERO): (x, live) for x, live in moments[::-1]}
        for total, (newest, live) in sorted(totals.items(), key=lambda each: -(each[0].constant or 0)):

            def goal(target: Target, total: Dim = total, space: ops.Space = space) -> Fact:
                return Compare("<=", total, Dim.of(capacity(target, space)))

            error = partial(_too_large, live, space, target, newest.maker.span or span)
            there = (*known[newest.maker], *facts_after(newest.maker))
            if found := list(_unless_proved(goal, there, target, solver, error)):
                yield from found
                break


def _too_large(
    live: Sequence[_Tile], space: ops.Space, target: Target, span: Span, at: Callable[[Dim], int] | None
) -> Diagnostic:
    title = (
        f"the tiles in `{space}` here do not fit in the {capacity(target, space):,} bytes of {target.name}"
    )
    notes = []
    if at:
        each = [
            f"{show(x.value.type)}{f' of line {x.maker.span.line}' if x.maker.span else ''}" for x in live
        ]
        notes.append(f"{' and '.join(each)} take {sum(at(byte_size(x.value)) for x in live):,} bytes")
    help = "make the tiles smaller, bound their sizes with `where`, or choose them under `if target has`"
    return Diagnostic("error", "K6290", title, span, notes=tuple(notes), help=help)


def _live_tiles(loop: ir.Statement, makers: dict[ir.Value, ir.Statement]) -> list[_Tile]:
    """What a pass holds: each `Tile`, what a loop carries, and any value that is not used up at once."""
    assert isinstance(loop.op, ops.For)
    order = [loop, *nested(loop.op.body)]
    outputs = Survey(loop.op).versions
    ends = {each: n + sum(1 for b in blocks_of(each.op) for _ in nested(b)) for n, each in enumerate(order)}
    loops = [(n, ends[each]) for n, each in enumerate(order) if isinstance(each.op, ops.For | ops.While)]
    tiles: dict[ir.Value, _Tile] = {}
    # The tiles that a value is a view or a formula of, and the statements that use each tile.
    behind: dict[ir.Value, list[_Tile]] = defaultdict(list)
    users: dict[_Tile, list[ir.Statement]] = defaultdict(list)
    loaded: set[ir.Value] = set()

    def make(value: ir.Value, when: float, maker: ir.Statement, is_held: bool) -> None:
        if is_buffer(value) and value not in outputs:
            tiles[value] = _Tile(value, when, when, maker, is_held=is_held)
            behind[value] = [tiles[value]]

    def use(value: ir.Value, when: float) -> None:
        for tile in behind[value]:
            around = (end + 0.5 for start, end in loops if tile.first < start < when <= end)
            tile.last = max(tile.last, when, *around)

    for n, statement in enumerate(order):
        op, operands = statement.op, statement.operands
        for operand in operands:
            use(operand, n)
        result = statement.results[0] if statement.results else None
        source = tiles.get(operands[0]) if operands else None
        if blocks_of(op):
            for value in (parameter for block in blocks_of(op) for parameter in block.parameters):
                make(value, n, statement, True)
            for value in statement.results:
                make(value, ends[statement] + 0.5, statement, True)
        elif result is None:
            continue
        elif isinstance(op, ops.Tiled) and op.space != "matrix":
            if (
                source is None
                or source.space not in (None, op.space)
                or tensor(source.value).dtype is not tensor(result).dtype
            ):
                make(result, n, statement, True)
            else:
                tiles[result], behind[result] = source, [source]
            if result in tiles:
                tiles[result].space, tiles[result].is_held = op.space, True
        elif isinstance(op, ops.Reshape | ops.Transpose) or widens(statement):
            behind[result] = behind[operands[0]]
            tiles.update({result: source} if source else {})
        elif isinstance(op, ops.Broadcast) or (isinstance(op, ops.Slice) and behind[operands[0]]):
            behind[result] = behind[operands[0]]
            for tile in behind[result] if isinstance(op, ops.Broadcast) else ():
                tile.is_held = True
        elif isinstance(op, ops.Iota) or (isinstance(op, ops.Map) and not any(behind[x] for x in operands)):
            pass  # A formula of positions, such as a mask.
        else:
            if is_padding(statement, makers) and operands[1] in loaded:
                tiles[operands[1]].last = tiles[operands[1]].first
            else:
                for tile in (tile for operand in set(operands) for tile in behind[operand]):
                    users[tile].append(statement)
            loaded.update([result] if isinstance(op, ops.Slice) and is_buffer(result) else ())
            make(result, n, statement, isinstance(op, ops.Slice) or is_padding(statement, makers))
    for statement in order:
        for value in (result for block in blocks_of(statement.op) for result in block.results):
            use(value, ends[statement] + 0.25)
            for tile in behind[value]:
                tile.is_held = True
    for tile, uses in users.items():
        tile.is_held |= len(uses) > 1 or not isinstance(uses[0].op, ops.Map | ops.Update)
    return [tile for tile in dict.fromkeys(tiles.values()) if tile.is_held and tile.last > tile.first]
