"""What the code generator knows about a CPU. Every tile size is derived from these numbers."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass
from functools import cache


class TargetError(Exception):
    """A target that does not exist, or that this machine cannot run."""


@dataclass(frozen=True, slots=True)
class Target:
    """`cpu` and `features` are in LLVM's spelling. `cache_bytes` is the least L2 cache to expect per core."""

    name: str
    architecture: str
    cpu: str
    features: tuple[str, ...]
    vector_bits: int
    vector_registers: int
    cache_bytes: int


_AVX2 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# The fastest of each architecture comes first.
TARGETS = (
    Target("x86-64-v4", "x86_64", "x86-64-v4", _AVX512, 512, 32, 1 << 20),
    Target("x86-64-v3", "x86_64", "x86-64-v3", _AVX2, 256, 16, 1 << 19),
    Target("aarch64", "aarch64", "generic", ("neon",), 128, 32, 1 << 19),
)


def target_named(name: str) -> Target:
    if name == "host":
        return host_target()
    for target in TARGETS:
        if target.name == name:
            return target
    known = ", ".join(target.name for target in TARGETS)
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
    if target not in usable:
        raise TargetError(f"KINA_TARGET is {name}, but this CPU lacks {', '.join(missing_features(target))}")
    return target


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
