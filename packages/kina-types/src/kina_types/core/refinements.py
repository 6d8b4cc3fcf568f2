"""What a written type may add to a tensor: where it lives, how it is stored, and where it may be non-zero.

None of them changes the meaning of a program, so core carries them on statements rather than in types.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from kina_smt import Dim, Fact
from kina_syntax import Span

# What the name of each index of a structure starts with, and the name of no other dimension.
INDEX = "@"


@dataclass(frozen=True, slots=True)
class Mesh:
    """A generic `M: Mesh(data, model)`. Each axis is a dimension generic, such as `M.data`: its size."""

    name: str
    axes: tuple[str, ...]

    @property
    def generics(self) -> tuple[str, ...]:
        return tuple(f"{self.name}.{axis}" for axis in self.axes)

    @property
    def dims(self) -> tuple[Dim, ...]:
        return tuple(map(Dim.var, self.generics))


@dataclass(frozen=True, slots=True)
class Allowance:
    """The only mesh axes over which a statement may communicate, and the function whose `with` says so.

    `calls` has each function with a `with` that the statement was inlined from, and the axes that it allows.
    """

    axes: frozenset[Dim]
    function: str = field(default="", compare=False)
    span: Span | None = field(default=None, compare=False)
    calls: frozenset[tuple[str, frozenset[Dim]]] = field(default=frozenset(), compare=False, repr=False)

    def around(self, other: Allowance) -> Allowance | None:
        """What is allowed in the innermost function that two statements are both in."""
        if not (self.calls and other.calls):
            return Allowance(self.axes | other.axes)
        shared = [axes for _, axes in self.calls & other.calls]
        return Allowance(frozenset.intersection(*shared)) if shared else None

    def within(self, outer: Allowance | None) -> Allowance:
        """What both allow, in the name of the one that allows less."""
        if outer is None or (outer.calls <= self.calls and self.axes <= outer.axes):
            return self
        stricter = min(self, outer, key=lambda each: len(each.axes))
        return replace(stricter, axes=self.axes & outer.axes, calls=self.calls | outer.calls)


@dataclass(frozen=True, slots=True)
class Layout:
    """How a tensor lies on a mesh. A mesh axis is the dimension that is its size, such as `M.data`.

    `splits` has, for each axis of the tensor, the mesh axes that cut it into even blocks, the slowest first.
    The tensor is the sum of what the devices along `partial` hold, and is the same along all other axes.
    """

    splits: tuple[tuple[Dim, ...], ...]
    partial: tuple[Dim, ...] = ()

    @property
    def axes(self) -> tuple[Dim, ...]:
        """The mesh axes along which devices hold different things."""
        return (*(axis for axes in self.splits for axis in axes), *self.partial)


LevelKind: TypeAlias = Literal["dense", "compressed", "singleton"]


@dataclass(frozen=True, slots=True)
class Level:
    """One level of a format, which holds a coordinate of the tensor's `axis`.

    An axis that is cut into blocks has two: the `outer` holds `i // block` and the `inner` holds `i % block`.
    A compressed level that a singleton follows may repeat a coordinate.
    """

    kind: LevelKind
    axis: int
    part: Literal["whole", "outer", "inner"] = "whole"
    block: int = 1


@dataclass(frozen=True, slots=True)
class Format:
    """Storage, level by level. The name is only for messages: formats with the same levels are the same."""

    name: str = field(compare=False)
    levels: tuple[Level, ...]


@dataclass(frozen=True, slots=True)
class Structure:
    """Entries may be non-zero only where `fact` holds of their `indices`, which are those of the last axes.

    With `most = (n, m)`, also at most n of each aligned m along the last axis are.
    """

    name: str = field(compare=False)
    indices: tuple[str, ...]
    fact: Fact
    most: tuple[int, int] | None = None

    @property
    def variables(self) -> frozenset[str]:
        """The dimensions that it depends on."""
        return self.fact.variables.difference(self.indices)


def layout_fault(layout: Layout) -> Dim | None:
    """A mesh axis that a layout uses twice, if there is one."""
    used = layout.axes
    return next((axis for place, axis in enumerate(used) if axis in used[:place]), None)


def format_fault(levels: Sequence[Level], rank: int) -> str | None:
    """Why these levels are no format for a tensor of that rank, if they are not."""
    if not levels:
        return "it has no level"
    if {level.axis for level in levels} != set(range(rank)):
        return f"its levels must hold each of the {rank} axes"
    for axis in range(rank):
        held = [level for level in levels if level.axis == axis]
        parts, blocks = [level.part for level in held], {level.block for level in held}
        if min(blocks) < 1:
            return "a block has at least one entry"
        if (parts, blocks) != (["whole"], {1}) and (parts != ["outer", "inner"] or len(blocks) > 1):
            return "an index has one level, or one for `i // b` and a later one for `i % b`"
    for above, level in zip((None, *levels), levels, strict=False):
        if level.kind == "singleton" and (above is None or above.kind == "dense"):
            return "a singleton level follows a compressed or a singleton level"
    return None
