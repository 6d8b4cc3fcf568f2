"""ResNet-18 says what is in a picture.

    pip install huggingface_hub pillow && pip install --no-deps timm
    python examples/resnet18.py photo.jpg

The first run downloads the weights, about 47 MB. The names of the ImageNet classes are WordNet's, and are
read from the files of the timm package. Without it, classes are shown by number.
"""

import argparse
import importlib.util
import sys
from pathlib import Path
from typing import Any

import numpy as np
from command_support import count, run
from model_support import need, read_config, read_weights
from numpy.typing import NDArray

import kina

MODEL = "timm/resnet18.a1_in1k"
SOURCE = Path(__file__).with_suffix(".kina")


def read_image(path: Path) -> Any:
    """The picture in RGB, the right way up."""
    images, operations = need("PIL.Image", "pillow"), need("PIL.ImageOps", "pillow")
    try:
        with images.open(path) as file:
            image = operations.exif_transpose(file)
    except images.UnidentifiedImageError:
        sys.exit(f"error: {path} is not an image in a format that Pillow reads")
    except (OSError, SyntaxError, ValueError, images.DecompressionBombError) as error:
        sys.exit(f"error: cannot read {path}: {getattr(error, 'strerror', None) or error}")
    if image.mode.startswith("I;16"):  # Pillow would clip these to 8 bits, not scale them.
        image = images.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")


def preprocess(image: Any, settings: Any) -> NDArray[np.float32]:
    """As timm does: scales the shorter side to a little over the input size, crops the centre, normalises."""
    size = settings["input_size"][-1]
    shorter = int(size / settings["crop_pct"])
    scaled = np.array(image.size) * shorter // min(image.size)
    corner = np.round((scaled - size) / 2)
    # Only the crop is resampled, so a long thin picture costs no more than a square one.
    box = np.ravel(np.array([corner, corner + size]) * image.size / scaled)
    method = need("PIL.Image", "pillow").Resampling[settings["interpolation"].upper()]
    pixels = np.asarray(image.resize((size, size), method, tuple(box))) / 255
    return np.ascontiguousarray(
        ((pixels - settings["mean"]) / settings["std"]).transpose(2, 0, 1), np.float32
    )


def class_names(classes: int) -> list[str]:
    # Importing timm would import PyTorch, so it is only looked for.
    timm = importlib.util.find_spec("timm")
    if timm and timm.origin and (folder := Path(timm.origin).parent / "data/_info").is_dir():
        lines = (folder / "imagenet_synset_to_lemma.txt").read_text("utf-8").splitlines()
        names = dict(line.split("\t") for line in lines)
        return [names[synset] for synset in (folder / "imagenet_synsets.txt").read_text("utf-8").split()]
    print("note: for the names of the classes, run `pip install --no-deps timm`", file=sys.stderr)
    return [f"class {number}" for number in range(classes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=f"Classify a picture with {MODEL}.")
    parser.add_argument("image", type=Path)
    parser.add_argument("--top", type=count, default=5, help="how many classes to show (default: 5)")
    parser.add_argument("--backend", choices=("jit", "mlir", "interpreter"), default="jit")
    options = parser.parse_args()

    pixels = preprocess(read_image(options.image), read_config(MODEL)["pretrained_cfg"])
    [logits] = kina.load(SOURCE, backend=options.backend).forward(read_weights(MODEL), pixels[None])

    odds, names = np.exp(logits - logits.max()), class_names(len(logits))
    for best in np.argsort(-odds)[: options.top]:
        print(f"{odds[best] / odds.sum():6.1%}  {names[best]}")


if __name__ == "__main__":
    run(main)
