"""Builds a kernel for each stored value, out of the formulas of the values that are not stored."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from kina_hw.numerics.elements import widened
from kina_hw.plan import steps
from kina_hw.plan.expressions import (
    LOOKUP_PREFIX,
    Apply,
    Argument,
    Expr,
    Fold,
    Literal,
    Nest,
    Position,
    Read,
    cast,
    loop_names,
    nodes,
    outer_folds,
)
from kina_hw.plan.indexing import Indexer, Point, gathered, row_major, sliced
from kina_hw.plan.pieces import Pieces, count_uses
from kina_hw.plan.placement import is_formula, is_tiled, stored_values
from kina_hw.plan.steps import Kernel, Step, is_buffer, shape, tensor
from kina_smt import Dim, Solver
from kina_syntax import Span
from kina_types.core import ir, ops
from kina_types.core.types import DType, TensorType
from kina_types.core.walk import blocks_of, nested


def fuse(module: ir.Module, fused: Mapping[ir.Value, bool] | None = None) -> steps.Plan:
    """`fused` decides for some values whether they are computed where they are used, or stored."""
    solver = Solver()
    return tuple(
        steps.Procedure(function, _Fuser(function, solver, fused or {}).body(function.body, function.span))
        for function in module.functions
    )


class _Fuser:
    def __init__(self, function: ir.Function, solver: Solver, fused: Mapping[ir.Value, bool]) -> None:
        self.indexer = Indexer(function, solver)
        self.pieces = Pieces(function.body)
        self.stored = stored_values(function, self.indexer, self.pieces, fused)
        self.leading = dict(_leading_sorts(function.body))
        self.formulas: dict[ir.Value, ir.Statement] = {}
        self.aliases: dict[ir.Value, ir.Value] = {}

    def storage(self, value: ir.Value) -> ir.Value:
        return self.aliases.get(value, value)

    def body(self, block: ir.Block, span: Span | None) -> steps.Body:
        planned = [step for statement in block.statements for step in self._statement(statement)]
        claims, results = self._claimed(block.results, span)
        return steps.Body(block.parameters, (*planned, *claims), results, block.witnesses)

    def _claimed(
        self, values: tuple[ir.Value, ...], span: Span | None
    ) -> tuple[list[Step], tuple[ir.Value, ...]]:
        """Values that a block or loop can give away."""
        fresh = tuple(ir.Value(value.name, value.type) if is_buffer(value) else value for value in values)
        pairs = zip(fresh, values, strict=True)
        return [step for new, old in pairs if new is not old for step in self._claim(new, old, span)], fresh

    def _claim(self, buffer: ir.Value, value: ir.Value, span: Span | None) -> Iterator[Step]:
        source = self.storage(value)
        if value in self.formulas:
            source = ir.Value(value.name, value.type)
            yield from self._computed(value, source, span)
        yield steps.Claim(buffer, source, span)

    def _statement(self, statement: ir.Statement) -> Iterator[Step]:
        op, operands, span = statement.op, statement.operands, statement.span
        if is_formula(statement):
            yield from self._formula(statement)
        elif isinstance(op, ops.Blank):
            (value,) = statement.results
            zero = Literal(tensor(value).dtype, 0)
            yield steps.Allocate(value, span) if is_buffer(value) else steps.Evaluate(value, zero, (), span)
        elif isinstance(op, ops.Concat):
            yield from self._concat(statement)
        elif isinstance(op, ops.Update | ops.Scatter):
            yield from self._assignment(statement, op)
        elif isinstance(op, ops.Cumulate):
            yield from self._cumulate(statement, op.axis)
        else:
            held = tuple(map(self.storage, operands))
            if steps.works_in_place(op):
                claims, held = self._claimed(operands, span)
                yield from claims
            if statement in self.leading:
                statement = replace(statement, op=self.leading[statement])
            yield steps.Perform(statement, held, tuple(self.body(block, span) for block in blocks_of(op)))
            if isinstance(op, ops.AsIndex) and is_buffer(operands[0]):
                self.aliases[statement.results[0]] = held[0]

    def _formula(self, statement: ir.Statement) -> Iterator[Step]:
        (value,), span = statement.results, statement.span
        if isinstance(statement.op, ops.Reshape) and is_buffer(value):
            (source,) = statement.operands
            if is_buffer(source) and source not in self.formulas:
                self.aliases[value] = self.storage(source)
                return
        self.formulas[value] = statement
        if value not in self.stored:
            return
        yield from self._computed(value, value, span) if is_buffer(value) else self._scalar(value, span)
        if statement.operands or is_buffer(
            value
        ):  # A scalar literal stays visible to the kernels that use it.
            del self.formulas[value]

    def _computed(self, value: ir.Value, buffer: ir.Value, span: Span | None) -> Iterator[Step]:
        writer = _Writer(self)
        loops, point = self.indexer.nest(shape(value))
        yield steps.Allocate(buffer, span)
        yield writer.launch(
            writer.kernel(loops, buffer, point, writer.element(value, point)), span, whole=True
        )

    def _scalar(self, value: ir.Value, span: Span | None) -> Iterator[Step]:
        writer = _Writer(self)
        element = writer.element(value, ())
        if not outer_folds([element]):
            yield steps.Evaluate(value, element, writer.inputs, span)
            return
        cell, zero = ir.Value(value.name, TensorType(element.dtype, (Dim.of(1),))), Dim.of(0)
        yield steps.Allocate(cell, span)
        yield writer.launch(writer.kernel((), cell, (zero,), element), span)
        yield steps.Evaluate(value, Read(element.dtype, 0, Position(zero, ())), (cell,), span)

    def _concat(self, statement: ir.Statement) -> Iterator[Step]:
        (result,), span = statement.results, statement.span
        if result not in self.pieces.absorbed:
            yield steps.Allocate(result, span)
        for piece, corner in self.pieces.of(statement):
            writer = _Writer(self)
            loops, point = self.indexer.nest(shape(piece))
            shifted = tuple(map(Dim.__add__, corner, point))
            yield writer.launch(writer.kernel(loops, result, shifted, writer.element(piece, point)), span)

    def _cumulate(self, statement: ir.Statement, axis: int) -> Iterator[Step]:
        (result,), writer = statement.results, _Writer(self)
        loops, point = self.indexer.nest(shape(result))
        scan = next((loop for loop in loops if loop.variable == point[axis]), None)
        others = tuple(loop for loop in loops if loop != scan)
        kernel = writer.kernel(others, result, point, writer.element(statement.operands[0], point))
        yield steps.Allocate(result, statement.span)
        yield writer.launch(replace(kernel, scan=scan), statement.span)

    def _assignment(self, statement: ir.Statement, op: ops.Update | ops.Scatter) -> Iterator[Step]:
        (result,), span = statement.results, statement.span
        base, *parts = statement.operands
        if not is_buffer(result):
            yield self._scalar_assignment(statement, op)
            return
        base = self.storage(base)
        writer, kernel = self._assigning(result, op, parts)
        if base in writer.inputs and not kernel.may_overwrite(writer.inputs.index(base)):
            # The parts must be complete before the first element of the base changes.
            copies = [ir.Value(part.name, part.type) if is_buffer(part) else part for part in parts]
            for part, copy in zip(parts, copies, strict=True):
                if copy is not part:
                    yield from self._computed(part, copy, span)
            writer, kernel = self._assigning(result, op, copies)
        yield from self._claim(result, statement.operands[0], span)
        yield writer.launch(kernel, span).replacing(base, result)

    def _scalar_assignment(self, statement: ir.Statement, op: ops.Update | ops.Scatter) -> Step:
        """Of rank 0, so there is nothing to index."""
        writer = _Writer(self)
        value = writer.element(statement.operands[1], ())
        if isinstance(op, ops.Scatter) and op.combine == "add":
            value = Apply(value.dtype, "add", (writer.element(statement.operands[0], ()), value))
        return steps.Evaluate(statement.results[0], value, writer.inputs, statement.span)

    def _assigning(
        self, result: ir.Value, op: ops.Update | ops.Scatter, parts: list[ir.Value]
    ) -> tuple[_Writer, Kernel]:
        writer = _Writer(self)
        loops, point = self.indexer.nest(shape(parts[0]))
        value = writer.element(parts[0], point)
        if isinstance(op, ops.Update):
            return writer, writer.kernel(loops, result, sliced(point, op.starts, op.steps), value)
        target = gathered(point, op.axes, [writer.lookup(indices, point) for indices in parts[1:]])
        kernel = writer.kernel(loops, result, target, value)
        serial = frozenset(loop.name for loop in loops) - loop_names(kernel.position.offset)
        return writer, replace(kernel, accumulate=op.combine == "add", serial=serial)


def _leading_sorts(body: ir.Block) -> Iterator[tuple[ir.Statement, steps.Leading]]:
    """Those that are at once cut to their first positions, as for `top_k`."""
    pairs = [
        (statement, op, following)
        for statement, following in pairwise(nested(body))
        if isinstance(op := statement.op, ops.Sort) and following.operands == statement.results
    ]
    uses = count_uses(body)
    for statement, op, following in pairs:
        cut = following.op
        only = uses[statement.results[0]] == 1
        if (
            only
            and isinstance(cut, ops.Slice)
            and (cut.starts[op.axis], cut.steps[op.axis]) == (Dim.of(0), Dim.of(1))
        ):
            yield statement, steps.Leading(op.axis, op.descending, shape(following.results[0])[op.axis])


def _offsets(values: Sequence[Expr]) -> list[Dim]:
    """Those of the values that are sums of indices and dimensions."""
    return [value.offset for value in values if isinstance(value, Position) and not value.lookups]


class _Writer:
    """Writes the expressions of one kernel, numbering what they read."""

    def __init__(self, fuser: _Fuser) -> None:
        self.fuser = fuser
        self.slots: dict[ir.Value, int] = {}
        self.lookups: dict[Expr, str] = {}
        self.folds: list[ir.Statement] = []
        self.written: dict[tuple[ir.Value, Point], Expr] = {}

    @property
    def inputs(self) -> tuple[ir.Value, ...]:
        return tuple(self.slots)

    def kernel(self, loops: Nest, output: ir.Value, point: Point, value: Expr) -> Kernel:
        slot = self.slots.setdefault(output, len(self.slots))
        return Kernel(loops, (Read(value.dtype, slot, self.position(output, point)),), (value,))

    def launch(self, kernel: Kernel, span: Span | None, whole: bool = False) -> steps.Launch:
        launch = steps.Launch(kernel, self.inputs, span, whole, tuple(self.folds))
        # A read may have dropped out of the formula, as the indices of a lookup in zeros do.
        used = {node.slot for node in nodes(kernel.expressions) if isinstance(node, Read | Argument)}
        return launch if len(used) == len(self.slots) else launch.on(self.inputs)

    def lookup(self, indices: ir.Value, point: Point) -> Dim:
        value = self.element(indices, point)
        if isinstance(value, Position) and not value.free:
            return value.offset
        return Dim.var(self.lookups.setdefault(value, f"{LOOKUP_PREFIX}{len(self.lookups)}"))

    def position(self, value: ir.Value, point: Point) -> Position:
        return self._position(row_major(point, shape(value)))

    def _position(self, offset: Dim) -> Position:
        return Position(
            offset, tuple((name, x) for x, name in self.lookups.items() if name in offset.variables)
        )

    def element(self, value: ir.Value, point: Point) -> Expr:
        if (value, point) not in self.written:
            statement = self.fuser.formulas.get(value)
            element = self._read(value, point) if statement is None else self._formula(statement, point)
            self.written[value, point] = element
        return self.written[value, point]

    def _read(self, value: ir.Value, point: Point) -> Expr:
        slot, dtype = self.slots.setdefault(self.fuser.storage(value), len(self.slots)), tensor(value).dtype
        return Read(dtype, slot, self.position(value, point)) if is_buffer(value) else Argument(dtype, slot)

    def _formula(self, statement: ir.Statement, point: Point) -> Expr:
        op, dtype = statement.op, tensor(statement.results[0]).dtype
        if not self.fuser.indexer.is_affine(statement, point):
            # Only into a scalar: any other such reshape is an alias.
            (source,) = statement.operands
            return self.element(source, (Dim.of(0),) * len(shape(source)))
        match op:
            case ops.Constant(values):
                return Literal(dtype, values[0] if values else 0)
            case ops.Iota():
                return self._position(point[0])
            case ops.Size(dim):
                return self._position(dim)
            case ops.Gather(axes):
                table, *indices = statement.operands
                return self.element(table, gathered(point, axes, [self.lookup(x, point) for x in indices]))
            case _:
                pass
        access = self.fuser.indexer.access(statement, point)
        operands = tuple(map(self.element, statement.operands, access.points))
        self.folds += [statement] if access.loops else []
        match op:
            case ops.Map("cast"):
                return cast(operands[0], dtype)
            case ops.Map("power") if operands[1] in (Literal(dtype, 2), Literal(dtype, 2.0)):
                return Apply(dtype, "multiply", (operands[0], operands[0]))
            case ops.Map("add" | "subtract" as function) if len(sides := _offsets(operands)) == len(operands):
                return self._position(sides[0] + sides[1] if function == "add" else sides[0] - sides[1])
            case ops.Map(function):
                return Apply(dtype, function, operands)
            case ops.Reduce("argmax" | "argmin" as kind):
                body = cast(operands[0], DType.I32) if operands[0].dtype is DType.BOOL else operands[0]
                return Fold(dtype, kind, access.loops, body, False) if access.loops else Literal(dtype, 0)
            case ops.Reduce(kind):
                wide = widened(dtype) if kind in ("sum", "prod") else dtype
                body = cast(operands[0], wide)
                return cast(Fold(wide, kind, access.loops, body, False) if access.loops else body, dtype)
            case ops.Contract():
                wide = widened(dtype)
                body = Apply(wide, "multiply", tuple(cast(operand, wide) for operand in operands))
                return cast(
                    Fold(wide, "sum", access.loops, body, is_tiled(statement)) if access.loops else body,
                    dtype,
                )
            case _:
                return operands[0]
