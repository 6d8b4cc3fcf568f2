"""The table of cases. To add one, add a row here and a function of its name to each framework."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parents[2]
GPT2_SOURCE = ROOT / "examples" / "gpt2.kina"
GPT2_REPOSITORY = "openai-community/gpt2"
GPT2_HEADS = 12
GPT2_VOCABULARY = 50257

PEERS = ("numpy", "torch", "jax", "transformers")
# The most time that a built library may take, over the JIT's.
LIBRARY_RATIO = 1.1


@dataclass(frozen=True)
class Case:
    """`function` is called on `inputs()`, in which a `Path` stands for the tensors of that file.

    Each result must be within `tolerance` of the `reference` peer's. The targets are optional: `ratio`
    over the fastest peer, `seconds` for a call, `kernels`, and `spare_megabytes` beyond the weights.
    `choices` are the bindings that `kina build` needs, and `build_seconds` its target.
    """

    name: str
    function: str
    inputs: Callable[[], list[Any]]
    tolerance: float
    ratio: float | None = None
    seconds: float | None = None
    kernels: int | None = None
    spare_megabytes: int | None = None
    other_inputs: Callable[[], list[Any]] | None = None
    source: Path = Path(__file__).parent / "programs.kina"
    kina_function: str | None = None
    dimensions: tuple[tuple[str, int], ...] = ()
    choices: tuple[str, ...] = ()
    build_seconds: float | None = None
    reference: str = "numpy"
    peers: tuple[str, ...] = ("numpy", "torch", "jax")


def normal(*shapes: tuple[int, ...]) -> Callable[[], list[Any]]:
    def make() -> list[Any]:
        random = np.random.default_rng(0)
        return [random.standard_normal(shape, dtype=np.float32) for shape in shapes]

    return make


def gpt2_inputs(length: int) -> list[Any]:
    from huggingface_hub import hf_hub_download

    weights = Path(hf_hub_download(GPT2_REPOSITORY, "model.safetensors"))
    return [weights, np.random.default_rng(0).integers(GPT2_VOCABULARY, size=length)]


CASES = (
    Case("matmul-2048", "matmul", normal((2048, 2048), (2048, 2048)), 2e-3, ratio=1.15),
    Case("matmul-509x1021x769", "matmul", normal((509, 1021), (1021, 769)), 1e-3, ratio=1.15),
    Case("matmul-16x256x256x256", "batched_matmul", normal((16, 256, 256), (16, 256, 256)), 5e-4, ratio=1.15),
    Case("matmul-96x128x64x128", "batched_matmul", normal((96, 128, 64), (96, 64, 128)), 2e-4, ratio=1.15),
    Case("softmax-4096x1024", "row_softmax", normal((4096, 1024)), 1e-6, ratio=1.0, kernels=1),
    Case("norm-gelu-4096x768", "norm_gelu", normal((4096, 768), (768,), (768,)), 2e-5, ratio=1.0, kernels=1),
    Case("trivial-call", "add", normal((4,), (4,)), 0.0, seconds=5e-6),
    Case(
        "gpt2-128",
        "gpt2",
        partial(gpt2_inputs, 128),
        5e-3,
        ratio=1.25,
        spare_megabytes=300,
        other_inputs=partial(gpt2_inputs, 77),
        source=GPT2_SOURCE,
        kina_function="forward",
        dimensions=(("H", GPT2_HEADS),),
        choices=("L=12",),
        build_seconds=10,
        reference="transformers",
        peers=PEERS,
    ),
)

CHECK_CASE = "gpt2-check"
CHECK_SECONDS = 0.2
