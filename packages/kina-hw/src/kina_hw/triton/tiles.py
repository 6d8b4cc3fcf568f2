"""Writes one pass of a hand-written kernel as a Triton program, statement by statement.

A tile is held without its axes of size 1, and with each other axis rounded up to a power of two. What lies in
the overhang is unspecified, so stores, reductions and products mask it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from kina_hw.kernels.forms import ONE, ZERO, is_padding, is_zeros, kept_axes, widens
from kina_hw.numerics.elements import widened
from kina_hw.plan.steps import shape, tensor
from kina_hw.triton import arithmetic, folds
from kina_hw.triton.moves import Move, moved
from kina_hw.triton.text import grouped
from kina_hw.triton.views import (
    Corner,
    Held,
    InexpressibleError,
    Memory,
    Tile,
    along,
    block_of,
    blocks_of,
    check_size,
    ends_of,
    lanes_of,
    most_of,
    permuted,
    real_axes,
    sliced,
    strides_of,
    view_of,
)
from kina_hw.triton.writer import Writer
from kina_smt import And, Compare, Dim, Fact, Not, Or
from kina_types.core import ir, ops
from kina_types.core.parallel import Survey
from kina_types.core.types import DType
from kina_types.core.walk import nested

_UNABLE: dict[type, str] = {
    ops.Require: "fail, as `require` may",
    ops.AsIndex: "fail, as `as_index` may",
    ops.Call: "recurse",
    ops.Positions: "find a size from the data, as `compress` does",
}


def _keeps_lanes(reshape: ir.Statement) -> bool:
    """Whether it only adds and drops axes of size 1, or neither of its tiles has an overhang."""
    extents = (*shape(reshape.operands[0]), *shape(reshape.results[0]))
    return kept_axes(reshape) is not None or all(each.constant == block_of(each) for each in extents)


class Pass:
    """`inputs` are the buffers that it reads besides its outputs, whose pointers come first.

    `tables` make those of them that are written as literals inside the loop.
    `largest` is the elements of its largest tile, and `staged_bytes` what the operands of its products take.
    """

    def __init__(self, loops: Sequence[ops.For], makers: dict[ir.Value, ir.Statement]) -> None:
        body = loops[-1].body
        self.out = out = Writer([value.name or "output" for value in body.parameters])
        self.inputs: list[ir.Value] = []
        self.tables: list[ir.Statement] = []
        self.largest, self.staged_bytes = 1, 0
        self._makers, self._versions = makers, Survey(loops[-1]).versions
        self._values: dict[ir.Value, Tile | Memory | Corner] = {}
        # The one version of each output that memory holds, by its pointer.
        self._current = dict(zip(out.pointers, body.parameters, strict=True))
        self._depth = 0
        self._touched: set[str] = set()
        self._padded = {each.operands[1] for each in nested(body) if is_padding(each, makers)}
        for pointer, value in self._current.items():
            self._values[value] = Memory(pointer, ZERO, strides_of(value), value)
        program = out.let("program", "tl.program_id(0).to(INDEX)")
        for n, loop in enumerate(loops):
            inner = prod((each.stop for each in loops[n + 1 :]), start=ONE)
            text = program + (f" // {grouped(out.dim(inner))}" if inner != ONE else "")
            out.local[loop.index] = out.let(
                loop.index, f"{text} % {grouped(out.dim(loop.stop))}" if n else text
            )
        self._statements(body)
        for result in body.results:
            self._output(result)

    # Values.

    def _form(self, value: ir.Value) -> Tile | Memory | Corner:
        """What comes from outside the loop is an argument, unless it is only a formula."""
        if value not in self._values:
            maker = self._makers.get(value)
            if (
                maker
                and isinstance(maker.op, ops.Broadcast | ops.Size | ops.Iota | ops.Constant)
                and self._is_small(maker)
            ):
                return Tile(grouped(self._text(maker)))
            self.inputs.append(value)
            self.out.pointers.append(self.out.names.fresh(value.name or "tensor"))
            self._values[value] = Memory(self.out.pointers[-1], ZERO, strides_of(value))
        return self._values[value]

    def _is_small(self, maker: ir.Statement) -> bool:
        single = not isinstance(maker.op, ops.Constant) or len(maker.op.values) == 1
        return single and all(0 < (most_of(extent) or 0) <= 256 for extent in shape(maker.results[0]))

    def _blocks(self, value: ir.Value) -> tuple[int, ...]:
        blocks = blocks_of(value)
        self.largest = max(self.largest, prod(blocks))
        check_size(self.largest)
        return blocks

    def _tile(self, value: ir.Value) -> Tile:
        match form := self._form(value):
            case Tile():
                return form
            case Memory():
                return self._load(form, value, value, (ZERO,) * len(shape(value)))
            case Corner(tile, cut):
                return Tile(self.out.let("part", moved(self.out, cut, [self._held(tile)], value)))

    def _wide(self, value: ir.Value) -> str:
        return self._widened(self._tile(value))

    def _widened(self, tile: Tile) -> str:
        return self.out.let("wide", f"widen({tile.name})") if tile.narrow else tile.name

    def _held(self, value: ir.Value) -> Held:
        return Held(self._wide(value), value)

    def _output(self, value: ir.Value) -> Memory:
        form = self._values.get(value)
        if not isinstance(form, Memory) or self._current.get(form.pointer) is not value:
            raise InexpressibleError("read what an output held before a store to it")
        return form

    # Memory.

    def _places(
        self, memory: Memory, part: ir.Value, tile: ir.Value, starts: Sequence[Dim]
    ) -> tuple[str, str]:
        """The pointers and the mask for a tile, in which `part` begins at `starts`."""
        out, real = self.out, real_axes(shape(tile))
        offset = memory.offset - sum(map(Dim.__mul__, starts, memory.strides), ZERO)
        terms, masks = [memory.pointer, *([grouped(out.dim(offset))] if offset != ZERO else [])], []
        blocks = self._blocks(tile)
        for axis, (start, count, extent) in enumerate(zip(starts, shape(part), shape(tile), strict=True)):
            lanes = f"tl.zeros({blocks}, INDEX)"
            if axis in real:
                lanes = lanes_of(extent, axis, real)
                stride = memory.strides[axis]
                terms.append(lanes if stride == ONE else f"{lanes}.to(INDEX) * {grouped(out.dim(stride))}")
            masks += [f"({lanes} >= {out.dim(start)})"] if start != ZERO else []
            ends = (end for end in ends_of(start + count) if (end.constant or 0) < block_of(extent))
            masks += [f"({lanes} < {out.dim(end)})" for end in ends]
        return out.let("places", " + ".join(terms)), out.let("inside", " & ".join(masks)) if masks else ""

    def _load(self, memory: Memory, part: ir.Value, tile: ir.Value, starts: Sequence[Dim]) -> Tile:
        if memory.version is not None:
            self._fence(self._output(memory.version))
        text, dtype = arithmetic.load(*self._places(memory, part, tile, starts)), tensor(tile).dtype
        is_narrow = dtype in (*arithmetic.HALVES, DType.I8)
        name = self.out.let("tile", text if is_narrow else arithmetic.loaded(text, dtype))
        return Tile(name, dtype if is_narrow else None)

    def _store(self, statement: ir.Statement, op: ops.Update) -> None:
        (whole, part), (result,) = statement.operands, statement.results
        memory, form = self._output(whole), self._form(part)
        tile, starts = (
            (form.tile, form.cut.starts) if isinstance(form, Corner) else (part, (ZERO,) * len(op.starts))
        )
        held, dtype = self._tile(tile), tensor(whole).dtype
        name = held.name if held.narrow is dtype else arithmetic.stored(self._wide(tile), dtype)
        places, mask = self._places(sliced(memory, op), part, tile, starts)
        self._fence(memory)
        self.out.add(f"tl.store({places}, {name}{f', mask={mask}' if mask else ''})")
        self._become(result, memory)

    def _become(self, version: ir.Value, memory: Memory) -> None:
        self._values[version], self._current[memory.pointer] = replace(memory, version=version), version

    def _fence(self, output: Memory) -> None:
        """Comes before an access to an output, since an earlier one may give an element to another thread."""
        if self._depth or output.pointer in self._touched:
            self.out.add("tl.debug_barrier()")
        self._touched.add(output.pointer)

    # Statements.

    def _statements(self, block: ir.Block) -> None:
        for statement in block.statements:
            try:
                self._statement(statement)
            except InexpressibleError as error:
                error.span = error.span or statement.span
                raise

    def _statement(self, statement: ir.Statement) -> None:
        match op := statement.op:
            case ops.For():
                self._loop(statement, op)
            case ops.While():
                self._while(statement, op)
            case ops.If():
                self._branch(statement, op)
            case ops.Measure():
                text = f"tl.maximum({self._wide(statement.operands[0])}, 0).to(INDEX)"
                self.out.local[statement.binds[0]] = self.out.let(statement.binds[0], text)
            case ops.Update() if statement.operands[0] in self._versions:
                self._store(statement, op)
            case ops.Constant(values) if len(values) != 1:
                self.tables.append(statement)
            case _ if len(statement.results) == 1 and not statement.binds:
                self._values[statement.results[0]] = self._result(statement)
            case _:
                raise InexpressibleError(_UNABLE.get(type(op), "do this"))

    def _names(self, values: Sequence[ir.Value]) -> list[str | None]:
        """A variable for each that is no output."""
        return [None if x in self._versions else self.out.names.fresh(x.name or "value") for x in values]

    def _assign(self, names: Sequence[str | None], values: Sequence[ir.Value]) -> list[Memory | None]:
        pairs = [(name, self._wide(value)) for name, value in zip(names, values, strict=True) if name]
        if pairs:
            self.out.add(" = ".join(", ".join(side) for side in zip(*pairs, strict=True)))
        return [None if name else self._output(value) for name, value in zip(names, values, strict=True)]

    def _bind(
        self, values: Sequence[ir.Value], names: Sequence[str | None], outputs: Sequence[Memory | None]
    ) -> None:
        for value, name, memory in zip(values, names, outputs, strict=True):
            if memory is not None:
                self._become(value, memory)
            elif name is not None:
                self._values[value] = Tile(name)

    def _loop(self, statement: ir.Statement, op: ops.For) -> None:
        out, names = self.out, self._names(statement.results)
        self._bind(op.body.parameters, names, self._assign(names, statement.operands))
        count = out.names.fresh("count")
        with out.block(f"for {count} in range({out.dim(op.start)}, {out.dim(op.stop)})"):
            out.local[op.index] = out.let(op.index, f"tl.cast({count}, INDEX)")
            self._depth += 1
            self._statements(op.body)
            self._depth -= 1
            self._bind(statement.results, names, self._assign(names, op.body.results))

    def _while(self, statement: ir.Statement, op: ops.While) -> None:
        """Triton has no `break`, so the condition is written before the loop and at the end of its body."""
        out, names, going = self.out, self._names(statement.results), self.out.names.fresh("going")

        def test(values: Sequence[ir.Value]) -> list[Memory | None]:
            outputs = self._assign(names, values)
            self._bind(op.condition.parameters, names, outputs)
            self._statements(op.condition)
            out.add(f"{going} = {self._wide(op.condition.results[0])}")
            return outputs

        self._depth += 1
        self._bind(op.body.parameters, names, test(statement.operands))
        with out.block(f"while {going}"):
            self._statements(op.body)
            self._bind(statement.results, names, test(op.body.results))
        self._depth -= 1

    def _branch(self, statement: ir.Statement, op: ops.If) -> None:
        out, names, before = self.out, self._names(statement.results), dict(self._current)
        condition = self._wide(statement.operands[0]) if op.fact is None else self._holds(op.fact)
        found = [out.names.fresh(name) for name in statement.binds]
        for header, side in ((f"if {condition}", op.then), ("else", op.otherwise)):
            self._current = dict(before)
            with out.block(header):
                self._statements(side)
                outputs = self._assign(names, side.results)
                for name, witness in zip(found, side.witnesses, strict=True):
                    out.add(f"{name} = {out.size(witness)}")
        self._bind(statement.results, names, outputs)
        out.local.update(zip(statement.binds, found, strict=True))

    def _holds(self, fact: Fact) -> str:
        match fact:
            case Compare(op, left, right):
                return f"({self.out.size(left)} {op} {self.out.dim(right)})"
            case And(parts) | Or(parts):
                sign, empty = (" & ", "True") if isinstance(fact, And) else (" | ", "False")
                return f"({sign.join(map(self._holds, parts)) or empty})"
            case Not(inner):
                return f"(~{self._holds(inner)})"

    def _result(self, statement: ir.Statement) -> Tile | Memory | Corner:
        op, operands, (result,) = statement.op, statement.operands, statement.results
        if isinstance(op, ops.Update) and is_padding(statement, self._makers):
            if isinstance(memory := self._form(operands[1]), Memory):
                return self._load(memory, operands[1], result, op.starts)
        elif isinstance(op, ops.Pick):
            return self._picked(op.position, operands)
        if isinstance(op, ops.Broadcast) and is_zeros(result, self._makers):
            return Tile(arithmetic.literal(0, tensor(result).dtype, str(self._blocks(result))))
        if isinstance(op, ops.Slice | ops.Transpose | ops.Reshape) and not isinstance(op, ops.Tiled):
            if isinstance(form := self._form(operands[0]), Memory) and (view := view_of(form, statement)):
                # A later store may change what an output holds here.
                is_due = (
                    view.version and result not in self._padded and None not in map(most_of, shape(result))
                )
                return self._load(view, result, result, (ZERO,) * len(shape(result))) if is_due else view
            if isinstance(op, ops.Slice) and set(op.steps) == {ONE}:
                return Corner(operands[0], op)
        if isinstance(op, ops.Transpose) or (isinstance(op, ops.Reshape) and _keeps_lanes(statement)):
            tile = self._tile(operands[0])
            return replace(
                tile, name=self.out.let(result.name or "view", self._rearranged(tile.name, statement))
            )
        dtype = tensor(result).dtype
        if widens(statement) and dtype in (DType.F32, DType.I32) and (tile := self._tile(operands[0])).narrow:
            return tile
        if op == ops.Map("cast") and dtype in arithmetic.HALVES and tensor(operands[0]).dtype is DType.F32:
            return Tile(self.out.let("narrow", arithmetic.stored(self._wide(operands[0]), dtype)), dtype)
        hint = op.function if isinstance(op, ops.Map) else type(op).__name__.lower()
        return Tile(self.out.let(result.name or hint, self._text(statement)))

    def _picked(self, position: Dim, items: Sequence[ir.Value]) -> Tile | Memory:
        """Whole inputs are chosen by their pointers, and anything else as tiles."""
        whole = Memory("", ZERO, strides_of(items[0]))
        forms = map(self._form, items)
        pointers = [x.pointer for x in forms if isinstance(x, Memory) and replace(x, pointer="") == whole]
        name, *others = pointers if len(pointers) == len(items) else map(self._wide, items)
        for n, other in enumerate(others, 1):
            name = self.out.let("item", f"tl.where({self.out.size(position)} == {n}, {other}, {name})")
        return replace(whole, pointer=name) if len(pointers) == len(items) else Tile(name)

    def _rearranged(self, name: str, statement: ir.Statement) -> str:
        if isinstance(op := statement.op, ops.Transpose):
            real = real_axes(shape(statement.operands[0]))
            return permuted(name, real, [axis for axis in op.permutation if axis in real])
        if kept_axes(statement) is not None:
            return name
        return f"tl.reshape({name}, {self._blocks(statement.results[0])})"

    def _text(self, statement: ir.Statement) -> str:
        operands, (result,) = statement.operands, statement.results
        dtype, blocks, real = tensor(result).dtype, self._blocks(result), real_axes(shape(result))
        match statement.op:
            case ops.Constant([number]):
                return arithmetic.literal(number, dtype)
            case ops.Size(dim):
                return f"{grouped(self.out.size(dim))}.to(tl.int64)"
            case ops.Iota():
                return f"tl.arange(0, {blocks[0]}).to(tl.int64)" if blocks else arithmetic.literal(0, dtype)
            case ops.Map(function):
                return arithmetic.apply(
                    function, list(map(self._wide, operands)), tensor(operands[-1]).dtype, dtype
                )
            case ops.Broadcast(axes):
                own = [axis for axis in axes if axis is not None and axis in real]
                name = along(self._wide(operands[0]), own, real)
                return name if own == real else f"tl.broadcast_to({name}, {blocks})"
            case ops.Reduce("argmax" | "argmin" as kind, (axis,)):
                return folds.position(
                    self.out, "max" if kind == "argmax" else "min", self._held(operands[0]), axis
                )
            case ops.Reduce(kind, axes):
                total = folds.reduced(self.out, kind, self._held(operands[0]), axes)
                return arithmetic.apply("cast", [total], widened(dtype), dtype)
            case ops.Cumulate(axis) if axis not in real:
                return self._wide(operands[0])
            case ops.Cumulate(axis):
                text = self.out.let("sums", f"tl.cumsum({self._wide(operands[0])}, {real.index(axis)})")
                return arithmetic.apply("cast", [text], widened(dtype), dtype)
            case ops.Contract() as op:
                total = self.out.let("product", self._product(op, operands, widened(dtype)))
                return arithmetic.apply("cast", [total], widened(dtype), dtype)
            case ops.Gather(axes) if (
                isinstance(table := self._form(operands[0]), Memory) and not table.version
            ):
                return self._looked_up(table, axes, operands[1:], result)
            case op if isinstance(op, Move):
                return moved(self.out, op, list(map(self._held, operands)), result)
            case op:
                raise InexpressibleError(_UNABLE.get(type(op), "do this"))

    def _looked_up(
        self, table: Memory, axes: Sequence[int | None], indices: Sequence[ir.Value], result: ir.Value
    ) -> str:
        strides, rank = list(zip(axes, table.strides, strict=True)), len(shape(result))
        followed = tuple(sum((stride for axis, stride in strides if axis == n), ZERO) for n in range(rank))
        places, mask = self._places(replace(table, strides=followed), result, result, (ZERO,) * rank)
        for each, stride in zip(indices, (stride for axis, stride in strides if axis is None), strict=True):
            places += f" + {self._wide(each)} * {grouped(self.out.dim(stride))}"
        return arithmetic.loaded(arithmetic.load(places, mask), tensor(result).dtype)

    def _product(self, op: ops.Contract, operands: Sequence[ir.Value], total: DType) -> str:
        contraction, tiles = folds.Contraction(op, operands), list(map(self._tile, operands))
        narrow = tiles[0].narrow if tiles[0].narrow is tiles[1].narrow else None
        is_dot = contraction.is_dot(narrow or total)
        names = [tile.name if is_dot and narrow else self._widened(tile) for tile in tiles]
        factors = list(map(Held, names, operands))
        if not is_dot:
            return contraction.sum_of_terms(self.out, factors)
        self.staged_bytes += sum(prod(blocks_of(each)) for each in operands) * (narrow or total).bytes
        return contraction.dot(self.out, factors, total)
