"""Seeded `.kir` programs that are well typed at the sizes that their `where` facts pin."""

from dataclasses import dataclass
from itertools import count
from math import prod
from random import Random

from core_forms import BINARY, COMPARISONS, REDUCTIONS, RELATIONS, UNARY, replaced

NUMBERS = ("i64", "i64", "i32", "i8", "u8")


def evaluate(dim, sizes):
    if not isinstance(dim, list):
        return sizes.get(dim, dim)
    a, *rest = (evaluate(part, sizes) for part in dim[1:])
    if dim[0] in ("//", "%"):
        return divmod(a, rest[0])[dim[0] == "%"]
    return {"+": a + sum(rest), "-": a - sum(rest), "*": a * prod(rest), "min": min(a, a, *rest)}[dim[0]]


@dataclass(frozen=True)
class Tensor:
    label: str
    element: object
    shape: list

    @property
    def type(self):
        return [self.element, *self.shape]

    @property
    def declared(self):
        return [self.label, self.type]


class Function:
    """A function under construction. Each move adds a statement or a few, and gives the last result."""

    def __init__(self, random, name, sizes):
        self.random, self.name, self.sizes = random, name, sizes
        self.parameters, self.statements, self.values, self.callees = [], [], [], []
        self.numbers = count()

    def form(self, moves):
        results = [self.random.choice(moves)(self) for _ in range(self.random.choice((1, 1, 2, 3)))]
        self.results = results
        return [
            "fn",
            self.name,
            ("generics", *self.sizes),
            ("where", *(("==", name, size) for name, size in self.sizes.items())),
            ["parameters", *(x.declared for x in self.parameters)],
            ["results", *(x.type for x in results)],
            *self.statements,
            ["yield", *(x.label for x in results)],
        ]

    def size(self, dim):
        return evaluate(dim, self.sizes)

    def spell(self, size):
        """A dimension that is `size` here, and mostly not at other sizes."""
        name = self.random.choice(list(self.sizes))
        return self.random.choice((size, ["+", name, size - self.sizes[name]]))

    def dim(self, least=0):
        a, b = (self.random.choice(list(self.sizes)) for _ in range(2))
        others = (["+", a, 1], ["//", a, 2], ["%", a, ["+", b, 1]], ["min", a, b], 1, 2)
        dim = self.random.choice((a, a, a, b, b, b, *others))
        return dim if self.size(dim) >= least else self.spell(least)

    def element(self):
        return self.random.choice((*NUMBERS, "bool", ["index", self.dim(1)]))

    def fresh(self, element, shape):
        return Tensor(f"v{next(self.numbers)}", element, list(shape))

    def operand(self, element=None, shape=None, rank=0):
        """A value in scope, or else a new parameter. `element` may be a tuple of choices."""
        choices = element if isinstance(element, tuple) else (element,)
        fitting = [
            x
            for x in self.values
            if (element is None or x.element in choices)
            and shape in (None, x.shape)
            and (shape or (rank <= len(x.shape) <= 3 and prod(map(self.size, x.shape)) <= 64))
        ]
        if fitting and self.random.random() < 0.6:
            return self.random.choice(fitting)
        if shape is None:
            shape = [self.dim() for _ in range(self.random.randint(max(rank, self.random.randint(0, 1)), 3))]
        x = self.fresh(self.random.choice(choices) or self.element(), shape)
        self.parameters.append(x)
        self.values.append(x)
        return x

    def emit(self, element, shape, *operation):
        if isinstance(element, list) and operation[0] not in ("as-index", "size"):
            element = self.random.choice((element, element, element, "i64", ["index", ["+", element[1], 1]]))
        x = self.fresh(element, shape)
        self.statements.append(["let", [x.declared], [getattr(part, "label", part) for part in operation]])
        self.values.append(x)
        return x

    def block(self, parameters, build):
        outer, seen = self.statements, len(self.values)
        self.statements = []
        self.values += parameters
        results = build()
        declared = [["parameters", *(x.declared for x in parameters)]] if parameters else []
        form = ["block", *declared, *self.statements, ["yield", *(x.label for x in results)]]
        self.statements = outer
        self.values[seen:] = [x for x in self.values[seen:] if x in self.parameters]
        return form

    def axis(self, x):
        return self.random.randrange(len(x.shape))

    def some_axes(self, rank):
        return [k for k in range(rank) if self.random.random() < 0.5]

    def part(self, x):
        """Starts, steps and a shape within `x`, which often reaches an end."""
        starts, steps, shape = [], [], []
        for length in map(self.size, x.shape):
            step = self.random.choice((1, 1, 2, -1, -2))
            start = self.random.randrange(max(length, 1))
            most = len(range(start, length if step > 0 else -1, step)) if length else 0
            starts.append(self.spell(start))
            steps.append(step)
            shape.append(self.spell(self.random.choice((most, most, self.random.randint(0, most)))))
        return starts, steps, shape

    def lookup(self):
        """A table, the axes of a `Gather` or `Scatter`, the other shape and the indices."""
        table = self.operand(shape=[self.dim(1) for _ in range(self.random.randint(1, 3))])
        followed = self.some_axes(len(table.shape))[: len(table.shape) - 1]
        order = [*followed, *[None] * self.random.randint(0, 1)]
        self.random.shuffle(order)
        shape = [self.dim() if k is None else table.shape[k] for k in order]
        axes = [order.index(k) if k in followed else "_" for k in range(len(table.shape))]
        bounds = [extent for k, extent in enumerate(table.shape) if k not in followed]
        return table, axes, shape, [self.operand(["index", bound], shape) for bound in bounds]


def with_axis(shape, axis, extent):
    return [*shape[:axis], extent, *shape[axis + 1 :]]


def constant(f):
    shape = [f.random.randint(0, 3) for _ in range(f.random.randint(0, 2))]
    element = f.element()
    bound = f.size(element[1]) if isinstance(element, list) else {"bool": 2, "u8": 256}.get(element, 128)
    return f.emit(element, shape, "constant", [f.random.choice((0, bound - 1)) for _ in range(prod(shape))])


def iota(f):
    length = f.dim()
    return f.emit(["index", length], [length], "iota")


def elementwise(f):
    function = f.random.choice((*BINARY, *COMPARISONS, *UNARY, "and", "or", "select", "select"))
    allowed = {"and": "bool", "or": "bool", "not": "bool", "exp": "f32", "cast": None, "select": None}
    if function in ("maximum", "minimum", *COMPARISONS):
        allowed[function] = (*NUMBERS, ["index", f.dim(1)], ["index", f.dim(1)])
    x = f.operand(allowed.get(function, NUMBERS))
    others = [] if function in UNARY else [f.operand(x.element, x.shape)]
    mask = [f.operand("bool", x.shape)] if function == "select" else []
    element = f.random.choice((*NUMBERS, "bool")) if function == "cast" else x.element
    return f.emit("bool" if function in COMPARISONS else element, x.shape, "map", function, *mask, x, *others)


def reduce(f):
    kind, keep = f.random.choice(REDUCTIONS), f.random.random() < 0.4
    best = kind.startswith("arg")
    shape = [f.dim(1) for _ in range(f.random.randint(1, 3))] if best else None
    x = f.operand("bool" if kind in ("any", "all") else NUMBERS, shape)
    axes = [f.axis(x)] if best else f.some_axes(len(x.shape))
    shape = [1 if k in axes else extent for k, extent in enumerate(x.shape) if keep or k not in axes]
    element = ["index", x.shape[axes[0]]] if best else x.element
    return f.emit(element, shape, "reduce", kind, axes, str(keep).lower(), x)


def contract(f):
    extents = [f.dim() for _ in range(f.random.randint(1, 4))]
    absent = [f.random.choice((0, 1, 2, 2, None)) for _ in extents]
    labels = [[a for a in range(len(extents)) if absent[a] != side] for side in range(3)]
    for side in labels:
        f.random.shuffle(side)
    left, right, out = ([extents[a] for a in side] for side in labels)
    x = f.operand(NUMBERS, left)
    return f.emit(x.element, out, "contract", *labels, x, f.operand(x.element, right))


def reshape(f):
    x = f.operand(rank=2)
    a, b, *rest = x.shape
    shape = f.random.choice(([["*", a, b], *rest], [*rest, b, 1, a], [f.spell(prod(map(f.size, x.shape)))]))
    return f.emit(x.element, shape, "reshape", x)


def transpose(f):
    x = f.operand(rank=2)
    order = f.random.sample(range(len(x.shape)), len(x.shape))
    return f.emit(x.element, [x.shape[k] for k in order], "transpose", order, x)


def broadcast(f):
    shape = [f.dim() for _ in range(f.random.randint(1, 3))]
    axes = f.some_axes(len(shape))
    if f.random.random() < 0.4:
        axes.insert(f.random.randint(0, len(axes)), "_")
    x = f.operand(shape=[1 if k == "_" else shape[k] for k in axes])
    return f.emit(x.element, shape, "broadcast", axes, x)


def slice_(f):
    x = f.operand(rank=1)
    starts, steps, shape = f.part(x)
    return f.emit(x.element, shape, "slice", starts, steps, x)


def update(f, x=None):
    x = x or f.operand(rank=1)
    starts, steps, shape = f.part(x)
    return f.emit(x.element, x.shape, "update", starts, steps, x, f.operand(x.element, shape))


def concat(f):
    x = f.operand(rank=1)
    k = f.axis(x)
    parts = [
        x,
        *(f.operand(x.element, with_axis(x.shape, k, f.dim())) for _ in range(f.random.randint(0, 2))),
    ]
    total = ["+", 0, *(part.shape[k] for part in parts)]
    return f.emit(x.element, with_axis(x.shape, k, total), "concat", k, *parts)


def gather(f):
    table, axes, shape, indices = f.lookup()
    return f.emit(table.element, shape, "gather", axes, table, *indices)


def scatter(f):
    x, axes, shape, indices = f.lookup()
    combine = f.random.choice(("add", "replace")) if x.element in NUMBERS else "replace"
    return f.emit(x.element, x.shape, "scatter", axes, combine, x, f.operand(x.element, shape), *indices)


def windows(f):
    x = f.operand(rank=1)
    k, stride, width = f.axis(x), f.random.randint(1, 2), f.random.randint(1, 2)
    number = f.spell(max((f.size(x.shape[k]) - width) // stride + 1, 0))
    return f.emit(x.element, [*with_axis(x.shape, k, number), width], "windows", k, f.spell(stride), x)


def cumulate(f):
    x = f.operand(NUMBERS, rank=1)
    return f.emit(x.element, x.shape, "cumulate", f.axis(x), x)


def sort(f):
    x = f.operand(rank=1)
    k = f.axis(x)
    return f.emit(["index", x.shape[k]], x.shape, "sort", k, f.random.choice(("true", "false")), x)


def pick(f):
    x = f.operand()
    position = f.spell(f.random.randint(0, 1))
    return f.emit(x.element, x.shape, "pick", position, x, f.operand(x.element, x.shape))


def size(f):
    dim = f.dim()
    return f.emit(f.random.choice(("i64", ["index", f.spell(f.size(dim) + 1)])), [], "size", dim)


def as_index(f):
    x = f.operand(("i64", ["index", f.dim(1)]))
    return f.emit(["index", f.dim(1)], x.shape, "as-index", x)


def changed(f, x):
    """Another value of exactly the type of `x`, a tensor of numbers."""
    if x.shape and f.random.random() < 0.5:
        return update(f, x)
    return f.emit(x.element, x.shape, "map", f.random.choice(BINARY), x, f.operand(x.element, x.shape))


def fact(f):
    first, second = ([f.random.choice(RELATIONS), f.dim(), f.dim()] for _ in range(2))
    return f.random.choice((first, first, ["not", first], ["and", first, second], ["or", first, second]))


def branch(f):
    x = f.operand(NUMBERS)
    test = f.random.choice(([fact(f)], [fact(f)], None)) or ["_", f.operand("bool", [])]
    return f.emit(x.element, x.shape, "if", *test, *(f.block([], lambda: [changed(f, x)]) for _ in range(2)))


def guarded(f):
    """The last element of a vector, which only its guard shows to exist."""
    x = f.operand(NUMBERS, [f.dim()])
    test, last = [">=", x.shape[0], 1], ("slice", [["-", x.shape[0], 1]], [1], x)
    if f.random.random() < 0.3:
        f.statements.append(["let", [], ["require", test, '"not empty"']])
        return f.emit(x.element, [1], *last)
    found = f.block([], lambda: [f.emit(x.element, [1], *last)])
    return f.emit(x.element, [1], "if", test, found, f.block([], lambda: [f.operand(x.element, [1])]))


def loop(f):
    """Combines each row, from some start, with the one that far before it."""
    x = f.operand(NUMBERS, rank=1)
    carried, index, start = f.fresh(x.element, x.shape), f"i{next(f.numbers)}", f.random.randint(0, 1)
    rest, steps, row = [0] * (len(x.shape) - 1), [1] * len(x.shape), [1, *x.shape[1:]]

    def body():
        rows = [
            f.emit(x.element, row, "slice", [at, *rest], steps, carried)
            for at in (index, ["-", index, start])
        ]
        combined = f.emit(x.element, row, "map", f.random.choice(BINARY), *rows)
        return [f.emit(x.element, x.shape, "update", [index, *rest], steps, carried, combined)]

    return f.emit(x.element, x.shape, "for", index, start, x.shape[0], x, f.block([carried], body))


def repeat(f):
    """A `While` that negates a flag, and so ends."""
    x, flag = f.operand(NUMBERS), f.operand("bool", [])
    tested, carried, results = ([f.fresh("bool", []), f.fresh(x.element, x.shape)] for _ in range(3))
    test = f.block(tested, lambda: tested[:1])
    body = f.block(carried, lambda: [f.emit("bool", [], "map", "not", carried[0]), changed(f, carried[1])])
    f.statements.append(["let", [y.declared for y in results], ["while", flag.label, x.label, test, body]])
    f.values += results
    return results[1]


def closure(f):
    """A function in a tuple. It is used at a supertype: it is given a narrower `Index` than it takes."""
    table = f.operand(NUMBERS, [f.dim(1)])
    bound, shape = table.shape[0], [f.dim()]
    narrow = f.operand(["index", f.spell(f.random.randint(1, f.size(bound)))], shape)
    parameter, result = f.fresh(["index", bound], shape), [table.element, *shape]
    body = f.block([parameter], lambda: [f.emit(table.element, shape, "gather", ["_"], table, parameter)])
    made, packed, found = (f"v{next(f.numbers)}" for _ in range(3))
    used = ["fn", [narrow.type], result]
    f.statements += [
        ["let", [[made, ["fn", [parameter.type], result]]], ["lambda", body]],
        ["let", [[packed, ["tuple", table.type, used]]], ["build", table.label, made]],
        ["let", [[found, used]], ["part", 1, packed]],
    ]
    return f.emit(table.element, shape, "apply", found, narrow)


def positions(f):
    """A vector that ends with the elements that a mask picks from it."""
    x, found = f.operand(NUMBERS, [f.dim()]), f"P{next(f.numbers)}"
    mask, places = f.operand("bool", x.shape), f.fresh(["index", x.shape[0]], [found])
    promise = ("promises", ["<=", found, x.shape[0]])
    f.statements.append(["let", [places.declared], ["positions", mask.label], ["binds", found], promise])
    picked = f.emit(x.element, [found], "gather", ["_"], x, places)
    f.values.remove(picked)
    return f.emit(x.element, x.shape, "update", [["-", x.shape[0], found]], [1], x, picked)


def measure(f):
    x, found = f.operand(NUMBERS, [f.dim(1)]), f"P{next(f.numbers)}"
    place, promise = f.operand(["index", x.shape[0]], []), ("promises", ["<", found, x.shape[0]])
    f.statements.append(["let", [], ["measure", place.label], ["binds", found], promise])
    return f.emit(x.element, [1], "slice", [found], [1], x)


def call(f):
    arguments = {name: f.dim() for name in "AB"}
    sizes = {name: f.size(dim) for name, dim in arguments.items()}
    callee = Function(f.random, f"callee{len(f.callees)}", sizes)
    f.callees.append(callee.form(TENSOR_MOVES))
    wanted = [replaced(x.type, arguments) for x in callee.parameters]
    operands = [f.operand(element, shape).label for element, *shape in wanted]
    results = [
        f.fresh(element, shape) for element, *shape in (replaced(x.type, arguments) for x in callee.results)
    ]
    operation = ["call", callee.name, list(arguments.values()), *operands]
    f.statements.append(["let", [x.declared for x in results], operation])
    f.values += results
    return results[-1]


TENSOR_MOVES = [
    *(
        constant,
        iota,
        elementwise,
        elementwise,
        elementwise,
        reduce,
        reduce,
        contract,
        reshape,
        transpose,
        broadcast,
    ),
    *(slice_, update, concat, gather, scatter, windows, cumulate, sort, pick, size, as_index),
]
MOVES = [*TENSOR_MOVES, branch, guarded, loop, repeat, closure, positions, measure, call]


def generate(random: Random):
    """The functions of a module, `main` first, and the sizes that its facts pin."""
    sizes = {name: random.choice((0, 1, 2, 2, 3, 3, 4)) for name in "NMK"}
    main = Function(random, "main", sizes)
    return [main.form(MOVES), *main.callees], sizes
