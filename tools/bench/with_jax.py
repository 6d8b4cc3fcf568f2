"""The cases in JAX: each under `jit`, with its inputs already on the device."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from .cases import GPT2_HEADS, Case
from .with_numpy import layer_count, load


def prepare(case: Case) -> Callable[[], Any]:
    function = jax.jit(globals()[case.function])
    arguments = jax.device_put(load(case))
    return lambda: function(*arguments).block_until_ready()


matmul = batched_matmul = jnp.matmul
add = jnp.add
row_softmax = jax.nn.softmax


def norm_gelu(x: Any, weight: Any, bias: Any) -> Any:
    return jax.nn.gelu(_layer_norm(x, weight, bias))


def gpt2(p: dict[str, Any], tokens: Any) -> Any:
    def linear(name: str, x: Any) -> Any:
        return x @ p[f"{name}.weight"] + p[f"{name}.bias"]

    def norm(name: str, x: Any) -> Any:
        return _layer_norm(x, p[f"{name}.weight"], p[f"{name}.bias"])

    length = len(tokens)
    visible = jnp.tri(length, dtype=bool)
    x = p["wte.weight"][tokens] + p["wpe.weight"][:length]
    for layer in range(layer_count(p)):
        qkv = linear(f"h.{layer}.attn.c_attn", norm(f"h.{layer}.ln_1", x))
        q, k, v = qkv.reshape(length, 3, GPT2_HEADS, -1).transpose(1, 2, 0, 3)
        mixed = jax.nn.softmax(jnp.where(visible, q @ k.mT / math.sqrt(q.shape[-1]), -jnp.inf)) @ v
        x += linear(f"h.{layer}.attn.c_proj", mixed.transpose(1, 0, 2).reshape(length, -1))
        hidden = jax.nn.gelu(linear(f"h.{layer}.mlp.c_fc", norm(f"h.{layer}.ln_2", x)))
        x += linear(f"h.{layer}.mlp.c_proj", hidden)
    return jnp.einsum("sd,vd->sv", norm("ln_f", x), p["wte.weight"])


def _layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return jax.nn.standardize(x, epsilon=1e-5) * weight + bias
