"""The rules of `specs/sparsity.md` for tensor operations: each finds what its result is, and writes the code.

Dense statements are written as they come. One that turns out to be only sampled is swept away afterwards.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from math import prod

from kina_smt import Dim
from kina_sparse.stored import contractions, faults, rearranging
from kina_sparse.stored.accumulation import accumulate, plain, reduced, unstored
from kina_sparse.stored.assembly import convert, listed, no_entries, non_zeros, stored_as
from kina_sparse.stored.building import Emitter, Nest, tensor
from kina_sparse.stored.elementwise import annihilating, fill_of
from kina_sparse.stored.knowledge import Contraction, Fill, Knowledge
from kina_sparse.stored.merging import merged
from kina_sparse.stored.patterns import Cursor, Pattern, Sparse, at_entries, everywhere
from kina_sparse.stored.sampling import Background, Sampler, sample
from kina_types.core import nests, ops
from kina_types.core.ir import Statement, Value
from kina_types.core.nests import Expr
from kina_types.core.refinements import Format
from kina_types.core.types import DType

_SUMS = ("add", "subtract")
_VIEWS = (ops.Broadcast, ops.Reshape, ops.Transpose, ops.Slice)


class Inference:
    def __init__(self, emitter: Emitter) -> None:
        self.emitter, self.known = emitter, Knowledge()

    def on(self, value: Value, pattern: Pattern) -> Sparse:
        return Sparse(pattern, sample(self.emitter, self.known, value, pattern))

    def densified(self, value: Value) -> Value:
        """For where the program asks for it."""
        if value in self.known.filled:
            definition = self.known.definitions[value]
            if isinstance(definition.op, ops.Map):
                op, operands = definition.op, map(self.densified, definition.operands)
                return self.emitter.once(
                    ("dense", value), lambda: self.emitter.emit(op, [*operands], tensor(value))
                )
            shape = tensor(value).dims
            return self.emitter.reshape(self.on(value, everywhere(shape)).values, shape)
        sparse = self.known.sparse.get(value)
        return accumulate(self.emitter, self.known, plain(sparse)) if sparse else value

    def converted(self, value: Value, format_: Format) -> Sparse:
        if sparse := self.known.sparse.get(value):
            return convert(self.emitter, sparse, format_)
        if self.known.is_zero(value):
            nothing = stored_as(self.emitter, no_entries(self.emitter, tensor(value)), format_)
            return replace(nothing, pattern=replace(nothing.pattern, empty=True))
        return stored_as(self.emitter, non_zeros(self.emitter, value), format_)

    def statement(self, statement: Statement) -> None:
        """One that has no blocks."""
        known, op, operands = self.known, statement.op, statement.operands
        known.definitions.update(dict.fromkeys(statement.results, statement))
        match op:
            case ops.Convert(format_):
                self._convert(statement, format_)
            case ops.Stored(format_):
                known.sparse[statement.results[0]] = self._stored(statement, format_)
            case ops.Like():
                self._like(statement)
            case ops.Placed() | ops.Structured() if not known.is_dense(operands[0]):
                self.statement(replace(statement, op=ops.Map("cast")))
            case ops.Map(function):
                self._map(statement, function)
            case _ if all(map(known.is_dense, operands)):
                self._dense(statement)
            case ops.Print():
                self._print(statement, op)
            case ops.Contract():
                self._contract(statement, op)
            case ops.Reduce():
                self._reduce(statement, op)
            case _:
                self._move(statement)
        if isinstance(op, ops.Contract) and any(map(known.is_zero, operands)):
            known.fills[statement.results[0]] = Fill(0)

    # Dense operands.

    def _dense(self, statement: Statement) -> None:
        known, op, operands = self.known, statement.op, statement.operands
        if chain := self._chain(statement):
            self._accumulate(statement, chain)
            return
        self.emitter.statements.append(statement)
        if isinstance(op, ops.Constant) and len(set(op.values)) == 1:
            known.fills[statement.results[0]] = Fill(op.values[0])
        elif isinstance(op, _VIEWS) and operands[0] in known.fills:
            known.fills[statement.results[0]] = known.fills[operands[0]]

    def _chain(self, statement: Statement) -> Contraction | None:
        """Z-Chain: the statement as part of the contraction that an operand comes from."""
        operands = statement.operands
        for side, operand in enumerate(operands):
            if not (first := self.known.contractions.get(operand)):
                continue
            own = tuple(range(len(first.result)))
            match statement.op:
                case ops.Contract(left, right, result):
                    labels = (left, right)
                    return contractions.chained(
                        first, labels[side], operands[1 - side], labels[1 - side], result
                    )
                case ops.Map("multiply"):
                    return contractions.chained(first, own, operands[1 - side], own, own)
                case ops.Transpose(permutation):
                    return replace(first, result=tuple(first.result[axis] for axis in permutation))
                case ops.Reduce("sum", axes, keepdims=False):
                    kept = tuple(first.result[axis] for axis in own if axis not in axes)
                    return replace(first, result=kept)
        return None

    def _accumulate(self, statement: Statement, contraction: Contraction) -> None:
        (result,) = statement.results
        self.emitter.define(result, accumulate(self.emitter, self.known, contraction))
        if contractions.is_partly_sparse(contraction):
            self.known.contractions[result] = contraction

    # Refinements.

    def _convert(self, statement: Statement, format_: Format | None) -> None:
        """Z-Convert."""
        (operand,), (result,) = statement.operands, statement.results
        self.known.refuse_filled([operand])
        if format_ is None:
            self.emitter.define(result, self.densified(operand))
        else:
            self.known.sparse[result] = self.converted(operand, format_)

    def _stored(self, statement: Statement, format_: Format) -> Sparse:
        """Z-Stored."""
        known, (operand, *named) = self.known, statement.operands
        known.refuse_filled(statement.operands)
        sparse, model = known.sparse.get(operand), known.sparse.get(named[0]) if named else None
        fits = model and (known.is_zero(operand) or (sparse and sparse.pattern.inside(model.pattern)))
        if model and fits and model.pattern.format == format_:
            return self.on(operand, replace(model.pattern, format=format_))
        if known.is_zero(operand) and not named:
            return self.converted(operand, format_)
        if not sparse or not (sparse.pattern.format == format_ or sparse.pattern.chosen):
            raise faults.other_format(statement.span, sparse.pattern.format if sparse else None, format_)
        if named:
            raise faults.other_pattern(statement.span)
        return convert(self.emitter, sparse, format_)

    def _like(self, statement: Statement) -> None:
        """Z-Like."""
        (gradient, model), (result,) = statement.operands, statement.results
        self.known.refuse_filled([model])
        if sparse := self.known.sparse.get(model):
            self.known.sparse[result] = self.on(gradient, sparse.pattern)
        else:
            self.emitter.define(result, self.densified(gradient))
            self.known.definitions[result] = self.emitter.statements[-1]

    # Operations on sparse tensors.

    def _map(self, statement: Statement, function: ops.Elementwise) -> None:
        """Z-Map."""
        known, operands, (result,) = self.known, statement.operands, statement.results
        factors = [known.sparse[x].pattern for x in annihilating(function, operands) if x in known.sparse]
        fill = fill_of(known, statement, function)
        if all(map(known.is_dense, operands)):
            self._dense(statement)
            known.fills.update({result: fill} if fill else {})
        elif factors:
            known.sparse[result] = self.on(
                result, reduce(partial(merged, self.emitter, unite=False), factors)
            )
        elif fill and fill.number == 0 and fill.patterns:
            known.sparse[result] = self.on(
                result, reduce(partial(merged, self.emitter, unite=True), fill.patterns)
            )
        elif any(map(known.is_full, operands)) and all(
            known.is_shifted(x) if x in known.filled else x not in known.sparse or function in _SUMS
            for x in operands
        ):
            self.emitter.statements.append(replace(statement, operands=tuple(map(self.densified, operands))))
        else:
            self._fill_in(statement, fill)

    def _fill_in(self, statement: Statement, fill: Fill | None = None) -> None:
        """The fault lies with the first statement that left the patterns."""
        known, (result,) = self.known, statement.results
        earlier = [x for x in statement.operands if x in known.filled]
        # What selects or counts by a test is to blame, rather than the test.
        blamed = [x for x in earlier if not _is_test(x)] or (earlier if _is_test(result) else [])
        known.filled[result] = known.filled[min(blamed, key=known.is_shifted)] if blamed else statement
        known.fills.update({result: fill} if fill else {})

    def _sampled(self, statement: Statement, pattern: Pattern) -> None:
        """For a result that is zero outside the pattern. Until it has values, it is as if filled."""
        (result,) = statement.results
        self.known.filled[result] = statement
        self.known.sparse[result] = self.on(result, pattern)
        del self.known.filled[result]

    def _contract(self, statement: Statement, op: ops.Contract) -> None:
        """Z-Contract."""
        known, (result,) = self.known, statement.results
        sides = list(zip(statement.operands, (op.left, op.right), strict=True))
        sides.sort(key=lambda side: (side[0] not in known.sparse, -len(side[1])))
        (first, labels), (other, its) = sides
        if not (sparse := known.sparse.get(first)):
            known.refuse_filled(statement.operands)
            return
        axes = [op.result.index(label) if label in op.result else None for label in labels]
        if _keeps_entries(sparse.pattern, axes):
            pattern = sparse.pattern.widened(axes, tensor(result).dims)
            if other in known.sparse and set(its) == set(labels) == set(op.result):
                its_own = known.sparse[other].pattern.transposed([its.index(label) for label in op.result])
                pattern = merged(self.emitter, pattern, its_own, unite=False)
            self._sampled(statement, pattern)
        elif known.is_dense(other) or set(its) <= set(labels):
            self._accumulate(statement, contractions.of_entries(sparse, labels, other, its, op.result))
        elif other in known.sparse:
            operands = [known.sparse[operand] for operand in statement.operands]
            known.sparse[result] = contractions.both_sparse(self.emitter, statement, op, operands)
        else:
            self._fill_in(statement)

    def _reduce(self, statement: Statement, op: ops.Reduce) -> None:
        """Z-Reduce."""
        known, (operand,), (result,), kind = self.known, statement.operands, statement.results, op.kind
        if (
            operand in known.filled
            and kind == "sum"
            and sum(x.constant != 1 for x in tensor(result).dims) > 1
        ):
            self._fill_in(statement)  # The derivative of a broadcast, which is fine if it is only sampled.
        elif operand in known.filled:
            self.emitter.define(result, self._count(operand, op))
        elif kind == "argmax" or kind == "argmin":
            raise faults.unsupported(statement)
        elif _keeps_entries(
            pattern := known.sparse[operand].pattern, axes := _survivors(op, len(pattern.shape))
        ):
            self._sampled(statement, pattern.widened(axes, tensor(result).dims))
        elif kind == "sum" and not op.keepdims:
            self._accumulate(statement, plain(known.sparse[operand], op.axes))
        else:
            self.emitter.define(result, reduced(self.emitter, known, known.sparse[operand], op.axes, kind))

    def _print(self, statement: Statement, op: ops.Print) -> None:
        """Z-Print."""
        self.known.refuse_filled(statement.operands)
        pieces, shown = [op.pieces[0]], list[Value]()
        for operand, after in zip(statement.operands, op.pieces[1:], strict=True):
            if sparse := self.known.sparse.get(operand):
                entries = listed(self.emitter, sparse.pattern, sparse.values)
                shown += [*entries.payloads, *entries.coordinates]
                pieces += [" at (", *[", "] * (len(entries.shape) - 1), f"){after}"]
            else:
                shown.append(operand)
                pieces.append(after)
        self.emitter.statements.append(replace(statement, op=ops.Print(tuple(pieces)), operands=tuple(shown)))

    def _count(self, operand: Value, op: ops.Reduce) -> Value:
        """Z-Count: the unstored elements along the axes all pass a test, or all fail it."""
        emitter, known, type_ = self.emitter, self.known, tensor(operand)
        definition = known.definitions[operand]
        if not (op.kind == "sum" and definition.op == ops.Map("cast") and _is_test(definition.operands[0])):
            known.refuse_filled([operand])
        kept = [extent for axis, extent in enumerate(type_.dims) if axis not in op.axes]
        found: set[Pattern | None] = set()

        def elsewhere(nest: Nest, cursor: Cursor) -> Expr:
            own, others = iter(cursor.keys), {axis: nest.local("any") for axis in op.axes}
            keys = tuple(others.get(axis) or next(own) for axis in range(len(type_.dims)))
            background = Background(nest, known, Cursor(everywhere(type_.dims), keys=keys))
            value = background.here(operand)
            varies = not set(others.values()).isdisjoint(nests.nodes([value]))
            found.update([None] if varies else background.patterns)
            return value

        passes = emitter.reshape(at_entries(emitter, everywhere(kept or [Dim.of(1)]), elsewhere), kept)
        pattern, *others = found
        if others or not pattern:
            raise faults.fills_in(known.filled[operand])
        rest = emitter.cast(unstored(emitter, known, pattern, op.axes), type_.dtype)
        stored = reduced(emitter, known, self.on(operand, pattern), op.axes, "sum")
        return emitter.map("add", [stored, emitter.map("multiply", [rest, passes])])

    def _move(self, statement: Statement) -> None:
        """Z-Move."""
        emitter, known, op, operands = self.emitter, self.known, statement.op, statement.operands
        if isinstance(op, ops.Update) and (updated := self._updated(statement, op)):
            known.sparse[statement.results[0]] = updated
            return
        if isinstance(op, ops.Update | ops.Scatter) and operands[0] not in known.sparse:
            # The derivative of a slice or a lookup, which is fine if it is only sampled.
            self._fill_in(statement)
            return
        if isinstance(op, _VIEWS) and operands[0] in known.filled and tensor(statement.results[0]).shape:
            moved = None
            if isinstance(op, ops.Transpose) and (fill := known.fill(operands[0])):
                moved = Fill(fill.number, tuple(x.transposed(op.permutation) for x in fill.patterns))
            self._fill_in(statement, moved)
            return
        known.refuse_filled(operands)
        parts = [known.sparse[operand] for operand in operands if operand in known.sparse]
        if len(statement.results) != 1:
            raise faults.unsupported(statement)
        result, first = statement.results[0], parts[0]
        shape = tensor(result).dims
        match op:
            case ops.Transpose(permutation):
                known.sparse[result] = replace(first, pattern=first.pattern.transposed(permutation))
            case ops.Reshape() | ops.Broadcast() if prod(first.pattern.shape, start=Dim.of(1)).constant == 1:
                emitter.statements.append(replace(statement, operands=(self.densified(operands[0]),)))
            case ops.Reshape():
                known.sparse[result] = rearranging.reshaped(emitter, first, shape)
            case ops.Broadcast(axes):
                known.sparse[result] = rearranging.stretched(emitter, first, axes, shape)
            case ops.Slice():
                known.sparse[result] = rearranging.sliced(emitter, first, op, shape)
            case ops.Concat(axis) if all(x in known.sparse or known.is_zero(x) for x in operands):
                parts = [known.sparse.get(x) or self.converted(x, first.pattern.format) for x in operands]
                known.sparse[result] = rearranging.joined(emitter, parts, axis, shape)
            case ops.Pick() if len(parts) == len(operands):
                pattern = reduce(partial(merged, emitter, unite=True), [part.pattern for part in parts])
                values = [self.on(operand, pattern).values for operand in operands]
                known.sparse[result] = Sparse(pattern, emitter.emit(op, values, tensor(values[0])))
            case ops.Gather(axes) if set(axes) == {None} or len(shape) < len(axes):
                emitter.define(result, self._looked_up(operands, axes, shape))
            case ops.Gather((None, 1) | (0, None) as axes) if (
                len(shape) == 2 and first.dtype is not DType.BOOL
            ):
                match known.definitions.get(operands[1]):
                    case Statement(ops.Broadcast((int(axis),)), (indices,)) if axis == axes.index(None):
                        known.sparse[result] = contractions.selected(emitter, first, axis, indices)
                    case _:
                        raise faults.unsupported(statement)
            case _:
                raise faults.unsupported(statement)

    def _updated(self, statement: Statement, op: ops.Update) -> Sparse | None:
        """Whole copies of one pattern can be written, as a derivative does to keep each turn of a loop."""
        (base, part), shape = statement.operands, tensor(statement.results[0]).dims
        if not (new := self.known.sparse.get(part)) or not rearranging.takes_entries_whole(
            new.pattern, op, shape
        ):
            return None
        pattern, old = new.pattern.resized(shape), self.known.sparse.get(base)
        if not (old.pattern == pattern if old else self.known.is_zero(base)):
            return None
        return rearranging.along_added(self.emitter, op, [self.on(base, pattern), new], pattern)

    def _looked_up(
        self, operands: Sequence[Value], axes: Sequence[int | None], shape: Sequence[Dim]
    ) -> Value:
        def element(nest: Nest, cursor: Cursor) -> Expr:
            sampler = Sampler(nest, self.known, cursor)
            return sampler.gathered(operands, axes, sampler.point[: len(shape)])

        return at_entries(self.emitter, everywhere(shape or [Dim.of(1)]), element)


def _survivors(op: ops.Reduce, rank: int) -> list[int | None]:
    """The axis of the result that each of the operand becomes."""
    kept = [axis for axis in range(rank) if op.keepdims or axis not in op.axes]
    return [None if axis in op.axes else kept.index(axis) for axis in range(rank)]


def _keeps_entries(pattern: Pattern, axes: Sequence[int | None]) -> bool:
    """Whether only axes that a broadcast added are summed away."""
    return all(new is not None or axis in pattern.added_axes for axis, new in enumerate(axes))


def _is_test(value: Value) -> bool:
    return tensor(value).dtype is DType.BOOL
