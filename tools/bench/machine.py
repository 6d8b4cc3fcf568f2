"""Describes the machine, and sets the variables by which each framework chooses its instructions."""

import os
import platform
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from .cases import PEERS

# These pin OpenBLAS to kernels for an older CPU, which would handicap NumPy.
_HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_AVX2 = {
    "KINA_TARGET": "x86-64-v3",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}
_XLA_AVX2 = "--xla_cpu_max_isa=AVX2"
# It has no such variable.
UNRESTRICTED_PEER = "onnxruntime"


def set_environment(avx2: bool) -> None:
    """For the processes that start afterwards."""
    for variable in _HANDICAPS:
        os.environ.pop(variable, None)
    if avx2:
        os.environ.update(_AVX2, XLA_FLAGS=f"{os.environ.get('XLA_FLAGS', '')} {_XLA_AVX2}".strip())


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def description() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    info = cpuinfo.read_text() if cpuinfo.exists() else ""
    names = (line.split(":")[1].strip() for line in info.splitlines() if "model name" in line)
    vectors = " with AVX-512" if " avx512f" in info else " with AVX2" if " avx2" in info else ""
    versions = [f"{peer} {metadata.version(peer)}" for peer in PEERS if find_spec(peer)]
    return ", ".join([next(names, platform.machine()) + vectors, f"{core_count()} cores", *versions])
