"""Checks that a tile program is well scoped and well typed. It says nothing about bounds."""

from __future__ import annotations

from collections.abc import Sequence

from kina_hw.tile import ir
from kina_hw.tile.ir import FLAG, INDEX, POINTER, Scalar, Type

_ARITY: dict[str, int] = {"neg": 1, "abs": 1, "sqrt": 1, "floor": 1, "fma": 3}


class MalformedError(Exception):
    """A fault of the compiler, never of the user's program."""


def verify(program: ir.Program) -> None:
    functions = {function.name: function for function in program.functions}
    for function in program.functions:
        _Verifier(program, functions, function).region(function.body, frozenset())


def _types(operands: Sequence[ir.Operand]) -> list[Type]:
    return [operand.type for operand in operands]


class _Verifier:
    def __init__(self, program: ir.Program, functions: dict[str, ir.Function], function: ir.Function) -> None:
        self.program, self.functions, self.function = program, functions, function

    def region(self, region: ir.Region, outer: frozenset[ir.Register]) -> None:
        visible = set(outer) | set(region.parameters)
        for instruction in region.instructions:
            self._require_defined(instruction.operands, visible)
            for inner in ir.regions(instruction.op):
                self.region(inner, frozenset(visible))
            if not self._fits(instruction.op, _types(instruction.operands), _types(instruction.results)):
                shown = ", ".join(map(str, _types(instruction.operands)))
                raise MalformedError(f"{self.function.name}: {instruction.op} does not fit ({shown})")
            visible.update(instruction.results)
        self._require_defined(region.results, visible)

    def _require_defined(self, operands: Sequence[ir.Operand], visible: set[ir.Register]) -> None:
        for operand in operands:
            if isinstance(operand, ir.Register) and operand not in visible:
                raise MalformedError(f"{self.function.name}: %{operand.number} is not in scope")

    def _fits(self, op: ir.Op, given: list[Type], results: list[Type]) -> bool:
        host = self.function.role is ir.Role.HOST
        match op:
            case ir.Compute(primitive):
                return len(results) == 1 and _computes(primitive, given, results[0])
            case ir.Shuffle(lanes):
                inside = all(0 <= lane < 2 * given[0].lanes for lane in lanes)
                return inside and given[0] == given[1] and results == [Type(given[0].scalar, len(lanes))]
            case ir.Library():
                return len({*given, *results}) == 1 and results[0].lanes == 1
            case ir.Load():
                return _accesses(results[0], given)
            case ir.Store():
                return _accesses(given[0], given[1:])
            case ir.Prefetch():
                return given == [POINTER]
            case ir.Copy():
                return given == [POINTER, POINTER, INDEX]
            case ir.Stack() | ir.Data():
                return results == [POINTER]
            case ir.Allocate():
                return host and given == [POINTER, INDEX] and results == [POINTER]
            case ir.Print():
                return host and given == [POINTER, INDEX, INDEX, POINTER, POINTER] and results == [INDEX]
            case ir.Collective():
                return host and given == [POINTER, POINTER, INDEX, POINTER] and results == [INDEX]
            case ir.Clock():
                return host and given == [Type(Scalar.I32), POINTER] and results == given[:1]
            case ir.Release():
                return host and given == [POINTER, POINTER]
            case ir.FailIf(failure):
                details = [INDEX] * (len(given) - 2)
                return host and failure < len(self.program.failures) and given == [FLAG, POINTER, *details]
            case ir.Call(name):
                callee = self.functions[name]
                return given == _types(callee.body.parameters) and (host or callee.role is ir.Role.HELPER)
            case ir.Parallel(name):
                callee = self.functions[name]
                roles = (self.function.role, callee.role)
                own = [INDEX, INDEX, POINTER] if host else [INDEX, INDEX]
                return (
                    roles in ((ir.Role.KERNEL, ir.Role.HELPER), (ir.Role.HOST, ir.Role.HOST))
                    and given[:2] == [POINTER, INDEX]
                    and [*own, *given[2:]] == _types(callee.body.parameters)
                )
            case ir.For(body):
                return given == [INDEX] * 3 + results and _maps(body, [INDEX, *results], results)
            case ir.While(condition, body):
                return (
                    given == results and _maps(condition, results, [FLAG]) and _maps(body, results, results)
                )
            case ir.If(then, otherwise):
                return given == [FLAG] and _maps(then, [], results) and _maps(otherwise, [], results)


def _maps(region: ir.Region, parameters: list[Type], results: list[Type]) -> bool:
    return _types(region.parameters) == parameters and _types(region.results) == results


def _accesses(value: Type, place: list[Type]) -> bool:
    indexed = place[0] == POINTER and place[1] in (INDEX, Type(Scalar.I64, value.lanes))
    return indexed and (len(place) == 2 or (value.lanes > 1 and place[2:] == [Type(Scalar.I1, value.lanes)]))


def _computes(primitive: ir.Primitive, given: list[Type], result: Type) -> bool:
    flags = Type(Scalar.I1, result.lanes)
    match primitive:
        case "eq" | "ne" | "lt" | "le" | "gt" | "ge" | "add_overflows" | "mul_overflows":
            return result == flags and given == [Type(given[0].scalar, result.lanes)] * 2
        case "select":
            return given == [flags, result, result]
        case "convert" | "extend_unsigned":
            return given[0].lanes == result.lanes and given[0] != result
        case "bitcast":
            return given[0].lanes == result.lanes and given[0].scalar.bits == result.scalar.bits
        case "splat":
            return given == [Type(result.scalar)]
        case "vector":
            return given == [Type(result.scalar)] * result.lanes
        case "offset":
            return given == [POINTER, INDEX] and result == POINTER
        case "scale":
            return [*given, result] == [ir.SCALE_TYPE] * 3
        case "address":
            return given == [POINTER] and result == INDEX
        case _:
            return given == [result] * _ARITY.get(primitive, 2)
