"""Compares the pretrained models in examples/ with transformers and timm, on the real weights.

    pip install huggingface_hub pillow timm tokenizers torch transformers
    python tools/compare_models.py photo.jpg

The references compute in float32. The exit status is 1 if a model differs.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np

import kina

EXAMPLES = Path(__file__).parents[1] / "examples"
sys.path.insert(0, str(EXAMPLES))

import gpt2  # noqa: E402
import resnet18  # noqa: E402
import smollm2  # noqa: E402
from model_support import need, read_config, read_tokenizer, read_weights  # noqa: E402

torch = need("torch", "torch")

TOKENS = 64
# As a fraction of the largest logit.
TOLERANCE = 1e-4
# One 8-bit level of the channel that is scaled most.
PIXEL_TOLERANCE = 1.01 / 255 / 0.224


def close(what: str, actual: Any, expected: Any) -> bool:
    error, largest = np.abs(actual - expected).max(), np.abs(expected).max()
    print(f"  {what}: off by at most {error:.1e}, where the largest is {largest:.1f}")
    return bool(error <= TOLERANCE * largest)


def same(what: str, actual: Any, expected: Any) -> bool:
    equal = np.array_equal(actual, expected)
    print(f"  {what}: {'identical' if equal else f'{actual}, not {expected}'}")
    return equal


def language_model(
    name: str, source: Path, forward: Any, prompt: Any, heads: int, **sizes: int
) -> list[bool]:
    """`heads` is the number of key-value heads."""
    models = need("transformers", "transformers").AutoModelForCausalLM
    reference = models.from_pretrained(name, dtype=torch.float32)
    reference.generation_config.eos_token_id = None  # `greedy` does not stop early either.
    given = torch.tensor([prompt])
    text = reference.generate(
        given, attention_mask=torch.ones_like(given), max_new_tokens=TOKENS, do_sample=False
    )
    expected, tokens = reference(text).logits[0].numpy(), text[0].numpy()

    model, weights, config = kina.load(source), read_weights(name), reference.config
    shape = config.num_hidden_layers, heads, len(tokens), config.hidden_size // config.num_attention_heads
    cache, rows = dict.fromkeys(("keys", "values"), np.zeros(shape, np.float32)), []
    ends = range(len(prompt), len(tokens) + 1)
    for start, end in zip([0, *ends], ends, strict=False):
        logits, cache = model.read(weights, cache, tokens[start:end], P=start, **sizes)
        rows.append(logits)
    greedy = model.greedy(weights, np.array(prompt), N=TOKENS, **sizes)
    return [
        close(f"logits of {len(tokens)} tokens", forward(weights, tokens, **sizes), expected),
        close("logits with the cache", np.array(rows), expected[len(prompt) - 1 :]),
        same(f"{TOKENS} greedy tokens", greedy, tokens[len(prompt) :]),
    ]


def compare_gpt2() -> list[bool]:
    print(gpt2.MODEL)
    prompt = read_tokenizer(gpt2.MODEL).encode("The Eiffel Tower is in the city of").ids
    heads, forward = read_config(gpt2.MODEL)["n_head"], kina.load(EXAMPLES / "gpt2.kina").forward
    return language_model(gpt2.MODEL, gpt2.SOURCE, forward, prompt, heads, H=heads)


def compare_smollm2() -> list[bool]:
    print(smollm2.MODEL)
    question, config = "Why is the sky blue?", read_config(smollm2.MODEL)
    prompt = read_tokenizer(smollm2.MODEL).encode(smollm2.chat(question)).ids
    tokenizer = need("transformers", "transformers").AutoTokenizer.from_pretrained(smollm2.MODEL)
    messages = [{"role": "user", "content": question}]
    template = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)
    heads, size = config["num_key_value_heads"], config["hidden_size"] // config["num_attention_heads"]
    forward = kina.load(smollm2.SOURCE).forward
    return [
        same("chat template", prompt, template["input_ids"]),
        *language_model(smollm2.MODEL, smollm2.SOURCE, forward, prompt, heads, E=size),
    ]


def compare_resnet18(image: Any) -> list[bool]:
    print(resnet18.MODEL)
    timm = need("timm", "timm")
    reference = timm.create_model(f"hf_hub:{resnet18.MODEL}", pretrained=True).eval()
    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(reference))(image)[None]
    expected = reference(theirs).numpy()

    ours = resnet18.preprocess(image, read_config(resnet18.MODEL)["pretrained_cfg"])[None]
    forward, weights = kina.load(resnet18.SOURCE).forward, read_weights(resnet18.MODEL)
    error = np.abs(ours - theirs.numpy())
    print(f"  preprocessing: off by at most {error.max():.1e}; {np.sum(error > 1e-5)} of {error.size} differ")
    return [
        bool(error.max() <= PIXEL_TOLERANCE),
        close("logits", forward(weights, theirs.numpy()), expected),
        same("top 5 from the file", np.argsort(-forward(weights, ours))[0, :5], np.argsort(-expected)[0, :5]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare the example models with transformers and timm.")
    parser.add_argument("image", type=Path, help="a picture for ResNet-18")
    image = resnet18.read_image(parser.parse_args().image)
    with torch.no_grad():
        results = [*compare_resnet18(image), *compare_gpt2(), *compare_smollm2()]
    if not all(results):
        sys.exit("error: a model differs from its reference")


if __name__ == "__main__":
    main()
