"""Runs kernels beside NumPy. As a script, under Triton's interpreter, which needs its own process."""

import math
from pathlib import Path

import ml_dtypes
import numpy as np
from cli_support import ROOT, assert_close, load, normal

EXAMPLE = ROOT / "examples/kernels.kina"
OTHERS = Path(__file__).parent / "kernels.kina"
# Those of OTHERS that are one Triton kernel.
LAUNCHED = ["stencil", "transposed", "moments", "even_rows", "gaps", "layer", "padded_product", "lookup D=5"]
LAUNCHED += ["scattered", "extremes N=5", "halvings", "centred", "exact", "blurred", "shuffled L=2"]


def attention(q, k, v, causal):
    scores = q @ k.transpose(0, 2, 1) / math.sqrt(q.shape[-1])
    weights = np.exp(scores) * (np.tri(q.shape[1]) if causal else 1)
    return weights / weights.sum(-1, keepdims=True) @ v


def check_matmul(backend):
    m = load(EXAMPLE, backend=backend)
    for rows, depth, columns in [(0, 3, 2), (3, 0, 2), (3, 2, 0), (1, 1, 1), (15, 17, 16), (17, 16, 33)]:
        a, b = normal(rows, depth), normal(depth, columns, seed=1)
        assert_close(m.tiled_matmul(a, b, TM=16, TK=16, TN=16), a @ b, 1e-4)
    a, b = normal(130, 200), normal(200, 129 if backend == "triton" else 513, seed=1)
    assert_close(m.matmul(a, b), a @ b, 1e-4)


def check_attention(backend):
    m = load(EXAMPLE, backend=backend)
    for length in (0, 1, 15, 17, 32):
        q, k, v = (normal(2, length, 12, seed=seed) for seed in range(3))
        for causal in (False, True):
            assert_close(m.flash_attention(q, k, v, causal, TQ=16, TK=16), attention(q, k, v, causal))


def check_halves(backend):
    m = load(EXAMPLE, backend=backend)
    a, b = (x.astype(ml_dtypes.bfloat16) for x in (normal(33, 70), normal(70, 17)))
    product = m.tiled_matmul if backend == "jit" else m.mma_matmul
    found = product(a, b, TM=32, TK=32, TN=16)
    assert found.dtype == a.dtype
    assert_close(found.astype("f"), a.astype("f") @ b.astype("f"), 1e-2)


def check_others(backend):
    m = load(OTHERS, backend=backend)
    for rows, columns in [(0, 3), (2, 0), (1, 1), (7, 11), (12, 5)]:
        x = normal(rows, columns)
        padded = np.pad(x.ravel(), (1, 9))
        assert_close(m.stencil(x.ravel()), padded[:-10] + 2 * x.ravel() + padded[10:])
        assert_close(m.transposed(x), x.T)
        total, peak = m.moments(x)
        assert_close(total, x.sum(1) + -(-columns // 5) * 5)
        assert_close(peak, x.max(1, initial=-np.inf))
        row = np.arange(rows)[:, None]
        assert_close(m.even_rows(x), np.where(row % 4 == 0, 3 * x, np.where(row % 2, x, row)))
        assert_close(m.gaps(x), np.where(row % 3 < 2, x, 7))
        v = normal(columns, seed=1)
        assert_close(m.padded_product(x, v), np.exp(x) @ (v + 1) + -columns % 4, 1e-4)
    a, w, bias = normal(17, 20), normal(33, 20), normal(33)
    z = a @ w.T + bias
    assert_close(m.layer(a, w, bias), z * (1 + np.vectorize(math.erf)(z / math.sqrt(2))) / 2, 1e-4)
    assert_close(m.lookup(a, [3, 16, 3]), a[[3, 16, 3]].cumsum(1))
    assert m.checked([4.0, 9.0]).tolist() == [2, 3]
    assert m.exact(np.arange(8, dtype="i")).tolist() == [1 + n * n for n in range(8)]


def check_scalars(backend):
    m = load(OTHERS, backend=backend)
    keys, y = m.scattered(np.ones(5, "f"))
    assert (keys.tolist(), y.tolist()) == ([i * 1000000007 + 10**10 for i in range(5)], [2, 0, 0, 0, 0])
    x = np.float32([[1, 3, 3, -2, -2], [-np.inf] * 5, [np.inf] * 5, [0, 9, np.nan, -9, np.nan]])
    assert m.extremes(x).tolist() == np.stack([x.argmax(1), x.argmin(1)], 1).tolist()
    assert m.centred(np.float32([1, 2, 6, 4, 8])).tolist() == [-2, -1, 3, -2, 2]
    assert m.halvings(np.float32([0, 9, -2, 1, 0.5, 1, 33])).tolist() == [0, 4, 1, 0, 0, 0, 6]


def shuffle(x, at, shift):
    t = np.concatenate([x[:, 3:], x[:, 2::-1]], 1).reshape(5, 3)
    t[4:0:-2] += np.pad(t, ((1, 0), (0, 0)))[shift : shift + 2]
    looked_up = t[:, 0] + np.bincount(at, t[at, 1], 5) + np.argsort(-t[:, 2], kind="stable")
    return np.sort(t, 0).T + looked_up + 2 * x[:, 2:].sum(1, keepdims=True) + (x[::-1] > 0)


def check_moves(backend):
    m = load(OTHERS, backend=backend)
    x = normal(4, 5)
    padded = np.pad(x, ((1, 1), (0, 1)))[:, 1:]
    assert_close(m.blurred(x), padded[:-2] + 2 * padded[1:-1] + 4 * padded[2:])
    xs, at = np.round(normal(3, 3, 5)), np.array([4, 1, 1, 0, 3, 2, 3])
    picked = np.pad(at, (0, 2)).reshape(3, 3)
    assert_close(m.shuffled(list(xs), at), np.stack(list(map(shuffle, xs, picked, range(3)))))


CHECKS = [check_matmul, check_attention, check_halves, check_others, check_scalars, check_moves]

if __name__ == "__main__":
    for check in CHECKS:
        check("triton")
