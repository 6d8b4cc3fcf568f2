"""Fetches the toolchain into the user's cache."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from kina_mlir.toolchain import pins, receipt, running, store

# Most of each package is static libraries, headers and other tools, which nothing here uses.
_KEPT = ("*/lib/*.so*", "llvm/bin/lld", "llvm/lib/clang/*/include/**/*", "llvm/*/sysroot/**/*")
_DROPPED = ("llvm/*/sysroot/usr/share/**/*", "llvm/*/sysroot/usr/lib64/locale/**/*")


def install(client: Callable[[Sequence[str | Path]], str] = store.conda) -> Path:
    """Makes the toolchain whole, with progress on standard error, and returns its directory.

    A directory that the user chose is only checked: it is not Kina's to empty. `client` runs conda.py.
    """
    pins.require_platform()
    root = pins.directory()

    def fill() -> None:
        for prefix, lock in pins.LOCKS.items():
            client(["install", lock, root / prefix, store.downloads(root)])
        _prune(root)
        receipt.write(root)

    if not pins.chosen():
        try:
            store.provide(root, f"installing MLIR and LLVM into {root}", fill, lambda: receipt.intact(root))
        except (store.SetupError, OSError) as error:
            raise pins.ToolchainError(
                "K8150", f"the toolchain could not be installed; to go on, {pins.remedy()} again\n{error}"
            ) from None
    elif receipt.shows_damage(root):
        raise pins.ToolchainError("K8140", f"the toolchain in {root} is damaged; {pins.remedy()}")
    running.survey()
    return root


def _prune(root: Path) -> None:
    def matching(patterns: Sequence[str]) -> set[Path]:
        return {path for pattern in patterns for path in root.glob(pattern)}

    kept = matching([*_KEPT, *(tool.file for tool in pins.TOOLS.values())]) - matching(_DROPPED)
    for parent, directories, files in os.walk(root, topdown=False):
        for path in {Path(parent, name) for name in [*directories, *files]} - kept:
            if path.is_symlink() or not path.is_dir():
                path.unlink()
            elif not any(path.iterdir()):
                path.rmdir()
