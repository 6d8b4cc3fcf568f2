"""A program under construction.

Each top-level statement is run in NumPy at every size as soon as it is written, and is taken back if it
proves unsuitable. So a move may try anything that is well typed.
"""

import math
import re
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from random import Random

import numpy as np

from . import expressions as ex
from .arithmetic import DTYPES, FLOATS, MAX_ELEMENTS, NUMBERS, UnsuitableError, exact

DIMENSIONS = ("B", "N", "M", "K")

_AROUND_VECTORS = (7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 49)
_AROUND_TILES = (63, 64, 65, 95, 97, 127, 129)
_AROUND_BLOCKS = (255, 257, 383, 511, 513, 769, 1025)
_ALL_LARGE = (131, 259, 515, 530)
_MAX_TEXT = 240


@dataclass
class Block:
    """Statements, and what is in scope after them. `positive` extents are known to be 1 or more."""

    values: list[ex.Expression]
    positive: set[str]
    lines: list[str] = field(default_factory=list)
    steps: list[Callable[[dict], None]] = field(default_factory=list)

    def run(self, environment):
        for step in self.steps:
            step(environment)

    def braced(self, *last):
        lines = [f"  {line}" for text in (*self.lines, *last) for line in text.splitlines()]
        return "\n".join(["{", *lines, "}"])


class Builder:
    def __init__(self, seed, moves):
        self.random = Random(seed)
        self.element = self.random.choice(("f32",) * 8 + NUMBERS)
        self.promised = [name for name in DIMENSIONS if self.random.random() < 0.2]
        self.block = Block([], set())
        self.depth = 0
        self.declarations = []
        self.parameters = {}
        self.used = []
        self.environments = self._sizes()
        self._moves = moves
        self._numbers = count()
        self._data = np.random.default_rng(seed)

    def _sizes(self):
        choice, sample = self.random.choice, self.random.sample
        large = [choice(_AROUND_BLOCKS), choice(_AROUND_TILES), choice(_AROUND_VECTORS[:6])]
        rows = [
            (1, 1, 1, 1),
            sample((0, 1, 2, 3), 4),
            sample((0, choice((0, 2)), 3, 5), 4),
            sample(range(2, 8), 4),
            (3, *sample(_AROUND_VECTORS, 3)),
            (2, *sample(large, 3)),
            (1, *sample(_ALL_LARGE if self.chance(0.3) else large, 3)),
        ]
        return [
            {name: max(size, int(name in self.promised)) for name, size in zip(DIMENSIONS, row, strict=True)}
            for row in rows
        ]

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def emit(self, text, step):
        self.block.lines.append(text)
        self.block.steps.append(step)

    def assign(self, text, name, value):
        self.emit(text, lambda environment: environment.update({name: value.run(environment)}))

    def bind(self, value, keyword="let"):
        """Give the value a name, sometimes with its type written out."""
        name = self.name("v")
        written = f": {value.type}" if self.chance(0.2) else ""
        self.assign(f"{keyword} {name}{written} = {value.text}", name, value)
        return ex.named(name, value.element, value.shape)

    def offer(self, value):
        """Make a value available to later moves."""
        self.block.values.append(value if value.text.isalnum() else self.bind(value))

    def shared(self, value):
        return value if value.text.isalnum() else self.bind(value)

    @contextmanager
    def nested(self, values=(), positive=()):
        outer = self.block
        self.block = Block([*outer.values, *values], {*outer.positive, *positive})
        self.depth += 1
        try:
            yield self.block
        finally:
            self.block = outer
            self.depth -= 1

    def move(self):
        moves = [move for move in self._moves if self.depth <= move.max_depth]
        (move,) = self.random.choices(moves, [move.weight for move in moves])
        self.used.append(move.function.__name__)
        result = move.function(self)
        if result is not None:
            self.offer(result)

    def attempt(self):
        """Make one top-level move, and say whether it was kept."""
        block = self.block
        lists = (block.values, block.lines, self.declarations, self.used)
        lengths, parameters = [len(items) for items in lists], dict(self.parameters)
        block.steps.clear()
        try:
            self.move()
            environments = [dict(environment) for environment in self.environments]
            with np.errstate(all="ignore"):
                for environment in environments:
                    block.run(environment)
        except UnsuitableError:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            self.parameters = parameters
            return False
        self.environments = environments
        return True

    def is_positive(self, extent):
        return extent in self.block.positive or self.is_always_positive(extent)

    def is_always_positive(self, extent):
        return extent in self.promised or bool(re.fullmatch(r"(\w+ \+ )?[1-9]\d*", extent))

    def is_global(self, shape):
        """Whether the shape can be written in the signature: it is in scope there, and never negative."""
        return set(re.findall(r"[A-Za-z]\w*|-", " ".join(shape))) <= {*DIMENSIONS, "minimum", "maximum"}

    def extent(self):
        return self.random.choice(("N", "M", "K") * 5 + ("B", "B", "1", "2", "3", "16", "N + 1"))

    def shape(self, rank):
        small = self.random.choices(("B", "B", "2", "3", "1"), k=max(0, rank - 2))
        large = self.random.sample(DIMENSIONS[1:], min(rank, 2))
        shape = small + [axis if self.chance(0.85) else self.extent() for axis in large]
        return self.random.sample(shape, rank) if self.chance(0.25) else shape

    def parameter(self, element, shape, bound=None):
        """A new parameter of the entry point; with a bound, it holds indices."""
        name = self.name("p")
        real = element in FLOATS and self.chance(0.3)
        extreme = element in ("u8", "i8", "i32") and self.chance(0.3)
        special = element in FLOATS and self.chance(0.1)
        for environment in self.environments:
            sizes = [ex.measure(axis, environment) for axis in shape]
            if math.prod(sizes) > MAX_ELEMENTS:
                raise UnsuitableError
            if bound is not None:
                array = self._data.integers(max(1, ex.measure(bound, environment)), size=sizes)
            elif real:
                array = self._data.standard_normal(sizes, dtype=np.float32)
            else:
                low, high = (-(2**31), 2**31) if extreme else (0, 2) if element == "bool" else (-3, 4)
                array = self._data.integers(low, high, size=sizes)
            if special:
                odd = self._data.choice((np.nan, np.inf, -np.inf), size=sizes)
                array = np.where(self._data.random(sizes) < 3 / (6 + math.prod(sizes)), odd, array)
            environment[name] = exact(np.asarray(array).astype(DTYPES[element]), element)
        self.parameters[name] = element, ex.type_text(f"Index[{bound}]" if bound else element, shape)
        return ex.named(name, element, shape)

    def value(self, elements=tuple(DTYPES), min_rank=0):
        """Something to work on: usually a recent value, sometimes a new input."""
        fitting = [x for x in self.block.values if min_rank <= x.rank <= 4]
        element = self.element if self.element in elements and self.chance(0.8) else None
        element = element or self.random.choice(elements)
        if fitting and self.chance(0.88):
            x = fitting[-1] if self.chance(0.55) else self.random.choice(fitting)
            return x if x.element in elements else ex.cast(x, element)
        x = self.parameter(element, self.shape(max(min_rank, self.random.choice((1, 2, 2, 2, 3, 3)))))
        self.block.values.append(x)
        return x

    def operand(self, element, shape):
        """A value of exactly this type."""
        shape = tuple(shape)
        fitting = [x for x in self.block.values if x.shape == shape]
        if fitting and self.chance(0.6):
            return ex.as_element(self.random.choice(fitting), element)
        if not self.is_global(shape):
            ramp = ex.apply("%", ex.iota(ex.product(shape)), self.random.choice((2, 3, 7)))
            return ex.reshape(ex.cast(ramp, element), shape)
        roll = self.random.random()
        if roll < 0.2 and len(shape) >= 2:
            order = self.random.sample(range(len(shape)), len(shape))
            stored = self.parameter(element, [shape[order.index(axis)] for axis in range(len(shape))])
            return ex.transpose(stored, order)
        if roll < 0.35 and shape:
            axis = self.random.randrange(len(shape))
            template, subscript = self.random.choice(
                (("{} + 3", "3:"), ("2 * {}", "::2"), ("{} + 2", "1:-1"))
            )
            stored = self.parameter(element, ex.with_axis(shape, axis, ex.extent(template, shape[axis])))
            return ex.index_axis(stored, axis, subscript, shape[axis])
        return self.parameter(element, shape)

    def beside(self, x, element=None):
        """A value that broadcasts to the shape of x."""
        shape = x.shape
        if self.chance(0.5):
            shape = [axis if self.chance(0.6) else "1" for axis in shape[self.random.randint(0, x.rank) :]]
        return self.operand(element or x.element, shape)

    def like(self, element, shape):
        """A value of exactly this type that depends on the latest one in scope."""
        x = self.block.values[-1] if self.block.values else self.value()
        if x.shape == tuple(shape):
            return ex.as_element(x, element)
        x = ex.as_element(x, "i32" if x.element == "bool" else x.element)
        keeps = shape and x.rank > 1 and x.shape[-1] == shape[-1]
        total = ex.as_element(ex.reduce("sum", x, tuple(range(x.rank - 1)) if keeps else None), element)
        return ex.apply("!=" if element == "bool" else "+", self.operand(element, shape), total)

    def short(self, value):
        return value if len(value.text) < _MAX_TEXT and self.chance(0.7) else self.shared(value)


@dataclass(frozen=True)
class Move:
    """A way to extend a program. It returns a new value, or offers its own."""

    function: Callable[[Builder], ex.Expression | None]
    weight: float
    max_depth: int = 9
