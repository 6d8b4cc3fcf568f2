"""The zeros of each tensor operation's result, from those of its operands and its index notation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby, product
from math import prod
from typing import Any, TypeAlias

from kina_smt import FALSE, TRUE, Dim
from kina_sparse.structure.knowledge import PLAIN, ZERO, Known, Thin, either, shape, tensor, union
from kina_sparse.structure.regions import EVERYWHERE, NOWHERE, Region, between, index, indices
from kina_types.core import ops
from kina_types.core.ir import Statement
from kina_types.core.types import DType

Rule: TypeAlias = Callable[[Any, Statement, Sequence[Known]], Known]

_LARGEST_LITERAL = 4096


def label(number: int) -> str:
    """The name of an index that is not one of the result's."""
    return f"@label{number}"


def _some(region: Region, extents: dict[str, Dim]) -> Region:
    """Where the region has a point for some value of each of these indices."""
    if region.is_everywhere:
        return region
    limits = (each for name, extent in extents.items() for each in between(Dim.var(name), 0, extent))
    return region.meeting(*limits).hiding(extents)


def _copied(
    statement: Statement, operand: Known, sources: Sequence[Dim], axis_of: Callable[[Thin], int | None]
) -> Known:
    """Z-Move: the result's entry is the operand's at `sources`."""
    known = operand.moved(operand.region.at(sources), operand.along((statement.op, *sources), axis_of))
    if operand.formula is None:
        return known
    names = {f"{index(axis)}": source for axis, source in enumerate(sources)}
    return replace(known, formula=operand.formula.substitute(names))


def _constant(op: ops.Constant, statement: Statement, _: Sequence[Known]) -> Known:
    dtype, extents = (
        tensor(statement.results[0]).dtype,
        [x.constant or 0 for x in shape(statement.results[0])],
    )
    if len(op.values) == 1 and dtype in (DType.BOOL, DType.I64):
        truth = TRUE if op.values[0] else FALSE
        formula = truth if dtype is DType.BOOL else Dim.of(int(op.values[0]))
        return Known(EVERYWHERE if op.values[0] else NOWHERE, formula=formula)
    if not any(op.values):
        return ZERO
    if all(op.values) or len(op.values) > _LARGEST_LITERAL:
        return PLAIN
    clauses = []
    entries = zip(product(*map(range, extents)), op.values, strict=True)
    for (row, present), run in groupby(entries, lambda entry: (entry[0][:-1], entry[1] != 0)):
        if present:
            columns = [place[-1] for place, _ in run]
            spans = [*((each, each) for each in row), (columns[0], columns[-1])]
            clause = [x for axis, (a, b) in enumerate(spans) for x in between(index(axis), a, Dim.of(b + 1))]
            # Bounds on the diagonals are what survives when there are too many runs to keep apart.
            diagonal = index(len(row)) - index(max(len(row) - 1, 0))
            shift = row[-1] if row else None
            bands = (
                ()
                if shift is None
                else between(diagonal, columns[0] - shift, Dim.of(columns[-1] - shift + 1))
            )
            clauses.append([*clause, *bands])
    return Known(Region.of(clauses))


def _reduce(op: ops.Reduce, statement: Statement, operands: Sequence[Known]) -> Known:
    """Z-Sum. `max`, `min`, `prod` and `all` give something other than zero on an empty axis."""
    extents = shape(statement.operands[0])
    has_terms = all((extents[axis] - 1).natural for axis in op.axes)
    if op.kind not in ("sum", "any", *(("max", "min", "prod", "all") if has_terms else ())):
        return PLAIN
    kept = [axis for axis in range(len(extents)) if op.keepdims or axis not in op.axes]
    sources = [
        Dim.var(label(axis)) if axis in op.axes else index(kept.index(axis)) for axis in range(len(extents))
    ]
    summed = {label(axis): extents[axis] for axis in op.axes}
    return operands[0].moved(_some(operands[0].region.at(sources), summed))


def terms_of(op: ops.Contract, operands: Sequence[Known], name: Callable[[int], Dim]) -> Region:
    """Where both factors may be non-zero, with this variable for each label."""
    left, right = (
        known.region.at(list(map(name, labels)))
        for known, labels in zip(operands, (op.left, op.right), strict=True)
    )
    return left & right


def extents_of(op: ops.Contract, statement: Statement) -> dict[int, Dim]:
    sizes = (extent for operand in statement.operands for extent in shape(operand))
    return dict(zip((*op.left, *op.right), sizes, strict=True))


def _contract(op: ops.Contract, statement: Statement, operands: Sequence[Known]) -> Known:
    """Z-Contract."""
    terms = terms_of(
        op, operands, lambda n: index(op.result.index(n)) if n in op.result else Dim.var(label(n))
    )
    summed = {label(n): extent for n, extent in extents_of(op, statement).items() if n not in op.result}
    floats = tensor(statement.results[0]).dtype.is_float
    return Known(_some(terms, summed), exact=not floats and all(each.exact for each in operands))


def _reshape(_: ops.Reshape, statement: Statement, operands: Sequence[Known]) -> Known:
    """Axes that are equal at either end correspond, and the others go by their row-major position."""
    old, new = (
        [(n, x) for n, x in enumerate(shape(v)) if x.constant != 1]
        for v in (statement.operands[0], statement.results[0])
    )
    same: dict[int, int] = {}
    for end in (0, -1):
        while old and new and old[end][1] == new[end][1]:
            same[old.pop(end)[0]] = new.pop(end)[0]
    sources = [
        index(same[axis]) if axis in same else Dim.of(0) for axis in range(len(shape(statement.operands[0])))
    ]
    position = Dim.of(0)
    for axis, extent in new:
        position = position * extent + index(axis)
    for place, (axis, extent) in enumerate(old):
        outer = position // prod((each for _, each in old[place + 1 :]), start=Dim.of(1))
        sources[axis] = outer % extent if place else outer
    return _copied(statement, operands[0], sources, lambda thin: same.get(thin.axis))


def _transpose(op: ops.Transpose, statement: Statement, operands: Sequence[Known]) -> Known:
    sources = [index(op.permutation.index(axis)) for axis in range(len(op.permutation))]
    return _copied(statement, operands[0], sources, lambda thin: op.permutation.index(thin.axis))


def _broadcast(op: ops.Broadcast, statement: Statement, operands: Sequence[Known]) -> Known:
    sources = [Dim.of(0) if axis is None else index(axis) for axis in op.axes]
    return _copied(statement, operands[0], sources, lambda thin: op.axes[thin.axis])


def _slice(op: ops.Slice, statement: Statement, operands: Sequence[Known]) -> Known:
    def aligned(thin: Thin) -> int | None:
        whole = op.steps[thin.axis].constant == 1 and (op.starts[thin.axis] % thin.group).constant == 0
        return thin.axis if whole else None

    return _copied(statement, operands[0], _strided(op, indices(len(op.starts))), aligned)


def _strided(op: ops.Slice | ops.Update, positions: Sequence[Dim]) -> list[Dim]:
    return [start + each * step for start, each, step in zip(op.starts, positions, op.steps, strict=True)]


def _windows(op: ops.Windows, statement: Statement, operands: Sequence[Known]) -> Known:
    sources = list(indices(len(shape(statement.operands[0]))))
    sources[op.axis] = sources[op.axis] * op.stride + index(len(sources))
    return _copied(statement, operands[0], sources, lambda thin: None if thin.axis == op.axis else thin.axis)


def _concat(op: ops.Concat, statement: Statement, operands: Sequence[Known]) -> Known:
    start, parts = Dim.of(0), []
    for value, known in zip(statement.operands, operands, strict=True):
        sources, stop = list(indices(len(shape(value)))), start + shape(value)[op.axis]
        sources[op.axis] -= start
        region = known.region.at(sources).meeting(*between(index(op.axis), start, stop))
        parts.append(known.moved(region, known.along((op, start), lambda thin: thin.axis)))
        start = stop
    if all(each.is_plain for each in operands):
        return PLAIN
    return either(parts, statement.results[0], lambda axis: axis != op.axis)


def _update(op: ops.Update, statement: Statement, operands: Sequence[Known]) -> Known:
    """Z-Update: the part where it is put, and the base elsewhere, or everywhere if a step is not 1."""
    (base, part), extents = operands, shape(statement.operands[1])
    if base.is_plain and part.is_plain:
        return PLAIN
    inner = [Dim.var(label(axis)) for axis in range(len(extents))]
    places = (
        x for axis, each in enumerate(_strided(op, inner)) for x in (index(axis) - each, each - index(axis))
    )
    put = _some(part.region.at(inner).meeting(*places), {label(axis): n for axis, n in enumerate(extents)})
    rest = base.region
    if all(step.constant == 1 for step in op.steps):
        sides = zip(indices(len(extents)), op.starts, extents, strict=True)
        rest &= Region.of((x,) for each, start, n in sides for x in (start - 1 - each, each - start - n))
    whole = shape(statement.results[0])
    parts = [base.moved(rest, base.thin), part.moved(put, part.along(op, lambda thin: thin.axis))]
    return either(parts, statement.results[0], lambda n: extents[n] == whole[n] and op.steps[n].constant == 1)


def _places(axes: Sequence[int | None], followed: Sequence[Dim], given: Sequence[Known]) -> list[Dim | None]:
    """The position on each axis of a table that is looked up, or None where it depends on data."""
    names = {f"{index(axis)}": each for axis, each in enumerate(followed)}
    formulas = iter(x.formula.substitute(names) if isinstance(x.formula, Dim) else None for x in given)
    return [next(formulas) if axis is None else followed[axis] for axis in axes]


def _gather(op: ops.Gather, statement: Statement, operands: Sequence[Known]) -> Known:
    places = _places(op.axes, indices(len(shape(statement.results[0]))), operands[1:])
    sources = [Dim.var(label(axis)) if place is None else place for axis, place in enumerate(places)]
    free = {label(axis): n for axis, n in enumerate(shape(statement.operands[0])) if places[axis] is None}
    return operands[0].moved(_some(operands[0].region.at(sources), free))


def _scatter(op: ops.Scatter, statement: Statement, operands: Sequence[Known]) -> Known:
    (base, updates, *given), extents = operands, shape(statement.operands[1])
    inner = [Dim.var(label(axis)) for axis in range(len(extents))]
    places = enumerate(_places(op.axes, inner, given))
    equal = (x for axis, each in places if each is not None for x in (index(axis) - each, each - index(axis)))
    put = _some(updates.region.at(inner).meeting(*equal), {label(axis): n for axis, n in enumerate(extents)})
    return union([base, updates.moved(put)])


def _cumulate(op: ops.Cumulate, statement: Statement, operands: Sequence[Known]) -> Known:
    sources = list(indices(len(shape(statement.operands[0]))))
    sources[op.axis] = Dim.var(label(0))
    return operands[0].moved(_some(operands[0].region.at(sources), {label(0): index(op.axis) + 1}))


def _same(_: object, __: Statement, operands: Sequence[Known]) -> Known:
    return operands[0]


def _opaque(*_: object) -> Known:
    return PLAIN


# Inference itself has those that need more than their operands: Map, Structured, Keep and control flow.
RULES: dict[type, Rule] = {
    ops.Constant: _constant,
    ops.Iota: lambda *_: Known(formula=index(0)),
    ops.Size: lambda op, *_: Known(formula=op.dim),
    ops.Reduce: _reduce,
    ops.Contract: _contract,
    ops.Reshape: _reshape,
    ops.Tiled: _reshape,
    ops.Transpose: _transpose,
    ops.Broadcast: _broadcast,
    ops.Slice: _slice,
    ops.Windows: _windows,
    ops.Concat: _concat,
    ops.Update: _update,
    ops.Gather: _gather,
    ops.Scatter: _scatter,
    ops.Cumulate: _cumulate,
    ops.Pick: lambda _, statement, operands: either(operands, statement.results[0]),
    **dict.fromkeys((ops.AsIndex, ops.Placed, ops.Stored, ops.Convert, ops.Like), _same),
    **dict.fromkeys((ops.Sort, ops.Positions, ops.Blank, ops.Measure, ops.Require, ops.Print), _opaque),
}
