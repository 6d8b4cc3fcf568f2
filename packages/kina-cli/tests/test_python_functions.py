"""Loaded functions as Python's tools see them: signatures, threads, pullbacks, PyTorch and notebooks."""

import inspect
import pydoc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cli_support import assert_close, loads, normal, python

import kina
from kina.pullbacks import Pullback

PROGRAM = """
import std.random { uniform }

struct Layer[I, O] { w: f64[I, O], b: f64[O] }
struct Counted[N] { x: f64[N], n: i64 }

# Gives the activations, and the largest of them.
fn layer[*A, I, O, K = 2](p: Layer[I, O], x: f64[*A, I], steps: i64 = 1) where O >= 1 {
  let y = tanh(x @ p.w + p.b) * f64(steps) * K
  (y, argmax(y, axis = -1))
}

fn tower[L, D](ps: List[Layer[D, D], L], x: f64[D]) -> Counted[D] {
  var h = x
  for p in ps { h = tanh(h @ p.w + p.b) }
  Counted(x = h, n = 3)
}

fn split[M: Mesh(d), N](x: f64[N @ M.d]) where N % M.d == 0 { sum(x * x) }
fn squares[P: Tree](p: P) -> P { p * p }
fn double[T: Float, N](x: T[N]) { x * 2 }
fn noisy[N](x: f32[N]) { x * uniform([N]) }
fn counted[N](c: Counted[N]) { sum(c.x) }
fn kept[N](x: f32[N]) { compress(x, x > 0) }
fn odd(scale: f32 = 1.0, x: f32, lambda: f32) { scale * x * lambda }
"""


def doubles(*shape, seed=0):
    return normal(*shape, seed=seed).astype(np.float64)


def test_signature_and_help():
    layer = loads(PROGRAM).layer
    shown = "(p: Layer[I, O], x: f64[*A, I], steps: i64 = ..., *, A: Pack = ..., I: Dim = ..., O: Dim = ..., "
    assert str(inspect.signature(layer)).startswith(shown + "K: Dim = 2) -> (f64[*A, O], ")
    assert inspect.signature(layer).bind(1, x=2, K=3).arguments == {"p": 1, "x": 2, "K": 3}
    page = pydoc.render_doc(layer, renderer=pydoc.plaintext)
    assert "layer(" in page
    assert "Gives the activations" in page
    assert "__signature__" not in page
    assert "seed" in inspect.signature(loads(PROGRAM).noisy).parameters
    assert list(inspect.signature(loads(PROGRAM).odd).parameters) == ["scale", "x", "lambda_"]


def test_first_calls_race():
    module = kina.loads("fn f[*A](x: f32[*A]) { sum(x * x) }\nfn g[N](x: f32[N, N]) { x @ x }")
    barrier = threading.Barrier(8)

    def work(n):
        barrier.wait()
        for turn in range(100):
            x, square = normal(*[n + 1] * (n % 3), seed=turn), normal(9 * n, 9 * n, seed=turn)
            assert_close(module.f(x), np.sum(x * x), 1e-4)
            assert_close(module.g(square), square @ square, 1e-4)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_pullback_against_the_formula():
    p, x, dy = {"w": doubles(3, 4), "b": doubles(4)}, doubles(5, 3), doubles(5, 4)
    back = Pullback(loads(PROGRAM).layer)
    gradients = back({"p": p, "x": x, "steps": 2, "K": 3}, (dy, None), ["p", "x"])
    dz = 6 * dy * (1 - np.tanh(x @ p["w"] + p["b"]) ** 2)
    assert gradients.keys() == {"p.w", "p.b", "x"}
    assert_close(gradients["p.w"], x.T @ dz)
    assert_close(gradients["p.b"], dz.sum(0))
    assert_close(gradients["x"], dz @ p["w"].T)
    assert (back.gives("0"), back.gives("1")) == (True, False)


def test_pullback_of_a_tree_and_of_random_numbers():
    m, x = loads(PROGRAM), normal(4)
    nest = {"a": [x, {"b": x + 1}]}
    assert_close(Pullback(m.squares)({"p": nest}, nest, ["p"])["p.a.1.b"], 2 * (x + 1) ** 2)
    assert_close(Pullback(m.noisy)({"x": x, "seed": 5}, x, ["x"])["x"], m.noisy(x, seed=5))


def test_what_has_no_pullback_is_refused():
    with pytest.raises(kina.ArgumentError, match="not made of floats only"):
        Pullback(loads(PROGRAM).counted).admit(["c"])
    with pytest.raises(ValueError, match="size found at run time"):
        Pullback(loads(PROGRAM).kept)


def test_importing_kina_imports_no_torch():
    script = "import sys, kina; kina.loads('fn f() { 1 }'); dir(kina); print('torch' in sys.modules)"
    assert python("-c", script).communicate()[0] == "False\n"


def test_torch_gradcheck():
    torch = pytest.importorskip("torch")
    layer, tower = kina.torch.wrap(loads(PROGRAM).layer), kina.torch.wrap(loads(PROGRAM).tower)
    w, b, x = (torch.tensor(doubles(*shape), requires_grad=True) for shape in ((3, 3), (3,), (2, 3)))
    check = torch.autograd.gradcheck
    assert check(lambda w, b, x: layer({"w": w.T, "b": b, "spare": x}, x, steps=2, K=3)[0], (w, b, x))
    assert check(lambda w, b, x: tower({"0.w": w, "0.b": b, "1.w": w, "1.b": -b}, x[0])["x"], (w, b, x))
    assert check(lambda b: tower([{"w": w.detach(), "b": b}], doubles(3))["x"], (b,))
    assert check(lambda x: kina.torch.wrap(loads(PROGRAM).split)(x[0], M={"d": 3}), (x,))
    y, largest = layer({"w": w, "b": b}, x)
    assert torch.equal(largest, y.argmax(-1))
    assert not largest.requires_grad
    assert inspect.signature(layer) == inspect.signature(loads(PROGRAM).layer)


def test_torch_bf16_and_random_numbers():
    torch = pytest.importorskip("torch")
    x = torch.ones(4, dtype=torch.bfloat16, requires_grad=True)
    kina.torch.wrap(loads(PROGRAM).double)(x).sum().backward()
    assert x.grad.tolist() == [2] * 4
    x = torch.ones(4, requires_grad=True)
    y = kina.torch.wrap(loads(PROGRAM).noisy)(x)
    y.sum().backward()
    assert torch.equal(x.grad, y)


class Shell:
    """The part of IPython's shell that an extension uses."""

    def __init__(self):
        self.names, self.magics = {}, {}
        self.push = self.names.update

    def register_magic_function(self, function, magic_kind, magic_name):
        self.magics[magic_kind, magic_name] = function


def test_cell_magic(capsys):
    kina.load_ipython_extension(shell := Shell())
    cell = shell.magics["cell", "kina"]
    cell("", "fn twice(x: f32) { x * 2 }")
    cell("m --backend interpreter", "fn thrice(x: f32) { x * 3 }")
    cell("", "fn twice(x: f32) { y }")
    cell("a b", "fn other() { 1 }")
    assert shell.names.keys() == {"twice", "m"}
    assert (shell.names["twice"](2), shell.names["m"].thrice(2)) == (4, 6)
    errors = capsys.readouterr().err
    assert "error[K1200]" in errors
    assert ":2:20" in errors
    assert "usage: %%kina" in errors
