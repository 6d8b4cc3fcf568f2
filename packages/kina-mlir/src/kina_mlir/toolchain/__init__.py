"""The pinned MLIR and LLVM tools: where they are, how they get there, and how to run one."""

from kina_mlir.toolchain.installing import install
from kina_mlir.toolchain.pins import VARIABLE, ToolchainError, directory, fingerprint
from kina_mlir.toolchain.running import locate, run, survey, sysroot

__all__ = [
    "VARIABLE",
    "ToolchainError",
    "directory",
    "fingerprint",
    "install",
    "locate",
    "run",
    "survey",
    "sysroot",
]
