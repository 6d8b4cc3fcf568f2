"""Decides which values are stored, and which are computed inside the kernels that use them.

The walk goes backwards, so every use of a value, with the point at which it is wanted, is known when its
definition is reached. A value is fused only if that repeats no real work.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

from kina_hw.numerics.arithmetic import cost
from kina_hw.plan.expressions import Nest
from kina_hw.plan.indexing import Indexer, Point
from kina_hw.plan.pieces import Pieces
from kina_hw.plan.steps import is_buffer, shape, tensor
from kina_smt import Dim
from kina_types.core import ir, ops
from kina_types.core.walk import blocks_of, nested

VIEWS = (ops.Reshape, ops.Transpose, ops.Broadcast, ops.Slice, ops.Windows)
_FOLDS = (ops.Reduce, ops.Contract)
_FORMULAS = (*VIEWS, *_FOLDS, ops.Iota, ops.Size, ops.Map, ops.Gather)

# Longer chains are cut, which bounds both the size of a kernel and the recursion that builds it.
_MOST_FUSED = 128
# A formula of at most this cost that reads no tensor, such as a causal mask, is recomputed wherever it is
# used.
_MOST_RECOMPUTED = 8
_LEAST_TILED = 4096


def is_formula(statement: ir.Statement) -> bool:
    """Whether each element of the result is an expression of the operands' elements."""
    if isinstance(statement.op, ops.Constant):
        return len(set(map(repr, statement.op.values))) <= 1
    return isinstance(statement.op, _FORMULAS)


def is_tiled(statement: ir.Statement) -> bool:
    """Whether a statement is a contraction that reuses one of its operands, or both."""
    op = statement.op
    if not isinstance(op, ops.Contract):
        return False
    left, right = statement.operands
    extents = dict(zip(op.left + op.right, shape(left) + shape(right), strict=True))
    real = {label for label, extent in extents.items() if extent.constant != 1}
    work = prod(extents.values(), start=Dim.of(1)).constant
    reuses = real - set(op.left) or real - set(op.right)
    return bool(reuses and real - set(op.result)) and (work is None or work >= _LEAST_TILED)


@dataclass(eq=False, slots=True)
class _Site:
    """A kernel. `open` turns false when it can take no more folds, and `folds` true when it has one."""

    block: ir.Block
    order: int
    loops: Nest
    open: bool = True
    folds: bool = False


@dataclass(frozen=True, slots=True)
class _Use:
    """`repeated` means the site wants some elements many times, in a way that the point does not show.

    `fold` is the innermost reduction that the use is in.
    """

    site: _Site
    point: Point
    repeated: bool = False
    depth: int = 0
    fold: ir.Statement | None = None


def stored_values(
    function: ir.Function, indexer: Indexer, pieces: Pieces, fused: Mapping[ir.Value, bool]
) -> set[ir.Value]:
    placer = _Placer(function, indexer, pieces, fused)
    placer.block(function.body)
    return placer.stored


class _Placer:
    def __init__(
        self, function: ir.Function, indexer: Indexer, pieces: Pieces, fused: Mapping[ir.Value, bool]
    ) -> None:
        self.indexer, self.pieces, self.fused = indexer, pieces, fused
        self.stored: set[ir.Value] = set()
        self.uses: dict[ir.Value, set[_Use]] = defaultdict(set)
        self.order: dict[ir.Statement, int] = {}
        self.overwritten: dict[ir.Value, list[int]] = defaultdict(list)
        self.recomputed: dict[ir.Value, int] = {}
        self.epilogues: set[ir.Value] = set()
        self.computed: set[ir.Value] = set()
        self.rearranged: set[ir.Value] = set()
        self.users = Counter(value for each in nested(function.body) for value in set(each.operands))
        for order, statement in enumerate(nested(function.body)):
            self.order[statement] = order
            self._survey(statement, order)

    def _survey(self, statement: ir.Statement, order: int) -> None:
        op, operands = statement.op, statement.operands
        if isinstance(op, ops.Map | ops.Contract) and not _widens(statement):
            self.computed.update(statement.results)
        if isinstance(op, ops.Transpose) and operands[0] in self.computed and self.users[operands[0]] == 1:
            self.rearranged.update(statement.results)
        follows = isinstance(op, ops.Map) and any(
            x in self.epilogues and self.users[x] == 1 for x in operands
        )
        if follows or is_tiled(statement):
            self.epilogues.update(statement.results)
        if isinstance(op, ops.Update | ops.Scatter):
            self.overwritten[operands[0]].append(order)
        elif isinstance(op, ops.For | ops.While):
            for carried in filter(is_buffer, operands):
                self.overwritten[carried].append(order)
        elif is_formula(statement) and not isinstance(op, (*_FOLDS, ops.Gather)):
            unknown = _MOST_RECOMPUTED + 1
            total = sum(self.recomputed.get(value, unknown) for value in operands if is_buffer(value))
            total += cost(op.function) if isinstance(op, ops.Map) else 0
            if total <= _MOST_RECOMPUTED:
                self.recomputed[statement.results[0]] = total

    def block(self, block: ir.Block) -> None:
        self._claim(block.results, block, len(self.order))
        for statement in reversed(block.statements):
            if is_formula(statement):
                self._formula(statement, block)
                continue
            operands = statement.operands
            match statement.op:
                case ops.Concat():
                    for piece, _ in self.pieces.of(statement):
                        self.uses[piece].add(self._kernel(statement, block, shape(piece)))
                case ops.Update() | ops.Scatter():
                    self._claim(operands[:1], block, self.order[statement])
                    use = self._kernel(statement, block, shape(operands[1]))
                    use.site.open = isinstance(statement.op, ops.Update)
                    for operand in operands[1:]:
                        self.uses[operand].add(use)
                case ops.Cumulate():
                    use = self._kernel(statement, block, shape(operands[0]))
                    use.site.open = False
                    self.uses[operands[0]].add(use)
                case op:
                    if isinstance(op, ops.For | ops.While):
                        self._claim(operands, block, self.order[statement])
                    else:
                        self.stored.update(operands)
                    for inner in reversed(blocks_of(statement.op)):
                        self.block(inner)

    def _claim(self, values: Sequence[ir.Value], block: ir.Block, order: int) -> None:
        """Buffers that are given away. Zeros and their like are written afresh for each, and never copied."""
        for value in values:
            if is_buffer(value) and value in self.recomputed:
                loops, point = self.indexer.nest(shape(value))
                self.uses[value].add(_Use(_Site(block, order, loops), point))
            else:
                self.stored.add(value)

    def _kernel(self, statement: ir.Statement, block: ir.Block, extents: Point) -> _Use:
        loops, point = self.indexer.nest(extents)
        return _Use(_Site(block, self.order[statement], loops), point)

    def _formula(self, statement: ir.Statement, block: ir.Block) -> None:
        (value,) = statement.results
        uses = self.uses.pop(value, set())
        if uses and not (self.fused[value] if value in self.fused else self._fuses(statement, block, uses)):
            self.stored.add(value)
        if value in self.stored:
            uses = {self._kernel(statement, block, shape(value))}
        if not all(self.indexer.is_affine(statement, use.point) for use in uses):
            self.stored.add(statement.operands[0])  # Its buffer is then also the result's.
            return
        tiled = is_tiled(statement)
        for outer in uses:
            use = replace(outer, fold=statement) if isinstance(statement.op, _FOLDS) else outer
            if isinstance(statement.op, _FOLDS):
                use.site.folds = True
                use.site.open &= not tiled
            points = self.indexer.access(statement, use.point).points
            everywhere = tuple(coordinate for point in points for coordinate in point)
            for n, (operand, point) in enumerate(zip(statement.operands, points, strict=True)):
                repeats = n == 0 and isinstance(statement.op, ops.Windows | ops.Gather)
                repeats |= tiled and self.indexer.depth(point) != self.indexer.depth(everywhere)
                self.uses[operand].add(
                    replace(use, point=point, repeated=use.repeated or repeats, depth=use.depth + 1)
                )

    def _fuses(self, statement: ir.Statement, block: ir.Block, uses: set[_Use]) -> bool:
        op, (value,) = statement.op, statement.results
        if not statement.operands:
            return True
        if not is_buffer(value) or max(use.depth for use in uses) > _MOST_FUSED:
            return False
        # Reading an operand after it has been assigned to would force the assignment to copy all of it.
        last = max(use.site.order for use in uses)
        if any(
            self.order[statement] < when < last for x in statement.operands for when in self.overwritten[x]
        ):
            return False
        elsewhere = any(use.site.block is not block for use in uses)
        if value in self.rearranged and elsewhere and value not in self.recomputed:
            return False  # Its operand would be stored anyway, and this is the order that the loop asks for.
        if isinstance(op, VIEWS) or value in self.recomputed or _widens(statement):
            return True
        use, *_ = uses
        depth = self.indexer.depth(use.point)
        alone = all(
            (other.site, other.point, other.repeated) == (use.site, use.point, False) for other in uses
        )
        if value in self.epilogues and len({other.fold for other in uses}) > 1:
            return False  # Once, as the contraction is written, rather than in each pass over a row.
        if not alone or elsewhere or depth is None:
            return False
        if is_tiled(statement):
            covers = {loop.variable for loop in use.site.loops} == {x for x in use.point if x.constant != 0}
            return use.site.open and not use.site.folds and covers
        return not isinstance(op, _FOLDS) or (use.site.open and depth > 0)


def _widens(statement: ir.Statement) -> bool:
    """A cast to a larger type costs less to repeat than its result costs to read."""
    if statement.op != ops.Map("cast"):
        return False
    return tensor(statement.operands[0]).dtype.bytes < tensor(statement.results[0]).dtype.bytes
