"""SmolLM2 answers a question.

    pip install huggingface_hub tokenizers
    python examples/smollm2.py "Why is the sky blue?"

The first run downloads the weights, about 270 MB.
"""

from pathlib import Path

from command_support import run
from model_support import generate, generation_parser, read_config, text

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SOURCE = Path(__file__).with_suffix(".kina")
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"


def chat(question: str, system: str = SYSTEM) -> str:
    """What the model's chat template makes of one question."""
    turns = {"system": system, "user": question}
    asked = "".join(f"<|im_start|>{role}\n{content}<|im_end|>\n" for role, content in turns.items())
    return asked + "<|im_start|>assistant\n"


def main() -> None:
    parser = generation_parser(f"Ask {MODEL} a question.", "Why is the sky blue?", 256)
    parser.add_argument("--system", type=text, default=SYSTEM, help="the system prompt")
    options = parser.parse_args()
    config = read_config(MODEL)
    generate(
        options,
        MODEL,
        SOURCE,
        chat(options.prompt, options.system),
        context=config["max_position_embeddings"],
        stop=config["eos_token_id"],
        E=config["hidden_size"] // config["num_attention_heads"],
    )


if __name__ == "__main__":
    run(main)
