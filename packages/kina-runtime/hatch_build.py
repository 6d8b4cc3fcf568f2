"""Adds the extension module to a wheel: kina-runtime's own, or the root project's."""

import os
import runpy
import shutil
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = Path(__file__).parent


# The base class is generic, but its parameters are no stable part of hatchling.
class NativeHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        editable = version == "editable"
        module = _extension(PACKAGE / "src/kina_runtime" if editable else Path(self._scratch.name))
        if not editable:
            build_data["force_include"][str(module)] = f"kina_runtime/{module.name}"
            notices = Path(self._scratch.name, "THIRD_PARTY_NOTICES.txt")
            notices.write_text(_notices(), encoding="utf-8")
            build_data["extra_metadata"][str(notices)] = notices.name
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


def _notices() -> str:
    """The licences of what is compiled into the extension: nanobind, and the hash map that it bundles."""
    nanobind = metadata.distribution("nanobind")
    licence = nanobind.read_text("licenses/LICENSE")
    header = Path(str(nanobind.locate_file("nanobind/ext/robin_map/include/tsl/robin_map.h")))
    comment = header.read_text(encoding="utf-8").partition("*/")[0]
    if not licence or "Copyright" not in comment:
        raise SystemExit(f"error: cannot find the licence notices in nanobind {nanobind.version}")
    return (
        f"kina_runtime._native contains nanobind {nanobind.version}:\n\n{licence}\n"
        f"nanobind contains tsl::robin_map:\n\n{comment}*/\n"
    )


def _extension(directory: Path) -> Path:
    # Bazel has compiled it already, with the pinned compiler.
    if compiled := os.environ.get("KINA_NATIVE_MODULE"):
        return shutil.copyfile(compiled, directory / f"_native{sysconfig.get_config_var('EXT_SUFFIX')}")
    # kina-runtime's sdist carries a copy of native/.
    native = PACKAGE / "native" if (PACKAGE / "native").is_dir() else PACKAGE.parents[1] / "native"
    builder = runpy.run_path(str(native / "native_build.py"))
    try:
        return Path(builder["build_extension"](directory))
    except builder["BuildError"] as error:
        raise SystemExit(f"error: {error}") from None
