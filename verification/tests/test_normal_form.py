"""The normal form that Lean proves right is `kina_smt`'s, term for term and in the same order."""

import operator
import random

from lean_support import ask

from kina_smt import Dim, Maximum, Minimum, Quotient, Remainder, maximum, minimum

OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": minimum,
    "max": maximum,
}
SYMBOLS = {Quotient: "//", Remainder: "%", Minimum: "min", Maximum: "max"}
SIZES = {"N": 11, "H": 3, "Hh": 5}


def expression(rng, depth):
    """Text and normal form of a dimension whose divisors are positive at some sizes, as W-Dim demands."""
    if depth == 0 or rng.random() < 0.15:
        leaf = rng.choice([*SIZES, *SIZES, -1, 0, 1, 2, 2, 3, 4, 6, 12])
        return str(leaf), Dim.var(leaf) if leaf in SIZES else Dim.of(leaf)
    symbol = rng.choice([*OPERATORS, "+", "*", "*", "//", "%"])
    left, right = expression(rng, depth - 1), expression(rng, rng.randrange(depth))
    while symbol in ("//", "%") and right[1].evaluate(SIZES) < 1:
        right = expression(rng, 1)
    return f"({symbol} {left[0]} {right[0]})", OPERATORS[symbol](left[1], right[1])


def written(dim):
    text = "0"
    for monomial, coefficient in reversed(dim.terms):
        term = str(coefficient)
        for atom in reversed(monomial):
            symbol = SYMBOLS.get(type(atom))
            factor = f"({symbol} {written(atom.left)} {written(atom.right)})" if symbol else f'"{atom.name}"'
            term = f"(* {factor} {term})"
        text = f"(+ {term} {text})"
    return text


def test_lean_and_python_give_the_same_normal_forms():
    rng = random.Random(0)
    cases = [expression(rng, rng.randint(2, 5)) for _ in range(5000)]
    answers = ask("normalise", [f"({text})" for text, _ in cases])
    for (text, dim), answer in zip(cases, answers, strict=True):
        assert answer == written(dim), text
    assert len(set(answers)) > 2000
