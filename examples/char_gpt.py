"""Trains a small GPT on the characters of a text file, saves it, and samples from the saved copy.

    python examples/char_gpt.py book.txt
    python examples/char_gpt.py book.txt --load char_gpt.safetensors --steps 0 --prompt "Once"

The last tenth of the text is held out. A few hundred kilobytes are enough to learn to spell.
"""

import argparse
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
from command_support import count, natural, run
from training_support import Progress, destination, positive

import kina

FORMAT = 1
# The steps that Kina takes in one call. The display and the learning rate change between calls.
STEPS_AT_ONCE = 10
WARM_UP_STEPS = 50


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train a small GPT on a text file, and sample from it.")
    add = parser.add_argument
    add("text", type=Path, help="a UTF-8 text file")
    add("--steps", type=natural, default=2000, help="training steps (default: %(default)s)")
    add("--batch", type=count, default=16, help="passages in a step (default: %(default)s)")
    add("--rate", type=positive, default=3e-3, help="the highest learning rate (default: %(default)s)")
    add("--dropout", type=float, default=0.1, help="the share to drop (default: %(default)s)")
    add("--seed", type=natural, default=0, help="(default: %(default)s)")
    add(
        "--load", type=Path, metavar="FILE", help="start from this model; with --steps 0, only sample from it"
    )
    add(
        "--save",
        type=destination,
        default="char_gpt.safetensors",
        metavar="FILE",
        help="(default: %(default)s)",
    )
    add("--backend", choices=("jit", "interpreter"), default="jit")
    add = parser.add_argument_group("a new model").add_argument
    add("--layers", type=count, default=3, help="(default: %(default)s)")
    add("--width", type=count, default=96, help="(default: %(default)s)")
    add("--heads", type=count, default=4, help="(default: %(default)s)")
    add("--context", type=count, default=64, help="characters read at once (default: %(default)s)")
    add = parser.add_argument_group("sampling").add_argument
    add("--prompt", help="how the sample starts (default: as the text does)")
    add("--length", type=natural, default=400, help="characters to add (default: %(default)s)")
    add("--temperature", type=positive, default=0.8, help="(default: %(default)s)")
    options = parser.parse_args()
    if options.width % options.heads:
        parser.error(f"--width ({options.width}) must be a multiple of --heads ({options.heads})")
    if not 0 <= options.dropout < 1:
        parser.error("--dropout must be at least 0 and under 1")
    return options


def read_text(path: Path) -> str:
    try:
        text = path.read_bytes().decode("utf-8")
    except OSError as error:
        sys.exit(f"error: cannot read {path}: {error.strerror}")
    except UnicodeDecodeError as error:
        sys.exit(f"error: {path} is not UTF-8 text: byte {error.start} is {error.object[error.start]:#04x}")
    if not text:
        sys.exit(f"error: {path} is empty")
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def encode(text: str, alphabet: str, what: str) -> Any:
    if unknown := sorted(set(text) - set(alphabet)):
        sys.exit(f"error: {what} has characters that the model does not know: {''.join(unknown[:20])!r}")
    positions = {character: position for position, character in enumerate(alphabet)}
    return np.fromiter(map(positions.__getitem__, text), np.int64, len(text))


def save(path: Path, p: Any, alphabet: str, heads: int) -> None:
    """The parameters have GPT-2's names, and the rest of the model lies beside them."""
    about = {"format": np.int64(FORMAT), "heads": np.int64(heads)}
    kina.write(path, {**p, **about, "alphabet": np.frombuffer(alphabet.encode(), np.uint8)})


def load(path: Path) -> tuple[Any, str, int, int]:
    """The parameters, the alphabet, the number of heads and the length of the context."""
    p: Any = kina.read(path)
    try:
        if p["format"] == FORMAT:
            return p, p["alphabet"].tobytes().decode(), int(p["heads"]), len(p["wpe.weight"])
    except (LookupError, TypeError, ValueError):
        pass
    sys.exit(f"error: {path} is not a model that this example saved")


def train(model: kina.Module, p: Any, text: Any, heads: int, options: argparse.Namespace) -> Any:
    state = model.start(p)
    with Progress("step", options.steps) as progress:
        for done in range(0, options.steps, STEPS_AT_ONCE):
            steps = min(STEPS_AT_ONCE, options.steps - done)
            warmth = min(1, (done + steps) / min(WARM_UP_STEPS, options.steps / 4))
            rate = options.rate * warmth * (0.55 + 0.45 * math.cos(math.pi * done / options.steps))
            seed = (options.seed << 32) + done
            p, state, loss = model.train(
                p, state, text, rate, options.dropout, seed, K=steps, B=options.batch, H=heads
            )
            progress.show(done + steps, float(loss))
    return p


def main() -> None:
    options = parse()
    text = read_text(options.text)
    if options.load:
        p, alphabet, heads, context = load(options.load)
    else:
        p, alphabet, heads, context = None, "".join(sorted(set(text))), options.heads, options.context
    if len(text) < (least := 10 * (context + 1)):
        sys.exit(
            f"error: {options.text} is too short: it has {len(text)} characters, "
            f"and a context of {context} needs {least}"
        )
    kept, held = np.split(encode(text, alphabet, str(options.text)), [len(text) - len(text) // 10])
    prompt = encode(options.prompt or text[0], alphabet, "the prompt")

    model = kina.load(Path(__file__).with_suffix(".kina"), backend=options.backend)
    if p is None:
        seeds = np.random.default_rng(options.seed).integers(2**63, size=1 + options.layers)
        blocks = [model.new_block(seed, D=options.width) for seed in seeds[1:]]
        p = model.new_model(blocks, seeds[0], V=len(alphabet), C=context)
    if options.steps:
        save(options.save, train(model, p, kept, heads, options), alphabet, heads)
        print(f"saved {options.save}")
        p, *_ = load(options.save)
    loss = model.evaluate(p, held, H=heads)
    print(f"held-out loss {loss:.4f}; guessing gives {math.log(len(alphabet)):.4f}\n")
    sample = model.sample(p, prompt, options.temperature, options.seed, N=options.length, H=heads)
    print("".join(alphabet[position] for position in sample))


if __name__ == "__main__":
    run(main)
