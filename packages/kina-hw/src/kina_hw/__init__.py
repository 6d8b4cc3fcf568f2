"""Kina's code generator: flat core in, tuned machine code out.

The generator itself is imported on first use, so that loading cached code does not wait for it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from kina_hw.targets import Target, TargetError, host_target, target_named

if TYPE_CHECKING:
    from kina_hw.llvm import to_llvm
    from kina_hw.pipeline import PASSES, lower
    from kina_hw.tile.ir import Program

__all__ = ["PASSES", "Program", "Target", "TargetError", "host_target", "lower", "target_named", "to_llvm"]

_HOMES = {"PASSES": "pipeline", "lower": "pipeline", "to_llvm": "llvm", "Program": "tile.ir"}

if not TYPE_CHECKING:  # A type checker would take every misspelt name for one of these.

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'kina_hw' has no attribute {name!r}")
        return getattr(import_module(f"kina_hw.{_HOMES[name]}"), name)
