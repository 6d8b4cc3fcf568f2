"""Facts written as Python text, and random expressions, so that Python's own arithmetic is the oracle."""

import ast
import operator
from functools import reduce
from itertools import product

from kina_smt import And, Compare, Dim, Not, Or, maximum, minimum

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}


def read(text):
    """The dimension or fact that the text spells."""
    return _convert(ast.parse(text.strip(), mode="eval").body)


def obligation(text):
    """The assumptions and goal of `a; b |- goal`."""
    assumptions, goal = text.split("|-")
    return [read(part) for part in assumptions.split(";") if part.strip()], read(goal)


def _convert(node):
    match node:
        case ast.Constant(value):
            return Dim.of(value)
        case ast.Name(name):
            return Dim.var(name)
        case ast.BinOp(left, ast.Pow(), ast.Constant(power)):
            return reduce(operator.mul, [_convert(left)] * power)
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_convert(left), _convert(right))
        case ast.UnaryOp(op, operand):
            return Not(_convert(operand)) if isinstance(op, ast.Not) else -_convert(operand)
        case ast.Call(ast.Name(name), arguments):
            return {"minimum": minimum, "maximum": maximum}[name](*map(_convert, arguments))
        case ast.Compare(left, [op], [right]):
            return Compare(_COMPARISONS[type(op)], _convert(left), _convert(right))
        case ast.BoolOp(op, values):
            return (And if isinstance(op, ast.And) else Or)(tuple(map(_convert, values)))
    raise ValueError(ast.dump(node))


def random_expression(random, depth, names="abc"):
    if depth == 0 or random.random() < 0.2:
        return random.choice(names) if random.random() < 0.7 else str(random.choice([0, 1, 1, 2, 2, 3, 4, 6]))
    left = random_expression(random, depth - 1, names)
    op = random.choice(["+", "+", "-", "-", "*", "*", "//", "//", "%", "minimum", "maximum"])
    right = random_expression(random, random.choice([0, 0, depth - 1]), names)
    return f"{op}({left}, {right})" if op.isalpha() else f"({left} {op} {right})"


def random_fact(random, depth=2):
    roll = random.random()
    if roll < 0.12:
        return f"({random_fact(random, 1)} {random.choice(['and', 'or', 'or'])} {random_fact(random, 1)})"
    if roll < 0.16:
        return f"(not {random_fact(random, depth)})"
    if roll < 0.3:
        return f"{random_expression(random, 1)} % {random_expression(random, 0)} == {random.choice('0001')}"
    if roll < 0.42:
        return f"{random.choice('abc')} >= {random.choice('112')}"
    op = random.choice(["==", "==", "!=", "<", "<=", "<=", ">", ">="])
    return f"{random_expression(random, depth)} {op} {random_expression(random, random.randrange(depth + 1))}"


def grid(limit, names="abc"):
    return [dict(zip(names, values, strict=True)) for values in product(range(limit), repeat=len(names))]
