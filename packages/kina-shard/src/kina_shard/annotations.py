"""Reads the layouts that a program asks for, and what a recursive function may assume of its callers'."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations

from kina_shard import errors
from kina_shard.context import Context, divides
from kina_shard.layouts import Grid, Spread, spell, tensor
from kina_smt import Dim, Fact
from kina_syntax import Diagnostic, Span
from kina_types.core import ops
from kina_types.core.ir import NOWHERE, Block, Function, Statement, Value
from kina_types.core.refinements import Layout
from kina_types.core.types import TensorType
from kina_types.core.walk import nested


def given_layouts(body: Block, context: Context) -> dict[Value, Spread]:
    """The layouts that parameters are annotated with. One that has only a format is replicated."""
    named = {parameter: parameter for parameter in body.parameters}
    given: dict[Value, Spread] = {}
    for statement in body.statements:
        op = statement.op
        if isinstance(op, ops.Annotation) and op.given and statement.operands[0] in named:
            parameter = named[statement.results[0]] = named[statement.operands[0]]
            if isinstance(op, ops.Placed) and op.layout is not None:
                given[parameter] = spread_of(op.layout, statement, context)
            elif isinstance(op, ops.Stored):
                given.setdefault(parameter, Spread.whole(len(tensor(parameter).shape)))
    return given


def spread_of(layout: Layout, statement: Statement, context: Context) -> Spread:
    def axis(dim: Dim) -> int:
        if dim in context.grid.dims:
            return context.grid.dims.index(dim)
        raise no_axis(dim, statement.span)

    type_ = tensor(statement.results[0])
    splits = tuple(tuple(map(axis, axes)) for axes in layout.splits or ((),) * len(type_.shape))
    spread = Spread(splits, tuple(sorted(map(axis, layout.partial))))
    for extent, axes in zip(type_.dims, splits, strict=True):
        if not context.even(extent, axes):
            help = f"add `where {divides(context.grid.devices(axes), extent)}`"
            raise uneven(type_, context.grid.layout(spread), statement.span, help)
    return spread


def hopes(grid: Grid, function: Function) -> list[Fact]:
    """What a recursive function may assume if every call proves it: that its extents split evenly."""
    types = (*map(tensor, function.body.parameters), *function.result_types)
    extents = dict.fromkeys(e for type_ in types if isinstance(type_, TensorType) for e in type_.dims)
    meshes = [axes for count in grid.axes for axes in combinations(grid.axes, count + 1)]
    known = [extent for extent in extents if extent.variables.isdisjoint(function.binds)]
    return [divides(grid.devices(axes), extent) for extent in known for axes in meshes]


def called(functions: Mapping[str, Function], blocks: list[Block]) -> set[str]:
    """The functions that these blocks may come to call."""
    names: set[str] = set()
    while blocks:
        for statement in nested(blocks.pop()):
            if isinstance(statement.op, ops.Call) and statement.op.function not in names:
                names.add(statement.op.function)
                blocks.append(functions[statement.op.function].body)
    return names


def no_axis(dim: Dim, span: Span | None) -> errors.ShardingError:
    title = f"{dim} is not an axis of the entry point's mesh"
    help = "in flat core, a mesh axis has one name in every function"
    return errors.ShardingError([Diagnostic("error", errors.NO_AXIS, title, span or NOWHERE, help=help)])


def uneven(
    type_: TensorType, layout: Layout, span: Span | None, help: str | None = None
) -> errors.ShardingError:
    title = f"this value cannot be shown to divide into {spell(type_, layout)}"
    return errors.ShardingError([Diagnostic("error", errors.UNEVEN, title, span or NOWHERE, help=help)])
