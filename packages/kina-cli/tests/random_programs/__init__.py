"""Seeded random well-typed Kina programs, each with inputs at several sizes and what NumPy makes of them.

`print(generate(7).source)` shows one. To cover a new builtin, add a move to one of the `MOVES` tables.
"""

import re
from dataclasses import dataclass

import numpy as np

from . import computing, control, rearranging
from .arithmetic import DTYPES, FLOATS, Data, mismatch
from .builder import DIMENSIONS, Builder

MOVES = computing.MOVES + rearranging.MOVES + control.MOVES


@dataclass(frozen=True)
class Run:
    dimensions: dict[str, int]
    inputs: dict[str, np.ndarray]
    expected: list[Data]


@dataclass(frozen=True)
class Program:
    """The entry point is `main`. It returns the named `results`: in a tuple, if there are several."""

    source: str
    results: dict[str, str]
    runs: list[Run]
    moves: list[str]

    def faults(self, main):
        """How a compiled `main` departs from NumPy, or changes its inputs, at each size."""
        found = []
        for run in self.runs:
            inputs = {name: array.copy() for name, array in run.inputs.items()}
            returned = main(**inputs, **run.dimensions)
            actual = returned if len(self.results) > 1 else [returned]
            for (name, element), array, data in zip(self.results.items(), actual, run.expected, strict=True):
                if fault := mismatch(array, data, element):
                    found.append(f"with {run.dimensions}, {name} {fault}")
            changed = [name for name in inputs if inputs[name].tobytes() != run.inputs[name].tobytes()]
            found += [f"with {run.dimensions}, the input {name} was changed" for name in changed]
        return found

    def with_function(self, name, term, body):
        """The source and a function with `main`'s parameters, or None if no float goes in or comes out.

        In `body(names)`, `point` is a tuple of the float inputs with those names, and `loss(point)` sums
        `term`, a format, over the float results.
        """
        pattern = r"fn main(.*?)\(\n(.*?)^\)(.*?)\{"
        generics, parameters, facts = re.search(pattern, self.source, re.S | re.M).groups()
        floats = re.findall(r"(\w+): f(?:32|64)", parameters)
        results = [result for result, element in self.results.items() if element in FLOATS]
        if not floats or not results:
            return None
        arguments = [*self.runs[0].inputs, *(f"{each} = {each}" for each in DIMENSIONS)]
        return f"""{self.source}
fn {name}{generics}({parameters}){facts} {{
  let point = ({", ".join(floats)},)
  let loss = fn(q) {{
    let ({", ".join(floats)},) = q
    let ({", ".join(self.results)}) = main({", ".join(arguments)})
    {" + ".join(map(term.format, results))}
  }}
  {body(floats)}
}}"""


def generate(seed):
    b = Builder(seed, MOVES)
    for _ in range(b.random.choice((1, 2, 3, 4, 6, 8))):
        while not b.attempt():
            pass
    # Returning only what nothing else uses leaves the compiler free to fuse, and some more stops it.
    body = "\n".join(b.block.lines)
    computed = [x for x in b.block.values if x.text not in b.parameters]
    results = [x for x in computed if len(re.findall(rf"\b{x.text}\b", body)) == 1 or b.chance(0.15)]
    results = list({x.text: x for x in [*results, computed[-1]]}.values())
    parameters = "".join(f"  {name}: {written},\n" for name, (_, written) in b.parameters.items())
    facts = " where " + ", ".join(f"{name} >= 1" for name in b.promised) if b.promised else ""
    returned = ", ".join(x.text for x in results)
    body = b.block.braced(f"({returned})" if len(results) > 1 else returned)
    library = [name for name in ("conv2d", "max_pool2d") if name in body]
    imports = [f"import std.nn {{ {', '.join(library)} }}"] if library else []
    main = f"fn main[{', '.join(DIMENSIONS)}](\n{parameters}){facts} {body}"
    runs = [
        Run(
            {name: env[name] for name in DIMENSIONS},
            {name: env[name].value.astype(DTYPES[element]) for name, (element, _) in b.parameters.items()},
            [env[x.text] for x in results],
        )
        for env in b.environments
    ]
    return Program(
        "\n\n".join([*imports, *b.declarations, main]) + "\n",
        {x.text: x.element for x in results},
        runs,
        b.used,
    )
