"""What a compiled function takes and returns, and what must hold before it may run."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Literal, TypeAlias

__all__ = [
    "Coordinate",
    "Dimension",
    "Expression",
    "Extent",
    "Fact",
    "Failure",
    "Fresh",
    "Item",
    "Level",
    "List",
    "Operation",
    "Operator",
    "Parameter",
    "Signature",
    "Sparse",
    "Struct",
    "Structure",
    "Tensor",
    "Tree",
    "Tuple",
    "leaves",
]

_VERSION = 1

Operator: TypeAlias = Literal[
    "+", "-", "*", "//", "%", "minimum", "maximum", "==", "!=", "<", "<=", ">", ">=", "and", "or"
]


@dataclass(frozen=True, slots=True)
class Extent:
    """The size of one axis of an argument. `tensor` counts the leaves of all the parameters, in order."""

    tensor: int
    axis: int


@dataclass(frozen=True, slots=True)
class Operation:
    """Division floors, `x // 0` is 0 and `x % 0` is x. Truth is 1 or 0, so `not x` is `x == 0`."""

    operator: Operator
    left: Expression
    right: Expression


@dataclass(frozen=True, slots=True)
class Fresh:
    """Another natural number at each call: the default of a seed."""


@dataclass(frozen=True, slots=True)
class Item:
    """One item of an i64 vector among the arguments, such as an extent in the `shape` of a Sparse."""

    tensor: int
    position: int


@dataclass(frozen=True, slots=True)
class Coordinate:
    """In the condition of a Structure, an entry's index on this axis."""

    axis: int


# A string is the name of a dimension.
Expression: TypeAlias = int | str | Extent | Operation | Fresh | Item | Coordinate


@dataclass(frozen=True, slots=True)
class Tensor:
    """`text` is the type as the program spells it. An Index is an "i64" with a `bound`.

    The entry reports the extents of a result, so there they may be None.
    """

    element: str
    shape: tuple[Expression | None, ...]
    text: str
    bound: Expression | None = None


@dataclass(frozen=True, slots=True)
class Tuple:
    items: tuple[Tree, ...]


@dataclass(frozen=True, slots=True)
class List:
    items: tuple[Tree, ...]


@dataclass(frozen=True, slots=True)
class Struct:
    name: str
    fields: tuple[tuple[str, Tree], ...]


@dataclass(frozen=True, slots=True)
class Level:
    """One level of a format. The `outer` part of an axis is `i // block`, and the `inner` is `i % block`."""

    kind: Literal["dense", "compressed", "singleton"]
    axis: int
    part: Literal["whole", "outer", "inner"] = "whole"
    block: int = 1


@dataclass(frozen=True, slots=True)
class Sparse:
    """A tensor that the entry sees as `arrays`: its shape, the `pos` and `crd` of its levels, and its values.

    `pattern_of` is the path of an earlier argument whose `pos` and `crd` must be equal to these.
    """

    levels: tuple[Level, ...]
    shape: tuple[Expression | None, ...]
    text: str
    arrays: tuple[tuple[str, Tensor], ...]
    pattern_of: str | None = None


Tree: TypeAlias = Tensor | Sparse | Tuple | List | Struct


@dataclass(frozen=True, slots=True)
class Structure:
    """The argument at `path` is zero wherever `condition` is false.

    With `most = (n, m)`, also all but n of each aligned m along its last axis are.
    """

    path: str
    name: str
    condition: Expression
    most: tuple[int, int] | None = None


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    type: Tree
    default: bool | int | float | None = None


@dataclass(frozen=True, slots=True)
class Dimension:
    """A natural number, taken from its keyword, else from `source`, else from `default`.

    Both expressions may use other dimensions, without cycles. A keyword must agree with `source`, unless
    that divides by zero and so says nothing. `source` is only a candidate: every shape is checked afterwards.
    """

    name: str
    source: Expression | None = None
    default: Expression | None = None
    keyword: bool = True


@dataclass(frozen=True, slots=True)
class Fact:
    """One `where` clause."""

    condition: Expression
    text: str


@dataclass(frozen=True, slots=True)
class Failure:
    """One way for the entry to fail. `{0}` to `{7}` in the message stand for the details of the call."""

    code: str
    message: str
    file: str = ""
    line: int = 0
    column: int = 0


@dataclass(frozen=True, slots=True)
class Signature:
    """The entry gets the leaves of `parameters` and all of `dimensions`, each in the order written here."""

    name: str
    parameters: tuple[Parameter, ...]
    result: Tree
    dimensions: tuple[Dimension, ...] = ()
    facts: tuple[Fact, ...] = ()
    failures: tuple[Failure, ...] = ()
    structures: tuple[Structure, ...] = ()

    def to_json(self) -> str:
        return json.dumps({"version": _VERSION, "signature": self}, default=_to_record, separators=(",", ":"))

    @staticmethod
    def from_json(text: str | bytes) -> Signature:
        """Raises ValueError if the text is damaged or of another version."""
        match json.loads(text):
            case {"version": version} if version != _VERSION:
                raise ValueError(
                    f"the signature has version {version}; this runtime reads version {_VERSION}"
                )
            case {"version": _, "signature": record} if isinstance(found := _from_record(record), Signature):
                return found
        raise ValueError("the text is not a signature")


def children(tree: Sparse | Tuple | List | Struct) -> tuple[tuple[str, Tree], ...]:
    """The members of a tree, each with the key that names it in a dotted path."""
    if isinstance(tree, Struct):
        return tree.fields
    if isinstance(tree, Sparse):
        return tree.arrays
    return tuple((str(position), item) for position, item in enumerate(tree.items))


def leaves(tree: Tree, path: str) -> Iterator[tuple[str, Tensor]]:
    """The tensors of a tree in the order that the entry sees them, each with its dotted path."""
    if isinstance(tree, Tensor):
        yield path, tree
    else:
        for key, child in children(tree):
            yield from leaves(child, f"{path}.{key}")


def tensors(tree: Tree, path: str) -> Iterator[tuple[str, Tensor | Sparse]]:
    """As `leaves`, but with each sparse tensor whole."""
    if isinstance(tree, Tensor | Sparse):
        yield path, tree
    else:
        for key, child in children(tree):
            yield from tensors(child, f"{path}.{key}")


def with_axes(signature: Signature, axes: Mapping[str, int]) -> Signature:
    """The signature of calls that spell a pack out, as in `A=(2, 3)`, which fixes `A.0` and `A.1`."""
    dimensions = (replace(each, default=axes.get(each.name, each.default)) for each in signature.dimensions)
    facts = (Fact(Operation("==", name, size), f"{name} == {size}") for name, size in axes.items())
    return replace(signature, dimensions=tuple(dimensions), facts=(*facts, *signature.facts))


_RECORDS: dict[str, type] = {
    record.__name__: record
    for record in (
        Extent,
        Operation,
        Fresh,
        Item,
        Coordinate,
        Tensor,
        Level,
        Sparse,
        Structure,
        Tuple,
        List,
        Struct,
        Parameter,
        Dimension,
        Fact,
        Failure,
        Signature,
    )
}


def _to_record(value: object) -> dict[str, list[object]]:
    kind = type(value).__name__
    return {kind: [getattr(value, field.name) for field in fields(_RECORDS[kind])]}


def _from_record(value: object) -> object:
    if isinstance(value, list):
        return tuple(map(_from_record, value))
    if not isinstance(value, dict):
        return value
    try:
        [(kind, values)] = value.items()
        return _RECORDS[kind](*map(_from_record, values))
    except (KeyError, TypeError) as error:
        raise ValueError("the signature is damaged") from error
