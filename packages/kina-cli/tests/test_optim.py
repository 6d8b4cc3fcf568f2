"""std.optim against the algorithms as PyTorch's manual states them."""

import numpy as np
import pytest
from cli_support import assert_close, loads

import kina

SOURCE = """
import std.optim { adamw, adamw_init, sgd, sgd_init }

struct Pair[N] { w: f64[N], b: f64 }

fn slope[N](p: Pair[N]) -> Pair[N] { sin(p) + p * p }

fn main[N](start: Pair[N]) {
  var (p, state) = (start, NAME_init(start))
  for _ in 0..6 { (p, state) = NAME(p, slope(p), state, OPTIONS) }
  (concat([p.w, p.b[None]]), state.step)
}
"""
START = np.array([0.3, -1.2, 0.0, 0.8])


def sgd(p, lr=1e-3, momentum=0, dampening=0, weight_decay=0, nesterov=False, maximize=False):
    buffer = None
    for _ in range(6):
        g = (np.sin(p) + p * p) * (-1 if maximize else 1) + weight_decay * p
        if momentum:
            buffer = g if buffer is None else momentum * buffer + (1 - dampening) * g
            g = g + momentum * buffer if nesterov else buffer
        p = p - lr * g
    return p


def adamw(p, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=1e-2, maximize=False):
    m = v = 0
    for t in range(1, 7):
        g = (np.sin(p) + p * p) * (-1 if maximize else 1)
        m, v = betas[0] * m + (1 - betas[0]) * g, betas[1] * v + (1 - betas[1]) * g**2
        p = (
            p
            - lr * weight_decay * p
            - lr * m / (1 - betas[0] ** t) / (np.sqrt(v / (1 - betas[1] ** t)) + eps)
        )
    return p


def train(name, options):
    written = ", ".join(f"{key} = {str(value).lower()}" for key, value in options.items())
    module = loads(SOURCE.replace("NAME", name).replace("OPTIONS", written), backend="interpreter")
    return module.main({"w": START[:3], "b": START[3]})


@pytest.mark.parametrize(
    ("reference", "options"),
    [
        (sgd, {}),
        (sgd, {"lr": 0.1, "dampening": 0.5, "maximize": True}),
        (sgd, {"lr": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
        (sgd, {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
        (adamw, {}),
        (adamw, {"lr": 0.1, "betas": (0.0, 0.5), "eps": 0.01, "weight_decay": 0.3, "maximize": True}),
    ],
)
def test_six_steps(reference, options):
    params, steps = train(reference.__name__, options)
    assert steps == 6
    assert_close(params, reference(START, **options), 1e-12)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sgd", {"lr": -1}, "lr >= 0"),
        ("sgd", {"nesterov": True}, "nesterov"),
        ("adamw", {"betas": (1, 0.5)}, "beta1 < 1"),
    ],
)
def test_bad_settings_fail(name, options, message):
    with pytest.raises(kina.RunError, match=message):
        train(name, options)
