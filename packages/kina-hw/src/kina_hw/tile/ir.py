"""The tile IR's types, operations and programs. `specs/tile.md` says what each operation does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Literal, TypeAlias

from kina_hw.targets import Target
from kina_hw.tile import ENTRY as ENTRY
from kina_hw.tile.notes import Note
from kina_syntax import Span


class Scalar(Enum):
    """Integers are signed. `I8`, `I16` and `F16` only pass between memory and a conversion."""

    I1 = "i1"
    I8 = "i8"
    I16 = "i16"
    I32 = "i32"
    I64 = "i64"
    F16 = "f16"
    F32 = "f32"
    F64 = "f64"
    POINTER = "ptr"

    @property
    def is_float(self) -> bool:
        return self.value[0] == "f"

    @property
    def bits(self) -> int:
        return 64 if self is Scalar.POINTER else int(self.value[1:])


@dataclass(frozen=True, slots=True)
class Type:
    scalar: Scalar
    lanes: int = 1

    def __str__(self) -> str:
        return self.scalar.value if self.lanes == 1 else f"{self.scalar.value}x{self.lanes}"


INDEX = Type(Scalar.I64)
FLAG = Type(Scalar.I1)
POINTER = Type(Scalar.POINTER)


@dataclass(frozen=True, slots=True, eq=False)
class Register:
    number: int
    type: Type


@dataclass(frozen=True, slots=True, eq=False)
class Immediate:
    """One value for every lane, or a tuple with a value for each."""

    value: int | float | tuple[int, ...]
    type: Type


Operand: TypeAlias = Register | Immediate

# fmt: off
Primitive: TypeAlias = Literal[
    "add", "sub", "mul", "div", "rem", "and", "or", "xor", "shl", "shr", "neg", "abs", "sqrt", "floor", "fma",
    "scale", "eq", "ne", "lt", "le", "gt", "ge", "select",
    "convert", "extend_unsigned", "bitcast", "splat", "vector",
    "add_overflows", "mul_overflows", "offset", "address",
]
# fmt: on

# `scale` is this instruction, so only a target with the feature has it, and only for this type.
SCALE_FEATURE, SCALE_INTRINSIC = "avx512f", "llvm.x86.avx512.mask.scalef.ps.512"
SCALE_TYPE = Type(Scalar.F32, 16)


class CallField(Enum):
    """The 8-byte fields of `kina_call`, by position."""

    ALLOCATE = 0
    RELEASE = 1
    PARALLEL = 2
    THREADS = 3
    STACK_LIMIT = 4
    DETAILS = 5
    PRINT = 13
    COLLECTIVE = 14
    SPREAD = 15


@dataclass(frozen=True, slots=True)
class Compute:
    """A pure operation."""

    primitive: Primitive


@dataclass(frozen=True, slots=True)
class Shuffle:
    """Picks lanes of two vectors laid end to end. One lane gives a scalar."""

    lanes: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Library:
    """A pure scalar function of the C maths library."""

    name: str


@dataclass(frozen=True, slots=True)
class Load:
    """`(pointer, index, mask?)`. The index counts elements; a vector of them gathers. Masked lanes are 0."""


@dataclass(frozen=True, slots=True)
class Store:
    """`(value, pointer, index, mask?)`."""


@dataclass(frozen=True, slots=True)
class Prefetch:
    """`(pointer)`. A hint that never faults."""


@dataclass(frozen=True, slots=True)
class Copy:
    """`(destination, source, bytes)`, which do not overlap."""


@dataclass(frozen=True, slots=True)
class Stack:
    """Memory that lasts until the function returns."""

    bytes: int


@dataclass(frozen=True, slots=True)
class Data:
    """Read-only memory."""

    content: bytes


@dataclass(frozen=True, slots=True)
class Allocate:
    """`(call, bytes)`: a heap block, or address 0."""


@dataclass(frozen=True, slots=True)
class Release:
    """`(call, pointer)`."""


@dataclass(frozen=True, slots=True)
class Print:
    """`(call, element, rank, shape, data)`: gives 0 unless the output has failed."""


@dataclass(frozen=True, slots=True)
class Collective:
    """`(call, request, count, views)`: gives 0 unless the exchange with other devices has failed."""


@dataclass(frozen=True, slots=True)
class Clock:
    """`(clock, pointer)`: the C library's `clock_gettime`."""


@dataclass(frozen=True, slots=True)
class FailIf:
    """`(condition, call, details...)`: ends the whole call with this entry of `Program.failures`."""

    failure: int


@dataclass(frozen=True, slots=True)
class Call:
    function: str


@dataclass(frozen=True, slots=True)
class Parallel:
    """`(call, count, arguments...)`: calls `function(index, worker, arguments...)` for each index.

    Host code may instead name a host function, which gets a call to use after the worker, and may fail.
    """

    function: str


@dataclass(frozen=True, slots=True)
class For:
    """`(start, stop, step, carried...)`. The body's parameters are the index and what is carried."""

    body: Region


@dataclass(frozen=True, slots=True)
class While:
    """`(carried...)`. Both regions take what is carried."""

    condition: Region
    body: Region


@dataclass(frozen=True, slots=True)
class If:
    then: Region
    otherwise: Region


# fmt: off
Op: TypeAlias = (
    Compute | Shuffle | Library | Load | Store | Prefetch | Copy | Stack | Data | Allocate | Release | FailIf
    | Print | Collective | Clock | Call | Parallel | For | While | If
)
# fmt: on


@dataclass(frozen=True, slots=True, eq=False)
class Instruction:
    op: Op
    operands: tuple[Operand, ...]
    results: tuple[Register, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Region:
    parameters: tuple[Register, ...]
    instructions: tuple[Instruction, ...]
    results: tuple[Operand, ...]
    # Each with the number of instructions before it.
    notes: tuple[tuple[int, Note], ...] = ()


class Role(Enum):
    HOST = "host"  # Runs on the calling thread, may allocate and fail, and returns a status.
    KERNEL = "kernel"  # One pass over tensors, which it may spread over threads.
    HELPER = "helper"


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    name: str
    role: Role
    body: Region


@dataclass(frozen=True, slots=True)
class Failure:
    """`{0}`, `{1}` and so on in the message stand for the details."""

    code: str
    message: str
    span: Span | None


@dataclass(frozen=True, slots=True)
class Site:
    """What one row of a profile measures."""

    kind: str
    span: Span | None


_LONG_ENTRY = 2000


@dataclass(frozen=True, slots=True, eq=False)
class Program:
    """The function named `ENTRY` is a `kina_entry`. `kernel_count` counts the places that launch a kernel."""

    target: Target
    functions: tuple[Function, ...]
    failures: tuple[Failure, ...]
    sites: tuple[Site, ...] = ()

    @property
    def kernel_count(self) -> int:
        kernels = {Call(function.name) for function in self.functions if function.role is Role.KERNEL}
        return sum(
            instruction.op in kernels
            for function in self.functions
            for instruction in walk(function.body)
            if isinstance(instruction.op, Call)
        )

    @property
    def entry_only_directs(self) -> bool:
        """Whether the entry is long and has no loop that works by itself, so optimising it would not pay."""
        (entry,) = (function for function in self.functions if function.name == ENTRY)
        every = [instruction.op for instruction in walk(entry.body)]
        bodies = (op.body for op in every if isinstance(op, For | While))
        return len(every) >= _LONG_ENTRY and all(
            any(isinstance(inner.op, Call) for inner in walk(body)) for body in bodies
        )

    def __str__(self) -> str:
        from kina_hw.tile.printer import show_program

        return show_program(self)


def conversion(source: Scalar, result: Scalar) -> str:
    """What `convert` does between two types, in the name that LLVM gives it."""
    wider = result.bits > source.bits
    if source.is_float:
        return ("fpext" if wider else "fptrunc") if result.is_float else "fptosi"
    if source is Scalar.I1:
        return "uitofp" if result.is_float else "zext"
    return "sitofp" if result.is_float else "sext" if wider else "trunc"


def regions(op: Op) -> tuple[Region, ...]:
    match op:
        case For(body):
            return (body,)
        case While(first, second) | If(first, second):
            return (first, second)
        case _:
            return ()


def walk(region: Region) -> Iterator[Instruction]:
    """Every instruction of a region and of those inside it, in order."""
    for instruction in region.instructions:
        yield instruction
        for inner in regions(instruction.op):
            yield from walk(inner)


def free_registers(region: Region) -> list[Register]:
    """What a region uses from outside, in order of definition."""
    used: set[Operand] = set(region.results)
    defined: set[Operand] = set(region.parameters)
    for instruction in walk(region):
        used.update(instruction.operands)
        defined.update(instruction.results)
        for inner in regions(instruction.op):
            used.update(inner.results)
            defined.update(inner.parameters)
    free = [operand for operand in used - defined if isinstance(operand, Register)]
    return sorted(free, key=lambda register: register.number)
