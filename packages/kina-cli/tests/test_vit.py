"""examples/vit.kina agrees with NumPy, learns, and learns the same on a mesh."""

import numpy as np
from cli_support import ROOT, assert_close, load, normal
from scipy.special import erf, softmax

VIT = ROOT / "examples/vit.kina"
SIZES = {"C": 3, "G": 2, "P": 3, "D": 8, "F": 12, "K": 4}
IMAGES, LABELS = normal(4, 3, 6, 6), [2, 0, 3, 1]


def linear(p, x):
    return x @ p["weight"] + p["bias"]


def norm(p, x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * p["weight"] + p[
        "bias"
    ]


def reference(p, image, heads):
    patches = [image[:, y : y + 3, x : x + 3] for y in (0, 3) for x in (0, 3)]
    x = np.stack([p["token"], *(np.tensordot(each, p["patch"], 3) for each in patches)]) + p["position"]
    for block in p["blocks"]:
        qkv = np.split(linear(block["qkv"], norm(block["ln_1"], x)), 3, -1)
        split = zip(*(np.split(each, heads, -1) for each in qkv), strict=True)
        x = x + linear(
            block["out"], np.hstack([softmax(q @ k.T / np.sqrt(q.shape[1]), -1) @ v for q, k, v in split])
        )
        hidden = linear(block["up"], norm(block["ln_2"], x))
        x = x + linear(block["down"], hidden * (1 + erf(hidden / np.sqrt(2))) / 2)
    return linear(p["head"], norm(p["norm"], x[0]))


def test_it_learns_and_agrees_with_numpy():
    m = load(VIT, backend="interpreter")
    start = m.initial(**SIZES, seed=0)
    p, losses = m.train(start, IMAGES, LABELS, H=2, steps=8)
    assert losses[-1] < losses[0] / 2
    assert_close(load(VIT).forward(p, IMAGES, H=2), [reference(p, each, 2) for each in IMAGES], 1e-4)
    _, on_a_mesh = m.train_sharded(start, IMAGES, LABELS, H=2, steps=2, M={"data": 2, "model": 2})
    assert_close(on_a_mesh, losses[:2], 1e-4)
