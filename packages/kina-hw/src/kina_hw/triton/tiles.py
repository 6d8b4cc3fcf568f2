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
from kina_hw.triton import arithmetic
from kina_hw.triton.text import grouped
from kina_hw.triton.views import (
    Corner,
    InexpressibleError,
    Memory,
    Tile,
    along,
    block_of,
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

_HALVES = (DType.BF16, DType.F16)
# The least depth of a `tl.dot`, for each type of operand that it takes.
_LEAST_DEPTH = {DType.BF16: 16, DType.F16: 16, DType.F32: 16, DType.F64: 16, DType.I8: 32}
_MOST_ELEMENTS = 1 << 20
_TOO_LARGE = f"hold a tile of more than {_MOST_ELEMENTS:,} elements"
_UNABLE: dict[type, str] = {
    ops.Sort: "sort",
    ops.Concat: "join tiles",
    ops.Update: "assign to part of a tile",
    ops.Slice: "take a slice of a tile with a step",
    ops.Gather: "look up elements of a tile or of an output",
    ops.Require: "fail, as `require` may",
    ops.AsIndex: "fail, as `as_index` may",
    ops.Call: "recurse",
    ops.Constant: "hold a table that is written inside the loop",
}


class Pass:
    """`inputs` are the buffers that it reads besides its outputs, whose pointers come first.

    `largest` is the elements of its largest tile, and `staged_bytes` what the operands of its products take.
    """

    def __init__(self, loops: Sequence[ops.For], makers: dict[ir.Value, ir.Statement]) -> None:
        body = loops[-1].body
        self.out = out = Writer([value.name or "output" for value in body.parameters])
        self.inputs: list[ir.Value] = []
        self.largest, self.staged_bytes = 1, 0
        self._makers, self._survey = makers, Survey(loops[-1])
        self._values: dict[ir.Value, Tile | Memory | Corner] = {}
        # The one version of each output that memory holds, by its pointer.
        self._current = dict(zip(out.pointers, body.parameters, strict=True))
        self._depth = 0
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
        return single and all(
            (most_of(extent) or _MOST_ELEMENTS) <= 256 for extent in shape(maker.results[0])
        )

    def _blocks(self, value: ir.Value) -> tuple[int, ...]:
        blocks = tuple(block_of(extent) for extent in shape(value) if extent != ONE)
        self.largest = max(self.largest, prod(blocks))
        if self.largest > _MOST_ELEMENTS:
            raise InexpressibleError(_TOO_LARGE)
        return blocks

    def _tile(self, value: ir.Value) -> Tile:
        match form := self._form(value):
            case Tile():
                return form
            case Memory():
                return self._load(form, value, value, (ZERO,) * len(shape(value)))
            case _:
                raise InexpressibleError("compute with a slice of a tile")

    def _wide(self, value: ir.Value) -> str:
        tile = self._tile(value)
        return self.out.let("wide", f"widen({tile.name})") if tile.narrow else tile.name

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
            self._output(memory.version)
        (places, mask), dtype = self._places(memory, part, tile, starts), tensor(tile).dtype
        text = f"tl.load({places}{f', mask={mask}, other=0' if mask else ''})"
        is_narrow = dtype in (*_HALVES, DType.I8)
        name = self.out.let("tile", text if is_narrow else arithmetic.loaded(text, dtype))
        if memory.version is not None:
            self._fence()
        return Tile(name, dtype if is_narrow else None)

    def _store(self, statement: ir.Statement, op: ops.Update) -> None:
        (whole, part), (result,) = statement.operands, statement.results
        memory, form = self._output(whole), self._form(part)
        tile, starts = (
            (form.tile, form.starts) if isinstance(form, Corner) else (part, (ZERO,) * len(op.starts))
        )
        held, dtype = self._tile(tile), tensor(whole).dtype
        name = held.name if held.narrow is dtype else arithmetic.stored(self._wide(tile), dtype)
        places, mask = self._places(sliced(memory, op), part, tile, starts)
        self.out.add(f"tl.store({places}, {name}{f', mask={mask}' if mask else ''})")
        self._fence()
        self._become(result, memory)

    def _become(self, version: ir.Value, memory: Memory) -> None:
        self._values[version], self._current[memory.pointer] = replace(memory, version=version), version

    def _fence(self) -> None:
        """Two accesses to an output may give one element to different threads."""
        if self._depth or len(self._survey.accesses) > len(self._current):
            self.out.add("tl.debug_barrier()")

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
            case ops.Update() if statement.operands[0] in self._survey.versions:
                self._store(statement, op)
            case _ if len(statement.results) == 1 and not statement.binds:
                self._values[statement.results[0]] = self._result(statement)
            case _:
                raise InexpressibleError(_UNABLE.get(type(op), "do this"))

    def _names(self, values: Sequence[ir.Value]) -> list[str | None]:
        """A variable for each that is no output."""
        return [
            None if x in self._survey.versions else self.out.names.fresh(x.name or "value") for x in values
        ]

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
            if not isinstance(memory := self._form(operands[1]), Memory):
                raise InexpressibleError(_UNABLE[ops.Update])
            return self._load(memory, operands[1], result, op.starts)
        if isinstance(op, ops.Broadcast) and is_zeros(result, self._makers):
            return Tile(arithmetic.literal(0, tensor(result).dtype, str(self._blocks(result))))
        if isinstance(op, ops.Slice | ops.Transpose | ops.Reshape) and not isinstance(op, ops.Tiled):
            if isinstance(form := self._form(operands[0]), Memory) and (view := view_of(form, statement)):
                # A later store may change what an output holds here.
                is_whole = view.version is not None and all(x.constant is not None for x in shape(result))
                return self._load(view, result, result, (ZERO,) * len(shape(result))) if is_whole else view
            if isinstance(op, ops.Slice) and set(op.steps) == {ONE}:
                return Corner(operands[0], op.starts)
        if isinstance(op, ops.Transpose | ops.Reshape):
            tile = self._tile(operands[0])
            return replace(
                tile, name=self.out.let(result.name or "view", self._rearranged(tile.name, statement))
            )
        dtype = tensor(result).dtype
        if widens(statement) and dtype in (DType.F32, DType.I32) and (tile := self._tile(operands[0])).narrow:
            return tile
        if op == ops.Map("cast") and dtype in _HALVES and tensor(operands[0]).dtype is DType.F32:
            return Tile(self.out.let("narrow", arithmetic.stored(self._wide(operands[0]), dtype)), dtype)
        hint = op.function if isinstance(op, ops.Map) else type(op).__name__.lower()
        return Tile(self.out.let(result.name or hint, self._text(statement)))

    def _rearranged(self, name: str, statement: ir.Statement) -> str:
        (source,), (result,) = statement.operands, statement.results
        if isinstance(op := statement.op, ops.Transpose):
            real = real_axes(shape(source))
            return permuted(name, real, [axis for axis in op.permutation if axis in real])
        if kept_axes(statement) is not None:
            return name
        if any(extent.constant != block_of(extent) for extent in (*shape(source), *shape(result))):
            raise InexpressibleError("reshape a tile whose sizes are not powers of two")
        return f"tl.reshape({name}, {self._blocks(result)})"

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
                return self._position(kind == "argmax", operands[0], axis)
            case ops.Reduce(kind, axes):
                return arithmetic.apply(
                    "cast", [self._reduced(kind, operands[0], axes)], widened(dtype), dtype
                )
            case ops.Cumulate(axis) if axis in real:
                text = self.out.let("sums", f"tl.cumsum({self._wide(operands[0])}, {real.index(axis)})")
                return arithmetic.apply("cast", [text], widened(dtype), dtype)
            case ops.Contract() as op:
                total = self.out.let("product", self._product(op, operands, result))
                return arithmetic.apply("cast", [total], widened(dtype), dtype)
            case ops.Gather(axes) if (
                isinstance(table := self._form(operands[0]), Memory) and not table.version
            ):
                strides = dict(zip(axes, table.strides, strict=True))
                followed = replace(
                    table, strides=tuple(strides.get(n, ZERO) for n in range(len(shape(result))))
                )
                places, mask = self._places(followed, result, result, (ZERO,) * len(shape(result)))
                looked_up = (stride for axis, stride in zip(axes, table.strides, strict=True) if axis is None)
                for indices, stride in zip(operands[1:], looked_up, strict=True):
                    places += f" + {self._wide(indices)} * {grouped(self.out.dim(stride))}"
                return arithmetic.loaded(
                    f"tl.load({places}{f', mask={mask}, other=0' if mask else ''})", dtype
                )
            case op:
                raise InexpressibleError(_UNABLE.get(type(op), "do this"))

    def _masked(self, name: str, value: ir.Value, axes: Sequence[int], neutral: str) -> str:
        """With `neutral` in the overhang of those axes."""
        real, extents = real_axes(shape(value)), shape(value)
        masks = [
            f"({lanes_of(extents[axis], axis, real)} < {self.out.dim(extents[axis])})"
            for axis in axes
            if extents[axis].constant != block_of(extents[axis])
        ]
        return self.out.let("masked", f"tl.where({' & '.join(masks)}, {name}, {neutral})") if masks else name

    def _reduced(self, kind: ops.Reduction, value: ir.Value, axes: Sequence[int]) -> str:
        dtype, real, blocks = tensor(value).dtype, real_axes(shape(value)), self._blocks(value)
        name = self._masked(
            self._wide(value), value, axes, arithmetic.literal(arithmetic.neutral(kind, dtype), dtype)
        )
        for axis in (axis for axis in axes if axis in real):
            name = self.out.let(kind, arithmetic.reduced(kind, name, widened(dtype), real.index(axis)))
        kept = tuple(block for axis, block in zip(real, blocks, strict=True) if axis not in axes)
        return self.out.let(kind, f"tl.reshape({name}, {kept})") if kept != blocks else name

    def _position(self, of_greatest: bool, value: ir.Value, axis: int) -> str:
        """The first best position, a NaN being best. The overhang can only tie, and comes last."""
        dtype, extents, real = tensor(value).dtype, shape(value), real_axes(shape(value))
        if axis not in real:
            return arithmetic.literal(0, DType.I64, str(self._blocks(value)))
        kind: ops.Reduction = "max" if of_greatest else "min"
        neutral = arithmetic.literal(arithmetic.neutral(kind, dtype), dtype)
        tile = self.out.let("tile", self._masked(self._wide(value), value, [axis], neutral))
        best = self.out.let(kind, arithmetic.reduced(kind, tile, widened(dtype), real.index(axis)))
        lanes, end = lanes_of(extents[axis], axis, real), block_of(extents[axis])
        places = f"tl.where(({tile} == {best}) | ({tile} != {tile}), {lanes}, {end})"
        return f"tl.min({places}, {real.index(axis)}).to(tl.int64)"

    def _product(self, op: ops.Contract, operands: Sequence[ir.Value], result: ir.Value) -> str:
        wide, tiles = widened(tensor(result).dtype), list(map(self._tile, operands))
        narrow = tiles[0].narrow if tiles[0].narrow is tiles[1].narrow else None
        extents = dict(zip((*op.left, *op.right), (*shape(operands[0]), *shape(operands[1])), strict=True))
        left, right, kept = (
            [x for x in each if extents[x] != ONE] for each in (op.left, op.right, op.result)
        )
        summed = [label for label in left if label not in kept]
        is_dot = (len(left), len(right), len(kept), len(summed)) == (2, 2, 2, 1)
        is_dot = is_dot and block_of(extents[summed[0]]) >= _LEAST_DEPTH.get(narrow or wide, _MOST_ELEMENTS)
        names = []
        for operand, tile, labels in zip(operands, tiles, (op.left, op.right), strict=True):
            name = (
                tile.name
                if is_dot and narrow
                else self.out.let("wide", f"widen({tile.name})")
                if tile.narrow
                else tile.name
            )
            axes = [axis for axis, label in enumerate(labels) if label in summed]
            names.append(self._masked(name, operand, axes, f"tl.zeros_like({name})"))
        if is_dot:
            (row,), (column,) = ([label for label in side if label in kept] for side in (left, right))
            self.staged_bytes += sum(prod(self._blocks(each)) for each in operands) * (narrow or wide).bytes
            zeros = (
                f"tl.zeros(({block_of(extents[row])}, {block_of(extents[column])}), {arithmetic.held(wide)})"
            )
            a, b = permuted(names[0], left, [row, *summed]), permuted(names[1], right, [*summed, column])
            return permuted(f"dot({a}, {b}, {zeros})", [row, column], kept)
        every = [*kept, *summed]
        if prod(block_of(extents[label]) for label in every) > _MOST_ELEMENTS:
            raise InexpressibleError(_TOO_LARGE)
        factors = []
        for name, own in zip(names, (left, right), strict=True):
            ordered = [label for label in every if label in own]
            factors.append(along(permuted(name, own, ordered), ordered, every))
        text = " * ".join(factors)
        for axis in range(len(every) - 1, len(kept) - 1, -1):
            text = f"tl.sum({text}, {axis})"
        return text
