"""ResNet-18 for the peers: written once, over each one's layers, with its normalisations folded away."""

from typing import Any, Protocol

import numpy as np


class Layers(Protocol):
    def convolve(self, x: Any, name: str, stride: int) -> Any:
        """With the bias of that name, and the padding that keeps the size but for the stride."""

    def relu(self, x: Any) -> Any: ...

    def add(self, x: Any, shortcut: Any) -> Any: ...

    def pool(self, x: Any) -> Any:
        """The maximum of 3 x 3 windows, with a stride of 2 and a padding of 1."""

    def classify(self, x: Any) -> Any:
        """The layer `fc`, on the mean of each channel."""


def forward(layers: Layers, x: Any) -> Any:
    x = layers.pool(layers.relu(layers.convolve(x, "conv1", 2)))
    for stage in range(1, 5):
        for block in range(2):
            name, halves = f"layer{stage}.{block}", stage > 1 and block == 0
            y = layers.relu(layers.convolve(x, f"{name}.conv1", 2 if halves else 1))
            y = layers.convolve(y, f"{name}.conv2", 1)
            x = layers.relu(layers.add(y, layers.convolve(x, f"{name}.downsample.0", 2) if halves else x))
    return layers.classify(x)


def folded(p: dict[str, Any]) -> dict[str, Any]:
    """A weight and a bias for each convolution, which do its batch normalisation too, and for `fc`."""
    layers = {key: p[key] for key in ("fc.weight", "fc.bias")}
    for name in [key.removesuffix(".weight") for key, tensor in p.items() if tensor.ndim == 4]:
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        scale = p[f"{norm}.weight"] / np.sqrt(p[f"{norm}.running_var"] + 1e-5)
        layers[f"{name}.weight"] = p[f"{name}.weight"] * scale[:, None, None, None]
        layers[f"{name}.bias"] = p[f"{norm}.bias"] - p[f"{norm}.running_mean"] * scale
    return layers
