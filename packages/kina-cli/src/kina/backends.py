"""The ways to run a job. Each gives a signature and an entry, so one check guards them all."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

import llvmlite

from kina import caching
from kina.pipeline import Job
from kina.signatures import describe
from kina_hw import jit
from kina_mlir import toolchain
from kina_runtime import RunError
from kina_runtime.devices.collectives import serve
from kina_runtime.elements import Array
from kina_runtime.function import PythonEntry
from kina_runtime.signature import Failure, Signature
from kina_syntax import Span
from kina_types import interpreter

if TYPE_CHECKING:
    from kina_runtime.gpu.calls import Gpus


@dataclass(frozen=True)
class Built:
    """`owner` keeps the entry's code in memory. The results of a `fresh` one need no copying."""

    signature: Signature
    entry: int | PythonEntry
    owner: object = None
    fresh: bool = False


# Takes the job, the dimensions that come by keyword, and a check of the waiting call against a signature,
# so that a bad call is refused before anything slow is done for it.
Backend: TypeAlias = Callable[[Job, Collection[str], Callable[[Signature], None]], Built]


@dataclass(frozen=True)
class Native:
    """Runs the object code of the pass `code`, whose table of failures comes from the pass `failures`.

    `tools` identifies whatever the code depends on outside Kina's own packages.
    """

    failures: str
    code: str
    tools: Callable[[], str]

    def __call__(self, job: Job, given: Collection[str], rehearse: Callable[[Signature], None]) -> Built:
        try:
            key = caching.key(job, given, f"{self.code} {self.tools()}")
        except toolchain.ToolchainError as error:
            raise job.refusal(error.code, error.message) from None
        if (cached := caching.fetch(key)) is not None:
            signature, code = cached
        else:
            rehearse(signature_of(job, given))
            signature, code = self.compile(job, given)
            caching.store(key, signature, code)
        loaded = jit.load_object(code)
        return Built(signature, loaded.address, loaded)

    def compile(self, job: Job, given: Collection[str]) -> tuple[Signature, bytes]:
        """The signature with its failures, and an object that defines `kina_entry`."""
        failures = (
            Failure(each.code, each.message, *_place(each.span)) for each in job.after(self.failures).failures
        )
        return replace(signature_of(job, given), failures=tuple(failures)), job.after(self.code)


def _interpreter(job: Job, given: Collection[str], _: Callable[[Signature], None]) -> Built:
    module = job.after("sparse").module

    def entry(dims: dict[str, int], arrays: list[Array]) -> Sequence[Array]:
        try:
            return interpreter.interpret(module, dims, arrays, serve)
        except interpreter.Failure as failure:
            raise RunError(failure.code, failure.message, *_place(failure.span)) from None

    return Built(signature_of(job, given), entry)


@dataclass(frozen=True)
class Triton:
    """Runs on `gpus`, or without them on those of this machine."""

    gpus: Gpus | None = None

    def __call__(self, job: Job, given: Collection[str], rehearse: Callable[[Signature], None]) -> Built:
        from kina import cuda

        return cuda.build(self, job, given, rehearse)


def signature_of(job: Job, given: Collection[str]) -> Signature:
    return describe(job.name, job.after("stage"), job.specialisation.sizes, given, job.after("sparse"))


def _place(span: Span | None) -> tuple[str, int, int]:
    return ("", 0, 0) if span is None else (span.source.name, span.line, span.column)


JIT = Native("lower", "compile", lambda: llvmlite.__version__)
TUNED = Native("lower", "compile-mlir", toolchain.fingerprint)
# Not offered by name: users reach it through `kina build -O0`.
LINALG = Native("linalg", "compile-linalg", toolchain.fingerprint)

BACKENDS: dict[str, Backend] = {"jit": JIT, "mlir": TUNED, "triton": Triton(), "interpreter": _interpreter}
