"""Turns one kernel of the plan into launches, each of a kernel that some schedule can write."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from kina_hw.plan.expressions import (
    Apply,
    Expr,
    Fold,
    Loop,
    Nest,
    Position,
    Read,
    nodes,
    outer_folds,
    rewrite,
    volume,
)
from kina_hw.plan.indexing import row_major
from kina_hw.plan.steps import Kernel, Launch, renumbered, tensor
from kina_hw.triton import products, rows
from kina_hw.triton.attention import Softmaxed
from kina_hw.triton.text import comment, listed
from kina_hw.triton.writer import Frame, Tiling, Writer
from kina_smt import Dim, minimum
from kina_types.core import ir
from kina_types.core.types import DType

if TYPE_CHECKING:
    from kina_hw.triton.host import Host

# No shorter reduction is shared among programs: see `chunk_length` in the prelude.
_LEAST_SPLIT = 1024


class SerialError(Exception):
    """The passes of a loop cannot share launches."""


@dataclass(frozen=True, slots=True)
class Formula:
    """A scalar that is computed wherever it is wanted. Its slots are the `inputs`."""

    value: Expr
    inputs: tuple[ir.Value, ...]


@dataclass
class Copies:
    """One launch does `count` passes of a loop, along the second axis of the grid. `index` says which.

    A pass happens if it is below `limit`. It finds the dimensions in `measured` for itself, and `largest` has
    what each can be at most, if that is known. `picked` are buffers that depend on the pass.
    """

    index: str
    count: Dim
    largest: Callable[[Dim], Dim]
    limit: ir.Value | None = None
    measured: dict[str, Formula] = field(default_factory=dict)
    picked: dict[ir.Value, tuple[Dim, tuple[ir.Value, ...]]] = field(default_factory=dict)


def launch(host: Host, step: Launch) -> None:
    step = host.prepared(step)
    kernel = step.kernel
    softmax = next((each.op for each in step.folds if isinstance(each.op, Softmaxed)), None)
    visible = next(filter(None, (host.module.visible.get(each.results[0]) for each in step.folds)), None)
    product = None if kernel.scan or kernel.serial else products.find_product(kernel, softmax, visible)
    if fold := _misplaced(kernel, product):
        _hoist(host, step, fold)
    elif product:
        stem = "attention" if product.inner else "product"
        _start(host, step, stem, partial(products.write, softmax=softmax, visible=visible), host.copies)
    elif kernel.scan:
        _start(host, step, "scan", rows.scan, host.copies)
    elif kernel.serial and not (kernel.accumulate and kernel.targets[0].dtype in (DType.I32, DType.I64)):
        _scatter(host, step)
    elif outer_folds(kernel.expressions):
        _reduce(host, step)
    else:
        _start(host, step, "elementwise", rows.elementwise, host.copies)


def _folds(roots: Sequence[Expr]) -> list[Fold]:
    """Outermost first."""
    return [node for node in reversed(nodes(roots)) if isinstance(node, Fold)]


def _misplaced(kernel: Kernel, product: products.Product | None) -> Fold | None:
    """A fold that the kernel's schedule has no place for, or would repeat."""
    folds = _folds(kernel.expressions)
    if product:
        beside = [x for x in outer_folds(kernel.expressions) if x is not product.fold]
        inside = [x for x in outer_folds([product.left]) if x not in product.inner]
        deeper = [*[fold.body for fold in product.inner], *([product.right] if product.right else [])]
        folds = [*beside, *inside, *outer_folds(deeper)]
    elif not kernel.scan and not kernel.serial:
        outer = {loop.name for loop in kernel.loops}
        own = max((fold.free for fold in folds if fold.free <= outer), key=len, default=None)
        folds = [fold for fold in folds if fold.free != own or (outer and not own)]
    return folds[0] if folds else None


def _cell(slot: int, dtype: DType, loops: Nest) -> Read:
    offset = row_major([loop.variable for loop in loops], [loop.extent for loop in loops])
    return Read(dtype, slot, Position(offset, ()))


def _replaced(step: Launch, old: Expr, new: Expr, buffer: ir.Value) -> Launch:
    kernel = step.kernel.with_expressions(rewrite(step.kernel.expressions, lambda node: node, {old: new}))
    return replace(step, kernel=kernel).on((*step.slots, buffer))


def _into(step: Launch, buffer: ir.Value, loops: Nest, target: Read, value: Expr) -> Launch:
    return Launch(Kernel(loops, (target,), (value,)), (), step.span).on((*step.slots, buffer))


def _hoist(host: Host, step: Launch, fold: Fold) -> None:
    """Gives a fold a kernel and a buffer of its own."""
    kernel = step.kernel
    around = [*kernel.loops, *([kernel.scan] if kernel.scan else [])]
    around += [loop for each in _folds(kernel.expressions) for loop in each.loops]
    loops = tuple(dict.fromkeys(loop for loop in around if loop.name in fold.free))
    cell = _cell(len(step.slots), fold.dtype, loops)
    with host.temporary(fold.kind, fold.dtype, volume(loops)) as buffer:
        launch(host, _into(step, buffer, loops, cell, fold))
        launch(host, _replaced(step, fold, cell, buffer))


def _scatter(host: Host, step: Launch) -> None:
    if host.copies:
        raise SerialError
    loops, _, corner = rows.updates_of(step.kernel)
    count = volume(loops)
    with host.temporary("destinations", DType.I64, count) as keys:
        launch(host, _into(step, keys, loops, _cell(len(step.slots), DType.I64, loops), corner))
        order = ir.Value("order", keys.type)
        host.argsort(order, keys, count, count, Dim.of(1), descending=False)
        sorted_ = replace(step, slots=(*step.slots, keys, order))
        _start(host, sorted_, "scatter", rows.scatter, None)
        host.release(order)


def _reduce(host: Host, step: Launch) -> None:
    """A single long fold for each of few rows is done in chunks, and then over the chunks."""

    def start(each: Launch, copies: Copies | None) -> None:
        _start(host, each, "reduce", rows.reductions, copies)

    (fold, *others), (loops, columns) = _folds(step.kernel.expressions), rows.rows_of(step.kernel)
    outer, inner = fold.loops[0], fold.loops[1:]
    length = volume(fold.loops)
    if others or columns or host.copies or (length.constant is not None and length.constant < _LEAST_SPLIT):
        start(step, host.copies)
        return
    sizes = ", ".join(
        map(host.dim, (volume(loops), length, rows.runs_across([fold.body], loops, fold.loops)))
    )
    passes = f"cdiv(chunk_length({sizes}), max({host.dim(volume(inner))}, 1))" if inner else ""
    chunk = host.bound("chunk'", passes or f"chunk_length({sizes})")
    with host.block(f"if {host.dim(chunk)} >= {host.dim(outer.extent)}"):
        start(step, None)
    parts, part = Loop("$parts", (outer.extent + chunk - 1) // chunk), Dim.var("part'")
    begin = part * chunk
    own = (replace(outer, extent=minimum(chunk, outer.extent - begin)), *inner)
    piece: Expr = Fold(fold.dtype, fold.kind, own, _moved(fold.body, outer, outer.variable + begin), False)
    cell = _cell(len(step.slots), fold.dtype, (parts, *loops))
    whole: Expr = Fold(fold.dtype, fold.kind, (parts,), cell, False)
    if fold.kind.startswith("arg"):
        piece = Apply(fold.dtype, "add", (piece, Position(begin, ())))
        best = Fold(fold.dtype, fold.kind, (parts,), _moved(fold.body, outer, cell), False)
        whole = _moved(cell, parts, best)
    with host.block("else"), host.temporary("partial", fold.dtype, volume((parts, *loops))) as buffer:
        target = _moved(cell, parts, part)
        assert isinstance(target, Read)
        copies = Copies("part'", parts.extent, lambda dim: dim.substitute({"part'": Dim.of(0)}))
        start(_into(step, buffer, loops, target, piece), copies)
        start(_replaced(step, fold, whole, buffer), None)


def _moved(root: Expr, loop: Loop, to: Dim | Expr) -> Expr:
    """The expression with something else for a loop's variable."""
    name = f"@{loop.name}"

    def change(node: Expr) -> Expr:
        if not isinstance(node, Position) or loop.name not in node.offset.variables:
            return node
        if isinstance(to, Dim):
            return Position(node.offset.substitute({loop.name: to}), node.lookups)
        return Position(node.offset.substitute({loop.name: Dim.var(name)}), (*node.lookups, (name, to)))

    return rewrite([root], change)[0]


def _start(
    host: Host, step: Launch, stem: str, schedule: Callable[[Writer, Kernel], Tiling], copies: Copies | None
) -> None:
    if host.stretches:
        step = host.stretches.placed(step)
    slots = list(step.slots)
    out = Writer([value.name or "tensor" for value in slots])
    if copies:
        _enter(out, slots, copies)
    tiling = schedule(out, step.kernel)
    picked: Mapping[ir.Value, object] = copies.picked if copies else {}
    out.pointers = [name for name, value in zip(out.pointers, slots, strict=True) if value not in picked]
    slots = [value for value in slots if value not in picked]
    extents = tuple(map(copies.largest, tiling.extents)) if copies else tiling.extents
    name = host.module.kernel(
        stem,
        comment(step.span),
        out,
        [tensor(value).dtype for value in slots],
        replace(tiling, extents=extents),
    )
    buffers = list(map(host.buffer, slots))
    sizes = [host.dim(Dim.of_atom(atom)) for atom in out.sizes]
    words = [name, listed(buffers), listed(sizes), tiling.function, listed(map(host.dim, extents))]
    words += [f"copies={host.dim(copies.count)}"] if copies else []
    kernel = step.kernel
    reread = [step.slots[x.slot] for x in kernel.targets if kernel.accumulate or kernel.reads(x.slot)]
    words += [f"rewritten={listed(map(host.buffer, reread))}"] if reread else []
    host.add(f"launch(device, {', '.join(words)})")


def _enter(out: Writer, slots: list[ir.Value], copies: Copies) -> None:
    """The start of a kernel that does one pass of many. What it reads for that joins the slots."""

    def slot_of(value: ir.Value) -> int:
        if value not in slots:
            slots.append(value)
            out.pointers.append(out.names.fresh(value.name or "tensor"))
        return slots.index(value)

    index = out.local[copies.index] = out.let("copy", "tl.program_id(1).to(INDEX)")
    if copies.limit:
        out.leave_unless(f"{index} < tl.load({out.pointers[slot_of(copies.limit)]})")
    for name, formula in copies.measured.items():
        (value,) = renumbered([formula.value], list(map(slot_of, formula.inputs)))
        out.local[name] = out.let(name, f"{Frame(out, ()).value(value)}.to(INDEX)")
    for buffer in [value for value in slots if value in copies.picked]:
        (position, items), name = copies.picked[buffer], out.pointers[slots.index(buffer)]
        for n, item in enumerate(items):
            pointer = out.pointers[slot_of(item)]
            out.add(
                f"{name} = " + (f"tl.where({out.size(position)} == {n}, {pointer}, {name})" if n else pointer)
            )
