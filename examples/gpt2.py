"""GPT-2 continues a prompt.

    pip install huggingface_hub tokenizers
    python examples/gpt2.py "The capital of France is" --temperature 0.8 --seed 1

The first run downloads the weights, about 550 MB.
"""

from pathlib import Path

from command_support import run
from model_support import generate, generation_parser, read_config

MODEL = "openai-community/gpt2"
SOURCE = Path(__file__).with_name("gpt2_generation.kina")


def main() -> None:
    parser = generation_parser(f"Continue a prompt with {MODEL}.", "The Eiffel Tower is in the city of", 64)
    options = parser.parse_args()
    config = read_config(MODEL)
    generate(
        options,
        MODEL,
        SOURCE,
        options.prompt,
        context=config["n_positions"],
        stop=config["eos_token_id"],
        echo=True,
        H=config["n_head"],
    )


if __name__ == "__main__":
    run(main)
