"""Seeded random programs with handlers, each as Kina text and as Python that runs it directly.

The Python shares nothing with the compiler. A computation is a generator that yields its operations, and a
handler really holds the rest of the body while its clause runs. Numbers are whole, and a complex
one stands for a value and its derivative.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

MODULUS = 1009
PRELUDE = f"""
effect A {{ fn a(x: f64) -> f64 }}
effect B {{ fn b(x: f64) -> f64 }}
effect C {{ fn c(x: f64) -> f64 }}

fn descend(n: f64, f: fn(f64) -> f64) -> f64 {{
  if n <= 0 {{ 1.0 }} else {{
    let here = f(n)
    let below = descend(n - 1, f)
    (here + 3 * below) % {MODULUS}
  }}
}}
"""


@dataclass(frozen=True)
class Code:
    """`run` takes a dict of one-item lists, by name, and is a generator."""

    text: str
    run: Callable


@dataclass(frozen=True)
class Scope:
    """`handled` says of each operation whether it may lead to work after a `resume`."""

    values: tuple = ("x", "y")
    variables: tuple = ()
    handled: tuple = ()

    def seeing(self, name):
        return replace(self, values=(*self.values, name))

    def unbounded(self):
        return replace(self, handled=tuple((name, waits) for name, waits in self.handled if not waits))


def reduced(number):
    return complex(number.real % MODULUS, number.imag)


def pure(text, function):
    def run(names):
        return function(names)
        yield

    return Code(text, run)


class Generator:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), count()

    def name(self):
        return f"v{next(self.numbers)}"

    def number(self, scope):
        left, right = (self.random.choice(scope.values[-4:] + scope.variables + ("x",)) for _ in range(2))
        factor, term = self.random.randint(2, 9), self.random.randint(0, 9)
        return pure(
            f"({left} * {factor} + {right} + {term}) % {MODULUS}",
            lambda names: reduced(names[left][0] * factor + names[right][0] + term),
        )

    def branch(self, scope, then, otherwise):
        if self.random.random() < 0.2:
            test = pure("N >= 2", lambda names: names["N"][0] >= 2)
        else:
            name, divisor = self.random.choice(scope.values[-3:] + scope.variables), self.random.randint(2, 4)
            test = pure(f"{name} % {divisor} != 0", lambda names: names[name][0].real % divisor != 0)

        def run(names):
            return (yield from (then if (yield from test.run(names)) else otherwise).run(names))

        return Code(f"if {test.text} {{\n{then.text}\n}} else {{\n{otherwise.text}\n}}", run)

    def block(self, scope, depth, last=None, length=None):
        """Statements, and then what `last` makes of the scope after them."""
        length = self.random.randint(1, 3) if length is None else length
        if not length:
            return (last or self.number)(scope)
        name, value = self.name(), self.expression(scope, depth)
        kind = self.random.choice(["let", "let", "var", "print", *["assign"] * 2 * bool(scope.variables)])
        target = self.random.choice(scope.variables) if kind == "assign" else name
        text = f"{'var' if kind == 'var' else 'let'} {name} = {value.text}"
        text += {"assign": f"\n{target} = {name}", "print": f"\nprint(i64({name}))"}.get(kind, "")
        inside = replace(scope, variables=(*scope.variables, name)) if kind == "var" else scope.seeing(name)
        rest = self.block(inside, depth, last, length - 1)

        def run(names):
            names = {**names, name: [(yield from value.run(names))]}
            names[target][0] = names[name][0]
            if kind == "print":
                names["printed"].append(names[name][0].real)
            return (yield from rest.run(names))

        return Code(f"{text}\n{rest.text}", run)

    def body(self, scope):
        return self.block(scope, 2)

    def expression(self, scope, depth):
        kinds = [self.perform] * 4 if scope.handled else [lambda scope, _: self.number(scope)]
        if depth > 0:
            kinds += [self.conditional, self.loop, self.loop, self.recursion, self.handle, self.wrapped]
        return self.random.choice(kinds)(scope, depth - 1)

    def perform(self, scope, _):
        (operation, _), argument = self.random.choice(scope.handled), self.number(scope)

        def run(names):
            return (yield operation, (yield from argument.run(names)))

        return Code(f"{operation}({argument.text})", run)

    def conditional(self, scope, depth):
        return self.branch(scope, self.block(scope, depth), self.block(scope, depth - 1))

    def loop(self, scope, depth):
        total, index, position, step = (self.name() for _ in range(4))
        start, counted = self.random.randint(0, 1), self.random.random() < 0.6
        body = self.block((scope if counted else scope.unbounded()).seeing(position), depth)
        add = f"let {step} = {{\n{body.text}\n}}\n{total} = ({total} * 2 + {step}) % {MODULUS}"
        if counted:
            text = f"for {index} in {start}..N {{\nlet {position} = f64({index})\n{add}\n}}"
        else:
            text = f"let {position} = f64({index})\n{add}\n{index} += 1"
            text = f"var {index} = {start}\nwhile {index} < N {{\n{text}\n}}"

        def run(names):
            result = 0
            for place in range(start, names["N"][0]):
                result = reduced(result * 2 + (yield from body.run({**names, position: [place]})))
            return result

        return Code(f"{{\nvar {total} = f64(0)\n{text}\n{total}\n}}", run)

    def recursion(self, scope, depth):
        name = self.name()
        body = self.block(scope.unbounded().seeing(name), depth)

        def run(names, level=None):
            level = names["N"][0] if level is None else level
            if level <= 0:
                return 1
            here = yield from body.run({**names, name: [level]})
            return reduced(here + 3 * (yield from run(names, level - 1)))

        return Code(f"descend(f64(N), fn({name}: f64) {{\n{body.text}\n}})", run)

    def wrapped(self, scope, depth):
        """A `checkpoint`, which is a call, or a `vmap`, which is a loop."""
        name = self.name()
        body = self.block(scope.seeing(name), depth)
        function = f"fn({name}: f64) {{\n{body.text}\n}}"

        def each(names):
            total = 0
            for place in range(names["N"][0]):
                total += yield from body.run({**names, name: [names["x"][0] + place]})
            return reduced(total)

        if self.random.random() < 0.5:
            return Code(f"checkpoint({function})(x)", lambda names: body.run({**names, name: names["x"]}))
        return Code(f"sum(vmap({function})(x + f64(iota(N)))) % {MODULUS}", each)

    def differentiated(self, scope, inside):
        """The value of a block, whose derivative by x goes to `slope`. Outer handlers see only values."""
        body = inside(replace(scope, variables=()))

        def run(names):
            computation, answer = body.run({**names, "x": [names["x"][0] + 1j]}), None
            while True:
                try:
                    asked, given = computation.send(answer)
                except StopIteration as finished:
                    names["slope"][0] = finished.value.imag
                    return finished.value.real
                answer = yield asked, given.real

        function = f"fn(x: f64) {{\n{body.text}\n}}"
        call = self.random.choice([f"value_and_grad({function})(x)"] * 2 + [f"jvp({function}, x, f64(1))"])
        return Code(f"let (value, derivative) = {call}\nslope = derivative\nvalue", run)

    def resume(self, scope, waits):
        answer, name = self.number(scope), self.name()
        after = self.block(scope.seeing(name), 0) if waits else pure(name, lambda names: names[name][0])

        def run(names):
            result = yield from names["resume"]((yield from answer.run(names)))
            return (yield from after.run({**names, name: [result]}))

        return Code(f"let {name} = resume({answer.text})\n{after.text}", run)

    def clause(self, scope, depth, waits):
        def ending(scope):
            first = self.resume(scope, waits)
            kind = self.random.choice(["always", "either", "leave", "leave", "never"])
            if kind in ("always", "never"):
                return first if kind == "always" else self.number(scope)
            return self.branch(
                scope, first, self.resume(scope, False) if kind == "either" else self.number(scope)
            )

        return self.block(scope, depth, ending, self.random.randint(0, 2))

    def handle(self, scope, depth, inside=None):
        operation, waits = self.random.choice("abc"), self.random.random() < 0.4
        argument, value = self.name(), self.name()
        clause = self.clause(scope.seeing(argument), min(depth, 1), waits)
        returns = self.block(scope.seeing(value), 0, length=self.random.randint(0, 1))
        handled = {**dict(scope.handled), operation: waits or any(each for _, each in scope.handled)}
        under = replace(scope, handled=tuple(handled.items()))
        body = inside(under) if inside else self.block(under, depth)

        def run(names):
            computation = body.run(names)

            def resume(answer):
                while True:
                    try:
                        asked, given = computation.send(answer)
                    except StopIteration as finished:
                        return (yield from returns.run({**names, value: [finished.value]}))
                    if asked == operation:
                        return (yield from clause.run({**names, argument: [given], "resume": resume}))
                    answer = yield asked, given

            return (yield from resume(None))

        clauses = (
            f"{operation}({argument}) => {{\n{clause.text}\n}}\nreturn {value} => {{\n{returns.text}\n}}"
        )
        return Code(f"handle {{\n{body.text}\n}} {{\n{clauses}\n}}", run)


def generate(seed):
    """The text, and a function from x, y and N to the three results and the numbers printed.

    By turns there is no derivative, one around a handler, and one inside a handler.
    """
    generator, scope = Generator(seed), Scope(variables=("state",))
    code = [
        lambda: generator.handle(scope, 2),
        lambda: generator.differentiated(Scope(), lambda scope: generator.handle(scope, 2)),
        lambda: generator.handle(scope, 2, lambda scope: generator.differentiated(scope, generator.body)),
    ][seed % 3]()
    start = "var state = y\nvar slope = f64(0)"
    text = f"fn main[N](x: f64, y: f64) {{\n{start}\nlet z = {{\n{code.text}\n}}\n(z, state, slope)\n}}"

    def run(x, y, size):
        names = {"x": [x], "y": [y], "N": [size], "state": [y], "slope": [0], "printed": []}
        try:
            next(code.run(names))
        except StopIteration as finished:
            return (finished.value.real, names["state"][0].real, names["slope"][0]), names["printed"]
        raise AssertionError("an operation was not handled")

    return PRELUDE + text, run
