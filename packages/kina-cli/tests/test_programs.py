"""Whole programs on every back end, against NumPy."""

import numpy as np
import pytest
from cli_support import ROOT, SHAPES, assert_close, every_backend, load, normal
from scipy.special import erf, softmax

pytestmark = every_backend


def skip_connection(x, w):
    b, c, h, width = x.shape
    down = np.einsum("bciujv,ocuv->boij", x.reshape(b, c, h // 2, 2, width // 2, 2), w)
    return x + down.repeat(2, 2).repeat(2, 3)


# A function of shapes.kina: the same in NumPy, and the shapes and keywords of some calls.
CASES = {
    "project": (np.matmul, [((1, 1, 1),) * 2, ((2, 3, 0), (2, 0, 5)), ((3, 37, 70), (3, 70, 65))]),
    "joined": (lambda a, b: np.concatenate([a, b]), [((3,), (40,)), ((0,), (1,)), ((0,), (0,))]),
    "shifted": (lambda x: np.r_[0, x[:-1]], [((1,),), ((35,),)]),
    "last_or_zero": (lambda x: x[-1] if len(x) else 0, [((0,),), ((1,),), ((5,),)]),
    "outer_difference": (np.subtract.outer, [((3,), (19,)), ((1,), (1,)), ((0,), (2,))]),
    "split_heads": (
        lambda x, H: x.reshape(*x.shape[:2], H, x.shape[2] // H).swapaxes(1, 2),
        [((2, 3, 12), {"H": 4}), ((2, 3, 12), {"H": 1}), ((2, 3, 0), {"H": 5})],
    ),
    "chunks": (lambda x, P: x.reshape(P, x.size // P), [((12,), {"P": 3}), ((0,), {"P": 2})]),
    "chunks_of_rows": (lambda x, P: x.reshape(P, -1), [((4, 3), {"P": 2})]),
    "chunks_of_heads": (lambda x, H, P: x.reshape(P, -1), [((24,), {"H": 6, "P": 3})]),
    "differences": (np.diff, [((1,),), ((2,),), ((50,),)]),
    "positives": (lambda x: x[x > 0], [((0,),), ((1,),), ((50,),)]),
    "best_positive": (np.max, [((50,),)]),
    "skip_connection": (skip_connection, [((2, 3, 4, 6), (3, 3, 2, 2)), ((1, 1, 2, 2), (1, 1, 2, 2))]),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_shapes(backend, name):
    reference, calls = CASES[name]
    for call in calls:
        keywords = call[-1] if isinstance(call[-1], dict) else {}
        arrays = [normal(*shape, seed=seed) for seed, shape in enumerate(call) if shape is not keywords]
        result = getattr(load(SHAPES, backend=backend), name)(*arrays, **keywords)
        assert result.dtype == np.float32
        assert_close(result, reference(*arrays, **keywords), 1e-4)


def test_mlp(backend):
    mlp = load(ROOT / "examples/mlp.kina", backend=backend)
    assert mlp.main().tolist() == [0, 1, 1, 0]
    p = {"w1": normal(5, 7), "b1": normal(7), "w2": normal(7, 3)}
    for x in (normal(5), normal(2, 4, 5)):
        hidden = x @ p["w1"] + p["b1"]
        assert_close(mlp.predict(p, x), softmax(hidden * (1 + erf(hidden / 2**0.5)) / 2 @ p["w2"], -1))


def test_nbody_moves_the_stars_and_conserves_what_it_should(backend):
    report = load(ROOT / "examples/nbody.kina", backend=backend).main(N=100, steps=200)
    before, after = ({key: float(value) for key, value in totals.items()} for totals in report.values())
    # A uniform unit disc has a mean radius of 2/3, and at an angular speed of 1.2 a spin of 1.2 / 2.
    assert (before["mean_radius"], before["spin"]) == pytest.approx((2 / 3, 0.6), rel=0.01)
    assert (after["energy"], after["spin"]) == pytest.approx((before["energy"], before["spin"]), rel=1e-3)
    assert after["mean_radius"] != pytest.approx(before["mean_radius"], rel=0.01)


def gpt2_weights(width, layers):
    shapes = {
        "wte.weight": (50, width),
        "wpe.weight": (16, width),
        "ln_f.weight": (width,),
        "ln_f.bias": (width,),
    }
    parts = {"ln_1": (1,), "ln_2": (1,), "attn.c_attn": (1, 3), "attn.c_proj": (1, 1)}
    parts |= {"mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for layer in range(layers):
        shapes[f"h.{layer}.attn.bias"] = (1, 1, 16, 16)  # a spare key, as in the real checkpoint
        for part, factors in parts.items():
            shapes[f"h.{layer}.{part}.weight"] = tuple(width * factor for factor in factors)
            shapes[f"h.{layer}.{part}.bias"] = (width * factors[-1],)
    return {key: 0.3 * normal(*shape, seed=seed) for seed, (key, shape) in enumerate(shapes.items())}


def gpt2(w, tokens, layers, heads):
    def norm(name, x):
        scaled = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return scaled * w[f"{name}.weight"] + w[f"{name}.bias"]

    def linear(name, x):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = (w["wte.weight"][tokens] + w["wpe.weight"][: len(tokens)]).astype(np.float64)
    for h in (f"h.{layer}" for layer in range(layers)):
        qkv = np.split(linear(f"{h}.attn.c_attn", norm(f"{h}.ln_1", x)), 3 * heads, -1)
        mixed = [
            softmax(np.where(np.tri(len(x)), q @ k.T / np.sqrt(q.shape[1]), -np.inf), -1) @ v
            for q, k, v in (qkv[head::heads] for head in range(heads))
        ]
        x = x + linear(f"{h}.attn.c_proj", np.hstack(mixed))
        y = linear(f"{h}.mlp.c_fc", norm(f"{h}.ln_2", x))
        x = x + linear(f"{h}.mlp.c_proj", y / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (y + 0.044715 * y**3))))
    return norm("ln_f", x) @ w["wte.weight"].T


def test_gpt2(backend):
    model = load(ROOT / "examples/gpt2.kina", backend=backend)
    for width, heads, tokens in [(12, 3, [3, 49, 0, 7, 7]), (8, 1, [1]), (24, 4, list(range(16)))]:
        weights = gpt2_weights(width, 2)
        assert_close(model.forward(weights, np.array(tokens), H=heads), gpt2(weights, tokens, 2, heads), 1e-4)
    assert model.forward(weights, np.array([], np.int64), H=2).shape == (0, 50)
