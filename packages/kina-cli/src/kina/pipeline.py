"""The ways from a checked program to object code, each a list of passes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import kina_ad
import kina_hw
from kina import progress
from kina.errors import CompileError, fault, whole_file
from kina.program import Program
from kina_hw import jit
from kina_mlir.toolchain import ToolchainError
from kina_syntax import Diagnostic
from kina_syntax.collector import uncollected
from kina_types.core.annotations import has_refinements
from kina_types.core.capabilities import mentions
from kina_types.core.ir import Module
from kina_types.core.ops import Grouped, Has, Loops, Needs
from kina_types.core.tiles import has_kernels
from kina_types.core.walk import nested


@dataclass(frozen=True)
class Job:
    """One function of a program at one specialisation. It keeps what each pass has made of it."""

    program: Program
    name: str
    specialisation: kina_ad.Specialisation
    target_name: str = "host"
    # The symbol that the MLIR passes give the function, since a library holds several.
    entry: str = "kina_entry"
    profiled: bool = False
    # The program of one device of a mesh, which then stands for what the passes before sharding make.
    device: kina_ad.Staged | None = None
    _products: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def target(self) -> kina_hw.Target:
        try:
            return kina_hw.target_named(self.target_name)
        except kina_hw.TargetError as error:
            raise self.refusal("K8010", str(error)) from None

    def cpu(self) -> kina_hw.Target:
        """The target, for a pass that makes code for a CPU."""
        if self.target.is_gpu:
            ways = '`kina emit triton`, `kina emit ptx` or the back end "triton"'
            raise self.refusal("K8010", f"{self.target.name} is a GPU, and this makes CPU code; use {ways}")
        return self.target

    def admit(self) -> None:
        """Raises CompileError if the function needs a capability that the target lacks."""
        if mentions(self.program.module, Needs):
            from kina.requirements import of_call

            function = next(each for each in self.program.module.functions if each.name == self.name)
            if faults := of_call(self.program.module, function, self.specialisation, self.target):
                raise CompileError(faults)

    def refusal(self, code: str, message: str) -> CompileError:
        """An error that is the machine's, and so has no line in the program."""
        return CompileError([Diagnostic("error", code, message, whole_file(self.program.sources[0].name))])

    def after(self, last: str) -> Any:
        """What the pass named `last` makes. No pass runs twice."""
        ways = (PASSES, TUNED_PASSES, LINALG_PASSES, TRITON_PASSES)
        product: Any = self.program.module
        for step in next((way for way in ways if any(step.name == last for step in way)), ()):
            if step.name not in self._products:
                self._products[step.name] = self._run(step, product)
            product = self._products[step.name]
            if step.name == last:
                return product
        raise KeyError(last)

    def _run(self, step: Pass, given: object) -> object:
        if self.device and step.name in ("stage", "structure"):
            return self.device
        try:
            with progress.doing(f"{self.name}: {step.doing}"), uncollected():
                return step.run(self, given)
        except CompileError:
            raise
        except kina_ad.StageError as error:
            raise CompileError(error.diagnostics) from None
        except ToolchainError as error:
            raise self.refusal(error.code, error.message) from None
        except Exception as error:
            raise CompileError([fault(error, step.doing, self.program.place_of(self.name))]) from error


@dataclass(frozen=True)
class Pass:
    name: str
    doing: str
    run: Callable[[Job, Any], object]


def ungrouped(module: Module) -> Module:
    """Routing as loops. It comes last, as the interpreter and sharding both want to see the groups."""
    if not any(
        isinstance(each.op, Grouped) for function in module.functions for each in nested(function.body)
    ):
        return module
    from kina_sparse import grouped

    return grouped.lower(module)


def _refined(run: Callable[[Job, kina_ad.Staged], object]) -> Callable[[Job, kina_ad.Staged], object]:
    """A pass of kina-sparse, which a program without refinements skips, and so never imports."""

    def guarded(job: Job, staged: kina_ad.Staged) -> object:
        if not has_refinements(staged.module):
            return staged
        from kina_sparse import SparseError

        try:
            return run(job, staged)
        except SparseError as error:
            raise CompileError(error.diagnostics) from None

    return guarded


def _structure(job: Job, staged: kina_ad.Staged) -> kina_ad.Staged:
    from kina_sparse import structure

    return replace(staged, module=structure.resolve(staged.module))


def _sparse(job: Job, staged: kina_ad.Staged) -> object:
    from kina_sparse import boundary

    return boundary.expose(staged.module, job.specialisation.indices)


def _admitted(job: Job, staged: object) -> object:
    job.admit()
    return staged


def _fitted(job: Job, staged: kina_ad.Staged) -> kina_ad.Staged:
    if has_kernels(flat := job.after("stage").module):
        from kina_hw.kernels.fitting import faults

        if found := faults(flat, job.target):
            raise CompileError(found)
    return staged


def _stage(job: Job, module: Module) -> kina_ad.Staged:
    # The interpreter runs on a machine that is no target, and so only a program that asks has one looked up.
    offered = job.target.capabilities if mentions(module, Has) else frozenset()
    return kina_ad.stage(module, job.name, replace(job.specialisation, capabilities=offered))


_STRUCTURE = Pass("structure", "proving structure and skipping its zeros", _refined(_structure))
_SPARSE = Pass("sparse", "generating loops over sparse tensors", _refined(_sparse))
_STAGE = Pass(
    "stage",
    "running closures, structs and lists away",
    _stage,
)
_LOWER = Pass(
    "lower",
    "fusing, planning memory and tiling",
    lambda job, staged: kina_hw.lower(ungrouped(staged.module), job.cpu(), job.profiled),
)

_FIT = Pass("fit", "checking its kernels against the target", _fitted)
_REQUIRES = Pass("requires", "checking what it requires of the target", _admitted)

# The interpreter stops before the last two of these, and so has every capability and no limit.
_FLATTENING = (_STAGE, _STRUCTURE, _SPARSE, _REQUIRES, _FIT)

PASSES = (
    *_FLATTENING,
    _LOWER,
    Pass("compile", "generating machine code", lambda job, tiled: jit.compile_object(tiled)),
)

# The MLIR passes import what they need, which a job for the JIT never waits for.


def _tuned(job: Job, tiled: kina_hw.Program) -> str:
    from kina_mlir import tuned

    return tuned.emit(tiled, job.entry)


def _compile_tuned(job: Job, text: str) -> bytes:
    from kina_mlir import driver, tuned

    return driver.compile_object(text, tuned.LOWERING, job.target)


def _linalg(job: Job, staged: kina_ad.Staged) -> object:
    from kina_mlir import linalg

    job.cpu()
    statements = (each for function in staged.module.functions for each in nested(function.body))
    if any(isinstance(each.op, Loops) for each in statements):
        raise job.refusal("K5170", "sparse loops have no form in linalg; `kina emit mlir` prints them")
    return linalg.emit(ungrouped(staged.module))


def _compile_linalg(job: Job, emitted: Any) -> bytes:
    from kina_mlir import linalg

    return linalg.compile_object(emitted, job.cpu(), job.entry)


def _triton(job: Job, staged: kina_ad.Staged) -> object:
    from kina_hw import triton

    if not job.target.is_gpu:
        raise job.refusal(
            "K8010", f"{job.target.name} is a CPU, and Triton is for GPUs, such as sm_80 and sm_90"
        )
    try:
        return triton.generate(ungrouped(staged.module), job.target)
    except triton.UnsupportedError as error:
        raise CompileError(error.diagnostics) from None


TRITON_PASSES = (*_FLATTENING, Pass("triton", "writing Triton kernels", _triton))

TUNED_PASSES = (
    *_FLATTENING,
    _LOWER,
    Pass("mlir", "writing the tiled loops as MLIR", _tuned),
    Pass("compile-mlir", "compiling MLIR", _compile_tuned),
)

LINALG_PASSES = (
    *_FLATTENING,
    Pass("linalg", "writing flat core as linalg", _linalg),
    Pass("compile-linalg", "compiling linalg", _compile_linalg),
)
