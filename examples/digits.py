"""Trains a classifier of handwritten digits, saves it, and tests the saved copy on held-out images.

    pip install scikit-learn
    python examples/digits.py

The data are scikit-learn's copy of part of "Optical Recognition of Handwritten Digits", created by E.
Alpaydin, from the UCI Machine Learning Repository: 1,797 images of 8 by 8 pixels.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from command_support import count, natural, run
from training_support import Progress, destination, positive

import kina

CLASSES = 10
HELD_OUT = 360


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train a classifier of handwritten digits.")
    add = parser.add_argument
    add("--epochs", type=natural, default=30, help="passes over the data (default: %(default)s)")
    add("--hidden", type=count, default=128, help="hidden units of a new model (default: %(default)s)")
    add("--rate", type=positive, default=3e-3, help="learning rate (default: %(default)s)")
    add("--seed", type=natural, default=0, help="(default: %(default)s)")
    add(
        "--load",
        type=Path,
        metavar="FILE",
        help="start from these parameters; with --epochs 0, only test them",
    )
    add(
        "--save",
        type=destination,
        default="digits.safetensors",
        metavar="FILE",
        help="(default: %(default)s)",
    )
    add("--backend", choices=("jit", "interpreter"), default="jit")
    return parser.parse_args()


def main() -> None:
    options = parse()
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        sys.exit("error: the data come with scikit-learn: pip install scikit-learn")
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16).astype(np.float32)
    # Every seed holds out the same images, so a loaded model has never seen them.
    held, kept = np.split(np.random.default_rng(0).permutation(len(labels)), [HELD_OUT])

    model = kina.load(Path(__file__).with_suffix(".kina"), backend=options.backend)
    if options.load:
        p = kina.read(options.load)
    else:
        p = model.initial(options.seed, I=images.shape[1], H=options.hidden, O=CLASSES)
    if options.epochs:
        state = model.start(p)
        with Progress("epoch", options.epochs) as progress:
            for epoch in range(1, options.epochs + 1):
                seed = (options.seed << 32) + epoch
                p, state, loss = model.epoch(p, state, images[kept], labels[kept], options.rate, seed)
                progress.show(epoch, float(loss))
        kina.write(options.save, p)
        print(f"saved {options.save}")
        p = kina.read(options.save)
    print(f"accuracy on {HELD_OUT} held-out images: {model.accuracy(p, images[held], labels[held]):.1%}")


if __name__ == "__main__":
    run(main)
