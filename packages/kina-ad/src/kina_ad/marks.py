"""Operations that tell derivatives what to do. They sit among flat statements until clean-up erases them.

They are statements, and not effects of their own, so that they survive inside the blocks of loops and
branches until every transformation has seen them. Most are kinds of `Map`, with its types and meaning: a
transformation that does not care about one treats it as that `Map`, and keeps the operation.
"""

from __future__ import annotations

from dataclasses import dataclass

from kina_types.core import ops
from kina_types.core.ir import Block


@dataclass(frozen=True, slots=True)
class Stop(ops.Map):
    """The operand, as a constant of the derivative numbered `level`, or if that is None of all of them."""

    function: ops.Elementwise = "cast"
    level: int | None = None


@dataclass(frozen=True, slots=True)
class Fence(ops.Map):
    """The operand, under a name that clean-up does not know to be the same, so work on it is done again."""

    function: ops.Elementwise = "cast"


@dataclass(frozen=True, slots=True)
class Guarded(ops.Map):
    """A product that is zero where the left operand is, or with `either` the right, whatever the other is."""

    function: ops.Elementwise = "multiply"
    either: bool = False


@dataclass(frozen=True, slots=True)
class Bracket(ops.Checkpoint):
    """No operands or results. Reverse mode computes again what is between two with one `tag` in one block."""

    tag: int
    opens: bool


@dataclass(frozen=True, slots=True)
class Argument(ops.Map):
    """The operand, as it is given to the function of the `Ruled` that has this `tag`."""

    function: ops.Elementwise = "cast"
    tag: int = 0


@dataclass(frozen=True, slots=True)
class Ruled(ops.CustomVjp):
    """`(x..., y..., captured...) -> y...`, where there are `count` of x, and `rule` gives the derivative by
    x.

    The rule has no free values. Its parameters are the operands, then a cotangent for each y if `reverse`,
    or else a tangent for each x. Its results are a cotangent for each x, or else a tangent for each y. The
    statements that computed y start at the `Bracket` that has this `tag`.
    """

    rule: Block
    reverse: bool
    count: int
    tag: int
