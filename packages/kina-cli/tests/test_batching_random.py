"""Seeded random programs under vmap, with some arguments shared. `KINA_RANDOM_SEEDS=0:500` widens it."""

import os
import re

import numpy as np
import pytest
from random_programs import generate

import kina
from kina_ad import stage
from kina_types import check
from kina_types.core.verify import verify

SEEDS = range(*map(int, os.environ.get("KINA_RANDOM_SEEDS", "0:16").split(":")))


def mapped_source(source, varying):
    """The program, with a function that maps `main` over the parameters that vary."""
    generics, lines, facts = re.search(
        r"fn main\[(.*?)\]\(\n(.*?)\)( where .*?)? \{\n", source, re.DOTALL
    ).groups("")
    types = dict(re.findall(r"  (\w+): (.*),\n", lines))
    parameters = ", ".join(
        f"{name}: Batched[{type_}, Examples]" if name in varying else f"{name}: {type_}"
        for name, type_ in types.items()
    )
    arguments = ", ".join([*types, *(f"{name} = {name}" for name in generics.split(", "))])
    names = ", ".join(["_", *varying])
    call = f"vmap(fn({names}) {{ main({arguments}) }})({', '.join(['iota(Examples)', *varying])})"
    return f"{source}\nfn mapped[Examples, {generics}]({parameters}){facts} {{ {call} }}"


@pytest.mark.parametrize("seed", SEEDS)
def test_gives_what_a_loop_gives(seed):
    program, generator = generate(seed), np.random.default_rng(seed)
    varying = [name for name in program.runs[0].inputs if generator.random() < 0.7]
    source = mapped_source(program.source, varying)
    checked = check(source)
    if any(each.code == "K2340" for each in checked.diagnostics):
        pytest.skip("its results differ in size")
    assert checked.ok, "\n".join(map(str, checked.diagnostics))
    assert not verify(stage(checked.module, "mapped").module, flat=True)
    module = kina.loads(source, backend="interpreter")
    for run in program.runs:
        other = {name: np.array(np.flip(x)) if name in varying else x for name, x in run.inputs.items()}
        stacked = {name: np.stack([run.inputs[name], other[name]]) for name in varying}
        results = module.mapped(**run.inputs | stacked, **run.dimensions, Examples=2)
        for place, inputs in enumerate((run.inputs, other)):
            alone = module.main(**inputs, **run.dimensions)
            pairs = zip(results, alone, strict=True) if len(program.results) > 1 else [(results, alone)]
            for result, expected in pairs:
                wide = np.asarray(expected, np.float64)
                np.testing.assert_allclose(result[place].astype(np.float64), wide, rtol=1e-4, atol=1e-4)
