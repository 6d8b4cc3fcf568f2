"""The cases of the GPU benchmark: seeded inputs on the device, and what PyTorch does with them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

_PROGRAMS = Path(__file__).with_name("gpu.kina")
_GPT2 = Path(__file__).parents[2] / "examples" / "gpt2.kina"


@dataclass(frozen=True)
class Case:
    """`tolerance` bounds the largest error over the largest element, and `most` the ratio of the times."""

    title: str
    file: Path
    function: str
    arguments: tuple[Any, ...]
    peer: Callable[..., Any]
    tolerance: float
    most: float = 2
    keywords: dict[str, int] = field(default_factory=dict)


def cases(place: Any, tiny: bool) -> Iterator[Case]:
    random = torch.Generator().manual_seed(0)

    def normal(*shape: int, dtype: Any = torch.float32) -> Any:
        return torch.randn(shape, generator=random).to(place, dtype)

    side = 40 if tiny else 4096
    pair = tuple(normal(side, side, dtype=torch.bfloat16) for _ in "ab")
    yield Case(f"matmul bf16 {side} cubed", _PROGRAMS, "matmul", pair, torch.matmul, 1e-2, 1.25)

    rows, columns = (5, 24) if tiny else (16384, 4096)
    x, size = normal(rows, columns), f"f32 {rows} x {columns}"
    yield Case(f"softmax {size}", _PROGRAMS, "row_softmax", (x,), partial(torch.softmax, dim=-1), 1e-4)
    yield Case(f"layer norm {size}", _PROGRAMS, "norm", (x, normal(columns), normal(columns)), _norm, 1e-4)

    shape = (2, 20, 16) if tiny else (64, 2048, 64)
    triple = tuple(normal(*shape, dtype=torch.bfloat16) for _ in "qkv")
    title = "causal attention bf16 {} heads x {} x {}".format(*shape)
    yield Case(title, _PROGRAMS, "attention", triple, _attention, 2e-2)

    words, length, width, layers, heads = (23, 6, 16, 2, 2) if tiny else (50257, 1024, 768, 12, 12)
    weights, origin = (None, "") if tiny else _checkpoint()
    if weights is None:
        weights = {
            key: normal(*shape) * 0.05 + ("ln_" in key and key.endswith("weight"))
            for key, shape in _gpt2_shapes(words, length, width, layers)
        }
        origin = f"seeded random weights{origin}"
    weights = {key: each.to(place) for key, each in weights.items()}
    tokens = torch.randint(words, (length,), generator=random).to(place)
    title = f"GPT-2 f32 {length} tokens, {origin}"
    yield Case(title, _GPT2, "forward", (weights, tokens), partial(_gpt2, heads), 1e-3, keywords={"H": heads})


def _norm(x: Any, weight: Any, bias: Any) -> Any:
    return functional.layer_norm(x, weight.shape, weight, bias)


def _attention(q: Any, k: Any, v: Any) -> Any:
    """With a batch axis, without which PyTorch passes over its fused kernels."""
    return functional.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]


def _gpt2(heads: int, weights: dict[str, Any], tokens: Any) -> Any:
    def norm(name: str, x: Any) -> Any:
        return _norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def linear(name: str, x: Any) -> Any:
        return torch.addmm(weights[f"{name}.bias"], x, weights[f"{name}.weight"])

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][: len(tokens)]
    for block in (key.removesuffix(".ln_1.bias") for key in _in_order(weights, ".ln_1.bias")):
        joint = linear(f"{block}.attn.c_attn", norm(f"{block}.ln_1", x))
        mixed = _attention(*joint.view(len(x), 3, heads, -1).permute(1, 2, 0, 3))
        x = x + linear(f"{block}.attn.c_proj", mixed.transpose(0, 1).reshape(x.shape))
        hidden = functional.gelu(linear(f"{block}.mlp.c_fc", norm(f"{block}.ln_2", x)), approximate="tanh")
        x = x + linear(f"{block}.mlp.c_proj", hidden)
    return norm("ln_f", x) @ weights["wte.weight"].T


def _in_order(weights: dict[str, Any], ending: str) -> list[str]:
    return sorted((key for key in weights if key.endswith(ending)), key=lambda key: int(key.split(".")[1]))


def _gpt2_shapes(words: int, length: int, width: int, layers: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    yield from (("wte.weight", (words, width)), ("wpe.weight", (length, width)))
    blocks = [f"h.{layer}" for layer in range(layers)]
    for name in ("ln_f", *(f"{block}.ln_{which}" for block in blocks for which in "12")):
        yield from ((f"{name}.weight", (width,)), (f"{name}.bias", (width,)))
    linears = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for block in blocks:
        for name, (inputs, outputs) in linears.items():
            yield f"{block}.{name}.weight", (inputs * width, outputs * width)
            yield f"{block}.{name}.bias", (outputs * width,)


def _checkpoint() -> tuple[dict[str, Any] | None, str]:
    """GPT-2's weights and where they are from, or why there are none."""
    import kina

    try:
        from .inputs import GPT2, is_parameter, text

        weights = kina.read(text(GPT2, 1)[0])
    except Exception as error:  # Each version of the hub's client has its own ways to be offline.
        return None, f" (no checkpoint: {type(error).__name__})"
    assert isinstance(weights, dict)
    return {
        key: torch.tensor(each) for key, each in weights.items() if is_parameter(key)
    }, f"weights of {GPT2}"
