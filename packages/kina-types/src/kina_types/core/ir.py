"""Core programs: functions made of blocks of statements in single-assignment form.

A block sees the values, dimensions and facts of the blocks around it. Flat core is the subset whose values
are all tensors, whose generics are all dimensions, whose operations are all `ops.FlatOp`, and in which no
function binds a dimension's name twice.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING

from kina_smt import Dim, Fact
from kina_syntax import Source, Span
from kina_types.core.refinements import Allowance, Mesh
from kina_types.core.types import EffectType, Type

if TYPE_CHECKING:
    from kina_types.core.ops import Op

# Where a diagnostic points when the statement or function at fault has no span.
NOWHERE = Span(Source("<core>", ""), 0, 0)


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """The result of a statement, or a parameter. Two are the same only if identical: the name is a hint."""

    name: str
    type: Type


@dataclass(frozen=True, slots=True, eq=False)
class Statement:
    """`results = op(operands)`. Shapes and element types that `op` does not hold are read off the results.

    `binds` names the run-time dimensions that the statement finds, and `promises` are the facts that it
    establishes about them. Both hold for the rest of the block, and result types may use them.
    `communicates` bounds the collectives that it may cost, if a `with` around it does.
    """

    op: Op
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    span: Span | None = None
    binds: tuple[str, ...] = ()
    promises: tuple[Fact, ...] = ()
    communicates: Allowance | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    """`witnesses` are the values of the run-time dimensions that the block's `If` or function binds."""

    parameters: tuple[Value, ...]
    statements: tuple[Statement, ...]
    results: tuple[Value, ...]
    witnesses: tuple[Dim, ...] = ()


class Kind(Enum):
    """What a generic ranges over."""

    DIM = "Dim"
    PACK = "Pack"
    FLOAT = "Float"
    TREE = "Tree"
    TYPE = "Type"


@dataclass(frozen=True, slots=True)
class Generic:
    name: str
    kind: Kind = Kind.DIM
    default: Dim | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """For all `generics` that meet `facts`, there are `binds` that meet `promises` and give `result_types`.

    A function of the surface language has one result. `defaults` pairs a parameter's name with the block that
    computes its value when a caller from outside the program leaves it out. `effects` is a written `with`.
    """

    name: str
    generics: tuple[Generic, ...]
    facts: tuple[Fact, ...]
    body: Block
    result_types: tuple[Type, ...]
    binds: tuple[str, ...] = ()
    promises: tuple[Fact, ...] = ()
    defaults: tuple[tuple[str, Block], ...] = ()
    span: Span | None = None
    doc: str = ""
    effects: tuple[EffectType, ...] | None = None
    mesh: Mesh | None = None
    # The generics that the sizes of tiles depend on, here or in a callee. `tiles.with_tile_sizes` finds them.
    tile_sizes: frozenset[str] = field(default=frozenset(), kw_only=True)


@dataclass(frozen=True, slots=True)
class Operation:
    """For all `generics` that meet `facts`, takes `parameters` and gives `result`, as a handler decides."""

    name: str
    generics: tuple[Generic, ...]
    facts: tuple[Fact, ...]
    parameters: tuple[Type, ...]
    result: Type


@dataclass(frozen=True, slots=True)
class Effect:
    """A declared effect.

    Its generics are in scope in every operation. An imported one's name is qualified.
    """

    name: str
    generics: tuple[Generic, ...]
    operations: tuple[Operation, ...]
    span: Span | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True, eq=False)
class Module:
    """A whole program. An imported function's name is qualified, as in `std.nn.softmax`.

    The entry point of a flat module is its first function; the others are the recursive ones that it calls.
    """

    functions: tuple[Function, ...]
    effects: tuple[Effect, ...] = ()
