"""Seeded random bodies that are smooth almost everywhere, with control flow, assignment and lookups.

`print(generate(7))` shows one. In a template, `<ab>` is any value whose axes are a and b, and `{a}` is the
dimension a. The result's axes come first in the alphabet, and the other letters are chosen at random.
"""

import re
from contextlib import contextmanager
from itertools import count
from random import Random

_ANY_RANK = (
    "tanh(<*>)", "sin(<*>)", "erf(<*>)", "gelu(<*>)", "relu(<*> - 0.1)", "abs(<*> + 0.1)", "sigmoid(<*>)",
    "sqrt(1.5 + cos(<*>))", "log1p(<*> ** 2)", "exp(-(<*> ** 2))", "(<*> + <*>)", "(<*> - <*>)",
    "(<*> * cos(<*>))", "(tanh(<*>) * <*>)", "(<*> / (2 + sin(<*>)))", "maximum(<*>, <*> + 0.1)",
    "select(<*> > 0.1, <*>, <*>)", "(<*> * tanh(<>))",
)  # fmt: skip
_BY_RANK = (
    ("mean(<c>)", "max(<cd>)", "tanh(<c> @ <c>)", "<c>[{i} % {c}]", "prod(cos(<c>))", "logsumexp(<c>)"),
    (
        "tanh(<ac> @ <c>)", "mean(<ca>, axis = 0)", "min(<ac>, axis = 1)", "<ca>[{i} % {c}]",
        "<ac>[:, {i} % {c}]", "softmax(<a>)", "sort(<a>)", "<a>[::-1]", "<c>[(iota({a}) * 2 + {i}) % {c}]",
        "sum(<ca>[:{i} % {c} + 1], axis = 0)", "<ca>[argmax(<c> + f64(iota({c})) / 100)]",
        "concat([<a>[1:], <c>[:1]])",
    ),
    (
        "tanh(<ac> @ <cb>)", "transpose(<ba>)", "(<ab> + <b>)", "(<a>[:, None] * cos(<b>)[None, :])",
        "softmax(<ab>)", "tanh(cumsum(<ab>, axis = 0))", "<cb>[iota({a}) * 2 % {c}]",
        "pad(<ab>[1:], [(1, 0), (0, 0)])", "scatter_add(<ab>, iota({c}) * 2 % {a}, <cb>)",
        'tanh(einsum("ca,cb->ab", <ca>, <cb>))',
    ),
)  # fmt: skip
# What may follow the name of a `var` of each rank.
_ASSIGNMENTS = (
    (" = <*>", " += <*>"),
    (" = <*>", " += <*>", "[{i} % {a}] = <>", "[{i} % {a}] += <>", "[1:] = <a>[:-1]", "[::2] *= cos(<>)"),
    (" = <*>", " -= <*>", "[{i} % {a}] = <b>", "[:, {i} % {b}] += <a>", "[{i} % {a}, 0] = <>", "[:1] = <b>"),
)
_FROM_INPUTS = {
    "": "s", "N": "u", "M": "v", "K": "u[rows]", "NM": "x", "MK": "w", "KM": "y[rows]", "MN": "transpose(y)",
}  # fmt: skip


def generate(seed):
    writer = _Writer(seed)
    with writer.scope() as lines:
        writer.declare("var")
        while "".join(lines).count("{") < 2:
            writer.statement()
        lines.append(" + ".join(f"mean(sin({name}))" for name in writer.values))
    return "\n".join(lines)


class _Writer:
    def __init__(self, seed):
        self.random, self.numbers = Random(seed), count()
        self.lines, self.values, self.variables, self.counters, self.depth = [], {}, [], [], -1

    @contextmanager
    def scope(self, values=(), counters=(), sealed=False):
        """A block, whose lines it gives. One that is `sealed` assigns nothing outside itself."""
        outer = vars(self).copy()
        self.lines, self.values, self.depth = [], self.values | dict(values), self.depth + 1
        self.variables, self.counters = [] if sealed else [*self.variables], [*self.counters, *counters]
        yield self.lines
        vars(self).update(outer)

    def name(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    def shape(self, least=0):
        return "".join(self.random.sample("NMK", self.random.choice((0, 1, 1, 2, 2)[least:])))

    def fill(self, template, shape, effort):
        spare = self.random.sample([axis for axis in "NMK" if axis not in shape], 3 - len(shape))
        axes = dict(zip("abcd", [*shape.ljust(2), *spare], strict=False)) | {"*": shape}
        text = template.format(**axes, i=self.random.choice(self.counters or ["1"]))
        return re.sub(
            r"<([a-d*]*)>", lambda found: self.value("".join(axes[each] for each in found[1]), effort), text
        )

    def value(self, shape, effort=1):
        known = [name for name, other in self.values.items() if other == shape]
        if effort <= 0 and known and self.random.random() < 0.85:
            return self.random.choice([*known, known[-1]])
        if effort <= 0:
            return _FROM_INPUTS.get(shape) or {"NK": "sin(x @ w)", "KN": "transpose(sin(y @ w))"}[shape]
        templates = self.random.choice((_ANY_RANK, _BY_RANK[len(shape)]))
        return self.fill(self.random.choice(templates), shape, effort - self.random.randint(1, 2))

    def declare(self, keyword, shape=None, text=None):
        name, shape = self.name("a"), self.shape() if shape is None else shape
        self.lines.append(f"{keyword} {name} = {text or self.value(shape, 2)}")
        self.values[name] = shape
        self.variables += [name] * (keyword == "var")

    def assignment(self):
        if not self.variables:
            self.declare("var")
        name = self.random.choice(self.variables)
        shape = self.values[name]
        self.lines.append(name + self.fill(self.random.choice(_ASSIGNMENTS[len(shape)]), shape, 1))

    def block(self, last=None, **options):
        """Statements in braces, which end in an assignment or else in what `last` gives."""
        with self.scope(**options) as lines:
            for _ in range(self.random.randint(0, 1)):
                self.statement()
            if last:
                lines.append(last())
            else:
                self.assignment()
        return "{\n" + "".join(f"  {line}\n" for text in lines for line in text.splitlines()) + "}"

    def statement(self):
        simple = [self.assignment, self.assignment, lambda: self.declare(self.random.choice(("let", "var")))]
        nesting = [self.branch, self.choice, self.for_loop, self.for_loop, self.while_loop, self.transformed]
        self.random.choice([nesting, simple + nesting, simple][self.depth])()

    def condition(self):
        return self.random.choice(
            (f"{self.value('')} > 0.1",) * 3 + ("N < M", f"{self.fill('{i}', '', 0)} % 2 == 1")
        )

    def branch(self):
        otherwise = f" else {self.block()}" if self.random.random() < 0.5 else ""
        self.lines.append(f"if {self.condition()} {self.block()}{otherwise}")

    def choice(self):
        shape = self.shape()
        then, otherwise = (self.block(lambda: self.value(shape)) for _ in range(2))
        self.declare("let", shape, f"if {self.condition()} {then} else {otherwise}")

    def for_loop(self):
        name, shape = self.name("i"), self.shape(least=1)
        if self.random.random() < 0.25:
            self.lines.append(f"for {name} in {self.value(shape)} {self.block(values={name: shape[1:]})}")
        else:
            ends = self.random.choice(("0..N", "1..M", "0..B", "N..B", *(f"0..{i}" for i in self.counters)))
            self.lines.append(f"for {name} in {ends} {self.block(counters=[name])}")

    def while_loop(self):
        """One whose number of turns depends on the data."""
        name = self.name("clock")
        self.lines.append(f"var {name} = sin({self.value('')})")

        def turn():
            self.assignment()
            return f"{name} += 1.1 + sin({self.value('', 0)}) / 2"

        self.lines.append(f"while {name} < 1.9 {self.block(turn, values={name: ''})}")
        self.values[name] = ""

    def transformed(self):
        name, shape = self.name("e"), self.shape(least=1)
        transformation, inner = self.random.choice((("checkpoint", shape), ("vmap", shape[1:])))
        body = self.block(lambda: f"sin({name}) * {self.total()}", values={name: inner}, sealed=True)
        self.declare("let", shape, f"{transformation}(fn({name}) {body})({self.value(shape)})")

    def total(self):
        return f"cos({' + '.join(f'mean({name})' for name in list(self.values)[-2:])})"
