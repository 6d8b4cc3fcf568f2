"""What the checker elaborates means what NumPy does: builtins, subscripts, assignments and std.nn."""

import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

import kina

RANDOM = np.random.default_rng(7)
VALUES = {
    "x": RANDOM.standard_normal((2, 3, 4)),
    "m": RANDOM.standard_normal((4, 4)),
    "v": RANDOM.standard_normal(4),
    "n": np.int32([7, -3, 0, 5]),
    "i": np.int64([[1, 0, 1], [0, 0, 1]]),
    "j": np.int64([3, 0, 3]),
    "image": RANDOM.standard_normal((2, 3, 5, 6)),
    "kernel": RANDOM.standard_normal((4, 3, 3, 2)),
}
HEADER = """
import std.nn {
  attention, avg_pool2d, batch_norm, conv2d, conv_transpose2d, cross_entropy, gelu, gelu_tanh, group_norm,
  layer_norm, log_softmax, logsumexp, max_pool2d, mse, relu, rms_norm, rope, sigmoid, silu, softmax,
}
fn f[A, B, C](
  x: f64[A, B, C], m: f64[C, C], v: f64[C], n: i32[C], i: Index[A][A, B], j: Index[C][B],
  image: f64[A, B, 5, 6], kernel: f64[C, B, 3, 2],
) where 2 <= A < B < C, C % 2 == 0
"""


def run(*expressions, backend="interpreter"):
    body = "".join(f"{{ {expression} }},\n" for expression in expressions)
    return kina.loads(f"{HEADER}{{ ({body}) }}", backend=backend).f(**VALUES)


def assert_same(actual, expected, what=""):
    assert np.shape(actual) == np.shape(expected), what
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9, err_msg=what)


def added_at(base, place, updates):
    result = base.copy()
    np.add.at(result, place, updates)
    return result


def normalised(y, axis=-1):
    return (y - y.mean(axis, keepdims=True)) / np.sqrt(y.var(axis, keepdims=True) + 1e-5)


def patches(y, shape, stride, padding, fill=0.0):
    padded = np.pad(y, [(0, 0), (0, 0), (padding, padding), (padding, padding)], constant_values=fill)
    return sliding_window_view(padded, shape, (2, 3))[:, :, ::stride, ::stride]


def overlaid(y, filters, stride, padding, extra):
    """Each pixel adds a scaled copy of the filters to the result."""
    (height, width), (rows, columns) = y.shape[2:], filters.shape[2:]
    size = ((height - 1) * stride + rows + extra, (width - 1) * stride + columns + extra)
    result = np.zeros((len(y), filters.shape[1], *size))
    for row, column in np.ndindex(height, width):
        window = result[..., row * stride :, column * stride :][..., :rows, :columns]
        window += np.tensordot(y[..., row, column], filters, 1)
    return result[..., padding : size[0] - padding, padding : size[1] - padding]


def rotated(y, offset):
    turns = np.exp(1j * np.outer(offset + np.arange(y.shape[-2]), 10000.0 ** -np.float64([0, 0.5])))
    turned = (y[..., :2] + 1j * y[..., 2:]) * turns
    return np.concatenate([turned.real, turned.imag], -1)


x, m, v, n, i, j, image, kernel = VALUES.values()
EXPECTED = {
    "x / sqrt(C) + B ** -0.5 - A / B + 2 ** A": x / 2 + 3**-0.5 - 2 / 3 + 4,
    "f64(-7 // 2 + -7 % 2 + (A - B) // 2 + abs(A - C) + B // -2)": -4 + 1 - 1 + 2 - 2,
    "n / 2": n / 2,
    "n // 2 + n % B + floor(n)": n // 2 + n % 3 + n,
    "x + select(x > 0, 0.1, -inf)": x + np.where(x > 0, 0.1, -np.inf),
    "v * if v[0] > v[1] { 0.1 } else { 3 }": v * (0.1 if v[0] > v[1] else 3),
    "-1 < x <= 0.5 or not (x < 1) and C > 9": (x > -1) & (x <= 0.5),
    "i32(2.9) + i32(u8(300)) + i32(C > 3)": 2 + 44 + 1,
    "tensor([[v[0], 2], [C, 0.5]])": [[v[0], 2], [4, 0.5]],
    "full([A, C], v) + ones(C, f64) + iota(C, f64)": np.full((2, 4), v) + 1 + np.arange(4),
    "mean(x, [0, 2], true)": x.mean((0, 2), keepdims=True),
    "mean(n) + mean(x > 0)": n.mean() + (x > 0).mean(),
    "sum(x > 0, 1) + i64(prod(n))": (x > 0).sum(1) + n.prod(),
    "min(x > -1, axis = -1)": (x > -1).min(-1),
    "argmax(x, keepdims = true) + argmin(x, 1, true) + argmax(n < 0)": x.argmax() + x.argmin(1)[:, None] + 1,
    "cumsum(x)": x.cumsum(),
    "cumsum(x > 0, axis = 1)": (x > 0).cumsum(1),
    "x[:, None] @ transpose(x)": x[:, None] @ x.transpose(0, 2, 1),
    "v @ transpose(x) + x @ v + v @ v": v @ x.transpose(0, 2, 1) + x @ v + v @ v,
    'einsum("abc,cd,ed->ea", x, m, m)': np.einsum("abc,cd,ed->ea", x, m, m),
    'einsum("...c,cc,ac->c...a", x, m, m)': np.einsum("...c,cc,ac->c...a", x, m, m),
    'einsum("ba", m) + einsum("ii", m)': m.T + np.trace(m),
    'einsum("iji->ji", stack([m, 2 * m], 1))': np.einsum("iji->ji", np.stack([m, 2 * m], 1)),
    'einsum("ab,ab,->b", m[:1], m, 2)': 2 * (m[:1] * m).sum(0),
    "reshape(x, [-1, 2])": x.reshape(-1, 2),
    "flatten(image, 1, -2)": image.reshape(2, 15, 6),
    "transpose(image, [-2, -3, -1])": image.transpose(0, 2, 1, 3),
    "concat([x, x[:, :1]], -2)": np.concatenate([x, x[:, :1]], -2),
    "stack([x, -x], -2)": np.stack([x, -x], -2),
    "var xs = [x, -x]; concat(xs, 1)": np.concatenate([x, -x], 1),
    "pad(x, [(0, 1), (2, 0), (1, 3)], 9)": np.pad(x, [(0, 1), (2, 0), (1, 3)], constant_values=9),
    "pad(m, [1, A])": np.pad(m, (1, 2)),
    "flip(x) + flip(x, [0, 2])": np.flip(x) + np.flip(x, (0, 2)),
    "windows(image, 2, 2, stride = 3)": sliding_window_view(image, 2, 2)[:, :, ::3],
    "take_along_axis(x, i[..., None], 0)": np.take_along_axis(x, i[..., None], 0),
    "scatter_add(m, j, x[0])": added_at(m, j, x[0]),
    "scatter_add(x, j, 1, axis = -1)": added_at(x, (..., j), 1),
    "scatter_add(x[:, :, 0], i, x[:, :, 1])": added_at(x[:, :, 0], (i, np.arange(3)), x[:, :, 1]),
    "sort(x, 1) + sort(x, descending = true)": np.sort(x, 1) - np.sort(-x),
    "let (values, places) = top_k(x, 2); values + f64(places)": np.argsort(-x)[..., :2]
    - np.sort(-x)[..., :2],
    "compress(x, v > 0, axis = -1)": x[..., v > 0],
    "compress(x, x[..., 0] > 0)": x[x[..., 0] > 0],
    "v[(j + 2) % C] + v[as_index(n[2], C)] + v[C - 1 - j]": v[(j + 2) % 4] + v[0] + v[3 - j],
    "let k = argmax(v); sum(v[:k + 1])": v[: v.argmax() + 1].sum(),
    "var t = 0; for k in n[2]..n[0] { t += k }; for k in 0..n[1] { t = -1 }; t": 21,
    "var (a, b) = (0, 1); while a < 30 { (a, b) = (b, a + b) }; a": 34,
    "var calls = 0; let f = fn() { calls += 1; true }; let b = C < 0 and f() or f() or f(); calls": 1,
    "var p = (v, [m, m]); p.1[1][0, 1:] += v[0]; ((p - 2 * p).1[1] + m)[0]": [0, -v[0], -v[0], -v[0]],
    "relu(x)": np.maximum(x, 0),
    "gelu(x)": x * special.ndtr(x),
    "gelu_tanh(x)": x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "sigmoid(1000 * x) + silu(x)": special.expit(1000 * x) + x * special.expit(x),
    "softmax(1000 + x)": special.softmax(x, -1),
    "log_softmax(1000 * x)": special.log_softmax(1000 * x, -1),
    "logsumexp(select(x > 0.5, 1000 * x, -inf))": special.logsumexp(np.where(x > 0.5, 1000 * x, -np.inf), -1),
    "layer_norm(x, v, m[0])": normalised(x) * v + m[0],
    "rms_norm(x, v, eps = 0.5)": x / np.sqrt((x**2).mean(-1, keepdims=True) + 0.5) * v,
    "let u = x[0, :, 0]; batch_norm(image, u, u * u, 2 * u, -u)": (
        (image - (u := x[0, :, 0, None, None])) / np.sqrt(u * u + 1e-5) * 2 * u - u
    ),
    "group_norm(m, v, m[0], num_groups = 2)": normalised(m.reshape(4, 2, 2)).reshape(4, 4) * v + m[0],
    "group_norm(transpose(x), v, m[0], num_groups = 2)": (
        normalised(x.mT.reshape(2, 2, 6)).reshape(2, 4, 3) * v[:, None] + m[0, :, None]
    ),
    "attention(x[0], m, m[:, :2])": special.softmax(x[0] @ m.T / 2, -1) @ m[:, :2],
    "attention(x, x, x, causal = true)": (
        special.softmax(np.where(np.tri(3), x @ x.transpose(0, 2, 1) / 2, -np.inf), -1) @ x
    ),
    "rope(x) + rope(x, offset = 5)": rotated(x, 0) + rotated(x, 5),
    "cross_entropy(x[0], j)": -special.log_softmax(x[0], -1)[range(3), j].mean(),
    "mse(m, transpose(m))": ((m - m.T) ** 2).mean(),
    "conv2d(image, kernel)": np.einsum("bchwij,ocij->bohw", patches(image, (3, 2), 1, 0), kernel),
    "conv2d(image, kernel, 2, 1)": np.einsum("bchwij,ocij->bohw", patches(image, (3, 2), 2, 1), kernel),
    "conv_transpose2d(image, kernel[:B, :A])": overlaid(image, kernel[:3, :2], 1, 0, 0),
    "conv_transpose2d(image, kernel[:B], 3, 1, 2)": overlaid(image, kernel[:3], 3, 1, 2),
    "avg_pool2d(image, 2)": patches(image, (2, 2), 2, 0).mean((4, 5)),
    "avg_pool2d(image, 3, stride = 2, padding = 1)": patches(image, (3, 3), 2, 1).mean((4, 5)),
    "max_pool2d(image, 2)": patches(image, (2, 2), 2, 0).max((4, 5)),
    "max_pool2d(image, 3, stride = 2, padding = 1)": patches(image, (3, 3), 2, 1, -np.inf).max((4, 5)),
}


@pytest.mark.parametrize("expression", EXPECTED)
def test_value(expression):
    assert_same(run(expression)[0], EXPECTED[expression])


def subscripts(seed, count):
    """Subscripts of `x` that NumPy accepts, and that are in bounds for all its sizes."""
    generator = random.Random(seed)
    common = [
        "0",
        "-1",
        ":",
        "1:",
        ":-1",
        "::2",
        "::-1",
        "1::-1",
        "-1:0:-2",
        "None",
        "...",
        "i",
        "i[0]",
        "i[1, 2]",
    ]
    common += ["[1, 0, 1]", "i[:, :1]"]
    while count:
        text = ", ".join(generator.choices(common, k=generator.randint(1, 4)))
        try:
            place = eval(f"np.s_[{text}]")
            x[place]
        except IndexError:
            continue
        if ("[1, 0, 1]" in text and "i" in text) or ("i[:, :1]" in text and "i[0]" in text):
            continue  # These broadcast together in NumPy, but not by Kina's rules for all sizes.
        count -= 1
        yield text, place


@pytest.mark.parametrize("seed", range(4))
def test_subscripts_read_and_write_as_in_numpy(seed):
    texts, places = zip(*subscripts(seed, 40), strict=True)
    read = run(*(f"x[{text}]" for text in texts))
    written = run(*(f"var y = x; y[{text}] += 2 * x[{text}]; y" for text in texts))
    for text, place, part, whole in zip(texts, places, read, written, strict=True):
        expected = x.copy()
        expected[place] += 2 * x[place]
        assert_same(part, x[place], text)
        assert_same(whole, expected, text)


def test_lists_of_any_length_are_joined():
    module = kina.loads(
        "fn f[L, N](xs: List[f64[N, N], L]) { (stack(xs, 1), concat(xs, -1)) }", backend="interpreter"
    )
    stacked, joined = module.f([m, 2 * m, 3 * m])
    assert_same(stacked, np.stack([m, 2 * m, 3 * m], 1))
    assert_same(joined, np.concatenate([m, 2 * m, 3 * m], -1))


def test_generic_code_computes_on_half_precision_in_f32():
    text = "import std.nn { rms_norm }\nfn f[N, T: Float](x: T[N]) { (mean(x), rms_norm(x, ones([N], T))) }"
    mean, norm = kina.loads(text, backend="interpreter").f(np.full(100_000, 1000, np.float16))
    assert (mean.dtype, mean, norm.min(), norm.max()) == (np.float16, 1000, 1, 1)


def test_a_batched_struct_is_indexed_and_walked_as_its_tensors_are():
    model = kina.loads(
        """struct Layer[D] { w: f64[D, D], more: (f64[D], List[f64, 2]) }
        fn deep[D, L](layers: Batched[Layer[D], L], x: f64[D]) where L >= 1 {
          var y = x
          for layer in layers { y = layer.w @ y + layer.more.0 * layer.more.1[1] }
          y @ layers[-1].w
        }""",
        backend="interpreter",
    )
    weights, expected = np.stack([m, m.T, -m]), v
    for w, bias, scale in zip(weights, x[0], j, strict=True):
        expected = w @ expected + bias * scale
    layers = {"w": weights, "more": (x[0], [np.zeros(3), np.float64(j)])}
    assert_same(model.deep(layers, v), expected @ -m)


def test_the_layers_of_a_u_net_split_their_batch_without_communicating():
    model = kina.loads(
        """import std.nn { avg_pool2d, conv_transpose2d, group_norm }
        fn up[M: Mesh(data), B, C](x: f64[B @ M.data, C, 5, 6], w: f64[C, C, 3, 2], scale: f64[C])
          where B % M.data == 0 with Pure
        { avg_pool2d(group_norm(conv_transpose2d(x, w, stride = 2), scale, scale, num_groups = 1), 2) }""",
        backend="interpreter",
    )
    scale = v[:3, None, None]
    expected = normalised(overlaid(image, kernel[:3], 2, 0, 0), (1, 2, 3)) * scale + scale
    actual = model.up(image, kernel[:3], v[:3], M={"data": 2})
    assert_same(actual, patches(expected, (2, 2), 2, 0).mean((4, 5)))
