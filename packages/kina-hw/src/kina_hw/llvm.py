"""Translates the tile IR to LLVM IR, one instruction at a time. Every decision has been made before."""

from __future__ import annotations

import ctypes
import itertools
import struct
from collections.abc import Sequence

from kina_hw.tile import ir
from kina_hw.tile.ir import CallField, Operand, Scalar, Type

_FLOAT_NAMES = {Scalar.F16: "half", Scalar.F32: "float", Scalar.F64: "double"}

# For each primitive, the instruction on integers and the one on floats.
_BINARY = {
    "add": ("add", "fadd"),
    "sub": ("sub", "fsub"),
    "mul": ("mul", "fmul"),
    "div": ("sdiv", "fdiv"),
    "rem": ("srem", "frem"),
    "and": ("and", ""),
    "or": ("or", ""),
    "xor": ("xor", ""),
    "shl": ("shl", ""),
    "shr": ("ashr", ""),
    "eq": ("icmp eq", "fcmp oeq"),
    "ne": ("icmp ne", "fcmp une"),
    "lt": ("icmp slt", "fcmp olt"),
    "le": ("icmp sle", "fcmp ole"),
    "gt": ("icmp sgt", "fcmp ogt"),
    "ge": ("icmp sge", "fcmp oge"),
}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "fma": "fma"}
_CASTS = {"extend_unsigned": "zext", "bitcast": "bitcast", "address": "ptrtoint"}
_UNLIKELY = '!{!"branch_weights", i32 1, i32 2000}'


def to_llvm(program: ir.Program) -> str:
    module = _Module(program)
    bodies = [_Function(module, function).text() for function in program.functions]
    target = program.target
    features = ",".join(f"+{feature}" for feature in target.features)
    # Inlining is off: it would undo the sharing of kernels, which is what keeps compilation short.
    attributes = (
        f'attributes #0 = {{ nounwind noinline "target-cpu"="{target.cpu}" "target-features"="{features}" '
        f'"prefer-vector-width"="{target.vector_bits}" "no-builtins" }}'
    )
    return "\n\n".join([*bodies, *module.globals.values(), attributes]) + "\n"


def _type(type_: Type) -> str:
    scalar = _FLOAT_NAMES.get(type_.scalar, type_.scalar.value)
    return scalar if type_.lanes == 1 else f"<{type_.lanes} x {scalar}>"


def _suffix(type_: Type) -> str:
    return type_.scalar.value if type_.lanes == 1 else f"v{type_.lanes}{type_.scalar.value}"


def _number(value: float, scalar: Scalar) -> str:
    if not scalar.is_float:
        return str(value)
    exact = ctypes.c_float(value).value if scalar is Scalar.F32 else value
    return "0x" + struct.pack(">d", exact).hex().upper()


def _name(operand: Operand) -> str:
    if isinstance(operand, ir.Register):
        return f"%r{operand.number}"
    scalar, lanes = operand.type.scalar, operand.type.lanes
    values = operand.value if isinstance(operand.value, tuple) else (operand.value,) * lanes
    if lanes == 1:
        return _number(values[0], scalar)
    return "<" + ", ".join(f"{_type(Type(scalar))} {_number(value, scalar)}" for value in values) + ">"


def _typed(*operands: Operand) -> str:
    return ", ".join(f"{_type(operand.type)} {_name(operand)}" for operand in operands)


class _Module:
    def __init__(self, program: ir.Program) -> None:
        self.roles = {function.name: function.role for function in program.functions}
        self.globals: dict[str | bytes, str] = {}
        self._data: dict[bytes, str] = {}

    def data(self, content: bytes) -> str:
        name = self._data.setdefault(content, f"@data.{len(self._data)}")
        escaped = "".join(f"\\{byte:02X}" for byte in content)
        self.globals[content] = f'{name} = private constant [{len(content)} x i8] c"{escaped}", align 64'
        return name

    def trampoline(self, function: str, arguments: Sequence[Operand]) -> str:
        """A `kina_task` or `kina_pass` that calls the function, with 8 bytes of environment per argument."""
        name, host = f"@{function}.unpack", self.roles[function] is ir.Role.HOST
        passed = ["i64 %index", "i64 %worker", *["ptr %call"] * host]
        result = "i32" if host else "void"
        lines = [f"define internal {result} {name}(ptr %environment, {', '.join(passed)}) #0 {{"]
        for n, argument in enumerate(arguments):
            lines.append(f"  %p{n} = getelementptr i64, ptr %environment, i64 {n}")
            lines.append(f"  %a{n} = load {_type(argument.type)}, ptr %p{n}")
            passed.append(f"{_type(argument.type)} %a{n}")
        call = f"@{function}({', '.join(passed)})"
        lines += (
            [f"  %status = call i32 {call}", "  ret i32 %status"]
            if host
            else [f"  call void {call}", "  ret void"]
        )
        self.globals[name] = "\n".join([*lines, "}"])
        return name


class _Function:
    def __init__(self, module: _Module, function: ir.Function) -> None:
        self.module, self.function = module, function
        self.counter = itertools.count()
        self.frame: list[str] = []
        self.lines: list[str] = []
        self.block = "entry"

    def text(self) -> str:
        function = self.function
        self._instructions(function.body)
        host = function.role is ir.Role.HOST
        linkage = "" if function.name == ir.ENTRY else "internal "
        parameters = _typed(*function.body.parameters)
        head = f"define {linkage}{'i32' if host else 'void'} @{function.name}({parameters}) #0 {{"
        return "\n".join(
            [head, "entry:", *self.frame, *self.lines, "  ret i32 0" if host else "  ret void", "}"]
        )

    def _line(self, text: str) -> None:
        self.lines.append("  " + text)

    def _temporary(self, text: str) -> str:
        name = f"%t{next(self.counter)}"
        self._line(f"{name} = {text}")
        return name

    def _labels(self, *stems: str) -> list[str]:
        number = next(self.counter)
        return [f"{stem}{number}" for stem in stems]

    def _start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def _external(self, result: str, name: str, *arguments: str, attributes: str = "") -> str:
        """A call, with its declaration. Each argument is a type and a value."""
        types = ", ".join(a[: a.index(">") + 1] if a[0] == "<" else a.split()[0] for a in arguments)
        self.module.globals[name] = f"declare {result} @{name}({types}){attributes}"
        return f"call {result} @{name}({', '.join(arguments)})"

    def _field(self, call: Operand, position: int) -> str:
        return self._temporary(f"getelementptr i64, {_typed(call)}, i64 {position}")

    def _service(self, call: Operand, field: CallField) -> str:
        return self._temporary(f"load ptr, ptr {self._field(call, field.value)}")

    def _instructions(self, region: ir.Region) -> None:
        for instruction in region.instructions:
            if ir.regions(instruction.op):
                self._control(instruction)
            elif instruction.results:
                (result,) = instruction.results
                text = f"  {_name(result)} = {self._value(instruction.op, instruction.operands, result.type)}"
                (self.frame if isinstance(instruction.op, ir.Stack) else self.lines).append(text)
            else:
                self._effect(instruction.op, instruction.operands)

    def _value(self, op: ir.Op, operands: Sequence[Operand], result: Type) -> str:
        match op:
            case ir.Compute(primitive):
                return self._compute(primitive, operands, result)
            case ir.Shuffle((lane,)):
                source, lane = divmod(lane, operands[0].type.lanes)
                return f"extractelement {_typed(operands[source])}, i32 {lane}"
            case ir.Shuffle(lanes):
                return f"shufflevector {_typed(*operands, ir.Immediate(lanes, Type(Scalar.I32, len(lanes))))}"
            case ir.Library(name):
                return self._external(_type(result), name, *map(_typed, operands), attributes=" memory(none)")
            case ir.Clock():
                return self._external(_type(result), "clock_gettime", *map(_typed, operands))
            case ir.Load():
                place, mask, kind = self._place(result, operands, ("load", "gather"))
                if not kind:
                    return f"load {_type(result)}, {place}, align 1"
                zeros = f"{_type(result)} zeroinitializer"
                return self._external(_type(result), kind, place, "i32 1", mask, zeros)
            case ir.Stack(byte_count):
                return f"alloca [{byte_count} x i8], align 16"
            case ir.Data(content):
                return f"getelementptr i8, ptr {self.module.data(content)}, i64 0"
            case ir.Print() | ir.Collective():
                field = CallField.PRINT if isinstance(op, ir.Print) else CallField.COLLECTIVE
                return f"call i64 {self._service(operands[0], field)}({_typed(*operands)})"
            case _:
                assert isinstance(op, ir.Allocate)
                return f"call ptr {self._service(operands[0], CallField.ALLOCATE)}({_typed(*operands)})"

    def _place(
        self, value: Type, operands: Sequence[Operand], kinds: tuple[str, str]
    ) -> tuple[str, str, str]:
        """The address or addresses of an access, its mask, and the intrinsic that it needs, if any."""
        pointer, index, *masks = operands
        address = self._temporary(f"getelementptr {_type(Type(value.scalar))}, {_typed(pointer, index)}")
        mask = _typed(masks[0] if masks else ir.Immediate(1, Type(Scalar.I1, value.lanes)))
        if index.type.lanes > 1:
            intrinsic = f"llvm.masked.{kinds[1]}.{_suffix(value)}.v{value.lanes}p0"
            return f"<{value.lanes} x ptr> {address}", mask, intrinsic
        return f"ptr {address}", mask, f"llvm.masked.{kinds[0]}.{_suffix(value)}.p0" if masks else ""

    def _compute(self, primitive: ir.Primitive, operands: Sequence[Operand], result: Type) -> str:
        first, type_ = operands[0], _type(result)
        if primitive in _BINARY:
            return f"{_BINARY[primitive][first.type.scalar.is_float]} {_typed(first)}, {_name(operands[1])}"
        if primitive in _INTRINSICS:
            return self._external(
                type_, f"llvm.{_INTRINSICS[primitive]}.{_suffix(result)}", *map(_typed, operands)
            )
        match primitive:
            case "neg":
                return f"fneg {_typed(first)}"
            case "scale":  # In every lane, with the current rounding.
                given = map(_typed, (*operands, first))
                return self._external(type_, ir.SCALE_INTRINSIC, *given, "i16 -1", "i32 4")
            case "select":
                return f"select {_typed(*operands)}"
            case "convert":
                return f"{ir.conversion(first.type.scalar, result.scalar)} {_typed(first)} to {type_}"
            case "splat":
                one = self._temporary(f"insertelement {type_} poison, {_typed(first)}, i32 0")
                return f"shufflevector {type_} {one}, {type_} poison, <{result.lanes} x i32> zeroinitializer"
            case "vector":
                text = f"insertelement {type_} poison, {_typed(first)}, i32 0"
                for lane, element in enumerate(operands[1:], 1):
                    text = f"insertelement {type_} {self._temporary(text)}, {_typed(element)}, i32 {lane}"
                return text
            case "add_overflows" | "mul_overflows":
                name = f"llvm.s{primitive[:3]}.with.overflow.i64"
                pair = self._temporary(self._external("{i64, i1}", name, *map(_typed, operands)))
                return f"extractvalue {{i64, i1}} {pair}, 1"
            case "offset":
                return f"getelementptr i8, {_typed(*operands)}"
            case _:
                return f"{_CASTS[primitive]} {_typed(first)} to {type_}"

    def _effect(self, op: ir.Op, operands: Sequence[Operand]) -> None:
        match op:
            case ir.Store():
                value = operands[0]
                place, mask, kind = self._place(value.type, operands[1:], ("store", "scatter"))
                if kind:
                    self._line(self._external("void", kind, _typed(value), place, "i32 1", mask))
                else:
                    self._line(f"store {_typed(value)}, {place}, align 1")
            case ir.Prefetch():
                self._line(
                    self._external("void", "llvm.prefetch.p0", _typed(*operands), "i32 0", "i32 2", "i32 1")
                )
            case ir.Copy():
                self._line(self._external("void", "llvm.memcpy.p0.p0.i64", *map(_typed, operands), "i1 0"))
            case ir.Release():
                self._line(f"call void {self._service(operands[0], CallField.RELEASE)}({_typed(*operands)})")
            case ir.FailIf(failure):
                condition, call, *details = operands
                passed = self._start_failure(_name(condition))
                for n, detail in enumerate(details):
                    self._line(
                        f"store {_typed(detail)}, ptr {self._field(call, CallField.DETAILS.value + n)}"
                    )
                self._line(f"ret i32 {failure + 1}")
                self._start(passed)
            case ir.Call(name) if self.module.roles[name] is ir.Role.HOST:
                self._pass_on(self._temporary(f"call i32 @{name}({_typed(*operands)})"))
            case ir.Call(name):
                self._line(f"call void @{name}({_typed(*operands)})")
            case _:
                assert isinstance(op, ir.Parallel)
                self._parallel(op.function, operands[0], operands[1], operands[2:])

    def _pass_on(self, status: str) -> None:
        passed = self._start_failure(self._temporary(f"icmp ne i32 {status}, 0"))
        self._line(f"ret i32 {status}")
        self._start(passed)

    def _start_failure(self, condition: str) -> str:
        """Opens the block that runs if the condition holds, and gives the label of the other."""
        failed, passed = self._labels("failed", "passed")
        self._line(f"br i1 {condition}, label %{failed}, label %{passed}, !prof {_UNLIKELY}")
        self._start(failed)
        return passed

    def _parallel(self, function: str, call: Operand, count: Operand, arguments: Sequence[Operand]) -> None:
        environment = f"%t{next(self.counter)}"
        self.frame.append(f"  {environment} = alloca [{len(arguments)} x i64]")
        for n, argument in enumerate(arguments):
            slot = self._temporary(f"getelementptr i64, ptr {environment}, i64 {n}")
            self._line(f"store {_typed(argument)}, ptr {slot}")
        task = self.module.trampoline(function, arguments)
        passed = f"({_typed(call)}, ptr {task}, ptr {environment}, {_typed(count)})"
        if self.module.roles[function] is ir.Role.HOST:
            self._pass_on(self._temporary(f"call i32 {self._service(call, CallField.SPREAD)}{passed}"))
        else:
            self._line(f"call void {self._service(call, CallField.PARALLEL)}{passed}")

    def _control(self, instruction: ir.Instruction) -> None:
        match instruction.op:
            case ir.If(then, otherwise):
                first, second, after = self._labels("then", "else", "joined")
                self._line(f"br {_typed(*instruction.operands)}, label %{first}, label %{second}")
                edges = []
                for label, region in ((first, then), (second, otherwise)):
                    self._start(label)
                    self._instructions(region)
                    self._line(f"br label %{after}")
                    edges.append((self.block, [_name(result) for result in region.results]))
                self._start(after)
                self.lines += _phis(instruction.results, edges)
            case ir.For(body):
                start, stop, step, *carried = instruction.operands
                self._loop(body, body.parameters, [start, *carried], (stop, step), instruction.results)
            case _:
                assert isinstance(instruction.op, ir.While)
                test = instruction.op.condition
                self._loop(
                    instruction.op.body, test.parameters, instruction.operands, test, instruction.results
                )

    def _loop(
        self,
        body: ir.Region,
        state: Sequence[ir.Register],
        initial: Sequence[Operand],
        test: ir.Region | tuple[Operand, Operand],
        results: Sequence[ir.Register],
    ) -> None:
        """A loop whose test is a region, or the stop and step of a counter that comes first in the state."""
        header, inside, after = self._labels("loop", "body", "done")
        entering = (self.block, [_name(operand) for operand in initial])
        self._line(f"br label %{header}")
        self._start(header)
        top = len(self.lines)
        if isinstance(test, ir.Region):
            self._instructions(test)
            condition = _name(test.results[0])
        else:
            condition = self._temporary(f"icmp slt {_typed(state[0])}, {_name(test[0])}")
        self._line(f"br i1 {condition}, label %{inside}, label %{after}")
        leaving = (self.block, [_name(register) for register in state[len(state) - len(results) :]])
        self._start(inside)
        if isinstance(test, ir.Region):
            self.lines += _phis(body.parameters, [leaving])
        self._instructions(body)
        following = [_name(result) for result in body.results]
        if not isinstance(test, ir.Region):
            following.insert(0, self._temporary(f"add nsw {_typed(state[0])}, {_name(test[1])}"))
        self._line(f"br label %{header}")
        self.lines[top:top] = _phis(state, [entering, (self.block, following)])
        self._start(after)
        self.lines += _phis(results, [leaving])


def _phis(registers: Sequence[ir.Register], edges: Sequence[tuple[str, list[str]]]) -> list[str]:
    return [
        f"  {_name(register)} = phi {_type(register.type)} "
        + ", ".join(f"[{values[n]}, %{block}]" for block, values in edges)
        for n, register in enumerate(registers)
    ]
