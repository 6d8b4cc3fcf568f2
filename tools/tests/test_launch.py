"""The launchers' cache and their refusals. Nothing here downloads anything."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from launch import bazel, kina, locks, steps

# isort: split
# Importing `launch` has put this on the path.
from kina_mlir.toolchain import store


def test_a_failed_step_shows_its_output_and_is_tried_again(tmp_path):
    def fail():
        steps.run([sys.executable, "-c", "raise SystemExit('no ' + 'room')"])

    for _ in range(2):
        with pytest.raises(SystemExit, match=r"(?s)error: this command failed.*no room"):
            steps.launch(lambda: store.provide(tmp_path / "entry", "filling", fail))


def test_the_extension_is_keyed_by_its_sources_alone(tmp_path):
    def key_after_writing(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return store.entry("native", kina.native_inputs(tmp_path))

    changes = [("core/a.cc", "1"), ("core/a.cc", "2"), ("core/a.h", ""), ("flags.bzl", "")]
    keys = [key_after_writing(name, text) for name, text in changes]
    assert len(set(keys)) == len(changes)
    assert key_after_writing("tests/a_test.cc", "") == key_after_writing("README.md", "") == keys[-1]


def test_the_newest_extension_replaces_any_other(tmp_path):
    package = tmp_path / "package"
    package.mkdir()
    (package / "_native.so").write_text("built in place")
    for build in ["old", "new", "new"]:
        kina.link(tmp_path / build / "_native.so", package)
        assert [path.readlink() for path in package.iterdir()] == [tmp_path / build / "_native.so"]


def test_without_pip_the_copy_in_ensurepip_is_used(monkeypatch, tmp_path):
    wheel = tmp_path / "_bundled/pip-1-py3-none-any.whl"
    wheel.parent.mkdir()
    wheel.touch()
    found = {"ensurepip": importlib.util.spec_from_file_location("ensurepip", tmp_path / "__init__.py")}
    monkeypatch.setattr(importlib.util, "find_spec", found.get)
    assert locks.pip(locks.HOST_PYTHON)[-1] == wheel / "pip"
    found.clear()
    with pytest.raises(store.SetupError, match="neither pip nor ensurepip"):
        locks.pip(locks.HOST_PYTHON)


@pytest.mark.parametrize(("cxx", "message"), [("", "no C.. compiler was found"), ("g-- -O1", "g-- -O1")])
def test_a_missing_compiler_is_named(monkeypatch, tmp_path, cxx, message):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CXX", cxx)
    with pytest.raises(store.SetupError, match=message):
        locks.compiler()


def test_other_platforms_use_pytest_and_their_own_python(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(store.SetupError, match=r"(?s)only on Linux.*bin/pytest"):
        bazel.main()
    assert kina.interpreter() == locks.HOST_PYTHON


def test_the_launchers_need_no_library():
    script = "import launch.bazel, launch.kina, launch.relock"
    subprocess.run([sys.executable, "-E", "-S", "-c", script], cwd=Path(__file__).parents[1], check=True)
