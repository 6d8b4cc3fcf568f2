"""Show or install the pinned MLIR and LLVM tools, which `kina build` needs."""

from __future__ import annotations

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", nargs="?", choices=["install"], help="fetch the tools, or check every file and repair them"
    )


def execute(options: argparse.Namespace) -> int:
    from kina.errors import CompileError, whole_file
    from kina_mlir import toolchain
    from kina_syntax import Diagnostic

    try:
        if options.action:
            toolchain.install()
        rows = toolchain.survey()
    except toolchain.ToolchainError as error:
        raise CompileError([Diagnostic("error", error.code, error.message, whole_file("kina"))]) from None
    for name, version, path in rows:
        print(f"{name:<16}{version:<8}{path}")
    return 0
