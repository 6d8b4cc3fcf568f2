"""What Kina knows about a CPU or a GPU. Every tile size is derived from these numbers."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass
from functools import cache


class TargetError(Exception):
    """A target that does not exist, or that this machine cannot run."""


@dataclass(frozen=True, slots=True)
class MatrixInstruction:
    """Adds a `rows` x `depth` by `depth` x `columns` product of `element`s to a tile of `accumulator`s.

    The shape is the least that uses the instruction in full. `name` is in PTX's spelling.
    """

    name: str
    element: str
    accumulator: str
    rows: int
    columns: int
    depth: int


@dataclass(frozen=True, slots=True)
class Target:
    """`cpu` and `features` are in LLVM's spelling. Sizes are the least to expect.

    On a CPU, `l1_bytes` and `cache_bytes` are one core's L1 data cache and L2 cache. On a GPU a vector is one
    32-bit register across a warp, `l1_bytes` is the shared memory of one block, and `cache_bytes` is the L2
    cache of the device. `matrix` has the fastest instruction for each element type first.
    """

    name: str
    architecture: str
    cpu: str
    features: tuple[str, ...]
    vector_bits: int
    vector_registers: int
    cache_bytes: int
    l1_bytes: int = 32 << 10
    matrix: tuple[MatrixInstruction, ...] = ()

    @property
    def is_gpu(self) -> bool:
        return self.architecture == _GPU

    @property
    def shared_bytes(self) -> int:
        """What the tiles that one block shares may take. A CPU keeps them in a core's L2 cache."""
        return self.l1_bytes if self.is_gpu else self.cache_bytes

    @property
    def register_bytes(self) -> int:
        """The register file of a core, or of the multiprocessor that runs a block."""
        return _GPU_REGISTER_BYTES if self.is_gpu else self.vector_registers * self.vector_bits // 8

    @property
    def capabilities(self) -> frozenset[str]:
        """Each as a program spells it."""
        products = {f"mma({each.element})" for each in self.matrix}
        if self.is_gpu:
            return frozenset({"gpu", *products})
        widths = (bits for bits in (128, 256, 512) if bits <= self.vector_bits)
        return frozenset({"cpu", *products, *(f"simd({bits})" for bits in widths)})

    def instructions(self, element: str) -> tuple[MatrixInstruction, ...]:
        return tuple(each for each in self.matrix if each.element == element)


_AVX2 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

_GPU = "nvptx64"
_GPU_REGISTER_BYTES = 256 << 10
# There is none for f32: the tensor cores would round its operands to ten bits.
_WARP = (
    MatrixInstruction("mma.sync", "bf16", "f32", 16, 8, 16),
    MatrixInstruction("mma.sync", "f16", "f32", 16, 8, 16),
    MatrixInstruction("mma.sync", "f64", "f64", 8, 8, 4),
    MatrixInstruction("mma.sync", "i8", "i32", 16, 8, 32),
)
_WARP_GROUP = (
    MatrixInstruction("wgmma", "bf16", "f32", 64, 8, 16),
    MatrixInstruction("wgmma", "f16", "f32", 64, 8, 16),
    MatrixInstruction("wgmma", "i8", "i32", 64, 8, 32),
)

# The CPUs. The fastest of each architecture comes first.
TARGETS = (
    Target("x86-64-v4", "x86_64", "x86-64-v4", _AVX512, 512, 32, 1 << 20),
    Target("x86-64-v3", "x86_64", "x86-64-v3", _AVX2, 256, 16, 1 << 19),
    Target("aarch64", "aarch64", "generic", ("neon",), 128, 32, 1 << 19),
)
GPUS = (
    Target("sm_80", _GPU, "sm_80", (), 1024, 255, 24 << 20, 163 << 10, _WARP),
    Target("sm_90", _GPU, "sm_90", (), 1024, 255, 50 << 20, 227 << 10, (*_WARP_GROUP, *_WARP)),
)
ALL_TARGETS = (*TARGETS, *GPUS)


# For when there is no GPU to ask.
DEFAULT_GPU = "sm_80"


def target_named(name: str) -> Target:
    if name == "host":
        return host_target()
    for target in ALL_TARGETS:
        if target.name == name:
            return target
    known = ", ".join(target.name for target in ALL_TARGETS)
    raise TargetError(f"there is no target `{name}`; the targets are {known} and host")


def host_target() -> Target:
    """The fastest target that this machine runs, or the one that `KINA_TARGET` names."""
    usable = [target for target in TARGETS if not missing_features(target)]
    if not usable:
        raise TargetError(
            f"compiled code needs AVX2 and FMA, or a 64-bit Arm CPU, which this {platform.machine()} "
            "machine lacks; the interpreter back end runs anywhere"
        )
    name = os.environ.get("KINA_TARGET") or "host"
    if name == "host":
        return usable[0]
    target = target_named(name)
    if target.is_gpu:
        raise TargetError(f"KINA_TARGET is {name}, but it chooses a CPU; the triton back end runs on a GPU")
    if target not in usable:
        raise TargetError(f"KINA_TARGET is {name}, but this CPU lacks {', '.join(missing_features(target))}")
    return target


def gpu_target(major: int, minor: int) -> Target:
    """The target whose code a GPU of this compute capability runs."""
    if major < 8:
        raise TargetError(f"this GPU has compute capability {major}.{minor}, and Kina needs 8.0 or more")
    # wgmma exists on 9.0 alone. Triton compiles for the GPU itself, whatever the target.
    return target_named("sm_90" if major == 9 else "sm_80")


def host_architecture() -> str:
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


def missing_features(target: Target) -> tuple[str, ...]:
    """What this machine would need to run the target's code."""
    if target.architecture != host_architecture():
        return (target.architecture,)
    return tuple(feature for feature in target.features if feature not in _host_features())


@cache
def _host_features() -> frozenset[str]:
    if host_architecture() == "aarch64":
        return frozenset({"neon"})  # Part of the architecture, and not every system reports it.
    from llvmlite import binding

    return frozenset(name for name, present in binding.get_host_cpu_features().items() if present)
