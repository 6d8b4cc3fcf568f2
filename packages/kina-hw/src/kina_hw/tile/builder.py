"""Builds tile programs: regions open with `with`, and `Variable`s become the values that they carry."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal

from kina_hw.targets import Target
from kina_hw.tile import ir
from kina_hw.tile.ir import Scalar, Type
from kina_hw.tile.notes import Note
from kina_hw.tile.term import Term, Value


@dataclass(slots=True)
class Variable:
    """A term that the body of a loop or branch may replace, if it is listed in that one's `carry`."""

    value: Term


@dataclass(slots=True)
class _Frame:
    """A region under construction, and the pure values that it has computed."""

    kind: Literal["function", "loop", "branch"]
    instructions: list[ir.Instruction] = field(default_factory=list)
    values: dict[Hashable, Term] = field(default_factory=dict)
    notes: list[tuple[int, Note]] = field(default_factory=list)


class Builder:
    """A pure value is computed once, outside every loop that does not change it."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._numbers = itertools.count()
        self._open: list[_Frame] = []
        self.positive: set[ir.Operand] = set()
        self._levels: dict[ir.Operand, int] = {}
        self._functions: list[ir.Function] = []
        self._names: dict[Hashable, str] = {}
        self._failures: dict[ir.Failure, int] = {}

    def finish(self) -> ir.Program:
        return ir.Program(self.target, tuple(self._functions), tuple(self._failures))

    def lanes(self, scalar: Scalar) -> int:
        """How many of a type fill one of the target's vector registers."""
        return self.target.vector_bits // scalar.bits

    # Operands and instructions.

    def constant(self, value: float, scalar: Scalar, lanes: int = 1) -> Term:
        """An integer wraps around to fit."""
        if scalar.is_float:
            value = float(value)
        elif scalar is Scalar.I1:
            value = int(value) & 1
        else:
            half = 1 << (scalar.bits - 1)
            value = (int(value) + half) % (2 * half) - half
        return Term(self, ir.Immediate(value, Type(scalar, lanes)))

    def index(self, value: Value) -> Term:
        return value if isinstance(value, Term) else self.constant(value, Scalar.I64)

    def lane_numbers(self, scalar: Scalar, lanes: int) -> Term:
        return Term(self, ir.Immediate(tuple(range(lanes)), Type(scalar, lanes)))

    def level(self, term: Term) -> int:
        """How many regions surround the term's definition."""
        return self._levels.get(term.operand, 0)

    def emit(self, op: ir.Op, operands: Sequence[Term], results: Sequence[Type] = ()) -> list[Term]:
        return self._place(len(self._open), op, operands, results)

    def note(self, note: Note) -> None:
        frame = self._open[-1]
        frame.notes.append((len(frame.instructions), note))

    def _place(self, level: int, op: ir.Op, operands: Sequence[Term], results: Sequence[Type]) -> list[Term]:
        registers = self._registers(results, level)
        instruction = ir.Instruction(op, tuple([term.operand for term in operands]), registers)
        self._open[level - 1].instructions.append(instruction)
        return self._terms(registers)

    def value(self, op: ir.Op, operands: Sequence[Term], result: Type) -> Term:
        if not isinstance(op, ir.Compute | ir.Shuffle | ir.Library):
            return self.emit(op, operands, (result,))[0]
        key = (op, result, *[_identity(term.operand) for term in operands])
        for frame in reversed(self._open):
            if key in frame.values:
                return frame.values[key]
            if frame.kind == "function":
                break
        level = len(self._open)
        if not self._may_trap(op, operands):
            least = max(map(self.level, operands))
            while level > least and self._open[level - 1].kind == "loop":
                level -= 1
        (term,) = self._place(level, op, operands, (result,))
        return self._open[level - 1].values.setdefault(key, term)

    def _may_trap(self, op: ir.Op, operands: Sequence[Term]) -> bool:
        if not (isinstance(op, ir.Compute) and op.primitive in ("div", "rem")) or operands[0].scalar.is_float:
            return False
        return operands[1].constant in (None, 0, -1) and operands[1].operand not in self.positive

    def stack(self, byte_count: int) -> Term:
        return self.value(ir.Stack(byte_count), (), ir.POINTER)

    def fail_if(self, condition: Term, call: Term, failure: ir.Failure, details: Sequence[Term] = ()) -> None:
        number = self._failures.setdefault(failure, len(self._failures))
        self.emit(ir.FailIf(number), (condition, call, *details))

    def _registers(self, types: Sequence[Type], level: int) -> tuple[ir.Register, ...]:
        registers = tuple([ir.Register(next(self._numbers), type_) for type_ in types])
        self._levels.update(dict.fromkeys(registers, level))
        return registers

    def _terms(self, registers: Sequence[ir.Register]) -> list[Term]:
        return [Term(self, register) for register in registers]

    # Regions.

    def _enter(self, kind: Literal["function", "loop", "branch"], types: Sequence[Type] = ()) -> list[Term]:
        self._open.append(_Frame(kind))
        return self._terms(self._registers(types, len(self._open)))

    def _close(self, parameters: Sequence[Term], results: Sequence[Term]) -> ir.Region:
        registers = tuple(term.operand for term in parameters if isinstance(term.operand, ir.Register))
        frame, operands = self._open.pop(), tuple(x.operand for x in results)
        return ir.Region(registers, tuple(frame.instructions), operands, tuple(frame.notes))

    def branch(self, body: Callable[[], Sequence[Term]]) -> ir.Region:
        return self._close(self._enter("branch"), body())

    @contextmanager
    def range(
        self, start: Value, stop: Value, step: Value = 1, carry: Sequence[Variable] = ()
    ) -> Iterator[Term]:
        """The step is positive."""
        initial = current(carry)
        index, *carried = parameters = self._enter("loop", [ir.INDEX, *_types(initial)])
        assign(carry, carried)
        yield index
        loop = ir.For(self._close(parameters, current(carry)))
        bounds = [self.index(bound) for bound in (start, stop, step)]
        assign(carry, self.emit(loop, [*bounds, *initial], _types(initial)))

    @contextmanager
    def repeat(self, condition: Callable[[], Term], carry: Sequence[Variable]) -> Iterator[None]:
        initial = current(carry)
        assign(carry, parameters := self._enter("loop", _types(initial)))
        test = self._close(parameters, [condition()])
        assign(carry, parameters := self._enter("loop", _types(initial)))
        yield
        loop = ir.While(test, self._close(parameters, current(carry)))
        assign(carry, self.emit(loop, initial, _types(initial)))

    @contextmanager
    def when(self, condition: Term, carry: Sequence[Variable] = ()) -> Iterator[None]:
        initial = current(carry)
        self._enter("branch")
        yield
        branch = ir.If(self._close((), current(carry)), self.branch(lambda: initial))
        assign(carry, self.emit(branch, [condition], _types(initial)))

    # Functions.

    def function(
        self, name: str, role: ir.Role, types: Sequence[Type], body: Callable[[list[Term]], None]
    ) -> None:
        body(parameters := self._enter("function", types))
        self._functions.append(ir.Function(name, role, self._close(parameters, ())))

    def call_shared(
        self,
        key: Hashable,
        stem: str,
        role: ir.Role,
        arguments: Sequence[Term],
        body: Callable[[list[Term]], None],
    ) -> None:
        """Calls the function that `body` builds, which is built only once for each key."""
        if (stem, key) not in self._names:
            name = self._names[stem, key] = f"{stem}.{len(self._names)}"
            self.function(name, role, _types(arguments), body)
        self.emit(ir.Call(self._names[stem, key]), arguments)

    @contextmanager
    def parallel(self, call: Term, count: Term, role: ir.Role = ir.Role.HELPER) -> Iterator[list[Term]]:
        """Gives the index of a task, its worker and, for host code, its call.

        The body becomes a function of all that it uses.
        """
        given = self._enter("function", [ir.INDEX, ir.INDEX, *[ir.POINTER] * (role is ir.Role.HOST)])
        yield given
        body = self._close(given, ())
        own = body.parameters
        captured = ir.free_registers(body)
        name = f"task.{own[0].number}"
        self._functions.append(ir.Function(name, role, replace(body, parameters=(*own, *captured))))
        self.emit(ir.Parallel(name), [call, count, *self._terms(captured)])


def _identity(operand: ir.Operand) -> Hashable:
    return operand if isinstance(operand, ir.Register) else (repr(operand.value), operand.type)


def current(variables: Sequence[Variable]) -> tuple[Term, ...]:
    return tuple(variable.value for variable in variables)


def _types(terms: Sequence[Term]) -> list[Type]:
    return [term.type for term in terms]


def assign(variables: Sequence[Variable], terms: Sequence[Term]) -> None:
    for variable, term in zip(variables, terms, strict=True):
        variable.value = term
