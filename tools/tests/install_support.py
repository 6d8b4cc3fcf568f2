"""Clean environments, filled offline from the locked wheels that Bazel provides."""

import ensurepip
import os
import shutil
import subprocess
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
WHEELHOUSE = os.environ.get("KINA_TEST_WHEELHOUSE")

needs_bazel = pytest.mark.skipif(not WHEELHOUSE, reason="needs the wheels that Bazel builds and downloads")

# The pinned compiler's C++ library is newer than the machine's, which Z3 and llvmlite load.
CXX = "c++ -static-libstdc++ -Wl,--exclude-libs,ALL"

PROGRAM = """
import std.nn { softmax }

fn main[N](x: f32[N]) -> f32[N] { softmax(x) }
"""


class Environment:
    """A virtual environment that has nothing but what `requirements` need, and sees no checkout."""

    def __init__(self, directory, *requirements):
        self.directory = directory
        venv.create(directory / "venv", symlinks=True)
        [pip] = Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl")
        places = [WHEELHOUSE, *{wheel.parent for wheel in wheels()}]
        options = [
            "--no-index",
            "--no-compile",
            "--no-cache-dir",
            *(f"--find-links={path}" for path in places),
        ]
        self.run("python", pip / "pip", "--isolated", "install", *options, *requirements)

    def run(self, program, *arguments):
        passed = ["PATH", "TMPDIR", "KINA_TOOLCHAIN", "KINA_CACHE_DIR"]
        return subprocess.check_output(
            [self.directory / "venv/bin" / program, *arguments],
            cwd=self.directory,
            env={"CXX": CXX, **{name: os.environ[name] for name in passed}},
            text=True,
        )

    def distributions(self):
        found = self.directory.glob("venv/lib/*/site-packages/*.dist-info")
        return {path.name.partition("-")[0].replace("_", "-") for path in found}

    def assert_runs_an_example(self):
        shutil.copyfile(ROOT / "examples/nbody.kina", self.directory / "nbody.kina")
        assert self.run("kina", "run", "nbody.kina", "N=8", "steps=2").strip()
        (self.directory / "soft.kina").write_text(PROGRAM)
        assert "0.25" in self.run("kina", "run", "soft.kina", "x=[3,3,3,3]")


def wheels():
    return sorted([*ROOT.glob("*.whl"), *ROOT.glob("packages/*/*.whl")])


def copy_of_checkout(directory):
    """Plain files in place of a sandbox's links, and nothing that Bazel built."""
    shutil.copytree(ROOT, directory, ignore=shutil.ignore_patterns("*.whl", "*.so", "__pycache__"))
    return directory
