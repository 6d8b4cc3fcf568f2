"""The cases in JAX: each under `jit`, with its inputs already on the device."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import sparse

from . import resnet
from .cases import Case
from .inputs import GPT2_HEADS, GPT2_RATE
from .with_numpy import layer_count, load


def prepare(case: Case) -> Callable[..., Any]:
    arrays = [sparse.BCSR.from_scipy_sparse(x) if hasattr(x, "indptr") else x for x in load(case)]
    if case.function == "resnet18":
        arrays = [{key: _filter(value) for key, value in resnet.folded(arrays[0]).items()}, _image(arrays[1])]
    elif case.function == "convolution":
        arrays = [_image(arrays[0]), _filter(arrays[1])]
    arguments = jax.device_put(arrays)
    if case.steps:
        return gpt2_training(*arguments)
    function = jax.jit(globals()[case.function])
    if case.function == "convolution":  # A view in the others' order, which copies nothing.
        return lambda: np.asarray(function(*arguments)).transpose(0, 3, 1, 2)
    return lambda: jax.block_until_ready(function(*arguments))


def _image(x: Any) -> Any:
    """Images and filters get their channels last, as XLA's convolutions prefer."""
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1))


def _filter(w: Any) -> Any:
    return np.ascontiguousarray(w.transpose(2, 3, 1, 0)) if w.ndim == 4 else w


matmul = batched_matmul = jnp.matmul
sparse_vector = sparse_dense = operator.matmul
add = jnp.add
row_softmax = jax.nn.softmax
row_means = partial(jnp.mean, axis=-1)


def sampled(s: Any, q: Any, k: Any) -> Any:
    rows, columns = s.to_bcoo().indices.T
    return sparse.BCSR((s.data * jnp.sum(q[rows] * k[columns], -1), s.indices, s.indptr), shape=s.shape)


def norm_gelu(x: Any, weight: Any, bias: Any) -> Any:
    return jax.nn.gelu(_layer_norm(x, weight, bias))


def causal_attention(q: Any, k: Any, v: Any) -> Any:
    visible = jnp.tri(q.shape[-2], dtype=bool)
    return jax.nn.softmax(jnp.where(visible, q @ k.mT / math.sqrt(q.shape[-1]), -jnp.inf)) @ v


def distances(a: Any, b: Any) -> Any:
    return jnp.sqrt(jnp.maximum(jnp.vecdot(a, a)[:, None] + jnp.vecdot(b, b) - 2 * (a @ b.T), 0))


def convolution(x: Any, w: Any, stride: int = 1) -> Any:
    padding, layouts = [(len(w) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, w, (stride, stride), padding, dimension_numbers=layouts)


def resnet18(p: dict[str, Any], images: Any) -> Any:
    return resnet.forward(_Layers(p), images)


@dataclass(frozen=True)
class _Layers:
    p: dict[str, Any]

    def convolve(self, x: Any, name: str, stride: int) -> Any:
        return convolution(x, self.p[f"{name}.weight"], stride) + self.p[f"{name}.bias"]

    def relu(self, x: Any) -> Any:
        return jax.nn.relu(x)

    def add(self, x: Any, shortcut: Any) -> Any:
        return x + shortcut

    def pool(self, x: Any) -> Any:
        padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)

    def classify(self, x: Any) -> Any:
        return x.mean((1, 2)) @ self.p["fc.weight"].T + self.p["fc.bias"]


def gpt2(p: dict[str, Any], tokens: Any) -> Any:
    def linear(name: str, x: Any) -> Any:
        return x @ p[f"{name}.weight"] + p[f"{name}.bias"]

    def norm(name: str, x: Any) -> Any:
        return _layer_norm(x, p[f"{name}.weight"], p[f"{name}.bias"])

    length = len(tokens)
    x = p["wte.weight"][tokens] + p["wpe.weight"][:length]
    for layer in range(layer_count(p)):
        qkv = linear(f"h.{layer}.attn.c_attn", norm(f"h.{layer}.ln_1", x))
        mixed = causal_attention(*qkv.reshape(length, 3, GPT2_HEADS, -1).transpose(1, 2, 0, 3))
        x += linear(f"h.{layer}.attn.c_proj", mixed.transpose(1, 0, 2).reshape(length, -1))
        hidden = jax.nn.gelu(linear(f"h.{layer}.mlp.c_fc", norm(f"h.{layer}.ln_2", x)))
        x += linear(f"h.{layer}.mlp.c_proj", hidden)
    return jnp.einsum("sd,vd->sv", norm("ln_f", x), p["wte.weight"])


def mlp_gradient(p: dict[str, Any], x: Any, labels: Any) -> Any:
    def loss(p: dict[str, Any]) -> Any:
        return _cross_entropy(jax.nn.relu(x @ p["w1"] + p["b1"]) @ p["w2"] + p["b2"], labels)

    return jax.value_and_grad(loss)(p)


def gpt2_training(p: dict[str, Any], texts: Any) -> Callable[[int], Any]:
    def advance(p: Any, first: Any, second: Any, count: Any, text: Any) -> Any:
        loss, slopes = jax.value_and_grad(lambda p: _cross_entropy(gpt2(p, text[:-1]), text[1:]))(p)
        count += 1
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, slopes)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, slopes)
        return (jax.tree.map(partial(_adamw, count), p, first, second), first, second, count), loss

    compiled = jax.jit(advance, donate_argnums=(0, 1, 2))
    state = (p, jax.tree.map(jnp.zeros_like, p), jax.tree.map(jnp.zeros_like, p), jnp.float32(0))
    rows = list(texts)

    def step(text: Any) -> Any:
        nonlocal state
        state, loss = jax.block_until_ready(compiled(*state, text))
        return float(loss)

    return lambda steps: [step(text) for text in rows[:steps]]


def _adamw(count: Any, p: Any, first: Any, second: Any) -> Any:
    """With PyTorch's defaults."""
    scale = jnp.sqrt(second) * jax.lax.rsqrt(1 - 0.999**count) + 1e-8
    return p * (1 - GPT2_RATE * 0.01) - GPT2_RATE / (1 - 0.9**count) * first / scale


def _cross_entropy(logits: Any, labels: Any) -> Any:
    return jnp.mean(jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, labels[:, None], -1)[:, 0])


def _layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return jax.nn.standardize(x, epsilon=1e-5) * weight + bias
