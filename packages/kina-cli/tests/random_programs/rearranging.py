"""Moves that rearrange and index."""

import numpy as np

from . import arithmetic
from . import expressions as ex
from .arithmetic import NUMBERS, certain, exact
from .builder import Move
from .computing import condition, maybe_steps, some_axis
from .expressions import extent, with_axis

# A slice of an axis of size n, and the size of the result. These are in bounds for every n.
_SLICES = (
    ("::2", "({0} + 1) // 2"),
    ("::3", "({0} + 2) // 3"),
    ("::-1", "{0}"),
    ("::-2", "({0} + 1) // 2"),
    (":{0} // 2", "{0} // 2"),
    ("{0} // 2:", "{0} - {0} // 2"),
    ("{0} // 3:2 * ({0} // 3)", "{0} // 3"),
    ("{0} % 2::2", "{0} // 2"),
    (":minimum({0}, 5)", "minimum({0}, 5)"),
    (":minimum({0}, K)", "minimum({0}, K)"),
)
# These need n >= 1.
_SHIFTS = (("1:", "{0} - 1"), (":-1", "{0} - 1"), ("1::2", "{0} // 2"), ("-1:", "1"))


def some_slice(b, size):
    subscript, result = b.random.choice(_SLICES + _SHIFTS * 2 * b.is_positive(size))
    return subscript.format(size if size.isalnum() else f"({size})"), extent(result, size)


def some_subscripts(b, shape):
    """Subscripts that are in bounds for the shape, and the shape of what they select."""
    subscripts, result = [], []
    for size in shape:
        if b.is_positive(size) and b.chance(0.4):
            subscripts.append(b.random.choice(("0", "-1", extent("{} // 2", size), extent("{} - 1", size))))
            continue
        subscript, size = some_slice(b, size) if b.chance(0.6) else (":", size)
        subscripts.append(subscript)
        result.append(size)
    return subscripts, result


def slicing(b):
    x = b.value(min_rank=1)
    if b.chance(0.2):
        subscripts, shape = some_subscripts(b, x.shape[-1:])
        return ex.index(x, ["None", "...", *subscripts], ["1", *x.shape[:-1], *shape])
    return maybe_steps(b, ex.index(x, *some_subscripts(b, x.shape)))


def transposition(b):
    x = b.value(min_rank=2)
    return maybe_steps(b, ex.transpose(x, b.random.sample(range(x.rank), x.rank)))


def merging(b):
    x = maybe_steps(b, b.value(min_rank=2))
    axis = b.random.randrange(x.rank - 1)
    shape = (*x.shape[:axis], extent("{} * {}", *x.shape[axis : axis + 2]), *x.shape[axis + 2 :])
    merged = maybe_steps(b, ex.reshape(x, shape))
    return ex.reshape(merged, x.shape) if b.chance(0.3) else merged


def splitting(b):
    x = b.value(min_rank=1)
    axis, factor = b.random.randrange(x.rank), b.random.choice(("2", "3", "4", "B + 1"))
    count = extent("{} // {}", x.shape[axis], factor)
    whole = extent("{} * {}", count, factor)
    parts = b.random.sample((count, factor), 2)
    return maybe_steps(
        b, ex.reshape(ex.index_axis(x, axis, f":{whole}", whole), with_axis(x.shape, axis, *parts))
    )


def flattening(b):
    x = b.value()
    flat = maybe_steps(b, ex.flatten(x))
    return ex.reshape(flat, b.random.sample(x.shape, x.rank)) if x.rank and b.chance(0.7) else flat


def broadcasting(b):
    x = b.value()
    shape = [b.extent() if size == "1" else size for size in x.shape]
    return ex.broadcast(x, [b.random.choice(("B", "2", "K")), *shape])


def concatenation(b):
    x = b.value(min_rank=1)
    axis = some_axis(b, x)
    at = axis % x.rank
    others = [b.operand(x.element, with_axis(x.shape, at, b.extent())) for _ in range(b.random.randint(1, 2))]
    parts = [maybe_steps(b, part) for part in b.random.sample([x, *others], len(others) + 1)]
    total = extent(" + ".join(["{}"] * len(parts)), *[part.shape[at] for part in parts])
    text = f"concat({ex.listed(part.text for part in parts)}, axis = {axis})"
    joined = ex.moved(
        text, with_axis(x.shape, at, total), lambda _, *arrays: np.concatenate(arrays, axis), *parts
    )
    return maybe_steps(b, joined)


def stacking(b):
    x = b.value()
    parts = [x, *[b.operand(x.element, x.shape) for _ in range(b.random.randint(1, 2))]]
    axis = b.random.randint(0, x.rank)
    text = f"stack({ex.listed(part.text for part in parts)}, axis = {axis})"
    shape = (*x.shape[:axis], str(len(parts)), *x.shape[axis:])
    return ex.moved(text, shape, lambda _, *arrays: np.stack(arrays, axis), *parts)


def padded(x, widths):
    shape = [
        size if pair == ("0", "0") else extent("{} + {}", size, extent("{} + {}", *pair))
        for size, pair in zip(x.shape, widths, strict=True)
    ]
    text = f"pad({x.text}, {ex.listed(map(ex.listed, widths))})"
    return ex.moved(
        text, shape, lambda size, array: np.pad(array, [(size(a), size(z)) for a, z in widths]), x
    )


def padding(b):
    x = b.value(NUMBERS, min_rank=1)
    return maybe_steps(b, padded(x, [tuple(b.random.choices("00012B", k=2)) for _ in x.shape]))


def lengthened(x, axis, before, after):
    return padded(x, with_axis([("0", "0")] * x.rank, axis, (str(before), str(after))))


def non_empty(b, x, axis):
    return x if b.is_positive(x.shape[axis]) else lengthened(x, axis, 0, 1)


def flipping(b):
    x = b.value(min_rank=1)
    axis = some_axis(b, x)
    return ex.moved(f"flip({x.text}, axis = {axis})", x.shape, lambda _, array: np.flip(array, axis), x)


def windowing(b):
    x = b.value(NUMBERS, min_rank=1)
    axis, width, stride = b.random.randrange(x.rank), b.random.randint(1, 4), b.random.randint(1, 3)
    shape = (*with_axis(x.shape, axis, extent("{} // {} + 1", x.shape[axis], stride)), str(width))
    x = lengthened(x, axis, width // 2, width - width // 2)

    def slide(_, array):
        every = np.lib.stride_tricks.sliding_window_view(array, width, axis)
        return every[(slice(None),) * axis + (slice(None, None, stride),)]

    windows = ex.moved(f"windows({x.text}, {axis}, {width}, {stride})", shape, slide, x)
    return ex.reduce(b.random.choice(("sum", "max")), windows, -1) if b.chance(0.5) else windows


def indices(b, bound, shape):
    """An `Index[bound]` tensor, for a positive bound: an input, or computed and checked at run time."""
    if b.is_global([bound, *shape]) and b.is_always_positive(bound) and b.chance(0.5):
        return b.parameter("i64", shape, bound)
    wrapped = ex.apply("%", ex.apply("*", b.operand("i64", shape), 37), ex.dimension(bound, "i64"))
    return ex.Expression(f"as_index({wrapped.text}, {bound})", "i64", wrapped.shape, wrapped.meaning)


def _taken(text, shape, take, x, positions):
    def function(data, at):
        return arithmetic.rearranged(lambda array: take(array, at.value), data)

    return ex.derived(text, x.element, shape, function, x, positions)


def gathering(b):
    x = b.value(NUMBERS, min_rank=1)
    axis = 0 if b.chance(0.6) else b.random.randrange(x.rank)
    x = non_empty(b, x, axis)
    positions = indices(
        b, x.shape[axis], b.random.choice(([], [b.extent()], [b.extent()], ["B", b.extent()]))
    )
    text, shape = f"{x.text}[{':, ' * axis}{positions.text}]", with_axis(x.shape, axis, *positions.shape)
    return maybe_steps(b, _taken(text, shape, lambda array, at: np.take(array, at, axis), x, positions))


def gathering_pairs(b):
    x = non_empty(b, non_empty(b, b.value(NUMBERS, min_rank=2), 0), 1)
    count = b.extent()
    rows, columns = (indices(b, size, [count]) for size in x.shape[:2])

    def function(data, row, column):
        return arithmetic.rearranged(lambda array: array[row.value, column.value], data)

    text = f"{x.text}[{rows.text}, {columns.text}]"
    return ex.derived(text, x.element, (count, *x.shape[2:]), function, x, rows, columns)


def taken_along(x, positions, axis):
    text = f"take_along_axis({x.text}, {positions.text}, axis = {axis})"
    return _taken(text, positions.shape, lambda array, at: np.take_along_axis(array, at, axis), x, positions)


def taking(b):
    x = b.value(NUMBERS, min_rank=1)
    axis = b.random.randrange(x.rank)
    x = non_empty(b, x, axis)
    return taken_along(x, indices(b, x.shape[axis], with_axis(x.shape, axis, b.extent())), axis)


def best(b):
    x = b.value(NUMBERS, min_rank=1)
    axis = b.random.randrange(x.rank)
    x = b.shared(non_empty(b, x, axis))
    kind = b.random.choice(("argmax", "argmin"))
    if b.chance(0.4):
        return taken_along(x, ex.reduce(kind, x, axis, True), axis)
    return ex.cast(ex.reduce(kind, x, axis, b.chance(0.3)), "i64")


def scattering(b):
    x = non_empty(b, b.value(("i32", "i64", "u8", "f32", "f64"), min_rank=1), 0)
    positions = indices(b, x.shape[0], [b.extent()])
    updates = b.operand(x.element, (*positions.shape, *x.shape[1:]))

    def function(base, at, parts):
        def add(total, values):
            total = total.copy()
            np.add.at(total, at.value, values)
            return total

        return arithmetic.summed(add, x.element, base, parts)

    text = f"scatter_add({x.text}, {positions.text}, {updates.text})"
    return ex.derived(text, x.element, x.shape, function, x, positions, updates)


def _ordering(x, axis, descending):
    return ex.derived(
        "", "i64", x.shape, lambda data: exact(arithmetic.ordering(data, axis, descending), "i64"), x
    )


def sorting(b):
    x = b.value(NUMBERS, min_rank=1)
    axis, descending = some_axis(b, x), b.chance(0.3)
    text = f"sort({x.text}, axis = {axis}{', descending = true' * descending})"
    return ex.Expression(
        text, x.element, x.shape, taken_along(x, _ordering(x, axis, descending), axis).meaning
    )


def top_k(b):
    x = b.value(NUMBERS, min_rank=1)
    count = extent("minimum({}, {})", x.shape[-1], b.random.choice((1, 3, "K")))
    positions = ex.index_axis(_ordering(x, -1, True), x.rank - 1, f":{count}", count)
    names, parts = (b.name("v"), b.name("v")), (taken_along(x, positions, -1), positions)
    b.emit(
        f"let ({names[0]}, {names[1]}) = top_k({x.text}, {count})",
        lambda env: env.update({name: part.run(env) for name, part in zip(names, parts, strict=True)}),
    )
    b.offer(ex.cast(ex.named(names[1], "i64", positions.shape), "i64"))
    return ex.named(names[0], x.element, positions.shape)


def compression(b):
    x = b.value(min_rank=1)
    mask = condition(b, b.operand(x.element, x.shape[:1]))
    name, size = b.name("v"), b.name("L")

    def run(env):
        keep = certain(mask.run(env))
        env.update(
            {name: arithmetic.rearranged(lambda array: array[keep], x.run(env)), size: int(keep.sum())}
        )

    written = ex.type_text(x.element, (f"?{size}", *x.shape[1:]))
    b.emit(f"let {name}: {written} = compress({x.text}, {mask.text})", run)
    return ex.named(name, x.element, (size, *x.shape[1:]))


MOVES = (
    Move(slicing, 5),
    Move(transposition, 3),
    Move(merging, 2.5),
    Move(splitting, 2),
    Move(flattening, 1.5),
    Move(broadcasting, 1),
    Move(concatenation, 3),
    Move(stacking, 1),
    Move(padding, 1.5),
    Move(flipping, 1),
    Move(windowing, 2),
    Move(gathering, 2.5),
    Move(gathering_pairs, 0.7),
    Move(taking, 1),
    Move(best, 2),
    Move(scattering, 1.5),
    Move(sorting, 1.2),
    Move(top_k, 1.2),
    Move(compression, 1.5),
)
