"""The table of cases. To add one, add a row here and a function of its name to each framework."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parents[2]
GPT2_SOURCE = ROOT / "examples" / "gpt2.kina"
GPT2_TRAINING_SOURCE = ROOT / "examples" / "gpt2_training.kina"
GRADIENTS_SOURCE = Path(__file__).parent / "gradients.kina"
GPT2_REPOSITORY = "openai-community/gpt2"
GPT2_HEADS = 12
GPT2_VOCABULARY = 50257
GPT2_RATE = 1e-4
GPT2_STEPS = 10

PEERS = ("numpy", "torch", "jax", "transformers")
# The most time that a built library may take, over the JIT's.
LIBRARY_RATIO = 1.1
# The most time that a loss and its gradient may take, over the loss alone.
GRADIENT_RATIO = 3.2


@dataclass(frozen=True)
class Variant:
    """Another Kina function, which runs on the case's inputs in the same rounds.

    The case's own function may take at most `ratio` times its time, and `heap_ratio` times its heap.
    """

    label: str
    function: str
    same_result: bool = True
    ratio: float | None = None
    heap_ratio: float | None = None


@dataclass(frozen=True)
class Case:
    """`function` is called on `inputs()`, in which a `Path` stands for the tensors of that file.

    Each result must be within `tolerance` of the `reference` peer's. The targets are optional: `ratio`
    over the fastest peer, `seconds` for a call, `kernels`, and `spare_megabytes` beyond the weights.
    `choices` are the bindings that `kina build` needs, and `build_seconds` its target. The peak memory may be
    at most that of the peer `memory_peer`.

    A result that is a loss and its gradient is compared tensor by tensor, relative to the largest element.
    A case that `trains` is prepared as a function from a number of steps to their losses.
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
    memory_peer: str | None = None
    variant: Variant | None = None
    trains: bool = False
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


def gpt2_texts(length: int) -> list[Any]:
    """Two texts in turn, so that the loss falls steeply and a fault in the optimiser shows."""
    weights, tokens = gpt2_inputs(2 * (length + 1))
    return [weights, np.resize(tokens, (GPT2_STEPS, length + 1))]


def mlp_inputs(batch: int, width: int, hidden: int, classes: int) -> list[Any]:
    x, w1, b1, w2, b2 = normal((batch, width), (width, hidden), (hidden,), (hidden, classes), (classes,))()
    # On this grid the first layer's sums are exact, so every framework finds the same side of ReLU's kink.
    x, w1, b1 = np.round(x * 16) / 16, np.round(w1 * 32) / 1024, np.round(b1 * 32) / 1024 + 2**-15
    return [{"w1": w1, "b1": b1, "w2": w2 / hidden**0.5, "b2": b2}, x, np.arange(batch) % classes]


def tower_inputs(batch: int, layers: int, width: int) -> list[Any]:
    x, up, down = normal((batch, width), (layers, width, 4 * width), (layers, 4 * width, width))()
    return [{"up": up / width**0.5, "down": down / (4 * width * layers) ** 0.5}, x]


_gpt2_case = partial(Case, dimensions=(("H", GPT2_HEADS),), choices=("L=12",))

CASES = (
    Case("matmul-2048", "matmul", normal((2048, 2048), (2048, 2048)), 2e-3, ratio=1.15),
    Case("matmul-509x1021x769", "matmul", normal((509, 1021), (1021, 769)), 1e-3, ratio=1.15),
    Case("matmul-16x256x256x256", "batched_matmul", normal((16, 256, 256), (16, 256, 256)), 5e-4, ratio=1.15),
    Case("matmul-96x128x64x128", "batched_matmul", normal((96, 128, 64), (96, 64, 128)), 2e-4, ratio=1.15),
    Case("softmax-4096x1024", "row_softmax", normal((4096, 1024)), 1e-6, ratio=1.0, kernels=1),
    Case("norm-gelu-4096x768", "norm_gelu", normal((4096, 768), (768,), (768,)), 2e-5, ratio=1.0, kernels=1),
    Case("trivial-call", "add", normal((4,), (4,)), 0.0, seconds=5e-6),
    _gpt2_case(
        "gpt2-128",
        "gpt2",
        partial(gpt2_inputs, 128),
        5e-3,
        ratio=1.25,
        spare_megabytes=300,
        other_inputs=partial(gpt2_inputs, 77),
        source=GPT2_SOURCE,
        kina_function="forward",
        build_seconds=10,
        reference="transformers",
        peers=PEERS,
    ),
    Case(
        "mlp-gradient",
        "mlp_gradient",
        partial(mlp_inputs, 256, 784, 1024, 10),
        1e-4,
        ratio=1.0,
        source=GRADIENTS_SOURCE,
        memory_peer="torch",
        variant=Variant("forward pass", "mlp_loss", same_result=False, ratio=GRADIENT_RATIO),
        reference="torch",
        peers=("torch", "jax"),
    ),
    Case(
        "checkpoint",
        "checkpointed_gradient",
        partial(tower_inputs, 2048, 12, 128),
        1e-4,
        source=GRADIENTS_SOURCE,
        variant=Variant("no checkpoint", "tower_gradient", heap_ratio=0.5),
        reference="torch",
        peers=(),
    ),
    _gpt2_case(
        "gpt2-gradient",
        "gpt2_gradient",
        partial(gpt2_inputs, 128 + 1),
        1e-3,
        source=GPT2_TRAINING_SOURCE,
        kina_function="gradient",
        variant=Variant("forward pass", "loss", same_result=False, ratio=GRADIENT_RATIO),
        reference="transformers",
        peers=(),
    ),
    _gpt2_case(
        "gpt2-step",
        "gpt2_training",
        partial(gpt2_texts, 128),
        1e-3,
        ratio=1.0,
        source=GPT2_TRAINING_SOURCE,
        kina_function="train",
        memory_peer="torch",
        variant=Variant("steps from Python", "step"),
        trains=True,
        reference="torch",
        peers=("torch", "jax"),
    ),
)

CHECK_CASE = "gpt2-check"
CHECK_SECONDS = 0.2
