"""Takes MLIR text to an object file: mlir-opt, mlir-translate, opt and llc, each a subprocess."""

from __future__ import annotations

from collections.abc import Sequence

from kina_hw import Target
from kina_mlir import toolchain

# Loops arrive vectorised and unrolled, or are meant to stay as upstream lowered them.
_OPTIMISE = (
    "-passes=default<O1>",
    "-disable-loop-unrolling",
    "-vectorize-loops=false",
    "-vectorize-slp=false",
)


def compile_object(text: str, lowering: Sequence[str], target: Target) -> bytes:
    """`lowering` is the mlir-opt flags that take the text to the llvm dialect."""
    lowered = toolchain.run("mlir-opt", [*lowering], text.encode())
    return compile_llvm(toolchain.run("mlir-translate", ["--mlir-to-llvmir"], lowered), target)


def compile_llvm(module: bytes, target: Target) -> bytes:
    # Features are spelled out because LLVM 18 does not recognise newer CPUs.
    machine = [
        f"-mtriple={target.architecture}-unknown-linux-gnu",
        f"-mcpu={target.cpu}",
        "-mattr=" + ",".join(f"+{feature}" for feature in target.features),
    ]
    optimised = toolchain.run("opt", [*machine, *_OPTIMISE], module)
    return toolchain.run("llc", [*machine, "-O2", "-relocation-model=pic", "-filetype=obj"], optimised)
