"""Checks a function's first and second derivatives against JAX and against finite differences.

A function is given as its Kina body, which may use the `INPUTS`, the `INDICES`, their dimensions and std.nn.
It is differentiated by all the inputs that it names.
"""

import re
from functools import lru_cache
from zlib import crc32

import jax
import jax.numpy as jnp
import numpy as np

import kina
from kina import backends
from kina_types.core.verify import verify

from . import in_jax

SIZES = {"B": 2, "N": 3, "M": 4, "K": 5}
# `pos` and `power` lie between 0.5 and 2. The others are standard normal.
INPUTS = {
    "s": "", "u": "N", "v": "M", "b": "M", "x": "NM", "y": "NM", "w": "MK", "t": "BNM",
    "pos": "NM", "power": "M",
}  # fmt: skip
# `rows` repeats an index, and leaves one out.
INDICES = {
    "rows": ("Index[N][K]", np.array([2, 0, 2, 2, 0])),
    "labels": ("Index[M][N]", np.array([3, 0, 3])),
}
STEP = 1e-6
# How far along the direction vmap's two examples lie: enough to take different branches.
OFFSETS = np.array([0.0, 0.4])

_FACTS = "where B >= 2, N >= 3, M >= 4, K >= 2, M % 2 == 0"
_ENTRIES = {
    "first": "(jvp(f, p, d), value_and_grad(loss)(p))",
    "second": """(
    grad(fn(q) { dot(grad(loss)(q), d) })(p),
    jvp(grad(loss), p, d).1,
    grad(fn(q) { jvp(checkpoint(loss), q, d).1 })(p),
  )""",
    "batched": """(
    vmap(fn(h) { grad(loss)(p + h * d) })(offsets),
    grad(fn(q) { sum(vmap(fn(h) { checkpoint(loss)(q + h * d) })(offsets)) })(p),
  )""",
}


def _verified(job, given, rehearse):
    assert verify(job.after("stage").module) == []
    return backends.BACKENDS["interpreter"](job, given, rehearse)


backends.BACKENDS["verified"] = _verified


def _tuple(items):
    return f"({', '.join(items)},)"


class Subject:
    """A function `f` of the point `p`, its `loss`, and a direction `d`."""

    def __init__(self, body):
        words = set(re.findall(r"\w+", re.sub(r'".*?"', "", body)))
        self.body, self.names = body, [name for name in INPUTS if name in words]
        self.library = [name for name in in_jax.STD_NN if name in words]
        random = np.random.default_rng(crc32(body.encode()))
        shapes = {name: [SIZES[axis] for axis in INPUTS[name]] for name in self.names}
        self.point = [
            random.uniform(0.5, 2, shape) if name.startswith("po") else random.standard_normal(shape)
            for name, shape in shapes.items()
        ]
        self.direction = [random.uniform(-1, 1, shape) for shape in shapes.values()]

    def source(self, entries):
        tree = _tuple(f"f64[{', '.join(INPUTS[name])}]" for name in self.names)
        indices = ", ".join(f"{name}: {written}" for name, (written, _) in INDICES.items())
        generics, sizes = ", ".join(SIZES), ", ".join(f"{name} = {name}" for name in SIZES)
        dot = " + ".join(f"sum(a.{i} * c.{i})" for i in range(len(self.names)))
        lines = [f"import std.nn {{ {name} }}" for name in self.library]
        lines += [f"fn subject[{generics}](p: {tree}, {indices}) {_FACTS} {{"]
        lines += [f"  let {_tuple(self.names)} = p", self.body, "}"]
        for name in entries:
            lines += [
                f"fn {name}[{generics}](p: {tree}, d: {tree}, offsets: f64[2], {indices}) {_FACTS} {{",
                f"  let f = fn(q: {tree}) {{ subject(q, {', '.join(INDICES)}, {sizes}) }}",
                f"  let loss = fn(q: {tree}) {{ sum(sin(f(q))) }}",
                f"  let dot = fn(a, c) {{ {dot} }}",
                f"  {_ENTRIES[name]}\n}}",
            ]
        return "\n".join(lines)

    def call(self, entry, offset=0.0):
        point = tuple(np.asarray(x + offset * d) for x, d in zip(self.point, self.direction, strict=True))
        indices = [array for _, array in INDICES.values()]
        return entry(point, tuple(self.direction), OFFSETS, *indices, **SIZES)

    def in_jax(self):
        """f, its derivative along d, the loss's gradient, and the loss's Hessian times d."""

        def loss(point):
            indices = {name: jnp.asarray(array) for name, (_, array) in INDICES.items()}
            value = in_jax.evaluate(
                self.body, {**SIZES, **indices, **dict(zip(self.names, point, strict=True))}
            )
            return jnp.sum(jnp.sin(value)), value

        def derivatives(point, direction):
            return jax.jvp(jax.grad(loss, has_aux=True), [point], [direction])

        arguments = jax.device_put((self.point, self.direction))
        try:
            # Compiling the whole is several times quicker than compiling each primitive as it is met.
            with jax.disable_jit(False):
                found = jax.jit(derivatives)(*arguments)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            # The body branches on its data, or finds a size in it.
            found = derivatives(*arguments)
        (gradient, value), (curvature, tangent) = found
        return value, tangent, gradient, curvature


def _assert_same(what, actual, expected, tolerance=1e-9):
    actual, expected = (list(map(np.asarray, jax.tree.leaves(tree))) for tree in (actual, expected))
    scale = max(1, *(np.max(np.abs(leaf), initial=0) for leaf in expected))
    for ours, theirs in zip(actual, expected, strict=True):
        assert np.isfinite(theirs).all(), f"the expected {what} is not finite"
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, err_msg=what, strict=True)


@lru_cache
def _expected(body):
    return Subject(body).in_jax()


def check(body, backend="verified", entries=tuple(_ENTRIES), differences=True, tolerance=1e-9):
    """`differences` is false for a function whose derivative is by definition not its rate of change."""
    subject = Subject(body)
    source = subject.source(entries)
    print(source)
    module = kina.loads(source, backend=backend)
    value, tangent, gradient, curvature = _expected(body)

    (ours, our_tangent), (_, our_gradient) = subject.call(module.first)
    _assert_same("value", ours, value, tolerance)
    _assert_same("jvp", our_tangent, tangent, tolerance)
    _assert_same("gradient", our_gradient, gradient, tolerance)
    if "second" in entries:
        ways = ("reverse over reverse", "forward over reverse", "reverse over forward and checkpoint")
        for way, actual in zip(ways, subject.call(module.second), strict=True):
            _assert_same(way, actual, curvature, tolerance)
    if "batched" in entries:
        each = [subject.call(module.first, offset)[1][1] for offset in OFFSETS]
        stacked = [np.stack(leaves) for leaves in zip(*each, strict=True)]
        by_example, in_total = subject.call(module.batched)
        _assert_same("vmap of grad", by_example, stacked, tolerance)
        _assert_same("grad of vmap of checkpoint", in_total, [leaf.sum(0) for leaf in stacked], tolerance)
    if differences:
        above, below = (subject.call(module.first, offset) for offset in (STEP, -STEP))
        (of_f, _), (of_loss, of_gradient) = jax.tree.map(lambda a, b: (a - b) / (2 * STEP), above, below)
        along = sum(np.sum(g * d) for g, d in zip(our_gradient, subject.direction, strict=True))
        _assert_same("difference of f", of_f, our_tangent, 1e-6)
        _assert_same("difference of the loss", of_loss, along, 1e-6)
        _assert_same("difference of the gradient", of_gradient, curvature, 1e-6)
