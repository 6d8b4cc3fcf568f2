"""The minimiser, against trying every assignment."""

from itertools import product

import numpy as np
import pytest

from kina_shard import elimination


def problem(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 4, size=7).tolist()
    scopes = [
        tuple(sorted(random.choice(7, random.integers(1, 3), replace=False).tolist())) for _ in range(16)
    ]
    return sizes, [(scope, random.random([sizes[each] for each in scope])) for scope in scopes]


def cost(factors, values):
    return sum(table[tuple(values[each] for each in scope)] for scope, table in factors)


@pytest.mark.parametrize("seed", range(20))
def test_it_finds_the_least(seed):
    sizes, factors = problem(seed)
    least = min(cost(factors, values) for values in product(*map(range, sizes)))
    assert cost(factors, elimination.minimise(sizes, factors)) == pytest.approx(least)


def test_with_small_tables_it_stays_close(monkeypatch):
    problems = list(map(problem, range(20)))
    exact = sum(cost(factors, elimination.minimise(sizes, factors)) for sizes, factors in problems)
    monkeypatch.setattr(elimination, "LARGEST", 9)
    rough = sum(cost(factors, elimination.minimise(sizes, factors)) for sizes, factors in problems)
    assert exact < rough < 1.1 * exact
