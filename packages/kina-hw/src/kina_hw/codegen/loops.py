"""The loops of every kernel that is not a tiled contraction."""

from __future__ import annotations

from dataclasses import replace

from kina_hw.codegen import costs, lookahead, tasks
from kina_hw.codegen.scope import Scope
from kina_hw.numerics import elements
from kina_hw.numerics.reductions import Monoid
from kina_hw.plan.expressions import Expr, Fold, Loop, Nest, nodes, outer_folds, volume
from kina_hw.plan.steps import Kernel
from kina_hw.tile.builder import Builder, Variable, assign, current
from kina_hw.tile.term import Term

# Tasks start on a multiple of this, so that only the last has a masked tail.
_ALIGNMENT = 64
# A fold of a whole tensor is cut into at most this many pieces, whatever the number of threads.
_MOST_PIECES = 64
# Storing a value and loading it back costs about this many instructions.
_WORTH_KEEPING = 12
_MOST_UNROLLED = 128
_ROWS_AHEAD = 16


def emit_loops(scope: Scope, call: Term, kernel: Kernel) -> None:
    _Nest(kernel, scope.builder).emit(scope, call)


class _Nest:
    def __init__(self, kernel: Kernel, builder: Builder) -> None:
        self.kernel, self.builder, self.target = kernel, builder, kernel.targets[0]
        self.dtype = self.target.dtype
        self.roots = [*kernel.values, *kernel.position.children]
        self.folds = outer_folds(self.roots)
        self.vectorised = bool(kernel.loops) and self._vectorises(kernel.loops[-1])
        # An output that the kernel does not read can serve as scratch memory.
        spare = self.vectorised and not kernel.reads(self.target.slot)
        self.kept = self._worth_keeping(kernel.loops[-1]) if spare else None
        self.busiest = self._busiest_pass() if self.vectorised and kernel.loops[1:] else None

    def _busiest_pass(self) -> Expr | None:
        """Of several passes over a row, the one with most work to do while the next row arrives."""
        last, (value, *_) = self.kernel.loops[-1], self.kernel.values
        passes = {x: costs.iteration_cost([x.body], last) for x in self.folds if x.loops == (last,)}
        if not passes:
            return None
        saved = costs.iteration_cost([self.kept], last) if self.kept else 0
        own: dict[Expr, int] = {value: costs.iteration_cost(self.roots, last) - saved}
        return max((own | passes).items(), key=lambda item: item[1])[0]

    def _fetch_next_row(self, scope: Scope) -> None:
        lookahead.fetch(scope, self.kernel.expressions, self.kernel.loops[-2], 1)

    def _vectorises(self, last: Loop) -> bool:
        if self.kernel.scan:
            return costs.locality([self.kernel.position], last) > 0
        return last.name not in self.kernel.serial and costs.vectorises(self.roots, last)

    def _worth_keeping(self, last: Loop) -> Expr | None:
        """What a fold over a row computes and the row's own pass would repeat: softmax's exponential."""
        passes = [x for fold in self.folds if fold.loops == (last,) for x in fold.factors or [fold.body]]
        early, late = (
            nodes(roots, lambda node: not isinstance(node, Fold)) for roots in (passes, self.roots)
        )
        every_loop = {loop.name for loop in self.kernel.loops}
        common = [
            node for node in late if node in early and node.dtype is self.dtype and node.free == every_loop
        ]
        best = max(common, key=lambda node: costs.iteration_cost([node], last), default=None)
        return best if best and costs.iteration_cost([best], last) >= _WORTH_KEEPING else None

    def _shared_loops(self) -> Nest:
        """The outer loops that threads may share without repeating a fold or racing on an element."""
        loops = self.kernel.loops
        ends = [n for n, loop in enumerate(loops) if loop.name in self.kernel.serial]
        for fold in self.folds:
            ends.append(
                max((n + 1 for n, loop in enumerate(loops) if loop.name in fold.free), default=len(loops))
            )
        return loops[: min(ends, default=len(loops))]

    def emit(self, scope: Scope, call: Term) -> None:
        loops, shared = self.kernel.loops, self._shared_loops()
        if self.kept:
            scope = replace(scope, on_computed=(self.kept, self._store))
        if isinstance(self.busiest, Fold):
            scope = replace(scope, on_step=(self.busiest, self._fetch_next_row))
        if not loops:
            for fold in self.folds:
                scope.known[fold] = _fold_in_pieces(scope, call, fold)
        if not shared:
            self._inner(scope, loops)
            return
        work = costs.work(self.roots, (*loops, *filter(None, [self.kernel.scan])))
        multiple = _ALIGNMENT if self.vectorised and shared == loops else 1
        items = scope.dim(volume(shared))
        with (
            tasks.shared(call, items, scope.dim(work), multiple) as (start, stop, _),
            scope.inside({}).runs(shared, start, stop, self.roots) as run,
        ):
            self._inner(run.scope, loops[len(shared) - 1 :], (run.start, run.stop))

    def _inner(self, scope: Scope, loops: Nest, span: tuple[Term, Term] | None = None) -> None:
        if not loops:
            self._write(scope)
            return
        loop = loops[0]
        span = span or (self.builder.index(0), scope.dim(loop.extent))
        scope.hoist(self.roots)
        if loops[1:] or not self.vectorised:
            with self.builder.range(*span) as i:
                self._inner(scope.inside({loop: i}), loops[1:])
            return
        # Several vectors in flight hide the latency of a chain of instructions; a huge body is left alone.
        unroll = 4 if costs.iteration_cost(self.roots, loop) < _MOST_UNROLLED else 1
        scope.vectors(loop, span, scope.vector_width(self.roots), unroll, lambda inner, _: self._write(inner))

    def _write(self, scope: Scope) -> None:
        kernel = self.kernel
        if self.busiest is kernel.values[0]:
            self._fetch_next_row(scope)
        elif kernel.loops[1:] and not self.folds and scope.lanes and scope.lanes.mask is not None:
            # Short rows have only masked vectors, which otherwise wait for every line of memory.
            lookahead.fetch(scope, kernel.expressions, kernel.loops[-2], _ROWS_AHEAD)
        if self.kept:
            scope.known[self.kept] = scope.load(self.target)
        if kernel.scan:
            lanes = scope.lanes.count if scope.lanes else 1
            # Adding to a negative zero changes nothing, not even a sign.
            total = Variable(self.builder.constant(-0.0, elements.register(self.dtype), lanes))
            with self.builder.range(0, scope.dim(kernel.scan.extent), carry=[total]) as i:
                inner = scope.inside({kernel.scan: i})
                total.value += inner.value(kernel.values[0])
                self._store(inner, elements.narrow(total.value, self.dtype))
        elif kernel.accumulate:
            self._store(
                scope, elements.narrow(scope.load(self.target) + scope.value(kernel.values[0]), self.dtype)
            )
        else:
            scope.write(kernel)

    def _store(self, scope: Scope, value: Term) -> None:
        scope.store(self.target, value)


def _fold_in_pieces(scope: Scope, call: Term, fold: Fold) -> Term:
    """A fold that no loop surrounds, shared among threads along its own first loop."""
    builder, monoid = scope.builder, Monoid(fold.kind, fold.body.dtype)
    work, extent = scope.dim(costs.work([fold], ())), scope.dim(fold.loops[0].extent)
    if work.constant is not None and work.constant < 2 * tasks.GRAIN:
        return scope.value(fold)
    wanted = (work // tasks.GRAIN).at_most(_MOST_PIECES).at_least(1)
    share = extent.ceil_div(wanted).round_up(1 if fold.loops[1:] else _ALIGNMENT).at_least(1)
    count = extent.ceil_div(share)
    state = [Variable(term) for term in monoid.identity(builder, 1)]
    partials = [builder.stack(_MOST_PIECES * 8) for _ in state]
    with builder.parallel(call, count) as (piece, _):
        start = piece * share
        found = scope.inside({}).fold(fold, (start, (start + share).at_most(extent)))
        for partial, term in zip(partials, found, strict=True):
            partial.offset(piece * 8).store(term)
    with builder.range(0, count, carry=state) as piece:
        loaded = tuple(p.offset(piece * 8).load(x.value.scalar) for p, x in zip(partials, state, strict=True))
        assign(state, monoid.merge(current(state), loaded))
    return state[-1].value
