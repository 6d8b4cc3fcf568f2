"""The bytes that a device moves in Kina's plans, in XLA's from the same annotations, and in the textbook's.

Run it to print the table. The bytes of a collective are the larger of one device's input and output, so an
all-reduce that XLA emits in place of a reduce-scatter counts the same as one.
"""

import math
import os
import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import kina_ad
import kina_shard
import kina_types

MODELS = (Path(__file__).parent / "plan_models.kina").read_text()
SIZES = {"B": 16, "S": 64, "D": 256, "H": 8, "E": 32, "F": 1024}
# Few tokens for the weights, where the textbook's data parallelism is at its worst.
FEW_TOKENS = SIZES | {"B": 8, "S": 8}
WORKLOADS = ("mlp", "mlp_step", "block", "block_step")


@dataclass(frozen=True)
class Strategy:
    """The mesh, and its axis (if any) that splits the batch, the heads and hidden units, and the features."""

    mesh: dict[str, int]
    batch: str | None = None
    hidden: str | None = None
    features: str | None = None
    annotates_weights: bool = True

    def sizes(self, sizes):
        return sizes | {f"M.{axis}": size for axis, size in self.mesh.items()}


STRATEGIES = {
    "data": Strategy({"data": 8}, batch="data"),
    "tensor": Strategy({"model": 8}, hidden="model"),
    "fully sharded": Strategy({"data": 8}, batch="data", features="data"),
    "data × tensor": Strategy({"data": 2, "model": 4}, batch="data", hidden="model"),
    "fully sharded × tensor": Strategy({"data": 2, "model": 4}, "data", "model", "data"),
}
# The axes of each weight. H stands for the H * E features of all heads.
MLP = {"up": "DF", "up_bias": "F", "down": "FD", "down_bias": "D"}
LAYER = dict.fromkeys(("gain", "shift", "mlp_gain", "mlp_shift"), "D")
LAYER |= {"query": "DH", "key": "DH", "value": "DH", "out": "HD"}


def weights(workload):
    return MLP if workload.startswith("mlp") else LAYER | {f"mlp.{name}": axes for name, axes in MLP.items()}


def axis_of(strategy, letter):
    return strategy.features if letter == "D" else strategy.hidden


def extent(letter, sizes):
    return sizes["H"] * sizes["E"] if letter == "H" else sizes[letter]


@cache
def _checked(source):
    checked = kina_types.check(source)
    assert checked.module, "\n".join(map(str, checked.diagnostics))
    return checked.module


def staged(workload, strategy, layers=None):
    """The flat module of a function of plan_models.kina, under an entry point with a strategy's types."""

    def written(axis):
        return f"M.{axis}" if axis else "_"

    small = workload.startswith("mlp")
    tree, generics = ("Mlp[D, F]", "D, F") if small else ("Layer[D, H, E, F]", "D, H, E, F")
    if layers:
        tree, generics = f"List[{tree}, L]", f"{generics}, L"
    if strategy.annotates_weights:
        paths = (
            f"{name}: [{', '.join(written(axis_of(strategy, letter)) for letter in axes)}]"
            for name, axes in weights(workload).items()
        )
        tree = f"{tree} is ({', '.join(paths)})"
    rows = f"f32[B @ M.{strategy.batch}, S, D]" if strategy.batch else "f32[B, S, D] is replicated"
    split = {
        "B": strategy.batch,
        "D": strategy.features,
        "F": strategy.hidden,
        "H": not small and strategy.hidden,
    }
    facts = ", ".join(f"{name} % M.{axis} == 0" for name, axis in split.items() if axis)
    result = f"(f32 is replicated, {tree})" if workload.endswith("step") else rows
    main = f"""fn main[M: Mesh({", ".join(strategy.mesh)}), B, S, {generics}](p: {tree}, x: {rows})
      -> {result} where {facts} {{ {workload}(p, x{"" if small else ", H = H, E = E"}) }}"""
    fixed = kina_ad.Specialisation(sizes={"L": layers} if layers else {})
    return kina_ad.stage(_checked(MODELS + main), "main", fixed).module


def kina(workload, strategy, sizes):
    return kina_shard.partition(staged(workload, strategy), strategy.sizes(sizes)).moved(
        strategy.sizes(sizes)
    )


def textbook(workload, strategy, sizes):
    """Megatron's all-reduces, an all-reduce of the gradients, and ZeRO-3's gathers and reduce-scatter.

    It is given the benefit of not sending the gradient of the input, which nothing uses.
    """
    trains, layer = workload.endswith("step"), workload.startswith("block")
    held = 0
    for axes in weights(workload).values():
        share = strategy.mesh[strategy.hidden] if strategy.hidden and axes != "D" else 1
        held += 4 * math.prod(extent(letter, sizes) for letter in axes) // share
    rows = 4 * sizes["B"] * sizes["S"] * sizes["D"] // strategy.mesh.get(strategy.batch, 1)
    moved = 0
    if strategy.hidden:
        moved += rows * ((4 if trains else 2) if layer else 1)
    if strategy.features:
        moved += held * (2 if trains else 1)
    if strategy.batch and trains:
        moved += held + 4
    return moved


def xla(workload, strategy, sizes):
    """JAX must have been told to simulate 8 devices before it started."""
    import jax
    import jax.numpy as jnp
    import numpy as np
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    def norm(x, gain, shift):
        centred = x - x.mean(-1, keepdims=True)
        return centred * jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain + shift

    def mlp(p, x, at=""):
        return jax.nn.gelu(x @ p[f"{at}up"] + p[f"{at}up_bias"]) @ p[f"{at}down"] + p[f"{at}down_bias"]

    def block(p, x):
        y = norm(x, p["gain"], p["shift"])
        q, k, v = (
            (y @ p[name]).reshape([sizes[letter] for letter in "BSHE"]).transpose(0, 2, 1, 3)
            for name in ("query", "key", "value")
        )
        scores = jnp.where(jnp.tri(sizes["S"], dtype=bool), q @ k.mT / math.sqrt(sizes["E"]), -jnp.inf)
        x += (jax.nn.softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(*x.shape[:2], -1) @ p["out"]
        return x + mlp(p, norm(x, p["mlp_gain"], p["mlp_shift"]), "mlp.")

    def step(p, x):
        loss, slopes = jax.value_and_grad(lambda p: (model(p, x) ** 2).mean())(p)
        return loss, jax.tree.map(lambda weight, slope: weight - 0.1 * slope, p, slopes)

    model = mlp if workload.startswith("mlp") else block
    mesh = Mesh(np.reshape(jax.devices(), list(strategy.mesh.values())), tuple(strategy.mesh))

    def on(*axes):
        return NamedSharding(mesh, PartitionSpec(*axes))

    def tensor(letters):
        return jax.ShapeDtypeStruct([extent(letter, sizes) for letter in letters], jnp.float32)

    tree = {
        name: on(*(axis_of(strategy, letter) for letter in axes)) for name, axes in weights(workload).items()
    }
    function, result = (step, (on(), tree)) if workload.endswith("step") else (model, on(strategy.batch))
    jitted = jax.jit(function, in_shardings=(tree, on(strategy.batch)), out_shardings=result)
    lowered = jitted.lower({name: tensor(axes) for name, axes in weights(workload).items()}, tensor("BSD"))
    return hlo_bytes(lowered.compile({"xla_backend_optimization_level": 0}).as_text())


def hlo_bytes(text):
    moved = 0
    for results, kind in re.findall(
        r"= (.*?) (all-\w+|all-to-all|reduce-scatter|collective-permute)\(", text
    ):
        assert kind != "reduce-scatter", "its bytes are those of its operand"
        for shape in re.findall(r"[fsu]32\[([\d,]*)\]", results):
            moved += 4 * math.prod(int(each) for each in shape.split(",") if each)
    return moved


def searched(workload, mesh, sizes, memory=None):
    """The partition that `kina plan --auto` finds when only the batch is annotated."""
    strategy = Strategy(mesh, batch="data", annotates_weights=False)
    return kina_shard.search(staged(workload, strategy), strategy.sizes(sizes), memory)


def table():
    """Rows of workload, strategy, and the bytes of Kina, XLA and the textbook."""
    for workload in WORKLOADS:
        for name, strategy in STRATEGIES.items():
            yield workload, name, *(count(workload, strategy, SIZES) for count in (kina, xla, textbook))
    data = STRATEGIES["data"]
    found = searched("block_step", data.mesh, FEW_TOKENS).moved(data.sizes(FEW_TOKENS))
    yield (
        "block_step, few tokens",
        "auto",
        found,
        *(count("block_step", data, FEW_TOKENS) for count in (xla, textbook)),
    )


if __name__ == "__main__":
    assert "jax" not in sys.modules
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"
    print("| Workload | Layout | Kina | XLA | Textbook |\n|---|---|--:|--:|--:|")
    for workload, name, *counts in table():
        print(f"| {workload} | {name} | {' | '.join(f'{count:,}' for count in counts)} |", flush=True)
