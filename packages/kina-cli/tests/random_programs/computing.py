"""Moves that compute: constants, elementwise chains, reductions, contractions and their usual patterns."""

import numpy as np

from . import arithmetic
from . import expressions as ex
from .arithmetic import COMPARISONS, DTYPES, FLOATS, NUMBERS, exact
from .builder import Move
from .expressions import apply


def number(b, element):
    if element in FLOATS:
        return b.random.choice((2, 3, -1, 0.5, 0.25, -1.5, 1.0))
    return b.random.choice((1, 2, 3, 7) if element == "u8" else (1, 2, 3, -2, 7))


def condition(b, x):
    """A mask of the shape of x."""
    if x.element == "bool":
        return x
    other = b.beside(x) if b.chance(0.5) else number(b, x.element)
    return apply(b.random.choice(list(COMPARISONS)), x, other)


def step(b, x):
    """One elementwise operation that keeps the type of x."""
    choice = b.random.choice
    if x.element == "bool":
        return apply("not", x) if b.chance(0.3) else apply(choice(("and", "or", "==", "!=")), x, b.beside(x))
    roll = b.random.random()
    if roll < 0.45:
        other = b.beside(x) if b.chance(0.7) else number(b, x.element)
        return apply(choice(("+", "+", "-", "*", "maximum", "minimum")), *b.random.sample((x, other), 2))
    if roll < 0.52:
        return apply(choice(("abs", "negate")), x)
    if roll < 0.62:
        mask = condition(b, b.operand(x.element, x.shape))
        return ex.select(mask, *b.random.sample((x, b.beside(x)), 2))
    if roll < 0.66:
        return apply(choice("+-*"), x, ex.dimension(b.extent(), x.element))
    if roll < 0.7:
        return apply("**", x, choice((2, 2, 3)))
    if x.element not in FLOATS:
        return apply(choice(("//", "%")), x, b.beside(x) if b.chance(0.5) else number(b, x.element))
    if roll < 0.76:
        return apply("floor", x) if b.chance(0.3) else apply(choice(("//", "%")), x, number(b, x.element))
    if roll < 0.81:
        return apply("/", x, apply("+", apply("abs", b.beside(x)), 1))
    if roll < 0.83:
        return apply("**", apply("+", apply("abs", x), 1), choice((0.5, -1.5, apply("tanh", b.beside(x)))))
    name = choice(("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "tanh", "erf", "sin", "cos"))
    if name.startswith("exp"):
        return apply(name, apply("minimum", x, 3))
    return apply(name, apply("+", apply("abs", x), 0.5) if "log" in name or "sqrt" in name else x)


def steps(b, x, most):
    for _ in range(b.random.randint(1, most)):
        x = step(b, b.short(x))
    return x


def maybe_steps(b, x):
    return steps(b, x, 2) if b.chance(0.35) else x


def chain(b):
    return steps(b, b.value(), 4)


def conversion(b):
    x = b.value()
    if x.element in FLOATS and b.chance(0.3):
        x = apply("*", x, 100)
    return ex.cast(x, b.random.choice(list(DTYPES))) if b.chance(0.7) else condition(b, x)


def outer(b):
    x = b.value(NUMBERS, min_rank=1)
    size = b.extent()
    other = ex.index(b.operand(x.element, [size]), ["None"] * x.rank + [":"], ["1"] * x.rank + [size])
    return apply(b.random.choice("+-*"), ex.index(x, ["...", "None"], [*x.shape, "1"]), other)


def constant(b):
    element, shape = b.random.choice((b.element, *NUMBERS)), b.shape(b.random.randint(1, 3))
    match b.random.choice(("zeros", "ones", "full", "zeros_like", "iota", "tensor")):
        case "iota":
            return ex.cast(ex.iota(b.extent()), element)
        case "tensor":
            rows = [[b.random.randint(-8, 8) / 4 for _ in range(3)] for _ in range(2)]
            return ex.derived(f"tensor({rows})", "f32", ("2", "3"), lambda: exact(rows, "f32"))
        case "zeros_like":
            x = b.value()
            text, fill, element, shape = f"zeros_like({x.text})", 0, x.element, x.shape
        case "full":
            text, fill = f"full({ex.listed(shape)}, {element}(3))", 3
        case name:
            text, fill = f"{name}({ex.listed(shape)}, dtype = {element})", int(name == "ones")
    filled = ex.broadcast(ex.literal(fill, element), shape)
    return step(b, ex.Expression(text, element, filled.shape, filled.meaning))


def some_axis(b, x):
    """An axis of x, as it might be written: from the front or from the back."""
    return b.random.randrange(-x.rank, x.rank)


def reduction(b):
    kind = b.random.choice(("sum", "sum", "sum", "prod", "mean", "max", "min", "any", "all"))
    x = maybe_steps(b, b.value(FLOATS if kind == "mean" else NUMBERS, min_rank=1))
    if kind in ("any", "all"):
        x = condition(b, x)
    elif kind == "prod" and x.element in FLOATS:
        x = apply("minimum", apply("maximum", apply("floor", x), -1), 1)
    several = tuple(sorted(b.random.sample(range(x.rank), b.random.randint(1, x.rank))))
    axis = b.random.choice((None, several, *[some_axis(b, x)] * 4))
    return maybe_steps(b, ex.reduce(kind, x, axis, b.chance(0.4)))


def running_sum(b):
    x = b.value(NUMBERS, min_rank=1)
    axis = some_axis(b, x)

    def function(data):
        return arithmetic.summed(lambda array: np.cumsum(array, axis), x.element, data)

    return ex.derived(f"cumsum({x.text}, axis = {axis})", x.element, x.shape, function, x)


def softmax_of(b, x, axis):
    x = b.shared(x)
    weights = b.bind(apply("exp", apply("-", x, ex.reduce("max", x, axis, True))))
    return apply("/", weights, ex.reduce("sum", weights, axis, True))


def softmax(b):
    x = maybe_steps(b, b.value(FLOATS, min_rank=1))
    return maybe_steps(b, softmax_of(b, x, -1 if b.chance(0.6) else some_axis(b, x)))


def normalisation(b):
    x = b.shared(maybe_steps(b, b.value(FLOATS, min_rank=1)))
    axis = -1 if b.chance(0.6) else some_axis(b, x)
    if b.chance(0.7):
        x = b.bind(apply("-", x, ex.reduce("mean", x, axis, True)))
    scale = apply("rsqrt", apply("+", ex.reduce("mean", apply("*", x, x), axis, True), 0.25))
    return maybe_steps(b, apply("+", apply("*", apply("*", x, scale), b.beside(x)), b.beside(x)))


def centring(b):
    """A reduction used beside its own operand, without `keepdims`."""
    x = b.shared(b.value(NUMBERS, min_rank=2))
    axis = b.random.randrange(x.rank)
    total = ex.reduce(b.random.choice(("sum", "max")), x, axis)
    return apply("-", x, ex.index(total, [":"] * axis + ["None"], ex.with_axis(x.shape, axis, "1")))


def matmul_of(left, right):
    rows, columns = left.shape[-2:-1], right.shape[-1:] if right.rank > 1 else ()
    batch = max(left.shape[:-2], right.shape[:-2], key=len)
    return ex.contract(f"({left.text} @ {right.text})", (*batch, *rows, *columns), np.matmul, left, right)


def matmul(b):
    x = maybe_steps(b, b.value(NUMBERS, min_rank=b.random.choice((1, 2, 2, 2, 3))))
    if x.rank >= 2 and b.chance(0.25):
        x = ex.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])
    batch = b.random.choice((x.shape[:-2], x.shape[1:-2], (), x.shape[:-2] or ("B",)))
    unused = [name for name in "NMK" if name not in " ".join(x.shape)]
    size = b.random.choice(unused) if unused and b.chance(0.8) else b.extent()
    if b.chance(0.7):
        shape = (*batch, x.shape[-1], size) if b.chance(0.85) else x.shape[-1:]
        result = matmul_of(x, maybe_steps(b, b.operand(x.element, shape)))
    else:
        inner = x.shape[-2:][0]
        result = matmul_of(b.operand(x.element, (*batch, size, inner) if b.chance(0.85) else (inner,)), x)
    return steps(b, result, 3) if b.chance(0.6) else result


def einsum(b):
    x = b.value(NUMBERS, min_rank=1)
    left = list("ijkl"[: x.rank])
    sizes = dict(zip(left, x.shape, strict=True), n=b.extent())
    right = [label for label in left if b.chance(0.6)] + ["n"] * b.chance(0.8) or ["n"]
    result = [
        label
        for label in sizes
        if label in left + right and b.chance(0.4 if label in left and label in right else 0.9)
    ]
    b.random.shuffle(right)
    b.random.shuffle(result)
    other = b.operand(x.element, [sizes[label] for label in right])
    spec = f"{''.join(left)},{''.join(right)}->{''.join(result)}"

    def multiply(*arrays):
        return np.einsum(spec, *arrays, optimize=True)

    text = f'einsum("{spec}", {x.text}, {other.text})'
    return maybe_steps(b, ex.contract(text, [sizes[label] for label in result], multiply, x, other))


def attention(b):
    queries = b.value(("f32", "f64"), min_rank=2)
    *batch, rows, width = queries.shape
    columns = b.extent()
    keys, values = (b.operand(queries.element, (*batch, columns, width)) for _ in range(2))
    scores = matmul_of(queries, ex.transpose(keys, [*range(len(batch)), keys.rank - 1, keys.rank - 2]))
    scores = apply("*", scores, 0.125)
    if b.chance(0.6):
        below = ex.index(ex.iota(rows), [":", "None"], (rows, "1"))
        visible = apply(">=", below, ex.index(ex.iota(columns), ["None", ":"], ("1", columns)))
        scores = ex.select(visible, scores, ex.literal(-np.inf, scores.element))
    return matmul_of(softmax_of(b, scores, -1), values)


def _patches(array, size, stride, padding, fill):
    padded = np.pad(array, [(0, 0)] * (array.ndim - 2) + [(padding, padding)] * 2, constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (-2, -1))[
        ..., ::stride, ::stride, :, :
    ]


def convolution(b):
    """`conv2d` from `std.nn`, padded so that the filter fits an image of any size."""
    x = b.value(FLOATS, min_rank=3)
    size, stride, padding = b.random.choice(((3, 1, 2), (3, 2, 2), (2, 2, 1), (2, 1, 1)))
    filters = b.operand(
        x.element, (b.random.choice(("B", "3", "K", "17")), x.shape[-3], str(size), str(size))
    )
    image = [ex.extent("({} + {}) // {} + 1", side, 2 * padding - size, stride) for side in x.shape[-2:]]

    def multiply(images, weights):
        return np.einsum(
            "...chwij,ocij->...ohw", _patches(images, size, stride, padding, 0), weights, optimize=True
        )

    text = f"conv2d({x.text}, {filters.text}, stride = {stride}, padding = {padding})"
    return maybe_steps(b, ex.contract(text, (*x.shape[:-3], filters.shape[0], *image), multiply, x, filters))


def pooling(b):
    x = b.value(FLOATS, min_rank=2)
    stride = b.random.choice((1, 2))
    image = [ex.extent("{} // {} + 1", side, stride) for side in x.shape[-2:]]

    def function(data):
        parts = (data.value, -np.inf), (data.error, 0)
        return arithmetic.Data(*[_patches(part, 2, stride, 1, fill).max((-2, -1)) for part, fill in parts])

    text = f"max_pool2d({x.text}, kernel_size = 2, stride = {stride}, padding = 1)"
    return ex.derived(text, x.element, (*x.shape[:-2], *image), function, x)


MOVES = (
    Move(chain, 10),
    Move(conversion, 3),
    Move(outer, 1),
    Move(constant, 2),
    Move(reduction, 7),
    Move(running_sum, 1.5),
    Move(softmax, 2),
    Move(normalisation, 2),
    Move(centring, 1.5),
    Move(matmul, 8),
    Move(einsum, 4),
    Move(attention, 1.5),
    Move(convolution, 2),
    Move(pooling, 0.7),
)
