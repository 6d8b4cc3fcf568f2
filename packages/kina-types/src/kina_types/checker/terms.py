"""What an expression elaborates to: a core value, or something that the checker knows more about.

A literal has no element type until it meets one, a dimension can stand in a shape, and a closure may have no
type at all. Each becomes a core value only where one is needed, in `conversion`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, TypeAlias

from kina_smt import Dim, Fact
from kina_syntax import Span, ast
from kina_types.core import ops
from kina_types.core.annotations import Path
from kina_types.core.display import show
from kina_types.core.ir import Value
from kina_types.core.types import (
    DType,
    Element,
    ElementVariable,
    Index,
    Pack,
    Shape,
    TensorType,
    TupleType,
    Type,
)

if TYPE_CHECKING:
    from kina_types.checker.units import EffectItem, Item, Unit

_LONGEST_QUOTE = 32


@dataclass(frozen=True, slots=True)
class Dimension:
    """An integer literal, or arithmetic on dimensions. It may be negative until it is used as a size."""

    dim: Dim


@dataclass(frozen=True, slots=True)
class Literal:
    value: bool | float


@dataclass(frozen=True, slots=True)
class Weak:
    """A scalar computed from literals and dimensions alone, in f64 or i64. It still acts like a literal."""

    value: Value


@dataclass(frozen=True, slots=True)
class Choice:
    """`select` between two terms that act like literals, so that it does too."""

    condition: Value
    then: Term
    otherwise: Term


@dataclass(frozen=True, slots=True)
class Condition:
    fact: Fact


@dataclass(frozen=True, slots=True)
class Guard:
    """A run-time bool that says something about dimensions, as `N >= 1 and x[0] > 0` does."""

    value: Value
    when_true: Fact
    when_false: Fact


@dataclass(frozen=True, slots=True)
class Text:
    value: str


@dataclass(frozen=True, slots=True)
class TupleOf:
    items: tuple[Term, ...]


@dataclass(frozen=True, slots=True)
class ListOf:
    """A list literal or a shape. The name of a pack is a list of that `Pack` alone."""

    items: tuple[Term, ...]


@dataclass(frozen=True, slots=True)
class Mark:
    """What a written type says of the leaf at `path`. `pattern` is the Z of `csr(Z)`."""

    path: Path
    annotation: ops.Annotation | ops.Tiled | Contract
    span: Span = field(compare=False)
    pattern: str | None = None


@dataclass(frozen=True, slots=True)
class Contract:
    """What a function type says of each call, as marks of the tuple of its parameters and its result."""

    marks: tuple[Mark, ...]


@dataclass(frozen=True, slots=True)
class MeshOf:
    """A generic `M: Mesh(data, model)`, with the dimension that each axis is."""

    name: str
    axes: tuple[tuple[str, Dim], ...]


@dataclass(frozen=True, slots=True)
class Split:
    """`B @ M.data`, which only a type can hold."""

    dim: Dim
    axes: tuple[Dim, ...]


@dataclass(frozen=True, slots=True)
class PatternName:
    """A generic `Z: Pattern`."""

    name: str


@dataclass(frozen=True, slots=True)
class Sparsity:
    """A format or a structure, with its arguments if it has been given any. Only `nm` has no `item`."""

    name: str
    item: Item | None
    arguments: tuple[Operand, ...] = ()


@dataclass(frozen=True, slots=True)
class Variable:
    """What the name of a `var` is bound to. Mentioning it loads the cell."""

    cell: Value
    marks: tuple[Mark, ...] = ()


@dataclass(frozen=True, slots=True)
class TypeName:
    """A type. An element type is the type of its scalars."""

    type: Type
    marks: tuple[Mark, ...] = ()


@dataclass(frozen=True, slots=True)
class Declared:
    """A function, struct or alias of some file."""

    item: Item


@dataclass(frozen=True, slots=True)
class EffectName:
    effect: EffectItem


@dataclass(frozen=True, slots=True)
class Builtin:
    """`rule` takes a scope and an operand for each parameter. The last `optional` of them may be None.

    A last parameter spelt `*name` takes all further arguments. If `hinted`, the rule also takes `hint`: the
    element type that the context asks for, or None.
    """

    name: str
    parameters: tuple[str, ...]
    rule: Callable[..., Term]
    optional: int = 0
    hinted: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Closure:
    """`value` is its core form, if its own text gives it a type. Otherwise it is checked at each use."""

    node: ast.Closure
    unit: Unit
    names: Mapping[str, Term]
    value: Value | None


@dataclass(frozen=True, slots=True, eq=False)
class Transformed:
    """A function made from `functions`, as `grad(f)` is. It is checked at each call.

    `rule` takes a scope, the call's arguments, the expected type, and the functions.
    """

    name: str
    functions: tuple[Operand, ...]
    rule: Callable[..., Term]


class Marker(Enum):
    NONE = "None"
    ELLIPSIS = "..."
    TENSOR = "Tensor"
    TILE = "Tile"
    LIST = "List"
    INDEX = "Index"
    WIDE = "Wide"
    BATCHED = "Batched"
    FAILED = "an expression with an error"


# The stand-in for whatever has an error. Nothing that depends on it is reported.
FAILED = Marker.FAILED
UNIT = TupleOf(())

# fmt: off
Term: TypeAlias = (
    Value | Dimension | Literal | Weak | Choice | Condition | Guard | Text | TupleOf | ListOf | Pack
    | Variable | TypeName | Declared | EffectName | Builtin | Closure | Transformed | Marker
    | MeshOf | Split | PatternName | Sparsity
)
# fmt: on


@dataclass(frozen=True, slots=True)
class Operand:
    """A term, and where it was written. If it `is_item`, the span is that of the list that holds it."""

    term: Term
    span: Span
    is_item: bool = False

    @property
    def text(self) -> str:
        text = self.span.text
        text = text if len(text) <= _LONGEST_QUOTE and "\n" not in text else "this"
        return f"an item of {text}" if self.is_item else text

    @property
    def code(self) -> str:
        """The text as a part of suggested code."""
        return self.text if self.text == self.span.text else "..."

    @property
    def label(self) -> str:
        """As in `x is f32[N]`."""
        what = describe(self.term)
        return f"this is {what}" if what.endswith(f" {self.text}") else f"{self.text} is {what}"

    def holding(self, term: Term) -> Operand:
        return Operand(term, self.span)


@dataclass(frozen=True, slots=True)
class Expected:
    """The type that a context asks for, for some `binds` that meet `promises`.

    `subject` names what must have the type, as in "the result of f". Without one the type is only a hint.
    """

    type: Type
    subject: str | None = None
    binds: tuple[str, ...] = ()
    promises: tuple[Fact, ...] = ()
    marks: tuple[Mark, ...] = ()


# The context of an expression whose value is dropped.
DISCARDED = Expected(TupleType(()))


def integer(value: int) -> Dimension:
    return Dimension(Dim.of(value))


def scalar(element: Element) -> TensorType:
    return TensorType(element, ())


def shape_of(value: Value) -> Shape:
    assert isinstance(value.type, TensorType)
    return value.type.shape


def element_of(value: Value) -> Element:
    assert isinstance(value.type, TensorType)
    return value.type.element


def stored(element: Element) -> Element:
    """The element type that arithmetic on `element` gives."""
    return DType.I64 if isinstance(element, Index) else element


def is_float(element: Element) -> bool:
    return isinstance(element, ElementVariable) or (isinstance(element, DType) and element.is_float)


def is_integer(element: Element) -> bool:
    return element is not DType.BOOL and not is_float(element)


def is_tensor(term: Term) -> bool:
    return isinstance(term, Value) and isinstance(term.type, TensorType)


def is_flexible(term: Term) -> bool:
    """Whether it is a number that takes the element type of what it meets."""
    if isinstance(term, Literal):
        return not isinstance(term.value, bool)
    return isinstance(term, Dimension | Weak | Choice)


def is_fractional(term: Term) -> bool:
    """Whether a flexible term needs a float type."""
    if isinstance(term, Choice):
        return is_fractional(term.then) or is_fractional(term.otherwise)
    return isinstance(term, Literal) or (isinstance(term, Weak) and is_float(element_of(term.value)))


def own_type(term: Term) -> TensorType | None:
    """The type of a tensor, number or condition that meets nothing."""
    if isinstance(term, Value):
        return term.type if isinstance(term.type, TensorType) else None
    if is_flexible(term):
        shape = shape_of(term.condition) if isinstance(term, Choice) else ()
        return TensorType(DType.F32 if is_fractional(term) else DType.I64, shape)
    return scalar(DType.BOOL) if isinstance(term, Literal | Condition | Guard) else None


def shape_term(shape: Shape) -> ListOf:
    return ListOf(tuple(axis if isinstance(axis, Pack) else Dimension(axis) for axis in shape))


def describe(term: Term) -> str:
    """What a term is, to follow "is" in a message."""
    match term:
        case Value():
            return show(term.type)
        case Dimension(dim):
            return f"the {'dimension' if dim.constant is None else 'integer'} {dim}"
        case Literal(float(value)):
            return f"the number {value}"
        case Literal() | Weak() | Choice() | Condition() | Guard():
            return show(own_type(term) or ())
        case Text():
            return "a string"
        case TupleOf(()):
            return "(), which is no value"
        case TupleOf(items) | ListOf(items):
            noun = "tuple" if isinstance(term, TupleOf) else "list"
            if len(items) == 1 and isinstance(items[0], Pack):
                return f"the axes {show(items[0])}"
            return f"a {noun} of {plural(len(items), 'item')}"
        case Pack():
            return f"the axes {show(term)}"
        case TypeName(type_):
            return f"the type {show(type_)}"
        case Declared(item):
            return f"the {'function' if isinstance(item.node, ast.Function) else 'type'} {item.node.name}"
        case EffectName(effect):
            return f"the effect {effect.name}"
        case Builtin(name):
            return f"the function {name}"
        case Closure():
            return show(term.value.type) if term.value else "a closure"
        case Transformed(name):
            return f"a function made by {name}"
        case Variable(cell):
            return show(cell.type)
        case MeshOf(name):
            return f"the mesh {name}"
        case Split():
            return "a split dimension, which stands only as an axis or an argument of a type"
        case PatternName(name):
            return f"the pattern {name}"
        case Sparsity(name, item):
            return f"the {'format' if item and isinstance(item.node, ast.Format) else 'structure'} {name}"
        case Marker():
            return term.value


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    return f"{count} {noun if count == 1 else nouns or noun + 's'}"
