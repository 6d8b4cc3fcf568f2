"""What elaboration remembers of one declaration, and of each core block in it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kina_smt import Dim, Fact
from kina_syntax import Span, ast
from kina_types.checker.codes import Code
from kina_types.checker.terms import Closure, Term
from kina_types.core import ops
from kina_types.core.ir import Kind, Statement, Value
from kina_types.core.refinements import Mesh
from kina_types.core.types import EffectType

if TYPE_CHECKING:
    from kina_types.checker.scope import Scope


@dataclass(frozen=True, slots=True)
class Origin:
    """How an i64 or bool value was computed, which may later show that it is in bounds.

    `function` is elementwise, or "select" for anything that only picks among its operands' elements. It is
    `exact` if it is a scalar made of dimensions and `Index` scalars alone.
    """

    function: ops.Elementwise
    operands: tuple[Term, ...]
    exact: bool = False


@dataclass(eq=False, slots=True)
class Frame:
    """What all the scopes of one declaration share.

    A local dimension is `i'1` in core, unique in the declaration; `spellings` has what the user calls it.
    `uses` has the places where the closures and defaults now being checked are used, outermost first.
    `quotes` has the text of each `Index` scalar that was read from a tensor.
    An obligation whose code is `granted` is not proved: it becomes a fact of the declaration.
    `patterns` has each `Z: Pattern`, with the first parameter's tensor that names it.
    `strided` has, for the count of a loop with a step, the user's name and the dimension that it stands for.
    """

    name: str
    node: ast.Named
    kinds: dict[str, Kind] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)
    positions: set[str] = field(default_factory=set)
    origins: dict[Value, Origin] = field(default_factory=dict)
    unchecked: dict[int, tuple[Closure, Scope] | None] = field(default_factory=dict)
    uses: list[Span] = field(default_factory=list)
    expansions: int = 0
    quotes: dict[Value, str] = field(default_factory=dict)
    granted: tuple[Code, ...] = ()
    parameters: tuple[str, ...] = ()
    mesh: Mesh | None = None
    patterns: dict[str, Value | None] = field(default_factory=dict)
    strided: dict[str, tuple[str, Dim]] = field(default_factory=dict)
    is_kernel: bool = False

    def as_written(self, point: Mapping[str, int], names: Iterable[str]) -> dict[str, int]:
        """Those of the names that a counterexample has, with each count of a loop as the user's position."""
        found = (self.strided.get(name, (name, Dim.var(name))) for name in names if name in point)
        return {
            name: dim.evaluate({each: point.get(each, 1) for each in dim.variables}) for name, dim in found
        }

    def spell(self, names: Sequence[str]) -> dict[str, str]:
        """The user's names for local dimensions, with primes to tell apart two that are spelt alike."""
        spelled: dict[str, str] = {}
        for name, spelling in self.spellings.items():
            if name in names:
                while spelling in self.kinds or spelling in spelled.values():
                    spelling += "'"
                spelled[name] = spelling
        return spelled


@dataclass(eq=False, slots=True)
class Body:
    """A core block under construction. `bound` has the dimensions that it introduces.

    `measured` has the dimension that a scalar equals, and `masks` the positions at which a mask is true.
    `loaded` has what each cell is known to hold, and `picked` the `Index` scalars read from tensors so far.

    It is `doubtful` once an error has lost facts that the user meant it to have; then nothing is demanded of
    its dimensions. `indices` are the named `Index` scalars in sight, each a witness that its bound is not 0.

    `effects` has the generic arguments that an effect's operations take unless told otherwise, and `clause`
    is the body of the nearest clause of a handler.
    """

    facts: list[Fact] = field(default_factory=list)
    measured: dict[Value, Dim] = field(default_factory=dict)
    masks: dict[Value, Value] = field(default_factory=dict)
    loaded: dict[Value, Value] = field(default_factory=dict)
    picked: dict[tuple[Value, Hashable], Value] = field(default_factory=dict)
    indices: list[Value] = field(default_factory=list)
    doubtful: bool = False
    outer: Body | None = None
    statements: list[Statement] = field(default_factory=list)
    bound: list[str] = field(default_factory=list)
    effects: dict[str, EffectType] = field(default_factory=dict)
    clause: Body | None = None
