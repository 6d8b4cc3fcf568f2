"""The tree of a `.kina` file.

Every node has a `span` and may carry `comments`. Two trees are equal when they differ only in spans.

Types are written with the expression nodes, because only name resolution can tell `D` the dimension from
`T` the type in `Pair[T, D]`:

    f32                    Name("f32")
    f32[*A, N + 1]         Subscript(Name("f32"), (Splat(Name("A")), Binary("+", ...)))
    f32[]                  Subscript(Name("f32"), ())
    Tensor[f32, [B, S]]    Subscript(Name("Tensor"), (Name("f32"), ListLiteral(...)))
    Index[V][S]            Subscript(Subscript(Name("Index"), (V,)), (S,))
    f32[?K]                Subscript(Name("f32"), (RunTimeDim("K"),))
    f32[B @ M.data]        Subscript(Name("f32"), (Binary("@", B, Attribute("data", Name("M"))),))
    T is csr(Z) and lower  Refined(T, (Call(Name("csr"), (Z,), ()), Name("lower")))
    (A, B)                 Tuple(...)
    fn(A) -> B             FunctionType((A,), B)

The `effects` of a node are what its `with` lists, each a Name or a Subscript of one. `Pure` is a Name too.
What it `requires` are capabilities, each a Name or a Call of one.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from kina_syntax.source import Span

BinaryOperator: TypeAlias = Literal["+", "-", "*", "/", "//", "%", "**", "@", "and", "or"]
UnaryOperator: TypeAlias = Literal["-", "+", "not"]
Comparison: TypeAlias = Literal["==", "!=", "<", "<=", ">", ">="]


@dataclass(frozen=True)
class Comment:
    """`text` is what follows the `#`. A comment is `detached` when a blank line comes next."""

    text: str
    detached: bool
    span: Span = field(compare=False, repr=False)


@dataclass(frozen=True)
class Comments:
    """The comments of one item of a sequence: a declaration, statement, field, argument and so on."""

    above: tuple[Comment, ...] = ()
    beside: Comment | None = None
    below: tuple[Comment, ...] = ()  # only on the last item


@dataclass(frozen=True, kw_only=True)
class Node:
    span: Span = field(compare=False, repr=False)
    comments: Comments = field(default=Comments(), repr=False)


@dataclass(frozen=True)
class Named(Node):
    """A node that introduces or mentions a name, which stands at `name_span`."""

    name: str
    name_span: Span = field(compare=False, repr=False, kw_only=True)

    @property
    def doc(self) -> str | None:
        """The comment directly above, without its `#` marks."""
        lines: list[str] = []
        for comment in self.comments.above:
            lines = [] if comment.detached else [*lines, comment.text.removeprefix(" ")]
        return "\n".join(lines) if lines else None


# Expressions


@dataclass(frozen=True)
class Name(Node):
    """A variable, function, dimension or type. `inf` is an ordinary name."""

    name: str


@dataclass(frozen=True)
class Integer(Node):
    """Never negative: `-1` is `Unary("-", Integer(1))`."""

    value: int


@dataclass(frozen=True)
class Float(Node):
    value: float


@dataclass(frozen=True)
class Boolean(Node):
    value: bool


@dataclass(frozen=True)
class String(Node):
    value: str


class NoneLiteral(Node):
    """`None`."""


class EllipsisLiteral(Node):
    """`...`."""


@dataclass(frozen=True)
class Tuple(Node):
    """`()`, `(a,)`, `(a, b)`. Parentheses that only group leave no node."""

    items: tuple[Expr, ...]


@dataclass(frozen=True)
class ListLiteral(Node):
    items: tuple[Expr, ...]


@dataclass(frozen=True)
class Splat(Node):
    """`*A`: only as an item of a ListLiteral or a Subscript."""

    value: Expr


@dataclass(frozen=True)
class Slice(Node):
    """`start:stop:step`: only as an item of a Subscript."""

    start: Expr | None
    stop: Expr | None
    step: Expr | None


@dataclass(frozen=True)
class Unary(Node):
    operator: UnaryOperator
    operand: Expr


@dataclass(frozen=True)
class Binary(Node):
    operator: BinaryOperator
    left: Expr
    right: Expr


@dataclass(frozen=True)
class Compare(Node):
    """`a < b <= c` has three operands and two operators, and means `a < b and b <= c`."""

    operators: tuple[Comparison, ...]
    operands: tuple[Expr, ...]


@dataclass(frozen=True)
class Keyword(Named):
    """`name = value` in a call."""

    value: Expr


@dataclass(frozen=True)
class Call(Node):
    """No keyword is repeated, and none stands before a positional argument."""

    callee: Expr
    arguments: tuple[Expr, ...]
    keywords: tuple[Keyword, ...]


@dataclass(frozen=True)
class Subscript(Node):
    value: Expr
    items: tuple[Expr, ...]


@dataclass(frozen=True)
class Attribute(Named):
    """`value.name`."""

    value: Expr


@dataclass(frozen=True)
class TupleItem(Node):
    """`value.0`."""

    value: Expr
    index: int


@dataclass(frozen=True)
class Block(Node):
    """`{ ... }`. Its value is that of its last statement, if that is an ExprStatement."""

    statements: tuple[Statement, ...]
    inner_comments: tuple[Comment, ...] = ()  # those of a block with no statement to carry them

    @property
    def result(self) -> Expr | None:
        last = self.statements[-1] if self.statements else None
        return last.value if isinstance(last, ExprStatement) else None


@dataclass(frozen=True)
class If(Node):
    condition: Expr
    then: Block
    otherwise: Block | If | None


@dataclass(frozen=True)
class Parameter(Named):
    """`type` is None only in a closure."""

    type: Expr | None
    default: Expr | None


@dataclass(frozen=True)
class Closure(Node):
    parameters: tuple[Parameter, ...]
    result: Expr | None
    body: Block


@dataclass(frozen=True)
class RunTimeDim(Node):
    """`?K`: only in a type."""

    name: str


@dataclass(frozen=True)
class FunctionType(Node):
    """`fn(A, B) -> C with D requires E`: only in a type."""

    parameters: tuple[Expr, ...]
    result: Expr
    effects: tuple[Expr, ...] = ()
    requires: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class TargetHas(Node):
    """`target has capability`."""

    capability: Expr


@dataclass(frozen=True)
class Refined(Node):
    """`type is a and b`: only in a type. Each is a Name, a Call or Subscript of one, a list or a ByPath."""

    type: Expr
    refinements: tuple[Expr, ...]


@dataclass(frozen=True)
class Located(Node):
    """`a.b.0: refinements`."""

    path: tuple[str, ...]
    refinements: tuple[Expr, ...]
    path_span: Span = field(compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class ByPath(Node):
    """`(a.b: refinements, ...)`: only as a refinement."""

    items: tuple[Located, ...]


@dataclass(frozen=True)
class Route(Node):
    """`route rows to experts where gates top count`."""

    rows: Expr
    experts: Expr
    gates: Expr
    count: Expr | None


@dataclass(frozen=True)
class Clause(Named):
    """`name[generics](parameters) => body`, where `name` is that of an operation."""

    generics: tuple[Name, ...]
    parameters: tuple[Pattern, ...]
    body: Expr


@dataclass(frozen=True)
class ReturnClause(Node):
    """`return pattern => body`."""

    pattern: Pattern
    body: Expr


@dataclass(frozen=True)
class Handle(Node):
    """`handle body with effects { clauses }`."""

    body: Expr
    effects: tuple[Expr, ...]
    clauses: tuple[Clause | ReturnClause, ...]


Expr: TypeAlias = (
    Name
    | Integer
    | Float
    | Boolean
    | String
    | NoneLiteral
    | EllipsisLiteral
    | Tuple
    | ListLiteral
    | Splat
    | Slice
    | Unary
    | Binary
    | Compare
    | Call
    | Subscript
    | Attribute
    | TupleItem
    | Block
    | If
    | Closure
    | Handle
    | RunTimeDim
    | FunctionType
    | Refined
    | ByPath
    | Route
    | TargetHas
)


# Patterns


@dataclass(frozen=True)
class NamePattern(Node):
    name: str


class Wildcard(Node):
    """`_`."""


@dataclass(frozen=True)
class TuplePattern(Node):
    items: tuple[Pattern, ...]


Pattern: TypeAlias = NamePattern | Wildcard | TuplePattern


# Statements


@dataclass(frozen=True)
class Let(Node):
    """`let pattern: type = value`, or `var ...` when `mutable`."""

    pattern: Pattern
    type: Expr | None
    value: Expr
    mutable: bool


@dataclass(frozen=True)
class Assign(Node):
    """`target = value`, or `target += value` with operator "+".

    The target is a Name under any number of Attribute, TupleItem and Subscript nodes. Without an operator
    it may also be a Tuple of targets, as in `(a, b) = (b, a)`, where `_` is `Name("_")`.
    """

    target: Expr
    operator: BinaryOperator | None
    value: Expr


@dataclass(frozen=True)
class Range(Node):
    """`start..stop by step`: only in a For or a GridAxis."""

    start: Expr
    stop: Expr
    step: Expr | None = None


@dataclass(frozen=True)
class For(Node):
    pattern: Pattern
    iterable: Range | Expr
    body: Block


@dataclass(frozen=True)
class GridAxis(Named):
    """`name in range`."""

    range: Range


@dataclass(frozen=True)
class Parallel(Node):
    """`parallel i in 0..M by T, j in 0..N { ... }`."""

    axes: tuple[GridAxis, ...]
    body: Block


@dataclass(frozen=True)
class While(Node):
    condition: Expr
    body: Block


@dataclass(frozen=True)
class Require(Node):
    condition: Expr


@dataclass(frozen=True)
class ExprStatement(Node):
    value: Expr


Statement: TypeAlias = Let | Assign | For | Parallel | While | Require | ExprStatement


# Declarations


@dataclass(frozen=True)
class Generic(Named):
    """`N`, `stride = 1` (default), `*A` (variadic) or `T: Float` (kind, written like a type)."""

    variadic: bool
    kind: Expr | None
    default: Expr | None


@dataclass(frozen=True)
class Function(Named):
    """`body` is None when it has a syntax error, already reported, and the signature has none."""

    generics: tuple[Generic, ...]
    parameters: tuple[Parameter, ...]
    result: Expr | None
    where: tuple[Expr, ...]
    body: Block | None
    effects: tuple[Expr, ...] = ()
    requires: tuple[Expr, ...] = ()
    is_kernel: bool = False


@dataclass(frozen=True)
class Operation(Named):
    """The signature of one operation of an effect."""

    generics: tuple[Generic, ...]
    parameters: tuple[Parameter, ...]
    result: Expr | None
    where: tuple[Expr, ...]


@dataclass(frozen=True)
class Effect(Named):
    generics: tuple[Generic, ...]
    operations: tuple[Operation, ...]
    inner_comments: tuple[Comment, ...] = ()


@dataclass(frozen=True)
class Field(Named):
    type: Expr


@dataclass(frozen=True)
class Struct(Named):
    generics: tuple[Generic, ...]
    where: tuple[Expr, ...]
    fields: tuple[Field, ...]
    inner_comments: tuple[Comment, ...] = ()


@dataclass(frozen=True)
class Alias(Named):
    """`type name[generics] = value`."""

    generics: tuple[Generic, ...]
    value: Expr


@dataclass(frozen=True)
class Const(Named):
    type: Expr | None
    value: Expr


@dataclass(frozen=True)
class Format(Named):
    """`format name[generics](indices) = levels`. The indices may be left out."""

    generics: tuple[Generic, ...]
    indices: tuple[Name, ...]
    levels: Expr


@dataclass(frozen=True)
class Structure(Named):
    """`structure name[generics](indices) = fact`."""

    generics: tuple[Generic, ...]
    indices: tuple[Name, ...]
    fact: Expr


@dataclass(frozen=True)
class Import(Node):
    """`import a.b { x, y }`."""

    path: tuple[str, ...]
    names: tuple[Name, ...]
    path_span: Span = field(compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Broken(Node):
    """A declaration with a syntax error, already reported. Uses of its `names` deserve no second error."""

    names: tuple[str, ...]


Declaration: TypeAlias = Function | Effect | Struct | Alias | Const | Format | Structure | Import | Broken


@dataclass(frozen=True)
class Module(Node):
    declarations: tuple[Declaration, ...]
    inner_comments: tuple[Comment, ...] = ()
