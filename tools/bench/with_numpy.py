"""The cases in NumPy, working in place wherever that saves a temporary."""

import math
import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file
from scipy.sparse import csr_array

from .cases import Case
from .inputs import GPT2_HEADS, is_parameter
from .machine import core_count


def prepare(case: Case) -> Callable[[], Any]:
    return partial(globals()[case.function], *load(case))


def load(case: Case) -> list[Any]:
    """The case's inputs as arrays, and dictionaries of arrays."""
    return [parameters(value) if isinstance(value, Path) else value for value in case.inputs()]


def parameters(checkpoint: Path) -> dict[str, Any]:
    return {key: value for key, value in load_file(checkpoint).items() if is_parameter(key)}


def layer_count(weights: dict[str, Any]) -> int:
    return sum(key.endswith(".ln_1.weight") for key in weights)


matmul = batched_matmul = lower_dense = lower_lower = np.matmul
sparse_vector = sparse_dense = sparse_sparse = operator.matmul
add = np.add


def sampled(s: Any, q: Any, k: Any) -> Any:
    """In runs of entries whose gathered rows stay in the cache."""
    rows, values = np.repeat(np.arange(s.shape[0]), np.diff(s.indptr)), np.empty_like(s.data)
    for start in range(0, s.nnz, 2048):
        run = slice(start, start + 2048)
        np.einsum("ij,ij->i", q.take(rows[run], 0), k.take(s.indices[run], 0), out=values[run])
    return csr_array((values * s.data, s.indices, s.indptr), shape=s.shape)


def sparse_gradient(a: Any, h: Any) -> Any:
    pattern = csr_array((np.ones_like(a.data), a.indices, a.indptr), shape=a.shape)
    return sampled(pattern, 1 - np.tanh(a @ h) ** 2, h)


def row_softmax(x: Any, out: Any = None) -> Any:
    y = np.subtract(x, x.max(-1, keepdims=True), out=out)
    np.exp(y, out=y)
    y /= y.sum(-1, keepdims=True)
    return y


def norm_gelu(x: Any, weight: Any, bias: Any) -> Any:
    return _gelu(_layer_norm(x, weight, bias))


def causal_attention(q: Any, k: Any, v: Any) -> Any:
    scores = q / math.sqrt(q.shape[-1]) @ k.mT
    scores += np.triu(np.full(scores.shape[-2:], -np.inf, np.float32), 1)
    return row_softmax(scores, out=scores) @ v


def distances(a: Any, b: Any) -> Any:
    squares = -2 * a @ b.T
    squares += np.vecdot(a, a)[:, None]
    squares += np.vecdot(b, b)
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def convolution(x: Any, w: Any) -> Any:
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    columns = windows.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), w[0].size, -1)
    return (w.reshape(len(w), -1) @ columns).reshape(len(x), len(w), *x.shape[2:])


def mlp_gradient(p: dict[str, Any], x: Any, labels: Any) -> Any:
    """Derived by hand."""
    hidden = x @ p["w1"]
    hidden += p["b1"]
    np.maximum(hidden, 0, out=hidden)
    outer, chosen = row_softmax(hidden @ p["w2"] + p["b2"]), (np.arange(len(x)), labels)
    loss = -np.log(outer[chosen]).mean()
    outer[chosen] -= 1
    outer /= len(x)
    inner = outer @ p["w2"].T
    inner *= hidden > 0
    return loss, {"w1": x.T @ inner, "b1": inner.sum(0), "w2": hidden.T @ outer, "b2": outer.sum(0)}


def row_means_by_product(x: Any) -> Any:
    return x @ np.full(x.shape[-1], 1 / x.shape[-1], np.float32)


def row_maxima_in_threads(x: Any) -> Any:
    with ThreadPoolExecutor(core_count()) as pool:
        return np.concatenate(list(pool.map(partial(np.max, axis=-1), np.array_split(x, core_count()))))


def gpt2(p: dict[str, Any], tokens: Any) -> Any:
    def linear(name: str, x: Any) -> Any:
        y = x @ p[f"{name}.weight"]
        y += p[f"{name}.bias"]
        return y

    def norm(name: str, x: Any) -> Any:
        return _layer_norm(x, p[f"{name}.weight"], p[f"{name}.bias"])

    length = len(tokens)
    x = p["wte.weight"][tokens] + p["wpe.weight"][:length]
    for layer in range(layer_count(p)):
        qkv = linear(f"h.{layer}.attn.c_attn", norm(f"h.{layer}.ln_1", x))
        mixed = causal_attention(*qkv.reshape(length, 3, GPT2_HEADS, -1).transpose(1, 2, 0, 3))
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
