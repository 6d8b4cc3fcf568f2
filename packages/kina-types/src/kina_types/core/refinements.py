"""What a written type may add to a tensor: where it lives, how it is stored, and where it may be non-zero.

None of them changes the meaning of a program, so core carries them on statements rather than in types.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from kina_smt import Dim, Fact


@dataclass(frozen=True, slots=True)
class Layout:
    """How a tensor lies on a mesh. A mesh axis is the dimension that is its size, such as `M.data`.

    `splits` has, for each axis of the tensor, the mesh axes that cut it into even blocks, the slowest first.
    The tensor is the sum of what the devices along `partial` hold, and is the same along all other axes.
    """

    splits: tuple[tuple[Dim, ...], ...]
    partial: tuple[Dim, ...] = ()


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

    name: str
    levels: tuple[Level, ...]


@dataclass(frozen=True, slots=True)
class Structure:
    """Entries may be non-zero only where `fact` holds of their `indices`, which are those of the last axes.

    With `most = (n, m)`, also at most n of each aligned m along the last axis are.
    """

    name: str
    indices: tuple[str, ...]
    fact: Fact
    most: tuple[int, int] | None = None
