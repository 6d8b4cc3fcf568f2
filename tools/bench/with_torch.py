"""The cases in eager PyTorch, with its fused operators and with autograd only where it is needed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from .cases import GPT2_HEADS, GPT2_RATE, Case
from .with_numpy import layer_count, load


def prepare(case: Case) -> Callable[..., Any]:
    torch.set_grad_enabled(False)
    call = partial(globals()[case.function], *map(_tensors, load(case)))
    return call() if case.trains else call


def _tensors(value: Any) -> Any:
    """Copies, for PyTorch's alignment. Each original goes at once, so as not to add to the peak memory."""
    if isinstance(value, dict):
        return {key: _tensors(value.pop(key)) for key in list(value)}
    return torch.tensor(value)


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
    x = functional.embedding(tokens, p["wte.weight"]) + p["wpe.weight"][:length]
    for layer in range(layer_count(p)):
        qkv = linear(f"h.{layer}.attn.c_attn", norm(f"h.{layer}.ln_1", x))
        q, k, v = qkv.view(1, length, 3, GPT2_HEADS, -1).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(f"h.{layer}.attn.c_proj", mixed.transpose(1, 2).reshape(length, -1))
        hidden = functional.gelu(
            linear(f"h.{layer}.mlp.c_fc", norm(f"h.{layer}.ln_2", x)), approximate="tanh"
        )
        x = x + linear(f"h.{layer}.mlp.c_proj", hidden)
    return functional.linear(norm("ln_f", x), p["wte.weight"])


def value_and_grad(loss: Callable[[], Any], p: dict[str, Any]) -> Any:
    leaves = [leaf.requires_grad_() for leaf in p.values()]
    with torch.enable_grad():
        value = loss()
    return value.detach(), dict(zip(p, torch.autograd.grad(value, leaves), strict=True))


def mlp_gradient(p: dict[str, Any], x: Any, labels: Any) -> Any:
    def loss() -> Any:
        hidden = torch.addmm(p["b1"], x, p["w1"]).relu_()
        return functional.cross_entropy(torch.addmm(p["b2"], hidden, p["w2"]), labels)

    return value_and_grad(loss, p)


def checkpointed_gradient(p: dict[str, Any], x: Any) -> Any:
    """Only the reference for the result, so it keeps everything."""

    def loss() -> Any:
        y = x
        for up, down in zip(p["up"], p["down"], strict=True):
            y = y + functional.gelu(y @ up, approximate="tanh") @ down
        return y.square().mean()

    return value_and_grad(loss, p)


def gpt2_training(p: dict[str, Any], texts: Any) -> Callable[[int], Any]:
    optimiser = torch.optim.AdamW([leaf.requires_grad_() for leaf in p.values()], GPT2_RATE, fused=True)

    def step(text: Any) -> Any:
        with torch.enable_grad():
            loss = functional.cross_entropy(gpt2(p, text[:-1]), text[1:])
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.item()

    return lambda steps: [step(text) for text in texts[:steps]]
