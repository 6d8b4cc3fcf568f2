"""Links a library with ld.lld, against the pinned C library and nothing else."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

from kina_mlir import toolchain
from kina_mlir.library.core import clang
from kina_mlir.library.description import Library
from kina_mlir.library.glue import glue

# There is no soname, so the file may have any name.
_OPTIONS = (
    *("-shared", "--no-undefined", "-Bsymbolic", "--gc-sections", "--strip-all", "--eh-frame-hdr"),
    *("--hash-style=both", "-z", "now", "-z", "noexecstack", "--version-script=exports"),
)
_LIBRARIES = ("--as-needed", "-L=/usr/lib64", "-L=/lib64", "-lm", "-lpthread", "-lc")


def link(library: Library, objects: Sequence[bytes]) -> bytes:
    """`objects` are those of the exports, each with its `entry_symbol`, and the `core_objects`."""
    architecture = library.target.architecture
    exported = clang(architecture, ["-xc", "-"], glue(library).encode())
    inputs = {f"{position}.o": code for position, code in enumerate([exported, *objects])}
    with tempfile.TemporaryDirectory(prefix="kina-") as name:
        scratch = Path(name)
        for file, code in inputs.items():
            (scratch / file).write_bytes(code)
        (scratch / "exports").write_text(f"{{ global: {'; '.join(library.symbols)}; local: *; }};\n")
        system = [f"--sysroot={toolchain.sysroot(architecture)}", *_LIBRARIES]
        toolchain.run("ld.lld", [*_OPTIONS, *inputs, *system, "-o", "library.so"], cwd=scratch)
        return (scratch / "library.so").read_bytes()
