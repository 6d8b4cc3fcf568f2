"""Prints the tokens that GPT-2 finds likeliest after a prompt.

    pip install huggingface_hub tokenizers
    python examples/gpt2.py "The capital of France is"

The first run downloads the weights, about 550 MB.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np

import kina

try:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer
except ImportError as error:
    sys.exit(f"this example needs {error.name}: pip install huggingface_hub tokenizers")

MODEL = "openai-community/gpt2"


def main() -> None:
    parser = argparse.ArgumentParser(description=f"Print the likeliest next tokens under {MODEL}.")
    parser.add_argument("prompt", nargs="?", default="The Eiffel Tower is in the city of")
    parser.add_argument("--top", type=int, default=5, help="how many tokens to show (default: 5)")
    parser.add_argument("--backend", choices=("jit", "interpreter"), default="jit")
    options = parser.parse_args()

    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text("utf-8"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # a step of its own from tokenizers 1.0
        tokenizer = tokenizer.compile()
    tokens = list(tokenizer.encode(options.prompt).ids) or [config["bos_token_id"]]
    if len(tokens) > config["n_positions"]:
        parser.error(f"the prompt has {len(tokens)} tokens, and GPT-2 reads at most {config['n_positions']}")

    model = kina.load(Path(__file__).with_suffix(".kina"), backend=options.backend)
    weights = kina.read(hf_hub_download(MODEL, "model.safetensors"))
    logits = model.forward(weights, np.array(tokens), H=config["n_head"])[-1]

    odds = np.exp(logits - logits.max())
    for token in np.argsort(-odds)[: options.top]:
        print(f"{odds[token] / odds.sum():6.1%}  {tokenizer.decode([int(token)])!r}")


if __name__ == "__main__":
    main()
