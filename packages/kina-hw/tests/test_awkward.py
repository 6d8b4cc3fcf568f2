"""Small programs at the edges of what fusion and merging assume."""

import numpy as np
import pytest
from hw_support import compiled, flat, whole

from kina_hw.plan.expressions import Read, nodes
from kina_hw.plan.fusion import fuse
from kina_hw.plan.steps import Launch


@pytest.mark.parametrize(
    "body",
    [
        "let i = at % N; let y = zeros([N])[as_index(i, N)] + 1; (y * 2, y)",
        "let w = exp(f32(at))[:, None]; let y = f32(argmax(w, 1)) + 1; (y * 2, y, w)",
    ],
)
def test_kernels_merge_when_an_operand_drops_out_of_a_formula(body):
    source = f"fn f[N, M](x: f32[N], at: i64[M]) where N >= 1 {{ {body} }}"
    compiled(source).agrees(whole(3), whole(4, dtype="i64"), tolerance=1e-6)


def test_no_first_row_is_read_of_an_axis_that_may_be_empty():
    source = "fn f[N](u: f32[N], v: f32[0]) { flatten(u[:, None] + v[None, :]) * 2 }"
    # LLVM may well drop such a read, so running the code would not be enough.
    kernels = [step.kernel for step in fuse(flat(source))[0].body.steps if isinstance(step, Launch)]
    assert all(node.free for kernel in kernels for node in nodes(kernel.values) if isinstance(node, Read))
    compiled(source).agrees(whole(0), np.zeros(0, np.float32))


@pytest.mark.parametrize("width", [0, 3, 2**62, 2**63 - 1])
def test_a_band_may_be_as_wide_as_the_integers(width):
    source = """fn f[N, W](x: f32[N, N]) {
      let (i, j) = (iota(N)[:, None], iota(N)[None, :])
      (select(i - j < W, x, 0.0), select(W >= j - i, x, 0.0), select(j - W < W, x, 0.0))
    }"""
    compiled(source).agrees(whole(21, 21), W=width)
