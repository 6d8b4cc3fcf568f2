"""The table of cases. To add one, add a row here and a function of its name to each framework."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

from . import inputs
from .inputs import GPT2, GPT2_HEADS, SMOLLM2, normal

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
GPT2_SOURCE = EXAMPLES / "gpt2.kina"
GRADIENTS_SOURCE = Path(__file__).parent / "gradients.kina"

# Each runs on the framework that its name starts with.
PEERS = ("numpy", "torch", "jax", "transformers", "transformers-bf16", "onnxruntime")
# The most time that a built library may take, over the JIT's.
LIBRARY_RATIO = 1.1
# The most time that a loss and its gradient may take, over the loss alone.
GRADIENT_RATIO = 3.2
# The most time over the fastest peer's: for any case of the suite, and for their geometric mean.
SUITE_WORST_RATIO = 1.05
SUITE_MEAN_RATIO = 0.65
# The least share of the memory's bandwidth, in percent, at which decoding must read the weights.
DECODING_SHARE = 80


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
class Steps:
    """For a case that is prepared as a function from a number of steps to a result for each.

    The first `checked` results are compared. A step's time is from the difference between a run of `long`
    steps and one of `short`. The steps train a model, or else decode tokens.
    """

    checked: int
    short: int
    long: int
    train: bool = False


@dataclass(frozen=True)
class Case:
    """`function` is called on `inputs()`, for at most `rounds` rounds.

    Each result must be within `tolerance` of the `reference` peer's, or within `bf16_tolerance` for a peer
    that computes in `bf16`. The targets are optional: `ratio` over the fastest peer, `seconds` for a call,
    `kernels`, `heap_megabytes`, and `spare_megabytes` beyond the weights. `choices` are the bindings that
    `kina build` needs, and `build_seconds` its target. The peak memory may be at most that of `memory_peer`.

    `operations` is the least count of multiplications and additions in the case's products.

    A result that is a loss and its gradient is compared tensor by tensor, relative to the largest element.
    """

    name: str
    function: str
    inputs: Callable[[], list[Any]]
    tolerance: float
    ratio: float | None = None
    operations: int | None = None
    seconds: float | None = None
    kernels: int | None = None
    spare_megabytes: int | None = None
    heap_megabytes: int | None = None
    other_inputs: Callable[[], list[Any]] | None = None
    source: Path = Path(__file__).parent / "programs.kina"
    kina_function: str | None = None
    dimensions: tuple[tuple[str, int], ...] = ()
    choices: tuple[str, ...] = ()
    build_seconds: float | None = None
    memory_peer: str | None = None
    variant: Variant | None = None
    steps: Steps | None = None
    rounds: int | None = None
    repository: str | None = None
    bf16: bool = False
    bf16_tolerance: float = 0.0
    reference: str = "numpy"
    peers: tuple[str, ...] = ("numpy", "torch", "jax")


_suite_case = partial(Case, ratio=SUITE_WORST_RATIO)
_gpt2_case = partial(
    Case, repository=GPT2, dimensions=(("H", GPT2_HEADS),), choices=("L=12",), reference="transformers"
)
_smollm2_case = partial(
    Case,
    repository=SMOLLM2,
    source=EXAMPLES / "smollm2.kina",
    dimensions=(("E", 64),),
    choices=("L=30",),
    reference="transformers",
    peers=("transformers", "transformers-bf16"),
)
_DECODING = Steps(checked=16, short=1, long=33)
_TRAINING = Steps(checked=10, short=1, long=4, train=True)


def _matmul_case(*sizes: int, tolerance: float) -> Case:
    *batch, rows, depth, columns = sizes
    return _suite_case(
        "matmul-" + ("x".join(map(str, sizes)) if batch or len(set(sizes)) > 1 else str(rows)),
        "batched_matmul" if batch else "matmul",
        partial(normal, (*batch, rows, depth), (*batch, depth, columns)),
        tolerance,
        operations=2 * prod(sizes),
    )


SUITE = (
    _matmul_case(2048, 2048, 2048, tolerance=2e-3),
    _matmul_case(509, 1021, 769, tolerance=1e-3),
    _matmul_case(8, 768, 3072, tolerance=1e-3),
    _matmul_case(16, 256, 256, 256, tolerance=5e-4),
    _matmul_case(96, 128, 64, 128, tolerance=2e-4),
    Case("softmax-4096x1024", "row_softmax", partial(normal, (4096, 1024)), 1e-6, ratio=1.0, kernels=1),
    Case(
        "norm-gelu-4096x768",
        "norm_gelu",
        partial(normal, (4096, 768), (768,), (768,)),
        2e-5,
        ratio=1.0,
        kernels=1,
    ),
    Case(
        "attention-12x1024x64",
        "causal_attention",
        partial(inputs.heads, 12, 1024, 64),
        2e-5,
        ratio=0.5,
        operations=2 * 12 * 1024 * 1025 * 64,
    ),
    _suite_case(
        "distances-2048x2048x64",
        "distances",
        partial(normal, (2048, 64), (2048, 64)),
        1e-4,
        operations=2 * 2048 * 2048 * 64,
    ),
    _suite_case(
        "conv-8x64x56x56",
        "convolution",
        partial(normal, (8, 64, 56, 56), (64, 64, 3, 3)),
        1e-3,
        operations=2 * 8 * 56 * 56 * 64 * 64 * 9,
    ),
    Case(
        "mlp-gradient",
        "mlp_gradient",
        partial(inputs.mlp, 256, 784, 1024, 10),
        1e-4,
        ratio=1.0,
        operations=2 * 256 * 1024 * (2 * 784 + 3 * 10),
        source=GRADIENTS_SOURCE,
        memory_peer="torch",
        variant=Variant("forward pass", "mlp_loss", same_result=False, ratio=GRADIENT_RATIO),
        reference="torch",
    ),
)

MODELS = (
    _gpt2_case(
        "gpt2-128",
        "gpt2",
        partial(inputs.text, GPT2, 128),
        5e-3,
        ratio=0.85,
        operations=2 * 128 * 768 * (12 * (12 * 768 + 129) + 50257),
        spare_megabytes=300,
        other_inputs=partial(inputs.text, GPT2, 77),
        source=GPT2_SOURCE,
        kina_function="forward",
        build_seconds=10,
        peers=("numpy", "torch", "jax", "transformers"),
    ),
    _smollm2_case(
        "smollm2-128",
        "forward",
        partial(inputs.text, SMOLLM2, 128),
        5e-3,
        ratio=0.6,
        operations=2 * 128 * 576 * (30 * (2 * 576 + 2 * 192 + 3 * 1536 + 129) + 49152),
        bf16_tolerance=4.0,
    ),
    Case(
        "resnet18",
        "resnet18",
        partial(inputs.image, 224),
        1e-3,
        ratio=1.0,
        operations=2 * 1_814_073_344,
        source=EXAMPLES / "resnet18.kina",
        kina_function="forward",
        reference="torch",
        peers=("torch", "jax", "onnxruntime"),
    ),
)

DECODING = (
    _gpt2_case(
        "gpt2-decode",
        "greedy",
        partial(inputs.prompt, GPT2),
        0,
        source=EXAMPLES / "gpt2_generation.kina",
        steps=_DECODING,
        rounds=3,
        peers=("transformers",),
    ),
    _smollm2_case("smollm2-decode", "greedy", partial(inputs.prompt, SMOLLM2), 0, steps=_DECODING, rounds=3),
)

GRADIENTS = (
    Case(
        "checkpoint",
        "checkpointed_gradient",
        partial(inputs.tower, 2048, 12, 128),
        1e-4,
        source=GRADIENTS_SOURCE,
        variant=Variant("no checkpoint", "tower_gradient", heap_ratio=0.5),
        rounds=3,
        reference="torch",
        peers=(),
    ),
    _gpt2_case(
        "gpt2-gradient",
        "gpt2_gradient",
        partial(inputs.text, GPT2, 128 + 1),
        1e-3,
        source=EXAMPLES / "gpt2_training.kina",
        kina_function="gradient",
        variant=Variant("forward pass", "loss", same_result=False, ratio=GRADIENT_RATIO),
        peers=(),
    ),
    _gpt2_case(
        "gpt2-step",
        "gpt2_training",
        partial(inputs.gpt2_texts, _TRAINING.checked, 128),
        5e-3,
        ratio=1.0,
        source=EXAMPLES / "gpt2_training.kina",
        kina_function="train",
        memory_peer="torch",
        variant=Variant("steps from Python", "step"),
        steps=_TRAINING,
        rounds=3,
        reference="torch",
        peers=("torch", "jax"),
    ),
)

ROUTING = tuple(
    Case(
        f"mixture-{name}",
        "mixture_gradient",
        partial(inputs.mixture, 4096, 512, 1024, 16, skew),
        1e-4,
        ratio=0.7,
        operations=6 * 2 * (2 * 4096) * 512 * 1024,
        source=Path(__file__).parent / "routing.kina",
        variant=Variant("dense products", "dense_products", same_result=False, ratio=1.25),
        reference="torch",
        peers=("torch",),
    )
    for name, skew in (("balanced", 0.0), ("skewed", 1.5))
)

_sparse_case = partial(Case, source=Path(__file__).parent / "sparse.kina")
_SIDE, _ENTRIES, _COLUMNS = 100_000, 1_000_000, 64


def _sparse_cases(pattern: str, skew: float) -> tuple[Case, ...]:
    def operands(matrices: int, *shapes: tuple[int, ...]) -> Callable[[], list[Any]]:
        return partial(inputs.sparse, _SIDE, _ENTRIES, skew, matrices, *shapes)

    tall = (_SIDE, _COLUMNS)
    return (
        _sparse_case(f"spmv-{pattern}", "sparse_vector", operands(1, (_SIDE,)), 2e-3, ratio=0.8),
        _sparse_case(f"spmm-{pattern}", "sparse_dense", operands(1, tall), 4e-3, ratio=0.8),
        _sparse_case(f"sampled-{pattern}", "sampled", operands(1, tall, tall), 1e-2, ratio=0.8),
        # JAX's product of two sparse matrices needs memory for every pair of their entries.
        _sparse_case(
            f"spgemm-{pattern}", "sparse_sparse", operands(2), 1e-2, ratio=1.0, peers=("numpy", "torch")
        ),
        _sparse_case(
            f"spmm-gradient-{pattern}",
            "sparse_gradient",
            operands(1, tall),
            2e-2,
            heap_megabytes=300,
            peers=(),
        ),
    )


SPARSE = (
    *_sparse_cases("uniform", 0.0),
    *_sparse_cases("power-law", 0.75),
    *(
        _sparse_case(
            f"lower-{right}-2048",
            f"lower_{right}",
            partial(inputs.triangles, 2048, right == "lower"),
            2e-3,
            variant=Variant("dense product", "matmul", ratio=0.65),
            peers=(),
        )
        for right in ("dense", "lower")
    ),
)

KERNELS = tuple(
    Case(
        f"kernel-matmul-{name}",
        "matmul",
        partial(normal, (rows, depth), (depth, columns)),
        2e-3,
        operations=2 * rows * depth * columns,
        source=EXAMPLES / "kernels.kina",
        variant=Variant("automatic product", "automatic", ratio=1.15),
        peers=(),
    )
    for name, (rows, depth, columns) in (("2048", (2048, 2048, 2048)), ("509x1021x769", (509, 1021, 769)))
)

TRIVIAL_CALL = Case("trivial-call", "add", partial(normal, (4,), (4,)), 0.0, seconds=5e-6)
