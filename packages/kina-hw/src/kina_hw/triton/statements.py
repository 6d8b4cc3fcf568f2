"""Host code for the statements that are neither kernels of the plan nor control flow."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING

from kina_hw.kernels.forms import ONE
from kina_hw.plan.steps import is_buffer, shape, tensor, works_in_place
from kina_hw.triton.text import UnsupportedError, listed
from kina_smt import Dim
from kina_syntax import Span
from kina_types.core import ir, ops
from kina_types.core.collectives import request
from kina_types.core.types import DType, Index, TensorType

if TYPE_CHECKING:
    from kina_hw.triton.host import Host


def perform(host: Host, statement: ir.Statement, operands: Sequence[ir.Value]) -> None:
    """`operands` hold the statement's own, though perhaps in another shape."""
    results, op = statement.results, statement.op
    match op:
        case ops.Constant(values):
            host.upload(results[0], values)
        case ops.Pick(position):
            host.define(results[0], f"{listed(map(host.buffer, operands))}[{host.dim(position)}]")
        case ops.Measure():
            host.bound(statement.binds[0], f"max({host.scalar(operands[0])}, 0)")
        case ops.Require(fact, text):
            with host.block(f"if not ({host.scalar(operands[0]) if fact is None else host.holds(fact)})"):
                host.add(f'device.fail("K7110", {"require failed: " + text!a}{_place(statement.span)})')
        case ops.Print(pieces):
            host.add(f"device.print({list(pieces)!a}, {listed(_shaped(host, statement, operands))})")
        case ops.AsIndex():
            _as_index(host, statement, operands[0])
        case ops.Positions():
            _positions(host, statement, operands[0])
        case ops.Sort(axis, descending):
            extents = shape(results[0])
            sizes = prod(extents, start=ONE), extents[axis], prod(extents[axis + 1 :], start=ONE)
            host.argsort(results[0], operands[0], *sizes, descending=descending)
        case ops.Collective():
            _collective(host, statement, op, operands)
        case ops.Call(function, arguments):
            dims = [host.dim(argument) for argument in arguments if isinstance(argument, Dim)]
            call = f"{host.functions[function]}({', '.join(['device', *dims, *map(host.buffer, operands)])})"
            host.add(f"{listed([*map(host.fresh, results), *map(host.names.dim, statement.binds)])} = {call}")
        case _:
            assert isinstance(op, ops.Loops)
            raise UnsupportedError(
                "K6410",
                "this computes with a sparse tensor, which a GPU target cannot store",
                statement.span,
                "use a CPU back end, or give the tensor a dense type",
            )


def _place(span: Span | None) -> str:
    return "" if span is None else f", {span.source.name!a}, {span.line}, {span.column}"


def _shaped(host: Host, statement: ir.Statement, operands: Sequence[ir.Value]) -> list[str]:
    for value, holder in zip(statement.operands, operands, strict=True):
        host.buffers[value] = host.buffer(holder)
    return list(map(host.shaped, statement.operands))


def _as_index(host: Host, statement: ir.Statement, indices: ir.Value) -> None:
    (result,) = statement.results
    element, count = tensor(result).element, prod(shape(result), start=ONE)
    assert isinstance(element, Index)
    host.uses("find_outside", (DType.I64, DType.I64), "flat_tiles", count)
    name = host.buffers[result] = host.buffer(indices)
    host.add(
        f"check_indices(device, {name}, {host.dim(count)}, {host.dim(element.bound)}{_place(statement.span)})"
    )


def _positions(host: Host, statement: ir.Statement, truths: ir.Value) -> None:
    (length,), (name,) = shape(statement.operands[0]), statement.binds
    count, found = host.dim(length), ir.Value("found", TensorType(DType.I64, ()))
    positions = host.define(statement.results[0], f'device.empty("i64", {count})')
    buffers = listed([host.buffer(truths), positions, host.allocate(found)])
    host.uses("find_positions", (DType.BOOL, DType.I64, DType.I64), "single_tile", length)
    host.add(f"launch(device, find_positions, {buffers}, [{count}], single_tile, [{count}])")
    if name in host.unread:
        host.found[name] = found, length
    else:
        host.bound(name, host.scalar(found))


def _collective(
    host: Host, statement: ir.Statement, op: ops.Collective, operands: Sequence[ir.Value]
) -> None:
    sources = _shaped(host, statement, operands)
    for n, result in enumerate(statement.results):
        if works_in_place(op) and is_buffer(result):
            host.buffers[result] = host.buffer(operands[n])
        else:
            host.allocate(result)
    host.add(
        f"device.collective({request(op)!a}, {listed([*sources, *map(host.shaped, statement.results)])})"
    )
