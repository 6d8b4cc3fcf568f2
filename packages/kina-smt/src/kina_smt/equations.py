"""Solving an equation for one of its variables, which is how a call's dimensions are inferred."""

from kina_smt.dims import Dim, Term, Variable, without


def isolate(equation: Dim, name: str) -> Dim | None:
    """A candidate for `name` from `equation == 0`, or None unless the equation is linear in `name`.

    `3 * D - n` gives `n // 3`. The caller must still prove the equation, and a symbolic divisor positive.
    """
    slope: list[Term] = []
    rest: list[Term] = []
    for monomial, coefficient in equation.terms:
        others = without(monomial, (Variable(name),))
        if others is None:
            rest.append((monomial, -coefficient))
        else:
            slope.append((others, coefficient))
    divisor, dividend = Dim.from_terms(slope), Dim.from_terms(rest)
    if not slope or name in divisor.variables | dividend.variables:
        return None
    return dividend // divisor if divisor.terms[0][1] > 0 else -dividend // -divisor
