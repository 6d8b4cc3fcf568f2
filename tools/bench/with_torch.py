"""The cases in eager PyTorch, with its fused operators and without autograd."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from .cases import GPT2_HEADS, Case
from .with_numpy import layer_count, load


def prepare(case: Case) -> Callable[[], Any]:
    torch.set_grad_enabled(False)
    return partial(globals()[case.function], *map(_tensors, load(case)))


def _tensors(value: Any) -> Any:
    return (
        {key: _tensors(leaf) for key, leaf in value.items()}
        if isinstance(value, dict)
        else torch.tensor(value)
    )


matmul = batched_matmul = torch.matmul
add = torch.add


def row_softmax(x: Any) -> Any:
    return torch.softmax(x, -1)


def norm_gelu(x: Any, weight: Any, bias: Any) -> Any:
    return functional.gelu(functional.layer_norm(x, x.shape[-1:], weight, bias), approximate="tanh")


def gpt2(p: dict[str, Any], tokens: Any) -> Any:
    def linear(name: str, x: Any) -> Any:
        return torch.addmm(p[f"{name}.bias"], x, p[f"{name}.weight"])

    def norm(name: str, x: Any) -> Any:
        return functional.layer_norm(x, x.shape[-1:], p[f"{name}.weight"], p[f"{name}.bias"])

    length = len(tokens)
    x = p["wte.weight"][tokens] + p["wpe.weight"][:length]
    for layer in range(layer_count(p)):
        qkv = linear(f"h.{layer}.attn.c_attn", norm(f"h.{layer}.ln_1", x))
        q, k, v = qkv.view(1, length, 3, GPT2_HEADS, -1).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x += linear(f"h.{layer}.attn.c_proj", mixed.transpose(1, 2).reshape(length, -1))
        hidden = functional.gelu(
            linear(f"h.{layer}.mlp.c_fc", norm(f"h.{layer}.ln_2", x)), approximate="tanh"
        )
        x += linear(f"h.{layer}.mlp.c_proj", hidden)
    return functional.linear(norm("ln_f", x), p["wte.weight"])
