"""Z-Map: the zeros of an elementwise function's result, and the formulas of masks made from indices."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

from kina_smt import And, Compare, Dim, Fact, Not, Or, maximum, minimum
from kina_sparse.structure.knowledge import PLAIN, Known, intersection, tensor, union
from kina_sparse.structure.regions import Region
from kina_types.core.ir import Statement
from kina_types.core.ops import Elementwise
from kina_types.core.types import DType

# Zero where all the operands are.
UNIONS = frozenset(
    ("add", "subtract", "maximum", "minimum", "or", "not_equal", "less", "greater", "negate", "abs", "floor")
) | {"log1p", "expm1", "sqrt", "tanh", "erf", "sin", "cast"}
# Zero where the first operand is, unless the second is zero or NaN.
QUOTIENTS = frozenset(("divide", "floor_divide", "remainder"))
# Not zero at zero.
FILLING = frozenset(("exp", "log", "rsqrt", "cos", "equal", "less_equal", "greater_equal", "not"))

COMPARISONS: dict[Elementwise, str] = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_ARITHMETIC: dict[str, Callable[..., Dim]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "maximum": maximum,
    "minimum": minimum,
    "abs": lambda x: maximum(x, -x),
}
# A formula that doubles at each step would soon be too large to use.
_LARGEST_FORMULA = 400


def mapped(statement: Statement, function: Elementwise, operands: Sequence[Known], positive: bool) -> Known:
    """`positive` says that the last operand is a positive literal."""
    dtype = tensor(statement.results[0]).dtype
    formula = _formula(function, [each.formula for each in operands], dtype)
    if formula is not None and len(str(formula)) <= _LARGEST_FORMULA:
        fact = Compare("!=", formula, Dim.of(0)) if isinstance(formula, Dim) else formula
        return Known(Region.where(fact), formula=formula)
    if function == "not":
        return replace(_negated(operands[0]), negation=operands[0])
    if function in ("equal", "less_equal", "greater_equal"):
        return Known(negation=union(operands))
    first = replace(operands[0], declared=(), formula=None, negation=None)
    if function in UNIONS:
        return union(operands)
    if function in ("multiply", "and"):
        return _rounded(intersection(first, operands[1]), dtype, positive)
    if function in QUOTIENTS or (function == "power" and positive):
        return _rounded(first, dtype, positive)
    return _selected(*operands) if function == "select" else PLAIN


def _rounded(known: Known, dtype: DType, finite: bool) -> Known:
    return replace(known, exact=known.exact and (finite or not dtype.is_float))


def _selected(condition: Known, then: Known, otherwise: Known) -> Known:
    return union([intersection(condition, then), intersection(_negated(condition), otherwise)])


def _negated(known: Known) -> Known:
    if known.formula is None or isinstance(known.formula, Dim):
        return known.negation or PLAIN
    return Known(Region.where(known.formula, truth=False))


def _formula(function: Elementwise, operands: Sequence[Dim | Fact | None], dtype: DType) -> Dim | Fact | None:
    numbers = [each for each in operands if isinstance(each, Dim)]
    truths = tuple(each for each in operands if each is not None and not isinstance(each, Dim))
    if len(truths) == len(operands):
        joined: dict[str, Fact] = {"and": And(truths), "or": Or(truths), "not": Not(truths[0])}
        return joined.get(function)
    if len(numbers) < len(operands):
        return None
    if function in COMPARISONS:
        return Compare(COMPARISONS[function], *numbers)
    if dtype is not DType.I64:
        return None
    if function == "cast":
        return numbers[0]
    if function == "floor_divide":
        return numbers[0] // numbers[1]
    # A tensor's `x % 0` is 0, and a dimension's is x.
    if function == "remainder" and numbers[1].constant:
        return numbers[0] % numbers[1]
    return _ARITHMETIC[function](*numbers) if function in _ARITHMETIC else None
