"""What `route` means, as a plain loop over the experts."""

import numpy as np
from scipy.special import erf, softmax

MIXTURE = """
import std.nn { gelu, softmax }

fn mixture[T, D, F, E, W: Float](x: W[T, D], gate: W[D, E], up: W[E, D, F], down: W[E, F, D]) -> W[T, D]
  where E >= 2
{
  let router = fn(t) { softmax(t @ gate) }
  let experts = fn(e, rows) { gelu(rows @ up[e]) @ down[e] }
  route x to experts where router(x) top 2
}
"""


def routed(x, expert, gates, top):
    chosen = np.argsort(-gates, axis=1, kind="stable")[:, :top]
    y = None
    for e in np.unique(chosen):
        (rows,) = np.nonzero((chosen == e).any(axis=1))
        output = expert(e, x[rows])
        y = np.zeros((len(x), output.shape[1])) if y is None else y
        y[rows] += gates[rows, e, None] * output
    return y


def gelu(x):
    return 0.5 * x * (1 + erf(x / np.sqrt(2)))


def mixture(x, gate, up, down):
    return routed(x, lambda e, rows: gelu(rows @ up[e]) @ down[e], softmax(x @ gate, axis=1), 2)


def arguments(tokens, width, hidden, experts, skewed=False):
    """When `skewed`, every row goes to the last expert, and none to the first."""
    random = np.random.default_rng([tokens, experts])
    shapes = (tokens, width), (width, experts), (experts, width, hidden), (experts, hidden, width)
    x, gate, up, down = (random.standard_normal(shape) / np.sqrt(shape[-2] or 1) for shape in shapes)
    x *= np.sqrt(tokens)
    if skewed:
        x[:, 0], gate[0] = 1, np.linspace(-9, 9, experts) * (np.arange(experts) % (experts - 1) == 0)
    return [x, gate, up, down]


def gradient(f, point, step=1e-6):
    """By central differences, one element at a time."""
    found = [np.zeros_like(each) for each in point]
    for each, slope in zip(point, found, strict=True):
        for place in np.ndindex(each.shape):
            middle = each[place]
            each[place] = middle + step
            above = f(*point)
            each[place] = middle - step
            slope[place] = (above - f(*point)) / (2 * step)
            each[place] = middle
    return found


def slope(f, point, direction, step=1e-6):
    above, below = (f(*(x + h * d for x, d in zip(point, direction, strict=True))) for h in (step, -step))
    return (above - below) / (2 * step)
