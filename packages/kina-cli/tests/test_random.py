"""std.random: its bits against plain Python, and its distributions against their definitions."""

import math
from statistics import NormalDist

import numpy as np
import pytest
from cli_support import THROUGH_MLIR, assert_close, loads, python

import kina
from kina_ad import stage
from kina_hw import host_target, lower
from kina_types import check

SOURCE = """
import std.nn { dropout }
import std.random { bernoulli, categorical, integers, normal, permutation, seeded, uniform }

fn draws[N](seed: i64) {
  seeded(seed, fn() {
    let logits = broadcast(log(tensor([0.1, 0.0, 0.6, 0.3])), [N, 4])
    let (even, bell) = (uniform([N], f64), normal([N], f64))
    (even, bell, integers(7, [N]), bernoulli(0.2, [N]), permutation(N), categorical(logits))
  })
}

fn floats[N](seed: i64) { seeded(seed, fn() { (uniform([N]), normal([N, 2]), normal()) }) }

fn halves[N](seed: i64) { seeded(seed, fn() { (uniform([N], f16), uniform([N], dtype = bf16)) }) }

fn orders[N](seed: i64) { seeded(seed, fn() { vmap(fn(_) { permutation(3) })(iota(N)) }) }

fn dropped[N](x: f32[N], p: f32, training: bool) { seeded(0, fn() { dropout(x, p, training) }) }
"""
COUNT = 100_000
# A statistic this many standard deviations out turns up once in 150,000 tries.
FAR = 4.5


def squares(counter):
    key, mask = 0x7C5A3E91D4B2F869, 2**64 - 1
    x = y = counter * key & mask
    for term in (y, y + key, y, y + key):
        last = (x * x + term) & mask
        x = (last >> 32) | (last << 32) & mask
    return (last + (((x * x + y) & mask) >> 32)) & mask


def signed(number, bits):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def stream(seed, draw, count):
    key = squares(squares(seed) + draw)
    return [signed(squares(key + place), 64) for place in range(count)]


def unit(bits):
    return ((bits >> 12) + 2**51 + 0.5) / 2**52


def box_muller(bits):
    radius = math.sqrt(-2 * math.log(((bits >> 32) + 2**31 + 0.5) / 2**32))
    return radius * math.sin(math.pi * (signed(bits, 32) + 0.5) / 2**32)


def draws(seed, count=COUNT, backend="jit"):
    return loads(SOURCE, backend=backend).draws(seed, N=count)


def assert_frequencies(counts, probabilities):
    expected = counts.sum() * np.asarray(probabilities)
    assert np.all(np.abs(counts - expected) <= FAR * np.sqrt(expected))


@pytest.mark.parametrize("seed", [0, 1, -5, 2**63 - 1])
def test_streams_are_those_of_plain_python(seed):
    uniform, normal, integers, coins, order, classes = draws(seed, 500)
    assert uniform.tolist() == [(bits >> 12) / 2**52 + 0.5 for bits in stream(seed, 1, 500)]
    assert_close(normal, list(map(box_muller, stream(seed, 2, 500))), 1e-13)
    assert integers.tolist() == [bits % 7 for bits in stream(seed, 3, 500)]
    assert coins.tolist() == [unit(bits) < 0.2 for bits in stream(seed, 4, 500)]
    assert order.tolist() == np.argsort(stream(seed, 5, 500))[::-1].tolist()
    waits = -np.log(np.reshape(list(map(unit, stream(seed, 6, 2000))), (500, 4)))
    assert classes.tolist() == np.argmax([0.1, 0, 0.6, 0.3] / waits, axis=1).tolist()


@pytest.mark.parametrize("backend", ["interpreter", *THROUGH_MLIR])
def test_every_back_end_gives_the_same_bits(backend):
    for ours, theirs in zip(draws(3, 2001), draws(3, 2001, backend), strict=True):
        assert ours.tobytes() == theirs.tobytes()


def test_the_thread_count_changes_nothing(tmp_path):
    (tmp_path / "draws.kina").write_text(SOURCE)
    script = "import kina, sys; print(repr(kina.load(sys.argv[1]).floats(3, N=100_000)[1].sum(dtype=float)))"
    expected = repr(loads(SOURCE).floats(3, N=100_000)[1].sum(dtype=float))
    for threads in ("1", "5"):
        process = python("-c", script, tmp_path / "draws.kina", env={"KINA_NUM_THREADS": threads})
        assert process.communicate()[0].strip() == expected


def test_distributions():
    uniform, normal, integers, coins, order, classes = draws(7)
    assert_frequencies(np.bincount((uniform * 50).astype(int)), [1 / 50] * 50)
    quantiles = [0.0001, 0.001, *np.linspace(0.02, 0.98, 25), 0.999, 0.9999]
    edges = list(map(NormalDist().inv_cdf, quantiles))
    assert_frequencies(np.bincount(np.digitize(normal, edges)), np.diff([0, *quantiles, 1]))
    assert_frequencies(np.bincount(integers), [1 / 7] * 7)
    assert_frequencies(np.bincount(coins), [0.8, 0.2])
    assert_frequencies(np.bincount(classes), [0.1, 0, 0.6, 0.3])
    assert np.array_equal(np.sort(order), np.arange(COUNT))
    orders = loads(SOURCE).orders(7, N=6000)
    assert_frequencies(np.unique(orders, axis=0, return_counts=True)[1], [1 / 6] * 6)


def test_neighbours_draws_and_seeds_are_unrelated():
    (first, second, *_), (other, *_), (far, *_) = draws(0), draws(1), draws(2**32)
    series = [first, np.roll(first, 1), np.roll(first, 2), second, second**2, other, np.roll(other, 1), far]
    assert np.abs(np.corrcoef(series) - np.eye(len(series))).max() < FAR * math.sqrt(2 / COUNT)
    assert not np.intersect1d(first, other).size
    firsts = np.array([draws(seed, 1)[0][0] for seed in range(2000)])
    assert_frequencies(np.bincount((firsts * 10).astype(int)), [0.1] * 10)


def test_shapes_and_types():
    uniform, normal, scalar = loads(SOURCE).floats(0, N=COUNT)
    assert (uniform.dtype, normal.dtype, normal.shape, np.shape(scalar)) == (
        "float32",
        "float32",
        (COUNT, 2),
        (),
    )
    assert np.array_equal(uniform, np.floor(draws(0)[0] * 2**24) / 2**24)
    for half, steps in zip(loads(SOURCE).halves(0, N=COUNT), (2048, 256), strict=True):
        assert np.unique(half.astype(float) * steps).tolist() == list(range(steps))
    assert all(len(each) == 0 for each in draws(0, 0))


def test_dropout():
    dropped, x = loads(SOURCE).dropped, np.full(COUNT, 3, np.float32)
    values, counts = np.unique(dropped(x, 0.25, True), return_counts=True)
    assert_close(values, [0, 4])
    assert_frequencies(counts, [0.25, 0.75])
    assert np.array_equal(dropped(x, 0.0, True), x)
    assert np.array_equal(dropped(x, 0.5, False), x)
    assert not dropped(x, 1.0, True).any()
    with pytest.raises(kina.RunError, match="p <= 1"):
        dropped(x, 1.5, True)


@pytest.mark.parametrize("body", ["x + normal([N, M])", "dropout(x * x) + x"])
def test_a_draw_fuses_with_its_use(body):
    module = check(SOURCE + f"fn main[N, M](x: f32[N, M]) {{ seeded(0, fn() {{ {body} }}) }}").module
    assert lower(stage(module, "main").module, host_target()).kernel_count == 1
