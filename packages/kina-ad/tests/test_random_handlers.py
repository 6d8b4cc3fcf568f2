"""Random programs with handlers agree with a direct implementation. KINA_RANDOM_SEEDS=0:500 tries more."""

import os

import pytest
from ad_support import Program
from handler_programs import generate

SEEDS = range(*map(int, os.environ.get("KINA_RANDOM_SEEDS", "6:24").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_results_state_and_output(seed, capsys):
    text, oracle = generate(seed)
    program = Program(text)
    for x, y, size in [(1, 2, 0), (5, 3, 1), (8, 7, 2), (seed, 11, 3), (14, seed, 3)]:
        results, printed = oracle(x, y, size)
        assert program(x, y, N=size) == pytest.approx(results, rel=1e-12), text
        assert list(map(int, capsys.readouterr().out.split())) == printed, text
