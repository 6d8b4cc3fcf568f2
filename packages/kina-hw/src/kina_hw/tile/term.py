"""Arithmetic on tile operands in Python's own notation. Each operator adds an instruction."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from kina_hw.tile import ir
from kina_hw.tile.ir import Scalar, Type

if TYPE_CHECKING:
    from kina_hw.tile.builder import Builder

_FOLDED: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
}
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1}


class Term:
    """An operand, with the builder that it belongs to. Numbers and scalars adapt to what they meet.

    `//` and `%` truncate, as the machine does.
    """

    __slots__ = ("builder", "operand")

    def __init__(self, builder: Builder, operand: ir.Operand) -> None:
        self.builder = builder
        self.operand = operand

    @property
    def type(self) -> Type:
        return self.operand.type

    @property
    def scalar(self) -> Scalar:
        return self.operand.type.scalar

    @property
    def lanes(self) -> int:
        return self.operand.type.lanes

    @property
    def constant(self) -> int | float | None:
        """The value of every lane, if it is known."""
        if isinstance(self.operand, ir.Immediate) and not isinstance(self.operand.value, tuple):
            return self.operand.value
        return None

    def like(self, value: Value) -> Term:
        """A number as a term of this one's scalar type."""
        return value if isinstance(value, Term) else self.builder.constant(value, self.scalar)

    def splat(self, lanes: int) -> Term:
        if self.lanes == lanes:
            return self
        if self.constant is not None:
            return self.builder.constant(self.constant, self.scalar, lanes)
        return self.apply("splat", result=Type(self.scalar, lanes))

    def apply(self, primitive: ir.Primitive, *others: Term, result: Type | None = None) -> Term:
        return self.builder.value(ir.Compute(primitive), (self, *others), result or self.type)

    def _binary(self, primitive: ir.Primitive, other: Value) -> Term:
        left, right = align((self, self.like(other)))
        if left.scalar is Scalar.I64:
            if primitive in _FOLDED and isinstance(left.constant, int) and isinstance(right.constant, int):
                return left.like(_FOLDED[primitive](left.constant, right.constant)).splat(left.lanes)
            if primitive in _NEUTRAL and right.constant == _NEUTRAL[primitive]:
                return left
            if primitive in ("add", "mul") and left.constant == _NEUTRAL[primitive]:
                return right
        return left.apply(primitive, right)

    def compare(self, primitive: ir.Primitive, other: Value) -> Term:
        left, right = align((self, self.like(other)))
        return left.apply(primitive, right, result=Type(Scalar.I1, left.lanes))

    def __add__(self, other: Value) -> Term:
        return self._binary("add", other)

    def __sub__(self, other: Value) -> Term:
        return self._binary("sub", other)

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __mul__(self, other: Value) -> Term:
        return self._binary("mul", other)

    def __truediv__(self, other: Value) -> Term:
        return self._binary("div", other)

    def __rtruediv__(self, other: float) -> Term:
        return self.like(other) / self

    def __mod__(self, other: Value) -> Term:
        return self._binary("rem", other)

    def __and__(self, other: Value) -> Term:
        return self._binary("and", other)

    def __or__(self, other: Value) -> Term:
        return self._binary("or", other)

    def __xor__(self, other: Value) -> Term:
        return self._binary("xor", other)

    def __lshift__(self, other: Value) -> Term:
        return self._binary("shl", other)

    def __rshift__(self, other: Value) -> Term:
        return self._binary("shr", other)

    __floordiv__ = __truediv__

    def __neg__(self) -> Term:
        return self.apply("neg") if self.scalar.is_float else 0 - self

    def __invert__(self) -> Term:
        return self ^ -1

    def __abs__(self) -> Term:
        return self.apply("abs") if self.scalar.is_float else (self < 0).select(-self, self)

    def __lt__(self, other: Value) -> Term:
        return self.compare("lt", other)

    def __le__(self, other: Value) -> Term:
        return self.compare("le", other)

    def __gt__(self, other: Value) -> Term:
        return self.compare("gt", other)

    def __ge__(self, other: Value) -> Term:
        return self.compare("ge", other)

    def __bool__(self) -> bool:
        raise TypeError("a term has no value until the program runs")

    def equals(self, other: Value) -> Term:
        return self.compare("eq", other)

    def differs(self, other: Value) -> Term:
        """True for NaN, unlike every other comparison."""
        return self.compare("ne", other)

    def select(self, chosen: Value, other: Value) -> Term:
        """Of two plain numbers, an i64."""
        model = next((x for x in (chosen, other) if isinstance(x, Term)), self.builder.index(0))
        condition, first, second = align((self, model.like(chosen), model.like(other)))
        return condition.apply("select", first, second, result=first.type)

    def at_most(self, limit: Value) -> Term:
        """Keeps a NaN of its own, and is one instruction on every target."""
        return (self > limit).select(limit, self)

    def at_least(self, limit: Value) -> Term:
        if self.constant is not None and isinstance(limit, int):
            return self if self.constant >= limit else self.like(limit).splat(self.lanes)
        result = (self < limit).select(limit, self)
        if isinstance(limit, int) and limit > 0:
            self.builder.positive.add(result.operand)
        return result

    def fma(self, factor: Value, addend: Value) -> Term:
        """`self * factor + addend`, rounded once."""
        if not self.scalar.is_float:
            return self * factor + addend
        first, *rest = align((self, self.like(factor), self.like(addend)))
        return first.apply("fma", *rest)

    def ceil_div(self, divisor: Value) -> Term:
        """For a natural number and a positive divisor."""
        return (self + divisor - 1) // divisor

    def round_up(self, multiple: Value) -> Term:
        return self.ceil_div(multiple) * multiple

    def convert(self, scalar: Scalar) -> Term:
        """Keeps the value where it can. A float must fit the integer type; a flag gives 0 or 1."""
        return self if scalar is self.scalar else self.apply("convert", result=Type(scalar, self.lanes))

    def extend_unsigned(self, scalar: Scalar) -> Term:
        return self.apply("extend_unsigned", result=Type(scalar, self.lanes))

    def bitcast(self, scalar: Scalar) -> Term:
        return self.apply("bitcast", result=Type(scalar, self.lanes))

    def shuffle(self, lanes: Sequence[int], other: Term | None = None) -> Term:
        operands = (self, self if other is None else other)
        return self.builder.value(ir.Shuffle(tuple(lanes)), operands, Type(self.scalar, len(lanes)))

    def offset(self, byte_count: Value) -> Term:
        return self.apply("offset", self.builder.index(byte_count))

    def address(self) -> Term:
        return self.apply("address", result=ir.INDEX)

    def load(self, scalar: Scalar, index: Value = 0, lanes: int = 1, mask: Term | None = None) -> Term:
        operands = (self, self.builder.index(index), *(() if mask is None else (mask,)))
        return self.builder.value(ir.Load(), operands, Type(scalar, lanes))

    def store(self, value: Term, index: Value = 0, mask: Term | None = None) -> None:
        self.builder.emit(
            ir.Store(), (value, self, self.builder.index(index), *(() if mask is None else (mask,)))
        )


Value: TypeAlias = Term | int | float


def align(terms: Sequence[Term]) -> list[Term]:
    """The terms with as many lanes as the widest."""
    lanes = max(term.lanes for term in terms)
    return [term.splat(lanes) for term in terms]
