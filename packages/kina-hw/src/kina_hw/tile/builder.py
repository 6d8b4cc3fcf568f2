"""Builds tile programs: regions open with `with`, and `Variable`s become the values that they carry."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from kina_hw.targets import Target
from kina_hw.tile import ir
from kina_hw.tile.ir import Scalar, Type
from kina_hw.tile.term import Term, Value


@dataclass(slots=True)
class Variable:
    """A term that the body of a loop or branch may replace, if it is listed in that one's `carry`."""

    value: Term


class Builder:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._numbers = itertools.count()
        self._open: list[list[ir.Instruction]] = []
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

    def emit(self, op: ir.Op, operands: Sequence[Term], results: Sequence[Type] = ()) -> list[Term]:
        registers = self._registers(results)
        self._open[-1].append(ir.Instruction(op, tuple(term.operand for term in operands), registers))
        return self._terms(registers)

    def value(self, op: ir.Op, operands: Sequence[Term], result: Type) -> Term:
        return self.emit(op, operands, (result,))[0]

    def stack(self, byte_count: int) -> Term:
        return self.value(ir.Stack(byte_count), (), ir.POINTER)

    def fail_if(self, condition: Term, call: Term, failure: ir.Failure, details: Sequence[Term] = ()) -> None:
        number = self._failures.setdefault(failure, len(self._failures))
        self.emit(ir.FailIf(number), (condition, call, *details))

    def _registers(self, types: Sequence[Type]) -> tuple[ir.Register, ...]:
        return tuple(ir.Register(next(self._numbers), type_) for type_ in types)

    def _terms(self, registers: Sequence[ir.Register]) -> list[Term]:
        return [Term(self, register) for register in registers]

    # Regions.

    def region(self, types: Sequence[Type], body: Callable[[list[Term]], Sequence[Term] | None]) -> ir.Region:
        parameters = self._registers(types)
        self._open.append([])
        return self._close(parameters, body(self._terms(parameters)) or ())

    def _close(self, parameters: tuple[ir.Register, ...], results: Sequence[Term]) -> ir.Region:
        return ir.Region(parameters, tuple(self._open.pop()), tuple(term.operand for term in results))

    @contextmanager
    def range(
        self, start: Value, stop: Value, step: Value = 1, carry: Sequence[Variable] = ()
    ) -> Iterator[Term]:
        """The step is positive."""
        initial = current(carry)
        parameters = self._registers([ir.INDEX, *_types(initial)])
        index, *carried = self._terms(parameters)
        assign(carry, carried)
        self._open.append([])
        yield index
        loop = ir.For(self._close(parameters, current(carry)))
        bounds = [self.index(bound) for bound in (start, stop, step)]
        assign(carry, self.emit(loop, [*bounds, *initial], _types(initial)))

    @contextmanager
    def repeat(self, condition: Callable[[], Term], carry: Sequence[Variable]) -> Iterator[None]:
        initial = current(carry)

        def test(carried: list[Term]) -> list[Term]:
            assign(carry, carried)
            return [condition()]

        test_region = self.region(_types(initial), test)
        parameters = self._registers(_types(initial))
        assign(carry, self._terms(parameters))
        self._open.append([])
        yield
        loop = ir.While(test_region, self._close(parameters, current(carry)))
        assign(carry, self.emit(loop, initial, _types(initial)))

    @contextmanager
    def when(self, condition: Term, carry: Sequence[Variable] = ()) -> Iterator[None]:
        initial = current(carry)
        self._open.append([])
        yield
        branch = ir.If(self._close((), current(carry)), self.region((), lambda _: initial))
        assign(carry, self.emit(branch, [condition], _types(initial)))

    # Functions.

    def function(
        self, name: str, role: ir.Role, types: Sequence[Type], body: Callable[[list[Term]], None]
    ) -> None:
        self._functions.append(ir.Function(name, role, self.region(types, body)))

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
    def parallel(self, call: Term, count: Term) -> Iterator[tuple[Term, Term]]:
        """Gives the index of a task and its worker. The body becomes a function of all that it uses."""
        own = self._registers([ir.INDEX, ir.INDEX])
        index, worker = self._terms(own)
        self._open.append([])
        yield index, worker
        body = self._close(own, ())
        captured = ir.free_registers(body)
        name = f"task.{own[0].number}"
        self._functions.append(
            ir.Function(name, ir.Role.HELPER, ir.Region((*own, *captured), body.instructions, ()))
        )
        self.emit(ir.Parallel(name), [call, count, *self._terms(captured)])


def current(variables: Sequence[Variable]) -> tuple[Term, ...]:
    return tuple(variable.value for variable in variables)


def _types(terms: Sequence[Term]) -> list[Type]:
    return [term.type for term in terms]


def assign(variables: Sequence[Variable], terms: Sequence[Term]) -> None:
    for variable, term in zip(variables, terms, strict=True):
        variable.value = term
