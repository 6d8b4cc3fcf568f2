"""What a compiled function takes and returns, and what must hold before it may run."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Literal, TypeAlias

__all__ = [
    "Dimension",
    "Expression",
    "Extent",
    "Fact",
    "Failure",
    "Fresh",
    "List",
    "Operation",
    "Operator",
    "Parameter",
    "Signature",
    "Struct",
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


# A string is the name of a dimension.
Expression: TypeAlias = int | str | Extent | Operation | Fresh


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


Tree: TypeAlias = Tensor | Tuple | List | Struct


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


def children(tree: Tuple | List | Struct) -> tuple[tuple[str, Tree], ...]:
    """The members of a tree, each with the key that names it in a dotted path."""
    if isinstance(tree, Struct):
        return tree.fields
    return tuple((str(position), item) for position, item in enumerate(tree.items))


def leaves(tree: Tree, path: str) -> Iterator[tuple[str, Tensor]]:
    """The tensors of a tree in the order that the entry sees them, each with its dotted path."""
    if isinstance(tree, Tensor):
        yield path, tree
    else:
        for key, child in children(tree):
            yield from leaves(child, f"{path}.{key}")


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
        Tensor,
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
