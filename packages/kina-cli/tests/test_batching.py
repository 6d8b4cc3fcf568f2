"""vmap against a Python loop over the examples."""

import re
from functools import cache
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from cli_support import assert_close, loads

import kina
from kina_ad import stage
from kina_ad.batching.control import RULES
from kina_types import check
from kina_types.core import ops
from kina_types.core.verify import verify
from kina_types.core.walk import nested
from kina_types.interpreter import interpret

EXAMPLES = (Path(__file__).parent / "batching.kina").read_text()
NAMES = re.findall(r"^fn (\w+)\[R, C\]", EXAMPLES, re.MULTILINE)
SOURCE = EXAMPLES + "".join(
    f"""
    fn all_{name}[B, R, C](x: f64[B, R, C], i: Index[R][B], n: i64[B], w: f64[C, C]) where C >= 2 {{
      vmap(fn(x, i, n) {{ {name}(x, i, n, w) }})(x, i, n)
    }}"""
    for name in NAMES
)


@cache
def typed(source):
    checked = check(source)
    assert checked.ok, "\n".join(map(str, checked.diagnostics))
    return checked.module


@cache
def flat(source, name):
    module = stage(typed(source), name).module
    assert not verify(module, flat=True)
    return module


def operations(source, name):
    return [type(statement.op) for statement in nested(flat(source, name).functions[0].body)]


def batch(size, rows=4, columns=3):
    generator = np.random.default_rng(size)
    x, w = generator.normal(size=(size, rows, columns)), generator.normal(size=(columns, columns))
    return x, generator.permutation(size) % rows, generator.permutation(size) % 6, w


@pytest.mark.parametrize("name", NAMES)
def test_gives_what_a_loop_gives(name):
    for size in (7, 1, 0):
        *mapped, w = batch(size)
        results = interpret(flat(SOURCE, f"all_{name}"), {"B": size, "R": 4, "C": 3}, [*mapped, w])
        assert all(len(result) == size for result in results)
        for place, example in enumerate(zip(*mapped, strict=True)):
            alone = interpret(flat(SOURCE, name), {"R": 4, "C": 3}, [*map(np.asarray, example), w])
            for result, expected in zip(results, alone, strict=True):
                assert result.dtype == expected.dtype
                assert_close(result[place], expected, 1e-12)


def test_every_operation_has_a_rule_and_an_example():
    # The first two vary never, the next two only in a ragged block, and the last keeps the loop.
    ruleless = {ops.Blank, ops.Constant, ops.Iota, ops.Positions, ops.Print}
    staged = set(get_args(ops.FlatOp)) - {ops.Collective}
    assert set(RULES) | ruleless == staged
    # kina-ad's tests have the examples of refinements, and test_kernels.py those of kernels.
    shown = staged - {ops.Print, ops.Blank, ops.Parallel, ops.Tiled, *get_args(ops.Refinement)}
    assert {op for name in NAMES for op in operations(SOURCE, name)} == shown


@pytest.mark.parametrize(
    "name",
    [
        "shared",
        "elementwise",
        "reductions",
        "products",
        "rearranged",
        "lookups",
        "cheap_branch",
        "costly_branch",
    ],
)
def test_no_loop_is_left(name):
    assert ops.For not in operations(SOURCE, f"all_{name}")


def test_matrix_times_vector_is_one_contraction():
    source = "fn f[B, M, N](w: f32[M, N], x: f32[B, N]) { vmap(fn(v) { w @ v })(x) }"
    assert operations(source, "f") == [ops.Contract]


def test_shared_work_is_done_once():
    source = "fn f[B, N](w: f32[N], x: f32[B, N]) { vmap(fn(v) { exp(w) * v })(x) }"
    (shared,) = (each for each in flat(source, "f").functions[0].body.statements if each.op == ops.Map("exp"))
    assert len(shared.results[0].type.shape) == 1


def test_one_bad_example_fails():
    module, (x, i, n, w) = loads(SOURCE, backend="interpreter"), batch(3)
    with pytest.raises(kina.RunError, match="n >= 0"):
        module.all_checks(x, i, np.array([1, -1, 2]), w)
    source = """
    fn position[B, N](x: f32[N], n: i64[B]) { vmap(fn(k) { x[as_index(k, N)] })(n) }
    fn fact[B, N](x: f32[N], n: Index[9][B]) { vmap(fn(k) { require k < N; x[k] + x[0] })(n) }
    fn bound[B, N](x: f32[N], n: Index[N][B]) { vmap(fn(k) { x[0] })(n) }
    """
    module, n = loads(source, backend="interpreter"), np.array([0, 5, 1])
    with pytest.raises(kina.RunError, match=r"5 is not in 0\.\.2"):
        module.position(np.ones(2, np.float32), n)
    with pytest.raises(kina.RunError, match="k < N"):
        module.fact(np.ones(2, np.float32), n)
    for function in (module.position, module.fact, module.bound):
        assert function(np.ones(0, np.float32), n[:0]).shape == (0,)


@pytest.mark.parametrize("name", ["assigned", "costly_branch", "own_trips", "own_while"])
def test_compiled(name):
    arguments = batch(9)
    results = getattr(loads(SOURCE), f"all_{name}")(*arguments)
    expected = interpret(flat(SOURCE, f"all_{name}"), {"B": 9, "R": 4, "C": 3}, arguments)
    for result, wanted in zip(results if isinstance(results, tuple) else [results], expected, strict=True):
        assert_close(result, wanted, 1e-10)


def test_structs_and_recursion_through_vmap():
    source = """
    struct Pair[N] { w: f32[N], more: List[f32[N], 2] }
    fn pairs[B, N](x: f32[B, N]) {
      vmap(fn(p) { p.w + p.more[1] })(vmap(fn(v) { Pair(w = v, more = [v, -3 * v]) })(x))
    }
    fn tree[N](x: f32[N], n: i64) -> f32[N] {
      if n == 0 { x } else { vmap(fn(e) { sum(tree(x * e, n - 1)) })(x) }
    }
    """
    module, x = loads(source, backend="interpreter"), np.float32([[1, 2], [3, 4]])
    assert_close(module.pairs(x), -2 * x)
    assert_close(module.tree(x[0], 2), 9 * x[0] ** 2)
