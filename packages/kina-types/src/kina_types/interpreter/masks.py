"""Where a structure allows a tensor to be non-zero."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from kina_smt import And, Atom, Compare, Dim, Fact, Maximum, Minimum, Not, Or, Quotient, Remainder, Variable
from kina_types.core.refinements import Structure
from kina_types.interpreter.elements import Array, widen

_ATOMS = {Quotient: np.floor_divide, Remainder: np.remainder, Minimum: np.minimum, Maximum: np.maximum}
_COMPARISONS = {
    "==": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal,
    ">": np.greater, ">=": np.greater_equal,
}  # fmt: skip


def keep(structure: Structure, array: Array, dims: Mapping[str, int]) -> Array:
    """The array, with zeros outside the structure. Of each group of `nm`, the largest in magnitude stay."""
    grid = np.indices(array.shape[array.ndim - len(structure.indices) :], sparse=True)
    allowed = _holds(structure.fact, {**dims, **dict(zip(structure.indices, grid, strict=True))})
    zero = np.zeros((), array.dtype)
    array = np.where(allowed, array, zero)
    return array if structure.most is None else np.where(_largest(array, *structure.most), array, zero)


def _largest(array: Array, most: int, group: int) -> Array:
    """Ties go to the earlier entry, and NaN is the largest, as in `top_k`."""
    *leading, length = array.shape
    groups = -(-length // group)
    magnitudes = np.full((*leading, groups * group), -1.0)
    magnitudes[..., :length] = np.abs(widen(array).astype(np.float64))
    backwards = magnitudes.reshape(*leading, groups, group)[..., ::-1]
    ranks = np.argsort(np.argsort(backwards, kind="stable"))[..., ::-1]
    return (ranks >= group - most).reshape(magnitudes.shape)[..., :length]


def _holds(fact: Fact, sizes: Mapping[str, Any]) -> Any:
    match fact:
        case Compare(op, left, right):
            return _COMPARISONS[op](_value(left, sizes), _value(right, sizes))
        case And(parts):
            return reduce(np.logical_and, (_holds(part, sizes) for part in parts), np.True_)
        case Or(parts):
            return reduce(np.logical_or, (_holds(part, sizes) for part in parts), np.False_)
        case Not(inner):
            return np.logical_not(_holds(inner, sizes))


def _value(dim: Dim, sizes: Mapping[str, Any]) -> Any:
    def of_atom(atom: Atom) -> Any:
        if isinstance(atom, Variable):
            return sizes[atom.name]
        return _ATOMS[type(atom)](_value(atom.left, sizes), _value(atom.right, sizes))

    return sum(reduce(np.multiply, map(of_atom, monomial), scale) for monomial, scale in dim.terms)
