"""Z-Contract: which loops compute a contraction that has a sparse operand."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from kina_smt import Dim
from kina_sparse.stored import faults
from kina_sparse.stored.assembly import convert, require_narrow
from kina_sparse.stored.building import Emitter, tensor
from kina_sparse.stored.knowledge import Contraction, Labels
from kina_sparse.stored.patterns import Pattern, Sparse, by_rows
from kina_sparse.stored.products import sparse_product
from kina_types.core import ops
from kina_types.core.ir import Statement, Value


def of_entries(sparse: Sparse, labels: Labels, other: Value, its: Labels, result: Labels) -> Contraction:
    extents = dict(zip((*its, *labels), (*tensor(other).dims, *sparse.pattern.shape), strict=True))
    return Contraction(sparse, labels, result, extents, ((other, its),))


def is_partly_sparse(contraction: Contraction) -> bool:
    """Whether its result spans axes on which entries are scattered, so is mostly zeros if it is stored."""
    levels = contraction.sparse.pattern.levels
    kept = [level for level in levels if contraction.labels[level.axis] in contraction.result]
    spans = len({level.axis for level in kept}) > 1 and contraction.kind == "sum"
    return spans and (kept != list(levels[: len(kept)]) or any(level.kind != "dense" for level in kept))


def chained(first: Contraction, labels: Labels, other: Value, its: Labels, result: Labels) -> Contraction:
    """Z-Chain: the contraction of `first`, whose axes have `labels`, with another tensor, as one."""
    fresh = itertools.count(max(first.extents) + 1)
    names = dict(zip(labels, first.result, strict=True))
    names |= {label: next(fresh) for label in its if label not in names}
    own = tuple(names[label] for label in its)
    return replace(
        first,
        result=tuple(names[label] for label in result),
        extents={**dict(zip(own, tensor(other).dims, strict=True)), **first.extents},
        factors=(*first.factors, (other, own)),
    )


def both_sparse(emitter: Emitter, statement: Statement, op: ops.Contract, sides: Sequence[Sparse]) -> Sparse:
    """In the operands' format if they have one, and otherwise by rows."""
    summed = [label for label in op.left if label not in op.result]
    if (len(op.left), len(op.right), len(op.result), len(summed)) != (2, 2, 2, 1):
        raise faults.unsupported(statement, "two sparse tensors multiply as matrices, or entry by entry")
    pairs = sorted(zip(sides, (op.left, op.right), strict=True), key=lambda pair: op.result[0] not in pair[1])
    left, right = (
        replace(side, pattern=side.pattern.transposed([labels.index(label) for label in wanted]))
        for (side, labels), wanted in zip(
            pairs, ((op.result[0], *summed), (*summed, op.result[1])), strict=True
        )
    )
    by_columns = left.pattern.levels[0].axis == right.pattern.levels[0].axis == 1
    factors = [_flipped(right), _flipped(left)] if by_columns else [left, right]
    product = sparse_product(emitter, *(convert(emitter, factor, by_rows(0)) for factor in factors))
    product = _flipped(product) if by_columns else product
    agree = left.pattern.format == right.pattern.format
    if agree:
        product = convert(emitter, product, left.pattern.format)
    chosen = not agree or left.pattern.chosen or right.pattern.chosen
    return replace(product, pattern=replace(product.pattern, chosen=chosen))


def selected(emitter: Emitter, matrix: Sparse, axis: int, indices: Value) -> Sparse:
    """Rows or columns in any order, as the product with a matrix that has a single 1 in each row."""
    (count,) = tensor(indices).dims
    require_narrow(emitter, [count])
    arrays = emitter.tabulate(count + 1, lambda _, row: row), emitter.cast(indices, emitter.index)
    pattern = Pattern(by_rows(0), ((), arrays), (count, matrix.pattern.shape[axis]))
    ones = emitter.spread(emitter.cast(emitter.size(Dim.of(1)), matrix.dtype), [count])
    rows = convert(emitter, _flipped(matrix) if axis else matrix, by_rows(0))
    product = sparse_product(emitter, Sparse(pattern, ones), rows)
    result = convert(emitter, _flipped(product) if axis else product, matrix.pattern.format)
    return replace(result, pattern=replace(result.pattern, chosen=matrix.pattern.chosen))


def _flipped(matrix: Sparse) -> Sparse:
    return replace(matrix, pattern=matrix.pattern.transposed((1, 0)))
