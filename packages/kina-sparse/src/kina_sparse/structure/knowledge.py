"""What is known about the zeros of one tensor, and how that combines."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import cast

from kina_smt import Dim, Fact
from kina_sparse.structure.regions import EVERYWHERE, NOWHERE, Region, index
from kina_types.core.ir import Value
from kina_types.core.refinements import Structure
from kina_types.core.types import TensorType


@dataclass(frozen=True, slots=True)
class Thin:
    """At most `most` of each aligned `group` along `axis` are non-zero.

    Two tensors with the same `origin` are non-zero only where some one tensor that has this property is.
    """

    axis: int
    most: int
    group: int
    origin: Hashable


@dataclass(frozen=True, slots=True)
class Known:
    """Entries outside `region` are zero. Unless `exact`, an infinity or NaN may have turned some into NaN.

    `declared` are the structures that the program wrote for this very value. `formula` gives each entry of an
    integer or bool tensor from its indices, where that can be done. `negation` is about `not` of a bool one.
    """

    region: Region = EVERYWHERE
    thin: frozenset[Thin] = frozenset()
    exact: bool = True
    declared: tuple[Structure, ...] = ()
    formula: Dim | Fact | None = None
    negation: Known | None = None

    @property
    def is_plain(self) -> bool:
        return self.region.is_everywhere and not self.thin

    @property
    def is_zero(self) -> bool:
        return not self.region.clauses

    def moved(self, region: Region, thin: Iterable[Thin] = ()) -> Known:
        """For a tensor made by copying this one's entries."""
        return Known(region, frozenset(thin), self.exact)

    def along(self, step: Hashable, axis_of: Callable[[Thin], int | None]) -> list[Thin]:
        """The groups that a movement keeps whole, on the axes that it takes them to."""
        found = ((each, axis_of(each)) for each in self.thin)
        return [
            replace(each, axis=axis, origin=(each.origin, step)) for each, axis in found if axis is not None
        ]


PLAIN = Known()
ZERO = Known(NOWHERE)


def tensor(value: Value) -> TensorType:
    return cast("TensorType", value.type)


def shape(value: Value) -> tuple[Dim, ...]:
    return tensor(value).dims


def fact_of(structure: Structure, rank: int) -> Fact:
    """The structure's fact about the indices of a tensor of this rank."""
    first = rank - len(structure.indices)
    return structure.fact.substitute(
        {name: index(first + axis) for axis, name in enumerate(structure.indices)}
    )


def having(structures: Sequence[Structure], value: Value) -> Known:
    """All that follows from a value's declaration."""
    rank, region = len(shape(value)), EVERYWHERE
    for structure in structures:
        region &= Region.where(fact_of(structure, rank))
    thin = (Thin(rank - 1, *each.most, value) for each in structures if each.most)
    return Known(region, frozenset(thin), declared=tuple(structures))


def union(parts: Iterable[Known]) -> Known:
    """For a tensor that is zero wherever all the parts are."""
    every = list(parts)
    region, present = NOWHERE, [each for each in every if not each.is_zero]
    for each in present:
        region |= each.region
    thin = frozenset.intersection(*(each.thin for each in present)) if present else frozenset()
    return Known(region, thin, all(each.exact for each in every))


def intersection(one: Known, other: Known) -> Known:
    """For a tensor that is zero wherever either is."""
    return Known(one.region & other.region, one.thin | other.thin, one.exact and other.exact)


def either(parts: Sequence[Known], result: Value, axes: Callable[[int], bool] = lambda _: True) -> Known:
    """For a tensor each of whose lines along the `axes` is a line of one of the parts."""
    kinds = [{(x.axis, x.most, x.group) for x in each.thin} for each in parts if not each.is_zero]
    own = (Thin(*kind, result) for kind in (set.intersection(*kinds) if kinds else ()) if axes(kind[0]))
    joined = union(parts)
    shared = tuple(x for x in parts[0].declared if all(x in each.declared for each in parts))
    return replace(joined, thin=frozenset(x for x in (*joined.thin, *own) if axes(x.axis)), declared=shared)
