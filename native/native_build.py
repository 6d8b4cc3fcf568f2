"""Compiles the C++ without Bazel, for pip, tools/kina and plain pytest.

`native_build.py DIRECTORY` writes the extension module kina_runtime._native there.
"""

import os
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nanobind

NATIVE = Path(__file__).parent
FLAGS = runpy.run_path(str(NATIVE / "flags.bzl"))


class BuildError(Exception):
    """The compiler is missing or refused the code."""


def sources(kind: str) -> list[Path]:
    return sorted(NATIVE.glob(FLAGS[f"{kind}_SOURCES"]))


def build_extension(directory: Path) -> Path:
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").exists():
        raise BuildError(f"{headers} has no Python.h. Install Python's headers (on Debian: python3-dev)")
    library = Path(nanobind.source_dir())
    includes = [headers, nanobind.include_dir(), library.parent / "ext/robin_map/include"]
    options = [*FLAGS["NANOBIND_COPTS"], "-fPIC", *(f"-isystem{path}" for path in includes)]
    shared = ["-bundle", "-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-shared"]
    module = directory / f"_native{sysconfig.get_config_var('EXT_SUFFIX')}"
    _build(module, [library / "nb_combined.cpp", *sources("PYTHON")], options, shared)
    return module


def build_program(source: Path, program: Path) -> None:
    _build(program, [source], [], [])


def _build(output: Path, files: Sequence[Path], options: Sequence[str], linking: Sequence[str]) -> None:
    """Compiles `files` and the core, and links them into `output`."""
    flags = [*FLAGS["COPTS"], *options, *(f"-I{NATIVE / path}" for path in FLAGS["INCLUDES"])]
    units = [[*flags, "-c", str(file)] for file in files]
    units += [[*flags, *FLAGS["CORE_COPTS"], "-c", str(file)] for file in sources("CORE")]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = [f"{scratch}/{index}.o" for index in range(len(units))]
        list(pool.map(lambda unit, target: _compiler(*unit, "-o", target), units, objects))
        output.unlink(missing_ok=True)  # It may be mapped by a process, or be a link into a cache.
        _compiler(*linking, *objects, *FLAGS["LINKOPTS"], "-o", str(output))


def _compiler(*arguments: str) -> None:
    command = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if not shutil.which(command[0]):
        raise BuildError(f"the C++ compiler `{command[0]}` was not found. Install g++ or clang++, or set CXX")
    result = subprocess.run([*command, *arguments], capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise BuildError(f"{shlex.join(result.args)} failed:\n{result.stdout}{result.stderr}")


if __name__ == "__main__":
    try:
        build_extension(Path(sys.argv[1]))
    except BuildError as error:
        sys.exit(str(error))
