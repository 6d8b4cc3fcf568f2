"""Random well-typed programs give NumPy's results on every back end, at every size, from one compilation.

`KINA_RANDOM_SEEDS=1000:3000` runs other seeds, and all of them through MLIR too.
"""

import os
import re
from functools import lru_cache

import numpy as np
import pytest
import random_programs
from cli_support import THROUGH_MLIR
from random_programs.arithmetic import DTYPES

import kina
import kina_types
from kina_types.core.verify import verify

SEEDS = range(*map(int, os.environ.get("KINA_RANDOM_SEEDS", "0:100").split(":")))
SEEDS_THROUGH_MLIR = SEEDS if "KINA_RANDOM_SEEDS" in os.environ else SEEDS[:16]

BUILTINS = """
zeros ones full zeros_like iota tensor exp log log1p expm1 sqrt rsqrt tanh erf sin cos abs floor maximum
minimum select sum prod mean max min any all argmax argmin cumsum einsum reshape flatten transpose broadcast
concat stack pad flip windows take_along_axis scatter_add sort top_k compress as_index
"""

generate = lru_cache(maxsize=1)(random_programs.generate)


def assert_agrees_with_numpy(seed, backend):
    program = generate(seed)
    print(program.source)
    assert program.faults(kina.loads(program.source, backend=backend).main) == []


@pytest.mark.parametrize("backend", ["interpreter", "jit"])
@pytest.mark.parametrize("seed", SEEDS)
def test_agrees_with_numpy(seed, backend):
    assert_agrees_with_numpy(seed, backend)


@pytest.mark.parametrize("backend", THROUGH_MLIR)
@pytest.mark.parametrize("seed", SEEDS_THROUGH_MLIR)
def test_agrees_with_numpy_through_mlir(seed, backend):
    assert_agrees_with_numpy(seed, backend)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_the_verifier_accepts_what_the_checker_makes(seed):
    assert verify(kina_types.check(generate(seed).source).module) == []


def test_the_generator_reaches_everything():
    missing = {*BUILTINS.split(), *DTYPES, "if", "for", "while", "var", "struct", "Index"}
    missing |= {move.function.__name__ for move in random_programs.MOVES}
    for seed in range(400):
        program = generate(seed)
        missing -= {*re.findall(r"\w+", program.source), *program.moves}
        if not missing:
            break
    assert missing == set()


@pytest.mark.parametrize("seed", range(8))
def test_one_wrong_element_is_noticed(seed):
    program = generate(seed)
    main = kina.loads(program.source, backend="interpreter").main

    def damaged(**arguments):
        returned = main(**arguments)
        results = [np.array(result) for result in (returned if len(program.results) > 1 else [returned])]
        for result in results:
            last = result.reshape(-1)[-1:]
            last[:] = last == 0
        return results if len(results) > 1 else results[0]

    assert program.faults(damaged)
