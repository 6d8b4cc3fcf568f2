"""What a kernel computes: one element of its result, as an expression over loop variables.

Equal expressions are one object, so sharing is found by identity, and a kernel that recurs with other tensors
(they are only numbered slots here) is recognised and compiled once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from kina_smt import Dim
from kina_types.core.ops import Elementwise, Number, Reduction
from kina_types.core.types import DType

# Neither can begin a name of the user's.
LOOP_PREFIX = "$"
LOOKUP_PREFIX = "@"

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Loop:
    name: str
    extent: Dim

    @property
    def variable(self) -> Dim:
        return Dim.var(self.name)


Nest: TypeAlias = tuple[Loop, ...]


def volume(loops: Iterable[Loop]) -> Dim:
    return prod((loop.extent for loop in loops), start=Dim.of(1))


def loop_names(dim: Dim) -> frozenset[str]:
    return frozenset(name for name in dim.variables if name.startswith(LOOP_PREFIX))


_instances: WeakValueDictionary[tuple[object, ...], Any] = WeakValueDictionary()


class _Interned(type):
    def __call__(cls: type[_T], *fields: Any) -> _T:
        # `repr` tells 0.0 from -0.0, and makes a NaN equal itself.
        key = (cls, *[repr(field) if isinstance(field, float) else field for field in fields])
        instance: _T | None = _instances.get(key)
        if instance is None:
            instance = _instances[key] = type.__call__(cls, *fields)
        return instance


class _Node(metaclass=_Interned):
    @property
    def children(self) -> tuple[Expr, ...]:
        return ()

    @cached_property
    def free(self) -> frozenset[str]:
        """The loops that the value changes with."""
        return frozenset().union(*[child.free for child in self.children])


@dataclass(frozen=True, eq=False)
class Literal(_Node):
    dtype: DType
    value: Number


@dataclass(frozen=True, eq=False)
class Argument(_Node):
    """The scalar in one of the kernel's slots."""

    dtype: DType
    slot: int


@dataclass(frozen=True, eq=False)
class Position(_Node):
    """An i64 that is affine in the loop variables and in the lookups, which are indices read from data."""

    offset: Dim
    lookups: tuple[tuple[str, Expr], ...]

    @property
    def dtype(self) -> DType:
        return DType.I64

    @property
    def children(self) -> tuple[Expr, ...]:
        return tuple(value for _, value in self.lookups)

    @cached_property
    def free(self) -> frozenset[str]:
        return loop_names(self.offset).union(*[child.free for child in self.children])

    def stride(self, name: str) -> Dim | None:
        """How far one step of a loop moves the position; None if that depends on data."""
        if any(name in child.free for child in self.children):
            return None
        return self.offset.substitute({name: Dim.var(name) + 1}) - self.offset


@dataclass(frozen=True, eq=False)
class Read(_Node):
    """An element of the buffer in one of the kernel's slots."""

    dtype: DType
    slot: int
    position: Position

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.position,)


@dataclass(frozen=True, eq=False)
class Apply(_Node):
    dtype: DType
    function: Elementwise
    operands: tuple[Expr, ...]

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.operands


@dataclass(frozen=True, eq=False)
class Fold(_Node):
    """A reduction of `body` over `loops`. A `tiled` one is a sum of products that is worth register tiles."""

    dtype: DType
    kind: Reduction
    loops: Nest
    body: Expr
    tiled: bool

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.body,)

    @cached_property
    def free(self) -> frozenset[str]:
        return self.body.free - {loop.name for loop in self.loops}

    @property
    def factors(self) -> tuple[Expr, ...]:
        """The two factors if this is a sum of products, accumulated without forming them; else none."""
        match self.body:
            case Apply(dtype, "multiply", operands) if self.kind == "sum" and dtype.bytes >= DType.F32.bytes:
                return operands
            case _:
                return ()


Expr: TypeAlias = Literal | Argument | Position | Read | Apply | Fold


def cast(value: Expr, dtype: DType) -> Expr:
    return value if value.dtype is dtype else Apply(dtype, "cast", (value,))


def nodes(roots: Iterable[Expr], enter: Callable[[Expr], bool] = lambda _: True) -> list[Expr]:
    """The distinct expressions under the roots, each after its parts. `enter` says whose parts to look at."""
    found: dict[Expr, None] = {}

    def visit(node: Expr) -> None:
        if node not in found:
            for child in node.children if enter(node) else ():
                visit(child)
            found[node] = None

    for root in roots:
        visit(root)
    return list(found)


def outer_folds(roots: Iterable[Expr]) -> list[Fold]:
    """The folds that are inside no other."""
    return [node for node in nodes(roots, lambda node: not isinstance(node, Fold)) if isinstance(node, Fold)]


def rewrite(
    roots: Sequence[Expr], change: Callable[[Expr], Expr], replaced: Mapping[Expr, Expr] | None = None
) -> list[Expr]:
    """Rebuilds expressions from the leaves up, passing each rebuilt node through `change`."""
    new = dict(replaced or {})
    for node in nodes(roots, lambda node: node not in new):
        if node in new:
            continue
        rebuilt = node
        match node:
            case Position(offset, lookups):
                rebuilt = Position(offset, tuple((name, new[value]) for name, value in lookups))
            case Read(dtype, slot, position):
                rebuilt = Read(dtype, slot, as_position(new[position]))
            case Apply(dtype, function, operands):
                rebuilt = Apply(dtype, function, tuple(new[operand] for operand in operands))
            case Fold(dtype, kind, loops, body, tiled):
                rebuilt = Fold(dtype, kind, loops, new[body], tiled)
            case _:
                pass
        new[node] = change(rebuilt)
    return [new[root] for root in roots]


def as_position(node: Expr) -> Position:
    assert isinstance(node, Position)
    return node


def merge_loops(nests: Sequence[Nest], roots: Sequence[Expr]) -> tuple[list[Nest], list[Expr]]:
    """Makes one loop of neighbours that every position runs through in row-major order."""
    everything = nodes(roots)
    every_nest = [*nests, *[node.loops for node in everything if isinstance(node, Fold)]]
    offsets = [node.offset for node in everything if isinstance(node, Position)]
    for nest in every_nest:
        for pair in zip(nest, nest[1:], strict=False):  # noqa: RUF007
            outer, inner = pair
            flat = {outer.name: Dim.of(0), inner.name: outer.variable * inner.extent + inner.variable}
            if all(_together(other, pair) for other in every_nest) and all(
                offset.substitute(flat) == offset for offset in offsets
            ):
                return merge_loops(*_merged(nests, roots, outer, inner))
    return list(nests), list(roots)


def _together(nest: Nest, pair: tuple[Loop, Loop]) -> bool:
    return not set(pair) & set(nest) or pair in zip(nest, nest[1:], strict=False)  # noqa: RUF007


def _merged(
    nests: Sequence[Nest], roots: Sequence[Expr], outer: Loop, inner: Loop
) -> tuple[list[Nest], list[Expr]]:
    both = replace(inner, extent=outer.extent * inner.extent)

    def shorten(nest: Nest) -> Nest:
        return tuple(both if loop == inner else loop for loop in nest if loop != outer)

    def change(node: Expr) -> Expr:
        match node:
            case Position(offset, lookups):
                return Position(offset.substitute({outer.name: Dim.of(0)}), lookups)
            case Fold(dtype, kind, loops, body, tiled):
                return Fold(dtype, kind, shorten(loops), body, tiled)
            case _:
                return node

    return [shorten(nest) for nest in nests], rewrite(roots, change)
