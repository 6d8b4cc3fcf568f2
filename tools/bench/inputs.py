"""The cases' inputs, the same in every process. A `Path` stands for the tensors of that file."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from scipy.sparse import csr_array
from tokenizers import Tokenizer

GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
RESNET18 = "timm/resnet18.a1_in1k"
GPT2_HEADS = 12
GPT2_RATE = 1e-4

_VOCABULARIES = {GPT2: 50257, SMOLLM2: 49152}


def _download(repository: str, name: str = "model.safetensors") -> Path:
    cached = try_to_load_from_cache(repository, name)
    return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name))


def is_parameter(key: str) -> bool:
    """GPT-2's file also holds a causal mask for each layer."""
    return not key.endswith(".attn.bias")


def bytes_read_per_token(checkpoint: Path) -> int:
    """Every parameter but the table of positions. The table of tokens is read whole, as the last layer."""
    with checkpoint.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    keys = [key for key in header if is_parameter(key) and key not in ("__metadata__", "wpe.weight")]
    return sum(end - start for start, end in (header[key]["data_offsets"] for key in keys))


def normal(*shapes: tuple[int, ...]) -> list[Any]:
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, dtype=np.float32) for shape in shapes]


def text(repository: str, length: int) -> list[Any]:
    return [_download(repository), np.random.default_rng(0).integers(_VOCABULARIES[repository], size=length)]


def prompt(repository: str) -> list[Any]:
    """Eight tokens with one plain continuation, so that rounding to `bf16` changes no choice."""
    tokenizer = Tokenizer.from_file(str(_download(repository, "tokenizer.json")))
    return [_download(repository), np.array(tokenizer.encode("one, two, three, four,").ids)]


def gpt2_texts(count: int, length: int) -> list[Any]:
    """Two texts in turn, so that the loss falls steeply and a fault in the optimiser shows."""
    checkpoint, tokens = text(GPT2, 2 * (length + 1))
    return [checkpoint, np.resize(tokens, (count, length + 1))]


def image(side: int) -> list[Any]:
    return [_download(RESNET18), *normal((1, 3, side, side))]


def mlp(batch: int, width: int, hidden: int, classes: int) -> list[Any]:
    x, w1, b1, w2, b2 = normal((batch, width), (width, hidden), (hidden,), (hidden, classes), (classes,))
    # On this grid the first layer's sums are exact, so every framework finds the same side of ReLU's kink.
    x, w1, b1 = np.round(x * 16) / 16, np.round(w1 * 32) / 1024, np.round(b1 * 32) / 1024 + 2**-15
    return [{"w1": w1, "b1": b1, "w2": w2 / hidden**0.5, "b2": b2}, x, np.arange(batch) % classes]


def tower(batch: int, layers: int, width: int) -> list[Any]:
    x, up, down = normal((batch, width), (layers, width, 4 * width), (layers, 4 * width, width))
    return [{"up": up / width**0.5, "down": down / (4 * width * layers) ** 0.5}, x]


def mixture(tokens: int, width: int, hidden: int, experts: int, skew: float) -> list[Any]:
    """A layer with its input, and the rows for dense products. Expert e is favoured as `(e + 1) ** -skew`."""
    shapes = (tokens, width), (width, experts), (experts, width, hidden), (experts, hidden, width)
    x, gate, up, down = normal(*shapes)
    # On this grid the router's sums are exact and never equal, so every framework chooses the same experts.
    x, gate = np.round(x * 16) / 16, np.round(gate * 1024 / width**0.5) / 1024
    ranks = np.arange(experts)
    x[:, 0], gate[0] = 1, np.round(-skew * np.log1p(ranks) * 16) / 16 + ranks * 2.0**-18
    return [{"x": x, "gate": gate, "up": up / width**0.5, "down": down / hidden**0.5}, np.tile(x, (2, 1))]


def sparse(side: int, entries: int, skew: float, matrices: int, *shapes: tuple[int, ...]) -> list[Any]:
    """Square matrices and then dense tensors. The r-th fullest row or column is filled as `r ** -skew`."""
    random, weights = np.random.default_rng(1), np.arange(1, side + 1) ** -skew

    def matrix() -> Any:
        rows, columns = (
            random.choice(side, 2 * entries, p=random.permutation(weights / weights.sum())) for _ in "rc"
        )
        _, firsts = np.unique(rows * side + columns, return_index=True)
        kept = np.sort(firsts)[:entries]
        values = random.standard_normal(len(kept), dtype=np.float32)
        return csr_array(
            (values, (rows[kept].astype(np.int32), columns[kept].astype(np.int32))), shape=(side, side)
        )

    return [*(matrix() for _ in range(matrices)), *normal(*shapes)]


def triangles(side: int, both: bool) -> list[Any]:
    left, right = normal((side, side), (side, side))
    return [np.tril(left), np.tril(right) if both else right]


def heads(count: int, length: int, width: int) -> list[Any]:
    """Queries, keys and values."""
    return normal(*[(count, length, width)] * 3)


def ones(rows: int, columns: int) -> list[Any]:
    return [np.ones((rows, columns), np.float32)]
