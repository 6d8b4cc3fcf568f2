"""Compiles the native core, of which every library has a copy, with the pinned clang."""

from __future__ import annotations

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kina_hw.cache import Cache, default_directory
from kina_mlir import toolchain

# A wheel carries the sources beside this file. A checkout has them at its root.
_CARRIED = Path(__file__).parent / "native"
NATIVE = _CARRIED if _CARRIED.is_dir() else Path(__file__).parents[5] / "native"

_COMMON = ("-c", "-O2", "-fPIC", "-pthread", "-fno-ident", "-ffunction-sections", "-I.", "-Iinclude")
_CORE = ("-xc++", "-std=c++17", "-nostdinc++", "-fno-exceptions", "-fno-rtti", "-fvisibility=hidden")
# The code that finds out what the CPU lacks must run on every CPU. Outlined atomics would need libgcc.
_BASELINES = {"x86_64": ("-march=x86-64",), "aarch64": ("-march=armv8-a", "-mno-outline-atomics")}


def core_objects(architecture: str) -> list[bytes]:
    """In a fixed order, and from the disk cache where it has them."""
    files = {
        str(path.relative_to(NATIVE)): path.read_bytes()
        for pattern in ("core/*", "library/*", "include/kina/*")
        for path in sorted(NATIVE.glob(pattern))
        if path.suffix in (".cc", ".h")
    }
    inputs = (toolchain.fingerprint(), architecture, _COMMON, _CORE, _BASELINES, files)
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()
    cache = Cache(default_directory())

    def compiled(name: str) -> bytes:
        key = f"core {digest} {name}"
        if (code := cache.get(key)) is None:
            code = clang(architecture, [*_CORE, name])
            cache.put(key, code)
        return code

    with ThreadPoolExecutor() as pool:
        return list(pool.map(compiled, [name for name in files if name.endswith(".cc")]))


def clang(architecture: str, arguments: list[str], stdin: bytes = b"") -> bytes:
    """An object for the architecture's baseline. Paths are relative to NATIVE, so none gets into it."""
    machine = [f"--target={architecture}-unknown-linux-gnu", f"--sysroot={toolchain.sysroot(architecture)}"]
    options = [*machine, *_BASELINES[architecture], *_COMMON, *arguments, "-o", "-"]
    return toolchain.run("clang", options, stdin, cwd=NATIVE)
