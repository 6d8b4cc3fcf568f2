"""The language models in PyTorch as the transformers library runs them, which is their reference."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

from .cases import Case
from .inputs import GPT2, SMOLLM2
from .with_torch import value_and_grad

# Naming them imports them, once for all cases.
_MODELS = {GPT2: transformers.GPT2LMHeadModel, SMOLLM2: transformers.LlamaForCausalLM}


def prepare(case: Case) -> Callable[..., Any]:
    assert case.repository is not None
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    dtype = torch.bfloat16 if case.bf16 else torch.float32
    model = _MODELS[case.repository].from_pretrained(case.repository, dtype=dtype).eval()
    tokens = torch.tensor(case.inputs()[1])[None]
    if case.function == "gpt2_gradient":
        return partial(_gradient, model, tokens)
    return partial(_greedy if case.steps else _logits, model, tokens)


def _logits(model: Any, tokens: Any) -> Any:
    with torch.inference_mode():
        return model(tokens, use_cache=False).logits[0].float()


def _greedy(model: Any, tokens: Any, count: int) -> list[int]:
    """A bare loop over the key-value cache, without the work that `generate` adds to each step."""
    chosen, cache = [], None
    with torch.inference_mode():
        for _ in range(count):
            output = model(tokens, cache=cache, use_cache=True, logits_to_keep=1)
            tokens, cache = output.logits.argmax(-1), output.cache
            chosen.append(tokens.item())
    return chosen


def _gradient(model: Any, tokens: Any) -> Any:
    def loss() -> Any:
        logits = model(tokens[:, :-1], use_cache=False).logits[0]
        return torch.nn.functional.cross_entropy(logits, tokens[0, 1:])

    return value_and_grad(loss, dict(model.transformer.named_parameters()))
