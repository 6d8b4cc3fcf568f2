"""Expressions that hold their Kina text, their type and their NumPy meaning side by side.

An extent is the text of a dimension, which Python evaluates too. An environment maps the names of
dimensions to integers and the names of tensors to `Data`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from . import arithmetic
from .arithmetic import MAX_ELEMENTS, Data, UnsuitableError, certain, exact

_FUNCTIONS = {"minimum": min, "maximum": max}


def measure(extent, environment):
    return eval(extent, _FUNCTIONS, environment)


def extent(template, *parts):
    """Fill a template with extents. One that is a constant is written as a literal."""
    text = template.format(*[part if str(part).isalnum() else f"({part})" for part in parts])
    try:
        return str(measure(text, {}))
    except NameError:
        return text


def product(shape):
    return extent(" * ".join(["{}"] * len(shape)) or "1", *shape)


def listed(items):
    return f"[{', '.join(map(str, items))}]"


def type_text(element, shape):
    return f"{element}{listed(shape)}" if shape else element


@dataclass(frozen=True)
class Expression:
    text: str
    element: str
    shape: tuple[str, ...]
    meaning: Callable[[dict], Data]

    @property
    def rank(self):
        return len(self.shape)

    @property
    def type(self):
        return type_text(self.element, self.shape)

    def run(self, environment):
        sizes = tuple(measure(axis, environment) for axis in self.shape)
        if math.prod(max(size, 1) for size in sizes) > MAX_ELEMENTS:
            raise UnsuitableError
        data = self.meaning(environment)
        assert data.value.shape == data.error.shape == sizes, f"the generator mistyped {self.text}"
        return data


def named(name, element, shape):
    return Expression(name, element, tuple(shape), lambda environment: environment[name])


def literal(number, element):
    """A number that must meet a tensor of this element type, which holds it exactly."""
    text = str(number).lower()
    return Expression(f"({text})" if number < 0 else text, element, (), lambda _: exact(number, element))


def dimension(text, element):
    """A dimension cast to a scalar."""
    return cast(Expression(text, "i64", (), lambda env: exact(measure(text, env), "i64")), element)


def derived(text, element, shape, function, *operands):
    """An expression whose data is a function of its operands' data."""
    return Expression(text, element, tuple(shape), lambda env: function(*[x.run(env) for x in operands]))


def moved(text, shape, function, *operands):
    """An expression that only rearranges. The function takes a way to measure extents, then the arrays."""

    def meaning(env):
        data = [x.run(env) for x in operands]
        return arithmetic.rearranged(lambda *arrays: function(lambda e: measure(e, env), *arrays), *data)

    return Expression(text, operands[0].element, tuple(shape), meaning)


def joint_shape(*operands):
    rank = max(x.rank for x in operands)
    columns = zip(*[("1",) * (rank - x.rank) + x.shape for x in operands], strict=True)
    return tuple(next((axis for axis in column if axis != "1"), "1") for column in columns)


def apply(name, *operands):
    """An elementwise function. A Python number among the operands becomes a literal."""
    element = next(x.element for x in operands if isinstance(x, Expression))
    operands = [x if isinstance(x, Expression) else literal(x, element) for x in operands]
    texts = [x.text for x in operands]
    if name in ("negate", "not"):
        text = f"(-{texts[0]})" if name == "negate" else f"(not {texts[0]})"
    elif name.isalnum() and name not in arithmetic.LOGIC:
        text = f"{name}({', '.join(texts)})"
    else:
        text = f"({texts[0]} {name} {texts[1]})"
    result = "bool" if name in arithmetic.COMPARISONS else element
    shape = joint_shape(*operands)
    return derived(text, result, shape, lambda *data: arithmetic.elementwise(name, element, *data), *operands)


def select(condition, yes, no):
    def choose(mask, *choices):
        return arithmetic.rearranged(lambda a, b: np.where(certain(mask), a, b), *choices)

    text = f"select({condition.text}, {yes.text}, {no.text})"
    return derived(text, yes.element, joint_shape(condition, yes, no), choose, condition, yes, no)


def cast(x, element):
    text = f"{element}({x.text})"
    return derived(text, element, x.shape, lambda data: arithmetic.cast(data, x.element, element), x)


def as_element(x, element):
    return x if x.element == element else cast(x, element)


def reduce(kind, x, axis=None, keepdims=False):
    """The axis may be None, a number that may be negative, or a tuple."""
    axes = range(x.rank) if axis is None else [a % x.rank for a in np.atleast_1d(axis)]
    shape = ["1" if i in axes else size for i, size in enumerate(x.shape) if keepdims or i not in axes]
    options = "" if axis is None else f", axis = {listed(axis) if isinstance(axis, tuple) else axis}"
    text = f"{kind}({x.text}{options}{', keepdims = true' * keepdims})"
    element = "i64" if kind.startswith("arg") else x.element
    return derived(
        text, element, shape, lambda data: arithmetic.reduced(kind, x.element, data, axis, keepdims), x
    )


def contract(text, shape, multiply, left, right):
    def function(*data):
        return arithmetic.contracted(multiply, left.element, *data)

    return derived(text, left.element, shape, function, left, right)


def transpose(x, order):
    last_two = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    text = f"transpose({x.text})" if list(order) == last_two else f"transpose({x.text}, {listed(order)})"
    return moved(text, [x.shape[axis] for axis in order], lambda _, array: array.transpose(order), x)


def reshape(x, shape):
    text = f"reshape({x.text}, {listed(shape)})"
    return moved(text, shape, lambda size, array: array.reshape([size(axis) for axis in shape]), x)


def flatten(x):
    return moved(f"flatten({x.text})", [product(x.shape)], lambda _, array: array.reshape(-1), x)


def broadcast(x, shape):
    text = f"broadcast({x.text}, {listed(shape)})"
    return moved(text, shape, lambda size, array: np.broadcast_to(array, [size(axis) for axis in shape]), x)


def iota(size):
    return Expression(
        f"iota({size})", "i64", (size,), lambda env: exact(np.arange(measure(size, env)), "i64")
    )


class _Subscript:
    def __getitem__(self, key):
        return key


def key_of(subscripts, environment):
    """What Python makes of the text between a pair of brackets."""
    return eval(f"_[{subscripts}]", {**_FUNCTIONS, "_": _Subscript()}, environment)


def index(x, subscripts, shape):
    """Basic indexing, which in bounds is spelled and means the same in Kina and NumPy."""
    text = ", ".join(subscripts)

    def meaning(env):
        return arithmetic.rearranged(lambda array: array[key_of(text, env)], x.run(env))

    return Expression(f"{x.text}[{text}]", x.element, tuple(shape), meaning)


def with_axis(shape, axis, *extents):
    """The shape with one axis replaced by any number of others."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def index_axis(x, axis, subscript, *extents):
    return index(x, [":"] * axis + [subscript], with_axis(x.shape, axis, *extents))
