"""The operations of the core calculus. `specs/core.md` has their typing rules and meaning.

An axis is a position in a shape, from 0, where a pack counts as one. An operand may be of a subtype.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from kina_smt import Dim, Fact
from kina_types.core.ir import Block
from kina_types.core.nests import Step
from kina_types.core.refinements import Format, Layout, Structure
from kina_types.core.types import Argument, Capability, EffectType, TensorType

Number: TypeAlias = bool | int | float

# fmt: off
Elementwise: TypeAlias = Literal[
    "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power", "maximum", "minimum",
    "negate", "abs", "floor", "exp", "log", "log1p", "expm1", "sqrt", "rsqrt", "tanh", "erf", "sin", "cos",
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "and", "or", "not",
    "select", "cast",
]
# fmt: on
Reduction: TypeAlias = Literal["sum", "prod", "max", "min", "any", "all", "argmax", "argmin"]


# The ten primitives of the shape calculus.


@dataclass(frozen=True, slots=True)
class Constant:
    """A tensor of a literal shape, in row-major order. Values are rounded to the element type."""

    values: tuple[Number, ...]


@dataclass(frozen=True, slots=True)
class Iota:
    """`result[i] = i`, an `Index[N][N]`."""


@dataclass(frozen=True, slots=True)
class Map:
    """`result[i...] = function(operands[i...])`. Every operand has the result's shape."""

    function: Elementwise


@dataclass(frozen=True, slots=True)
class Reduce:
    """Combines along `axes`, which ascend. `argmax` and `argmin` take exactly one."""

    kind: Reduction
    axes: tuple[int, ...]
    keepdims: bool


@dataclass(frozen=True, slots=True)
class Contract:
    """A sum of products of two operands, with a label for each axis: `mk,kn->mn` is (0, 1), (1, 2), (0, 2).

    A label is at most once in each of the three, and in at least two of them.
    """

    left: tuple[int, ...]
    right: tuple[int, ...]
    result: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Reshape:
    """The same elements in the same row-major order."""


@dataclass(frozen=True, slots=True)
class Transpose:
    """Axis i of the result is axis `permutation[i]` of the operand."""

    permutation: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Broadcast:
    """For each axis of the operand, the result's axis that it becomes (ascending), or None to stretch a 1."""

    axes: tuple[int | None, ...]


@dataclass(frozen=True, slots=True)
class Slice:
    """`result[i...] = operand[start + i * step ...]`, of the same rank. A step is positive or negative.

    A pack is taken whole, with start 0 and step 1.
    """

    starts: tuple[Dim, ...]
    steps: tuple[Dim, ...]


@dataclass(frozen=True, slots=True)
class Concat:
    axis: int


# What those ten cannot express.


@dataclass(frozen=True, slots=True)
class Blank:
    """Room for a tensor whose elements are all written before any is read. They are unspecified."""


@dataclass(frozen=True, slots=True)
class Update:
    """`(base, part)`: base, with the elements that this `Slice` would read replaced by those of part."""

    starts: tuple[Dim, ...]
    steps: tuple[Dim, ...]


@dataclass(frozen=True, slots=True)
class Gather:
    """`(table, indices...)`, where each of the indices has the result's shape.

    For each axis of the table, `axes` has the result's axis that it follows, or None to read the position
    from the next of the indices. So `table[tokens]` is (None, 1), with tokens broadcast to [S, D].
    """

    axes: tuple[int | None, ...]


@dataclass(frozen=True, slots=True)
class Scatter:
    """`(base, updates, indices...)`: writes each update where this `Gather` reads it, in row-major order."""

    axes: tuple[int | None, ...]
    combine: Literal["add", "replace"]


@dataclass(frozen=True, slots=True)
class Windows:
    """`result[.., i, .., j] = operand[.., i * stride + j, ..]`, where i is on `axis` and j on a new one."""

    axis: int
    stride: Dim


@dataclass(frozen=True, slots=True)
class Cumulate:
    """The inclusive running sum."""

    axis: int


@dataclass(frozen=True, slots=True)
class Sort:
    """The positions along `axis` that sort the operand. Ties keep their order; NaN is the largest value."""

    axis: int
    descending: bool


@dataclass(frozen=True, slots=True)
class Positions:
    """Where a `bool[N]` is true, ascending: an `Index[N][K]`. Binds K, with `K <= N`."""


# Between dimensions and values.


@dataclass(frozen=True, slots=True)
class Pick:
    """The operand at `position`, which is proved to be one of theirs."""

    position: Dim


@dataclass(frozen=True, slots=True)
class Size:
    """A dimension as a scalar: an i64, or an `Index` whose bound it is proved to be under."""

    dim: Dim


@dataclass(frozen=True, slots=True)
class Measure:
    """Binds a dimension to an i64 scalar, or to 0 if that is negative. An `Index` promises its bound."""


@dataclass(frozen=True, slots=True)
class AsIndex:
    """An i64 tensor as an `Index` tensor. Fails at run time if an element is out of range."""


@dataclass(frozen=True, slots=True)
class Require:
    """Fails unless `fact` holds (it is known afterwards) or, without one, the bool operand is true."""

    fact: Fact | None
    text: str


@dataclass(frozen=True, slots=True)
class Print:
    """Writes one line: the pieces of text, with an operand between each two."""

    pieces: tuple[str, ...]


# Control flow.


@dataclass(frozen=True, slots=True)
class If:
    """Branches on `fact`, which each branch then knows or knows false, or without one on the bool operand."""

    fact: Fact | None
    then: Block
    otherwise: Block


@dataclass(frozen=True, slots=True)
class For:
    """Runs body for each dimension `index` in `start..stop`, passing the operands from its results to its
    parameters. Their types are those of the statement's results. `start` is not negative."""

    index: str
    start: Dim
    stop: Dim
    body: Block


@dataclass(frozen=True, slots=True)
class Parallel(For):
    """A `For` from 0 in which no pass touches an element that another writes, so they may run at once."""


@dataclass(frozen=True, slots=True)
class While:
    """As `For`, while `condition`, which has the same parameter types as the body, gives a true bool."""

    condition: Block
    body: Block


Share: TypeAlias = Literal["row", "group", "total"]


@dataclass(frozen=True, slots=True)
class Grouped:
    """`(assignment, operands...)`: runs body for each of the `groups` that the assignment gives a row to.

    The assignment is an `Index[groups][*R]`. In the body, `index` is the group and `count` its size.
    `takes` and `gives` say what the body has of each further operand and of each result:

    - "row": `[count, *s]` of `[*R, *s]`, the group's rows in row-major order;
    - "group": `[*s]` of `[groups, *s]`, which in a result is zero for a group with no rows;
    - "total", for a result: one term of a sum over the groups.

    If it is `separable`, a group's rows may be split among several runs, whose other results are then added.
    """

    index: str
    count: str
    groups: Dim
    takes: tuple[Share, ...]
    gives: tuple[Share, ...]
    separable: bool
    body: Block


@dataclass(frozen=True, slots=True)
class Call:
    """Calls a function of the module, with one argument for each of its generics. Binds what it binds."""

    function: str
    arguments: tuple[Argument, ...]


# Refinements. `given` marks those of the entry point's parameters, which its caller answers for.


@dataclass(frozen=True, slots=True)
class Placed:
    """The operand, in this layout. Without one, in any."""

    layout: Layout | None
    given: bool = False


@dataclass(frozen=True, slots=True)
class Stored:
    """The first operand, which must be in this format, and have the pattern of the second if there is one."""

    format: Format
    given: bool = False


@dataclass(frozen=True, slots=True)
class Convert:
    """The operand, in this format. Without one, dense."""

    format: Format | None


@dataclass(frozen=True, slots=True)
class Structured:
    """The operand, which must be proved to have this structure."""

    structure: Structure
    given: bool = False


@dataclass(frozen=True, slots=True)
class Keep:
    """The operand, with zeros wherever the structure allows nothing else."""

    structure: Structure


@dataclass(frozen=True, slots=True)
class Like:
    """`(dx, x)`: dx in the layout and format of x, with zeros outside its pattern and declared structure."""


Space: TypeAlias = Literal["registers", "shared", "matrix"]


@dataclass(frozen=True, slots=True)
class Tiled(Reshape):
    """The operand, held in this memory space. In "matrix", it is an operand of a matrix instruction."""

    space: Space


# In the program of one device of a mesh.

Exchange: TypeAlias = Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "exchange"]


@dataclass(frozen=True, slots=True)
class Collective:
    """An exchange among the devices that differ only on the `mesh` axes, ranked with the first axis slowest.

    There is a result for each operand, and `cut` and `joined` name an axis of each. `all_reduce` combines
    the devices' tensors, and `reduce_scatter` gives device r block r of that along `cut`. `all_gather`
    concatenates them along `joined`, and `all_to_all` gives device r block r of that along `cut`.

    `exchange` is a ragged all-to-all, `(rows, send, receive) -> rows`. The next `send[p]` rows go to device
    p, and the next `receive[p]` rows of the result come from it. It fails if the counts do not agree.
    """

    kind: Exchange
    mesh: tuple[Dim, ...]
    combine: Reduction = "sum"
    cut: tuple[int, ...] = ()
    joined: tuple[int, ...] = ()


Annotation: TypeAlias = Placed | Stored | Structured
Refinement: TypeAlias = Annotation | Convert | Keep | Like


# What sparse tensors compile to.


@dataclass(frozen=True, slots=True, eq=False)
class Loops:
    """Runs a loop nest, which reads the operands and writes every element of the results.

    Each thread has its own `scratch`, which starts as zeros. No source program or `.kir` file can hold one.
    """

    body: tuple[Step, ...]
    scratch: tuple[TensorType, ...] = ()


# What staging runs away.


@dataclass(frozen=True, slots=True)
class Annotated:
    """The first operand, with `annotation` on every tensor under `path`. A second operand is its pattern.

    A step of the path is the position of a part, or None for every item of a list. A layout with no splits
    fits any rank.
    """

    path: tuple[int | None, ...]
    annotation: Annotation


@dataclass(frozen=True, slots=True)
class Build:
    """A tuple, struct or list of the operands."""


@dataclass(frozen=True, slots=True)
class Part:
    """One item of a tuple, field of a struct (both at a literal position) or item of a list."""

    position: Dim


@dataclass(frozen=True, slots=True)
class WithPart:
    """`(whole, part)`: whole, with that `Part` replaced."""

    position: Dim


@dataclass(frozen=True, slots=True)
class Leafwise:
    """`Map` on each leaf of trees of the result's type. A float scalar operand is cast to each leaf's type.

    Without a function, every leaf is zero.
    """

    function: Elementwise | None


@dataclass(frozen=True, slots=True)
class Lambda:
    """A closure over everything in scope. The body has one result."""

    body: Block


@dataclass(frozen=True, slots=True)
class Apply:
    """`(function, arguments...)`."""


@dataclass(frozen=True, slots=True)
class NewCell:
    """The storage of a `var`, holding the operand."""


@dataclass(frozen=True, slots=True)
class Load:
    """What a cell holds."""


@dataclass(frozen=True, slots=True)
class Store:
    """`(cell, value)`."""


@dataclass(frozen=True, slots=True)
class Has:
    """A bool: whether the target has the capability."""

    capability: Capability


@dataclass(frozen=True, slots=True)
class Needs:
    """Does nothing. A program that may reach it is refused for a target that lacks the capability."""

    capability: Capability


# Effects, which staging also runs away.


@dataclass(frozen=True, slots=True)
class Perform:
    """Asks the nearest handler of an effect of this name.

    `arguments` are for the operation's own generics.
    """

    effect: EffectType
    operation: str
    arguments: tuple[Argument, ...]


@dataclass(frozen=True, slots=True)
class Clause:
    """What a `Handle` does for one operation. The body takes its operands and gives the handle's result.

    `generics` are the names that the operation's own generics have in the body.
    """

    effect: EffectType
    operation: str
    generics: tuple[str, ...]
    body: Block


@dataclass(frozen=True, slots=True)
class Handle:
    """Runs `body`, and then `returns` on its result. There is a clause for every operation of each effect.

    The clauses and `returns` run outside the handler. All the blocks have one result.
    """

    body: Block
    clauses: tuple[Clause, ...]
    returns: Block


@dataclass(frozen=True, slots=True)
class Resume:
    """Gives the operand to the `Perform` that the nearest clause around it answers, and runs the rest of the
    `Handle`, whose result is this one's. It is in no loop or `Lambda` of that clause, and runs at most once.
    """


# Transformations: the handlers of tensor operations.


@dataclass(frozen=True, slots=True)
class Vjp:
    """`(f, x) -> (y, pullback)`, as two results, for `f` of one tree."""


@dataclass(frozen=True, slots=True)
class Jvp:
    """`(f, x, dx) -> (y, dy)`, as two results."""


@dataclass(frozen=True, slots=True)
class StopGradient:
    """The operand, of any type, as a constant of every derivative."""


@dataclass(frozen=True, slots=True)
class Vmap:
    """`(f, xs...) -> ys`: `f` at each of the `size` positions on the first axis of every leaf."""

    size: Dim


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """`(f) -> y`: calls `f`, which has no parameter. A reverse derivative computes its inside again."""


@dataclass(frozen=True, slots=True)
class CustomVjp:
    """`(f, rule, x) -> y`: `f(x)`, whose reverse derivative is `rule(x, y, dy) -> dx`."""


@dataclass(frozen=True, slots=True)
class CustomJvp:
    """`(f, rule, x) -> y`: `f(x)`, whose forward derivative is `rule(x, y, dx) -> dy`."""


# fmt: off
FlatOp: TypeAlias = (
    Constant | Iota | Map | Reduce | Contract | Reshape | Transpose | Broadcast | Slice | Concat
    | Update | Gather | Scatter | Windows | Cumulate | Sort | Positions
    | Pick | Size | Measure | AsIndex | Require | Print
    | If | For | While | Call | Grouped | Blank
    | Refinement | Parallel | Tiled
    | Collective
)
Transformation: TypeAlias = Vjp | Jvp | StopGradient | Vmap | Checkpoint | CustomVjp | CustomJvp
Op: TypeAlias = (
    FlatOp | Annotated | Build | Part | WithPart | Leafwise | Lambda | Apply | NewCell | Load | Store
    | Has | Needs | Perform | Handle | Resume | Transformation | Loops
)
# fmt: on
