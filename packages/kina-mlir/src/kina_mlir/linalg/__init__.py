"""Flat core as MLIR on tensors, lowered by upstream passes alone: an opinion independent of kina_hw's."""

from __future__ import annotations

from dataclasses import dataclass

from kina_hw import Target
from kina_hw.tile.ir import ENTRY, Failure
from kina_mlir import driver, toolchain
from kina_mlir.linalg import control, glue
from kina_mlir.linalg.writer import Unit
from kina_types.core.ir import Module

__all__ = ["Emitted", "compile_object", "emit"]

# MLIR 19 cannot bufferize across the calls of a recursion, so each function is bufferized on its own.
_ONE_SHOT = "allow-unknown-ops allow-return-allocs-from-loops unknown-type-conversion=identity-layout-map"
_BUFFERIZATION = (
    f"--one-shot-bufferize={_ONE_SHOT}",
    "--func-bufferize",
    "--convert-linalg-to-loops",
    "--canonicalize",
    "--buffer-deallocation-pipeline",
    "--convert-bufferization-to-memref",
)
_LOWERING = (
    "--convert-math-to-libm",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--finalize-memref-to-llvm",
    "--convert-arith-to-llvm",
    "--convert-func-to-llvm",
    "--convert-cf-to-llvm",
    "--reconcile-unrealized-casts",
)
_HEADING = """\
// A function takes its dimensions, then its tensors. It gives its results, then the dimensions it finds.
// u8 is i8 under unsigned operations. A bf16 is held as its bits, which every target can load and store.
!bf16 = i16
"""


@dataclass(frozen=True, slots=True)
class Emitted:
    """`text` is a whole MLIR module, whose checks refer to `failures` by position."""

    text: str
    failures: tuple[Failure, ...]
    _adapter: glue.Adapter


def emit(module: Module) -> Emitted:
    """The module must be flat."""
    unit = Unit(module)
    functions = [control.define(unit, function) for function in module.functions]
    text = "\n".join([_HEADING, *functions, *unit.new_helpers()])
    adapter = glue.adapt(unit, module.functions[0])
    return Emitted(text, tuple(unit.failures), adapter)


def compile_object(emitted: Emitted, target: Target, entry: str = ENTRY) -> bytes:
    """An object whose only global symbol is `entry`, a `kina_entry` of abi.h."""
    buffers = _run(_BUFFERIZATION, emitted.text + emitted._adapter.text)
    lowered = _run(_LOWERING, glue.without_padding(buffers))
    whole = glue.attach(lowered, emitted._adapter, entry)
    return driver.compile_llvm(toolchain.run("mlir-translate", ["--mlir-to-llvmir"], whole.encode()), target)


def _run(passes: tuple[str, ...], text: str) -> str:
    return toolchain.run("mlir-opt", passes, text.encode()).decode()
