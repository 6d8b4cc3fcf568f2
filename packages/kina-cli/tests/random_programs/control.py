"""Moves with statements: branches, loops, assignment, closures, structs and recursion."""

import numpy as np

from . import arithmetic
from . import expressions as ex
from .arithmetic import FLOATS, NUMBERS, UnsuitableError, certain
from .builder import Move
from .computing import condition, number, step, steps
from .expressions import apply, extent
from .rearranging import indices, non_empty, some_subscripts

# Keeps the NumPy side quick: iterations times the elements of the loop's variable.
_MAX_LOOP_WORK = 1_500_000


def _body_value(b, x):
    """A few moves, then a value of the type of x that depends on them."""
    for _ in range(b.random.randint(0, 2)):
        b.move()
    return step(b, b.like(x.element, x.shape))


def _test(b):
    """The text and meaning of a condition, and the extents that it makes positive."""
    if b.chance(0.4):
        x = b.value()
        truth = ex.reduce(b.random.choice(("any", "all")), condition(b, x)) if x.rank else condition(b, x)
        return truth.text, lambda env: bool(certain(truth.run(env))), ()
    left, right = b.random.sample("BNMK", 2)
    text, positive = b.random.choice(
        (
            (f"{left} >= 1", [left]),
            (f"{left} > {right}", [left]),
            (f"{left} != 0 and {right} > 2", [left, right]),
            (f"{left} % 2 == 0 or {right} < 4", []),
        )
    )
    return text, lambda env: ex.measure(text, env), positive


def branch(b):
    x = b.value()
    text, holds, positive = _test(b)
    with b.nested([x], positive) as then:
        yes = _body_value(b, x)
    with b.nested([x]) as otherwise:
        no = x if b.chance(0.4) else _body_value(b, x)

    def meaning(env):
        block, result = (then, yes) if holds(env) else (otherwise, no)
        block.run(env)
        return result.run(env)

    text = f"if {text} {then.braced(yes.text)} else {otherwise.braced(no.text)}"
    return ex.Expression(text, x.element, x.shape, meaning)


def _variable(b, elements=NUMBERS, min_rank=0):
    """A `var`, whose first value stays in scope under its own name."""
    return b.bind(b.shared(b.value(elements, min_rank)), "var")


def _written(old, key, new):
    def write(array, values):
        array = array.copy()
        array[key] = values
        return array

    return arithmetic.rearranged(write, old, new)


def _store(b, variable, subscripts, part, operator=""):
    """Write `variable[subscripts] operator= part`."""
    key = ", ".join(subscripts)
    value = apply(operator, ex.index(variable, subscripts, part.shape), part) if operator else part

    def run(env):
        env[variable.text] = _written(variable.run(env), ex.key_of(key, env), value.run(env))

    b.emit(f"{variable.text}[{key}] {operator}= {part.text}", run)


def _update(b, variable):
    """Assign to all or part of a variable, often from a part of it that overlaps."""
    name, roll = variable.text, b.random.random()
    operator = b.random.choice(("", "", "+", "-"))
    if roll < 0.3 or not variable.rank:
        value = _body_value(b, variable)
        b.assign(
            f"{name} {operator}= {value.text}", name, apply(operator, variable, value) if operator else value
        )
        return
    axis = b.random.randrange(variable.rank)
    size, before = variable.shape[axis], [":"] * axis
    if roll < 0.45:
        _store(b, variable, [*before, ":"], ex.index_axis(variable, axis, "::-1", size), operator)
    elif roll < 0.65:
        shift = extent(b.random.choice(("minimum({}, 1)", "{} // 3")), size)
        rest = extent("{} - {}", size, shift)
        target, source = b.random.sample((f"{shift}:", f":{rest}"), 2)
        part = ex.index_axis(variable, axis, source, rest)
        _store(b, variable, [*before, target], step(b, part) if b.chance(0.5) else part, operator)
    else:
        subscripts, shape = some_subscripts(b, variable.shape)
        part = b.operand(variable.element, shape)
        if not operator and b.chance(0.3):
            part = ex.literal(number(b, variable.element), variable.element)
        _store(b, variable, subscripts, part, operator)


def assignment(b):
    variable = _variable(b, min_rank=1)
    for _ in range(b.random.randint(1, 3)):
        if b.chance(0.3):
            b.offer(
                b.bind(ex.index(variable, *some_subscripts(b, variable.shape)) if b.chance(0.5) else variable)
            )
        _update(b, variable)
    return b.bind(variable)


def scattered_assignment(b):
    """Assignment through a tensor of indices, where the last write to a position wins, or through a mask."""
    variable = b.bind(b.shared(non_empty(b, b.value(NUMBERS, min_rank=1), 0)), "var")
    if b.chance(0.6):
        where = indices(b, variable.shape[0], [b.extent()])
        part = b.operand(variable.element, (*where.shape, *variable.shape[1:]))
    else:
        where, part = condition(b, variable), ex.literal(number(b, variable.element), variable.element)

    def function(old, at, new):
        return _written(old, certain(at), new)

    text = f"{variable.text}[{where.text}] = {part.text}"
    b.assign(
        text, variable.text, ex.derived("", variable.element, variable.shape, function, variable, where, part)
    )
    return b.bind(variable)


def conditional_assignment(b):
    variable = _variable(b)
    text, holds, positive = _test(b)
    with b.nested([variable], positive) as body:
        _update(b, variable)
    b.emit(f"if {text} {body.braced()}", lambda env: body.run(env) if holds(env) else None)
    return b.bind(variable)


def _emit_for(b, name, start, stop, body, variable):
    def run(env):
        positions = range(ex.measure(start, env), ex.measure(stop, env))
        if len(positions) * (variable.run(env).value.size + 4000) > _MAX_LOOP_WORK:
            raise UnsuitableError
        for env[name] in positions:
            body.run(env)

    b.emit(f"for {name} in {start}..{stop} {body.braced()}", run)


def repetition(b):
    """A short loop over two variables, which may trade places."""
    first = _variable(b)
    second = b.bind(b.operand(first.element, first.shape), "var")
    name = b.name("i")
    start, stop = b.random.choice((("0", "B"), ("0", "3"), ("1", "B"), ("B", "4"), ("0", "minimum(N, 3)")))
    with b.nested([second, first]) as body:
        old = b.bind(first)
        _update(b, first)
        if b.chance(0.6):
            if b.chance(0.4):
                b.assign(f"{first.text} = {second.text}", first.text, second)
            value = apply("+", old, ex.dimension(name, first.element)) if b.chance(0.5) else old
            b.assign(f"{second.text} = {value.text}", second.text, value)
        elif b.chance(0.6):
            one, two = first.text, second.text
            b.emit(f"({one}, {two}) = ({two}, {one})", lambda env: env.update({one: env[two], two: env[one]}))
    _emit_for(b, name, start, stop, body, first)
    b.offer(b.bind(second))
    return b.bind(first)


def sweep(b):
    """A loop along one axis of a variable."""
    variable, name = _variable(b, min_rank=1), b.name("i")
    axis = b.random.randrange(variable.rank)
    size, before = variable.shape[axis], [":"] * axis
    source = b.shared(b.operand(variable.element, variable.shape))
    start, stop = "0", size
    with b.nested(positive=[size]) as body:
        row = ex.index_axis(source, axis, name)
        match b.random.choice(("map", "scan", "swap", "prefix", "blocks")):
            case "map":
                body.values.append(row := b.bind(row))
                _store(b, variable, [*before, name], _body_value(b, row), b.random.choice(("", "+")))
            case "scan":
                start = "1"
                value = apply(
                    b.random.choice(("+", "maximum")), ex.index_axis(variable, axis, f"{name} - 1"), row
                )
                _store(b, variable, [*before, name], value)
            case "swap":
                stop, mirror = extent("{} // 2", size), extent("{} - 1 - {}", size, name)
                held = b.bind(ex.index_axis(variable, axis, name))
                _store(b, variable, [*before, name], ex.index_axis(variable, axis, mirror))
                _store(b, variable, [*before, mirror], held)
            case "prefix":
                prefix = ex.index_axis(
                    b.random.choice((source, variable)), axis, f":{name} + 1", f"{name} + 1"
                )
                _store(b, variable, [*before, name], ex.reduce(b.random.choice(("sum", "max")), prefix, axis))
            case "blocks":
                width = b.random.choice((4, 16, "B + 1"))
                stop = extent("({0} + {1} - 1) // {1}", size, width)
                low, high = (
                    extent("{} * {}", name, width),
                    extent("minimum(({} + 1) * {}, {})", name, width, size),
                )
                part = ex.index_axis(source, axis, f"{low}:{high}", extent("{} - {}", high, low))
                _store(b, variable, [*before, f"{low}:{high}"], steps(b, part, 2))
    _emit_for(b, name, start, stop, body, variable)
    return b.bind(variable)


def while_loop(b):
    variable = _variable(b)
    counter = b.bind(ex.dimension(b.random.choice(("N", "B + 2", "K")), "i64"), "var")
    going = apply(">", counter, 0)
    if b.chance(0.4):
        going = apply("and", going, apply("<", ex.reduce("max", variable) if variable.rank else variable, 9))
    with b.nested([variable]) as body:
        _update(b, variable)
        smaller = apply("//", counter, 8)
        b.assign(f"{counter.text} = {smaller.text}", counter.text, smaller)

    def run(env):
        while certain(going.run(env)):
            body.run(env)

    b.emit(f"while {going.text} {body.braced()}", run)
    return b.bind(variable)


def list_loop(b):
    variable = _variable(b)
    items = [b.shared(b.operand(variable.element, variable.shape)) for _ in range(b.random.randint(1, 3))]
    item = ex.named(b.name("v"), variable.element, variable.shape)
    with b.nested([item]) as body:
        value = apply("-", _body_value(b, item), variable)
        b.assign(f"{variable.text} = {value.text}", variable.text, value)

    def run(env):
        for env[item.text] in [each.run(env) for each in items]:
            body.run(env)

    b.emit(f"for {item.text} in {ex.listed(each.text for each in items)} {body.braced()}", run)
    return b.bind(variable)


def closure(b):
    x = b.value()
    name, parameter = b.name("f"), ex.named(b.name("v"), x.element, x.shape)
    with b.nested([parameter]) as body:
        result = _body_value(b, parameter)

    def call(text, argument):
        def meaning(env):
            inner = {**env, parameter.text: argument.run(env)}
            body.run(inner)
            return result.run(inner)

        return ex.Expression(text, x.element, x.shape, meaning)

    written = f": {x.type}" if b.chance(0.5) else ""
    b.emit(f"let {name} = fn({parameter.text}{written}) {body.braced(result.text)}", lambda _: None)
    once = call(f"{name}({x.text})", x)
    if b.chance(0.5):
        other = b.operand(x.element, x.shape)
        b.offer(once)
        return call(f"{name}({other.text})", other)
    twice = b.name("twice")
    b.declarations.append(f"fn {twice}[X: Type](f: fn(X) -> X, x: X) -> X {{ f(f(x)) }}")
    return call(f"{twice}({name}, {x.text})", once)


def structure(b):
    """A struct with a tuple in it, which passes through a function and is taken apart again."""
    first, second = b.value(FLOATS, min_rank=1), b.value(FLOATS, min_rank=1)
    name, function, held = b.name("Pair"), b.name("combine"), b.name("v")
    shapes = [[f"{letter}{axis}" for axis in range(x.rank)] for letter, x in (("P", first), ("Q", second))]
    generics = ex.listed(shapes[0] + shapes[1])
    left, right = ex.type_text(first.element, shapes[0]), ex.type_text(second.element, shapes[1])
    b.declarations += [
        f"struct {name}{generics} {{ one: {left}, two: ({right}, {right}) }}",
        f"fn {function}[T: Tree](a: T, b: T) -> T {{ a - b * 0.5 }}",
    ]
    sides = [[b.shared(x), b.shared(b.operand(x.element, x.shape))] for x in (first, second, second)]
    built = [f"{name}(one = {x.text}, two = ({y.text}, {z.text}))" for x, y, z in zip(*sides, strict=True)]
    b.emit(f"let {held} = {function}({built[0]}, {built[1]})", lambda _: None)
    names = b.name("v"), b.name("v")
    b.emit(f"let ({names[0]}, {names[1]}) = {held}.two", lambda _: None)
    for text, (x, y) in zip((f"{held}.one", *names), sides, strict=True):
        b.offer(b.bind(ex.Expression(text, x.element, x.shape, apply("-", x, apply("*", y, 0.5)).meaning)))


def counted_recursion(b):
    """Two functions that call each other, for any shape, until a counter that is data runs out."""
    x = b.value(NUMBERS)
    even, odd = b.name("even"), b.name("odd")
    inner = ex.named("x", x.element, x.shape)
    down, up = apply("+", inner, number(b, x.element)), b.random.choice(("+", "-", "maximum"))
    signature = f"[*A](x: {x.element}[*A], n: i64) -> {x.element}[*A]"
    called = ex.named("deeper", x.element, x.shape)
    after = apply(up, called, inner)
    b.declarations += [
        f"fn {even}{signature} {{\n  if n <= 0 {{ x }} else {{ {odd}({down.text}, n - 1) }}\n}}",
        f"fn {odd}{signature} {{\n  let deeper = {even}(x, n - 1)\n  {after.text}\n}}",
    ]
    depth = b.random.choice(("B", "N % 7", "5"))

    def run_even(env, data, n):
        if n <= 0:
            return data
        scope = {**env, "x": down.run({**env, "x": data})}
        return after.run({**scope, "deeper": run_even(env, scope["x"], n - 2)})

    text = f"{even}({x.text}, i64({depth}))"
    return ex.Expression(
        text, x.element, x.shape, lambda env: run_even(env, x.run(env), ex.measure(depth, env))
    )


def halving_recursion(b):
    """A function that recurses on smaller shapes. It rotates each half, and each half of those."""
    x = b.value(min_rank=1)
    name = b.name("shuffle")
    shape = ex.type_text(x.element, ("R", "*A"))
    halves = f"concat([{name}(x[R // 2:]), {name}(x[:R // 2])], axis = 0)"
    b.declarations.append(
        f"fn {name}[R, *A](x: {shape}) -> {shape} {{\n  if R <= 2 {{ x }} else {{ {halves} }}\n}}"
    )

    def shuffle(size, array):
        half = len(array) // 2
        return (
            array
            if len(array) <= 2
            else np.concatenate([shuffle(size, array[half:]), shuffle(size, array[:half])])
        )

    return ex.moved(f"{name}({x.text})", x.shape, shuffle, x)


MOVES = (
    Move(branch, 3, max_depth=1),
    Move(assignment, 4, max_depth=1),
    Move(scattered_assignment, 1.2, max_depth=1),
    Move(conditional_assignment, 1.5, max_depth=1),
    Move(repetition, 3, max_depth=1),
    Move(sweep, 5, max_depth=1),
    Move(while_loop, 2, max_depth=1),
    Move(list_loop, 1, max_depth=0),
    Move(closure, 2, max_depth=0),
    Move(structure, 1.2),
    Move(counted_recursion, 1),
    Move(halving_recursion, 0.7),
)
