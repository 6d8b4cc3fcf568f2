"""Adds to the wheel the C++ that `kina build` compiles into each library."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = Path(__file__).parent


# The base class is generic, but its parameters are no stable part of hatchling.
class SourcesHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # The sdist carries a copy of native/.
        native = PACKAGE / "native" if (PACKAGE / "native").is_dir() else PACKAGE.parents[1] / "native"
        for folder in ["core", "include", "library"]:
            build_data["force_include"][str(native / folder)] = f"kina_mlir/library/native/{folder}"
