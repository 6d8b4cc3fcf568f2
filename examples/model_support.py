"""What the pretrained models share: optional packages, downloads, and the command that generates text."""

import argparse
import contextlib
import importlib
import io
import json
import math
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO

import numpy as np
from command_support import count, natural

import kina


def need(module: str, package: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        sys.exit(f"error: this example needs {package} ({error}); run `pip install {package}`")


def download(model: str, file: str) -> Path:
    """A file of a model on the Hugging Face Hub. It is fetched once, and then works offline."""
    hub = need("huggingface_hub", "huggingface_hub")
    try:
        return Path(hub.hf_hub_download(model, file))
    except Exception as error:  # The client passes on the errors of whichever HTTP library it uses.
        reason = str(error).partition("\n")[0] or type(error).__name__
        sys.exit(f"error: cannot download {file} of {model}; the first run needs the network\n  {reason}")


def read_config(model: str) -> Any:
    return json.loads(download(model, "config.json").read_text("utf-8"))


def read_weights(model: str) -> Any:
    return kina.read(download(model, "model.safetensors"))


def read_tokenizer(model: str) -> Any:
    tokenizer = need("tokenizers", "tokenizers").Tokenizer.from_file(str(download(model, "tokenizer.json")))
    # Compiling is a step of its own from tokenizers 1.0.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def text(word: str) -> str:
    if not word.strip():
        raise argparse.ArgumentTypeError("it is empty")
    try:
        word.encode()
    except UnicodeError:
        raise argparse.ArgumentTypeError("it is not valid text in this terminal's encoding") from None
    return word


def temperature(word: str) -> float:
    if not 0 <= float(word) < math.inf:
        raise argparse.ArgumentTypeError(f"{word} is not a number from 0 up")
    return float(word)


def generation_parser(description: str, prompt: str, tokens: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("prompt", nargs="?", type=text, default=prompt)
    parser.add_argument("--tokens", type=count, default=tokens, help="the most to add (default: %(default)s)")
    parser.add_argument("--temperature", type=temperature, default=0.0, help="0, the default, is greedy")
    parser.add_argument("--seed", type=natural, help="makes sampling repeatable")
    parser.add_argument("--backend", choices=("jit", "mlir", "interpreter"), default="jit")
    return parser


class TokenPrinter(io.StringIO):
    """Stands in for stdout, and shows the token numbers that Kina prints as text."""

    def __init__(self, tokenizer: Any, output: TextIO, start: str = "") -> None:
        super().__init__()
        self._tokenizer, self._output, self._start, self._shown = tokenizer, output, start, 0

    def flush(self) -> None:
        # A token may end inside a character, which then waits for the next.
        self._show(self._decoded().rstrip("\N{REPLACEMENT CHARACTER}"))

    def finish(self) -> None:
        self._show(self._decoded() + "\n")

    def _decoded(self) -> str:
        return self._start + str(self._tokenizer.decode([int(line) for line in self.getvalue().split()]))

    def _show(self, whole: str) -> None:
        print(whole[self._shown :], end="", file=self._output, flush=True)
        self._shown = len(whole)


def generate(
    options: argparse.Namespace,
    model: str,
    source: Path,
    prompt: str,
    *,
    context: int,
    stop: int,
    echo: bool = False,
    **sizes: int,
) -> None:
    """Shows what the function `stream` of the Kina source adds to the prompt, as it comes."""
    tokenizer = read_tokenizer(model)
    tokens = np.array(tokenizer.encode(prompt).ids)
    if len(tokens) > context:
        sys.exit(f"error: the prompt has {len(tokens)} tokens, and {model} reads at most {context}")
    room = context - len(tokens) + 1  # The last token is never read.
    if room < options.tokens:
        print(f"note: {model} reads at most {context} tokens, so it can add only {room}", file=sys.stderr)

    weights = read_weights(model)
    stream = kina.load(source, backend=options.backend).stream
    seed = {} if options.seed is None else {"seed": options.seed}
    printer = TokenPrinter(tokenizer, sys.stdout, prompt if echo else "")
    with contextlib.redirect_stdout(printer):
        stream(weights, tokens, options.temperature, stop, N=min(options.tokens, room), **sizes, **seed)
    printer.finish()
