"""The cases in eager PyTorch, with its fused operators and with autograd only where it is needed."""

import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from . import resnet
from .cases import Case
from .inputs import GPT2_HEADS, GPT2_RATE
from .with_numpy import layer_count, load


def prepare(case: Case) -> Callable[..., Any]:
    torch.set_grad_enabled(False)
    arguments = load(case)
    if case.function == "resnet18":
        arguments[0] = resnet.folded(arguments[0])
    call = partial(globals()[case.function], *map(_tensors, arguments))
    return call() if case.steps else call


def _tensors(value: Any) -> Any:
    """Copies, for PyTorch's alignment. Images and filters get their channels last, as its convolutions
    prefer.

    Each original goes at once, so as not to add to the peak memory.
    """
    if isinstance(value, dict):
        return {key: _tensors(value.pop(key)) for key in list(value)}
    if hasattr(value, "indptr"):
        arrays = map(torch.tensor, (value.indptr, value.indices, value.data))
        with warnings.catch_warnings(action="ignore"):  # That its sparse tensors are in beta.
            return torch.sparse_csr_tensor(*arrays, value.shape, check_invariants=False)
    tensor = torch.tensor(value)
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


matmul = batched_matmul = sparse_vector = sparse_dense = sparse_sparse = torch.matmul
add = torch.add
distances = torch.cdist
convolution = partial(functional.conv2d, padding=1)
row_means = partial(torch.mean, dim=-1)


def sampled(s: Any, q: Any, k: Any) -> Any:
    products = torch.sparse.sampled_addmm(s, q, k.T, beta=0)
    products.values().mul_(s.values())
    return products


def row_softmax(x: Any) -> Any:
    return torch.softmax(x, -1)


def norm_gelu(x: Any, weight: Any, bias: Any) -> Any:
    return functional.gelu(functional.layer_norm(x, x.shape[-1:], weight, bias), approximate="tanh")


def causal_attention(q: Any, k: Any, v: Any) -> Any:
    """The fused kernel needs a batch axis."""
    return functional.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]


def resnet18(p: dict[str, Any], images: Any) -> Any:
    return resnet.forward(_Layers(p), images)


@dataclass(frozen=True)
class _Layers:
    p: dict[str, Any]

    def convolve(self, x: Any, name: str, stride: int) -> Any:
        weight = self.p[f"{name}.weight"]
        return functional.conv2d(x, weight, self.p[f"{name}.bias"], stride, weight.shape[-1] // 2)

    def relu(self, x: Any) -> Any:
        return x.relu_()

    def add(self, x: Any, shortcut: Any) -> Any:
        return x.add_(shortcut)

    def pool(self, x: Any) -> Any:
        return functional.max_pool2d(x, 3, 2, 1)

    def classify(self, x: Any) -> Any:
        return functional.linear(x.mean((2, 3)), self.p["fc.weight"], self.p["fc.bias"])


def gpt2(p: dict[str, Any], tokens: Any) -> Any:
    def linear(name: str, x: Any) -> Any:
        return torch.addmm(p[f"{name}.bias"], x, p[f"{name}.weight"])

    def norm(name: str, x: Any) -> Any:
        return functional.layer_norm(x, x.shape[-1:], p[f"{name}.weight"], p[f"{name}.bias"])

    length = len(tokens)
    x = functional.embedding(tokens, p["wte.weight"]) + p["wpe.weight"][:length]
    for layer in range(layer_count(p)):
        qkv = linear(f"h.{layer}.attn.c_attn", norm(f"h.{layer}.ln_1", x))
        mixed = causal_attention(*qkv.view(length, 3, GPT2_HEADS, -1).permute(1, 2, 0, 3))
        x = x + linear(f"h.{layer}.attn.c_proj", mixed.transpose(0, 1).reshape(length, -1))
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


def attention_gradient(q: Any, k: Any, v: Any) -> Any:
    _, slopes = value_and_grad(lambda: causal_attention(q, k, v).square().sum(), {"q": q, "k": k, "v": v})
    return tuple(slopes.values())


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


def mixture_gradient(p: dict[str, Any], _: Any) -> Any:
    """A loop over the experts. Each has weights of its own, so no gradient is a slice of a larger one."""
    x, gate = (p[name].requires_grad_() for name in ("x", "gate"))
    ups, downs = ([each.detach().requires_grad_() for each in p[name]] for name in ("up", "down"))
    with torch.enable_grad():
        weights, chosen = torch.softmax(x @ gate, -1).topk(2)
        y = torch.zeros_like(x)
        for expert, (up, down) in enumerate(zip(ups, downs, strict=True)):
            rows, slots = torch.where(chosen == expert)
            hidden = functional.gelu(x.index_select(0, rows) @ up, approximate="tanh")
            y.index_add_(0, rows, hidden @ down * weights[rows, slots, None])
        loss = y.square().mean()
    dx, dgate, *slopes = torch.autograd.grad(loss, [x, gate, *ups, *downs])
    # The comparison stacks a deque into one tensor, outside the time that is measured.
    up, down = deque(slopes[: len(ups)]), deque(slopes[len(ups) :])
    return loss.detach(), {"x": dx, "gate": dgate, "up": up, "down": down}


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
