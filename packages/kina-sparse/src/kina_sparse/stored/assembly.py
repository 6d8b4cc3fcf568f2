"""Makes new patterns. Any format is listed as entries, which are sorted and assembled into any other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import TypeAlias

from kina_smt import Compare, Dim
from kina_sparse.stored.building import Emitter, Nest, tensor, vector
from kina_sparse.stored.patterns import Cursor, Pattern, Sparse, at_entries, everywhere, extent, group, key
from kina_sparse.stored.terms import add, cast, compute, every, multiply, subtract, term, unravel
from kina_types.core import ops
from kina_types.core.ir import Block, Value
from kina_types.core.nests import Expr
from kina_types.core.refinements import Format, Level
from kina_types.core.types import DType, TensorType

# Counting sorts while there are no more coordinates than this many for each entry, and a few more.
_BUCKETS_PER_ENTRY = 8
_SPARE_BUCKETS = 1 << 12

_Parent: TypeAlias = Callable[[Nest, Expr], Expr]


@dataclass(frozen=True, slots=True)
class Entries:
    """Distinct points, with a vector for each axis and any `payloads`, sorted by the levels of `order`."""

    shape: tuple[Dim, ...]
    coordinates: tuple[Value, ...]
    payloads: tuple[Value, ...]
    order: tuple[Level, ...]

    @property
    def count(self) -> Dim:
        return tensor(self.coordinates[0]).dims[0]

    def point(self, nest: Nest, entry: Expr) -> list[Expr]:
        return [nest.index(column, entry) for column in self.coordinates]

    def keys(self, nest: Nest, levels: Sequence[Level], entry: Expr) -> list[Expr]:
        point = self.point(nest, entry)
        return [key(level, point) for level in levels]

    def at(self, emitter: Emitter, places: Value) -> Entries:
        coordinates, payloads = (
            tuple(emitter.take(x, places) for x in xs) for xs in (self.coordinates, self.payloads)
        )
        return replace(self, coordinates=coordinates, payloads=payloads)


def listed(emitter: Emitter, pattern: Pattern, *payloads: Value) -> Entries:
    """The payloads have an element for each position."""

    def coordinate(axis: int, _: Nest, cursor: Cursor) -> Expr:
        return cast(cursor.point()[axis], emitter.index)

    def column(axis: int) -> Value:
        last = pattern.arrays[-1]
        for level, arrays in zip(pattern.levels, pattern.arrays, strict=True):
            holds = arrays and level.axis == axis and level.part == "whole"
            if holds and last and tensor(arrays[-1]).shape == tensor(last[-1]).shape:
                return arrays[-1]
        return at_entries(emitter, pattern, partial(coordinate, axis))

    columns = emitter.once(("listed", pattern), lambda: tuple(map(column, range(len(pattern.shape)))))
    entries = Entries(pattern.shape, columns, payloads, pattern.levels)
    if not pattern.padded:
        return entries
    real = at_entries(emitter, pattern, lambda *_: term(True, DType.BOOL))
    return entries.at(emitter, emitter.positions(real)[0])


def non_zeros(emitter: Emitter, dense: Value) -> Entries:
    dtype, shape = tensor(dense).dtype, tensor(dense).dims
    size = prod(shape, start=Dim.of(1))
    flat = emitter.reshape(dense, [size])
    places, count = emitter.positions(
        emitter.map("not_equal", [flat, emitter.zeros(dtype, [size])], DType.BOOL)
    )

    def coordinate(axis: int, nest: Nest, entry: Expr) -> Expr:
        return cast(unravel(nest.index(places, entry), nest.sizes(shape))[axis], emitter.index)

    require_narrow(emitter, shape)
    columns = tuple(emitter.tabulate(count, partial(coordinate, axis)) for axis in range(len(shape)))
    return Entries(shape, columns, (emitter.take(flat, places),), everywhere(shape).levels)


def no_entries(emitter: Emitter, type_: TensorType) -> Entries:
    coordinates, values = (emitter.zeros(dtype, [Dim.of(0)]) for dtype in (emitter.index, type_.dtype))
    return Entries(type_.dims, (coordinates,) * len(type_.dims), (values,), everywhere(type_.dims).levels)


def require_narrow(emitter: Emitter, shape: Sequence[Dim]) -> None:
    """For a shape that no parameter has, whose coordinates must fit as well."""
    for length in shape if emitter.index is DType.I32 else ():
        fact = Compare("<", length, Dim.of(2**31))
        if length.constant is None or length.constant >= 2**31:
            emitter.statement(ops.Require(fact, f"{fact}, for 32-bit indices; pass 64-bit ones"), (), ())


def in_order(emitter: Emitter, entries: Entries, levels: Sequence[Level]) -> Entries:
    """Stable sorts, from the last level that the present order does not settle to the first."""
    have, want = ([replace(level, kind="dense") for level in each] for each in (entries.order, levels))
    passes = next(
        n
        for n in range(len(want) + 1)
        if n == len(want) or [x for x in have if x not in want[:n]] == want[n:]
    )
    for level in reversed(levels[:passes]):
        keys = emitter.tabulate(entries.count, partial(_key_of, entries, level))
        entries = entries.at(emitter, _sorting(emitter, keys, extent(level, entries.shape)))
    return replace(entries, order=tuple(levels))


def _key_of(entries: Entries, level: Level, nest: Nest, entry: Expr) -> Expr:
    return cast(entries.keys(nest, [level], entry)[0], nest.emitter.index)


def _sorting(emitter: Emitter, keys: Value, buckets: Dim) -> Value:
    """The permutation that sorts keys below `buckets`. Its memory never grows with more than the entries."""
    (count,) = tensor(keys).dims
    with emitter.block() as counting:
        nest = Nest(emitter)
        order, starts = nest.result(DType.I64, count), nest.result(DType.I64, buckets + 1)
        nest.fill(starts, buckets + 1, 0)
        with nest.range(0, nest.size(count)) as entry:
            after = add(nest.index(keys, entry), 1)
            nest.write(starts, after, add(nest.read(starts, after), 1))
        nest.running_sum(starts, nest.size(buckets))
        with nest.range(0, nest.size(count)) as entry:
            bucket = nest.let("bucket", nest.index(keys, entry))
            place = nest.let("place", nest.read(starts, bucket))
            nest.write(order, place, entry)
            nest.write(starts, bucket, add(place, 1))
        counted = nest.finish()[0]
    with emitter.block() as comparing:
        compared = emitter.emit(ops.Sort(0, descending=False), [keys], tensor(counted))
    few = Compare("<=", buckets, count * _BUCKETS_PER_ENTRY + _SPARE_BUCKETS)
    op = ops.If(few, Block((), tuple(counting), (counted,)), Block((), tuple(comparing), (compared,)))
    return emitter.emit(op, (), tensor(counted))


def by_key(emitter: Emitter, keys: Value, buckets: Dim) -> tuple[Value, Value]:
    """The permutation that sorts keys, and where each key begins in it."""

    def make() -> tuple[Value, Value]:
        order, (count,) = _sorting(emitter, emitter.cast(keys, DType.I64), buckets), tensor(keys).dims
        return order, emitter.starts(buckets, count, lambda nest, n: nest.index(keys, nest.index(order, n)))

    return emitter.once(("by key", keys, buckets), make)


def assemble(emitter: Emitter, entries: Entries, format_: Format) -> tuple[Pattern, tuple[Value, ...]]:
    """The least pattern that holds the entries, and each payload by position, with zeros between."""
    levels = format_.levels
    entries = in_order(emitter, entries, levels)
    pattern = Pattern(format_, (), entries.shape)
    parent: _Parent = _root
    while (depth := len(pattern.arrays)) < len(levels):
        if levels[depth].kind == "dense":
            parent = partial(_under_dense, entries, levels[depth], parent)
            pattern = replace(pattern, arrays=(*pattern.arrays, ()))
        else:
            pattern, parent = _compress(emitter, entries, pattern, parent)
    if levels[-1].kind != "dense":
        return pattern, entries.payloads
    return pattern, tuple(_placed(emitter, payload, parent, pattern.count) for payload in entries.payloads)


def _root(_: Nest, __: Expr) -> Expr:
    return term(0)


def _under_dense(entries: Entries, level: Level, parent: _Parent, nest: Nest, entry: Expr) -> Expr:
    width = nest.size(extent(level, entries.shape))
    return add(multiply(parent(nest, entry), width), entries.keys(nest, [level], entry)[0])


def _compress(
    emitter: Emitter, entries: Entries, pattern: Pattern, parent: _Parent
) -> tuple[Pattern, _Parent]:
    """Adds a compressed level and its singletons, and says which position of theirs each entry is under."""
    depth = len(pattern.arrays)
    held = group(pattern.levels, depth)

    def begins(nest: Nest, entry: Expr) -> Expr:
        before = compute("maximum", subtract(entry, 1), 0)
        keys = (entries.keys(nest, pattern.levels[: held.stop], each) for each in (entry, before))
        same = every([compute("equal", a, b) for a, b in zip(*keys, strict=True)])
        return compute("or", compute("equal", entry, 0), compute("not", same))

    heads, ranks, count = None, None, entries.count
    if held.stop < len(pattern.levels):
        mask = emitter.tabulate(entries.count, begins)
        heads, count = emitter.positions(mask)
        ranks = emitter.emit(
            ops.Cumulate(0), [emitter.cast(mask, DType.I64)], vector(DType.I64, entries.count)
        )

    def head(nest: Nest, position: Expr) -> Expr:
        return nest.index(heads, position) if heads else position

    def crd(level: Level) -> Value:
        if not heads and level.part == "whole":
            return entries.coordinates[level.axis]
        return emitter.tabulate(count, lambda nest, p: _key_of(entries, level, nest, head(nest, p)))

    first, *singletons = (crd(pattern.levels[n]) for n in held)
    pos = emitter.starts(pattern.positions(depth), count, lambda nest, p: parent(nest, head(nest, p)))
    pattern = replace(pattern, arrays=(*pattern.arrays, (pos, first), *((each,) for each in singletons)))
    return pattern, lambda nest, entry: subtract(nest.index(ranks, entry), 1) if ranks else entry


def _placed(emitter: Emitter, payload: Value, place: _Parent, count: Dim) -> Value:
    nest = Nest(emitter)
    result = nest.result(tensor(payload).dtype, count)
    nest.fill(result, count, 0)
    with nest.range(0, nest.size(tensor(payload).dims[0])) as entry:
        nest.write(result, place(nest, entry), nest.read(payload, entry))
    return nest.finish()[0]


def stored_as(emitter: Emitter, entries: Entries, format_: Format, chosen: bool = False) -> Sparse:
    """Of entries whose one payload is their values."""
    pattern, (values,) = assemble(emitter, entries, format_)
    return Sparse(replace(pattern, chosen=chosen), values)


def sources(emitter: Emitter, pattern: Pattern) -> Value:
    """A payload that says where each entry came from. It counts from 1, since a gap is filled with 0."""
    return emitter.tabulate(pattern.count, lambda _, position: add(position, 1))


def moved(emitter: Emitter, values: Value, origins: Value) -> Value:
    """The values in their new places, given what became of `sources`."""
    nest, (count,) = Nest(emitter), tensor(origins).dims
    result, length = nest.result(tensor(values).dtype, count), nest.size(tensor(values).dims[0])
    with nest.when(compute("equal", length, 0)):
        nest.fill(result, count, 0)
    with nest.when(compute("less", 0, length)), nest.each(nest.size(count)) as position:
        origin = nest.index(origins, position)
        value = nest.read(values, compute("maximum", subtract(origin, 1), 0))
        nest.write(result, position, compute("select", compute("less", 0, origin), value, 0))
    return nest.finish()[0]


def convert(emitter: Emitter, sparse: Sparse, format_: Format) -> Sparse:
    """Tensors that shared a pattern share the new one, which is made once."""
    old = sparse.pattern
    if old.format == format_:
        return Sparse(replace(old, format=format_, chosen=False), sparse.values)

    def make() -> tuple[Pattern, Value | None]:
        numbered = sources(emitter, old)
        new, (origins,) = assemble(emitter, listed(emitter, old, numbered), format_)
        emitter.known["origins", old, new] = origins
        exact = format_.levels[-1].kind != "dense"
        return replace(
            new, within=(old,) if exact else (), holds=(old,)
        ), None if origins is numbered else origins

    pattern, origins = emitter.once(("convert", old, format_), make)
    return Sparse(pattern, moved(emitter, sparse.values, origins) if origins else sparse.values)
