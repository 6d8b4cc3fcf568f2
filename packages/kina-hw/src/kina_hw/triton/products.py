"""Kernels that use `tl.dot`: matrix products, convolutions and attention.

Loops are sorted into rows, columns, terms and batches, and each kind is flattened, so a view of an operand
costs only index arithmetic. The left operand may itself be a formula of products, computed tile by tile: that
is attention, whose scores are then never stored.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kina_hw.plan.expressions import Apply, Expr, Fold, Loop, Nest, Position, Read, nodes, outer_folds, volume
from kina_hw.plan.steps import Kernel
from kina_hw.triton import arithmetic
from kina_hw.triton.attention import Softmaxed, Visible
from kina_hw.triton.rows import accumulate, accumulator
from kina_hw.triton.text import grouped
from kina_hw.triton.writer import UNIT, Axis, Frame, Tiling, Writer
from kina_smt import Dim
from kina_types.core.types import DType


@dataclass(frozen=True, slots=True)
class Product:
    """Without `right`, the fold is a reduction of `left`. `inner` has the products that `left` is made of.

    With `softmax`, `left` stands for its softmax along the terms.
    """

    fold: Fold
    left: Expr
    right: Expr | None
    batches: Nest
    rows: Nest
    columns: Nest
    inner: tuple[Fold, ...]
    softmax: bool
    visible: Visible | None


def _on(node: Expr, loops: Nest) -> bool:
    return any(loop.name in node.free for loop in loops)


def _inner(root: Expr, terms: Nest) -> tuple[Fold, ...]:
    """The products in an expression that have the terms of the fold around them on just one side."""
    return tuple(
        fold
        for fold in outer_folds([root])
        if fold.tiled and fold.dtype is DType.F32 and sum(_on(x, terms) for x in fold.factors) == 1
    )


def find_product(kernel: Kernel, softmax: Softmaxed | None, visible: Visible | None) -> Product | None:
    for fold in outer_folds(kernel.expressions):
        if not fold.dtype.is_float or fold.kind.startswith("arg"):
            continue
        shapes: list[tuple[Expr, Expr | None]] = [(fold.body, None)]
        if fold.tiled:
            side = int(bool(_inner(fold.factors[1], fold.loops))) if softmax is None else softmax.side
            shapes.insert(0, (fold.factors[side], fold.factors[1 - side]))
        for left, right in shapes:
            inner, online = _inner(left, fold.loops), fold.tiled and softmax is not None
            others = [x for each in inner for x in each.factors if _on(x, fold.loops)] + (
                [right] if right else []
            )
            rows = tuple(
                x for x in kernel.loops if x.name in left.free and not any(_on(y, (x,)) for y in others)
            )
            columns = tuple(x for x in kernel.loops if right and x.name in right.free - left.free)
            masked = _masked(left, rows, fold.loops, visible)
            rows = (masked,) if masked else rows
            if online or (rows and (columns if right else inner)):
                batches = tuple(x for x in kernel.loops if x not in rows + columns)
                return Product(
                    fold, left, right, batches, rows, columns, inner, online, visible if masked else None
                )
    return None


def _masked(left: Expr, rows: Nest, terms: Nest, visible: Visible | None) -> Loop | None:
    """The loop that the mask compares the terms with."""
    if visible is None or [loop.extent for loop in terms] != [visible.terms]:
        return None
    compared = [x for x in nodes([left], lambda node: not isinstance(node, Read)) if isinstance(x, Position)]
    found = [loop for loop in rows if loop.extent == visible.rows]
    return found[0] if len(found) == 1 and any(found[0].name in x.free for x in compared) else None


def _source(node: Expr) -> Expr:
    """An operand before it was widened."""
    widens = isinstance(node, Apply) and node.function == "cast" and node.dtype is DType.F32
    return node.children[0] if widens and node.children[0].dtype in arithmetic.HALVES else node


def _sources(factors: Sequence[Expr]) -> Sequence[Expr]:
    sources = list(map(_source, factors))
    return sources if sources[0].dtype is sources[1].dtype else factors


def _operand(frame: Frame, node: Expr, terms: Axis) -> str:
    """In its own element type, with zeros beyond the last term. A plain load can then be pipelined."""
    if isinstance(node, Read) and len(frame.axes_of(node)) == len(frame.axes):
        return frame.out.let("operand", frame.load(node))
    name = frame.out.let("operand", f"tl.where({frame.inside([terms])}, {frame.filled(node)}, 0)")
    return frame.out.let("operand", arithmetic.stored(name, node.dtype))


def _left_frame(out: Writer, product: Product, row: Axis, term: Axis) -> Frame:
    frame = Frame(out, (row, term), reciprocals=bool(product.inner))
    for n, fold in enumerate(product.inner):
        left, right = sorted(_sources(fold.factors), key=lambda x: _on(x, product.fold.loops))
        total = frame.known[fold] = accumulator(out, fold, frame.shape)
        # The bound is a constant, so a loop of one pass disappears, and the left operand is loaded once.
        with out.sweep("feature", fold.loops, f"BLOCK_F{n}", stop=f"FEATURES{n}") as feature:
            a = _operand(Frame(out, (row, feature)), left, feature)
            b = _operand(Frame(out, (feature, term)), right, feature)
            out.add(f"{total} = dot({a}, {b}, {total})")
    return frame


def _range(out: Writer, product: Product, top: str) -> tuple[str, str]:
    """The terms that the mask does not hide from every row of the tile. One always stays."""
    first, stop = "0", out.size(volume(product.fold.loops))
    for bound in sorted(product.visible.bounds if product.visible else (), key=lambda x: not x.upper):
        edge = top if bound.offset.constant == 0 else f"{top} + {grouped(out.dim(bound.offset))}"
        if bound.upper:
            stop = out.let("stop", f"tl.minimum({stop}, tl.maximum({edge} + BLOCK_M, 1))")
        else:
            first = out.let(
                "first", f"tl.maximum({first}, tl.minimum({edge}, {stop} - 1)) // BLOCK_K * BLOCK_K"
            )
    return first, stop


def write(out: Writer, kernel: Kernel, softmax: Softmaxed | None, visible: Visible | None) -> Tiling:
    product = find_product(kernel, softmax, visible)
    assert product
    counts = [volume(loops) for loops in (product.batches, product.rows, product.columns, product.fold.loops)]
    down = out.let("tiles down", f"tl.cdiv({out.size(counts[1])}, BLOCK_M)")
    across = out.let("tiles across", f"tl.cdiv({out.size(counts[2])}, BLOCK_N)")
    out.leave_unless(f"tl.program_id(0) < {grouped(out.dim(counts[0]))} * {down} * {across}")
    out.add(f"batch, tile_m, tile_n = tile_of(tl.program_id(0).to(INDEX), {down}, {across})")
    out.fixed |= out.unflattened("batch", product.batches)
    top = out.let("top", "tile_m * BLOCK_M")
    row, span = out.axis("row", product.rows, top, "BLOCK_M"), _range(out, product, top)
    if product.right is None:
        column, total = UNIT, _reduce(out, product, row, span)
    else:
        column = out.axis("column", product.columns, "tile_n * BLOCK_N", "BLOCK_N")
        narrow = all(target.dtype in arithmetic.HALVES for target in kernel.targets)
        pieces = 1 if softmax and softmax.rounded else 2 if narrow else 3
        total = _multiply(out, product, row, column, span, pieces)
    Frame(out, (row, column), {product.fold: total}).store(kernel)
    folds = product.inner or (product.fold,)
    width = Dim.of(max(_sources(fold.factors)[0].dtype.bytes for fold in folds))
    blocks = ["BLOCK_M", "BLOCK_N", "BLOCK_K"]
    blocks += [f"{stem}{n}" for n in range(len(product.inner)) for stem in ("BLOCK_F", "FEATURES")]
    function = "attention_tiles" if product.inner else "product_tiles"
    return Tiling(function, (*counts, width, *[volume(fold.loops) for fold in product.inner]), tuple(blocks))


def _reduce(out: Writer, product: Product, row: Axis, span: tuple[str, str]) -> str:
    fold = product.fold
    total = accumulator(out, fold, "(BLOCK_M, BLOCK_K)")
    with out.sweep("term", fold.loops, "BLOCK_K", *span) as term:
        accumulate(_left_frame(out, product, row, term), fold, total)
    return out.let(fold.kind, arithmetic.reduced(fold.kind, total, fold.dtype, 1))


def _multiply(
    out: Writer, product: Product, row: Axis, column: Axis, span: tuple[str, str], pieces: int
) -> str:
    """In attention, f32 weights meet 16-bit values in so many `pieces`, and so stay on tensor cores."""
    assert product.right
    fold, (left, right) = product.fold, _sources([product.left, product.right])
    if product.softmax:
        left, right = product.left, product.right
        out.add('highest = tl.full((BLOCK_M, 1), float("-inf"), tl.float32)')
        out.add("mass = tl.zeros((BLOCK_M, 1), tl.float32)")
    # The pieces of f16 have little range, which is enough only for weights of at most 1.
    splits = arithmetic.HALVES if product.softmax else (DType.BF16,) if product.inner else ()
    split = left.dtype is DType.F32 and _source(right).dtype in splits
    total = accumulator(out, fold, "(BLOCK_M, BLOCK_N)")
    with out.sweep("term", fold.loops, "BLOCK_K", *span) as term:
        frame = _left_frame(out, product, row, term)
        a = _weights(frame, left, total) if product.softmax else _operand(frame, left, term)
        b = _operand(Frame(out, (term, column)), _source(right) if split else right, term)
        call = f"dot_in_pieces({a}, {b}, {total}, {pieces})" if split else f"dot({a}, {b}, {total})"
        out.add(f"{total} = {call}")
    if not product.softmax:
        return total
    return out.let("average", f"divide({total}, tl.where({out.size(volume(fold.loops))} > 0, mass, 1.0))")


def _weights(frame: Frame, scores: Expr, total: str) -> str:
    """The online softmax: weights are relative to the highest score so far, and sums are rescaled to it."""
    inside, value = frame.inside(frame.axes[1:]), frame.filled(scores)
    for line in (
        f'scores = tl.where({inside}, {value}, float("-inf"))',
        "raised = tl.maximum(highest, tl.max(scores, 1, keep_dims=True))",
        'shift = tl.where(raised == float("-inf"), 0.0, raised)',
        "weights = tl.exp(scores - shift)",
        "scale = tl.exp(highest - shift)",
        "mass = mass * scale + tl.sum(weights, 1, keep_dims=True)",
        f"{total} *= scale",
        "highest = raised",
    ):
        frame.out.add(line)
    return "weights"
