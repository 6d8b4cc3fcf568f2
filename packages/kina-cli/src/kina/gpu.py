"""The back end "triton", and PTX. Triton is an extra, and nothing else in the compiler imports it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from kina.backends import Built, signature_of
from kina.errors import CompileError, CompileWarning, fault
from kina.pipeline import Job
from kina_hw.triton import Signature as KernelSignature
from kina_hw.triton import Source
from kina_hw.triton.handwritten import lost_grids
from kina_runtime.elements import Array, element_of
from kina_runtime.gpu.device import load, triton_name
from kina_syntax import Diagnostic
from kina_types.core.types import DType
from kina_types.interpreter.printing import line

_OLDEST_TRITON = (3, 6)
# PTX is for the tiles that would be tried first if each extent that is not a literal were this.
_LARGE = 4096


def import_triton(job: Job) -> Any:
    try:
        triton = import_module("triton")
    except ImportError as error:
        raise job.refusal("K8210", f"this needs Triton: pip install triton ({error})") from None
    if tuple(map(int, triton.__version__.split(".")[:2])) < _OLDEST_TRITON:
        raise job.refusal("K8210", f"this needs Triton 3.6 or later, and {triton.__version__} is installed")
    return triton


def is_interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def require_mode(job: Job, interpreted: bool) -> Any:
    """Triton's own library is made for its compiler or for its interpreter when it is first imported."""
    triton = import_triton(job)
    if isinstance(triton.language.sum, triton.JITFunction) == interpreted:
        raise job.refusal("K8210", "TRITON_INTERPRET changed after Triton was imported; set it before")
    return triton


def print_line(pieces: Sequence[str], arrays: Sequence[Array]) -> None:
    print(line(pieces, arrays, [DType(element_of(array.dtype)) for array in arrays]), end="", flush=True)


def warnings_of(job: Job) -> list[Diagnostic]:
    return [*job.after("triton").warnings, *lost_grids(job.program.module, job.after("fit").module)]


def module_text(job: Job) -> str:
    """For a call."""
    source: Source = job.after("triton")
    for diagnostic in warnings_of(job):
        warnings.warn(CompileWarning(diagnostic), stacklevel=1)
    return source.text


def interpreted(job: Job, given: Collection[str]) -> Built:
    from kina_runtime.gpu.interpreted import InterpretedDevice

    triton = require_mode(job, interpreted=True)
    if triton.__version__.startswith("3.6.") and np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        raise job.refusal("K8210", "Triton 3.6's interpreter needs NumPy older than 2.4; upgrade Triton")
    device = InterpretedDevice(print_line)
    module = device.load(module_text(job))

    def entry(dims: dict[str, int], arrays: list[Array]) -> Sequence[Array]:
        return [device.tensor(*result) for result in device.run(module, dims, list(map(device.wrap, arrays)))]

    return Built(signature_of(job, given), entry)


def ptx(job: Job) -> Iterator[str]:
    """Of each kernel. Triton also assembles it, so a kernel that is here is one that the GPU can load."""
    source = job.after("triton")
    os.environ.pop("TRITON_INTERPRET", None)
    triton = require_mode(job, interpreted=False)
    module = load(source.text)
    for kernel in source.kernels:
        try:
            yield _compiled(triton, vars(module), kernel, job)
        except CompileError:
            raise
        except Exception as error:
            doing = f"compiling the kernel {kernel.name} with Triton"
            raise CompileError([fault(error, doing, job.program.place_of(job.name))]) from error


def _compiled(triton: Any, module: dict[str, Any], kernel: KernelSignature, job: Job) -> str:
    """With the first choice of tiles that fits the target, for buffers and sizes that are multiples of 16."""
    function, tl = module[kernel.name], triton.language
    extents = [_LARGE if extent.constant is None else extent.constant for extent in kernel.tiling.extents]
    pointers = [
        f"*{triton_name(each.value)}".replace("uint", "u").replace("int", "i") for each in kernel.pointers
    ]
    target = import_module("triton.backends.compiler").GPUTarget("cuda", int(job.target.name[3:]), 32)
    for choice in module[kernel.tiling.function](*extents)[1]:
        options = {key: value for key, value in choice.items() if key.islower()}
        constants = {"INDEX": tl.int32} | {key: value for key, value in choice.items() if key not in options}
        given = [name for name in function.arg_names if name not in constants]
        types = dict.fromkeys(given, "i32") | dict(zip(given, pointers, strict=False))
        aligned = {(function.arg_names.index(name),): [["tt.divisibility", 16]] for name in given}
        source = triton.compiler.ASTSource(
            function, types | dict.fromkeys(constants, "constexpr"), constants, aligned
        )
        compiled = triton.compile(source, target, options | module["OPTIONS"])
        if compiled.metadata.shared <= job.target.shared_bytes:
            settings = ", ".join(f"{key}={value}" for key, value in choice.items())
            return f"// {kernel.name}: {settings}\n{compiled.asm['ptx']}"
    raise job.refusal(
        "K8230",
        f"the kernel {kernel.name} needs {compiled.metadata.shared:,} bytes of shared memory, and "
        f"{job.target.name} has {job.target.shared_bytes:,}; Triton rounds sizes up to powers of two",
    )
