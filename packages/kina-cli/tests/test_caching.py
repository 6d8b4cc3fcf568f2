"""When the compiler runs, and when it must not."""

from dataclasses import replace

import numpy as np
import pytest
from cli_support import assert_close, normal, python

import kina
from kina import caching, pipeline

PROGRAM = "fn f[*A, N](x: f32[*A, N]) {\n  require N != 7\n  x * 2\n}"


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("KINA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def ran(cache, monkeypatch):
    """The names of the passes that have run."""
    names = []

    def recorded(step):
        return replace(step, run=lambda job, given: (names.append(step.name), step.run(job, given))[1])

    monkeypatch.setattr(pipeline, "PASSES", tuple(map(recorded, pipeline.PASSES)))
    return names


def test_one_compilation_serves_all_sizes_and_later_loads(ran):
    for _ in range(2):
        m = kina.loads(PROGRAM)
        for shape in [(3, 4), (0, 4), (1, 1), (5, 0), (70, 129)]:
            assert_close(m.f(normal(*shape)), 2 * normal(*shape))
        with pytest.raises(kina.RunError) as caught:
            m.f(normal(1, 7))
        assert caught.value.line == 2
    assert ran == ["stage", "structure", "sparse", "requires", "fit", "lower", "compile"]
    m.f(normal(3))
    assert ran.count("compile") == 2


def test_a_change_to_an_imported_constant_is_seen(cache, tmp_path):
    (tmp_path / "main.kina").write_text("import settings { SCALE }\nfn f(x: f32) { x * SCALE }")
    for scale in (2.0, 3.0):
        (tmp_path / "settings.kina").write_text(f"const SCALE = {scale}")
        assert kina.load(tmp_path / "main.kina").f(1) == scale


def test_a_change_to_the_compiler_is_seen(ran, monkeypatch):
    kina.loads(PROGRAM).f([1])
    monkeypatch.setattr(caching, "_compiler", lambda: "another")
    kina.loads(PROGRAM).f([1])
    assert ran.count("compile") == 2


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:-9] + b"\1" * 9, lambda b: b""])
def test_a_damaged_entry_is_rebuilt(ran, cache, damage):
    kina.loads(PROGRAM).f([1])
    (entry,) = cache.rglob("*.kobj")
    entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        assert kina.loads(PROGRAM).f([1]) == 2
    assert ran.count("compile") == 2


def test_an_entry_of_another_version_is_rebuilt(ran, monkeypatch):
    with monkeypatch.context() as other:
        other.setattr(caching, "_HEADER", b"kina-function 0")
        kina.loads(PROGRAM).f([1])
    assert kina.loads(PROGRAM).f([1]) == 2
    assert ran.count("compile") == 2


def test_a_cache_that_cannot_be_written_is_no_error(cache):
    cache.write_text("a file where the directory should be")
    np.testing.assert_array_equal(kina.loads(PROGRAM).f([1, 2]), [2, 4])


def test_processes_fill_one_cache_at_once(cache):
    script = f"import kina; print(kina.loads({PROGRAM!r}).f([21]))"
    processes = [python("-c", script, env={"PYTHONHASHSEED": str(seed)}) for seed in range(3)]
    assert [process.communicate() for process in processes] == [("[42.]\n", "")] * 3
    assert len(list(cache.rglob("*.kobj"))) == 1


def test_a_cached_call_imports_no_code_generator(cache):
    script = f"""
import sys, kina, numpy
kina.loads({PROGRAM!r}).f(numpy.ones(3, "f"))
print(sum(name in sys.modules for name in ("kina_ad.evaluator", "kina_hw.tile.ir", "kina_mlir.linalg")))
"""
    assert [python("-c", script).communicate() for _ in range(2)] == [("2\n", ""), ("0\n", "")]
