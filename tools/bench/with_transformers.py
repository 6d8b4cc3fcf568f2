"""GPT-2 as the transformers library runs it, which is the reference for the logits and the gradients."""

from collections.abc import Callable
from typing import Any

import torch
import transformers

from .cases import GPT2_REPOSITORY, Case
from .with_torch import value_and_grad


def prepare(case: Case) -> Callable[[], Any]:
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    model = transformers.GPT2LMHeadModel.from_pretrained(GPT2_REPOSITORY).eval()
    tokens = torch.tensor(case.inputs()[1])[None]
    if case.function == "gpt2":
        return lambda: model(tokens, use_cache=False).logits[0]
    p = dict(model.transformer.named_parameters())

    def loss() -> Any:
        logits = model(tokens[:, :-1], use_cache=False).logits[0]
        return torch.nn.functional.cross_entropy(logits, tokens[0, 1:])

    return lambda: value_and_grad(loss, p)
