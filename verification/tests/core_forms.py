"""`.kir` as nested lists, and small changes to it. `mutate` leaves alone whatever is in a tuple."""

import re
from copy import deepcopy

BINARY = ("add", "subtract", "multiply", "floor_divide", "remainder", "power", "maximum", "minimum")
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
UNARY = ("negate", "abs", "cast", "not", "exp")
REDUCTIONS = ("sum", "prod", "max", "min", "any", "all", "argmax", "argmin")
RELATIONS = ("==", "!=", "<", "<=", ">", ">=")
KINDS = [
    ("i64", "i32", "i8", "u8", "bool", "f32"),
    (*BINARY, *COMPARISONS, *UNARY, "and", "or", "divide"),
    REDUCTIONS,
    RELATIONS,
    ("true", "false"),
]


def show(form):
    return f"({' '.join(map(show, form))})" if isinstance(form, list | tuple) else str(form)


def replaced(form, names):
    return [replaced(item, names) for item in form] if isinstance(form, list) else names.get(form, form)


def parse(text):
    """The functions of a module that `kir.write` wrote."""
    stack = [[]]
    for token in re.findall(r'"(?:\\.|[^"\\])*"|[()]|[^\s()]+', text):
        if token == "(":
            stack.append([])
        elif token == ")":
            form = stack.pop()
            stack[-1].append(tuple(form) if form[:1] in (["generics"], ["where"], ["promises"]) else form)
        else:
            stack[-1].append(int(token) if re.fullmatch(r"-?\d+", token) else token)
    return stack[0][1:]


def mutate(random, function):
    """A copy of a function with one small change, which may or may not leave it well typed."""
    function = deepcopy(function)
    places, labels = [], []

    def walk(form):
        for k, item in enumerate(form):
            if isinstance(item, list):
                if item[:1] in (["let"], ["parameters"]):
                    labels.extend(label for label, _ in (item[1] if item[0] == "let" else item[1:]))
                walk(item)
            if not isinstance(item, tuple):
                places.append((form, k))

    walk(function)
    generics = next((form[1:] for form in function if isinstance(form, tuple) and form[0] == "generics"), ())
    while True:
        form, k = random.choice(places)
        item = form[k]
        if item in generics:
            options = [*generics, ["+", item, 1], ["-", item, 1]]
        elif isinstance(item, int):
            options = [item + 1, item - 1] if item else [1]
        elif isinstance(item, list):
            arguments = item and all(isinstance(part, int) or part == "_" for part in item)
            options = [item[::-1], item[1:], [*item, item[-1]]] if arguments else []
            options += ["i64", "i32"] if item[:1] == ["index"] else []
        else:
            options = next(
                (kind for kind in [labels, *KINDS] if item in kind and (k or kind is not labels)), ()
            )
        if options := [option for option in options if option != item]:
            form[k] = random.choice(options)
            return function
