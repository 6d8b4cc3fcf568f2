"""Makes a `kina_entry` (abi.h) of what upstream's passes leave.

Tensor code can neither return early nor say where its memory comes from. So once it is in the llvm dialect,
every function gets one more parameter, the state of the call, and returns as soon as that holds a failure.
The runtime releases whatever was allocated by then.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from string import Template

from kina_mlir.linalg import control
from kina_mlir.linalg.builder import Builder, Form
from kina_mlir.linalg.elements import cast, spelled
from kina_mlir.linalg.writer import Unit, Value, listed
from kina_types.core.ir import Function
from kina_types.core.types import DType

_ADAPTER = "adapter"
_APART = "attributes {no_inline}"  # Inlining what can fail multiplies blocks, and the time to compile them.
_SERVICES = {
    "malloc": "runtime.allocate",
    "free": "runtime.release",
    "runtime.check": "runtime.check",
    "runtime.print": "runtime.print",
    "runtime.has_stack": "runtime.has_stack",
}
_FUNCTION = re.compile(r"  llvm\.func @([\w.]+)\((.*?)\)(?: -> (.*?))?(?: attributes \{.*\})?( \{)?")
_CALL = re.compile(r"(.*llvm\.call )@([\w.]+)\((.*?)\) : \((.*?)\)( -> .*)")


@dataclass(frozen=True, slots=True)
class Adapter:
    """Calls the program's function with tensors in the ABI's form: flat going in, and new coming out."""

    text: str
    dims: int
    arguments: int
    ranks: tuple[int, ...]
    out_of_memory: int


def adapt(unit: Unit, function: Function) -> Adapter:
    b = Builder(unit, function.span)
    dims = control.generics(b, function)
    forms = [Form.of(each.type) for each in function.body.parameters]
    flat = [b.fresh(f"memref<?x{spelled(_stored(form.dtype))}>", "flat") for form in forms]
    arguments = [_argument(b, form, value) for form, value in zip(forms, flat, strict=True)]
    types = control.outcome(function.result_types, function.binds)
    found = b.call(unit.symbols[function.name], [*dims, *arguments], types)
    b.bind(function.binds, found[len(function.result_types) :])
    forms = [Form.of(type_) for type_ in function.result_types]
    results = [_result(b, form, value) for form, value in zip(forms, found, strict=False)]
    text = "\n".join([b.function(f"@{_ADAPTER}", [*dims, *flat], results), *unit.new_helpers()])
    out_of_memory = unit.failure("K7210", "out of memory: this needs {0} more bytes", function.span)
    return Adapter(text, len(dims), len(flat), tuple(len(form.shape) for form in forms), out_of_memory)


def _stored(dtype: DType) -> DType:
    return DType.U8 if dtype is DType.BOOL else dtype


def _argument(b: Builder, form: Form, flat: Value) -> Value:
    stored = Form(_stored(form.dtype), form.shape)
    if form.shape:
        shape_type, view_type = f"memref<{len(form.shape)}xindex>", stored.type.replace("tensor", "memref")
        shape = b.op(f"memref.alloca() : {shape_type}", shape_type)
        for axis, extent in enumerate(b.dims(form.shape)):
            b.line(f"memref.store {extent}, {shape}[{b.index(axis)}] : {shape_type}")
        view = b.op(f"memref.reshape {flat}({shape}) : ({flat.type}, {shape_type}) -> {view_type}", view_type)
        value = b.op(f"bufferization.to_tensor {view} restrict : {view_type}", stored.type)
    else:
        value = b.op(f"memref.load {flat}[{b.index(0)}] : {flat.type}", stored.type)
    if stored == form:
        return value
    return b.tabulate(form, [(value, form.axes)], lambda xs: cast(b, xs[0], stored.dtype, form.dtype))


def _result(b: Builder, form: Form, value: Value) -> Value:
    stored = Form(_stored(form.dtype), form.shape)
    return b.generic(
        len(form.shape),
        [(value, form.axes)],
        [b.empty(stored)],
        form.axes,
        lambda xs, _: [cast(b, xs[0], form.dtype, stored.dtype)],
    )[0]


def without_padding(bufferized: str) -> str:
    """The runtime's blocks are aligned already, so upstream need not ask for more and round up."""
    return re.sub(r"(memref\.alloc\(.*\)) \{alignment = 64 : i64\}", r"\1", bufferized)


def attach(lowered: str, adapter: Adapter, entry: str) -> str:
    """Takes a module in the llvm dialect, as mlir-opt prints it, and adds the entry and the services."""
    lines = [line for line in lowered.splitlines() if line.startswith(" ")]
    defined = {found[1]: found for found in map(_FUNCTION.fullmatch, lines) if found and found[4]}
    stateful = {name: name for name in defined if not name.startswith("element.")} | _SERVICES
    services = Template(files(__package__).joinpath("glue.mlir").read_text())
    return "\n".join(
        [
            *_rewritten(lines, stateful),
            services.substitute(out_of_memory=adapter.out_of_memory),
            *_entry(entry, adapter, defined[_ADAPTER][3]),
        ]
    )


def _rewritten(lines: list[str], stateful: dict[str, str]) -> Iterator[str]:
    name, result = "", None
    for n, line in enumerate(lines):
        if function := _FUNCTION.fullmatch(line):
            name, parameters, result, body = function.groups()
            if body:
                parameters = _joined("%state: !llvm.ptr" * (name in stateful), parameters)
                returns, attributes = f"-> {result}" if result else "", _APART * (name in stateful)
                yield f"llvm.func internal @{name}({parameters}) {returns} {attributes} {{"
            elif name not in _SERVICES:
                yield line
        elif (call := _CALL.fullmatch(line)) and call[2] in stateful:
            start, callee, operands, types, end = call.groups()
            # The entry's results may share memory, which the adapter would free twice. The runtime frees it.
            if (name, callee) != (_ADAPTER, "free"):
                operands, types = _joined("%state", operands), _joined("!llvm.ptr", types)
                yield f"{start}@{stateful[callee]}({operands}) : ({types}){end}"
            if callee != "free":
                yield f"%failed.{n} = llvm.call @runtime.has_failed(%state) : (!llvm.ptr) -> i1"
                yield f"llvm.cond_br %failed.{n}, ^failed, ^next.{n}\n^next.{n}:"
        elif line == "  }" and name in stateful:
            # Were this block empty, LLVM would give each of its predecessors a copy of the undefined results.
            yield "^failed:\n%still = llvm.call @runtime.has_failed(%state) : (!llvm.ptr) -> i1"
            yield (
                f"%nothing = llvm.mlir.undef : {result}\nllvm.return %nothing : {result}"
                if result
                else "llvm.return"
            )
            yield line
            name = ""
        else:
            # An argument may be at any alignment.
            yield re.sub(r"(llvm\.load %\w+) :", r"\1 {alignment = 1 : i64} :", line)


def _joined(*parts: str) -> str:
    return listed(filter(None, parts))


def _entry(name: str, adapter: Adapter, returned: str | None) -> Iterator[str]:
    def slot(array: str, n: int) -> str:
        return f"%{array}.{n} = llvm.getelementptr %{array}[{n}] : (!llvm.ptr) -> !llvm.ptr, i64"

    parameters = listed(f"%{each}: !llvm.ptr" for each in ("call", "arguments", "dims", "results", "extents"))
    yield f"llvm.func @{name}({parameters}) -> i32 {{"
    yield "%zero = llvm.mlir.constant(0 : i64) : i64\n%one = llvm.mlir.constant(1 : i64) : i64"
    yield "%state = llvm.alloca %one x !llvm.struct<(i32, ptr)> : (i64) -> !llvm.ptr"
    yield "llvm.call @runtime.begin(%state, %call) : (!llvm.ptr, !llvm.ptr) -> ()"
    operands, types = ["%state"], ["!llvm.ptr"]
    for n in range(adapter.dims):
        yield f"{slot('dims', n)}\n%dim.{n} = llvm.load %dims.{n} : !llvm.ptr -> i64"
        operands.append(f"%dim.{n}")
        types.append("i64")
    for n in range(adapter.arguments):
        yield f"{slot('arguments', n)}\n%data.{n} = llvm.load %arguments.{n} : !llvm.ptr -> !llvm.ptr"
        # A memref of rank 1: block, elements, offset, length and stride. Nothing reads the length.
        operands += [f"%data.{n}", f"%data.{n}", "%zero", "%zero", "%one"]
        types += ["!llvm.ptr", "!llvm.ptr", "i64", "i64", "i64"]
    call = f"llvm.call @{_ADAPTER}({listed(operands)}) : ({listed(types)}) -> {returned or '()'}"
    yield f"%all = {call}" if returned else call
    yield "%failed = llvm.call @runtime.has_failed(%state) : (!llvm.ptr) -> i1"
    yield "llvm.cond_br %failed, ^done, ^deliver\n^deliver:"
    extents = 0
    for n, rank in enumerate(adapter.ranks):
        which = f"{n}, " * (len(adapter.ranks) > 1)
        yield f"{slot('results', n)}\n%block.{n} = llvm.extractvalue %all[{which}0] : {returned}"
        yield f"llvm.store %block.{n}, %results.{n} : !llvm.ptr, !llvm.ptr"
        for axis, k in enumerate(range(extents, extents + rank)):
            yield f"{slot('extents', k)}\n%extent.{k} = llvm.extractvalue %all[{which}3, {axis}] : {returned}"
            yield f"llvm.store %extent.{k}, %extents.{k} : i64, !llvm.ptr"
        extents += rank
    yield "llvm.br ^done\n^done:\n%status = llvm.load %state : !llvm.ptr -> i32\nllvm.return %status : i32\n}"
