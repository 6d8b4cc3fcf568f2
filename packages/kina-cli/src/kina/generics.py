"""What calls and `kina emit` both need to know about the choices for a function's generics."""

from __future__ import annotations

from collections.abc import Mapping

from kina_smt import Fact
from kina_types.core.ir import Function
from kina_types.core.types import DType

FLOATS = tuple(dtype.value for dtype in DType if dtype.is_float)


def broken_fact(function: Function, sizes: Mapping[str, int]) -> Fact | None:
    """A `where` fact that the sizes alone make false. Staging assumes that there is none."""
    decided = (fact for fact in function.facts if fact.variables and fact.variables <= sizes.keys())
    return next((fact for fact in decided if not fact.evaluate(sizes)), None)
