"""Kina's code generator: flat core in, tuned machine code out."""

from kina_hw.llvm import to_llvm
from kina_hw.pipeline import PASSES, lower
from kina_hw.targets import Target, TargetError, host_target, target_named
from kina_hw.tile.ir import Program

__all__ = ["PASSES", "Program", "Target", "TargetError", "host_target", "lower", "target_named", "to_llvm"]
