"""Functions and blocks, and one rule for each statement that branches, loops, fails or finds a dimension."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kina_hw.tile import output
from kina_mlir.linalg import tensors
from kina_mlir.linalg.builder import Builder, Form, is_tensor
from kina_mlir.linalg.elements import cast
from kina_mlir.linalg.writer import INDEX, Unit, Value, declared, listed, typed, types_of
from kina_smt import Dim
from kina_types.core import ir, ops
from kina_types.core.types import DType, Index, TensorType, Type
from kina_types.core.walk import nested


def define(unit: Unit, function: ir.Function) -> str:
    b = Builder(unit, function.span)
    dims = generics(b, function)
    parameters = [b.fresh(Form.of(each.type).type, each.name) for each in function.body.parameters]
    called = any(
        isinstance(statement.op, ops.Call) and statement.op.function == function.name
        for caller in unit.module.functions
        for statement in nested(caller.body)
    )
    if called:
        (room,) = b.call(unit.helper("runtime.has_stack"), [], ["i1"])
        b.check(room, "K7220", "this recursion went too deep; does it end?")
    results = _block(b, function.body, parameters)
    if called and sum(map(is_tensor, results)) > 1:
        b.comment("The caller frees each result, so no two may share memory.")
        for n, value in enumerate(function.body.results):
            if is_tensor(results[n]):
                results[n] = b.copy(Form.of(value.type), results[n])
    visibility = "" if function is unit.module.functions[0] else "private "
    return b.function(visibility + unit.symbols[function.name], [*dims, *parameters], results)


def generics(b: Builder, function: ir.Function) -> list[Value]:
    """Declares and binds a parameter for each of the function's dimensions."""
    names = [generic.name for generic in function.generics]
    dims = [b.fresh(INDEX, name) for name in names]
    b.bind(names, dims)
    return dims


def outcome(results: Sequence[Type], binds: Sequence[str]) -> list[str]:
    """The types of some results, and of the dimensions that come with them."""
    return [*(Form.of(type_).type for type_ in results), *[INDEX] * len(binds)]


def _block(b: Builder, block: ir.Block, arguments: Sequence[Value]) -> list[Value]:
    """Its results, then its witnesses."""
    outer = b.span
    b.values.update(zip(block.parameters, arguments, strict=True))
    for statement in block.statements:
        b.span = statement.span
        operands = [b.values[operand] for operand in statement.operands]
        # Each kind of `For`, such as a loop over the groups of a `route`, may run as a plain one.
        rule = RULES[ops.For if isinstance(statement.op, ops.For) else type(statement.op)]
        found = rule(b, statement.op, statement, operands)
        b.values.update(zip(statement.results, found, strict=False))
        b.bind(statement.binds, found[len(statement.results) :])
    b.span = outer
    return [*(b.values[result] for result in block.results), *b.dims(block.witnesses)]


def _tensor(b: Builder, op: ops.Op, statement: ir.Statement, operands: list[Value]) -> list[Value]:
    result, forms = Form.of(statement.results[0].type), [Form.of(each.type) for each in statement.operands]
    if result.shape:
        name = op.function if isinstance(op, ops.Map) else op.kind if isinstance(op, ops.Reduce) else ""
        place = f", line {statement.span.line}" if statement.span else ""
        b.comment(f"{name or type(op).__name__.lower()} -> {result.dtype}[{listed(result.shape)}]{place}")
    given = (
        tensors.Operand(form.dtype, form.shape, value) for form, value in zip(forms, operands, strict=True)
    )
    return [tensors.RULES[type(op)](b, op, result, *given)]


def _positions(b: Builder, _: ops.Positions, statement: ir.Statement, operands: list[Value]) -> list[Value]:
    (mask,), shape = operands, Form.of(statement.operands[0].type).shape

    def counted(place: list[Value], count: Value) -> Value:
        return b.select(b.read(mask, place), b.apply("arith.addi", count, b.index(1)), count)

    def step(place: list[Value], now: list[Value]) -> list[Value]:
        found, count = now

        def noted() -> list[Value]:
            return [b.write(found, [count], b.index_cast(place[0]))]

        return [*b.branch(b.read(mask, place), [found.type], noted, lambda: [found]), counted(place, count)]

    total = b.nest(shape, [b.index(0)], lambda place, now: [counted(place, now[0])])
    b.bind(statement.binds, total)
    return [b.nest(shape, [b.empty(Form.of(statement.results[0].type)), b.index(0)], step)[0], *total]


def _measure(b: Builder, _: ops.Measure, __: ir.Statement, operands: list[Value]) -> list[Value]:
    return [b.apply("arith.maxsi", b.index_cast(operands[0]), b.index(0))]


def _as_index(b: Builder, _: ops.AsIndex, statement: ir.Statement, operands: list[Value]) -> list[Value]:
    type_ = statement.results[0].type
    assert isinstance(type_, TensorType)
    assert isinstance(type_.element, Index)
    bound = b.dim(type_.element.bound)

    def step(place: list[Value], _: list[Value]) -> list[Value]:
        index = b.index_cast(b.read(operands[0], place))
        b.check(
            b.compare("ult", index, bound), "K7120", "as_index failed: {0} is not in 0..{1}", [index, bound]
        )
        return []

    b.nest(type_.dims, [], step)
    return operands


def _require(b: Builder, op: ops.Require, _: ir.Statement, operands: list[Value]) -> list[Value]:
    text = op.text.replace("{", "{ ")  # So that nothing in it reads as the place of a detail.
    b.check(operands[0] if op.fact is None else b.holds(op.fact), "K7110", f"require failed: {text}")
    return []


def _print(b: Builder, op: ops.Print, statement: ir.Statement, operands: list[Value]) -> list[Value]:
    for n, text in enumerate(output.encoded(op)):
        if text:
            form = Form(DType.U8, (Dim.of(len(text)),))
            _send(b, output.TEXT, form, tensors.RULES[ops.Constant](b, ops.Constant(tuple(text)), form))
        if n < len(operands):
            form = Form.of(statement.operands[n].type)
            _send(b, output.element_number(form.dtype), form, operands[n])
    return []


def _send(b: Builder, element: int, form: Form, tensor: Value) -> None:
    """Gives the runtime a dense copy of a tensor to show."""
    extents, stored = b.dims(form.shape), DType.U8 if form.dtype is DType.BOOL else form.dtype
    shape_type = f"memref<{len(extents) + 1}xindex>"
    data_type = Form(stored, form.shape).tensor_type.replace("tensor", "memref")
    shape = b.op(f"memref.alloc() : {shape_type}", shape_type, "shape")
    data = b.op(f"memref.alloc({listed(extents)}) : {data_type}", data_type, "data")
    for axis, extent in enumerate(extents):
        b.line(f"memref.store {extent}, {shape}[{b.index(axis)}] : {shape_type}")

    def step(place: list[Value], _: list[Value]) -> list[Value]:
        number = cast(b, b.read(tensor, place), form.dtype, stored)
        b.line(f"memref.store {number}, {data}[{listed(place)}] : {data_type}")
        return []

    b.nest(form.shape, [], step)
    addresses = [
        b.op(f"memref.extract_aligned_pointer_as_index {each} : {each.type} -> index", INDEX)
        for each in (shape, data)
    ]
    described = [b.index(element), b.index(len(extents)), *addresses]
    b.check(b.call(b.unit.helper("runtime.print"), described, ["i1"])[0], *output.FAILURE)


def _outcome_of(statement: ir.Statement) -> list[str]:
    return outcome([result.type for result in statement.results], statement.binds)


def _if(b: Builder, op: ops.If, statement: ir.Statement, operands: list[Value]) -> list[Value]:
    condition = operands[0] if op.fact is None else b.holds(op.fact)
    return b.branch(
        condition, _outcome_of(statement), lambda: _block(b, op.then, []), lambda: _block(b, op.otherwise, [])
    )


def _pick(b: Builder, op: ops.Pick, statement: ir.Statement, operands: list[Value]) -> list[Value]:
    position = b.dim(op.position)

    def among(low: int, high: int) -> list[Value]:
        if low + 1 == high:
            return [operands[low]]
        middle = (low + high) // 2
        below = b.compare("ult", position, b.index(middle))
        return b.branch(
            below, _outcome_of(statement), lambda: among(low, middle), lambda: among(middle, high)
        )

    return among(0, len(operands))


def _for(b: Builder, op: ops.For, _: ir.Statement, operands: list[Value]) -> list[Value]:
    def step(i: Value, current: list[Value]) -> list[Value]:
        b.bind([op.index], [i])
        return _block(b, op.body, current)

    return b.loop(b.dim(op.start), b.dim(op.stop), operands, step)


def _while(b: Builder, op: ops.While, _: ir.Statement, operands: list[Value]) -> list[Value]:
    tested, current, results = (
        [b.fresh(value.type, hint) for value in operands] for hint in ("tested", "carried", "last")
    )
    pairs = listed(f"{new} = {old}" for new, old in zip(tested, operands, strict=True))
    with b.region(
        f"scf.while ({pairs}) : ({types_of(operands)}) -> ({types_of(operands)})", results, tail=""
    ):
        b.line(f"scf.condition({_block(b, op.condition, tested)[0]}) {typed(tested)}")
    with b.region("} do"):
        b.line(f"^bb0({declared(current)}):")
        b.line(f"scf.yield {typed(_block(b, op.body, current))}")
    return results


def _call(b: Builder, op: ops.Call, statement: ir.Statement, operands: list[Value]) -> list[Value]:
    dims = b.dims([argument for argument in op.arguments if isinstance(argument, Dim)])
    return b.call(b.unit.symbols[op.function], [*dims, *operands], _outcome_of(statement))


# Each rule gives the statement's results, then the dimensions that it binds.
RULES: Mapping[type, Callable[[Builder, Any, ir.Statement, list[Value]], list[Value]]] = {
    **dict.fromkeys(tensors.RULES, _tensor),
    ops.Positions: _positions,
    ops.Measure: _measure,
    ops.AsIndex: _as_index,
    ops.Require: _require,
    ops.Print: _print,
    ops.Pick: _pick,
    ops.If: _if,
    ops.For: _for,
    ops.While: _while,
    ops.Call: _call,
}
