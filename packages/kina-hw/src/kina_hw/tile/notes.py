"""What the generator tells the bounds prover. Notes lie beside the instructions, and no back end reads them.

`specs/tile.md` says which of them are checked and which restate the types of core.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from kina_smt import Atom, Dim, Fact
from kina_syntax import Span

if TYPE_CHECKING:
    from kina_hw.tile.term import Term


@dataclass(frozen=True, slots=True, eq=False)
class Means:
    """The term is the value of a dimension's atom."""

    term: Term
    atom: Atom


@dataclass(frozen=True, slots=True, eq=False)
class Given:
    """Core knows these facts from here on."""

    facts: tuple[Fact, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Spans:
    """The pointer has this many bytes, and is used for no others. In a kernel, `atoms` has their values."""

    pointer: Term
    bytes: Dim
    atoms: Mapping[Atom, Term] | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Indexes:
    """The term, or each element that it points to, is an `Index[bound]`; with None, no longer.

    In a kernel, `atoms` has the values of the bound's atoms.
    """

    term: Term
    bound: Dim | None
    atoms: Mapping[Atom, Term] | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Counts:
    """A hint that `lanes` numbers from the term on are probably below the extent."""

    term: Term
    extent: Dim
    atoms: Mapping[Atom, Term]
    lanes: int


@dataclass(frozen=True, slots=True, eq=False)
class Digits:
    """What this loop carries is its index in a mixed radix, with a radix for each digit but the first."""

    radices: tuple[Dim, ...]
    atoms: Mapping[Atom, Term]


@dataclass(frozen=True, slots=True, eq=False)
class Tally:
    """From 0 to `most`: a value that this loop carries, or the first i64 that a pointer has."""

    term: Term
    most: int


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    """Where in the program the code from here on comes from."""

    span: Span | None


Note: TypeAlias = Source | Means | Given | Spans | Indexes | Counts | Digits | Tally
