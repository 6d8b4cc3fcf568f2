"""What is known of integers: the dimension that a scalar equals, and the range of a tensor's elements.

Arithmetic on an `Index` gives a plain i64, but its `Origin` is kept. So `cache[:position + 1]` and
`x[iota(N) * 2]` are proved in bounds, and the work is done only where such a proof is wanted.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import TypeAlias

from kina_smt import Compare, Dim, Fact, Variable, maximum, minimum
from kina_types.checker import facts
from kina_types.checker.codes import Code
from kina_types.checker.frames import Origin
from kina_types.checker.scope import Scope
from kina_types.checker.terms import Dimension, ListOf, Operand, Term, element_of, own_type, shape_of
from kina_types.core import ops
from kina_types.core.ir import Value
from kina_types.core.substitute import extent
from kina_types.core.types import DType, Index, Pack, TensorType

# The least and the greatest that an element can be, where known.
Range: TypeAlias = tuple[Dim | None, Dim | None]

ON_DIMENSIONS: Mapping[str, Callable[..., Dim]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "maximum": maximum,
    "minimum": minimum,
    "negate": operator.neg,
    "abs": lambda dim: maximum(dim, -dim),
    "floor": lambda dim: dim,
}
_DEEPEST_ORIGIN = 50
DIVISIONS = ("floor_divide", "remainder")
COMPARISONS: Mapping[str, str] = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}


def is_exact(scope: Scope, term: Term) -> bool:
    """Whether the term is an integer scalar that some dimension equals."""
    match term:
        case Value(_, TensorType(Index(), ())) | Dimension():
            return True
        case Value(_, TensorType(DType.I64, ())):
            origin = scope.frame.origins.get(term)
            return origin is not None and origin.exact
        case _:
            return False


def remember(scope: Scope, value: Value, function: ops.Elementwise, *operands: Term) -> Value:
    """Records how a value was computed, if that could ever help."""
    known = function in ON_DIMENSIONS or function in COMPARISONS
    exact = known and all(is_exact(scope, operand) for operand in operands)
    if exact or element_of(value) is DType.I64:
        scope.frame.origins[value] = Origin(function, operands, exact)
    return value


def exactly(scope: Scope, term: Term, spelling: str | None = None) -> Dim | None:
    """The dimension that the term equals, if there is one."""
    if isinstance(term, Dimension):
        return term.dim
    if not isinstance(term, Value) or not is_exact(scope, term):
        return None
    if term in scope.body.measured or isinstance(element_of(term), Index):
        return scope.measure(term, spelling)
    origin = scope.frame.origins[term]
    dims = _all_exactly(scope, origin)
    if dims is None or (origin.function in DIVISIONS and not scope.holds(facts.at_least(dims[1], 1))):
        return None
    scope.body.measured[term] = ON_DIMENSIONS[origin.function](*dims)
    return scope.body.measured[term]


def _all_exactly(scope: Scope, origin: Origin) -> list[Dim] | None:
    dims = [dim for operand in origin.operands if (dim := exactly(scope, operand)) is not None]
    return dims if len(dims) == len(origin.operands) else None


def comparison(scope: Scope, value: Value) -> Fact | None:
    """The fact that a bool scalar equals, if it compares `Index` scalars and dimensions."""
    origin = scope.frame.origins.get(value)
    dims = _all_exactly(scope, origin) if origin and origin.exact else None
    return Compare(COMPARISONS[origin.function], *dims) if origin and dims else None


def representable(scope: Scope, dim: Dim) -> Dim:
    """Refuses a dimension with a number in it that the running program could not hold."""
    parts = (
        side
        for atom in facts.atoms(dim)
        if not isinstance(atom, Variable)
        for side in (atom.left, atom.right)
    )
    for part in (dim, *parts):
        for _, coefficient in part.terms:
            if abs(coefficient) >= 2**63:
                scope.refuse(Code.LITERAL, f"{coefficient} does not fit in a dimension, which has 64 bits")
    return dim


def division_hint(operand: Operand) -> str | None:
    return (
        "`/` gives a float; `//` divides dimensions" if "/" in operand.span.text.replace("//", "") else None
    )


def dimension(scope: Scope, operand: Operand, role: str) -> Dim:
    """The operand as a dimension, which may be negative. `role` says what for, as in "a size"."""
    dim = exactly(scope, operand.term, operand.text)
    if dim is not None:
        return representable(scope.at(operand.span), dim)
    type_, help = own_type(operand.term), division_hint(operand)
    if isinstance(operand.term, ListOf) and any(isinstance(item, Pack) for item in operand.term.items):
        match operand.term.items:
            case [Pack(name)]:
                help = f"write `*{name}` for all of these axes"
            case _:
                help = f"write `*{operand.code}` for all of these axes"
    elif type_ and not type_.shape and type_.element in (DType.I64, DType.I32):
        help = f"`as_index({operand.code}, N)` checks it at run time, and an Index can be used as a dimension"
    scope.at(operand.span).refuse(Code.NOT_DIMENSION, f"{role} must be a dimension", operand.label, help)


def natural(scope: Scope, operand: Operand, role: str = "a size") -> Dim:
    """The operand as a dimension that is proved not to be negative."""
    dim = dimension(scope, operand, role)
    if not dim.natural:
        title = f"{role} {'may be' if dim.variables else 'is'} negative"
        goal = facts.at_least(dim, 0)
        scope.at(operand.span).demand(
            goal, Code.NEGATIVE, title, "", lambda at: f"{operand.text} is {at(dim)}"
        )
    return dim


def positive(scope: Scope, operand: Operand, role: str) -> Dim:
    dim = dimension(scope, operand, role)
    title = f"{role} must be 1 or more"
    goal = facts.at_least(dim, 1)
    name = dim if dim.variables else "it"
    scope.at(operand.span).demand(goal, Code.DIVISOR, title, "", lambda at: f"{name} is {at(dim)}")
    return dim


def _bounds(scope: Scope, term: Term, given: Fact, seen: dict[Value, Range], depth: int = 0) -> Range:
    """The range of the elements of an integer term, where `given` holds."""
    dim = exactly(scope, term)
    if dim is not None or not isinstance(term, Value):
        return dim, dim
    element = element_of(term)
    if isinstance(element, Index):
        return facts.ZERO, element.bound - 1
    if term not in seen:
        origin = scope.frame.origins.get(term) if depth < _DEEPEST_ORIGIN else None
        ranges = (
            [_bounds(scope, operand, given, seen, depth + 1) for operand in origin.operands] if origin else []
        )
        seen[term] = _combined(scope.nested(given), origin.function, ranges) if origin else (None, None)
    return seen[term]


def _combined(scope: Scope, function: str, ranges: list[Range]) -> Range:
    def of_all(combine: Callable[[Dim, Dim], Dim], *ends: Dim | None) -> Dim | None:
        result = ends[0]
        for end in ends[1:]:
            result = None if result is None or end is None else combine(result, end)
        return result

    def of_known(combine: Callable[[Dim, Dim], Dim], *ends: Dim | None) -> Dim | None:
        known = [end for end in ends if end is not None]
        return of_all(combine, *known) if known else None

    def from_(least: int, low: Dim | None) -> bool:
        return low is not None and scope.holds(facts.at_least(low, least))

    lows, highs = zip(*ranges, strict=True)
    match function:
        case "select":
            return of_all(minimum, *lows), of_all(maximum, *highs)
        case "add":
            return of_all(operator.add, *lows), of_all(operator.add, *highs)
        case "subtract":
            return of_all(operator.sub, lows[0], highs[1]), of_all(operator.sub, highs[0], lows[1])
        case "negate":
            return of_all(operator.sub, facts.ZERO, highs[0]), of_all(operator.sub, facts.ZERO, lows[0])
        case "abs":
            return facts.ZERO, of_all(lambda low, high: maximum(-low, high), lows[0], highs[0])
        case "multiply" if from_(0, lows[0]) and from_(0, lows[1]):
            return of_all(operator.mul, *lows), of_all(operator.mul, *highs)
        case "floor_divide" if lows[1] == highs[1] and from_(1, lows[1]):
            return of_all(operator.floordiv, *lows), of_all(operator.floordiv, *highs)
        case "remainder" if from_(1, lows[1]):
            return facts.ZERO, of_all(operator.sub, highs[1], facts.ONE)
        case "minimum":
            return of_all(minimum, *lows), of_known(minimum, *highs)
        case "maximum":
            return of_known(maximum, *lows), of_all(maximum, *highs)
        case _:
            return None, None


def demand_within(scope: Scope, operand: Operand, low: Dim, high: Dim, bound: Dim) -> None:
    """Proves that indices from `low` to `high` lie in `0..bound`."""
    scope = scope.at(operand.span)
    label = "" if isinstance(operand.term, Dimension) else operand.label
    title = f"this index {'may be' if (low - bound).variables or high.variables else 'is'} out of bounds"
    verb = "is" if low == high else "may be"
    help = f"only a negative literal counts from the end; write `{bound + low}`" if (-low).natural else None
    scope.demand(
        facts.at_least(low, 0), Code.INDEX, title, label, lambda at: f"the index {verb} {at(low)}", help
    )
    scope.demand(
        facts.below(high, bound),
        Code.INDEX,
        title,
        label,
        lambda at: f"the index {verb} {at(high)} and must be under {at(bound)}",
    )


def as_indices(scope: Scope, operand: Operand, bound: Dim) -> Value:
    """A tensor of integers as one whose elements are proved to lie in `0..bound`."""
    value = operand.term
    assert isinstance(value, Value)
    element, shape = element_of(value), shape_of(value)
    result = TensorType(Index(bound), shape)
    if isinstance(element, Index):
        goal = facts.at_most(element.bound, bound)
        if scope.holds(goal):
            return value
        if value not in scope.body.measured:
            scope.at(operand.span).demand(
                goal,
                Code.INDEX,
                "this index may be out of bounds",
                operand.label,
                lambda at: f"the index may be {at(element.bound) - 1} and must be under {at(bound)}",
            )
            return value
    # Where there is no element, there is none out of bounds.
    occupied = facts.both(*(facts.at_least(extent(axis), 1) for axis in shape))
    low, high = _bounds(scope, value, occupied, {})
    if low is None or high is None:
        help = f"`as_index({operand.code}, {bound})` checks it at run time"
        origin = scope.frame.origins.get(value)
        if origin and origin.function in DIVISIONS and isinstance(origin.operands[1], Dimension):
            positive(scope.nested(occupied), operand.holding(origin.operands[1]), "the divisor of an index")
        if origin is None and operand.text in scope.names:
            help += f"; or declare it as Index[{bound}]"
        title = "an index must be proved in bounds"
        scope.at(operand.span).refuse(Code.NOT_INDEX, title, operand.label, help)
    demand_within(scope.nested(occupied), operand, low, high, bound)
    return scope.emit(ops.AsIndex(), (value,), result)
