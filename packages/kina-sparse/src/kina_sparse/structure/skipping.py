"""Rewrites a contraction so that it leaves out the terms that are proved zero or are never used."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce

from kina_smt import Atom, Compare, Dim, Fact, Quotient, maximum, minimum
from kina_sparse.structure.inference import Inference
from kina_sparse.structure.knowledge import shape, tensor
from kina_sparse.structure.regions import Clause, Region, between, eliminate, index, slope
from kina_sparse.structure.rules import extents_of, label, terms_of
from kina_sparse.structure.writing import Writer
from kina_types.core import ops
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.refinements import INDEX
from kina_types.core.types import DType, Index

# Each strip packs the other operand again, which costs about what 10 more rows would, and on average computes
# half its height in zeros at each edge. Under a band, the waste is no longer small beside the work.
_HEIGHT, _BAND_HEIGHT = 192, 48
# A band this narrow is cheaper as one scaling for each diagonal.
_MOST_DIAGONALS = 5
_TOP, _BOTTOM = "top'", "bottom'"


@dataclass(frozen=True, slots=True)
class _Bounds:
    """The least and the greatest value of a label. None is the axis's own end."""

    first: Dim | None
    last: Dim | None

    @property
    def moving(self) -> int:
        """How many of the two follow the strip."""
        return sum(
            x is not None and not x.variables.isdisjoint((_TOP, _BOTTOM)) for x in (self.first, self.last)
        )


def skip_zeros(statement: Statement, wanted: Region, inference: Inference, counter: str) -> list[Statement]:
    """The statements to use instead. `counter` is a name that a new loop's index may have."""
    op = statement.op
    assert isinstance(op, ops.Contract)
    operands = list(map(inference.of, statement.operands))
    terms = terms_of(op, operands, _variable) & wanted.at(list(map(_variable, op.result)))
    if terms.is_everywhere or not terms.clauses or isinstance(tensor(statement.results[0]).element, Index):
        return [statement]
    contraction = _Contraction(statement, op, inference, terms)
    return contraction.as_scalings() or contraction.in_strips(counter) or [statement]


def _variable(number: int) -> Dim:
    return Dim.var(label(number))


class _Contraction:
    def __init__(self, statement: Statement, op: ops.Contract, inference: Inference, terms: Region) -> None:
        self.statement, self.op, self.inference, self.terms = statement, op, inference, terms
        self.extents, self.result = extents_of(op, statement), statement.results[0]
        self.element = tensor(self.result).element

    def _bounds(self, terms: Region, cut: int, other: int) -> _Bounds:
        """Where a label is while the label `cut` is between _TOP and _BOTTOM, both included."""
        limits = [
            x for n, extent in self.extents.items() if n != other for x in between(_variable(n), 0, extent)
        ]
        strip = between(_variable(cut), Dim.var(_TOP), Dim.var(_BOTTOM) + 1)
        found = [
            _solved((*clause, *limits, *strip), label(other), self.extents[other]) for clause in terms.clauses
        ]
        firsts, lasts = ([x for x in side if x is not None] for side in zip(*found, strict=True))
        return _Bounds(
            reduce(minimum, firsts) if len(firsts) == len(found) else None,
            reduce(maximum, lasts) if len(lasts) == len(found) else None,
        )

    def as_scalings(self) -> list[Statement] | None:
        """If one operand has only a few diagonals, the sum of the other's shifted slices, each times one."""
        op, summed = self.op, [n for n in self.extents if n not in self.op.result]
        if len(summed) != 1 or tensor(self.result).dtype in (DType.F16, DType.BF16):
            return None
        choices = []
        for side, (own, others) in enumerate(((op.left, op.right), (op.right, op.left))):
            region = self.inference.of(self.statement.operands[side]).region.at(list(map(_variable, own)))
            for free in (n for n in own if n not in others and region.clauses):
                bounds, place = self._bounds(region, free, summed[0]), Dim.var(_TOP)
                ends = [
                    x and (x.substitute({_BOTTOM: place}) - place).constant
                    for x in (bounds.first, bounds.last)
                ]
                if isinstance(ends[0], int) and isinstance(ends[1], int) and ends[0] <= ends[1]:
                    choices.append((ends[1] - ends[0] + 1, ends[0], side, free))
        if not choices or min(choices)[0] > _MOST_DIAGONALS:
            return None
        count, first, side, free = min(choices)
        depth, writer = self.extents[summed[0]], Writer(self.statement)
        # With no term at all there is no entry to read.
        inner = Writer(self.statement)
        parts = [self._scaling(inner, side, free, summed[0], first + each) for each in range(count)]
        total = reduce(lambda a, b: inner.map("add", a, b), parts)
        if self._holds(Compare(">=", depth, minimum(self.extents[free], 1))):
            last = inner.statements.pop()
            return [*inner.statements, replace(last, results=(self.result,))]
        zeros = writer.full(0, self.element, shape(self.result))
        branches = Block((), tuple(inner.statements), (total,)), Block((), tuple(writer.statements), (zeros,))
        return [replace(self.statement, op=ops.If(Compare(">=", depth, Dim.of(1)), *branches), operands=())]

    def _holds(self, fact: Fact) -> bool:
        return self.inference.solver.evident(self.inference.facts[self.statement], fact)

    def _scaling(self, writer: Writer, side: int, free: int, summed: int, shift: int) -> Value:
        """The terms whose summed label is the `free` one plus `shift`."""
        op, extents, depth = self.op, shape(self.result), self.extents[summed]
        line = (self.extents[free],)
        if shift == 0 and depth == line[0]:
            places, inside = writer.emit(ops.Iota(), (), Index(depth), line), None
        else:
            wanted = index(0) + shift
            clamped = writer.number(minimum(maximum(wanted, 0), depth - 1), line)
            places = writer.emit(ops.AsIndex(), [clamped], Index(depth), line)
            inside = writer.map("equal", clamped, writer.number(wanted, line), element=DType.BOOL)
        factors = []
        for own, (value, labels) in enumerate(zip(self.statement.operands, (op.left, op.right), strict=True)):
            kept = [n for n in op.result if n in labels or n == free]
            sizes = [self.extents[n] for n in kept]
            at = writer.emit(ops.Broadcast((kept.index(free),)), [places], Index(depth), sizes)
            lookup = ops.Gather(tuple(None if n == summed else kept.index(n) for n in labels))
            part = writer.emit(lookup, [value, at], self.element, sizes)
            if own == side and inside is not None:
                part = writer.only(
                    writer.emit(ops.Broadcast((kept.index(free),)), [inside], DType.BOOL, sizes), part
                )
            factors.append(
                writer.emit(ops.Broadcast(tuple(map(op.result.index, kept))), [part], self.element, extents)
            )
        return writer.map("multiply", *factors)

    def in_strips(self, counter: str) -> list[Statement] | None:
        """A loop over strips of the result's axis that best narrows the other labels."""
        options = {
            cut: {other: self._bounds(self.terms, cut, other) for other in self.extents if other != cut}
            for cut in self.op.result
        }
        cut = max(options, key=lambda n: sum(each.moving for each in options[n].values()), default=None)
        if cut is None or not (moving := max((each.moving for each in options[cut].values()), default=0)):
            return None
        height, rows = (_BAND_HEIGHT if moving > 1 else _HEIGHT), self.extents[cut]
        if rows.constant is not None and rows.constant <= height:
            return None
        top = Dim.var(counter) * height
        count = minimum(height, rows - top)
        strip = {_TOP: top, _BOTTOM: top + count - 1}
        windows = {n: _window(bounds, strip, self.extents[n]) for n, bounds in options[cut].items()}
        windows[cut] = (top, count)

        def spans(labels: tuple[int, ...]) -> tuple[tuple[Dim, ...], tuple[Dim, ...]]:
            return tuple(windows[n][0] for n in labels), tuple(windows[n][1] for n in labels)

        body, carried = Writer(self.statement), Value(self.result.name, self.result.type)
        pairs = zip(self.statement.operands, (self.op.left, self.op.right), strict=True)
        parts = [body.window(value, *spans(labels)) for value, labels in pairs]
        starts, extents = spans(self.op.result)
        part = body.emit(self.op, parts, self.element, extents)
        update = ops.Update(starts, (Dim.of(1),) * len(starts))
        whole = body.emit(update, [carried, part], self.element, shape(self.result))

        writer = Writer(self.statement)
        if all(windows[n][1] == self.extents[n] for n in self.op.result if n != cut):
            first = writer.emit(ops.Blank(), (), self.element, shape(self.result))
        else:
            first = writer.full(0, self.element, shape(self.result))
        block = Block((carried,), tuple(body.statements), (whole,))
        writer.define(self.result, ops.For(counter, Dim.of(0), (rows + height - 1) // height, block), [first])
        return writer.statements


def _solved(clause: Clause, name: str, extent: Dim) -> tuple[Dim | None, Dim | None]:
    """The least and greatest value that a clause allows one variable, whatever the other indices are."""
    clause = _linear(clause)
    for other in sorted({x for each in clause for x in each.variables if x.startswith(INDEX)} - {name}):
        clause = eliminate(clause, other, exactly=False) or ()
    firsts, lasts = [], []
    for each in clause:
        if factor := slope(each, name):
            rest = each - factor * Dim.var(name)
            if factor > 0 and not (rest // factor).natural:
                firsts.append(-(rest // factor))
            elif factor < 0 and not (rest // -factor - extent + 1).natural:
                lasts.append(rest // -factor)
    return _tightest(firsts, first=True), _tightest(lasts, first=False)


def _linear(clause: Clause) -> Clause:
    """With a variable of its own for each quotient of indices by a literal, as in a block diagonal."""
    quotients: dict[Quotient, Dim] = {}
    limits: list[Dim] = []

    def named(atom: Atom) -> Dim:
        if not isinstance(atom, Quotient) or not atom.left.natural or (size := atom.right.constant or 0) < 1:
            return Dim.of_atom(atom)
        if atom not in quotients and any(name.startswith(INDEX) for name in atom.left.variables):
            quotients[atom] = own = Dim.var(f"{INDEX}block{len(quotients)}")
            limits.extend(between(atom.left, own * size, own * size + size))
        return quotients.get(atom, Dim.of_atom(atom))

    return (*[each.map_atoms(named) for each in clause], *limits)


def _tightest(bounds: list[Dim], first: bool) -> Dim | None:
    """Where some follow the strip, the others only repeat the ends of axes, and would hide a band's width."""
    moving = [each for each in bounds if not each.variables.isdisjoint((_TOP, _BOTTOM))]
    return reduce(maximum if first else minimum, moving or bounds) if bounds else None


def _window(bounds: _Bounds, strip: dict[str, Dim], extent: Dim) -> tuple[Dim, Dim]:
    """The start and length of what a strip reads. They are clamped, so no slice relies on a proof here."""
    stop = extent if bounds.last is None else maximum(minimum(bounds.last.substitute(strip) + 1, extent), 0)
    start = Dim.of(0) if bounds.first is None else minimum(maximum(bounds.first.substitute(strip), 0), stop)
    return start, stop - start
