"""Runs a tile program once on symbols, and lists what must hold for its accesses to be in bounds.

A loop's body runs once, for any of its indices. A kernel or helper runs again for each new set of arguments.
"""

from __future__ import annotations

import struct
from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import isfinite

from kina_hw.bounds.prover import Prover
from kina_hw.bounds.samples import Samples
from kina_hw.bounds.symbols import ONE, ZERO, Path, Symbol, at_most, below, implies
from kina_hw.bounds.values import Block, Either, Frame, Pointer, Value, Values
from kina_hw.tile import ir, notes
from kina_hw.tile.ir import INDEX, CallField, Role, Scalar
from kina_smt import TRUE, And, Compare, Dim, Fact, Not, Remainder, Variable
from kina_smt.facts import conjuncts
from kina_syntax import Span

_SLOT = 8


@dataclass(frozen=True, slots=True, eq=False)
class Obligation:
    """Every goal must be natural. Without goals, the pointer could not be traced to a block.

    It is about an access, or else about a note, and then `supports` is what was assumed on its strength.
    """

    function: str
    span: Span | None
    path: Path
    sizes: dict[str, Dim]
    goals: tuple[Dim, ...] | None
    access: ir.Instruction | None = None
    # The first byte, the byte after the last, and the size of the block.
    extent: tuple[Dim, ...] = ()
    supports: frozenset[str] = frozenset()


def obligations(program: ir.Program, prover: Prover) -> list[Obligation]:
    run = _Run(program, prover)
    tasks = {
        x.op.function for f in program.functions for x in ir.walk(f.body) if isinstance(x.op, ir.Parallel)
    }
    for function in program.functions:
        if function.role is Role.HOST and function.name not in tasks:
            run.start(function)
    prover.samples = Samples(prover.symbols)  # More is now known of what loops carry.
    return run.found


def _notes(region: ir.Region) -> Iterator[notes.Note]:
    for each in (region, *(inner for x in ir.walk(region) for inner in ir.regions(x.op))):
        yield from (note for _, note in each.notes)


class _Run:
    def __init__(self, program: ir.Program, prover: Prover) -> None:
        self.functions = {function.name: function for function in program.functions}
        every = (note for function in program.functions for note in _notes(function.body))
        self.values = Values(prover, {note.term.operand for note in every if isinstance(note, notes.Counts)})
        self.symbols, self.prover = prover.symbols, prover
        self.found: list[Obligation] = []
        self.function = program.functions[0]
        self.span: Span | None = None
        self.generics: dict[str, Dim] = {}
        self._seen: set[Hashable] = set()
        self._definitions = cache(lambda region: {r: x for x in region.instructions for r in x.results})

    def start(self, function: ir.Function) -> None:
        """A host function is proved for all arguments of its type, and its callers are held to that type."""
        self.function, self.generics, self.span = function, {}, None
        given = [self._call(), *(self.values.unknown(x.type) for x in function.body.parameters[1:])]
        self._run(function.body, self._frame(function.body, None, Path(), given))

    def _call(self) -> Pointer:
        size = (max(field.value for field in CallField) + 1) * _SLOT
        return Pointer(Block(Dim.of(size), threads=self.symbols.new(1).value))

    def _frame(self, region: ir.Region, parent: Frame | None, path: Path, given: Sequence[Value]) -> Frame:
        sizes = parent.sizes.new_child() if parent else ChainMap()
        frame = Frame(parent, path, self._definitions(region), sizes)
        for parameter, value in zip(region.parameters, given, strict=False):
            self.values.bind(parameter, value, frame)
        return frame

    def _run(self, region: ir.Region, frame: Frame) -> None:
        waiting = list(region.notes[::-1])
        for position, instruction in enumerate((*region.instructions, None)):
            while waiting and waiting[-1][0] == position:
                self._note(waiting.pop()[1], frame, region.instructions[position - 1 : position])
            if instruction and not isinstance(instruction.op, ir.Compute):
                self._instruction(instruction, frame)
            elif instruction and instruction.op == ir.Compute("div") and self.function.role is Role.KERNEL:
                # What is learnt of a block's size must be on the path before its tasks start.
                self.values.get(instruction.results[0], frame)

    def _require(self, path: Path, goals: Sequence[Dim], supports: frozenset[str] = frozenset()) -> None:
        goals = tuple(goal for goal in goals if goal != ZERO)
        if goals:
            own = Obligation(self.function.name, self.span, path, self.generics, goals, supports=supports)
            self.found.append(own)

    # Instructions.

    def _instruction(self, instruction: ir.Instruction, frame: Frame) -> None:
        values, operands = self.values, instruction.operands
        result: Value = None
        match instruction.op:
            case ir.Load():
                result = self._load(instruction, frame)
            case ir.Store():
                self._access(instruction, operands[0].type, operands[1:], frame)
            case ir.Copy():
                for operand in operands[:2]:
                    size = values.number(operands[2], frame)
                    self._touch(instruction, values.pointer(operand, frame), ZERO, size, frame.path, frame)
            case ir.Stack(size):
                result = Pointer(Block(Dim.of(size)))
            case ir.Data(content):
                result = Pointer(Block(Dim.of(len(content)), content=content))
            case ir.Allocate():
                result = Pointer(Block(values.number(operands[1], frame)))
            case ir.FailIf():
                failed = values.flag(operands[0], frame)
                if not self._is_idle(failed):
                    frame.path = frame.path.given(Not(failed))
            case ir.Call(name) if self.functions[name].role is not Role.HOST:
                given = tuple(values.get(operand, frame) for operand in operands)
                if (key := (name, given, frame.path)) not in self._seen:
                    self._seen.add(key)
                    self._enter(self.functions[name], None, frame.path, given)
            case ir.Parallel(name):
                self._parallel(self.functions[name], operands, frame)
            case ir.If(then, otherwise):
                condition = values.flag(operands[0], frame)
                for region, fact in ((then, condition), (otherwise, Not(condition))):
                    self._run(region, self._frame(region, frame, frame.path.given(fact), ()))
            case ir.While(test, body):
                carried = [values.unknown(operand.type) for operand in operands]
                self._run(test, tested := self._frame(test, frame, frame.path, carried))
                path = tested.path.given(values.flag(test.results[0], tested))
                self._run(body, self._frame(body, frame, path, carried))
            case ir.For(body):
                self._loop(instruction, body, frame)
        if result is not None:
            values.bind(instruction.results[0], result, frame)

    def _is_idle(self, fact: Fact) -> bool:
        """Whether it only restricts an unknown, such as the outcome of a check for overflow."""
        symbols = [self.symbols[name] for name in fact.variables]
        return len(symbols) == 1 and not symbols[0].exact and not isfinite(symbols[0].least)

    def _enter(self, function: ir.Function, parent: Frame | None, path: Path, given: Sequence[Value]) -> None:
        outer, self.function = self.function, function
        self._run(function.body, self._frame(function.body, parent, path, given))
        self.function = outer

    def _parallel(self, task: ir.Function, operands: Sequence[ir.Operand], frame: Frame) -> None:
        """A task's other parameters are the very registers that it captured, so it finds them in `frame`."""
        call, count = self.values.pointer(operands[0], frame), self.values.number(operands[1], frame)
        assert isinstance(call, Pointer)
        assert call.block
        assert call.block.threads
        index, worker = self.symbols.counter(ZERO, count), self.symbols.counter(ZERO, call.block.threads)
        given: list[Value] = [index.value, worker.value, *[self._call()] * (task.role is Role.HOST)]
        assert task.body.parameters[len(given) :] == tuple(operands[2:])
        self._enter(task, frame, frame.path.given(below(index.value, count)), given)

    # Memory.

    def _load(self, instruction: ir.Instruction, frame: Frame) -> Value:
        type_ = instruction.results[0].type
        pointer, index, mask = self._access(instruction, type_, instruction.operands, frame)
        if type_.scalar is not Scalar.I64 or not isinstance(pointer, Pointer) or not pointer.block:
            return None
        block, place = pointer.block, pointer.offset + index * _SLOT
        if block.threads and place.constant == CallField.THREADS.value * _SLOT:
            return block.threads
        if pointer.tally is not None and place == ZERO:
            return self.symbols.new(0, pointer.tally, exact=False).value
        if block.content and not len(block.content) % _SLOT and pointer.offset == ZERO and mask == TRUE:
            items = [item for (item,) in struct.iter_unpack("<q", block.content)]
            loaded = self.symbols.new(min(items), max(items), exact=False)
        elif pointer.indexes is not None:
            loaded = self.symbols.new(0)
        else:
            return None
        if pointer.indexes is not None:
            loaded.extents.append((pointer.indexes, 1))
            loaded.likely = None if block.content else pointer.indexes - 1
            frame.path = frame.path.given(implies(mask, below(loaded.value, pointer.indexes)))
        return loaded.value

    def _access(
        self, instruction: ir.Instruction, type_: ir.Type, operands: Sequence[ir.Operand], frame: Frame
    ) -> tuple[Pointer | Either, Dim, Fact]:
        pointer, index = self.values.pointer(operands[0], frame), self.values.number(operands[1], frame)
        mask = self.values.flag(operands[2], frame) if operands[2:] else TRUE
        size, count = max(type_.scalar.bits // 8, 1), 1
        if operands[1].type.lanes < type_.lanes:
            if mask == TRUE:
                count = type_.lanes
            else:
                index += self.symbols.lane(type_.lanes)
        path = frame.masked.setdefault((mask, frame.path), frame.path.given(mask))
        self._touch(instruction, pointer, index * size, Dim.of(count * size), path, frame)
        return pointer, index, mask

    def _touch(
        self,
        access: ir.Instruction,
        pointer: Pointer | Either,
        start: Dim,
        size: Dim,
        path: Path,
        frame: Frame,
    ) -> None:
        if isinstance(pointer, Either):
            for fact, case in ((pointer.condition, pointer.chosen), (Not(pointer.condition), pointer.other)):
                self._touch(
                    access, case, start, size, frame.masked.setdefault((fact, path), path.given(fact)), frame
                )
            return
        own = Obligation(self.function.name, self.span, path, self.generics, None, access)
        if pointer.block:
            start += pointer.offset
            goals = [start, pointer.block.size - start - size]
            if pointer.tally is not None and isinstance(access.op, ir.Store):
                # It either misses the tally, or keeps it in range.
                stored = access.operands[0]
                if start == ZERO and stored.type == INDEX:
                    value = self.values.number(stored, frame)
                    goals += [value, pointer.tally - value]
                else:
                    goals.append(start - _SLOT)
            own = replace(own, goals=tuple(goals), extent=(start, start + size, pointer.block.size))
        self.found.append(own)

    # Loops.

    def _loop(self, instruction: ir.Instruction, body: ir.Region, frame: Frame) -> None:
        values, symbols = self.values, self.symbols
        start, stop, step = (values.number(operand, frame) for operand in instruction.operands[:3])
        initial = {
            n: values.number(x, frame) for n, x in enumerate(instruction.operands[3:]) if x.type == INDEX
        }
        passes, done = stop - start, None
        if step != ONE:
            passes = symbols.quotient(passes + step - 1, step)
            done = symbols.counter(ZERO, passes)
            if step.constant is None:
                done.facts = ()
        index = symbols.counter(start, stop)
        self._require(frame.path, [step - 1], frozenset([index.name]))
        if done:
            index.likely = start + done.value * step
            index.facts += (Compare("==", index.value, index.likely),)
        inner = self._frame(body, frame, frame.path.given(at_most(index.value + 1, stop)), ())
        inner.values[body.parameters[0]] = index.value
        carried = {n: symbols.new(exact=False) for n in initial}
        for n, parameter in enumerate(body.parameters[1:]):
            inner.values[parameter] = carried[n].value if n in carried else values.unknown(parameter.type)
        leading = [note for position, note in body.notes if position == 0]
        for note in leading:
            if isinstance(note, notes.Digits):
                self._digits(note, body, inner, start, list(initial.values()), list(carried.values()))
                self._run(body, inner)
                return
        tallies = {note.term.operand: note.most for note in leading if isinstance(note, notes.Tally)}
        for n, symbol in carried.items():
            if body.parameters[n + 1] in tallies:
                symbol.least, symbol.most = 0, tallies[body.parameters[n + 1]]
        self._run(body, inner)
        for n, symbol in carried.items():
            following = values.number(body.results[n], inner)
            if isfinite(symbol.most):
                result = symbols.new(0, symbol.most, exact=False)
                for path, value in ((frame.path, initial[n]), (inner.path, following)):
                    self._require(
                        path, [value, int(symbol.most) - value], frozenset((symbol.name, result.name))
                    )
                values.bind(instruction.results[n], result.value, frame)
            else:
                counts = done.value if done else index.value - start, symbols.maximum(passes, ZERO)
                final = self._advance(symbol, index, initial[n], following - symbol.value, counts)
                values.bind(instruction.results[n], final, frame)

    def _advance(
        self, symbol: Symbol, index: Symbol, initial: Dim, change: Dim, counts: tuple[Dim, Dim]
    ) -> Dim:
        """Says what a carried integer is in a pass and after the last, given how many came before each."""
        symbols, (done, passes) = self.symbols, counts
        if all(x.is_function or x.number < index.number - 1 for x in symbols.cone(change.variables)):
            symbols.define(symbol, initial + change * done)
            return initial + change * passes
        result = symbols.new(exact=False)
        least, most = symbols.interval(change)
        for own, count in ((symbol, done), (result, passes)):
            if isfinite(least) and isfinite(most):
                own.lowers, own.uppers = (initial + count * int(least),), (initial + count * int(most),)
                own.facts = (at_most(own.lowers[0], own.value), at_most(own.value, own.uppers[0]))
        return result.value

    def _digits(
        self,
        note: notes.Digits,
        body: ir.Region,
        frame: Frame,
        start: Dim,
        initial: list[Dim],
        digits: list[Symbol],
    ) -> None:
        """Proves by induction that the digits spell the index, and then gives them those values."""
        values, symbols = self.values, self.symbols
        radices = [values.size(radix, frame, note.atoms) for radix in note.radices]
        index = values.number(body.parameters[0], frame)

        def spelling(number: Dim) -> list[Dim]:
            found = []
            for radix in radices[::-1]:
                number, digit = values.divide(number, symbols.maximum(radix, ONE), frame)
                found.append(digit)
            return [number, *found[::-1]]

        def spelt(found: Sequence[Dim]) -> Dim:
            total = found[0]
            for digit, radix in zip(found[1:], radices, strict=True):
                total = total * radix + digit
            return total

        # The step is checked on any digits that are in range.
        trial = replace(frame, values=dict(frame.values))
        path = Path()
        for digit, radix in zip(digits[1:], radices, strict=True):
            path = path.given(below(digit.value, radix))
        following = [values.number(result, trial) for result in body.results]
        gain = spelt(following) - spelt([digit.value for digit in digits]) - 1
        for parameter, value in zip(body.parameters[1:], spelling(index), strict=True):
            frame.values[parameter] = symbols.alias(value).value
        supports = frozenset().union(*[values.number(x, frame).variables for x in body.parameters[1:]])
        in_range = [x for d, radix in zip(following[1:], radices, strict=True) for x in (d, radix - 1 - d)]
        self._require(path, [gain, -gain, *in_range], supports)
        gaps = [symbols.bare(x) - symbols.bare(y) for x, y in zip(initial, spelling(start), strict=True)]
        begun = [*gaps, *(-gap for gap in gaps), *([start] if radices else []), *(x - 1 for x in radices)]
        self._require(frame.path, begun, supports)

    # Notes.

    def _note(self, note: notes.Note, frame: Frame, before: Sequence[ir.Instruction]) -> None:
        values = self.values
        match note:
            case notes.Source(span):
                self.span = span
            case notes.Means(term, Variable(name)):
                self._name(name, term.operand, frame)
            case notes.Means(term, atom):
                self._replace(term.operand, values.size(Dim.of_atom(atom), frame), frame)
            case notes.Given(facts):
                for fact in conjuncts(And(facts)):
                    self._assume(fact, frame)
            case notes.Spans(term, size, atoms):
                pointer, size = values.pointer(term.operand, frame), values.size(size, frame, atoms)
                if isinstance(pointer, Pointer) and pointer.block:
                    room = pointer.block.size - pointer.offset - size
                    if (room, pointer.offset) != (ZERO, ZERO):
                        extent = (pointer.offset, pointer.offset + size, pointer.block.size)
                        place = (self.function.name, self.span, frame.path, self.generics)
                        self.found.append(Obligation(*place, (pointer.offset, room), extent=extent))
                        self._replace(term.operand, Pointer(Block(size), indexes=pointer.indexes), frame)
                elif self.function.role is Role.HOST:
                    self._replace(term.operand, Pointer(Block(size)), frame)
            case notes.Indexes(term, bound, atoms):
                limit = None if bound is None else values.size(bound, frame, atoms)
                value = values.get(term.operand, frame)
                if isinstance(value, Pointer):
                    self._replace(term.operand, replace(value, indexes=limit), frame)
                elif isinstance(value, Dim) and limit is not None:
                    frame.path = frame.path.given(below(value, limit))
                    if (symbol := self.symbols.of(value)) and not symbol.facts:
                        symbol.extents.append((limit, 1))
            case notes.Counts(term, extent, atoms, lanes):
                if symbol := self.symbols.of(values.number(term.operand, frame)):
                    symbol.extents.append((values.size(extent, frame, atoms), lanes))
            case notes.Tally(term, most) if isinstance(value := values.get(term.operand, frame), Pointer):
                stored = [values.get(x, frame) for each in before for x in each.operands]
                if (
                    stored == [ZERO, value, ZERO]
                    and isinstance(before[0].op, ir.Store)
                    and value.offset == ZERO
                ):
                    self._replace(term.operand, replace(value, tally=most), frame)

    def _replace(self, operand: ir.Operand, value: Value, frame: Frame) -> None:
        if isinstance(operand, ir.Register):
            frame.values[operand] = value

    def _name(self, name: str, operand: ir.Operand, frame: Frame) -> None:
        value = self.values.number(operand, frame)
        symbol = self.symbols.of(value)
        if symbol and not symbol.exact and not symbol.facts and not isfinite(symbol.least):
            is_generic = frame.parent is None and frame.path.parent is None and self.span is None
            value = self.symbols.new(0, exact=is_generic).value
            self._replace(operand, value, frame)
            if is_generic:
                self.generics[name] = value
        elif self.symbols.interval(value)[0] < 0:
            frame.path = frame.path.given(at_most(0, value))
        frame.sizes[name] = operand, value

    def _assume(self, fact: Fact, frame: Frame) -> None:
        """An equation or a divisibility says what a dimension is, so that its uses cancel as polynomials."""
        frame.path = frame.path.given(self.values.fact(fact, frame))
        if not (isinstance(fact, Compare) and fact.op == "=="):
            return
        for left, right in ((fact.left, fact.right), (fact.right, fact.left)):
            atom = left.atom
            if isinstance(atom, Remainder) and right == ZERO:
                left, right, factor = atom.left, atom.right, self.symbols.new(0).value
            else:
                factor = ONE
            if left.variable is None:
                continue
            operand, old = frame.sizes[left.variable]
            new = self.values.size(right, frame) * factor
            if old.variable is None or old.variable in new.variables or self.symbols[old.variable].facts:
                continue
            self.symbols[old.variable].likely = new
            frame.path = frame.path.given(Compare("==", old, new))
            for name, (operand, value) in list(frame.sizes.items()):
                if old.variable in value.variables:
                    frame.sizes[name] = operand, value.substitute({old.variable: new})
                    self._replace(operand, frame.sizes[name][1], frame)
            return
