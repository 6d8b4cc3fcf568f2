"""Installs the contents of the lock files in third_party/."""

import importlib.util
import os
import shutil
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path

from kina_mlir.toolchain import store
from kina_mlir.toolchain.store import SetupError, entry, provide
from launch import ROOT
from launch.steps import Command, run

PYPI = ROOT / "third_party/pypi"
CONDA = ROOT / "third_party/conda"
HOST_PYTHON = Path(sys.executable)


def compiler() -> str:
    """The C++ compiler's command: $CXX, or else the first of the usual names."""
    chosen = os.environ.get("CXX", "").strip()
    for command in [chosen] if chosen else ["c++", "g++", "clang++"]:
        if shutil.which(command.split()[0]):
            return command
    raise SetupError(
        f"CXX is set to `{chosen}`, which is not a program"
        if chosen
        else "no C++ compiler was found. Install g++ or clang++ (on Debian: apt install g++), or set CXX"
    )


def identity(python: Path) -> str:
    """What decides which wheels and extension modules an interpreter can load."""
    if python == HOST_PYTHON:
        return f"{sys.version} {sys.platform} {os.uname().machine}"
    return str(python)  # The path of the pinned one has its lock's hash in it.


def pip(python: Path) -> Command:
    """A command that runs pip: the installed one, or else the copy that `ensurepip` carries."""
    if python != HOST_PYTHON:
        bundled = list(python.parents[1].glob("lib/python3*/ensurepip/_bundled/pip-*.whl"))
    elif importlib.util.find_spec("pip"):
        return [python, "-m", "pip"]
    else:
        spec = importlib.util.find_spec("ensurepip")
        bundled = list(Path(spec.origin).parent.glob("_bundled/pip-*.whl")) if spec and spec.origin else []
    if not bundled:
        raise SetupError(
            f"{python} has neither pip nor ensurepip, and the first run needs one of them. "
            "Install pip (on Debian: apt install python3-pip)"
        )
    return [python, "-I", bundled[0] / "pip"]


def run_pip(python: Path, command: str, lock: Path, *options: str | Path) -> None:
    strict = ["--require-hashes", "--no-deps", "--only-binary=:all:", "--disable-pip-version-check"]
    # Only a directory of ours changes, so a user's settings about where to install do not apply.
    environment = {**os.environ, "PIP_REQUIRE_VIRTUALENV": "0", "PIP_USER": "0"}
    run([*pip(python), command, *strict, *options, "--requirement", lock], environment)


def wheels(name: str, python: Path = HOST_PYTHON) -> Path:
    """A directory for PYTHONPATH with the packages of one PyPI lock."""
    lock = PYPI / f"{name}.lock"
    directory = entry(name, [lock, identity(python)])
    doing = f"installing the packages of {lock.relative_to(ROOT)}"
    return provide(directory, doing, lambda: run_pip(python, "install", lock, "--target", directory))


def wheelhouse() -> Path:
    """The development lock's wheel files. Bazel installs from them, and so do the tests of installation."""
    python, lock = pinned_python(), PYPI / "development.lock"
    directory = entry("wheelhouse", [lock, identity(python)])
    doing = f"downloading the packages of {lock.relative_to(ROOT)}"
    return provide(directory, doing, lambda: run_pip(python, "download", lock, "--dest", directory))


def restore_libraries(target: Path) -> None:
    """`pip install --target` drops the files that a wheel has for `lib/`, which for mpich are MPI itself."""
    for installed in target.glob("*.dist-info"):
        libraries = f"{installed.stem}.data/data/lib/"
        for wheel in wheelhouse().glob(f"{installed.stem}-*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                for member in archive.infolist():
                    if member.filename.startswith(libraries):
                        member.filename = "lib/" + member.filename.removeprefix(libraries)
                        archive.extract(member, target)


def rattler(arguments: Sequence[str | Path]) -> str:
    """Runs the conda client, on a py-rattler of its own."""
    return store.conda(arguments, {**os.environ, "PYTHONPATH": str(wheels("rattler"))})


def conda(name: str) -> Path:
    """A prefix with the packages of one conda lock."""
    lock = CONDA / f"{name}.linux-64.lock"
    prefix = entry(name, [lock])

    def fill() -> None:
        rattler(["install", lock, prefix, store.downloads(prefix)])

    return provide(prefix, f"installing the pinned {name} into {prefix}", fill)


def pinned_python() -> Path:
    return conda("python") / "bin/python3"
