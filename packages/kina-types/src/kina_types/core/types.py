"""The types of the core calculus. Flat core has only tensors of a known rank and element type."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias, cast

from kina_smt import Dim


class DType(Enum):
    """How an element is stored."""

    BOOL = "bool"
    U8 = "u8"
    I8 = "i8"
    I32 = "i32"
    I64 = "i64"
    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"
    F64 = "f64"

    @property
    def is_float(self) -> bool:
        return self in (DType.F16, DType.BF16, DType.F32, DType.F64)

    @property
    def is_integer(self) -> bool:
        return self in (DType.U8, DType.I8, DType.I32, DType.I64)

    @property
    def bytes(self) -> int:
        return 1 if self is DType.BOOL else int(self.value.lstrip("uifb")) // 8

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True, slots=True)
class Index:
    """An integer proved to lie in `0..bound`. It is stored as, and is a subtype of, i64."""

    bound: Dim


@dataclass(frozen=True, slots=True)
class ElementVariable:
    """A generic element type, such as `T: Float`, or if `wide` then `Wide[T]`."""

    name: str
    wide: bool = False


Element: TypeAlias = DType | Index | ElementVariable


def widened(element: Element) -> Element:
    """The type to compute in: f32 for the half-precision floats, and any other type itself."""
    if isinstance(element, ElementVariable):
        return ElementVariable(element.name, wide=True)
    return DType.F32 if element in (DType.F16, DType.BF16) else element


@dataclass(frozen=True, slots=True)
class Pack:
    """`*A`: any number of axes, which operations treat as one.

    `Dim.var(name)` is the product of their extents.
    """

    name: str


Shape: TypeAlias = tuple[Dim | Pack, ...]

MAX_RANK = 64
"""As in NumPy, which could not hold a result with more axes."""


@dataclass(frozen=True, slots=True)
class TensorType:
    element: Element
    shape: Shape

    @property
    def dtype(self) -> DType:
        """How the elements are stored. The element type must not be generic."""
        assert not isinstance(self.element, ElementVariable)
        return DType.I64 if isinstance(self.element, Index) else self.element

    @property
    def dims(self) -> tuple[Dim, ...]:
        """The shape, which must have no pack."""
        assert Pack not in map(type, self.shape)
        return cast("tuple[Dim, ...]", self.shape)


@dataclass(frozen=True, slots=True)
class TupleType:
    """The empty tuple is the type of a block with no value."""

    items: tuple[Type, ...]


@dataclass(frozen=True, slots=True)
class StructType:
    """A struct applied to its generic arguments, which are already substituted in `fields`."""

    name: str
    arguments: tuple[Argument, ...]
    fields: tuple[tuple[str, Type], ...]


@dataclass(frozen=True, slots=True)
class ListType:
    item: Type
    length: Dim


@dataclass(frozen=True, slots=True)
class EffectType:
    """An effect applied to its generic arguments, such as `State[f32]`."""

    name: str
    arguments: tuple[Argument, ...] = ()


# What a target may have, such as `mma(T)`. It too is a name with arguments, and is inferred in the same way.
Capability: TypeAlias = EffectType


@dataclass(frozen=True, slots=True)
class FunctionType:
    """`effects` is a written `with`: the most that a call may perform. None leaves that to inference.

    A call needs what the type `requires`, besides what the function itself does.
    """

    parameters: tuple[Type, ...]
    result: Type
    effects: tuple[EffectType, ...] | None = None
    requires: tuple[Capability, ...] = ()


@dataclass(frozen=True, slots=True)
class TypeVariable:
    """A generic `P: Tree` or `X: Type`. Every leaf of a tree has `axes` in front of its own."""

    name: str
    axes: tuple[Dim, ...] = ()


@dataclass(frozen=True, slots=True)
class CellType:
    """The storage of a `var`."""

    content: Type


Type: TypeAlias = TensorType | TupleType | StructType | ListType | FunctionType | TypeVariable | CellType

# What a generic stands for: a dimension, the axes of a pack, an element type or a type.
Argument: TypeAlias = Dim | Shape | Element | Type

# The name of every struct that `batched` makes.
BATCHED = "std.Batched"


def batched(type_: Type, size: Dim) -> Type:
    """`Batched[type, size]`: the type with a new first axis on every tensor in it."""
    match type_:
        case TensorType(element, shape):
            return TensorType(element, (size, *shape))
        case TupleType(items):
            return TupleType(tuple(batched(item, size) for item in items))
        case StructType(_, _, fields):
            return StructType(
                BATCHED, (type_, size), tuple((name, batched(each, size)) for name, each in fields)
            )
        case ListType(item, length):
            return ListType(batched(item, size), length)
        case TypeVariable(name, axes):
            return TypeVariable(name, (size, *axes))
        case FunctionType() | CellType():
            return type_


def unbatched(type_: Type, sizes: list[Dim]) -> Type | None:
    """The type that this is a batch of, if any. The axes that it lacks are added to `sizes`."""
    match type_:
        case TensorType(element, (Dim() as size, *shape)):
            sizes.append(size)
            return TensorType(element, tuple(shape))
        case TypeVariable(name, (size, *axes)):
            sizes.append(size)
            return TypeVariable(name, tuple(axes))
        case StructType(name, (StructType() as item, Dim() as size)) if name == BATCHED:
            sizes.append(size)
            return item
        case TupleType(items):
            found = tuple(inner for each in items if (inner := unbatched(each, sizes)))
            return TupleType(found) if len(found) == len(items) else None
        case ListType(each, length):
            inner = unbatched(each, sizes)
            return inner and ListType(inner, length)
        case _:
            return None
