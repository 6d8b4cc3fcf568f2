"""The schedules with no tensor cores: elementwise kernels, reductions along rows, scans and scatters."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

from kina_hw.numerics.elements import widened
from kina_hw.plan.expressions import Apply, Expr, Fold, Loop, Nest, Position, Read, nodes, volume
from kina_hw.plan.steps import Kernel
from kina_hw.triton import arithmetic
from kina_hw.triton.writer import UNIT, Axis, Frame, Tiling, Writer
from kina_smt import Dim, maximum

_BLOCKS = ("BLOCK_R", "BLOCK_C")


def runs_across(roots: Iterable[Expr], rows: Nest, columns: Nest) -> Dim:
    """1 if some tensor that is on the columns runs along the last of the rows in memory, and otherwise 0."""
    positions = [node.position for node in nodes(roots) if isinstance(node, Read)]
    found = (x.stride(rows[-1].name) == Dim.of(1) and columns[-1].name in x.free for x in positions)
    return Dim.of(int(bool(rows and columns) and any(found)))


def _grid(out: Writer, rows: Nest, columns: Nest) -> tuple[Axis, Axis]:
    tiles = out.let("tiles", f"tl.cdiv({out.size(volume(columns))}, BLOCK_C)")
    out.leave_unless(f"tl.program_id(0) < tl.cdiv({out.size(volume(rows))}, BLOCK_R) * {tiles}")
    return (
        out.axis("row", rows, f"tl.program_id(0) // {tiles} * BLOCK_R", "BLOCK_R"),
        out.axis("column", columns, f"tl.program_id(0) % {tiles} * BLOCK_C", "BLOCK_C"),
    )


def elementwise(out: Writer, kernel: Kernel) -> Tiling:
    """Iterations that write one element must be adding integers, whose order makes no difference."""
    rows, columns = kernel.loops[:-1], kernel.loops[-1:]
    if rows:
        frame = Frame(out, _grid(out, rows, columns))
        tiling = Tiling(
            "grid_tiles",
            (volume(rows), volume(columns), runs_across(kernel.expressions, rows, columns)),
            _BLOCKS,
        )
    else:
        start = "tl.program_id(0).to(INDEX) * BLOCK"
        frame = Frame(out, (out.axis("element", columns, start, "BLOCK"),) if columns else ())
        tiling = Tiling("flat_tiles", (volume(columns),), ("BLOCK",))
    if kernel.serial:
        value, (address, mask) = frame.filled(kernel.values[0]), frame.target(kernel.targets[0])
        out.add(f'tl.atomic_add({address}, {value}{mask}, sem="relaxed")')
    else:
        frame.store(kernel)
    return tiling


def rows_of(kernel: Kernel) -> tuple[Nest, Nest]:
    """The loops that some fold changes with, and the others."""
    folds = [node for node in nodes(kernel.expressions) if isinstance(node, Fold)]
    rows = tuple(loop for loop in kernel.loops if any(loop.name in fold.free for fold in folds))
    return rows, tuple(loop for loop in kernel.loops if loop not in rows)


def _rows(out: Writer, rows: Nest) -> Axis:
    start = out.let("top", "tl.program_id(0).to(INDEX) * BLOCK_R")
    out.leave_unless(f"{start} < {out.dim(volume(rows))}")
    return out.axis("row", rows, start, "BLOCK_R")


def reductions(out: Writer, kernel: Kernel) -> Tiling:
    """A program makes a pass along its rows for each fold, and a last one to write them."""
    rows, columns = rows_of(kernel)
    folds = [node for node in nodes(kernel.expressions) if isinstance(node, Fold)]
    row, known = _rows(out, rows), dict[Expr, str]()
    for fold in folds:
        known[fold] = (_position if fold.kind.startswith("arg") else _fold)(out, fold, row, known)
    if columns:
        with out.sweep("column", columns, "BLOCK_C") as column:
            Frame(out, (row, column), known).store(kernel)
    else:
        Frame(out, (row, UNIT), known).store(kernel)
    across = runs_across([folds[0].body], rows, folds[0].loops)
    lengths = [volume(loops) for loops in (columns, *[fold.loops for fold in folds])]
    return Tiling("row_tiles", (volume(rows), longest(lengths), across), _BLOCKS)


def longest(lengths: Iterable[Dim]) -> Dim:
    return reduce(maximum, [length for length in lengths if length.constant != 1] or [Dim.of(1)])


def accumulator(out: Writer, fold: Fold, shape: str) -> str:
    dtype = fold.body.dtype
    return out.let(fold.kind, arithmetic.literal(arithmetic.neutral(fold.kind, dtype), dtype, shape))


def accumulate(frame: Frame, fold: Fold, total: str) -> None:
    """Each lane keeps its own total, so that lanes talk to each other only once, at the end."""
    both = arithmetic.combined(fold.kind, total, frame.value(fold.body), fold.dtype)
    frame.out.add(f"{total} = tl.where({frame.inside(frame.axes[1:])}, {both}, {total})")


def _fold(out: Writer, fold: Fold, row: Axis, known: dict[Expr, str]) -> str:
    total = accumulator(out, fold, "(BLOCK_R, BLOCK_C)")
    with out.sweep("term", fold.loops, "BLOCK_C") as term:
        accumulate(Frame(out, (row, term), dict(known)), fold, total)
    return out.let(fold.kind, arithmetic.reduced(fold.kind, total, fold.dtype, 1))


def _position(out: Writer, fold: Fold, row: Axis, known: dict[Expr, str]) -> str:
    """The first best position, a NaN being best. A lane that has seen nothing is at the end."""
    end, best = out.let("end", out.size(volume(fold.loops))), accumulator(out, fold, "(BLOCK_R, BLOCK_C)")
    place = out.let("place", f"tl.zeros((BLOCK_R, BLOCK_C), INDEX) + {end}")
    with out.sweep("term", fold.loops, "BLOCK_C") as term:
        frame = Frame(out, (row, term), dict(known))
        x = frame.value(fold.body)
        wins = f"({x} {'>' if fold.kind == 'argmax' else '<'} {best}) | (({x} != {x}) & ({best} == {best}))"
        better = out.let("better", f"{frame.inside([term])} & (({place} == {end}) | {wins})")
        out.add(f"{best} = tl.where({better}, {x}, {best})")
        out.add(f"{place} = tl.where({better}, {frame.along(term, term.name)}, {place})")
    top = out.let(
        "best", arithmetic.reduced("max" if fold.kind == "argmax" else "min", best, fold.body.dtype, 1)
    )
    places = f"tl.where(({best} == {top}) | ({best} != {best}), {place}, {end})"
    return out.let(fold.kind, f"tl.min({places}, 1, keep_dims=True).to(tl.int64)")


def scan(out: Writer, kernel: Kernel) -> Tiling:
    assert kernel.scan
    (value,), along = kernel.values, (kernel.scan,)
    row = _rows(out, kernel.loops)
    total = out.let("total", arithmetic.literal(0, widened(value.dtype), "(BLOCK_R, 1)"))
    with out.sweep("term", along, "BLOCK_C") as term:
        frame = Frame(out, (row, term))
        terms = out.let("terms", f"tl.where({frame.inside(frame.axes)}, {frame.value(value)}, 0)")
        frame.known[value] = out.let("sums", f"{total} + tl.cumsum({terms}, 1)")
        frame.store(kernel)
        out.add(f"{total} += tl.sum({terms}, 1, keep_dims=True)")
    across = runs_across(kernel.expressions, kernel.loops, along)
    return Tiling("row_tiles", (volume(kernel.loops), volume(along), across), _BLOCKS)


def updates_of(kernel: Kernel) -> tuple[Nest, Nest, Position]:
    """Of a scatter: the loops that say where an update goes, those along one, and where one begins."""
    position = kernel.position
    chosen = kernel.serial.union(*[lookup.free for lookup in position.children])
    rows = tuple(loop for loop in kernel.loops if loop.name in chosen)
    columns = tuple(loop for loop in kernel.loops if loop.name not in chosen)
    corner = position.offset.substitute({loop.name: Dim.of(0) for loop in columns})
    return rows, columns, Position(corner, position.lookups)


def scatter(out: Writer, kernel: Kernel) -> Tiling:
    """The last two slots say where each update begins, and the order that sorts those, stably.

    The first update of each run with one destination applies the whole run, in the order of the program.
    """
    (rows, columns, corner), (target,), (value,) = updates_of(kernel), kernel.targets, kernel.values
    (keys, order), count = out.pointers[-2:], out.dim(volume(rows))
    place, column = _grid(out, (Loop("", volume(rows)),), columns)

    def key_at(at: str, mask: str) -> str:
        return f"tl.load({keys} + tl.load({order} + {at}, mask={mask}, other=0), mask={mask}, other=-1)"

    key = out.let("key", key_at(place.name, place.inside))
    previous = key_at(f"{place.name} - 1", f"{place.inside} & ({place.name} > 0)")
    first = out.let("first", f"{place.inside} & ({key} != {previous})")
    heads = Axis(key, "BLOCK_R", {"$key": key}, first)
    whole = Frame(out, (heads, column))
    there = Read(
        target.dtype, target.slot, Position(kernel.position.offset - corner.offset + Dim.var("$key"), ())
    )
    total = out.let("total", f"tl.broadcast_to({whole.value(there)}, {whole.shape})")
    active, at = out.let("active", f"{first} & {place.inside}"), out.let("at", f"{place.name} + 0")
    with out.block(f"while tl.max({active}.to(tl.int32), 0) > 0"):
        update = out.let("update", f"tl.load({order} + {at}, mask={active}, other=0).to(INDEX)")
        frame = Frame(
            out, (Axis(update, "BLOCK_R", out.unflattened(update, rows), active), column), {there: total}
        )
        new = frame.value(Apply(value.dtype, "add", (there, value)) if kernel.accumulate else value)
        out.add(f"{total} = tl.where({active}[:, None], {new}, {total})")
        out.add(f"{at} += 1")
        out.add(f"{active} = {active} & ({key} == {key_at(at, f'{active} & ({at} < {count})')})")
    whole.known[there] = total
    whole.store(replace(kernel, targets=(there,), values=(there,), accumulate=False))
    return Tiling("grid_tiles", (volume(rows), volume(columns), Dim.of(0)), _BLOCKS)
