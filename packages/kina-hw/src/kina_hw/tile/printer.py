"""The tile IR as text, for people to read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kina_hw.tile import ir


def show_program(program: ir.Program) -> str:
    lines = [f"target {program.target.name}"]
    lines += [
        f"failure {n}: {failure.code} {failure.message!r}" for n, failure in enumerate(program.failures)
    ]
    for function in program.functions:
        lines += ["", *_region(f"{function.role.value} {function.name}", function.body, "")]
    return "\n".join(lines) + "\n"


def show_instruction(instruction: ir.Instruction) -> str:
    return "\n".join(_instruction(instruction, ""))


def _region(label: str, region: ir.Region, indent: str) -> Iterator[str]:
    parameters = f"({_typed(region.parameters)})" if region.parameters else ""
    yield f"{indent}{label}{parameters} {{"
    for instruction in region.instructions:
        yield from _instruction(instruction, indent + "  ")
    if region.results:
        yield f"{indent}  yield {_operands(region.results)}"
    yield f"{indent}}}"


def _instruction(instruction: ir.Instruction, indent: str) -> Iterator[str]:
    results = f"{_typed(instruction.results)} = " if instruction.results else ""
    head = f"{results}{_name(instruction.op)} {_operands(instruction.operands)}".rstrip()
    match instruction.op:
        case ir.For(body):
            yield from _region(f"{head} do", body, indent)
        case ir.While(condition, body):
            yield from _region(f"{head} test", condition, indent)
            yield from _region("do", body, indent)
        case ir.If(then, otherwise):
            yield from _region(head, then, indent)
            if otherwise.instructions or otherwise.results:
                yield from _region("else", otherwise, indent)
        case _:
            yield indent + head


def _name(op: ir.Op) -> str:
    name = type(op).__name__.lower()
    match op:
        case ir.Compute(primitive):
            return primitive
        case ir.Shuffle(lanes):
            return f"shuffle{list(lanes)}"
        case ir.Library(callee) | ir.Call(callee) | ir.Parallel(callee):
            return f"{name} {callee}"
        case ir.Stack(number) | ir.FailIf(number):
            return f"{name}[{number}]"
        case ir.Data(content):
            return f"data[{content.hex()}]"
        case _:
            return name


def _typed(registers: Iterable[ir.Register]) -> str:
    return ", ".join(f"%{register.number}: {register.type}" for register in registers)


def _operands(operands: Iterable[ir.Operand]) -> str:
    return ", ".join(f"%{x.number}" if isinstance(x, ir.Register) else repr(x.value) for x in operands)
