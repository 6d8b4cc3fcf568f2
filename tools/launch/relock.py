"""tools/relock: regenerates the lock files from the .in files beside them and the root pyproject.toml."""

import argparse
import os
from pathlib import Path

from kina_mlir.toolchain.pins import LOCKS
from kina_mlir.toolchain.store import platform_is_pinned, say
from launch import ROOT, locks
from launch.steps import run

# The oldest Python that installs each lock, and its inputs besides its .in file. Order matters.
PYPI_LOCKS = {
    "rattler": ("3.10", []),
    "resolver": ("3.10", []),
    "runtime": ("3.11", ["pyproject.toml"]),
    "development": ("3.11", ["third_party/pypi/runtime.lock"]),
}
UV_OPTIONS = [
    "--universal",
    "--fork-strategy=fewest",  # Bazel installs one version of each package.
    "--generate-hashes",
    "--annotation-style=line",  # Bazel reads the dependency graph from the annotations.
    "--no-header",
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/relock", description="Regenerate third_party's locks.")
    parser.add_argument("--upgrade", action="store_true", help="also move pins to the newest versions")
    upgrade = parser.parse_args().upgrade
    os.chdir(ROOT)
    uv = locks.wheels("resolver") / "bin/uv"
    for name, (python, inputs) in PYPI_LOCKS.items():
        stem = (locks.PYPI / name).relative_to(ROOT)
        say(f"resolving {stem}.lock")
        options = [*UV_OPTIONS, f"--python-version={python}", *(["--upgrade"] if upgrade else [])]
        run([uv, "pip", "compile", *options, f"--output-file={stem}.lock", f"{stem}.in", *inputs])
    if not platform_is_pinned():
        say("leaving the conda locks as they are: they can be resolved only on linux-64")
        return
    for lock in [*sorted(locks.CONDA.glob("*.in")), *LOCKS.values()]:
        _relock_conda(lock.with_name(lock.name.partition(".")[0]), upgrade)


def _relock_conda(stem: Path, upgrade: bool) -> None:
    lock = stem.with_suffix(".linux-64.lock")
    say(f"resolving {lock.relative_to(ROOT)}")
    pins = lock.read_text().splitlines() if lock.exists() and not upgrade else []
    wanted = [line for line in stem.with_suffix(".in").read_text().splitlines() if not line.startswith("#")]
    lock.write_text(locks.rattler(["lock", *wanted, *(" ".join(pin.split()[:2]) for pin in pins)]))
