"""The cases in NumPy, working in place wherever that saves a temporary."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from .cases import GPT2_HEADS, Case


def prepare(case: Case) -> Callable[[], Any]:
    return partial(globals()[case.function], *load(case))


def load(case: Case) -> list[Any]:
    """The case's inputs as arrays, and dictionaries of arrays."""
    return [_parameters(value) if isinstance(value, Path) else value for value in case.inputs()]


def _parameters(checkpoint: Path) -> dict[str, Any]:
    """GPT-2's file also holds a causal mask for each layer, which is not to be trained."""
    return {key: value for key, value in load_file(checkpoint).items() if not key.endswith(".attn.bias")}


def layer_count(weights: dict[str, Any]) -> int:
    return sum(key.endswith(".ln_1.weight") for key in weights)


matmul = batched_matmul = np.matmul
add = np.add


def row_softmax(x: Any) -> Any:
    y = x - x.max(-1, keepdims=True)
    np.exp(y, out=y)
    y /= y.sum(-1, keepdims=True)
    return y


def norm_gelu(x: Any, weight: Any, bias: Any) -> Any:
    return _gelu(_layer_norm(x, weight, bias))


def gpt2(p: dict[str, Any], tokens: Any) -> Any:
    def linear(name: str, x: Any) -> Any:
        y = x @ p[f"{name}.weight"]
        y += p[f"{name}.bias"]
        return y

    def norm(name: str, x: Any) -> Any:
        return _layer_norm(x, p[f"{name}.weight"], p[f"{name}.bias"])

    length = len(tokens)
    mask = np.triu(np.full((length, length), -np.inf, np.float32), 1)
    x = p["wte.weight"][tokens] + p["wpe.weight"][:length]
    for layer in range(layer_count(p)):
        qkv = linear(f"h.{layer}.attn.c_attn", norm(f"h.{layer}.ln_1", x))
        q, k, v = qkv.reshape(length, 3, GPT2_HEADS, -1).transpose(1, 2, 0, 3)
        mixed = row_softmax(q @ k.mT / math.sqrt(q.shape[-1]) + mask) @ v
        x += linear(f"h.{layer}.attn.c_proj", mixed.transpose(1, 0, 2).reshape(length, -1))
        x += linear(f"h.{layer}.mlp.c_proj", _gelu(linear(f"h.{layer}.mlp.c_fc", norm(f"h.{layer}.ln_2", x))))
    return norm("ln_f", x) @ p["wte.weight"].T


def _layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    y = x - x.mean(-1, keepdims=True)
    y /= np.sqrt(np.vecdot(y, y)[..., None] / x.shape[-1] + 1e-5)
    y *= weight
    y += bias
    return y


def _gelu(x: Any) -> Any:
    y = x * x
    y *= 0.044715 * math.sqrt(2 / math.pi)
    y += math.sqrt(2 / math.pi)
    y *= x
    np.tanh(y, out=y)
    y += 1
    y *= x
    y *= 0.5
    return y
