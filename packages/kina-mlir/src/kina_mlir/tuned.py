"""Translates the tile IR to MLIR, one instruction at a time.

Arithmetic is `arith`, `math` and `vector`. Memory is the `llvm` dialect, since tensors come at any alignment
and a memref promises the natural one. Control flow is `scf`, except around a failure, which leaves its
function from inside loops and so needs `cf`.
"""

from __future__ import annotations

import ctypes
import itertools
import struct
from collections.abc import Sequence

from kina_hw import Program
from kina_hw.tile import ir
from kina_hw.tile.ir import CallField, Operand, Scalar, Type

LOWERING = (
    "--convert-scf-to-cf",
    "--convert-vector-to-llvm",
    "--convert-math-to-llvm",
    "--convert-arith-to-llvm",
    "--convert-func-to-llvm",
    "--convert-cf-to-llvm",
    "--reconcile-unrealized-casts",
)

_POINTER = "!llvm.ptr"
_UNALIGNED = "{alignment = 1 : i32}"

# For each primitive, the operation on integers and the one on floats.
_ARITHMETIC = {
    "add": ("arith.addi", "arith.addf"),
    "sub": ("arith.subi", "arith.subf"),
    "mul": ("arith.muli", "arith.mulf"),
    "div": ("arith.divsi", "arith.divf"),
    "rem": ("arith.remsi", "arith.remf"),
    "and": ("arith.andi", ""),
    "or": ("arith.ori", ""),
    "xor": ("arith.xori", ""),
    "shl": ("arith.shli", ""),
    "shr": ("arith.shrsi", ""),
    "neg": ("", "arith.negf"),
    "abs": ("", "math.absf"),
    "sqrt": ("", "math.sqrt"),
    "floor": ("", "math.floor"),
    "fma": ("", "math.fma"),
    "eq": ("arith.cmpi eq,", "arith.cmpf oeq,"),
    "ne": ("arith.cmpi ne,", "arith.cmpf une,"),
    "lt": ("arith.cmpi slt,", "arith.cmpf olt,"),
    "le": ("arith.cmpi sle,", "arith.cmpf ole,"),
    "gt": ("arith.cmpi sgt,", "arith.cmpf ogt,"),
    "ge": ("arith.cmpi sge,", "arith.cmpf oge,"),
}
_CASTS = {"extend_unsigned": "arith.extui", "bitcast": "arith.bitcast", "address": "llvm.ptrtoint"}
_CONVERSIONS = {"fpext": "extf", "fptrunc": "truncf", "zext": "extui", "sext": "extsi", "trunc": "trunci"}


def emit(program: Program, entry: str = ir.ENTRY) -> str:
    module = _Module(program, entry)
    bodies = [_Function(module, function).text() for function in program.functions]
    return "\n\n".join([f"// Tuned for {program.target.name}.", *module.globals.values(), *bodies]) + "\n"


def _type(type_: Type) -> str:
    scalar = _POINTER if type_.scalar is Scalar.POINTER else type_.scalar.value
    return scalar if type_.lanes == 1 else f"vector<{type_.lanes}x{scalar}>"


def _types(operands: Sequence[Operand]) -> str:
    return ", ".join(_type(operand.type) for operand in operands)


def _number(value: float, scalar: Scalar) -> str:
    """A float is written by its bits, which is exact for every value, NaN included."""
    if scalar is Scalar.I1:
        return "true" if value else "false"
    if not scalar.is_float:
        return str(value)
    single = scalar is Scalar.F32
    return (
        "0x" + (struct.pack(">f", ctypes.c_float(value).value) if single else struct.pack(">d", value)).hex()
    )


def _literal(immediate: ir.Immediate) -> str:
    value, type_ = immediate.value, immediate.type
    if isinstance(value, tuple):
        return f"dense<{list(value)}> : {_type(type_)}"
    number = _number(value, type_.scalar)
    if type_.lanes > 1:
        return f"dense<{number}> : {_type(type_)}"
    return number if type_.scalar is Scalar.I1 else f"{number} : {_type(type_)}"


def _declared(registers: Sequence[ir.Register]) -> str:
    return ", ".join(f"%r{register.number}: {_type(register.type)}" for register in registers)


class _Module:
    def __init__(self, program: Program, entry: str) -> None:
        self.entry = entry
        self.roles = {function.name: function.role for function in program.functions}
        self.globals: dict[str | bytes, str] = {}
        self._data: dict[bytes, str] = {}
        # Inlining would undo the sharing of kernels, which is what keeps compilation short.
        width = f'["prefer-vector-width", "{program.target.vector_bits}"]'
        self.attributes = f'passthrough = ["nounwind", "noinline", "no-builtins", {width}]'

    def data(self, content: bytes) -> str:
        name = self._data.setdefault(content, f"@data.{len(self._data)}")
        escaped = "".join(f"\\{byte:02X}" for byte in content)
        self.globals[content] = (
            f'llvm.mlir.global private constant {name}("{escaped}") {{alignment = 64 : i64}}'
        )
        return name

    def trampoline(self, function: str, arguments: Sequence[Operand]) -> str:
        """A `kina_task` or `kina_pass` that calls the function, with 8 bytes of environment per argument."""
        name, host = f"@{function}.unpack", self.roles[function] is ir.Role.HOST
        passed = {"%index": "i64", "%worker": "i64"} | ({"%call": _POINTER} if host else {})
        own = ", ".join(map(": ".join, passed.items()))
        lines = [f"llvm.func internal {name}(%environment: {_POINTER}, {own}){' -> i32' * host} {{"]
        for n, argument in enumerate(arguments):
            lines.append(f"  %p{n} = llvm.getelementptr %environment[{n}] : ({_POINTER}) -> {_POINTER}, i64")
            lines.append(f"  %a{n} = llvm.load %p{n} : {_POINTER} -> {_type(argument.type)}")
            passed[f"%a{n}"] = _type(argument.type)
        call = f"func.call @{function}({', '.join(passed)}) : ({', '.join(passed.values())})"
        if host:
            lines += [f"  %status = {call} -> i32", "  llvm.return %status : i32"]
        else:
            lines += [f"  {call} -> ()", "  llvm.return"]
        self.globals[name] = "\n".join([*lines, "}"])
        return name


class _Function:
    def __init__(self, module: _Module, function: ir.Function) -> None:
        self.module, self.function = module, function
        self.counter = itertools.count()
        self.constants: dict[str, str] = {}
        self.frame: list[str] = []
        self.lines: list[str] = []
        self.indent = "  "

    def text(self) -> str:
        function, module = self.function, self.module
        self._instructions(function.body)
        host = function.role is ir.Role.HOST
        self._line(f"return {self._constant('0 : i32')} : i32" if host else "return")
        if function.name == ir.ENTRY:
            head, attributes = f"func.func @{module.entry}", module.attributes
        else:
            head = f"func.func private @{function.name}"
            attributes = f"llvm.linkage = #llvm.linkage<internal>, {module.attributes}"
        head += f"({_declared(function.body.parameters)}){' -> i32' if host else ''}"
        head += f" attributes {{{attributes}}} {{"
        constants = [f"  {name} = arith.constant {literal}" for literal, name in self.constants.items()]
        return "\n".join([head, *constants, *self.frame, *self.lines, "}"])

    # Text.

    def _line(self, text: str) -> None:
        self.lines.append(self.indent + text)

    def _temporary(self, text: str) -> str:
        name = f"%t{next(self.counter)}"
        self._line(f"{name} = {text}")
        return name

    def _constant(self, literal: str) -> str:
        return self.constants.setdefault(literal, f"%c{len(self.constants)}")

    def _name(self, operand: Operand) -> str:
        return (
            f"%r{operand.number}" if isinstance(operand, ir.Register) else self._constant(_literal(operand))
        )

    def _names(self, operands: Sequence[Operand]) -> str:
        return ", ".join(map(self._name, operands))

    def _passed(self, operands: Sequence[Operand]) -> str:
        return f"{self._names(operands)} : {_types(operands)}" if operands else ""

    def _word(self, pointer: str, position: int) -> str:
        return self._temporary(f"llvm.getelementptr {pointer}[{position}] : ({_POINTER}) -> {_POINTER}, i64")

    def _service(self, field: CallField, call: Operand, names: str, types: str, result: str = "()") -> str:
        word = self._word(self._name(call), field.value)
        signature = f"{_POINTER}, ({_POINTER}, {types}) -> {result}"
        function = self._temporary(f"llvm.load {word} : {_POINTER} -> {_POINTER}")
        return f"llvm.call {function}({self._name(call)}, {names}) : {signature}"

    def _stack(self, byte_count: int) -> str:
        size = self._constant(f"{byte_count} : i64")
        return f"llvm.alloca {size} x i8 {{alignment = 16 : i64}} : (i64) -> {_POINTER}"

    # Instructions.

    def _instructions(self, region: ir.Region) -> None:
        for instruction in region.instructions:
            op, operands = instruction.op, instruction.operands
            if ir.regions(op):
                (self._branches if self._may_fail(instruction) else self._structured)(instruction)
            elif isinstance(op, ir.Stack):
                self.frame.append(f"  {self._names(instruction.results)} = {self._stack(op.bytes)}")
            elif instruction.results:
                (result,) = instruction.results
                self._line(f"{self._name(result)} = {self._value(op, operands, result.type)}")
            else:
                self._effect(op, operands)

    def _value(self, op: ir.Op, operands: Sequence[Operand], result: Type) -> str:
        type_ = _type(result)
        match op:
            case ir.Compute(primitive):
                return self._compute(primitive, operands, result)
            case ir.Shuffle((lane,)):
                source, lane = divmod(lane, operands[0].type.lanes)
                vector = operands[source]
                return f"vector.extract {self._name(vector)}[{lane}] : {type_} from {_type(vector.type)}"
            case ir.Shuffle(lanes):
                return f"vector.shuffle {self._names(operands)} {list(lanes)} : {_types(operands)}"
            case ir.Library() | ir.Clock() as op:
                name = op.name if isinstance(op, ir.Library) else "clock_gettime"
                signature = f"({_types(operands)}) -> {type_}"
                self.module.globals[name] = f"func.func private @{name}{signature}"
                return f"func.call @{name}({self._names(operands)}) : {signature}"
            case ir.Load():
                address, address_type, mask = self._place(result, operands)
                if not mask:
                    return f"llvm.load {address} {{alignment = 1 : i64}} : {_POINTER} -> {type_}"
                kind, zeros = (
                    "load" if address_type == _POINTER else "gather",
                    self._name(ir.Immediate(0, result)),
                )
                types = f"({address_type}, {_type(Type(Scalar.I1, result.lanes))}, {type_}) -> {type_}"
                return f"llvm.intr.masked.{kind} {address}, {mask}, {zeros} {_UNALIGNED} : {types}"
            case ir.Data(content):
                return f"llvm.mlir.addressof {self.module.data(content)} : {_POINTER}"
            case ir.Print() | ir.Collective():
                call, *rest = operands
                field = CallField.PRINT if isinstance(op, ir.Print) else CallField.COLLECTIVE
                return self._service(field, call, self._names(rest), _types(rest), "i64")
            case _:
                assert isinstance(op, ir.Allocate)
                return self._service(
                    CallField.ALLOCATE, operands[0], self._name(operands[1]), "i64", _POINTER
                )

    def _place(self, value: Type, operands: Sequence[Operand]) -> tuple[str, str, str]:
        """The address or addresses of an access, their type, and its mask if it needs one."""
        pointer, index, *masks = operands
        scattered = index.type.lanes > 1
        type_ = f"!llvm.vec<{value.lanes} x ptr>" if scattered else _POINTER
        types = f"({_types([pointer, index])}) -> {type_}, {_type(Type(value.scalar))}"
        address = self._temporary(f"llvm.getelementptr {self._name(pointer)}[{self._name(index)}] : {types}")
        if scattered and not masks:
            masks = [ir.Immediate(1, Type(Scalar.I1, value.lanes))]
        return address, type_, self._names(masks)

    def _compute(self, primitive: ir.Primitive, operands: Sequence[Operand], result: Type) -> str:
        names, first, type_ = self._names(operands), operands[0].type, _type(result)
        if primitive in _ARITHMETIC:
            return f"{_ARITHMETIC[primitive][first.scalar.is_float]} {names} : {_type(first)}"
        match primitive:
            case "scale":  # In every lane, with the current rounding.
                settings = ir.Immediate(-1, Type(Scalar.I16)), ir.Immediate(4, Type(Scalar.I32))
                given = self._names((*operands, operands[0], *settings))
                types = f"({type_}, {type_}, {type_}, i16, i32) -> {type_}"
                return f'llvm.call_intrinsic "{ir.SCALE_INTRINSIC}"({given}) : {types}'
            case "select":
                return f"arith.select {names} : {_type(first)}, {type_}"
            case "convert":
                name = ir.conversion(first.scalar, result.scalar)
                return f"arith.{_CONVERSIONS.get(name, name)} {names} : {_type(first)} to {type_}"
            case "splat":
                return f"vector.splat {names} : {type_}"
            case "vector":
                return f"vector.from_elements {names} : {type_}"
            case "add_overflows" | "mul_overflows":
                pair = "!llvm.struct<(i64, i1)>"
                both = self._temporary(
                    f'"llvm.intr.s{primitive[:3]}.with.overflow"({names}) : (i64, i64) -> {pair}'
                )
                return f"llvm.extractvalue {both}[1] : {pair}"
            case "offset":
                pointer, offset = map(self._name, operands)
                return f"llvm.getelementptr {pointer}[{offset}] : ({_POINTER}, i64) -> {_POINTER}, i8"
            case _:
                return f"{_CASTS[primitive]} {names} : {_type(first)} to {type_}"

    def _effect(self, op: ir.Op, operands: Sequence[Operand]) -> None:
        match op:
            case ir.Store():
                value, type_ = self._name(operands[0]), operands[0].type
                address, address_type, mask = self._place(type_, operands[1:])
                if mask:
                    kind = "store" if address_type == _POINTER else "scatter"
                    types = f"{_type(type_)}, {_type(Type(Scalar.I1, type_.lanes))} into {address_type}"
                    self._line(f"llvm.intr.masked.{kind} {value}, {address}, {mask} {_UNALIGNED} : {types}")
                else:
                    self._line(
                        f"llvm.store {value}, {address} {{alignment = 1 : i64}} : {_type(type_)}, {_POINTER}"
                    )
            case ir.Prefetch():
                hints = "<{rw = 0 : i32, hint = 2 : i32, cache = 1 : i32}>"
                self._line(f'"llvm.intr.prefetch"({self._names(operands)}) {hints} : ({_POINTER}) -> ()')
            case ir.Copy():
                names, types = self._names(operands), _types(operands)
                self._line(f'"llvm.intr.memcpy"({names}) <{{isVolatile = false}}> : ({types}) -> ()')
            case ir.Release():
                self._line(self._service(CallField.RELEASE, operands[0], self._name(operands[1]), _POINTER))
            case ir.FailIf(failure):
                condition, call, *details = operands
                passed = self._start_failure(self._name(condition))
                for n, detail in enumerate(details):
                    word = self._word(self._name(call), CallField.DETAILS.value + n)
                    self._line(f"llvm.store {self._name(detail)}, {word} : i64, {_POINTER}")
                self._line(f"return {self._constant(f'{failure + 1} : i32')} : i32")
                self._start(passed)
            case ir.Call(name) if self.module.roles[name] is ir.Role.HOST:
                types = _types(operands)
                self._pass_on(
                    self._temporary(f"func.call @{name}({self._names(operands)}) : ({types}) -> i32")
                )
            case ir.Call(name):
                self._line(f"func.call @{name}({self._names(operands)}) : ({_types(operands)}) -> ()")
            case _:
                assert isinstance(op, ir.Parallel)
                self._parallel(op.function, operands[0], operands[1], operands[2:])

    def _pass_on(self, status: str) -> None:
        failed = self._temporary(f"arith.cmpi ne, {status}, {self._constant('0 : i32')} : i32")
        passed = self._start_failure(failed)
        self._line(f"return {status} : i32")
        self._start(passed)

    def _parallel(self, function: str, call: Operand, count: Operand, arguments: Sequence[Operand]) -> None:
        environment = f"%t{next(self.counter)}"
        self.frame.append(f"  {environment} = {self._stack(8 * len(arguments))}")
        for n, argument in enumerate(arguments):
            word = self._word(environment, n)
            self._line(f"llvm.store {self._name(argument)}, {word} : {_type(argument.type)}, {_POINTER}")
        task = self._temporary(
            f"llvm.mlir.addressof {self.module.trampoline(function, arguments)} : {_POINTER}"
        )
        names, types = f"{task}, {environment}, {self._name(count)}", f"{_POINTER}, {_POINTER}, i64"
        if self.module.roles[function] is ir.Role.HOST:
            self._pass_on(self._temporary(self._service(CallField.SPREAD, call, names, types, "i32")))
        else:
            self._line(self._service(CallField.PARALLEL, call, names, types))

    # Control flow that always runs to its end.

    def _structured(self, instruction: ir.Instruction) -> None:
        operands, results = instruction.operands, instruction.results
        head = f"{self._names(results)} = " if results else ""
        gives = f" -> ({_types(results)})" if results else ""
        match instruction.op:
            case ir.If(then, otherwise):
                self._nested(f"{head}scf.if {self._names(operands)}{gives} {{", then)
                self._nested("} else {", otherwise)
            case ir.For(body):
                index, start, stop, step = map(self._name, (body.parameters[0], *operands[:3]))
                carried = f" iter_args({self._initial(body.parameters[1:], operands[3:])})" if results else ""
                self._nested(
                    f"{head}scf.for {index} = {start} to {stop} step {step}{carried}{gives} : i64 {{", body
                )
            case _:
                assert isinstance(instruction.op, ir.While)
                test, body, types = instruction.op.condition, instruction.op.body, _types(results)
                head += f"scf.while ({self._initial(test.parameters, operands)}) : ({types}) -> ({types}) {{"
                self._nested(
                    head, test, f"scf.condition({self._names(test.results)}) {self._passed(test.parameters)}"
                )
                self._nested(f"}} do {{ ^body({_declared(body.parameters)}):", body)
        self._line("}")

    def _initial(self, parameters: Sequence[Operand], operands: Sequence[Operand]) -> str:
        return ", ".join(
            f"{self._name(a)} = {self._name(b)}" for a, b in zip(parameters, operands, strict=True)
        )

    def _nested(self, head: str, region: ir.Region, terminator: str = "") -> None:
        self._line(head)
        self.indent += "  "
        self._instructions(region)
        self._line((terminator or f"scf.yield {self._passed(region.results)}").rstrip())
        self.indent = self.indent[:-2]

    # Control flow that a failure may leave.

    def _may_fail(self, instruction: ir.Instruction) -> bool:
        return any(
            isinstance(op := inner.op, ir.FailIf)
            or (isinstance(op, ir.Call | ir.Parallel) and self.module.roles[op.function] is ir.Role.HOST)
            for region in ir.regions(instruction.op)
            for inner in ir.walk(region)
        )

    def _labels(self, *stems: str) -> list[str]:
        number = next(self.counter)
        return [f"^{stem}{number}" for stem in stems]

    def _start(self, label: str, parameters: Sequence[ir.Register] = ()) -> None:
        self.lines.append(f"{label}({_declared(parameters)}):" if parameters else f"{label}:")

    def _edge(self, label: str, operands: Sequence[Operand]) -> str:
        return f"{label}({self._passed(operands)})" if operands else label

    def _start_failure(self, condition: str) -> str:
        """Opens the block that runs if the condition holds, and gives the label of the other."""
        failed, passed = self._labels("failed", "passed")
        self._line(f"llvm.cond_br {condition} weights([1, 2000]), {failed}, {passed}")
        self._start(failed)
        return passed

    def _branches(self, instruction: ir.Instruction) -> None:
        operands = instruction.operands
        first, second, after = self._labels("first", "second", "after")
        match instruction.op:
            case ir.If(then, otherwise):
                self._line(f"cf.cond_br {self._names(operands)}, {first}, {second}")
                for label, region in ((first, then), (second, otherwise)):
                    self._start(label)
                    self._instructions(region)
                    self._line(f"cf.br {self._edge(after, region.results)}")
            case ir.For(body):
                (start, stop, step, *initial), (index, *carried) = operands, body.parameters
                self._line(f"cf.br {self._edge(first, [start, *initial])}")
                self._start(first, body.parameters)
                more = self._temporary(f"arith.cmpi slt, {self._names([index, stop])} : i64")
                self._line(f"cf.cond_br {more}, {second}, {self._edge(after, carried)}")
                self._start(second)
                self._instructions(body)
                following = self._temporary(f"arith.addi {self._names([index, step])} : i64")
                names = ", ".join([following, *map(self._name, body.results)])
                self._line(f"cf.br {first}({names} : {_types(body.parameters)})")
            case _:
                assert isinstance(instruction.op, ir.While)
                test, body = instruction.op.condition, instruction.op.body
                self._line(f"cf.br {self._edge(first, operands)}")
                self._start(first, test.parameters)
                self._instructions(test)
                edges = ", ".join(self._edge(label, test.parameters) for label in (second, after))
                self._line(f"cf.cond_br {self._names(test.results)}, {edges}")
                self._start(second, body.parameters)
                self._instructions(body)
                self._line(f"cf.br {self._edge(first, body.results)}")
        self._start(after, instruction.results)
