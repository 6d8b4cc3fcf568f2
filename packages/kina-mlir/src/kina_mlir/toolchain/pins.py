"""What the toolchain consists of, and where it lives."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kina_mlir.toolchain import store

VARIABLE = "KINA_TOOLCHAIN"

# MLIR and LLVM are of different releases, so each has a prefix of its own.
LOCKS = {prefix: Path(__file__).parent / f"locks/{prefix}.linux-64.lock" for prefix in ("mlir", "llvm")}


class ToolchainError(Exception):
    """The toolchain is not fit for use (K8xxx), or one of its tools refused Kina's output (K9020)."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, slots=True)
class Tool:
    """`file` is relative to the toolchain's directory."""

    file: str
    version: str


TOOLS = {
    "mlir-opt": Tool("mlir/bin/mlir-opt", "19.1.7"),
    "mlir-translate": Tool("mlir/bin/mlir-translate", "19.1.7"),
    "opt": Tool("llvm/bin/opt-18", "18.1.8"),
    "llc": Tool("llvm/bin/llc-18", "18.1.8"),
    "ld.lld": Tool("llvm/bin/ld.lld", "18.1.8"),
    "clang": Tool("llvm/bin/clang-18", "18.1.8"),
}

GLIBC = "2.17"
SYSROOTS = {name: f"llvm/{name}-conda-linux-gnu/sysroot" for name in ("x86_64", "aarch64")}


@cache
def fingerprint() -> str:
    """Changes whenever a pin does. It is the same on every machine, and needs nothing installed."""
    return store.digest(LOCKS.values())


def chosen() -> str:
    """The user's own choice of directory, if any."""
    return os.environ.get(VARIABLE, "")


def directory() -> Path:
    """Where the toolchain is, or would be."""
    return Path(chosen()).absolute() if chosen() else store.entry("toolchain", LOCKS.values())


def require_platform() -> None:
    if not store.platform_is_pinned():
        raise ToolchainError(
            "K8110",
            "the pinned MLIR and LLVM tools exist only for Linux on x86-64 with glibc. "
            "Build libraries on such a machine; here, run programs with the default back end",
        )


def remedy() -> str:
    """What mends a toolchain that is missing or wrong."""
    if chosen():
        return f"{VARIABLE} chose this directory: correct it, or unset it and run `kina toolchain install`"
    return "run `kina toolchain install`"
