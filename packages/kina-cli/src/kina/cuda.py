"""The back end "triton" on a real GPU: finds one, and lets calls take tensors that are on it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from kina import gpu
from kina.backends import Backend, Built, Triton, signature_of
from kina.entry import Entry
from kina.pipeline import Job
from kina.program import Program
from kina_ad import Specialisation
from kina_hw.cache import Cache, default_directory
from kina_hw.targets import DEFAULT_GPU, TargetError, gpu_target
from kina_runtime.signature import Signature

if TYPE_CHECKING:
    from kina_runtime.gpu.calls import Gpus

_INSTEAD = "TRITON_INTERPRET=1 runs the kernels on the CPU, slowly, and `kina emit ptx` needs no GPU"
_found: list[Gpus] = []


def gpus_of(backend: Triton, job: Job) -> Gpus | None:
    """None if the user has asked for Triton's interpreter. Nothing else runs on the CPU in a GPU's place."""
    if backend.gpus or gpu.is_interpreted():
        return backend.gpus
    if not _found:
        _found.append(_find(job))
    return _found[0]


def _find(job: Job) -> Gpus:
    triton = gpu.require_mode(job, interpreted=False)
    try:
        torch = import_module("torch")
    except ImportError as error:
        cure = "a GPU is reached through PyTorch: pip install torch"
        raise job.refusal("K8220", f"there is no GPU to use, since {cure} ({error}); {_INSTEAD}") from None
    with warnings.catch_warnings(record=True, action="always") as heard:
        is_there = torch.version.cuda is not None and torch.cuda.is_available()
    if not is_there:
        why = (
            "CUDA finds none" if torch.version.cuda else f"PyTorch {torch.__version__} is built without CUDA"
        )
        detail = "".join(f" ({each.message})" for each in heard[:1])
        raise job.refusal("K8220", f"there is no GPU to use, since {why}{detail}; {_INSTEAD}")
    try:
        # At first use Triton builds its driver, for which it needs a C compiler and libcuda.
        triton.runtime.driver.active.get_current_target()
    except Exception as error:
        raise job.refusal("K8220", f"there is a GPU, but Triton cannot use it: {error}") from None
    from kina_runtime.gpu.calls import Gpus

    return Gpus(gpu.print_line, Cache(default_directory()))


def aimed(backend: Triton, job: Job) -> Job:
    """The job for the GPU that is current."""
    if job.target_name != "host":
        return job
    gpus = gpus_of(backend, job)
    try:
        return replace(job, target_name=gpu_target(*gpus.capability()).name if gpus else DEFAULT_GPU)
    except TargetError as error:
        raise job.refusal("K8220", str(error)) from None


def build(backend: Triton, job: Job, given: Collection[str], rehearse: Callable[[Signature], None]) -> Built:
    job = aimed(backend, job)
    if (gpus := gpus_of(backend, job)) is None:
        return gpu.interpreted(job, given)
    from kina_runtime.gpu.calls import Compiled

    rehearse(signature := signature_of(job, given))
    return Built(signature, Compiled(gpus, signature, gpu.module_text(job)), fresh=True)


class CudaEntry(Entry):
    """Takes tensors that are on a GPU, and then leaves its results there."""

    def __init__(self, program: Program, name: str, backend: Backend) -> None:
        super().__init__(program, name, backend)
        self._names = [parameter.name for parameter in self._function.body.parameters]
        self._any_job = Job(program, name, Specialisation())
        self._downloaded: set[str] = set()

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        assert isinstance(self._backend, Triton)
        dispatch, names = super().__call__, self._names[: len(args)]
        if (gpus := gpus_of(self._backend, self._any_job)) is None:
            return dispatch(*args, **kwargs)
        if len(names) < len(args) or not kwargs.keys().isdisjoint(names):
            return dispatch(*args, **kwargs)  # To be refused in the usual words.
        arguments = dict(zip(names, args, strict=True)) | kwargs
        return gpus.call(lambda values: dispatch(**values), arguments, self._downloaded)
