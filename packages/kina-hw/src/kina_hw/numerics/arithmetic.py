"""The functions of core's `Map`, as "Arithmetic" in `specs/core.md` defines them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from kina_hw.numerics import elements, transcendental
from kina_hw.tile.builder import Variable
from kina_hw.tile.ir import Scalar
from kina_hw.tile.term import Term, align
from kina_types.core.ops import Elementwise
from kina_types.core.types import DType

# Beyond this, repeated multiplication is noticeably less accurate than `pow`.
_MOST_MULTIPLIED = 4


def maximum(a: Term, b: Term) -> Term:
    return _unless_nan(b, a.at_least(b))


def minimum(a: Term, b: Term) -> Term:
    return _unless_nan(b, a.at_most(b))


def _unless_nan(x: Term, result: Term) -> Term:
    return x.differs(x).select(x, result) if x.scalar.is_float else result


def floor_divmod(a: Term, b: Term) -> tuple[Term, Term]:
    """The quotient and remainder of integers, for a divisor that is neither 0 nor -1."""
    if isinstance(known := b.constant, int) and known > 0 and known.bit_count() == 1:
        return a >> (known.bit_length() - 1), a & (known - 1)
    rest = a % b
    adjust = rest.differs(0) & ((rest ^ b) < 0)
    return a // b - adjust.convert(a.scalar), adjust.select(rest + b, rest)


def _divmod(a: Term, b: Term) -> tuple[Term, Term]:
    if not a.scalar.is_float:
        if b.constant not in (None, 0, -1):
            return floor_divmod(a, b)
        # The machine traps on both of these divisors.
        trapping = b.equals(0) | b.equals(-1)
        quotient, rest = floor_divmod(a, trapping.select(1, b))
        return trapping.select(a * b, quotient), rest
    truncated = transcendental.library("fmod", a, b)
    adjust = truncated.differs(0.0) & ((truncated < 0.0) ^ (b < 0.0))
    rest = adjust.select(truncated + b, truncated)
    # The division is exact but for rounding, which must not cost a whole unit.
    near = (a - truncated) / b - adjust.convert(a.scalar)
    below = near.apply("floor")
    quotient = near.equals(0.0).select(0.0 / (a.like(1.0) / (a / b)).at_most(1.0).at_least(-1.0), below)
    quotient = (near - below > 0.5).select(below + 1.0, quotient)
    zero = (b < 0.0).select(a.like(-0.0), 0.0)
    return b.equals(0.0).select(a / b, quotient), rest.equals(0.0).select(zero, rest)


def _multiplied(base: Term, count: int) -> Term:
    if count <= 1:
        return base if count else base.like(1)
    half = _multiplied(base, count // 2)
    return half * half * base if count % 2 else half * half


def _power(base: Term, exponent: Term) -> Term:
    known = exponent.constant
    if known is not None and known in range(_MOST_MULTIPLIED + 1):
        return _multiplied(base, int(known))
    if base.scalar.is_float:
        return 1.0 / base if known == -1 else transcendental.power(base, exponent)
    base, exponent = align((base, exponent))
    result, square = Variable(base.like(1).splat(base.lanes)), Variable(base)
    with base.builder.range(0, base.scalar.bits - 1, carry=(result, square)) as bit:
        chosen = ((exponent >> bit.convert(base.scalar)) & 1).differs(0)
        result.value = chosen.select(result.value * square.value, result.value)
        square.value *= square.value
    return ((exponent < 0) & abs(base).differs(1)).select(0, result.value)


def _ordered(compare: Callable[[Term, Term], Term]) -> Callable[[Term, Term], Term]:
    """As a signed bit, true would be less than false."""
    return lambda a, b: compare(*(x.convert(Scalar.I32) if x.scalar is Scalar.I1 else x for x in (a, b)))


# With each function, roughly how many instructions it takes.
FUNCTIONS: dict[Elementwise, tuple[Callable[..., Term], int]] = {
    "add": (operator.add, 1),
    "subtract": (operator.sub, 1),
    "multiply": (operator.mul, 1),
    "divide": (operator.truediv, 4),
    "floor_divide": (lambda a, b: _divmod(a, b)[0], 60),
    "remainder": (lambda a, b: _divmod(a, b)[1], 60),
    "power": (_power, 4),
    "maximum": (maximum, 2),
    "minimum": (minimum, 2),
    "negate": (operator.neg, 1),
    "abs": (abs, 1),
    "floor": (lambda x: x.apply("floor"), 1),
    "exp": (transcendental.exp, 24),
    "log": (transcendental.log, 32),
    "log1p": (transcendental.log1p, 44),
    "expm1": (transcendental.expm1, 24),
    "sqrt": (lambda x: x.apply("sqrt"), 8),
    "rsqrt": (lambda x: 1.0 / x.apply("sqrt"), 12),
    "tanh": (transcendental.tanh, 20),
    "erf": (transcendental.erf, 32),
    "sin": (transcendental.sin, 200),
    "cos": (transcendental.cos, 200),
    "equal": (Term.equals, 1),
    "not_equal": (Term.differs, 1),
    "less": (_ordered(operator.lt), 1),
    "less_equal": (_ordered(operator.le), 1),
    "greater": (_ordered(operator.gt), 1),
    "greater_equal": (_ordered(operator.ge), 1),
    "and": (operator.and_, 1),
    "or": (operator.or_, 1),
    "not": (operator.invert, 1),
    "select": (Term.select, 1),
}


def cost(function: Elementwise) -> int:
    return 1 if function == "cast" else FUNCTIONS[function][1]


def apply(function: Elementwise, operands: Sequence[Term], source: DType, result: DType) -> Term:
    """`source` is the element type of the first operand."""
    if function == "cast":
        return elements.cast(operands[0], source, result)
    return elements.narrow(FUNCTIONS[function][0](*operands), result)


def divide_by_scalar(x: Term, divisor: Term) -> Term:
    """Multiplying by the reciprocal of a power of two gives the same bits several times as fast."""
    integer, fraction_bits = (Scalar.I32, 23) if divisor.scalar is Scalar.F32 else (Scalar.I64, 52)
    inexact = (divisor.bitcast(integer) & ((1 << fraction_bits) - 1)).differs(0)
    quotient = Variable(x * (divisor.like(1) / divisor))
    with x.builder.when(inexact, [quotient]):
        quotient.value = x / divisor
    return quotient.value
