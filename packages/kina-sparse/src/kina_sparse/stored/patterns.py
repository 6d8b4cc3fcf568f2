"""Where a sparse tensor's entries are, and how loops go down its levels.

This is all that knows the kinds of level. Every kernel is written against it, so none is tied to a format.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import takewhile

from kina_smt import Dim
from kina_sparse.stored.building import Emitter, Nest, Parts, tensor, vector
from kina_sparse.stored.terms import Term, add, compute, divide, multiply, subtract, term
from kina_types.core import nests
from kina_types.core.ir import Value
from kina_types.core.nests import Expr, Local
from kina_types.core.refinements import Format, Level
from kina_types.core.types import DType


@dataclass(frozen=True, slots=True)
class Pattern:
    """Two are equal if they are the same arrays, read in the same way.

    `arrays` has each level's: none, `(pos, crd)` or `(crd,)`. The pattern is known to have no entry outside
    each of `within`, and every entry of each that it `holds`. It is `chosen` if no written format decided its
    own, so that any other may be asked for. One that is known to be `empty` is inside every other.
    """

    format: Format
    arrays: tuple[tuple[Value, ...], ...]
    shape: tuple[Dim, ...] = field(compare=False)
    within: tuple[Pattern, ...] = field(default=(), compare=False)
    holds: tuple[Pattern, ...] = field(default=(), compare=False)
    chosen: bool = field(default=False, compare=False)
    empty: bool = field(default=False, compare=False)
    # How many of the last levels a broadcast added.
    added: int = field(default=0, compare=False)
    # The extents of the last levels that are dense, which no array fixes.
    block: tuple[Dim, ...] = field(init=False)

    def __post_init__(self) -> None:
        last = takewhile(lambda level: level.kind == "dense", reversed(self.levels))
        object.__setattr__(self, "block", tuple(extent(level, self.shape) for level in last))

    @property
    def levels(self) -> tuple[Level, ...]:
        return self.format.levels

    @property
    def indices(self) -> tuple[Value, ...]:
        return tuple(array for arrays in self.arrays for array in arrays)

    def positions(self, depth: int) -> Dim:
        """How many there are after that many levels."""
        count = Dim.of(1)
        for level, arrays in zip(self.levels[:depth], self.arrays, strict=False):
            count = tensor(arrays[-1]).dims[0] if arrays else count * extent(level, self.shape)
        return count

    @property
    def count(self) -> Dim:
        return self.positions(len(self.levels))

    @property
    def padded(self) -> bool:
        """Whether some positions may be beyond the shape."""
        return any(_overhangs(level, self.shape) for level in self.levels)

    @property
    def depth(self) -> int:
        """How many levels it had before any were added."""
        return len(self.levels) - self.added

    @property
    def added_axes(self) -> list[int]:
        return [level.axis for level in self.levels[self.depth :]]

    def inside(self, other: Pattern) -> bool:
        outer = self._relatives(lambda x: x.within)
        return self.empty or not outer.isdisjoint(other._relatives(lambda x: x.holds))

    def _relatives(self, of: Callable[[Pattern], Sequence[Pattern]]) -> set[Pattern]:
        found, pending = set[Pattern](), [self]
        while pending:
            if (pattern := pending.pop()) not in found:
                found.add(pattern)
                pending += of(pattern)
        return found

    def transposed(self, permutation: Sequence[int]) -> Pattern:
        """Nothing moves: the levels hold other axes."""
        if list(permutation) == sorted(permutation):
            return self
        levels = tuple(replace(level, axis=permutation.index(level.axis)) for level in self.levels)
        shape = tuple(self.shape[axis] for axis in permutation)
        return Pattern(unnamed(levels), self.arrays, shape, chosen=self.chosen, added=self.added)

    def resized(self, shape: Sequence[Dim]) -> Pattern:
        """With other extents on the axes that were added."""
        return replace(self, shape=tuple(shape), within=(), holds=())

    def widened(self, axes: Sequence[int | None], shape: Sequence[Dim]) -> Pattern:
        """Each axis becomes one of `shape`, whose others get dense levels at the end.

        An axis that becomes None is a dense level of one position.
        """
        kept = [
            (replace(level, axis=axis), arrays)
            for level, arrays in zip(self.levels, self.arrays, strict=True)
            if (axis := axes[level.axis]) is not None
        ]
        kept += [(Level("dense", axis), ()) for axis in range(len(shape)) if axis not in axes]
        levels = tuple(level for level, _ in kept)
        format_ = self.format if levels == self.levels else unnamed(levels)
        added = sum(axes[axis] is not None for axis in self.added_axes)
        added += sum(axis not in axes for axis in range(len(shape)))
        chosen = self.chosen or format_ != self.format
        return Pattern(format_, tuple(x for _, x in kept), tuple(shape), chosen=chosen, added=added)


@dataclass(frozen=True, slots=True)
class Sparse:
    pattern: Pattern
    values: Value

    @property
    def dtype(self) -> DType:
        return tensor(self.values).dtype


def unnamed(levels: Sequence[Level]) -> Format:
    """A format that is called by its levels."""

    def spell(level: Level) -> str:
        part = {"whole": "", "outer": f" // {level.block}", "inner": f" % {level.block}"}[level.part]
        return f"{level.kind} axis {level.axis}{part}"

    return Format(f"({', '.join(map(spell, levels))})", tuple(levels))


def by_rows(first: int) -> Format:
    """Of a matrix, with the entries at each coordinate of axis `first` side by side."""
    return unnamed([Level("dense", first), Level("compressed", 1 - first)])


def everywhere(shape: Sequence[Dim]) -> Pattern:
    return Pattern(unnamed([Level("dense", n) for n in range(len(shape))]), ((),) * len(shape), tuple(shape))


def extent(level: Level, shape: Sequence[Dim]) -> Dim:
    if level.part == "inner":
        return Dim.of(level.block)
    return (
        shape[level.axis] if level.part == "whole" else (shape[level.axis] + level.block - 1) // level.block
    )


def key(level: Level, point: Sequence[Expr]) -> Expr:
    """The coordinate that a level holds of a point."""
    coordinate = point[level.axis]
    return (
        compute("remainder", coordinate, level.block)
        if level.part == "inner"
        else divide(coordinate, level.block)
    )


def _overhangs(level: Level, shape: Sequence[Dim]) -> bool:
    return level.kind == "dense" and level.part == "inner" and (shape[level.axis] % level.block).constant != 0


def declare(
    format_: Format, shape: Sequence[Dim], name: str, types: tuple[DType, DType], length: Callable[[], str]
) -> Pattern:
    """A pattern of new values, of these types for `pos` and `crd`. `length` names each compressed level's."""
    pattern = Pattern(format_, (), tuple(shape))
    for depth, level in enumerate(format_.levels):
        above = pattern.positions(depth)
        arrays: tuple[Value, ...] = ()
        if level.kind == "compressed":
            arrays, above = (Value(f"{name}.pos{depth}", vector(types[0], above + 1)),), Dim.var(length())
        if level.kind != "dense":
            arrays += (Value(f"{name}.crd{depth}", vector(types[1], above)),)
        pattern = replace(pattern, arrays=(*pattern.arrays, arrays))
    return pattern


@dataclass(frozen=True, slots=True)
class Cursor:
    """A position after some levels, and the coordinate of each."""

    pattern: Pattern
    position: Expr = term(0)  # noqa: RUF009
    keys: tuple[Expr, ...] = ()
    above: Cursor | None = None

    @property
    def done(self) -> bool:
        return len(self.keys) == len(self.pattern.levels)

    def point(self) -> dict[int, Expr]:
        """The coordinate on each axis that the levels so far hold, or the first of its block."""
        point: dict[int, Expr] = {}
        for level, coordinate in zip(self.pattern.levels, self.keys, strict=False):
            if level.part == "inner":
                point[level.axis] = add(point[level.axis], coordinate)
            else:
                point.setdefault(level.axis, multiply(coordinate, level.block))
        return point

    def descend(self, nest: Nest) -> Loop:
        """The loop over the next level, and the singletons after it."""
        pattern, depth = self.pattern, len(self.keys)
        level, index = pattern.levels[depth], nest.local("i")
        if level.kind == "dense":
            stop = width = nest.size(extent(level, pattern.shape))
            if _overhangs(level, pattern.shape):
                stop = compute(
                    "minimum", width, subtract(nest.size(pattern.shape[level.axis]), self.point()[level.axis])
                )
            return Loop(
                index,
                term(0),
                stop,
                Cursor(pattern, add(multiply(self.position, width), index), (*self.keys, index), self),
            )
        pos = pattern.arrays[depth][0]
        keys = tuple(nest.index(pattern.arrays[n][-1], index) for n in group(pattern.levels, depth))
        start, stop = nest.index(pos, self.position), nest.index(pos, add(self.position, 1))
        return Loop(index, start, stop, Cursor(pattern, index, self.keys + keys, self))

    def loops(self, nest: Nest) -> list[Loop]:
        """Those down to the entries."""
        found, cursor = [], self
        while not cursor.done:
            found.append(cursor.descend(nest))
            cursor = found[-1].cursor
        return found


@dataclass(frozen=True, slots=True)
class Loop:
    index: Local
    start: Expr
    stop: Expr
    cursor: Cursor


def group(levels: Sequence[Level], depth: int) -> range:
    """A level and the singletons that share its positions."""
    end = depth + 1
    while end < len(levels) and levels[end].kind == "singleton":
        end += 1
    return range(depth, end)


@contextmanager
def opened(nest: Nest, loops: Sequence[Loop], last: nests.Schedule = "serial") -> Iterator[None]:
    with ExitStack() as stack:
        for loop in loops:
            stack.enter_context(
                nest.range(loop.start, loop.stop, last if loop is loops[-1] else "serial", loop.index)
            )
        yield


@contextmanager
def threaded(
    nest: Nest, loops: Sequence[Loop], cost: Term | Parts, last: nests.Schedule = "serial"
) -> Iterator[None]:
    """Opens loops that begin at the root, with the first shared among tasks."""
    with shared(nest, loops[0], cost) as first, opened(nest, [first, *loops[1:]], last):
        yield


@contextmanager
def shared(nest: Nest, first: Loop, cost: Term | Parts) -> Iterator[Loop]:
    """Gives each task's stretch of a loop at the root. The stretches have equally many entries."""
    pattern, depth = first.cursor.pattern, len(first.cursor.keys)

    def work_before(top: Expr) -> Expr:
        position = top
        for level, arrays in zip(pattern.levels[depth:], pattern.arrays[depth:], strict=True):
            if level.kind == "dense":
                position = multiply(position, nest.size(extent(level, pattern.shape)))
            elif level.kind == "compressed":
                position = nest.index(arrays[0], position)
        return add(position, top)

    with nest.balanced(nest.size(pattern.positions(depth)), work_before, cost) as (start, stop):
        yield replace(first, start=start, stop=stop)


def with_dense_top(emitter: Emitter, pattern: Pattern) -> Pattern:
    """The same entries in the same order, under a first level that has every coordinate once."""
    top = pattern.levels[0]
    if top.kind == "dense":
        return pattern
    crd = pattern.arrays[0][1]

    sizes = extent(top, pattern.shape), pattern.positions(1)
    starts = emitter.once(
        ("starts", crd, sizes), lambda: emitter.starts(*sizes, lambda nest, p: nest.index(crd, p))
    )
    format_ = unnamed([replace(top, kind="dense"), *pattern.levels])
    return Pattern(format_, ((), (starts, crd), *pattern.arrays[1:]), pattern.shape)


def locate(nest: Nest, pattern: Pattern, point: Sequence[Expr]) -> tuple[Expr, Expr]:
    """The positions that hold a point, as a range of one or none."""
    start, stop = term(0), term(1)

    def first_from(crd: Value, least: Expr, start: Expr, stop: Expr) -> Expr:
        return nest.search(start, stop, lambda p: compute("less_equal", least, nest.index(crd, p)))

    for level, arrays in zip(pattern.levels, pattern.arrays, strict=True):
        wanted = key(level, point)
        if level.kind == "dense":
            found = subtract(stop, start)
            start = add(multiply(start, nest.size(extent(level, pattern.shape))), multiply(wanted, found))
            stop = add(start, found)
            continue
        if level.kind == "compressed":
            start, stop = nest.index(arrays[0], start), nest.index(arrays[0], stop)
        start = first_from(arrays[-1], wanted, start, stop)
        stop = first_from(arrays[-1], add(wanted, 1), start, stop)
    return start, stop


def at_entries(emitter: Emitter, pattern: Pattern, element: Callable[[Nest, Cursor], Expr]) -> Value:
    """A value for each position: `element` at an entry, and zero in the padding."""
    nest = Nest(emitter)
    loops = Cursor(pattern).loops(nest)
    value = element(nest, loops[-1].cursor)
    result = nest.result(value.dtype, pattern.count)
    if pattern.padded:
        nest.fill(result, pattern.count, 0)
    folds = any(isinstance(node, nests.Fold) for node in nests.nodes([value]))
    with threaded(nest, loops, 16 if folds else 1, "serial" if folds else "lanes"):
        nest.write(result, loops[-1].cursor.position, value)
    return nest.finish()[0]
