"""Effects at an entry point: seeds from Python, the shell and C, and handlers on every back end."""

import numpy as np
import pytest
from build_support import build, call
from cli_support import both_backends, every_backend, loads

import kina
import kina_runtime
from kina.cli import main

RANDOM = """
import std.random { seeded, uniform }
fn draw[N](x: f32[N]) -> f32[N] { x + uniform([N]) }
fn own[N](x: f32[N], seed: i64) -> f32[N] { seeded(seed, fn() { draw(x) }) }
fn unused[N](x: f32[N], seed: i64) -> f32[N] { draw(x) }
fn some[N](x: f32[N]) -> f32[?K] where K <= N { compress(x, draw(x) < 0.5) }
"""
HANDLERS = """
effect Log { fn note(value: f32) }
effect Stop { fn stop(value: f32) }
fn walk[N](x: f32[N], from: i64) -> f32 {
  if from > 0 { walk(x + 1, from - 1) } else { if sum(x) > 100 { stop(-1.0) }; sum(x) }
}
fn main[N](x: f32[N]) -> f32 {
  handle {
    for i in 0..N { if x[i] < 0 { stop(0.0) }; note(x[i]) }
    walk(x, 2)
  } {
    note(value) => resume() * 10 + value
    stop(value) => value
  }
}
fn leaks(x: f32) { main(x[None]); note(x) }
"""
X = np.zeros(16, np.float32)


@both_backends
def test_a_seed_is_that_of_seeded(backend):
    m = loads(RANDOM, backend=backend)
    for seed in (0, 7, 2**63 - 1):
        np.testing.assert_array_equal(m.draw(X, seed=seed), m.own(X, seed))
    assert not np.array_equal(m.draw(X, seed=0), m.draw(X, seed=1))
    assert len(m.some(X, seed=3)) == np.sum(m.draw(X, seed=3) < 0.5)


@both_backends
def test_each_call_without_a_seed_differs(backend):
    draw = loads(RANDOM, backend=backend).draw
    assert len({draw(X).tobytes() for _ in range(20)}) == 20


@pytest.mark.parametrize("seed", [-1, 1.5, "7", 2**63])
def test_a_bad_seed(seed):
    with pytest.raises(kina.ArgumentError, match="`seed`"):
        loads(RANDOM, backend="interpreter").draw(X, seed=seed)


def test_a_seed_of_its_own_must_be_used():
    with pytest.raises(kina.CompileError, match=r"K3500(?s:.*)seeded\(seed"):
        loads(RANDOM, backend="interpreter").unused(X, 1)


def test_an_unhandled_effect():
    with pytest.raises(kina.CompileError, match="nothing handles the effect Log"):
        loads(HANDLERS, backend="interpreter").leaks(1)


def test_the_command_line(tmp_path, capsys):
    (source := tmp_path / "draw.kina").write_text(RANDOM)

    def printed(*words):
        assert main(["run", str(source), *words, "x=[0,0,0]", "--backend", "interpreter"]) == 0
        return capsys.readouterr().out

    assert printed("draw", "seed=5") == printed("own", "seed=5") != printed("draw") != printed("draw")


@pytest.mark.toolchain
def test_a_library(tmp_path):
    # `leaks` is no entry point, so it is left out.
    text = RANDOM.partition("fn own")[0] + "effect Log { fn note() }\nfn leaks() { note() }"
    path, expected = build(tmp_path, text), loads(RANDOM, backend="interpreter").own(X, 5)
    assert "May be given the dimensions seed" in path.with_suffix(".h").read_text()
    np.testing.assert_array_equal(call(path, "draw", [X], [(b"seed", 5)])[0], expected)
    assert not np.array_equal(call(path, "draw", [X]), call(path, "draw", [X]))
    draw = kina_runtime.load(path).draw
    np.testing.assert_array_equal(draw(X, seed=5), expected)
    assert not np.array_equal(draw(X), draw(X))


@every_backend
def test_handlers_run_on_every_back_end(backend):
    run = loads(HANDLERS, backend=backend).main
    assert [run(x) for x in ([1, 2, 3], [1, 2, -3, 4], [200], X[:0])] == [12321, 21, 190, 0]
